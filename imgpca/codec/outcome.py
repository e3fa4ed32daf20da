"""What became of a section, and what its user should know of that."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from imgpca.arrays import Floats
from imgpca.codec.format.index import Draft
from imgpca.codec.section import Section
from imgpca.codec.targets import HALF_THE_NOISE, Target
from imgpca.codec.under_noise.gauge import NoiseGauge
from imgpca.codec.under_noise.tolerance import noise_of, noise_sample
from imgpca.image.source import Source
from imgpca.models.fitting import Spectrum
from imgpca.noise.known import Known
from imgpca.notes import Note
from imgpca.pipeline.metrics import Comparison

LARGE_SHIFT = 0.01  # of the signal
LARGE_NOISE_ERROR = 1.0
SHIFTED = Note(
    "mean-shifted", "the mean brightness changed by over 1%; {} avoids that", HALF_THE_NOISE
)
OVER_NOISE = Note(
    "error-over-noise",
    "the error is larger than the noise, so faint signal may be lost; {} avoids that",
    HALF_THE_NOISE,
)
LOSSY_RAW = Note(
    "lossy-raw",
    "the raw values have changed, and clipped highlights may no longer be at white; with no "
    "options a raw file is stored exactly",
)


@dataclass(frozen=True, eq=False)
class Compressed:
    """The figures of one compressed section. Its `size` is that of a file of it alone.

    `remarks` are the notes that need no noise estimate. With `minds_noise`, an error larger than
    the noise gets a note too.
    """

    size: int
    mode: str
    spectrum: Spectrum | None
    quality: Comparison
    mean_shift: float
    gauge: NoiseGauge | None
    decoded: Source | None
    remarks: Sequence[Note]
    minds_noise: bool
    has_codes: bool = False

    @property
    def is_lossy(self) -> bool:
        return bool(self.quality.max_error)

    def components(self) -> dict[str, Any]:
        """The mode and the fields of the spectrum, as reports have them."""
        if self.spectrum:
            return {"mode": self.mode, **vars(self.spectrum)}
        unknown = dict.fromkeys(("k", "n_components", "variance_kept", "value_ratio"))
        return {"mode": self.mode, **unknown, "variances": np.zeros(0)}

    def notes(self) -> list[Note]:
        notes = list(self.remarks)
        if self.gauge is None:
            return notes
        if self.mean_shift and abs(self.mean_shift) > LARGE_SHIFT * self.gauge.signal():
            notes.append(SHIFTED)
        if self.minds_noise and self.gauge.at_usual_level > LARGE_NOISE_ERROR:
            notes.append(OVER_NOISE)
        return notes

    def without_gauge(self) -> "Compressed":
        """With the same notes, and without the megabytes of values that they come from."""
        return replace(self, remarks=self.notes(), gauge=None)


def gauge_of(section: Section, target: Target, picks: Floats, is_lossy: bool) -> NoiseGauge:
    """The picked errors beside the best noise model at hand, or a sample to estimate one from."""
    source = section.source
    if not is_lossy:
        return NoiseGauge(picks, None)
    if section.noise:
        return NoiseGauge(picks, section.noise, is_estimate=False)
    is_stated = target.options.states_noise
    if target.noise or is_stated or _is_raw(source):  # a sample knows nothing of mosaics
        noise = target.noise or noise_of(source, target.options)
        return NoiseGauge(picks, noise, is_estimate=not is_stated)
    stack = noise_sample(source)
    copy = replace(stack, pixels=stack.pixels.copy())  # the caller may change the array
    return NoiseGauge(picks, copy, known=Known.of(source))


def minds_noise(section: Section, target: Target) -> bool:
    """Not in a picture, nor where the error was asked for in sigmas."""
    return not (target.keeps_noise or target.options.tune == "perceptual" or section.is_picture)


def standing_remarks(section: Section, target: Target, is_lossy: bool) -> list[Note]:
    """What is said of the target and of raw values, in whatever format they are stored."""
    if is_lossy and _is_raw(section.source):
        return [*target.notes, LOSSY_RAW]
    return target.notes


def _is_raw(source: Source) -> bool:
    return source.metadata.format == "DNG"


class Written(NamedTuple):
    """What the file needs of a section, and the section's figures."""

    draft: Draft
    result: Compressed
