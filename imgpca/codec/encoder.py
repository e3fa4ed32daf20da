"""From pixels and a target to a part of a file: choose the coder, and keep the promise."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from imgpca.arrays import Array, Mask
from imgpca.codec import container, header, metadata
from imgpca.codec.blocks.adaptive_decoder import MAX_CHANNELS
from imgpca.codec.blocks.adaptive_encoder import AdaptiveCoder
from imgpca.codec.container import Chunk
from imgpca.codec.header import Header
from imgpca.codec.lossless import pixel_encoder
from imgpca.codec.lossless.pixel_encoder import PixelCoder
from imgpca.codec.lossless.planes import repeats
from imgpca.codec.metadata import Member
from imgpca.codec.model_encoder import ModelCoder
from imgpca.codec.near_lossless import base_step, with_corrections
from imgpca.codec.original import Original
from imgpca.codec.parts import Part
from imgpca.codec.rate import Attempt, meet_error, meet_size
from imgpca.codec.side_chunks import write_alpha, write_kept
from imgpca.codec.tiles import Tiling
from imgpca.codec.top_k.top_k_encoder import TopKCoder, fitted_coder
from imgpca.errors import InputError, OptionError
from imgpca.image.spec import MAX_COLOUR_CHANNELS
from imgpca.image.stack import Stack
from imgpca.image.windows import textbook_mode
from imgpca.metrics import psnr_of, require_moderate
from imgpca.models.fitting import Spectrum
from imgpca.options import CompressOptions

PIXEL = pixel_encoder.MODE
TOP_K_LOSS_DB, TOP_K_TOLERANCE_DB = 0.095, 0.05
DEFAULT_ERROR_SHARE = 0.01
TRIAL_VALUES, GLANCE_VALUES, TINY_VALUES = 2**18, 2**16, 2**12
MIN_REPEATS, FEW_LEVELS = 0.3, 32


@dataclass(frozen=True)
class Encoded:
    mode: str
    part: Part
    spectrum: Spectrum | None


def opening_chunks(stack: Stack, frames: int, mode: str, sources: Sequence[Member]) -> list[Chunk]:
    """What comes before the parts in a file of `frames` frames like those of `stack`."""
    head = Header(
        mode=mode,
        dtype=stack.pixels.dtype,
        axes=stack.axes,
        shape=(frames, *stack.pixels.shape[1:]),
        alpha=stack.alpha is not None,
        colour=stack.colour,
        nodata=stack.nodata,
    )
    named = [Chunk(metadata.TAG, metadata.write_members(sources))] if sources else []
    return [Chunk(header.TAG, head.to_bytes()), *named]


def encode_file(
    stack: Stack, options: CompressOptions, peak: float, sources: Sequence[Member]
) -> tuple[bytes, Encoded]:
    frames = len(stack.pixels)
    overhead = len(container.pack(opening_chunks(stack, frames, PIXEL, sources)))
    encoded = encode_part(stack, options, peak, overhead)
    opening = opening_chunks(stack, frames, encoded.mode, sources)
    return container.pack(opening + encoded.part.chunks()), encoded


def encode_part(
    stack: Stack,
    options: CompressOptions,
    peak: float,
    overhead: int,
    allowance: float | None = None,
) -> Encoded:
    """`overhead` is the number of bytes that a size target must also cover.

    A run of a longer stack has an `allowance`: its bytes under a size target, and otherwise its
    mean squared error. Where that is out of reach it comes as near as it can.
    """
    if not Tiling.of(stack.pixels.shape).fits:
        raise InputError(f"{stack.pixels.shape[3]} channels are too many; compress them in parts")
    if options.model is not None:
        options = replace(options, mode=options.model.mode)
    source, workers = Original(stack, options.workers), options.workers
    if options.max_error != 0 or options.mode not in ("auto", PIXEL):
        require_moderate(max(source.highest, -source.lowest))
    exact = [] if stack.alpha is None else [write_alpha(stack.alpha, workers)]
    if options.max_error is not None:
        encoded = _within_bound(source, options, options.max_error)
        return replace(encoded, part=encoded.part.with_finishes(*exact))
    if stack.missing is not None:
        exact.append(write_kept(stack.pixels, stack.missing, workers))
    if options.top_k or (options.model is not None and not options.has_target):
        attempt = _top_k(source, options, allowance)
    elif options.max_bytes is not None or options.ratio is not None:
        overhead += sum(len(chunk.to_bytes()) for chunk in exact)
        attempt = _within_size(source, options, overhead, allowance)
    else:
        attempt = _within_error(source, options, peak, allowance)
    return Encoded(attempt.mode, attempt.part.with_finishes(*exact), attempt.spectrum)


def _top_k(source: Original, options: CompressOptions, allowance: float | None) -> Attempt:
    """With a model but no k, the default error is enough, if the model comes that near."""
    coder = _textbook_coder(source, textbook_mode(options.mode, source.pixels.shape), options)
    allowed = coder.unquantised_error() * 10 ** (TOP_K_LOSS_DB / 10)
    if not options.top_k:
        allowed = max(allowed, default_error(source) if allowance is None else allowance)
    return meet_error(coder, allowed, TOP_K_TOLERANCE_DB)


def _within_error(
    source: Original, options: CompressOptions, peak: float, allowance: float | None
) -> Attempt:
    if allowance is not None:
        allowed = allowance
    elif options.psnr is not None:
        allowed = peak**2 / 10 ** (options.psnr / 10)
    else:
        allowed = default_error(source)

    def encode(given: Original, mode: str) -> Attempt:
        return meet_error(_coder(given, mode, options), allowed)

    fine = allowed < 0.5 * source.resolution
    best = _best_of(source, options, fine, encode, lambda one: (one.error > allowed, one.size))
    if best.error > allowed and options.mode == "auto":
        return encode(source, PIXEL)
    if best.error > allowed and options.psnr is not None and allowance is None:
        raise psnr_out_of_reach(options, psnr_of(best.error, peak))
    return best


def psnr_out_of_reach(options: CompressOptions, reached: float) -> OptionError:
    cause = "mode" if options.model is None else "model"
    return OptionError(
        f"psnr={options.psnr:g} cannot be reached with this {cause}; ask for at most "
        f"{math.floor(100 * reached) / 100:g}, or leave the {cause} out"
    )


def size_out_of_reach(options: CompressOptions, raw: int, least: int) -> OptionError:
    asked = f"ratio={options.ratio:g}" if options.ratio else f"max_bytes={options.max_bytes}"
    return OptionError(
        f"{asked} cannot be reached; the smallest file takes {least} bytes, a ratio of "
        f"{math.floor(raw / least * 100) / 100}"
    )


def _within_size(
    source: Original, options: CompressOptions, overhead: int, allowance: float | None
) -> Attempt:
    raw = source.stack.nbytes
    total = int(raw / options.ratio) if options.ratio else int(options.max_bytes or 0)
    allowed = (total if allowance is None else int(allowance)) - overhead

    def encode(given: Original, mode: str) -> Attempt:
        share = allowed * given.pixels.size // source.pixels.size
        attempt = meet_size(_coder(given, mode, options), share)
        failed[attempt] = attempt.size if attempt.size > share else 0
        return attempt

    failed: dict[Attempt, int] = {}
    fine = 4 * allowed > source.pixels.nbytes
    best = _best_of(source, options, fine, encode, lambda one: (failed[one], one.error))
    if failed[best] and options.mode == "auto":
        best = min(best, encode(source, PIXEL), key=lambda attempt: attempt.size)
    if not best.error and options.mode == "auto":  # then it need not use all the room
        best = min(best, PixelCoder(source).lossless(), key=lambda attempt: attempt.size)
    if best.size > allowed and allowance is None:
        raise size_out_of_reach(options, raw, best.size + overhead)
    return best


def _within_bound(source: Original, options: CompressOptions, bound: float) -> Encoded:
    lossless = bound < source.resolution or not bound

    def encode(given: Original, mode: str) -> Attempt:
        beyond, spectrum = None, None
        if mode == PIXEL and lossless:
            part = PixelCoder(given).lossless().part
        elif mode == PIXEL:
            part, beyond = with_corrections(PixelCoder(given).flat(), given, bound, None)
        else:
            coder = _coder(given, mode, options)
            assert not isinstance(coder, PixelCoder)
            step = base_step(given, bound, coder.fit)
            base = coder.attempt(min(max(step, coder.finest), coder.coarsest))
            spectrum, (part, beyond) = (
                base.spectrum,
                with_corrections(base.part, given, bound, options.model),
            )
        kept = _either(beyond, given.stack.missing)
        if kept is not None:
            part = part.with_finishes(write_kept(given.stack.pixels, kept, given.workers))
        return Attempt(mode, spectrum, lambda: math.nan, lambda: part)

    is_cube = source.pixels.shape[3] > MAX_COLOUR_CHANNELS and source.resolution
    if lossless and options.mode == "auto" and not is_cube:
        best = encode(source, PIXEL)
    else:
        best = _best_of(source, options, True, encode, lambda one: (one.size, 0))
    return Encoded(best.mode, best.part, best.spectrum)


def _best_of(
    source: Original,
    options: CompressOptions,
    fine: bool,
    encode: Callable[[Original, str], Attempt],
    cost: Callable[[Attempt], tuple[float, float]],
) -> Attempt:
    """Where the pixel coder has a chance, as at a `fine` target, a trial on a sample decides."""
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
    return repeats(np.moveaxis(glance, 3, 1)) > MIN_REPEATS or (
        len(np.unique(glance.ravel()[::7])) <= FEW_LEVELS
    )


def _coder(
    source: Original, mode: str, options: CompressOptions
) -> PixelCoder | AdaptiveCoder | TopKCoder:
    channels = source.pixels.shape[3]
    if mode == PIXEL:
        return PixelCoder(source)
    if mode == "adaptive" and channels > MAX_CHANNELS:
        raise InputError(f"mode 'adaptive' takes up to {MAX_CHANNELS} channels; use 'spectral'")
    is_cube = mode == "spectral" and 1 < channels <= MAX_CHANNELS and options.model is None
    if mode == "adaptive" or is_cube:
        return AdaptiveCoder(source, mode, options.effort)
    return _textbook_coder(source, mode, options)


def _textbook_coder(source: Original, mode: str, options: CompressOptions) -> TopKCoder:
    if options.model is None:
        return fitted_coder(source, mode, options)
    return ModelCoder(source, options.model, options)


def default_error(source: Original) -> float:
    """An RMS error of 1% of the range that the data uses, which a few hot pixels do not set.

    Of a few bands, such as a micrograph's, the dimmest counts.
    """
    channels = source.pixels.shape[3]
    stride = source.pixels.size // channels // 2**17 | 1
    if source.stack.colour or channels > MAX_COLOUR_CHANNELS:
        bands = [source.pixels.flat[:: stride * channels + 1]]
    else:
        bands = [source.pixels[..., band].flat[::stride] for band in range(channels)]
    used = min(filter(None, map(_used_range, bands)), default=source.highest - source.lowest)
    return (DEFAULT_ERROR_SHARE * used) ** 2


def _used_range(values: Array) -> float:
    """The extremes are left out, since one of them may be a fill value that nobody declared."""
    inner = values[(values != values.min()) & (values != values.max())].astype(float)
    return float(np.ptp(np.quantile(inner, [0.001, 0.999]))) if inner.size else 0.0


def _either(first: Mask | None, second: Mask | None) -> Mask | None:
    if first is None or not first.any():
        return second
    return first if second is None else first | second
