"""A map of sigmas that the user gave, as a step around any method."""

from dataclasses import dataclass, replace
from itertools import product
from typing import Self

import numpy as np

from imgpca.arrays import Array, Mask
from imgpca.denoising.steps import as_floats
from imgpca.errors import InputError
from imgpca.image.picture import Metadata
from imgpca.image.source import Source
from imgpca.image.spec import Region, Spec
from imgpca.image.stack import Stack
from imgpca.noise.level_map import smoothed
from imgpca.notes import Option, Sentence
from imgpca.options import SigmaMap

LEAST_FACTOR = 1e-3  # so that float32 still resolves the noise beside the magnified detail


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

    def within(self, region: Region, channels: int) -> "ChunkLevels":
        everywhere = np.broadcast_to(self.factors, self.spec.shape)
        source = Source(everywhere, replace(self.spec, dtype=everywhere.dtype), Metadata())
        factors = source.block(region, slice(0, channels))
        return ChunkLevels(np.where(factors > 0, factors.clip(LEAST_FACTOR), 1), factors == 0)


@dataclass(frozen=True, eq=False)
class ChunkLevels:
    factors: Array  # NYXC
    noiseless: Mask

    def evened(self, stack: Stack) -> Stack:
        """Floats whose noise has one level. The shading is not scaled, or the map would show."""
        stack = as_floats(stack)
        shading = np.moveaxis(smoothed(np.moveaxis(stack.filled, -1, 0)), 0, -1)
        return stack.with_pixels(shading + (stack.filled - shading) / self.factors)

    def scaled_back(self, removed: Array) -> Array:
        """What was removed from the evened values, in the input's units."""
        return np.where(self.noiseless, 0, removed * self.factors)
