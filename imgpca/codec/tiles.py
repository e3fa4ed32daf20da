"""Cut a stack into tiles that are coded apart from each other."""

import itertools
import math
from typing import NamedTuple

from imgpca.codec.container import Reader, damaged, varint

SIDE_UNIT = 64
USUAL_AREA, USUAL_VALUES = 2**20, 2**22
MAX_VALUES = 2**27  # in a tile whose sides are rounded up to SIDE_UNIT

Tile = tuple[slice, slice, slice]


class Tiling(NamedTuple):
    """Tiles of `size` frames, rows and columns over an NYXC `shape`, in reading order."""

    shape: tuple[int, ...]
    size: tuple[int, ...]

    @classmethod
    def of(cls, shape: tuple[int, ...]) -> "Tiling":
        """Tiles of about equal size. Small frames share one, and so their statistics."""
        frames, height, width, channels = shape
        area = min(USUAL_AREA, USUAL_VALUES // channels)
        down = _even_share(height, math.isqrt(area), SIDE_UNIT)
        across = _even_share(width, area // _padded(down), SIDE_UNIT)
        together = USUAL_VALUES // (_padded(down) * _padded(across) * channels)
        return cls(shape, (_even_share(frames, together, 1), down, across))

    @property
    def fits(self) -> bool:
        frames, height, width = self.size
        return frames * _padded(height) * _padded(width) * self.shape[3] <= MAX_VALUES

    def tiles(self) -> list[Tile]:
        frames, rows, columns = (
            [slice(start, min(start + size, length)) for start in range(0, length, size)]
            for length, size in zip(self.shape, self.size, strict=False)
        )
        return list(itertools.product(frames, rows, columns))

    def to_bytes(self) -> bytes:
        return varint(*self.size)


def read_tiles(reader: Reader, shape: tuple[int, ...]) -> list[tuple[Tile, bytes]]:
    """A tiling, and the bytes of each of its tiles."""
    size = tuple(reader.varint() for _ in range(3))
    sides = list(zip(shape, size, strict=False))
    if not (all(0 < side <= length for length, side in sides) and Tiling(shape, size).fits):
        raise damaged("its tiles do not fit the image")
    streams = [reader.sized() for _ in range(math.prod(-(-whole // side) for whole, side in sides))]
    return list(zip(Tiling(shape, size).tiles(), streams, strict=True))


def extent(tile: Tile) -> tuple[int, ...]:
    return tuple(run.stop - run.start for run in tile)


def _even_share(length: int, most: int, unit: int) -> int:
    count = -(-length // max(most // unit * unit, unit))
    return min(-(-length // (count * unit)) * unit, length)


def _padded(side: int) -> int:
    return -(-side // SIDE_UNIT) * SIDE_UNIT
