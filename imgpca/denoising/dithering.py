"""Round a result to whole numbers so that its sums stay true: over areas, frames and bands.

Noise used to dither the values. Without it, 3.4 counts in each of 100 frames would add up to 300.
"""

import numpy as np

from imgpca.arrays import Array, Mask
from imgpca.noise.level_map import smoothed
from imgpca.noise.model import NoiseModel, photon_scale, variance_at

FEW_COUNTS = 32  # above them, half a count is a small share, and the noise left over dithers
AREA_SHIFT = 0.01  # of the brightness
SUM_SHIFT = 0.25  # of the sigma that a sum has in the input
MIN_SUMMED = 5  # frames or bands
# For a frame, a row and a column. The last two are those of the R2 sequence (Roberts, 2018),
# whose thresholds are even in any small window.
THRESHOLD_STEPS = 0.5**0.5, 0.5698402909980532, 0.7548776662466927


def dither(result: Array, noise: NoiseModel, corner: tuple[int, ...], colour: bool) -> float:
    """Round those of the NYXC floats that need it, in place. Returns their share.

    The thresholds depend on the place alone, so chunks agree.
    """
    dithered = 0
    needs_it = _rounding_shifts_areas(result, noise)
    for axis in (0, 3):
        if result.shape[axis] >= MIN_SUMMED:
            needs_it |= _rounding_shifts_sums(result, noise, axis)

    for frame in np.flatnonzero(needs_it.any(axis=(1, 2, 3))):
        rows, columns = np.nonzero(needs_it[frame].any(axis=-1))
        values = result[frame, rows, columns]
        is_faint = needs_it[frame, rows, columns] & (variance_at(noise, values) < FEW_COUNTS)
        places = np.transpose([np.full_like(rows, frame), rows, columns]) + corner
        thresholds = (places @ THRESHOLD_STEPS % 1).clip(1e-4, 1 - 1e-4)[:, None]
        fractions = np.where(is_faint, values % 1, 0).astype(float)
        if not colour:  # each band carries what is left of the one before; gray would turn coloured
            thresholds = (thresholds + fractions.cumsum(axis=1) - fractions) % 1
        rounded = np.floor(values) + (fractions + thresholds >= 1)
        result[frame, rows, columns] = np.where(is_faint, rounded, values)
        dithered += int(is_faint.sum())
    return dithered / result.size


def _rounding_shifts_areas(result: Array, noise: NoiseModel) -> Mask:
    """Dither adds noise, so it is kept for where plain rounding would do harm."""
    _, dark = photon_scale(noise, result.shape[3])
    dark = dark.clip(0)
    is_dim: Mask = np.abs(result - dark) < FEW_COUNTS
    if is_dim.any():
        shift = _area_means(result - np.rint(result))
        is_dim &= np.abs(shift) > AREA_SHIFT * np.abs(_area_means(result) - dark)
    return is_dim


def _rounding_shifts_sums(result: Array, noise: NoiseModel, axis: int) -> Mask:
    """In any run along the axis that starts at its beginning."""
    shifts = np.abs(np.cumsum(result - np.rint(result), axis=axis)).max(axis=axis, keepdims=True)
    means = result.mean(axis=0, keepdims=True) if axis == 0 else result
    variances = variance_at(noise, means).mean(axis=axis, keepdims=True) * result.shape[axis]
    is_shifted: Mask = shifts > np.maximum(SUM_SHIFT * np.sqrt(variances), 1)
    return is_shifted


def _area_means(pixels: Array) -> Array:
    return np.moveaxis(smoothed(np.moveaxis(pixels, -1, 0)), 0, -1)
