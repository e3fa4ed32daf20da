"""Denoise a long stack a run at a time, with what the runs share settled beforehand."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from imgpca.denoising.channels import as_bands_unless_colour, without_copies
from imgpca.denoising.global_pca import shrinking_filter, top_filter
from imgpca.denoising.noiseless import keep_noiseless
from imgpca.denoising.pieces import settled
from imgpca.denoising.plan import denoise_stack, noise_to_remove
from imgpca.denoising.result import Denoised
from imgpca.errors import InputError
from imgpca.image.reel import Reel
from imgpca.image.stack import Stack
from imgpca.image.windows import Windows, textbook_mode
from imgpca.metrics import default_peak, require_moderate
from imgpca.models.fitting import chosen_k, windows_for
from imgpca.models.series import add_windows
from imgpca.noise.anscombe import stabilise
from imgpca.noise.model import NoiseModel
from imgpca.options import DenoiseOptions
from imgpca.pca.decomposition import Decomposition
from imgpca.pca.streaming import MAX_EXACT_FEATURES, StreamedFit
from imgpca.runtime.progress import counted

MAX_HELD_VALUES = 2**28
FITTING_SHARE = 0.4

RunDenoiser = Callable[[Stack], tuple[str, Denoised]]


def works_in_runs(shape: tuple[int, ...], options: DenoiseOptions) -> bool:
    """A streamed PCA of wide samples is approximate, so a stack that can be held is held."""
    return not is_approximate(shape, options) or math.prod(shape) > MAX_HELD_VALUES


def is_approximate(shape: tuple[int, ...], options: DenoiseOptions) -> bool:
    if options.works_in_pieces:
        return False
    windows = Windows.for_mode(textbook_mode(options.mode, shape), shape, options.patch_size)
    return windows.n_features > MAX_EXACT_FEATURES


def run_denoiser(
    reel: Reel, runs: Callable[[], Iterator[Stack]], sample: Stack, options: DenoiseOptions
) -> RunDenoiser:
    """`runs` and `sample` are those of the reel, with any noise that was to be added."""
    if options.works_in_pieces:
        shared = settled(sample, options)
        return lambda run: denoise_stack(run, shared)
    mode, noise, measure_level = textbook_mode(options.mode, reel.shape), None, False
    as_gray = not options.top_k and _is_gray_throughout(sample, runs, options)

    def prepared(run: Stack) -> Stack:
        return without_copies(run) if as_gray else run

    shape = (reel.shape[0], *prepared(sample).pixels.shape[1:])
    whole = windows_for(mode, shape, options, overlap=True)
    if not options.top_k:
        seen = as_bands_unless_colour(prepared(sample), options.noise)
        noise, measure_level = noise_to_remove(seen, mode, options)
        if not (noise.sigma and options.strength):
            unchanged = Denoised(np.zeros(0), noise, None)
            return lambda run: (mode, unchanged._replace(pixels=run.pixels.copy()))

    def windows_of(run: Stack) -> Windows:
        return Windows.for_mode(mode, run.pixels.shape, options.patch_size, True)

    passing = counted(map(prepared, runs()), len(reel.spans()), FITTING_SHARE)
    fit = _fit(passing, windows_of, whole.n_features, noise, options)
    chosen = (
        top_filter(fit, chosen_k(fit, options), whole)
        if noise is None
        else shrinking_filter(fit, whole, noise, options.strength, measure_level)
    )

    def denoise(run: Stack) -> tuple[str, Denoised]:
        own = prepared(run)
        denoised = chosen.apply(own, windows_of(own), options.workers)
        if noise is not None:
            keep_noiseless(denoised.pixels, own.filled, noise)
        pixels = denoised.pixels.repeat(3, axis=-1) if as_gray else denoised.pixels
        return mode, denoised._replace(pixels=pixels)

    return denoise


def _is_gray_throughout(
    sample: Stack, runs: Callable[[], Iterator[Stack]], options: DenoiseOptions
) -> bool:
    if (options.noise and options.noise.colour) or without_copies(sample) is sample:
        return False
    return all(without_copies(run) is not run for run in runs())


def _fit(
    runs: Iterator[Stack],
    windows_of: Callable[[Stack], Windows],
    features: int,
    noise: NoiseModel | None,
    options: DenoiseOptions,
) -> Decomposition:
    streamed = StreamedFit(features, options.k, False, options.workers)
    for run in runs:
        require_moderate(default_peak(run.pixels, run.missing), least=0)
        pixels = run.filled if noise is None else stabilise(run.filled, noise)
        add_windows(streamed, pixels, run.missing, windows_of(run))
    if streamed.count < 2:
        raise InputError("the set has no two samples with valid pixels; check nodata")
    return streamed.decompose()
