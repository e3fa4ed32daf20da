"""Estimate a noise model from the noisy pixels alone.

The flattest blocks suggest how the noise may grow with the signal. The network reads the pixels
under each suggestion, and the one that leaves the most even noise is taken. That reading then
gives the noise's level and spectrum. Where frames repeat a scene, all of this is done on their
differences.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from imgpca.arrays import Array, Floats, Mask
from imgpca.noise import directions
from imgpca.noise.clipping import find_clip
from imgpca.noise.features import MAX_GAPS, SIDE, cut_grid, quantum
from imgpca.noise.known import NOTHING_KNOWN, Known
from imgpca.noise.level_function import NOISE_ONLY, Law, LevelFit, fit_levels, speckle_variance
from imgpca.noise.level_map import log_spread, split_levels
from imgpca.noise.model import NO_NOISE, UNCLIPPED, NoiseModel, as_tuples, grows, with_sigma_in
from imgpca.noise.reading import Reading, noise_in_view, read_noise
from imgpca.noise.repeats import find_partners
from imgpca.noise.stabilisation import StabilisedPlanes

MIN_LIVE_BLOCKS = 8  # with enough photons, or the level function stands alone
MIN_SPECTRUM_BLOCKS = 12  # in fewer, correlated noise cannot be told from the scene
ROUNDING_NOISE = 0.35  # in steps between values; rounding alone gives 0.29
ALIKE_VARIANCES = 1.4  # a ratio between channels
MOSAIC_RATIO = 1.25  # of the differences to the next pixel over those to the next but one
MOSAIC_ODDS = 2.0  # a log; values straight from a sensor nearly always have noise
MOSAIC_PATCH = 6  # pixels along each side
MOSAIC_PATCHES = 20_000
CURVE_CREDIT = 2 / 3  # a level function is finer than a map, so it may stray more if it spares one
MIN_AGREEMENT = 0.85  # the variance that the network reads, over that of the flattest blocks
MAP_SPREAD = 0.12  # of the log of the level, by which frames may stray from one map for all
LEVEL_QUANTILES = (0.002, 0.998)
CLEAR_OF_BOUND = 1.5  # sigmas


class Candidate(NamedTuple):
    model: NoiseModel
    reading: Reading

    @property
    def is_too_dim(self) -> bool:
        """Whether there are so few photons that the network has nothing to read."""
        live = self.reading.live
        return grows(self.model) and live.sum() < min(MIN_LIVE_BLOCKS, live.size)

    @property
    def unevenness(self) -> float:
        """How far the log level strays. An area that is far off, as a bar is, counts by size."""
        noisy = self.reading.noisy
        if self.is_too_dim or not noisy.any():
            return -math.inf if self.is_too_dim else math.inf
        logs = np.log(self.reading.energies(self.reading.spectrum())[noisy].mean(axis=-1))
        deviations = np.abs(logs - np.median(logs)).clip(max=1)
        needs_no_map = self.reading.suggests(self.reading.odds.even)
        credit = CURVE_CREDIT if needs_no_map else 1 / CURVE_CREDIT
        return float(deviations.mean()) * (credit if grows(self.model) else 1)


def estimate_model(pixels: Array, gaps: Mask | None, known: Known = NOTHING_KNOWN) -> NoiseModel:
    """One model for NYXC pixels of gray or colour, whose gaps are filled."""
    if is_mosaic(pixels):
        model = _estimate_mosaic(pixels, gaps, known)
    else:
        model = _estimate(pixels, gaps, known, is_white=known.kind == "white")
    model = with_sigma_in(model, pixels, gaps)
    return model if model.sigma > ROUNDING_NOISE * quantum(pixels) or grows(model) else NO_NOISE


def _estimate_mosaic(pixels: Array, gaps: Mask | None, known: Known) -> NoiseModel:
    known = replace(known, odds=known.odds + MOSAIC_ODDS)
    gaps_in_phases = None if gaps is None else _phases(gaps)
    model = _estimate(_phases(pixels), gaps_in_phases, known, is_white=True)
    model = replace(model, level_map=None, frame_levels=None, local=None)
    model = with_sigma_in(model, pixels, gaps)
    # Detail aliases in each phase, and passes for noise. Patches of the mosaic tell them apart.
    ceiling = _weakest_sigma(pixels)
    return model.scaled(ceiling / model.sigma) if gaps is None and model.sigma > ceiling else model


def _weakest_sigma(pixels: Array) -> float:
    """Along the weakest principal components of a mosaic's patches, which hold little scene."""
    patches = sliding_window_view(pixels[..., 0], (MOSAIC_PATCH,) * 2, axis=(1, 2))[:, ::2, ::2]
    count = math.prod(patches.shape[:3])
    places = np.unravel_index(np.arange(0, count, count // MOSAIC_PATCHES | 1), patches.shape[:3])
    vectors = patches[places].reshape(-1, MOSAIC_PATCH**2).astype(float)
    vectors = vectors[np.ptp(vectors, axis=1) > 0]
    variances = np.linalg.eigvalsh(np.cov(vectors, rowvar=False)).clip(0)
    return math.sqrt(np.quantile(variances, 0.3))


def is_mosaic(pixels: Array) -> bool:
    """Whether gray pixels resemble their next neighbours but one, as under a Bayer filter."""
    if pixels.shape[3] > 1 or min(pixels.shape[1:3]) < SIDE:
        return False

    def alternates(frames: Array) -> bool:
        lines = frames[:: len(frames) // 16 | 1, :: frames.shape[1] // 32 | 1].astype(float)
        ratio = MOSAIC_RATIO + 4 / math.sqrt(lines.size)
        return _typical_difference(lines, 1) > ratio * _typical_difference(lines, 2)

    return alternates(pixels[..., 0]) or alternates(pixels[..., 0].swapaxes(1, 2))


def _typical_difference(lines: Floats, distance: int) -> float:
    """The mean is of roots, so that edges count for little."""
    differences = np.abs(lines[..., distance:] - lines[..., :-distance])
    return float(np.sqrt(differences).mean() ** 2)


def _phases(pixels: Array) -> Array:
    """The four places in a Bayer cell, as frames."""
    height, width = (side // 2 * 2 for side in pixels.shape[1:3])
    return np.concatenate([pixels[:, y:height:2, x:width:2] for y, x in np.ndindex(2, 2)])


def _estimate(pixels: Array, gaps: Mask | None, known: Known, is_white: bool) -> NoiseModel:
    fits = fit_levels(pixels, gaps, known)
    if not fits:
        return NO_NOISE
    models = _suggestions(fits, pixels, known.kind)
    textures = np.hstack([fit.points.textures for fit in fits])
    if not _has_whole_blocks(pixels, gaps):
        # With no reading, only white noise can be told from detail.
        return models[-1] if np.median(textures) < NOISE_ONLY or known.odds else NO_NOISE

    def read(model: NoiseModel) -> Candidate:
        planes = StabilisedPlanes(pixels, model)
        return Candidate(model, read_noise(pixels, planes, model, gaps, known))

    best = _most_even(map(read, models), textures)
    if best.is_too_dim:
        return best.model
    has_room = min(pixels.shape[1:3]) >= 2 * directions.SIDE
    if has_room and not is_white and best.reading.suggests(best.reading.odds.directed):
        best = read(_with_directions(best.model, pixels, known))

    seems_white = best.reading.suggests(best.reading.odds.white)
    # A mosaic's noise is white, so anything else is its scene.
    least_blocks = math.inf if is_white else MIN_SPECTRUM_BLOCKS
    if best.reading.noisy.sum() < (1 if seems_white or known.kind else least_blocks):
        return NO_NOISE
    is_white |= seems_white and known.kind != "correlated"
    return _as_read(best, is_white and not best.model.directions, known.is_all(pixels))


def _most_even(candidates: Iterator[Candidate], textures: Floats) -> Candidate:
    """The first has one level. `textures` are those of the blocks that suggested the others."""
    first = next(candidates)
    odds = first.reading.odds
    one_level_will_do = first.reading.suggests(np.minimum(odds.white, odds.even))
    if one_level_will_do and textures.max() > NOISE_ONLY:  # the growth may be that of detail
        return first
    may_be_rare_photons = np.median(textures) < NOISE_ONLY
    others = [other for other in candidates if may_be_rare_photons or not other.is_too_dim]
    return min([first, *others], key=lambda candidate: candidate.unevenness)


def _suggestions(fits: list[LevelFit], pixels: Array, kind: str | None) -> list[NoiseModel]:
    """The models to stabilise by: one level, and then a level function if the blocks show one."""
    channels = len(fits)
    colour = channels == 3
    clip = find_clip(pixels)
    variances = [fit.variance for fit in fits]
    loudest = fits[np.argmax(variances)].points
    is_detail = np.median(loudest.textures) > NOISE_ONLY
    if is_detail or max(variances) < ALIKE_VARIANCES * min(variances):
        variances = [float(np.mean(variances))] * channels  # which keeps luma and chroma apart
    sigma = math.sqrt(np.mean(variances))

    # Zeros may be true counts, unless the same noise shows well above them, in many steps.
    is_clear_of_floor = loudest.means.max() - clip[0] > CLEAR_OF_BOUND * sigma
    is_clipped = sigma > 2 * quantum(pixels) and (is_clear_of_floor or math.isfinite(clip[1]))
    bounds = clip if is_clipped else UNCLIPPED
    level = NoiseModel(sigma, (0.0,) * channels, tuple(variances), bounds, colour=colour)

    # Detail can look like growth, so where there is some, all channels must agree.
    have_laws = [fit.law is not None for fit in fits]
    if not (all(have_laws) if is_detail else any(have_laws)):
        return [level]
    laws = [fit.law or Law(0.0, 0.0, fit.variance) for fit in fits]
    quadratics, gains, constants = zip(*laws, strict=True)
    speckle = quadratics if any(quadratics) else ()
    growing = NoiseModel(sigma, gains, constants, clip, colour=colour, quadratics=speckle)
    if kind:
        return [growing]
    # The blocks are no good judge of correlated noise, so the network hears the rival law too.
    factor = speckle_variance(loudest) if channels == 1 and is_detail and not speckle else 0
    rivals = [replace(level, variances=(0.0,), clip=clip, quadratics=(factor,))] if factor else []
    return [level, growing, *rivals]


def _has_whole_blocks(pixels: Array, gaps: Mask | None) -> bool:
    """Whether the network's blocks find room in the frames, and between the gaps."""
    if gaps is None or min(pixels.shape[1:3]) < SIDE:
        return bool(min(pixels.shape[1:3]) >= SIDE)
    shares = cut_grid(gaps.mean(axis=-1) > 0.5).mean(axis=(-2, -1))
    return bool((shares <= MAX_GAPS).sum() >= (shares < 1).sum() / 4)


def _with_directions(model: NoiseModel, pixels: Array, known: Known) -> NoiseModel:
    luma = StabilisedPlanes(pixels, model).values[:1]
    shown, _ = noise_in_view(luma, np.arange(len(pixels)), find_partners(pixels, known.slices))
    table = directions.measure_directions(shown[0])
    return replace(model, directions=(as_tuples(table.round(4)),))


def _as_read(candidate: Candidate, is_white: bool, is_whole: bool) -> NoiseModel:
    """The model with the level, the spectrum and the map that were read."""
    model, reading = candidate
    spectrum = reading.spectrum()
    if is_white:
        energies = reading.energies(np.ones_like(spectrum)).mean(axis=-1, keepdims=True)
    else:  # a camera clips before it smooths, so unclipping its output would add a bias
        energies = reading.energies(spectrum)
        model = replace(model, spectrum=as_tuples(np.sqrt(spectrum)), clip=UNCLIPPED)
    noisy = energies[reading.noisy]
    power = float(np.median(noisy) if grows(model) else noisy.mean())
    energies /= power

    by_frame, maps = split_levels(reading, energies)
    if by_frame is None and maps is None:
        # The flattest blocks give a white level more exactly, unless detail has raised it.
        most = 1 / MIN_AGREEMENT if grows(model) else math.inf  # photons can hide in flat blocks
        is_measured = not model.correlated and MIN_AGREEMENT < power < most
        return model if is_measured else model.scaled(math.sqrt(power))
    model = model.scaled(math.sqrt(power))
    # Levels are stored if they belong to the places, and else measured anew in each chunk.
    mean_map = None
    has_one_map = True
    if maps is not None:
        maps = maps[reading.noisy.any(axis=(1, 2)), ..., 0]
        mean_map = maps.mean(axis=0)
        has_one_map = not grows(model) and log_spread(maps / mean_map) < MAP_SPREAD
    if is_whole and is_white and has_one_map:
        return replace(model, frame_levels=_roots(by_frame), level_map=_roots(mean_map))
    lowest, highest = np.sqrt(np.quantile(energies[reading.live], LEVEL_QUANTILES)).tolist()
    return replace(model, local=(lowest, highest, 1.0))


def _roots(energies: Floats | None) -> Any:
    return None if energies is None else as_tuples(np.sqrt(energies))
