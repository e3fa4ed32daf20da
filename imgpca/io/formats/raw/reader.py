"""Read a raw file: its active area as pixels, and all else that a DNG needs as a header."""

import io
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import rawpy
import tifffile

from imgpca import limits
from imgpca.errors import InputError
from imgpca.image.mosaic import DNG_TAGS, PERSONAL_TAGS, SENSOR, Sensor, to_planes
from imgpca.image.picture import Header, Metadata, Picture
from imgpca.io.datasets import require_bytes
from imgpca.io.directories import LONG, Directory, Field, read_directory
from imgpca.io.exif import exif_bytes
from imgpca.io.formats.raw import masks, vendors
from imgpca.io.formats.raw.tags import (
    BORDER,
    BYTE_ORDER,
    ORIGINAL,
    Tag,
    active_area,
    border_mask,
    bytes_of,
    field_of,
    fields_of,
    history_of,
    integers,
    numbers,
    pack_border,
    period_of,
    stored_shape,
)
from imgpca.io.formats.tiff.metadata import MAKER_NOTE, drop_maker_note
from imgpca.io.opening import Request
from imgpca.io.tiff_tags import CFA, EXIF_IFD, LINEAR_RAW, SHORT, XMP
from imgpca.locations import Location, read_bytes

LOSSY_JPEG = 34892  # as a compression
JPEG_XL = 52546
FLOAT = 3  # as a sample format
PREVIEW = 1  # as a subfile type
INTERLEAVING = (50974, 50975, 52547)
MAX_PERIOD = 8
# Tags that the writer makes anew or that describe only the old coding, such as a preview's.
CODING = {*range(254, 268), 273, *range(277, 285), 296, 317, *range(322, 326), 330, 338, 339, 347}
CODING |= {513, 514, *range(529, 533), *range(50966, 50973), 50781, 51111, *INTERLEAVING}
LEFT_BEHIND = {50933: "further camera profiles"}  # tags that point into the old file
DNG_RANGE = range(Tag.VERSION, 52600)
PERSONAL = {50735, Tag.PRIVATE_DATA, 50827, 50973}  # with the serial number and the original's name
# Of the tags outside the DNG range, those that describe the raw image.
OF_RAW_IMAGE = {
    Tag.WIDTH,
    Tag.HEIGHT,
    Tag.SAMPLES,
    Tag.PHOTOMETRIC,
    Tag.MAKE,
    Tag.MODEL,
    Tag.CFA_SHAPE,
    Tag.CFA_PATTERN,
}
# The opcodes for bad pixels.
FIX_CONSTANT = 4
FIX_LIST = 5
OPCODE = struct.Struct(">4I")  # its kind, a version, flags, and the size of its parameters
OWN_FORMAT = "own file format, with any previews, lens corrections and further frames"
UNKNOWN_COLOURS = "true colours, as LibRaw does not know this camera and takes them for sRGB"


@contextmanager
def opened(data: bytes) -> Iterator[Any]:
    """LibRaw's view of a file, with its errors in a user's words."""
    try:
        with rawpy.imread(io.BytesIO(data)) as raw:
            yield raw
    except rawpy.LibRawFileUnsupportedError as error:
        raise InputError(
            "LibRaw does not know this file or its camera; upgrade rawpy, or convert it to DNG"
        ) from error
    except (rawpy.LibRawIOError, rawpy.LibRawDataError) as error:
        raise InputError(
            "LibRaw cannot decode this raw file; it is truncated or damaged, or its compression "
            "needs a newer rawpy"
        ) from error


def count_pixels(path: Path) -> int:
    with rawpy.imread(str(path)) as raw:
        return int(raw.sizes.raw_height * raw.sizes.raw_width)


