"""From one chunk's pixels and its share of the target to its parts of a file."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from imgpca.arrays import Mask, either
from imgpca.codec.blocks.adaptive_encoder import AdaptiveCoder
from imgpca.codec.container import KEPT, LOWS, Chunk, Part, joined
from imgpca.codec.decoder import decode_values
from imgpca.codec.lossless.palette import find_palette
from imgpca.codec.lossless.pixel_encoder import FEW_LEVELS, PIXEL, PixelCoder
from imgpca.codec.lossless.planes import repeats
from imgpca.codec.original import Original
from imgpca.codec.perceptual import DEFAULT_STEP, PerceptualCoder
from imgpca.codec.rate import Attempt, meet_error, meet_size
from imgpca.codec.side_chunks import (
    corrected,
    count_widths,
    finished,
    write_alpha_and_mask,
    write_corrections,
    write_kept,
)
from imgpca.codec.tolerance import Tolerance
from imgpca.codec.top_k_encoder import ModelCoder, TopKCoder
from imgpca.codec.under_noise import within_tolerance
from imgpca.image.spec import MAX_COLOUR_CHANNELS, Region
from imgpca.image.stack import Stack, avoid_nodata
from imgpca.image.windows import Windows
from imgpca.job_options import CompressOptions
from imgpca.models.fitting import Spectrum, chosen_k
from imgpca.models.model import Model
from imgpca.noise.features import quantum
from imgpca.pca.decomposition import Decomposition
from imgpca.pipeline.metrics import distances, require_moderate, strips
from imgpca.runtime.threads import ordered_map

TOP_K_LOSS_DB, TOP_K_TOLERANCE_DB = 0.095, 0.05
TRIAL_VALUES, GLANCE_VALUES, TINY_VALUES = 2**18, 2**16, 2**12
MIN_REPEATS = 0.3
STEP_IN_WIDTHS, STEP_IN_NOISES = 0.7, 1.5
MAX_FLAT_SHARE = 0.1  # of the bytes that are allowed
PIXEL_PROBES = 3  # its size jumps with the count of levels


class Encoded(NamedTuple):
    """`decoded` is what each of the `parts` gives."""

    mode: str
    parts: Sequence[Part]
    decoded: Sequence[Stack]
    spectrum: Spectrum | None


class Brief(NamedTuple):
    """What the plan tells the coder of one chunk.

    `allowance` is its bytes under a size target, and otherwise its mean squared error, unless a
    `tolerance` takes the place of that. `spot_error` limits the mean squared error of any spot.
    `fit` is the whole input's PCA, in a textbook mode.
    """

    options: CompressOptions
    allowance: float = 0.0
    fit: Decomposition | None = None
    peak: float = 1.0
    spot_error: float = 0.0
    tolerance: Tolerance | None = None


def encode_chunk(stack: Stack, cuts: tuple[Region, ...], brief: Brief) -> Encoded:
    """The parts that keep to the brief; where that is out of reach, those that come nearest."""
    options, is_finished = brief.options, not is_plain(brief.options)
    spot_weight = brief.spot_error and brief.allowance / brief.spot_error
    source = Original(stack, cuts, is_finished, is_finished, spot_weight)
    always = list(ordered_map(lambda part: write_alpha_and_mask(stack.crop(part)), cuts))
    bound = options.max_error
    if bound is not None and (bound < source.resolution or not bound):
        return _finish(_unfinished(source), _exactly(source, brief), always, options.model)
    require_moderate(source.magnitude)
    exact = always
    if bound is None and brief.tolerance is None:
        exact = list(ordered_map(partial(_with_gaps, stack), list(zip(cuts, always, strict=True))))
    room = int(brief.allowance) if options.has_size_target else None
    if bound is not None:
        attempt = _within_bound(source, brief, bound)
    elif not is_finished:
        attempt = _top_k(source, brief)
    elif room is not None:
        source, left = _affordable(source, room - sum(len(joined(own)) for own in exact))
        attempt = _within_size(source, brief, left)
    elif brief.tolerance:
        encode = partial(_within_error, brief=brief._replace(allowance=1.0))
        attempt = within_tolerance(source, brief.tolerance, encode) or _exactly(source, brief)
    elif options.tune == "perceptual" and options.psnr is None:
        attempt = _coder(source, "adaptive", brief).attempt(DEFAULT_STEP)
    else:
        attempt = _within_error(source, brief)
    lossy = _finish(source, attempt, exact, options.model)
    if is_finished and options.mode == "auto" and _lossless_may_win(source, attempt):
        lossless = _exactly(source, brief)
        size = lossless.size + sum(len(joined(own)) for own in always)
        if size <= max(
            room if room and attempt.error else 0, sum(len(part.to_bytes()) for part in lossy.parts)
        ):
            return _finish(_unfinished(source), lossless, always)
    return lossy


def _unfinished(source: Original) -> Original:
    """For values that are exact, and so need neither bounds nor flat areas."""
    return replace(source, clamps=False, paints=False)


def _with_gaps(stack: Stack, task: tuple[Region, list[Chunk]]) -> list[Chunk]:
    own, chunks = stack.crop(task[0]), task[1]
    return chunks if own.missing is None else [*chunks, write_kept(own.pixels, own.missing)]


def _affordable(source: Original, room: int) -> tuple[Original, int]:
    """The source, without its flat areas if they cost too much, and the room that is left."""
    flat = [own for part in source.parts if source.flat and (own := source.flat.within(part))]
    cost = len(joined(own.to_chunk() for own in flat if own.marked.any()))
    if cost > MAX_FLAT_SHARE * room:
        source, cost = replace(source, paints=False), 0
    bounds = [source.bounds.to_chunk()] * len(source.parts) if source.bounds else []
    return source, room - cost - len(joined(bounds))


def _finish(
    source: Original, attempt: Attempt, exact: Sequence[list[Chunk]], model: Model | None = None
) -> Encoded:
    """Decode each part, and give it the bounds and the flat areas if they change anything."""
    dtype = source.pixels.dtype

    def finish(task: tuple[Region, Part, list[Chunk]]) -> tuple[Part, Stack]:
        region, part, chunks = task
        values = decode_values(part, (*region.shape, source.pixels.shape[3]), dtype, model)
        trial, flat = values.copy() if source.clamps else values, source.flat
        if source.bounds and source.bounds.clamp(trial):
            part = part.with_side_chunks(source.bounds.to_chunk())
        if flat and (own := flat.within(region)).paint(trial):
            part = part.with_side_chunks(own.to_chunk())
        part = part.with_side_chunks(*chunks)
        return part, finished(values, source.stack.nodata, part.side_chunks)

    tasks = list(zip(source.parts, attempt.parts, exact, strict=True))
    parts, decoded = zip(*ordered_map(finish, tasks), strict=True)
    return Encoded(attempt.mode, parts, decoded, attempt.spectrum)


def _lossless_may_win(source: Original, attempt: Attempt) -> bool:
    """It takes longer than the lossy coding, so it is tried only where it has a chance."""
    exact = sum(len(one.side_chunks.get(tag, b"")) for one in attempt.parts for tag in (KEPT, LOWS))
    is_large = attempt.size > source.counted * source.pixels.itemsize / 2
    if attempt.mode == PIXEL or exact > attempt.size / 4 or is_large or _is_drawn(source):
        return True
    return attempt.error < quantum(source.pixels) ** 2 / 4


def _exactly(source: Original, brief: Brief) -> Attempt:
    """Only a cube of whole numbers gains from a PCA here."""
    options = brief.options
    is_cube = source.pixels.shape[3] > MAX_COLOUR_CHANNELS and source.resolution
    if options.mode == PIXEL or (options.mode == "auto" and not is_cube):
        return PixelCoder(source, options.effort).lossless()
    require_moderate(source.magnitude)
    return _within_bound(_unfinished(source), brief, 0)


def is_plain(options: CompressOptions) -> bool:
    """Whether a count of components, and no target, settles the quality."""
    return options.top_k or (options.model is not None and not options.has_target)


def _top_k(source: Original, brief: Brief) -> Attempt:
    """With a model but no k, the default error is enough, if the model comes that near."""
    coder = _textbook_coder(source, brief)
    allowed = coder.unquantised_error() * 10 ** (TOP_K_LOSS_DB / 10)
    return meet_error(coder, max(allowed, brief.allowance), TOP_K_TOLERANCE_DB)


def _within_error(source: Original, brief: Brief) -> Attempt:
    allowed, options = brief.allowance, brief.options

    def encode(given: Original, mode: str) -> Attempt:
        return meet_error(_coder(given, mode, brief), allowed)

    fine = allowed < 0.5 * source.resolution
    best = _best_of(source, options, fine, encode, lambda one: (one.error > allowed, one.size))
    if best.error > allowed and options.mode == "auto":
        return encode(source, PIXEL)
    return best


def _within_size(source: Original, brief: Brief, allowed: int) -> Attempt:
    options = brief.options

    def encode(given: Original, mode: str) -> Attempt:
        share = allowed * given.pixels.size // source.pixels.size
        attempt = meet_size(_coder(given, mode, brief), share, PIXEL_PROBES * (mode == PIXEL))
        failed[attempt] = attempt.size if attempt.size > share else 0
        return attempt

    failed: dict[Attempt, int] = {}
    fine = 4 * allowed > source.pixels.nbytes
    best = _best_of(source, options, fine, encode, lambda one: (failed[one], one.error))
    if failed[best] and options.mode == "auto":
        best = min(best, encode(source, PIXEL), key=lambda attempt: attempt.size)
    return best


def _within_bound(source: Original, brief: Brief, bound: float) -> Attempt:
    options = brief.options

    def encode(given: Original, mode: str) -> Attempt:
        coder, spectrum = _coder(given, mode, brief), None
        if not isinstance(coder, PixelCoder):
            step = _base_step(given, bound, coder.fit)
            base = coder.attempt(min(max(step, coder.finest), coder.coarsest))
            bases, spectrum = base.parts, base.spectrum
        elif bound:
            bases = list(map(coder.flat, given.parts))
        else:
            return coder.lossless()
        correct = partial(_with_corrections, given, bound, options.model)
        parts = list(ordered_map(correct, list(zip(given.parts, bases, strict=True))))
        return Attempt(mode, spectrum, lambda: math.nan, lambda: parts)

    return _best_of(source, options, True, encode, lambda one: (one.size, 0))


def _best_of(
    source: Original,
    options: CompressOptions,
    fine: bool,
    encode: Callable[[Original, str], Attempt],
    cost: Callable[[Attempt], tuple[float, float]],
) -> Attempt:
    """The cheaper mode's attempt. Where the pixel coder has a chance, a trial decides."""
    if options.mode != "auto":
        return encode(source, options.mode)
    if options.tune == "perceptual":
        return encode(source, "adaptive")
    mode = "spectral" if source.pixels.shape[3] > MAX_COLOUR_CHANNELS else "adaptive"
    if not (fine or _is_drawn(source)):
        return encode(source, mode)
    sample = source.sample(TRIAL_VALUES)
    best = min((encode(sample, each) for each in (mode, PIXEL)), key=cost)
    return best if sample is source else encode(source, best.mode)


