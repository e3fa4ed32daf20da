"""A DNG's masks and depth maps. New raw values leave them true, so they are carried as coded."""

import io
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any

from imgpca.io.directories import LONG, POINTERS, Directory, read_directory
from imgpca.io.exif import exif_bytes, exif_directory
from imgpca.io.formats.raw.tags import Tag, field_of, integers

# As subfile types: transparency, depth, each also reduced, and a semantic mask.
KINDS = (4, 5, 8, 9, 0x10004)
# Parts of a header, for each number.
TAGS = "mask {} tags"
BLOCKS = "mask {} blocks"


def mask_parts(data: bytes, tiff: Any, pages: Sequence[Any]) -> dict[str, bytes]:
    parts = {}
    for number, page in enumerate(pages):
        codes = frozenset(page.tags.keys()) - {Tag.SUB_IFDS, *POINTERS}
        tags = read_directory(io.BytesIO(data), page.offset, tiff.byteorder, tiff.is_bigtiff, codes)
        tags[Tag.TILE_BYTES if page.is_tiled else Tag.STRIP_BYTES] = field_of(
            LONG, page.databytecounts
        )
        places = zip(page.dataoffsets, page.databytecounts, strict=True)
        parts[TAGS.format(number)] = exif_bytes(tags)
        parts[BLOCKS.format(number)] = b"".join(
            data[start : start + size] for start, size in places
        )
    return parts


def placed_masks(parts: Mapping[str, bytes], offset: int) -> tuple[list[Directory], bytes]:
    """The directory of each mask, and all their blocks, which are to be written at `offset`."""
    directories: list[Directory] = []
    blocks = b""
    while TAGS.format(len(directories)) in parts:
        number = len(directories)
        tags = exif_directory(parts[TAGS.format(number)])
        is_tiled = Tag.TILE_BYTES in tags
        sizes = integers(tags, Tag.TILE_BYTES if is_tiled else Tag.STRIP_BYTES)
        starts = list(accumulate(sizes[:-1], initial=offset + len(blocks)))
        tags[Tag.TILE_OFFSETS if is_tiled else Tag.STRIP_OFFSETS] = field_of(LONG, starts)
        directories.append(tags)
        blocks += parts[BLOCKS.format(number)]
    return directories, blocks
