"""Adaptive PCA on frames of gray, colour or separate bands, under any noise model."""

import math
from collections.abc import Sequence
from itertools import pairwise, starmap
from typing import Any

import numpy as np

from imgpca import limits
from imgpca.arrays import Array, Mask
from imgpca.denoising.look import with_look
from imgpca.denoising.mixture import denoise_by_mixture
from imgpca.denoising.nonlocal_pca.schedules import Kept
from imgpca.denoising.sequences import Denoise, Tuning, denoise_sequence, find_runs
from imgpca.noise.level_map import find_levels, smoothed
from imgpca.noise.model import NoiseModel, amplitudes, band_model, grows
from imgpca.noise.stabilisation import StabilisedPlanes
from imgpca.runtime.progress import counted, portion, share_left
from imgpca.runtime.threads import ordered_map

MAX_MIXTURE_PIXELS = 64 * 64  # frames up to this size hold too few patches of their own
MIN_MIXTURE_FRAMES = 8
SHARED_PIXELS = 512 * 512  # frames up to this size are too small to share between threads
STEADY_FRAMES, LEVEL_LEAP = 8, 1.25


def denoise_adaptive(
    pixels: Array, gaps: Mask | None, colour: bool, noise: NoiseModel, tuning: Tuning
) -> tuple[Array, Kept | None]:
    """Denoised NYXC pixels, and what their groups kept."""
    channels = pixels.shape[3]
    if colour or channels == 1:
        return _denoise_channels(pixels, gaps, noise, tuning)
    result, kept = pixels.copy(), []
    for band in range(channels):
        model, part = band_model(noise, band), np.s_[..., band : band + 1]
        if grows(model) or any(model.variances):
            with portion(1 / channels):
                own_gaps = None if gaps is None else gaps[part]
                result[part], part_kept = _denoise_channels(pixels[part], own_gaps, model, tuning)
            kept.append(part_kept)
    return result, Kept.mean(kept) if kept else None


def _denoise_channels(
    pixels: Array, gaps: Mask | None, noise: NoiseModel, tuning: Tuning
) -> tuple[Array, Kept]:
    """For gray or colour. The planes' noise is made even, filtered, and scaled back."""
    planes = StabilisedPlanes(pixels, noise)
    even, shift = planes.values, np.zeros((), np.float32)
    if (levels := find_levels(pixels, planes, noise, gaps, tuning.placement)) is not None:
        if tuning.across_frames and levels.shape[1] > 1:
            _steady(levels, find_runs(even / levels, noise, _may_be_set(even)))
        # Only the detail is scaled by the map, or its slopes would show in the shading.
        typical = np.sqrt((levels**2).mean(axis=(2, 3), keepdims=True))
        if levels[0, 0].size > 1:
            shift = smoothed(even)
            shift *= levels / typical - 1
        even = even + shift
        even /= levels
    denoised, kept = with_look(denoise_frames, even, noise, tuning)
    if levels is not None:
        denoised *= levels
        denoised -= shift
    return planes.to_pixels(denoised, pixels.dtype), kept


def _steady(levels: Array, runs: list[slice]) -> None:
    """Smooth the levels along each run, or the errors of their estimates would make it flicker.

    A leap is no such error, as where two exposures take turns.
    """
    from scipy.ndimage import gaussian_filter1d

    leaps = np.abs(np.diff(np.log(levels).mean(axis=(0, 2, 3)))) > np.log(LEVEL_LEAP)
    starts = {*(run.start for run in runs), *(np.flatnonzero(leaps) + 1).tolist()}
    for run in starmap(slice, pairwise([*sorted(starts), levels.shape[1]])):
        levels[:, run] = np.sqrt(gaussian_filter1d(levels[:, run] ** 2, STEADY_FRAMES, axis=1))


def _may_be_set(planes: Array) -> bool:
    _, frames, height, width = planes.shape
    return bool(frames >= MIN_MIXTURE_FRAMES and height * width <= MAX_MIXTURE_PIXELS)


