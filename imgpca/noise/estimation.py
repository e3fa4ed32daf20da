"""Estimate a noise model from the noisy pixels alone.

The flattest blocks show how the noise grows with the signal. In pixels that are stabilised for
that, the network then finds the noise's spectrum, and its level in each block.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from imgpca.arrays import Array, Floats, Mask, either
from imgpca.noise.block_spectra import Blocks, cut_small_blocks, transform_blocks
from imgpca.noise.clipping import find_clip
from imgpca.noise.features import MAX_GAPS, RING_SIZES, SIDE, cut_grid, quantum
from imgpca.noise.level_function import (
    NOISE_ONLY,
    Curve,
    LevelFit,
    block_energies,
    fit_level,
    has_plain_blocks,
    quiet_value,
    white_variance,
)
from imgpca.noise.level_map import Measurement, measure, spread_over_gaps
from imgpca.noise.model import UNCLIPPED, NoiseModel, grows, variance_at
from imgpca.noise.stabilisation import StabilisedPlanes

SMALL_BLOCKS, SMALL_SIDE = 6_000, 3 * SIDE
MIN_LIVE_BLOCKS = 8  # with enough photons, or the level function stands alone
ROUNDING_NOISE = 0.35  # in steps between values; rounding alone gives 0.29
ALIKE_VARIANCES = 1.4
MOSAIC_RATIO = 1.25  # of the differences to the next pixel over those to the next but one
EVEN_SPREAD = 0.06  # of the log of the level, under which one level does as well
FAR_OFF, CURVE_CREDIT = 1.0, 2 / 3  # a level function is finer than a map, so it may stray more
NETWORK_DOUBT = 0.4  # in the log of the variance, beyond which it has seen something else
LEVEL_QUANTILES = (0.002, 0.998)
BAR_SHARE, MAX_BARS = 0.9, 0.75  # of a line, and of the pixels
CLEAR_OF_BOUND = 1.5  # sigmas


def estimate_model(pixels: Array, missing: Mask | None, whole: bool = True) -> NoiseModel:
    """One model for NYXC pixels of gray or colour, whose gaps are filled.

    Unless they are the `whole` input, uneven levels are left to be measured in each chunk.
    """
    if is_mosaic(pixels):
        model = _estimate(
            _phases(pixels), None if missing is None else _phases(missing), whole, True
        )
        return replace(model, spectrum=None, frame_levels=None, local=None)
    return _estimate(pixels, missing, whole, False)


def is_mosaic(pixels: Array) -> bool:
    """Whether gray pixels resemble their next neighbours but one, as under a Bayer filter."""
    if pixels.shape[3] > 1 or min(pixels.shape[1:3]) < SIDE:
        return False
    for frames in (pixels[..., 0], pixels[..., 0].swapaxes(1, 2)):
        lines = frames[:: len(frames) // 16 | 1, :: frames.shape[1] // 32 | 1].astype(float)
        near, far = (np.sqrt(np.abs(lines[..., n:] - lines[..., :-n])).mean() ** 2 for n in (1, 2))
        if near > (MOSAIC_RATIO + 4 / math.sqrt(lines.size)) * far:
            return True
    return False


def _phases(pixels: Array) -> Array:
    height, width = (side // 2 * 2 for side in pixels.shape[1:3])
    return np.concatenate([pixels[:, y:height:2, x:width:2] for y, x in np.ndindex(2, 2)])


def fit_levels(pixels: Array, missing: Mask | None) -> tuple[Blocks | None, list[LevelFit | None]]:
    """Small blocks from all over the pixels, and each channel's level function."""
    values = cut_small_blocks(pixels, missing, SMALL_BLOCKS)
    if not values.size:
        return None, []
    blocks = transform_blocks(values, clip := find_clip(pixels))
    return blocks, [fit_level(blocks, channel, clip) for channel in range(len(values))]


