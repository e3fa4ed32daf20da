"""The 2-D DCT of (..., y, x) planes.

It is orthonormal, so cropping the coefficients shrinks a picture and keeps its noise's level.
"""

import numpy as np
from scipy.fft import dctn, idctn, next_fast_len

from imgpca.arrays import Array, Floats


def pad_for_transform(planes: Array, multiple: int, least: int = 1) -> Array:
    """The planes, mirrored out to sides that are quick to transform and divide by `multiple`."""
    extra = [
        (0, multiple * next_fast_len(-(-max(side, least) // multiple), real=True) - side)
        for side in planes.shape[-2:]
    ]
    return np.pad(planes, [(0, 0)] * (planes.ndim - 2) + extra, mode="symmetric")


def to_cosines(planes: Array, in_place: bool = False) -> Array:
    coefficients: Array = dctn(planes, axes=(-2, -1), norm="ortho", overwrite_x=in_place)
    return coefficients


def from_cosines(coefficients: Array, in_place: bool = False) -> Array:
    planes: Array = idctn(coefficients, axes=(-2, -1), norm="ortho", overwrite_x=in_place)
    return planes


def frequencies_of(coefficients: Array) -> Floats:
    """Each coefficient's distance from zero frequency, in cycles per pixel."""
    down, across = (np.arange(n, dtype=np.float32) / (2 * n) for n in coefficients.shape[-2:])
    squares: Floats = down[:, None] ** 2 + across**2
    return np.sqrt(squares, out=squares)
