"""Train the context model by gradient descent, and then the contexts' initial probabilities."""

import math

import numpy as np
from numba import njit

from imgpca.arrays import Array
from imgpca.codec.blocks.context_model import (
    FIRST_SCORE_ROW,
    READOUT_BITS,
    clear_history,
    measure_spectra,
    set_block_features,
    set_score_features,
    update_history,
)
from imgpca.codec.blocks.intra import apply_gain, load_boundary, load_reference
from imgpca.codec.blocks.syntax import CTU_UNITS
from imgpca.codec.blocks.tables import (
    CLASS_EMBEDDINGS,
    CTU,
    EMBEDDINGS,
    EMPTY,
    END,
    FEATURE_RANGE,
    HIDDEN,
    MAGNITUDE,
)
from imgpca.codec.blocks.tile_encoder import start_plane
from imgpca.codec.blocks.transform import NEXT_STATE, dequantise
from imgpca.codec.blocks.workspace import (
    BLOCK,
    CLASS,
    COUNT,
    GAIN_DELTA,
    LEVEL,
    REF,
    UNIT_BITS,
    unit_position,
)
from imgpca.codec.format.range_coder import MIN_PROB, PROB_ONE, UNTRAINED
from imgpca.runtime.kernels import Struct, new_struct
from imgpca.runtime.simd.integers import bit_length
from tools.train_tables.crops import CodedCrop

EPOCHS = 4
LEARNING_RATE = 0.004
MAX_FROM_A_PLANE = 30_000
FEATURES = BLOCK["rows"].shape[0]
LENGTH, STATE, LAST = range(FEATURES, FEATURES + 3)  # a length of -1 marks a whole block
UNUSED = EMBEDDINGS  # a row of zeros, for a feature that a plane does without
EMBEDDING_SCALE = 256
LEVELS_PER_LOGIT = 5
LOWEST_LOGITS = np.array([-6, -9, -8])
MAX_PRIOR_USES = 100  # uses that a trained probability counts for


def fit_context_model(coded: list[CodedCrop], tables: Struct, rng: np.random.Generator) -> None:
    block = new_struct(BLOCK)
    found = []
    for _, tile in coded:
        for plane, scores in enumerate(tile.scores):
            start_plane(block, plane, tile.shape, tile.effort)
            block.rows[:] = UNUSED
            buffer = np.empty((2 * len(scores), FEATURES + 3), np.int16)
            count = _replay(block, tables, tile.planes, tile.maps, scores, buffer)
            found.append(buffer[rng.permutation(count)[:MAX_FROM_A_PLANE]])
    examples = np.concatenate(found)

    embeddings = (0.03 * rng.standard_normal((EMBEDDINGS + 1, HIDDEN))).astype(np.float32)
    readouts = (0.2 * rng.standard_normal((3, HIDDEN))).astype(np.float32)
    biases = np.zeros(3, np.float32)
    links = np.zeros((32, 2, 2), np.float32)
    for epoch in range(EPOCHS):
        rates = LEARNING_RATE * (1 - np.array([epoch, epoch + 1]) / EPOCHS)
        shuffled = examples[rng.permutation(len(examples))]
        loss = _sgd_epoch(shuffled, embeddings, readouts, biases, links, *rates)
    print(f"context model: {loss / len(examples):.4f} bits for each of {len(examples)} examples")

    uses = np.bincount(examples[:, :FEATURES].ravel(), minlength=EMBEDDINGS)
    _extend_to_rare_values(embeddings, uses)
    scale = LEVELS_PER_LOGIT * 2**READOUT_BITS
    tables.embeddings[:] = np.rint(embeddings[:UNUSED] * EMBEDDING_SCALE)
    tables.readouts[:] = np.rint(readouts * scale / EMBEDDING_SCALE)
    tables.biases[:] = np.rint((biases - LOWEST_LOGITS) * scale)


def fit_contexts(coded: list[CodedCrop], tables: Struct) -> None:
    """Write each context's mean probability over the crops, with fewer uses where they differ."""
    ended = np.full((len(coded), *tables.contexts.shape), UNTRAINED, np.int32)
    for (_, tile), contexts in zip(coded, ended, strict=True):
        tile.write(tables, contexts)
    uses = (ended & 0xFF).astype(np.float32)
    zeros = ((ended >> 8) / np.float32(PROB_ONE) * (uses + 1) - 0.5).clip(0, uses)
    total = uses.sum(axis=0)
    share = (zeros.sum(axis=0) + 0.5) / (total + 1)
    # The beta-binomial's method of moments.
    excess = np.square(zeros - uses * share).sum(axis=0) / (share * (1 - share)) - total
    prior_uses = (uses * (uses - 1)).sum(axis=0) / np.maximum(excess, 1)
    prior_uses = np.minimum(prior_uses.clip(8, MAX_PRIOR_USES), total / 4).astype(np.int32)
    probabilities = (share * PROB_ONE).clip(4 * MIN_PROB, PROB_ONE - 4 * MIN_PROB)
    tables.contexts[:] = probabilities.astype(np.int32) << 8 | prior_uses