def open_sections(location: Location, request: Request) -> list[Picture]:
    data = read_bytes(location)
    tags, carried, omitted = _dng_contents(data) or ({}, {}, [OWN_FORMAT])
    with opened(data) as raw:
        limits.check_pixels(raw.sizes.raw_height * raw.sizes.raw_width, request.max_pixels)
        values = np.atleast_3d(raw.raw_image.copy())
        if not tags and vendors.lacks_colours(raw):
            omitted.append(UNKNOWN_COLOURS)
        tags = tags or vendors.as_dng_tags(raw, data)
    height, width, samples = stored_shape(tags)
    if values.shape[:2] != (height, width) or values.shape[2] < samples:
        raise vendors.refusal("this camera's layout of values")
    values = values[..., :samples]
    period = period_of(tags)
    pixels = values[active_area(tags)]
    if min(pixels.shape[:2]) < 2 * period:
        raise ValueError("its active area is empty")
    pixels = to_planes(pixels[..., 0], period) if period > 1 else np.ascontiguousarray(pixels)

    white = vendors.saturation_of(pixels, min(integers(tags, Tag.WHITE)))
    sensor = _sensor_of(tags, white, largest=int(pixels.max()))
    nodata = _drop_linearisation(tags, omitted)
    exif = _take_exif(tags, data, omitted)
    xmp = bytes_of(tags, XMP) or None
    tags.pop(XMP, None)
    personal = _take_personal(tags)
    parts = {
        SENSOR: sensor.to_bytes(),
        DNG_TAGS: exif_bytes(tags),
        PERSONAL_TAGS: exif_bytes(personal),
        BORDER: pack_border(values[border_mask(tags)]),
        BYTE_ORDER: b">" if data.startswith(b"MM") else b"<",
        **carried,
    }
    metadata = Metadata(
        format="DNG",
        max_value=white,
        exif=exif,
        xmp=xmp,
        header=Header("YXC", pixels.shape, parts),
        history=history_of(personal),
        omitted=tuple(omitted),
    )
    return [Picture(pixels, "YXC", False, nodata, samples == 3, metadata)]


def _sensor_of(tags: Directory, white: int, largest: int) -> Sensor:
    """LibRaw scales a picture by its largest value if that is near white, so that one must stay."""
    blacks = _blacks(tags)
    black = min(blacks)
    is_near_white = vendors.MIN_PILE_LEVEL * (white - black) < largest - black < white - black
    return Sensor(period_of(tags), blacks, largest if is_near_white else white)


def _take_personal(tags: Directory) -> Directory:
    """Move out the tags that do not bear on the picture."""
    codes = {code for code in tags if code in PERSONAL or code not in DNG_RANGE} - OF_RAW_IMAGE
    return {code: tags.pop(code) for code in codes}


