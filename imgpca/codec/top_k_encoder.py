"""Quantise a PCA's mean, basis and scores, and write them."""

import math

import numpy as np

from imgpca.arrays import Array
from imgpca.codec.container import float64, sized, varint
from imgpca.codec.plane_encoder import encode_planes
from imgpca.codec.plane_model import LARGEST_VALUE
from imgpca.codec.top_k_decoder import FRACTION_BITS, Factors, score_planes, vector_planes
from imgpca.pca.decomposition import Decomposition
from imgpca.runtime.threads import ordered_map
from imgpca.vectorize.windows import Block, Windows

# Rounding a little towards zero saves more bits than it adds error.
ROUNDING = 0.38


class Quantiser:
    """Turns one fitted image into integers, at any step."""

    def __init__(
        self, pixels: Array, windows: Windows, fit: Decomposition, workers: int | None
    ) -> None:
        self.pixels, self.windows, self.fit, self.workers = pixels, windows, fit, workers
        lowest, highest = float(pixels.min()), float(pixels.max())
        self.offset = lowest / 2 + highest / 2
        self.spread = (highest - lowest) or 1.0
        # No score is longer than the diagonal of the cube that holds all windows.
        self.coarsest_step = 4 * self.spread * math.sqrt(windows.n_features)
        self.finest_step = self.coarsest_step / LARGEST_VALUE
        self.singular_values = np.sqrt(fit.variances * (fit.n_samples - 1))

    def worthwhile_components(self, step: float) -> int:
        """How many components gain more than their scores and vector cost at this step."""
        edge = math.sqrt(self.fit.n_samples) / 3 + math.sqrt(self.windows.n_features)
        return int((self.singular_values > 0.45 * step * edge).sum())

    def quantise(self, step: float, k: int) -> Factors:
        fit, windows = self.fit, self.windows
        # An error in a vector is multiplied by its scores, so strong vectors are stored finely.
        strengths = np.append(math.sqrt(fit.n_samples), self.singular_values[:k] / step)
        strengths[1:] = np.maximum(strengths[1:], math.sqrt(windows.n_features))
        mean = (fit.mean - self.offset) / step
        precisions = np.rint(np.log2(strengths)).clip(0, FRACTION_BITS).astype(np.int64)
        while precisions[0] and np.abs(mean).max() * 2.0 ** precisions[0] > LARGEST_VALUE:
            precisions[0] -= 1
        scales = 2.0 ** precisions[:, None]
        vectors = np.rint(np.vstack([mean, fit.components[:k]]) * scales)

        # The scores are solved for the vectors as stored, which undoes much of their error.
        stored_mean, basis = vectors[0] / scales[0] * step + self.offset, (vectors / scales)[1:]
        analysis = np.linalg.solve(basis @ basis.T + 1e-14 * np.eye(k), basis) / step
        scores = np.empty((k, windows.n_samples), np.int32)

        def score_block(block: Block) -> Array:
            exact = analysis @ (windows.gather(self.pixels, block) - stored_mean).T
            rounded: Array = np.trunc(exact + np.copysign(ROUNDING, exact))
            return rounded.clip(-LARGEST_VALUE, LARGEST_VALUE)

        blocks = windows.blocks()
        for block, part in zip(blocks, ordered_map(score_block, blocks, self.workers), strict=True):
            scores[:, block.samples] = part
        return Factors(windows, self.offset, step, precisions, vectors.astype(np.int32), scores)


def write_factors(factors: Factors) -> bytes:
    windows, k = factors.windows, len(factors.scores)
    by_channel = factors.vectors.reshape(k + 1, -1, windows.shape[3]).swapaxes(1, 2)
    return b"".join(
        [
            varint(*windows.size, k),
            float64(factors.offset, factors.step),
            factors.precisions.astype(np.uint8).tobytes(),
            sized(encode_planes(by_channel.reshape(vector_planes(windows, k + 1)))),
            sized(encode_planes(factors.scores.reshape(score_planes(windows, k)))),
        ]
    )
