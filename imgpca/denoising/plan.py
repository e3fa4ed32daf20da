"""Settle for a whole input how it is to be denoised, and then denoise it chunk by chunk."""

import math
from copy import copy
from dataclasses import dataclass, replace
from functools import partial, reduce
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from imgpca import limits
from imgpca.arrays import Array
from imgpca.denoising.adaptive import Tuning, denoise_adaptive
from imgpca.denoising.global_pca import Filter, shrinking_filter
from imgpca.denoising.noise_choice import (
    estimate_stack_noise,
    first_channel,
    given_noise,
    is_colour,
    is_gray,
    keep_noiseless,
)
from imgpca.denoising.nonlocal_pca.schedules import Kept
from imgpca.denoising.spectral import denoise_cube
from imgpca.denoising.stored import capped_by_model, shrink_by_model
from imgpca.image.source import Sink, Source
from imgpca.image.spec import MAX_COLOUR_CHANNELS, Region
from imgpca.image.stack import Stack
from imgpca.image.windows import Windows, textbook_mode
from imgpca.job_options import DenoiseOptions
from imgpca.models.fitting import chosen_k, decompose, is_fitted_exactly, summarise, windows_for
from imgpca.models.model import model_windows
from imgpca.noise.anscombe import stabilise
from imgpca.noise.clipping import clip_within
from imgpca.noise.model import NoiseModel
from imgpca.pca.moments import Moments
from imgpca.pca.rank import asked_k, find_noise_floor
from imgpca.pca.streaming import StreamedFit
from imgpca.pipeline.grid import Grid, GridChunk
from imgpca.pipeline.metrics import Errors, magnitude, require_moderate, value_moments
from imgpca.pipeline.run import map_chunks, run, sample

HALO = 64  # a multiple of the coarsest scale, and more than any patch reaches
CUBE_CHUNKS = 4  # a cube's chunk holds this many times the values, or it would be mostly halo
FITTING_SHARE = 0.3  # of the time
NO_NOISE = NoiseModel.white(0)


class ChunkFigures(NamedTuple):
    """What a report needs of one chunk. The moments are those of its values."""

    kept: Kept | None
    removed: Errors
    before: Moments | None
    after: Moments | None


