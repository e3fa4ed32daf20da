"""The figures of a long stack, added up from its runs."""

import math
from typing import Any

import numpy as np

from imgpca.api.comparison import either_missing
from imgpca.arrays import Mask
from imgpca.image.stack import Stack, require_same_shape
from imgpca.metrics import largest_error, mean_squared_error, psnr_of, similarity_sums, variance
from imgpca.models.fitting import describe
from imgpca.models.model import Model, model_windows


def valid_count(stack: Stack, missing: Mask | None) -> int:
    return stack.pixels.size - (0 if missing is None else int(np.count_nonzero(missing)))


class Mean:
    def __init__(self) -> None:
        self.total, self.weight = 0.0, 0.0

    def add(self, value: float | None, weight: float) -> None:
        if value is not None:
            self.total, self.weight = self.total + value * weight, self.weight + weight

    @property
    def value(self) -> float | None:
        return self.total / self.weight if self.weight else None


class Peak:
    """What `peak_of` gives for all the runs together."""

    def __init__(self, given: float | None, run: Stack) -> None:
        self._fixed = given or (255.0 if run.pixels.dtype == np.uint8 else None)
        self._largest = 0.0

    @property
    def is_fixed(self) -> bool:
        return self._fixed is not None

    def add(self, run: Stack) -> None:
        valid = True if run.missing is None else ~run.missing
        highest, lowest = (end(run.pixels, initial=0, where=valid) for end in (np.max, np.min))
        self._largest = max(self._largest, float(highest), -float(lowest))

    @property
    def value(self) -> float:
        return float(self._fixed or self._largest or 1)


class Variance:
    def __init__(self) -> None:
        self._count, self._mean, self.scatter = 0, 0.0, 0.0

    def add(self, run: Stack, missing: Mask | None) -> None:
        if count := valid_count(run, missing):
            valid = True if missing is None else ~missing
            gap = float(run.pixels.sum(where=valid, dtype=np.float64)) / count - self._mean
            share = count / (self._count + count)
            self.scatter += count * variance(run.pixels, missing) + gap**2 * self._count * share
            self._count, self._mean = self._count + count, self._mean + gap * share


class Errors:
    """What `compare` gives for all the runs together. Without a peak in advance, only the MSE."""

    def __init__(self, ssim_peak: float | None = None) -> None:
        self._ssim_peak, self._squares, self._similarity = ssim_peak, Mean(), Mean()
        self.largest = 0.0

    def add(self, reference: Stack, image: Stack) -> None:
        require_same_shape(reference, image)
        missing = either_missing(reference, image)
        error = mean_squared_error(reference.pixels, image.pixels, missing)
        self._squares.add(error, valid_count(image, missing))
        if self._ssim_peak is not None:
            self.largest = max(self.largest, largest_error(reference.pixels, image.pixels, missing))
            total, count = similarity_sums(reference.pixels, image.pixels, self._ssim_peak, missing)
            self._similarity.add(total / max(count, 1), count)

    @property
    def mse(self) -> float:
        return self._squares.value or 0.0

    @property
    def sum_of_squares(self) -> float:
        return self._squares.total

    def fields(self, peak: float) -> dict[str, Any]:
        ssim = self._similarity.value
        return {"psnr": psnr_of(self.mse, peak), "ssim": ssim, "rmse": math.sqrt(self.mse)}


class Components:
    """What the runs' own PCAs kept, on average."""

    def __init__(self) -> None:
        self._k, self._kept, self._numbers = Mean(), Mean(), Mean()
        self._first: dict[str, Any] = {"n_components": None, "variances": np.zeros(0)}
        self._ks: set[float] = set()

    def add(self, fields: dict[str, Any], frames: int) -> None:
        if fields["k"] is None:
            return
        self._first = self._first if self._ks else fields
        self._ks.add(fields["k"])
        self._k.add(fields["k"], frames)
        self._kept.add(fields["variance_kept"], frames)
        self._numbers.add(fields["value_ratio"] and 1 / fields["value_ratio"], frames)

    def fields(self) -> dict[str, Any]:
        return self._first | {
            "k": self._first["k"] if len(self._ks) == 1 else self._k.value,
            "variance_kept": self._kept.value,
            "value_ratio": self._numbers.value and 1 / self._numbers.value,
        }


def with_stored_model(fields: dict[str, Any], model: Model | None, shape: tuple[int, ...]) -> None:
    """A model's mean and basis count once, and not once for each run."""
    if model is not None and fields["k"] is not None:
        windows = model_windows(model, shape, overlap=False)
        fields["value_ratio"] = describe(
            model.decomposition, round(fields["k"]), windows
        ).value_ratio
