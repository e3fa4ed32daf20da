"""What was removed from each value, and the sigma of its noise, in the shape of the input."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from imgpca.arrays import Array
from imgpca.denoising.running import Denoised, in_time_order
from imgpca.image.complex_values import part_type
from imgpca.image.source import Sink, Source
from imgpca.image.spec import Spec
from imgpca.image.stack import Stack
from imgpca.pipeline.grid import GridChunk
from imgpca.pipeline.run import map_chunks


def map_spec(spec: Spec) -> Spec:
    """Floats with NaN in the gaps. Any alpha becomes a plain channel, of zeros."""
    return Spec(spec.axes, spec.shape, np.result_type(part_type(spec.dtype), np.float32))


def removed_part(done: Denoised, scratch: Path | None = None) -> Source:
    return _map_of(_removed, done, scratch)


def noise_map(done: Denoised, scratch: Path | None = None) -> Source:
    return _map_of(done.plan.sigmas, done, scratch)


def _removed(chunk: GridChunk, noisy: Stack, result: Stack) -> Array:
    dtype = np.result_type(noisy.pixels.dtype, result.pixels.dtype, np.float32)
    removed: Array = np.subtract(noisy.filled, result.filled, dtype=dtype)
    return removed


def _map_of(values_of: Callable[..., Array], done: Denoised, scratch: Path | None) -> Source:
    """Over the chunks of the denoiser, since it measures uneven noise in each."""
    noisy = in_time_order(done.noisy)
    spec = replace(map_spec(noisy.spec), sorted_frames=noisy.spec.sorted_frames)
    sink = Sink(Source(noisy.array, spec, noisy.metadata, noisy.max_pixels), scratch)
    grid = done.plan.method.grid()
    core_of = partial(_core, values_of, spec.dtype)
    cores = map_chunks(core_of, grid, noisy, in_time_order(done.result), share=0)
    for chunk, core in zip(grid, cores, strict=True):
        sink.write(chunk.core, Stack(core))
    return sink.with_(sorted_frames=False)


def _core(
    values_of: Callable[..., Array],
    dtype: np.dtype[Any],
    chunk: GridChunk,
    noisy: Stack,
    result: Stack,
) -> Array:
    values = values_of(chunk, noisy, result).astype(dtype)
    if noisy.missing is not None:
        values[noisy.missing] = np.nan
    for_alpha = [(0, 0)] * 3 + [(0, int(noisy.alpha is not None))]
    return np.pad(values[chunk.inner], for_alpha)