@dataclass(frozen=True, eq=False)
class Denoiser:
    """A plan. `of` knows the shape, `settled` adds the noise, and `fitted` any global PCA."""

    options: DenoiseOptions
    mode: str
    shape: tuple[int, ...]  # NYXC, with one channel where that is `gray`
    dtype: np.dtype[Any]  # of the result
    white: int | None
    exact: bool
    measures: bool = False  # whether chunks give their figures
    gray: bool = False  # three channels are copies
    colour: bool = False
    noise: NoiseModel = NO_NOISE
    measure_level: bool = False  # `noise` is only a ceiling for the level that the PCA will show
    filter: Filter | None = None
    approximate: bool = False

    @classmethod
    def of(cls, source: Source, options: DenoiseOptions) -> Self:
        shape, mode = source.spec.nyxc, options.mode
        if options.model is not None:
            mode = options.model.mode
            model_windows(options.model, shape)
        elif options.top_k:
            mode = textbook_mode(mode, shape)
            windows_for(mode, shape, options, overlap=True)
        elif mode == "auto":
            mode = "spectral" if shape[3] > MAX_COLOUR_CHANNELS else "adaptive"
        white, exact = source.metadata.max_value, is_fitted_exactly(source)
        return cls(options, mode, shape, source.spec.dtype, white, exact)

    @property
    def needs_fit(self) -> bool:
        return self.mode != "adaptive" and self.options.model is None

    @property
    def is_idle(self) -> bool:
        """Whether there is nothing to remove."""
        return not (self.options.top_k or (self.noise.sigma and self.options.strength))

    def grid(self) -> Grid:
        """Whole rows or frames where those are the samples; otherwise squares with a halo."""
        _, height, width, channels = self.shape
        if self.mode in ("rows", "image"):
            rows = height if self.mode == "image" else 1
            return Grid.bands(self.shape, max(limits.CHUNK_VALUES, rows * width * channels))
        side = math.isqrt(CUBE_CHUNKS * limits.CHUNK_VALUES // channels)
        side = max(min(side, limits.CHUNK_SIDE), 2 * HALO)
        frames = limits.CHUNK_VALUES // (min(height, side) * min(width, side) * channels)
        return Grid.cut(self.shape, (frames, side, side), HALO, HALO)

    def windows(self, shape: tuple[int, ...]) -> Windows:
        size = self.options.model.sample_shape[0] if self.options.model else self.options.patch_size
        return Windows.for_mode(self.mode, shape, size, overlap=True)

    def settled(self, sample: Stack) -> Self:
        """The plan with the noise and the kind of channels that a sample shows."""
        options, model, given = self.options, self.options.model, self.options.noise
        require_moderate(magnitude(sample), least=0)
        if options.top_k and model is None:
            return self
        may_be_gray = model is None and self.mode != "spectral" and not (given and given.colour)
        gray = may_be_gray and is_gray(sample)
        sample = first_channel(sample) if gray else sample
        sample = (
            sample if is_colour(sample, given) == sample.colour else replace(sample, colour=False)
        )
        shape = *self.shape[:3], sample.pixels.shape[3]
        if self.needs_fit:
            windows_for(self.mode, shape, options, overlap=True)
        noise, measure_level = given_noise(sample, options), False
        if noise is None:
            noise = estimate_stack_noise(sample)
            # Rows and whole images show their noise best in their own spectrum, as signal may
            # look white.
            measure_level = model is None and self.mode in ("rows", "image")
            if measure_level and noise.kind in ("none", "correlated"):  # then there is no ceiling
                values = value_moments(sample)
                spread = math.sqrt(values.scatter.item() / values.count) if values else 0
                noise = NoiseModel.white(2 * spread)
            whole_frames = sample.pixels.shape[1:] == shape[1:] and sample.missing is None
            if model is not None and self.mode == "image" and whole_frames:
                noise = capped_by_model(noise, sample, model)
        top = None
        if model and (k := asked_k(model.decomposition, options.k, options.keep_variance)):
            top = Filter(model.decomposition, np.ones(k))
        found: dict[str, Any] = {
            "gray": gray,
            "colour": sample.colour,
            "measure_level": measure_level,
        }
        return replace(self, shape=shape, noise=noise, filter=top, **found)

    def new_fit(self) -> StreamedFit:
        return StreamedFit(self.windows(self.shape).n_features, self.options.k, exact=self.exact)

    def summarise(self, chunk: GridChunk, stack: Stack) -> Array | Moments:
        """For the fit: the windows whose corners lie in the chunk's core."""
        stack = first_channel(stack) if self.gray else stack
        frames, *inner = chunk.inner
        reach = self.options.patch_size - 1 if self.mode == "patch" else 0
        own = Region(frames, *(slice(run.start, run.stop + reach) for run in inner))
        stack = stack.crop(own.within(Region.whole(stack.pixels.shape)))
        require_moderate(magnitude(stack), least=0)
        transform = np.asarray if self.options.top_k else self._stabilised
        return summarise(stack, self.windows(stack.pixels.shape), transform)

    def _stabilised(self, samples: Array) -> Array:
        return stabilise(samples.reshape(-1, self.shape[3]), self.noise).reshape(samples.shape)

    def fitted(self, streamed: StreamedFit) -> Self:
        """The plan with the one PCA of all its chunks' summaries."""
        options, fit = self.options, decompose(streamed, self.windows(self.shape).n_features)
        if options.top_k:
            chosen = Filter(fit, np.ones(chosen_k(fit, options)))
            noise = NoiseModel.white(find_noise_floor(fit).sigma)
        else:
            chosen, level = shrinking_filter(fit, self.noise, options.strength, self.measure_level)
            noise = self.noise.scaled(level) if level else NO_NOISE
        return replace(self, filter=chosen, noise=noise, approximate=streamed.is_approximate)

    def __call__(self, chunk: GridChunk, stack: Stack) -> tuple[Stack, ChunkFigures | None]:
        require_moderate(largest := magnitude(stack), least=0)
        pixels, kept = (stack.pixels.copy(), None) if self.is_idle else self._denoise(chunk, stack)
        noisy = stack.crop(chunk.inner)
        denoised = noisy.with_pixels(pixels[chunk.inner])
        result = denoised.astype(self.dtype)
        if self.white is not None and (largest <= self.white or self.dtype != pixels.dtype):
            result = result.clipped(self.white)
        if not self.measures:
            return result, None
        moments = map(value_moments, (noisy, denoised)) if not self.needs_fit else (None, None)
        return result, ChunkFigures(kept, Errors.of(noisy, result, None), *moments)

    def _denoise(self, chunk: GridChunk, given: Stack) -> tuple[Array, Kept | None]:
        options, stack = self.options, first_channel(given) if self.gray else given
        # The sample may have missed values beyond the bounds that it took for the noise's.
        noise = replace(self.noise, clip=clip_within(self.noise.clip, stack.filled))
        corner = chunk.padded.rows.start, chunk.padded.columns.start
        tuning, kept = Tuning(options.effort, options.strength, corner), None
        if self.mode == "adaptive":
            pixels, kept = denoise_adaptive(stack.filled, self.colour, noise, tuning)
        elif self.filter is None:
            assert options.model is not None
            windows = self.windows(stack.pixels.shape)
            pixels, k = shrink_by_model(stack, windows, options.model, noise, options.strength)
            kept = Kept(k, options.model.k)
        elif self.mode == "spectral" and not options.top_k:
            pixels = denoise_cube(stack, self.filter.fit, self.filter.gains, noise, tuning)
        else:
            own = self.filter.stabiliser and replace(self.filter.stabiliser, clip=noise.clip)
            pixels = self.filter._replace(stabiliser=own).apply(
                stack, self.windows(stack.pixels.shape)
            )
        if not (options.top_k or options.model):
            keep_noiseless(pixels, stack.filled, (self.filter and self.filter.stabiliser) or noise)
        if self.gray:  # any colour that the sample missed, such as a label, stays as it is
            coloured = (given.pixels != stack.pixels).any(axis=-1, keepdims=True)
            pixels = np.where(coloured, given.pixels, pixels).astype(pixels.dtype, copy=False)
        return pixels, kept


class Denoised(NamedTuple):
    """`noisy` is the source with any noise that was to be added."""

    noisy: Source
    result: Source
    plan: Denoiser
    figures: list[Any]


def denoise_source(
    source: Source, options: DenoiseOptions, scratch: Path | None = None, measures: bool = False
) -> Denoised:
    """A large result waits in the `scratch` folder, if there is one."""
    noisy = given = in_time_order(source)
    plan = replace(Denoiser.of(given, options), measures=measures)
    if options.add_noise is not None:
        noisy = with_noise(given, options.add_noise, options.seed, scratch)
    grid, plan = plan.grid(), plan.settled(sample(noisy))
    sink = Sink(given, scratch)
    if plan.needs_fit and not plan.is_idle:
        streamed = plan.new_fit()
        for summary in map_chunks(plan.summarise, grid, noisy, share=FITTING_SHARE):
            streamed.add(summary)
        plan = plan.fitted(streamed)
    figures = run(plan, grid, noisy, sink)
    noisy = source if noisy is given else noisy.with_(sorted_frames=False)
    return Denoised(noisy, sink.with_(sorted_frames=False), plan, figures)


def denoise_lazily(source: Source, options: DenoiseOptions) -> Any:
    """The steps of `denoise_source` as a Dask array, for a source that is one."""
    from imgpca.pipeline.dask import Graph

    start = Denoiser.of(source, options)
    graph = Graph(in_time_order(source), start.grid(), options.workers)
    plan = graph.call(start.settled, graph.sample())
    if start.needs_fit:
        summaries = graph.map_chunks(Denoiser.summarise, plan)
        add = partial(graph.call, StreamedFit.plus)
        plan = graph.call(_fitted, plan, reduce(add, summaries, graph.call(Denoiser.new_fit, plan)))
    return graph.run(plan)


def _fitted(plan: Denoiser, streamed: StreamedFit) -> Denoiser:
    return plan if plan.is_idle else plan.fitted(copy(streamed))


def in_time_order(source: Source) -> Source:
    """With the frames counted as N, T, Z, so that the array's order of axes does not matter."""
    return source.with_(sorted_frames=True) if source.spec.frame_axes[1:] else source


def with_noise(source: Source, sigma: float, seed: int, scratch: Path | None = None) -> Source:
    """The source with white noise that is neither rounded nor clipped, as papers add it."""
    sink = Sink(source, scratch, dtype=np.result_type(source.spec.dtype, np.float32))
    grid = Grid.bands(source.spec.nyxc, limits.CHUNK_VALUES)
    run(partial(_add_noise, sigma, seed, sink.spec.dtype), grid, source, sink, share=0.05)
    return sink


def _add_noise(
    sigma: float, seed: int, dtype: np.dtype[Any], chunk: GridChunk, stack: Stack
) -> tuple[Stack, None]:
    noise = sigma * np.random.default_rng([seed, chunk.number]).standard_normal(stack.pixels.shape)
    return stack.astype(dtype).with_pixels((stack.pixels + noise).astype(dtype)), None
