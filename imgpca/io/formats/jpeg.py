"""JPEG through Pillow, with its IPTC segments. By default a file does not outgrow its source."""

import io
import math
import re
import struct
from bisect import bisect_left
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from typing import Any, BinaryIO

from PIL import Image, ImageChops, ImageStat
from PIL.ExifTags import Base
from PIL.JpegImagePlugin import JpegImageFile, get_sampling

from imgpca.errors import InputError
from imgpca.image.picture import JpegCoding, Picture
from imgpca.image.source import Source
from imgpca.io.capabilities import EMBEDDED, PLAIN_MODES, Capabilities
from imgpca.io.exif import EXIF_ERRORS
from imgpca.io.formats import photos
from imgpca.io.opening import Request
from imgpca.locations import Location, read_bytes
from imgpca.notes import Note

APP13 = b"\xff\xed"
START = b"\xff\xd8"
END = b"\xff\xd9"
SEGMENT = struct.Struct(">xBHB")  # its marker, its length, and in a frame header the depth
FRAME_HEADERS = {*range(0xC0, 0xD0)} - {0xC4, 0xC8, 0xCC}
JPEG_LS = 0xF7
CAPABILITIES = Capabilities(
    (*PLAIN_MODES, "CMYK"),
    (*EMBEDDED, "dpi"),
    ("comment", "IPTC"),
    max_side=65_500,
    max_dpi=65_535,
    max_embedded_bytes=65_500,
    has_quality=True,
)
EXTENDED_XMP = b"http://ns.adobe.com/xmp/extension/\0"
# How those segments begin that are read, or that only describe the coding.
KNOWN_SEGMENTS = (b"JFIF", b"JFXX", b"Exif", b"http://ns.adobe.com/x", b"ICC_PROFILE", b"MPF")
MP_ENTRY = 0xB002
MP_THUMBNAILS = 1
MIN_DATA_BYTES = 64  # fewer are padding, or a program's mark
# What XMP says of data that lies outside it: motion photos, gain maps and extended XMP.
CLAIM = rb"(?:G?Camera:(?:MicroVideo|MotionPhoto)\w*|xmpNote:HasExtendedXMP|hdrgm:\w+"
CLAIM += rb"|G?Container\w*:Directory)"
CLAIMS = re.compile(rb"\s%s=([\"']).*?\1|<(%s)\b[^<>]*(?:/>|>.*?</\2>)" % (CLAIM, CLAIM), re.DOTALL)
TABLE_SCALES = [0.9**n for n in range(24)]
FINEST_STEP = 5.8  # the mean of a luma table at quality 95

count_pixels = partial(photos.count_pixels, JpegImageFile)


def open_sections(location: Location, request: Request) -> list[Picture]:
    data = read_bytes(location)
    _require_8_bits(data)
    image, pixels, metadata = photos.decode(JpegImageFile, data, request)
    end = _end_of_picture(data)
    omitted = _trailer_names(data[end:], image.info.get("mp"))
    if any(payload.startswith(EXTENDED_XMP) for _, payload in image.applist):
        omitted += ("extended XMP data, such as a depth map",)
    omitted += _segment_names(image.applist)
    tables = tuple(tuple(table) for _, table in sorted(image.quantization.items()))
    coding = tables, get_sampling(image), "progressive" in image.info
    metadata = replace(
        metadata,
        lossy=True,
        xmp=metadata.xmp and CLAIMS.sub(b"", metadata.xmp),
        dpi=metadata.dpi if _states_dpi(image) else None,
        blocks=tuple(("IPTC", payload) for name, payload in image.applist if name == "APP13"),
        jpeg_coding=JpegCoding(*coding, end / math.prod(image.size)) if tables else None,
        omitted=omitted,
    )
    return photos.as_sections(pixels, photos.with_comment(metadata, image.info.get("comment")))


def _segment_names(segments: Sequence[tuple[str, bytes]]) -> tuple[str, ...]:
    """Those that are not read, such as a thermal camera's measurements, in a user's words."""
    names = {
        name
        for name, payload in segments
        if name not in ("APP13", "COM")
        and not payload.startswith(KNOWN_SEGMENTS)
        and len(payload.strip(b"\0")) > MIN_DATA_BYTES
    }
    return (f"maker's data ({', '.join(sorted(names))})",) if names else ()