def _estimate(pixels: Array, missing: Mask | None, whole: bool, white: bool) -> NoiseModel:
    blocks, fitted = fit_levels(pixels, missing)
    if (bars := _find_bars(pixels, fitted)) is not None:
        missing = either(missing, bars)
        blocks, fitted = fit_levels(pixels, missing)
    if blocks is None or not (known := [fit for fit in fitted if fit]):
        return NoiseModel.white(0)
    fits, step = [fit or known[0] for fit in fitted], quantum(pixels)
    model, *others = _candidates(fits, find_clip(pixels), step)
    if not _has_whole_blocks(pixels, missing):
        return _with_sigma(_from_small_blocks(model, blocks), blocks)

    def measured(model: NoiseModel) -> tuple[NoiseModel, Measurement]:
        return model, measure(pixels, StabilisedPlanes(pixels, model), model, missing)

    model, measurement = measured(model)
    if grows(model) and measurement.live.sum() < min(MIN_LIVE_BLOCKS, measurement.live.size):
        return _with_sigma(model, blocks)
    if others and not _is_even(measurement):
        model, measurement = min((model, measurement), measured(others[0]), key=_spread)
    if not measurement.live.any():
        return NoiseModel.white(0)
    is_plain = all(np.median(fit.points.textures) < NOISE_ONLY for fit in fits)
    if max(pixels.shape[1:3]) < SMALL_SIDE and all(has_plain_blocks(f.points) for f in fits):
        white = is_plain = True  # a few blocks full of detail mislead the network
    is_plain &= grows(model) or model.clip == find_clip(pixels)
    model = _with_sigma(_refined(model, measurement, whole, white, is_plain), blocks)
    return model if model.sigma > ROUNDING_NOISE * step else NoiseModel.white(0)


def _find_bars(pixels: Array, fits: list[LevelFit | None]) -> Mask | None:
    """Rows and columns of one quiet value. Beside them, the network takes noise for texture."""
    for channel, fit in enumerate(fits):
        if fit and (quiet := quiet_value(fit)):
            near = np.abs(pixels[..., channel, None] - quiet[0]) <= 4 * quiet[1]
            rows, columns = (near.mean(axis, keepdims=True) > BAR_SHARE for axis in (2, 1))
            if 0 < (bars := rows | columns).mean() < MAX_BARS:
                return np.broadcast_to(bars, pixels.shape)
    return None


def _candidates(fits: list[LevelFit], clip: tuple[float, float], step: float) -> list[NoiseModel]:
    """The models to stabilise by: the level function if it grows, and then white noise."""
    variances = [fit.variance for fit in fits]
    whites = [np.median(fit.points.textures) < NOISE_ONLY for fit in fits]
    if max(variances) < ALIKE_VARIANCES * min(variances) or not whites[np.argmax(variances)]:
        variances = [float(np.mean(variances))] * len(fits)  # which keeps luma and chroma apart
    sigma, colour = math.sqrt(np.mean(variances)), len(fits) == 3
    certain = clip if _is_clipping_certain(fits, clip, sigma, step) else UNCLIPPED
    plain = NoiseModel(sigma, (0.0,) * len(fits), tuple(variances), certain, colour=colour)
    if not (any if all(whites) else all)(fit.curve for fit in fits):
        return [plain]
    curves = [fit.curve or Curve(0.0, 0.0, fit.variance) for fit in fits]
    quadratics, gains, constants = zip(*curves, strict=True)
    speckle = quadratics if any(quadratics) else ()
    return [NoiseModel(sigma, gains, constants, clip, colour=colour, quadratics=speckle), plain]


def _is_clipping_certain(
    fits: list[LevelFit], clip: tuple[float, float], sigma: float, step: float
) -> bool:
    """Zeros may be true counts, unless the same noise shows well above them, in many steps."""
    brightest = float(max(fit.points.means.max() for fit in fits))
    return sigma > 2 * step and (
        brightest - clip[0] > CLEAR_OF_BOUND * sigma or math.isfinite(clip[1])
    )


def _has_whole_blocks(pixels: Array, missing: Mask | None) -> bool:
    """Whether the network's blocks find room in the frames, and between the gaps."""
    if min(pixels.shape[1:3]) < SIDE or missing is None:
        return bool(min(pixels.shape[1:3]) >= SIDE)
    shares = cut_grid(missing.mean(axis=-1) > 0.5).mean(axis=(-2, -1))
    return bool((shares <= MAX_GAPS).sum() >= (shares < 1).sum() / 4)


def _from_small_blocks(model: NoiseModel, blocks: Blocks) -> NoiseModel:
    """White noise, as the flattest blocks show it."""
    if grows(model) or model.clip != UNCLIPPED:
        return model
    live = ~blocks.blank.all(axis=0)
    found = [
        white_variance(block_energies(c[live], blocks)) for c in blocks.coefficients if live.any()
    ]
    variance, coarseness = np.mean(found or [(0, 0)], axis=0)
    is_drawing = live.mean() < 0.98 and coarseness > 2
    return NoiseModel.white(0) if is_drawing else model.scaled(math.sqrt(variance) / model.sigma)


