"""Settle for a whole input how it is to be coded, and then code it chunk by chunk."""

import zlib
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from imgpca import limits
from imgpca.arrays import Array, Floats, block_means, either
from imgpca.codec import metadata
from imgpca.codec.blocks.adaptive_decoder import MAX_CHANNELS
from imgpca.codec.encoder import Brief, encode_chunk, is_plain
from imgpca.codec.header import header_chunks
from imgpca.codec.index import Draft, Span, write_file
from imgpca.codec.lossless.pixel_encoder import PIXEL
from imgpca.codec.metadata import Member
from imgpca.codec.outcome import Compressed, NoiseGauge
from imgpca.codec.targets import (
    DEFAULT_ERROR_SHARE,
    MAX_SPOT_ERROR,
    Budget,
    follows_noise,
    psnr_out_of_reach,
    size_out_of_reach,
    survey_chunk,
    tolerance_for,
    used_range,
)
from imgpca.codec.tiles import MIN_PART_FRAMES, SIDE_UNIT, Tiling, cut_into_parts
from imgpca.codec.tolerance import noise_in, pick_errors
from imgpca.errors import InputError, OptionError
from imgpca.image.mosaic import sensor_of
from imgpca.image.picture import Metadata
from imgpca.image.source import Sink, Source
from imgpca.image.spec import Region, Spec
from imgpca.image.stack import Stack
from imgpca.image.windows import Windows, textbook_mode
from imgpca.job_options import CompressOptions
from imgpca.locations import scratch_file
from imgpca.models.fitting import Spectrum, decompose, summarise, windows_for
from imgpca.models.model import model_windows
from imgpca.noise.choice import given_noise
from imgpca.noise.model import NoiseModel
from imgpca.noise.sensor import blind_noise
from imgpca.pca.decomposition import Decomposition
from imgpca.pca.moments import Moments
from imgpca.pca.streaming import StreamedFit
from imgpca.pipeline.grid import Grid, GridChunk, excerpt_region
from imgpca.pipeline.metrics import Errors, magnitude, require_moderate, sum_of_changes
from imgpca.pipeline.run import map_chunks, sample
from imgpca.runtime.progress import portion

CHUNKS_AT_ONCE = 2  # times a chunk's usual values, so that it has tiles for all cores
SAMPLES_FOR_EACH_VALUE = 16  # of a sample, in a part that stores its basis again
GAUGE_VALUES = 2**16
STILL_SHARE = 0.02  # a drift of one pixel a frame gives about three times this
SURVEY_SHARE, FITTING_SHARE, PASS_SHARE = 0.05, 0.2, 0.95  # of the time that is left
HIDDEN_COLOURS = (
    "colours under alpha 0 get none of the bytes, and the errors leave them out; "
    "--psnr or --no-alpha keeps them"
)
LABELS = "the values are class codes, so they are stored exactly whatever the target"
LOSSY_RAW = (
    "the raw values have changed, and clipped highlights may no longer be at white; with no "
    "options a raw file is stored exactly"
)
NO_NOISE = "no noise was found, so the error is at most 0.01% of the range; --sigma states a noise"


class CodedChunk(NamedTuple):
    parts: dict[int, bytes]  # by their numbers in the file
    mode: str
    spectrum: Spectrum | None
    errors: Errors
    shift: float  # the sum of the changes
    picks: Floats
    decoded: Stack | None
    drops_hidden: bool


@dataclass(frozen=True, eq=False)
class Encoder:
    """A plan: what holds for all chunks, and each one's allowance as `Brief` has it."""

    brief: Brief
    allowances: Sequence[float]
    parts: Grid
    drops_hidden: bool
    keeps_pixels: bool = False

    def __call__(self, chunk: GridChunk, stack: Stack) -> CodedChunk:
        brief = self.brief._replace(allowance=self.allowances[chunk.number])
        visible = _visible(stack) if self.drops_hidden else stack
        coded = stack if visible is stack else stack.with_pixels(visible.filled.copy())
        cuts = {one.number: one.core.within(chunk.core) for one in self.parts.touching(chunk.core)}
        mode, parts, pieces, spectrum = encode_chunk(coded, tuple(cuts.values()), brief)
        decoded = _joined(pieces, list(cuts.values()), stack)
        del pieces
        count = GAUGE_VALUES // (stack.pixels.shape[3] * len(self.allowances)) + 16
        return CodedChunk(
            parts=dict(zip(cuts, (part.to_bytes() for part in parts), strict=True)),
            mode=mode,
            spectrum=spectrum,
            errors=(errors := Errors.of(visible, decoded, brief.peak)),
            shift=sum_of_changes(visible, decoded) if errors.largest else 0.0,
            picks=pick_errors(visible, decoded, count),
            decoded=decoded if self.keeps_pixels else None,
            drops_hidden=visible is not stack,
        )


