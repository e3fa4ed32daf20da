"""Quantiser steps that differ by frequency and from place to place, as the eye's tolerance does."""

import math
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np

from imgpca.arrays import Array
from imgpca.codec.blocks.tables import CTU, LEVELS, MAX_FREQUENCIES, STEP
from imgpca.codec.format.tiles import Tile, cells_of
from imgpca.runtime.kernels import Struct, inlined
from imgpca.runtime.simd.integers import item

WEIGHT_BITS = 4  # a weight is in 16ths
INVERSE_BITS = 8
KNOTS = np.array([0, 8, 16, 32, 64, 128, 256])  # in 256ths of a cycle a pixel
CELL_BITS = 4
SCALES = np.array([32, 38, 45, 54, STEP, 76, 91, 108, 128, 152, 181, 215])  # by quarter octaves


class Weighting(NamedTuple):
    """`weights` has a row for each channel, at the `KNOTS`.

    `scales` has a place in `SCALES` for each frame and cell, which all channels share.
    """

    weights: Array
    scales: Array

    def within(self, tile: Tile) -> "Weighting":
        return Weighting(self.weights, self.scales[cells_of(tile, 1 << CELL_BITS)])

    def lay_scales(self, planes: Array) -> None:
        """The kernels find each frame's scales in the corner of a spare plane."""
        frames, rows, columns = self.scales.shape
        planes[-frames:, :rows, :columns] = self.scales

    def select(self, block: Struct, plane: int) -> None:
        frames = len(self.scales)
        channels = len(self.weights)
        block.scale_plane = frames * channels + plane // channels
        weights = weight_table(tuple(self.weights[plane % channels].tolist()))
        block.weights[:] = weights
        block.inverse_weights[:] = (1 << WEIGHT_BITS + INVERSE_BITS) // weights


def count_cells(length: int) -> int:
    return -(-length >> CELL_BITS)


@cache
def _frequencies() -> Array:
    """For each level and DCT position, the radial frequency in the unit of `KNOTS`."""
    down = 2 * np.arange(MAX_FREQUENCIES)[:, None] + 1
    across = 2 * np.arange(CTU) + 1
    squares = down**2 + across**2 << 2 * np.arange(LEVELS)[::-1, None, None]
    frequencies: Array = np.vectorize(math.isqrt)(squares).clip(max=KNOTS[-1] - 1)
    return frequencies


@lru_cache(maxsize=16)
def weight_table(weights: tuple[int, ...]) -> Array:
    """For each level and DCT position, interpolated in integers."""
    frequencies = _frequencies()
    piece = np.searchsorted(KNOTS, frequencies, "right") - 1
    heights = np.array(weights)
    rise = np.diff(heights)[piece] * (frequencies - KNOTS[piece]) // np.diff(KNOTS)[piece]
    table: Array = (heights[piece] + rise).reshape(LEVELS, -1)
    return table


@inlined
def load_scale(block: Struct, planes: Array) -> None:
    """Set the block's `scale`, from the mean of its cells. Without a weighting that is `STEP`."""
    block.scale = STEP
    if block.scale_plane:
        side = 4 << block.level
        summed = 0
        count = 0
        last_y = min(block.y + side, block.height)
        last_x = min(block.x + side, block.width)
        for y in range(block.y >> CELL_BITS, (last_y - 1 >> CELL_BITS) + 1):
            for x in range(block.x >> CELL_BITS, (last_x - 1 >> CELL_BITS) + 1):
                summed = summed + planes[block.scale_plane, y, x]
                count = count + 1
        block.scale = item(SCALES, summed // count)
