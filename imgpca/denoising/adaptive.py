"""Adaptive PCA on frames of gray, colour or separate bands, under any noise model."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from imgpca import limits
from imgpca.arrays import Array, Mask
from imgpca.denoising.look import with_look
from imgpca.denoising.mixture import denoise_by_mixture
from imgpca.denoising.nonlocal_pca.schedules import Kept
from imgpca.denoising.sequences import Denoise, Tuning, denoise_sequence, find_runs
from imgpca.noise.directions import scale_directions, with_margins, without_margins
from imgpca.noise.features import RING_SIZES
from imgpca.noise.level_map import find_levels, smoothed
from imgpca.noise.model import FREQUENCIES, NoiseModel, amplitudes, band_model, grows
from imgpca.noise.stabilisation import StabilisedPlanes
from imgpca.runtime.progress import counted, portion, share_left
from imgpca.runtime.threads import ordered_map

MAX_MIXTURE_PIXELS = 64 * 64  # frames up to this size hold too few patches of their own
MIN_MIXTURE_FRAMES = 8
SHARED_PIXELS = 512 * 512  # frames up to this size are too small to share between threads
LEVEL_SMOOTHING = 8  # in frames
LEVEL_LEAP = 1.25  # a ratio of levels from one frame to the next

Part = tuple[Any, Denoise]  # an index of frames, and the function for those


def denoise_adaptive(
    pixels: Array, gaps: Mask | None, colour: bool, noise: NoiseModel, tuning: Tuning
) -> tuple[Array, Kept | None]:
    """Denoised NYXC pixels, and what their groups kept."""
    channels = pixels.shape[3]
    if colour or channels == 1:
        return _denoise_channels(pixels, gaps, noise, tuning)
    result = pixels.copy()
    kept = []
    for index in range(channels):
        band_noise = band_model(noise, index)
        if not (grows(band_noise) or any(band_noise.variances)):
            continue
        band = np.s_[..., index : index + 1]
        band_gaps = None if gaps is None else gaps[band]
        with portion(1 / channels):
            result[band], band_kept = _denoise_channels(pixels[band], band_gaps, band_noise, tuning)
        kept.append(band_kept)
    return result, Kept.mean(kept) if kept else None


def _denoise_channels(
    pixels: Array, gaps: Mask | None, noise: NoiseModel, tuning: Tuning
) -> tuple[Array, Kept]:
    """For gray or colour. The planes' noise is made even, filtered, and scaled back."""
    planes = StabilisedPlanes(pixels, noise)
    levels = _levels(pixels, planes, gaps, noise, tuning)
    if levels is None:
        denoised, kept = denoise_even(planes.values, noise, tuning)
    else:
        denoised, kept = _denoise_uneven(planes.values, levels, noise, tuning)
    return planes.to_pixels(denoised, pixels.dtype), kept


def noise_levels(
    pixels: Array, gaps: Mask | None, colour: bool, noise: NoiseModel, tuning: Tuning
) -> Array:
    """The factors on the model's sigma under which `denoise_adaptive` filters these pixels."""
    factors = np.ones(pixels.shape, np.float32)
    for index in range(1 if colour else pixels.shape[3]):
        band = np.s_[...] if colour else np.s_[..., index : index + 1]
        own = noise if colour else band_model(noise, index)
        planes = StabilisedPlanes(pixels[band], own)
        levels = _levels(pixels[band], planes, None if gaps is None else gaps[band], own, tuning)
        if levels is not None:  # luma and chroma count by their shares of the noise
            shares = np.resize(
                amplitudes(own, np.array(FREQUENCIES)) ** 2 @ RING_SIZES, len(levels)
            )
            factors[band] = np.sqrt(np.average(levels**2, axis=0, weights=shares))[..., None]
    return factors


