"""Measure the noise of an input, as `denoise` does when it is not told."""

from typing import Any, NamedTuple

import numpy as np

from imgpca.denoising.running import as_scan, in_time_order
from imgpca.image.source import Source
from imgpca.image.stack import Stack
from imgpca.noise.choice import estimate_stack_noise
from imgpca.noise.known import Known
from imgpca.noise.model import NoiseModel
from imgpca.noise.repeats import find_partners
from imgpca.options import DenoiseOptions, EstimateOptions
from imgpca.pipeline.run import sample


class MeasuredNoise(NamedTuple):
    noise: NoiseModel
    sample: Stack
    known: Known

    def to_record(self) -> dict[str, Any]:
        partners = find_partners(self.sample.filled, self.known.slices)
        return {
            "noise": self.noise.kind,
            "sigma": self.noise.sigma,
            "noise_gains": self.noise.gains,
            "frames": self.known.frames,
            "repeats": bool(np.any(partners != np.arange(len(partners)))),
        }


def estimate_noise(source: Source, options: EstimateOptions) -> MeasuredNoise:
    """`measure_noise`, with a series of MRI volumes as bands, as `denoise` takes it."""
    scan = as_scan(source, DenoiseOptions(input=options.input))
    return measure_noise(scan, options.noise_kind)


def measure_noise(source: Source, kind: str | None = None) -> MeasuredNoise:
    seen = sample(in_time_order(source))
    known = Known.of(source, kind)
    return MeasuredNoise(estimate_stack_noise(seen, known), seen, known)
