"""The noise model."""

import json
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

import numpy as np

from imgpca.arrays import Array, Floats, Mask
from imgpca.errors import FormatError
from imgpca.locations import FileLike, as_location, read_bytes, writing
from imgpca.noise import directions

FILE_KEY = "imgpca_noise_model"
FILE_VERSION = 2
FITTED_SIGMA = "fitted_sigma"  # in a file: the sigma that the terms belong to
SAMPLED_PIXELS = 2**16
UNCLIPPED = (-math.inf, math.inf)

# Cycles per pixel: zero, then the middles of the rings in which the spectrum is measured.
FREQUENCIES = (0.0, 0.06, 0.10, 0.155, 0.23, 0.33, 0.43, 0.56)

# Rows: luma, red against blue, green against magenta. Orthonormal, so white noise stays white.
OPPONENT: Floats = np.array([[1, 1, 1], [1, 0, -1], [1, -2, 1]]) / np.sqrt([[3], [2], [6]])


def opponent_rotation(*terms: Sequence[float] | Floats) -> Floats:
    """The rotation from stabilised RGB to luma and chroma under which gray has no chroma.

    `terms` are those of the variance, from the highest power down.
    """
    powers = np.array(next(filter(any, terms), (1, 1, 1)))
    if powers.min() <= 0 or not np.ptp(powers):
        return OPPONENT
    axes, triangle = np.linalg.qr((OPPONENT * np.sqrt(powers.min() / powers)).T)
    rotation: Floats = (axes * np.sign(triangle.diagonal())).T
    return rotation


@dataclass(frozen=True)
class NoiseModel:
    """Noise with the variance `quadratics * x**2 + gains * x + variances` at a true value x.

    Each of the three has an entry for each channel. A model of one channel applies to any number.

    Attributes
    ----------
    sigma : float
        The RMS of the noise over the image that it was estimated from, in that image's units.
    gains, variances, quadratics : tuple of float
        As above. White noise has gains of zero, and only speckle has quadratics.
    clip : (float, float)
        The values at which the noisy pixels were clipped, or infinities.
    spectrum : tuple or None
        The noise's amplitude at each of `FREQUENCIES`, relative to white noise of the same
        variance; None if it is white. For colour the rows are luma and two chromas.
    colour : bool
        Whether the model is of red, green and blue.
    level_map : tuple or None
        Rows of factors on the standard deviation, which are stretched over each frame.
    frame_levels : tuple or None
        A further factor for each frame. For another number of frames, they are measured anew.
    local : (float, float, float) or None
        For noise whose level follows the content, as a camera's does, and is measured in each
        image: the least and the largest level to accept, and a factor on what is measured.
    directions : tuple or None
        For noise that is stronger in some directions: a table of further factors on the spectrum,
        at the 32x32 frequencies of an FFT. There is one table, or one for each band.
    floor : {"kept", "removed"} or None
        For the Rician noise of MRI's magnitudes: what becomes of the floor that it lifts weak
        signal to. Sigma is then that of the real and of the imaginary part.
    """

    sigma: float
    gains: tuple[float, ...]
    variances: tuple[float, ...]
    clip: tuple[float, float] = UNCLIPPED
    spectrum: tuple[tuple[float, ...], ...] | None = None
    colour: bool = False
    quadratics: tuple[float, ...] = ()
    level_map: tuple[tuple[float, ...], ...] | None = field(default=None, repr=False)
    frame_levels: tuple[float, ...] | None = field(default=None, repr=False)
    local: tuple[float, float, float] | None = None
    directions: tuple[tuple[tuple[float, ...], ...], ...] | None = field(default=None, repr=False)
    floor: str | None = None

    @classmethod
    def white(cls, sigma: float, clip: tuple[float, float] = UNCLIPPED) -> Self:
        """White Gaussian noise of one level in every channel."""
        return cls(float(sigma), (0.0,), (float(sigma) ** 2,), clip)

    @property
    def kind(self) -> str:
        """None, white, poisson-gaussian, speckle or rician; or correlated, alone or with those."""
        if grows(self) or self.floor:
            law = "speckle" if any(self.quadratics) else "poisson-gaussian"
            law = "rician" if self.floor else law
            return f"correlated {law}" if self.correlated else law
        if self.correlated:
            return "correlated"
        return "white" if self.sigma else "none"

    @property
    def correlated(self) -> bool:
        """Whether neighbouring pixels share noise."""
        return bool(self.directions) or any(max(row) > min(row) for row in self.spectrum or ())

    def scaled(self, factor: float) -> Self:
        """The same kind of noise with `factor` times the standard deviation."""
        terms: dict[str, Any] = {
            name: tuple(float(term * factor**2) for term in getattr(self, name)) for name in _TERMS
        }
        local = self.local and (*self.local[:2], float(self.local[2] * factor))
        return replace(self, sigma=float(self.sigma * factor), local=local, **terms)

    def save(self, path: FileLike) -> None:
        """Write a JSON file to a path or a buffer, for `load` and for the flag `--noise`."""
        clip = [bound if math.isfinite(bound) else None for bound in self.clip]
        content = {FILE_KEY: FILE_VERSION, **asdict(self), "clip": clip, FITTED_SIGMA: self.sigma}
        with writing(path) as file:
            file.write(json.dumps(content, allow_nan=False, default=float).encode())

    @classmethod
    def load(cls, path: FileLike) -> Self:
        """The model that `save` wrote. Raises `FormatError` for any other file.

        If its `sigma` was edited, the model is scaled to that.
        """
        try:
            content = json.loads(read_bytes(as_location(path)))
            if int(content.pop(FILE_KEY)) > FILE_VERSION:
                raise FormatError("the noise model is of a newer version; upgrade imgpca")
            bounds = zip(content.pop("clip", UNCLIPPED), UNCLIPPED, strict=True)
            content["clip"] = [side if bound is None else bound for bound, side in bounds]
            colour = bool(content.pop("colour", False))
            floor = content.pop("floor", None)
            fitted_sigma = float(content.pop(FITTED_SIGMA, 0))
            fields = {name: _numbers(value) for name, value in content.items()}
            model = cls(colour=colour, floor=floor, **fields)
            fault = fault_of(model)
            if fault:
                raise ValueError(fault)
        except FormatError:
            raise
        except _MALFORMED as error:
            raise FormatError(
                f"the file is not a noise model ({type(error).__name__}: {error}); write one with "
                "NoiseModel.save"
            ) from error
        if fitted_sigma in (0, model.sigma):
            return model
        return replace(model, sigma=fitted_sigma).scaled(model.sigma / fitted_sigma)