def _dng_contents(data: bytes) -> tuple[Directory, dict[str, bytes], list[str]] | None:
    """The tags of a DNG's first and raw directories as one, its other parts, and what is left out.

    None for another kind of file. Any that is a TIFF must be whole, which LibRaw does not check.
    """
    if data[:4] not in (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"):
        return None
    with tifffile.TiffFile(io.BytesIO(data)) as tiff:
        first = tiff.pages.first
        pages: list[Any] = [first, *(first.pages or ())]
        raw_pages = [
            page for page in pages if page.photometric in (CFA, LINEAR_RAW) and not page.subfiletype
        ]
        for page in raw_pages:
            ends = map(sum, zip(page.dataoffsets, page.databytecounts, strict=False))
            require_bytes(len(data), max(ends, default=0))
        if Tag.VERSION not in first.tags:
            return None
        if not raw_pages:
            raise EOFError("its raw image is missing")
        raw = raw_pages[0]
        tags = Directory()
        for page in (first, raw):
            codes = frozenset(page.tags.keys()) - CODING - {*LEFT_BEHIND, Tag.ORIGINAL}
            file = io.BytesIO(data)
            tags |= read_directory(file, page.offset, tiff.byteorder, tiff.is_bigtiff, codes)
        omitted = [name for code, name in LEFT_BEHIND.items() if code in first.tags]
        pages += tiff.pages[1:]
        if any(
            page is not raw and page.subfiletype not in (PREVIEW, *masks.KINDS) for page in pages
        ):
            omitted.append("further images, such as other frames")
        mask_pages = [page for page in pages if page.subfiletype in masks.KINDS]
        carried = masks.mask_parts(data, tiff, mask_pages)
        if Tag.ORIGINAL in first.tags:  # apart, since it may be larger than a directory can be
            carried[ORIGINAL] = first.tags[Tag.ORIGINAL].value
        _require_supported(raw, tags)
    tags |= fields_of(LONG, {Tag.HEIGHT: raw.imagelength, Tag.WIDTH: raw.imagewidth})
    tags |= fields_of(SHORT, {Tag.SAMPLES: raw.samplesperpixel, Tag.PHOTOMETRIC: raw.photometric})
    # The default follows the bits in a sample, and 16 are written.
    tags.setdefault(Tag.WHITE, field_of(LONG, [2**raw.bitspersample - 1] * raw.samplesperpixel))
    return tags, carried, omitted


def _require_supported(page: Any, tags: Directory) -> None:
    if page.sampleformat == FLOAT or page.bitspersample > 16:
        raise vendors.refusal("a DNG of floating-point values")
    if page.compression in (LOSSY_JPEG, JPEG_XL):
        raise vendors.refusal("a DNG with lossy JPEG or JPEG XL")
    if any(np.max(page.tags.valueof(code, 1)) > 1 for code in INTERLEAVING):
        raise vendors.refusal("a DNG with interleaved rows")
    is_rectangular = integers(tags, Tag.CFA_LAYOUT, 1) == [1]
    period = np.lcm.reduce(integers(tags, Tag.CFA_SHAPE, 1))
    usual_samples = (1,) if page.photometric == CFA else (1, 3)
    if not is_rectangular or period > MAX_PERIOD or page.samplesperpixel not in usual_samples:
        raise vendors.refusal("this sensor's layout")


def _blacks(tags: Directory) -> list[float]:
    """The black level of each plane, as a mean over the sensor."""
    period = period_of(tags)
    samples = stored_shape(tags)[2]
    rows, columns = integers(tags, Tag.BLACK_SHAPE, (1, 1))
    levels = np.resize(numbers(tags, Tag.BLACK, 0), (rows, columns, samples))
    cells = np.tile(levels, (period, period, 1)).reshape(rows, period, columns, period, samples)
    shift = sum(numbers(tags, code, 0).mean() for code in (Tag.BLACK_BY_ROW, Tag.BLACK_BY_COLUMN))
    blacks: list[float] = (cells.mean(axis=(0, 2)).ravel() + shift).tolist()
    return blacks


def _drop_linearisation(tags: Directory, omitted: list[str]) -> int | None:
    """LibRaw has applied the table. Returns the value that marks bad pixels, if one does."""
    table = integers(tags, Tag.LINEARISATION)
    opcodes = bytes_of(tags, Tag.OPCODES_1)
    tags.pop(Tag.LINEARISATION, None)
    marker = None
    kinds = set()
    position = 4  # after the count of opcodes
    while position + OPCODE.size <= len(opcodes):
        kind, _, _, size = OPCODE.unpack_from(opcodes, position)
        position += OPCODE.size
        if kind == FIX_CONSTANT:
            marker = int.from_bytes(opcodes[position : position + 4])
        position += size
        kinds.add(kind)
    moves_marker = table and marker is not None and table[marker : marker + 1] != [marker]
    if table and (moves_marker or kinds - {FIX_CONSTANT, FIX_LIST}):
        del tags[Tag.OPCODES_1]
        omitted.append("corrections that come before its linearisation table")
        return None
    return marker


def _take_exif(tags: Directory, data: bytes, omitted: list[str]) -> bytes:
    """Move the EXIF data out of the tags. The make and the model are in both."""
    exif = {code: tags.pop(code) for code in vendors.EXIF_CODES if code in tags}
    tags |= {code: exif[code] for code in (Tag.MAKE, Tag.MODEL) if code in exif}
    camera = exif.get(EXIF_IFD)
    note = camera.get(Tag.MAKER_NOTE) if isinstance(camera, dict) else None
    if drop_maker_note(exif) and isinstance(note, Field):
        if Tag.PRIVATE_DATA in tags:
            omitted.append(MAKER_NOTE)
        else:
            tags[Tag.PRIVATE_DATA] = vendors.as_private_data(note, data[:2])
    return exif_bytes(exif)
