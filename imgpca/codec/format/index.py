"""The outside of a file: where its parts lie, and the checksums that guard them.

Version 1 is a run of chunks under one checksum, and serves one image with a part to a section.
Version 2 has a checksum for each part, and an index at both ends.
"""

import io
import struct
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import BinaryIO, NamedTuple

from imgpca import limits
from imgpca.codec.format import container
from imgpca.codec.format.container import (
    CODERS,
    HEAD,
    MAGIC,
    MASK,
    MEMBERS,
    SECTION_CHUNKS,
    Chunk,
    Reader,
    damaged,
    joined,
    newer,
    varint,
)
from imgpca.errors import FormatError

PLAIN = 1  # the format's versions
INDEXED = 2
PART_LIST = b"PART"  # the chunks that only an index has
MEMBERS_LINK = b"META"
WORD = struct.Struct("<I")
START = len(MAGIC) + 1  # after the version
FRAME_BYTES = 2 * WORD.size  # an index's length and checksum
PEEK_BYTES = 24  # enough for a tag, a length, and a part's frames


class Span(NamedTuple):
    """Bytes of a file, with their checksum if they have their own."""

    start: int
    length: int
    checksum: int | None = None

    def read(self, file: BinaryIO) -> bytes | None:
        """None if they are cut off or damaged."""
        if self.start + self.length > file.seek(0, io.SEEK_END):
            return None
        file.seek(self.start)
        data = file.read(self.length)
        return data if self.checksum is None or matches(data, self.checksum) else None


def matches(data: bytes, checksum: int) -> bool:
    return zlib.crc32(data) == checksum


@dataclass
class Listing:
    """One section: the payloads of its header chunks, and where all else lies."""

    header: dict[bytes, bytes]
    members: Span | None = None
    frames: list[int] = field(default_factory=list)  # of each part
    parts: list[Span] = field(default_factory=list)
    masked: bool = False


class Index(NamedTuple):
    """`fault` is damage that has cost nothing so far, or only the parts at the end."""

    version: int
    size: int
    sections: list[Listing]
    fault: str | None = None


def read_index(file: BinaryIO) -> Index:
    size = file.seek(0, io.SEEK_END)
    file.seek(0)
    start = file.read(START)
    front = _front_index(file) if start == MAGIC + bytes([INDEXED]) else None
    if front is not None:
        sections, end = _listings(front)
        is_whole = size == end + len(front) + FRAME_BYTES and _back_index(file, size) == front
        return Index(INDEXED, size, sections, None if is_whole else "its end is missing or changed")
    if start == MAGIC + bytes([PLAIN]) and _has_sound_checksum(file, size):
        return Index(PLAIN, size, _scan(file, size - WORD.size))
    back = _back_index(file, size)
    if back is not None:
        sections, _ = _listings(back)
        return Index(INDEXED, size, sections, "its start is changed")

    if not start.startswith(MAGIC):
        raise FormatError("this is not an .ipca file; give one that imgpca compress wrote")
    if size < START + WORD.size:
        raise damaged("it ends early")
    if start[-1] > INDEXED:
        raise newer(f"format version {start[-1]}")
    raise damaged("its checksum does not match")


def _word(file: BinaryIO, position: int) -> int:
    file.seek(position)
    return int.from_bytes(file.read(WORD.size), "little")


def _front_index(file: BinaryIO) -> bytes | None:
    length = _word(file, START)
    checksum = _word(file, START + WORD.size)
    return Span(START + FRAME_BYTES, length, checksum).read(file)


def _back_index(file: BinaryIO, size: int) -> bytes | None:
    end = size - FRAME_BYTES
    if end < START:
        return None
    length = _word(file, end)
    if not 0 < length <= end:
        return None
    checksum = _word(file, end + WORD.size)
    return Span(end - length, length, checksum).read(file) or None


def _listings(index: bytes) -> tuple[list[Listing], int]:
    """The sections of a version 2 file, and where their bytes end."""
    sections: list[Listing] = []
    position = START + FRAME_BYTES + len(index)

    def next_span(reader: Reader) -> Span:
        nonlocal position
        length = reader.varint()
        (checksum,) = WORD.unpack(reader.take(WORD.size))
        span = Span(position, length, checksum)
        position += length
        return span

    for tag, payload in container.split(index):
        section = _section_of(tag, sections)
        reader = Reader(payload)
        if tag == MEMBERS_LINK:
            section.members = next_span(reader)
        elif tag == PART_LIST:
            section.masked = bool(reader.varint() & 1)
            while not reader.finished:
                section.frames.append(reader.varint())
                section.parts.append(next_span(reader))
        elif container.is_of_part(tag):
            raise damaged(f"chunk {tag!r} is out of place")
        else:
            section.header.setdefault(tag, payload)
    if not sections:
        raise damaged("it does not start with a header")
    return sections, position


