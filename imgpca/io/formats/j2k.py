"""A bare JPEG 2000 codestream, through imagecodecs. It is written with no loss."""

import struct
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import BinaryIO

import imagecodecs
import numpy as np

from imgpca import limits
from imgpca.arrays import Array
from imgpca.errors import InputError
from imgpca.image.picture import Metadata, Picture
from imgpca.image.source import Source
from imgpca.io import history
from imgpca.io.capabilities import Capabilities
from imgpca.io.opening import Request
from imgpca.locations import Location, read_bytes, reading
from imgpca.notes import Note
from imgpca.runtime.threads import allowed_threads

CAPABILITIES = Capabilities(None, ("max_value",), white_in_bits=True)
# The far and the near corner, the count of channels, and the first one's depth.
SIZE = struct.Struct(">8x4I16xHB")
END = b"\xff\xd9"
SEGMENT = struct.Struct(">2H")  # its marker, and the length of all that follows the marker
CHANNEL_BYTES = 3  # its depth, and how much it is reduced
SIGNED = 128  # a flag in the depth
CODING = 0xFF52
CHANNEL_CODING = 0xFF53
COMMENT = 0xFF64
FIRST_TILE = 0xFF90
TEXT = b"\0\1"  # opens a comment that is not binary


def count_pixels(location: Location) -> int:
    with reading(location) as file:
        right, bottom, left, top, channels, _ = SIZE.unpack(file.read(SIZE.size))
    return limits.count_pixels((1, bottom - top, right - left, channels))


def open_sections(location: Location, request: Request) -> list[Picture]:
    stream = read_bytes(location)
    picture = decode(stream, request)
    lines = history.from_comments(_comments(stream))
    return [replace(picture, metadata=replace(picture.metadata, format="J2K", history=lines))]


def _segments(stream: bytes) -> Iterator[tuple[int, int, int]]:
    """The marker of each segment of the main header, and where its content starts and ends."""
    position = 2
    while True:
        marker, length = SEGMENT.unpack_from(stream, position)
        if marker == FIRST_TILE:
            return
        end = position + 2 + length
        yield marker, position + SEGMENT.size, end
        position = end


def _comments(stream: bytes) -> Iterator[bytes]:
    for marker, start, end in _segments(stream):
        if marker == COMMENT:
            yield stream[start:end].removeprefix(TEXT)


def decode(stream: bytes, request: Request, file: bytes | None = None) -> Picture:
    """With the whole `file`, the decoder also applies its palette or its colour transform."""
    limits.check_pixels(count_pixels(stream), request.max_pixels)
    if END not in stream[-64:]:  # the decoder would give a blurred picture
        raise EOFError("it is truncated")
    depths = depths_of(stream)
    bits = max(depths)
    even = _with_depth(stream, bits) if min(depths) < bits else stream
    data = file.replace(stream, even) if file else even
    pixels = imagecodecs.jpeg2k_decode(data, planar=False, numthreads=allowed_threads())
    for channel, depth in enumerate(depths):
        if depth < bits:
            is_exact = _is_reversible(stream, channel, len(depths))
            pixels[..., channel] = _in_own_depth(pixels[..., channel], depth, bits, is_exact)
    is_narrow = pixels.dtype.kind == "u" and bits < 8 * pixels.itemsize and not file
    metadata = Metadata(max_value=2**bits - 1 if is_narrow else None)
    return Picture(pixels, "YXC"[: pixels.ndim], False, None, pixels.shape[2:] == (3,), metadata)


def depths_of(stream: bytes) -> list[int]:
    """The bits of each channel."""
    return [code % SIGNED + 1 for code in stream[_depth_bytes(stream)]]


def _depth_bytes(stream: bytes) -> slice:
    *_, channels, _ = SIZE.unpack_from(stream)
    first = SIZE.size - 1
    return slice(first, first + CHANNEL_BYTES * channels, CHANNEL_BYTES)


def _with_depth(stream: bytes, bits: int) -> bytes:
    """With one depth for all channels, as imagecodecs needs it."""
    codes = stream[_depth_bytes(stream)]
    if max(codes) >= SIGNED:
        raise InputError(
            "signed JPEG 2000 with channels of several depths is not read; save a TIFF"
        )
    even = bytearray(stream)
    even[_depth_bytes(stream)] = bytes([bits - 1]) * len(codes)
    return bytes(even)


def _is_reversible(stream: bytes, channel: int, channels: int) -> bool:
    """Whether a channel has the wavelet of whole numbers."""
    number = channel.to_bytes(1 if channels <= 256 else 2)
    wavelets = {}
    for marker, start, end in _segments(stream):
        if marker == CODING:
            wavelets[marker] = stream[start + 9]
        elif marker == CHANNEL_CODING and stream[start:end].startswith(number):
            wavelets[marker] = stream[start + len(number) + 5]
    return wavelets.get(CHANNEL_CODING, wavelets[CODING]) == 1


def _in_own_depth(values: Array, depth: int, bits: int, is_reversible: bool) -> Array:
    """Decoded with more `bits`, they lie around another middle. Irreversible ones are stretched."""
    stretch = 1 if is_reversible else 2 ** (bits - depth)
    centred = (values.astype(float) - 2 ** (bits - 1)) / stretch
    own: Array = np.rint(centred + 2 ** (depth - 1)).clip(0, 2**depth - 1)
    return own


def obstacle(source: Source) -> str | None:
    if source.spec.dtype.name not in ("uint8", "int8", "uint16", "int16"):
        return f"{source.spec.dtype.name} values"
    return "a stack of frames" if source.spec.nyxc[0] > 1 else None


def encode(source: Source) -> bytes:
    pixels = source.whole().to_block()[0]
    white = source.metadata.max_value
    encoded = imagecodecs.jpeg2k_encode(
        np.ascontiguousarray(pixels, pixels.dtype.newbyteorder("=")),
        codecformat="j2k",
        planar=False,
        bitspersample=white and white.bit_length(),
        reversible=True,
        mct=source.spec.colour,
        numthreads=allowed_threads(),
    )
    return bytes(encoded)


def write(file: BinaryIO, sources: Sequence[Source]) -> list[Note]:
    stream = encode(sources[0])
    header_end = max(end for _, _, end in _segments(stream))
    file.write(stream[:header_end])
    for comment in history.to_comments(sources[0].metadata.history):
        content = TEXT + comment
        file.write(SEGMENT.pack(COMMENT, 2 + len(content)) + content)
    file.write(stream[header_end:])
    if sources[0].spec.alpha:
        return [Note("alpha-undeclared", "J2K cannot say that the last channel is alpha")]
    return []
