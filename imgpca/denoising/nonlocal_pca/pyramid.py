"""Denoise at three scales, and take each band of frequencies from the scale that sees it best.

Patches are too small to tell broad noise from shading, so alone they leave blotches.
"""

from collections.abc import Sequence

import numpy as np

from imgpca.arrays import Array
from imgpca.denoising.nonlocal_pca.passes import MIN_SIDE, run_passes
from imgpca.denoising.nonlocal_pca.schedules import ALL, Kept, Pass
from imgpca.noise.dct import frequencies_of, from_cosines, pad_for_transform, to_cosines
from imgpca.noise.model import NoiseModel, amplitudes
from imgpca.runtime.threads import interleave

SCALES = 3
MIN_COARSE_SIDE = 24
# In cycles per pixel of a scale: where its patches have most to decide, and from where to where
# it gives way to the next finer scale.
TYPICAL_FREQUENCY = 0.06
FADE = (0.03, 0.28)
RADII = np.arange(0, 0.71, 0.0005)  # up to the corner of a spectrum
COARSE_SHARES = np.interp(RADII, FADE, (1, 0)).astype(np.float32)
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
    coarser = [s for s in range(1, SCALES) if min(height, width) >> s >= MIN_COARSE_SIDE]

    def denoise_scale(scale: int) -> tuple[Array, Kept]:
        is_finest = not scale and bool(coarser)
        count = max(step.finest for step in passes) if is_finest else ALL
        band = coefficients[:count, ..., : padded.shape[-2] >> scale, : padded.shape[-1] >> scale]
        levels = amplitudes(noise, np.array([TYPICAL_FREQUENCY / 2**scale]))
        if noise.correlated:
            # Whitening halfway does better than fully, which magnifies the spectrum's errors.
            levels = np.sqrt(levels * amplitudes(noise, RADII / 2**scale))
        levels = (levels * strength)[:count].astype(np.float32)
        levels = levels.take(rings_of(band), axis=1) if noise.correlated else levels[..., None]
        levels = np.expand_dims(levels, tuple(range(1, noisy.ndim - 2)))
        is_plain = not (scale or noise.correlated)
        planes = padded[:count] / levels if is_plain else from_cosines(band / levels)
        # The padding is there for the DCT's sake. It is not filtered, but mirrors what is removed.
        rows, columns = (max(-(-side >> scale), MIN_SIDE) for side in (height, width))
        inside = planes[..., :rows, :columns]
        result, kept = run_passes(
            inside, passes, (origin[0] >> scale, origin[1] >> scale), is_finest
        )
        if inside.shape != planes.shape:
            spare = [
                (0, whole - own) for whole, own in zip(planes.shape, inside.shape, strict=True)
            ]
            result = planes - np.pad(inside - result, spare, "symmetric")
        return to_cosines(result) * levels, kept

    each = interleave if noisy.size <= INTERLEAVED_VALUES else map
    (fine, kept), *others = each(denoise_scale, [0, *coarser])
    result = coefficients
    result[: len(fine)] = fine
    for coarse, _ in others:
        finer = result[..., : coarse.shape[-2], : coarse.shape[-1]]
        finer += COARSE_SHARES.take(rings_of(coarse)) * (coarse - finer)
    return from_cosines(result)[..., :height, :width], kept


def rings_of(coefficients: Array) -> Array:
    """Each coefficient's place in `RADII`. A table is several times quicker than interpolation."""
    rings: Array = (frequencies_of(coefficients) / np.float32(RADII[1]) + 0.5).astype(np.intp)
    return rings
