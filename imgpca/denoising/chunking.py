"""Cut an NYXC input into the chunks that a denoiser needs."""

import math

from imgpca import limits
from imgpca.pipeline.grid import Grid

HALO = 64  # a multiple of the coarsest scale, and more than any patch reaches
CUBE_CHUNKS = 4  # a cube's chunk holds this many times the values, or it would be mostly halo
RUN_FRAMES, RUN_VOLUMES = 128, 8  # in a chunk of frames that may be related
RUN_SIDE, RUN_HALO, FRAME_HALO, VOLUME_HALO = 64, 16, 8, 1


def grid_of_frames(shape: tuple[int, ...], mode: str, is_mosaic: bool = False) -> Grid:
    """Whole rows or frames where those are the samples; otherwise squares with a halo."""
    _, height, width, channels = shape
    if mode in ("rows", "image"):
        rows = height if mode == "image" else 1
        return Grid.bands(shape, max(limits.CHUNK_VALUES, rows * width * channels))
    side = math.isqrt((1 if is_mosaic else CUBE_CHUNKS) * limits.CHUNK_VALUES // channels)
    side = max(min(side, limits.CHUNK_SIDE), 2 * HALO)
    frames = limits.CHUNK_VALUES // (min(height, side) * min(width, side) * channels)
    return Grid.cut(shape, (frames, side, side), HALO, HALO)


def grid_of_runs(shape: tuple[int, ...], mode: str, unit: int) -> Grid:
    """Long and narrow, since a still scene gains with each frame.

    A volume of `unit` frames stays whole.
    """
    frames, height, width, channels = shape
    pixels = limits.CHUNK_VALUES * (CUBE_CHUNKS if mode == "spectral" else 1) // channels
    most = min(RUN_FRAMES, pixels // RUN_SIDE**2)
    length = min(frames, max(most // unit, RUN_VOLUMES if unit > 1 else 1) * unit)
    side = min(max(math.isqrt(pixels // length), RUN_SIDE), limits.CHUNK_SIDE)
    length = max(length, pixels // (min(height, side) * min(width, side)))
    halo = HALO if side >= 8 * HALO else RUN_HALO
    cuts = Grid.cut((frames // unit, height, width), (length // unit, side, side), halo).edges
    frame_halo = min(FRAME_HALO, length // 4) if unit == 1 else VOLUME_HALO * unit
    return Grid(([cut * unit for cut in cuts[0]], *cuts[1:]), halo, frame_halo)
