"""Frames that repeat a scene. Their differences hold the noise, and little else."""

import numpy as np

from imgpca.arrays import Array, block_means

MAX_SIDE = 256  # of the part of a frame that is compared
CELLS = 12  # along the shorter side; their means show the scene more than the noise
MIN_CELL = 4  # pixels
MAX_UNSHARED = 0.25  # the energy of the difference of two frames, over that of their sum
TOLERANCE = 1.12  # a ratio of amplitudes that counts as equal


def find_partners(pixels: Array, slices: int = 1) -> Array:
    """For each of the NYXC frames one that repeats it, or else its own number.

    That is a neighbour in time, which lies `slices` frames away.
    """
    partners = np.arange(len(pixels))
    for first in range(slices):
        partners[first::slices] = first + slices * _partners_in_a_row(pixels[first::slices])
    return partners


def _partners_in_a_row(pixels: Array) -> Array:
    count, height, width, channels = pixels.shape
    own = np.arange(count)
    if count < 2 or min(height, width) < 4 * MIN_CELL:
        return own
    top, left = (max(side - MAX_SIDE, 0) // 2 for side in (height, width))
    frames = pixels[:, top : top + MAX_SIDE, left : left + MAX_SIDE, channels // 2].astype(float)
    frames /= np.abs(frames).max() or 1
    cell = max(min(frames.shape[1:]) // CELLS, MIN_CELL)
    scenes = block_means(frames[..., None], (1, cell, cell)).reshape(count, -1)
    scenes = scenes - scenes.mean(axis=1, keepdims=True)

    change = np.square(scenes[1:] - scenes[:-1]).sum(axis=1)
    shared = np.square(scenes[1:] + scenes[:-1]).sum(axis=1)
    is_linked = (change > 0) & (change < MAX_UNSHARED * shared)  # a copy has the same noise too
    # A difference has the mean of two variances, which is of no use if they are unlike.
    roughness = np.abs(np.diff(frames, 2, axis=2)).mean(axis=(1, 2))
    rougher = np.maximum(roughness[1:], roughness[:-1])
    is_linked &= rougher < TOLERANCE * np.minimum(roughness[1:], roughness[:-1])

    partners = own.copy()
    partners[1:][is_linked] = own[:-1][is_linked]
    partners[:-1][is_linked] = own[1:][is_linked]
    are_repeats = np.mean(partners != own) > 0.5 and not _drifts(scenes, is_linked)
    return partners if are_repeats else own


def _drifts(scenes: Array, is_linked: Array) -> bool:
    """Whether frames differ more from the next but one than from the next.

    Then the scene moves or changes all over, or each frame has some of the last one's noise.
    """
    firsts = np.flatnonzero(is_linked[1:] & is_linked[:-1])
    if not firsts.size:
        return False
    near, far = (np.abs(scenes[firsts + lag] - scenes[firsts]) for lag in (1, 2))
    return bool(np.quantile(far, 0.6) > TOLERANCE * np.quantile(near, 0.6))
