"""Denoising as textbooks have it: keep the top k principal components.

    pixels -> vectors -> PCA -> top k -> pixels

Cut the image into windows (patches, rows, whole frames or spectra), and read each as a vector.
The scene varies along a few directions of that space, while white noise spreads evenly over all
of them. So the k directions of the most variance hold most of the scene, and a small part of the
noise. The projection on them is the best fit of rank k in least squares (Pearson, 1901; Eckart
and Young, 1936).
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import ClassVar, Self

from imgpca.arrays import Array
from imgpca.denoising.methods.base import Cleaner, OnePCA
from imgpca.image.stack import Stack
from imgpca.image.windows import Block, Piece, Windows
from imgpca.models.fitting import chosen_k, completed, summarise
from imgpca.noise.choice import estimate_stack_noise
from imgpca.noise.model import NoiseModel
from imgpca.pca.decomposition import Decomposition
from imgpca.pca.moments import Moments
from imgpca.pca.rank import find_noise_floor, floor_under
from imgpca.pipeline.grid import GridChunk
from imgpca.runtime.threads import ordered_map


@dataclass(frozen=True, eq=False, kw_only=True)
class TopK(OnePCA):
    follows_noise: ClassVar[bool] = False
    stabilises: ClassVar[bool] = False
    merges_gray_copies: ClassVar[bool] = False

    def fit(self, sample: Stack, clean: Cleaner) -> Self:
        """The user has chosen k, so nothing needs to be known of the noise."""
        return self

    def summarise(self, stack: Stack) -> Array | Moments:
        """Pixels to vectors. Their mean and covariance are all that the PCA needs of them."""
        return summarise(stack, self.windows(stack.pixels.shape))

    def choose_components(self, pca: Decomposition) -> Self:
        """The components are the eigenvectors of that covariance, the strongest first."""
        k = chosen_k(pca, self.options)
        noise = NoiseModel.white(find_noise_floor(pca).sigma)  # for spikes
        return replace(self, pca=pca, k=k, noise=noise)

    def apply(self, chunk: GridChunk, stack: Stack, noise: NoiseModel) -> tuple[Array, None]:
        assert self.pca is not None
        return keep_top_k(stack, self.windows(stack.pixels.shape), self.pca, self.k), None

    def reported_noise(self, read_sample: Callable[[], Stack]) -> NoiseModel:
        """The weakest components hold detail too, so they only refine what the pixels show."""
        assert self.pca is not None
        noise = estimate_stack_noise(read_sample(), self.known)
        if noise.kind == "white":
            return NoiseModel.white(floor_under(self.pca, noise.sigma).sigma or noise.sigma)
        return noise

    def settings(self) -> list[str]:
        return [f"k {self.k}"]


def keep_top_k(stack: Stack, windows: Windows, pca: Decomposition, k: int) -> Array:
    """Project each window on the first k components, and average the windows where they overlap."""
    components = pca.components[:k]  # orthonormal rows

    def project(block: Block) -> Piece:
        vectors = windows.gather(stack.filled, block)
        vectors = completed(vectors, stack.missing, windows, block, pca)  # only gaps change
        scores = (vectors - pca.mean) @ components.T
        rebuilt = scores @ components
        rebuilt += pca.mean
        return windows.scatter(rebuilt, block)

    pieces = ordered_map(project, windows.blocks())
    return windows.assemble(pieces, stack.pixels.dtype)
