"""The options of each job, as one flat class that is checked once. Nothing heavy is imported."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeAlias

from imgpca.limits import MAX_PIXELS
from imgpca.notes import Option
from imgpca.option_checks import (
    check_at_most_one,
    check_choice,
    check_value,
    checked_axes,
    refusal,
)

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

    from imgpca.arrays import Array
    from imgpca.models.model import Model
    from imgpca.noise.model import NoiseModel

TEXTBOOK_MODES = ("auto", "patch", "rows", "image", "spectral")
MODES = (*TEXTBOOK_MODES, "adaptive")
TARGETS = ("psnr", "ratio", "max_bytes", "max_error", "noise_error")
PATCH_SIZE = 8


@dataclass(frozen=True, kw_only=True)
class Options:
    @classmethod
    def of(cls, arguments: Mapping[str, Any], **changes: Any) -> Self:
        """The options among a function's arguments, which have the same names."""
        given = {**arguments, **changes}
        names = [field.name for field in fields(cls)]
        if "input" in names:
            given["input"] = InputOptions.of(given)
        return cls(**{name: given[name] for name in names if name in given})

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            check_value(name, value)

    def _set(self, name: str, value: Any) -> None:
        """For the usual form of a value that can be given in several."""
        object.__setattr__(self, name, value)


@dataclass(frozen=True, kw_only=True)
class InputOptions(Options):
    """How an image is read. The job's `mode` and `model` can tell the axes of a bare array."""

    axes: str | None = None
    channel_axis: int | None = None
    dataset: str | None = None
    alpha: bool | None = None
    nodata: float | None = None
    max_pixels: int = MAX_PIXELS
    mode: str = "auto"
    model: "Model | None" = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.axes is not None:
            self._set("axes", checked_axes(self.axes))
        if self.nodata is not None and not isinstance(self.nodata, Real):
            raise refusal(
                "{} is not a number; give the missing value", Option("nodata", self.nodata)
            )
        check_at_most_one(self, "axes", "channel_axis")
        if self.model is not None and not hasattr(self.model, "decomposition"):
            raise refusal(
                "{} is not a model; pass a result of imgpca.fit or Model.load",
                Option("model", self.model),
            )

    def mode_for_axes(self, shape: tuple[int, ...]) -> str:
        return self.mode if self.model is None else self.model._mode_for_axes(shape)


AS_STATED = InputOptions()


@dataclass(frozen=True, kw_only=True)
class SaveOptions(Options):
    """How an image file is written."""

    strip_metadata: bool = False
    quality: int | None = None


AS_IT_IS = SaveOptions()


@dataclass(frozen=True)
class SigmaMap:
    """A standard deviation for each pixel. It is 0 where a pixel is to stay as it is."""

    values: "Array" = field(compare=False, repr=False)
    rms: float  # of those that are not 0
    id: str  # a digest, by which a rerun knows the map


def _as_sigma(sigma: Any) -> Any:
    """An array or a picture as a map, and anything else as it is."""
    if not getattr(sigma, "shape", ()):
        return sigma
    import numpy as np

    values = np.nan_to_num(np.ma.filled(np.asanyarray(sigma).astype(float), 0), posinf=-1)
    if values.min(initial=0) < 0:
        raise refusal(
            "{} has negative or infinite values; give standard deviations", Option("sigma")
        )
    largest = values.max(initial=0)
    if not largest:
        return 0.0
    rms = largest * np.sqrt(np.mean((values[values > 0] / largest) ** 2))
    return SigmaMap(values, float(rms), hashlib.sha256(values.tobytes()).hexdigest()[:16])


