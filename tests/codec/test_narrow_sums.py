"""The block coder's short cuts give the bits of plain 64-bit sums, whatever a stream holds."""

import numba
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from imgpca.codec.blocks import tables as sizes
from imgpca.codec.blocks import transform
from imgpca.codec.blocks.workspace import BLOCK
from imgpca.runtime.kernels import new_struct
from imgpca.runtime.simd import fixed_point
from imgpca.runtime.simd.integers import load32, store

TABLES = sizes.built_in_tables()


def test_the_tables_keep_their_sums_within_32_bits():
    assert np.abs(TABLES.mixture).max() <= sizes.LARGEST_WEIGHT
    features = sizes.BLOCK_FEATURES + sizes.SCORE_FEATURES + 2
    hidden = features * np.abs(TABLES.embeddings.astype(int)).max(axis=0)
    assert (np.abs(TABLES.readouts.astype(int)) @ hidden).max() < 2**31


@pytest.mark.parametrize("register_lanes", [8, 16])
def test_products_on_any_processor(rng, register_lanes, monkeypatch):
    monkeypatch.setattr(fixed_point, "REGISTER_LANES", register_lanes)
    multiply, transform_columns = fixed_point.multiply, fixed_point.transform_columns

    @numba.njit
    def both(cosines, values, plain, turned, kept, side):
        multiply(cosines, values, plain, kept, side, side)
        transform_columns(cosines, values, turned, kept, side, side)

    for cosines, side in zip(TABLES.cosines, sizes.SIDES, strict=True):
        kept = min(side, 32)
        values = rng.integers(1 - 2**30, 2**30, (64, 64), np.int32)
        plain, turned = np.zeros((2, 64, 64), np.int32)
        both(cosines, values.ravel(), plain.ravel(), turned.ravel(), kept, side)
        sums = cosines.reshape(64, 64)[:kept, :side].astype(int) @ values[:side, :side]
        wanted = np.clip(sums + 2**19 >> 20, -(2**30), 2**30)
        assert_array_equal(plain[:kept, :side], wanted)
        assert_array_equal(turned[:side, :kept], wanted.T)


def test_the_prediction_and_the_gain_of_small_and_huge_values(rng):
    predict_low, scaled_by_gain = transform._predict_low, transform.scaled_by_gain

    @numba.njit
    def run(block, tables, count):
        predict_low(block, tables, count)
        store(block.samples, 0, scaled_by_gain(load32(block.inputs, 0), -128))

    block = new_struct(BLOCK)
    block.level = 1
    count = sizes.BOUNDARY[1] + sizes.LOW[1]
    matrix = TABLES.mixture[sizes.FIRST_MATRIX[1] :][: sizes.MATRIX_SIZES[1]].reshape(count, -1)
    for bits in range(8, 26):
        inputs = rng.integers(2**bits, size=count) * np.sign(matrix[:, 0])
        block.inputs[:count] = inputs
        run(block, TABLES, count)
        assert_array_equal(block.low[:64], np.clip(inputs @ matrix + 512 >> 10, -(2**30), 2**30))
        assert_array_equal(block.samples[:16], -128 * inputs[:16] >> 6)
