"""Code planes of many levels without loss, value by value.

A value is first compared with what followed the same neighbours before, which catches flat
ground, text and masks. Otherwise its difference from an adaptive linear prediction is coded.
"""

import numpy as np

from imgpca.arrays import Array
from imgpca.codec.range_coder import (
    FRESH,
    ROW,
    code_flag,
    code_number,
    code_raw,
    half_octave,
    overrun,
)
from imgpca.runtime.kernels import Struct, inlined, lean_kernel, new_struct, subroutine
from imgpca.runtime.simd.int64 import WIDTH, bit_length, clamp, load, splat, store, total, wide

VALUE_BITS, WEIGHT_BITS = 33, 16
FIRST_WEIGHTS = np.array([0, 4, 4, 2] + [0] * 12) << WEIGHT_BITS - 4
WEIGHT_SETS = 4
ACTIVITY_LEVELS, SITUATIONS = 72, 10
SIGN_ROWS = ACTIVITY_LEVELS * SITUATIONS
MATCH_ROWS = SIGN_ROWS + SITUATIONS
CONTEXT_ROWS = MATCH_ROWS + 16
MEMORY_BITS, MAX_CONFIDENCE = 18, 7
HASH_FACTOR, HASH_MASK = 0x2F0B4C47, 0xFFFFFFFF
PAD = 2

MODEL = np.dtype(
    [
        ("zero", "i8"),  # the guess in a plane that is not predicted
        ("span", "i8"),
        ("matching", "i8"),
        ("weights", "i8", (WEIGHT_SETS, WIDTH)),
        ("inputs", "i8", (WIDTH,)),
        ("slots", "i8", (2,)),
        ("checks", "i8", (2,)),
        ("memory", "u4", (2, 1 << MEMORY_BITS, 2)),  # a value; its check << 3 | its confidence
    ]
)


def code_values(
    coder: Struct, data: Array, planes: Array, lowest: int, span: int, channels: int, matching: bool
) -> None:
    """`planes` holds values less `lowest`, from 0 to `span`."""
    model = new_struct(MODEL)
    model.weights[:] = FIRST_WEIGHTS
    model.zero, model.span, model.matching = -lowest, span, matching
    _, height, width = planes.shape
    recent = np.zeros((min(len(planes), 2) + 1, height + 2 * PAD, width + 2 * PAD), np.uint32)
    contexts = np.full((CONTEXT_ROWS, ROW), FRESH, np.int32)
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
    misses: Array,
) -> None:
    """`recent` holds the last planes, padded; `misses`, their errors."""
    span = model.span
    count, height, width = planes.shape
    for index in range(count):
        plane, own = planes[index], recent[index % len(recent)]
        last, older = recent[(index - 1) % len(recent)], recent[(index + 1) % len(recent)]
        errors, last_errors = misses[index & 1], misses[~index & 1]
        weights = min(index % channels, WEIGHT_SETS - 1) * WIDTH
        predicts = code_raw(coder, data, 1, _is_smooth(plane, model.zero))
        for y in range(PAD, height + PAD):
            own[y, 0] = own[y, 1] = own[y - 1, PAD] if y > PAD else 0
            for x in range(PAD, width + PAD):
                value = wide(plane[y - PAD, x - PAD])
                if y == PAD:  # the first row has its left neighbour above it
                    for ahead in range(x, x + 3):
                        own[0, ahead] = own[1, ahead] = own[y, x - 1]
                exact = model.zero << WEIGHT_BITS
                if predicts:
                    exact = _predict(model, weights, own, last, older, y, x)
                guess = max(0, min(exact + (1 << WEIGHT_BITS - 1) >> WEIGHT_BITS, span))
                missed = -1
                if model.matching:
                    _recall(model, own, last, older, y, x, channels)
                    missed = _code_match(coder, data, contexts, model, errors, y, x, value)
                if missed < -1:
                    value, errors[y, x] = -2 - missed, 0
                else:
                    level = _activity(errors, last_errors, y, x)
                    value = _code_difference(
                        coder, data, contexts, span, level, missed, exact, guess, value
                    )
                    errors[y, x] = min(abs(value - guess) + model.matching, HASH_MASK)
                if model.matching:
                    _memorise(model, value)
                if predicts:
                    _learn(model, weights, (value << WEIGHT_BITS) - exact)
                own[y, x] = plane[y - PAD, x - PAD] = value
            own[y, width + PAD] = own[y, width + PAD + 1] = own[y, width + PAD - 1]
            if overrun(coder, data):
                return
        for x in range(width + 2 * PAD):
            own[height + PAD, x] = own[height + PAD - 1, x]


@subroutine
def _is_smooth(plane: Array, zero: int) -> int:
    """Whether neighbours predict the values better than zero does."""
    saved = 0
    for y in range(0, plane.shape[0], 3):
        for x in range(1, plane.shape[1]):
            value, left = wide(plane[y, x]), wide(plane[y, x - 1])
            guess = left + plane[y - 1, x] >> 1 if y else left
            saved += bit_length(abs(value - zero)) - bit_length(abs(value - guess))
    return int(saved >= 0)


