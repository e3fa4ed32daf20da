"""WebP through Pillow, with loss only where that does not show."""

import io
import struct
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, BinaryIO

import numpy as np
from PIL import Image, ImageChops, ImageSequence, ImageStat
from PIL.WebPImagePlugin import WebPImageFile

from imgpca.arrays import Array
from imgpca.image.picture import EXIF_PREFIX, Picture
from imgpca.image.source import Source
from imgpca.io.capabilities import EMBEDDED, Capabilities
from imgpca.io.formats import photos
from imgpca.io.opening import Request
from imgpca.locations import Location, read_bytes
from imgpca.notes import Note

MAX_ERROR = 255 / 10 ** (38 / 20)  # 38 dB
RIFF_CHUNK = struct.Struct("<4sI")
FILE_START = 12  # the bytes before a file's chunks
FRAME_START = 16  # and before those of a frame
FLAGS = {b"ICCP": 0x20, b"EXIF": 0x08, b"XMP ": 0x04, b"ANIM": 0x02}  # that announce a chunk
ALPHA_FLAG = 0x10
NO_BLENDING = b"\2"
CAPABILITIES = Capabilities(
    ("RGB", "RGBA"), (*EMBEDDED, "durations", "plays"), max_side=16_383, has_quality=True
)

count_pixels = partial(photos.count_pixels, WebPImageFile)


def open_sections(location: Location, request: Request) -> list[Picture]:
    data = read_bytes(location)
    _, pixels, metadata = photos.decode(WebPImageFile, data, request)
    return photos.as_sections(pixels, replace(metadata, lossy=_has_vp8(data)))


def _chunks(data: bytes, position: int = FILE_START) -> Iterator[tuple[bytes, bytes]]:
    """The name and the content of each."""
    while position + RIFF_CHUNK.size <= len(data):
        name, length = RIFF_CHUNK.unpack_from(data, position)
        start = position + RIFF_CHUNK.size
        yield name, data[start : start + length]
        position = start + length + length % 2


def _has_vp8(data: bytes) -> bool:
    """Whether any frame of a WebP file is coded with loss."""
    names = set()
    for name, content in _chunks(data):
        names.add(name)
        if name == b"ANMF":
            names.update(inner for inner, _ in _chunks(content, FRAME_START))
    return b"VP8 " in names


def write(file: BinaryIO, sources: Sequence[Source], quality: int | None = None) -> list[Note]:
    """Lossy WebP halves the resolution of colour; where that shows, the lossless kind is used."""
    frames, settings = photos.frames_and_settings(sources[0])
    metadata = sources[0].metadata
    if quality or metadata.format != "WEBP" or metadata.lossy:
        lossy = _encoded(frames, settings, {"quality": quality or photos.QUALITY})
        if quality or _is_faithful(lossy, frames):
            file.write(lossy)
            return []
    file.write(_encoded(frames, settings, {"lossless": True, "exact": True}))
    return []


def _encoded(frames: Sequence[Array], settings: dict[str, Any], coding: dict[str, Any]) -> bytes:
    file = io.BytesIO()
    photos.save(file, frames, "WEBP", settings | coding)
    data = file.getvalue()
    # libwebp makes one frame of those that are alike, and has no setting against it.
    if WebPImageFile(io.BytesIO(data)).n_frames < len(frames):
        return _with_every_frame(frames, settings, coding)
    return data


def _with_every_frame(
    frames: Sequence[Array], settings: dict[str, Any], coding: dict[str, Any]
) -> bytes:
    """An animation of still pictures, each of the area that changes."""
    height, width, channels = frames[0].shape
    images = list(map(Image.fromarray, frames))
    boxes = [(0, 0, width, height), *map(photos.changed_box, images, images[1:])]
    exif = settings.get("exif", b"").removeprefix(EXIF_PREFIX)
    chunks = [
        (b"ICCP", settings.get("icc_profile")),
        (b"ANIM", struct.pack("<IH", 0, settings["loop"])),  # on a clear background
        *map(partial(_frame_chunk, coding), frames, boxes, settings["duration"]),
        (b"EXIF", exif),
        (b"XMP ", settings.get("xmp")),
    ]
    present = [(name, content) for name, content in chunks if content]
    flags = sum({FLAGS.get(name, 0) for name, _ in present}) + ALPHA_FLAG * (channels == 4)
    canvas = flags.to_bytes(4, "little") + _three_bytes_each(width - 1, height - 1)
    return _joined([(b"RIFF", b"WEBP" + _joined([(b"VP8X", canvas), *present]))])


def _frame_chunk(
    coding: dict[str, Any], frame: Array, box: tuple[int, ...], duration: int
) -> tuple[bytes, bytes]:
    left, top, right, bottom = box
    area = frame[top - top % 2 : bottom, left - left % 2 : right]  # its corner counts in pairs
    still = _encoded([area], {}, coding)
    height, width, _ = area.shape
    place = _three_bytes_each(left // 2, top // 2, width - 1, height - 1, duration)
    pixels = _joined(chunk for chunk in _chunks(still) if chunk[0] != b"VP8X")
    return b"ANMF", place + NO_BLENDING + pixels


def _three_bytes_each(*numbers: int) -> bytes:
    return b"".join(number.to_bytes(3, "little") for number in numbers)


def _joined(chunks: Iterable[tuple[bytes, bytes]]) -> bytes:
    return b"".join(
        RIFF_CHUNK.pack(name, len(content)) + content + bytes(len(content) % 2)
        for name, content in chunks
    )


def _is_faithful(webp: bytes, frames: Sequence[Array]) -> bool:
    def error(decoded: Image.Image, image: Image.Image) -> float:
        seen = (version.convert("RGBA").convert("RGBa").split() for version in (decoded, image))
        differences = map(ImageChops.difference, *seen)
        errors = [ImageStat.Stat(difference).rms for difference in differences]
        return float(np.sqrt(np.square(errors).sum() / 3))

    decoded = ImageSequence.Iterator(WebPImageFile(io.BytesIO(webp)))
    errors = map(error, decoded, map(Image.fromarray, frames))
    return all(found <= MAX_ERROR for found in errors)
