"""What the options ask of a section. Each target codes a chunk in its own way, and tests it.

This is the one module of the codec that reads the options psnr, ratio, max_bytes, max_error and
noise_error. The rest asks the `Target` that `choose_target` returns.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar, NamedTuple, Self

import numpy as np

from imgpca.arrays import Array, Floats
from imgpca.codec import local_errors
from imgpca.codec.blocks.perceptual import DEFAULT_STEP
from imgpca.codec.budget import Budget, ChunkSurvey
from imgpca.codec.encoder import ChunkEncoder, Encoded, with_codes
from imgpca.codec.encoder_input import EncoderInput
from imgpca.codec.rate import Attempt
from imgpca.codec.section import Section
from imgpca.codec.under_noise.encoder import within_tolerance
from imgpca.codec.under_noise.lattice import on_lattice
from imgpca.codec.under_noise.tolerance import Tolerance, noise_of
from imgpca.errors import InputError, OptionError
from imgpca.image.stack import Stack
from imgpca.noise.model import NoiseModel
from imgpca.notes import Note, Option, Sentence
from imgpca.option_checks import refusal
from imgpca.options import TARGETS, CompressOptions
from imgpca.pipeline.metrics import Comparison, check_magnitude

PICTURE_ERROR_SHARE = 0.01  # of the range that a picture uses
MAX_SPOT_ERROR = 3  # times that error
PICTURE_STEP = 2.4  # times that error; from `python -m tools.tune_picture_step`
STEP_VALUES = 2**16  # among which a scaling's step is sought
RANGE_STEPS = 4  # in an octave

ONLY_FOR_IPCA = (
    *("psnr", "ratio", "max_bytes", "max_error", "k", "keep_variance"),
    *("model", "tune", "mode"),
)

HALF_THE_NOISE = Option("noise_error", 0.5)
LABELS = Note(
    "labels-exact", "the values are class codes, so they are stored exactly whatever the target"
)
EXACT_BY_DEFAULT = Note(
    "exact-by-default",
    "measured data is stored exactly; if it is noisy, {} gives a smaller file",
    HALF_THE_NOISE,
)
NO_NOISE = Note(
    "no-noise-exact",
    "no noise was found, so the values are stored exactly; if you know the noise, give {}",
    Option("sigma"),
)


class Survey(NamedTuple):
    """What is known of a section before it is coded. `room` is its bytes, if those are limited."""

    section: Section
    chunks: Sequence[ChunkSurvey]
    peak: float
    room: int | None


@dataclass(frozen=True, eq=False)
class Target:
    """A promise about the file. The `options` also say which coders may keep it.

    `settled` adds the figures that depend on the data, `budget` shares them between the chunks,
    `encode` codes a chunk, and the two checks look at the whole result.
    """

    options: CompressOptions

    is_lossy: ClassVar[bool] = True
    keeps_noise: ClassVar[bool] = False
    has_budget: ClassVar[bool] = False
    drops_hidden: ClassVar[bool] = False  # the colours under alpha 0
    must_shrink: ClassVar[bool] = False  # nobody asked for the loss, so it has to save bytes

    def settled(self, survey: Survey) -> Self:
        """The target with the figures that depend on the data."""
        return self

    def budget(self, survey: Survey) -> Budget | None:
        return None

    def encode(self, encoder: ChunkEncoder, allowance: float) -> Encoded:
        """One chunk. Its `allowance` is from the budget, if there is one."""
        raise NotImplementedError

    def check_size(self, size: int, room: int | None, raw_bytes: int, has_codes: bool) -> None:
        """Raise if the whole file is larger than was promised."""

    def check_quality(self, quality: Comparison) -> None:
        """Raise if the whole section is not as good as was promised."""

    @property
    def loss_accumulates(self) -> bool:
        """Whether coding the decoded values again would break the promise."""
        return self.is_lossy

    @property
    def noise(self) -> NoiseModel | None:
        """The noise, if the target had to know it."""
        return None

    @property
    def notes(self) -> list[Note]:
        return []


def choose_target(section: Section, options: CompressOptions) -> Target:
    if section.has_labels:
        return Exact.instead_of(options, LABELS)
    if section.source.spec.is_complex:
        return _exact_only(options)
    if options.max_error is not None:
        is_float = section.source.spec.dtype.kind == "f"
        allows_change = options.max_error > 0 if is_float else options.max_error >= 1
        return MaxError(options) if allows_change else Exact(options)
    if options.noise_error is not None:
        return UnderNoise(options)
    if options.psnr is not None:
        return Psnr(options, section.is_picture)
    if options.ratio is not None or options.max_bytes is not None:
        return Size(options, section.is_picture)
    if options.top_k or options.model is not None:
        return TopKTarget(options)
    if options.tune == "perceptual":
        return PerceptualDefault(options)
    # Whoever states the noise has measurements, unless it is there to be removed.
    if section.is_picture and (options.denoise or not options.states_noise):
        return PictureDefault(options)
    return Exact(options, (EXACT_BY_DEFAULT,))


def _exact_only(options: CompressOptions) -> Target:
    for name in (*TARGETS, "k", "keep_variance", "model"):
        if getattr(options, name):
            raise refusal("complex values are only stored exactly; leave out {}", Option(name))
    return Exact(CompressOptions(effort=options.effort, peak=options.peak))


def choose_standard_target(section: Section, options: CompressOptions, format_name: str) -> Target:
    """For a format whose own lossless coder stores the values: `Exact` or `UnderNoise`."""
    for name in ONLY_FOR_IPCA:
        value = getattr(options, name)
        is_lossless = name == "max_error" and value == 0
        if value != getattr(CompressOptions, name) and not is_lossless:
            template = "{} cannot be used for {}; give {} or no target, or write .ipca"
            raise refusal(template, Option(name), format_name, HALF_THE_NOISE)
    target = choose_target(section, options)
    return Exact(options) if isinstance(target, PictureDefault) else target


@dataclass(frozen=True, eq=False)
class Exact(Target):
    """No value changes. The `reasons` tell a user who did not ask for that."""

    reasons: tuple[Note, ...] = ()

    is_lossy = False
    keeps_noise = True

    @classmethod
    def instead_of(cls, options: CompressOptions, reason: Note) -> Self:
        """For data that no target and no mode may change."""
        return cls(CompressOptions(effort=options.effort, peak=options.peak), (reason,))

    def encode(self, encoder: ChunkEncoder, allowance: float) -> Encoded:
        return encoder.exact

    @property
    def notes(self) -> list[Note]:
        return list(self.reasons)


@dataclass(frozen=True, eq=False)
class MaxError(Target):
    """No value changes by more than `max_error`, also once it is in its own format again."""

    scalings: int = 0  # the files that may store these floats as whole steps

    def settled(self, survey: Survey) -> Self:
        source = survey.section.source
        has_header = any(member.metadata.header for member in source.members)
        may_be_scaled = has_header and source.spec.dtype.kind == "f"
        return replace(self, scalings=len(source.members) if may_be_scaled else 0)

    def encode(self, encoder: ChunkEncoder, allowance: float) -> Encoded:
        assert self.options.max_error is not None
        encoder = encoder.with_codes()
        source = encoder.lossy_input()
        bound = self.options.max_error
        if self.scalings:
            step = _largest_step(source.stack) if self.scalings == 1 else math.inf
            # Rounding to a step adds half of it at most, and at most doubles an error.
            bound = max(bound - step / 2, bound / 2)
        attempt = encoder.coders.within_bound(source, bound)
        return encoder.or_exact(encoder.finish(source, attempt))


def _largest_step(stack: Stack) -> float:
    """That a scaling can have: the least distance between two values."""
    picks = stack.pixels.flat[:: stack.pixels.size // STEP_VALUES | 1]
    steps = np.diff(np.unique(picks[np.isfinite(picks)]).astype(float))
    return float(steps.min(initial=math.inf))


@dataclass(frozen=True, eq=False)
class UnderNoise(Target):
    """The error is a share of the noise that is there, in every band, frame and small area."""

    model: NoiseModel | None = None
    is_estimate: bool = False

    keeps_noise = True

    def settled(self, survey: Survey) -> Self:
        return self.for_section(survey.section)

    def for_section(self, section: Section) -> Self:
        """With the section's noise."""
        if section.noise:
            return replace(self, model=section.noise)
        noise = noise_of(section.source, self.options)
        return replace(self, model=noise, is_estimate=not self.options.states_noise)

    def encode(self, encoder: ChunkEncoder, allowance: float) -> Encoded:
        noise = self.model
        share = self.share
        assert noise is not None
        if not noise.sigma:
            return encoder.exact
        encoder = encoder.with_codes()
        coders = encoder.coders
        source = encoder.lossy_input()

        def attempt(refinement: float) -> Attempt | None:
            if coders.fit is not None:  # its one PCA is of the values as they are
                return coders.within_error(source, (share * noise.sigma / refinement) ** 2)
            tolerance = Tolerance(noise, share / refinement)
            return within_tolerance(source, tolerance, partial(coders.within_error, allowed=1.0))

        test = partial(self._excess, encoder.stack)
        return encoder.or_exact(encoder.passing_test(source, attempt, test))

    def rounded(self, stack: Stack) -> Array:
        """In place of `encode`, for another format: a chunk's pixels on a lattice."""
        assert self.model is not None
        if not self.model.sigma:
            return stack.pixels
        source = EncoderInput(with_codes(stack), restore_flat_areas=True)
        check_magnitude(source.magnitude)
        tolerance = Tolerance(self.model, self.share)
        return on_lattice(source, tolerance, partial(self._excess, source.stack))

    def _excess(self, before: Stack, after: Array) -> Floats:
        assert self.model is not None
        return local_errors.excess_over_noise(
            before, after, self.model, self.share, self.is_estimate
        )

    @property
    def share(self) -> float:
        assert self.options.noise_error is not None
        return self.options.noise_error

    @property
    def noise(self) -> NoiseModel | None:
        return self.model

    @property
    def notes(self) -> list[Note]:
        return [NO_NOISE] if self.model and not self.model.sigma else []


