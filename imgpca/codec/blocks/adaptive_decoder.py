"""The BLKS chunk: a PCA across channels, whose score images go through the block coder."""

import numpy as np
from numpy.typing import DTypeLike

from imgpca.arrays import Array
from imgpca.codec.basis import Basis
from imgpca.codec.blocks.syntax import code_plane
from imgpca.codec.blocks.tables import TABLE_SET, built_in_tables
from imgpca.codec.blocks.workspace import BLOCK, new_maps, new_planes, select_plane
from imgpca.codec.container import Reader, damaged, newer
from imgpca.codec.range_coder import read_stream
from imgpca.codec.tiles import Tile, extent, read_tiles
from imgpca.runtime.kernels import Struct, new_struct
from imgpca.runtime.progress import counted
from imgpca.runtime.threads import ordered_map

MAX_CHANNELS = 4096


def decode(reader: Reader, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    k, table_set = reader.varint(), reader.varint()
    if table_set != TABLE_SET:
        raise newer(f"table set {table_set}")
    if not k <= shape[3] <= MAX_CHANNELS:
        raise damaged("it claims more components than there can be")
    basis, tables = Basis.read(reader, k, (1, 1, shape[3])), built_in_tables()
    tasks = read_tiles(reader, shape)

    def decode_tile(task: tuple[Tile, bytes]) -> Array:
        tile, stream = task
        frames, height, width = extent(tile)
        planes = _decode_planes(stream, (frames, k, height, width), tables)
        return to_pixels(planes, basis, tile, dtype)

    pixels = np.empty(shape, dtype)
    parts = counted(ordered_map(decode_tile, tasks), len(tasks))
    for (tile, _), part in zip(tasks, parts, strict=True):
        pixels[tile] = part
    return pixels


def to_pixels(planes: Array, basis: Basis, tile: Tile, dtype: DTypeLike) -> Array:
    frames, height, width = extent(tile)
    stride = planes.shape[2]
    scores = planes.reshape(frames, basis.k, height * stride).swapaxes(0, 1)
    samples = basis.combine(scores.reshape(basis.k, frames * height * stride), dtype)
    return samples.reshape(frames, height, stride, -1)[:, :, :width]


def _decode_planes(stream: bytes, shape: tuple[int, ...], tables: Struct) -> Array:
    """The planes of a tile of `shape`: frames, planes in each, height and width."""
    frames, channels, height, width = shape
    planes, maps = (new(frames * channels, height, width) for new in (new_planes, new_maps))
    block, contexts = new_struct(BLOCK), tables.contexts.copy()

    def code(coder: Struct, data: Array) -> None:
        for plane in range(len(planes)):
            select_plane(block, plane, shape)
            code_plane(coder, data, contexts, block, tables, planes, maps, np.zeros(0, np.int32))

    read_stream(code, stream)
    return planes
