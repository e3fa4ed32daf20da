"""Error measures between two arrays of shape (frames, height, width, channels)."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from imgpca.arrays import Array, Mask
from imgpca.errors import InputError

STRIP_VALUES = 2**17
SSIM_WINDOW = 7
LARGEST_MAGNITUDE = 1e145  # sums of squares must fit a float64


@dataclass(frozen=True)
class Comparison:
    """How far an image is from its reference, over all valid pixels and without alpha.

    `psnr` is infinite for an exact match. `ssim` is None where no 3x3 window is valid.
    """

    psnr: float
    ssim: float | None
    rmse: float
    mse: float
    max_error: float
    peak: float


def measure(reference: Array, image: Array, peak: float, missing: Mask | None) -> Comparison:
    mse = mean_squared_error(reference, image, missing)
    return Comparison(
        psnr=psnr_of(mse, peak),
        ssim=structural_similarity(reference, image, peak, missing),
        rmse=math.sqrt(mse),
        mse=mse,
        max_error=largest_error(reference, image, missing),
        peak=peak,
    )


def default_peak(reference: Array, missing: Mask | None) -> float:
    """255 for uint8; otherwise the largest valid magnitude, since few files fill their type."""
    if reference.dtype == np.uint8:
        return 255.0
    valid = True if missing is None else ~missing
    highest = reference.max(initial=0, where=valid)
    lowest = reference.min(initial=0, where=valid)
    return max(float(highest), -float(lowest)) or 1.0


def require_moderate(magnitude: float, least: float = 1 / LARGEST_MAGNITUDE) -> None:
    if magnitude and not least <= magnitude <= LARGEST_MAGNITUDE:
        raise InputError(
            f"the values reach {magnitude:.3g}, outside the limits of {least:g} "
            f"to {LARGEST_MAGNITUDE:g}; scale the image, or give a placeholder as nodata"
        )


def psnr_of(mse: float, peak: float) -> float:
    return 20 * math.log10(peak) - 10 * math.log10(mse) if mse else math.inf


def mean_squared_error(reference: Array, image: Array, missing: Mask | None) -> float:
    total, count = 0.0, 0
    for error in _errors(reference, image, missing):
        total += float(np.einsum("i,i", error, error, dtype=float))
        count += error.size
    return total / max(count, 1)


def largest_error(reference: Array, image: Array, missing: Mask | None) -> float:
    return max(float(error.max(initial=0)) for error in _errors(reference, image, missing))


def variance(pixels: Array, missing: Mask | None) -> float:
    valid = True if missing is None else ~missing
    count = pixels.size if missing is None else pixels.size - int(missing.sum())
    mean = pixels.sum(where=valid, dtype=np.float64) / max(count, 1)
    return mean_squared_error(np.broadcast_to(mean, pixels.shape), pixels, missing)


def structural_similarity(
    reference: Array, image: Array, peak: float, missing: Mask | None
) -> float | None:
    """scikit-image's SSIM with its defaults, averaged over the windows that miss no pixel."""
    total, count = similarity_sums(reference, image, peak, missing)
    return total / count if count else None


def similarity_sums(
    reference: Array, image: Array, peak: float, missing: Mask | None
) -> tuple[float, int]:
    """The sum of those windows' SSIM, and their number."""
    from imgpca.ssim import sum_similarity

    frames, height, width, channels = reference.shape
    window = min(SSIM_WINDOW, (min(height, width) - 1) | 1)
    if window > min(height, width):
        window -= 2
    if window < 3:
        return 0.0, 0
    rows = max(STRIP_VALUES // (width * channels), 8 * window)
    together = max(1, STRIP_VALUES // (height * width * channels))
    total, count = 0.0, 0
    for first in range(0, frames, together):
        for top in range(0, height - window + 1, rows):
            strip = np.s_[first : first + together, top : top + rows + window - 1]
            with np.errstate(invalid="ignore", over="ignore"):  # in gaps
                sides = [np.divide(side[strip], peak, dtype=float) for side in (reference, image)]
            if missing is not None:
                sides[0][missing[strip]] = np.nan
            ours, theirs = (
                np.ascontiguousarray(side).reshape(*side.shape[:2], -1) for side in sides
            )
            summed, counted = sum_similarity(ours, theirs, window, channels, missing is not None)
            total, count = total + summed, count + counted
    return total, count


def strips(shape: tuple[int, ...]) -> Iterator[tuple[slice, slice]]:
    """Indices that cover an array in pieces small enough to hold as float64."""
    frames, height, width, channels = shape
    rows = max(1, STRIP_VALUES // (width * channels))
    step = max(1, rows // height)
    for first in range(0, frames, step):
        for top in range(0, height, rows):
            yield slice(first, first + step), slice(top, top + rows)


def distances(first: Array, second: Array) -> Array:
    """Absolute differences, exact for two arrays of one integer type."""
    if first.dtype == second.dtype and first.dtype.kind in "iu":
        apart: Array = np.maximum(first, second) - np.minimum(first, second)
        return apart.view(f"u{apart.itemsize}")
    apart = np.subtract(first, second, dtype=float)
    return np.abs(apart, out=apart)


def _errors(reference: Array, image: Array, missing: Mask | None) -> Iterator[Array]:
    for strip in strips(reference.shape):
        valid = ... if missing is None else ~missing[strip]
        yield distances(image[strip][valid], reference[strip][valid]).ravel()