@dataclass(frozen=True, eq=False)
class Psnr(Target):
    """The whole has this PSNR, and no band, frame or area of measured data has far less."""

    is_picture: bool
    mean_squared_error: float = 0.0

    has_budget = True

    def settled(self, survey: Survey) -> Self:
        assert self.options.psnr is not None
        _check_tune(self.options, survey)
        return replace(self, mean_squared_error=survey.peak**2 / 10 ** (self.options.psnr / 10))

    def budget(self, survey: Survey) -> Budget:
        total = self.mean_squared_error * sum(chunk.valid for chunk in survey.chunks)
        return Budget(total, survey.chunks, of_bytes=False)

    def encode(self, encoder: ChunkEncoder, allowance: float) -> Encoded:
        valid_count = encoder.stack.valid_count
        # A picture's clipped white is no code, and would be costly to keep.
        encoder = encoder.with_codes(self.is_picture)
        coders = encoder.coders
        source = encoder.lossy_input()
        allowed = allowance * valid_count / max(source.counted, 1)  # codes have no error

        def attempt(refinement: float) -> Attempt:
            return coders.within_error(source, allowed / refinement**2)

        if self.is_picture or self.options.model is not None:
            return encoder.or_exact(encoder.finish(source, attempt(1.0)))
        test = partial(
            local_errors.excess_over_error,
            encoder.stack,
            mean_squared_error=self.mean_squared_error,
        )
        return encoder.or_exact(encoder.passing_test(source, attempt, test))

    def check_quality(self, quality: Comparison) -> None:
        asked = self.options.psnr
        assert asked is not None
        if quality.psnr < asked:
            cause = "mode" if self.options.model is None else "model"
            raise OptionError(
                Sentence(
                    "{} cannot be reached with this {}; ask for at most {:g}, or leave the {} out",
                    Option("psnr", float(asked)),
                    cause,
                    math.floor(100 * quality.psnr) / 100,
                    cause,
                )
            )


