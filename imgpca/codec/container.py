"""The outside of a file: magic, version, chunks and checksum. It knows nothing of pixels."""

import struct
import zlib
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from imgpca.errors import FormatError

MAGIC = b"\x89PCA"
VERSION = 1
CHECKSUM = struct.Struct("<I")


class Chunk(NamedTuple):
    tag: bytes
    payload: bytes

    @property
    def required(self) -> bool:
        """A reader may skip a chunk that it does not know only if its tag starts small."""
        return not self.tag[:1].islower()

    def to_bytes(self) -> bytes:
        return self.tag + sized(self.payload)


def pack(chunks: Iterable[Chunk]) -> bytes:
    return b"".join(pack_lazily(chunks))


def pack_lazily(chunks: Iterable[Chunk]) -> Iterator[bytes]:
    """The file in pieces, each as soon as its chunk is there."""
    start = MAGIC + bytes([VERSION])
    checksum = zlib.crc32(start)
    yield start
    for piece in map(Chunk.to_bytes, chunks):
        checksum = zlib.crc32(piece, checksum)
        yield piece
    yield CHECKSUM.pack(checksum)


def unpack(data: bytes) -> list[Chunk]:
    if data[: len(MAGIC)] != MAGIC:
        raise FormatError("this is no .ipca file; give one that imgpca compress wrote")
    body = data[: -CHECKSUM.size]
    reader = Reader(body)
    if (version := reader.take(len(MAGIC) + 1)[-1]) > VERSION:
        raise newer(f"format version {version}")
    if not version or data[-CHECKSUM.size :] != CHECKSUM.pack(zlib.crc32(body)):
        raise damaged("its checksum does not match")
    chunks = []
    while not reader.finished:
        chunks.append(Chunk(reader.take(4), reader.sized()))
    return chunks


def damaged(cause: str) -> FormatError:
    return FormatError(f"the .ipca file is cut or damaged ({cause}); restore it from a copy")


def newer(feature: str) -> FormatError:
    return FormatError(f"the .ipca file uses {feature}, from a newer version; upgrade imgpca")


def varint(*numbers: int) -> bytes:
    """Unsigned LEB128: seven bits a byte, lowest first."""
    encoded = bytearray()
    for number in numbers:
        while number > 0x7F:
            encoded.append(number & 0x7F | 0x80)
            number >>= 7
        encoded.append(number)
    return bytes(encoded)


def signed(*numbers: int) -> bytes:
    """As `varint`, in the order 0, -1, 1, -2, 2."""
    return varint(*(2 * number if number >= 0 else ~(2 * number) for number in numbers))


def sized(payload: bytes) -> bytes:
    return varint(len(payload)) + payload


def float64(*numbers: float) -> bytes:
    return struct.pack(f"<{len(numbers)}d", *numbers)


class Reader:
    """Reads the fields above, and never past the end."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        self._position = 0

    @property
    def finished(self) -> bool:
        return self._position == len(self._data)

    def take(self, count: int) -> bytes:
        if count > len(self._data) - self._position:
            raise damaged("it ends early")
        self._position += count
        return self._data[self._position - count : self._position]

    def rest(self) -> bytes:
        return self.take(len(self._data) - self._position)

    def varint(self) -> int:
        number = 0
        for shift in range(0, 63, 7):
            byte = self.take(1)[0]
            number |= (byte & 0x7F) << shift
            if byte < 0x80:
                return number
        raise damaged("a number is too long")

    def signed(self) -> int:
        half, negative = divmod(self.varint(), 2)
        return ~half if negative else half

    def sized(self) -> bytes:
        return self.take(self.varint())

    def float64(self) -> float:
        return float(struct.unpack("<d", self.take(8))[0])
