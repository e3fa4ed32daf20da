"""The outside of a file: magic, version, chunks and checksum. It knows nothing of pixels.

Those are held in parts: each is a chunk of one of the coders, and its side chunks.
"""

import io
import itertools
import struct
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import BinaryIO, NamedTuple

from imgpca.errors import FormatError

MAGIC = b"\x89PCA"
VERSION = 1
CHECKSUM = struct.Struct("<I")
OVERHEAD = len(MAGIC) + 1 + CHECKSUM.size
BLOCK_BYTES = 2**20
HEAD_BYTES = 48  # enough for a tag, a length, and a part's frames, k and model
TOP_K, MODEL, BLOCKS, PIXELS = b"TOPK", b"MODL", b"BLKS", b"PIXL"
CODERS = {TOP_K: "top-k", MODEL: "model", BLOCKS: "blocks", PIXELS: "pixels"}
CORRECTIONS, KEPT, ALPHA, MASK = SIDE_CHUNKS = b"CORR", b"KEPT", b"ALPH", b"mask"
MODEL_ID_BYTES = 8


class Chunk(NamedTuple):
    tag: bytes
    payload: bytes


def joined(chunks: Iterable[Chunk]) -> bytes:
    return b"".join(tag + sized(payload) for tag, payload in chunks)


@dataclass(frozen=True)
class Part:
    coded: Chunk
    side_chunks: dict[bytes, bytes] = field(default_factory=dict)

    @property
    def frames(self) -> int:
        return Reader(self.coded.payload).varint()

    @property
    def k(self) -> int | None:
        """The number of components in its one PCA, of windows or of channels."""
        reader = Reader(self.coded.payload)
        reader.varint()
        return None if self.coded.tag == PIXELS else reader.varint()

    @property
    def model_id(self) -> str | None:
        if self.coded.tag != MODEL:
            return None
        reader = Reader(self.coded.payload)
        reader.varint(), reader.varint()
        return reader.take(MODEL_ID_BYTES).hex()

    def to_bytes(self) -> bytes:
        tags = [tag for tag in SIDE_CHUNKS if tag in self.side_chunks]
        return joined([self.coded, *(Chunk(tag, self.side_chunks[tag]) for tag in tags)])

    def with_side_chunks(self, *chunks: Chunk) -> "Part":
        return Part(self.coded, self.side_chunks | dict(chunks))


class Entry(NamedTuple):
    """Where a chunk's payload lies in a file, and its first bytes."""

    tag: bytes
    start: int
    length: int
    head: bytes

    def read(self, file: BinaryIO) -> Chunk:
        file.seek(self.start)
        return Chunk(self.tag, file.read(self.length))


def write(file: BinaryIO, pieces: Iterable[bytes]) -> None:
    """Write a file around the bytes of its chunks, which may come in pieces of any size."""
    checksum = 0
    for piece in itertools.chain([MAGIC + bytes([VERSION])], pieces):
        checksum = zlib.crc32(piece, checksum)
        file.write(piece)
    file.write(CHECKSUM.pack(checksum))


def index(file: BinaryIO) -> list[Entry]:
    """The chunks of a file whose checksum is right. The file is never held whole."""
    start = file.read(len(MAGIC) + 1)
    if not start.startswith(MAGIC):
        raise FormatError("this is no .ipca file; give one that imgpca compress wrote")
    position, end = len(MAGIC) + 1, file.seek(0, io.SEEK_END) - CHECKSUM.size
    if end < position:
        raise damaged("it ends early")
    if (version := start[-1]) > VERSION:
        raise newer(f"format version {version}")
    checksum = file.seek(0)
    for done in range(0, end, BLOCK_BYTES):
        checksum = zlib.crc32(file.read(min(BLOCK_BYTES, end - done)), checksum)
    if not version or file.read() != CHECKSUM.pack(checksum):
        raise damaged("its checksum does not match")
    entries = []
    while position < end:
        file.seek(position)
        seen = file.read(min(HEAD_BYTES, end - position))
        reader = Reader(seen)
        tag, length, head = reader.take(4), reader.varint(), reader.rest()
        entries.append(Entry(tag, position + len(seen) - len(head), length, head[:length]))
        if (position := entries[-1].start + length) > end:
            raise damaged("it ends early")
    return entries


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
