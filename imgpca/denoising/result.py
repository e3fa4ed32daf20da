"""What every denoiser takes and returns."""

from dataclasses import dataclass
from typing import NamedTuple

from imgpca.arrays import Array
from imgpca.denoising.nonlocal_pca.schedules import SCHEDULES, Kept, Pass
from imgpca.models.fitting import Spectrum
from imgpca.noise.model import NoiseModel


@dataclass(frozen=True)
class Tuning:
    effort: str = "normal"
    strength: float = 1.0
    workers: int | None = None
    origin: tuple[int, int] = (0, 0)  # of a piece in its image, so that pieces choose alike

    def passes(self, channels: int) -> tuple[Pass, ...]:
        schedule = SCHEDULES[self.effort]
        return schedule.colour if channels == 3 else schedule.gray


class Denoised(NamedTuple):
    """NYXC pixels in the input's dtype.

    `components` is the spectrum of the one PCA, or the mean over many, or None if none was made.
    """

    pixels: Array
    noise: NoiseModel
    components: Spectrum | Kept | None
