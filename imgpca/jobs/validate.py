"""Add faint features to the user's own data, denoise it, and measure what stays of them.

The same data is denoised with and without them, so the difference is that of the features alone.
"""

import math
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from imgpca.arrays import Array, Floats, to_dtype
from imgpca.denoising.maps import noise_map
from imgpca.denoising.plan import Denoiser
from imgpca.denoising.running import Denoised
from imgpca.denoising.trial import Trial, stack_of
from imgpca.errors import InputError
from imgpca.image.source import Source
from imgpca.image.stack import Stack
from imgpca.noise.dct import frequencies_of, from_cosines, to_cosines
from imgpca.noise.model import NoiseModel, amplitudes
from imgpca.notes import Option, Sentence
from imgpca.options import DenoiseOptions
from imgpca.runtime.progress import portion, share_left

SNRS = 3, 5, 10, 20
SPOT_WIDTH = 1.1  # the sigma of its Gaussian, in pixels
APERTURE_RADIUS = 2.5
REACH = 4  # pixels from a spot's middle to the edge of its stamp
SPACING = 24  # so that each has plain ground around it, if the data has
FRAME_SPACING = 8  # between transients
WANTED = 60  # features of each kind and SNR
MAX_ROUNDS = 6
PROBE_SHARE = 0.3  # of the noise's sigma
MAX_NOISE_LEFT = 1.01


class ValidationRow(NamedTuple):
    """The share of the added flux that is `kept`, and its standard error over `count` features."""

    feature: str
    snr: int
    kept: float
    kept_error: float | None
    count: int  # type: ignore[assignment]


@dataclass(frozen=True, eq=False)
class Validation:
    """The result of `validate`. `imgpca.plot.validation` draws it.

    Attributes
    ----------
    rows : tuple
        For each `feature` ("spot" or "transient") and `snr`: the share of the added flux that was
        `kept`, its standard error `kept_error`, and the `count` of the features.
    noise_left : float or None
        The RMS of the noise in the result over that in the input, in single pixels. It is None
        where it cannot be measured, as with single photons.
    aperture_noise_left : float or None
        The same for sums over an aperture. It is larger, as the noise that is left is smooth.
    sigma : float
        The RMS of the input's noise, to which the SNRs refer.
    is_sample : bool
        Whether only the middle of a large input was used.
    """

    rows: tuple[ValidationRow, ...]
    noise_left: float | None
    aperture_noise_left: float | None
    sigma: float
    mode: str = field(repr=False)
    is_sample: bool = False
    _shown: tuple[Stack, Stack] | None = field(default=None, repr=False)  # with spots

    def to_records(self) -> list[dict[str, Any]]:
        """The figures for each feature and SNR, under the keys that the command's JSON has."""
        names = "noise_left", "aperture_noise_left", "sigma", "mode", "is_sample"
        shared = {name: getattr(self, name) for name in names}
        return [row._asdict() | shared for row in self.rows]


def shown_of(validation: Validation) -> tuple[Stack, Stack]:
    """The input with added spots, and its result."""
    assert validation._shown is not None
    return validation._shown


class _Feature(NamedTuple):
    snr: int
    stamp: tuple[slice, slice, slice]  # its frames, rows and columns
    profile: Floats  # whose sum over the aperture is 1
    aperture: Array


class _Experiment(NamedTuple):
    """A trial's input and result without any features, and the noise of each of its values."""

    trial: Trial
    noisy: Stack
    result: Array
    noise: NoiseModel
    sigmas: Array

    def response(
        self, addition: Array, rng: np.random.Generator, **changes: Any
    ) -> tuple[Stack, Stack]:
        """The input with an addition, and its result. Whole numbers take its mean, by chance."""
        dtype = self.noisy.pixels.dtype
        values = self.noisy.filled + addition.astype(float)
        if dtype.kind != "f":
            values = np.floor(values + rng.random(values.shape))
        marked = self.noisy.with_pixels(to_dtype(values, dtype))
        return marked, stack_of(self.trial.denoise(marked, **changes).result)


