"""Write a DNG: the raw image in tiles of lossless JPEG, and a preview of the new pixels."""

import io
from collections.abc import Sequence
from itertools import product
from typing import Any, BinaryIO

import numpy as np
from imagecodecs import jpeg8_encode
from PIL import Image

from imgpca.arrays import Array
from imgpca.image.mosaic import PERSONAL_TAGS, is_raw
from imgpca.image.picture import Metadata
from imgpca.image.source import Source
from imgpca.io.capabilities import Capabilities
from imgpca.io.datasets import parts_of
from imgpca.io.directories import LONG, Directory, Field
from imgpca.io.exif import exif_directory
from imgpca.io.formats.raw.developing import rendered
from imgpca.io.formats.raw.dng import offsets_of, stored_image, write_tiff
from imgpca.io.formats.raw.masks import placed_masks
from imgpca.io.formats.raw.tags import (
    BYTE,
    BYTE_ORDER,
    ORIGINAL,
    UNDEFINED,
    Tag,
    field_of,
    fields_of,
    history_of,
    integers,
)
from imgpca.io.history import unrecorded
from imgpca.io.tiff_tags import ASCII, SHORT, XMP
from imgpca.notes import Note
from imgpca.runtime.threads import ordered_map

CAPABILITIES = Capabilities(
    None, ("exif", "xmp", "nodata", "history"), parses_exif=True, is_viewed=False
)
LEAST_VERSION = [1, 1, 0, 0]  # in a file of 1.0, 16-bit lossless JPEG is decoded by another rule
TILE = 256
TILE_UNIT = 16  # TIFF wants the sides of tiles in multiples of this
PREVIEW_SIDE = 1024
JPEG = 7  # as a compression
YCBCR = 6  # as a photometric interpretation


def obstacle(source: Source) -> str | None:
    if not is_raw(source.metadata, source.spec.nyxc):
        return "an image that is not all of a camera's raw file"
    return None if source.spec.dtype.name == "uint16" else f"{source.spec.dtype.name} values"


def write(file: BinaryIO, sources: Sequence[Source]) -> list[Note]:
    (source,) = sources
    tags, values = stored_image(source)
    tags = _with_metadata(tags, source.metadata)
    rows, columns = _tile_shape(*values.shape[:2])
    tiles = list(ordered_map(_lossless_jpeg, _tiles_of(values, rows, columns)))
    preview, preview_size = _preview_of(source)

    parts = parts_of(source)
    *tile_offsets, preview_offset = offsets_of([*tiles, preview])
    mask_tags, masks = placed_masks(parts, preview_offset + len(preview))
    tiling: dict[Tag, Any] = {
        Tag.TILE_WIDTH: columns,
        Tag.TILE_HEIGHT: rows,
        Tag.TILE_OFFSETS: tile_offsets,
        Tag.TILE_BYTES: list(map(len, tiles)),
    }
    tags |= fields_of(LONG, tiling)
    tags[Tag.COMPRESSION] = field_of(SHORT, JPEG)
    for code in tags.keys() & {Tag.VERSION, Tag.BACKWARD_VERSION}:
        tags[code] = field_of(BYTE, max(integers(tags, code), LEAST_VERSION))
    below = [_preview_tags(preview_size, preview_offset, len(preview)), *mask_tags]
    write_tiff(file, tags, [*tiles, preview, masks], below, parts.get(BYTE_ORDER, b"<").decode())
    return []


def _with_metadata(tags: Directory, metadata: Metadata) -> Directory:
    assert metadata.header is not None
    personal = metadata.header.parts.get(PERSONAL_TAGS)
    if personal:
        tags |= exif_directory(personal)
    if ORIGINAL in metadata.header.parts:
        tags[Tag.ORIGINAL] = Field(UNDEFINED, metadata.header.parts[ORIGINAL])
    if metadata.exif:
        tags = exif_directory(metadata.exif) | tags
    if metadata.xmp:
        tags[XMP] = Field(BYTE, metadata.xmp)
    if any(line.startswith("denoised") for line in metadata.history):
        tags.pop(Tag.NOISE_PROFILE, None)  # a raw converter would smooth away noise that is gone
    if metadata.history:
        recorded = history_of(tags)
        lines = [*recorded, *unrecorded([metadata.history], recorded)]
        tags[Tag.HISTORY] = Field(ASCII, "\n".join(lines).encode() + b"\0")
    return tags


def _tile_shape(height: int, width: int) -> tuple[int, int]:
    """LibRaw misreads a single tile, and tiles that are wider than the image or half as wide."""
    rows = min(TILE, max(height // (2 * TILE_UNIT), 1) * TILE_UNIT)
    if width == 2 * TILE:
        return rows, TILE - TILE_UNIT
    return rows, min(TILE, width - width % TILE_UNIT)


def _tiles_of(values: Array, rows: int, columns: int) -> list[Array]:
    height, width, _ = values.shape
    padded = np.pad(values, [(0, -height % rows), (0, -width % columns), (0, 0)])
    corners = product(range(0, height, rows), range(0, width, columns))
    return [padded[y : y + rows, x : x + columns] for y, x in corners]


def _preview_of(source: Source) -> tuple[bytes, tuple[int, int]]:
    """A JPEG, and its width and height."""
    preview = Image.fromarray(rendered(source, 8, half_size=True))
    preview.thumbnail((PREVIEW_SIDE, PREVIEW_SIDE))
    file = io.BytesIO()
    preview.convert("RGB").save(file, "JPEG", quality=90, subsampling="4:2:0")
    return file.getvalue(), preview.size


def _lossless_jpeg(tile: Array) -> bytes:
    """A mosaic's row is coded as two components, so that each is predicted from its own colour."""
    tile = np.ascontiguousarray(tile.reshape(len(tile), -1, 2) if tile.shape[2] == 1 else tile)
    as_it_is: dict[str, Any] = {"colorspace": "unknown", "outcolorspace": "unknown"}
    return bytes(jpeg8_encode(tile, lossless=True, predictor=1, bitspersample=16, **as_it_is))


def _preview_tags(size: tuple[int, int], offset: int, length: int) -> Directory:
    width, height = size
    shorts: dict[Tag, Any] = {
        Tag.BITS: (8, 8, 8),
        Tag.COMPRESSION: JPEG,
        Tag.PHOTOMETRIC: YCBCR,
        Tag.SAMPLES: 3,
        Tag.PLANAR: 1,
        Tag.SUBSAMPLING: (2, 2),
    }
    longs = {
        Tag.SUBFILE_TYPE: 1,
        Tag.WIDTH: width,
        Tag.HEIGHT: height,
        Tag.ROWS_PER_STRIP: height,
        Tag.STRIP_OFFSETS: offset,
        Tag.STRIP_BYTES: length,
    }
    return fields_of(LONG, longs) | fields_of(SHORT, shorts)
