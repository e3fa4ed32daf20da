"""The PALT chunk: pixels of few colours, as places in a palette.

Dithering and drawings have no slope to predict. So each bit of a place is predicted from what
followed the same neighbours before, in several contexts, and a logistic mixer weighs those. This is
context mixing, after Mahoney (2005), "Adaptive weighing of context models for lossless data
compression".
"""

from functools import partial

import numpy as np
from numpy.typing import DTypeLike

from imgpca.arrays import Array
from imgpca.codec.format.container import Reader, damaged, varint
from imgpca.codec.format.range_coder import code_split, overrun, read_stream, write_stream
from imgpca.codec.lossless import exact
from imgpca.codec.lossless.prediction import hashed
from imgpca.runtime.kernels import Struct, inlined, lean_kernel, subroutine
from imgpca.runtime.simd.integers import bit_length, item, widen

MAX_COLOURS = 256
GLANCE_PIXELS = 4096
CONTEXTS = 8
HASH_BITS = 18
MAX_USES = 255
LOGIT_RANGE = 2560
PROB_BITS = 16
WEIGHT_BITS = 16
LEARNING_SHIFT = 15
INITIAL_WEIGHT = 20_000
MAX_WEIGHT = 1 << 22
PAD = 2


def _logistic() -> tuple[Array, Array]:
    """The probability of each logit, and the logit of each 4096th, in integers alone."""
    odds = 1 << 32
    upper = []
    for _ in range(LOGIT_RANGE):
        upper.append((1 << 32 + PROB_BITS) // ((1 << 32) + odds))
        odds = odds * 255 >> 8
    squash = np.array([(1 << PROB_BITS) - p for p in upper[::-1]] + upper)
    return squash, np.searchsorted(squash, 16 * np.arange(4096) + 8) - LOGIT_RANGE


SQUASH, STRETCH = _logistic()


def find_palette(pixels: Array, most: int = MAX_COLOURS) -> tuple[Array, Array] | None:
    """The colours from dark to light and each pixel's place among them, unless they are many."""
    rows = pixels.reshape(-1, pixels.shape[3])
    colour_bytes = rows.shape[1] * rows.itemsize
    if colour_bytes > 8:
        return None
    glance = rows[:: len(rows) // GLANCE_PIXELS | 1]
    if len(np.unique(_as_keys(glance))) > most:
        return None
    keys = _as_keys(rows)
    found = np.unique(keys)
    if len(found) > most:
        return None
    colours = found.view(np.uint8).reshape(-1, 8)[:, :colour_bytes].copy().view(rows.dtype)
    with np.errstate(invalid="ignore", over="ignore"):
        order = np.argsort(colours.sum(axis=1, dtype=float), kind="stable")
    places = np.argsort(order).astype(np.uint8)[np.searchsorted(found, keys)]
    return colours[order], places.reshape(pixels.shape[:3])


def _as_keys(rows: Array) -> Array:
    """The bits of each row, as one number."""
    keys = np.zeros((len(rows), 8 // rows.itemsize), rows.dtype)
    keys[:, : rows.shape[1]] = rows
    return keys.view(np.uint64).ravel()


def encode_array(colours: Array, places: Array) -> bytes:
    stream = write_stream(partial(_code, places, len(colours)), places.size + 64)
    return varint(len(colours)) + exact.encode_array(colours[None, None]) + stream


def decode_array(reader: Reader, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    count = reader.varint()
    if not 0 < count <= MAX_COLOURS:
        raise damaged("its palette is out of range")
    colours = exact.decode_array(reader, (1, 1, count, shape[3]), dtype)[0, 0]
    places = np.zeros(shape[:3], np.uint8)
    read_stream(partial(_code, places, count), reader.rest())
    return colours.take(places, axis=0, mode="clip")


def _code(places: Array, count: int, coder: Struct, data: Array) -> None:
    _, height, width = places.shape
    padded = np.zeros((height + PAD, width + 2 * PAD), np.uint8)
    counters = np.full((CONTEXTS, 1 << HASH_BITS), 1 << PROB_BITS - 1 << 8, np.int32)
    weights = np.full((2 * (bit_length(MAX_COLOURS) + 1), CONTEXTS), INITIAL_WEIGHT, np.int64)
    scratch = np.zeros((3, CONTEXTS), np.int64)  # each context's key, slot and logit
    _code_places(coder, data, counters, weights, scratch, places, bit_length(count - 1), padded)


@lean_kernel
def _code_places(
    coder: Struct,
    data: Array,
    counters: Array,
    weights: Array,
    scratch: Array,
    places: Array,
    bits: int,
    padded: Array,
) -> None:
    """Code `places` in place. Until a pixel is coded, `padded` has that of the frame before."""
    frames, height, width = places.shape
    for frame in range(frames):
        for y in range(PAD, height + PAD):
            for x in range(PAD, width + PAD):
                wanted = widen(places[frame, y - PAD, x - PAD])
                left = widen(padded[y, x - 1])
                is_flat = _set_contexts(scratch[0], padded, y, x)
                value = left
                node = 1
                if not is_flat or _code_bit(
                    coder, data, counters, weights[0], scratch, 0, int(wanted != left)
                ):
                    for shift in range(bits - 1, -1, -1):
                        mixer = weights[2 * shift + 1 + is_flat]
                        bit = wanted >> shift & 1
                        node = 2 * node + _code_bit(
                            coder, data, counters, mixer, scratch, node, bit
                        )
                    value = node - (1 << bits)
                padded[y, x] = places[frame, y - PAD, x - PAD] = value
            if overrun(coder, data):
                return


@inlined
def _set_contexts(keys: Array, padded: Array, y: int, x: int) -> int:
    """Write each context's key, and return whether the four nearest neighbours are equal."""
    left = widen(padded[y, x - 1])
    above = widen(padded[y - 1, x])
    corner = widen(padded[y - 1, x - 1])
    ahead = widen(padded[y - 1, x + 1])
    keys[0] = hashed(0, left)
    keys[1] = hashed(0, above)
    keys[2] = hashed(0, ahead)
    keys[3] = hashed(hashed(0, corner), padded[y, x - 2])
    keys[4] = hashed(keys[0], above)
    keys[5] = key = hashed(hashed(keys[4], corner), ahead)
    for value in (padded[y, x - 2], padded[y - 1, x - 2], padded[y - 1, x + 2]):
        key = hashed(key, value)
    for column in range(x - 2, x + 3):
        key = hashed(key, padded[y - 2, column])
    keys[6] = key
    keys[7] = hashed(hashed(keys[0], padded[y, x]), padded[y, x + 1])
    return int(left == above and left == corner and left == ahead)


@subroutine
def _code_bit(
    coder: Struct, data: Array, counters: Array, weights: Array, scratch: Array, node: int, bit: int
) -> int:
    """A counter is the probability of a one, above eight bits that count its uses."""
    keys = scratch[0]
    slots = scratch[1]
    logits = scratch[2]
    mixed = 0
    for n in range(CONTEXTS):
        slots[n] = n << HASH_BITS | hashed(keys[n], node) >> 32 - HASH_BITS
        logits[n] = item(STRETCH, item(counters, slots[n]) >> 12)
        mixed += weights[n] * logits[n]
    mixed = max(-LOGIT_RANGE, min(mixed >> WEIGHT_BITS, LOGIT_RANGE - 1))
    p_one = item(SQUASH, mixed + LOGIT_RANGE)
    bit = code_split(coder, data, (coder.range >> PROB_BITS) * ((1 << PROB_BITS) - p_one), bit)
    error = (bit << PROB_BITS) - p_one
    goal = (bit << PROB_BITS) - bit
    for n in range(CONTEXTS):
        moved = weights[n] + (logits[n] * error >> LEARNING_SHIFT)
        weights[n] = max(-MAX_WEIGHT, min(moved, MAX_WEIGHT))
        counter = item(counters, slots[n])
        probability = counter >> 8
        uses = counter & 0xFF
        probability += (goal - probability) * (65536 // (uses + 2)) >> 16
        counters[n, slots[n] - (n << HASH_BITS)] = probability << 8 | min(uses + 1, MAX_USES)
    return bit
