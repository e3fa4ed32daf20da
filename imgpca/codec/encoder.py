"""From one chunk's pixels and its share of the target to a part of a file."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from imgpca.arrays import Mask, either
from imgpca.codec.blocks.adaptive_encoder import AdaptiveCoder
from imgpca.codec.container import Part, joined
from imgpca.codec.decoder import decode_part
from imgpca.codec.lossless.pixel_encoder import PIXEL, PixelCoder
from imgpca.codec.lossless.planes import repeats
from imgpca.codec.original import Original
from imgpca.codec.rate import Attempt, meet_error, meet_size
from imgpca.codec.side_chunks import (
    corrected,
    count_widths,
    write_alpha_and_mask,
    write_corrections,
    write_kept,
)
from imgpca.codec.top_k_encoder import ModelCoder, TopKCoder
from imgpca.image.spec import MAX_COLOUR_CHANNELS
from imgpca.image.stack import Stack, avoid_nodata
from imgpca.image.windows import Windows
from imgpca.job_options import CompressOptions
from imgpca.models.fitting import Spectrum, chosen_k
from imgpca.models.model import Model
from imgpca.pca.decomposition import Decomposition
from imgpca.pipeline.metrics import distances, require_moderate, strips

TOP_K_LOSS_DB, TOP_K_TOLERANCE_DB = 0.095, 0.05
TRIAL_VALUES, GLANCE_VALUES, TINY_VALUES = 2**18, 2**16, 2**12
MIN_REPEATS, FEW_LEVELS = 0.3, 32
STEP_IN_WIDTHS, STEP_IN_NOISES = 0.7, 1.5


class Encoded(NamedTuple):
    mode: str
    part: Part
    spectrum: Spectrum | None


class Brief(NamedTuple):
    """What the plan tells the coder of one chunk.

    `allowance` is its bytes under a size target, and otherwise its mean squared error. `fit` is
    the whole input's PCA, in a textbook mode.
    """

    options: CompressOptions
    allowance: float = 0.0
    fit: Decomposition | None = None


def encode_part(stack: Stack, brief: Brief) -> Encoded:
    """The part that keeps to the brief; where that is out of reach, the one that comes nearest."""
    source, options, exact = Original(stack), brief.options, write_alpha_and_mask(stack)
    if options.max_error != 0 or options.mode not in ("auto", PIXEL):
        require_moderate(source.magnitude)
    if options.max_error is None and stack.missing is not None:
        exact.append(write_kept(stack.pixels, stack.missing))
    if options.max_error is not None:
        attempt = _within_bound(source, brief, options.max_error)
    elif is_plain(options):
        attempt = _top_k(source, brief)
    elif options.max_bytes is not None or options.ratio is not None:
        attempt = _within_size(source, brief, int(brief.allowance) - len(joined(exact)))
    else:
        attempt = _within_error(source, brief)
    return Encoded(attempt.mode, attempt.part.with_side_chunks(*exact), attempt.spectrum)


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
        attempt = meet_size(_coder(given, mode, brief), share)
        failed[attempt] = attempt.size if attempt.size > share else 0
        return attempt

    failed: dict[Attempt, int] = {}
    fine = 4 * allowed > source.pixels.nbytes
    best = _best_of(source, options, fine, encode, lambda one: (failed[one], one.error))
    if failed[best] and options.mode == "auto":
        best = min(best, encode(source, PIXEL), key=lambda attempt: attempt.size)
    if not best.error and options.mode == "auto":  # then it need not use all the room
        best = min(best, PixelCoder(source).lossless(), key=lambda attempt: attempt.size)
    return best


def _within_bound(source: Original, brief: Brief, bound: float) -> Attempt:
    options, lossless = brief.options, bound < source.resolution or not bound

    def encode(given: Original, mode: str) -> Attempt:
        beyond, spectrum = None, None
        if mode == PIXEL and lossless:
            part = PixelCoder(given).lossless().part
        elif mode == PIXEL:
            part, beyond = _with_corrections(PixelCoder(given).flat(), given, bound, None)
        else:
            coder = _coder(given, mode, brief)
            assert not isinstance(coder, PixelCoder)
            step = _base_step(given, bound, coder.fit)
            base = coder.attempt(min(max(step, coder.finest), coder.coarsest))
            spectrum = base.spectrum
            part, beyond = _with_corrections(base.part, given, bound, options.model)
        kept = either(beyond if beyond is not None and beyond.any() else None, given.stack.missing)
        if kept is not None:
            part = part.with_side_chunks(write_kept(given.stack.pixels, kept))
        return Attempt(mode, spectrum, lambda: math.nan, lambda: part)

    is_cube = source.pixels.shape[3] > MAX_COLOUR_CHANNELS and source.resolution
    if lossless and options.mode == "auto" and not is_cube:
        return encode(source, PIXEL)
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
    mode = "spectral" if source.pixels.shape[3] > MAX_COLOUR_CHANNELS else "adaptive"
    if not (fine or _is_drawn(source)):
        return encode(source, mode)
    sample = source.sample(TRIAL_VALUES)
    best = min((encode(sample, each) for each in (mode, PIXEL)), key=cost)
    return best if sample is source else encode(source, best.mode)


def _is_drawn(source: Original) -> bool:
    """Whether the image is tiny, or has the flat ground or few levels of text, masks and digits."""
    if source.pixels.size <= TINY_VALUES:
        return True
    glance = source.sample(GLANCE_VALUES).pixels
    is_flat = repeats(np.moveaxis(glance, 3, 1)) > MIN_REPEATS
    return is_flat or len(np.unique(glance.ravel()[::7])) <= FEW_LEVELS


def _coder(source: Original, mode: str, brief: Brief) -> PixelCoder | AdaptiveCoder | TopKCoder:
    if mode == PIXEL:
        return PixelCoder(source)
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
        return 2 * math.floor(bound) + 1
    grain = float(np.finfo(source.pixels.dtype).eps) * source.magnitude
    return 2 * (bound - min(grain, bound / 4))


def _with_corrections(
    base: Part, source: Original, bound: float, model: Model | None
) -> tuple[Part, Mask]:
    """`base` corrected, and where values are beyond the bound even so."""
    stack, width = source.stack, _correction_width(source, bound)
    decoded = decode_part(base, stack.pixels.shape, stack.pixels.dtype, None, model).pixels
    part = base
    if width:
        part = base.with_side_chunks(write_corrections(source.pixels, decoded, width))
    beyond = np.empty(decoded.shape, bool)
    for strip in strips(decoded.shape):
        wanted, values = source.pixels[strip], decoded[strip]
        if width:
            values = corrected(values, count_widths(wanted, values, width), width)
        if stack.nodata is not None:
            avoid_nodata(values, stack.nodata)
        beyond[strip] = distances(wanted, values) > bound
        if not bound:
            beyond[strip] |= np.signbit(wanted) != np.signbit(values)
    return part, beyond
