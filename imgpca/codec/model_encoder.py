"""Quantise an image's scores along the components of a stored model."""

import math
from dataclasses import replace

import numpy as np

from imgpca.codec.container import Chunk, float64, sized, varint
from imgpca.codec.lossless.planes import encode_planes
from imgpca.codec.model_decoder import basis_of, model_planes
from imgpca.codec.original import Original
from imgpca.codec.parts import MODEL, Part
from imgpca.codec.quantising import RoundedPCA
from imgpca.codec.rate import Attempt
from imgpca.codec.top_k.top_k_decoder import Factors
from imgpca.codec.top_k.top_k_encoder import TopKCoder
from imgpca.models.model import Model, model_windows
from imgpca.options import CompressOptions
from imgpca.pca.rank import asked_k


class ModelCoder(TopKCoder):
    def __init__(self, source: Original, model: Model, options: CompressOptions) -> None:
        self.model, fit = model, model.decomposition
        windows = model_windows(model, source.pixels.shape)
        spread = max(source.highest, fit.mean.max()) - min(source.lowest, fit.mean.min())
        k = asked_k(fit, options.k, options.keep_variance)
        super().__init__(source, model.mode, windows, fit, k, float(spread) or source.spread)

    def attempt(self, step: float) -> Attempt:
        factors = self._quantise(step, self.k or self.model.k)
        k = self.k or int(np.flatnonzero(factors.scores.any(axis=1)).max(initial=-1)) + 1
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
        windows, basis = factors.windows, factors.basis
        scores = encode_planes(factors.scores.reshape(model_planes(windows, basis.k)))
        start = varint(windows.shape[0], basis.k) + bytes.fromhex(self.model.id)
        return Part(Chunk(MODEL, start + float64(basis.offset, basis.step) + sized(scores)))