def _joined(pieces: Sequence[Stack], cuts: Sequence[Region], like: Stack) -> Stack:
    """Alpha and a mask are exact, and so can be the original's."""
    if len(pieces) == 1:
        return pieces[0]
    pixels = np.empty(like.pixels.shape, pieces[0].pixels.dtype)
    for region, piece in zip(cuts, pieces, strict=True):
        pixels[region] = piece.pixels
    return replace(like, pixels=pixels)


def _visible(stack: Stack) -> Stack:
    """The stack with gaps for its hidden colours, unless those are one and so cost nothing."""
    colours = None if stack.hidden is None else stack.pixels[stack.hidden[..., 0]]
    if colours is None or (colours == colours[0]).all():
        return stack
    return Stack(stack.pixels, mask=either(stack.missing, stack.hidden))


class Section(NamedTuple):
    """One array of a file, and the files that it is made of."""

    source: Source
    members: Sequence[Member]
    fit: Decomposition | None = None  # of its windows in a textbook mode, if that is known
    noise: NoiseModel | None = None  # that it had before it was denoised

    @classmethod
    def of(cls, source: Source) -> "Section":
        member = Member("", source.spec.nyxc[0], source.metadata)
        return cls(source, [] if source.metadata == Metadata() else [member])


class _Layout(NamedTuple):
    """The options for a section, with any textbook mode spelt out, and how it is cut."""

    options: CompressOptions
    windows: Windows | None
    chunks: Grid
    parts: Grid
    has_labels: bool

    @classmethod
    def of(cls, section: Section, options: CompressOptions) -> "_Layout":
        has_labels = any(member.metadata.labels for member in section.members)
        if has_labels and options.max_error != 0:
            exact = CompressOptions(max_error=0, effort=options.effort, peak=options.peak)
            return cls.of(section, exact)._replace(has_labels=True)
        spec = section.source.spec
        if _is_raw_by_default(section, options):  # people delete the originals
            options = replace(options, max_error=0)
        options, windows = _checked_mode(spec, options)
        chunks = _grid(section.source, windows, options)
        if windows is not None:
            return cls(options, windows, chunks, chunks, False)
        keeps_noise = options.max_error == 0 or follows_noise(spec.dtype, options)
        parts = cut_into_parts(chunks, spec.nyxc, not keeps_noise and _is_still(section.source))
        return cls(options, windows, chunks, parts, False)


