"""Settle for a whole input how it is to be coded, and then code it chunk by chunk."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from imgpca import limits
from imgpca.arrays import Array, either
from imgpca.codec import container, metadata
from imgpca.codec.blocks.adaptive_decoder import MAX_CHANNELS
from imgpca.codec.container import Chunk, joined
from imgpca.codec.decoder import decode_part
from imgpca.codec.encoder import Brief, encode_part, is_plain
from imgpca.codec.header import header_chunks
from imgpca.codec.lossless.pixel_encoder import PIXEL
from imgpca.codec.metadata import Member
from imgpca.codec.targets import (
    Budget,
    default_error,
    psnr_out_of_reach,
    size_out_of_reach,
    survey_chunk,
)
from imgpca.codec.tiles import SIDE_UNIT, Tiling
from imgpca.errors import InputError, OptionError
from imgpca.image.picture import Metadata
from imgpca.image.source import Sink, Source
from imgpca.image.spec import Spec
from imgpca.image.stack import Stack
from imgpca.image.windows import Windows, textbook_mode
from imgpca.job_options import CompressOptions
from imgpca.locations import scratch_file
from imgpca.models.fitting import Spectrum, decompose, summarise, windows_for
from imgpca.models.model import model_windows
from imgpca.pca.decomposition import Decomposition
from imgpca.pca.moments import Moments
from imgpca.pca.streaming import StreamedFit
from imgpca.pipeline.grid import Grid, GridChunk
from imgpca.pipeline.metrics import Comparison, Errors, require_moderate
from imgpca.pipeline.run import map_chunks
from imgpca.runtime.progress import portion

PART_CHUNKS = 2  # a part holds this many times a chunk's values, so that it has tiles for all cores
SAMPLES_FOR_EACH_VALUE = 16  # of a sample, in a part that stores its basis again
SURVEY_SHARE, FITTING_SHARE, PASS_SHARE = 0.05, 0.2, 0.95  # of the time that is left
HIDDEN_COLOURS = (
    "colours under alpha 0 get none of the bytes, and the errors leave them out; "
    "--psnr or --no-alpha keeps them"
)
LABELS = "the values are class codes, so they are stored exactly whatever the target"


class CodedChunk(NamedTuple):
    data: bytes
    mode: str
    spectrum: Spectrum | None
    errors: Errors
    decoded: Stack | None
    drops_hidden: bool


@dataclass(frozen=True, eq=False)
class Encoder:
    """A plan: the peak, any global PCA, and each chunk's allowance as `Brief` has it."""

    options: CompressOptions
    peak: float
    fit: Decomposition | None
    allowances: Sequence[float]
    keeps_pixels: bool = False

    def __call__(self, chunk: GridChunk, stack: Stack) -> CodedChunk:
        brief = Brief(self.options, self.allowances[chunk.number], self.fit)
        visible = _visible(stack) if self.options.ratio or self.options.max_bytes else stack
        coded = stack if visible is stack else stack.with_pixels(visible.filled.copy())
        mode, part, spectrum = encode_part(coded, brief)
        dtype = stack.pixels.dtype.newbyteorder("=")
        decoded = decode_part(part, stack.pixels.shape, dtype, stack.nodata, self.options.model)
        errors = Errors.of(visible, decoded, self.peak)
        kept = decoded if self.keeps_pixels else None
        return CodedChunk(part.to_bytes(), mode, spectrum, errors, kept, visible is not stack)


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

    @classmethod
    def of(cls, source: Source) -> "Section":
        member = Member("", source.spec.nyxc[0], source.metadata)
        return cls(source, [] if source.metadata == Metadata() else [member])


class Compressed(NamedTuple):
    """What became of a section. Its `size` is that of a file of it alone."""

    size: int
    mode: str
    spectrum: Spectrum | None
    quality: Comparison
    decoded: Source | None
    notes: tuple[str, ...]

    def components(self) -> dict[str, Any]:
        """The mode and the fields of the spectrum, as reports have them."""
        none = dict.fromkeys(("k", "n_components", "variance_kept", "value_ratio"))
        found = vars(self.spectrum) if self.spectrum else {**none, "variances": np.zeros(0)}
        return {"mode": self.mode, **found}


def compress_sections(
    file: BinaryIO,
    sections: Sequence[Section],
    options: CompressOptions,
    scratch: Path | None = None,
    keeps_pixels: bool = False,
) -> list[Compressed]:
    """Write a file. Its sections share a size target; small ones go first, as they may exceed."""
    raws = [section.source.spec.nbytes for section in sections]
    whole = raw = sum(raws)
    room = int(raw / options.ratio) if options.ratio else options.max_bytes
    unbounded, done = replace(options, ratio=None, max_bytes=None), {}
    with ExitStack() as opened:
        for index in sorted(range(len(sections)), key=raws.__getitem__):
            parts = opened.enter_context(scratch_file(scratch, raws[index]))
            compress = partial(_compress, sections[index], parts, keeps_pixels, scratch)
            with portion(raws[index] / whole):
                try:
                    share = None if room is None else room * raws[index] // raw
                    opening, result = compress(options, share)
                except OptionError:
                    if room is None or raws[index] == raw:
                        raise
                    opening, result = compress(unbounded, None)
            done[index] = opening, parts, result
            room = None if room is None else room - result.size
            raw -= raws[index]
        order = [done[index] for index in range(len(sections))]
        container.write(file, (piece for one in order for piece in _pieces(*one[:2])))
    return [result for _, _, result in order]


