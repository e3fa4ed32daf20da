"""A few leading eigenvectors of a large scatter matrix, without forming that matrix.

Block Lanczos with full reorthogonalisation. Unlike a fixed count of power iterations, it tests its
result, and so either meets its tolerance or gives none.
"""

import numpy as np

from imgpca.arrays import Array, Floats

BLOCK = 24  # vectors that are multiplied at once; fewer would wait for memory
USUAL_BLOCKS = 4  # that a falling spectrum takes, beside three vectors for each component
# Of each residual over its eigenvalue. The error of a variance is about the square of that.
TOLERANCES = {np.dtype(np.float32): 1e-4, np.dtype(np.float64): 1e-9}


def is_worthwhile(side: int, count: int) -> bool:
    """Whether the usual basis is well within the largest. `side` is the shorter of the samples."""
    return 3 * (3 * count + USUAL_BLOCKS * BLOCK) <= 2 * _largest_basis(side)


def _largest_basis(side: int) -> int:
    """Its products take as many operations as the whole scatter matrix."""
    return side // 4


def leading_pairs(matrix: Array, count: int, seed: int | None) -> tuple[Floats, Floats] | None:
    """The largest eigenvalues of `matrix.T @ matrix`, and their vectors as rows.

    Products with the matrix are in its own type. The result is None where the spectrum is too flat
    to be resolved in time, or too steep for that type.
    """
    side = matrix.shape[1]
    tolerance = TOLERANCES[matrix.dtype]
    resolution = float(np.finfo(matrix.dtype).eps) / tolerance
    most = _largest_basis(side) // BLOCK * BLOCK
    basis = np.empty((most, side))
    images = np.empty((most, side))  # of the basis, under the scatter matrix
    projected = np.zeros((most, most))
    block: Floats = np.random.default_rng(seed).standard_normal((BLOCK, side))
    for end in range(BLOCK, most + 1, BLOCK):
        new = slice(end - BLOCK, end)
        basis[new] = _orthonormal(block, basis[: new.start])
        images[new] = block = _scattered(matrix, basis[new])
        if not np.isfinite(block).all():
            return None
        projected[new, :end] = block @ basis[:end].T
        if end < 2 * count + BLOCK:
            continue

        values, weights = np.linalg.eigh(projected[:end, :end])  # which reads the lower triangle
        values = values[::-1][:count]
        weights = np.ascontiguousarray(weights.T[::-1][:count])
        if values[-1] <= max(resolution * values[0], np.finfo(matrix.dtype).tiny / resolution):
            return None
        vectors = weights @ basis[:end]
        residuals = weights @ images[:end] - values[:, None] * vectors
        if (np.linalg.norm(residuals, axis=1) <= tolerance * values).all():
            return None if _may_lack_copies(values, tolerance) else (values, vectors)
    return None


def _scattered(matrix: Array, rows: Floats) -> Floats:
    with np.errstate(over="ignore", invalid="ignore"):
        # With the few rows on the left, BLAS is quick for either layout of the matrix.
        return np.asarray(rows.astype(matrix.dtype) @ matrix.T @ matrix, np.float64)


def _orthonormal(block: Floats, basis: Floats) -> Floats:
    """Twice, since what is left of a block that lay almost within the basis is rounding error."""
    for _ in range(2):
        block = block - block @ basis.T @ basis
        block = np.linalg.qr(block.T).Q.T
    return block


def _may_lack_copies(values: Floats, tolerance: float) -> bool:
    """The iteration finds at most a block of equal eigenvalues, however many there are."""
    firsts = values[: max(len(values) - BLOCK + 1, 0)]
    return bool((firsts - values[BLOCK - 1 :] <= BLOCK * tolerance * firsts).any())
