"""Denoising with one PCA for the whole input."""

from typing import NamedTuple

import numpy as np

from imgpca.arrays import Array, Floats, to_dtype
from imgpca.image.stack import Stack
from imgpca.image.windows import Windows
from imgpca.models.fitting import rebuild
from imgpca.noise.model import NoiseModel
from imgpca.noise.stabilisation import restore, stabilise
from imgpca.pca.decomposition import Decomposition
from imgpca.pca.rank import floor_under, shrinkage_gains


class Filter(NamedTuple):
    """A PCA with a gain for each component that it keeps."""

    fit: Decomposition
    gains: Floats
    stabiliser: NoiseModel | None = None  # in whose units the PCA was fitted

    def apply(self, stack: Stack, windows: Windows) -> Array:
        dtype, gaps = stack.pixels.dtype, stack.missing
        if self.stabiliser is None:
            return rebuild(stack.filled, gaps, windows, self.fit, self.gains, dtype)
        stable = stabilise(stack.filled, self.stabiliser)
        stable = rebuild(stable, gaps, windows, self.fit, self.gains, np.float64)
        return to_dtype(restore(stable, self.stabiliser), dtype)


def shrinking_filter(
    fit: Decomposition, noise: NoiseModel, strength: float, measure_level: bool
) -> tuple[Filter, float]:
    """The filter that leaves the least error, and the noise's level as a share of `noise`.

    With `measure_level`, `noise` is only a ceiling: the PCA's weakest components show the level.
    """
    most, level = fit.n_samples - 1, 1.0
    if measure_level:
        count, level = floor_under(fit, 1)
        most = count if strength >= 1 else most
    gains = np.trim_zeros(shrinkage_gains(fit, level * strength)[:most], "b")
    return Filter(fit, gains, noise), level
