"""Shortlist the sizes, guides and classes worth coding, from the original samples alone."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from imgpca.arrays import Array
from imgpca.codec.blocks.costs import LAMBDA, Kit, matrices_of
from imgpca.codec.blocks.residual import read_residual
from imgpca.codec.blocks.tables import BORDER, CLASS_BITS, LEVELS, LOW, SCORES
from imgpca.codec.blocks.workspace import NONE, UNIT_BITS
from imgpca.runtime.kernels import Struct, lean_kernel, subroutine
from imgpca.runtime.simd.int64 import wide

CHUNK_VALUES = 2**17
GUIDE_SHIFT = 8  # a candidate is guide << GUIDE_SHIFT | class
# A score t, in steps, costs about KNEE * log2(1 + t**2 / KNEE): its error if small, else its bits.
KNEE = 0.25
BLOCK_PRICE = 3 * LAMBDA
GUIDE_PRICE = 2 * LAMBDA
MIN_TO_SPLIT = 30 * LAMBDA
MIDDLE_LEVEL = 2


class Breadth(NamedTuple):
    """Margins are in square roots of a block's cost, which is how its estimate scatters."""

    class_bits: int
    candidates: int
    least_level: int
    guides: int
    spectra: int
    first_margin: float  # after trying the first class only
    last_margin: float


def shortlist(block: Struct, kit: Kit, sources: Array, planes: Array, breadth: Breadth) -> Array:
    """Candidates by level, unit row and unit column, ended by NONE. Guides must be decoded."""
    planes[block.plane] = sources[block.plane]
    guides = 1 + min(int((block.guides != NONE).sum()), breadth.guides)

    def survey(level: int, wanted: Array | bool) -> _Survey:
        return _Survey(block, kit, sources, planes, level, guides, wanted)

    surveys = _survey_outwards(survey, breadth)
    rough = {level: each.rough for level, each in surveys.items()}
    worth = _close_calls(rough, breadth.first_margin)
    tried = {level: each.costs(worth[level], breadth.class_bits) for level, each in surveys.items()}
    best = {level: _least(tried[level], worth[level]) for level in surveys}
    kept = _close_calls(best, breadth.last_margin)

    units = (-(-side >> UNIT_BITS) for side in (block.height, block.width))
    candidates = np.full((LEVELS, *units, breadth.candidates), NONE, np.int16)
    for level in surveys:
        _, _, classes = tried[level].shape
        costs = tried[level].reshape(-1, guides * classes)[kept[level][worth[level]]]
        order = np.argsort(costs, axis=1)[:, : breadth.candidates]
        costs = np.take_along_axis(costs, order, axis=1)
        codes = order // classes << GUIDE_SHIFT | order % classes
        codes[costs > _with_margin(costs[:, :1], breadth.last_margin)] = NONE
        corners = candidates[level, :: 1 << level, :: 1 << level, : order.shape[1]]
        corners[kept[level]] = -np.sort(-codes, axis=1)  # those of one guide share their work
    return candidates


class _Survey:
    """The wanted blocks of one level, with each guide. `rough` is infinite for the others."""

    def __init__(
        self,
        block: Struct,
        kit: Kit,
        sources: Array,
        planes: Array,
        level: int,
        guides: int,
        wanted: Array | bool,
    ) -> None:
        self.kit, self.level, self.later_channel = kit, level, int(block.later_channel)
        block.level = level
        rows, columns = (-(-side >> UNIT_BITS + level) for side in (block.height, block.width))
        self.wanted = np.ones((rows, columns), bool) & np.atleast_2d(wanted)[:rows, :columns]
        places = np.argwhere(self.wanted)
        self.inputs, self.fixed, self.orientations = survey_blocks(
            block, kit.tables, planes, sources, np.ascontiguousarray(places), guides
        )
        self.rough = _least(self.costs(self.wanted, 0), self.wanted)

    def costs(self, chosen: Array, class_bits: int) -> Array:
        """For the chosen blocks, all of which were wanted: (blocks, guides, classes)."""
        chosen = chosen[self.wanted]
        classes = 1 << min(class_bits, CLASS_BITS[self.level])
        matrices = matrices_of(self.kit.analysis, self.level)[:classes]
        inputs = self.inputs if chosen.all() else self.inputs[chosen]
        costs = class_costs(inputs.reshape(-1, inputs.shape[-1]), matrices)
        prices = self.kit.class_prices(self.level, self.later_channel, class_bits)
        fixed = self.fixed[chosen][..., None] + prices[self.orientations[chosen]][:, None]
        total: Array = costs.reshape(fixed.shape) + fixed
        return total


