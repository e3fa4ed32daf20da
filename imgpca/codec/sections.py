"""Several arrays in one file: each is a section, which starts at a HEAD chunk."""

import zlib
from collections.abc import Sequence

from imgpca.codec.container import CHECKSUM, MAGIC, VERSION, Reader, damaged, sized

HEAD = b"HEAD"
PREAMBLE = len(MAGIC) + 1  # with the version


def join_sections(files: Sequence[bytes]) -> bytes:
    """One file from files of one array each."""
    bodies = [file[PREAMBLE : -CHECKSUM.size] for file in files]
    if not all(body.startswith(HEAD) for body in bodies):
        raise ValueError("a section must start with its HEAD chunk")
    return _sealed(max(file[:PREAMBLE] for file in files), bodies)


def split_sections(data: bytes) -> list[bytes]:
    """A file of one array for each section.

    What is no `.ipca` file of a known version comes back whole, for the decoder to explain.
    """
    preamble = data[:PREAMBLE]
    if preamble[:-1] != MAGIC or preamble[-1] > VERSION:
        return [data]
    # The pieces get new checksums, which must not vouch for damage.
    if data[-CHECKSUM.size :] != CHECKSUM.pack(zlib.crc32(memoryview(data)[: -CHECKSUM.size])):
        raise damaged("its checksum does not match")
    reader = Reader(data[PREAMBLE : -CHECKSUM.size])
    sections: list[list[bytes]] = [[]]
    has_head = False
    while not reader.finished:
        tag, payload = reader.take(4), reader.sized()
        if tag == HEAD and has_head:
            sections.append([])
        has_head |= tag == HEAD
        sections[-1] += [tag, sized(payload)]
    return [data] if len(sections) == 1 else [_sealed(preamble, parts) for parts in sections]


def _sealed(preamble: bytes, parts: Sequence[bytes]) -> bytes:
    body = b"".join([preamble, *parts])
    return body + CHECKSUM.pack(zlib.crc32(body))
