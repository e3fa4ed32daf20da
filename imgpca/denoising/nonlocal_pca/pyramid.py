"""Denoise at three scales, and take each band of frequencies from the scale that sees it best.

Patches are too small to tell broad noise from shading, so alone they leave blotches. The scales
are crops of the DCT, as in the multiscaler of Facciolo, Pierazzo and Morel (2017).
"""

from collections.abc import Sequence

import numpy as np

from imgpca.arrays import Array
from imgpca.denoising.nonlocal_pca.passes import MIN_SIDE, run_passes
from imgpca.denoising.nonlocal_pca.plain import find_plain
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
THIN_SIDE = 7
THIN_EXPONENT = 0.8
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
    coarser = [
        scale for scale in range(1, SCALES) if min(height, width) >> scale >= MIN_COARSE_SIDE
    ]

    def denoise_scale(scale: int, coarse: Array | None = None) -> tuple[Array, Kept]:
        """The denoised coefficients of a scale. With the next `coarse` one's, plain places rest."""
        is_finest = scale == 0 and bool(coarser)
        channels = max(step.finest for step in passes) if is_finest else ALL
        down, across = (side >> scale for side in coefficients.shape[-2:])
        band = coefficients[:channels, ..., :down, :across]
        levels = _noise_levels(band, noise, strength, scale)
        if scale == 0 and not noise.correlated:  # which needs no transform
            planes = _padded(noisy[:channels] / levels)
        else:
            planes = from_cosines(band / levels, in_place=True)

        sides = [max(-(-side >> scale), MIN_SIDE) for side in (height, width)]
        (above, below), (left, right) = (np.right_shift(halos, scale) - CONTEXT).clip(0).tolist()
        rows = slice(above, sides[0] - below)
        columns = slice(left, sides[1] - right)
        corner = (origin[0] >> scale) + above, (origin[1] >> scale) + left
        inside = planes[..., rows, columns]
        plain = None
        if coarse is not None:
            smooth = _enlarged(coarse[:channels], levels, band.shape)[..., rows, columns]
            energies = _difference_energies(noise, strength, scale)
            plain = find_plain(inside, smooth, energies, passes[0].plain / 4**scale)
        result, kept = run_passes(inside, passes, corner, is_finest, plain)
        removed = np.subtract(inside, result, out=result)
        _subtract(planes, removed, (rows, columns), sides)

        band = to_cosines(planes, in_place=True)
        band *= levels
        return band, kept

    scales = [0, *coarser]
    if passes[0].plain:
        results = [denoise_scale(scales.pop())]
        while scales:
            results.insert(0, denoise_scale(scales.pop(), coarse=results[0][0]))
    else:
        map_scales = interleave if noisy.size <= INTERLEAVED_VALUES else map
        results = list(map_scales(denoise_scale, scales))
    (fine, kept), *others = results
    result = coefficients
    result[: len(fine)] = fine
    for coarse, _ in others:
        finer = result[..., : coarse.shape[-2], : coarse.shape[-1]]
        finer += COARSE_SHARES.take(rings_of(coarse)) * (coarse - finer)
    return from_cosines(result, in_place=True)[..., :height, :width], kept


def _noise_levels(band: Array, noise: NoiseModel, strength: float, scale: int) -> Array:
    """What to divide the coefficients of a scale by, so that their noise is about 1."""
    levels = amplitudes(noise, np.array([TYPICAL_FREQUENCY / 2**scale]))
    if noise.correlated:
        # Whitening halfway does better than fully, which magnifies the spectrum's errors.
        levels = np.sqrt(levels * amplitudes(noise, RADII / 2**scale))
    levels = (levels * strength)[: len(band)].astype(np.float32)
    levels = levels.take(rings_of(band), axis=1) if noise.correlated else levels[..., None]
    frame_axes = tuple(range(1, band.ndim - 2))
    return np.expand_dims(levels, frame_axes)


def _enlarged(coarse: Array, levels: Array, shape: tuple[int, ...]) -> Array:
    """The planes of a scale that have these coefficients, and no higher ones."""
    _, down, across = coarse.shape
    band = np.zeros(shape, np.float32)
    band[:, :down, :across] = coarse / levels[:, :down, :across]
    return from_cosines(band, in_place=True)


def _difference_energies(noise: NoiseModel, strength: float, scale: int) -> Array:
    """For each channel of a scale, the noise's squared differences down plus across."""
    side = 32  # enough frequencies to stand for a plane of any size
    channels = len(amplitudes(noise, RADII[:1]))
    band = np.zeros((channels, side, side), np.float32)
    sigmas = amplitudes(noise, frequencies_of(band) / 2**scale) * strength
    scaled_sigmas = sigmas / _noise_levels(band, noise, strength, scale)
    # The factor by which a difference of neighbours multiplies the energy of each cosine.
    along = 4 * np.sin(np.pi * np.arange(side) / (2 * side)) ** 2
    energies: Array = np.mean(scaled_sigmas**2 * np.add.outer(along, along), axis=(1, 2))
    return energies


def _subtract(planes: Array, removed: Array, window: tuple[slice, slice], sides: list[int]) -> None:
    """Take `removed` from a window, and its mirror image from any padding beyond the `sides`."""
    padding = [
        (0, padded_side - side if run.stop == side else 0)
        for padded_side, side, run in zip(planes.shape[-2:], sides, window, strict=True)
    ]
    removed = np.pad(removed, [(0, 0)] * (planes.ndim - 2) + padding, "symmetric")
    top, left = (run.start for run in window)
    height, width = removed.shape[-2:]
    planes[..., top : top + height, left : left + width] -= removed


def _padded(planes: Array) -> Array:
    return pad_for_transform(planes, 2 ** (SCALES - 1), MIN_SIDE)


def rings_of(coefficients: Array) -> Array:
    """Each coefficient's place in `RADII`. A table is several times quicker than interpolation."""
    places = frequencies_of(coefficients)
    places /= np.float32(RADII[1])
    return np.rint(places, out=places).astype(np.intp)
