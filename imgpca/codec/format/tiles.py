"""Cut a stack into parts, and those into tiles, which are coded apart from each other."""

import itertools
import math
from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

from imgpca import limits
from imgpca.codec.format.container import Reader, damaged, varint
from imgpca.image.spec import Region
from imgpca.pipeline.grid import Grid

SIDE_UNIT = 64  # tiles and parts start at its multiples
MAX_VALUES = 2**27  # in a tile whose sides are rounded up to SIDE_UNIT
PART_VALUES = 2**24  # of a cube, whose every part stores its basis again
WANTED_PARTS = 32
MIN_PART_VALUES = 2**18
MIN_PART_FRAMES = 16  # since the first has no other to be predicted from

Tile = tuple[slice, slice, slice]


class FrameKind(Enum):
    """How the frames of a stack relate, which decides how many share a part."""

    SET = auto()  # unrelated images, which are read in any order: few
    FAST_SET = auto()  # the same, for a coder that is quick but slow to start: some more
    SEQUENCE = auto()  # each is predicted from the one before: many
    STILL = auto()  # most bytes go to a part's first frame: the most


class Tiling(NamedTuple):
    """Tiles of `size` frames, rows and columns over an NYXC `shape`, in reading order."""

    shape: tuple[int, ...]
    size: tuple[int, ...]

    @classmethod
    def of(cls, shape: tuple[int, ...]) -> "Tiling":
        """Tiles of about equal size. Small frames share one, and so their statistics."""
        frames, _, _, channels = shape
        height, width = _sides(shape, limits.TILE_VALUES)
        most_frames = limits.TILE_VALUES // (_padded(height) * _padded(width) * channels)
        return cls(shape, (_even_share(frames, most_frames, 1), height, width))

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


def cut_into_parts(chunks: Grid, shape: tuple[int, ...], kind: FrameKind) -> Grid:
    """The chunks cut finer, so that little has to be decoded to get at a region or a frame."""
    channels = shape[3]
    chunk_frames, chunk_height, chunk_width = chunks.largest
    height, width = _sides((chunk_frames, chunk_height, chunk_width, channels), PART_VALUES)
    frames = _frames_in_a_part(math.prod(shape), height * width * channels, kind)
    runs = chunk_frames // frames or 1  # rather longer than shorter
    frames = -(-chunk_frames // runs)

    frame_edges, row_edges, column_edges = chunks.edges
    edges = (
        _finer_edges(frame_edges, frames, 1),
        _finer_edges(row_edges, _padded(height), SIDE_UNIT),
        _finer_edges(column_edges, _padded(width), SIDE_UNIT),
    )
    return Grid(edges)


def _frames_in_a_part(all_values: int, frame_values: int, kind: FrameKind) -> int:
    if kind is FrameKind.SET:
        return max(limits.SET_PART_VALUES // frame_values, 1)
    if kind is FrameKind.FAST_SET:
        return max(limits.FAST_SET_PART_VALUES // frame_values, 1)
    least_values = limits.TILE_VALUES if kind is FrameKind.STILL else MIN_PART_VALUES
    values = max(all_values // WANTED_PARTS, least_values)
    frames = max(values // frame_values, MIN_PART_FRAMES)
    return max(min(frames, limits.TILE_VALUES // frame_values), 1)


def _finer_edges(edges: Sequence[int], most: int, unit: int) -> list[int]:
    finer: list[int] = []
    for start, stop in itertools.pairwise(edges):
        finer += range(start, stop, _even_share(stop - start, most, unit))
    return [*finer, edges[-1]]


def tiles_of(part: Tile, channels: int) -> tuple[Tiling, list[Tile]]:
    """A part's tiling, and where its tiles lie in the array that holds the part."""
    tiling = Tiling.of((*extent(part), channels))

    def moved(tile: Tile) -> Tile:
        runs = [
            slice(outer.start + inner.start, outer.start + inner.stop)
            for outer, inner in zip(part, tile, strict=True)
        ]
        return Region(*runs)

    return tiling, list(map(moved, tiling.tiles()))


def read_tiles(reader: Reader, shape: tuple[int, ...]) -> list[tuple[Tile, bytes]]:
    """A tiling, and the bytes of each of its tiles."""
    tiling = Tiling(shape, reader.varints(3))
    sides = list(zip(shape, tiling.size, strict=False))
    if not (all(0 < side <= length for length, side in sides) and tiling.fits):
        raise damaged("its tiles do not fit the image")
    # The streams come first, so that a false count ends with the file and fills no memory.
    count = math.prod(-(-length // side) for length, side in sides)
    streams = [reader.sized() for _ in range(count)]
    return list(zip(tiling.tiles(), streams, strict=True))


def extent(tile: Tile) -> tuple[int, ...]:
    return tuple(run.stop - run.start for run in tile)


def _sides(shape: tuple[int, ...], values: int) -> tuple[int, int]:
    """The height and width of near squares of up to `values`; in a narrow frame, of strips."""
    _, height, width, channels = shape
    area = min(limits.TILE_AREA, values // channels)
    most_rows = max(math.isqrt(area), area // _padded(width))
    rows = _even_share(height, most_rows, SIDE_UNIT)
    columns = _even_share(width, area // _padded(rows), SIDE_UNIT)
    return rows, columns


def _even_share(length: int, most: int, unit: int) -> int:
    """The size of nearly equal pieces of a length: a multiple of `unit`, and `most` at most."""
    count = -(-length // max(most // unit * unit, unit))
    return min(-(-length // (count * unit)) * unit, length)


def _padded(side: int) -> int:
    return -(-side // SIDE_UNIT) * SIDE_UNIT


def cells_of(tile: Tile, side: int) -> Tile:
    """The square cells that cover a tile, which starts at the corner of one."""
    frames, *inner = tile
    rows, columns = (slice(run.start // side, -(-run.stop // side)) for run in inner)
    return frames, rows, columns
