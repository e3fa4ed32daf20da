"""Variance stabilisation: to units in which the noise has variance 1, and back without bias.

For photons it is the root of Anscombe (1948), generalised to include read noise as in Mäkitalo and
Foi (2013).
"""

import math
from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np
from scipy.special import digamma

from imgpca.arrays import Array, Floats, to_dtype
from imgpca.noise.clipping import unclip
from imgpca.noise.model import UNCLIPPED, NoiseModel, opponent_rotation, terms_of, variance_at
from imgpca.runtime.threads import ordered_map

DARKEST = 2 * math.sqrt(3 / 8)  # the transform of no photons
FARTHEST = 1e5  # in sigmas from the median; float32 would resolve no noise beyond it
RUN_PIXELS = 2**16  # restored by one thread at a time


def stabilise(pixels: Array, model: NoiseModel) -> Floats:
    """Each channel over its sigma, or its generalised Anscombe transform, or a logarithm."""
    scales = _scales(model, pixels.shape[-1])
    divisors = scales.astype(np.float32 if pixels.dtype == np.uint8 else float)
    if pixels.ndim == 4:  # numpy is several times quicker along a whole row than along a pixel
        divisors = np.tile(divisors, (pixels.shape[2], 1))
    stable: Floats = pixels / divisors
    for index, quadratic, gain, variance in _growing_channels(model, len(scales)):
        if quadratic:  # the integral of 1 / sigma, which ends in a line where sigma would vanish
            vertex, width = _speckle_shape(quadratic, gain, variance, scales[index])
            stable[..., index] = np.arcsinh((stable[..., index] - vertex) / width) / quadratic**0.5
        else:
            photons = stable[..., index] + variance / gain**2
            stable[..., index] = 2 * np.sqrt(np.maximum(photons + 3 / 8, 0))
    return stable


def restore(stable: Floats, model: NoiseModel) -> Floats:
    """The unbiased inverse of `stabilise`: the true values that give these stabilised means."""
    scales = _scales(model, stable.shape[-1])
    pixels: Floats = stable * scales
    growing = list(_growing_channels(model, len(scales)))
    for index, quadratic, gain, variance in growing:
        if quadratic:
            vertex, width = _speckle_shape(quadratic, gain, variance, scales[index])
            looks = 1 / quadratic  # the mean of a logarithm lies under the logarithm of the mean
            width *= math.exp(math.log(looks) - digamma(max(looks, 0.1)))
            values = (vertex + width * np.sinh(stable[..., index] * quadratic**0.5)) * scales[index]
        else:
            values = gain * _expected_photons(stable[..., index]) - variance / gain
        pixels[..., index] = np.clip(values, *model.clip)
    if model.clip != UNCLIPPED:
        white_channels = set(range(len(scales))) - {index for index, *_ in growing}
        for index in white_channels:
            pixels[..., index] = unclip(pixels[..., index], scales[index], model.clip)
    return pixels


def _growing_channels(
    model: NoiseModel, channels: int
) -> Iterator[tuple[int, float, float, float]]:
    by_channel = zip(*terms_of(model, channels), strict=True)
    for index, (quadratic, gain, variance) in enumerate(by_channel):
        if quadratic or gain:
            yield index, quadratic, gain, variance


def _speckle_shape(
    quadratic: float, gain: float, variance: float, scale: float
) -> tuple[float, float]:
    """In units of `scale`, the two in variance = quadratic * ((x - vertex)² + width²)."""
    vertex = -gain / (2 * quadratic)
    least = 1e-6 * scale / quadratic**0.5
    width = math.sqrt(max(variance / quadratic - vertex**2, least**2))
    return vertex / scale, width / scale


def _expected_photons(means: Floats) -> Floats:
    """Photon counts, by the closed form of the exact unbiased inverse (Mäkitalo and Foi, 2011).

    The algebraic inverse would make dim areas too dark.
    """
    inverse = 1 / np.maximum(means, DARKEST)
    root = math.sqrt(3 / 2)
    photons: Floats = inverse**-2 / 4 - 1 / 8
    return photons + inverse * (root / 4 + inverse * (-11 / 8 + inverse * 5 / 8 * root))


def _scales(model: NoiseModel, channels: int) -> Floats:
    """Divisors: the gain, or sigma, or a small floor for a clean band."""
    quadratics, gains, variances = terms_of(model, channels)
    sigmas = np.sqrt(np.maximum(variances, 0))
    floor = 1e-3 * sigmas[sigmas > 0].min(initial=model.sigma or 1)
    scales = np.where(gains > 0, gains, np.maximum(sigmas, floor))
    return np.where(quadratics > 0, model.sigma or 1, scales)


class StabilisedPlanes:
    """NYXC pixels as float32 CNYX planes in units of their noise; colour as luma and chroma."""

    def __init__(self, pixels: Array, noise: NoiseModel) -> None:
        channels = pixels.shape[-1]
        self._noise = noise
        self._pixels = pixels
        self._rotation = opponent_rotation(*terms_of(noise, 3)) if channels == 3 else np.eye(1)
        samples = stabilise(pixels, noise).reshape(-1, channels)
        typical = _typical(samples)
        centred = np.subtract(samples.T, typical[:, None], order="C")
        del samples
        centred = np.clip(centred, -FARTHEST, FARTHEST, out=centred)
        planes = np.dot(self._rotation.astype(centred.dtype), centred)
        self.values = planes.astype(np.float32, copy=False).reshape(-1, *pixels.shape[:-1])
        usual = restore(typical[None].astype(float), noise)
        self.slope = 1 / math.sqrt(variance_at(noise, usual).mean() or 1)  # at the median value

    def to_pixels(self, denoised: Array, dtype: np.dtype[Any]) -> Array:
        """Only what was removed passes through float32, so the pixels keep their precision."""
        frames, height, width, _ = self._pixels.shape
        pixels = np.empty(self._pixels.shape, dtype)
        rows = max(RUN_PIXELS // width, 1)
        count = max(rows // height, 1)

        def restore_run(corner: tuple[int, int]) -> None:
            frame, row = corner
            run = slice(frame, frame + count), slice(row, row + rows)
            changes = self.values[:, *run] - denoised[:, *run]
            removed = np.dot(changes.reshape(len(changes), -1).T, self._rotation)
            stable = stabilise(self._pixels[run], self._noise)
            stable = stable - removed.reshape(stable.shape)
            pixels[run] = to_dtype(restore(stable, self._noise), dtype)

        corners = list(product(range(0, frames, count), range(0, height, rows)))
        list(ordered_map(restore_run, corners))
        return pixels


def _typical(samples: Floats) -> Floats:
    """The median pixel, leaving out constant areas, whose fill value may lie far from the data."""
    stride = len(samples) // 4096 | 1
    picks = samples[1::stride]
    neighbours = samples[:-1:stride]
    varying = picks[(picks != neighbours).any(axis=1)]
    typical: Floats = np.median(varying if len(varying) else samples[:1], axis=0)
    return typical
