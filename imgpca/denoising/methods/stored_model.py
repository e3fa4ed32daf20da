"""Denoising with a stored model, whose PCA was fitted to other images."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from imgpca.arrays import Array, to_dtype
from imgpca.denoising.methods.base import Method
from imgpca.denoising.methods.top_k import keep_top_k
from imgpca.denoising.nonlocal_pca.schedules import Kept
from imgpca.image.stack import Stack
from imgpca.image.windows import Block, Piece, Windows
from imgpca.models.fitting import Spectrum, completed, describe
from imgpca.models.model import Model
from imgpca.noise.choice import estimate_stack_noise
from imgpca.noise.model import UNCLIPPED, NoiseModel, grows, variance_at
from imgpca.noise.stabilisation import restore, stabilise
from imgpca.pca.rank import shrinkage_gains
from imgpca.pipeline.grid import GridChunk
from imgpca.runtime.threads import ordered_map

CAPPING_FRAMES = 64
MISFIT_DEVIATIONS = 4  # of the energy of pure noise
CLEARLY_LOWER = 0.95


@dataclass(frozen=True, eq=False, kw_only=True)
class StoredModel(Method):
    """The noise decides how much of each of the model's components stays."""

    stabilises: ClassVar[bool] = False
    merges_gray_copies: ClassVar[bool] = False

    model: Model

    def windows(self, shape: tuple[int, ...]) -> Windows:
        return Windows.for_mode(self.mode, shape, self.model.sample_shape[0], overlap=True)

    def with_estimated_noise(self, sample: Stack) -> Self:
        has_whole_frames = sample.pixels.shape[1:] == self.shape[1:] and sample.missing is None
        if self.mode != "image" or not has_whole_frames:
            return super().with_estimated_noise(sample)
        # The estimate need not be cautious, since the model tells detail from noise.
        ceiling = estimate_stack_noise(sample, replace(self.known, odds=math.inf))
        return replace(self, noise=_capped_by_model(ceiling, sample, self.model))

    def apply(self, chunk: GridChunk, stack: Stack, noise: NoiseModel) -> tuple[Array, Kept | None]:
        windows = self.windows(stack.pixels.shape)
        pixels, k = _shrink_by_model(stack, windows, self.model, noise, self.options.strength)
        return pixels, Kept(k, self.model.k)

    def spectrum(self, kept: Sequence[Kept]) -> Spectrum | None:
        if not kept:
            return None
        return describe(self.model.decomposition, int(kept[0].k), self.windows(self.shape))


@dataclass(frozen=True, eq=False, kw_only=True)
class StoredTopK(StoredModel):
    """The model's top k components, as they are. The noise is for the report, and for spikes."""

    follows_noise: ClassVar[bool] = False

    k: int

    def apply(self, chunk: GridChunk, stack: Stack, noise: NoiseModel) -> tuple[Array, None]:
        windows = self.windows(stack.pixels.shape)
        return keep_top_k(stack, windows, self.model.decomposition, self.k), None

    def spectrum(self, kept: Sequence[Kept]) -> Spectrum:
        return describe(self.model.decomposition, self.k, self.windows(self.shape))

    def settings(self) -> list[str]:
        return [f"k {self.k}"]


def _shrink_by_model(
    stack: Stack, windows: Windows, model: Model, noise: NoiseModel, strength: float
) -> tuple[Array, int]:
    """The pixels with a Wiener gain on each of the model's components, and how many are strong.

    New images stray further from a model than its own did. So of what lies outside the components
    that stand above the noise, each sample keeps at least as much as is too strong to be noise
    (the rule of James and Stein, 1961), and an image unlike the fitted ones survives.
    """
    pca = model.decomposition
    signal = np.trim_zeros(pca.variances * shrinkage_gains(pca, model.sigma), "b")
    basis = pca.components[: len(signal)]

    # The noise is taken for a sample that is as bright as the model's mean.
    mean_pixels = pca.mean.reshape(-1, windows.shape[3])
    noise_variances = variance_at(noise, mean_pixels).ravel() * strength**2
    noise_along = np.einsum("kf,kf,f->k", basis, basis, noise_variances)
    gains = signal / (signal + noise_along)
    is_strong = gains >= 0.5
    strong_count = int(is_strong.sum())

    other_directions = max(windows.n_features - strong_count, 1)
    noise_outside = max(noise_variances.sum() - noise_along @ is_strong, 0)
    most_noise = noise_outside * (1 + MISFIT_DEVIATIONS * (2 / other_directions) ** 0.5)

    def denoise_block(block: Block) -> Piece:
        samples = windows.gather(stack.filled, block)
        centred = completed(samples, stack.missing, windows, block, pca) - pca.mean
        scores = centred @ basis.T
        outside = np.einsum("sf,sf->s", centred, centred) - scores**2 @ is_strong
        noise_share = np.ones_like(outside)
        np.divide(noise_outside, outside, out=noise_share, where=outside > most_noise)
        least_gain = 1 - noise_share[:, None]
        scores *= np.maximum(gains - least_gain, 0)
        return windows.scatter(pca.mean + least_gain * centred + scores @ basis, block)

    pieces = ordered_map(denoise_block, windows.blocks())
    if noise.clip == UNCLIPPED or grows(noise):
        return windows.assemble(pieces, stack.pixels.dtype), strong_count
    # The inverse transform undoes the bias that clipped noise leaves in a mean.
    pixels = windows.assemble(pieces, np.float64)
    unclipped = restore(stabilise(pixels, noise), noise)
    return to_dtype(unclipped, stack.pixels.dtype), strong_count


def _capped_by_model(noise: NoiseModel, stack: Stack, model: Model) -> NoiseModel:
    """In one small image, detail passes for noise; but noise also fills the weakest directions."""
    pca = model.decomposition
    n_features = len(pca.mean)
    basis = pca.components[: n_features * 2 // 3]
    frames = stack.filled[:CAPPING_FRAMES]
    centred = frames.reshape(len(frames), -1) - pca.mean
    outside = centred - centred @ basis.T @ basis
    ceiling = float(np.sqrt((outside**2).sum(axis=1).mean() / (n_features - len(basis))))
    if noise.clip != UNCLIPPED:
        ceiling *= 2**0.5  # at a bound, half of the noise's energy was cut off
    if ceiling < CLEARLY_LOWER * noise.sigma:
        return noise.scaled(ceiling / noise.sigma)
    return noise