@inlined
def _predict(
    model: Struct, weights: int, own: Array, last: Array, older: Array, y: int, x: int
) -> int:
    left, above = wide(own[y, x - 1]), wide(own[y - 1, x])
    corner, ahead = wide(own[y - 1, x - 1]), wide(own[y - 1, x + 1])
    before, earlier = wide(last[y, x]), wide(older[y, x])
    inputs = (
        above - left,
        above - corner,
        left - corner,
        ahead - above,
        left - own[y, x - 2],
        above - own[y - 2, x],
        ahead - own[y - 2, x + 1],
        own[y - 1, x + 2] - ahead,
        before - last[y, x - 1],
        before - last[y - 1, x],
        before - last[y - 1, x - 1],
        before - last[y - 1, x + 1],
        before - last[y, x + 1],
        before - last[y + 1, x],
        earlier - older[y, x - 1],
        earlier - older[y - 1, x],
    )
    for index in range(WIDTH):
        model.inputs[index] = inputs[index]
    weighed = total(load(model.inputs, 0) * load(model.weights, weights))
    return (left + above << WEIGHT_BITS - 1) + weighed


@inlined
def _learn(model: Struct, weights: int, error: int) -> None:
    """One step of normalised least mean squares."""
    inputs = load(model.inputs, 0)
    shift = max(0, bit_length(total(abs(inputs))) - 12)
    inputs = inputs >> shift
    error = max(-(1 << 30), min(error >> shift, 1 << 30))
    gain = (error << 9) // (total(inputs * inputs) + 64)
    moved = load(model.weights, weights) + (inputs * splat(gain) + splat(1 << 14) >> 15)
    store(model.weights, weights, clamp(moved, -4 << WEIGHT_BITS, 4 << WEIGHT_BITS))


@inlined
def _activity(errors: Array, last_errors: Array, y: int, x: int) -> int:
    near = wide(errors[y, x - 1]) + errors[y - 1, x] + last_errors[y, x]
    far = wide(errors[y - 1, x - 1]) + errors[y - 1, x + 1] + errors[y, x - 2]
    far += wide(errors[y - 2, x]) + errors[y - 1, x + 2] + last_errors[y + 1, x]
    return min(half_octave(2 * near + far + last_errors[y, x + 1]), ACTIVITY_LEVELS - 1)


@inlined
def _code_difference(
    coder: Struct,
    data: Array,
    contexts: Array,
    span: int,
    level: int,
    missed: int,
    exact: int,
    guess: int,
    value: int,
) -> int:
    """Signs are turned so that the exact prediction, or else the range, lies above the guess."""
    fraction = exact - (guess << WEIGHT_BITS)
    turn = -1 if guess == span or (guess and fraction < 0) else 1
    situation = 2 if guess in (0, span) else int(abs(fraction) >= 1 << WEIGHT_BITS - 2)
    if missed >= 0:
        situation = 9 if missed == guess else situation + (3 if turn * (missed - guess) > 0 else 6)
    difference, row = turn * (value - guess), level * SITUATIONS + situation
    size = code_number(coder, data, contexts, row, VALUE_BITS - 1, abs(difference))
    if size and code_flag(coder, data, contexts, SIGN_ROWS + situation, level, int(difference < 0)):
        size = -size
    return max(0, min(guess + turn * size, span))


@inlined
def _recall(
    model: Struct, own: Array, last: Array, older: Array, y: int, x: int, channels: int
) -> None:
    """Find the memory's slots for the four nearest neighbours, and for the twelve nearest."""
    key = 0
    if channels > 1:
        key = _mixed(_mixed(key, last[y, x]), older[y, x])
    for value in (own[y, x - 1], own[y - 1, x - 1], own[y - 1, x], own[y - 1, x + 1]):
        key = _mixed(key, value)
    model.slots[1], model.checks[1] = key >> 32 - MEMORY_BITS, key & 0xFFFFFF
    for value in (own[y, x - 2], own[y - 1, x - 2], own[y - 1, x + 2]):
        key = _mixed(key, value)
    for column in range(x - 2, x + 3):
        key = _mixed(key, own[y - 2, column])
    model.slots[0], model.checks[0] = key >> 32 - MEMORY_BITS, key & 0xFFFFFF


@inlined
def _mixed(key: int, value: int) -> int:
    return ((key ^ key >> 15) + wide(value) + 1) * HASH_FACTOR & HASH_MASK


@inlined
def _remembered(model: Struct, order: int) -> tuple[int, int]:
    """The value and the confidence in it, which is 0 if the slot holds other neighbours'."""
    entry = model.memory[order, model.slots[order]]
    state = wide(entry[1])
    known = state >> 3 == model.checks[order]
    return wide(entry[0]), state & MAX_CONFIDENCE if known else 0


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
    """-2 - v if the value is a remembered v; else the value that it is not, or -1 for none."""
    (wide, wide_trust), (near, near_trust) = _remembered(model, 0), _remembered(model, 1)
    if not (wide_trust or near_trust):
        return -1
    candidate = wide if wide_trust > 1 or not near_trust else near
    calm = (errors[y, x - 1] == 0) + 2 * (errors[y - 1, x] == 0) + 4 * (errors[y - 1, x + 1] == 0)
    row, column = (
        MATCH_ROWS + calm + 8 * (wide == near or not wide_trust),
        8 * wide_trust + near_trust,
    )
    hit = code_flag(coder, data, contexts, row, column, int(value == candidate))
    return -2 - candidate if hit else candidate


@inlined
def _memorise(model: Struct, value: int) -> None:
    for order in range(2):
        known, trust = _remembered(model, order)
        trust = min(trust + 1, MAX_CONFIDENCE) if known == value else trust * 2 // 3
        entry = model.memory[order, model.slots[order]]
        entry[0] = known if trust else value
        entry[1] = model.checks[order] << 3 | max(trust, 1)
