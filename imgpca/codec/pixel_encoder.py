"""The coder without a transform: round each value to a level, and store the levels exactly."""

import math

import numpy as np

from imgpca.arrays import Array, to_dtype
from imgpca.codec.container import Chunk, varint
from imgpca.codec.finishing import corrected, count_widths, write_corrections
from imgpca.codec.lossless import encode_array, encode_tiles
from imgpca.codec.parts import PIXELS, Part
from imgpca.codec.rate import Attempt, Guess
from imgpca.codec.source import Source
from imgpca.codec.tiles import Tile, Tiling

MODE = "pixel"
MOST_CENTRED_LEVELS = 256


class PixelCoder:
    """Its finest step is lossless."""

    def __init__(self, source: Source) -> None:
        self.source, self.tiles = source, Tiling.of(source.pixels.shape).tiles()
        self.coarsest = 4 * source.spread
        self.finest = max(source.spread / 2**30, source.resolution)
        self.floor = np.broadcast_to(source.pixels.min(), source.pixels.shape)

    def guess_for_error(self, error: float) -> Guess:
        return Guess(math.sqrt(12 * error))

    def guess_for_size(self, size: float) -> Guess:
        return Guess(self.finest if size > self.source.pixels.size / 4 else self.coarsest / 64, 0.5)

    def attempt(self, step: float) -> Attempt:
        if step <= self.finest:
            return self.lossless()
        if self.source.spread / step < MOST_CENTRED_LEVELS:
            return self._centred(step)
        source = self.source

        def decoded(tile: Tile) -> Array:
            return corrected(self.floor[tile], self._levels(tile, step), step)

        def write() -> Part:
            counts = write_corrections(source.pixels, self.floor, step, source.workers)
            return self.flat().with_finishes(counts)

        return Attempt(
            MODE, None, lambda: sum(source.error_of(decoded(t), t) for t in self.tiles), write
        )

    def lossless(self) -> Attempt:
        pixels, workers = self.source.pixels, self.source.workers
        return Attempt(MODE, None, lambda: 0.0, lambda: self._part(encode_array(pixels, workers)))

    def flat(self) -> Part:
        """The lowest value everywhere, for corrections to build on."""
        return self._part(encode_array(self.floor, self.source.workers))

    def _centred(self, step: float) -> Attempt:
        """Each level is the mean of the values that it stands for."""
        source = self.source
        sums, counts = np.zeros((2, MOST_CENTRED_LEVELS + 1))
        for tile in self.tiles:
            levels = self._levels(tile, step).ravel()
            sums += np.bincount(levels, source.pixels[tile].ravel().astype(float), len(sums))
            counts += np.bincount(levels, minlength=len(counts))
        centres = to_dtype(sums / np.maximum(counts, 1), source.pixels.dtype)

        def decoded(tile: Tile) -> Array:
            return centres.take(self._levels(tile, step))

        return Attempt(
            MODE,
            None,
            lambda: sum(source.error_of(decoded(tile), tile) for tile in self.tiles),
            lambda: self._part(encode_tiles(source.pixels.shape, decoded, source.workers)),
        )

    def _levels(self, tile: Tile, step: float) -> Array:
        return count_widths(self.source.pixels[tile], self.floor[tile], step)

    def _part(self, values: bytes) -> Part:
        return Part(Chunk(PIXELS, varint(len(self.source.pixels)) + values))