def validate_source(source: Source, options: DenoiseOptions) -> Validation:
    # Rounding keeps sums true, and would only add to the scatter.
    exact = "float64" if source.spec.dtype.itemsize > 4 else "float32"
    trial = Trial.of(source, replace(options, dtype=exact))
    frames, height, width, _ = trial.source.spec.nyxc
    if min(height, width) <= 2 * REACH:
        raise InputError(f"a test spot needs {2 * REACH + 1} pixels across; give larger frames")
    kinds = ["spot", "transient"] if frames > 1 else ["spot"]
    share = share_left() / (2 + len(kinds))
    with portion(share):
        experiment = _prepare(trial)
    rng = np.random.default_rng(options.seed)

    rows = []
    shown = []
    for kind in kinds:
        with portion(share):
            own_rows, pictures = _measure(experiment, kind, rng)
        rows += own_rows
        shown.append(pictures)
    with portion(share):
        in_pixels, in_apertures = _noise_left(experiment, rng)
    return Validation(
        tuple(rows),
        noise_left=in_pixels,
        aperture_noise_left=in_apertures,
        sigma=math.sqrt(np.mean(experiment.sigmas[experiment.sigmas > 0] ** 2, dtype=float)),
        mode=Denoiser.of(trial.source, trial.options).method.mode,
        is_sample=not trial.is_whole,
        _shown=shown[0],
    )


def _prepare(trial: Trial) -> _Experiment:
    noisy = trial.source.whole()
    plan = Denoiser.of(trial.source, trial.options).fitted(noisy)
    method = plan.method
    if not (method.follows_noise and method.noise.sigma) or method.mode in ("rows", "image"):
        plan = Denoiser.of(trial.source, DenoiseOptions()).fitted(noisy)  # for the SNRs alone
    elif not trial.options.states_noise:  # or a change of the estimate would pass for a response
        trial = trial._replace(options=replace(trial.options, noise=method.noise, noise_kind=None))
    done = trial.denoise()
    measured = Denoised(done.noisy, done.result, plan, [])
    sigmas = np.nan_to_num(stack_of(noise_map(measured)).pixels[..., : noisy.pixels.shape[3]])
    if not sigmas.any():
        template = (
            "no noise was found, so a feature has no SNR; if you know that there is noise, give {}"
        )
        raise InputError(Sentence(template, Option("sigma")))
    return _Experiment(trial, noisy, stack_of(done.result).filled, plan.method.noise, sigmas)


def _measure(
    experiment: _Experiment, kind: str, rng: np.random.Generator
) -> tuple[list[ValidationRow], tuple[Stack, Stack]]:
    """Rounds with features in new places, until there are enough. Also the last one's pictures."""
    noisy = experiment.noisy
    fluxes: dict[int, list[tuple[float, float]]] = {snr: [] for snr in SNRS}
    for _ in range(MAX_ROUNDS):
        fewest_first = sorted(SNRS, key=lambda snr: len(fluxes[snr]))
        features = _scatter(noisy.pixels.shape, kind, fewest_first, rng)
        addition = np.zeros(noisy.pixels.shape, experiment.sigmas.dtype)
        for feature in features:
            sigmas = experiment.sigmas[feature.stamp]
            level = np.sqrt(np.mean(sigmas**2, axis=(1, 2), keepdims=True)) * (sigmas > 0)
            flux = feature.snr * level * _aperture_gain(feature.aperture, experiment.noise)
            addition[feature.stamp] += flux * feature.profile[..., None]

        marked, result = experiment.response(addition, rng)
        added = np.subtract(marked.filled, noisy.filled, dtype=float)
        kept = np.subtract(result.filled, experiment.result, dtype=float)
        for feature in features:
            is_counted = feature.aperture[..., None] & (addition[feature.stamp] > 0)
            before, after = (change[feature.stamp][is_counted].sum() for change in (added, kept))
            if before > 0:  # a gap or a saturated area takes none
                scale = addition[feature.stamp][is_counted].sum()
                fluxes[feature.snr].append((before / scale, after / scale))
        if min(map(len, fluxes.values())) >= WANTED:
            break
    return [_row(kind, snr, pairs) for snr, pairs in fluxes.items() if pairs], (marked, result)


