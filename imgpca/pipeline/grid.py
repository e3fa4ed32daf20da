"""The chunks that cover an image, and the sample that stands for it."""

import bisect
import itertools
import math
import os
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple, Self, cast

import numpy as np

from imgpca import limits
from imgpca.arrays import Array
from imgpca.image.spec import Region
from imgpca.runtime.threads import ordered_map

MAX_SAMPLED_RUNS = 64
SAMPLED_RUN = 3  # frames in a row at least, which show whether they repeat each other
MIN_SAMPLED_PLACES = 9
MIN_CROP_SIDE = 16
MAX_CROP_SIDE = 192
GOLDEN_RATIO = (1 + math.sqrt(5)) / 2  # its multiples spread evenly without falling on a grid


class GridChunk(NamedTuple):
    """A plan is given the `padded` region, which has the halo, and answers for the `core`."""

    number: int
    core: Region
    padded: Region

    @property
    def inner(self) -> Region:
        """Where the core lies in what was read."""
        return self.core.within(self.padded)

    @property
    def corner(self) -> tuple[int, ...]:
        """The first frame, row and column that were read."""
        return tuple(run.start for run in self.padded)

    @property
    def halos(self) -> tuple[tuple[int, int], ...]:
        """The frames, rows and columns that were read before the core, and after it."""
        return tuple(
            (core.start - padded.start, padded.stop - core.stop)
            for core, padded in zip(self.core, self.padded, strict=True)
        )


