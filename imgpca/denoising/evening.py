"""Make a chunk's noise even and Gaussian before a method sees it, and undo that afterwards.

The noise may be uneven by a map that the user gave, by one that is measured in a cube, or because
the values are magnitudes.
"""

from dataclasses import dataclass, replace
from itertools import product
from typing import Self

import numpy as np

from imgpca.arrays import Array, to_dtype
from imgpca.denoising.methods.base import Method
from imgpca.denoising.steps import as_floats
from imgpca.errors import InputError
from imgpca.image.picture import Metadata
from imgpca.image.source import Source
from imgpca.image.spec import Region, Spec
from imgpca.image.stack import Stack
from imgpca.noise import rician
from imgpca.noise.level_map import smoothed
from imgpca.noise.model import band_sigmas, is_uneven
from imgpca.notes import Option, Sentence
from imgpca.options import SigmaMap
from imgpca.pipeline.grid import GridChunk

LEAST_FACTOR = 1e-3  # so that float32 still resolves the noise beside the magnified detail
RICIAN_ROUNDS = 2


@dataclass(frozen=True, eq=False)
class GivenLevels:
    """Each value's sigma over their RMS, in the input's axes, with a length of 1 for some."""

    factors: Array
    spec: Spec

    @classmethod
    def of(cls, sigma: SigmaMap, spec: Spec) -> Self:
        """The map may lack the input's channels, its frames, or both."""
        for frames, channels in product(("", "N", "T", "NT", "NTZ"), ("", "C")):
            absent = frames + channels
            shape = tuple(spec.length(axis) for axis in spec.axes if axis not in absent)
            if shape == sigma.values.shape:
                lengths = [1 if axis in absent else spec.length(axis) for axis in spec.axes]
                return cls((sigma.values / sigma.rms).astype(np.float32).reshape(lengths), spec)
        template = "{} has the shape {}, but the image has {}; give a value for each pixel"
        raise InputError(Sentence(template, Option("sigma"), sigma.values.shape, spec.shape))

    def within(self, region: Region, channels: int) -> Array:
        everywhere = np.broadcast_to(self.factors, self.spec.shape)
        source = Source(everywhere, replace(self.spec, dtype=everywhere.dtype), Metadata())
        return source.block(region, slice(0, channels))


def find_factors(
    method: Method, given: GivenLevels | None, chunk: GridChunk, stack: Stack
) -> Array | float:
    """The factors on the model's sigma, for the values of a chunk."""
    channels = stack.pixels.shape[3]
    if given:
        return given.within(chunk.padded, channels)
    if not (method.noise.floor and is_uneven(method.noise)):
        return method.noise_levels(chunk, stack)
    # The transform needs the level, and the level is measured after the transform.
    factors: Array | float = 1.0
    for _ in range(RICIAN_ROUNDS):
        stable = rician.stabilised(stack.filled, _sigmas(method, channels, factors))
        factors = method.noise_levels(chunk, as_floats(stack).with_pixels(stable))
    return factors


def _sigmas(method: Method, channels: int, factors: Array | float) -> Array:
    sigmas: Array = band_sigmas(method.noise, channels).astype(np.float32) * factors
    return sigmas


@dataclass(frozen=True, eq=False)
class Evened:
    """`stack` is what the method is to see of the `original`."""

    original: Stack
    stack: Stack
    method: Method
    factors: Array | float = 1.0
    is_scaled: bool = False  # by the factors

    @classmethod
    def of(cls, stack: Stack, method: Method, given: GivenLevels | None, chunk: GridChunk) -> Self:
        is_scaled = bool(given) or method.needs_even_noise
        if method.is_idle or not (is_scaled or method.noise.floor):
            return cls(stack, stack, method)
        factors = find_factors(method, given, chunk, stack)
        original = as_floats(stack)
        values = original.filled
        if method.noise.floor:
            values = rician.stabilised(values, _sigmas(method, values.shape[3], factors))
        if is_scaled:
            values = _scaled(values, factors)
        # The gaps keep their filling, which follows the new values.
        even = Stack(values, stack.alpha, colour=stack.colour, codes=stack.missing)
        return cls(stack, even, method, factors, is_scaled)

    def undone(self, denoised: Array) -> Array:
        """The method's result for `stack`, as one for the `original`."""
        if self.stack is self.original:
            return denoised
        floor = self.method.noise.floor
        values = self.original.filled
        sigmas = _sigmas(self.method, values.shape[3], self.factors)
        if floor:
            values = rician.stabilised(values, sigmas)
        removed = self.stack.filled - denoised
        if self.is_scaled:
            removed *= self.factors
        result = values - removed
        if floor:
            result = rician.restored(result, sigmas, keeps_floor=floor == "kept")
        return to_dtype(result, self.original.pixels.dtype)


def _scaled(values: Array, factors: Array | float) -> Array:
    """The shading is not scaled, or the map would show."""
    shading = np.moveaxis(smoothed(np.moveaxis(values, -1, 0)), 0, -1)
    scaled = values - shading
    scaled /= np.where(factors, np.maximum(factors, LEAST_FACTOR), 1).astype(values.dtype)
    scaled += shading
    return scaled