def denoise_frames(planes: Array, noise: NoiseModel, tuning: Tuning) -> tuple[Array, Kept]:
    """Stabilised CNYX planes: related frames together, small ones as a set, and others alone."""
    frames, may_be_set = planes.shape[1], _may_be_set(planes)
    if not tuning.across_frames:
        return _denoise_each(planes, noise, tuning)
    if tuning.slices > 1:
        return _denoise_volumes(planes, noise, tuning)
    runs = find_runs(planes, noise, may_be_set)
    if len(runs) == frames:
        return (_denoise_set if may_be_set else _denoise_each)(planes, noise, tuning)
    alone = [run.start for run in runs if run.stop == run.start + 1]
    parts: list[tuple[Any, Denoise]] = [(alone, _denoise_each)] if alone else []
    parts += [(run, denoise_sequence) for run in runs if run.stop > run.start + 1]
    return _denoise_parts(planes, parts, noise, tuning)


def _denoise_volumes(planes: Array, noise: NoiseModel, tuning: Tuning) -> tuple[Array, Kept]:
    """For frames that are T and Z. Groups reach along each axis on which frames are related."""
    slices, tuning = tuning.slices, tuning._replace(slices=1)
    volumes = planes.reshape(len(planes), -1, slices, *planes.shape[2:])
    if 2 * len(find_runs(volumes[:, volumes.shape[1] // 2], noise)) > slices:
        in_time = [(np.s_[z::slices], denoise_frames) for z in range(slices)]
        return _denoise_parts(planes, in_time, noise, tuning)
    parts: list[tuple[Any, Denoise]] = [
        (run, denoise_sequence) if run.stop > run.start + 1 else (run.start, denoise_frames)
        for run in find_runs(volumes, noise)
    ]
    result, kept = _denoise_parts(volumes, parts, noise, tuning)
    return result.reshape(planes.shape), kept


def _denoise_parts(
    planes: Array, parts: Sequence[tuple[Any, Denoise]], noise: NoiseModel, tuning: Tuning
) -> tuple[Array, Kept]:
    """Each part is an index of frames, and the function for those."""
    result, kept, share = np.empty_like(planes), [], share_left()
    for frames, denoise in parts:
        with portion(share * (part := planes[:, frames]).size / planes.size):
            result[:, frames], own = denoise(part, noise, tuning)
        kept.append(own)
    return result, Kept.mean(kept)


def _denoise_each(planes: Array, noise: NoiseModel, tuning: Tuning) -> tuple[Array, Kept]:
    result, (_, frames, height, width) = np.empty_like(planes), planes.shape

    def denoise_frame(frame: int) -> Kept:
        result[:, frame], kept = tuning.denoise(planes[:, frame], noise)
        return kept

    each = ordered_map if height * width <= SHARED_PIXELS else map
    return result, Kept.mean(list(counted(each(denoise_frame, range(frames)), frames)))


def _denoise_set(planes: Array, noise: NoiseModel, tuning: Tuning) -> tuple[Array, Kept]:
    """Classes from the whole set suit repeated shapes; groups in a montage suit the rest."""
    _, frames, height, width = planes.shape
    per_montage = max(limits.CHUNK_SIDE**2 // (height * width), MIN_MIXTURE_FRAMES)
    parts = np.array_split(planes, -(-frames // per_montage), axis=1)
    results, kept = zip(*(_denoise_montage(part, noise, tuning) for part in parts), strict=True)
    result = np.concatenate(results, axis=1)
    if not noise.correlated:
        levels = np.float32(tuning.strength) * amplitudes(noise, np.zeros((1, 1, 1)))
        result = (result + denoise_by_mixture(planes / levels, tuning.effort) * levels) / 2
    return result, Kept.mean(list(kept))


def _denoise_montage(planes: Array, noise: NoiseModel, tuning: Tuning) -> tuple[Array, Kept]:
    channels, frames, height, width = planes.shape
    columns = math.ceil(math.sqrt(frames * height / width))
    # Spare cells hold images turned upside down, as exact copies would pass their noise for signal.
    spare = planes[:, np.arange(-frames % columns) % frames, ::-1, ::-1]
    cells = np.concatenate([planes, spare], axis=1).reshape(channels, -1, columns, height, width)
    montage, kept = _denoise_each(
        cells.swapaxes(2, 3).reshape(channels, 1, -1, columns * width), noise, tuning
    )
    cells = montage.reshape(channels, -1, height, columns, width).swapaxes(2, 3)
    return cells.reshape(channels, -1, height, width)[:, :frames], kept
