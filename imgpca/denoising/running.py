"""Run a plan over the chunks of a source, at once or as a Dask graph."""

from copy import copy
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from imgpca import limits
from imgpca.denoising.checks import Inspection, find_notes
from imgpca.denoising.plan import ChunkFigures, Denoiser
from imgpca.image.source import Sink, Source
from imgpca.image.spec import MAX_COLOUR_CHANNELS
from imgpca.image.stack import Stack
from imgpca.notes import Note
from imgpca.options import DenoiseOptions
from imgpca.pca.streaming import StreamedFit
from imgpca.pipeline.grid import Grid, GridChunk
from imgpca.pipeline.run import map_chunks, run, run_in_pairs, sample

FIRST_PASS_SHARE = 0.3  # of the time
ADDING_NOISE_SHARE = 0.05


class Denoised(NamedTuple):
    """`noisy` is the source with any noise that was to be added."""

    noisy: Source
    result: Source
    plan: Denoiser
    figures: list[ChunkFigures]

    def inspection(self) -> Inspection:
        return Inspection(self.plan.method, self.noisy, self.figures)

    def warnings(self) -> list[Note]:
        """The notes that a caller must know even without a report. They are cheap to find."""
        return find_notes(self.inspection(), with_tips=False)


def denoise_source(
    source: Source, options: DenoiseOptions, scratch: Path | None = None, for_report: bool = False
) -> Denoised:
    """A large result waits in the `scratch` folder, if there is one."""
    given = in_time_order(source)
    plan = Denoiser.of(given, options, for_report)
    grid = plan.method.grid()
    noisy = given
    if options.add_noise is not None:
        noisy = with_noise(given, options.add_noise, options.seed, scratch)

    plan = plan.fitted(sample(noisy, plan.sampled_values))
    sink = Sink(given, scratch, dtype=plan.dtype)
    if plan.needs_first_pass and not plan.method.is_idle:
        stream = plan.new_stream()
        for summary in map_chunks(plan.summarise, grid, noisy, share=FIRST_PASS_SHARE):
            stream.add(summary)
        plan = plan.solved(stream)
    figures = run_in_pairs(plan, grid, noisy, sink)

    return Denoised(
        noisy=source if noisy is given else noisy.with_(sorted_frames=False),
        result=sink.with_(sorted_frames=False),
        plan=plan,
        figures=[chunk for chunk in figures if chunk is not None],
    )


def denoise_lazily(source: Source, options: DenoiseOptions) -> Any:
    """The steps of `denoise_source` as a Dask array, for a source that is one."""
    from imgpca.pipeline.dask import Graph

    source = as_scan(source, options)
    unfitted = Denoiser.of(source, options)
    graph = Graph(in_time_order(source), unfitted.method.grid(), options.workers)
    plan = graph.call(unfitted.fitted, graph.sample(unfitted.sampled_values))
    if unfitted.needs_first_pass:
        stream = graph.call(Denoiser.new_stream, plan)
        for summary in graph.map_chunks(Denoiser.summarise, plan):
            stream = graph.call(StreamedFit.plus, stream, summary)
        plan = graph.call(_solved_unless_idle, plan, stream)
    return graph.run(plan, unfitted.dtype)


def _solved_unless_idle(plan: Denoiser, stream: StreamedFit) -> Denoiser:
    # Solving changes a stream, and a Dask task must leave its inputs as they are.
    return plan if plan.method.is_idle else plan.solved(copy(stream))


def as_scan(source: Source, options: DenoiseOptions, partner: Source | None = None) -> Source:
    """A series of MRI volumes with the volumes as bands. Any other input stays as it is.

    Given a `partner`, such as the source's reference or phase, it returns that, treated alike.

    Each voxel keeps its place in such a series, so a PCA across the volumes suits it best, as in
    dwidenoise. That holds for fMRI, and for diffusion without its b-values.
    """
    values = partner or source
    spec = source.spec
    is_series = source.metadata.format == "NIfTI" and spec.axes == values.spec.axes == "XYZT"
    is_free = options.mode in ("auto", "spectral") and options.across_frames
    is_free &= not (options.input.axes or options.model or options.top_k)
    if is_series and is_free and spec.length("T") > MAX_COLOUR_CHANNELS:
        return values.with_(axes="XYZC")
    return values


def in_time_order(source: Source) -> Source:
    """With the frames counted as N, T, Z, so that the array's order of axes does not matter."""
    has_several_frame_axes = len(source.spec.frame_axes) > 1
    return source.with_(sorted_frames=True) if has_several_frame_axes else source


def with_noise(source: Source, sigma: float, seed: int, scratch: Path | None = None) -> Source:
    """The source with white noise that is neither rounded nor clipped, as papers add it."""
    sink = Sink(source, scratch, dtype=np.result_type(source.spec.dtype, np.float32))
    grid = Grid.bands(source.spec.nyxc, limits.CHUNK_VALUES)
    add_noise = partial(_add_noise, sigma, seed, sink.spec.dtype)
    run(add_noise, grid, source, sink, share=ADDING_NOISE_SHARE)
    return sink


def _add_noise(
    sigma: float, seed: int, dtype: np.dtype[Any], chunk: GridChunk, stack: Stack
) -> tuple[Stack, None]:
    generator = np.random.default_rng([seed, chunk.number])
    noisy = stack.pixels + sigma * generator.standard_normal(stack.pixels.shape)
    return stack.astype(dtype).with_pixels(noisy.astype(dtype)), None