def _pieces(opening: bytes, parts: BinaryIO) -> Iterator[bytes]:
    yield opening
    parts.seek(0)
    yield from iter(partial(parts.read, container.BLOCK_BYTES), b"")


def _compress(
    section: Section,
    parts: BinaryIO,
    keeps_pixels: bool,
    scratch: Path | None,
    options: CompressOptions,
    room: int | None,
) -> tuple[bytes, Compressed]:
    """Write a section's parts. Returns the chunks that go before them, and its figures."""
    source, spec = section.source, section.source.spec
    has_labels = any(member.metadata.labels for member in section.members)
    notes: tuple[str, ...] = (LABELS,) if has_labels and options.max_error != 0 else ()
    if has_labels:
        options, room = CompressOptions(max_error=0, effort=options.effort, peak=options.peak), None
    options, windows = _checked_mode(spec, options)
    grid, members = _grid(source, windows, options), section.members
    is_premultiplied = spec.alpha and all(one.metadata.premultiplied for one in members)
    if members and is_premultiplied and all(map_chunks(_is_within_alpha, grid, source, share=0)):
        members = [replace(member, within_alpha=True) for member in members]
    named = [Chunk(metadata.TAG, metadata.write_members(members))] if members else []

    def opening(mode: str) -> bytes:
        return joined(header_chunks(spec, mode, grid) + named)

    overhead = container.OVERHEAD + len(opening(PIXEL))
    for_parts = None if room is None else room - overhead
    plan, budget, counts = _plan(source, options, grid, for_parts)
    plan = replace(plan, keeps_pixels=keeps_pixels)
    if windows is not None and options.model is None:
        plan = replace(plan, fit=section.fit or fit_windows(source, options))
    sink = Sink(source, scratch, dtype=spec.dtype.newbyteorder("=")) if keeps_pixels else None
    while True:
        if budget:
            sizes = [1 if budget.of_bytes else max(count, 1) for count in counts]
            plan = replace(plan, allowances=np.divide(budget.shares, sizes).tolist())
        parts.seek(0)
        coded, used = [], []
        results = map_chunks(plan, grid, source, share=PASS_SHARE)
        for chunk, one in zip(grid, results, strict=True):
            parts.write(one.data)
            if sink and one.decoded:
                sink.write(chunk.core, one.decoded)
            used.append(one.errors.squares if room is None else len(one.data))
            coded.append(one._replace(data=b"", decoded=None))
        if not (budget and budget.revise(used)):
            break
    size = overhead + parts.truncate()
    quality = Errors.merged(one.errors for one in coded).comparison(plan.peak)
    if room is not None and size > room:
        raise size_out_of_reach(options, spec.nbytes, size)
    if options.psnr is not None and quality.psnr < options.psnr:
        raise psnr_out_of_reach(options, quality.psnr)
    mode = Counter(one.mode for one in coded).most_common(1)[0][0]
    spectra = [(one.spectrum, one.errors.values or 1) for one in coded if one.spectrum]
    spectrum = Spectrum.mean(*zip(*spectra, strict=True)) if spectra and mode != PIXEL else None
    notes += (HIDDEN_COLOURS,) if any(one.drops_hidden for one in coded) else ()
    return opening(mode), Compressed(size, mode, spectrum, quality, sink, notes)


def _is_within_alpha(chunk: GridChunk, stack: Stack) -> bool:
    return stack.alpha is not None and bool((stack.pixels <= stack.alpha).all())


def _checked_mode(spec: Spec, options: CompressOptions) -> tuple[CompressOptions, Windows | None]:
    """The options with any textbook mode spelt out, and then its windows."""
    shape, mode = spec.nyxc, options.mode
    if not Tiling.of(shape).fits:
        raise InputError(f"{shape[3]} channels are too many; compress them in parts")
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
    """One part for a small source; else runs of frames, or in a large frame, rows of tiles."""
    shape, values = source.spec.nyxc, PART_CHUNKS * limits.CHUNK_VALUES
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
    source: Source, options: CompressOptions, grid: Grid, room: int | None
) -> tuple[Encoder, Budget | None, list[int]]:
    """The plan, the budget if the chunks share one, and each chunk's count of valid values."""
    is_shared = options.max_error is None and not is_plain(options)
    survey = partial(survey_chunk, source.spec, is_shared and len(grid) > 1)
    surveys = list(map_chunks(survey, grid, source, share=SURVEY_SHARE))
    largest, counts = max(one.magnitude for one in surveys), [one.valid for one in surveys]
    peak = float(options.peak or (255 if source.spec.dtype == np.uint8 else largest or 1))
    if options.max_error != 0 or options.mode not in ("auto", PIXEL):
        require_moderate(largest)
    error, budget = 0.0, None
    if options.psnr is not None:
        error = peak**2 / 10 ** (options.psnr / 10)
    elif not (options.has_target or options.top_k):
        error = default_error(surveys)
    if is_shared:
        budget = Budget(error * sum(counts) if room is None else room, surveys, room is not None)
    return Encoder(options, peak, None, [error] * len(grid)), budget, counts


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
