"""Denoising with one PCA for the whole input."""

from typing import NamedTuple

import numpy as np

from imgpca.arrays import Floats, to_dtype
from imgpca.denoising.result import Denoised, Tuning
from imgpca.image.stack import Stack
from imgpca.image.windows import Windows
from imgpca.models.fitting import Spectrum, describe, fit_top_k, fit_windows, rebuild
from imgpca.noise.anscombe import restore, stabilise
from imgpca.noise.model import NoiseModel
from imgpca.options import DenoiseOptions
from imgpca.pca.decomposition import Decomposition
from imgpca.pca.rank import find_noise_floor, shrinkage_gains

CLEARLY_LIFTED = 1.03


class Filter(NamedTuple):
    """A PCA with a factor for each component, which any frames of its input can go through."""

    fit: Decomposition
    gains: Floats | None  # None leaves the pixels as they are
    stabiliser: NoiseModel | None  # in whose units the PCA was fitted
    noise: NoiseModel
    spectrum: Spectrum

    def apply(self, stack: Stack, windows: Windows, workers: int | None) -> Denoised:
        dtype, gaps = stack.pixels.dtype, stack.missing
        if self.gains is None:
            pixels = stack.pixels.copy()
        elif self.stabiliser is None:
            pixels = rebuild(stack.filled, gaps, windows, self.fit, self.gains, dtype, workers)
        else:
            stable = stabilise(stack.filled, self.stabiliser)
            stable = rebuild(stable, gaps, windows, self.fit, self.gains, np.float64, workers)
            pixels = to_dtype(restore(stable, self.stabiliser), dtype)
        return Denoised(pixels, self.noise, self.spectrum)


def keep_top(stack: Stack, windows: Windows, options: DenoiseOptions) -> Denoised:
    """The plain reconstruction from the top k components."""
    fit, k = fit_top_k(stack, windows, options)
    return top_filter(fit, k, windows).apply(stack, windows, options.workers)


def top_filter(fit: Decomposition, k: int, windows: Windows) -> Filter:
    noise = NoiseModel.white(find_noise_floor(fit).sigma)
    return Filter(fit, np.ones(k), None, noise, describe(fit, k, windows))


def shrink(
    stack: Stack, windows: Windows, noise: NoiseModel, tuning: Tuning, measure_level: bool
) -> Denoised:
    fit = fit_windows(stabilise(stack.filled, noise), stack.missing, windows, tuning.workers)
    chosen = shrinking_filter(fit, windows, noise, tuning.strength, measure_level)
    return chosen.apply(stack, windows, tuning.workers)


def shrinking_filter(
    fit: Decomposition, windows: Windows, noise: NoiseModel, strength: float, measure_level: bool
) -> Filter:
    """Scale each component by the factor that leaves the least error.

    With `measure_level`, `noise` is only a ceiling: the PCA's weakest components show the level.
    """
    most, level = fit.n_samples - 1, 1.0
    # Faint signal under the noise edge lifts the floor, which is otherwise the more precise.
    if measure_level and (floor := find_noise_floor(fit)).sigma < CLEARLY_LIFTED:
        level = floor.sigma
        most = floor.k if strength >= 1 else most
    gains = np.trim_zeros(shrinkage_gains(fit, level * strength)[:most], "b")
    spectrum = describe(fit, len(gains), windows).scaled(noise.sigma)
    if not level:
        return Filter(fit, None, None, NoiseModel.white(0), spectrum)
    return Filter(fit, gains, noise, noise.scaled(level), spectrum)
