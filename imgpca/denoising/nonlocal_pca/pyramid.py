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
CONTEXT = 32  # in pixels of a scale: as much of a halo as the core's groups need

Halos = tuple[tuple[int, int], ...]  # the rows above and below a chunk's core, then the columns
NO_HALOS: Halos = (0, 0), (0, 0)


def denoise_planes(
    noisy: Array,
    noise: NoiseModel,
    strength: float,
    passes: Sequence[Pass],
    origin: tuple[int, int] = (0, 0),
    halos: Halos = NO_HALOS,
) -> tuple[Array, Kept]:
    """Denoise float32 CYX, CZYX or CTZYX planes of any size, whose noise has `noise`'s spectrum."""
    height, width = noisy.shape[-2:]
    # Most steps work in place, since fresh memory would take a tenth of the time.
    coefficients = to_cosines(_padded(noisy), in_place=True)
    # Mirroring a thin image repeats its noise within a patch, where that looks like signal.
    strength *= (max(1, THIN_SIDE / height) * max(1, THIN_SIDE / width)) ** THIN_EXPONENT
    coarser = [s for s in range(1, SCALES) if min(height, width) >> s >= MIN_COARSE_SIDE]

    def denoise_scale(scale: int) -> tuple[Array, Kept]:
        is_finest = not scale and bool(coarser)
        count = max(step.finest for step in passes) if is_finest else ALL
        down, across = (side >> scale for side in coefficients.shape[-2:])
        band = coefficients[:count, ..., :down, :across]
        levels = amplitudes(noise, np.array([TYPICAL_FREQUENCY / 2**scale]))
        if noise.correlated:
            # Whitening halfway does better than fully, which magnifies the spectrum's errors.
            levels = np.sqrt(levels * amplitudes(noise, RADII / 2**scale))
        levels = (levels * strength)[:count].astype(np.float32)
        levels = levels.take(rings_of(band), axis=1) if noise.correlated else levels[..., None]
        levels = np.expand_dims(levels, tuple(range(1, noisy.ndim - 2)))
        is_plain = not (scale or noise.correlated)
        planes = _padded(noisy[:count] / levels) if is_plain else from_cosines(band / levels, True)
        sides = [max(-(-side >> scale), MIN_SIDE) for side in (height, width)]
        spared = (np.right_shift(halos, scale) - CONTEXT).clip(0).tolist()
        rows, columns = (slice(a, side - b) for side, (a, b) in zip(sides, spared, strict=True))
        corner = (origin[0] >> scale) + rows.start, (origin[1] >> scale) + columns.start
        result, kept = run_passes(inside := planes[..., rows, columns], passes, corner, is_finest)
        _subtract(planes, np.subtract(inside, result, out=result), (rows, columns), sides)
        planes = to_cosines(planes, in_place=True)
        return np.multiply(planes, levels, out=planes), kept

    each = interleave if noisy.size <= INTERLEAVED_VALUES else map
    (fine, kept), *others = each(denoise_scale, [0, *coarser])
    result = coefficients
    result[: len(fine)] = fine
    for coarse, _ in others:
        finer = result[..., : coarse.shape[-2], : coarse.shape[-1]]
        finer += COARSE_SHARES.take(rings_of(coarse)) * (coarse - finer)
    return from_cosines(result, in_place=True)[..., :height, :width], kept


def _subtract(planes: Array, removed: Array, window: tuple[slice, slice], sides: list[int]) -> None:
    """Take `removed` from a window, and its mirror image from any padding beyond the `sides`."""
    spare = [
        (0, whole - side if run.stop == side else 0)
        for whole, side, run in zip(planes.shape[-2:], sides, window, strict=True)
    ]
    removed = np.pad(removed, [(0, 0)] * (planes.ndim - 2) + spare, "symmetric")
    (top, left), (height, width) = (run.start for run in window), removed.shape[-2:]
    planes[..., top : top + height, left : left + width] -= removed


def _padded(planes: Array) -> Array:
    return pad_for_transform(planes, 2 ** (SCALES - 1), MIN_SIDE)


def rings_of(coefficients: Array) -> Array:
    """Each coefficient's place in `RADII`. A table is several times quicker than interpolation."""
    places = frequencies_of(coefficients)
    places /= np.float32(RADII[1])
    return np.rint(places, out=places).astype(np.intp)