def _is_still(source: Source) -> bool:
    """Whether, but for noise, the middle frames differ far less in time than in space."""
    shape = source.spec.nyxc
    if shape[0] < 2 * MIN_PART_FRAMES:
        return False
    middle = excerpt_region((1, *shape[1:]), GAUGE_VALUES)
    pixels = source.read(middle._replace(frames=slice(shape[0] // 2, shape[0] // 2 + 4))).filled
    with np.errstate(over="ignore", invalid="ignore"):
        means = block_means(pixels, (1, 4, 4))
        in_time, across = (np.square(np.diff(means, axis=axis)).sum() for axis in (0, 2))
    return bool(in_time < STILL_SHARE * across)


def compress_sections(
    file: BinaryIO,
    sections: Sequence[Section],
    options: CompressOptions,
    scratch: Path | None = None,
    keeps_pixels: bool = False,
) -> list[Compressed]:
    """Write a file. Its sections share a size target; small ones go first, as they may exceed."""
    raws = [section.source.spec.nbytes for section in sections]
    layouts = [_Layout.of(section, options) for section in sections]
    indexed = any(len(layout.parts) > 1 for layout in layouts)
    whole = raw = sum(raws)
    room = int(raw / options.ratio) if options.ratio else options.max_bytes
    done: dict[int, tuple[Draft, Compressed]] = {}
    with ExitStack() as opened:
        for index in sorted(range(len(sections)), key=raws.__getitem__):
            parts, layout = opened.enter_context(scratch_file(scratch, raws[index])), layouts[index]
            compress = partial(_compress, sections[index], parts, indexed, keeps_pixels, scratch)
            with portion(raws[index] / whole):
                try:
                    share = None if room is None or layout.has_labels else room * raws[index] // raw
                    done[index] = compress(layout, share)
                except OptionError:
                    if room is None or raws[index] == raw:
                        raise
                    unbounded = replace(layout.options, ratio=None, max_bytes=None)
                    done[index] = compress(layout._replace(options=unbounded), None)
            room = None if room is None else room - done[index][1].size
            raw -= raws[index]
        drafts, results = zip(*(done[index] for index in range(len(sections))), strict=True)
        write_file(file, drafts, indexed)
    return list(results)


def _compress(
    section: Section,
    parts: BinaryIO,
    indexed: bool,
    keeps_pixels: bool,
    scratch: Path | None,
    layout: _Layout,
    room: int | None,
) -> tuple[Draft, Compressed]:
    """Write a section's parts. Returns what the file needs besides, and its figures."""
    source, spec, (options, windows, chunks, *_) = section.source, section.source.spec, layout
    frames, members = [one.core.shape[0] for one in layout.parts], _members(section, chunks)

    def draft(mode: str, spans: Sequence[Span]) -> Draft:
        about = header_chunks(spec, mode, layout.parts)
        return Draft(about, members, frames, spans, spec.masked, parts)

    # No part is larger than the room, so no length in the index takes more bytes than this.
    widest = [Span(0, max(room or 0, 0), 0)] * len(frames)
    overhead = draft(PIXEL, widest).size(indexed) - sum(span.length for span in widest)
    # The gauge's own estimate knows nothing of a mosaic.
    is_lossy_raw = source.metadata.format == "DNG" and options.max_error != 0
    is_needed = follows_noise(spec.dtype, options) or is_lossy_raw
    noise = section.noise or noise_of(source, options, is_needed)
    plan, budget, counts = _plan(source, layout, noise, None if room is None else room - overhead)
    plan = replace(plan, keeps_pixels=keeps_pixels)
    if windows is not None and options.model is None:
        fit = section.fit or fit_windows(source, options)
        plan = replace(plan, brief=plan.brief._replace(fit=fit))
    sink = Sink(source, scratch, dtype=spec.dtype.newbyteorder("=")) if keeps_pixels else None
    coded, spans = _run_passes(plan, budget, counts, chunks, source, parts, sink)

    mode = Counter(one.mode for one in coded).most_common(1)[0][0]
    size = (written := draft(mode, spans)).size(indexed)
    quality = (errors := Errors.merged(one.errors for one in coded)).comparison(plan.brief.peak)
    if room is not None and size > room:
        raise size_out_of_reach(options, spec.nbytes, size)
    if options.psnr is not None and quality.psnr < options.psnr:
        raise psnr_out_of_reach(options, quality.psnr)
    spectra = [(one.spectrum, one.errors.values or 1) for one in coded if one.spectrum]
    is_lossy, follows = bool(errors.largest), follows_noise(spec.dtype, options)
    remarks = {
        LABELS: layout.has_labels,
        LOSSY_RAW: is_lossy and is_lossy_raw,
        HIDDEN_COLOURS: any(one.drops_hidden for one in coded),
        NO_NOISE: is_lossy and follows and not (noise and noise.sigma),
    }
    return written, Compressed(
        size=size,
        mode=mode,
        spectrum=Spectrum.mean(*zip(*spectra, strict=True)) if spectra and mode != PIXEL else None,
        quality=quality,
        mean_shift=sum(one.shift for one in coded) / max(errors.values, 1),
        gauge=_gauge(source, np.hstack([one.picks for one in coded]), noise, is_lossy),
        decoded=sink,
        remarks=[remark for remark, holds in remarks.items() if holds],
        is_measured=is_measured(spec, options),
    )


def is_measured(spec: Spec, options: CompressOptions) -> bool:
    """Whether an error over the noise would be news: not in a picture, nor where it was asked."""
    is_picture = spec.dtype.itemsize == 1 and (spec.colour or spec.nyxc[::3] == (1, 1))
    return not (is_picture or options.noise_error or options.tune == "perceptual")


def _run_passes(
    plan: Encoder,
    budget: Budget | None,
    counts: Sequence[int],
    chunks: Grid,
    source: Source,
    parts: BinaryIO,
    sink: Sink | None,
) -> tuple[list[CodedChunk], list[Span]]:
    """Code all chunks, and again while the budget asks for it. Returns where the parts lie too."""
    while True:
        if budget:
            sizes = [1 if budget.of_bytes else max(count, 1) for count in counts]
            plan = replace(plan, allowances=np.divide(budget.shares, sizes).tolist())
        parts.seek(0)
        coded, used, spans = [], [], {}
        results = map_chunks(plan, chunks, source, share=PASS_SHARE)
        for chunk, one in zip(chunks, results, strict=True):
            for number, data in one.parts.items():
                spans[number] = Span(parts.tell(), parts.write(data), zlib.crc32(data))
            if sink and one.decoded:
                sink.write(chunk.core, one.decoded)
            is_size = budget and budget.of_bytes
            used.append(sum(map(len, one.parts.values())) if is_size else one.errors.squares)
            coded.append(one._replace(parts={}, decoded=None))
        if not (budget and budget.revise(used)):
            return coded, [spans[number] for number in range(len(spans))]


def _members(section: Section, chunks: Grid) -> bytes:
    source, members = section.source, section.members
    is_premultiplied = source.spec.alpha and all(one.metadata.premultiplied for one in members)
    if members and is_premultiplied and all(map_chunks(_is_within_alpha, chunks, source, share=0)):
        members = [replace(member, within_alpha=True) for member in members]
    return metadata.write_members(members) if members else b""


def noise_sample(source: Source) -> Stack:
    """Smaller than the denoiser's, since a few percent of the level matter less here."""
    return sample(source, limits.CHUNK_VALUES // 4)


def noise_of(source: Source, options: CompressOptions, is_needed: bool) -> NoiseModel | None:
    if not (is_needed or options.states_noise):
        return None
    stack = noise_sample(source)
    require_moderate(magnitude(stack))
    is_whole = stack.pixels.shape == source.spec.nyxc
    if given := given_noise(stack, options):
        return given
    sensor = sensor_of(source.metadata, source.spec.nyxc[3])
    return blind_noise(stack, is_whole, sensor) if sensor else noise_in(stack, is_whole)


def _is_raw_by_default(section: Section, options: CompressOptions) -> bool:
    """Whether these are a camera's raw values, and no option asks for a loss."""
    asks = options.has_target or options.top_k or options.denoise or options.states_noise
    is_plain_call = not (asks or options.model) and (options.tune, options.mode) == ("psnr", "auto")
    return is_plain_call and section.source.metadata.format == "DNG"


def _gauge(source: Source, picks: Floats, noise: NoiseModel | None, is_lossy: bool) -> NoiseGauge:
    if noise or not is_lossy:
        return NoiseGauge(picks, noise if is_lossy else None)
    stack = noise_sample(source)  # a copy, since the caller may change the array
    copy = replace(stack, pixels=stack.pixels.copy())
    return NoiseGauge(picks, copy, stack.pixels.shape == source.spec.nyxc)


def _is_within_alpha(chunk: GridChunk, stack: Stack) -> bool:
    return stack.alpha is not None and bool((stack.pixels <= stack.alpha).all())


def _checked_mode(spec: Spec, options: CompressOptions) -> tuple[CompressOptions, Windows | None]:
    """The options with any textbook mode spelt out, and then its windows."""
    shape, mode = spec.nyxc, options.mode
    if not Tiling.of(shape).fits:
        raise InputError(f"{shape[3]} channels are too many; compress them in parts")
    if options.tune == "perceptual" and not (shape[3] == 1 or spec.colour):
        raise InputError(
            f"tune='perceptual' is for gray and RGB pictures, and this has {shape[3]} bands; leave "
            "it out"
        )
    if options.model is not None:
        return replace(options, mode=options.model.mode), model_windows(options.model, shape)
    if mode == "adaptive" and shape[3] > MAX_CHANNELS:
        raise InputError(f"mode 'adaptive' takes up to {MAX_CHANNELS} channels; use 'spectral'")
    if options.top_k:
        mode = textbook_mode(mode, shape)
    elif mode in ("auto", "spectral") and shape[3] > MAX_CHANNELS:
        return options, windows_for("spectral", shape, options, overlap=False)
    elif mode in ("auto", "adaptive", PIXEL) or (mode == "spectral" and shape[3] > 1):
        return options, None
    return replace(options, mode=mode), windows_for(mode, shape, options, overlap=False)


def _grid(source: Source, windows: Windows | None, options: CompressOptions) -> Grid:
    """One chunk for a small source; else runs of frames, or in a large frame, rows of tiles."""
    shape, values = source.spec.nyxc, CHUNKS_AT_ONCE * limits.CHUNK_VALUES
    _, height, width, channels = shape
    if source.is_small:
        return Grid.cut(shape, shape[:3])
    if windows is not None:
        samples = 1 if options.model else SAMPLES_FOR_EACH_VALUE * windows.n_features
        values = max(values, samples * windows.n_features, windows.size[0] * width * channels)
        return Grid.bands(shape, values, windows.size[0])
    rows = max(values // (width * channels), Tiling.of(shape).size[1])
    columns = values // (min(rows, height) * channels)
    return Grid.cut(shape, (values // (height * width * channels), rows, columns), SIDE_UNIT)


def _plan(
    source: Source, layout: _Layout, noise: NoiseModel | None, room: int | None
) -> tuple[Encoder, Budget | None, list[int]]:
    """The plan, the budget if the chunks share one, and each chunk's count of valid values."""
    spec, (options, windows, chunks, *_) = source.spec, layout
    follows, for_eye = follows_noise(spec.dtype, options), options.tune == "perceptual"
    is_default = not (options.has_target or options.top_k)
    is_shared = not (follows or is_plain(options) or options.max_error is not None)
    is_shared &= not (for_eye and is_default)
    survey = partial(survey_chunk, spec, is_shared and len(chunks) > 1)
    surveys = list(map_chunks(survey, chunks, source, share=SURVEY_SHARE))
    largest, counts = max(one.magnitude for one in surveys), [one.valid for one in surveys]
    peak = float(options.peak or (255 if spec.dtype == np.uint8 else largest or 1))
    if options.max_error != 0 or options.mode not in ("auto", PIXEL):
        require_moderate(largest)
    if for_eye and min(one.lowest for one in surveys) < -peak / 10:
        raise InputError(
            "tune='perceptual' is for pictures, and this has negative values; leave it out"
        )
    brief, error, budget = Brief(options, peak=peak), 0.0, None
    if options.psnr is not None:
        error = peak**2 / 10 ** (options.psnr / 10)
    elif noise and follows:
        tolerance = tolerance_for(noise, used_range(surveys), options)
        # The one PCA of a textbook mode is of the values as they are, so one error serves all.
        brief, error = (
            brief._replace(tolerance=None if windows else tolerance),
            tolerance.typical**2,
        )
    elif is_default and not for_eye:
        error = (DEFAULT_ERROR_SHARE * used_range(surveys)) ** 2
        brief = brief._replace(spot_error=0 if is_plain(options) else MAX_SPOT_ERROR**2 * error)
    if is_shared:
        total = error * sum(counts) if room is None else room
        budget = Budget(total, surveys, of_bytes=room is not None, fills=not is_default)
    # A fourth band of measurements, taken for alpha by its count alone, must not lose the others.
    drops_hidden = options.has_size_target or (is_default and not (follows and spec.assumed_alpha))
    return Encoder(brief, [error] * len(chunks), layout.parts, drops_hidden), budget, counts


def fit_windows(source: Source, options: CompressOptions) -> Decomposition:
    """The one PCA of a source's tiled windows, in a textbook mode."""
    options, windows = _checked_mode(source.spec, options)
    assert windows is not None
    streamed = StreamedFit(windows.n_features, None, exact=True)
    grid = _grid(source, windows, options)
    for summary in map_chunks(partial(_summarise, windows.size), grid, source, share=FITTING_SHARE):
        streamed.add(summary)
    return decompose(streamed, windows.n_features)


def _summarise(size: tuple[int, int], chunk: GridChunk, stack: Stack) -> Array | Moments:
    return summarise(stack, Windows(stack.pixels.shape, size))
