"""Code planes of many levels without loss, value by value.

A match model first offers the value that last followed the same neighbours, which catches flat
areas, text and masks. Otherwise the residual of an adaptive linear (NLMS) prediction is coded.
"""

import numpy as np

from imgpca.arrays import Array
from imgpca.codec.format.range_coder import (
    ROW,
    UNTRAINED,
    code_bypass,
    code_flag,
    code_number,
    half_octave,
    overrun,
)
from imgpca.runtime.kernels import Struct, inlined, lean_kernel, new_struct, subroutine
from imgpca.runtime.simd.integers import LANES, bit_length, clamp, load, splat, store, total, widen

VALUE_BITS = 33
WEIGHT_BITS = 16
INITIAL_WEIGHTS = np.array([0, 4, 4, 2] + [0] * 12) << WEIGHT_BITS - 4
WEIGHT_SETS = 4
ACTIVITY_LEVELS = 72
CASES = 10
SIGN_ROWS = ACTIVITY_LEVELS * CASES
MATCH_ROWS = SIGN_ROWS + CASES
CONTEXT_ROWS = MATCH_ROWS + 16
HASH_BITS = 18
MAX_CONFIDENCE = 7
HASH_FACTOR = 0x2F0B4C47
HASH_MASK = 0xFFFFFFFF
PAD = 2

MODEL = np.dtype(
    [
        ("zero", "i8"),  # the prediction in a plane that is not predicted
        ("span", "i8"),
        ("matching", "i8"),
        ("weights", "i8", (WEIGHT_SETS, LANES)),
        ("inputs", "i8", (LANES,)),
        ("slots", "i8", (2,)),
        ("checks", "i8", (2,)),
        ("hash_tables", "u4", (2, 1 << HASH_BITS, 2)),  # a value; its check << 3 | its confidence
    ]
)


def code_values(
    coder: Struct, data: Array, planes: Array, lowest: int, span: int, channels: int, matching: bool
) -> None:
    """Encode or decode `planes`, which holds values less `lowest`, from 0 to `span`."""
    model = new_struct(MODEL)
    model.weights[:] = INITIAL_WEIGHTS
    model.zero = -lowest
    model.span = span
    model.matching = matching
    _, height, width = planes.shape
    recent = np.zeros((min(len(planes), 2) + 1, height + 2 * PAD, width + 2 * PAD), np.uint32)
    contexts = np.full((CONTEXT_ROWS, ROW), UNTRAINED, np.int32)
    _code_planes(coder, data, contexts, model, planes, channels, recent, np.zeros_like(recent[:2]))


@lean_kernel
def _code_planes(
    coder: Struct,
    data: Array,
    contexts: Array,
    model: Struct,
    planes: Array,
    channels: int,
    recent: Array,
    recent_errors: Array,
) -> None:
    """Code `planes` in place. `recent` is a ring buffer of padded planes, as is `recent_errors`."""
    span = model.span
    count, height, width = planes.shape
    for index in range(count):
        plane = planes[index]
        current = recent[index % len(recent)]
        last = recent[(index - 1) % len(recent)]
        older = recent[(index + 1) % len(recent)]
        errors = recent_errors[index & 1]
        last_errors = recent_errors[~index & 1]
        weights = min(index % channels, WEIGHT_SETS - 1) * LANES
        predicts = code_bypass(coder, data, 1, _is_smooth(plane, model.zero))
        for y in range(PAD, height + PAD):
            current[y, 0] = current[y, 1] = current[y - 1, PAD] if y > PAD else 0
            for x in range(PAD, width + PAD):
                value = widen(plane[y - PAD, x - PAD])
                if y == PAD:  # the first row has its left neighbour above it
                    for ahead in range(x, x + 3):
                        current[0, ahead] = current[1, ahead] = current[y, x - 1]
                exact = model.zero << WEIGHT_BITS
                if predicts:
                    exact = _predict(model, weights, current, last, older, y, x)
                rounded = max(0, min(exact + (1 << WEIGHT_BITS - 1) >> WEIGHT_BITS, span))
                rejected = -1
                if model.matching:
                    _hash_neighbours(model, current, last, older, y, x, channels)
                    rejected = _code_match(coder, data, contexts, model, errors, y, x, value)
                if rejected < -1:
                    value = -2 - rejected
                    errors[y, x] = 0
                else:
                    activity = _activity(errors, last_errors, y, x)
                    value = _code_residual(
                        coder, data, contexts, span, activity, rejected, exact, rounded, value
                    )
                    errors[y, x] = min(abs(value - rounded) + model.matching, HASH_MASK)
                if model.matching:
                    _update_matches(model, value)
                if predicts:
                    _update_weights(model, weights, (value << WEIGHT_BITS) - exact)
                current[y, x] = plane[y - PAD, x - PAD] = value
            current[y, width + PAD] = current[y, width + PAD + 1] = current[y, width + PAD - 1]
            if overrun(coder, data):
                return
        for x in range(width + 2 * PAD):
            current[height + PAD, x] = current[height + PAD - 1, x]


