"""The vectorization on its own."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from imgpca.arrays import Array
from imgpca.errors import InputError
from imgpca.image.spec import Spec
from imgpca.image.windows import Windows, textbook_mode
from imgpca.io.load import ImageLike, load_one
from imgpca.options import FitOptions

MAX_OVERLAPPING_BYTES = 2**29


@dataclass(frozen=True)
class Layout:
    """How an image became a matrix: all that `from_vectors` needs to undo it.

    Attributes
    ----------
    mode : str
        What one row of the matrix is: "patch", "rows", "image" or "spectral".
    axes, dtype
        Those of the image.
    matrix_shape : (int, int)
        The number of samples, and of the values in each.
    """

    mode: str
    axes: str
    dtype: np.dtype[Any]
    _windows: Windows = field(repr=False)
    _spec: Spec = field(repr=False)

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

    Parameters
    ----------
    image : image
        Anything that `denoise` takes. Masked values are filled from their neighbours.
    mode : {"auto", "patch", "rows", "image", "spectral"}
        Whether a sample is a patch, a row, a whole image or a pixel's spectrum, as in `fit`. It
        has all channels.
    overlap : bool
        Take a patch at every position; otherwise patches tile the image, repeating the border
        where they reach past it. More than 512 MiB are refused: `iter_vectors` gives batches.
    patch_size, axes, channel_axis
        As in `denoise`.

    Returns
    -------
    matrix : array
        With one row for each sample.
    layout : Layout
        For `from_vectors`.

    Examples
    --------
    >>> import numpy as np
    >>> import imgpca
    >>> image = np.arange(24).reshape(4, 6)
    >>> matrix, layout = imgpca.to_vectors(image, patch_size=2)
    >>> matrix.shape, matrix[0].tolist()
    ((6, 4), [0, 1, 6, 7])
    >>> bool((imgpca.from_vectors(matrix, layout) == image).all())
    True
    """
    pixels, layout = _lay_out(locals())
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
    """Give the rows of `to_vectors` in batches of about a million values.

    Parameters
    ----------
    image, mode, patch_size, overlap, axes, channel_axis
        As in `to_vectors`.

    Returns
    -------
    batches : iterator of array
        Each is made when it is needed.
    layout : Layout
        For `from_vectors`.
    """
    pixels, layout = _lay_out(locals())
    windows = layout._windows
    return (windows.gather(pixels, block).copy() for block in windows.blocks()), layout


def from_vectors(matrix: ArrayLike | Iterator[Array], layout: Layout) -> Array:
    """Turn a matrix back into its image. Overlapping patches are averaged.

    Parameters
    ----------
    matrix : array, or iterator of array
        As `to_vectors` or `iter_vectors` gave it.
    layout : Layout
        From the same call.

    Returns
    -------
    array
        Of the original shape and dtype.
    """
    windows = layout._windows
    if not isinstance(matrix, Iterator):
        whole = _checked(matrix, layout.matrix_shape)
        matrix = (whole[block.samples] for block in windows.blocks())

    def next_batch(batches: Iterator[Array], rows: slice) -> Array:
        return _checked(next(batches, ()), (rows.stop - rows.start, windows.n_features))

    pieces = (windows.scatter(next_batch(matrix, b.samples), b) for b in windows.blocks())
    return np.ascontiguousarray(layout._spec.unfold(windows.assemble(pieces, layout.dtype)))


def _checked(samples: ArrayLike, shape: tuple[int, int]) -> Array:
    samples = np.asarray(samples)
    if samples.shape != shape:
        raise InputError(f"the vectors have shape {samples.shape}, but the layout needs {shape}")
    return samples


def _lay_out(arguments: dict[str, Any]) -> tuple[Array, Layout]:
    options = FitOptions.of(arguments, alpha=False)
    source = load_one(arguments["image"], options.input)
    spec = source.spec
    mode = textbook_mode(options.mode, source.spec.nyxc)
    windows = Windows.for_mode(mode, spec.nyxc, options.patch_size, arguments["overlap"])
    stack = source.whole()
    pixels = stack.filled if spec.masked else stack.pixels
    return pixels, Layout(mode, spec.axes, spec.dtype, windows, spec)
