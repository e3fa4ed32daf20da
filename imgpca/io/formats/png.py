"""PNG. Pillow does all but 16 bits in several channels, and further chunks."""

import io
import struct
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from fractions import Fraction
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import Image
from PIL.PngImagePlugin import PngImageFile, putchunk

from imgpca.arrays import Array
from imgpca.image.picture import Metadata, Picture
from imgpca.image.source import Source
from imgpca.io.capabilities import BLOCK_NAMES, DEEP_MODES, EMBEDDED, MODES_WITH_ALPHA, Capabilities
from imgpca.io.exif import APPEARANCE_BLOCKS, POSTER
from imgpca.io.formats import photos
from imgpca.io.opening import Request
from imgpca.io.png_text import TEXTS, inflated, text_of
from imgpca.locations import Location, read_bytes
from imgpca.notes import Note

SIGNATURE_BYTES = 8
DEPTH_BYTE = 24
HEADER_END = 33
CHUNK_START = struct.Struct(">I4s")
CHECKSUM_BYTES = 4
DELAY = struct.Struct(">2H")  # a fraction of seconds
DELAY_START = 20  # in the chunk that controls a frame
XMP_KEY = b"XML:com.adobe.xmp"
BLOCKS = (*APPEARANCE_BLOCKS, *TEXTS)
PIXEL_TYPE = slice(DEPTH_BYTE, DEPTH_BYTE + 2)  # the depth and the colour type
OF_PIXEL_TYPE = ("sBIT", "bKGD")  # in a block, such a chunk follows the type that it is for
# The blocks for a chunk that is unknown here, which must stay on its side of the pixels.
EARLY_CHUNK = "chunk"
LATE_CHUNK = "late chunk"
READ_BY_PILLOW = ("IHDR", "PLTE", "IDAT", "IEND", "tRNS", "eXIf", "acTL", "fcTL", "fdAT")
OF_OLD_CODING = ("hIST", "sPLT", "tIME", "iDOT")
END_BYTES = 12  # of the last chunk
CAPABILITIES = Capabilities(
    ("1", "LA", *MODES_WITH_ALPHA, *DEEP_MODES),
    (*EMBEDDED, "dpi", "durations", "plays"),
    (*BLOCKS, *OF_PIXEL_TYPE, EARLY_CHUNK, LATE_CHUNK),
    animates_stacks=False,
)


def count_pixels(path: Path) -> int:
    return photos.count_pixels(lambda file: _plain_image(file.read()), path)


def _plain_image(data: bytes) -> PngImageFile:
    """Without texts, which Pillow mixes into its own facts, and a profile, which it limits."""
    kept = []
    position = 0
    for name, start, end in _chunks(data):
        if name in (*TEXTS, "iCCP"):
            kept.append(data[position : start - CHUNK_START.size])
            position = end + CHECKSUM_BYTES
    kept.append(data[position:])
    return PngImageFile(io.BytesIO(b"".join(kept)))


def open_sections(location: Location, request: Request) -> list[Picture]:
    data = read_bytes(location)
    image, pixels, metadata = photos.decode(lambda _: _plain_image(data), data, request)
    blocks: list[tuple[str, bytes]] = []
    for name, start, end in _chunks(data):
        content = data[start:end] if name in (*BLOCKS, "iCCP") else b""
        if name == "iCCP":
            metadata = replace(metadata, icc_profile=inflated(content.partition(b"\0")[2][1:]))
        elif name in TEXTS and content.startswith(XMP_KEY + b"\0"):
            metadata = replace(metadata, xmp=text_of(name, content))
        elif name in BLOCKS and (name != "pHYs" or content.endswith(b"\0")):  # else it is the dpi
            blocks.append((name, content))
    further_blocks, omitted = _further_chunks(data)
    blocks += further_blocks
    if image.default_image and len(pixels) > 1:
        blocks.append((POSTER, b""))
    exact = _exact_pixels(data, image)
    if exact is not None:
        pixels = exact
    return photos.as_sections(pixels, replace(metadata, blocks=tuple(blocks), omitted=omitted))


def _further_chunks(data: bytes) -> tuple[list[tuple[str, bytes]], tuple[str, ...]]:
    """Blocks for the chunks that mean nothing here, and what of them cannot be carried."""
    blocks = []
    unsafe = set()
    kind = EARLY_CHUNK
    for name, start, end in _chunks(data):
        if name == "IDAT":
            kind = LATE_CHUNK
        is_known = name in (*BLOCKS, "iCCP", *READ_BY_PILLOW, *OF_OLD_CODING)
        if is_known or not (name.isascii() and name.isalpha()):
            continue
        if name in OF_PIXEL_TYPE:
            blocks.append((name, data[PIXEL_TYPE] + data[start:end]))
        elif name[0].islower() and name[3].islower():  # it says that it is safe to copy
            blocks.append((kind, name.encode() + data[start:end]))
        else:
            unsafe.add(name)
    omitted = f"chunks that hold only for the old file ({', '.join(sorted(unsafe))})"
    return blocks, (omitted,) if unsafe else ()


