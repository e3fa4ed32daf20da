"""EXIF data in a TIFF: some tags of a page, and two directories that tifffile will not write."""

import io
import struct
from typing import Any, BinaryIO

import tifffile
from PIL import Image
from PIL.ExifTags import IFD
from PIL.TiffImagePlugin import ImageFileDirectory_v2

from imgpca.io.exif import EXIF_ERRORS, TURNS, parse_exif
from imgpca.io.tiff_tags import ASCII, EXIF_IFD, GPS_IFD, ORIENTATION

CREDITS = (271, 272, 315, 33432)  # make, model, artist, copyright
CIRCUMSTANCES = (305, 306)  # software and date, which alone make no EXIF data
DIRECTORIES = (EXIF_IFD, GPS_IFD)
LONG, LONG8 = 4, 16

Entry = tuple[int, int, int, Any, bool]  # one of tifffile's extratags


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
