"""The coder without a transform: round each value to a level, and store the levels exactly."""

import math
from functools import cached_property

import numpy as np

from imgpca.arrays import Array, to_dtype
from imgpca.codec.container import Chunk, varint
from imgpca.codec.lossless.exact import encode_array, encode_tiles
from imgpca.codec.lossless.levels import Levels
from imgpca.codec.original import Original
from imgpca.codec.parts import PIXELS, Part
from imgpca.codec.rate import Attempt, Guess
from imgpca.codec.side_chunks import corrected, count_widths, write_corrections
from imgpca.codec.tiles import Tile, Tiling

MODE = "pixel"
CELLS = 512


class PixelCoder:
    """A step stands for the error of rounding to its multiples. The finest is lossless."""

    def __init__(self, source: Original) -> None:
        self.source, self.tiles = source, Tiling.of(source.pixels.shape).tiles()
        self.coarsest = 4 * source.spread
        self.finest = max(source.spread / 2**30, 0.01 * source.resolution)
        self._cell = max(source.spread / CELLS, source.resolution)
        self.floor = np.broadcast_to(source.pixels.min(), source.pixels.shape)

    def guess_for_error(self, error: float) -> Guess:
        return Guess(math.sqrt(12 * error))

    def guess_for_size(self, size: float) -> Guess:
        return Guess(self.finest if size > self.source.pixels.size / 4 else self.coarsest / 64, 0.5)

    def attempt(self, step: float) -> Attempt:
        if step <= self.finest:
            return self.lossless()
        source = self.source
        few_enough = self._cell == source.resolution or step > 2 * self._cell
        if few_enough and (table := self._best_levels.table(step**2 / 12)) is not None:
            return self._mapped(to_dtype(table + source.lowest, source.pixels.dtype))
        if step <= source.resolution:
            return self.lossless()

        def decoded(tile: Tile) -> Array:
            return corrected(self.floor[tile], self._levels(tile, step), step)

        def write() -> Part:
            counts = write_corrections(source.pixels, self.floor, step)
            return self.flat().with_side_chunks(counts)

        return Attempt(
            MODE, None, lambda: sum(source.error_of(decoded(t), t) for t in self.tiles), write
        )

    def lossless(self) -> Attempt:
        pixels = self.source.pixels
        return Attempt(MODE, None, lambda: 0.0, lambda: self._part(encode_array(pixels)))

    def flat(self) -> Part:
        """The lowest value everywhere, for corrections to build on."""
        return self._part(encode_array(self.floor))

    @cached_property
    def _best_levels(self) -> Levels:
        source, moments = self.source, np.zeros((3, CELLS + 1))
        for tile in self.tiles:
            cells = self._levels(tile, self._cell).ravel()
            values = np.subtract(source.pixels[tile], source.lowest, dtype=float).ravel()
            if source.stack.missing is not None and source.stack.valid_count:
                valid = ~source.stack.missing[tile].ravel()
                cells, values = cells[valid], values[valid]
            moments += [np.bincount(cells, each, CELLS + 1) for each in (None, values, values**2)]
        return Levels(moments, whole=bool(source.resolution))

    def _mapped(self, table: Array) -> Attempt:
        source = self.source

        def decoded(tile: Tile) -> Array:
            return table.take(self._levels(tile, self._cell))

        return Attempt(
            MODE,
            None,
            lambda: sum(source.error_of(decoded(tile), tile) for tile in self.tiles),
            lambda: self._part(encode_tiles(source.pixels.shape, decoded)),
        )

    def _levels(self, tile: Tile, step: float) -> Array:
        return count_widths(self.source.pixels[tile], self.floor[tile], step)

    def _part(self, values: bytes) -> Part:
        return Part(Chunk(PIXELS, varint(len(self.source.pixels)) + values))
