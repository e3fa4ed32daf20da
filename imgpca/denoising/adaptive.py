"""Adaptive PCA on frames of gray, colour or separate bands, under any noise model."""

import math
from typing import NamedTuple

import numpy as np

from imgpca import limits
from imgpca.arrays import Array, Floats, to_dtype
from imgpca.denoising.mixture import denoise_by_mixture
from imgpca.denoising.nonlocal_pca.pyramid import denoise_planes
from imgpca.denoising.nonlocal_pca.schedules import SCHEDULES, Kept
from imgpca.noise.anscombe import restore, stabilise
from imgpca.noise.local import local_levels
from imgpca.noise.model import NoiseModel, amplitudes, band_model, opponent_rotation
from imgpca.runtime.progress import counted, portion
from imgpca.runtime.threads import ordered_map

FARTHEST = 1e5  # in sigmas from the median; float32 would resolve no noise beyond it
MAX_MIXTURE_PIXELS = 64 * 64  # frames up to this size hold too few patches of their own
MIN_MIXTURE_FRAMES = 8
SHARED_PIXELS = 512 * 512  # frames up to this size are too small to share between threads
RUN_PIXELS = 2**16  # restored by one thread at a time


class Tuning(NamedTuple):
    effort: str = "normal"
    strength: float = 1.0
    origin: tuple[int, int] = (0, 0)  # of a chunk in its image, so that chunks choose alike


class StabilisedPlanes:
    """Pixels as float32 planes in units of their noise, with colour as luma and two chromas."""

    def __init__(self, pixels: Array, noise: NoiseModel) -> None:
        self._noise = noise
        self._stable = stabilise(pixels, noise)
        colour = pixels.shape[-1] == 3
        self._rotation = opponent_rotation(noise.gains, noise.variances) if colour else np.eye(1)
        samples = self._stable.reshape(-1, pixels.shape[-1])
        centred = samples - _typical(samples)
        centred = np.clip(centred, -FARTHEST, FARTHEST, out=centred)
        planes = np.dot(self._rotation, centred.T).astype(np.float32)
        self.values = planes.reshape(-1, *pixels.shape[:-1])

    def to_pixels(self, denoised: Array) -> Floats:
        """Only what was removed passes through float32, so the pixels keep their precision."""
        removed = (self.values - denoised).reshape(len(denoised), -1).T
        stable = self._stable.reshape(removed.shape)
        pixels = np.empty(removed.shape, np.result_type(stable, self._rotation))

        def restore_run(start: int) -> None:
            run = slice(start, start + RUN_PIXELS)
            pixels[run] = restore(stable[run] - np.dot(removed[run], self._rotation), self._noise)

        list(ordered_map(restore_run, range(0, len(pixels), RUN_PIXELS)))
        return pixels.reshape(self._stable.shape)


def _typical(samples: Floats) -> Floats:
    """The median pixel, leaving out constant areas, whose fill value may lie far from the data."""
    stride = len(samples) // 4096 | 1
    picks, neighbours = samples[1::stride], samples[:-1:stride]
    varying = picks[(picks != neighbours).any(axis=1)]
    typical: Floats = np.median(varying if len(varying) else samples[:1], axis=0)
    return typical


def denoise_adaptive(
    pixels: Array, colour: bool, noise: NoiseModel, tuning: Tuning
) -> tuple[Array, Kept | None]:
    """Denoised NYXC pixels, and what their groups kept. No frame is averaged with another."""
    frames, height, width, channels = pixels.shape
    is_set = frames >= MIN_MIXTURE_FRAMES and height * width <= MAX_MIXTURE_PIXELS
    method = _denoise_set if is_set else denoise_frames
    if colour or channels == 1:
        return method(pixels, noise, tuning)
    result, kept = pixels.copy(), []
    for band in range(channels):
        model, part = band_model(noise, band), np.s_[..., band : band + 1]
        if any(model.gains) or any(model.variances):
            with portion(1 / channels):
                result[part], part_kept = method(pixels[part], model, tuning)
            kept.append(part_kept)
    return result, Kept.mean(kept) if kept else None


def denoise_frames(pixels: Array, noise: NoiseModel, tuning: Tuning) -> tuple[Array, Kept]:
    """Each gray or colour frame, denoised alone."""
    frames, height, width, channels = pixels.shape
    schedule, result = SCHEDULES[tuning.effort], np.empty(pixels.shape, pixels.dtype)
    passes = schedule.colour if channels == 3 else schedule.gray

    def denoise_frame(frame: int) -> Kept:
        planes = StabilisedPlanes(pixels[frame], noise)
        noisy = planes.values
        if noise.correlated:
            levels, shading = local_levels(noisy, noise)
            noisy = shading + (noisy - shading) / levels
        denoised, kept = denoise_planes(noisy, noise, tuning.strength, passes, tuning.origin)
        if noise.correlated:
            denoised = shading + (denoised - shading) * levels
        result[frame] = to_dtype(planes.to_pixels(denoised), pixels.dtype)
        return kept

    each = ordered_map if height * width <= SHARED_PIXELS else map
    return result, Kept.mean(list(counted(each(denoise_frame, range(frames)), frames)))


def _denoise_set(pixels: Array, noise: NoiseModel, tuning: Tuning) -> tuple[Array, Kept]:
    """Classes from the whole set suit repeated shapes; groups in a mosaic suit the rest."""
    frames, height, width, _ = pixels.shape
    per_mosaic = max(limits.CHUNK_SIDE**2 // (height * width), MIN_MIXTURE_FRAMES)
    parts = np.array_split(pixels, -(-frames // per_mosaic))
    results, kept = zip(*(_denoise_mosaic(part, noise, tuning) for part in parts), strict=True)
    result = np.concatenate(results)
    if not noise.correlated:
        planes = StabilisedPlanes(pixels, noise)
        levels = np.float32(tuning.strength) * amplitudes(noise, np.zeros((1, 1, 1)))
        classed = denoise_by_mixture(planes.values / levels, tuning.effort) * levels
        result = (result + planes.to_pixels(classed)) / 2
    return to_dtype(result, pixels.dtype), Kept.mean(list(kept))


def _denoise_mosaic(pixels: Array, noise: NoiseModel, tuning: Tuning) -> tuple[Array, Kept]:
    frames, height, width, channels = pixels.shape
    columns = math.ceil(math.sqrt(frames * height / width))
    # Spare cells hold images turned upside down, as exact copies would pass their noise for signal.
    spare = pixels[np.arange(-frames % columns) % frames, ::-1, ::-1]
    cells = np.concatenate([pixels, spare], dtype=float).reshape(-1, columns, *pixels.shape[1:])
    mosaic = cells.swapaxes(1, 2).reshape(1, -1, columns * width, channels)
    mosaic, kept = denoise_frames(mosaic, noise, tuning)
    cells = mosaic.reshape(-1, height, columns, width, channels).swapaxes(1, 2)
    return cells.reshape(-1, *pixels.shape[1:])[:frames], kept
