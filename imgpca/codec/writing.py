"""Run each section's plan over its chunks until the target is met, and write the file."""

import threading
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO

import numpy as np

from imgpca import limits
from imgpca.codec.budget import Budget
from imgpca.codec.format.header import header_chunks
from imgpca.codec.format.index import Draft, Span, write_file
from imgpca.codec.keeping import KEPT_AS_IT_IS, KEPT_WHOLE, Originals, keep_files, needs_own_files
from imgpca.codec.layout import SectionLayout
from imgpca.codec.lossless.pixel_encoder import PIXEL
from imgpca.codec.outcome import Compressed, Written, gauge_of, minds_noise, standing_remarks
from imgpca.codec.plan import CodedChunk, Plan, plan_encoding
from imgpca.codec.section import Section, members_payload
from imgpca.codec.targets import Exact, Target, allowed_bytes, choose_target, without_size
from imgpca.image.complex_values import as_pairs
from imgpca.image.source import Sink, Source, are_pages
from imgpca.limits import count_pixels
from imgpca.locations import scratch_file
from imgpca.models.fitting import Spectrum
from imgpca.notes import Note, Option
from imgpca.options import CompressOptions
from imgpca.pipeline.grid import Grid
from imgpca.pipeline.metrics import Errors
from imgpca.pipeline.run import map_chunks
from imgpca.runtime.progress import counted, portion
from imgpca.runtime.threads import ordered_map

PASS_SHARE = 0.95  # of the time that is left
MAX_GAUGES = 16  # the sections, spread over a set, that stand for its error in sigmas
WORTHWHILE_SIZE = 0.9  # of a JPEG; to save less, a second loss is too high a price
WOULD_GROW = Note(
    "would-grow",
    "a lossy file would be no smaller than the source, so the values are stored exactly",
)
HIDDEN_COLOURS = Note(
    "hidden-colours",
    "the colours of fully transparent pixels are not kept, and not counted in the errors; "
    "{} or {} keeps them",
    Option("psnr"),
    Option("alpha", False),
)


def compress_sections(
    file: BinaryIO,
    sections: Sequence[Section],
    options: CompressOptions,
    scratch: Path | None = None,
    keeps_pixels: bool = False,
    originals: Originals | None = None,
) -> list[Compressed]:
    """Write a file. By default it never both loses and outgrows the `originals`."""
    is_set = len(sections) > 1 and not are_pages([section.source for section in sections])
    with ExitStack() as scratch_files:

        def write(targets: Iterable[Target]) -> list[Written]:
            writers = [
                _SectionWriter.of(section, target, scratch, keeps_pixels)
                for section, target in zip(_in_turn(sections), targets, strict=True)
            ]
            return _write_sections(_FileWriter(writers, is_set, scratch_files), options)

        def keep(reason: Note) -> list[Written] | None:
            if originals is None:
                return None
            parts = scratch_files.enter_context(scratch_file(scratch, originals.size))
            return keep_files(sections, originals, parts, reason)

        targets = [choose_target(section, options) for section in _in_turn(sections)]
        kept = keep(KEPT_WHOLE) if needs_own_files(sections, options) else None
        written = kept or write(targets)

        size = _total_size(written)
        must_shrink = any(target.must_shrink for target in targets)
        if must_shrink and originals and originals.are_no_larger_than(size / WORTHWHILE_SIZE):
            is_lossy = any(result.is_lossy for _, result in written)
            kept = keep(KEPT_AS_IT_IS)
            if kept and (is_lossy or _total_size(kept) < size):
                written = kept
            elif is_lossy and originals.are_no_larger_than(size):
                written = write([Exact(options, (WOULD_GROW,))] * len(sections))

        drafts = [draft for draft, _ in written]
        write_file(file, drafts, indexed=is_set or any(len(draft.parts) > 1 for draft in drafts))
    return [result for _, result in written]


def _in_turn(sections: Sequence[Section]) -> Iterator[Section]:
    """Of several, each lets go of its pixels before the next is read."""
    for section in sections:
        yield section
        if len(sections) > 1:
            section.source.release()


