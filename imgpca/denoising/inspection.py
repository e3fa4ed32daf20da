"""A scree curve for adaptive PCA, which has one for each group and keeps none."""

import numpy as np

from imgpca.arrays import Array, Floats
from imgpca.denoising.nonlocal_pca.matching import distance_penalties, find_group
from imgpca.denoising.nonlocal_pca.passes import stack_planes

PATCH, MEMBERS, RADIUS = 8, 256, 16
GROUPS_ACROSS, CROP_SIDE = 4, 2 * RADIUS + PATCH


def typical_variances(noisy: Array, denoised: Array) -> Floats:
    """The median spectrum of some groups of noisy patches in the first frame of NYXC pixels."""
    _, height, width, _ = noisy.shape
    if min(height, width) < 3 * PATCH:
        return np.zeros(0)
    penalties, members = distance_penalties(RADIUS, 0), np.zeros((MEMBERS, 2), np.int64)
    tops, lefts = (np.linspace(0, max(0, n - CROP_SIDE), GROUPS_ACROSS) for n in (height, width))
    spectra = []
    for top in tops.astype(int):
        for left in lefts.astype(int):
            crop = np.s_[0, top : top + CROP_SIDE, left : left + CROP_SIDE]
            guide = denoised[crop].mean(axis=-1, dtype=float)
            guide = (guide - guide.mean()) / (guide.std() or 1)
            members[0] = [(side - PATCH) // 2 for side in guide.shape]
            find_group(
                stack_planes(guide[None]),
                guide.shape,
                PATCH,
                RADIUS,
                penalties,
                penalties.copy(),
                members,
            )
            patches = [noisy[crop][y : y + PATCH, x : x + PATCH].ravel() for y, x in members]
            spectra.append(np.linalg.eigvalsh(np.cov(patches, rowvar=False, dtype=float))[::-1])
    typical: Floats = np.maximum(np.median(spectra, axis=0), 0)
    return typical
