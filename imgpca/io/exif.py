"""EXIF data as a directory, and the orientation that it states."""

import io
import re
import struct
from contextlib import suppress
from dataclasses import replace

from PIL import Image
from PIL.ExifTags import IFD, Base

from imgpca.arrays import Array
from imgpca.image.picture import EXIF_PREFIX, Metadata
from imgpca.image.source import Source
from imgpca.image.stack import Stack
from imgpca.io.directories import Directory, Field, directory_bytes, read_directory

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
POSTER = "poster"  # marks an animation whose first frame is only for viewers that cannot play it
APPEARANCE_BLOCKS = (
    "cICP",
    "gAMA",
    "cHRM",
    "sRGB",
    "cLLI",
    "mDCV",
    "pHYs",
    "sCAL",
    "oFFs",
    "pCAL",
    POSTER,
)
OPPOSITE_TURNS = {6: 8, 8: 6}


def exif_directory(data: bytes) -> Directory:
    data = data.removeprefix(EXIF_PREFIX)
    order = {b"II": "<", b"MM": ">"}[data[:2]]
    (start,) = struct.unpack_from(order + "I", data, 4)
    return read_directory(io.BytesIO(data), start, order, False, None)


def exif_bytes(directory: Directory) -> bytes:
    return EXIF_PREFIX + b"II*\0\x08\0\0\0" + directory_bytes(directory, 8)


def with_orientation_reset(metadata: Metadata) -> Metadata:
    """For pixels that are upright. EXIF is edited in place, as a maker note must not move."""
    exif = bytearray((metadata.exif or b"").removeprefix(EXIF_PREFIX))
    with suppress(*EXIF_ERRORS):
        field = exif_directory(bytes(exif)).get(Base.Orientation)
        if isinstance(field, Field):
            size = len(field.value)
            upright = (1).to_bytes(size, "little" if exif[:2] == b"II" else "big")
            exif[field.offset : field.offset + size] = upright
    xmp = metadata.xmp and re.sub(rb'(tiff:Orientation(?:="|>))\d', rb"\g<1>1", metadata.xmp)
    return replace(metadata, exif=EXIF_PREFIX + exif if exif else None, xmp=xmp)


def can_be_rewritten(data: bytes) -> bool:
    """Most formats take EXIF data as it is, but AVIF and TIFF need it parsed."""
    with suppress(*EXIF_ERRORS):
        exif_directory(data)
        return True
    return False


def orientation_of(metadata: Metadata) -> int:
    """The orientation by EXIF or else XMP; 1 is upright."""
    if not (metadata.exif or metadata.xmp):
        return 1
    carrier = Image.Image()
    carrier.info = {"exif": metadata.exif, "xmp": metadata.xmp}
    with suppress(*EXIF_ERRORS):
        orientation = carrier.getexif().get(Base.Orientation)
        if orientation in TURNS:
            return int(orientation)
    return 1


def iso_of(metadata: Metadata) -> float:
    """The camera's ISO setting, or 0 if the file does not say."""
    exif = Image.Exif()
    with suppress(*EXIF_ERRORS):
        exif.load(metadata.exif or b"")
        iso = exif.get_ifd(IFD.Exif)[Base.ISOSpeedRatings]
        return max(float(int(iso[0] if isinstance(iso, tuple) else iso)), 0)
    return 0.0


def with_only_orientation(metadata: Metadata) -> Metadata:
    exif = Image.Exif()
    orientation = orientation_of(metadata)
    exif[Base.Orientation] = orientation
    return replace(metadata, exif=None if orientation == 1 else exif.tobytes())


def turned(stack: Stack, orientation: int, wanted: int = 1) -> Stack:
    """The stack as a file with the `wanted` orientation would store it."""
    back = OPPOSITE_TURNS.get(wanted, wanted)

    def turn(values: Array) -> Array:
        for transpose, down, across in (TURNS[orientation], TURNS[back]):
            values = (values.swapaxes(1, 2) if transpose else values)[:, ::down, ::across]
        return values

    if orientation == wanted:
        return stack
    alpha = None if stack.alpha is None else turn(stack.alpha)
    mask = None if stack.mask is None else turn(stack.mask)
    return replace(stack, pixels=turn(stack.pixels), alpha=alpha, mask=mask)


def turned_source(source: Source, metadata: Metadata) -> Source:
    """The source with other metadata, and its pixels turned to the orientation that those state."""
    current = orientation_of(source.metadata)
    wanted = orientation_of(metadata)
    if current == wanted:
        return source.with_(metadata)
    return Source.holding(turned(source.whole(), current, wanted), metadata, source.spec)


def upright(source: Source) -> Source:
    """The pixels as a viewer shows them, without the EXIF and XMP that would turn them again."""
    dpi = source.metadata.dpi
    is_transposed, _, _ = TURNS[orientation_of(source.metadata)]
    if dpi and is_transposed:
        dpi = dpi[1], dpi[0]
    return turned_source(source, replace(source.metadata, exif=None, xmp=None, dpi=dpi))
