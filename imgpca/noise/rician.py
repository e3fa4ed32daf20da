"""The noise of MRI's magnitudes, which follows the Rice distribution.

Weak signal has less variance than sigma², and lies on a floor: with no signal, the mean is 1.25
sigma. As in Foi ("Noise estimation and removal in MR imaging", 2011), a transform makes the
variance even, and its exact inverse leads from the denoised means to the true values.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.special import exp1, i0e

from imgpca.arrays import Array, Floats, Mask
from imgpca.noise.features import quantum

REACH = 12  # sigmas; beyond it the floor adds under 0.4%, and nothing is changed
STEP = 0.01  # of the tables, in sigmas
REFINEMENTS = 3
LEAST_SHARE = 0.7  # of the signal nearby, or of sigma if that is less
WEAK_SIGNAL = 2  # sigmas, at which the floor adds 14% to the mean
STRONG_SIGNAL = 6  # sigmas, which noise alone never reaches
AIR_CONTRAST = 1 - 0.5**0.5  # the mean of |a - b| over that of a + b, for two values of no signal
CONTRAST_TOLERANCE = 0.12
LEVEL_TOLERANCE = 0.15  # by which the bands may differ there
AIR_SHARE = 0.08  # of the pixels
APART = 3  # pixels, which share no noise even after zero-filling
SAMPLED_PIXELS = 20_000
MIN_AIR_VALUES = 200


class _Tables(NamedTuple):
    """What is added to a value, at each `STEP` from 0 to `REACH`. All are in sigmas."""

    to_stable: Floats
    to_signal: Floats  # from a stabilised mean
    to_geometric_mean: Floats


@cache
def _tables() -> _Tables:
    steps = np.arange(0, REACH, STEP)
    magnitudes = np.arange(0, REACH + 8, STEP)
    signals = steps[:, None]
    densities = magnitudes * np.exp(-((magnitudes - signals) ** 2) / 2) * i0e(magnitudes * signals)
    densities /= densities.sum(axis=1, keepdims=True)

    # The slope at each mean magnitude is divided by the deviation that is left there.
    slopes = np.ones_like(magnitudes)
    transform = magnitudes
    for _ in range(REFINEMENTS):
        deviations = np.sqrt(densities @ transform**2 - (densities @ transform) ** 2)
        slopes /= np.interp(magnitudes, densities @ magnitudes, deviations)
        transform = np.cumsum(slopes) * STEP
    transform += steps[-1] - transform[len(steps) - 1]
    means = densities @ transform

    # Noise may leave a mean under the lowest that any signal gives; it then counts as that.
    tiny = steps.clip(1e-4)
    geometric_means = tiny * np.exp(exp1(tiny**2 / 2) / 2)
    inverses = (np.interp(steps, means, wanted) - steps for wanted in (steps, geometric_means))
    fade = np.interp(steps, (2 / 3 * REACH, steps[-1]), (1, 0))
    return _Tables(transform[: len(steps)] - steps, *(fade * shifts for shifts in inverses))


def stabilised(magnitudes: Array, sigmas: Array) -> Array:
    """Values whose noise has these sigmas at any signal. Strong ones stay as they are."""
    return _shifted(magnitudes, sigmas, _tables().to_stable)


def restored(means: Array, sigmas: Array, keeps_floor: bool) -> Array:
    """The signals that have these stabilised means; or, with the floor, their geometric means.

    Diffusivity and relaxation are fitted to logarithms. Those of a geometric mean have the bias
    of the noisy values and no more, while those of a plain mean would have several times as much.
    """
    tables = _tables()
    if keeps_floor:
        return _shifted(means.clip(0), sigmas, tables.to_geometric_mean)

    from scipy.ndimage import uniform_filter

    # Near the floor, a small error of the mean would give 0, whose logarithm ruins a fit.
    around = uniform_filter(means.astype(np.float32), (1, 3, 3, 1))
    own, nearby = (_shifted(one.clip(0), sigmas, tables.to_signal) for one in (means, around))
    least = LEAST_SHARE * np.minimum(nearby, sigmas, dtype=nearby.dtype)
    signals: Array = np.maximum(own, least)
    return signals


def _shifted(values: Array, sigmas: Array, shifts: Floats) -> Array:
    """NYXC values plus the shift at the nearest step."""
    result = values.astype(np.result_type(values.dtype, np.float32))
    shifts = shifts.astype(result.dtype)
    for frame, sigma in zip(result, np.broadcast_to(sigmas, values.shape), strict=True):
        with np.errstate(all="ignore"):  # where sigma is 0, any shift will do
            places = np.fmin(frame / (sigma * STEP) + 0.5, len(shifts) - 1)
        frame += sigma * shifts[places.clip(0).astype(np.int32)]
    return result


def share_on_floor(pixels: Array, sigmas: Array) -> float:
    """The share of weak values among the NYXC pixels that are strong in some band."""
    is_weak = pixels < WEAK_SIGNAL * sigmas
    in_tissue = (pixels > STRONG_SIGNAL * sigmas).any(axis=3)
    return float(is_weak[in_tissue].mean()) if in_tissue.any() else 0.0


def has_air(pixels: Array, gaps: Mask | None) -> bool:
    """Whether the dimmest places of NYXC pixels hold magnitudes of noise alone, in every band.

    Two such values differ by a fixed share of their sum, whatever the noise's level.
    """
    _, _, width, bands = pixels.shape
    if width <= 3 * APART:
        return False
    stride = pixels[..., 0].size // SAMPLED_PIXELS | 1
    places = np.arange(0, pixels[..., 0].size, stride)
    frames, rows, columns = np.unravel_index(places, pixels.shape[:3])
    picks = frames[:, None], rows[:, None], (columns[:, None] + APART * np.arange(4)) % width
    values = pixels[picks].astype(float)
    is_usable = values.any(axis=2).all(axis=1)
    if gaps is not None:
        is_usable &= ~gaps[picks].any(axis=(1, 2))
    values = values[is_usable]
    count = int(AIR_SHARE * len(values))
    if count * bands < MIN_AIR_VALUES or values.min() < 0:
        return False

    # The outer two choose the places, so that the inner two are an unbiased sample of those.
    dimmest = np.argsort(values[:, [0, 3]].sum(axis=(1, 2)), kind="stable")[:count]
    inner = values[dimmest, 1:3]
    levels = inner.mean(axis=2).max(axis=1)
    air, beside = inner[levels < 2 * np.median(levels)].swapaxes(0, 1)  # not the rim of the head
    others = beside, np.roll(air, 1, axis=1)
    contrasts = np.array([np.abs(air - other).sum() / (air + other).sum() for other in others])
    # A mean of about four photons has that contrast too.
    are_counts = air.var() < 1.5 * air.mean() * quantum(air)
    is_level = air.mean(axis=0).std() < LEVEL_TOLERANCE * air.mean()
    has_contrast = (np.abs(contrasts / AIR_CONTRAST - 1) < CONTRAST_TOLERANCE).all()
    return bool(has_contrast and is_level and not are_counts)
