"""The crops that the page compares, pixel for pixel."""

import io
import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from PIL import Image

from imgpca.arrays import Floats
from imgpca.image.stack import Stack

RANGE_SIDE = 256
CARD_SIDE, MIN_CROP_SIDE = 300, 60
PREVIEW_BYTES = 48_000_000  # of pixels, before PNG shrinks them and base64 adds a third
MAX_PREVIEWS = PREVIEW_BYTES // (6 * MIN_CROP_SIDE**2)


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
    """The first frame at its busiest, both sides scaled to 8 bits alike.

    `shape` is that of the whole, where the stacks are an excerpt.
    """
    from imgpca.plot import display  # it loads matplotlib

    rows, columns = display.busiest_crop(after, side)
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