@dataclass(frozen=True, kw_only=True)
class DenoiseOptions(Options):
    modes: ClassVar[tuple[str, ...]] = MODES

    input: InputOptions = AS_STATED
    mode: str = "auto"
    patch_size: int = PATCH_SIZE
    k: int | None = None
    keep_variance: float | None = None
    model: "Model | None" = None
    sigma: "float | SigmaMap | None" = None
    noise: "NoiseModel | None" = None
    noise_kind: str | None = None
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
    peak: float | None = None
    workers: int | None = None

    def __post_init__(self) -> None:
        if self.dtype is not None:
            self._set("dtype", _name_of_type(self.dtype))
        sigma = _as_sigma(self.sigma)
        self._set("sigma", sigma.rms if isinstance(sigma, SigmaMap) else sigma)  # to be checked
        super().__post_init__()
        self._set("sigma", sigma)
        _check_mode_model_and_noise(self)
        check_at_most_one(self, "k", "keep_variance", "sigma", "noise", "noise_kind")
        if self.top_k and (self.mode == "adaptive" or self.strength != 1):
            name = "mode" if self.mode == "adaptive" else "strength"
            raise refusal(
                "{} lets the noise choose the components; leave it out, or leave out {} and {}",
                Option(name, getattr(self, name)),
                Option("k"),
                Option("keep_variance"),
            )

    @property
    def top_k(self) -> bool:
        """Whether the plain reconstruction from the top components was asked for."""
        return self.k is not None or self.keep_variance is not None

    @property
    def states_noise(self) -> bool:
        return self.sigma is not None or self.noise is not None

    @property
    def most_strength(self) -> float:
        return max(self.strength, self.chroma_strength or 0)

    @property
    def look(self) -> list[str]:
        """The names of the options that were given for a photo's look."""
        given = {"chroma_strength": self.chroma_strength is not None, "grain": self.grain}
        return [name for name, is_given in given.items() if is_given]


@dataclass(frozen=True, kw_only=True)
class CompressOptions(Options):
    modes: ClassVar[tuple[str, ...]] = (*MODES, "pixel")

    input: InputOptions = AS_STATED
    mode: str = "auto"
    patch_size: int = PATCH_SIZE
    k: int | None = None
    keep_variance: float | None = None
    model: "Model | None" = None
    sigma: float | None = None
    noise: "NoiseModel | None" = None
    psnr: float | None = None
    ratio: float | None = None
    max_bytes: int | None = None
    max_error: float | None = None
    noise_error: float | None = None
    tune: str = "psnr"
    denoise: bool = False
    effort: str = "normal"
    peak: float | None = None
    workers: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_mode_model_and_noise(self)
        check_at_most_one(self, "sigma", "noise")
        check_at_most_one(self, "k", "keep_variance", *TARGETS)
        if self.tune == "perceptual":
            others = "k", "keep_variance", "max_error", "noise_error", "model"
            self._check_alone("tune", others, modes=("auto", "adaptive"))
        if self.noise_error is not None:
            modes = "auto", "adaptive", "spectral", "pixel"
            self._check_alone("noise_error", ("model",), modes)
        if self.top_k and self.mode in ("adaptive", "pixel"):
            raise refusal(
                "{} has no single k; leave it out, or leave out {} and {}",
                Option("mode", self.mode),
                Option("k"),
                Option("keep_variance"),
            )

    def _check_alone(self, name: str, others: Sequence[str], modes: Sequence[str]) -> None:
        for other in others:
            check_at_most_one(self, name, other)
        if self.mode not in modes:
            option = Option(name, getattr(self, name))
            known = ", ".join(modes)
            raise refusal("{} does not work in mode {}; use one of {}", option, self.mode, known)

    @property
    def top_k(self) -> bool:
        return self.k is not None or self.keep_variance is not None

    @property
    def states_noise(self) -> bool:
        return self.sigma is not None or self.noise is not None


@dataclass(frozen=True, kw_only=True)
class DecompressOptions(Options):
    input: InputOptions = AS_STATED
    region: tuple[int, ...] | None = None
    frames: int | slice | Sequence[int | slice] | None = None
    names: Sequence[str] | None = None
    rescue: bool = False
    workers: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.names is not None:
            names = [self.names] if isinstance(self.names, str) else self.names
            self._set("names", tuple(map(str, names)))
        if self.region is not None:
            self._set("region", _checked_region(self.region))
        if isinstance(self.frames, Iterable):
            self._set("frames", tuple(self.frames))
        if not all(isinstance(run, Integral | slice) for run in self.frame_runs):
            raise refusal(
                "{} does not select frames; give numbers or slices", Option("frames", self.frames)
            )

    @property
    def frame_runs(self) -> Sequence[int | slice]:
        if isinstance(self.frames, Sequence):
            return self.frames
        return () if self.frames is None else (self.frames,)

    @property
    def selects(self) -> bool:
        return (self.region, self.frames, self.names) != (None, None, None)


