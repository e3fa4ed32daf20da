"""Which tags are carried from one TIFF to the next, and what they mean."""

import re
import struct
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from imgpca.image.picture import Metadata, TiffTag, valid_dpi
from imgpca.io.directories import SIZES, Directory, Field, read_directory

# The codes of tags.
SUBFILE_TYPE = 254
PHOTOMETRIC = 262
DOCUMENT_NAME = 269
DESCRIPTION = 270
MAKE = 271
MODEL = 272
ORIENTATION = 274
X_RESOLUTION = 282
Y_RESOLUTION = 283
PAGE_NAME = 285
RESOLUTION_UNIT = 296
PAGE_NUMBER = 297
SOFTWARE = 305
DATE = 306
ARTIST = 315
COMPUTER = 316
COLOUR_MAP = 320
SUB_IFDS = 330
BLACK_AND_WHITE = 532
XMP = 700
COPYRIGHT = 33432
PIXEL_SCALE = 33550
IPTC = 33723
TIE_POINTS = 33922
TRANSFORMATION = 34264
PHOTOSHOP = 34377
EXIF_IFD = 34665
ICC_PROFILE = 34675
GPS_IFD = 34853
HISTORY = 37395
GDAL_METADATA = 42112
NODATA = 42113
DNG_VERSION = 50706
IMAGEJ_COUNTS = 50838
IMAGEJ_CONTENT = 50839
RATIONAL_POLYNOMIALS = 50844
FIRST_PRIVATE = 32768

# Types of values.
ASCII = 2
SHORT = 3

# The photometric interpretations of raw values.
CFA = 32803
LINEAR_RAW = 34892

RESOLUTION = (X_RESOLUTION, Y_RESOLUTION, RESOLUTION_UNIT)
GEO_KEYS = (34735, 34736, 34737)  # their directory, and their numbers and texts
GEO = (PIXEL_SCALE, TIE_POINTS, TRANSFORMATION, *GEO_KEYS, GDAL_METADATA, RATIONAL_POLYNOMIALS)
IMAGEJ = (IMAGEJ_COUNTS, IMAGEJ_CONTENT)
CAPTIONS = (DOCUMENT_NAME, PAGE_NAME, SOFTWARE, DATE, COMPUTER, IPTC, PHOTOSHOP)
# Position, page number, transfer function, white point, primaries, inks, YCbCr coding.
RENDERING = (286, 287, PAGE_NUMBER, 301, 318, 319, 332, 333, 334, 529, BLACK_AND_WHITE)
# Of the standard's tags. Its others point into the old file, or describe its coding.
KEPT = frozenset(
    (SUBFILE_TYPE, DESCRIPTION, COLOUR_MAP, *RESOLUTION, *GEO, *IMAGEJ, *CAPTIONS, *RENDERING)
)
# The other tags of a section's first page hold for its later pages too.
OF_ONE_PAGE = frozenset((DESCRIPTION, PAGE_NUMBER, *IMAGEJ, *CAPTIONS))
CODING = (32995, 32996, 32997, 32998, 50674)  # SGI's kinds of samples and depths, and LERC's
# Private tags that are read in another way, or that only describe the coding.
UNDERSTOOD = frozenset((ICC_PROFILE, NODATA, HISTORY, EXIF_IFD, GPS_IFD, COPYRIGHT, *CODING))
# Makers' tags that would be false in another file. Most hold offsets into their own.
BOUND_TO_FILE = frozenset(
    (
        *(33424, 33858, 34263, 34954, 37680, 40965, 50740),  # further directories
        33560,  # Olympus SIS
        *range(33628, 33632),  # MetaMorph STK
        *(34361, 34362, 34363, 34386),  # FluoView
        34412,  # Zeiss LSM
        *(EXIF_IFD - 1, GPS_IFD - 1),  # which the writer needs as stand-ins
        37706,  # TVIPS
        37724,  # Photoshop's layers, which it would show in place of the new pixels
        43314,  # NIH Image
        *range(65420, 65460),  # Hamamatsu NDPI
    )
)
PORTABLE_TYPES = range(1, 13)  # the others are directories, or are only for BigTIFF
BYTE_TYPES = (1, 7)
PIXEL_SIZE_TAGS = (34118, 34680, 34682)  # of Zeiss's and FEI's electron microscopes
CONTROL_CHARACTERS = re.compile(rb"[\x01-\x08\x0e-\x1f]")

