"""The crops that the page compares, pixel for pixel."""

import io
from typing import NamedTuple

import numpy as np
from PIL import Image

from imgpca.arrays import Floats
from imgpca.plot.display import busiest_crop, reduced, to_screen, value_range, view
from imgpca.vectorize.stack import Stack

RANGE_SIDE = 256


class Preview(NamedTuple):
    """Two PNG files, and the part of the image that they show."""

    before: bytes
    after: bytes
    width: int
    height: int
    place: str


def make_preview(before: Stack, after: Stack, side: int) -> Preview:
    """Crop the first frame at its busiest. Deeper pixels are scaled to 8 bits, both sides alike."""
    rows, columns = busiest_crop(after, side)
    low, high = value_range(after.pixels.dtype, reduced(after, 0, RANGE_SIDE))
    old, new = (view(stack, (slice(1), rows, columns))[0] for stack in (before, after))
    frames, height, width, _ = after.pixels.shape
    place = f"{width}\N{MULTIPLICATION SIGN}{height}"
    if new.shape[:2] != (height, width):
        place = f"at x {columns.start}, y {rows.start} of {place}"
    place += f", first of {frames:,} frames" * (frames > 1)
    return Preview(_png(old, low, high), _png(new, low, high), new.shape[1], len(new), place)


def _png(values: Floats, low: float, high: float) -> bytes:
    screen = np.rint(255 * to_screen(values, low, high)).astype(np.uint8)
    mode = ("L" if values.shape[-1] == 1 else "RGB") + "A" * bool(screen[..., 3].min() < 255)
    file = io.BytesIO()
    Image.fromarray(screen).convert(mode).save(file, "PNG")
    return file.getvalue()
