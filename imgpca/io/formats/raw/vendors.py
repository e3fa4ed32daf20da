"""What a maker's own raw file says, as the tags of a DNG."""

import re
import struct
from contextlib import suppress
from typing import Any

import numpy as np

from imgpca.arrays import Array
from imgpca.errors import InputError
from imgpca.image.picture import EXIF_PREFIX
from imgpca.io.datasets import require_bytes
from imgpca.io.directories import LONG, Directory, Field
from imgpca.io.exif import EXIF_ERRORS, exif_directory
from imgpca.io.formats.raw.tags import (
    BYTE,
    RATIONAL,
    SIGNED_RATIONAL,
    UNDEFINED,
    Tag,
    bytes_of,
    field_of,
    integers,
)
from imgpca.io.formats.tiff.metadata import CIRCUMSTANCES, CREDITS, DIRECTORIES
from imgpca.io.tiff_tags import ASCII, CFA, DESCRIPTION, EXIF_IFD, GPS_IFD, LINEAR_RAW, SHORT, XMP

Stated = dict[int, tuple[int, Any]]  # for the code of each tag, its type and its numbers

EXIF_CODES = (DESCRIPTION, Tag.ORIENTATION, *CREDITS, *CIRCUMSTANCES, *DIRECTORIES)
ORIENTATIONS = (1, 2, 4, 3, 5, 8, 6, 7)  # for each of LibRaw's flips
D65 = 21  # as an illuminant
MIN_CROP = 0.9  # of each side
RW2 = b"IIU\0"  # Panasonic's signature, and two of its tags
RW2_FORMAT = 45
RW2_OFFSET = 280
MRW = b"\0MRM"  # Minolta's
CELLS = ((2, 2), (4, 2), (8, 2), (6, 6))  # the patterns that LibRaw reads from a DNG
FILTERS = b"RGBCMY"  # by DNG's codes
XYZ_TO_SRGB = np.array(
    [[3.2406, -1.5372, -0.4986], [-0.9689, 1.8758, 0.0415], [0.0557, -0.204, 1.057]]
)
HEAD_BYTES = 2**20  # in which a file has its metadata

HOT_SHARE = 1e-5  # of the values, which may be hot pixels above the level that clips
PILE_SHARE = 2e-4  # of the values, which make a pile
PILE_WIDTH = 0.005  # relative to its level
MIN_PILE_LEVEL = 0.75  # relative to the nominal white


def refusal(kind: str) -> InputError:
    return InputError(f"{kind} is not read; develop it to a 16-bit TIFF, and give that")


def saturation_of(values: Array, white: int) -> int:
    """Where the sensor clips, which is often short of the nominal `white`: values pile up there."""
    from_the_top = np.cumsum(np.bincount(values.ravel())[::-1])
    hot_count = max(HOT_SHARE * values.size, 4)
    pile_count = hot_count * PILE_SHARE / HOT_SHARE
    largest = len(from_the_top) - 1
    top, pile = largest - np.searchsorted(from_the_top, [hot_count, pile_count])
    is_piled = pile >= (1 - PILE_WIDTH) * top and MIN_PILE_LEVEL * white < pile < white
    return int(pile) if is_piled else white


