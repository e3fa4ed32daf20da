"""What was found in an input, and what denoising it gained."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from imgpca.arrays import Array, Floats
from imgpca.denoising import maps
from imgpca.denoising.checks import find_notes
from imgpca.denoising.nonlocal_pca.matching import Stacking, find_group, new_search
from imgpca.denoising.nonlocal_pca.passes import stack_planes
from imgpca.denoising.nonlocal_pca.schedules import Kept, Pass
from imgpca.denoising.plan import Denoiser
from imgpca.denoising.running import Denoised, denoise_source
from imgpca.errors import OptionError
from imgpca.image.source import Source, require_same_shape
from imgpca.image.spec import Region
from imgpca.image.stack import Stack
from imgpca.models.fitting import Spectrum
from imgpca.noise.model import NoiseModel, variance_at
from imgpca.notes import Note, Option, Sentence
from imgpca.options import DenoiseOptions
from imgpca.pca.moments import Moments
from imgpca.pipeline.metrics import compare_sources, peak_of
from imgpca.runtime.caching import cached_property
from imgpca.runtime.progress import portion, share_left

MEASURING_SHARE = 0.1  # of the time, with a reference
SAMPLED_VALUES = 2**18

# Of the groups that stand for all in a scree plot.
PATCH = 8
MEMBERS = 256
RADIUS = 16
GROUPS_ACROSS = 4
CROP_SIDE = 2 * RADIUS + PATCH


@dataclass(frozen=True, eq=False)
class DenoiseReport:
    """A denoised image, and what was done to it.

    Attributes
    ----------
    image
        What `denoise` returns.
    noisy : array
        What was denoised: the input, with any noise that `add_noise` asked for.
    mode : str
        The mode that was used.
    noise : NoiseModel
        As given or estimated.
    sigma : float
        The RMS of that noise.
    band_sigmas : tuple of float
        The same for each channel.
    noise_map, removed : array
        The sigma that was taken for each value, and `noisy` minus `image`. Both are floats in the
        input's shape, with NaN in its gaps, and are computed when they are first used.
    k, n_components : float, int or None
        The components kept, and how many there were. In adaptive mode k is a mean over the groups.
        Both are None where there was no noise to remove.
    variance_kept : float
        Their share of the variance; in adaptive mode, the result's variance over the input's.
    variances : array
        The variance along every component (of a typical group), for a scree plot.
    value_ratio : float or None
        The input's count of numbers over that of mean, basis and scores, for one PCA.
    removed_rms : float
        The RMS difference between `noisy` and `image`.
    mean_shift : float
        The mean of `image` minus that of `noisy`, over the valid values.
    across_frames : bool
        Whether any frames were related, and so denoised together.
    peak : float
        The value that PSNR and SSIM are relative to.
    psnr, ssim, rmse, input_psnr : float or None
        Against the reference, if there is one. The last is that of `noisy`.
    notes : tuple of str
        What a check of the result found, each with an option to try.
    methods : str
        A sentence on what was done, for the methods section of a paper.
    """

    image: Any = field(repr=False)
    noisy: Array = field(repr=False)
    mode: str
    noise: NoiseModel = field(repr=False)
    sigma: float
    k: float | None
    n_components: int | None
    variance_kept: float
    variances: Floats = field(repr=False)
    value_ratio: float | None
    removed_rms: float
    peak: float
    psnr: float | None = None
    ssim: float | None = None
    rmse: float | None = None
    input_psnr: float | None = None
    notes: tuple[Note, ...] = ()
    mean_shift: float = 0.0
    across_frames: bool = False
    band_sigmas: tuple[float, ...] = ()
    methods: str = field(default="", repr=False)
    _sections: tuple[Denoised, ...] = field(default=(), repr=False)

    @cached_property
    def noise_map(self) -> Any:
        return self._maps(maps.noise_map)

    @cached_property
    def removed(self) -> Any:
        return self._maps(maps.removed_part)

    def _maps(self, map_of: Callable[[Denoised], Source]) -> Array | list[Array]:
        arrays = [map_of(section).to_array() for section in self._sections]
        return arrays if arrays[1:] else arrays[0]

    def to_record(self) -> dict[str, Any]:
        """The figures and notes, under the keys that they have in the command's JSON."""
        return {
            "mode": self.mode,
            "k": self.k,
            "n_components": self.n_components,
            "variance_kept": self.variance_kept,
            "value_ratio": self.value_ratio,
            "sigma": self.sigma,
            "band_sigmas": self.band_sigmas,
            "removed_rms": self.removed_rms,
            "mean_shift": self.mean_shift,
            "input_psnr": self.input_psnr,
            "psnr": self.psnr,
            "ssim": self.ssim,
            "rmse": self.rmse,
            "peak": self.peak,
            "noise": self.noise.kind,
            "noise_gains": self.noise.gains,
            "across_frames": self.across_frames,
            "methods": self.methods,
            "notes": list(self.notes),
        }


