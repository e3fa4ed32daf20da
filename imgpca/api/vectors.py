"""The vectorization on its own."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from imgpca.arrays import Array
from imgpca.errors import InputError
from imgpca.image.spec import from_nyxc
from imgpca.image.stack import ImageLike, as_stack
from imgpca.image.windows import Windows, textbook_mode
from imgpca.options import ImageOptions

MAX_OVERLAPPING_BYTES = 2**29


@dataclass(frozen=True)
class Layout:
    """How an image became a matrix: all that `from_vectors` needs to undo it."""

    mode: str
    axes: str
    dtype: np.dtype[Any]
    _windows: Windows = field(repr=False)

    @property
    def matrix_shape(self) -> tuple[int, int]:
        return self._windows.n_samples, self._windows.n_features


def to_vectors(
    image: ImageLike,
    *,
    mode: str = "auto",
    patch_size: int = 8,
    overlap: bool = False,
    axes: str | None = None,
    channel_axis: int | None = None,
) -> tuple[Array, Layout]:
    """Turn an image into a matrix with one sample a row, in the image's dtype.

    A sample is a patch, a row, a whole image or a pixel's spectrum, as `mode` says, with all
    channels. Patches tile the image, repeating the border where they reach past it; with
    `overlap` there is one at every position. Overlapping patches of more than 512 MiB are
    refused: `iter_vectors` gives them in batches.

    Examples
    --------
    >>> image = np.arange(24).reshape(4, 6)
    >>> matrix, layout = to_vectors(image, patch_size=2)
    >>> matrix.shape, matrix[0].tolist()
    ((6, 4), [0, 1, 6, 7])
    >>> bool((from_vectors(matrix, layout) == image).all())
    True
    """
    pixels, layout = _lay_out(image, mode, patch_size, overlap, axes, channel_axis)
    size = layout._windows.n_samples * layout._windows.n_features * pixels.itemsize
    if layout._windows.overlap and size > MAX_OVERLAPPING_BYTES:
        raise InputError(
            f"all overlapping patches would take {size / 1e9:.1f} GB; take them in batches from "
            "imgpca.iter_vectors"
        )
    return layout._windows.gather_all(pixels), layout


def iter_vectors(
    image: ImageLike,
    *,
    mode: str = "auto",
    patch_size: int = 8,
    overlap: bool = False,
    axes: str | None = None,
    channel_axis: int | None = None,
) -> tuple[Iterator[Array], Layout]:
    """The rows of `to_vectors` in batches of about a million values, made as they are needed."""
    pixels, layout = _lay_out(image, mode, patch_size, overlap, axes, channel_axis)
    windows = layout._windows
    return (windows.gather(pixels, block).copy() for block in windows.blocks()), layout


def from_vectors(matrix: ArrayLike | Iterator[Array], layout: Layout) -> Array:
    """The image for a matrix from `to_vectors`, or for an iterator over `iter_vectors`' batches.

    Overlapping patches are averaged. The result has the original shape and dtype.
    """
    windows = layout._windows
    if not isinstance(matrix, Iterator):
        whole = _checked(matrix, layout.matrix_shape)
        matrix = (whole[block.samples] for block in windows.blocks())

    def next_batch(batches: Iterator[Array], rows: slice) -> Array:
        return _checked(next(batches, ()), (rows.stop - rows.start, windows.n_features))

    pieces = (windows.scatter(next_batch(matrix, b.samples), b) for b in windows.blocks())
    return from_nyxc(windows.assemble(pieces, layout.dtype), layout.axes)


def _checked(samples: ArrayLike, shape: tuple[int, int]) -> Array:
    samples = np.asarray(samples)
    if samples.shape != shape:
        raise InputError(f"the vectors have shape {samples.shape}, but the layout needs {shape}")
    return samples


def _lay_out(
    image: ImageLike,
    mode: str,
    patch_size: int,
    overlap: bool,
    axes: str | None,
    channel_axis: int | None,
) -> tuple[Array, Layout]:
    options = ImageOptions(
        mode=mode, patch_size=patch_size, axes=axes, channel_axis=channel_axis, alpha=False
    )
    stack = as_stack(image, options)
    mode = textbook_mode(mode, stack.pixels.shape)
    windows = Windows.for_mode(mode, stack.pixels.shape, patch_size, overlap)
    return stack.pixels, Layout(mode, stack.axes, stack.pixels.dtype, windows)
