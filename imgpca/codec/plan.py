"""The plan: what is settled for a whole section, and how that codes one chunk."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from imgpca.arrays import Floats, either
from imgpca.codec.encoder import Brief, encode_chunk, is_plain
from imgpca.codec.layout import SectionLayout
from imgpca.codec.lossless.pixel_encoder import PIXEL
from imgpca.codec.outcome import GAUGE_VALUES
from imgpca.codec.targets import (
    DEFAULT_ERROR_SHARE,
    MAX_SPOT_ERROR,
    Budget,
    follows_noise,
    survey_chunk,
    tolerance_for,
    used_range,
)
from imgpca.codec.tolerance import pick_errors
from imgpca.errors import InputError
from imgpca.image.source import Source
from imgpca.image.spec import Region
from imgpca.image.stack import Stack
from imgpca.models.fitting import Spectrum
from imgpca.noise.model import NoiseModel
from imgpca.pipeline.grid import Grid, GridChunk
from imgpca.pipeline.metrics import Errors, require_moderate, sum_of_changes
from imgpca.pipeline.run import map_chunks

SURVEY_SHARE = 0.05  # of the time that is left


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


def plan_encoding(
    source: Source, layout: SectionLayout, noise: NoiseModel | None, room: int | None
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
