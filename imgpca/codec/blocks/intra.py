"""The inputs of intra prediction: a block's decoded boundary, and a scaled reference plane.

A boundary is two samples thick and reaches half a side past the block: first the two rows above,
from the corner on, then the two columns on the left. The nearer of the two comes first.
"""

from imgpca.arrays import Array
from imgpca.codec.blocks.tables import BOUNDARY, CTU, STEP_BITS
from imgpca.codec.blocks.transform import (
    GAIN_BITS,
    lane_mask,
    lane_mask32,
    load_block,
    scaled_by_gain,
)
from imgpca.codec.blocks.weighting import load_scale
from imgpca.codec.format.range_coder import half_octave
from imgpca.runtime.kernels import Struct, inlined, subroutine
from imgpca.runtime.simd.integers import (
    LANES,
    bit_length,
    item,
    load,
    load32,
    splat,
    splat32,
    store,
    total,
)

MAX_GAIN = 2 << GAIN_BITS
GAIN_DELTA_BITS = 8
GAIN_STEP_BITS = 9
COARSE_BITS = STEP_BITS - 2  # sums of squares drop these bits first, to fit in 64


@subroutine
def load_boundary(block: Struct, planes: Array) -> None:
    """Write the boundary to `inputs`; set its mean, activity and orientation, and no reference.

    The block's scale is loaded too.
    """
    load_scale(block, planes)
    block.boundary_mean = _gather_boundary(block, planes, block.plane, block.inputs)
    block.ref = block.gain = block.gain_delta = 0
    reach = 6 << block.level
    across = down = both = 0
    for first, length in ((0, reach + 2), (2 * reach + 4, reach)):
        alongs = splat(0)
        inwards = splat(0)
        products = splat(0)
        for index in range(0, length - 1, LANES):
            near = first + index
            far = first + index + length
            inside = lane_mask(length - 1 - index)
            rising = load(block.inputs, near + 1) - load(block.inputs, far)
            falling = load(block.inputs, far + 1) - load(block.inputs, near)
            along = (rising + falling >> COARSE_BITS) * inside
            inward = (rising - falling >> COARSE_BITS) * inside
            alongs = alongs + along * along
            inwards = inwards + inward * inward
            products += along * inward
        across += total(inwards if first else alongs)
        down += total(alongs if first else inwards)
        both += total(products)
    block.activity = half_octave((across + down) // (8 * reach)) >> 1
    block.orientation = _orientation(across - down, 2 * both, across + down, 32 * reach)


@subroutine
def load_reference(block: Struct, planes: Array, ref: int) -> None:
    """Write the reference's boundary and co-located samples, less that boundary's mean.

    `gain` becomes the least-squares fit between the two boundaries. `apply_gain` must follow.
    """
    block.ref = ref
    plane = block.refs[ref - 1]
    mean = _gather_boundary(block, planes, plane, block.ref_boundary)
    load_block(block, planes, plane, block.y, block.x, block.ref_samples)
    side = 4 << block.level
    boundary = BOUNDARY[block.level]
    products = splat(0)
    squares = splat(0)
    for index in range(0, boundary, LANES):
        values = load(block.ref_boundary, index) >> COARSE_BITS
        products += values * (load(block.inputs, index) >> COARSE_BITS)
        squares += values * values
    cross = total(products)
    power = total(squares) + 4 * boundary
    block.gain = ((cross << GAIN_BITS) + power // 2) // power
    squares = splat(0)
    for row in range(side):
        for offset in range(row * CTU, row * CTU + side, LANES):
            values = (load(block.ref_samples, offset) - splat(mean)) * lane_mask(side)
            store(block.ref_samples, offset, values)
            squares += (values >> STEP_BITS) * (values >> STEP_BITS)
    energy = total(squares)
    # A gain delta of one moves the block about as far as a score of one does.
    block.gain_step = 1 << max(0, min(GAIN_STEP_BITS - (bit_length(energy) >> 1), 5))


@subroutine
def apply_gain(block: Struct, gain_delta: int) -> None:
    """Add the delta to `gain`, and subtract the reference's scaled boundary from `inputs`."""
    block.gain_delta = gain_delta
    block.gain = max(-MAX_GAIN, min(block.gain + gain_delta * block.gain_step, MAX_GAIN))
    for index in range(0, BOUNDARY[block.level], LANES):
        predicted = scaled_by_gain(load32(block.ref_boundary, index), block.gain)
        store(block.inputs, index, load32(block.inputs, index) - predicted)


@subroutine
def _gather_boundary(block: Struct, planes: Array, plane: int, boundary: Array) -> int:
    """Write `boundary`, less its mean, and return the mean. The nearest decoded sample stands in
    for one that is outside the plane or not decoded yet."""
    y = block.y
    x = block.x
    side = 4 << block.level
    reach = side + side // 2
    samples = planes[plane]
    stride = planes.shape[2]
    right_is_done = _lowest_bit(y) >= _lowest_bit(x + side)
    below_is_done = _lowest_bit(x) > _lowest_bit(y + side)
    last_x = min(x + (reach if right_is_done else side), block.width) - 1
    last_y = min(y + (reach if below_is_done else side), block.height) - 1
    filler = item(samples, max(y - 1, 0) * stride + max(x - 1, 0)) if y or x else 0
    for depth in range(2):
        above = depth * (reach + 2)
        row = (y - 1 - depth) * stride
        # What the vectors write too much is written over.
        plain = min(reach, last_x + 1 - x) + 2 if y and x else 0
        for index in range(0, plain, LANES):
            store(boundary, above + index, load32(samples, row + x - 2 + index))
        for index in range(plain, reach + 2):
            place = row + max(0, min(x - 2 + index, last_x))
            boundary[above + index] = item(samples, place) if y else filler
    left = 2 * (reach + 2)
    for index in range(reach):
        place = min(y + index, last_y) * stride + x
        boundary[left + index] = item(samples, place - 1) if x else filler
        boundary[left + reach + index] = item(samples, place - 2) if x else filler
    summed = 0
    for index in range(item(BOUNDARY, block.level)):
        summed += item(boundary, index)
    count = item(BOUNDARY, block.level)
    mean = (summed + count // 2) // count
    for index in range(0, count, LANES):
        centred = load32(boundary, index) - splat32(mean)
        store(boundary, index, centred * lane_mask32(count - index))
    return mean


@inlined
def _lowest_bit(position: int) -> int:
    return (position | CTU) & -(position | CTU)


@inlined
def _orientation(cosine: int, sine: int, energy: int, min_energy: int) -> int:
    """From the structure tensor: 0 if flat, else a direction from 1 to 8, plus 8 if coherent."""
    if energy < min_energy:
        return 0
    larger = max(abs(cosine), abs(sine))
    smaller = min(abs(cosine), abs(sine))
    if 12 * smaller > 5 * larger:
        direction = 4 + 2 * (cosine < 0) + (sine < 0)
    elif abs(cosine) > abs(sine):
        direction = 0 + (cosine < 0)
    else:
        direction = 2 + (sine < 0)
    return 1 + direction + 8 * (8 * larger + 3 * smaller > 5 * energy)
