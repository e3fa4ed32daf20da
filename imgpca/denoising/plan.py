"""The plan: a method and the steps around it, settled for a whole input and run on each chunk."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from imgpca import __version__, limits
from imgpca.arrays import Array, either, to_dtype
from imgpca.denoising import steps
from imgpca.denoising.dithering import FEW_COUNTS, dither
from imgpca.denoising.evening import Evened, GivenLevels, find_factors
from imgpca.denoising.methods.base import Method, OnePCA
from imgpca.denoising.methods.choice import choose_method
from imgpca.denoising.nonlocal_pca.schedules import Kept
from imgpca.errors import InputError
from imgpca.image.picture import Header, Metadata
from imgpca.image.source import Source
from imgpca.image.spec import MAX_COLOUR_CHANNELS
from imgpca.image.stack import Stack
from imgpca.io.datasets import OWN_TYPE
from imgpca.noise.artefacts import find_noiseless
from imgpca.noise.choice import first_channel, is_gray
from imgpca.noise.clipping import clip_within
from imgpca.noise.model import grows, variance_at
from imgpca.noise.regression import Derived, find_derived, sample_spectra
from imgpca.notes import Option, Sentence
from imgpca.options import DenoiseOptions, SigmaMap
from imgpca.pca.moments import Moments
from imgpca.pca.streaming import StreamedFit
from imgpca.pipeline.grid import GridChunk
from imgpca.pipeline.metrics import (
    Errors,
    check_magnitude,
    magnitude,
    sum_of_changes,
    value_moments,
)

FAST_THINNING = 4  # effort "fast" estimates the noise from a sample this many times smaller
CLEANING = {"despike": "single outlying pixels", "destripe": "offsets of rows and columns"}


class ChunkFigures(NamedTuple):
    """What the checks and a report need of one chunk. The moments are those of its values."""

    kept: Kept | None
    removed: Errors
    shift: float  # the sum of the changes
    dithered: float  # a share of the values
    before: Moments | None = None
    after: Moments | None = None


@dataclass(frozen=True, eq=False)
class Denoiser:
    """`of` chooses the method, `fitted` adds what a sample shows, and `solved` any one PCA."""

    method: Method
    dtype: np.dtype[Any]  # of the result
    white: int | None  # the largest value that the file allows
    premultiplied: bool
    bad_bands: tuple[int, ...]
    for_report: bool  # whether chunks give all their figures
    is_gray: bool = False  # three channels are copies
    derived: Sequence[Derived] = ()  # bands that were computed from others
    levels: GivenLevels | None = None

    @classmethod
    def of(cls, source: Source, options: DenoiseOptions, for_report: bool = False) -> Self:
        metadata = source.metadata
        if metadata.labels:  # class codes are left as they are
            options = DenoiseOptions(sigma=0, dtype=options.dtype)
        channels = source.spec.nyxc[3]
        sigma = options.sigma
        return cls(
            method=choose_method(source, options),
            dtype=blank_result(source, options).spec.dtype,
            white=metadata.max_value,
            premultiplied=metadata.premultiplied and source.spec.alpha,
            bad_bands=tuple(band for band in metadata.bad_bands if band < channels),
            for_report=for_report,
            levels=GivenLevels.of(sigma, source.spec) if isinstance(sigma, SigmaMap) else None,
        )

    @property
    def options(self) -> DenoiseOptions:
        return self.method.options

    @property
    def sampled_values(self) -> int:
        """For the noise. Where that has to be a sample anyway, `fast` makes do with less.

        A cube does not, since its estimate needs far more pixels than bands.
        """
        shape = self.method.shape
        is_large = math.prod(shape) > limits.CHUNK_VALUES
        if self.options.effort == "fast" and is_large and shape[3] <= MAX_COLOUR_CHANNELS:
            return limits.CHUNK_VALUES // FAST_THINNING
        return limits.CHUNK_VALUES

    def fitted(self, sample: Stack) -> Self:
        """The plan with the kind of channels and the noise that a sample shows."""
        sample = steps.without_bad_bands(sample, self.bad_bands)
        check_magnitude(magnitude(sample), least=0)
        noise_is_of_colour = self.options.noise is not None and self.options.noise.colour
        gray = self.method.merges_gray_copies and not noise_is_of_colour and is_gray(sample)
        if gray:
            sample = first_channel(sample)
        method = self.method.fit(sample, self._cleaned)
        derived = []
        if method.filters_spectra and method.stabilises:
            derived = find_derived(sample_spectra(sample.filled, sample.missing))
        return replace(self, method=method, is_gray=gray, derived=derived)

    # The first pass, for a method with one PCA.

    @property
    def needs_first_pass(self) -> bool:
        return isinstance(self.method, OnePCA)

    def new_stream(self) -> StreamedFit:
        return self._one_pca.new_stream()

    def summarise(self, chunk: GridChunk, stack: Stack) -> Array | Moments:
        stack = self._useful_channels(stack)
        check_magnitude(magnitude(stack), least=0)
        even = Evened.of(self._cleaned(stack), self.method, self.levels, chunk)
        return self._one_pca.summarise(self._one_pca.own_windows(chunk, even.stack))

    def solved(self, stream: StreamedFit) -> Self:
        return replace(self, method=self._one_pca.solve(stream))

    @property
    def _one_pca(self) -> OnePCA:
        assert isinstance(self.method, OnePCA)
        return self.method

    # The pass that denoises.

    def __call__(self, chunk: GridChunk, stack: Stack) -> tuple[Stack, ChunkFigures | None]:
        """The denoised core of a chunk that is given with its halo."""
        largest = magnitude(stack)
        check_magnitude(largest, least=0)
        self._require_room_for_gaps(stack)

        pixels, kept, dithered = self._denoise(chunk, self._useful_channels(stack))
        pixels[..., self.bad_bands] = stack.pixels[..., self.bad_bands]
        steps.restore_derived(pixels, stack, self.derived)
        if self.is_gray:
            pixels = steps.with_gray_copies(pixels, stack)
        if self.premultiplied:
            pixels = steps.within_alpha(pixels, stack)

        noisy = stack.crop(chunk.inner)
        unrounded = noisy.with_pixels(pixels[chunk.inner])
        result = unrounded.astype(self.dtype)
        if self.white is not None and (largest <= self.white or self.dtype != stack.pixels.dtype):
            result = result.clipped(self.white)

        # A plain top k is so quick that measuring it would show in its time.
        if not (self.for_report or self.method.follows_noise):
            return result, None
        removed = Errors.of(noisy, result, None)
        figures = ChunkFigures(kept, removed, sum_of_changes(noisy, result), dithered)
        if self.for_report and not self.needs_first_pass:  # or the PCA tells the variance kept
            figures = figures._replace(before=value_moments(noisy), after=value_moments(unrounded))
        return result, figures

    def _denoise(self, chunk: GridChunk, given: Stack) -> tuple[Array, Kept | None, float]:
        """The pixels, what the PCAs kept, and the share of the values that were dithered."""
        method = self.method
        stack, hidden_spikes = steps.clean(given, method)
        if method.is_idle:
            pixels = stack.pixels.copy()
            steps.put_back(pixels, given, hidden_spikes)
            return pixels, None, 0.0

        # The sample may have missed values beyond the bounds that it took for the noise's.
        noise = method.filter_noise
        noise = replace(noise, clip=clip_within(noise.clip, given.filled))
        shifts_means = method.stabilises and grows(noise)
        may_have_few_counts = shifts_means or noise.sigma**2 < FEW_COUNTS
        dithers = method.follows_noise and self.dtype.kind in "iu" and may_have_few_counts
        if shifts_means or dithers or self.dtype != given.pixels.dtype:
            stack = steps.as_floats(stack)

        even = Evened.of(stack, method, self.levels, chunk)
        pixels, kept = method.apply(chunk, even.stack, noise)
        pixels = even.undone(pixels)

        unchanged = steps.find_saturated(given, stack, method.sensor)
        if method.follows_noise:
            noiseless = find_noiseless(given.filled, noise, has_floor=method.sensor is None)
            unchanged = either(either(noiseless, stack.missing), unchanged)
        if shifts_means:
            noisy = stack.filled if unchanged is None else np.where(unchanged, pixels, stack.filled)
            steps.restore_means(pixels, noisy, noise, method.mean_cell)
        dithered = dither(pixels, noise, chunk.corner, method.colour) if dithers else 0.0
        steps.put_back(pixels, given, unchanged)
        steps.put_back(pixels, given, hidden_spikes)
        return pixels, kept, dithered

    def _useful_channels(self, stack: Stack) -> Stack:
        if self.is_gray:
            return first_channel(stack)
        derived = tuple(one.band for one in self.derived)
        return steps.without_bad_bands(stack, self.bad_bands + derived)

    def _cleaned(self, stack: Stack) -> Stack:
        return steps.clean(stack, self.method).stack

    def _require_room_for_gaps(self, stack: Stack) -> None:
        is_narrowed = self.dtype.kind != "f" and stack.pixels.dtype.kind == "f"
        if is_narrowed and not np.isfinite(stack.pixels).all():
            template = "{} cannot hold the NaN or infinities; give a float {}"
            raise InputError(Sentence(template, self.dtype, Option("dtype")))

    # After it.

    def sigmas(self, chunk: GridChunk, noisy: Stack, result: Stack) -> Array:
        """The sigma that was taken for each value of a chunk; 0 where there is no noise."""
        noise = self.method.noise
        stack = self._cleaned(self._useful_channels(noisy))
        channels = stack.pixels.shape[3]
        sigmas = np.sqrt(variance_at(noise, result.filled[..., :channels]))
        sigmas *= find_factors(self.method, self.levels, chunk, stack)
        noiseless = find_noiseless(stack.filled, noise, has_floor=self.method.sensor is None)
        unchanged = either(noiseless, stack.missing)
        if unchanged is not None:
            sigmas[unchanged] = 0
        for band, sources, weights in self.derived:
            sigmas[..., band] = np.linalg.norm(sigmas[..., sources] * weights, axis=-1)
        return np.broadcast_to(sigmas, noisy.pixels.shape)

    # The metadata.

    def amended(self, metadata: Metadata) -> Metadata:
        """An input's metadata as its result has it."""
        header = metadata.header
        if header and self.options.dtype:
            header = Header(header.axes, header.shape, header.parts | {OWN_TYPE: b""})
        return replace(metadata, header=header, history=metadata.history + self._history())

    def description(self) -> str:
        """A sentence on what was done, for the methods section of a paper."""
        sentence = f"Images were denoised with imgpca {__version__}, {self.method.description()}."
        if self.method.is_idle:
            sentence = f"Images were passed through imgpca {__version__}, which removed no noise."
        cleaned = [words for name, words in CLEANING.items() if getattr(self.options, name)]
        return f"{sentence} It took out {' and '.join(cleaned)}." if cleaned else sentence

    def _history(self) -> tuple[str, ...]:
        cleaning = [name for name in CLEANING if getattr(self.options, name)]
        if self.method.is_idle and not cleaning:
            return ()
        settings = [f"mode {self.method.mode}", *self.method.settings(), *cleaning]
        return (f"denoised by imgpca {__version__}: {', '.join(settings)}",)


def blank_result(source: Source, options: DenoiseOptions) -> Source:
    """A source like the result, to ask whether a format can hold that."""
    if options.dtype is None:
        return source
    dtype = np.dtype(options.dtype)
    nodata = source.spec.nodata
    needs_integer = nodata is not None and dtype.kind != "f"
    if needs_integer and to_dtype(np.nan_to_num([nodata]), dtype) != nodata:
        template = "{} cannot hold the nodata value {:g}; give another {}"
        raise InputError(Sentence(template, dtype, nodata, Option("dtype")))
    return Source.blank(replace(source.spec, dtype=dtype), source.metadata)
