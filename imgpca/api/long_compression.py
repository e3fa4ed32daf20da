"""Compress a stack too long to hold, a part for each run, with one promise for the whole."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import BinaryIO

import numpy as np

from imgpca.api.compression import NO_PCA, CompressReport
from imgpca.api.pooled import Components, Errors, Peak, valid_count, with_stored_model
from imgpca.codec import container
from imgpca.codec.budget import Budget
from imgpca.codec.container import Chunk
from imgpca.codec.decoder import decode_part
from imgpca.codec.encoder import (
    PIXEL,
    default_error,
    encode_part,
    opening_chunks,
    psnr_out_of_reach,
    size_out_of_reach,
)
from imgpca.codec.header import Header
from imgpca.codec.metadata import Member
from imgpca.codec.original import Original
from imgpca.image.reel import Reel
from imgpca.image.stack import Stack
from imgpca.options import CompressOptions
from imgpca.runtime.progress import counted, portion, share_left

MIN_SIZE_SHARE, MIN_ERROR_SHARE = 0.95, 10**-0.015  # the margins of 5% and 0.15 dB
ROUNDING = 1 - 1e-9
SURVEYED_PIXELS, SURVEYED_VALUES = 2**17, 2**22
SURVEY_SHARE, PASS_SHARE = 0.05, 0.95


class LongCompression:
    """`write` the file; then `first` has the first run before and after."""

    def __init__(self, reel: Reel, members: Sequence[Member], options: CompressOptions) -> None:
        self._reel, self._members, self._options = reel, members, options
        frame = reel.read([0])
        self._raw = frame.nbytes * reel.shape[0]
        opening = opening_chunks(frame, reel.shape[0], PIXEL, members)
        self._header = Header.from_bytes(opening[0].payload)
        self._overhead = len(container.pack(opening))
        self._survey(frame)
        self._room = int(self._raw / options.ratio) if options.ratio else options.max_bytes

    def _survey(self, frame: Stack) -> None:
        """One pass for what depends on all the frames: the peak, the gaps and the range."""
        channels, spans = self._reel.shape[3], self._reel.spans()
        wanted = max(min(SURVEYED_PIXELS, SURVEYED_VALUES // channels), 1)
        stride = math.prod(self._reel.shape[:3]) // wanted | 1
        peak, picks, self._valid = Peak(self._options.peak, frame), [], []
        for run in counted(self._reel.runs(), len(spans), SURVEY_SHARE):
            peak.add(run)
            self._valid.append(valid_count(run, run.missing))
            if self._valid[-1]:
                picks.append(run.filled.reshape(-1, channels)[::stride].copy())
        seen = np.concatenate(picks)[None, None] if picks else frame.filled
        self._peak = peak.value
        self._usual_error = default_error(Original(Stack(seen, colour=frame.colour), 1))

    def _new_budget(self) -> Budget | None:
        options = self._options
        if self._room is not None:
            lengths = list(map(len, self._reel.spans()))
            return Budget(self._room - self._overhead, lengths, MIN_SIZE_SHARE)
        if options.psnr is not None:
            error = self._peak**2 / 10 ** (options.psnr / 10)
        elif options.max_error is None and options.model is None:
            error = self._usual_error
        else:
            return None
        return Budget(ROUNDING * error * sum(self._valid), self._valid, MIN_ERROR_SHARE)

    def write(self, file: BinaryIO) -> CompressReport:
        """The report holds neither the bytes nor the pixels."""
        budget, options = self._new_budget(), self._options
        while True:
            file.seek(0)
            file.truncate()
            file.writelines(container.pack_lazily(self._chunks(budget)))
            if not (budget and budget.try_again()):
                break
        size, quality = file.tell(), self._errors.fields(self._peak)
        if self._room is not None and size > self._room:
            raise size_out_of_reach(options, self._raw, size)
        if options.psnr is not None and quality["psnr"] < options.psnr:
            raise psnr_out_of_reach(options, quality["psnr"])
        components = self._components.fields()
        with_stored_model(components, options.model, self._reel.shape)
        return CompressReport(
            data=b"",
            image=np.zeros(0),
            mode=self._header.mode,
            ratio=self._raw / size,
            bits_per_pixel=8 * size / math.prod(self._reel.shape[:3]),
            model_bytes=None if options.model is None else options.model.nbytes,
            max_error=self._errors.largest,
            peak=self._peak,
            **quality,
            **components,
        )

    def _chunks(self, budget: Budget | None) -> Iterator[Chunk]:
        self._errors, self._components = Errors(self._peak), Components()
        share = PASS_SHARE * share_left() / len(self._valid)
        for number, run in enumerate(self._reel.runs()):
            with portion(share):
                chunks = self._encode(number, run, budget)
            if not number:
                yield from opening_chunks(
                    run, self._reel.shape[0], self._header.mode, self._members
                )
            yield from chunks

    def _encode(self, number: int, run: Stack, budget: Budget | None) -> list[Chunk]:
        options, allowance = self._options, self._usual_error
        if budget:
            allowance = budget.allowance()
            allowance /= 1 if self._room is not None else max(self._valid[number], 1)
        encoded = encode_part(run, options, self._peak, 0, allowance)
        decoded = decode_part(encoded.part, self._header, options.model, options.workers)
        if not number:
            self._header, self.first = replace(self._header, mode=encoded.mode), (run, decoded)
        chunks, squares = encoded.part.chunks(), self._errors.sum_of_squares
        self._errors.add(run, decoded)
        spectrum = NO_PCA if encoded.spectrum is None else vars(encoded.spectrum)
        self._components.add(spectrum, len(run.pixels))
        if budget and self._room is not None:
            budget.spend(sum(len(chunk.to_bytes()) for chunk in chunks))
        elif budget:
            budget.spend(self._errors.sum_of_squares - squares)
        return chunks
