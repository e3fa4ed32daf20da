"""The metadata that tifffile leaves to us: EXIF data, and the OME-XML of new pages.

EXIF data is some tags of a page, and two directories that tifffile will not write.
"""

import io
import struct
from collections.abc import Sequence
from typing import Any, BinaryIO, cast

import tifffile
from PIL.ExifTags import Base

from imgpca.image.picture import Metadata
from imgpca.io import tiff_tags as tags
from imgpca.io.capabilities import cannot_hold
from imgpca.io.directories import (
    LONG,
    LONG8,
    SIZES,
    Directory,
    Field,
    directory_bytes,
    read_directory,
)
from imgpca.io.exif import EXIF_ERRORS, TURNS, exif_bytes, exif_directory
from imgpca.io.formats.tiff.spacing import OME_STEPS, ome_unit
from imgpca.io.tiff_pages import Pages
from imgpca.notes import Note

CREDITS = (tags.MAKE, tags.MODEL, tags.ARTIST, tags.COPYRIGHT)
CIRCUMSTANCES = (tags.SOFTWARE, tags.DATE)  # which alone make no EXIF data
DIRECTORIES = (tags.EXIF_IFD, tags.GPS_IFD)
MAKER_NOTE = "camera's maker note"
MOVABLE_NOTES = (b"Nikon\0\2", b"OLYMPUS\0", b"OM SYSTEM", b"FUJIFILM", b"Apple iOS", b"PENTAX \0")

Entry = tuple[int, int, int, Any, bool]  # one of tifffile's extratags


def read_exif(tiff: Any, page: Any) -> tuple[bytes | None, list[str]]:
    """The data as other formats hold it, and what had to be omitted."""
    directory = Directory()
    omitted = []
    if any(code in page.tags for code in CREDITS + DIRECTORIES):
        codes = frozenset(CREDITS + CIRCUMSTANCES + DIRECTORIES)
        try:
            directory = read_directory(
                tiff.filehandle, page.offset, tiff.byteorder, tiff.is_bigtiff, codes
            )
            if drop_maker_note(directory):
                omitted.append(MAKER_NOTE)
        except EXIF_ERRORS:
            omitted.append("damaged EXIF data")
    orientation = page.tags.valueof(tags.ORIENTATION, 1)
    if orientation in TURNS.keys() - {1}:
        directory[tags.ORIENTATION] = Field(tags.SHORT, int(orientation).to_bytes(2, "little"))
    return exif_bytes(directory) if directory else None, omitted


def drop_maker_note(directory: Directory) -> bool:
    """Remove a maker note that cannot move, and say whether there was one.

    Most have offsets that count from the start of the EXIF data.
    """
    exif = directory.get(tags.EXIF_IFD)
    if not isinstance(exif, dict):
        return False
    note = exif.get(Base.MakerNote)
    if not isinstance(note, Field) or note.value.startswith(MOVABLE_NOTES):
        return False
    del exif[Base.MakerNote]
    return True


def page_entries(data: bytes, bigtiff: bool) -> list[Entry]:
    """The texts of EXIF data as a page's tags, and a stand-in for each of its directories."""
    exif = exif_directory(data)
    entries: list[Entry] = []
    for code in (tags.DESCRIPTION, *CREDITS, *CIRCUMSTANCES):
        field = exif.get(code)
        if isinstance(field, Field) and SIZES[field.type].item == 1:
            entries.append((code, tags.ASCII, 0, field.value.rstrip(b"\0"), True))
    for code in DIRECTORIES:
        if code in exif:
            entries.append((_stand_in(code), LONG8 if bigtiff else LONG, 1, 0, True))
    return entries


def _stand_in(code: int) -> int:
    """A code that tifffile agrees to write, and that sorts to the same place."""
    return code - 1


def append_directories(file: BinaryIO, data_by_page: dict[int, bytes]) -> list[Note]:
    """Add the directories to a finished file, and turn their stand-ins into pointers."""
    pages = {page: exif_directory(data) for page, data in data_by_page.items()}
    dropped_notes = sum(map(drop_maker_note, pages.values()))
    wanted = [(page, code) for page in pages for code in DIRECTORIES if code in pages[page]]
    if not wanted:
        return []
    file.seek(0)
    with tifffile.TiffFile(file) as tiff:
        bigtiff = tiff.is_bigtiff
        entry_offsets = [
            tiff.pages.get(page).aspage().tags[_stand_in(code)].offset for page, code in wanted
        ]
    entry = struct.Struct("<HHQQ" if bigtiff else "<HHII")
    for entry_offset, (page, code) in zip(entry_offsets, wanted, strict=True):
        size = file.seek(0, io.SEEK_END)
        file.write(bytes(size % 2))
        start = file.tell()
        file.write(directory_bytes(cast(Directory, pages[page][code]), start, bigtiff))
        file.seek(entry_offset)
        file.write(entry.pack(code, LONG8 if bigtiff else LONG, 1, start))
    return [cannot_hold("TIFF", MAKER_NOTE)] if dropped_notes else []


def detach_copy(file: BinaryIO) -> None:
    """Take the source's name out of a copy, or readers of OME would look for the pixels there."""
    file.seek(0)
    with tifffile.TiffFile(file, _multifile=False) as tiff:
        if not tiff.is_ome:
            return
        tag = tiff.pages.first.tags[tags.DESCRIPTION]
        description = tags.raw_tag(tag).value
    if tags.OME_FILE.search(description):
        # Spaces fill up the text, so that nothing else in the file has to move.
        before, start, rest = tags.standing_alone(description).rpartition(b"</")
        file.seek(tag.valueoffset)
        file.write(before.ljust(len(description) - len(start + rest)) + start + rest)


def ome_description(sections: Sequence[Metadata], notes: list[Note]) -> bytes | None:
    """OME-XML for new pages, which Fiji and napari read; None if OME cannot describe them."""
    xml = tifffile.OmeXml(Creator="imgpca")
    for metadata in sections:
        layout = metadata.tiff_layout
        if layout is None or "I" in layout.axes or layout.page_axes == "SYX":
            return None
        facts: dict[str, Any] = {}
        for axis, step, unit in metadata.spacing:
            name = OME_STEPS.get(axis)
            symbol = ome_unit(axis, unit)
            if name and symbol:
                facts |= {name: step, f"{name}Unit": symbol}
            elif name:
                notes.append(cannot_hold("OME-XML", f"spacing in {unit or 'no unit'}"))
        pages = Pages(layout)
        if len(metadata.channel_names) == pages.pages_in_a_frame:
            facts["Channel"] = {"Name": list(metadata.channel_names)}
        stored = pages.count, 1, 1, *pages.shape[1:3], pages.samples
        try:
            xml.addimage(layout.dtype, layout.shape, stored, axes=layout.axes, **facts)
        except (tifffile.OmeXmlError, ValueError):  # such as for a type that OME lacks
            return None
    return tags.standing_alone(xml.tostring(declaration=True).encode("ascii", "xmlcharrefreplace"))
