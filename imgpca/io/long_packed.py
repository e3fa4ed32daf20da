"""Read an `.ipca` file without holding it: first its outline, and then a part at a time."""

import os
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from imgpca.codec import container
from imgpca.codec.container import CHECKSUM, MAGIC, Chunk, Reader, damaged
from imgpca.codec.decoder import Packed
from imgpca.codec.parts import CODERS, FINISHES, Part, group_parts
from imgpca.codec.sections import split_sections
from imgpca.io.packed import open_packed
from imgpca.limits import check_total_pixels

START = MAGIC + bytes([container.VERSION])
BLOCK_BYTES = 2**20
LONGEST_CHUNK_HEAD = 4 + 9
PART_HEAD_BYTES = 32  # enough for its frames, its k and its model


def open_outline(path: Path, max_pixels: int) -> list[Packed]:
    """As `open_packed`, but with only the first bytes of each part, so not to be decoded."""
    with path.open("rb") as file:
        if file.read(len(START)) != START:
            return open_packed(path, max_pixels)  # which says what the file is instead
        _check_sum(file)
        outline = container.pack(_chunks(file, PART_HEAD_BYTES))
    sections = list(map(Packed, split_sections(outline)))
    check_total_pixels((section.header.shape for section in sections), max_pixels)
    return sections


def read_parts(path: Path) -> Iterator[Part]:
    """The parts of a file whose outline is sound and has one section."""
    with path.open("rb") as file:
        held: list[Chunk] = []
        for chunk in _chunks(file):
            if chunk.tag in CODERS:
                yield from group_parts(held)
                held = []
            if chunk.tag in (*CODERS, *FINISHES):
                held.append(chunk)
        yield from group_parts(held)


def _body_bytes(file: BinaryIO) -> int:
    return os.fstat(file.fileno()).st_size - CHECKSUM.size


def _check_sum(file: BinaryIO) -> None:
    end, checksum = _body_bytes(file), 0
    file.seek(0)
    for start in range(0, end, BLOCK_BYTES):
        checksum = zlib.crc32(file.read(min(BLOCK_BYTES, end - start)), checksum)
    if file.read() != CHECKSUM.pack(checksum):
        raise damaged("its checksum does not match")


def _chunks(file: BinaryIO, most_of_a_part: int | None = None) -> Iterator[Chunk]:
    position, end = len(START), _body_bytes(file)
    while position < end:
        file.seek(position)
        head = file.read(min(LONGEST_CHUNK_HEAD, end - position))
        reader = Reader(head)
        tag, length = reader.take(4), reader.varint()
        start = position + len(head) - len(reader.rest())
        if (position := start + length) > end:
            raise damaged("it ends early")
        if most_of_a_part and tag in (*CODERS, *FINISHES):
            length = min(length, most_of_a_part)
        file.seek(start)
        yield Chunk(tag, file.read(length))
