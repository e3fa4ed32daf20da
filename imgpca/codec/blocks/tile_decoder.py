"""Decode the planes of one tile."""

import numpy as np

from imgpca.arrays import Array
from imgpca.codec.blocks.syntax import code_plane
from imgpca.codec.blocks.workspace import BLOCK, new_maps, new_planes, select_plane
from imgpca.codec.range_coder import read_stream
from imgpca.runtime.kernels import Struct, new_struct


def decode_tile(stream: bytes, shape: tuple[int, ...], tables: Struct) -> tuple[Array, Array]:
    """The planes and maps of a tile of `shape`: frames, planes in each, height and width."""
    frames, channels, height, width = shape
    planes, maps = (new(frames * channels, height, width) for new in (new_planes, new_maps))
    block, contexts = new_struct(BLOCK), tables.contexts.copy()

    def code(coder: Struct, data: Array) -> None:
        for plane in range(len(planes)):
            select_plane(block, plane, shape)
            code_plane(coder, data, contexts, block, tables, planes, maps, np.zeros(0, np.int32))

    read_stream(code, stream)
    return planes, maps