def _scatter(
    shape: tuple[int, ...], kind: str, snrs: list[int], rng: np.random.Generator
) -> list[_Feature]:
    """One in each cell of a grid. A spot lies in all frames, and a transient in one."""
    frames, height, width, _ = shape
    cells = max(height // SPACING, 1), max(width // SPACING, 1)
    runs = 1 if kind == "spot" else max(frames // FRAME_SPACING, 1)
    places = rng.permutation(np.argwhere(np.ones((runs, *cells))))
    # Transients are rare, or the filter would learn from the others.
    places = places[: max(math.prod(cells), len(snrs) * WANTED // 2)]
    features = []
    for number, (run, *cell) in enumerate(places):
        frame = int((run + rng.random()) * frames / runs)
        middle = (cell + rng.uniform(0.3, 0.7, 2)) * (height, width) / cells
        middle = middle.clip(REACH, np.array([height, width]) - 1 - REACH)
        rows, columns = (slice(round(at) - REACH, round(at) + REACH + 1) for at in middle)
        distances = np.hypot(*(np.mgrid[rows, columns] - middle[:, None, None]))
        aperture = distances <= APERTURE_RADIUS
        profile = np.exp(-((distances / SPOT_WIDTH) ** 2) / 2)
        stamp = slice(None) if kind == "spot" else slice(frame, frame + 1), rows, columns
        snr = snrs[number % len(snrs)]
        features.append(_Feature(snr, stamp, profile / profile[aperture].sum(), aperture))
    return features


def _aperture_gain(aperture: Array, noise: NoiseModel) -> float:
    """The sigma of a sum over the aperture, in sigmas of one pixel."""
    coefficients = to_cosines(np.pad(aperture, 2 * REACH).astype(float))
    return float(np.linalg.norm(coefficients * _spectrum(noise, coefficients)))


def _spectrum(noise: NoiseModel, coefficients: Array) -> Array:
    """That of one channel, which for colour is the mean of luma's and chroma's."""
    rows = amplitudes(noise, frequencies_of(coefficients))
    spectrum: Array = np.sqrt(np.mean(rows**2, axis=0))
    return spectrum


def _row(kind: str, snr: int, fluxes: list[tuple[float, float]]) -> ValidationRow:
    added, kept = np.transpose(fluxes)
    share = float(kept.sum() / added.sum())
    count = len(added)
    error = None
    if count > 1:
        error = float(np.std(kept - share * added, ddof=1) / added.mean() / math.sqrt(count))
    return ValidationRow(kind, snr, share, error, count)


def _noise_left(
    experiment: _Experiment, rng: np.random.Generator
) -> tuple[float, float] | tuple[None, None]:
    """How much of a little more noise passes the filter: in pixels, and in sums over apertures.

    No clean image is needed for that (Ramani, Blu and Unser, 2008).
    """
    from scipy.ndimage import correlate

    white = rng.standard_normal(np.moveaxis(experiment.sigmas, -1, 0).shape, np.float32)
    probe = np.moveaxis(from_cosines(white * _spectrum(experiment.noise, white)), 0, -1)
    options = experiment.trial.options
    changes = {}
    if options.states_noise:  # an estimate follows the probe by itself
        changes["strength"] = options.strength * math.hypot(1, PROBE_SHARE)
    marked, result = experiment.response(PROBE_SHARE * experiment.sigmas * probe, rng, **changes)

    weights = np.divide(1, experiment.sigmas, where=experiment.sigmas > 0, out=0 * probe)
    added = weights * np.subtract(marked.filled, experiment.noisy.filled, dtype=float)
    passed = weights * np.subtract(result.filled, experiment.result, dtype=float)
    aperture = np.hypot(*np.mgrid[-2:3, -2:3])[None, ..., None] <= APERTURE_RADIUS
    sums = [np.linalg.norm(correlate(change, aperture)) for change in (passed, added)]
    in_pixels = float(np.linalg.norm(passed) / np.linalg.norm(added))
    if not in_pixels <= MAX_NOISE_LEFT:  # the probe has changed what the filter does
        return None, None
    return in_pixels, float(sums[0] / sums[1])