class _FileWriter:
    """Writes the sections of a file. Of a set's thousands, it keeps little in memory."""

    def __init__(
        self, writers: Sequence["_SectionWriter"], is_set: bool, scratch_files: ExitStack
    ) -> None:
        self.writers = writers
        self.raw_size = sum(writer.raw_size for writer in writers)
        self._indexed = is_set or any(len(writer.layout.parts) > 1 for writer in writers)
        self._parts = scratch_files.enter_context(scratch_file(writers[0].scratch, self.raw_size))
        self._gauged = range(0, len(writers), -(-len(writers) // MAX_GAUGES))
        self._lock = threading.Lock()

    def write(self, number: int, room: int | None = None, target: Target | None = None) -> Written:
        writer = self.writers[number]
        writer = replace(writer, target=target or writer.target)
        if len(self.writers) == 1:
            return writer.write(self._parts, self._indexed, room)
        with scratch_file(writer.scratch, writer.raw_size) as parts:
            draft, result = writer.write(parts, self._indexed, room)
            with self._lock:
                draft = draft.moved_to(self._parts)
        writer.section.source.release()
        return Written(draft, result if number in self._gauged else result.without_gauge())

    @property
    def has_only_small_sections(self) -> bool:
        shapes = [writer.section.source.spec.nyxc for writer in self.writers]
        return len(shapes) > 1 and max(map(count_pixels, shapes)) <= limits.SMALL_FILE_PIXELS


def _write_sections(file: _FileWriter, options: CompressOptions) -> list[Written]:
    """The sections share a size target. Those that cannot get smaller leave the rest to others."""
    writers = file.writers
    raw_size = file.raw_size
    room = allowed_bytes(options, raw_size)
    if room is None and file.has_only_small_sections:  # one of them would not fill the threads
        return list(counted(ordered_map(file.write, range(len(writers))), len(writers)))
    smallest: dict[int, Written] = {}
    while len(smallest) < len(writers):
        written, smallest = _share_out(file, options, smallest)
        if room is None or _total_size(written) <= room:
            return written
    written = [smallest[number] for number in range(len(writers))]
    has_codes = any(result.has_codes for _, result in written)
    size = _total_size(written)
    for writer in writers:
        writer.target.check_size(size, room, raw_size, has_codes)
    return written


def _share_out(
    file: _FileWriter, options: CompressOptions, settled: Mapping[int, Written]
) -> tuple[list[Written], dict[int, Written]]:
    """All sections, with those that are not `settled` written in the bytes that these leave.

    The second result adds to the `settled` ones each section that cannot get any smaller.
    """
    writers = file.writers
    room = allowed_bytes(options, file.raw_size)
    written = dict(settled)
    smallest = dict(settled)
    used = _total_size(settled.values())

    # Small ones go first, as they may exceed their share.
    waiting = [number for number in range(len(writers)) if number not in settled]
    waiting.sort(key=lambda number: writers[number].raw_size)
    raw_left = sum(writers[number].raw_size for number in waiting)
    for number in waiting:
        writer = writers[number]
        share = None
        if room is not None and writer.target.is_lossy:
            share = (room - used) * writer.raw_size // raw_left
        with portion(writer.raw_size / file.raw_size):
            written[number] = file.write(number, share)
            overruns = share is not None and written[number].result.size > share
            if overruns or not writer.target.is_lossy:
                smallest[number] = written[number]
            if overruns and not settled and number != waiting[-1]:
                # Rather than spoil a small section, see whether the larger ones can make up for it.
                unbounded = choose_target(writer.section, without_size(options))
                written[number] = file.write(number, target=unbounded)
        used += written[number].result.size
        raw_left -= writer.raw_size
    return [written[number] for number in range(len(writers))], smallest


def _total_size(written: Iterable[Written]) -> int:
    return sum(result.size for _, result in written)


@dataclass(frozen=True, eq=False)
class _SectionWriter:
    section: Section
    target: Target
    layout: SectionLayout
    scratch: Path | None
    keeps_pixels: bool
    stated: Section  # as the file describes it; the coders see complex values as pairs

    @classmethod
    def of(
        cls, section: Section, target: Target, scratch: Path | None, keeps_pixels: bool
    ) -> "_SectionWriter":
        stated = section
        if section.source.spec.is_complex:
            section = Section(as_pairs(section.source))
        layout = SectionLayout.of(
            section.source, target.options, target.keeps_noise, target.is_lossy
        )
        return cls(section, target, layout, scratch, keeps_pixels, stated)

    @property
    def raw_size(self) -> int:
        return self.section.source.spec.nbytes

    def write(self, parts: BinaryIO, indexed: bool, room: int | None) -> Written:
        """Write the section's parts, in `room` bytes with all that the file needs besides.

        If the room is too small, the section is as small as it gets.
        """
        source = self.section.source
        spec = self.stated.source.spec
        layout = self.layout
        frames = [part.core.shape[0] for part in layout.parts]
        members = members_payload(self.stated, layout.chunks)

        def draft_of(mode: str, spans: Sequence[Span], rmse: float) -> Draft:
            header = header_chunks(spec, mode, layout.parts, rmse)
            return Draft(header, members, frames, spans, spec.masked, parts)

        room_for_parts = None
        if room is not None:
            # No part is larger than the room, so no length in the index takes more bytes than this.
            widest = [Span(0, max(room, 0), 0)] * len(frames)
            widest_size = draft_of(PIXEL, widest, 1.0).size(indexed)
            overhead = widest_size - sum(span.length for span in widest)
            room_for_parts = room - overhead
        plan, budget = plan_encoding(self.section, self.target, layout, room_for_parts)
        plan = replace(plan, keeps_pixels=self.keeps_pixels)
        sink = None
        if self.keeps_pixels and not spec.is_complex:
            sink = Sink(source, self.scratch, dtype=spec.dtype.newbyteorder("="))
        coded, spans = _run_passes(plan, budget, layout.chunks, source, parts, sink)

        mode = Counter(chunk.mode for chunk in coded).most_common(1)[0][0]
        errors = Errors.merged(chunk.errors for chunk in coded)
        quality = errors.comparison(plan.coders.peak)
        draft = draft_of(mode, spans, quality.rmse)
        size = draft.size(indexed)
        target = plan.target
        target.check_quality(quality)

        is_lossy = bool(errors.largest)
        picks = np.concatenate([chunk.picks for chunk in coded], axis=1)
        remarks = standing_remarks(self.section, target, is_lossy)
        if any(chunk.drops_hidden for chunk in coded):
            remarks.append(HIDDEN_COLOURS)
        result = Compressed(
            size=size,
            mode=mode,
            spectrum=None if mode == PIXEL else _mean_spectrum(coded),
            quality=quality,
            mean_shift=sum(chunk.shift for chunk in coded) / max(errors.values, 1),
            gauge=gauge_of(self.section, target, picks, is_lossy),
            decoded=sink,
            remarks=remarks,
            minds_noise=minds_noise(self.section, target),
            has_codes=self.section.has_labels or any(chunk.has_codes for chunk in coded),
        )
        return Written(draft, result)


def _mean_spectrum(coded: Sequence[CodedChunk]) -> Spectrum | None:
    spectra = [chunk.spectrum for chunk in coded if chunk.spectrum]
    weights = [chunk.errors.values or 1 for chunk in coded if chunk.spectrum]
    return Spectrum.mean(spectra, weights) if spectra else None


def _run_passes(
    plan: Plan,
    budget: Budget | None,
    chunks: Grid,
    source: Source,
    parts: BinaryIO,
    sink: Sink | None,
) -> tuple[list[CodedChunk], list[Span]]:
    """Code all chunks, and again while the budget asks for it. Returns where the parts lie too."""
    while True:
        if budget:
            plan = replace(plan, allowances=budget.allowances)
        parts.seek(0)
        coded: list[CodedChunk] = []
        used: list[float] = []
        spans: dict[int, Span] = {}
        results = map_chunks(plan, chunks, source, share=PASS_SHARE)
        for chunk, result in zip(chunks, results, strict=True):
            for number, data in result.parts.items():
                spans[number] = Span(parts.tell(), len(data), zlib.crc32(data))
                parts.write(data)
            if sink and result.decoded:
                sink.write(chunk.core, result.decoded)
            size = sum(map(len, result.parts.values()))
            used.append(size if budget and budget.of_bytes else result.errors.squares)
            coded.append(result._replace(parts={}, decoded=None))
        if not (budget and budget.revise(used)):
            return coded, [spans[number] for number in range(len(spans))]
