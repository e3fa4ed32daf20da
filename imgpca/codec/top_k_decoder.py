"""The top-k codec's integers, and the pixels that they stand for."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from imgpca.arrays import Array
from imgpca.codec.container import Reader, damaged
from imgpca.codec.plane_decoder import decode_planes
from imgpca.runtime.kernels import kernel
from imgpca.runtime.threads import ordered_map
from imgpca.vectorize.windows import Block, Piece, Windows

TAG = b"TOPK"
FRACTION_BITS = 28
MAX_PADDED_SIDE = 64


@dataclass(frozen=True, eq=False)
class Factors:
    """A window is offset + step * (vectors[0] + scores @ vectors[1:]), after scaling.

    Vector j is scaled by 2 ** -precisions[j]. The first is the mean, the others the basis.
    """

    windows: Windows
    offset: float
    step: float
    precisions: Array  # (k + 1,)
    vectors: Array  # (k + 1, features)
    scores: Array  # (k, samples)

    def to_pixels(self, dtype: DTypeLike, workers: int | None) -> Array:
        vectors = self.vectors.astype(np.int64) << (FRACTION_BITS - self.precisions)[:, None]
        unit = math.ldexp(self.step, -FRACTION_BITS)

        def decode_block(block: Block) -> Piece:
            sums = _combine(np.ascontiguousarray(self.scores[:, block.samples].T), vectors)
            # One product and one sum of doubles: IEEE 754 fixes their bits on every processor.
            with np.errstate(over="ignore"):
                return self.windows.scatter(sums * unit + self.offset, block)

        pieces = ordered_map(decode_block, self.windows.blocks(), workers)
        return self.windows.assemble(pieces, dtype)


@kernel
def _combine(scores: Array, vectors: Array) -> Array:
    sums = np.empty((len(scores), vectors.shape[1]), np.int64)
    for sample in range(len(scores)):
        for feature in range(vectors.shape[1]):
            sums[sample, feature] = vectors[0, feature]
        for component in range(scores.shape[1]):
            score = scores[sample, component]
            if score != 0:
                for feature in range(vectors.shape[1]):
                    sums[sample, feature] += score * vectors[component + 1, feature]
    return sums


def vector_planes(windows: Windows, count: int) -> tuple[int, int, int]:
    """Vectors are coded as pictures, a plane for each channel; spectra as one row each."""
    if windows.size == (1, 1):
        return count, 1, windows.shape[3]
    return count * windows.shape[3], *windows.size


def score_planes(windows: Windows, k: int) -> tuple[int, int, int]:
    return k, windows.shape[0] * windows.grid[0], windows.grid[1]


def read_windows_and_k(reader: Reader, shape: tuple[int, ...]) -> tuple[Windows, int]:
    height, width, k = (reader.varint() for _ in range(3))
    sides = zip((height, width), shape[1:3], strict=True)
    if not all(0 < side <= max(length, MAX_PADDED_SIDE) for side, length in sides):
        raise damaged("its windows do not fit the image")
    windows = Windows(shape, (height, width))
    if k > min(windows.n_samples, windows.n_features):
        raise damaged("it claims more components than there can be")
    return windows, k


def read_factors(payload: bytes, shape: tuple[int, ...]) -> Factors:
    reader = Reader(payload)
    windows, k = read_windows_and_k(reader, shape)
    offset, step = reader.float64(), reader.float64()
    precisions = np.frombuffer(reader.take(k + 1), np.uint8).astype(np.int64)
    if not (math.isfinite(offset) and 0 < step < math.inf and precisions.max() <= FRACTION_BITS):
        raise damaged("its quantiser is out of range")
    planes = decode_planes(reader.sized(), vector_planes(windows, k + 1))
    vectors = planes.reshape(k + 1, shape[3], -1).swapaxes(1, 2).reshape(k + 1, -1)
    scores = decode_planes(reader.sized(), score_planes(windows, k)).reshape(k, windows.n_samples)
    return Factors(windows, offset, step, precisions, vectors, scores)
