"""The steps around a method: what it is not to see, and what its result gets back."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from imgpca.arrays import Array, Mask, to_dtype
from imgpca.denoising.methods.base import Method
from imgpca.image.mosaic import Sensor
from imgpca.image.stack import Stack
from imgpca.noise.artefacts import (
    with_codes_as_gaps,
    without_impulses,
    without_spikes,
    without_stripes,
)
from imgpca.noise.level_map import smoothed
from imgpca.noise.model import NoiseModel, variance_at
from imgpca.noise.regression import Derived

SPIKE_DROP = 0.9  # of saturation; taking out a stripe lowers a value by less
LEAST_SHARE = np.float32(0.02)  # so that a region with no noise divides by no zero

Places = Mask | tuple[Array, ...]  # a mask, or indices


# Before the method.


class Cleaned(NamedTuple):
    stack: Stack
    hidden_spikes: Places | None  # which the method is not to see, and the result gets back


def without_bad_bands(stack: Stack, bad_bands: tuple[int, ...]) -> Stack:
    """Make them constant, since a constant band takes no part in a PCA."""
    if not bad_bands:
        return stack
    fill = 1 if stack.nodata == 0 else 0
    pixels = stack.pixels.copy()
    pixels[..., bad_bands] = fill
    return replace(stack, pixels=pixels)


def clean(stack: Stack, method: Method) -> Cleaned:
    """Take out spikes and stripes where that was asked for, and hide what would mislead a PCA."""
    options = method.options
    hidden_spikes = None
    if options.despike:
        noise = method.noise if method.noise.sigma else None
        stack, _ = without_spikes(without_impulses(stack), noise, method.period)
    if method.follows_noise:
        stack = with_codes_as_gaps(stack)
        if method.filters_spectra and not options.despike:  # each would take a component
            stack, hidden_spikes = without_spikes(stack, None)
    if options.destripe:
        stack = without_stripes(as_floats(stack))
    return Cleaned(stack, hidden_spikes)


def as_floats(stack: Stack) -> Stack:
    return stack.astype(np.result_type(stack.pixels.dtype, np.float32))


# After it.


def put_back(pixels: Array, given: Stack, places: Places | None) -> None:
    if places is not None:
        pixels[places] = given.pixels[places]


def find_saturated(given: Stack, cleaned: Stack, sensor: Sensor | None) -> Mask | None:
    """A sensor's saturated values. Any lower, a raw converter would show them as a false colour."""
    if sensor is None:
        return None
    # Hot pixels are saturated too, and stay replaced.
    is_no_spike = cleaned.pixels > SPIKE_DROP * sensor.saturation
    saturated: Mask = (given.pixels >= sensor.saturation) & is_no_spike
    return saturated


def restore_derived(pixels: Array, given: Stack, derived: Sequence[Derived]) -> None:
    """Take from each such band its share of what was removed from its sources."""
    for band, sources, weights in derived:
        own = given.filled[..., band] - given.filled[..., sources] @ weights  # 0 for a copy
        pixels[..., band] = to_dtype(pixels[..., sources] @ weights + own, pixels.dtype)


def with_gray_copies(gray: Array, given: Stack) -> Array:
    """Three channels from one. Any colour that the sample missed, such as a label, stays."""
    is_coloured = (given.pixels != given.pixels[..., :1]).any(axis=-1, keepdims=True)
    return np.where(is_coloured, given.pixels, gray)


def within_alpha(pixels: Array, given: Stack) -> Array:
    """For premultiplied colours, which may pass their alpha only where the input's did."""
    if given.alpha is None:
        return pixels
    capped: Array = np.minimum(pixels, np.fmax(given.pixels, given.alpha))
    return capped


def restore_means(result: Array, noisy: Array, noise: NoiseModel, cell: int) -> None:
    """Give NYXC floats back the local mean of what was removed, each by its share of noise.

    Filtering under a curved transform shifts the brightness of a region.
    """
    shares = (np.sqrt(variance_at(noise, result)) / noise.sigma).astype(result.dtype)
    shares = _channels_first(shares + LEAST_SHARE)
    removed = _channels_first(noisy - result)
    result += _channels_last(shares * (smoothed(removed, cell) / smoothed(shares, cell)))
    np.clip(result, *noise.clip, out=result)


def _channels_first(pixels: Array) -> Array:
    return np.moveaxis(pixels, -1, 0)


def _channels_last(planes: Array) -> Array:
    return np.moveaxis(planes, 0, -1)