def _is_drawn(source: Original) -> bool:
    """Whether it is tiny, or has the flat ground or few colours of text, masks and digits."""
    if source.pixels.size <= TINY_VALUES:
        return True
    glance = source.sample(GLANCE_VALUES).pixels
    is_flat = repeats(np.moveaxis(glance, 3, 1)) > MIN_REPEATS
    if is_flat or len(np.unique(glance.ravel()[::7])) <= FEW_LEVELS:
        return True
    return glance.shape[3] > 1 and find_palette(glance) is not None


def _coder(source: Original, mode: str, brief: Brief) -> PixelCoder | AdaptiveCoder | TopKCoder:
    if mode == PIXEL:
        return PixelCoder(source, brief.options.effort)
    if brief.options.tune == "perceptual":
        return PerceptualCoder(source, brief.peak, brief.options.effort)
    if brief.fit is None and brief.options.model is None:
        return AdaptiveCoder(source, mode, brief.options.effort)
    return _textbook_coder(source, brief)


def _textbook_coder(source: Original, brief: Brief) -> TopKCoder:
    options, fit = brief.options, brief.fit
    if options.model is not None:
        return ModelCoder(source, options.model, options)
    assert fit is not None
    mode = options.mode if options.mode != "auto" else "spectral"
    windows = Windows.for_mode(mode, source.pixels.shape, options.patch_size)
    k = chosen_k(fit, options) if options.top_k else None
    return TopKCoder(source, mode, windows, fit, k, source.spread)


