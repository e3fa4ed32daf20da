"""Metadata for a part of an image, without the thumbnails that would show the rest.

Programs put them in too many places to list. So words and short values stay, and whatever could
hold a picture goes: binary data, and text in base64 or hexadecimal.
"""

import re
import struct
from collections.abc import Iterator
from dataclasses import replace

from PIL.ExifTags import Base

from imgpca.image.picture import Metadata, TiffTag
from imgpca.io import tiff_tags as tags
from imgpca.io.directories import Directory, Field
from imgpca.io.exif import (
    APPEARANCE_BLOCKS,
    EXIF_ERRORS,
    exif_bytes,
    exif_directory,
    with_only_orientation,
)
from imgpca.io.png_text import TEXTS, text_of
from imgpca.io.stripping.metadata import with_harmless_header

MAX_SHORT_BYTES = 128  # too few for a picture
BINARY = re.compile(rb"[\x01-\x08\x0e-\x1a\x1c-\x1f]")
# Lines of base64 or hexadecimal, whose breaks may be escaped as in XML or JSON.
ENCODED = re.compile(rb"(?:[A-Za-z0-9+/]{32,}+(?:\s|&#\w+;|\\[nr])*+)++[A-Za-z0-9+/]*=*")
XMP_THUMBNAILS = re.compile(rb"<(\w+:Thumbnails)>.*?</\1>", re.DOTALL)

UTF8 = 129  # a type of EXIF values
EXIF_TEXTS = (Base.UserComment, *range(Base.XPTitle, Base.XPSubject + 1))  # of a binary type
# These say where a picture lies in the old data.
EXIF_OFFSETS = (Base.StripOffsets, Base.SubIFDs, Base.JpegIFOffset, Base.JpegIFByteCount)

PHOTOSHOP_OPENING = b"Photoshop 3.0\0"
SEGMENT_BYTES = 65_000  # of resources, in one segment of a JPEG
RESOURCE = struct.Struct(">4sHB")  # a signature, its number and the length of its name
# The numbers of some resources.
RESOLUTION = 1005
IPTC = 1028
COPYRIGHT_FLAG = 1034
URL = 1035
IPTC_FIELD = struct.Struct(">3BH")  # a marker, its record, its number and its length
IPTC_MARKER = 0x1C
FIRST_IPTC_PREVIEW = (2, 200)


def without_previews(metadata: Metadata) -> Metadata:
    metadata = _without_exif_previews(metadata)
    if metadata.format == "JPEG 2000" and metadata.header and metadata.header.parts["boxes"]:
        omitted = (*metadata.omitted, "further boxes, but for any georeferencing")
        metadata = replace(with_harmless_header(metadata), omitted=omitted)
    kept_tags = (tag._replace(value=_tag_value(tag)) for tag in metadata.tiff_tags)
    return replace(
        metadata,
        xmp=_words(XMP_THUMBNAILS.sub(b"", metadata.xmp or b"")) or None,
        blocks=tuple(_blocks(metadata)),
        tiff_tags=tuple(tag for tag in kept_tags if tag.value),
    )


def _may_hold_picture(value: bytes) -> bool:
    if len(value) <= MAX_SHORT_BYTES:
        return False
    text = value.replace(b"\0", b"")  # so that UTF-16 reads as ASCII
    longest = max(map(len, ENCODED.findall(text)), default=0)
    return longest > MAX_SHORT_BYTES or bool(BINARY.search(text))


def _words(text: bytes) -> bytes:
    """The text without its encoded data; nothing if it is no plain text."""
    words = ENCODED.sub(lambda run: run[0] if len(run[0]) <= MAX_SHORT_BYTES else b"", text)
    return b"" if _may_hold_picture(words) else words


