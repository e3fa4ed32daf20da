"""Cut an NYXC input into the chunks that a method needs."""

import math

from imgpca import limits
from imgpca.pipeline.grid import Grid

HALO = 64  # a multiple of the coarsest scale, and more than any patch reaches
CUBE_CHUNKS = 4  # a cube's chunk holds this many times the values, or it would be mostly halo

# For chunks of frames that may be related.
RUN_FRAMES = 128
RUN_VOLUMES = 8
RUN_SIDE = 64
RUN_SHARE = 0.5  # of the values of a chunk, since frames take more memory to denoise
MIN_WHOLE_FRAMES = 32  # of a cube
RUN_HALO = 16  # in pixels
FRAME_HALO = 8
VOLUME_HALO = 1


def grid_of_rows(shape: tuple[int, ...], whole_frames: bool) -> Grid:
    """Whole rows or frames, with no halo, where those are the samples."""
    _, height, width, channels = shape
    least_rows = height if whole_frames else 1
    return Grid.bands(shape, max(limits.CHUNK_VALUES, least_rows * width * channels))


def grid_of_squares(shape: tuple[int, ...], is_mosaic: bool) -> Grid:
    """Squares with a halo, of as many frames as fit."""
    _, height, width, channels = shape
    values = limits.CHUNK_VALUES * (1 if is_mosaic else CUBE_CHUNKS)
    side = min(math.isqrt(values // channels), limits.CHUNK_SIDE)
    side = max(side, 2 * HALO)
    frames = limits.CHUNK_VALUES // (min(height, side) * min(width, side) * channels)
    return Grid.cut(shape, (frames, side, side), HALO, HALO)


def grid_of_runs(shape: tuple[int, ...], slices: int, is_cube: bool) -> Grid:
    """Long and narrow, since a still scene gains with each frame.

    A volume of `slices` frames stays whole.
    """
    frames, height, width, channels = shape
    pixels = limits.CHUNK_VALUES * (CUBE_CHUNKS if is_cube else 1) // channels
    most_frames = min(RUN_FRAMES, pixels // RUN_SIDE**2)
    if not is_cube:
        pixels = int(pixels * RUN_SHARE)
    volumes = max(most_frames // slices, RUN_VOLUMES if slices > 1 else 1)
    length = min(frames, volumes * slices)
    side = min(max(math.isqrt(pixels // length), RUN_SIDE), limits.CHUNK_SIDE)
    if is_cube and pixels >= MIN_WHOLE_FRAMES * height * width:  # which spares two halos
        length, side = slices, max(height, width)
    length = max(length, pixels // (min(height, side) * min(width, side)))  # small frames

    halo = HALO if side >= 8 * HALO else RUN_HALO
    frame_halo = min(FRAME_HALO, length // 4) if slices == 1 else VOLUME_HALO * slices
    in_volumes = Grid.cut((frames // slices, height, width), (length // slices, side, side), halo)
    volume_edges, *pixel_edges = in_volumes.edges
    frame_edges = [edge * slices for edge in volume_edges]
    return Grid((frame_edges, *pixel_edges), halo, frame_halo)
