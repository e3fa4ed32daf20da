"""Denoise at three scales, and take each band of frequencies from the scale that sees it best.

Patches are too small to tell broad noise from shading, so alone they leave blotches.
"""

from collections.abc import Sequence

import numpy as np

from imgpca.arrays import Array
from imgpca.denoising.nonlocal_pca.passes import MIN_SIDE, run_passes
from imgpca.denoising.nonlocal_pca.schedules import Kept, Pass
from imgpca.noise.dct import frequencies_of, from_cosines, pad_for_transform, to_cosines
from imgpca.noise.model import NoiseModel, amplitudes
from imgpca.runtime.threads import interleave

SCALES = 3
MIN_COARSE_SIDE = 24
# In cycles per pixel of a scale: where its patches have most to decide, and from where to where
# it gives way to the next finer scale.
TYPICAL_FREQUENCY = 0.06
FADE = (0.03, 0.28)
THIN_SIDE, THIN_EXPONENT = 7, 0.8
INTERLEAVED_VALUES = 2**21  # above it the scales run one by one, which bounds the memory


def denoise_planes(
    noisy: Array,
    noise: NoiseModel,
    strength: float,
    passes: Sequence[Pass],
    origin: tuple[int, int] = (0, 0),
) -> tuple[Array, Kept]:
    """Denoise float32 CYX, CZYX or CTZYX planes of any size, whose noise has `noise`'s spectrum."""
    height, width = noisy.shape[-2:]
    padded = pad_for_transform(noisy, 2 ** (SCALES - 1), MIN_SIDE)
    coefficients = to_cosines(padded)
    # Mirroring a thin image repeats its noise within a patch, where that looks like signal.
    strength *= (max(1, THIN_SIDE / height) * max(1, THIN_SIDE / width)) ** THIN_EXPONENT

    def denoise_scale(scale: int) -> tuple[Array, Kept]:
        band = coefficients[..., : padded.shape[-2] >> scale, : padded.shape[-1] >> scale]
        levels = amplitudes(noise, np.array([[TYPICAL_FREQUENCY / 2**scale]]))
        if noise.correlated:
            # Whitening halfway does better than fully, which magnifies the spectrum's errors.
            levels = np.sqrt(levels * amplitudes(noise, frequencies_of(band) / 2**scale))
        levels = np.expand_dims(levels * np.float32(strength), tuple(range(1, noisy.ndim - 2)))
        planes = from_cosines(band / levels) if scale or noise.correlated else padded / levels
        result, kept = run_passes(planes, passes, (origin[0] >> scale, origin[1] >> scale))
        return to_cosines(result) * levels, kept

    coarser = [s for s in range(1, SCALES) if min(height, width) >> s >= MIN_COARSE_SIDE]
    each = interleave if noisy.size <= INTERLEAVED_VALUES else map
    (result, kept), *others = each(denoise_scale, [0, *coarser])
    for coarse, _ in others:
        finer = result[..., : coarse.shape[-2], : coarse.shape[-1]]
        finer += np.interp(frequencies_of(coarse), FADE, (1, 0)) * (coarse - finer)
    return from_cosines(result)[..., :height, :width], kept
