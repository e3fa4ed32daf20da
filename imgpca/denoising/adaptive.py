"""Adaptive PCA on frames of gray, colour or separate bands, under any noise model."""

import math
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy as np

from imgpca.arrays import Array, Floats, to_dtype
from imgpca.denoising.mixture import denoise_pooled
from imgpca.denoising.nonlocal_pca.pyramid import denoise_planes
from imgpca.denoising.nonlocal_pca.schedules import Kept
from imgpca.denoising.result import Denoised, Tuning
from imgpca.noise.anscombe import restore, stabilise
from imgpca.noise.local import local_levels
from imgpca.noise.model import NoiseModel, amplitudes, band_model, opponent_rotation
from imgpca.runtime.progress import counted, portion
from imgpca.runtime.threads import ordered_map

REGION_SIDE = 1280  # bounds the memory, whatever the frame's size
MARGIN = 64  # context around a region; a multiple of the coarsest scale
FARTHEST = 1e5  # in sigmas from the median; float32 would resolve no noise beyond it
POOLED_PIXELS = 64 * 64  # frames up to this size hold too few patches of their own
MIN_POOLED_FRAMES = 8
SHARED_PIXELS = 512 * 512  # frames up to this size are too small to share between threads
RUN_PIXELS = 2**16  # restored by one thread at a time


class Span(NamedTuple):
    """Along one axis: what a region reads, what it writes, and where that lies in what it read."""

    read: slice
    write: slice
    within: slice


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

    def to_pixels(self, denoised: Array, workers: int | None) -> Floats:
        """Only what was removed passes through float32, so the pixels keep their precision."""
        removed = (self.values - denoised).reshape(len(denoised), -1).T
        stable = self._stable.reshape(removed.shape)
        pixels = np.empty(removed.shape, np.result_type(stable, self._rotation))

        def restore_run(start: int) -> None:
            run = slice(start, start + RUN_PIXELS)
            pixels[run] = restore(stable[run] - np.dot(removed[run], self._rotation), self._noise)

        list(ordered_map(restore_run, range(0, len(pixels), RUN_PIXELS), workers))
        return pixels.reshape(self._stable.shape)


def _typical(samples: Floats) -> Floats:
    """The median pixel, leaving out constant areas, whose fill value may lie far from the data."""
    stride = len(samples) // 4096 | 1
    picks, neighbours = samples[1::stride], samples[:-1:stride]
    varying = picks[(picks != neighbours).any(axis=1)]
    typical: Floats = np.median(varying if len(varying) else samples[:1], axis=0)
    return typical


def denoise_adaptive(pixels: Array, colour: bool, noise: NoiseModel, tuning: Tuning) -> Denoised:
    """Denoise NYXC pixels. No frame is averaged with another, so brief events survive."""
    frames, height, width, channels = pixels.shape
    pooled = frames >= MIN_POOLED_FRAMES and height * width <= POOLED_PIXELS
    method = _denoise_set if pooled else denoise_frames
    if colour or channels == 1:
        result, only = method(pixels, noise, tuning)
        return Denoised(result, noise, only)
    result, kept = pixels.copy(), []
    for band in range(channels):
        model, part = band_model(noise, band), np.s_[..., band : band + 1]
        if any(model.gains) or any(model.variances):
            with portion(1 / channels):
                result[part], part_kept = method(pixels[part], model, tuning)
            kept.append(part_kept)
    return Denoised(result, noise, Kept.mean(kept) if kept else None)


def denoise_frames(pixels: Array, noise: NoiseModel, tuning: Tuning) -> tuple[Array, Kept]:
    """Denoise each gray or colour frame alone, a region at a time."""
    frames, height, width, channels = pixels.shape
    across_frames = frames > 1 and height * width <= SHARED_PIXELS
    workers = 1 if across_frames else tuning.workers
    result = np.empty(pixels.shape, pixels.dtype)

    def denoise_region(region: tuple[int, Span, Span]) -> Kept:
        frame, rows, columns = region
        planes = StabilisedPlanes(pixels[frame, rows.read, columns.read], noise)
        noisy = planes.values
        if noise.correlated:
            levels, shading = local_levels(noisy, noise)
            noisy = shading + (noisy - shading) / levels
        denoised, kept = denoise_planes(
            noisy,
            noise,
            tuning.strength,
            tuning.passes(channels),
            workers,
            (tuning.origin[0] + rows.read.start, tuning.origin[1] + columns.read.start),
        )
        if noise.correlated:
            denoised = shading + (denoised - shading) * levels
        values = planes.to_pixels(denoised, workers)[rows.within, columns.within]
        result[frame, rows.write, columns.write] = to_dtype(values, pixels.dtype)
        return kept

    regions = list(product(range(frames), _spans(height), _spans(width)))
    kept = ordered_map(denoise_region, regions, tuning.workers if across_frames else 1)
    return result, Kept.mean(list(counted(kept, len(regions))))


def _denoise_set(pixels: Array, noise: NoiseModel, tuning: Tuning) -> tuple[Array, Kept]:
    """Classes from the whole set suit repeated shapes; groups in a mosaic suit the rest."""
    frames, height, width, channels = pixels.shape
    columns = math.ceil(math.sqrt(frames * height / width))
    # Spare cells hold images turned upside down, as exact copies would pass their noise for signal.
    spare = pixels[np.arange(-frames % columns) % frames, ::-1, ::-1]
    cells = np.concatenate([pixels, spare], dtype=float).reshape(-1, columns, *pixels.shape[1:])
    mosaic = cells.swapaxes(1, 2).reshape(1, -1, columns * width, channels)
    mosaic, kept = denoise_frames(mosaic, noise, tuning)
    cells = mosaic.reshape(-1, height, columns, width, channels).swapaxes(1, 2)
    result = cells.reshape(-1, *pixels.shape[1:])[:frames]
    if not noise.correlated:
        planes = StabilisedPlanes(pixels, noise)
        levels = np.float32(tuning.strength) * amplitudes(noise, np.zeros((1, 1, 1)))
        classed = denoise_pooled(planes.values / levels, tuning.effort, tuning.workers) * levels
        result = (result + planes.to_pixels(classed, tuning.workers)) / 2
    return to_dtype(result, pixels.dtype), kept


def _spans(length: int) -> Iterator[Span]:
    count = -(-length // REGION_SIDE)
    side = -(-length // (count * MARGIN)) * MARGIN
    for start in range(0, length, side):
        stop, first = min(start + side, length), max(start - MARGIN, 0)
        yield Span(
            slice(first, stop + MARGIN), slice(start, stop), slice(start - first, stop - first)
        )