def _extend_to_rare_values(embeddings: Array, uses: Array) -> None:
    for first in range(0, CLASS_EMBEDDINGS, FEATURE_RANGE):
        common = np.flatnonzero(uses[first : first + FEATURE_RANGE] >= 300)
        nearest = common[np.abs(np.arange(FEATURE_RANGE)[:, None] - common).argmin(axis=1)]
        embeddings[first : first + FEATURE_RANGE] = embeddings[first + nearest]


@njit
def _replay(
    block: Struct, tables: Struct, planes: Array, maps: Array, scores: Array, examples: Array
) -> int:
    """Write the features and symbols of each block and score to `examples`; return how many."""
    found = 0
    ctus = block.width // CTU
    for unit in range(len(scores) // 16):
        ctu = unit // CTU_UNITS
        down, across = unit_position(unit % CTU_UNITS)
        block.y = ctu // ctus * CTU + down
        block.x = ctu % ctus * CTU + across
        entry = maps[block.plane, block.y >> UNIT_BITS, block.x >> UNIT_BITS]
        block.level = entry[LEVEL]
        block.klass = entry[CLASS]
        count = entry[COUNT]
        if unit % (1 << 2 * block.level):
            continue
        load_boundary(block, planes)
        if entry[REF]:
            load_reference(block, planes, np.int64(entry[REF]))
            apply_gain(block, np.int64(entry[GAIN_DELTA]))
        set_block_features(block, tables, maps)
        measure_spectra(block, tables, planes)
        state = 0
        for index in range(-1, count):
            example = examples[found]
            found = found + 1
            example[LENGTH] = -1
            example[STATE] = state
            example[LAST] = index == count - 1
            if index >= 0:
                magnitude = abs(scores[16 * unit + index])
                set_score_features(block, tables, index)
                update_history(block, tables, index, dequantise(magnitude, state))
                example[LENGTH] = bit_length(magnitude)
                state = NEXT_STATE[state, magnitude & 1]
            for feature in range(FEATURES):
                example[feature] = block.rows[feature]
        clear_history(block)
    return found


@njit(fastmath=True)
def _sgd_epoch(
    examples: Array,
    embeddings: Array,
    readouts: Array,
    biases: Array,
    links: Array,
    first_rate: float,
    last_rate: float,
) -> float:
    """The epoch's loss in bits. `links` map the magnitude output to each unary bit's logit."""
    hidden = np.empty(HIDDEN, np.float32)
    gradient = np.empty(HIDDEN, np.float32)
    loss = 0.0
    for number, example in enumerate(examples):
        rate = np.float32(first_rate + (last_rate - first_rate) * number / len(examples))
        length = example[LENGTH]
        rows = example[: FIRST_SCORE_ROW if length < 0 else FEATURES]
        hidden[:] = gradient[:] = embeddings[UNUSED] = 0
        for row in rows:
            for lane in range(HIDDEN):
                hidden[lane] += embeddings[row, lane]
        for output in (MAGNITUDE, END, EMPTY):
            if (output == EMPTY) != (length < 0) or (output == END and not length):
                continue
            value = biases[output]
            for lane in range(HIDDEN):
                value += max(hidden[lane], 0) * readouts[output, lane]
            slope = 0.0
            for bit in range(length + 1 if output == MAGNITUDE else 1):
                link = links[bit, example[STATE] & 1]
                centred = value - 0.9 * bit
                gain = 1 + link[1] if output == MAGNITUDE and bit else 1
                logit = gain * centred + (link[0] if output == MAGNITUDE else 0)
                probability = 1 / (1 + math.exp(-logit))
                happened = bit < length if output == MAGNITUDE else example[LAST] != 0
                loss -= math.log2(max(probability if happened else 1 - probability, 1e-9))
                slope += gain * (probability - happened)
                if output == MAGNITUDE:
                    link[0] -= 0.1 * rate * (probability - happened + 0.01 * link[0])
                    link[1] -= 0.02 * rate * (probability - happened) * centred
            move = np.float32(rate * slope)
            biases[output] -= 0.1 * move
            for lane in range(HIDDEN):
                gradient[lane] += move * readouts[output, lane] if hidden[lane] > 0 else 0
                readouts[output, lane] -= np.float32(0.2) * move * max(hidden[lane], 0)
        for row in rows:
            for lane in range(HIDDEN):
                embeddings[row, lane] -= gradient[lane]
    return loss
