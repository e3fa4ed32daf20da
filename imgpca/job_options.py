"""The options of the jobs that can take a stored model. Nothing heavy is imported."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import TYPE_CHECKING, ClassVar

from imgpca.errors import OptionError
from imgpca.options import EFFORTS, MODES, FitOptions, ImageOptions, PCAOptions

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

    from imgpca.models.model import Model
    from imgpca.noise.model import NoiseModel


DTYPES = ("float32", "float64", "uint8", "uint16", "uint32", "int8", "int16", "int32")
TARGETS = ("psnr", "ratio", "max_bytes", "max_error", "noise_error")
TUNES = ("psnr", "perceptual")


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
class NoiseOptions(JobOptions):
    """For a job that can be told the noise."""

    sigma: float | None = None
    noise: "NoiseModel | None" = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_number("sigma", "a number from 0 up", lambda value: value >= 0)
        self._check_at_most_one("sigma", "noise")
        if self.noise is not None and not hasattr(self.noise, "gains"):
            raise OptionError(
                f"noise={self.noise!r:.60} is no noise model; pass a result of estimate_noise, "
                "or a number as sigma"
            )

    @property
    def states_noise(self) -> bool:
        return self.sigma is not None or self.noise is not None


@dataclass(frozen=True, kw_only=True)
class DenoiseOptions(NoiseOptions):
    strength: float = 1.0
    chroma_strength: float | None = None
    grain: float = 0.0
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
        for name in ("strength", "chroma_strength"):
            self._check_number(name, "a factor from 0 to 100", lambda value: 0 <= value <= 100)
        self._check_number("grain", "a share from 0 to 1", lambda value: 0 <= value <= 1)
        self._check_number("add_noise", "a number from 0 up", lambda value: value >= 0)
        self._check_count("seed", 0)
        self._check_at_most_one("k", "keep_variance", "sigma", "noise")
        if self.top_k and (self.mode == "adaptive" or self.strength != 1):
            name = "mode" if self.mode == "adaptive" else "strength"
            raise OptionError(
                f"{name}={getattr(self, name)!r} lets the noise choose the components; leave it "
                "out, or leave out k and keep_variance"
            )

    @property
    def most_strength(self) -> float:
        return max(self.strength, self.chroma_strength or 0)

    @property
    def look(self) -> list[str]:
        """The names of the options that were given for a photo's look."""
        given = {"chroma_strength": self.chroma_strength is not None, "grain": self.grain}
        return [name for name, is_given in given.items() if is_given]


def _name_of_type(dtype: "DTypeLike") -> str:
    import numpy as np

    try:
        return np.dtype(dtype).name
    except (TypeError, ValueError, SyntaxError):
        return str(dtype)


@dataclass(frozen=True, kw_only=True)
class CompressOptions(NoiseOptions):
    modes: ClassVar[tuple[str, ...]] = (*MODES, "pixel")

    psnr: float | None = None
    ratio: float | None = None
    max_bytes: int | None = None
    max_error: float | None = None
    noise_error: float | None = None
    tune: str = "psnr"
    denoise: bool = False
    effort: str = "normal"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_choice("effort", EFFORTS)
        self._check_number("psnr", "decibels above 0 and up to 300", lambda x: 0 < x <= 300)
        self._check_positive("ratio")
        self._check_count("max_bytes", 1)
        self._check_number("max_error", "a number from 0 up", lambda value: value >= 0)
        self._check_number("noise_error", "a share above 0 and up to 10", lambda x: 0 < x <= 10)
        self._check_choice("tune", TUNES)
        self._check_at_most_one("k", "keep_variance", *TARGETS)
        if self.tune == "perceptual":
            others = "k", "keep_variance", "max_error", "noise_error", "model"
            self._check_alone("tune", others, modes=("auto", "adaptive"))
        if self.noise_error is not None:
            modes = "auto", "adaptive", "spectral", "pixel"
            self._check_alone("noise_error", ("model",), modes)
        if self.top_k and self.mode in ("adaptive", "pixel"):
            raise OptionError(
                f"mode={self.mode!r} has no single k; leave it out, or leave out k and "
                "keep_variance"
            )

    def _check_alone(self, name: str, others: Sequence[str], modes: Sequence[str]) -> None:
        for other in others:
            self._check_at_most_one(name, other)
        if self.mode not in modes:
            raise OptionError(
                f"{name}={getattr(self, name)!r} does not work in mode {self.mode}; use one of "
                f"{', '.join(modes)}"
            )

    @property
    def has_target(self) -> bool:
        return any(getattr(self, name) is not None for name in TARGETS)

    @property
    def has_size_target(self) -> bool:
        return self.ratio is not None or self.max_bytes is not None


@dataclass(frozen=True, kw_only=True)
class DecompressOptions(JobOptions):
    region: tuple[int, ...] | None = None
    frames: int | slice | Sequence[int | slice] | None = None
    names: Sequence[str] | None = None
    rescue: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.names is not None:
            names = [self.names] if isinstance(self.names, str) else self.names
            object.__setattr__(self, "names", tuple(map(str, names)))
        if self.region is not None:
            box = tuple(self.region) if isinstance(self.region, Iterable) else ()
            is_whole = len(box) == 4 and all(isinstance(number, Integral) for number in box)
            if not (is_whole and min(box) >= 0 and min(box[2:]) > 0):
                raise OptionError(
                    f"region={self.region!r} is no region; give x, y, width and height in pixels"
                )
            object.__setattr__(self, "region", tuple(map(int, box)))
        if isinstance(self.frames, Iterable):
            object.__setattr__(self, "frames", tuple(self.frames))
        if not all(isinstance(run, Integral | slice) for run in self.frame_runs):
            raise OptionError(f"frames={self.frames!r:.60} are no frames; give numbers or slices")

    @property
    def frame_runs(self) -> Sequence[int | slice]:
        if isinstance(self.frames, Sequence):
            return self.frames
        return () if self.frames is None else (self.frames,)

    @property
    def selects(self) -> bool:
        return (self.region, self.frames, self.names) != (None, None, None)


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