def _base_step(source: Original, bound: float, fit: Decomposition) -> float:
    """Few values then need a correction. But a cube's noise costs less in the corrections."""
    step = max(STEP_IN_WIDTHS * _correction_width(source, bound), 2 * source.resolution)
    if source.pixels.shape[3] <= MAX_COLOUR_CHANNELS:
        return step
    return max(step, STEP_IN_NOISES * math.sqrt(np.median(fit.variances)))


def _correction_width(source: Original, bound: float) -> float:
    """For floats it leaves room for the rounding to their type."""
    if source.resolution:
        return 2.0 * math.floor(bound) + 1
    grain = float(np.finfo(source.pixels.dtype).eps) * source.magnitude
    return 2 * (bound - min(grain, bound / 4))


def _with_corrections(
    source: Original, bound: float, model: Model | None, task: tuple[Region, Part]
) -> Part:
    """The part corrected. Values that are beyond the bound even so are kept as they are."""
    (region, part), width = task, _correction_width(source, bound)
    stack, pixels = source.stack.crop(region), source.pixels[region]
    decoded = decode_values(part, pixels.shape, pixels.dtype, model)
    if width:
        part = part.with_side_chunks(write_corrections(pixels, decoded, width))
    beyond: Mask = np.empty(decoded.shape, bool)
    # As an int, the bound compares exactly with the widest integers.
    limit = min(math.floor(bound), 2**64 - 1) if source.resolution else bound
    for strip in strips(decoded.shape):
        wanted, values = pixels[strip], decoded[strip]
        if width:
            values = corrected(values, count_widths(wanted, values, width), width)
        if stack.nodata is not None:
            avoid_nodata(values, stack.nodata)
        beyond[strip] = distances(wanted, values) > limit
        if not bound:
            beyond[strip] |= np.signbit(wanted) != np.signbit(values)
    kept = either(beyond if beyond.any() else None, stack.missing)
    return part if kept is None else part.with_side_chunks(write_kept(stack.pixels, kept))
