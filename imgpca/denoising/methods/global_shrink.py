"""One PCA of the whole input, in which the noise decides how much of each component stays.

The values are first transformed so that their noise is 1 everywhere. Each score is then scaled
by the optimal shrinker of Gavish and Donoho (2017), in `pca.rank`.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from imgpca.arrays import Array, Floats, to_dtype
from imgpca.denoising.methods.base import Cleaner, OnePCA
from imgpca.denoising.nonlocal_pca.schedules import Kept
from imgpca.image.stack import Stack
from imgpca.models.fitting import Spectrum, rebuild, summarise, windows_for
from imgpca.noise.model import NO_NOISE, NoiseModel
from imgpca.noise.stabilisation import restore, stabilise
from imgpca.pca.decomposition import Decomposition
from imgpca.pca.moments import Moments
from imgpca.pca.rank import floor_under, shrinkage_gains
from imgpca.pipeline.grid import GridChunk
from imgpca.pipeline.metrics import value_moments


@dataclass(frozen=True, eq=False, kw_only=True)
class GlobalShrink(OnePCA):
    noise_is_ceiling: bool = False  # and the weakest components are to show its level
    stabiliser: NoiseModel | None = None  # in whose units the PCA was fitted
    gains: Floats = field(default_factory=lambda: np.zeros(0))  # of the top k components

    def fit(self, sample: Stack, clean: Cleaner) -> Self:
        windows_for(self.mode, self.shape_for(sample), self.options, overlap=True)  # or it raises
        return super().fit(sample, clean)

    def with_estimated_noise(self, sample: Stack) -> Self:
        method = super().with_estimated_noise(sample)
        if self.filters_patches or self.filters_spectra:
            return method
        # Rows and whole images show their noise best in their own spectrum, as signal may look
        # white. Where the estimate bounds nothing, the spread of the values does.
        ceiling = method.noise
        if ceiling.kind in ("none", "correlated"):
            ceiling = NoiseModel.white(2 * _standard_deviation(sample))
        return replace(method, noise=ceiling, noise_is_ceiling=True)

    def summarise(self, stack: Stack) -> Array | Moments:
        return summarise(stack, self.windows(stack.pixels.shape), self._stabilised)

    def _stabilised(self, vectors: Array) -> Array:
        pixels = vectors.reshape(-1, self.shape[3])
        return stabilise(pixels, self.noise).reshape(vectors.shape)

    def choose_components(self, pca: Decomposition) -> Self:
        strength = self.options.strength
        level = 1.0  # of the noise, as a share of `self.noise`
        most_components = pca.n_samples - 1
        if self.noise_is_ceiling:
            floor = floor_under(pca, ceiling=1)
            level = floor.sigma
            if strength >= 1:
                most_components = floor.k
        gains = shrinkage_gains(pca, level * strength)[:most_components]
        gains = np.trim_zeros(gains, "b")
        noise = self.noise.scaled(level) if level else NO_NOISE
        return replace(self, pca=pca, k=len(gains), gains=gains, stabiliser=self.noise, noise=noise)

    @property
    def filter_noise(self) -> NoiseModel:
        return self.stabiliser or self.noise

    def apply(self, chunk: GridChunk, stack: Stack, noise: NoiseModel) -> tuple[Array, Kept | None]:
        assert self.pca is not None
        windows = self.windows(stack.pixels.shape)
        stable = stabilise(stack.filled, noise)
        stable = rebuild(stable, stack.missing, windows, self.pca, self.gains, np.float64)
        return to_dtype(restore(stable, noise), stack.pixels.dtype), None

    def spectrum(self, kept: Sequence[Kept]) -> Spectrum | None:
        spectrum = super().spectrum(kept)
        return None if spectrum is None else spectrum.scaled(self.filter_noise.sigma)


def _standard_deviation(stack: Stack) -> float:
    moments = value_moments(stack)
    return math.sqrt(moments.scatter.item() / moments.count) if moments else 0.0
