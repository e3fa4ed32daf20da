"""Variance stabilisation: to units in which the noise has variance 1, and back without bias."""

import math

import numpy as np

from imgpca.arrays import Array, Floats
from imgpca.noise.clipping import unclip
from imgpca.noise.model import UNCLIPPED, NoiseModel

DARKEST = 2 * math.sqrt(3 / 8)  # the transform of no photons


def stabilise(pixels: Array, model: NoiseModel) -> Floats:
    """Each channel divided by its sigma, or with a gain, its generalised Anscombe transform."""
    gains, variances, scales = _by_channel(model, pixels.shape[-1])
    stable: Floats = pixels / scales
    for index in np.flatnonzero(gains):
        photons = stable[..., index] + variances[index] / gains[index] ** 2
        stable[..., index] = 2 * np.sqrt(np.maximum(photons + 3 / 8, 0))
    return stable


def restore(stable: Floats, model: NoiseModel) -> Floats:
    """The unbiased inverse of `stabilise`: the true values that give these stabilised means."""
    gains, variances, scales = _by_channel(model, stable.shape[-1])
    pixels: Floats = stable * scales
    for index, (gain, variance) in enumerate(zip(gains, variances, strict=True)):
        if gain:
            values = gain * _expected_photons(stable[..., index]) - variance / gain
            pixels[..., index] = np.clip(values, *model.clip)
        elif model.clip != UNCLIPPED:
            pixels[..., index] = unclip(pixels[..., index], scales[index], model.clip)
    return pixels


def _expected_photons(means: Floats) -> Floats:
    """Photon counts, by the closed form of the exact unbiased inverse (Mäkitalo and Foi, 2013).

    The algebraic inverse would make dim areas too dark.
    """
    inverse, root = 1 / np.maximum(means, DARKEST), math.sqrt(3 / 2)
    photons: Floats = inverse**-2 / 4 - 1 / 8
    return photons + inverse * (root / 4 + inverse * (-11 / 8 + inverse * 5 / 8 * root))


def _by_channel(model: NoiseModel, channels: int) -> tuple[Floats, Floats, Floats]:
    """Gains, variances and divisors: the gain, or sigma, or a small floor for a clean band."""
    gains, variances = (np.resize(part, channels) for part in (model.gains, model.variances))
    sigmas = np.sqrt(np.maximum(variances, 0))
    floor = 1e-3 * sigmas[sigmas > 0].min(initial=model.sigma or 1)
    return gains, variances, np.where(gains > 0, gains, np.maximum(sigmas, floor))
