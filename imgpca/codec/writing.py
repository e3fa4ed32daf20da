"""Run each section's plan over its chunks until the target is met, and write the file."""

import zlib
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import BinaryIO

import numpy as np

from imgpca.codec import metadata
from imgpca.codec.header import header_chunks
from imgpca.codec.index import Draft, Span, write_file
from imgpca.codec.layout import Section, SectionLayout, fit_windows
from imgpca.codec.lossless.pixel_encoder import PIXEL
from imgpca.codec.outcome import Compressed, NoiseGauge, is_measured, noise_of, standing_remarks
from imgpca.codec.plan import CodedChunk, Encoder, plan_encoding
from imgpca.codec.targets import (
    Budget,
    follows_noise,
    psnr_out_of_reach,
    size_out_of_reach,
)
from imgpca.errors import OptionError
from imgpca.image.source import Sink, Source
from imgpca.image.stack import Stack
from imgpca.job_options import CompressOptions
from imgpca.locations import scratch_file
from imgpca.models.fitting import Spectrum
from imgpca.pipeline.grid import Grid, GridChunk
from imgpca.pipeline.metrics import Errors
from imgpca.pipeline.run import map_chunks
from imgpca.runtime.progress import portion

PASS_SHARE = 0.95  # of the time that is left
HIDDEN_COLOURS = (
    "colours under alpha 0 get none of the bytes, and the errors leave them out; "
    "--psnr or --no-alpha keeps them"
)
NO_NOISE = "no noise was found, so the error is at most 0.01% of the range; --sigma states a noise"


def compress_sections(
    file: BinaryIO,
    sections: Sequence[Section],
    options: CompressOptions,
    scratch: Path | None = None,
    keeps_pixels: bool = False,
) -> list[Compressed]:
    """Write a file. Its sections share a size target; small ones go first, as they may exceed."""
    raws = [section.source.spec.nbytes for section in sections]
    layouts = [SectionLayout.of(section, options) for section in sections]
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
                    is_free = sections[index].has_labels
                    share = None if room is None or is_free else room * raws[index] // raw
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
    layout: SectionLayout,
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
    noise = section.noise or noise_of(source, options)
    plan, budget, counts = plan_encoding(
        source, layout, noise, None if room is None else room - overhead
    )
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
        HIDDEN_COLOURS: any(one.drops_hidden for one in coded),
        NO_NOISE: is_lossy and follows and not (noise and noise.sigma),
    }
    return written, Compressed(
        size=size,
        mode=mode,
        spectrum=Spectrum.mean(*zip(*spectra, strict=True)) if spectra and mode != PIXEL else None,
        quality=quality,
        mean_shift=sum(one.shift for one in coded) / max(errors.values, 1),
        gauge=NoiseGauge.of(source, np.hstack([one.picks for one in coded]), noise, is_lossy),
        decoded=sink,
        remarks=standing_remarks(section, options, is_lossy)
        + [said for said in remarks if remarks[said]],
        is_measured=is_measured(spec, options),
    )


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


def _is_within_alpha(chunk: GridChunk, stack: Stack) -> bool:
    return stack.alpha is not None and bool((stack.pixels <= stack.alpha).all())
