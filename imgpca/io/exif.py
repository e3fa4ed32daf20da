"""The orientation in EXIF data, and a picture without that data."""

import struct
from contextlib import suppress
from dataclasses import replace

from PIL import Image
from PIL.ExifTags import Base

from imgpca.arrays import Array
from imgpca.image.picture import Metadata
from imgpca.image.stack import Stack
from imgpca.io.section import Section

# What Pillow raises for EXIF data that it cannot parse or write again.
EXIF_ERRORS = (SyntaxError, ValueError, TypeError, LookupError, OSError, struct.error)
# For each orientation, the way to upright: whether to transpose, then the steps along Y and X.
TURNS = {
    1: (False, 1, 1),
    2: (False, 1, -1),
    3: (False, -1, -1),
    4: (False, -1, 1),
    5: (True, 1, 1),
    6: (True, 1, -1),
    7: (True, -1, -1),
    8: (True, -1, 1),
}
OPPOSITE_TURNS = {6: 8, 8: 6}


def parse_exif(data: bytes) -> Image.Exif:
    exif = Image.Exif()
    exif.load(data)
    return exif


def can_be_rewritten(data: bytes) -> bool:
    """Most formats take EXIF data as it is, but AVIF and TIFF need it parsed."""
    with suppress(*EXIF_ERRORS):
        return bool(parse_exif(data).tobytes())
    return False


def orientation_of(metadata: Metadata) -> int:
    """From EXIF or else XMP; 1 is upright."""
    carrier = Image.Image()
    carrier.info = {"exif": metadata.exif, "xmp": metadata.xmp}
    with suppress(*EXIF_ERRORS):
        if (orientation := carrier.getexif().get(Base.Orientation)) in TURNS:
            return int(orientation)
    return 1


def with_only_orientation(metadata: Metadata) -> Metadata:
    exif = Image.Exif()
    exif[Base.Orientation] = orientation = orientation_of(metadata)
    return replace(metadata, exif=None if orientation == 1 else exif.tobytes())


def turned(stack: Stack, orientation: int, wanted: int = 1) -> Stack:
    """The stack as a file with the `wanted` orientation would store it."""

    def turn(values: Array) -> Array:
        for transpose, down, across in (
            TURNS[orientation],
            TURNS[OPPOSITE_TURNS.get(wanted, wanted)],
        ):
            values = (values.swapaxes(1, 2) if transpose else values)[:, ::down, ::across]
        return values

    if orientation == wanted:
        return stack
    alpha = None if stack.alpha is None else turn(stack.alpha)
    return replace(stack, pixels=turn(stack.pixels), alpha=alpha)


def upright(section: Section) -> Section:
    """The pixels as a viewer shows them, without the EXIF and XMP that would turn them again."""
    stack, metadata = section
    orientation, dpi = orientation_of(metadata), metadata.dpi
    if dpi and TURNS[orientation][0]:
        dpi = dpi[1], dpi[0]
    return Section(turned(stack, orientation), replace(metadata, exif=None, xmp=None, dpi=dpi))
