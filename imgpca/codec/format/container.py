"""The fields and chunks that a file is made of. They know nothing of pixels.

Those are held in parts: each is a chunk of one of the coders, and its side chunks.
"""

import struct
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from imgpca.errors import FormatError
from imgpca.notes import Option, Sentence

MAGIC = b"\x89PCA"

# The chunks that describe a section.
HEAD = b"HEAD"
OWN_AXES = b"axes"
GRID = b"GRID"
MEMBERS = b"srcs"
SECTION_CHUNKS = HEAD, OWN_AXES, GRID, MEMBERS

# The chunks that start a part, with the names that `info` gives their coders.
TOP_K = b"TOPK"
MODEL = b"MODL"
BLOCKS = b"BLKS"
SHAPED_BLOCKS = b"BLK2"
PIXELS = b"PIXL"
FAST_PIXELS = b"FAST"
PALETTE = b"PALT"
FILE = b"FILE"
CODERS = {
    TOP_K: "top-k",
    MODEL: "model",
    BLOCKS: "blocks",
    SHAPED_BLOCKS: "blocks",
    PIXELS: "pixels",
    FAST_PIXELS: "pixels",
    PALETTE: "pixels",
    FILE: "file",
}

# The chunks that may follow in a part, in the order in which they apply.
CORRECTIONS = b"CORR"
CURVES = b"CURV"
OPSIN = b"OPSN"
LOWS = b"LOWS"
CELLS = b"CELS"
RANGE = b"span"
FLAT = b"flat"
KEPT = b"KEPT"
ALPHA = b"ALPH"
MASK = b"mask"
SIDE_CHUNKS = CORRECTIONS, CURVES, OPSIN, LOWS, CELLS, RANGE, FLAT, KEPT, ALPHA, MASK

MODEL_ID_BYTES = 8


class Chunk(NamedTuple):
    tag: bytes
    payload: bytes


def joined(chunks: Iterable[Chunk]) -> bytes:
    return b"".join(tag + sized(payload) for tag, payload in chunks)


def split(data: bytes) -> Iterator[Chunk]:
    reader = Reader(data)
    while not reader.finished:
        yield Chunk(reader.take(4), reader.sized())


def is_of_part(tag: bytes) -> bool:
    """Whether a chunk belongs to a part. One that is unknown and may not be skipped raises."""
    if tag in CODERS or tag in SIDE_CHUNKS:
        return True
    if tag not in SECTION_CHUNKS and not tag[:1].islower():
        raise newer(f"chunk {tag!r}")
    return False


@dataclass(frozen=True)
class Part:
    """What is checked and decoded alone: a coder's chunk, and the side chunks by their tags."""

    coded: Chunk
    side_chunks: dict[bytes, bytes] = field(default_factory=dict)

    @classmethod
    def parse(cls, data: bytes) -> "Part":
        chunks = [chunk for chunk in split(data) if is_of_part(chunk.tag)]
        side_chunks = dict(chunks[1:])
        if not chunks or chunks[0].tag not in CODERS or side_chunks.keys() & CODERS:
            raise damaged("a part does not have one coder")
        if len(side_chunks) < len(chunks) - 1:
            raise damaged("a part has a chunk twice")
        return cls(chunks[0], side_chunks)

    @property
    def frames(self) -> int:
        return Reader(self.coded.payload).varint()

    @property
    def k(self) -> int | None:
        """The number of components in its one PCA, of windows or of channels."""
        reader = Reader(self.coded.payload)
        reader.varint()  # its frames
        has_pca = CODERS[self.coded.tag] not in ("pixels", "file")
        return reader.varint() if has_pca else None

    @property
    def model_id(self) -> str | None:
        if self.coded.tag != MODEL:
            return None
        reader = Reader(self.coded.payload)
        reader.varint()  # its frames
        reader.varint()  # k
        return reader.take(MODEL_ID_BYTES).hex()

    def to_bytes(self) -> bytes:
        tags = [tag for tag in SIDE_CHUNKS if tag in self.side_chunks]
        return joined([self.coded, *(Chunk(tag, self.side_chunks[tag]) for tag in tags)])

    def with_side_chunks(self, *chunks: Chunk) -> "Part":
        return Part(self.coded, self.side_chunks | dict(chunks))


def damaged(cause: str, can_rescue: bool = False) -> FormatError:
    template = "the .ipca file is cut or damaged ({}); restore it from a copy"
    if can_rescue:
        template += ", or decompress the rest with {}"
        return FormatError(Sentence(template, cause, Option("rescue", True)))
    return FormatError(Sentence(template, cause))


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

    def varints(self, count: int) -> tuple[int, ...]:
        return tuple(self.varint() for _ in range(count))

    def signed(self) -> int:
        half, negative = divmod(self.varint(), 2)
        return ~half if negative else half

    def sized(self) -> bytes:
        return self.take(self.varint())

    def float64(self) -> float:
        return float(struct.unpack("<d", self.take(8))[0])