def _chunks(data: bytes) -> Iterator[tuple[str, int, int]]:
    """The name of each chunk, and where its payload starts and ends."""
    position = SIGNATURE_BYTES
    while position + CHUNK_START.size <= len(data):
        length, name = CHUNK_START.unpack_from(data, position)
        start = position + CHUNK_START.size
        yield name.decode("latin-1"), start, start + length
        position = len(data) if name == b"IEND" else start + length + CHECKSUM_BYTES


def _exact_pixels(data: bytes, image: Image.Image) -> Array | None:
    """NYXC pixels, where Pillow would cut them to 8 bits or miss the transparent gray."""
    depth = data[DEPTH_BYTE]
    frames = getattr(image, "n_frames", 1)
    keyed = "transparency" in image.info and image.mode != "P"
    if not (depth == 16 or (keyed and depth < 8 and frames == 1)):
        return None
    import imagecodecs

    pixels = imagecodecs.apng_decode(data) if frames > 1 else imagecodecs.png_decode(data)
    return pixels.reshape(frames, image.height, image.width, -1)


def write(file: BinaryIO, sources: Sequence[Source]) -> list[Note]:
    frames, settings = photos.frames_and_settings(sources[0])
    metadata = sources[0].metadata
    plain_blocks = [block for block in metadata.blocks if block[0] in BLOCKS]
    chunks = [(name.encode(), content) for name, content in plain_blocks if name != POSTER]
    if metadata.xmp:
        chunks.append((b"iTXt", XMP_KEY + bytes(5) + metadata.xmp))
    if metadata.dpi:  # for which Pillow writes this chunk
        chunks = [(name, content) for name, content in chunks if name != b"pHYs"]
    poster = POSTER in dict(metadata.blocks)
    if len(frames) > 1:
        del settings["duration"]  # given the times, Pillow makes one frame of equal ones
        settings |= {"loop": metadata.plays, "default_image": poster}
    is_deep = frames[0].dtype == np.uint16
    plain = io.BytesIO()
    # imagecodecs writes no metadata, so it gets the chunks that Pillow makes for one pixel.
    photos.save(plain, [np.zeros((1, 1), np.uint8)] if is_deep else frames, "PNG", settings)
    encoded = _timed(plain.getvalue(), metadata.durations[poster:])
    between = b""
    if is_deep:
        import imagecodecs

        first_data = next(start for name, start, _ in _chunks(encoded) if name == "IDAT")
        between = encoded[HEADER_END : first_data - CHUNK_START.size]
        encoded = bytes(imagecodecs.png_encode(np.ascontiguousarray(frames[0])))
    notes = []
    for kind, content in metadata.blocks:
        if kind in OF_PIXEL_TYPE and content.startswith(encoded[PIXEL_TYPE]):
            chunks.append((kind.encode(), content.removeprefix(encoded[PIXEL_TYPE])))
        elif kind in OF_PIXEL_TYPE:
            template = "the {} is for another type of pixel than that written, and is left out"
            notes.append(Note("metadata-lost", template, BLOCK_NAMES[kind]))
    chunks += _unknown_chunks(metadata, EARLY_CHUNK)
    file.write(encoded[:HEADER_END])
    for name, content in chunks:  # Pillow would write only those that it knows
        if name != b"sRGB" or not metadata.icc_profile:
            putchunk(file, name, content)
    file.writelines([between, memoryview(encoded)[HEADER_END:-END_BYTES]])
    for name, content in _unknown_chunks(metadata, LATE_CHUNK):
        putchunk(file, name, content)
    file.write(encoded[-END_BYTES:])
    return notes


def _unknown_chunks(metadata: Metadata, kind: str) -> list[tuple[bytes, bytes]]:
    return [(content[:4], content[4:]) for name, content in metadata.blocks if name == kind]


def _timed(data: bytes, durations: Sequence[float]) -> bytes:
    """An animation with these milliseconds for its frames."""
    controls = [(start, end) for name, start, end in _chunks(data) if name == "fcTL"]
    timed = bytearray(data)
    for (start, end), duration in zip(controls, durations, strict=False):
        seconds = Fraction(duration) / 1000
        delay = seconds.limit_denominator(int(0xFFFF * 1000 / max(duration, 1000)))
        DELAY.pack_into(timed, start + DELAY_START, delay.numerator, delay.denominator)
        checksum = zlib.crc32(b"fcTL" + timed[start:end])
        timed[end : end + CHECKSUM_BYTES] = checksum.to_bytes(CHECKSUM_BYTES)
    return bytes(timed)