def _levels(
    pixels: Array, planes: StabilisedPlanes, gaps: Mask | None, noise: NoiseModel, tuning: Tuning
) -> Array | None:
    levels = find_levels(pixels, planes, noise, gaps, tuning.placement, tuning.known)
    if levels is not None and tuning.across_frames and levels.shape[1] > 1:
        runs = find_runs(planes.values / levels, noise, _may_be_set(planes.values))
        _smooth_levels(levels, runs)
    return levels


def denoise_even(planes: Array, noise: NoiseModel, tuning: Tuning) -> tuple[Array, Kept]:
    """Noise that is stronger in some directions is made alike in all, for the filter."""
    if not noise.directions:
        return with_look(denoise_frames, planes, noise, tuning)
    table = np.array(noise.directions[0])
    undirected = scale_directions(with_margins(planes), table, -1)
    denoised, kept = with_look(denoise_frames, undirected, noise, tuning)
    return without_margins(scale_directions(denoised, table, 1), planes.shape), kept


def _denoise_uneven(
    planes: Array, levels: Array, noise: NoiseModel, tuning: Tuning
) -> tuple[Array, Kept]:
    """For planes whose noise is `levels` times that of the model."""
    # Only the detail is scaled by the map, or its slopes would show in the shading.
    shift = np.zeros((), np.float32)
    if levels[0, 0].size > 1:
        typical = np.sqrt((levels**2).mean(axis=(2, 3), keepdims=True))
        shift = smoothed(planes)
        shift *= levels / typical - 1
    even = planes + shift
    even /= levels
    denoised, kept = denoise_even(even, noise, tuning)
    denoised *= levels
    denoised -= shift
    return denoised, kept


def _smooth_levels(levels: Array, runs: list[slice]) -> None:
    """Smooth the levels along each run, or the errors of their estimates would make it flicker.

    A leap is no such error, as where two exposures take turns.
    """
    from scipy.ndimage import gaussian_filter1d

    log_levels = np.log(levels).mean(axis=(0, 2, 3))
    after_leaps = np.flatnonzero(np.abs(np.diff(log_levels)) > np.log(LEVEL_LEAP)) + 1
    starts = {run.start for run in runs} | set(after_leaps.tolist())
    for start, stop in pairwise([*sorted(starts), levels.shape[1]]):
        variances = gaussian_filter1d(levels[:, start:stop] ** 2, LEVEL_SMOOTHING, axis=1)
        levels[:, start:stop] = np.sqrt(variances)


def _may_be_set(planes: Array) -> bool:
    """Whether the frames are many and small, as in a set of digits or faces."""
    _, frames, height, width = planes.shape
    return bool(frames >= MIN_MIXTURE_FRAMES and height * width <= MAX_MIXTURE_PIXELS)


def denoise_frames(planes: Array, noise: NoiseModel, tuning: Tuning) -> tuple[Array, Kept]:
    """Stabilised CNYX planes: related frames together, small ones as a set, and others alone."""
    if not tuning.across_frames:
        return _denoise_each(planes, noise, tuning)
    if tuning.slices > 1:
        return _denoise_volumes(planes, noise, tuning)
    # A copy of a frame has the same noise. It adds nothing, and would cut its run in two.
    is_new = np.insert((planes[:, 1:] != planes[:, :-1]).any(axis=(0, 2, 3)), 0, True)
    if not is_new.all():
        result, kept = denoise_frames(planes[:, is_new], noise, tuning)
        return result[:, is_new.cumsum() - 1], kept
    may_be_set = _may_be_set(planes)
    runs = find_runs(planes, noise, may_be_set)
    if len(runs) == planes.shape[1]:  # no two frames are related
        denoise = _denoise_set if may_be_set else _denoise_each
        return denoise(planes, noise, tuning)
    lone_frames = [run.start for run in runs if _is_single(run)]
    parts: list[Part] = [(lone_frames, _denoise_each)] if lone_frames else []
    parts += [(run, denoise_sequence) for run in runs if not _is_single(run)]
    return _denoise_parts(planes, parts, noise, tuning)


