"""The FAST chunk: values of up to 32 bits without loss, at the pace of an instrument.

Nothing adapts while it runs. The encoder fits a linear prediction to each tile and counts its
residuals, and range asymmetric numeral systems (rANS) code those with the counts. See Duda (2013),
"Asymmetric numeral systems", arXiv:1311.2540.
"""

import numpy as np
from numpy.typing import DTypeLike

from imgpca.arrays import Array
from imgpca.codec.format.container import Reader, damaged, signed, sized, varint
from imgpca.codec.format.range_coder import half_octave
from imgpca.codec.format.tiles import Tile, Tiling, extent, read_tiles
from imgpca.codec.lossless.exact import from_keys, is_sparse, to_keys
from imgpca.codec.lossless.planes import decode_planes, encode_planes
from imgpca.runtime.kernels import inlined, lean_kernel
from imgpca.runtime.simd.integers import bit_length, item, widen
from imgpca.runtime.threads import ordered_map

MAX_ITEM_BYTES = 4

# The prediction.
INPUTS = 9  # neighbours: six in the plane, and three in the plane before
WEIGHT_SETS = 5
WEIGHT_BITS = 12
MAX_WEIGHT = 1 << 16
FITTED_VALUES = 2048
REWEIGHTINGS = 3

# The entropy coder.
CONTEXTS = 80
PLAIN_TOKENS = 16  # smaller residuals are tokens as they are
TOKENS = 132
PROB_BITS = 12
WORD_BITS = 16
PROB_ONE = 1 << PROB_BITS
LEAST_STATE = 1 << WORD_BITS

PAD = 2


def encode_array(values: Array) -> bytes:
    tiling = Tiling.of(values.shape)
    streams = ordered_map(lambda tile: _encode_tile(values[tile]), tiling.tiles())
    return tiling.to_bytes() + b"".join(map(sized, streams))