def _without_exif_previews(metadata: Metadata) -> Metadata:
    """Written anew, the data loses its second directory, and the bytes that no tag names."""
    if not metadata.exif:
        return metadata
    try:
        directory = exif_directory(metadata.exif)
    except EXIF_ERRORS:
        omitted = (*metadata.omitted, "damaged EXIF data")
        return replace(with_only_orientation(metadata), omitted=omitted)
    omitted = metadata.omitted
    camera = directory.get(tags.EXIF_IFD)
    if isinstance(camera, dict) and Base.MakerNote in camera:
        del camera[Base.MakerNote]
        omitted += ("camera's maker note, which may show the whole picture",)
    return replace(metadata, exif=exif_bytes(_exif_fields(directory)), omitted=omitted)


def _exif_fields(directory: Directory) -> Directory:
    kept = Directory()
    for code, field in directory.items():
        if isinstance(field, dict):
            kept[code] = _exif_fields(field)
        elif code not in EXIF_OFFSETS and _is_short_or_words(code, field):
            kept[code] = field
    return kept


def _is_short_or_words(code: int, field: Field) -> bool:
    if field.type in (tags.ASCII, UTF8) or code in EXIF_TEXTS:
        return not _may_hold_picture(field.value)
    return len(field.value) <= MAX_SHORT_BYTES


def _blocks(metadata: Metadata) -> Iterator[tuple[str, bytes]]:
    resources = b""
    for name, content in metadata.blocks:
        if name == "IPTC":  # a resource may go on in the next segment
            resources += content.removeprefix(PHOTOSHOP_OPENING)
            continue
        text = text_of(name, content) if name in TEXTS else content
        if name in APPEARANCE_BLOCKS or (text is not None and not _may_hold_picture(text)):
            yield name, content
    resources = _resources(resources)
    for start in range(0, len(resources), SEGMENT_BYTES):
        yield "IPTC", PHOTOSHOP_OPENING + resources[start : start + SEGMENT_BYTES]


def _tag_value(tag: TiffTag) -> bytes:
    if tag.code == tags.PHOTOSHOP:
        return _resources(tag.value)
    if tag.code == tags.IPTC:
        fields = _iptc_fields(tag.value)
        return fields + bytes(-len(fields) % 4)  # as its type may be LONG
    if tag.code in tags.IMAGEJ:  # an overlay may be an image
        return b""
    if tags.is_makers(tag.code) and tag.type != tags.ASCII and _may_hold_picture(tag.value):
        return b""
    return _words(tag.value) if tag.type == tags.ASCII else tag.value


def _resources(data: bytes) -> bytes:
    """Of Photoshop's resources, the captions, the rights and the resolution."""
    kept = b""
    position = 0
    while position + RESOURCE.size <= len(data):
        signature, number, name_length = RESOURCE.unpack_from(data, position)
        position += RESOURCE.size + (name_length | 1)  # padded to an even length
        length = int.from_bytes(data[position : position + 4])
        content = data[position + 4 : position + 4 + length]
        position += 4 + length + length % 2
        if number == IPTC:
            content = _iptc_fields(content)
        elif number not in (RESOLUTION, COPYRIGHT_FLAG, URL) or _may_hold_picture(content):
            continue
        kept += RESOURCE.pack(signature, number, 0) + b"\0" + len(content).to_bytes(4)
        kept += content + bytes(len(content) % 2)
    return kept


def _iptc_fields(data: bytes) -> bytes:
    """Without the preview and the object itself, whose numbers follow those of the captions."""
    kept = b""
    position = 0
    while position + IPTC_FIELD.size <= len(data):
        marker, record, number, length = IPTC_FIELD.unpack_from(data, position)
        if marker != IPTC_MARKER or length >= 2**15:  # a longer field has another layout
            break
        field = data[position : position + IPTC_FIELD.size + length]
        position += len(field)
        is_caption = (record, number) < FIRST_IPTC_PREVIEW
        if is_caption and not _may_hold_picture(field[IPTC_FIELD.size :]):
            kept += field
    return kept
