"""What an image's channels are, which noise they hold, and which pixels hold none."""

from dataclasses import replace

import numpy as np

from imgpca.arrays import Array
from imgpca.errors import InputError
from imgpca.image.stack import Stack
from imgpca.job_options import DenoiseOptions
from imgpca.noise.bands import estimate_bands
from imgpca.noise.clipping import find_clip
from imgpca.noise.estimation import estimate_model
from imgpca.noise.model import NoiseModel

SAMPLED_PIXELS = 4096
EMPTY_SHARE = 0.95  # of equal values; the rest may be a label or a scale bar
MIN_CONSTANT_PIXELS = 16
IMPOSSIBLE_PHOTONS = -3.5  # counted from where the variance reaches zero


def is_gray(stack: Stack) -> bool:
    """Whether this is gray that was saved as colour: its noise is not three independent ones."""
    if not stack.colour:
        return False
    for rows in (slice(None, None, 32), slice(None)):  # real colour shows in a few rows
        red, green, blue = np.moveaxis(stack.pixels[:, rows], -1, 0)
        if not all(np.array_equal(red, other, equal_nan=True) for other in (green, blue)):
            return False
    return True


def first_channel(stack: Stack) -> Stack:
    return replace(stack, pixels=stack.pixels[..., :1], colour=False)


def is_colour(stack: Stack, noise: NoiseModel | None = None) -> bool:
    """A red and green micrograph is two bands: as colour, they would leak into its empty blue.

    A model of three channels has settled the question.
    """
    if not stack.colour:
        return False
    return noise.colour if noise and len(noise.gains) == 3 else not _has_empty_channel(stack)


def _has_empty_channel(stack: Stack) -> bool:
    total = stack.pixels[..., 0].size
    places = np.random.default_rng(0).integers(total, size=SAMPLED_PIXELS)
    samples = stack.filled[np.unravel_index(places, stack.pixels.shape[:3])]
    usual = samples == np.sort(samples, axis=0)[len(samples) // 2]
    foreground = usual[~usual.all(axis=1)]
    return bool(foreground.size and foreground.mean(axis=0).max() > EMPTY_SHARE)


def estimate_stack_noise(stack: Stack) -> NoiseModel:
    stack = first_channel(stack) if is_gray(stack) else stack
    if stack.pixels.shape[3] == 1 or is_colour(stack):
        return estimate_model(stack.filled, stack.missing)
    return estimate_bands(stack.filled, stack.missing)


def given_noise(stack: Stack, options: DenoiseOptions) -> NoiseModel | None:
    """The model that `sigma` or `noise` stands for, if it suits the stack's channels."""
    if options.sigma is not None:
        return NoiseModel.white(options.sigma, find_clip(stack.filled))
    noise, channels = options.noise, stack.pixels.shape[3]
    if (
        noise
        and len(noise.gains) > 1
        and (len(noise.gains), noise.colour) != (channels, stack.colour)
    ):
        theirs = "colour" if noise.colour else f"{len(noise.gains)} bands"
        ours = "colour" if stack.colour else f"{channels} band(s)"
        raise InputError(
            f"the noise model is of {theirs}, but the image has {ours}; estimate it from an "
            "image of the same kind"
        )
    return noise


def keep_noiseless(result: Array, pixels: Array, noise: NoiseModel) -> None:
    """Copy constant planes, and values far under the dark level, from NYXC `pixels` to `result`.

    Undoing a clip or the Anscombe transform would shift the former, and lift the latter (black
    borders, labels, fill values) to the dark level.
    """
    _, height, width, channels = pixels.shape
    if height * width >= MIN_CONSTANT_PIXELS:
        middle_rows = pixels[:, height // 2]
        for frame, channel in np.argwhere((middle_rows == pixels[:, 0, :1]).all(axis=1)):
            plane = pixels[frame, ..., channel]
            if (plane == plane[0, 0]).all():
                result[frame, ..., channel] = plane
    gains, variances = (np.resize(part, channels) for part in (noise.gains, noise.variances))
    for channel in np.flatnonzero(gains):
        floor = IMPOSSIBLE_PHOTONS * gains[channel] - variances[channel] / gains[channel]
        band = pixels[..., channel]
        np.copyto(result[..., channel], band, where=band < floor)