def _section_of(tag: bytes, sections: list[Listing]) -> Listing:
    if tag == HEAD:
        sections.append(Listing({}))
    if not sections:
        raise damaged("it does not start with a header")
    return sections[-1]


def _has_sound_checksum(file: BinaryIO, size: int) -> bool:
    """For a version 1 file."""
    file.seek(0)
    checksum = 0
    end = size - WORD.size
    for done in range(0, end, limits.COPY_BYTES):
        checksum = zlib.crc32(file.read(min(limits.COPY_BYTES, end - done)), checksum)
    return end > START and file.read() == WORD.pack(checksum)


def _scan(file: BinaryIO, end: int) -> list[Listing]:
    """The sections of a version 1 file, which is never held whole."""
    sections: list[Listing] = []
    position = START
    while position < end:
        start = position
        file.seek(start)
        peeked = file.read(min(PEEK_BYTES, end - start))
        reader = Reader(peeked)
        tag = reader.take(4)
        length = reader.varint()
        payload_head = reader.rest()
        payload = Span(start + len(peeked) - len(payload_head), length)
        position = payload.start + length
        if position > end:
            raise damaged("it ends early")
        section = _section_of(tag, sections)
        if tag in CODERS:
            section.frames.append(Reader(payload_head[:length]).varint())
            section.parts.append(Span(start, position - start))
        elif container.is_of_part(tag):
            if not section.parts:
                raise damaged(f"chunk {tag!r} is out of place")
            part_start = section.parts[-1].start
            section.parts[-1] = Span(part_start, position - part_start)
            section.masked |= tag == MASK
        elif tag == MEMBERS:
            section.members = section.members or payload
        elif tag in SECTION_CHUNKS and tag not in section.header:
            section.header[tag] = payload.read(file) or b""
    return sections


class Draft(NamedTuple):
    """A section that is ready to be written. Its parts wait in `scratch`, in any order."""

    header: Sequence[Chunk]
    members: bytes
    frames: Sequence[int]
    parts: Sequence[Span]
    masked: bool
    scratch: BinaryIO

    def size(self, indexed: bool) -> int:
        """That of a file of this section alone."""
        parts = sum(span.length for span in self.parts)
        if indexed:
            return START + 2 * (len(self.listed()) + FRAME_BYTES) + len(self.members) + parts
        return START + len(self.opening()) + parts + WORD.size

    def opening(self) -> bytes:
        """What precedes its parts in a version 1 file."""
        chunks = list(self.header)
        if self.members:
            chunks.append(Chunk(MEMBERS, self.members))
        return joined(chunks)

    def listed(self) -> bytes:
        """Its entry in the index of a version 2 file."""

        def link(length: int, checksum: int | None) -> bytes:
            return varint(length) + WORD.pack(checksum)

        chunks = list(self.header)
        if self.members:
            chunks.append(Chunk(MEMBERS_LINK, link(len(self.members), zlib.crc32(self.members))))
        links = b"".join(
            varint(frames) + link(span.length, span.checksum)
            for frames, span in zip(self.frames, self.parts, strict=True)
        )
        chunks.append(Chunk(PART_LIST, varint(self.masked) + links))
        return joined(chunks)

    def moved_to(self, scratch: BinaryIO) -> "Draft":
        """With its parts appended to another scratch file."""
        position = scratch.seek(0, io.SEEK_END)
        scratch.writelines(self.pieces(b""))
        parts = []
        for span in self.parts:
            parts.append(span._replace(start=position))
            position += span.length
        return self._replace(parts=parts, scratch=scratch)

    def pieces(self, opening: bytes) -> Iterator[bytes]:
        yield opening
        for start, length, _ in self.parts:
            self.scratch.seek(start)
            for done in range(0, length, limits.COPY_BYTES):
                yield self.scratch.read(min(limits.COPY_BYTES, length - done))


def write_file(file: BinaryIO, drafts: Sequence[Draft], indexed: bool) -> None:
    if not indexed:
        write_plain(file, (piece for draft in drafts for piece in draft.pieces(draft.opening())))
        return
    index = b"".join(draft.listed() for draft in drafts)
    frame = WORD.pack(len(index)) + WORD.pack(zlib.crc32(index))
    file.write(MAGIC + bytes([INDEXED]) + frame + index)
    for draft in drafts:
        file.writelines(draft.pieces(draft.members))
    file.write(index + frame)


def write_plain(file: BinaryIO, pieces: Iterable[bytes]) -> None:
    """Write a version 1 file around the bytes of its chunks, which may come in any pieces."""
    start = MAGIC + bytes([PLAIN])
    file.write(start)
    checksum = zlib.crc32(start)
    for piece in pieces:
        checksum = zlib.crc32(piece, checksum)
        file.write(piece)
    file.write(WORD.pack(checksum))
