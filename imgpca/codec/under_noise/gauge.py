"""An error in sigmas of the noise, measured in small windows from all over an image."""

import math
from dataclasses import dataclass

import numpy as np

from imgpca.arrays import Floats
from imgpca.codec.local_errors import BY_ROUGHNESS
from imgpca.codec.under_noise.tolerance import ROUNDING_VARIANCE, noise_in
from imgpca.image.stack import Stack
from imgpca.noise.known import NOTHING_KNOWN, Known
from imgpca.noise.model import NoiseModel
from imgpca.noise.roughness import level_range, noisy_variance, roughness, roughness_of_noise
from imgpca.runtime.caching import cached_property

PICKED_VALUES = 2**16
WINDOW = 10  # pixels along each side
MIN_WINDOWS = 16
MAX_LEVEL_SPREAD = 2  # of an uneven noise, up to which its usual level stands for all


def pick_errors(before: Stack, after: Stack, share: float = 1.0) -> Floats:
    """Some windows' values, and their errors. Both are NaN in gaps and past the frame's edge.

    The stack is this `share` of the whole image.
    """
    frames, height, width, channels = before.pixels.shape
    count = math.ceil(share * max(PICKED_VALUES / (WINDOW**2 * channels), MIN_WINDOWS))
    grid = frames, -(-height // WINDOW), -(-width // WINDOW)
    total = math.prod(grid)
    numbers = np.random.default_rng(0).choice(total, min(count, total), replace=False)
    frame, row, column = (place[:, None, None] for place in np.unravel_index(numbers, grid))
    ys = row * WINDOW + np.arange(WINDOW)[:, None]
    xs = column * WINDOW + np.arange(WINDOW)
    places = frame, np.minimum(ys, height - 1), np.minimum(xs, width - 1)

    with np.errstate(invalid="ignore", over="ignore"):
        values = before.pixels[places].astype(float)
        picks = np.array([values, after.pixels[places] - values])
    picks[:, (ys >= height) | (xs >= width)] = np.nan
    if before.missing is not None:
        picks[:, before.missing[places]] = np.nan
    return picks


@dataclass(frozen=True, eq=False)
class NoiseGauge:
    """The `picks` of an image, with its noise or else a sample to estimate that from.

    For a photo the estimate would take as long as the coding, so it waits until it is asked for.
    """

    picks: Floats
    noise: NoiseModel | Stack | None  # None if nothing was lost
    is_estimate: bool = True
    known: Known = NOTHING_KNOWN

    @cached_property
    def _model(self) -> NoiseModel | None:
        if isinstance(self.noise, Stack):
            return noise_in(self.noise, self.known)
        return self.noise

    @property
    def noise_error(self) -> float | None:
        """None where there is no noise, or its level varies too much for the figure to be true."""
        if self._model is None:
            return 0.0
        lowest, highest = level_range(self._model)
        if not self._model.sigma or highest > MAX_LEVEL_SPREAD * lowest:
            return None
        return self.at_usual_level if math.isfinite(self.at_usual_level) else None

    @cached_property
    def at_usual_level(self) -> float:
        """The RMS of the errors, each over the sigma at its value. Infinite for one without any."""
        if self._model is None or not self._model.sigma:
            return 0.0
        values, errors = self.picks
        valid = ~np.isnan(values)
        variances = noisy_variance(self._model, values)
        if self.is_estimate:
            variances = self._limited_by_roughness(variances, self._model)
        with np.errstate(divide="ignore", over="ignore"):
            has_error = valid & (errors != 0)
            total = np.sum(errors[has_error] ** 2 / variances[has_error])
        return math.sqrt(total / max(valid.sum(), 1))

    def signal(self) -> float:
        """The mean above the lowest value; for data around zero, the mean magnitude."""
        values = self.picks[0][~np.isnan(self.picks[0])]
        if not values.size:
            return 0
        return float(min(values.mean() - values.min(), np.abs(values).mean()))

    def _limited_by_roughness(self, variances: Floats, noise: NoiseModel) -> Floats:
        """The variances, but in a window that is too smooth to hold them, its roughness."""
        values = self.picks[0]
        valid = ~np.isnan(values)
        with np.errstate(over="ignore", invalid="ignore"):
            squares, is_known = roughness(values, valid)
            counts = is_known.sum(axis=(1, 2), keepdims=True)
            squares = squares / roughness_of_noise(noise)
            rough = squares.sum(axis=(1, 2), keepdims=True, where=is_known) / counts
            expected = variances.sum(axis=(1, 2), keepdims=True, where=is_known) / counts
        if (values[valid] % 1 == 0).all():  # whole numbers hold at least their rounding
            rough = np.maximum(rough, ROUNDING_VARIANCE)
        is_too_smooth = expected > BY_ROUGHNESS.limit(counts) ** 2 * rough
        return np.where(is_too_smooth, rough, variances)
