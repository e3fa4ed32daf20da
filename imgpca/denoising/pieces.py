"""Settle from a sample what all pieces of a large input must share, so that they match."""

from dataclasses import replace

from imgpca.denoising.channels import as_bands_unless_colour, without_copies
from imgpca.denoising.methods import estimate_stack_noise, given_noise
from imgpca.options import DenoiseOptions
from imgpca.vectorize.stack import Stack


def works_in_pieces(options: DenoiseOptions) -> bool:
    """The textbook modes fit one PCA to the whole input, unless a model brings it."""
    return options.model is not None or not (
        options.top_k or options.mode in ("patch", "rows", "image")
    )


def settled(sample: Stack, options: DenoiseOptions) -> DenoiseOptions:
    """The options with one noise model in place of any estimate."""
    if options.top_k:
        return options
    sample = as_bands_unless_colour(without_copies(sample), options.noise)
    noise = given_noise(sample, options) or estimate_stack_noise(sample)
    if sample.pixels.shape[3] == 3 and len(noise.gains) == 1 and noise.spectrum is None:
        # A model of three channels also says whether they are colour.
        noise = replace(
            noise, gains=noise.gains * 3, variances=noise.variances * 3, colour=sample.colour
        )
    return replace(options, sigma=None, noise=noise)
