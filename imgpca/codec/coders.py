"""Choose the coder for a chunk, and search for the step that gives an error, a size or a bound."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from imgpca.arrays import Mask, either
from imgpca.codec.blocks.adaptive_encoder import AdaptiveCoder
from imgpca.codec.blocks.perceptual import PerceptualCoder
from imgpca.codec.encoder_input import EncoderInput
from imgpca.codec.format.container import Part
from imgpca.codec.format.decoder import decode_values
from imgpca.codec.format.side_chunks import corrected, count_widths, write_corrections, write_kept
from imgpca.codec.lossless.palette import find_palette
from imgpca.codec.lossless.pixel_encoder import FEW_LEVELS, PIXEL, PixelCoder
from imgpca.codec.lossless.planes import repeats
from imgpca.codec.rate import Attempt, meet_error, meet_size
from imgpca.codec.top_k.encoder import ModelCoder, TopKCoder
from imgpca.image.spec import MAX_COLOUR_CHANNELS, Region
from imgpca.image.stack import avoid_nodata
from imgpca.image.windows import Windows
from imgpca.models.fitting import chosen_k
from imgpca.options import CompressOptions
from imgpca.pca.decomposition import Decomposition
from imgpca.pipeline.metrics import check_magnitude, distances, strips
from imgpca.runtime.threads import ordered_map

TOP_K_LOSS_DB = 0.095  # that quantising may add to the error of k components
TOP_K_TOLERANCE_DB = 0.05
TRIAL_VALUES = 2**18  # in the sample on which two coders compete
GLANCE_VALUES = 2**16  # in the sample that tells a drawing from a photo
TINY_VALUES = 2**12
MIN_REPEATS = 0.3  # the share of values that repeat their neighbours in a drawing
STEP_IN_WIDTHS = 0.7  # of a base under corrections of this width
STEP_IN_NOISES = 1.5  # of a cube's base
PIXEL_PROBES = 3  # the pixel coder's size jumps with the count of levels


@dataclass(frozen=True, eq=False)
class Coders:
    """The coders that the options allow. `fit` is the whole input's PCA, in a textbook mode."""

    options: CompressOptions
    peak: float
    fit: Decomposition | None = None

    @property
    def is_auto(self) -> bool:
        return self.options.mode == "auto"

    def exactly(self, source: EncoderInput) -> Attempt:
        """Without loss. Only a cube of whole numbers gains from a PCA then."""
        is_cube = source.pixels.shape[3] > MAX_COLOUR_CHANNELS and source.resolution
        if self.options.mode == PIXEL or (self.is_auto and not is_cube):
            return PixelCoder(source, self.options.effort).lossless()
        check_magnitude(source.magnitude)
        return self.within_bound(source, 0)

    def top_k(self, source: EncoderInput, negligible_error: float) -> Attempt:
        """The k components, quantised so finely that it adds little to their error."""
        coder = self._textbook_coder(source)
        allowed = coder.unquantised_error() * 10 ** (TOP_K_LOSS_DB / 10)
        return meet_error(coder, max(allowed, negligible_error), TOP_K_TOLERANCE_DB)

    def at_step(self, source: EncoderInput, step: float) -> Attempt:
        return self._coder(source, "adaptive").attempt(step)

    def within_error(
        self, source: EncoderInput, allowed: float, max_step: float = math.inf
    ) -> Attempt:
        """The smallest attempt whose mean squared error is allowed, or else the nearest."""

        def encode(given: EncoderInput, mode: str) -> Attempt:
            coder = self._coder(given, mode)
            coder.coarsest = max(min(coder.coarsest, max_step), coder.finest)
            return meet_error(coder, allowed)

        def cost(attempt: Attempt) -> tuple[float, float]:
            return attempt.error > allowed, attempt.size

        is_near_lossless = allowed < 0.5 * source.resolution
        best = self._by_best_mode(source, is_near_lossless, encode, cost)
        if best.error > allowed and self.is_auto:
            return encode(source, PIXEL)
        return best

    def within_size(self, source: EncoderInput, allowed: int) -> Attempt:
        """The best attempt in this many bytes, or else the smallest."""
        overruns: dict[Attempt, int] = {}

        def encode(given: EncoderInput, mode: str) -> Attempt:
            share = allowed * given.pixels.size // source.pixels.size
            probes = PIXEL_PROBES if mode == PIXEL else 0
            attempt = meet_size(self._coder(given, mode), share, probes)
            overruns[attempt] = attempt.size if attempt.size > share else 0
            return attempt

        def cost(attempt: Attempt) -> tuple[float, float]:
            return overruns[attempt], attempt.error

        is_near_lossless = 4 * allowed > source.pixels.nbytes
        best = self._by_best_mode(source, is_near_lossless, encode, cost)
        if overruns[best] and self.is_auto:
            return min(best, encode(source, PIXEL), key=lambda attempt: attempt.size)
        return best

    def within_bound(self, source: EncoderInput, bound: float) -> Attempt:
        """A base, and corrections that bring every value within the bound."""

        def encode(given: EncoderInput, mode: str) -> Attempt:
            coder = self._coder(given, mode)
            spectrum = None
            if not isinstance(coder, PixelCoder):
                step = _base_step(given, bound, coder.fit)
                base = coder.attempt(min(max(step, coder.finest), coder.coarsest))
                bases = base.parts
                spectrum = base.spectrum
            elif bound:
                bases = list(map(coder.flat, given.parts))
            else:
                return coder.lossless()
            correct = partial(self._with_corrections, given, bound)
            parts = list(ordered_map(correct, list(zip(given.parts, bases, strict=True))))
            return Attempt(mode, spectrum, lambda: math.nan, lambda: parts)

        def cost(attempt: Attempt) -> tuple[float, float]:
            return attempt.size, 0

        return self._by_best_mode(source, is_near_lossless=True, encode=encode, cost=cost)

    def _by_best_mode(
        self,
        source: EncoderInput,
        is_near_lossless: bool,
        encode: Callable[[EncoderInput, str], Attempt],
        cost: Callable[[Attempt], tuple[float, float]],
    ) -> Attempt:
        """The cheaper mode's attempt. Where the pixel coder has a chance, a trial decides."""
        if not self.is_auto:
            return encode(source, self.options.mode)
        if self.options.tune == "perceptual":
            return encode(source, "adaptive")
        mode = "spectral" if source.pixels.shape[3] > MAX_COLOUR_CHANNELS else "adaptive"
        if not (is_near_lossless or looks_drawn(source)):
            return encode(source, mode)
        sample = source.sample(TRIAL_VALUES)
        best = min(encode(sample, mode), encode(sample, PIXEL), key=cost)
        return best if sample is source else encode(source, best.mode)

    def _coder(self, source: EncoderInput, mode: str) -> PixelCoder | AdaptiveCoder | TopKCoder:
        options = self.options
        if mode == PIXEL:
            return PixelCoder(source, options.effort)
        if options.tune == "perceptual":
            return PerceptualCoder(source, self.peak, options.effort)
        if self.fit is None and options.model is None:
            return AdaptiveCoder(source, mode, options.effort)
        return self._textbook_coder(source)

    def _textbook_coder(self, source: EncoderInput) -> TopKCoder:
        options = self.options
        if options.model is not None:
            return ModelCoder(source, options.model, options)
        assert self.fit is not None
        mode = "spectral" if self.is_auto else options.mode
        windows = Windows.for_mode(mode, source.pixels.shape, options.patch_size)
        k = chosen_k(self.fit, options) if options.top_k else None
        return TopKCoder(source, mode, windows, self.fit, k)

    def _with_corrections(
        self, source: EncoderInput, bound: float, task: tuple[Region, Part]
    ) -> Part:
        """The part corrected. Values that are beyond the bound even so are kept as they are."""
        region, part = task
        width = _correction_width(source, bound)
        stack = source.stack.crop(region)
        pixels = source.pixels[region]
        decoded = decode_values(part, pixels.shape, pixels.dtype, self.options.model)
        if width:
            part = part.with_side_chunks(write_corrections(pixels, decoded, width))
        beyond: Mask = np.empty(decoded.shape, bool)
        # As an int, the bound compares exactly with the widest integers.
        limit = min(math.floor(bound), 2**64 - 1) if source.resolution else bound
        for strip in strips(decoded.shape):
            wanted = pixels[strip]
            values = decoded[strip]
            if width:
                values = corrected(values, count_widths(wanted, values, width), width)
            if stack.nodata is not None:
                avoid_nodata(values, stack.nodata)
            beyond[strip] = distances(wanted, values) > limit
            if not bound:
                beyond[strip] |= np.signbit(wanted) != np.signbit(values)
        kept = either(beyond if beyond.any() else None, stack.missing)
        if kept is None:
            return part
        return part.with_side_chunks(write_kept(stack.pixels, kept))


