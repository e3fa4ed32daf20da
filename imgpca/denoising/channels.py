"""Three channels that were saved as colour, but are something else."""

from dataclasses import replace

import numpy as np

from imgpca.image.stack import Stack
from imgpca.noise.model import NoiseModel

SAMPLED_PIXELS = 4096
EMPTY_SHARE = 0.95  # of equal values; the rest may be a label or a scale bar


def without_copies(stack: Stack) -> Stack:
    """Gray that was saved as colour, as one channel: its noise is not three independent ones."""
    if not stack.colour:
        return stack
    for rows in (slice(None, None, 32), slice(None)):  # real colour shows in a few rows
        red, green, blue = np.moveaxis(stack.pixels[:, rows], -1, 0)
        if not all(np.array_equal(red, other, equal_nan=True) for other in (green, blue)):
            return stack
    return replace(stack, pixels=stack.pixels[..., :1], colour=False)


def as_bands_unless_colour(stack: Stack, noise: NoiseModel | None = None) -> Stack:
    """A red and green micrograph is two bands: as colour, they would leak into its empty blue.

    A model of three channels has settled the question.
    """
    if not stack.colour:
        return stack
    colour = noise.colour if noise and len(noise.gains) == 3 else not _has_empty_channel(stack)
    return stack if colour else replace(stack, colour=False)


def _has_empty_channel(stack: Stack) -> bool:
    total = stack.pixels[..., 0].size
    places = np.random.default_rng(0).integers(total, size=SAMPLED_PIXELS)
    samples = stack.filled[np.unravel_index(places, stack.pixels.shape[:3])]
    usual = samples == np.sort(samples, axis=0)[len(samples) // 2]
    foreground = usual[~usual.all(axis=1)]
    return bool(foreground.size and foreground.mean(axis=0).max() > EMPTY_SHARE)