@dataclass(frozen=True)
class Grid:
    """`edges` has the cuts along frames, rows and columns, from 0 to each length."""

    edges: tuple[Sequence[int], ...]
    halo: int = 0  # in rows and columns
    frame_halo: int = 0

    @classmethod
    def cut(cls, shape: Sequence[int], size: Sequence[int], unit: int = 1, halo: int = 0) -> Self:
        """Chunks of nearly equal extent, about `size` at most, at multiples of `unit` pixels."""

        def edges(length: int, most: int, unit: int) -> list[int]:
            count = -(-length // max(most, unit))
            starts = {length * number // (count * unit) * unit for number in range(count)}
            return sorted(starts | {length})

        return cls(tuple(map(edges, shape[:3], size, (1, unit, unit))), halo)

    @classmethod
    def bands(cls, shape: Sequence[int], values: int, unit: int = 1, halo: int = 0) -> Self:
        """Chunks of about `values`: runs of whole frames, or of whole rows in a larger frame."""
        _, height, width, channels = shape
        rows = values // (width * channels)
        return cls.cut(shape, (rows // height, rows, width), unit, halo)

    def merged(self, pixels: int) -> "Grid":
        """With neighbouring chunks joined, along rows first, up to this many pixels."""
        edges = list(self.edges)
        for axis in (2, 1, 0):
            joined = max(pixels // math.prod(Grid(tuple(edges)).largest), 1)
            *starts, end = edges[axis]
            edges[axis] = [*starts[::joined], end]
        return Grid(tuple(edges))

    @property
    def largest(self) -> tuple[int, ...]:
        """The most frames, rows and columns that a core has."""
        return tuple(int(np.diff(edges).max()) for edges in self.edges)

    @property
    def halos(self) -> tuple[int, int, int]:
        return self.frame_halo, self.halo, self.halo

    def __len__(self) -> int:
        return math.prod(len(edges) - 1 for edges in self.edges)

    def __iter__(self) -> Iterator[GridChunk]:
        return self._chunks(range(len(edges) - 1) for edges in self.edges)

    def touching(self, region: Region) -> Iterator[GridChunk]:
        """The chunks whose cores share pixels with `region`."""
        return self._chunks(
            range(bisect.bisect_right(edges, run.start) - 1, bisect.bisect_left(edges, run.stop))
            for edges, run in zip(self.edges, region, strict=True)
        )

    def _chunks(self, places: Iterable[range]) -> Iterator[GridChunk]:
        for place in itertools.product(*places):
            number = 0
            core = []
            padded = []
            for edges, index, halo in zip(self.edges, place, self.halos, strict=True):
                number = number * (len(edges) - 1) + index
                start = edges[index]
                stop = edges[index + 1]
                core.append(slice(start, stop))
                padded.append(slice(max(start - halo, 0), min(stop + halo, edges[-1])))
            yield GridChunk(number, Region(*core), Region(*padded))


class ChunkCache:
    """Reads regions from a store whose chunks can only be decoded whole.

    Those that are read in part are kept. If it is `parallel`, they are decoded side by side,
    also for several threads that read at once.
    """

    def __init__(self, parallel: bool = False) -> None:
        self._recent: OrderedDict[Hashable, Array] = OrderedDict()
        self._nbytes = 0
        self._locks: dict[int, Any] = {}
        self._parallel = parallel

    @property
    def _lock(self) -> Any:
        """One for each process, since a child may be forked while a thread holds its parent's."""
        return self._locks.setdefault(os.getpid(), threading.RLock())

    def read(
        self, grid: Grid, region: Region, decode: Callable[[GridChunk], Array], key: Hashable = None
    ) -> Array:
        """The region's NYXC values. `key` tells apart the grids that share this cache."""

        def fetch(chunk: GridChunk) -> Array:
            values = self._recent.get((key, chunk.number))
            return decode(chunk) if values is None else values

        block: Array | None = None
        chunks = list(grid.touching(region))
        with nullcontext() if self._parallel else self._lock:
            if chunks[0].core == region:
                return decode(chunks[0])
            fetched = ordered_map(fetch, chunks) if self._parallel else map(fetch, chunks)
            for chunk, values in zip(chunks, fetched, strict=True):
                if block is None:
                    empty: Any = np.ma.empty if hasattr(values, "mask") else np.empty
                    block = cast(Array, empty((*region.shape, values.shape[3]), values.dtype))
                overlap = values[region.within(chunk.core)]
                block[chunk.core.within(region)] = overlap
                if overlap.size < values.size:
                    with self._lock:
                        self._keep((key, chunk.number), values)
        assert block is not None
        return block

    def _keep(self, key: Hashable, values: Array) -> None:
        if key not in self._recent:
            self._nbytes += values.nbytes
        self._recent[key] = values
        self._recent.move_to_end(key)
        while self._nbytes > limits.CACHE_BYTES and len(self._recent) > 1:
            _, oldest = self._recent.popitem(last=False)
            self._nbytes -= oldest.nbytes


def sample_regions(shape: tuple[int, ...], values: int, slices: int = 1) -> list[Region]:
    """Regions of equal height and width from all over an NYXC shape, with about `values` in all.

    They are everything if that is no more, or else runs of whole frames, or else crops. A run spans
    several volumes of `slices` frames, if it can.
    """
    frames, height, width, channels = shape
    whole = Region.whole(shape)
    pixels = values // channels
    if frames * height * width <= pixels:
        return [whole]
    run = min(frames, SAMPLED_RUN)
    whole_frames = pixels // (height * width)
    if whole_frames < MIN_SAMPLED_PLACES:
        crops = _sample_crops(frames // run, height, width, pixels // run)
        starts = (crop.frames.start * run for crop in crops)
        return [
            crop._replace(frames=slice(start, start + run))
            for crop, start in zip(crops, starts, strict=True)
        ]
    runs = min(whole_frames // (run * slices) or whole_frames // run, MAX_SAMPLED_RUNS)
    return [whole._replace(frames=run) for run in _spread(frames, runs, whole_frames // runs)]


def _sample_crops(frames: int, height: int, width: int, pixels: int) -> list[Region]:
    side = min(max(math.isqrt(pixels // MIN_SAMPLED_PLACES), MIN_CROP_SIDE), MAX_CROP_SIDE)
    rows = min(height, max(side, side**2 // width))
    columns = min(width, side**2 // rows)
    count = max(pixels // (rows * columns), MIN_SAMPLED_PLACES)
    # Crops share their rows, so that a file in strips decodes few of them.
    lines = frames * (height // rows)
    across = max(round(math.sqrt(count * width / height)), count // lines, 1)
    across = min(across, count, width // columns)
    down = min(max(count // across, 1), lines)
    chosen = sorted(range(down), key=lambda line: line * GOLDEN_RATIO % 1)
    bands = _spread(height, down, rows)
    return [
        Region(frame, bands[line], run)
        for frame, line in zip(_spread(frames, down, 1), chosen, strict=True)
        for run in _spread(width, across, columns)
    ]


def excerpt_region(shape: tuple[int, ...], values: int) -> Region:
    """About `values` to show: the first frames, or the middle of the first."""
    frames, height, width, channels = shape
    pixels = max(values // channels, MIN_CROP_SIDE**2)
    rows = min(height, max(math.isqrt(pixels), pixels // width))
    columns = min(width, pixels // rows)
    count = min(frames, pixels // (rows * columns))
    (middle_rows,) = _spread(height, 1, rows)
    (middle_columns,) = _spread(width, 1, columns)
    return Region(slice(0, count), middle_rows, middle_columns)


def _spread(length: int, count: int, size: int) -> list[slice]:
    """Runs of `size`, each in the middle of one of `count` equal shares of a length."""
    runs = []
    for number in range(count):
        start = ((2 * number + 1) * length - count * size) // (2 * count)
        start = min(max(start, 0), length - size)
        runs.append(slice(start, start + size))
    return runs