def looks_drawn(source: EncoderInput) -> bool:
    """Whether it is tiny, or has the flat ground or few colours of text, masks and digits."""
    if source.pixels.size <= TINY_VALUES:
        return True
    glance = source.sample(GLANCE_VALUES).pixels
    is_flat = repeats(np.moveaxis(glance, 3, 1)) > MIN_REPEATS
    if is_flat or len(np.unique(glance.ravel()[::7])) <= FEW_LEVELS:
        return True
    return glance.shape[3] > 1 and find_palette(glance) is not None


def _base_step(source: EncoderInput, bound: float, fit: Decomposition) -> float:
    """So fine that few values need a correction, but not finer than a cube's noise.

    That noise costs fewer bits in the corrections than in the base.
    """
    step = max(STEP_IN_WIDTHS * _correction_width(source, bound), 2 * source.resolution)
    if source.pixels.shape[3] <= MAX_COLOUR_CHANNELS:
        return step
    return max(step, STEP_IN_NOISES * math.sqrt(np.median(fit.variances)))


def _correction_width(source: EncoderInput, bound: float) -> float:
    """The step of the corrections. For floats it leaves room for the rounding to their type."""
    if source.resolution:
        return 2.0 * math.floor(bound) + 1
    float_spacing = float(np.finfo(source.pixels.dtype).eps) * source.magnitude
    return 2 * (bound - min(float_spacing, bound / 4))