def _shape_of_spectrum(measurement: Measurement) -> Floats:
    """The energy in each channel and ring, with a mean of 1. Noisier frames count for more."""
    reading, live = measurement
    levels = (np.exp(reading.levels) * live[..., None]).sum(axis=(1, 2))
    energies = (np.exp(reading.spectra) * levels[..., None]).sum(axis=0, dtype=float)
    shape: Floats = energies / (energies @ RING_SIZES / RING_SIZES.sum()).mean()
    return shape.clip(1e-6)


def _odds(measurement: Measurement, by_frame: Array) -> float:
    return float(np.average(by_frame, weights=measurement.live.sum(axis=(1, 2)) + 1e-9))


def _spread(candidate: tuple[NoiseModel, Measurement]) -> float:
    """How far the log level strays. An area that is far off, such as a bar, counts by its size."""
    model, measurement = candidate
    if not measurement.live.any():
        return math.inf
    energies = measurement.energies(_shape_of_spectrum(measurement))[measurement.live]
    logs = np.log(energies.mean(axis=-1))
    strays = np.abs(logs - np.median(logs)).clip(max=FAR_OFF)
    return float(strays.mean()) * (CURVE_CREDIT if grows(model) else 1)


def _is_even(measurement: Measurement) -> bool:
    return _odds(measurement, measurement.reading.even) > 0


def _refined(
    model: NoiseModel, measurement: Measurement, whole: bool, white: bool, is_plain: bool
) -> NoiseModel:
    """The model with the level, the spectrum and the map that were measured.

    `is_plain` says that it came from blocks without detail. For white noise of one level, those
    are more precise than the network.
    """
    spectrum, live = _shape_of_spectrum(measurement), measurement.live
    white = white or _odds(measurement, measurement.reading.white) > 0
    energies = measurement.energies(np.ones_like(spectrum) if white else spectrum)
    energies = energies.mean(axis=-1, keepdims=True) if white else energies
    power = float(np.median(energies[live]) if grows(model) else energies[live].mean())
    fitted, model, energies = model, model.scaled(math.sqrt(power)), energies / power
    if not white:  # a camera clips before it smooths, so unclipping its output would add a bias
        model = replace(model, spectrum=_as_tuples(np.sqrt(spectrum)), clip=UNCLIPPED)
    lowest, highest = np.sqrt(np.quantile(energies[live], LEVEL_QUANTILES)).tolist()
    local = replace(model, local=(lowest, highest, 1.0))

    counts = live.sum(axis=(1, 2))
    by_frame = ((energies.mean(axis=-1) * live).sum(axis=(1, 2)) + 1e-9) / (counts + 1e-9)
    chance = EVEN_SPREAD + 0.25 / math.sqrt(np.median(counts[counts > 0]))
    frames_differ = np.log(by_frame[counts > 0]).std() / 2 > chance
    within = energies / by_frame[:, None, None, None]
    is_even = _is_even(measurement) or np.log(within[live]).std() / 2 < EVEN_SPREAD
    if is_even and not frames_differ:
        return fitted if white and is_plain and abs(math.log(power)) < NETWORK_DOUBT else model
    if not (whole and white) or (grows(model) and not is_even):
        return local
    if frames_differ:
        model = replace(model, frame_levels=_as_tuples(np.sqrt(by_frame)))
    if is_even:
        return model
    within = spread_over_gaps(within, live)[counts > 0, ..., 0]
    if np.log(within / within.mean(axis=0)).std() / 2 > 2 * EVEN_SPREAD:
        return local
    return replace(model, level_map=_as_tuples(np.sqrt(within.mean(axis=0))))


def _as_tuples(values: Array) -> Any:
    return tuple(map(_as_tuples, values)) if values.ndim > 1 else tuple(values.tolist())


def _with_sigma(model: NoiseModel, blocks: Blocks) -> NoiseModel:
    means = blocks.means[:, (blocks.repeated < 1).any(axis=0)].T
    return (
        replace(model, sigma=math.sqrt(variance_at(model, means).mean())) if model.sigma else model
    )
