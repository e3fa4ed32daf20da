"""Block matching: find the patches that are nearest to a reference patch."""

from functools import cache

import numpy as np

from imgpca.arrays import Array
from imgpca.runtime.kernels import lean_kernel
from imgpca.runtime.simd.float32 import (
    LANES,
    aligned_matrix,
    less_mask,
    load,
    popcount,
    splat,
    splat_at,
    store,
)

# Four rows of sixteen candidates are compared at once, so reads go this far past a plane.
SPARE_ROWS, SPARE_COLUMNS = 4, LANES


@cache
def distance_penalties(radius: int, per_pixel: float) -> Array:
    """What each place in the search window adds to a distance. It favours near patches, since
    among many far ones some match by their noise alone."""
    penalties = aligned_matrix(2 * radius + SPARE_ROWS, 2 * radius + SPARE_COLUMNS)
    down, across = np.indices(penalties.shape) - radius
    penalties[:] = per_pixel * np.hypot(down, across)
    return penalties


@lean_kernel
def find_group(
    guide: Array,
    shape: tuple[int, int],
    patch: int,
    radius: int,
    penalties: Array,
    distances: Array,
    members: Array,
) -> None:
    """Given the reference's (y, x) in `members[0]`, fill the other rows with its nearest patches.

    Candidates lie from `radius` before the reference to `radius - 1` after it.
    """
    y, x = members[0, 0], members[0, 1]
    top, left = max(0, y - radius), max(0, x - radius)
    rows = min(shape[0] - patch + 1, y + radius) - top
    columns = min(shape[1] - patch + 1, x + radius) - left
    for row in range(0, rows, 4):
        for column in range(0, columns, LANES):
            at_y, at_x = top + row, left + column
            dy, dx = at_y - y + radius, at_x - x + radius
            a0, a1 = load(penalties, dy, dx), load(penalties, dy + 1, dx)
            a2, a3 = load(penalties, dy + 2, dx), load(penalties, dy + 3, dx)
            for j in range(patch):
                v0, v1 = load(guide, at_y, at_x + j), load(guide, at_y + 1, at_x + j)
                v2 = load(guide, at_y + 2, at_x + j)
                for i in range(patch):
                    v3, wanted = load(guide, at_y + i + 3, at_x + j), splat_at(guide, y + i, x + j)
                    d0, d1, d2, d3 = v0 - wanted, v1 - wanted, v2 - wanted, v3 - wanted
                    a0, a1, a2, a3 = a0 + d0 * d0, a1 + d1 * d1, a2 + d2 * d2, a3 + d3 * d3
                    v0, v1, v2 = v1, v2, v3
            store(distances, row, column, a0, a1, a2, a3)
    for row in range(rows):
        store(distances, row, columns, splat(np.inf))
    distances[y - top, x - left] = np.inf

    limits = splat(_distance_limit(distances, rows, columns, len(members) - 1))
    found = 1
    for row in range(rows):
        for column in range(0, columns, LANES):
            hits = less_mask(load(distances, row, column), limits)
            while hits and found < len(members):
                lowest = hits & -hits
                members[found, 0] = top + row
                members[found, 1] = left + column + popcount(lowest - 1)
                found += 1
                hits -= lowest
    for spare in range(found, len(members)):  # a tiny image has too few patches
        members[spare, 0], members[spare, 1] = y, x


@lean_kernel
def _distance_limit(distances: Array, rows: int, columns: int, wanted: int) -> float:
    """A limit with `wanted` distances under it, or where some are equal, a few more.

    Counting is so cheap with SIMD that bisection beats sorting.
    """
    too_low, enough, limit = 0.0, np.inf, 32.0
    for _ in range(48):
        limits, count = splat(limit), 0
        for row in range(rows):
            for column in range(0, columns, LANES):
                count += popcount(less_mask(load(distances, row, column), limits))
        if count < wanted:
            too_low = limit
        else:
            enough = limit
        if count == wanted or enough < too_low * 1.000001:
            break
        if enough == np.inf:
            limit *= 4
        else:
            limit = np.sqrt(too_low * enough) if too_low else limit / 4
    return enough
