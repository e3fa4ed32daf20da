"""Choose the noise model and the denoiser for an input."""

import math
from dataclasses import replace

from imgpca.denoising.adaptive import denoise_adaptive
from imgpca.denoising.channels import as_bands_unless_colour, without_copies
from imgpca.denoising.global_pca import keep_top, shrink
from imgpca.denoising.noiseless import keep_noiseless
from imgpca.denoising.result import Denoised, Tuning
from imgpca.denoising.spectral import denoise_cube
from imgpca.denoising.stored import capped_by_model, keep_top_of_model, shrink_by_model
from imgpca.errors import InputError
from imgpca.image.reel import sampled_frames
from imgpca.image.spec import MAX_COLOUR_CHANNELS
from imgpca.image.stack import Stack
from imgpca.image.windows import textbook_mode
from imgpca.metrics import default_peak, require_moderate, variance
from imgpca.models.fitting import windows_for
from imgpca.models.model import Model, model_windows
from imgpca.noise.bands import estimate_bands
from imgpca.noise.clipping import clip_within, find_clip
from imgpca.noise.estimation import estimate_model
from imgpca.noise.model import NoiseModel
from imgpca.options import DenoiseOptions
from imgpca.pca.rank import asked_k


def denoise_stack(
    stack: Stack, options: DenoiseOptions, origin: tuple[int, int] = (0, 0)
) -> tuple[str, Denoised]:
    """The mode that was used, and its result."""
    shape = stack.pixels.shape
    require_moderate(default_peak(stack.pixels, stack.missing), least=0)
    if options.model is not None:
        return options.model.mode, _apply_model(stack, options.model, options)
    if options.top_k:
        mode = textbook_mode(options.mode, shape)
        return mode, keep_top(stack, windows_for(mode, shape, options, overlap=True), options)
    mode = options.mode
    if mode == "auto":
        mode = "spectral" if shape[3] > MAX_COLOUR_CHANNELS else "adaptive"
    if mode != "spectral" and not (options.noise and options.noise.colour):
        gray = without_copies(stack)
        if gray is not stack:
            _, denoised = denoise_stack(gray, options, origin)
            return mode, denoised._replace(pixels=denoised.pixels.repeat(3, axis=-1))

    stack = as_bands_unless_colour(stack, options.noise)
    windows = None if mode == "adaptive" else windows_for(mode, shape, options, overlap=True)
    noise, measure_level = noise_to_remove(
        _sample(stack) if mode == "image" else stack, mode, options
    )
    tuning = Tuning(options.effort, options.strength, options.workers, origin)
    if not (noise.sigma and options.strength):
        return mode, Denoised(stack.pixels.copy(), noise, None)
    if windows is None:
        denoised = denoise_adaptive(stack.filled, stack.colour, noise, tuning)
    elif mode == "spectral":
        denoised = denoise_cube(stack, windows, noise, tuning)
    else:
        denoised = shrink(stack, windows, noise, tuning, measure_level)
    keep_noiseless(denoised.pixels, stack.filled, noise)
    return mode, denoised


def noise_to_remove(stack: Stack, mode: str, options: DenoiseOptions) -> tuple[NoiseModel, bool]:
    """The model, and whether it is only a ceiling for the level that a PCA will show."""
    given = given_noise(stack, options)
    noise = given or estimate_stack_noise(stack)
    # Rows and whole images show their noise best in their own spectrum, as signal may look white.
    measure_level = mode in ("rows", "image") and not given
    if measure_level and noise.kind in ("none", "correlated"):
        noise = NoiseModel.white(2 * math.sqrt(variance(stack.pixels, stack.missing)))  # no ceiling
    return noise, measure_level


def _sample(stack: Stack) -> Stack:
    """The frames that a streamed set takes its noise from, so that both give the same pixels."""
    numbers = sampled_frames(stack.pixels.shape)
    if len(numbers) == len(stack.pixels):
        return stack
    return replace(stack, pixels=stack.pixels[numbers], alpha=None)


def _apply_model(stack: Stack, model: Model, options: DenoiseOptions) -> Denoised:
    windows = model_windows(model, stack.pixels.shape, overlap=True)
    stack = as_bands_unless_colour(stack, options.noise)
    noise = given_noise(stack, options)
    if noise is None:
        noise = estimate_stack_noise(stack)
        if model.mode == "image" and stack.missing is None:
            noise = capped_by_model(noise, stack, model)
    if (k := asked_k(model.decomposition, options.k, options.keep_variance)) is not None:
        return keep_top_of_model(stack, windows, model, k, noise, options.workers)
    if not (noise.sigma and options.strength):
        return Denoised(stack.pixels.copy(), noise, None)
    tuning = Tuning(options.effort, options.strength, options.workers)
    return shrink_by_model(stack, windows, model, noise, tuning)


def estimate_stack_noise(stack: Stack) -> NoiseModel:
    stack = as_bands_unless_colour(without_copies(stack))
    if stack.colour or stack.pixels.shape[3] == 1:
        return estimate_model(stack.filled, stack.missing)
    return estimate_bands(stack.filled, stack.missing)


def given_noise(stack: Stack, options: DenoiseOptions) -> NoiseModel | None:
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
    return noise and replace(noise, clip=clip_within(noise.clip, stack.filled))