NO_NOISE = NoiseModel.white(0)
_MALFORMED = ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError
_TERMS = ("quadratics", "gains", "variances")


def as_tuples(values: Array) -> Any:
    """An array as a model holds it."""
    return tuple(map(as_tuples, values)) if values.ndim > 1 else tuple(values.tolist())


def _numbers(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(map(_numbers, value))
    return None if value is None else float(value)


def fault_of(model: NoiseModel) -> str | None:
    """What makes a model impossible, if anything does."""
    channels = len(model.gains)
    spectra = {(channels, len(FREQUENCIES)), (1, len(FREQUENCIES))}
    tables = {(count, directions.SIDE, directions.SIDE) for count in (1, channels)}
    least_gain = -math.inf if any(model.quadratics) else 0
    # For each field: whether its shape is right, and the least value that it may have.
    rules: dict[str, tuple[Any, float]] = {
        "sigma": (lambda shape: shape == (), 0),
        "gains": (lambda shape: len(shape) == 1 and channels > 0, least_gain),
        "variances": (lambda shape: shape == (channels,), -math.inf),
        "quadratics": (lambda shape: shape in ((0,), (channels,)), 0),
        "spectrum": (spectra.__contains__, 1e-9),
        "level_map": (lambda shape: len(shape) == 2 and all(shape), 1e-9),
        "frame_levels": (lambda shape: len(shape) == 1 and all(shape), 1e-9),
        "directions": (tables.__contains__, 1e-9),
        "local": (lambda shape: shape == (3,), 0),
    }
    for name, (fits, least) in rules.items():
        value = getattr(model, name)
        is_optional = name not in ("sigma", *_TERMS)
        if value is None and is_optional:
            continue
        array = np.array(value, float)
        if not (fits(array.shape) and np.isfinite(array).all() and (array >= least).all()):
            return f"{name} has an impossible shape or value"
    if model.floor not in (None, "kept", "removed") or (model.floor and grows(model)):
        return "floor is neither kept nor removed, or comes with gains"
    return None if model.clip[0] < model.clip[1] else "clip is no range"


def grows(model: NoiseModel) -> bool:
    """Whether the noise grows with the signal."""
    return any(model.gains) or any(model.quadratics)


def is_uneven(model: NoiseModel) -> bool:
    return bool(model.level_map or model.frame_levels or model.local)


def terms_of(model: NoiseModel, channels: int) -> tuple[Floats, ...]:
    """The quadratics, gains and variances, with an entry for each channel."""
    return tuple(np.resize(np.array(getattr(model, name), float), channels) for name in _TERMS)


def photon_scale(model: NoiseModel, channels: int) -> tuple[Floats, Floats]:
    """Each channel's gain and the value at which its variance is 0; zeros if it counts none."""
    quadratics, gains, variances = terms_of(model, channels)
    gains = np.where(quadratics > 0, 0, gains)
    return gains, np.divide(-variances, gains, out=np.zeros(channels), where=gains > 0)


def variance_at(model: NoiseModel, values: Array) -> Floats:
    """For true values whose last axis is the channel, before any clipping or levels."""
    quadratics, gains, variances = terms_of(model, values.shape[-1])
    variance: Floats = np.maximum((quadratics * values + gains) * values + variances, 0)
    return variance


def band_sigmas(model: NoiseModel, channels: int) -> Array:
    """For noise that does not grow."""
    return np.sqrt(variance_at(model, np.zeros(channels)))


def with_sigma_in(model: NoiseModel, pixels: Array, gaps: Mask | None) -> NoiseModel:
    """The model with its RMS over NYXC pixels, of which constant areas and gaps have no noise."""
    frames, height, width, channels = pixels.shape
    total = frames * height * width
    places = np.arange(0, total, total * channels // SAMPLED_PIXELS | 1)
    frame, y, x = np.unravel_index(places, pixels.shape[:3])
    values = pixels[frame, y, x]
    far = pixels[frame, y - min(height, 2), x - min(width, 2)]
    counts = ((values != pixels[frame, y, x - 1]) | (values != far)).any(axis=-1, keepdims=True)
    counts = np.broadcast_to(counts | (total == 1), values.shape)
    counts = counts if gaps is None else counts & ~gaps[frame, y, x]
    if not (model.sigma and counts.any()):
        return model
    return replace(model, sigma=math.sqrt(variance_at(model, values)[counts].mean()))


def band_model(model: NoiseModel, index: int) -> NoiseModel:
    """The model of one band."""
    if len(model.gains) == 1:
        return model
    changes = {}
    for name in (*_TERMS, "spectrum", "directions"):
        entries = getattr(model, name)
        if entries and index < len(entries):  # a spectrum may have one row for all bands
            changes[name] = entries[index : index + 1]
    return replace(model, **changes)


def amplitudes(model: NoiseModel, frequencies: Floats) -> Floats:
    """The spectrum at any frequencies, with a first axis for its rows."""
    rows = model.spectrum or ((1.0,) * len(FREQUENCIES),)
    return np.array([np.interp(frequencies, FREQUENCIES, row) for row in rows], np.float32)


def amplitudes_in_block(model: NoiseModel, sides: Sequence[int]) -> Floats:
    """The noise at each frequency of a block's DCT, as the mean of the channels has it."""
    down, across = (np.arange(side) / (2 * side) for side in sides)
    powers = amplitudes(model, np.hypot(down[:, None], across)).astype(float) ** 2
    if model.directions:
        rows, columns = (np.rint(axis * directions.SIDE).astype(int) for axis in (down, across))
        powers = powers * np.array(model.directions)[:, rows[:, None], columns] ** 2
    mean: Floats = np.sqrt(powers.mean(axis=0))
    return mean


def shared_area(model: NoiseModel) -> float:
    """How many pixels share their noise: 1 if it is white, and 4 after zero-filling by two."""
    powers = amplitudes_in_block(model, (directions.SIDE // 2,) * 2) ** 2
    return float(np.mean(powers**2) / np.mean(powers) ** 2)
