"""The options that need no stored model, checked once. Nothing heavy is imported."""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, fields
from numbers import Integral, Real
from typing import Any, ClassVar, Self

from imgpca.errors import OptionError
from imgpca.limits import MAX_PIXELS

MODES = ("auto", "patch", "rows", "image", "spectral", "adaptive")
EFFORTS = ("fast", "normal", "best")
FRAME_AXES = "NTZ"  # frames of which nothing is known, time, depth
MAX_PATCH_SIZE = 64


def checked_axes(axes: str) -> str:
    """The axes with Y and X for H and W.

    >>> checked_axes("NCHW")
    'NCYX'
    """
    letters = str(axes).replace("H", "Y").replace("W", "X")
    if len(set(letters)) < len(letters) or not {*"YX"} <= {*letters} <= {*FRAME_AXES, *"CYX"}:
        raise OptionError(
            f"axes={axes!r} is not on offer; give Y and X, and any of N, T, Z and C, each once "
            "and in the array's order"
        )
    return letters


@dataclass(frozen=True)
class SaveOptions:
    """How an image file is written."""

    strip_metadata: bool = False
    quality: int | None = None

    def __post_init__(self) -> None:
        if self.quality is not None and self.quality not in range(1, 101):
            raise OptionError(
                f"quality={self.quality!r} is out of range; give a whole number from 1 to 100"
            )


AS_IT_IS = SaveOptions()


@dataclass(frozen=True, kw_only=True)
class ImageOptions:
    """What an array is, and how it becomes vectors."""

    modes: ClassVar[tuple[str, ...]] = MODES

    mode: str = "auto"
    axes: str | None = None
    channel_axis: int | None = None
    dataset: str | None = None
    alpha: bool | None = None
    nodata: float | None = None
    patch_size: int = 8
    peak: float | None = None
    max_pixels: int = MAX_PIXELS
    workers: int | None = None

    @classmethod
    def of(cls, arguments: Mapping[str, Any], **changes: Any) -> Self:
        """The options among a function's arguments, which have the same names."""
        given = {**arguments, **changes}
        return cls(**{one.name: given[one.name] for one in fields(cls) if one.name in given})

    def __post_init__(self) -> None:
        self._check_choice("mode", self.modes)
        if self.axes is not None:
            object.__setattr__(self, "axes", checked_axes(self.axes))
        self._check_count("channel_axis", -6, 5)
        self._check_count("workers", 1)
        self._check_count("patch_size", 1, MAX_PATCH_SIZE)
        self._check_positive("peak")
        self._check_count("max_pixels", 1)
        if self.nodata is not None and not isinstance(self.nodata, Real):
            raise OptionError(f"nodata={self.nodata!r} is no number; give the missing value")
        self._check_at_most_one("axes", "channel_axis")

    def mode_for_axes(self, shape: tuple[int, ...]) -> str:
        """The mode that tells the axes of a bare array."""
        return self.mode

    def _check_choice(self, name: str, choices: Collection[str]) -> None:
        value = getattr(self, name)
        if value not in choices:
            raise OptionError(f"{name}={value!r} is not on offer; use one of {', '.join(choices)}")

    def _check_number(self, name: str, wanted: str, accepts: Callable[[float], bool]) -> None:
        value = getattr(self, name)
        if value is None:
            return
        is_number = isinstance(value, Real) and not isinstance(value, bool)
        if not (is_number and math.isfinite(value) and accepts(value)):
            raise OptionError(f"{name}={value!r} is out of range; give {wanted}")

    def _check_positive(self, name: str) -> None:
        self._check_number(name, "a number above 0", lambda value: value > 0)

    def _check_count(self, name: str, least: int, most: float = math.inf) -> None:
        span = f"from {least} " + ("up" if most == math.inf else f"to {most}")
        self._check_number(
            name,
            f"a whole number {span}",
            lambda value: isinstance(value, Integral) and least <= value <= most,
        )

    def _check_at_most_one(self, *names: str) -> None:
        given = [name for name in names if getattr(self, name) is not None]
        if len(given) > 1:
            raise OptionError(f"{' and '.join(given)} cannot be combined; give one of them")


@dataclass(frozen=True, kw_only=True)
class PCAOptions(ImageOptions):
    """How many components of one PCA to keep."""

    k: int | None = None
    keep_variance: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_count("k", 1)
        self._check_number(
            "keep_variance", "a share above 0 and up to 1, such as 0.95", lambda x: 0 < x <= 1
        )

    @property
    def top_k(self) -> bool:
        """Whether the plain reconstruction from the top components was asked for."""
        return self.k is not None or self.keep_variance is not None


@dataclass(frozen=True, kw_only=True)
class FitOptions(PCAOptions):
    """For `fit` and `analyze`."""

    modes: ClassVar[tuple[str, ...]] = tuple(mode for mode in MODES if mode != "adaptive")

    standardize: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_at_most_one("k", "keep_variance")
