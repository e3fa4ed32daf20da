"""The chunks that say what array a file holds, and how it is cut into parts."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate

import numpy as np

from imgpca.codec.format.container import (
    GRID,
    HEAD,
    OWN_AXES,
    Chunk,
    Reader,
    damaged,
    float64,
    newer,
    sized,
    varint,
)
from imgpca.errors import OptionError
from imgpca.image.spec import Spec
from imgpca.option_checks import checked_axes
from imgpca.pipeline.grid import Grid

# Files store positions in these lists, so entries are only ever added at the end.
DTYPES = ("b1", "u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8", "c8", "c16")
AXES = ("YX", "YXC", "CYX", "NYX", "NYXC", "NCYX")
MODES = ("patch", "rows", "image", "spectral", "adaptive", "pixel", "file")
KEPT_FILES = "file"  # the mode of an array whose frames are files as they came

HAS_ALPHA = 1
IS_COLOUR = 2
HAS_NODATA = 4
LOSS_BYTES = 8  # of the RMS error, which only a lossy file's header has


def header_chunks(spec: Spec, mode: str, grid: Grid, rmse: float) -> list[Chunk]:
    """HEAD, and only where they are needed, the axes and the cuts through a frame."""
    has_nodata = spec.nodata is not None
    folded = spec.folded()
    flags = spec.alpha * HAS_ALPHA | spec.colour * IS_COLOUR | has_nodata * HAS_NODATA
    head = varint(MODES.index(mode), DTYPES.index(spec.dtype.str[1:]), AXES.index(folded.axes))
    head += varint(flags, *spec.nyxc)
    if spec.nodata is not None:
        head += float64(spec.nodata)
    if rmse:
        head += float64(rmse)
    chunks = [Chunk(HEAD, head)]
    if spec.axes != folded.axes:
        chunks.append(Chunk(OWN_AXES, sized(spec.axes.encode()) + varint(*spec.shape)))
    rows = np.diff(grid.edges[1]).tolist()
    columns = np.diff(grid.edges[2]).tolist()
    if len(rows) > 1 or len(columns) > 1:
        chunks.append(Chunk(GRID, varint(len(rows), *rows, len(columns), *columns)))
    return chunks


def read_head(payload: bytes) -> tuple[str, Spec, float]:
    """The encoder's mode, the array with T and Z counted as N, and the RMS error of its values."""
    reader = Reader(payload)
    mode, dtype, axes, flags = reader.varints(4)
    frames, height, width, channels = reader.varints(4)
    for name, number, count in (
        ("mode", mode, len(MODES)),
        ("pixel type", dtype, len(DTYPES)),
        ("axis order", axes, len(AXES)),
        ("flags", flags, 2 * HAS_NODATA),
    ):
        if number >= count:
            raise newer(f"{name} {number}")
    alpha = bool(flags & HAS_ALPHA)
    colour = bool(flags & IS_COLOUR)
    lengths = {"N": frames, "Y": height, "X": width, "C": channels + alpha}
    shape = tuple(lengths[axis] for axis in AXES[axes])
    is_empty = not (frames and height and width and channels)
    if is_empty or math.prod(shape) != math.prod(lengths.values()):
        raise damaged("its header contradicts itself")
    nodata = reader.float64() if flags & HAS_NODATA else None
    rest = reader.rest()
    rmse = Reader(rest).float64() if len(rest) >= LOSS_BYTES else 0.0
    spec = Spec(AXES[axes], shape, np.dtype(DTYPES[dtype]), alpha, nodata, colour)
    if spec.is_complex and (flags or MODES[mode] == KEPT_FILES):
        raise damaged("its header contradicts itself")
    return MODES[mode], spec, rmse


def read_own_axes(payload: bytes, folded: Spec) -> Spec:
    reader = Reader(payload)
    try:
        axes = checked_axes(reader.sized().decode("latin-1"))
    except OptionError as error:
        raise damaged("its axes are none") from error
    spec = replace(folded, axes=axes, shape=reader.varints(len(axes)))
    if spec.nyxc != folded.nyxc:
        raise damaged("its axes contradict its header")
    return spec


def read_grid(payload: bytes | None, spec: Spec, part_frames: Sequence[int]) -> Grid:
    """The grid that the parts cover, given the frames that each claims."""
    _, height, width, _ = spec.nyxc
    heights: Sequence[int] = [height]
    widths: Sequence[int] = [width]
    if payload is not None:
        reader = Reader(payload)
        heights = reader.varints(reader.varint())
        widths = reader.varints(reader.varint())
    parts_in_a_frame = len(heights) * len(widths)
    runs = part_frames[:: parts_in_a_frame or 1]
    sizes = runs, heights, widths
    if not (
        all(map(all, sizes))
        and tuple(map(sum, sizes)) == spec.nyxc[:3]
        and len(part_frames) == len(runs) * parts_in_a_frame
        and all(count == runs[n // parts_in_a_frame] for n, count in enumerate(part_frames))
    ):
        raise damaged("its parts do not add up to its frames")
    return Grid(tuple([0, *accumulate(lengths)] for lengths in sizes))