@dataclass(frozen=True, kw_only=True)
class FitOptions(Options):
    """For `fit` and `analyze`."""

    modes: ClassVar[tuple[str, ...]] = TEXTBOOK_MODES

    input: InputOptions = AS_STATED
    mode: str = "auto"
    patch_size: int = PATCH_SIZE
    k: int | None = None
    keep_variance: float | None = None
    standardize: bool = False
    peak: float | None = None
    workers: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("mode", self.mode, self.modes)
        check_at_most_one(self, "k", "keep_variance")


@dataclass(frozen=True, kw_only=True)
class SweepOptions(Options):
    modes: ClassVar[tuple[str, ...]] = TEXTBOOK_MODES
    kinds: ClassVar[dict[str, type]] = {"k": int, "strength": float}  # of what may be swept

    input: InputOptions = AS_STATED
    mode: str = "auto"
    patch_size: int = PATCH_SIZE
    k: Sequence[int] | None = None
    strength: Sequence[float] | None = None
    add_noise: float | None = None
    seed: int = 0
    peak: float | None = None
    workers: int | None = None

    def __post_init__(self) -> None:
        check_at_most_one(self, "k", "strength")
        check_choice("mode", self.mode, self.modes if self.strength is None else MODES)
        for name, value in vars(self).items():
            if name not in self.kinds:
                check_value(name, value)
            elif value is not None:
                self._set(name, _checked_series(name, value, self.kinds[name]))


@dataclass(frozen=True, kw_only=True)
class EstimateOptions(Options):
    """For `estimate_noise`, and the command `noise`."""

    input: InputOptions = AS_STATED
    noise_kind: str | None = None
    workers: int | None = None


@dataclass(frozen=True, kw_only=True)
class CompareOptions(Options):
    input: InputOptions = AS_STATED
    peak: float | None = None


NoiseOptions: TypeAlias = DenoiseOptions | CompressOptions  # which can state a noise
PCAOptions: TypeAlias = DenoiseOptions | CompressOptions | FitOptions  # which can ask for a k


def _check_mode_model_and_noise(options: NoiseOptions) -> None:
    check_choice("mode", options.mode, options.modes)
    if options.noise is not None and not hasattr(options.noise, "gains"):
        raise refusal(
            "{} is not a noise model; pass a result of estimate_noise, or a number as {}",
            Option("noise", options.noise),
            Option("sigma"),
        )
    if options.model is None:
        return
    from imgpca.pca.rank import asked_k

    for name, default in (("mode", "auto"), ("patch_size", PATCH_SIZE)):
        given = getattr(options, name)
        own = getattr(options.model, name)
        if given not in (own, default):
            raise refusal(
                "{} is not the model's, which is {}; leave it out", Option(name, given), own
            )
    asked_k(options.model.decomposition, options.k, options.keep_variance)


def _name_of_type(dtype: "DTypeLike") -> str:
    import numpy as np

    try:
        return np.dtype(dtype).name
    except (TypeError, ValueError, SyntaxError):
        return str(dtype)


def _checked_region(region: Any) -> tuple[int, ...]:
    box = tuple(region) if isinstance(region, Iterable) else ()
    is_whole = len(box) == 4 and all(isinstance(number, Integral) for number in box)
    if not (is_whole and min(box) >= 0 and min(box[2:]) > 0):
        raise refusal(
            "{} is not a region; give x, y, width and height in pixels", Option("region", region)
        )
    return tuple(map(int, box))


def _checked_series(name: str, given: Any, kind: type) -> tuple[Any, ...]:
    values = list(given) if isinstance(given, Iterable) else [given]
    for value in values or [given]:
        check_value(name, "None" if value is None else value)
    return tuple(sorted(set(map(kind, values))))
