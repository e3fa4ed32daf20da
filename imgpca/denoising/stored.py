"""Denoising with a stored model, whose PCA was fitted to other images."""

import numpy as np

from imgpca.arrays import Array, Floats, to_dtype
from imgpca.image.stack import Stack
from imgpca.image.windows import Block, Piece, Windows
from imgpca.models.fitting import completed
from imgpca.models.model import Model
from imgpca.noise.model import UNCLIPPED, NoiseModel, grows, variance_at
from imgpca.noise.stabilisation import restore, stabilise
from imgpca.pca.rank import shrinkage_gains
from imgpca.runtime.threads import ordered_map

CAPPING_FRAMES = 64
MISFIT_DEVIATIONS = 4  # of the energy of pure noise
CLEARLY_LOWER = 0.95


def shrink_by_model(
    stack: Stack, windows: Windows, model: Model, noise: NoiseModel, strength: float
) -> tuple[Array, int]:
    """The pixels with a Wiener gain on each of the model's components, and how many are strong.

    New images stray further from a model than its own did. So of what lies outside the components
    that stand above the noise, each sample keeps at least as much as is too strong to be noise
    (the James-Stein rule), and an image unlike the fitted ones survives.
    """
    fit = model.decomposition
    signal = np.trim_zeros(fit.variances * shrinkage_gains(fit, model.sigma), "b")
    basis = fit.components[: len(signal)]
    variances = _noise_variances(fit.mean, windows.shape[3], noise) * strength**2
    along = np.einsum("kf,kf,f->k", basis, basis, variances)
    gains = signal / (signal + along)
    strong = gains >= 0.5
    spare = windows.n_features - int(strong.sum())
    outside = max(variances.sum() - along @ strong, 0)
    most_noise = outside * (1 + MISFIT_DEVIATIONS * (2 / max(spare, 1)) ** 0.5)

    def denoise_block(block: Block) -> Piece:
        samples = completed(windows.gather(stack.filled, block), stack.missing, windows, block, fit)
        samples = samples - fit.mean
        scores = samples @ basis.T
        rest = np.einsum("sf,sf->s", samples, samples) - scores**2 @ strong
        noise_share = np.divide(outside, rest, out=np.ones_like(rest), where=rest > most_noise)
        kept = 1 - noise_share[:, None]
        scores *= np.maximum(gains - kept, 0)
        return windows.scatter(fit.mean + kept * samples + scores @ basis, block)

    pieces = ordered_map(denoise_block, windows.blocks())
    if noise.clip == UNCLIPPED or grows(noise):
        return windows.assemble(pieces, stack.pixels.dtype), int(strong.sum())
    unclipped = restore(stabilise(windows.assemble(pieces, np.float64), noise), noise)
    return to_dtype(unclipped, stack.pixels.dtype), int(strong.sum())


def capped_by_model(noise: NoiseModel, stack: Stack, model: Model) -> NoiseModel:
    """In one small image, detail passes for noise; but noise also fills the weakest directions."""
    fit, samples = model.decomposition, stack.filled[:CAPPING_FRAMES]
    basis = fit.components[: len(fit.mean) * 2 // 3]
    samples = samples.reshape(len(samples), -1) - fit.mean
    rest = samples - samples @ basis.T @ basis
    ceiling = float(np.sqrt((rest**2).sum(axis=1).mean() / (len(fit.mean) - len(basis))))
    if noise.clip != UNCLIPPED:
        ceiling *= 2**0.5  # at a bound, half of the noise's energy was cut off
    return noise.scaled(ceiling / noise.sigma) if ceiling < CLEARLY_LOWER * noise.sigma else noise


def _noise_variances(mean: Floats, channels: int, noise: NoiseModel) -> Floats:
    """The noise in each value of a sample that is as bright as the model's mean."""
    return variance_at(noise, mean.reshape(-1, channels)).ravel()
