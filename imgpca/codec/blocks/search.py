"""Shortlist block sizes, references and classes for RDO, by costs estimated from the source."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from imgpca.arrays import Array
from imgpca.codec.blocks.block_encoder import load_residual
from imgpca.codec.blocks.costs import LAMBDA, Kit, matrices_of
from imgpca.codec.blocks.tables import BOUNDARY, CLASS_BITS, LEVELS, LOW, SCORES
from imgpca.codec.blocks.workspace import NONE, UNIT_BITS
from imgpca.runtime.kernels import Struct, lean_kernel, subroutine
from imgpca.runtime.simd.integers import widen

BATCH_VALUES = 2**17
REF_SHIFT = 8  # a candidate is ref << REF_SHIFT | class
# A score t, in steps, costs about KNEE * log2(1 + t**2 / KNEE): its error if small, else its bits.
KNEE = 0.25
BLOCK_COST = 3 * LAMBDA
REF_COST = 2 * LAMBDA
MIN_TO_SPLIT = 30 * LAMBDA
MIDDLE_LEVEL = 2


class Limits(NamedTuple):
    """How widely to search. Margins are in square roots of a cost, as is its estimate's error."""

    class_bits: int
    candidates: int
    min_level: int
    refs: int
    spectra: int
    first_margin: float  # after trying the first class only
    last_margin: float


def shortlist(block: Struct, kit: Kit, sources: Array, planes: Array, limits: Limits) -> Array:
    """Candidates as (level, unit row, unit column, n), padded with NONE. Decode the refs first."""
    planes[block.plane] = sources[block.plane]
    refs = 1 + min(int((block.refs != NONE).sum()), limits.refs)

    def estimate(level: int, wanted: Array | bool) -> _Estimate:
        return _Estimate(block, kit, sources, planes, level, refs, wanted)

    estimates = _estimate_levels(estimate, limits, min(block.height, block.width))
    rough = {level: level_estimate.rough for level, level_estimate in estimates.items()}
    promising = _prune(rough, limits.first_margin)
    tried = {
        level: level_estimate.costs(promising[level], limits.class_bits)
        for level, level_estimate in estimates.items()
    }
    best = {level: _min_costs(tried[level], promising[level]) for level in estimates}
    kept = _prune(best, limits.last_margin)

    units = (-(-side >> UNIT_BITS) for side in (block.height, block.width))
    candidates = np.full((LEVELS, *units, limits.candidates), NONE, np.int16)
    for level in estimates:
        _, _, classes = tried[level].shape
        costs = tried[level].reshape(-1, refs * classes)[kept[level][promising[level]]]
        order = np.argsort(costs, axis=1)[:, : limits.candidates]
        costs = np.take_along_axis(costs, order, axis=1)
        codes = order // classes << REF_SHIFT | order % classes
        codes[costs > _with_margin(costs[:, :1], limits.last_margin)] = NONE
        corners = candidates[level, :: 1 << level, :: 1 << level, : order.shape[1]]
        corners[kept[level]] = -np.sort(-codes, axis=1)  # those of one reference share a residual
    return candidates


class _Estimate:
    """The costs of one level's wanted blocks. `rough` tries class 0 only, and is inf elsewhere."""

    def __init__(
        self,
        block: Struct,
        kit: Kit,
        sources: Array,
        planes: Array,
        level: int,
        refs: int,
        wanted: Array | bool,
    ) -> None:
        self.kit = kit
        self.level = level
        self.later_channel = int(block.later_channel)
        block.level = level
        rows, columns = (-(-side >> UNIT_BITS + level) for side in (block.height, block.width))
        self.wanted = np.ones((rows, columns), bool) & np.atleast_2d(wanted)[:rows, :columns]
        positions = np.argwhere(self.wanted)
        self.inputs, self.fixed, self.orientations = block_residuals(
            block, kit.tables, planes, sources, np.ascontiguousarray(positions), refs
        )
        self.rough = _min_costs(self.costs(self.wanted, 0), self.wanted)

    def costs(self, chosen: Array, class_bits: int) -> Array:
        """The costs of the chosen blocks, which must be wanted ones, as (blocks, refs, classes)."""
        chosen = chosen[self.wanted]
        classes = 1 << min(class_bits, CLASS_BITS[self.level])
        matrices = matrices_of(self.kit.analysis, self.level)[:classes]
        inputs = self.inputs if chosen.all() else self.inputs[chosen]
        costs = class_costs(inputs.reshape(-1, inputs.shape[-1]), matrices)
        signalling = self.kit.class_index_costs(self.level, self.later_channel, class_bits)
        fixed = self.fixed[chosen][..., None] + signalling[self.orientations[chosen]][:, None]
        total: Array = costs.reshape(fixed.shape) + fixed
        return total


