"""What became of a section, and what its user should know of that."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from imgpca.arrays import Floats
from imgpca.codec.tolerance import error_over_noise, noise_in
from imgpca.image.source import Source
from imgpca.image.stack import Stack
from imgpca.models.fitting import Spectrum
from imgpca.noise.model import NoiseModel
from imgpca.pipeline.metrics import Comparison
from imgpca.runtime.caching import cached_property

LARGE_SHIFT = 0.01  # of the signal
LARGE_NOISE_ERROR = 1.0
REMEDY = "--noise-error 0.5 (noise_error in Python) avoids that"
SHIFTED = f"the mean has moved by over 1% (see mean_shift); {REMEDY}"
OVER_NOISE = f"the error is larger than the noise, so faint signal may be lost; {REMEDY}"


@dataclass(frozen=True, eq=False)
class NoiseGauge:
    """Errors from all over an image, with its noise or else a sample to estimate that from.

    For a photo the estimate would take as long as the coding, so it waits until it is asked for.
    """

    picks: Floats
    noise: NoiseModel | Stack | None  # None if nothing was lost
    is_whole: bool = False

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
