"""Pixels that cannot hold the modelled noise, and so must not be corrected for it."""

import numpy as np

from imgpca.arrays import Array
from imgpca.noise.model import NoiseModel

MIN_CONSTANT_PIXELS = 16
IMPOSSIBLE_PHOTONS = -3.5  # counted from where the variance reaches zero


def keep_noiseless(result: Array, pixels: Array, noise: NoiseModel) -> None:
    """Copy constant planes, and values far under the dark level, from NYXC `pixels` to `result`.

    Undoing a clip or the Anscombe transform would shift the former, and lift the latter (black
    borders, labels, fill values) to the dark level.
    """
    _, height, width, channels = pixels.shape
    if height * width >= MIN_CONSTANT_PIXELS:
        middle_rows = pixels[:, height // 2]
        for frame, channel in np.argwhere((middle_rows == pixels[:, 0, :1]).all(axis=1)):
            plane = pixels[frame, ..., channel]
            if (plane == plane[0, 0]).all():
                result[frame, ..., channel] = plane
    gains, variances = (np.resize(part, channels) for part in (noise.gains, noise.variances))
    for channel in np.flatnonzero(gains):
        floor = IMPOSSIBLE_PHOTONS * gains[channel] - variances[channel] / gains[channel]
        band = pixels[..., channel]
        np.copyto(result[..., channel], band, where=band < floor)
