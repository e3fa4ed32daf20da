"""Keep each region's brightness, which a curved transform and rounding would both shift."""

import numpy as np

from imgpca.arrays import Array
from imgpca.noise.level_map import smoothed
from imgpca.noise.model import NoiseModel, photon_scale, terms_of, variance_at

FEW_COUNTS = 32  # above them, half a count is a small share, and the noise left over dithers
ROUNDING_SHIFT = 0.01  # of the brightness
LEAST_SHARE = np.float32(0.02)  # so that a region with no noise divides by no zero
# For a frame, a row and a column. The last two are those of the R2 sequence (Roberts, 2018),
# whose thresholds are even in any small window.
THRESHOLD_STEPS = 0.5**0.5, 0.5698402909980532, 0.7548776662466927


def restore_means(result: Array, noisy: Array, noise: NoiseModel, cell: int) -> None:
    """Give NYXC floats back the local mean of what was removed, each by its share of noise."""
    shares = (np.sqrt(variance_at(noise, result)) / noise.sigma).astype(result.dtype)
    shares, removed = np.moveaxis(shares + LEAST_SHARE, -1, 0), np.moveaxis(noisy - result, -1, 0)
    result += np.moveaxis(shares * (smoothed(removed, cell) / smoothed(shares, cell)), 0, -1)
    np.clip(result, *noise.clip, out=result)


def dither_few_counts(result: Array, noise: NoiseModel, corner: tuple[int, ...]) -> float:
    """Round the faint values of NYXC floats so that their mean stays. Returns their share.

    The thresholds depend on the place alone, so chunks agree.
    """
    quadratics, gains, variances = terms_of(noise, result.shape[3])
    dark = photon_scale(noise, result.shape[3])[1].clip(0)
    if not (is_dim := np.abs(result - dark) < FEW_COUNTS).any():
        return 0.0
    # Dither adds noise, so it is kept for where plain rounding would shift the local mean.
    shift, light = (smoothed(np.moveaxis(one, -1, 0)) for one in (result - np.rint(result), result))
    is_dim &= np.abs(np.moveaxis(shift, 0, -1)) > ROUNDING_SHIFT * np.abs(
        np.moveaxis(light, 0, -1) - dark
    )
    frames, rows, columns, channels = places = np.nonzero(is_dim)
    values = result[places]
    noises = (quadratics[channels] * values + gains[channels]) * values + variances[channels]
    is_faint, coordinates = noises < FEW_COUNTS, np.transpose([frames, rows, columns]) + corner
    thresholds = (coordinates * THRESHOLD_STEPS).sum(axis=1) % 1
    result[places] = np.where(is_faint, np.floor(values + thresholds.clip(1e-4, 1 - 1e-4)), values)
    return float(is_faint.sum() / result.size)