@dataclass(frozen=True, eq=False)
class Size(Target):
    """The file has at most `max_bytes`, or at least this `ratio`."""

    is_picture: bool

    has_budget = True
    drops_hidden = True

    def settled(self, survey: Survey) -> Self:
        _check_tune(self.options, survey)
        return self

    def budget(self, survey: Survey) -> Budget:
        assert survey.room is not None
        return Budget(survey.room, survey.chunks, of_bytes=True)

    def encode(self, encoder: ChunkEncoder, allowance: float) -> Encoded:
        if not self.is_picture:
            encoder = encoder.with_codes()
        room = int(allowance)
        return encoder.or_exact(encoder.within_size(room), room)

    def check_size(self, size: int, room: int | None, raw_bytes: int, has_codes: bool) -> None:
        assert room is not None
        if size <= room:
            return
        if self.options.ratio:
            asked = Option("ratio", float(self.options.ratio))
        else:
            asked = Option("max_bytes", int(self.options.max_bytes or 0))
        cause = ", as values that are codes (fills, classes or flags) stay exact"
        ratio = math.floor(raw_bytes / size * 100) / 100
        template = "{} cannot be reached{}; the smallest file takes {} bytes, a ratio of {}"
        raise OptionError(Sentence(template, asked, cause if has_codes else "", size, ratio))

    @property
    def loss_accumulates(self) -> bool:
        return False


