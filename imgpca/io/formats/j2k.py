"""A bare JPEG 2000 codestream, through imagecodecs. It is written with no loss."""

import struct
from collections.abc import Sequence
from dataclasses import replace
from typing import BinaryIO

import imagecodecs
import numpy as np

from imgpca import limits
from imgpca.image.picture import Metadata, Picture
from imgpca.image.source import Source
from imgpca.io.capabilities import Capabilities
from imgpca.io.opening import Request
from imgpca.locations import Location, read_bytes, reading
from imgpca.runtime.threads import allowed_threads

CAPABILITIES = Capabilities(None, ("max_value",), white_in_bits=True)
SIZE = struct.Struct(
    ">8x4I16xHB"
)  # the far and the near corner, the channels and the first's depth
END = b"\xff\xd9"


def count_pixels(location: Location) -> int:
    with reading(location) as file:
        right, bottom, left, top, channels, _ = SIZE.unpack(file.read(SIZE.size))
    return limits.count_pixels((1, bottom - top, right - left, channels))


def open_sections(location: Location, request: Request) -> list[Picture]:
    picture = decode(read_bytes(location), request)
    return [replace(picture, metadata=replace(picture.metadata, format="J2K"))]


def decode(stream: bytes, request: Request, file: bytes | None = None) -> Picture:
    """With the whole `file`, the decoder also applies its palette or its colour transform."""
    limits.check_pixels(count_pixels(stream), request.max_pixels)
    if END not in stream[-64:]:  # the decoder would give a blurred picture
        raise EOFError("it is truncated")
    pixels = imagecodecs.jpeg2k_decode(file or stream, planar=False, numthreads=allowed_threads())
    bits = SIZE.unpack_from(stream)[-1] + 1
    is_narrow = pixels.dtype.kind == "u" and bits < 8 * pixels.itemsize and not file
    metadata = Metadata(max_value=2**bits - 1 if is_narrow else None)
    return Picture(pixels, "YXC"[: pixels.ndim], False, None, pixels.shape[2:] == (3,), metadata)


def obstacle(source: Source) -> str | None:
    if source.spec.dtype.name not in ("uint8", "int8", "uint16", "int16"):
        return f"{source.spec.dtype.name} values"
    return "a stack of frames" if source.spec.nyxc[0] > 1 else None


def encode(source: Source) -> bytes:
    pixels, white = source.whole().to_block()[0], source.metadata.max_value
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


def write(file: BinaryIO, sources: Sequence[Source]) -> list[str]:
    file.write(encode(sources[0]))
    return ["J2K cannot say that the last channel is alpha"] if sources[0].spec.alpha else []