def as_dng_tags(raw: Any, data: bytes) -> Directory:
    """From LibRaw's view of the file, and the EXIF data in its bytes."""
    sizes = raw.sizes
    colours = raw.num_colors
    top = sizes.top_margin
    left = sizes.left_margin
    height = sizes.height
    width = sizes.width
    if raw.raw_pattern is None:
        raise refusal("a raw file without a mosaic, such as a small raw,")
    # LibRaw counts the sides of a sensor with diagonal rows as they are once it is turned.
    if raw.raw_image_visible.shape != (height, width):
        raise refusal("a sensor with diagonal rows")
    cell = _cell_of(raw) if colours > 1 else np.zeros((1, 1), int)
    if data.startswith(RW2):
        _require_whole_rw2(data, sizes.raw_height * sizes.raw_width)
    tags = _exif_tags(data)
    name = b" ".join(bytes_of(tags, code).strip(b"\0 ") for code in (Tag.MAKE, Tag.MODEL))
    tags[Tag.UNIQUE_MODEL] = Field(ASCII, _unique_model(name) + b"\0")
    stated: Stated = {
        Tag.VERSION: (BYTE, (1, 4, 0, 0)),
        Tag.BACKWARD_VERSION: (BYTE, (1, 1, 0, 0)),
        Tag.HEIGHT: (LONG, sizes.raw_height),
        Tag.WIDTH: (LONG, sizes.raw_width),
        Tag.SAMPLES: (SHORT, 1),
        Tag.PHOTOMETRIC: (SHORT, CFA if colours > 1 else LINEAR_RAW),
        Tag.ORIENTATION: (SHORT, ORIENTATIONS[sizes.flip]),
        Tag.ACTIVE_AREA: (LONG, (top, left, top + height, left + width)),
        Tag.SCALE: (RATIONAL, (sizes.pixel_aspect, 1)),
        Tag.BLACK_SHAPE: (SHORT, cell.shape),
        Tag.BLACK: (LONG, np.take(raw.black_level_per_channel, cell)),
        Tag.WHITE: (LONG, saturation_of(raw.raw_image_visible, raw.white_level)),
    }
    stated |= _crop_tags(sizes)
    if colours > 1:
        stated |= _colour_tags(raw, cell)
    return tags | {code: field_of(kind, values) for code, (kind, values) in stated.items()}


def _crop_tags(sizes: Any) -> Stated:
    """None for a small crop. That is an aspect ratio set in the camera, which is only a hint."""
    x = sizes.crop_left_margin - sizes.left_margin
    y = sizes.crop_top_margin - sizes.top_margin
    sides = (x, sizes.crop_width, sizes.width), (y, sizes.crop_height, sizes.height)
    for start, cropped, whole in sides:
        if start < 0 or not MIN_CROP * whole < cropped <= whole - start:
            return {}
    return {
        Tag.CROP_ORIGIN: (LONG, (x, y)),
        Tag.CROP_SIZE: (LONG, (sizes.crop_width, sizes.crop_height)),
    }