def _survey_outwards(
    survey: Callable[[int, Array | bool], _Survey], breadth: Breadth
) -> dict[int, _Survey]:
    """Start in the middle, and go on to smaller or larger blocks where the last step paid."""
    surveys = {MIDDLE_LEVEL: survey(MIDDLE_LEVEL, True)}
    margin, middle = breadth.first_margin, surveys[MIDDLE_LEVEL].rough
    finer, coarser = middle > MIN_TO_SPLIT, np.ones(middle.shape, bool)
    for level in range(MIDDLE_LEVEL - 1, breadth.least_level - 1, -1):
        surveys[level] = survey(level, _spread(finer))
        own, whole = surveys[level].rough, surveys[level + 1].rough
        paid = _spread(_quartets(own) <= _with_margin(whole, margin), own.shape)
        finer = paid & np.isfinite(own) & (own > MIN_TO_SPLIT)
        if level == MIDDLE_LEVEL - 1:
            coarser = whole <= _with_margin(_quartets(own), margin)
    for level in range(MIDDLE_LEVEL + 1, LEVELS):
        surveys[level] = survey(level, _quartets(~coarser) < 2)
        parts = _with_margin(_quartets(surveys[level - 1].rough), margin)
        coarser = surveys[level].wanted & (surveys[level].rough <= parts)
    return dict(sorted(surveys.items()))


def class_costs(inputs: Array, matrices: Array) -> Array:
    """The cost of each row of `inputs` with each of the analysis `matrices`."""
    costs = np.empty((len(matrices), len(inputs)), np.float32)
    rows = CHUNK_VALUES // inputs.shape[1]
    for start in range(0, len(inputs), rows):
        chunk = np.s_[start : start + rows]
        for matrix, own in zip(matrices, costs, strict=True):
            _row_costs(inputs[chunk] @ matrix, own[chunk])
    return costs.T


def _close_calls(whole: dict[int, Array], margin: float) -> dict[int, Array]:
    """The blocks that are in the cheapest quadtree, or would be but for the margin."""
    split, below = {}, None
    for level, costs in whole.items():
        split[level] = np.full(costs.shape, np.inf) if below is None else _quartets(below)
        below = np.minimum(costs, split[level])
    kept, split_above = {}, np.ones_like(below, bool)
    for level, costs in reversed(whole.items()):
        reached = _spread(split_above, costs.shape)
        limit = _with_margin(np.minimum(costs, split[level]), margin)
        kept[level] = reached & (costs <= limit)
        split_above = reached & (split[level] <= limit)
    return kept


def _least(costs: Array, chosen: Array) -> Array:
    least = np.full(chosen.shape, np.inf)
    least[chosen] = costs.min(axis=(1, 2))
    return least


def _with_margin(costs: Array, margin: float) -> Array:
    return costs + margin * np.sqrt(costs) if margin else costs


def _quartets(values: Array) -> Array:
    """The sum over each block of the level above."""
    rows = np.add.reduceat(values, range(0, values.shape[0], 2), axis=0, dtype=float)
    return np.add.reduceat(rows, range(0, values.shape[1], 2), axis=1)


def _spread(values: Array, shape: tuple[int | None, ...] = (None, None)) -> Array:
    """Each value for its four blocks of the level below."""
    return values.repeat(2, axis=0).repeat(2, axis=1)[: shape[0], : shape[1]]


def survey_blocks(
    block: Struct, tables: Struct, planes: Array, sources: Array, places: Array, guides: int
) -> tuple[Array, Array, Array]:
    """For each place and guide: what a class takes in, the cost that no class changes, and the
    border's orientation."""
    inputs = np.empty((len(places), guides, BORDER[block.level] + LOW[block.level]), np.float32)
    found = inputs, np.empty(inputs.shape[:2], np.float32), np.empty(len(places), np.int64)
    values = np.empty(BORDER[block.level] + SCORES[block.level], np.float32)
    _survey(block, tables, planes, sources, places, values, *found)
    return found


@lean_kernel
def _survey(
    block: Struct,
    tables: Struct,
    planes: Array,
    sources: Array,
    places: Array,
    values: Array,
    inputs: Array,
    fixed: Array,
    orientations: Array,
) -> None:
    count, guides, width = inputs.shape
    for number in range(count):
        block.y = places[number, 0] << UNIT_BITS + block.level
        block.x = places[number, 1] << UNIT_BITS + block.level
        for guide in range(guides):
            lost = read_residual(block, tables, planes, sources, guide, values)
            side_price = BLOCK_PRICE + (GUIDE_PRICE if guide else 0.0)
            side_price += LAMBDA * 2 * min(abs(block.correction), 2)
            fixed[number, guide] = lost + side_price + _cost(values[width:])
            target = inputs[number, guide]
            for index in range(width):
                target[index] = values[index]
        orientations[number] = block.orientation


@lean_kernel
def _row_costs(scores: Array, costs: Array) -> None:
    for row in range(len(scores)):
        costs[row] = _cost(scores[row])


@subroutine
def _cost(scores: Array) -> float:
    """The bits of a float, read as an integer, are near enough to its logarithm."""
    one, summed = np.float32(1), 0
    for index in range(len(scores)):
        summed += wide(np.float32(one + scores[index] ** 2 * np.float32(1 / KNEE)).view(np.int32))
    return KNEE * (summed / 2**23 - 127 * len(scores))
