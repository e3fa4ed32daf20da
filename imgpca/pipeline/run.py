"""Map a function over the chunks of sources, here or on a cluster."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from imgpca import limits
from imgpca.arrays import concatenate
from imgpca.image.source import Sink, Source
from imgpca.image.spec import Region
from imgpca.image.stack import Stack
from imgpca.pipeline.grid import Grid, GridChunk, excerpt_region, sample_regions
from imgpca.runtime.progress import counted, portion, share_left
from imgpca.runtime.threads import allowed_threads, interleave

EXCERPT_FRAMES = 400

Result = TypeVar("Result")
# Like `map`, with the results in order. The function is sent to each worker once.
Mapper = Callable[[Callable[[Any], Any], Iterable[Any]], Iterator[Any]]

_cluster: ContextVar[Mapper | None] = ContextVar("cluster", default=None)


@contextmanager
def spreading(mapper: Mapper | None) -> Iterator[None]:
    """Send the chunks of the enclosed work to `mapper`, or with None keep them here."""
    token = _cluster.set(mapper)
    try:
        yield
    finally:
        _cluster.reset(token)


def current_cluster() -> Mapper | None:
    return _cluster.get()


def map_chunks(
    function: Callable[..., Result], grid: Grid, *sources: Source, share: float = 1.0
) -> Iterator[Result]:
    """`function(chunk, *stacks)` for each chunk in order, with a stack from each source.

    Here, the chunks take turns and each has all the threads. `share` is of the work that is left.
    """
    cluster = _cluster.get()
    if cluster is not None:
        yield from counted(_map_on_cluster(cluster, function, grid, sources), len(grid), share)
        return
    share_of_chunk = share * share_left() / len(grid)
    for chunk in grid:
        with portion(share_of_chunk):
            result = function(chunk, *(source.read(chunk.padded) for source in sources))
        yield result
        del result  # or it would be held beside the next


def _map_on_cluster(
    cluster: Mapper, function: Callable[..., Result], grid: Grid, sources: Sequence[Source]
) -> Iterator[Result]:
    """Workers read a large file themselves. Of any other source they are sent the pixels."""
    shared = [source.with_() if _is_read_by_workers(source) else None for source in sources]

    def task_of(chunk: GridChunk) -> tuple[GridChunk, list[Stack | None]]:
        stacks = [
            None if is_shared else source.read(chunk.padded)
            for is_shared, source in zip(shared, sources, strict=True)
        ]
        return chunk, stacks

    return cluster(partial(_on_worker, function, shared), map(task_of, grid))


def _is_read_by_workers(source: Source) -> bool:
    return getattr(source.array, "is_shared", False) and not source.is_small


def _on_worker(
    function: Callable[..., Result], shared: Sequence[Any], task: tuple[GridChunk, list[Any]]
) -> Result:
    chunk, sent = task
    stacks = [
        stack or source.read(chunk.padded) for stack, source in zip(sent, shared, strict=True)
    ]
    return function(chunk, *stacks)


def run(
    plan: Callable[[GridChunk, Stack], tuple[Stack, Result]],
    grid: Grid,
    source: Source,
    sink: Sink,
    share: float = 1.0,
) -> list[Result]:
    """Write the core that `plan` makes of each chunk, and return the statistics of each."""
    statistics = []
    results = map_chunks(plan, grid, source, share=share)
    for chunk, (core, chunk_statistics) in zip(grid, results, strict=True):
        sink.write(chunk.core, core)
        statistics.append(chunk_statistics)
    return statistics


def run_in_pairs(
    plan: Callable[[GridChunk, Stack], tuple[Stack, Result]], grid: Grid, source: Source, sink: Sink
) -> list[Result]:
    """As `run`, but while one chunk does what needs one thread, another has the rest.

    That takes the memory of two, so it is only for small chunks of a small source.
    """
    chunks = list(grid)
    values = max(math.prod(chunk.padded.shape) for chunk in chunks) * source.spec.nyxc[3]
    memory = source.spec.nbytes + sink.spec.nbytes + 2 * values * limits.WORK_BYTES
    if _cluster.get() or memory > limits.PAIR_BYTES or allowed_threads() == 1:
        return run(plan, grid, source, sink)
    share_of_chunk = share_left() / len(grid)

    def work(task: tuple[GridChunk, Stack]) -> tuple[Stack, Result]:
        with portion(share_of_chunk):
            return plan(*task)

    statistics = []
    for start in range(0, len(chunks), 2):
        pair = chunks[start : start + 2]
        results = interleave(work, [(chunk, source.read(chunk.padded)) for chunk in pair])
        for chunk, (core, chunk_statistics) in zip(pair, results, strict=True):
            sink.write(chunk.core, core)
            statistics.append(chunk_statistics)
    return statistics


def stored(source: Source, grid: Grid, scratch: Path | None) -> Source:
    """A copy that is cheap to read in any order, of a source that is so only in `grid`'s."""
    if len(grid) == 1:
        return Source(source.to_array(), source.spec, source.metadata)
    sink = Sink(source, scratch)
    run(_unchanged, grid, source, sink)
    return sink


def _unchanged(chunk: GridChunk, stack: Stack) -> tuple[Stack, None]:
    return stack, None


def sample(source: Source, values: int | None = None) -> Stack:
    """All of a small source; of a larger one, frames or crops from all over it."""
    regions = sample_regions(source.spec.nyxc, values or limits.CHUNK_VALUES, source.spec.slices)
    if len(regions) == 1:
        return source.read(regions[0])
    return Stack.of(concatenate([source.block(region) for region in regions]), source.spec)


def excerpt(source: Source, along: str | None = None) -> Stack:
    """What a figure shows: all of a small source; of a larger one, its first frames or a crop.

    With an axis, it has the frames `along` that alone, from the middle of any others.
    """
    if along is not None:
        return _excerpt_along(source, along)
    shape = source.spec.nyxc
    region = Region.whole(shape) if source.is_small else excerpt_region(shape, limits.CHUNK_VALUES)
    return source.read(region)


def _excerpt_along(source: Source, along: str) -> Stack:
    spec = source.spec
    count, height, width, channels = spec.nyxc
    line = [slice(None) if axis == along else spec.length(axis) // 2 for axis in spec.frame_axes]
    numbers = np.arange(count).reshape(spec.frame_shape)
    frames = numbers[*line][:EXCERPT_FRAMES].tolist()
    crop = excerpt_region((1, height, width, channels), limits.CHUNK_VALUES // len(frames))
    blocks = [source.block(crop._replace(frames=slice(frame, frame + 1))) for frame in frames]
    return Stack.of(concatenate(blocks), spec)
