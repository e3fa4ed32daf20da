"""Estimate a noise model from the noisy pixels alone."""

from dataclasses import replace

import numpy as np

from imgpca.arrays import Array, Floats, Mask
from imgpca.noise import spectrum
from imgpca.noise.block_spectra import Blocks, cut_blocks, cut_small_blocks, transform_blocks
from imgpca.noise.clipping import find_clip
from imgpca.noise.level import MIN_BLOCKS, Curve, block_energies, fit_curve, white_variance
from imgpca.noise.model import FREQUENCIES, UNCLIPPED, NoiseModel, opponent_rotation

SMALL_BLOCKS, LARGE_BLOCKS = 8_000, 2_500


def estimate_model(pixels: Array, missing: Mask | None) -> NoiseModel:
    """One model for all frames of NYXC pixels, gray or colour, whose gaps are filled."""
    values = cut_small_blocks(pixels, missing, SMALL_BLOCKS)
    if not values.size:
        return NoiseModel.white(0)
    clip = find_clip(pixels)
    small = transform_blocks(values, clip)
    fitted = [fit_curve(small, channel, clip) for channel in range(len(values))]
    if not any(fitted):
        return NoiseModel.white(0)
    curves = _shared_curves(fitted)

    coefficients, _ = _normalised(small, curves)
    measured = [white_variance(block_energies(c, small)) for c in coefficients]
    variances, coarseness = np.transpose(measured)
    levels = _shared_levels(np.sqrt(variances))
    spectra = _correlated_spectra(pixels, missing, curves, levels)
    if spectra is None:
        spectra = np.repeat(levels[:, None], len(FREQUENCIES), axis=1)

    # Graphics: parts are perfectly smooth, and the flattest of the rest looks like no noise.
    graphic = small.blank.all(axis=0).mean() > 0.02 and coarseness[0] > 2
    if not spectra.any() or (graphic and np.ptp(spectra[0]) == 0):
        return NoiseModel.white(0)
    return _assemble(curves, spectra, small.means)


def _correlated_spectra(
    pixels: Array, missing: Mask | None, curves: list[Curve], white_levels: Floats
) -> Floats | None:
    """Each channel's noise spectrum; None if too few large blocks show noise."""
    if min(pixels.shape[1:3]) < spectrum.MIN_FRAME_SIDE or not white_levels.all():
        return None
    values = cut_blocks(pixels, missing, spectrum.SIDE, LARGE_BLOCKS)
    blocks = transform_blocks(values, curves[0].clip)
    coefficients, brightness = _normalised(blocks, curves)
    noisy_blocks = (blocks.repeated < 0.2).any(axis=0).sum()
    if min(noisy_blocks, len(brightness)) < max(spectrum.MIN_BLOCKS, values.shape[1] / 10):
        return None
    channels = [
        spectrum.measure_rings(channel, brightness, blocks, chroma=index > 0)
        for index, channel in enumerate(coefficients)
    ]
    return spectrum.noise_spectra(channels, white_levels)


def _shared_curves(fitted: list[Curve | None]) -> list[Curve]:
    """A curve for each channel. Nearly equal ones are shared, to keep luma and chroma apart."""
    known = [curve for curve in fitted if curve]
    variances = [curve.variance for curve in known]
    if not any(curve.gain for curve in known) and max(variances) < 1.4 * min(variances):
        return [replace(known[0], variance=float(np.mean(variances)))] * len(fitted)
    return [curve or known[0] for curve in fitted]


def _shared_levels(levels: Floats) -> Floats:
    """Sigmas for luma and chroma. If all are close, chroma's, which texture disturbs less."""
    if len(levels) == 1:
        return levels
    chroma = np.sqrt(np.mean(levels[1:] ** 2))
    if levels.max() < 1.3 * levels.min():
        return np.full(3, chroma)
    return levels.clip(min=levels.max() / 10)


def _normalised(blocks: Blocks, curves: list[Curve]) -> tuple[Floats, Floats]:
    """The usable blocks' DCT over the noise's sigma, as luma and chroma, and their brightness."""
    variances = np.array([curve(means) for curve, means in zip(curves, blocks.means, strict=True)])
    usable = ~blocks.blank.all(axis=0) & (blocks.clipped.min(axis=0) < 0.9)
    # Clipped noise and single photons are far from Gaussian, so do without them if possible.
    gains = np.array([[curve.gain] for curve in curves])
    ordinary = usable & ((blocks.clipped < 0.1) & (variances > gains**2)).all(axis=0)
    if ordinary.sum() >= max(usable.sum() // 8, MIN_BLOCKS):
        usable = ordinary
    coefficients = blocks.coefficients.compress(usable, axis=1)
    coefficients /= np.sqrt(variances[:, usable, None])
    if len(curves) == 3:
        rotation = opponent_rotation([c.gain for c in curves], [c.variance for c in curves])
        coefficients = (rotation @ coefficients.reshape(3, -1)).reshape(coefficients.shape)
    return coefficients, blocks.means[:, usable].mean(axis=0)


def _assemble(curves: list[Curve], spectra: Floats, means: Floats) -> NoiseModel:
    """The model, with the spectra's mean power moved into its gains and variances."""
    axis = (np.arange(32) + 0.5) / 64
    radii = np.hypot(axis[:, None], axis)
    power = float(np.mean([np.interp(radii, FREQUENCIES, row) ** 2 for row in spectra]))
    relative = tuple(tuple(row) for row in (spectra / np.sqrt(power)).tolist())
    unclipped = [replace(curve, clip=UNCLIPPED) for curve in curves]
    mean_variance = np.mean([curve(mean) for curve, mean in zip(unclipped, means, strict=True)])
    model = NoiseModel(
        sigma=float(np.sqrt(power * mean_variance)),
        gains=tuple(float(power * curve.gain) for curve in curves),
        variances=tuple(float(power * curve.variance) for curve in curves),
        clip=curves[0].clip,
        spectrum=relative if np.ptp(spectra) else None,
        colour=len(curves) == 3,
    )
    # A camera clips before it smooths, so unclipping its output would add a bias.
    return replace(model, clip=UNCLIPPED) if model.correlated else model
