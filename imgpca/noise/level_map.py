"""Noise whose level changes over a frame or from frame to frame, on a grid of blocks."""

import math
from typing import NamedTuple

import numpy as np

from imgpca.arrays import Array, Floats, Mask
from imgpca.noise.features import SIDE
from imgpca.noise.known import Known
from imgpca.noise.model import FREQUENCIES, NoiseModel, amplitudes, is_uneven
from imgpca.noise.reading import Reading, read_noise
from imgpca.noise.stabilisation import StabilisedPlanes

EVEN_SPREAD = 0.06  # of the log of the level, under which one level does as well
ANY_LEVEL = (0.01, 50.0, 1.0)  # as `NoiseModel.local`


def log_spread(energies: Floats) -> float:
    """The standard deviation of the log of their roots."""
    return float(np.log(energies).std() / 2)


def split_levels(reading: Reading, energies: Floats) -> tuple[Floats | None, Floats | None]:
    """The blocks' energies as a factor for each frame, and as maps within the frames.

    Either is None where it is 1 but for chance.
    """
    live = reading.live
    counts = live.sum(axis=(1, 2))
    by_frame = ((energies.mean(axis=-1) * live).sum(axis=(1, 2)) + 1e-9) / (counts + 1e-9)
    by_chance = EVEN_SPREAD + 0.25 / np.sqrt(counts.clip(1))
    # Of many frames, some stray by three times as much.
    strays = np.abs(np.log(by_frame)) / 2 / by_chance
    frames_differ = math.hypot(*strays) > math.sqrt(len(strays)) or strays.max() > 3

    maps = energies / by_frame[:, None, None, None]
    is_even = reading.suggests(reading.odds.even) or log_spread(maps[live]) < EVEN_SPREAD
    return by_frame if frames_differ else None, None if is_even else _spread_over_gaps(maps, live)


def _spread_over_gaps(values: Floats, live: Mask) -> Floats:
    """Blocks that show no noise take the mean of their neighbours that do, or else 1."""
    from scipy.ndimage import uniform_filter

    weights = np.broadcast_to(live[..., None], values.shape).astype(float)
    sums = uniform_filter(values * weights, (1, 3, 3, 1))
    counts = uniform_filter(weights, (1, 3, 3, 1))
    filled: Floats = np.where(live[..., None], values, (sums + 1e-3) / (counts + 1e-3))
    return filled


class Placement(NamedTuple):
    """Where a chunk lies: its first frame, row and column, and the input's counts of these."""

    corner: tuple[int, ...]
    extent: tuple[int, ...]


def find_levels(
    pixels: Array,
    planes: StabilisedPlanes,
    model: NoiseModel,
    gaps: Mask | None,
    place: Placement,
    known: Known,
) -> Array | None:
    """Factors on the noise of a chunk's planes, in a shape to divide them by; None if even."""
    if not is_uneven(model):
        return None
    frames, height, width, _ = pixels.shape
    is_of_other_frames = len(model.frame_levels or ()) not in (0, place.extent[0])
    if model.local or is_of_other_frames:
        variances = np.moveaxis(_measured_variances(pixels, planes, model, gaps, known), -1, 0)
        place = Placement((0, 0, 0), (frames, height, width))  # which these cover
    else:
        first = place.corner[0]
        by_frame = (model.frame_levels or ())[first : first + frames] or (1.0,)
        variances = np.multiply.outer(by_frame, model.level_map or ((1.0,),))[None] ** 2
    if variances[0, 0].size > 1:
        _, top, left = place.corner
        down = interpolation(top + np.arange(height), place.extent[1], variances.shape[2])
        across = interpolation(left + np.arange(width), place.extent[2], variances.shape[3])
        variances = down @ variances.astype(np.float32) @ across.T
    levels: Array = np.sqrt(variances, dtype=np.float32)
    return levels


def _measured_variances(
    pixels: Array, planes: StabilisedPlanes, model: NoiseModel, gaps: Mask | None, known: Known
) -> Floats:
    """Factors with the axes frame, row, column and channel."""
    lowest, highest, factor = model.local or ANY_LEVEL
    if min(pixels.shape[1:3]) < SIDE:
        return np.ones((1, 1, 1, 1))
    reading = read_noise(pixels, planes, model, gaps, known)
    energies = reading.energies(amplitudes(model, np.array(FREQUENCIES)) ** 2) * factor**2
    if not model.correlated:
        energies = energies.mean(axis=-1, keepdims=True)
    energies = energies.clip(lowest**2, highest**2)
    if model.local or model.level_map or not reading.live.any():
        return _spread_over_gaps(energies, reading.live)
    by_frame, _ = split_levels(reading, energies)
    return np.reshape(1.0 if by_frame is None else by_frame, (-1, 1, 1, 1))


def interpolation(places: Array, length: int, count: int) -> Array:
    """The matrix that takes `count` values, spread evenly over a length, to some pixels."""
    position = ((places + 0.5) * count / length - 0.5).clip(0, count - 1)
    weights: Array = (1 - np.abs(position[:, None] - np.arange(count))).clip(0).astype(np.float32)
    return weights


def smoothed(planes: Array, cell: int = SIDE) -> Array:
    """(..., y, x) planes blurred by about a cell, by way of a coarse grid. It keeps their sum."""

    def weights(length: int) -> Array:
        count = -(-length // cell)
        apart = (np.arange(length)[:, None] + 0.5) * count / length - 0.5 - np.arange(count)
        near = np.where(np.abs(apart) < 3, np.exp(-((apart / 0.85) ** 2)), 0)
        shares: Array = (near / near.sum(axis=1, keepdims=True)).astype(planes.dtype)
        return shares

    down, across = map(weights, planes.shape[-2:])
    coarse = (down / down.sum(axis=0)).T @ planes @ (across / across.sum(axis=0))
    smooth: Array = down @ coarse @ across.T
    return smooth
