"""Fill the gaps in a pixel's spectrum from its other bands."""

import numpy as np

from imgpca.arrays import Array, Mask
from imgpca.image.windows import Block, Windows
from imgpca.pca.decomposition import Decomposition
from imgpca.pca.rank import find_noise_floor

MAX_COMPONENTS = 24
MIN_NOISE = 1e-9  # of the total variance, so that few valid bands still give one solution
ROWS_AT_ONCE = 4096


def completed(
    samples: Array, missing: Mask | None, windows: Windows, block: Block, fit: Decomposition
) -> Array:
    """A block's samples. In spectra, each gap takes the value that `fit` expects from the rest.

    What a band's neighbouring pixels suggest can be far off, or the whole band may be missing, and
    the scores would carry that error into every other band.
    """
    if missing is None or windows.size != (1, 1):
        return samples
    gaps = windows.gather(missing, block)
    partial = np.flatnonzero(gaps.any(axis=1) & ~gaps.all(axis=1))
    if not (len(partial) and fit.total_variance):
        return samples
    k = min(max(find_noise_floor(fit).k, 1), MAX_COMPONENTS)
    shares = fit.variance_ratios[:k]
    noise = max((1 - shares.sum()) / max(fit.n_varying - k, 1), MIN_NOISE)
    factors = fit.components[:k] * np.sqrt(shares / noise)[:, None]
    products = np.einsum("if,jf->fij", factors, factors).reshape(-1, k * k)

    filled = samples.astype(float)
    for start in range(0, len(partial), ROWS_AT_ONCE):
        rows = partial[start : start + ROWS_AT_ONCE]
        valid = ~gaps[rows]
        packed = np.packbits(valid, axis=1)
        keys = packed.view(f"V{packed.shape[1]}").ravel()
        _, firsts, patterns = np.unique(keys, return_index=True, return_inverse=True)
        inverses = np.linalg.inv((valid[firsts] @ products).reshape(-1, k, k) + np.eye(k))
        along = np.where(valid, filled[rows] - fit.mean, 0) @ factors.T
        scores = np.einsum("sij,sj->si", inverses[patterns], along)
        filled[rows] = np.where(valid, filled[rows], fit.mean + scores @ factors)
    return filled
