"""What an image's channels are, and which noise they hold."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from imgpca.arrays import Array, Mask, either
from imgpca.errors import InputError
from imgpca.image.spec import MAX_COLOUR_CHANNELS
from imgpca.image.stack import Stack
from imgpca.noise.artefacts import with_codes_as_gaps, without_spikes
from imgpca.noise.bands import estimate_bands, grows_with_signal
from imgpca.noise.block_spectra import cut_small_blocks, transform_blocks
from imgpca.noise.clipping import find_clip
from imgpca.noise.estimation import estimate_model
from imgpca.noise.features import quantum
from imgpca.noise.known import Known
from imgpca.noise.level_function import block_energies
from imgpca.noise.model import (
    UNCLIPPED,
    NoiseModel,
    band_sigmas,
    fault_of,
    is_uneven,
    with_sigma_in,
)
from imgpca.noise.rician import has_air, stabilised
from imgpca.noise.sensor import fit_sensor
from imgpca.options import NoiseOptions, SigmaMap

SAMPLED_PIXELS = 4096
RICIAN_ROUNDS = 2
MAX_RICIAN_STEP = 1.3
FAINT_SHARE = 0.25  # of the blocks
EMPTY_SHARE = 0.95  # of equal values; the rest may be a label or a scale bar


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
    codes = None if stack.codes is None else stack.codes[..., :1]
    return replace(stack, pixels=stack.pixels[..., :1], colour=False, codes=codes)


def is_colour(stack: Stack, noise: NoiseModel | None = None) -> bool:
    """A red and green micrograph is two bands: as colour, they would leak into its empty blue.

    A model of three channels has settled the question.
    """
    if not stack.colour:
        return False
    if noise and len(noise.gains) == 3:
        return noise.colour
    return not _has_empty_channel(stack)


def _has_empty_channel(stack: Stack) -> bool:
    total = stack.pixels[..., 0].size
    places = np.random.default_rng(0).integers(total, size=SAMPLED_PIXELS)
    samples = stack.filled[np.unravel_index(places, stack.pixels.shape[:3])]
    usual = samples == np.sort(samples, axis=0)[len(samples) // 2]
    foreground = usual[~usual.all(axis=1)]
    return bool(foreground.size and foreground.mean(axis=0).max() > EMPTY_SHARE)


def estimate_stack_noise(sample: Stack, known: Known) -> NoiseModel:
    """For a sample of an input, which may be all of it."""
    if known.sensor and known.sensor.is_mosaic:
        return fit_sensor(sample.filled, sample.missing, known.sensor)
    sample = first_channel(sample) if is_gray(sample) else sample
    hidden = sample.hidden
    sample = with_codes_as_gaps(sample)
    unusable = either(sample.missing, hidden)
    channels = sample.pixels.shape[3]
    is_cube = channels > MAX_COLOUR_CHANNELS
    estimate = estimate_model if channels == 1 or is_colour(sample) else estimate_bands
    pixels = without_spikes(sample, None)[0].filled if is_cube else sample.filled
    noise = None
    # Values alone cannot tell MRI's air from a background of a few photons, whose mean must stay.
    may_be_rician = is_cube and known.is_scan and not known.kind
    if known.kind == "rician" or (may_be_rician and has_air(pixels, unusable)):
        noise = _estimate_rician(estimate, pixels, unusable, known)
    noise = noise or estimate(pixels, unusable, known)
    # A level for one frame does not fit many, so each is judged when its turn comes.
    has_unseen_frames = known.frames > 1 and not known.is_all(sample.pixels)
    if has_unseen_frames and noise.sigma and not is_uneven(noise):
        return replace(noise, frame_levels=(1.0,))
    return noise


def _estimate_rician(
    estimate: Callable[[Array, Mask | None, Known], NoiseModel],
    pixels: Array,
    gaps: Mask | None,
    known: Known,
) -> NoiseModel | None:
    """The transform needs sigma, and sigma is measured after the transform, so they take turns.

    None if nobody stated the kind, and the noise turns out to grow as that of photons does.
    """
    stated = replace(known, kind="rician", odds=math.inf)
    channels = pixels.shape[3]
    noise = estimate(pixels, gaps, stated)
    sigmas = band_sigmas(noise, channels)
    for _ in range(RICIAN_ROUNDS):
        stable = stabilised(pixels, sigmas)
        noise = estimate(stable, gaps, stated)
        measured = band_sigmas(noise, channels)
        # On the floor, a round goes only half of the way that is left.
        sigmas = measured * (measured / sigmas.clip(1e-300)).clip(1, MAX_RICIAN_STEP)
    if not known.kind and grows_with_signal(stable, gaps):
        return None
    return replace(noise, clip=UNCLIPPED, floor="removed" if known.kind else "kept")


def at_strength(noise: NoiseModel, stack: Stack, strength: float) -> NoiseModel:
    """An estimate that is at least what a strength over 1 asks of the faintest detail.

    Otherwise the option would do nothing where no noise was found.
    """
    least = faintest_detail(stack) * (1 - 1 / strength) if strength > 1 else 0
    return NoiseModel.white(least) if noise.sigma < least / 2 else noise


def faintest_detail(stack: Stack) -> float:
    """The amplitude at middle frequencies in the flatter of the blocks that vary at all."""
    count = SAMPLED_PIXELS // stack.pixels.shape[3] + 64
    values = cut_small_blocks(stack.filled, stack.missing, count)
    if not values.size:
        return 0.0
    blocks = transform_blocks(values, UNCLIPPED)
    energies = block_energies(blocks.coefficients.reshape(-1, blocks.side**2), blocks).middle
    varying = energies[blocks.repeated.ravel() < 1]
    return float(np.sqrt(np.quantile(varying, FAINT_SHARE))) if varying.size else 0.0


def given_noise(stack: Stack, options: NoiseOptions) -> NoiseModel | None:
    """The model that `sigma` or `noise` stands for, if it suits the stack's channels."""
    if isinstance(options.sigma, SigmaMap):
        return NoiseModel.white(options.sigma.rms)
    if options.sigma is not None:
        are_counts = options.sigma <= 2 * quantum(stack.filled)  # whose zeros are true
        return NoiseModel.white(options.sigma, UNCLIPPED if are_counts else find_clip(stack.filled))
    noise = options.noise
    if noise is None:
        return None
    fault = fault_of(noise)
    if fault:
        raise InputError(f"the noise model's {fault}; correct it")
    channels = stack.pixels.shape[3]
    is_of_same_kind = len(noise.gains) == channels and noise.colour == stack.colour
    if not (is_of_same_kind or len(noise.gains) == 1):
        theirs = "colour" if noise.colour else f"{len(noise.gains)} bands"
        ours = "colour" if stack.colour else f"{channels} band(s)"
        raise InputError(
            f"the noise model is of {theirs}, but the image has {ours}; estimate it from an "
            "image of the same kind"
        )
    # Its own sigma is that of another image, if the noise grows.
    here = with_sigma_in(noise, stack.filled, stack.missing)
    return noise if math.isclose(here.sigma, noise.sigma, rel_tol=0.01) else here