def allowed_bytes(options: CompressOptions, raw_bytes: int) -> int | None:
    """For the whole file; None if the target is no size."""
    return int(raw_bytes / options.ratio) if options.ratio else options.max_bytes


def without_size(options: CompressOptions) -> CompressOptions:
    return replace(options, ratio=None, max_bytes=None)


def with_ratio_as_bytes(options: CompressOptions, raw_bytes: int) -> CompressOptions:
    """For coding only a crop of an array, in the bytes that all its `raw_bytes` are allowed."""
    if not options.ratio:
        return options
    return replace(options, ratio=None, max_bytes=allowed_bytes(options, raw_bytes) or 1)


def lossless(options: CompressOptions) -> CompressOptions:
    """Options that read the input alike and take the same effort, but change no value."""
    return CompressOptions(max_error=0, effort=options.effort, input=options.input)


@dataclass(frozen=True, eq=False)
class TopKTarget(Target):
    """The plain reconstruction from k components, or from all those of a stored model."""

    negligible_error: float = 0.0  # a mean squared error, below which no bytes are spent

    def settled(self, survey: Survey) -> Self:
        if self.options.top_k or not survey.section.is_picture:
            return self
        return replace(self, negligible_error=_picture_error(survey) ** 2)

    def encode(self, encoder: ChunkEncoder, allowance: float) -> Encoded:
        source = EncoderInput(encoder.stack, encoder.cuts)
        check_magnitude(source.magnitude)
        attempt = encoder.coders.top_k(source, self.negligible_error)
        return encoder.finish(source, attempt)


class PerceptualDefault(Target):
    """One quantiser step for all pictures, with `tune="perceptual"` and no other target."""

    drops_hidden = True

    def settled(self, survey: Survey) -> Self:
        _check_tune(self.options, survey)
        return self

    def encode(self, encoder: ChunkEncoder, allowance: float) -> Encoded:
        source = encoder.lossy_input()
        attempt = encoder.coders.at_step(source, DEFAULT_STEP)
        return encoder.or_exact(encoder.finish(source, attempt))


@dataclass(frozen=True, eq=False)
class PictureDefault(Target):
    """An RMS `error` at most, in any spot not much more, and the means of dim areas kept.

    Nearly all pictures keep to that at one quantiser step. So a picture that is saved again meets
    the step that it has had already, and changes little.
    """

    error: float = 0.0

    drops_hidden = True
    must_shrink = True

    def settled(self, survey: Survey) -> Self:
        return replace(self, error=_picture_error(survey))

    def encode(self, encoder: ChunkEncoder, allowance: float) -> Encoded:
        encoder = encoder.with_codes()
        source = encoder.lossy_input(spot_weight=MAX_SPOT_ERROR**-2)

        def attempt(refinement: float) -> Attempt:
            error = self.error / refinement
            return encoder.coders.within_error(source, error**2, PICTURE_STEP * error)

        test = partial(local_errors.excess_of_dim_means, encoder.stack)
        return encoder.or_exact(encoder.passing_test(source, attempt, test))


def _picture_error(survey: Survey) -> float:
    """A share of the range that the picture uses, ignoring hot pixels and a plain background."""
    values = np.concatenate([chunk.picks for chunk in survey.chunks])
    inner = values[(values != values.min()) & (values != values.max())]
    span = np.ptp(np.quantile(inner, [0.001, 0.999])) if inner.size else 0
    # Rounded, so that the small changes of one saving do not move the next one's step.
    octaves = round(RANGE_STEPS * math.log2(max(span, 1) / 255)) / RANGE_STEPS
    return float(PICTURE_ERROR_SHARE * 255 * 2**octaves)


def _check_tune(options: CompressOptions, survey: Survey) -> None:
    lowest = min(chunk.lowest for chunk in survey.chunks)
    if options.tune == "perceptual" and lowest < -survey.peak / 10:
        template = "{} is for pictures, and this has negative values; leave it out"
        raise InputError(Sentence(template, Option("tune", "perceptual")))