@subroutine
def _is_smooth(plane: Array, zero: int) -> int:
    """Whether neighbours predict the values better than zero does."""
    saved = 0
    for y in range(0, plane.shape[0], 3):
        for x in range(1, plane.shape[1]):
            value = widen(plane[y, x])
            left = widen(plane[y, x - 1])
            predicted = left + plane[y - 1, x] >> 1 if y else left
            saved += bit_length(abs(value - zero)) - bit_length(abs(value - predicted))
    return int(saved >= 0)


@inlined
def _predict(
    model: Struct, weights: int, current: Array, last: Array, older: Array, y: int, x: int
) -> int:
    """The linear prediction, in fixed point. Leaves its inputs in `model.inputs`."""
    left = widen(current[y, x - 1])
    above = widen(current[y - 1, x])
    corner = widen(current[y - 1, x - 1])
    ahead = widen(current[y - 1, x + 1])
    before = widen(last[y, x])
    earlier = widen(older[y, x])
    inputs = (
        above - left,
        above - corner,
        left - corner,
        ahead - above,
        left - current[y, x - 2],
        above - current[y - 2, x],
        ahead - current[y - 2, x + 1],
        current[y - 1, x + 2] - ahead,
        before - last[y, x - 1],
        before - last[y - 1, x],
        before - last[y - 1, x - 1],
        before - last[y - 1, x + 1],
        before - last[y, x + 1],
        before - last[y + 1, x],
        earlier - older[y, x - 1],
        earlier - older[y - 1, x],
    )
    for index in range(LANES):
        model.inputs[index] = inputs[index]
    weighted = total(load(model.inputs, 0) * load(model.weights, weights))
    return (left + above << WEIGHT_BITS - 1) + weighted


@inlined
def _update_weights(model: Struct, weights: int, error: int) -> None:
    """Move the weights by one step of normalised least mean squares (NLMS)."""
    inputs = load(model.inputs, 0)
    shift = max(0, bit_length(total(abs(inputs))) - 12)
    inputs = inputs >> shift
    error = max(-(1 << 30), min(error >> shift, 1 << 30))
    gain = (error << 9) // (total(inputs * inputs) + 64)
    moved = load(model.weights, weights) + (inputs * splat(gain) + splat(1 << 14) >> 15)
    store(model.weights, weights, clamp(moved, -4 << WEIGHT_BITS, 4 << WEIGHT_BITS))


@inlined
def _activity(errors: Array, last_errors: Array, y: int, x: int) -> int:
    """The context of a residual: the half octave of a weighted sum of the errors around it."""
    near = widen(errors[y, x - 1]) + errors[y - 1, x] + last_errors[y, x]
    far = widen(errors[y - 1, x - 1]) + errors[y - 1, x + 1] + errors[y, x - 2]
    far += widen(errors[y - 2, x]) + errors[y - 1, x + 2] + last_errors[y + 1, x]
    return min(half_octave(2 * near + far + last_errors[y, x + 1]), ACTIVITY_LEVELS - 1)