def _is_single(run: slice) -> bool:
    return bool(run.stop == run.start + 1)


def _denoise_volumes(planes: Array, noise: NoiseModel, tuning: Tuning) -> tuple[Array, Kept]:
    """For frames that are T and Z. Groups reach along each axis on which frames are related."""
    slices = tuning.slices
    tuning = tuning._replace(slices=1)
    volumes = planes.reshape(len(planes), -1, slices, *planes.shape[2:])
    middle_volume = volumes[:, volumes.shape[1] // 2]
    if 2 * len(find_runs(middle_volume, noise)) > slices:  # most slices are unrelated
        in_time = [(np.s_[z::slices], denoise_frames) for z in range(slices)]
        return _denoise_parts(planes, in_time, noise, tuning)
    parts: list[Part] = [
        (run.start, denoise_frames) if _is_single(run) else (run, denoise_sequence)
        for run in find_runs(volumes, noise)
    ]
    result, kept = _denoise_parts(volumes, parts, noise, tuning)
    return result.reshape(planes.shape), kept


def _denoise_parts(
    planes: Array, parts: Sequence[Part], noise: NoiseModel, tuning: Tuning
) -> tuple[Array, Kept]:
    result = np.empty_like(planes)
    kept = []
    share = share_left()
    for frames, denoise in parts:
        part = planes[:, frames]
        with portion(share * part.size / planes.size):
            result[:, frames], part_kept = denoise(part, noise, tuning)
        kept.append(part_kept)
    return result, Kept.mean(kept)


def _denoise_each(planes: Array, noise: NoiseModel, tuning: Tuning) -> tuple[Array, Kept]:
    _, frames, height, width = planes.shape
    result = np.empty_like(planes)

    def denoise_frame(frame: int) -> Kept:
        result[:, frame], kept = tuning.denoise(planes[:, frame], noise)
        return kept

    map_frames = ordered_map if height * width <= SHARED_PIXELS else map
    kept = list(counted(map_frames(denoise_frame, range(frames)), frames))
    return result, Kept.mean(kept)


def _denoise_set(planes: Array, noise: NoiseModel, tuning: Tuning) -> tuple[Array, Kept]:
    """Classes from the whole set suit repeated shapes; groups in a montage suit the rest."""
    _, frames, height, width = planes.shape
    per_montage = max(limits.CHUNK_SIDE**2 // (height * width), MIN_MIXTURE_FRAMES)
    results = []
    kept = []
    for part in np.array_split(planes, -(-frames // per_montage), axis=1):
        part_result, part_kept = _denoise_montage(part, noise, tuning)
        results.append(part_result)
        kept.append(part_kept)
    result = np.concatenate(results, axis=1)
    if not noise.correlated:
        levels = np.float32(tuning.strength) * amplitudes(noise, np.zeros((1, 1, 1)))
        by_classes = denoise_by_mixture(planes / levels, tuning.effort) * levels
        result = (result + by_classes) / 2
    return result, Kept.mean(kept)


def _denoise_montage(planes: Array, noise: NoiseModel, tuning: Tuning) -> tuple[Array, Kept]:
    """Lay the frames out as one image, so that groups find patches in other frames."""
    channels, frames, height, width = planes.shape
    columns = math.ceil(math.sqrt(frames * height / width))
    # Spare cells hold images turned upside down, as exact copies would pass their noise for signal.
    spare = planes[:, np.arange(-frames % columns) % frames, ::-1, ::-1]
    cells = np.concatenate([planes, spare], axis=1).reshape(channels, -1, columns, height, width)
    montage = cells.swapaxes(2, 3).reshape(channels, 1, -1, columns * width)
    montage, kept = _denoise_each(montage, noise, tuning)
    cells = montage.reshape(channels, -1, height, columns, width).swapaxes(2, 3)
    return cells.reshape(channels, -1, height, width)[:, :frames], kept
