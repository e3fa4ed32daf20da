"""What is known of an input's noise before its pixels are looked at."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from imgpca.arrays import Array
from imgpca.image.mosaic import Sensor, sensor_of
from imgpca.image.source import Source
from imgpca.io.exif import iso_of
from imgpca.noise.features import NO_HINTS, Hints


@dataclass(frozen=True)
class Known:
    kind: str | None = None  # as the user stated it
    sensor: Sensor | None = None  # of a raw file
    hints: Hints = NO_HINTS
    size: tuple[int, ...] = ()  # the input's frames, height and width
    slices: int = 1  # frames from one time to the next
    odds: float = 0.0  # the log odds that there is noise to remove, beyond those of any image
    is_scan: bool = False  # it has the axes of a NIfTI file, as MRI has

    @classmethod
    def of(cls, source: Source, kind: str | None = None) -> Self:
        spec = source.spec
        metadata = source.metadata
        coding = metadata.jpeg_coding
        jpeg_step = float(np.mean(coding.tables[0])) if coding and coding.tables else 0.0
        sensor = sensor_of(metadata, spec.nyxc[3])
        odds = math.inf if kind else 0.0
        hints = Hints(iso_of(metadata), jpeg_step)
        is_scan = spec.axes.startswith("XYZ")
        return cls(kind, sensor, hints, spec.nyxc[:3], spec.slices, odds, is_scan)

    @property
    def frames(self) -> int:
        return self.size[0] if self.size else 1

    def is_all(self, sample: Array) -> bool:
        """Whether NYXC pixels are the whole input."""
        return sample.shape[:3] == self.size


NOTHING_KNOWN = Known()
