"""Settle from a sample what all pieces of a large input must share, so that they match."""

from dataclasses import replace

from imgpca.denoising.channels import as_bands_unless_colour, without_copies
from imgpca.denoising.plan import estimate_stack_noise, given_noise
from imgpca.denoising.stored import capped_by_model
from imgpca.image.stack import Stack
from imgpca.options import DenoiseOptions


def settled(sample: Stack, options: DenoiseOptions) -> DenoiseOptions:
    """The options with one noise model in place of any estimate."""
    if options.top_k:
        return options
    sample = as_bands_unless_colour(without_copies(sample), options.noise)
    noise, model = given_noise(sample, options), options.model
    if noise is None:
        noise = estimate_stack_noise(sample)
        if (
            model
            and model.mode == "image"
            and model.sample_shape == sample.pixels.shape[1:]
            and sample.missing is None
        ):
            noise = capped_by_model(noise, sample, model)
    if sample.pixels.shape[3] == 3 and len(noise.gains) == 1 and noise.spectrum is None:
        # A model of three channels also says whether they are colour.
        noise = replace(
            noise, gains=noise.gains * 3, variances=noise.variances * 3, colour=sample.colour
        )
    return replace(options, sigma=None, noise=noise)
