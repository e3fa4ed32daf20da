"""Deflate streams of a bounded length."""

import sys
import zlib

from imgpca.codec.container import damaged


def inflate(payload: bytes, most_bytes: int) -> bytes:
    inflater = zlib.decompressobj()
    try:
        raw = inflater.decompress(payload, min(most_bytes + 1, sys.maxsize))
    except zlib.error as error:
        raise damaged("a deflate stream does not decode") from error
    if not inflater.eof or len(raw) > most_bytes:
        raise damaged("a deflate stream has the wrong length")
    return raw
