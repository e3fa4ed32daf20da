"""Put a DNG together from pixels and their header. tifffile writes no EXIF directories."""

import struct
from collections.abc import Sequence
from itertools import accumulate
from typing import BinaryIO

import numpy as np

from imgpca.arrays import Array, to_dtype
from imgpca.image.mosaic import DNG_TAGS, to_mosaic
from imgpca.image.source import Source
from imgpca.io.directories import LONG, Directory, directory_bytes
from imgpca.io.exif import exif_directory
from imgpca.io.formats.raw.tags import (
    BORDER,
    Tag,
    active_area,
    border_mask,
    field_of,
    fields_of,
    period_of,
    stored_shape,
    unpack_border,
)
from imgpca.io.tiff_tags import SHORT

START_BYTES = 8
SIGNATURES = {"<": b"II*\0", ">": b"MM\0*"}


def stored_image(source: Source) -> tuple[Directory, Array]:
    """The tags that a raw converter needs, and the whole sensor's YXC values."""
    assert source.metadata.header is not None
    parts = source.metadata.header.parts
    pixels = source.whole().pixels[0]
    tags = exif_directory(parts[DNG_TAGS])
    values = np.empty(stored_shape(tags), np.uint16)
    period = period_of(tags)
    values[border_mask(tags)] = unpack_border(parts[BORDER]).reshape(-1, values.shape[2])
    active = values[active_area(tags)]
    pixels = to_mosaic(pixels, period)[..., None] if period > 1 else pixels
    active[:] = to_dtype(pixels[: len(active), : active.shape[1]], values.dtype)
    tags |= fields_of(SHORT, {Tag.BITS: [16] * values.shape[2], Tag.PLANAR: 1})
    tags[Tag.SUBFILE_TYPE] = field_of(LONG, 0)
    return tags, values


def offsets_of(blocks: Sequence[bytes]) -> list[int]:
    """Where `write_tiff` puts each block of coded pixels."""
    return list(accumulate(map(len, blocks[:-1]), initial=START_BYTES))


def write_tiff(
    file: BinaryIO,
    tags: Directory,
    blocks: Sequence[bytes],
    below: Sequence[Directory] = (),
    order: str = "<",
) -> None:
    """`below` are the directories of further images."""
    padding = bytes(sum(map(len, blocks)) % 2)
    blocks = [*blocks, padding]
    places = []
    for directory in below:
        places.append(START_BYTES + sum(map(len, blocks)))
        blocks.append(directory_bytes(directory, places[-1], order=order))
    if places:
        tags = tags | {Tag.SUB_IFDS: field_of(LONG, places)}
    directory_offset = START_BYTES + sum(map(len, blocks))
    file.write(SIGNATURES[order] + struct.pack(f"{order}I", directory_offset))
    file.writelines([*blocks, directory_bytes(tags, directory_offset, order=order)])
