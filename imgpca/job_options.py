"""The options of the jobs that can take a stored model. Nothing heavy is imported."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from imgpca.errors import OptionError
from imgpca.options import EFFORTS, MODES, FitOptions, ImageOptions, PCAOptions

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

    from imgpca.models.model import Model
    from imgpca.noise.model import NoiseModel


DTYPES = ("float32", "float64", "uint8", "uint16", "uint32", "int8", "int16", "int32")


@dataclass(frozen=True, kw_only=True)
class JobOptions(PCAOptions):
    """What denoising and compression share."""

    model: "Model | None" = None

    def __post_init__(self) -> None:
        super().__post_init__()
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
        return self.mode if self.model is None else self.model._mode_for_axes(shape)


@dataclass(frozen=True, kw_only=True)
class DenoiseOptions(JobOptions):
    sigma: float | None = None
    noise: "NoiseModel | None" = None
    strength: float = 1.0
    effort: str = "normal"
    across_frames: bool = True
    despike: bool = False
    destripe: bool = False
    dtype: "DTypeLike | None" = None
    add_noise: float | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_choice("effort", EFFORTS)
        if self.dtype is not None:
            object.__setattr__(self, "dtype", _name_of_type(self.dtype))
            self._check_choice("dtype", DTYPES)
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


def _name_of_type(dtype: "DTypeLike") -> str:
    import numpy as np

    try:
        return np.dtype(dtype).name
    except (TypeError, ValueError, SyntaxError):
        return str(dtype)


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


@dataclass(frozen=True, kw_only=True)
class SweepOptions(ImageOptions):
    modes: ClassVar[tuple[str, ...]] = FitOptions.modes

    k: Sequence[int] | None = None
    add_noise: float | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_number("add_noise", "a number from 0 up", lambda value: value >= 0)
        self._check_count("seed", 0)
        if self.k is not None:
            counts = list(self.k) if isinstance(self.k, Iterable) else [self.k]
            for count in counts or [0]:
                PCAOptions(k=0 if count is None else count)
            object.__setattr__(self, "k", tuple(sorted({int(count) for count in counts})))
