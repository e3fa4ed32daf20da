"""The metadata that tifffile leaves to us: EXIF data, and the spacing that ImageJ and OME state.

EXIF data is some tags of a page, and two directories that tifffile will not write.
"""

import html
import io
import math
import re
import struct
from contextlib import suppress
from typing import Any, BinaryIO

import tifffile
from PIL import Image
from PIL.ExifTags import IFD
from PIL.TiffImagePlugin import ImageFileDirectory_v2

from imgpca.image.picture import Spacing, TiffLayout
from imgpca.io.exif import EXIF_ERRORS, TURNS, parse_exif
from imgpca.io.formats.tiff.layout import Pages
from imgpca.io.formats.tiff.series import OME_PIXELS, PageRun
from imgpca.io.tiff_tags import ASCII, EXIF_IFD, GPS_IFD, ORIENTATION

CREDITS = (271, 272, 315, 33432)  # make, model, artist, copyright
CIRCUMSTANCES = (305, 306)  # software and date, which alone make no EXIF data
DIRECTORIES = (EXIF_IFD, GPS_IFD)
LONG, LONG8 = 4, 16

Entry = tuple[int, int, int, Any, bool]  # one of tifffile's extratags
OME_STEPS = {"T": "TimeIncrement", **{axis: f"PhysicalSize{axis}" for axis in "ZYX"}}
# ImageJ's spellings of the units that OME has other names for.
OME_UNITS = {"um": "µm", "micron": "µm", "microns": "µm", "sec": "s", "msec": "ms", "inch": "in"}


def read_exif(tiff: Any, page: Any) -> tuple[bytes | None, list[str]]:
    """The data as other formats hold it, and what had to be omitted."""
    exif = Image.Exif()
    if (orientation := page.tags.valueof(ORIENTATION, 1)) in TURNS.keys() - {1}:
        exif[ORIENTATION] = int(orientation)
    bare = exif.tobytes() if exif else None
    if not any(code in page.tags for code in CREDITS + DIRECTORIES):
        return bare, []
    source = Image.Exif()
    source.bigtiff, source.endian = tiff.is_bigtiff, tiff.byteorder
    try:
        source.load_from_fp(tiff.filehandle, page.offset)
        exif.update({code: source[code] for code in CREDITS + CIRCUMSTANCES if code in source})
        exif.update(_directories(source))
        return exif.tobytes(), []
    except EXIF_ERRORS:
        return bare, ["damaged EXIF data"]


def _directories(exif: Image.Exif) -> dict[int, dict[int, Any]]:
    found = {code: dict(exif.get_ifd(code)) for code in DIRECTORIES if code in exif}
    if IFD.Interop in found.get(EXIF_IFD, {}):
        found[EXIF_IFD][IFD.Interop] = exif.get_ifd(IFD.Interop)
    return {code: entries for code, entries in found.items() if entries}


def page_entries(data: bytes, bigtiff: bool) -> list[Entry]:
    """The texts, and for each directory a stand-in whose code sorts to the same place."""
    exif = parse_exif(data)
    entries: list[Entry] = [
        (code, ASCII, 0, text.encode("latin-1", "replace"), True)  # as Pillow decoded it
        for code in (270, *CREDITS, *CIRCUMSTANCES)
        if isinstance(text := exif.get(code), str)
    ]
    kind = LONG8 if bigtiff else LONG
    return entries + [(code - 1, kind, 1, 0, True) for code in _directories(exif)]


def append_directories(file: BinaryIO, data_by_page: dict[int, bytes]) -> None:
    """Add the directories to a finished file, and turn their stand-ins into pointers."""
    wanted = [
        (page, code, entries)
        for page, data in data_by_page.items()
        for code, entries in _directories(parse_exif(data)).items()
    ]
    if not wanted:
        return
    file.seek(0)
    header = file.read(16)
    file.seek(0)
    with tifffile.TiffFile(file) as tiff:
        bigtiff = tiff.is_bigtiff
        places = [tiff.pages.get(page).aspage().tags[code - 1].offset for page, code, _ in wanted]
    for place, (_, code, entries) in zip(places, wanted, strict=True):
        directory = ImageFileDirectory_v2(header if bigtiff else header[:8], group=code)
        directory.update(entries)
        file.write(bytes(file.seek(0, io.SEEK_END) % 2))
        start = file.tell()
        file.write(directory.tobytes(start))
        file.seek(place)
        entry = struct.Struct("<HHQQ" if bigtiff else "<HHII")
        file.write(entry.pack(code, LONG8 if bigtiff else LONG, 1, start))


def read_spacing(tiff: Any, run: PageRun) -> tuple[Spacing, ...]:
    if run.image is None or not (tiff.is_ome or tiff.is_imagej):
        return ()
    stated = _from_ome(tiff, run.image) if tiff.is_ome else _from_imagej(tiff, run.first)
    found = []
    for axis, (step, unit) in stated.items():
        with suppress(TypeError, ValueError):
            if 0 < float(step) < math.inf:
                found.append(Spacing(axis, float(step), str(unit)))
    return tuple(found)


def _from_ome(tiff: Any, image: int) -> dict[str, tuple[Any, Any]]:
    element = "".join(OME_PIXELS.findall(tiff.ome_metadata)[image : image + 1])
    attributes = re.findall(r"(\w+)=([\"'])(.*?)\2", element)
    values = {name: html.unescape(text) for name, _, text in attributes}
    return {
        axis: (values.get(name), values.get(f"{name}Unit", "s" if axis == "T" else "µm"))
        for axis, name in OME_STEPS.items()
    }


def _from_imagej(tiff: Any, page: Any) -> dict[str, tuple[Any, Any]]:
    values = tiff.imagej_metadata

    def unit(axis: str) -> str:
        text = str(values.get(f"{axis}unit", "sec" if axis == "t" else values.get("unit", "pixel")))
        return re.sub(r"\\u([0-9A-Fa-f]{4})", lambda code: chr(int(code[1], 16)), text)

    stated = {"T": (values.get("finterval"), unit("t")), "Z": (values.get("spacing"), unit("z"))}
    if "unit" in values:
        across, down = (1 / value if value else None for value in page.resolution)
        stated |= {"Y": (down, unit("y")), "X": (across, unit("x"))}
    return stated


def ome_description(layout: TiffLayout, spacing: tuple[Spacing, ...]) -> bytes | None:
    """OME-XML for a new stack in T or Z, which Fiji and napari read; None if OME cannot say it."""
    if not {*layout.axes} & {*"TZ"} or "I" in layout.axes or layout.page_axes == "SYX":
        return None
    facts: dict[str, Any] = {}
    for axis, step, unit in spacing:
        if axis in OME_STEPS:
            facts |= {OME_STEPS[axis]: step, f"{OME_STEPS[axis]}Unit": OME_UNITS.get(unit, unit)}
    pages, xml = Pages(layout), tifffile.OmeXml(Creator="imgpca")
    stored = pages.count, 1, 1, *pages.shape[1:3], pages.samples
    try:
        xml.addimage(layout.dtype, layout.shape, stored, axes=layout.axes, **facts)
    except (tifffile.OmeXmlError, ValueError):  # such as for a type that OME lacks
        return None
    text = re.sub(r' UUID="[^"]*"', "", xml.tostring(declaration=True))
    return text.encode("ascii", "xmlcharrefreplace")