@inlined
def _code_residual(
    coder: Struct,
    data: Array,
    contexts: Array,
    span: int,
    activity: int,
    rejected: int,
    exact: int,
    rounded: int,
    value: int,
) -> int:
    """The value, coded as a residual. Its sign is flipped so that the exact prediction, or at an
    end the rest of the range, lies above the rounded one."""
    fraction = exact - (rounded << WEIGHT_BITS)
    flip = -1 if rounded == span or (rounded and fraction < 0) else 1
    case = 2 if rounded in (0, span) else int(abs(fraction) >= 1 << WEIGHT_BITS - 2)
    if rejected >= 0:
        case = 9 if rejected == rounded else case + (3 if flip * (rejected - rounded) > 0 else 6)
    residual = flip * (value - rounded)
    row = activity * CASES + case
    magnitude = code_number(coder, data, contexts, row, VALUE_BITS - 1, abs(residual))
    row = SIGN_ROWS + case
    if magnitude and code_flag(coder, data, contexts, row, activity, int(residual < 0)):
        magnitude = -magnitude
    return max(0, min(rounded + flip * magnitude, span))


@inlined
def _hash_neighbours(
    model: Struct, current: Array, last: Array, older: Array, y: int, x: int, channels: int
) -> None:
    """Write the hash slots and checks of the twelve nearest neighbours and of the four nearest."""
    key = 0
    if channels > 1:
        key = hashed(hashed(key, last[y, x]), older[y, x])
    for value in (
        current[y, x - 1],
        current[y - 1, x - 1],
        current[y - 1, x],
        current[y - 1, x + 1],
    ):
        key = hashed(key, value)
    model.slots[1] = key >> 32 - HASH_BITS
    model.checks[1] = key & 0xFFFFFF
    for value in (current[y, x - 2], current[y - 1, x - 2], current[y - 1, x + 2]):
        key = hashed(key, value)
    for column in range(x - 2, x + 3):
        key = hashed(key, current[y - 2, column])
    model.slots[0] = key >> 32 - HASH_BITS
    model.checks[0] = key & 0xFFFFFF


@inlined
def hashed(key: int, value: int) -> int:
    return ((key ^ key >> 15) + widen(value) + 1) * HASH_FACTOR & HASH_MASK


@inlined
def _look_up(model: Struct, order: int) -> tuple[int, int]:
    """The slot's value and the confidence in it, which is 0 if the hash check fails."""
    entry = model.hash_tables[order, model.slots[order]]
    state = widen(entry[1])
    known = state >> 3 == model.checks[order]
    return widen(entry[0]), state & MAX_CONFIDENCE if known else 0


@inlined
def _code_match(
    coder: Struct,
    data: Array,
    contexts: Array,
    model: Struct,
    errors: Array,
    y: int,
    x: int,
    value: int,
) -> int:
    """Code the match flag. Returns -2 - v for a match v, else the rejected v, or -1 for none."""
    far, far_conf = _look_up(model, 0)
    near, near_conf = _look_up(model, 1)
    if not (far_conf or near_conf):
        return -1
    candidate = far if far_conf > 1 or not near_conf else near
    zeros = (errors[y, x - 1] == 0) + 2 * (errors[y - 1, x] == 0) + 4 * (errors[y - 1, x + 1] == 0)
    row = MATCH_ROWS + zeros + 8 * (far == near or not far_conf)
    column = 8 * far_conf + near_conf
    hit = code_flag(coder, data, contexts, row, column, int(value == candidate))
    return -2 - candidate if hit else candidate


@inlined
def _update_matches(model: Struct, value: int) -> None:
    for order in range(2):
        known, confidence = _look_up(model, order)
        confidence = min(confidence + 1, MAX_CONFIDENCE) if known == value else confidence * 2 // 3
        entry = model.hash_tables[order, model.slots[order]]
        entry[0] = known if confidence else value
        entry[1] = model.checks[order] << 3 | max(confidence, 1)
