"""The TOPK chunk: one PCA of an image's windows, and k scores for each."""

from dataclasses import dataclass

from numpy.typing import DTypeLike

from imgpca.arrays import Array
from imgpca.codec.basis import Basis
from imgpca.codec.container import Reader, damaged
from imgpca.codec.lossless.planes import decode_planes
from imgpca.image.windows import Block, Piece, Windows
from imgpca.runtime.threads import ordered_map

MAX_PADDED_SIDE = 64


@dataclass(frozen=True, eq=False)
class Factors:
    windows: Windows
    basis: Basis
    scores: Array  # (k, samples)

    def to_pixels(self, dtype: DTypeLike, workers: int | None) -> Array:
        def decode_block(block: Block) -> Piece:
            samples = self.basis.combine(self.scores[:, block.samples], dtype)
            return self.windows.scatter(samples, block)

        pieces = ordered_map(decode_block, self.windows.blocks(), workers)
        return self.windows.assemble(pieces, dtype)


def score_planes(windows: Windows, k: int) -> tuple[int, int, int]:
    return k, windows.shape[0] * windows.grid[0], windows.grid[1]


def decode(reader: Reader, shape: tuple[int, ...], dtype: DTypeLike, workers: int | None) -> Array:
    k, height, width = (reader.varint() for _ in range(3))
    sides = zip((height, width), shape[1:3], strict=True)
    if not all(0 < side <= max(length, MAX_PADDED_SIDE) for side, length in sides):
        raise damaged("its windows do not fit the image")
    windows = Windows(shape, (height, width))
    if k > min(windows.n_samples, windows.n_features):
        raise damaged("it claims more components than there can be")
    basis = Basis.read(reader, k, (height, width, shape[3]))
    scores = decode_planes(reader.sized(), score_planes(windows, k))
    return Factors(windows, basis, scores.reshape(k, windows.n_samples)).to_pixels(dtype, workers)
