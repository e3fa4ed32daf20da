"""The built-in tables, and the constants that give them their shape.

A block of quadtree `level` 0 to 4 has a side of 4 to 64. At most 32x32 coefficients of its DCT are
kept, in the order of `scan`. The block's class predicts the first `LOW[level]` from the boundary,
and rotates their residual into PCA scores; the other coefficients are scores as they are.
"""

from functools import cache
from importlib import resources

import numpy as np

from imgpca.arrays import Array
from imgpca.codec.format.range_coder import ROW
from imgpca.runtime.kernels import Struct, new_struct, struct_type
from imgpca.runtime.simd import fixed_point

TABLE_SET = 1

LEVELS = 5
CTU: int = fixed_point.STRIDE  # the side of a coding tree unit, which is the root of a quadtree
STEP_BITS = 6  # planes hold 64ths of a quantiser step
STEP: int = 1 << STEP_BITS
LARGEST_SAMPLE = 1 << 24
DCT_BITS: int = fixed_point.FRACTION_BITS
MIXTURE_BITS = 10
LARGEST_WEIGHT = 1 << 12  # in the mixture, which lets most sums take 32 bits
MAX_FREQUENCIES = 32
MAX_SCORES = MAX_FREQUENCIES**2

SIDES = 4 << np.arange(LEVELS)
SCORES = np.minimum(SIDES, MAX_FREQUENCIES) ** 2
BOUNDARY: Array = 6 * SIDES + 4
LOW: Array = np.array([16, 64, 128, 128, 64])
CLASS_BITS = np.array([4, 5, 4, 3, 1])
FIRST_CLASS = np.cumsum([0, *(1 << CLASS_BITS)])
CLASSES = int(FIRST_CLASS[-1])

# A class is a matrix of LOW columns: a row for each boundary sample, then one for each component.
MATRIX_SIZES = (BOUNDARY + LOW) * LOW
FIRST_MATRIX = np.cumsum([0, *(MATRIX_SIZES << CLASS_BITS)])

# Rows of contexts.
ORIENTATIONS = 17
MAGNITUDE_LEVELS = 96
SPLIT_ROWS = 0
REF_ROWS = SPLIT_ROWS + LEVELS
GAIN_ROWS = REF_ROWS + LEVELS
EMPTY_ROW = GAIN_ROWS + 2 * LEVELS
END_ROWS = EMPTY_ROW + 1
CLASS_ROWS = END_ROWS + 2
MAGNITUDE_ROWS = CLASS_ROWS + 2 * LEVELS * ORIENTATIONS
CONTEXT_ROWS = MAGNITUDE_ROWS + 2 * MAGNITUDE_LEVELS

# The context model adds one row of `embeddings` for each feature; a feature has a range of rows.
HIDDEN = 16
FEATURE_RANGE = 32
BLOCK_FEATURES = 7
SCORE_FEATURES = 8
CLASS_EMBEDDINGS = (BLOCK_FEATURES + SCORE_FEATURES) * FEATURE_RANGE
POSITION_EMBEDDINGS = CLASS_EMBEDDINGS + CLASSES
EMBEDDINGS = POSITION_EMBEDDINGS + LEVELS * FEATURE_RANGE
MAGNITUDE, END, EMPTY = range(3)

TABLES = struct_type(
    [
        ("cosines", "i4", (LEVELS, CTU * CTU)),
        ("transposed_cosines", "i4", (LEVELS, CTU * CTU)),
        ("mixture", "i2", (int(FIRST_MATRIX[-1]),)),
        ("embeddings", "i2", (EMBEDDINGS, HIDDEN)),
        ("readouts", "i2", (3, HIDDEN)),
        ("biases", "i8", (3,)),
        ("contexts", "i4", (CONTEXT_ROWS, ROW)),
        ("scan", "i2", (LEVELS, MAX_SCORES)),  # as row * CTU + column
        ("homes", "i2", (CLASSES, MAX_SCORES)),  # the DCT position nearest to a score's component
        ("strengths", "i1", (CLASSES, MAX_SCORES)),  # its typical magnitude, on a log scale
    ]
)


@cache
def built_in_tables() -> Struct:
    tables = new_struct(TABLES)
    path = resources.files(__package__) / f"tables-{TABLE_SET}.npz"
    with path.open("rb") as file, np.load(file) as stored:
        for name in stored:
            tables[name][:] = stored[name]
    return tables
