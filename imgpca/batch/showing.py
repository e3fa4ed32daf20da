"""What `denoise` and `compress` both show of a result: its quality, previews and figure."""

import io
import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from PIL import Image

from imgpca.arrays import Floats
from imgpca.batch.inputs import group_name
from imgpca.batch.records import PREVIEW, Record, fields_of
from imgpca.batch.tasks import Task
from imgpca.image.mosaic import is_raw
from imgpca.image.picture import Metadata
from imgpca.image.source import Member, Source
from imgpca.image.stack import Stack
from imgpca.io.exif import orientation_of, turned
from imgpca.io.registry import DNG
from imgpca.noise.model import NoiseModel
from imgpca.pipeline.metrics import compare_sources
from imgpca.pipeline.run import excerpt, spreading

QUALITY_FIELDS = ("psnr", "ssim", "rmse", "peak")
RANGE_SIDE = 256
CARD_SIDE = 300
MIN_CROP_SIDE = 60
PREVIEW_BYTES = 48_000_000  # of pixels, before PNG shrinks them and base64 adds a third
MAX_PREVIEWS = PREVIEW_BYTES // (6 * MIN_CROP_SIDE**2)


def records_by_member(
    task: Task,
    members: Sequence[Member],
    before: Source,
    after: Source,
    clean: Source | None,
    peak: float,
    *more: str,
) -> list[Record]:
    """Each file's preview, and in a set its own errors against `clean`."""
    records: list[Record] = [{} for _ in members]
    if clean is not None and len(task.group) > 1:
        with spreading(None):  # each file would be a round trip
            parts = zip(records, clean.split(members), after.split(members), strict=True)
            for record, old, new in parts:
                record |= fields_of(compare_sources(old, new, peak), *QUALITY_FIELDS, *more)
    olds = before.split(members)
    news = after.split(members)
    for side, record, old, new in zip(task.preview_sides, records, olds, news, strict=False):
        if side:
            old, new, metadata = _viewable(old, new, new.metadata)
            record[PREVIEW] = make_preview(*_upright(old, new, metadata), side, new.spec.nyxc)
    return records


def draw_figure(
    task: Task,
    members: Sequence[Member],
    before: Source,
    after: Source,
    record: Record,
    variances: Floats,
    noise: NoiseModel | None = None,
    clean: Source | None = None,
) -> str | None:
    if task.figure is None:
        return None
    from imgpca.batch.figures import Shown, save_figure

    along = before.spec.sequence_axis or ("N" if record.get("across_frames") else None)
    frames = before.spec.nyxc[0]
    stated = members[0].metadata
    before, after, metadata = _viewable(before, after, stated)
    if metadata is not stated:  # the noise is that of the raw values
        noise = along = clean = None
    old, new = _upright(before, after, metadata, along)
    is_whole = old.pixels.size == frames * math.prod(before.spec.nyxc[1:])
    truth = turned(excerpt(clean), orientation_of(metadata)) if clean and frames == 1 else None
    shown = Shown(old, new, truth, noise, is_whole, along)
    save_figure(task.figure, group_name(task.group), shown, record, variances)
    return str(task.figure)


def _viewable(before: Source, after: Source, metadata: Metadata) -> tuple[Source, Source, Metadata]:
    """Raw values as developed pictures; of a set, the first. Any others stay as they are."""
    if not is_raw(metadata, (1, *before.spec.nyxc[1:])):
        return before, after, metadata
    firsts = (side.frames(0, side.spec.with_frames(None), metadata) for side in (before, after))
    old, new = (DNG.load().developed(first, 16) for first in firsts)
    return old, new, new.metadata


def _upright(
    before: Source, after: Source, metadata: Metadata, along: str | None = None
) -> tuple[Stack, Stack]:
    orientation = orientation_of(metadata)
    return turned(excerpt(before, along), orientation), turned(excerpt(after, along), orientation)


class Previews(NamedTuple):
    """The inputs that get a preview, and the side of its crop."""

    paths: frozenset[Path]
    side: int

    @classmethod
    def of(cls, paths: Sequence[Path]) -> Self:
        """Smaller crops for more images, so that the page stays quick to open and small to send."""
        most = max(math.isqrt(PREVIEW_BYTES // (6 * len(paths))), MIN_CROP_SIDE)
        return cls(frozenset(paths[:MAX_PREVIEWS]), CARD_SIDE // math.ceil(CARD_SIDE / most))

    def sides(self, paths: Iterable[Path]) -> list[int]:
        return [self.side if path in self.paths else 0 for path in paths]


class Preview(NamedTuple):
    """Two PNG files, and the part of the image that they show."""

    before: bytes
    after: bytes
    width: int
    height: int
    place: str


def make_preview(before: Stack, after: Stack, side: int, shape: Sequence[int] = ()) -> Preview:
    """The first frame where most has changed, both sides scaled to 8 bits alike.

    `shape` is that of the whole, where the stacks are an excerpt.
    """
    from imgpca.plot import display  # it loads matplotlib

    rows, columns = display.most_changed_crop(before, after, side)
    limits = display.value_range(after.pixels.dtype, display.reduced(after, 0, RANGE_SIDE))
    old, new = (display.view(stack, (slice(1), rows, columns))[0] for stack in (before, after))
    files = [_png(display.to_screen(crop, *limits), crop.shape[-1] == 1) for crop in (old, new)]
    frames, *size = (shape or after.pixels.shape)[:3]
    is_cropped = math.prod(size) > math.prod(after.pixels.shape[1:3])
    height, width = size if is_cropped else after.pixels.shape[1:3]
    place = f"{width}\N{MULTIPLICATION SIGN}{height}"
    if is_cropped:
        place = f"near the middle of {place}"
    elif new.shape[:2] != (height, width):
        place = f"at x {columns.start}, y {rows.start} of {place}"
    if frames > 1:
        place += f", first of {frames:,} frames"
    return Preview(files[0], files[1], new.shape[1], len(new), place)


def _png(rgba: Floats, is_gray: bool) -> bytes:
    screen = np.rint(255 * rgba).astype(np.uint8)
    mode = ("L" if is_gray else "RGB") + ("A" if screen[..., 3].min() < 255 else "")
    file = io.BytesIO()
    Image.fromarray(screen).convert(mode).save(file, "PNG")
    return file.getvalue()
