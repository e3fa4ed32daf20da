"""PNG. Pillow does all but 16 bits in several channels, and further chunks."""

import io
import struct
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, BinaryIO

import numpy as np
from PIL import Image
from PIL.PngImagePlugin import PngImageFile, PngInfo

from imgpca.arrays import Array
from imgpca.image.picture import Picture
from imgpca.image.source import Source
from imgpca.io.capabilities import CLEAR, DEEP, EMBEDDED, Capabilities
from imgpca.io.exif import APPEARANCE_BLOCKS, POSTER
from imgpca.io.formats import photos
from imgpca.io.opening import Request
from imgpca.locations import Location, read_bytes

SIGNATURE_BYTES, DEPTH_BYTE, HEADER_END = 8, 24, 33
CHUNK_START = struct.Struct(">I4s")
XMP_KEY = "XML:com.adobe.xmp"
BLOCKS = (*APPEARANCE_BLOCKS, "tEXt", "zTXt", "iTXt")
CAPABILITIES = Capabilities(
    ("1", "LA", *CLEAR, *DEEP),
    (*EMBEDDED, "dpi", "durations", "plays"),
    BLOCKS,
    animates_stacks=False,
)

count_pixels = partial(photos.count_pixels, PngImageFile)


def open_sections(location: Location, request: Request) -> list[Picture]:
    image, pixels, metadata = photos.decode(PngImageFile, data := read_bytes(location), request)
    blocks = [
        (name, data[start:end])
        for name, start, end in _chunks(data)
        if name in BLOCKS and not data.startswith(XMP_KEY.encode(), start)
    ]
    if image.default_image and len(pixels) > 1:
        blocks.append((POSTER, b""))
    if (exact := _exact_pixels(data, image)) is not None:
        pixels = exact
    return photos.as_sections(pixels, replace(metadata, blocks=tuple(blocks)))


def _chunks(data: bytes) -> Iterator[tuple[str, int, int]]:
    """The name of each chunk, and where its payload starts and ends."""
    position = SIGNATURE_BYTES
    while position + CHUNK_START.size <= len(data):
        length, name = CHUNK_START.unpack_from(data, position)
        start = position + CHUNK_START.size
        yield name.decode("latin-1"), start, start + length
        position = len(data) if name == b"IEND" else start + length + 4


def _exact_pixels(data: bytes, image: Image.Image) -> Array | None:
    """NYXC pixels, where Pillow would cut them to 8 bits or miss the transparent gray."""
    depth, frames = data[DEPTH_BYTE], getattr(image, "n_frames", 1)
    keyed = "transparency" in image.info and image.mode != "P"
    if not (depth == 16 or (keyed and depth < 8 and frames == 1)):
        return None
    import imagecodecs

    pixels = imagecodecs.apng_decode(data) if frames > 1 else imagecodecs.png_decode(data)
    return pixels.reshape(frames, image.height, image.width, -1)


def write(file: BinaryIO, sources: Sequence[Source]) -> list[str]:
    frames, settings = photos.frames_and_settings(sources[0])
    metadata = sources[0].metadata
    settings["pnginfo"] = chunks = PngInfo()
    for name, payload in metadata.blocks:
        if name != POSTER:
            chunks.add(name.encode(), payload)
    if metadata.xmp:
        chunks.add(b"iTXt", XMP_KEY.encode() + bytes(5) + metadata.xmp)
    if len(frames) > 1:
        poster = POSTER in dict(metadata.blocks)
        timing = {"duration": list(metadata.durations[poster:]), "loop": metadata.plays}
        settings |= timing | {"default_image": poster}
    if frames[0].dtype == np.uint16:
        _write_deep(file, frames[0], settings)
    else:
        photos.save(file, frames, "PNG", settings)
    return []


def _write_deep(file: BinaryIO, pixels: Array, settings: dict[str, Any]) -> None:
    """imagecodecs writes no metadata, so it gets the chunks that Pillow makes for one pixel."""
    import imagecodecs

    Image.new("L", (1, 1)).save(donor := io.BytesIO(), "PNG", **settings)
    first_data = next(start for name, start, _ in _chunks(donor.getvalue()) if name == "IDAT")
    encoded = memoryview(imagecodecs.png_encode(np.ascontiguousarray(pixels)))
    file.write(encoded[:HEADER_END])
    file.write(donor.getvalue()[HEADER_END : first_data - CHUNK_START.size])
    file.write(encoded[HEADER_END:])
