"""`denoise` on a Dask array: overlapping pieces under one noise model, and nothing computed yet."""

import math
from dataclasses import replace
from typing import Any

import dask.array
import numpy as np
from dask.delayed import delayed

from imgpca.arrays import Array
from imgpca.denoising.adaptive import MARGIN, REGION_SIDE
from imgpca.denoising.pieces import settled
from imgpca.denoising.plan import denoise_stack
from imgpca.errors import InputError, OptionError
from imgpca.image.spec import ORDER, resolve_axes, to_nyxc
from imgpca.image.stack import as_stack
from imgpca.options import DenoiseOptions
from imgpca.runtime.blas import single_threaded_blas

MIN_SIDE = 512  # smaller pieces would be mostly margin
MAX_PIECE_VALUES, MIN_PIECE_VALUES = 2**26, 2**20
SAMPLE_PLACES, SAMPLE_VALUES = 9, 2**23


def denoise_lazily(image: Any, options: DenoiseOptions) -> Any:
    if math.isnan(image.size):
        raise InputError("the Dask array's shape is unknown; call compute_chunk_sizes() first")
    if not options.works_in_pieces:
        raise OptionError(
            "one PCA of a whole Dask array needs a model; pass model=imgpca.fit(...), or leave "
            "out mode, k and keep_variance"
        )
    axes = resolve_axes(image.shape, None, options)
    as_stack(np.broadcast_to(np.zeros((), image.dtype), image.shape), options)  # checks it now
    whole: Any = to_nyxc(image, axes)
    options = replace(options, axes=ORDER, channel_axis=None, workers=options.workers or 1)
    pieces = whole.rechunk(_piece_sizes(whole, options))
    depths = {axis: MARGIN if pieces.numblocks[axis] > 1 else 0 for axis in (1, 2)}
    denoised = dask.array.overlap.overlap(pieces, depths, "none").map_blocks(
        _denoise_piece,
        delayed(_settle)(options, *_sample(whole)),
        pieces.chunks[1:3],
        chunks=pieces.chunks,
        meta=np.empty((0,) * 4, image.dtype),
    )
    kept = tuple(slice(None) if axis in axes else 0 for axis in ORDER)
    present = [axis for axis in ORDER if axis in axes]
    return denoised[kept].transpose([present.index(axis) for axis in axes]).rechunk(image.chunks)


def _piece_sizes(whole: Any, options: DenoiseOptions) -> tuple[tuple[int, ...], ...]:
    """Near the array's own chunks, but starting at multiples of the margin."""
    frames, height, width, channels = whole.shape
    largest = min(REGION_SIDE - 2 * MARGIN, math.isqrt(MAX_PIECE_VALUES // channels))
    sides = [min(max(own, MIN_SIDE), largest) for own in whole.chunksize[1:3]]
    if options.model is not None and options.model.mode in ("rows", "image"):
        sides = [height + MARGIN, width + MARGIN]
    rows, columns = map(_runs, (height, width), (max(side // MARGIN, 1) * MARGIN for side in sides))
    together = max(MIN_PIECE_VALUES // (rows[0] * columns[0] * channels), 1)
    counts = map(len, np.array_split(range(frames), max(frames // together, 1)))
    return tuple(counts), rows, columns, (channels,)


def _runs(length: int, side: int) -> tuple[int, ...]:
    """The last run takes in a rest that is shorter than the margin."""
    count = max((length - MARGIN) // side + 1, 1)
    return (side,) * (count - 1) + (length - side * (count - 1),)


def _sample(whole: Any) -> list[Any]:
    """The array if it is small, or else equal crops from all over it."""
    if whole.size <= SAMPLE_VALUES:
        return [whole]
    values = SAMPLE_VALUES // (SAMPLE_PLACES * whole.shape[3])
    sides = [min(length, max(math.isqrt(values), MARGIN)) for length in whole.shape[1:3]]
    size = min(max(values // math.prod(sides), 1), whole.shape[0]), *sides
    places = np.arange(SAMPLE_PLACES)[:, None]
    shares = (np.hstack([places, places // 3, places % 3]) + 0.5) / [SAMPLE_PLACES, 3, 3]
    corners = np.rint(shares * np.subtract(whole.shape[:3], size)).astype(int)
    return [whole[*map(slice, corner, corner + size)] for corner in corners]


def _settle(options: DenoiseOptions, *crops: Array) -> DenoiseOptions:
    with single_threaded_blas():
        return settled(as_stack(np.concatenate(crops), options), options)


def _denoise_piece(
    piece: Array, options: DenoiseOptions, runs: Any, block_id: tuple[int, ...] = ()
) -> Array:
    """`runs` has the heights and the widths of all pieces, without their margins."""
    origin, inner = [], []
    for lengths, number in zip(runs, block_id[1:3], strict=True):
        margin = MARGIN if number else 0
        origin.append(sum(lengths[:number]) - margin)
        inner.append(slice(margin, margin + lengths[number]))
    stack = as_stack(piece, options)
    with single_threaded_blas():
        _, denoised = denoise_stack(stack, options, (origin[0], origin[1]))
    return stack.with_pixels(denoised.pixels).to_array()[:, *inner]
