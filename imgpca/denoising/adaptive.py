"""Adaptive PCA on frames of gray, colour or separate bands, under any noise model."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from imgpca import limits
from imgpca.arrays import Array, Mask, to_dtype
from imgpca.denoising.mixture import denoise_by_mixture
from imgpca.denoising.nonlocal_pca.pyramid import denoise_planes
from imgpca.denoising.nonlocal_pca.schedules import SCHEDULES, Kept, Pass
from imgpca.noise.level_map import Placement, find_levels, smoothed
from imgpca.noise.model import NoiseModel, amplitudes, band_model, grows
from imgpca.noise.stabilisation import StabilisedPlanes
from imgpca.runtime.progress import counted, portion
from imgpca.runtime.threads import ordered_map

MAX_MIXTURE_PIXELS = 64 * 64  # frames up to this size hold too few patches of their own
MIN_MIXTURE_FRAMES = 8
SHARED_PIXELS = 512 * 512  # frames up to this size are too small to share between threads


class Tuning(NamedTuple):
    effort: str
    strength: float
    placement: Placement  # so that chunks choose the same groups, and find their levels

    def passes(self, channels: int) -> Sequence[Pass]:
        schedule = SCHEDULES[self.effort]
        return schedule.colour if channels == 3 else schedule.gray


def denoise_adaptive(
    pixels: Array, gaps: Mask | None, colour: bool, noise: NoiseModel, tuning: Tuning
) -> tuple[Array, Kept | None]:
    """Denoised NYXC pixels, and what their groups kept. No frame is averaged with another."""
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
    frames, height, width, _ = pixels.shape
    is_set = frames >= MIN_MIXTURE_FRAMES and height * width <= MAX_MIXTURE_PIXELS
    planes = StabilisedPlanes(pixels, noise)
    even, shift = planes.values, 0
    if (levels := find_levels(pixels, planes, noise, gaps, tuning.placement)) is not None:
        # Only the detail is scaled by the map, or its slopes would show in the shading.
        typical = np.sqrt((levels**2).mean(axis=(2, 3), keepdims=True))
        shift = smoothed(even) * (levels / typical - 1) if levels[0, 0].size > 1 else 0
        even = (even + shift) / levels
    denoised, kept = (_denoise_set if is_set else denoise_frames)(even, noise, tuning)
    if levels is not None:
        denoised = denoised * levels - shift
    return to_dtype(planes.to_pixels(denoised), pixels.dtype), kept


def denoise_frames(planes: Array, noise: NoiseModel, tuning: Tuning) -> tuple[Array, Kept]:
    """Each frame of stabilised CNYX planes, denoised alone."""
    channels, frames, height, width = planes.shape
    result, passes, corner = np.empty_like(planes), tuning.passes(channels), tuning.placement.corner

    def denoise_frame(frame: int) -> Kept:
        result[:, frame], kept = denoise_planes(
            planes[:, frame], noise, tuning.strength, passes, (corner[1], corner[2])
        )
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
    montage, kept = denoise_frames(
        cells.swapaxes(2, 3).reshape(channels, 1, -1, columns * width), noise, tuning
    )
    cells = montage.reshape(channels, -1, height, columns, width).swapaxes(2, 3)
    return cells.reshape(channels, -1, height, width)[:, :frames], kept
