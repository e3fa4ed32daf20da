"""Products and inverses of small matrices, several times quicker than BLAS and LAPACK at this size.

Matrices come from `aligned_matrix`. The arguments give the part in use; rows are taken in fours.
"""

import numpy as np

from imgpca.arrays import Array
from imgpca.runtime.kernels import lean_kernel
from imgpca.runtime.simd.float32 import (
    LANES,
    REGISTER_LANES,
    load,
    splat,
    splat_at,
    store,
    transpose_block,
)


@lean_kernel
def multiply(out: Array, left: Array, right: Array, rows: int, columns: int, depth: int) -> None:
    """out = left.T @ right"""
    for row in range(0, rows, 4):
        _four_rows(out, left, right, row, (0, columns), (0, depth))


@lean_kernel
def upper_gram(out: Array, matrix: Array, side: int, depth: int) -> None:
    """out = matrix.T @ matrix, in the blocks on and above the diagonal"""
    for row in range(0, side, 4):
        _four_rows(out, matrix, matrix, row, (row & -LANES, side), (0, depth))


@lean_kernel
def transpose(out: Array, matrix: Array, rows: int, columns: int) -> None:
    for row in range(0, rows, LANES):
        for column in range(0, columns, LANES):
            transpose_block(matrix, row, column, out)


@lean_kernel
def invert(matrix: Array, side: int, identity: Array, work: Array) -> None:
    """Invert a positive definite matrix in place, given its upper blocks.

    The row operations that turn it into its Cholesky factor U turn the identity beside it into
    W = inv(U.T), and the inverse is W.T @ W. `work` is twice as wide as the matrix.
    """
    width = (side + LANES - 1) & -LANES
    for first in range(0, side, 4):
        start = first & -LANES
        stop = width + start + LANES  # U is zero before `start`, and W from here on
        _four_rows(work, work, work, first, (start, stop), (0, first))
        for row in range(first, first + 4):
            for j in range(start, width, LANES):
                store(work, row, j, load(matrix, row, j) - load(work, row, j))
            for j in range(width, stop, LANES):
                store(work, row, j, load(identity, row, j - width) - load(work, row, j))
            for j in range(stop, 2 * width, LANES):
                store(work, row, j, splat(0))
        _eliminate_four(work, first, start, stop)
    for row in range(side):
        for j in range(0, width, LANES):
            store(work, row, j, load(work, row, width + j))
    for first in range(0, side, 4):
        _four_rows(matrix, work, work, first, (0, first + 4), (first, side))
    for row in range(LANES, width, LANES):
        for column in range(0, row, LANES):
            transpose_block(matrix, row, column, matrix)


@lean_kernel
def _eliminate_four(work: Array, i: int, start: int, stop: int) -> None:
    """Factor the 4x4 block on the diagonal at `i`, and apply that to its rows."""
    one = np.float32(1)
    s0 = one / np.sqrt(work[i, i])
    u01, u02, u03 = work[i, i + 1] * s0, work[i, i + 2] * s0, work[i, i + 3] * s0
    s1 = one / np.sqrt(work[i + 1, i + 1] - u01 * u01)
    u12, u13 = (work[i + 1, i + 2] - u01 * u02) * s1, (work[i + 1, i + 3] - u01 * u03) * s1
    s2 = one / np.sqrt(work[i + 2, i + 2] - u02 * u02 - u12 * u12)
    u23 = (work[i + 2, i + 3] - u02 * u03 - u12 * u13) * s2
    s3 = one / np.sqrt(work[i + 3, i + 3] - u03 * u03 - u13 * u13 - u23 * u23)
    for j in range(start, stop, LANES):
        a = load(work, i, j) * splat(s0)
        b = (load(work, i + 1, j) - splat(u01) * a) * splat(s1)
        c = (load(work, i + 2, j) - splat(u02) * a - splat(u12) * b) * splat(s2)
        d = (load(work, i + 3, j) - splat(u03) * a - splat(u13) * b - splat(u23) * c) * splat(s3)
        store(work, i, j, a, b, c, d)


@lean_kernel
def _four_rows(
    out: Array, left: Array, right: Array, i: int, columns: tuple[int, int], depth: tuple[int, int]
) -> None:
    """Write rows i to i + 3 of left.T @ right to `out`, with the sums held in registers."""
    j, stop = columns
    while REGISTER_LANES == LANES and j + LANES < stop:  # eight sums need wide registers
        a0 = a1 = a2 = a3 = b0 = b1 = b2 = b3 = splat(0)
        for k in range(depth[0], depth[1]):
            u, v = load(right, k, j), load(right, k, j + LANES)
            s0, s1 = splat_at(left, k, i), splat_at(left, k, i + 1)
            a0, b0, a1, b1 = a0 + s0 * u, b0 + s0 * v, a1 + s1 * u, b1 + s1 * v
            s2, s3 = splat_at(left, k, i + 2), splat_at(left, k, i + 3)
            a2, b2, a3, b3 = a2 + s2 * u, b2 + s2 * v, a3 + s3 * u, b3 + s3 * v
        store(out, i, j, a0, a1, a2, a3)
        store(out, i, j + LANES, b0, b1, b2, b3)
        j += 2 * LANES
    while j < stop:
        a0 = a1 = a2 = a3 = splat(0)
        for k in range(depth[0], depth[1]):
            u = load(right, k, j)
            a0, a1 = a0 + splat_at(left, k, i) * u, a1 + splat_at(left, k, i + 1) * u
            a2, a3 = a2 + splat_at(left, k, i + 2) * u, a3 + splat_at(left, k, i + 3) * u
        store(out, i, j, a0, a1, a2, a3)
        j += LANES
