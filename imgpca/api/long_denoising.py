"""Denoise a stack too long to hold, and report on the whole of it."""

import math
from collections.abc import Iterator
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np

from imgpca.api.denoising import DenoiseReport, component_fields, with_noise
from imgpca.api.pooled import Components, Errors, Peak, Variance, with_stored_model
from imgpca.arrays import to_dtype
from imgpca.denoising.reels import run_denoiser
from imgpca.image.reel import Reel
from imgpca.image.stack import Stack
from imgpca.models.fitting import Spectrum
from imgpca.options import DenoiseOptions
from imgpca.runtime.progress import portion, share_left


class DenoisedRun(NamedTuple):
    noisy: Stack
    result: Stack
    clean: Stack | None


class LongDenoising:
    """Go through `runs`, and then ask for the `report`, which holds no pixels."""

    def __init__(self, reel: Reel, cleans: Reel | None, options: DenoiseOptions) -> None:
        self._reel, self._cleans, self._options = reel, cleans, options
        sample, reference = reel.sample(), reel if options.add_noise is not None else cleans
        self._peak = Peak(options.peak, reference.read([0]) if reference else sample)
        self._has_reference = reference is not None
        if reference and not self._peak.is_fixed:
            for run in reference.runs():
                self._peak.add(run)
        sample = self._noisy(sample, np.random.default_rng(options.seed))
        self._denoise = run_denoiser(
            reel, lambda: (two[1] for two in self._pairs()), sample, options
        )
        self._removed, self._before, self._after = Errors(), Errors(), Errors(self._peak.value)
        self._components, self._variances = Components(), (Variance(), Variance())
        self._method: dict[str, Any] = {}
        self._frames, self._has_spectrum = 0, False

    @property
    def peak(self) -> float:
        """With a reference, it is known from the start."""
        return self._peak.value

    def _noisy(self, run: Stack, rng: np.random.Generator) -> Stack:
        sigma = self._options.add_noise
        return run if sigma is None else with_noise(run, sigma, rng)

    def _pairs(self) -> Iterator[tuple[Stack, Stack]]:
        """Each run as it is given and as it is denoised, with the same noise in every pass."""
        rng = np.random.default_rng(self._options.seed)
        return ((run, self._noisy(run, rng)) for run in self._reel.runs())

    def runs(self) -> Iterator[DenoisedRun]:
        share = share_left() / len(self._reel.spans())
        cleans = self._cleans.runs() if self._cleans else repeat(None)
        for (given, noisy), clean in zip(self._pairs(), cleans, strict=False):
            with portion(share):
                run = self._do(given, noisy, clean if noisy is given else given)
            yield run

    def _do(self, given: Stack, noisy: Stack, clean: Stack | None) -> DenoisedRun:
        mode, denoised = self._denoise(noisy)
        self._method = self._method or {"mode": mode, "noise": denoised.noise}
        self._has_spectrum |= isinstance(denoised.components, Spectrum)
        self._components.add(component_fields(denoised, noisy), len(given.pixels))
        self._frames += len(given.pixels)
        for pooled, pixels in zip(self._variances, (noisy.pixels, denoised.pixels), strict=True):
            pooled.add(Stack(pixels), noisy.missing)
        result = given.with_pixels(to_dtype(denoised.pixels, given.pixels.dtype))
        self._removed.add(noisy, result)
        if clean is None:
            self._peak.add(given)
        else:
            self._before.add(clean, noisy)
            self._after.add(clean, result)
        return DenoisedRun(noisy, result, clean)

    def report(self) -> DenoiseReport:
        fields = self._components.fields()
        with_stored_model(fields, self._options.model, (self._frames, *self._reel.shape[1:]))
        if not self._has_spectrum:
            before, after = (pooled.scatter for pooled in self._variances)
            fields["variance_kept"] = after / before if before else 1.0
        if self._has_reference:
            fields |= self._after.fields(self.peak)
            fields["input_psnr"] = self._before.fields(self.peak)["psnr"]
        return DenoiseReport(
            image=None,
            noisy=np.zeros(0),
            sigma=self._method["noise"].sigma,
            removed_rms=math.sqrt(self._removed.mse),
            peak=self.peak,
            **self._method,
            **fields,
        )
