"""Several arrays in one file: each is a section, which starts at a HEAD chunk."""

from collections.abc import Sequence

from imgpca.codec import container, header
from imgpca.codec.container import Chunk


def join_sections(files: Sequence[bytes]) -> bytes:
    """One file from files of one array each."""
    return container.pack(chunk for file in files for chunk in container.unpack(file))


def split_sections(data: bytes) -> list[bytes]:
    """A complete file of one array for each section."""
    sections: list[list[Chunk]] = []
    for chunk in container.unpack(data):
        if chunk.tag == header.TAG or not sections:
            sections.append([])
        sections[-1].append(chunk)
    return list(map(container.pack, sections)) if len(sections) > 1 else [data]