def decode_array(reader: Reader, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    tasks = read_tiles(reader, shape)
    values = np.empty(shape, dtype)

    def decode(task: tuple[Tile, bytes]) -> None:
        tile, stream = task
        keys = _decode_tile(Reader(stream), (*extent(tile), shape[3]))
        values[tile] = from_keys(keys, values.dtype)

    list(ordered_map(decode, tasks))
    return values


def _new_rows(shape: tuple[int, ...]) -> tuple[Array, Array]:
    """A tile's planes below each other with a margin, and a view of its values as NYXC."""
    frames, height, width, channels = shape
    rows = np.zeros((frames * channels * height + PAD, width + 2 * PAD), np.uint32)
    planes = rows[PAD:, PAD:-PAD].reshape(frames, channels, height, width)
    return rows, np.moveaxis(planes, 1, 3)


def _encode_tile(values: Array) -> bytes:
    keys = values if values.dtype.kind in "iu" and values.itemsize <= 2 else to_keys(values)
    lowest = int(keys.min())
    rows, inner = _new_rows(values.shape)
    span = int(keys.max()) - lowest
    levels = np.zeros(0, int)
    np.subtract(keys, lowest, out=inner, dtype=np.result_type(keys, np.int32), casting="unsafe")
    if span < 1 << 16 and is_sparse(_used(inner[:, ::8], span), values.size):
        levels = _used(inner, span)
        inner[:] = np.searchsorted(levels, np.arange(span + 1)).astype(np.uint32)[inner]
        span = len(levels) - 1
    rows[PAD:, :PAD] = rows[PAD - 1 : -1, PAD, None]  # the first value of the row above
    rows[PAD:, -PAD:] = rows[PAD:, -PAD - 1, None]  # the row's last value
    sets = _weight_sets(values.shape)
    weights = _fit_weights(rows, sets, values.shape[1])

    residuals = np.empty(values.size, np.int64)
    contexts = np.empty(values.size, np.uint8)
    counts = np.zeros((CONTEXTS, TOKENS), np.int64)
    scratch = np.zeros((3, rows.shape[1]), np.int64)
    _find_residuals(rows, weights, sets, span, scratch, residuals, contexts, counts)
    shares = _shares(counts)
    words = np.empty(3 * values.size + 2, "<u2")
    first = _write_words(residuals, contexts, shares, shares.cumsum(axis=1) - shares, words)

    head = signed(lowest) + varint(span, len(levels))
    if levels.size:
        head += sized(encode_planes(np.diff(levels, prepend=0)[None, None]))
    tables = signed(*weights.ravel().tolist()) + sized(encode_planes(shares[None]))
    return head + tables + words[first:].tobytes()


def _used(values: Array, span: int) -> Array:
    is_used = np.zeros(span + 1, bool)
    is_used[values] = True
    return np.flatnonzero(is_used)


def _decode_tile(reader: Reader, shape: tuple[int, ...]) -> Array:
    lowest = reader.signed()
    span = reader.varint()
    count = reader.varint()
    if span >> 32 or abs(lowest) >> 32 or count > 1 << 16:
        raise damaged("a value is out of range")
    levels = decode_planes(reader.sized(), (1, 1, count)).cumsum() if count else None
    weights = _read_weights(reader)
    slots = _read_slots(reader)
    stream = reader.rest()
    if len(stream) % 2:
        raise damaged("a stream does not decode")
    words = np.frombuffer(stream, "<u2").astype(np.uint16)
    rows, inner = _new_rows(shape)
    scratch = np.zeros((3, rows.shape[1]), np.int64)
    if not _read_rows(rows, weights, _weight_sets(shape), span, scratch, slots, words):
        raise damaged("a stream does not decode")
    keys = inner if levels is None else levels.take(inner, mode="clip")
    return keys + np.int64(lowest)


def _read_weights(reader: Reader) -> Array:
    weights = np.array([reader.signed() for _ in range(WEIGHT_SETS * (INPUTS + 1))])
    weights = weights.reshape(WEIGHT_SETS, -1)
    if np.abs(weights[:, :INPUTS]).max() > MAX_WEIGHT or np.abs(weights).max() >> 50:
        raise damaged("a weight is out of range")
    return weights


def _read_slots(reader: Reader) -> Array:
    """For each context and slot: the token, its share, and the slot's place within that."""
    shares = decode_planes(reader.sized(), (1, CONTEXTS, TOKENS))[0].astype(np.int64)
    totals = shares.sum(axis=1)
    if shares.min() < 0 or (totals % PROB_ONE).any() or totals.max() > PROB_ONE:
        raise damaged("a stream does not decode")
    slots = np.zeros((CONTEXTS, PROB_ONE), np.int64)
    for context in np.flatnonzero(totals):
        token_shares = shares[context]
        starts = token_shares.cumsum() - token_shares
        tokens = np.repeat(np.arange(TOKENS), token_shares)
        places = np.arange(PROB_ONE) - starts[tokens]
        slots[context] = tokens << 32 | token_shares[tokens] << WORD_BITS | places
    return slots


def _weight_sets(shape: tuple[int, ...]) -> Array:
    """For each plane: by its channel, and one more for the first, which has no plane before it."""
    sets = np.minimum(np.arange(shape[0] * shape[3]) % shape[3] + 1, WEIGHT_SETS - 1)
    sets[0] = 0
    return sets


def _fit_weights(rows: Array, sets: Array, height: int) -> Array:
    """For each set, the weights of the neighbours and then a constant, fitted to a sample."""
    weights = np.zeros((WEIGHT_SETS, INPUTS + 1), np.int64)
    width = rows.shape[1] - 2 * PAD
    spots = np.random.default_rng(0).random((3, FITTED_VALUES))
    for number in np.unique(sets):
        planes = np.flatnonzero(sets == number)
        plane, y, x = (spots * [[len(planes)], [height], [width]]).astype(int)
        y = planes[plane] * height + y + PAD
        x = x + PAD
        before = y - height if number else 0 * y + 1
        places = [(y, x - 1), (y, x - 2), (y - 1, x - 1), (y - 1, x), (y - 1, x + 1), (y - 2, x)]
        places += [(before, x), (before, x - 1), (before - 1, x)]
        inputs = np.array([rows[at] for at in places], float).T
        wanted = rows[y, x].astype(float)
        fit = _least_absolute_fit(inputs, wanted)
        whole = np.rint(fit * 2**WEIGHT_BITS).clip(-MAX_WEIGHT, MAX_WEIGHT)
        constant = np.median((wanted + 0.5) * 2**WEIGHT_BITS - inputs @ whole)
        weights[number] = *whole, np.clip(constant, 1 - 2.0**50, 2.0**50 - 1)
    return weights


def _least_absolute_fit(inputs: Array, wanted: Array) -> Array:
    """By reweighted least squares, since edges and stars are no guide to the other values."""
    trust = np.ones(len(wanted))
    for _ in range(REWEIGHTINGS):
        centred_inputs = inputs - trust @ inputs / trust.sum()
        centred_wanted = wanted - trust @ wanted / trust.sum()
        weighted = centred_inputs.T * trust
        scatter = weighted @ centred_inputs
        fit = np.linalg.lstsq(scatter, weighted @ centred_wanted, rcond=1e-13)[0]
        errors = np.abs(centred_wanted - centred_inputs @ fit)
        trust = 1 / (errors + np.median(errors) + 0.1)
    return fit


def _shares(counts: Array) -> Array:
    """Counts scaled to add up to PROB_ONE, with at least 1 for each token that occurs."""
    totals = counts.sum(axis=1, keepdims=True)
    shares: Array = np.maximum(np.rint(counts * PROB_ONE / totals.clip(1)), counts > 0).astype(int)
    for row in shares:
        while row.any() and row.sum() != PROB_ONE:
            row[row.argmax()] -= min(row.sum() - PROB_ONE, row.max() // 2)
    return shares


@inlined
def _start_row(rows: Array, weights: Array, y: int, before: int, scratch: Array) -> None:
    """Write what other rows add to each prediction to `scratch[0]`, and contexts to `scratch[1]`.

    `scratch[2]` has the residuals' sizes in each column, fading upwards.
    """
    above = rows[y - 1]
    higher = rows[y - 2]
    last = rows[before]
    last_above = rows[before - 1]
    sums = scratch[0]
    contexts = scratch[1]
    sizes = scratch[2]
    w2 = weights[2]
    w3 = weights[3]
    w4 = weights[4]
    w5 = weights[5]
    w6 = weights[6]
    w7 = weights[7]
    w8 = weights[8]
    constant = weights[INPUTS]
    for x in range(rows.shape[1] - 2 * PAD):
        upper = w2 * above[x + 1] + w3 * above[x + 2] + w4 * above[x + 3] + w5 * higher[x + 2]
        sums[x] = constant + upper + w6 * last[x + 2] + w7 * last[x + 1] + w8 * last_above[x + 2]
    for x in range(rows.shape[1] - 2 * PAD):
        near = sizes[x] + sizes[x + 4] + 2 * (sizes[x + 1] + sizes[x + 2] + sizes[x + 3])
        contexts[x] = min(half_octave(near >> 2), CONTEXTS - 1)


@inlined
def _token(residual: int) -> tuple[int, int]:
    """A residual's token, and the count of its low bits that follow as they are."""
    if residual < PLAIN_TOKENS:
        return residual, 0
    rest = bit_length(residual) - 3
    return 4 * rest + (residual >> rest) + 4, rest


@lean_kernel
def _find_residuals(
    rows: Array,
    weights: Array,
    sets: Array,
    span: int,
    scratch: Array,
    residuals: Array,
    contexts: Array,
    counts: Array,
) -> None:
    """Residuals come in the order 0, -1, 1, -2, 2."""
    height = (len(rows) - PAD) // len(sets)
    width = rows.shape[1] - 2 * PAD
    for y in range(PAD, len(rows)):
        plane = (y - PAD) // height
        plane_weights = weights[sets[plane]]
        row = rows[y]
        start = (y - PAD) * width
        _start_row(rows, plane_weights, y, y - height if plane else 1, scratch)
        sums = scratch[0]
        found = residuals[start:]
        sizes = scratch[2, PAD:]
        first = plane_weights[0]
        second = plane_weights[1]
        for x in range(width):
            predicted = sums[x] + first * row[x + 1] + second * row[x] >> WEIGHT_BITS
            error = row[x + PAD] - max(0, min(predicted, span))
            found[x] = error << 1 ^ error >> 63
            sizes[x] = (sizes[x] * 5 >> 3) + 2 * found[x]
        for x in range(width):
            contexts[np.uint64(start + x)] = context = scratch[1, x]
            counts[np.uint64(context), np.uint64(_token(found[x])[0])] += 1


@lean_kernel
def _write_words(
    residuals: Array, contexts: Array, shares: Array, starts: Array, words: Array
) -> int:
    """Fill `words` from the end, as rANS codes backwards, and return where they start."""
    state = LEAST_STATE
    position = len(words)
    for index in range(len(residuals) - 1, -1, -1):
        residual = item(residuals, index)
        token, rest = _token(residual)
        done = 0
        while done < rest:  # the lowest word of them is read last
            bits = (rest - done - 1) % WORD_BITS + 1
            if state >> 2 * WORD_BITS - bits:
                position -= 1
                words[np.uint64(position)] = state & 0xFFFF
                state = state >> WORD_BITS
            state = state << bits | residual >> done & (1 << bits) - 1
            done += bits
        entry = widen(contexts[np.uint64(index)]) * TOKENS + token
        share = item(shares, entry)
        is_full = widen(state >> 2 * WORD_BITS - PROB_BITS >= share)
        words[np.uint64(position - 1)] = state & 0xFFFF
        position = position - is_full
        state = state >> WORD_BITS * is_full
        quotient = widen(np.uint32(state) // np.uint32(share))
        state += quotient * (PROB_ONE - share) + item(starts, entry)
    words[position - 2] = state >> WORD_BITS
    words[position - 1] = state & 0xFFFF
    return position - 2


@inlined
def _refilled(state: int, words: Array, position: int) -> tuple[int, int]:
    """Past the end, the last word is read again."""
    is_low = widen(state < LEAST_STATE)
    word = widen(words[np.uint64(min(position, len(words) - 1))])
    return state << WORD_BITS * is_low | word & -is_low, position + is_low


@lean_kernel
def _read_rows(
    rows: Array, weights: Array, sets: Array, span: int, scratch: Array, slots: Array, words: Array
) -> bool:
    """Fill `rows`, and return whether that used up the words and the state exactly."""
    if len(words) < 2:
        return False
    height = (len(rows) - PAD) // len(sets)
    width = rows.shape[1] - 2 * PAD
    state = widen(words[0]) << WORD_BITS | widen(words[1])
    position = 2
    for y in range(PAD, len(rows)):
        plane = (y - PAD) // height
        plane_weights = weights[sets[plane]]
        row = rows[y]
        _start_row(rows, plane_weights, y, y - height if plane else 1, scratch)
        sums = scratch[0]
        contexts = scratch[1]
        sizes = scratch[2, PAD:]
        first = plane_weights[0]
        second = plane_weights[1]
        row[0] = row[1] = left = further = widen(rows[y - 1, PAD])
        for x in range(width):
            slot = item(slots, contexts[x] << PROB_BITS | state & PROB_ONE - 1)
            state = (slot >> WORD_BITS & 0xFFFF) * (state >> PROB_BITS) + (slot & 0xFFFF)
            state, position = _refilled(state, words, position)
            residual = slot >> 32
            if residual >= PLAIN_TOKENS:
                rest = (residual >> 2) - 2
                residual = residual & 3 | 4
                while rest:
                    bits = min(rest, WORD_BITS)
                    residual = residual << bits | state & (1 << bits) - 1
                    rest = rest - bits
                    state, position = _refilled(state >> bits, words, position)
            predicted = max(0, min(sums[x] + second * further + first * left >> WEIGHT_BITS, span))
            further = left
            left = predicted + (residual >> 1 ^ -(residual & 1)) & 0xFFFFFFFF
            row[x + PAD] = left
            sizes[x] = (sizes[x] * 5 >> 3) + 2 * residual
        row[width + PAD] = row[width + PAD + 1] = left
        if position > len(words):
            return False
    return state == LEAST_STATE and position == len(words)
