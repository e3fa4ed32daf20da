"""The places where a scale has nothing to find, as in a photo's sky or blurred ground.

There the next coarser scale gives the result, and no groups are formed.
"""

from itertools import product
from typing import NamedTuple

import numpy as np

from imgpca.arrays import Array, Mask, block_means

CELL = 8  # pixels along each side
KEPT_SHARE = 0.05  # of what the coarser scale removed, as no real surface is quite plain
MIN_PLAIN_SHARE = 0.6  # of a patch that gets no group
MAX_FINE_ENERGY = 1.5  # times that of the noise, or a weave may be too fine for the coarser scale


class Plain(NamedTuple):
    """YX `pixels` that are plain, and CYX `values` for them."""

    pixels: Mask
    values: Array

    def holds(self, corners: Array, side: int) -> Mask:
        """Whether the patches with these rows and columns are mostly plain."""
        rows, columns = corners.T
        offsets = 0, side // 2, side - 1
        samples = [
            self.pixels[rows + down, columns + across] for down, across in product(offsets, offsets)
        ]
        is_mostly_plain: Mask = np.mean(samples, axis=0) > MIN_PLAIN_SHARE
        return is_mostly_plain


def find_plain(noisy: Array, coarse: Array, noise_energies: Array, most_energy: float) -> Plain:
    """For CYX planes, and the coarser scale's result for them at their size, which is overwritten.

    `noise_energies` are those of the differences between neighbours in each channel.
    `most_energy` is the share of those that the coarse result may have.
    """
    from scipy.ndimage import uniform_filter

    def by_cell(planes: Array) -> Array:
        """The squared differences over those of noise, from every other row and column."""
        _, height, width = planes.shape
        if height % 2 or width % 2:
            planes = np.pad(planes, ((0, 0), (0, height % 2), (0, width % 2)), "edge")
        corners = planes[:, ::2, ::2]
        below = planes[:, 1::2, ::2]
        beside = planes[:, ::2, 1::2]
        squares = np.square(below - corners)
        squares += np.square(beside - corners)
        means: Array = block_means(squares, (1, CELL // 2, CELL // 2))
        return means / noise_energies[: len(planes), None, None]

    is_smooth = uniform_filter(by_cell(coarse), (1, 3, 3)).max(axis=0) < most_energy
    is_noise = uniform_filter(by_cell(noisy[:1])[0], 3) < MAX_FINE_ENERGY
    height, width = noisy.shape[1:]
    pixels = (is_smooth & is_noise).repeat(CELL, 0).repeat(CELL, 1)[:height, :width]
    coarse += KEPT_SHARE * (noisy - coarse)
    return Plain(pixels, coarse)
