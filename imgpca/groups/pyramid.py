"""Denoise at three scales, and take each band of frequencies from the scale that sees it best.

Patches are too small to tell broad noise from shading, so alone they leave blotches.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.fft import dctn, idctn, next_fast_len

from imgpca.arrays import Array, Floats
from imgpca.groups.settings import Kept, Pass
from imgpca.groups.sweep import LEAST_SIDE, run_passes

SCALES = 3
LEAST_COARSE_SIDE = 24
TYPICAL_FREQUENCY = [0.06, 0.5]  # cycles per pixel, where a scale has most to decide
# A coarser scale is trusted fully up to the first share of its band, and not past the second.
WHITE_FADE, CORRELATED_FADE = (0.1, 0.6), (0.3, 0.8)


class NoiseSpectrum(NamedTuple):
    """The noise's amplitude in each channel (the first axis) at frequencies in cycles per pixel."""

    amplitudes: Callable[[Floats], Floats]
    correlated: bool


def denoise_planes(
    noisy: Array,
    spectrum: NoiseSpectrum,
    passes: Sequence[Pass],
    workers: int | None,
    origin: tuple[int, int] = (0, 0),
) -> tuple[Array, Kept]:
    """Denoise float32 (channel, y, x) planes of any size."""
    _, height, width = noisy.shape
    unit = 2 ** (SCALES - 1)
    extra = [
        (0, unit * next_fast_len(-(-max(side, LEAST_SIDE) // unit), real=True) - side)
        for side in (height, width)
    ]
    padded = np.pad(noisy, [(0, 0), *extra], mode="symmetric")
    coefficients = _cosine_transform(padded)

    def denoise_scale(scale: int) -> tuple[Array, Kept]:
        band = coefficients[:, : padded.shape[1] >> scale, : padded.shape[2] >> scale]
        levels = spectrum.amplitudes(np.array([[TYPICAL_FREQUENCY[0] / 2**scale]]))
        if spectrum.correlated:
            # Whitening halfway did better than fully, which magnifies the spectrum's errors.
            levels = (
                levels
                * (spectrum.amplitudes(_radii(band) / 2 ** (scale + 1)) / levels)
                ** TYPICAL_FREQUENCY[1]
            )
        levels = levels.astype(np.float32)
        planes = (
            _inverse_transform(band / levels) if scale or spectrum.correlated else padded / levels
        )
        result, kept = run_passes(planes, passes, workers, (origin[0] >> scale, origin[1] >> scale))
        return _cosine_transform(result) * levels, kept

    result, kept = denoise_scale(0)
    fade = CORRELATED_FADE if spectrum.correlated else WHITE_FADE
    for scale in range(1, SCALES):
        if min(height, width) >> scale >= LEAST_COARSE_SIDE:
            coarse, _ = denoise_scale(scale)
            finer = result[:, : coarse.shape[1], : coarse.shape[2]]
            finer += np.interp(_radii(coarse), fade, (1, 0)) * (coarse - finer)
    return _inverse_transform(result)[:, :height, :width], kept


def _radii(coefficients: Array) -> Floats:
    """Each coefficient's frequency, as a share of the highest along an axis."""
    down, across = (np.arange(side, dtype=np.float32) / side for side in coefficients.shape[1:])
    radii: Floats = np.sqrt(down[:, None] ** 2 + across**2)
    return radii


def _cosine_transform(planes: Array) -> Array:
    """Orthonormal, so cropping the coefficients shrinks the picture and keeps the noise's level."""
    coefficients: Array = dctn(planes, axes=(1, 2), norm="ortho")
    return coefficients


def _inverse_transform(coefficients: Array) -> Array:
    planes: Array = idctn(coefficients, axes=(1, 2), norm="ortho")
    return planes
