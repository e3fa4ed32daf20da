"""The places where a scale has nothing to find, as in a photo's sky or blurred ground.

There the next coarser scale gives the result, and no groups are formed.
"""

from typing import NamedTuple

import numpy as np

from imgpca.arrays import Array, Mask, block_sums

CELL = 8  # pixels along each side
KEPT_SHARE = 0.05  # of what the coarser scale removed, as no real surface is quite plain
MAX_FINE_ENERGY = 1.5  # times that of the noise, or a weave may be too fine for the coarser scale


class Plain(NamedTuple):
    """YX `pixels` that are plain, and CYX `values` for them."""

    pixels: Mask
    values: Array

    def holds(self, corners: Array, side: int) -> Mask:
        """Whether the patches with these rows and columns lie in plain cells alone."""
        is_inside = np.ones(len(corners), bool)
        for down in (0, side // 2, side - 1):
            for across in (0, side // 2, side - 1):
                is_inside &= self.pixels[corners[:, 0] + down, corners[:, 1] + across]
        return is_inside


def find_plain(noisy: Array, coarse: Array, noise_energies: Array, most_energy: float) -> Plain:
    """For CYX planes, and the coarser scale's result for them at their size, which is overwritten.

    `noise_energies` are those of the differences between neighbours in each channel.
    `most_energy` is the share of those that the coarse result may have.
    """
    from scipy.ndimage import uniform_filter

    def by_cell(planes: Array) -> Array:
        squares = np.square(np.diff(planes, axis=1, append=planes[:, -1:]))
        squares += np.square(np.diff(planes, axis=2, append=planes[:, :, -1:]))
        sums: Array = block_sums(squares, (1, CELL, CELL))
        return sums / (CELL**2 * noise_energies[: len(planes), None, None])

    is_smooth = uniform_filter(by_cell(coarse), (1, 3, 3)).max(axis=0) < most_energy
    is_noise = uniform_filter(by_cell(noisy[:1])[0], 2) < MAX_FINE_ENERGY
    height, width = noisy.shape[1:]
    pixels = (is_smooth & is_noise).repeat(CELL, 0).repeat(CELL, 1)[:height, :width]
    coarse += KEPT_SHARE * (noisy - coarse)
    return Plain(pixels, coarse)
