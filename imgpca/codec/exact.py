"""What is stored without loss beside the pixels: alpha, and the gaps with their values."""

import sys
import zlib

import numpy as np

from imgpca.arrays import Array
from imgpca.codec.container import Reader, damaged, required, sized
from imgpca.codec.header import Header
from imgpca.vectorize.stack import Stack, avoid_nodata

ALPHA_TAG, GAPS_TAG = b"ALPH", b"GAPS"


def write_exact(stack: Stack) -> dict[bytes, bytes]:
    chunks = {}
    if stack.alpha is not None:
        chunks[ALPHA_TAG] = _deflate(stack.alpha)
    if stack.missing is not None:
        mask = _deflate(np.packbits(stack.missing))
        chunks[GAPS_TAG] = sized(mask) + sized(_deflate(stack.pixels[stack.missing]))
    return chunks


def complete(pixels: Array, header: Header, chunks: dict[bytes, bytes]) -> Stack:
    """The decoded pixels with their gaps and alpha."""
    if header.nodata is not None:
        avoid_nodata(pixels, header.nodata)
    if GAPS_TAG in chunks:
        reader = Reader(chunks[GAPS_TAG])
        bits = _inflate(reader.sized(), np.dtype(np.uint8), -(-pixels.size // 8))
        missing = np.unpackbits(bits, count=pixels.size).view(bool).reshape(pixels.shape)
        pixels[missing] = _inflate(reader.sized(), header.dtype, int(missing.sum()))
    alpha = None
    if header.alpha:
        values = _inflate(required(chunks, ALPHA_TAG), header.dtype, pixels[..., 0].size)
        alpha = values.reshape(*pixels.shape[:3], 1)
    return Stack(pixels, header.axes, alpha, header.nodata, header.colour)


def inflate(payload: bytes, most_bytes: int) -> bytes:
    inflater = zlib.decompressobj()
    try:
        raw = inflater.decompress(payload, min(most_bytes + 1, sys.maxsize))
    except zlib.error as error:
        raise damaged("a deflate stream does not decode") from error
    if not inflater.eof or len(raw) > most_bytes:
        raise damaged("a deflate stream has the wrong length")
    return raw


def _deflate(values: Array) -> bytes:
    return zlib.compress(values.astype(values.dtype.newbyteorder("<")).tobytes(), 9)


def _inflate(payload: bytes, dtype: np.dtype[np.generic], count: int) -> Array:
    raw = inflate(payload, count * dtype.itemsize)
    if len(raw) != count * dtype.itemsize:
        raise damaged("a deflate stream has the wrong length")
    return np.frombuffer(raw, dtype.newbyteorder("<")).astype(dtype)
