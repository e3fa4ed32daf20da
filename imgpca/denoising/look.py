"""A photographer's say in the result: a strength for chroma, and some grain left in."""

import numpy as np

from imgpca.arrays import Array
from imgpca.denoising.nonlocal_pca.schedules import Kept
from imgpca.denoising.sequences import Denoise, Tuning
from imgpca.noise.model import NoiseModel

GRAIN_RADIUS = 1.2  # in pixels; coarser noise looks like blotches


def with_look(
    denoise: Denoise, planes: Array, noise: NoiseModel, tuning: Tuning
) -> tuple[Array, Kept]:
    """For CNYX planes whose first channel is luma. The grain is the image's own."""
    luma = tuning.strength
    chroma = luma if tuning.chroma_strength is None else tuning.chroma_strength
    if chroma == luma:
        result, kept = denoise(planes, noise, tuning)
    else:
        # Luma guides the groups even where it is to stay as it is.
        guide = luma or chroma
        factors = np.full((len(planes), 1, 1, 1), (chroma or guide) / guide, np.float32)
        factors[0] = 1
        result, kept = denoise(planes / factors, noise, tuning._replace(strength=guide))
        result *= factors
        spared = np.s_[:1] if not luma else np.s_[1:] if not chroma else np.s_[:0]
        result[spared] = planes[spared]
    if tuning.grain:
        from scipy.ndimage import gaussian_filter

        removed = planes[0] - result[0]
        result[0] += tuning.grain * (removed - gaussian_filter(removed, GRAIN_RADIUS, axes=(1, 2)))
    return result, kept