PRIVATE_TAGS = "private tags"
PER_INCH = {2: 1.0, 3: 2.54}  # for each resolution unit
COLOUR_SPACES = {6: "YCbCr", 8: "Lab", 9: "Lab", 10: "Lab"}
CLASS_ITEM = re.compile(rb'"LAYER_TYPE"[^<>]*>thematic<|name="flag_(values|masks)"')
IMAGEJ_ORIGIN = re.compile(rb"^([xy])origin=(-?\d+\.?\d*(?:[eE]-?\d+)?)$", re.MULTILINE)
OME_FILE = re.compile(rb"<((?:\w+:)?UUID)\b[^<>]*>\s*([^<>\s]*)\s*</\1>")
OME_OWN_ID = re.compile(rb"(<(?:\w+:)?OME\b[^<>]*?)\sUUID=[\"']([^\"']*)[\"']")


def raw_tag(tag: Any, page: int = 0) -> TiffTag:
    """A tag of tifffile's, whose bytes are read again since it converts some values."""
    from tifffile import TIFF

    handle = tag.parent.filehandle
    order = tag.parent.byteorder
    handle.seek(tag.valueoffset)
    width = struct.calcsize("<" + TIFF.DATA_FORMATS[tag.dtype][-1])
    items = np.frombuffer(handle.read(tag.valuebytecount), f"{order}u{width}")
    value = items.astype(f"<u{width}").tobytes()
    value = value.rstrip(b"\0") if tag.dtype == ASCII else value
    return TiffTag(page, tag.code, int(tag.dtype), value)


def is_makers(code: int) -> bool:
    """Whether a tag is neither the standard's, nor one that is read here."""
    return code > XMP and code not in KEPT and code not in UNDERSTOOD


def is_of_one_page(code: int) -> bool:
    return code in OF_ONE_PAGE or is_makers(code)


def portable_tag(tag: Any, page: int) -> TiffTag | None:
    """A maker's tag, if it means the same in a new little-endian file."""
    if tag.code in BOUND_TO_FILE or tag.dtype not in PORTABLE_TYPES:
        return None
    copy = raw_tag(tag, page)
    is_binary = tag.dtype in BYTE_TYPES and CONTROL_CHARACTERS.search(copy.value)
    return None if is_binary and tag.parent.byteorder == ">" else copy


def states_spacing(tags: Iterable[TiffTag]) -> bool:
    """Whether these tags are of a kind that a spacing is read from."""
    values = first_values(tags)
    is_described = dialect_of(values.get(DESCRIPTION, b"")) in ("ImageJ", "OME")
    return is_described or any(code in values for code in PIXEL_SIZE_TAGS)


class RawSigns(NamedTuple):
    """What tells a camera's raw file from a plain TIFF."""

    has_raw_image: bool
    is_dng: bool
    names_camera: bool


def raw_signs(file: BinaryIO) -> RawSigns:
    """From the first directory and those below it. A damaged file shows what could be read."""
    first = Directory()
    photometrics = set()
    with suppress(ValueError, OverflowError, OSError, struct.error):
        mark, version, start = struct.unpack("2s2s4s", file.read(8))
        order = "<" if mark == b"II" else ">"
        big = b"+" in version
        if big:
            offsets = list(struct.unpack(order + "Q", file.read(8)))
        else:
            offsets = list(struct.unpack(order + "I", start))
        codes = frozenset((PHOTOMETRIC, MAKE, SUB_IFDS, DNG_VERSION))
        first = read_directory(file, offsets[0], order, big, codes)
        below = first.get(SUB_IFDS)
        if isinstance(below, Field):
            offsets += np.frombuffer(below.value, f"<u{SIZES[below.type].item}")[:8].tolist()
        for offset in offsets:
            field = read_directory(file, offset, order, big, codes).get(PHOTOMETRIC)
            if isinstance(field, Field):
                photometrics.add(int.from_bytes(field.value, "little"))
    return RawSigns(bool(photometrics & {CFA, LINEAR_RAW}), DNG_VERSION in first, MAKE in first)


def first_values(tags: Iterable[TiffTag]) -> dict[int, bytes]:
    """The values of the first page's tags, by their codes."""
    return {tag.code: tag.value for tag in reversed(list(tags)) if tag.page == 0}


def resolution_of(values: dict[int, bytes]) -> tuple[tuple[Any, Any], int] | None:
    """Pixels for each unit as two fractions, and the unit, which is 1 for none."""
    stored = [values.get(code, b"") for code in (X_RESOLUTION, Y_RESOLUTION)]
    if any(len(value) != 8 for value in stored):
        return None
    across, down = (struct.unpack("<2I", value) for value in stored)
    if 0 in (*across, *down):
        return None
    unit = int.from_bytes(values.get(RESOLUTION_UNIT, b"\2"), "little")
    return (across, down), unit if unit in PER_INCH else 1