def _require_8_bits(data: bytes) -> None:
    """Pillow would take the other kinds for broken files."""
    position = len(START)
    while data.startswith(b"\xff", position) and position + SEGMENT.size <= len(data):
        marker, length, bits = SEGMENT.unpack_from(data, position)
        if marker == JPEG_LS or (marker in FRAME_HEADERS and bits != 8):
            kind = "JPEG-LS" if marker == JPEG_LS else f"JPEG of {bits} bits"
            raise InputError(f"{kind} is not read; convert the file to PNG or TIFF")
        if marker in FRAME_HEADERS:
            return
        position += 2 + length


def _states_dpi(image: Any) -> bool:
    """Where a file does not, Pillow makes up 72."""
    if image.info.get("jfif_unit") in (1, 2):
        return True
    with suppress(*EXIF_ERRORS):
        return Base.XResolution in image.getexif()
    return False


def _end_of_picture(data: bytes) -> int:
    """The marker is sought after the header, in which a thumbnail may have its own."""
    file = io.BytesIO(data)
    JpegImageFile(file)  # which reads up to the coded pixels
    marker = data.find(END, file.tell())
    return len(data) if marker < 0 else marker + len(END)


def _trailer_names(trailer: bytes, index: bytes | None) -> tuple[str, ...]:
    """What follows the picture, in a user's words. `index` is a multi-picture segment."""
    if b"ftyp" in trailer[: len(trailer) if index else 2**10]:
        return ("motion photo's video",)
    if index:
        with suppress(*EXIF_ERRORS):
            entries = Image.Exif()
            entries.load(index)
            layout = "<I12x" if index.startswith(b"II") else ">I12x"
            images = struct.iter_unpack(layout, entries[MP_ENTRY])
            kinds = [(attributes >> 16) & 255 for (attributes,) in images]
            return ("second view or gain map",) if {*kinds[1:]} - {MP_THUMBNAILS} else ()
    is_data = len(trailer.strip(b"\0\xff")) > MIN_DATA_BYTES
    return ("data after the picture, such as a video or a preview",) if is_data else ()


def write(file: BinaryIO, sources: Sequence[Source], quality: int | None = None) -> list[Note]:
    (pixels,), settings = photos.frames_and_settings(sources[0])
    metadata = sources[0].metadata
    segments = [payload for name, payload in metadata.blocks if name == "IPTC"]
    settings["extra"] = b"".join(
        APP13 + struct.pack(">H", len(segment) + 2) + segment for segment in segments
    )
    image = Image.fromarray(pixels)
    coding = metadata.jpeg_coding
    if image.mode == "RGBA":
        image = Image.frombytes("CMYK", image.size, pixels.tobytes())
    settings["subsampling"] = max(coding.subsampling, 0) if coding else 0
    settings["progressive"] = bool(coding and coding.progressive)

    def encode(**choice: Any) -> bytes:
        buffer = io.BytesIO()
        try:
            image.save(buffer, "JPEG", optimize=True, **settings, **choice)
        except OSError:
            # Optimised or progressive, it must fit a buffer that Pillow sizes by a guess.
            buffer = io.BytesIO()
            image.save(buffer, "JPEG", **(settings | {"progressive": 0}), **choice)
        return buffer.getvalue()

    if coding and quality is None:
        file.write(_like_source(image, coding, encode))
    else:
        file.write(encode(quality=quality or photos.QUALITY))
    return []


def _like_source(image: Image.Image, coding: JpegCoding, encode: Callable[..., bytes]) -> bytes:
    """The source's tables, made as much finer as the bytes that its noise took allow.

    Its own tables would bring its blocks back, but serve best for pixels that have not changed.
    """

    @cache
    def encoded_at(scale: float) -> bytes:
        tables = [[max(round(step * scale), 1) for step in table] for table in coding.tables]
        return encode(qtables=tables)

    def error(data: bytes) -> float:
        decoded = JpegImageFile(io.BytesIO(data))
        return sum(ImageStat.Stat(ImageChops.difference(decoded, image)).sum2)

    room = coding.bytes_per_pixel * math.prod(image.size)
    mean_step = sum(coding.tables[0]) / 64
    finer = [scale for scale in TABLE_SCALES[1:] if scale * mean_step >= FINEST_STEP]
    fitting = bisect_left(finer, True, key=lambda scale: len(encoded_at(scale)) > room)
    if fitting == 0:
        return encoded_at(1)
    return min(encoded_at(1), encoded_at(finer[fitting - 1]), key=error)
