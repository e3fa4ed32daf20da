"""The tables that follow from a formula, and plain values for those that are to be trained."""

import numpy as np
from scipy.fft import dct

from imgpca.codec.blocks.costs import matrices_of
from imgpca.codec.blocks.tables import (
    BOUNDARY,
    CTU,
    DCT_BITS,
    FIRST_CLASS,
    LOW,
    MAX_FREQUENCIES,
    MIXTURE_BITS,
    SIDES,
    TABLES,
)
from imgpca.codec.range_coder import UNTRAINED
from imgpca.runtime.kernels import Struct, new_struct


def untrained_tables() -> Struct:
    tables = new_struct(TABLES)
    tables.contexts[:] = UNTRAINED
    for level, side in enumerate(SIDES):
        kept, low = min(side, MAX_FREQUENCIES), LOW[level]
        cosines = np.zeros((CTU, CTU))
        cosines[:kept, :side] = np.rint(
            dct(np.eye(side), axis=0, norm="ortho")[:kept] * 2**DCT_BITS
        )
        tables.cosines[level], tables.transposed_cosines[level] = cosines.ravel(), cosines.T.ravel()
        down, across = np.divmod(np.arange(kept**2), kept)
        order = np.lexsort((down, -np.abs(down - across), down + across))
        tables.scan[level, : kept**2] = (down * CTU + across)[order]
        matrices_of(tables.mixture, level)[:, BOUNDARY[level] :] = np.eye(low) * 2**MIXTURE_BITS
        tables.homes[FIRST_CLASS[level] : FIRST_CLASS[level + 1]] = tables.scan[level]
    return tables
