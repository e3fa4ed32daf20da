"""The outside of a file: magic, version, chunks and checksum. It knows nothing of pixels."""

import struct
import zlib
from collections.abc import Collection, Mapping

from imgpca.errors import FormatError

MAGIC = b"\x89PCA"
VERSION = 1
CHECKSUM = struct.Struct("<I")


def pack(chunks: Mapping[bytes, bytes]) -> bytes:
    parts = [MAGIC, bytes([VERSION])]
    for tag, payload in chunks.items():
        parts += [tag, sized(payload)]
    body = b"".join(parts)
    return body + CHECKSUM.pack(zlib.crc32(body))


def unpack(data: bytes, known: Collection[bytes]) -> dict[bytes, bytes]:
    """The chunks by tag. An unknown one is skipped if its tag starts with a small letter."""
    if data[: len(MAGIC)] != MAGIC:
        raise FormatError("this is no .ipca file; give one that imgpca compress wrote")
    reader = Reader(data[len(MAGIC) : -CHECKSUM.size])
    if (version := reader.take(1)[0]) > VERSION:
        raise newer(f"format version {version}")
    if not version or data[-CHECKSUM.size :] != CHECKSUM.pack(zlib.crc32(data[: -CHECKSUM.size])):
        raise damaged("its checksum does not match")
    chunks: dict[bytes, bytes] = {}
    while not reader.finished:
        tag, payload = reader.take(4), reader.sized()
        if tag in chunks:
            raise damaged(f"chunk {tag!r} stands twice")
        if tag in known:
            chunks[tag] = payload
        elif not tag[:1].islower():
            raise newer(f"chunk {tag!r}")
    return chunks


def required(chunks: Mapping[bytes, bytes], tag: bytes) -> bytes:
    if tag not in chunks:
        raise damaged(f"chunk {tag!r} is missing")
    return chunks[tag]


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

    def varint(self) -> int:
        number = 0
        for shift in range(0, 63, 7):
            byte = self.take(1)[0]
            number |= (byte & 0x7F) << shift
            if byte < 0x80:
                return number
        raise damaged("a number is too long")

    def sized(self) -> bytes:
        return self.take(self.varint())

    def float64(self) -> float:
        return float(struct.unpack("<d", self.take(8))[0])
