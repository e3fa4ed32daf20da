"""The BLKS and BLK2 chunks: a PCA across channels, whose scores go through the block coder."""

import numpy as np
from numpy.typing import DTypeLike

from imgpca.arrays import Array
from imgpca.codec.blocks.syntax import code_plane
from imgpca.codec.blocks.tables import TABLE_SET, built_in_tables
from imgpca.codec.blocks.weighting import KNOTS, SCALES, Weighting, count_cells
from imgpca.codec.blocks.workspace import BLOCK, new_tile, select_plane
from imgpca.codec.format.container import Reader, damaged, newer
from imgpca.codec.format.range_coder import read_stream
from imgpca.codec.format.tiles import Tile, extent, read_tiles
from imgpca.codec.lossless.planes import decode_planes
from imgpca.codec.top_k.basis import Basis
from imgpca.runtime.kernels import Struct, new_struct
from imgpca.runtime.progress import counted
from imgpca.runtime.threads import ordered_map

MAX_CHANNELS = 4096
# The flags of BLK2.
STACKED = 1
WEIGHTED = 2


def decode_shaped(reader: Reader, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    return decode(reader, shape, dtype, has_flags=True)


def decode(
    reader: Reader, shape: tuple[int, ...], dtype: DTypeLike, has_flags: bool = False
) -> Array:
    k = reader.varint()
    table_set = reader.varint()
    if table_set != TABLE_SET:
        raise newer(f"table set {table_set}")
    if not k <= shape[3] <= MAX_CHANNELS:
        raise damaged("it claims more components than there can be")
    flags = reader.varint() if has_flags else 0
    if flags not in (0, STACKED, WEIGHTED):
        raise newer(f"block flags {flags}")
    weight_count = k * len(KNOTS) if flags == WEIGHTED else 0
    weights = np.frombuffer(reader.take(weight_count), np.uint8)
    if not weights.all():
        raise damaged("a weight is out of range")
    basis = Basis.read(reader, k, (1, 1, shape[3]))
    tables = built_in_tables()
    tasks = read_tiles(reader, shape)

    def decode_tile(task: tuple[Tile, bytes]) -> Array:
        tile, stream = task
        tile_shape = plane_shape(tile, k, flags == STACKED)
        weighting = None
        if weights.size:
            frames, _, height, width = tile_shape
            inner = Reader(stream)
            scales = decode_planes(inner.sized(), (frames, count_cells(height), count_cells(width)))
            weighting = Weighting(weights.reshape(k, -1), scales.clip(0, len(SCALES) - 1))
            stream = inner.rest()
        planes = decode_tile_planes(stream, tile_shape, tables, weighting)
        return to_pixels(planes, basis, tile, dtype)

    pixels = np.empty(shape, dtype)
    parts = counted(ordered_map(decode_tile, tasks), len(tasks))
    for (tile, _), part in zip(tasks, parts, strict=True):
        pixels[tile] = part
    return pixels


def plane_shape(tile: Tile, k: int, stacked: bool) -> tuple[int, ...]:
    """Frames, planes in each, height and width. `stacked` frames are one, below each other."""
    frames, height, width = extent(tile)
    return (1, k, frames * height, width) if stacked else (frames, k, height, width)


def to_pixels(planes: Array, basis: Basis, tile: Tile, dtype: DTypeLike) -> Array:
    frames, height, width = extent(tile)
    _, rows, stride = planes.shape
    count = frames * height // rows
    scores = planes[: count * basis.k].reshape(count, basis.k, rows * stride).swapaxes(0, 1)
    samples = basis.combine(scores.reshape(basis.k, frames * height * stride), dtype)
    return samples.reshape(frames, height, stride, -1)[:, :, :width]


def decode_tile_planes(
    stream: bytes, shape: tuple[int, ...], tables: Struct, weighting: Weighting | None
) -> Array:
    planes, maps = new_tile(shape, weighting)
    block = new_struct(BLOCK)
    contexts = tables.contexts.copy()

    def code(coder: Struct, data: Array) -> None:
        for plane in range(len(maps)):
            select_plane(block, plane, shape, weighting)
            code_plane(coder, data, contexts, block, tables, planes, maps, np.zeros(0, np.int32))

    read_stream(code, stream)
    return planes