def dpi_of(values: dict[int, bytes]) -> tuple[float, float] | None:
    fractions, unit = resolution_of(values) or ((), 1)
    if unit not in PER_INCH:
        return None
    return valid_dpi(
        *(PER_INCH[unit] * numerator / denominator for numerator, denominator in fractions)
    )


def dialect_of(description: bytes) -> str | None:
    """The convention by which a description says what the pages are."""
    if description.startswith((b"ImageJ=", b"SCIFIO=")):
        return "ImageJ"
    if description.rstrip().endswith(b"OME>"):
        return "OME"
    return "shape" if description.startswith(b"{") and b'"shape":' in description else None


def standing_alone(ome: bytes) -> bytes:
    """OME-XML without the name and the id of its file, by which Fiji would open the source.

    One that names several files stays as it is, since the others refer to it by both.
    """
    if len({found[2] for found in OME_FILE.finditer(ome)}) > 1:
        return ome
    return OME_OWN_ID.sub(rb"\1", OME_FILE.sub(b"", ome))


def declares_classes(tags: Iterable[TiffTag]) -> bool:
    """Whether GDAL's items call the values thematic, or have CF's flags from a netCDF file."""
    return bool(CLASS_ITEM.search(first_values(tags).get(GDAL_METADATA, b"")))


def for_crop(tags: Iterable[TiffTag], left: int, top: int) -> tuple[TiffTag, ...]:
    """The tags of a crop with this corner: its pixels stay in their places on the map."""
    kept = []
    for tag in tags:
        numbers = np.frombuffer(tag.value[: len(tag.value) // 8 * 8], "<f8").copy()
        if tag.code == TIE_POINTS and not len(numbers) % 6:
            points = numbers.reshape(-1, 6)
            points[:, :2] -= left, top
            tag = tag._replace(value=points.tobytes())
        elif tag.code == TRANSFORMATION and len(numbers) == 16:
            matrix = numbers.reshape(4, 4)
            matrix[:, 3] += matrix[:, :2] @ (left, top)
            tag = tag._replace(value=matrix.tobytes())
        elif tag.code == RATIONAL_POLYNOMIALS and len(numbers) > 3:
            numbers[2:4] -= top, left
            tag = tag._replace(value=numbers.tobytes())
        elif tag.code == DESCRIPTION and dialect_of(tag.value) == "ImageJ":
            tag = tag._replace(value=_with_origin_moved(tag.value, left, top))
        kept.append(tag)
    return tuple(kept)


def _with_origin_moved(description: bytes, left: int, top: int) -> bytes:
    """ImageJ counts the origin of its coordinates in pixels."""

    def moved(line: re.Match[bytes]) -> bytes:
        shift = left if line[1] == b"x" else top
        return b"%sorigin=%r" % (line[1], float(line[2]) - shift)

    return IMAGEJ_ORIGIN.sub(moved, description)


def contents_of(metadata: Metadata, holds_spacing: bool) -> list[str]:
    """What the tags hold that another format would lose, in a user's words."""
    values = first_values(metadata.tiff_tags)
    names = ["georeferencing"] if any(code in values for code in GEO) else []
    dialect = dialect_of(values.get(DESCRIPTION, b""))
    if dialect in ("ImageJ", "OME"):
        lost = "metadata beside the spacing" if holds_spacing else "calibration"
        names.append(f"{dialect} {lost}")
    elif metadata.spacing and not holds_spacing:
        names.append("spacing")
    elif not dialect and values.get(DESCRIPTION):
        names.append("description")
    if any(map(is_makers, values)):
        names.append("maker's tags")
    others = {COLOUR_MAP: "lookup table", IPTC: "IPTC data"}
    return names + [name for code, name in others.items() if code in values]


def foreign_colour_space(metadata: Metadata) -> str | None:
    """The name of a colour space that other formats would show as if it were RGB."""
    return COLOUR_SPACES.get(metadata.tiff_layout.photometric) if metadata.tiff_layout else None


def are_scientific(metadata: Metadata) -> bool:
    """Whether a TIFF lies on a map, or has what ImageJ, OME or an instrument's maker adds."""
    if any(lost.startswith(PRIVATE_TAGS) for lost in metadata.omitted):
        return True
    for tag in metadata.tiff_tags:
        is_dialect = tag.value.startswith(b"ImageJ=") or b"<OME" in tag.value
        is_private = tag.code >= FIRST_PRIVATE and is_makers(tag.code)
        if is_private or tag.code in GEO + IMAGEJ or (tag.code == DESCRIPTION and is_dialect):
            return True
    return False