def denoise_and_report(
    source: Source, clean: Source | None, options: DenoiseOptions, scratch: Path | None
) -> tuple[Denoised, DenoiseReport]:
    """The report's `image` and `noisy` are the sources' arrays, which may be lazy."""
    if options.add_noise is not None:
        if clean is not None:
            template = "{} and {} cannot be combined; give one of them"
            raise OptionError(Sentence(template, Option("add_noise"), Option("reference")))
        clean = source
    if clean is not None:
        require_same_shape(clean.spec, source.spec)
    peak = peak_of(clean or source, options.peak)
    with portion(share_left() * (1 - MEASURING_SHARE if clean else 1)):
        done = denoise_source(source, options, scratch, for_report=True)
    report = _report_of(done, peak)
    if clean is not None:
        after = compare_sources(clean, done.result, peak)
        before = compare_sources(clean, done.noisy, peak, ssim=False)
        report = replace(
            report, input_psnr=before.psnr, psnr=after.psnr, ssim=after.ssim, rmse=after.rmse
        )
    return done, report


def _report_of(done: Denoised, peak: float) -> DenoiseReport:
    method = done.plan.method
    inspection = done.inspection()
    kept = [chunk.kept for chunk in done.figures if chunk.kept]
    spectrum = method.spectrum(kept) or _spectrum_of_groups(done, kept)
    noise = method.reported_noise(lambda: inspection.given)
    return DenoiseReport(
        image=done.result.array,
        noisy=done.noisy.array,
        mode=method.mode,
        noise=noise,
        sigma=noise.sigma,
        k=spectrum.k if spectrum else None,
        n_components=spectrum.n_components if spectrum else None,
        variance_kept=spectrum.variance_kept if spectrum else _variance_kept(done),
        variances=spectrum.variances if spectrum else np.zeros(0),
        value_ratio=spectrum.value_ratio if spectrum else None,
        removed_rms=inspection.removed_rms,
        mean_shift=inspection.mean_shift,
        across_frames=any(chunk.across_frames for chunk in kept),
        peak=peak,
        notes=tuple(find_notes(inspection, with_tips=True)),
        band_sigmas=_band_sigmas(noise, inspection.given, done.plan),
        methods=done.plan.description(),
        _sections=(done._replace(plan=replace(done.plan, method=replace(method, noise=noise))),),
    )


def _band_sigmas(noise: NoiseModel, sample: Stack, plan: Denoiser) -> tuple[float, ...]:
    values = sample.filled.reshape(-1, sample.pixels.shape[3])
    variances = variance_at(noise, values[:: values.size // SAMPLED_VALUES | 1]).mean(axis=0)
    variances[list(plan.bad_bands)] = 0
    for band, sources, weights in plan.derived:
        variances[band] = variances[sources] @ weights**2
    return tuple(np.sqrt(variances).tolist())


def _spectrum_of_groups(done: Denoised, kept: list[Kept]) -> Spectrum | None:
    """For a method with a PCA for each group; None if it had nothing to remove."""
    if not kept:
        return None
    mean = Kept.mean(kept)
    return Spectrum(mean.k, mean.n_components, _variance_kept(done), _typical_variances(done))


def _variance_kept(done: Denoised) -> float:
    """The variance of the result's values over that of the input's."""
    before = _scatter([chunk.before for chunk in done.figures])
    after = _scatter([chunk.after for chunk in done.figures])
    return after / before if before else 1.0


def _scatter(parts: list[Moments | None]) -> float:
    present = [part for part in parts if part]
    return reduce(Moments.merge, present).scatter.item() if present else 0.0


def _typical_variances(done: Denoised) -> Floats:
    """The median spectrum of some groups of noisy patches in the first frame.

    Adaptive PCA has a spectrum for each group, and keeps none.
    """
    shape = done.noisy.spec.nyxc
    _, height, width, _ = shape
    if min(height, width) < 3 * PATCH:
        return np.zeros(0)
    channels = 3 if done.plan.method.noise.colour else 1  # bands each have their own PCA
    spectra = []
    for top, left in product(_crop_starts(height), _crop_starts(width)):
        crop = Region(slice(0, 1), slice(top, top + CROP_SIDE), slice(left, left + CROP_SIDE))
        crop = crop.within(Region.whole(shape))
        noisy = done.noisy.read(crop).filled[0, ..., :channels]
        denoised = done.result.read(crop).filled[0, ..., :channels]
        spectra.append(_group_variances(noisy, denoised))
    typical: Floats = np.maximum(np.median(spectra, axis=0), 0)
    return typical


def _crop_starts(length: int) -> list[int]:
    last = max(0, length - CROP_SIDE)
    return [int(start) for start in np.linspace(0, last, GROUPS_ACROSS)]


def _group_variances(noisy: Array, denoised: Array) -> Array:
    """The spectrum of the noisy patches that are most like the middle one of a YXC crop."""
    guide = denoised.mean(axis=-1, dtype=float)
    planes = stack_planes((guide[None] - guide.mean()) / (guide.std() or 1))
    step = Pass(PATCH, MEMBERS, PATCH, RADIUS, ridge=1, nearness=0)
    search = new_search(step)
    search.members[0, 1:] = [(side - PATCH) // 2 for side in guide.shape]
    find_group(planes, Stacking(1, 1, *guide.shape), step, search)
    patches = [noisy[y : y + PATCH, x : x + PATCH].ravel() for _, y, x in search.members]
    covariance = np.cov(patches, rowvar=False, dtype=float)
    return np.linalg.eigvalsh(covariance)[::-1]
