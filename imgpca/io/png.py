"""What Pillow does not do for PNG: 16 bits in several channels, and further chunks."""

import io
import struct
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from imgpca.arrays import Array
from imgpca.image.picture import Metadata

MAGIC = b"\x89PNG\r\n\x1a\n"
DEPTH_BYTE, HEADER_END = 24, 33
CHUNK_START = struct.Struct(">I4s")
XMP_KEY = "XML:com.adobe.xmp"
POSTER = "poster"  # marks an animation whose first frame is only for viewers that cannot play it
APPEARANCE_BLOCKS = ("cICP", "gAMA", "cHRM", "sRGB", POSTER)
BLOCKS = (*APPEARANCE_BLOCKS, "tEXt", "zTXt", "iTXt")


def _chunks(data: bytes) -> Iterator[tuple[str, int, int]]:
    """The name of each chunk, and where its payload starts and ends."""
    position = len(MAGIC)
    while position + CHUNK_START.size <= len(data):
        length, name = CHUNK_START.unpack_from(data, position)
        start = position + CHUNK_START.size
        yield name.decode("latin-1"), start, start + length
        position = len(data) if name == b"IEND" else start + length + 4


def read_blocks(data: bytes) -> tuple[tuple[str, bytes], ...]:
    return tuple(
        (name, data[start:end])
        for name, start, end in _chunks(data)
        if name in BLOCKS and not data.startswith(XMP_KEY.encode(), start)
    )


def exact_pixels(data: bytes, image: Image.Image) -> Array | None:
    """NYXC pixels, where Pillow would cut them to 8 bits or miss the transparent gray."""
    depth, frames = data[DEPTH_BYTE], getattr(image, "n_frames", 1)
    keyed = "transparency" in image.info and image.mode != "P"
    if not (depth == 16 or (keyed and depth < 8 and frames == 1)):
        return None
    import imagecodecs

    pixels = imagecodecs.apng_decode(data) if frames > 1 else imagecodecs.png_decode(data)
    return pixels.reshape(frames, image.height, image.width, -1)


def save_settings(metadata: Metadata) -> dict[str, Any]:
    chunks = PngInfo()
    for name, payload in metadata.blocks:
        if name != POSTER:
            chunks.add(name.encode(), payload)
    if metadata.xmp:
        chunks.add(b"iTXt", XMP_KEY.encode() + bytes(5) + metadata.xmp)
    return {"pnginfo": chunks}


def write_deep(file: BinaryIO, pixels: Array, settings: dict[str, Any]) -> None:
    """imagecodecs writes no metadata, so it gets the chunks that Pillow makes for one pixel."""
    import imagecodecs

    Image.new("L", (1, 1)).save(donor := io.BytesIO(), "PNG", **settings)
    first_data = next(start for name, start, _ in _chunks(donor.getvalue()) if name == "IDAT")
    encoded = memoryview(imagecodecs.png_encode(np.ascontiguousarray(pixels)))
    file.write(encoded[:HEADER_END])
    file.write(donor.getvalue()[HEADER_END : first_data - CHUNK_START.size])
    file.write(encoded[HEADER_END:])
