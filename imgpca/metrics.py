"""Error measures between two arrays of shape (frames, height, width, channels)."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from imgpca.arrays import Array, Mask

STRIP_VALUES = 2**20
SSIM_WINDOW = 7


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
    errors = _errors(reference, image, missing)
    return Comparison(
        psnr=psnr_of(mse, peak),
        ssim=structural_similarity(reference, image, peak, missing),
        rmse=math.sqrt(mse),
        mse=mse,
        max_error=max(float(np.abs(error).max(initial=0)) for error in errors),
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


def psnr_of(mse: float, peak: float) -> float:
    return 20 * math.log10(peak) - 10 * math.log10(mse) if mse else math.inf


def mean_squared_error(reference: Array, image: Array, missing: Mask | None) -> float:
    total, count = 0.0, 0
    for error in _errors(reference, image, missing):
        total += float(np.square(error).sum())
        count += error.size
    return total / max(count, 1)


def variance(pixels: Array, missing: Mask | None) -> float:
    valid = True if missing is None else ~missing
    count = pixels.size if missing is None else pixels.size - int(missing.sum())
    mean = pixels.sum(where=valid, dtype=np.float64) / max(count, 1)
    return mean_squared_error(np.broadcast_to(mean, pixels.shape), pixels, missing)


def structural_similarity(
    reference: Array, image: Array, peak: float, missing: Mask | None
) -> float | None:
    """scikit-image's SSIM with its defaults, averaged over the windows that miss no pixel."""
    from scipy.ndimage import maximum_filter
    from skimage.metrics import structural_similarity as ssim_of_plane

    frames, height, width, channels = reference.shape
    window = min(SSIM_WINDOW, (min(height, width) - 1) | 1)
    if window > min(height, width):
        window -= 2
    if window < 3:
        return None
    inner = (slice(window // 2, -(window // 2)),) * 2
    rows = max(STRIP_VALUES // width, window)
    total, count = 0.0, 0
    for frame, channel in np.ndindex(frames, channels):
        for top in range(0, height - window + 1, rows):
            strip = np.s_[frame, top : top + rows + window - 1, :, channel]
            gaps = np.False_ if missing is None else missing[strip]
            planes = (np.where(gaps, 0, side[strip]).astype(float) for side in (reference, image))
            scores = ssim_of_plane(*planes, win_size=window, data_range=peak, full=True)[1][inner]
            if gaps.any():
                scores = scores[~maximum_filter(gaps, window)[inner]]
            total += float(scores.sum())
            count += scores.size
    return total / count if count else None


def strips(shape: tuple[int, ...]) -> Iterator[tuple[slice, slice]]:
    """Indices that cover an array in pieces small enough to hold as float64."""
    frames, height, width, channels = shape
    rows = max(1, STRIP_VALUES // (width * channels))
    step = max(1, rows // height)
    for first in range(0, frames, step):
        for top in range(0, height, rows):
            yield slice(first, first + step), slice(top, top + rows)


def _errors(reference: Array, image: Array, missing: Mask | None) -> Iterator[Array]:
    for strip in strips(reference.shape):
        valid = ... if missing is None else ~missing[strip]
        yield np.subtract(image[strip][valid], reference[strip][valid], dtype=np.float64)
