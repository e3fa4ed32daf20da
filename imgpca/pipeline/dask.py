"""The same sample, grid and plan as a Dask graph, in which nothing is computed until asked."""

from collections.abc import Callable
from functools import partial
from typing import Any, cast

import dask.array
import numpy as np
from dask.array.utils import meta_from_array
from dask.delayed import delayed

from imgpca.arrays import Array
from imgpca.image.source import Source
from imgpca.image.spec import Spec
from imgpca.image.stack import Stack
from imgpca.pipeline.grid import Grid, GridChunk, sample_regions
from imgpca.runtime.threads import thread_budget


class Graph:
    """The steps of `pipeline.run` for a source whose array is Dask's. Plans are `Delayed`."""

    def __init__(self, source: Source, grid: Grid, workers: int | None) -> None:
        self._array = source.array
        self._spec = source.spec
        self._chunks = list(grid)
        self._threads = workers or 1  # Dask runs a task on each core
        self._folded = cast(Any, source.spec.fold(source.array))
        lengths = [tuple(np.diff(edges).tolist()) for edges in grid.edges]
        self._cores: Any = self._folded.rechunk((*lengths, -1))
        depths = {axis: halo * (len(lengths[axis]) > 1) for axis, halo in enumerate(grid.halos)}
        self._padded = dask.array.overlap.overlap(self._cores, depths, "none", allow_rechunk=False)

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """The delayed result, for arguments that are delayed too."""
        return delayed(partial(_within_budget, self._threads, function))(*arguments)

    def sample(self, values: int) -> Any:
        regions = sample_regions(self._spec.nyxc, values, self._spec.slices)
        crops = dask.array.concatenate([self._folded[tuple(region)] for region in regions])
        return self.call(partial(Stack.of, spec=self._spec), crops)

    def map_chunks(self, function: Callable[..., Any], plan: Any) -> list[Any]:
        """The delayed `function(plan, chunk, stack)` of each chunk."""
        return [
            self.call(partial(_on_block, function, self._spec, chunk), plan, block)
            for chunk, block in zip(self._chunks, self._padded.to_delayed().ravel(), strict=True)
        ]

    def run(self, plan: Any, dtype: np.dtype[Any]) -> Any:
        """The lazy result, in the axes and the chunks of the source."""
        places = dict(zip(np.ndindex(self._cores.numblocks), self._chunks, strict=True))
        spec = self._spec
        threads = self._threads

        def apply(block: Array, plan: Any, block_id: tuple[int, ...] = ()) -> Any:
            with thread_budget(threads):
                core, _ = plan(places[block_id], Stack.of(block, spec))
                return core.to_block()

        meta = meta_from_array(self._cores, dtype=dtype)
        folded = self._padded.map_blocks(apply, plan, chunks=self._cores.chunks, meta=meta)
        result: Any = spec.unfold(folded)
        return result.rechunk(self._array.chunks)


def _within_budget(threads: int, function: Callable[..., Any], *arguments: Any) -> Any:
    with thread_budget(threads):
        return function(*arguments)


def _on_block(
    function: Callable[..., Any], spec: Spec, chunk: GridChunk, plan: Any, block: Array
) -> Any:
    return function(plan, chunk, Stack.of(block, spec))
