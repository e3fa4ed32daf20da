"""What became of a section, measured against its noise, and what its user should know of that."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from imgpca import limits
from imgpca.arrays import Floats
from imgpca.codec.layout import Section
from imgpca.codec.targets import follows_noise
from imgpca.codec.tolerance import error_over_noise, noise_in
from imgpca.image.mosaic import sensor_of
from imgpca.image.source import Source
from imgpca.image.spec import Spec
from imgpca.image.stack import Stack
from imgpca.job_options import CompressOptions
from imgpca.models.fitting import Spectrum
from imgpca.noise.choice import given_noise
from imgpca.noise.model import NoiseModel
from imgpca.noise.sensor import blind_noise
from imgpca.pipeline.metrics import Comparison, magnitude, require_moderate
from imgpca.pipeline.run import sample
from imgpca.runtime.caching import cached_property

GAUGE_VALUES = 2**16
LARGE_SHIFT = 0.01  # of the signal
LARGE_NOISE_ERROR = 1.0
REMEDY = "--noise-error 0.5 (noise_error in Python) avoids that"
SHIFTED = f"the mean has moved by over 1% (see mean_shift); {REMEDY}"
OVER_NOISE = f"the error is larger than the noise, so faint signal may be lost; {REMEDY}"
LABELS = "the values are class codes, so they are stored exactly whatever the target"
LOSSY_RAW = (
    "the raw values have changed, and clipped highlights may no longer be at white; with no "
    "options a raw file is stored exactly"
)


@dataclass(frozen=True, eq=False)
class NoiseGauge:
    """Errors from all over an image, with its noise or else a sample to estimate that from.

    For a photo the estimate would take as long as the coding, so it waits until it is asked for.
    """

    picks: Floats
    noise: NoiseModel | Stack | None  # None if nothing was lost
    is_whole: bool = False

    @classmethod
    def of(cls, source: Source, picks: Floats, noise: NoiseModel | None, is_lossy: bool) -> Self:
        if noise or not is_lossy:
            return cls(picks, noise if is_lossy else None)
        stack = noise_sample(source)  # a copy, since the caller may change the array
        copy = replace(stack, pixels=stack.pixels.copy())
        return cls(picks, copy, stack.pixels.shape == source.spec.nyxc)

    @cached_property
    def noise_error(self) -> float | None:
        noise = self.noise
        if isinstance(noise, Stack):
            noise = noise_in(noise, self.is_whole)
        return 0.0 if noise is None else error_over_noise(self.picks, noise)

    def signal(self) -> float:
        """The mean above the lowest value; for data around zero, the mean magnitude."""
        values = self.picks[0][~np.isnan(self.picks[0])]
        return float(min(values.mean() - values.min(), np.abs(values).mean())) if values.size else 0


@dataclass(frozen=True, eq=False)
class Compressed:
    """Its `size` is that of a file of it alone. It `is_measured` data, and not a picture."""

    size: int
    mode: str
    spectrum: Spectrum | None
    quality: Comparison
    mean_shift: float
    gauge: NoiseGauge
    decoded: Source | None
    remarks: Sequence[str]
    is_measured: bool

    def components(self) -> dict[str, Any]:
        """The mode and the fields of the spectrum, as reports have them."""
        none = dict.fromkeys(("k", "n_components", "variance_kept", "value_ratio"))
        found = vars(self.spectrum) if self.spectrum else {**none, "variances": np.zeros(0)}
        return {"mode": self.mode, **found}

    def notes(self) -> list[str]:
        notes = list(self.remarks)
        if self.mean_shift and abs(self.mean_shift) > LARGE_SHIFT * self.gauge.signal():
            notes.append(SHIFTED)
        if self.is_measured and (self.gauge.noise_error or 0) > LARGE_NOISE_ERROR:
            notes.append(OVER_NOISE)
        return notes


def is_measured(spec: Spec, options: CompressOptions) -> bool:
    """Whether an error over the noise would be news: not in a picture, nor where it was asked."""
    is_picture = spec.dtype.itemsize == 1 and (spec.colour or spec.nyxc[::3] == (1, 1))
    return not (is_picture or options.noise_error or options.tune == "perceptual")


def is_lossy_raw(source: Source, options: CompressOptions) -> bool:
    return source.metadata.format == "DNG" and options.max_error != 0


def standing_remarks(section: Section, options: CompressOptions, is_lossy: bool) -> list[str]:
    """What is said of labels and of raw values, in whatever format they are stored."""
    remarks = {
        LABELS: section.has_labels,
        LOSSY_RAW: is_lossy and is_lossy_raw(section.source, options),
    }
    return [remark for remark, holds in remarks.items() if holds]


def noise_sample(source: Source) -> Stack:
    """Smaller than the denoiser's, since a few percent of the level matter less here."""
    return sample(source, limits.CHUNK_VALUES // 4)


def noise_of(source: Source, options: CompressOptions) -> NoiseModel | None:
    """None unless it is needed now: for the target, or as the gauge knows nothing of mosaics."""
    is_needed = follows_noise(source.spec.dtype, options) or is_lossy_raw(source, options)
    if not (is_needed or options.states_noise):
        return None
    stack = noise_sample(source)
    require_moderate(magnitude(stack))
    is_whole = stack.pixels.shape == source.spec.nyxc
    if given := given_noise(stack, options):
        return given
    sensor = sensor_of(source.metadata, source.spec.nyxc[3])
    return blind_noise(stack, is_whole, sensor) if sensor else noise_in(stack, is_whole)
