"""The textbook coder: quantise the mean, basis and scores of one PCA."""

import math
from dataclasses import replace

import numpy as np

from imgpca.arrays import Array
from imgpca.codec.encoder_input import EncoderInput
from imgpca.codec.format.container import MODEL, TOP_K, Chunk, Part, float64, sized, varint
from imgpca.codec.lossless.planes import encode_planes
from imgpca.codec.rate import Attempt, Guess
from imgpca.codec.top_k.basis import LARGEST_VALUE, RoundedPCA, round_pca, singular_values
from imgpca.codec.top_k.decoder import Factors, basis_of, model_planes, score_planes
from imgpca.image.windows import Block, Windows
from imgpca.models.fitting import completed, describe, rebuild
from imgpca.models.model import Model, model_windows
from imgpca.options import CompressOptions
from imgpca.pca.decomposition import Decomposition
from imgpca.pca.rank import asked_k
from imgpca.runtime.threads import ordered_map

# Rounding a little towards zero saves more bits than it adds error.
ROUNDING = 0.38


class TopKCoder:
    """Windows -> scores along `k` components -> integers -> bytes.

    Without a `k`, the step decides how many components are worth their bytes.
    """

    def __init__(
        self,
        source: EncoderInput,
        mode: str,
        windows: Windows,
        fit: Decomposition,
        k: int | None,
    ) -> None:
        self.source = source
        self.mode = mode
        self.windows = windows
        self.fit = fit
        self.k = k
        # The mean is that of a model or of the whole input, so it may lie far from these values.
        spread = max(source.highest, fit.mean.max()) - min(source.lowest, fit.mean.min())
        spread = max(float(spread), source.spread)
        # No score is longer than the diagonal of the cube that holds all windows.
        self.coarsest = 4 * spread * math.sqrt(windows.n_features)
        self.finest = max(self.coarsest / LARGEST_VALUE, 0.01 * source.resolution)

    def unquantised_error(self) -> float:
        """The mean squared error of the components alone, which no step can better."""
        source = self.source
        k = len(self.fit.components) if self.k is None else self.k
        pixels = source.pixels
        missing = source.stack.missing
        rebuilt = rebuild(pixels, missing, self.windows, self.fit, np.ones(k), pixels.dtype)
        return source.total([source.loss_of(rebuilt)])

    def guess_for_error(self, error: float) -> Guess:
        step = math.sqrt(12 * error)  # rounding leaves an error of step ** 2 / 12
        if self.k is not None:  # the dropped components make most of the error
            step *= 0.3
        return Guess(step or 0.2)

    def guess_for_size(self, size: float) -> Guess:
        return Guess(self.source.spread / 16)

    def attempt(self, step: float) -> Attempt:
        k = self._worthwhile_components(step) if self.k is None else self.k
        return self._attempt_of(self._quantise(step, k))

    def _attempt_of(self, factors: Factors) -> Attempt:
        source = self.source

        def measure() -> float:
            decoded = factors.to_pixels(source.pixels.dtype)
            return source.total([source.loss_of(decoded)])

        spectrum = describe(self.fit, factors.basis.k, self.windows)
        return Attempt(self.mode, spectrum, measure, lambda: [self._write(factors)])

    def _worthwhile_components(self, step: float) -> int:
        """How many components gain more than their scores and vector cost at this step."""
        edge = math.sqrt(self.fit.n_samples) / 3 + math.sqrt(self.windows.n_features)
        return int((singular_values(self.fit) > 0.45 * step * edge).sum())

    def _round(self, step: float, k: int) -> RoundedPCA:
        return round_pca(self.fit, k, self.windows.sample_shape, self.source.middle, step, step)

    def _quantise(self, step: float, k: int) -> Factors:
        source = self.source
        windows = self.windows
        rounded = self._round(step, k)

        def score_block(block: Block) -> Array:
            samples = windows.gather(source.pixels, block)
            samples = completed(samples, source.stack.missing, windows, block, self.fit)
            exact = rounded.scores_of(samples)
            integers: Array = np.trunc(exact + np.copysign(ROUNDING, exact))
            return integers.clip(-LARGEST_VALUE, LARGEST_VALUE)

        scores = np.empty((k, windows.n_samples), np.int32)
        blocks = windows.blocks()
        block_scores = ordered_map(score_block, blocks)
        for block, quantised in zip(blocks, block_scores, strict=True):
            scores[:, block.samples] = quantised
        return Factors(windows, rounded.basis, scores)

    def _write(self, factors: Factors) -> Part:
        windows = factors.windows
        k = factors.basis.k
        scores = encode_planes(factors.scores.reshape(score_planes(windows, k)))
        start = varint(windows.shape[0], k, *windows.size)
        return Part(Chunk(TOP_K, start + factors.basis.to_bytes() + sized(scores)))


class ModelCoder(TopKCoder):
    """Along a stored model's components, so that the file holds only the scores."""

    def __init__(self, source: EncoderInput, model: Model, options: CompressOptions) -> None:
        self.model = model
        fit = model.decomposition
        windows = model_windows(model, source.pixels.shape)
        k = asked_k(fit, options.k, options.keep_variance)
        super().__init__(source, model.mode, windows, fit, k)

    def attempt(self, step: float) -> Attempt:
        factors = self._quantise(step, self.k or self.model.k)
        last_used = int(np.flatnonzero(factors.scores.any(axis=1)).max(initial=-1))
        k = self.k or last_used + 1
        basis = basis_of(self.model, k, self.source.middle, step)
        attempt = self._attempt_of(replace(factors, basis=basis, scores=factors.scores[:k]))
        if attempt.spectrum is not None:  # the mean and the basis are not in the file
            numbers = max(k, 1) * self.windows.n_samples
            ratio = math.prod(self.windows.shape) / numbers
            attempt.spectrum = replace(attempt.spectrum, value_ratio=ratio)
        return attempt

    def _round(self, step: float, k: int) -> RoundedPCA:
        basis = basis_of(self.model, k, self.source.middle, step)
        return RoundedPCA(basis, self.fit.mean, self.fit.components[:k] / step)

    def _write(self, factors: Factors) -> Part:
        windows = factors.windows
        basis = factors.basis
        scores = encode_planes(factors.scores.reshape(model_planes(windows, basis.k)))
        start = varint(windows.shape[0], basis.k) + bytes.fromhex(self.model.id)
        return Part(Chunk(MODEL, start + float64(basis.offset, basis.step) + sized(scores)))
