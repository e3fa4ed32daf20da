"""A DNG's tags as numbers, and the areas of the sensor that they name."""

from collections.abc import Mapping
from enum import IntEnum
from fractions import Fraction

import numpy as np
from numpy.typing import ArrayLike

from imgpca.arrays import Array, Floats, Mask
from imgpca.io.directories import LONG, Directory, Field
from imgpca.io.tiff_tags import CFA, SHORT

BYTE = 1
RATIONAL = 5
UNDEFINED = 7
SIGNED_RATIONAL = 10
DTYPES = {BYTE: "u1", SHORT: "<u2", LONG: "<u4", RATIONAL: "<u4", UNDEFINED: "u1", 8: "<i2"}
DTYPES |= {9: "<i4", SIGNED_RATIONAL: "<i4", 11: "<f4", 12: "<f8"}
MAX_DENOMINATOR = 10**6
# Parts of a header.
BORDER = "border"  # the values outside the active area
BYTE_ORDER = "byte order"  # "<" or ">"; the numbers inside untyped tags, such as gain maps, have it
ORIGINAL = "original"  # the maker's file that a converter has embedded


class Tag(IntEnum):
    SUBFILE_TYPE = 254
    WIDTH = 256
    HEIGHT = 257
    BITS = 258
    COMPRESSION = 259
    PHOTOMETRIC = 262
    MAKE = 271
    MODEL = 272
    STRIP_OFFSETS = 273
    ORIENTATION = 274
    SAMPLES = 277
    ROWS_PER_STRIP = 278
    STRIP_BYTES = 279
    PLANAR = 284
    TILE_WIDTH = 322
    TILE_HEIGHT = 323
    TILE_OFFSETS = 324
    TILE_BYTES = 325
    SUB_IFDS = 330
    SUBSAMPLING = 530
    CFA_SHAPE = 33421
    CFA_PATTERN = 33422
    HISTORY = 37395
    MAKER_NOTE = 37500
    COLOUR_SPACE = 40961
    VERSION = 50706
    BACKWARD_VERSION = 50707
    UNIQUE_MODEL = 50708
    CFA_COLOURS = 50710
    CFA_LAYOUT = 50711
    LINEARISATION = 50712
    BLACK_SHAPE = 50713
    BLACK = 50714
    BLACK_BY_COLUMN = 50715
    BLACK_BY_ROW = 50716
    WHITE = 50717
    SCALE = 50718
    CROP_ORIGIN = 50719
    CROP_SIZE = 50720
    COLOUR_MATRIX = 50721
    NEUTRAL = 50728
    EXPOSURE = 50730
    PRIVATE_DATA = 50740
    ILLUMINANT = 50778
    ORIGINAL = 50828
    ACTIVE_AREA = 50829
    OPCODES_1 = 51008
    OPCODES_2 = 51009
    OPCODES_3 = 51022
    NOISE_PROFILE = 51041


def numbers(tags: Directory, code: int, default: ArrayLike = ()) -> Floats:
    """A fraction over zero, which cameras write for what they do not know, is 0."""
    field = tags.get(code)
    if not isinstance(field, Field) or not field.value:
        return np.array(default, float, ndmin=1)
    values = np.frombuffer(field.value, DTYPES[field.type]).astype(float)
    if field.type in (RATIONAL, SIGNED_RATIONAL):
        numerators, denominators = values.reshape(-1, 2).T
        values = np.divide(
            numerators, denominators, out=np.zeros_like(numerators), where=denominators != 0
        )
    return values


def integers(tags: Directory, code: int, default: ArrayLike = ()) -> list[int]:
    return [round(number) for number in numbers(tags, code, default)]


def field_of(kind: int, values: ArrayLike) -> Field:
    if kind in (RATIONAL, SIGNED_RATIONAL):
        fractions = (Fraction(float(value)) for value in np.ravel(values))
        values = [
            fraction.limit_denominator(MAX_DENOMINATOR).as_integer_ratio() for fraction in fractions
        ]
    return Field(kind, np.array(values, DTYPES[kind]).tobytes())


def fields_of(kind: int, values: Mapping[Tag, ArrayLike]) -> Directory:
    return {code: field_of(kind, value) for code, value in values.items()}


def bytes_of(tags: Directory, code: int) -> bytes:
    field = tags.get(code)
    return field.value if isinstance(field, Field) else b""


def history_of(tags: Directory) -> tuple[str, ...]:
    text = bytes_of(tags, Tag.HISTORY).rstrip(b"\0").decode(errors="replace")
    return tuple(text.splitlines())


def stored_shape(tags: Directory) -> tuple[int, ...]:
    """The height, width and samples of all that the sensor gave."""
    return tuple(integers(tags, code, 1)[0] for code in (Tag.HEIGHT, Tag.WIDTH, Tag.SAMPLES))


def active_area(tags: Directory) -> tuple[slice, slice]:
    """The rows and columns that saw light. The pattern and the crop count from their corner."""
    height, width, _ = stored_shape(tags)
    top, left, bottom, right = integers(tags, Tag.ACTIVE_AREA, (0, 0, height, width))
    return slice(top, min(bottom, height)), slice(left, min(right, width))


def border_mask(tags: Directory) -> Mask:
    mask = np.ones(stored_shape(tags)[:2], bool)
    mask[active_area(tags)] = False
    return mask


def pack_border(values: Array) -> bytes:
    """All low bytes and then all high ones, which deflates better."""
    return values.astype("<u2").view("u1").reshape(-1, 2).T.tobytes()


def unpack_border(packed: bytes) -> Array:
    return np.frombuffer(packed, "u1").reshape(2, -1).T.copy().view("<u2")


def period_of(tags: Directory) -> int:
    """The side of the smallest square in which the colour filters repeat; 1 without any."""
    is_mosaic = integers(tags, Tag.PHOTOMETRIC) == [CFA]
    return int(np.lcm.reduce(integers(tags, Tag.CFA_SHAPE, 2))) if is_mosaic else 1