def _cell_of(raw: Any) -> Array:
    """LibRaw's colour index for each place in the smallest pattern of filters that repeats."""
    top = raw.sizes.top_margin
    left = raw.sizes.left_margin
    side = 48  # a multiple of every period
    colours = [raw.raw_color(top + y, left + x) for y, x in np.ndindex(side, side)]
    square = np.reshape(colours, (side, side))
    for rows, columns in CELLS:
        cell = square[:rows, :columns]
        if np.array_equal(np.tile(cell, (side // rows, side // columns)), square):
            return cell
    raise refusal("a pattern of filters that is larger than X-Trans")


def _colour_tags(raw: Any, cell: Array) -> Stated:
    colours = raw.num_colors
    gains = np.array(raw.camera_whitebalance[:colours])
    if not gains.min() > 0:
        gains = np.array(raw.daylight_whitebalance[:colours])
    stated: Stated = {
        Tag.CFA_SHAPE: (SHORT, cell.shape),
        Tag.COLOUR_MATRIX: (SIGNED_RATIONAL, _colour_matrix(raw)),
        Tag.ILLUMINANT: (SHORT, D65),
        Tag.NEUTRAL: (RATIONAL, gains[1] / gains),
    }
    # DNG has no code for Sony's emerald, which is nearest to cyan.
    filters = [FILTERS.index(letter) for letter in raw.color_desc.replace(b"E", b"C")]
    stated[Tag.CFA_PATTERN] = BYTE, np.take(filters, cell)
    if colours == 4:
        stated[Tag.CFA_COLOURS] = BYTE, filters
    return stated


def lacks_colours(raw: Any) -> bool:
    """Whether neither LibRaw nor the file has a matrix for a colour camera."""
    return raw.num_colors > 1 and not raw.rgb_xyz_matrix.any() and not raw.color_matrix.any()


def _colour_matrix(raw: Any) -> Array:
    """From XYZ to the camera's colours: LibRaw's, or the file's, or as if they were sRGB."""
    colours = raw.num_colors
    if raw.rgb_xyz_matrix.any():
        return np.asarray(raw.rgb_xyz_matrix[:colours])
    to_srgb = raw.color_matrix[:, :colours] if raw.color_matrix.any() else np.eye(3, colours)
    gains = np.array(raw.daylight_whitebalance[:colours])
    return np.asarray(np.linalg.pinv(to_srgb) @ XYZ_TO_SRGB / gains[:, None])


def _require_whole_rw2(data: bytes, pixels: int) -> None:
    """LibRaw decodes past the end of one. Before format 8, a pixel takes over nine bits."""
    tags = first_directory(data)
    if integers(tags, RW2_FORMAT, 0)[0] < 8:
        require_bytes(len(data), integers(tags, RW2_OFFSET, 0)[0] + pixels * 9 // 8)


def _unique_model(name: bytes) -> bytes:
    """Such as "NIKON D70" for the make and model "NIKON CORPORATION NIKON D70"."""
    return re.sub(rb"^(\w+) .*?\b(?=\1)", b"", name).strip() or b"unknown"


def first_directory(data: bytes) -> Directory:
    """Of data that is laid out as a TIFF is; empty for any other."""
    with suppress(*EXIF_ERRORS):
        return exif_directory(data)
    return {}


def _exif_tags(data: bytes) -> Directory:
    """The tags that any format can hold, with the maker note as a DNG holds it."""
    head = data[:HEAD_BYTES]
    block = data
    if data.startswith((b"FUJIFILM", RW2)) and EXIF_PREFIX in head:  # in the preview
        block = head[head.index(EXIF_PREFIX) + len(EXIF_PREFIX) :]
    if data.startswith(MRW) and b"\0TTW" in head:  # a block with a TIFF, after its size
        block = head[head.index(b"\0TTW") + 8 :]
    if data[4:8] == b"ftyp":  # CR3 has a small TIFF for each directory
        block, exif, maker, gps = (_box(head, b"CMT%d" % number) for number in (1, 2, 3, 4))
        note = {Tag.MAKER_NOTE: Field(UNDEFINED, maker[8:], 8)} if maker else {}
        inner = {EXIF_IFD: first_directory(exif) | note, GPS_IFD: first_directory(gps)}
        found = first_directory(block) | inner
    else:
        found = first_directory(block)
    tags = {code: found[code] for code in (*EXIF_CODES, XMP) if found.get(code)}
    tags.setdefault(Tag.MAKE, Field(ASCII, b"unknown\0"))  # LibRaw opens no file without one
    tags.setdefault(Tag.MODEL, Field(ASCII, b"unknown\0"))
    camera = tags.get(EXIF_IFD)
    maker_note = camera.pop(Tag.MAKER_NOTE, None) if isinstance(camera, dict) else None
    if isinstance(maker_note, Field):
        tags[Tag.PRIVATE_DATA] = as_private_data(maker_note, block[:2])
    return tags


def _box(data: bytes, name: bytes) -> bytes:
    start = data.find(name)
    if start < 4:
        return b""
    return data[start + 4 : start - 4 + int.from_bytes(data[start - 4 : start])]


def as_private_data(note: Field, byte_order: bytes) -> Field:
    """A maker note with its old place, from which its offsets count, as Adobe's DNGs keep it."""
    content = byte_order + struct.pack(">I", note.offset) + note.value
    start = b"Adobe\0MakN" + struct.pack(">I", len(content))
    return Field(BYTE, start + content + bytes(len(content) % 2))