def _estimate_levels(
    estimate: Callable[[int, Array | bool], _Estimate], limits: Limits, narrowest: int
) -> dict[int, _Estimate]:
    """Estimates by level, from the middle one outwards for as long as the cost falls."""
    estimates = {MIDDLE_LEVEL: estimate(MIDDLE_LEVEL, True)}
    margin = limits.first_margin
    middle = estimates[MIDDLE_LEVEL].rough
    finer = middle > MIN_TO_SPLIT
    coarser = np.ones(middle.shape, bool)
    for level in range(MIDDLE_LEVEL - 1, limits.min_level - 1, -1):
        estimates[level] = estimate(level, _to_children(finer))
        costs = estimates[level].rough
        unsplit = estimates[level + 1].rough
        paid = _to_children(_sum_children(costs) <= _with_margin(unsplit, margin), costs.shape)
        finer = paid & np.isfinite(costs) & (costs > MIN_TO_SPLIT)
        if level == MIDDLE_LEVEL - 1:
            coarser = unsplit <= _with_margin(_sum_children(costs), margin)
    for level in range(MIDDLE_LEVEL + 1, LEVELS):
        if 1 << level > narrowest:  # such blocks would be three parts padding
            break
        estimates[level] = estimate(level, _sum_children(~coarser) < 2)
        parts = _with_margin(_sum_children(estimates[level - 1].rough), margin)
        coarser = estimates[level].wanted & (estimates[level].rough <= parts)
    return dict(sorted(estimates.items()))


def class_costs(inputs: Array, matrices: Array) -> Array:
    """The estimated cost of each row of `inputs` with each of the analysis `matrices`."""
    costs = np.empty((len(matrices), len(inputs)), np.float32)
    rows = BATCH_VALUES // inputs.shape[1]
    for start in range(0, len(inputs), rows):
        batch = np.s_[start : start + rows]
        for matrix, matrix_costs in zip(matrices, costs, strict=True):
            _row_costs(inputs[batch] @ matrix, matrix_costs[batch])
    return costs.T


def _prune(unsplit: dict[int, Array], margin: float) -> dict[int, Array]:
    """A mask for each level of the blocks that are within the margin of the cheapest quadtree."""
    split = {}
    below = None
    for level, costs in unsplit.items():
        split[level] = np.full(costs.shape, np.inf) if below is None else _sum_children(below)
        below = np.minimum(costs, split[level])
    kept = {}
    split_above = np.ones_like(below, bool)
    for level, costs in reversed(unsplit.items()):
        reached = _to_children(split_above, costs.shape)
        limit = _with_margin(np.minimum(costs, split[level]), margin)
        kept[level] = reached & (costs <= limit)
        split_above = reached & (split[level] <= limit)
    return kept


def _min_costs(costs: Array, chosen: Array) -> Array:
    minima = np.full(chosen.shape, np.inf)
    minima[chosen] = costs.min(axis=(1, 2))
    return minima


def _with_margin(costs: Array, margin: float) -> Array:
    return costs + margin * np.sqrt(costs) if margin else costs


def _sum_children(values: Array) -> Array:
    rows = np.add.reduceat(values, range(0, values.shape[0], 2), axis=0, dtype=float)
    return np.add.reduceat(rows, range(0, values.shape[1], 2), axis=1)


def _to_children(values: Array, shape: tuple[int | None, ...] = (None, None)) -> Array:
    """Each value repeated for its four children in the quadtree."""
    return values.repeat(2, axis=0).repeat(2, axis=1)[: shape[0], : shape[1]]


def block_residuals(
    block: Struct, tables: Struct, planes: Array, sources: Array, positions: Array, refs: int
) -> tuple[Array, Array, Array]:
    """For each position and reference: the boundary and low DCT coefficients, and the part of
    the cost that no class changes. For each position: the boundary's orientation."""
    inputs = np.empty((len(positions), refs, BOUNDARY[block.level] + LOW[block.level]), np.float32)
    found = inputs, np.empty(inputs.shape[:2], np.float32), np.empty(len(positions), np.int64)
    values = np.empty(BOUNDARY[block.level] + SCORES[block.level], np.float32)
    _fill_residuals(block, tables, planes, sources, positions, values, *found)
    return found


@lean_kernel
def _fill_residuals(
    block: Struct,
    tables: Struct,
    planes: Array,
    sources: Array,
    positions: Array,
    values: Array,
    inputs: Array,
    fixed: Array,
    orientations: Array,
) -> None:
    count, refs, width = inputs.shape
    for number in range(count):
        block.y = positions[number, 0] << UNIT_BITS + block.level
        block.x = positions[number, 1] << UNIT_BITS + block.level
        for ref in range(refs):
            truncated = load_residual(block, tables, planes, sources, ref, values)
            header_cost = BLOCK_COST + (REF_COST if ref else 0.0)
            header_cost += LAMBDA * 2 * min(abs(block.gain_delta), 2)
            fixed[number, ref] = truncated + header_cost + _cost(values[width:])
            target = inputs[number, ref]
            for index in range(width):
                target[index] = values[index]
        orientations[number] = block.orientation


@lean_kernel
def _row_costs(scores: Array, costs: Array) -> None:
    for row in range(len(scores)):
        costs[row] = _cost(scores[row])


@subroutine
def _cost(scores: Array) -> float:
    """The estimated cost of the scores. A float's bits, read as an integer, stand in for log2."""
    one = np.float32(1)
    summed = 0
    for index in range(len(scores)):
        summed += widen(np.float32(one + scores[index] ** 2 * np.float32(1 / KNEE)).view(np.int32))
    return KNEE * (summed / 2**23 - 127 * len(scores))
