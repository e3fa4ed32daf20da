"""Square blocks from all over an image, as cosine coefficients.

Noise leaves a block's coefficients nearly independent. So the flattest blocks can be chosen by
some coefficients, and their noise measured without bias by others.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from imgpca.arrays import Array, Floats, Mask


@dataclass(frozen=True, eq=False)
class Blocks:
    """Every array has the axes channel and block; `coefficients` has frequency too."""

    side: int
    means: Floats
    coefficients: Floats
    clipped: Floats  # the share of a block's pixels that lie at a bound
    still: Floats  # the share that equal their left and upper neighbours, as noise rarely does

    @property
    def blank(self) -> Mask:
        return self.still > 0.8

    @property
    def frequencies(self) -> tuple[Array, Array]:
        """The vertical and the horizontal index of each coefficient."""
        down, across = np.divmod(np.arange(self.side**2), self.side)
        return down, across


def cut_blocks(pixels: Array, missing: Mask | None, side: int, most: int) -> Array:
    """About `most` blocks without gaps from NYXC pixels, as (channel, block, y, x)."""
    frames, height, width, channels = pixels.shape
    down, across = height - side + 1, width - side + 1
    if min(down, across) < 1:
        return np.empty((channels, 0, side, side))
    # An odd stride does not lock on to a JPEG's grid.
    stride = max(side // 3, round(math.sqrt(frames * down * across / most))) | 1
    rows, columns = (np.arange((n - 1) % stride // 2, n, stride) for n in (down, across))
    chosen = np.arange(0, frames, max(1, frames * len(rows) * len(columns) // most))
    places = tuple(np.meshgrid(chosen, rows, columns, indexing="ij"))

    def cut(array: Array) -> Array:
        windows = sliding_window_view(array, (side, side), axis=(1, 2))
        blocks: Array = windows[places].reshape(-1, channels, side, side).swapaxes(0, 1)
        return blocks

    if missing is None:
        return cut(pixels).astype(float, order="C")
    # Scattered gaps would leave no block whole; a few filled pixels matter little.
    gaps = cut(missing).mean(axis=(0, 2, 3))
    return cut(pixels)[:, gaps <= min(np.quantile(gaps, 0.2), 0.1)].astype(float, order="C")


def transform_blocks(values: Array, clip: tuple[float, float]) -> Blocks:
    channels, count, side, _ = values.shape
    index = np.arange(side)
    cosines = np.cos(np.outer(index, index + 0.5) * np.pi / side) * np.sqrt(2 / side)
    cosines[0] /= np.sqrt(2)
    flat = values.reshape(channels, count, side**2)
    means = flat.mean(axis=-1)
    centred = (flat - means[..., None]).reshape(-1, side, side)
    coefficients = cosines @ (centred.reshape(-1, side) @ cosines.T).reshape(centred.shape)
    same = values[..., 1:, 1:] == values[..., :-1, 1:]
    same &= (values[..., 1:] == values[..., :-1])[..., 1:, :]
    return Blocks(
        side=side,
        means=means,
        coefficients=coefficients.reshape(flat.shape),
        clipped=((flat <= clip[0]) | (flat >= clip[1])).mean(axis=-1),
        still=same.mean(axis=(2, 3)),
    )
