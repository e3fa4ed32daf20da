"""The options of each job, checked once. Nothing heavy is imported, so usage errors are quick."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass
from numbers import Integral, Real
from typing import TYPE_CHECKING, ClassVar

from imgpca.errors import OptionError
from imgpca.limits import MAX_PIXELS

if TYPE_CHECKING:
    from imgpca.models.model import Model
    from imgpca.noise.model import NoiseModel

MODES = ("auto", "patch", "rows", "image", "spectral", "adaptive")
EFFORTS = ("fast", "normal", "best")
AXES = ("YX", "YXC", "CYX", "NYX", "NYXC", "NCYX")
MAX_PATCH_SIZE = 64


@dataclass(frozen=True, kw_only=True)
class ImageOptions:
    """What an array is, and how it becomes vectors."""

    modes: ClassVar[tuple[str, ...]] = MODES

    mode: str = "auto"
    axes: str | None = None
    channel_axis: int | None = None
    alpha: bool | None = None
    nodata: float | None = None
    patch_size: int = 8
    peak: float | None = None
    max_pixels: int = MAX_PIXELS

    def __post_init__(self) -> None:
        self._check_choice("mode", self.modes)
        if self.axes is not None:
            self._check_choice("axes", AXES)
        self._check_count("channel_axis", -4, 3)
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
class JobOptions(ImageOptions):
    """What denoising and compression share."""

    k: int | None = None
    keep_variance: float | None = None
    model: "Model | None" = None
    workers: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_count("k", 1)
        self._check_number(
            "keep_variance", "a share above 0 and up to 1, such as 0.95", lambda x: 0 < x <= 1
        )
        self._check_count("workers", 1)
        if self.model is not None:
            self._check_model(self.model)

    def _check_model(self, model: "Model") -> None:
        from imgpca.pca.rank import asked_k

        if not hasattr(model, "decomposition"):
            raise OptionError(
                f"model={model!r:.60} is no model; pass a result of imgpca.fit or Model.load"
            )
        for name in ("mode", "patch_size"):
            given, own = getattr(self, name), getattr(model, name)
            if given not in (own, getattr(JobOptions, name)):
                raise OptionError(
                    f"{name}={given!r} is not the model's, which is {own}; leave it out"
                )
        asked_k(model.decomposition, self.k, self.keep_variance)

    def mode_for_axes(self, shape: tuple[int, ...]) -> str:
        """A model knows its channels, so it tells a stack from one image with several."""
        if self.model is None:
            return self.mode
        channels = self.model.sample_shape[2]
        if self.model.mode == "spectral" or channels > 4:
            return "spectral"
        return "image" if len(shape) == 4 or (channels == 1 and shape[-1] > 4) else "auto"

    @property
    def top_k(self) -> bool:
        """Whether the plain reconstruction from the top components was asked for."""
        return self.k is not None or self.keep_variance is not None

    @property
    def works_in_pieces(self) -> bool:
        """The textbook modes fit one PCA to the whole input, unless a model brings it."""
        return self.model is not None or not (self.top_k or self.mode in ("patch", "rows", "image"))


@dataclass(frozen=True, kw_only=True)
class FitOptions(JobOptions):
    modes: ClassVar[tuple[str, ...]] = tuple(mode for mode in MODES if mode != "adaptive")

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_at_most_one("k", "keep_variance")


@dataclass(frozen=True, kw_only=True)
class AnalyzeOptions(FitOptions):
    standardize: bool = False


@dataclass(frozen=True, kw_only=True)
class DenoiseOptions(JobOptions):
    sigma: float | None = None
    noise: "NoiseModel | None" = None
    strength: float = 1.0
    effort: str = "normal"
    add_noise: float | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_choice("effort", EFFORTS)
        self._check_number("strength", "a factor from 0 to 100", lambda value: 0 <= value <= 100)
        for name in ("sigma", "add_noise"):
            self._check_number(name, "a number from 0 up", lambda value: value >= 0)
        self._check_count("seed", 0)
        self._check_at_most_one("k", "keep_variance", "sigma", "noise")
        if self.top_k and (self.mode == "adaptive" or self.strength != 1):
            name = "mode" if self.mode == "adaptive" else "strength"
            raise OptionError(
                f"{name}={getattr(self, name)!r} lets the noise choose the components; leave it "
                "out, or leave out k and keep_variance"
            )
        if self.noise is not None and not hasattr(self.noise, "gains"):
            raise OptionError(
                f"noise={self.noise!r:.60} is no noise model; pass a result of estimate_noise, "
                "or a number as sigma"
            )


@dataclass(frozen=True, kw_only=True)
class CompressOptions(JobOptions):
    modes: ClassVar[tuple[str, ...]] = (*MODES, "pixel")

    psnr: float | None = None
    ratio: float | None = None
    max_bytes: int | None = None
    max_error: float | None = None
    effort: str = "normal"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_choice("effort", EFFORTS)
        self._check_number("psnr", "decibels above 0 and up to 300", lambda x: 0 < x <= 300)
        self._check_positive("ratio")
        self._check_count("max_bytes", 1)
        self._check_number("max_error", "a number from 0 up", lambda value: value >= 0)
        self._check_at_most_one("k", "keep_variance", "psnr", "ratio", "max_bytes", "max_error")
        if self.top_k and self.mode in ("adaptive", "pixel"):
            raise OptionError(
                f"mode={self.mode!r} has no single k; leave it out, or leave out k and "
                "keep_variance"
            )

    @property
    def has_target(self) -> bool:
        return {self.psnr, self.ratio, self.max_bytes, self.max_error} != {None}
