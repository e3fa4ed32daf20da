"""What a target asks of a whole input, and each chunk's share of that."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from imgpca.arrays import Array, Floats
from imgpca.codec.blocks.adaptive_decoder import MAX_CHANNELS
from imgpca.codec.blocks.adaptive_encoder import AdaptiveCoder
from imgpca.codec.original import Original
from imgpca.codec.tolerance import Tolerance
from imgpca.errors import OptionError
from imgpca.image.spec import MAX_COLOUR_CHANNELS, Spec
from imgpca.image.stack import Stack
from imgpca.job_options import CompressOptions
from imgpca.noise.model import NoiseModel
from imgpca.pipeline.grid import GridChunk
from imgpca.pipeline.metrics import magnitude, require_moderate

DEFAULT_ERROR_SHARE, NOISELESS_ERROR_SHARE = 0.01, 1e-4  # of the range
DEFAULT_NOISE_SHARE = 0.5
DENOISED_NOISE_SHARE = 0.25  # of the noise that was removed, which hid detail that is plain now
MAX_SPOT_ERROR = 3  # times the default's RMS error
PICKED_VALUES = 2**17  # of each band, or of all together
MIN_SIZE_SHARE, MIN_ERROR_SHARE = 0.95, 10**-0.015  # the margins of 5% and 0.15 dB
ROUNDING = 1 - 1e-9  # so that the sum of the chunks' errors keeps the promise too
MAX_PASSES_FOR_MARGIN = 3
MIN_WEIGHT = 0.1  # of the mean, since the rate model may miss all that a sparse chunk holds


class ChunkSurvey(NamedTuple):
    """`picks` has a row of values for each band that counts alone.

    `curves` has rising steps, and the squared error and the bytes that are foreseen for each.
    """

    values: int
    valid: int
    magnitude: float
    lowest: float
    highest: float
    picks: Array
    curves: Floats | None


def survey_chunk(spec: Spec, foresees: bool, chunk: GridChunk, stack: Stack) -> ChunkSurvey:
    original, channels, curves = Original(stack), spec.nyxc[3], None
    pixels, stride = original.pixels, math.prod(spec.nyxc[:3]) // PICKED_VALUES | 1
    if stack.colour or channels > MAX_COLOUR_CHANNELS:
        picks = pixels.flat[:: stride * channels + 1][None]
    else:
        picks = np.array([pixels[..., band].flat[::stride] for band in range(channels)])
    if foresees and channels <= MAX_CHANNELS:
        require_moderate(original.magnitude)
        model = AdaptiveCoder(original, "adaptive", "fast").rate_model
        curves = np.array([model.steps, model.errors * stack.valid_count, model.sizes])
    extremes = original.lowest, original.highest
    largest = original.magnitude if stack.missing is None else magnitude(stack)
    return ChunkSurvey(pixels.size, stack.valid_count, largest, *extremes, picks, curves)


def used_range(surveys: Sequence[ChunkSurvey]) -> float:
    """The range that the data uses, which a few hot pixels do not set.

    Of a few bands, such as a micrograph's, the dimmest counts.
    """
    seen = [one for one in surveys if one.valid] or surveys
    span = max(one.highest for one in seen) - min(one.lowest for one in seen)
    bands = np.hstack([one.picks for one in seen])
    return min(filter(None, map(_used_range, bands)), default=span)


def follows_noise(dtype: np.dtype[Any], options: CompressOptions) -> bool:
    """Whether the noise sets the error: on request, and by default for all but 8-bit data."""
    if options.noise_error is not None:
        return True
    is_default = not (options.has_target or options.top_k or options.tune == "perceptual")
    return is_default and (dtype.itemsize > 1 or (options.states_noise and not options.denoise))


def tolerance_for(noise: NoiseModel, span: float, options: CompressOptions) -> Tolerance:
    span = span or 1.0
    if options.noise_error is not None:
        return Tolerance(noise, options.noise_error, math.inf, NOISELESS_ERROR_SHARE * span)
    share = DENOISED_NOISE_SHARE if options.denoise else DEFAULT_NOISE_SHARE
    return Tolerance(noise, share, DEFAULT_ERROR_SHARE * span, NOISELESS_ERROR_SHARE * span)


def _used_range(values: Array) -> float:
    """The extremes are left out, since one of them may be a fill value that nobody declared."""
    inner = values[(values != values.min()) & (values != values.max())].astype(float)
    return float(np.ptp(np.quantile(inner, [0.001, 0.999]))) if inner.size else 0.0


class Budget:
    """Shares a `total` of bytes or of squared error between the chunks.

    Each gets what it is foreseen to use at one quantiser step for all, which spends bytes best.
    A chunk that cannot use its share, or cannot keep to it, is pinned to what it did, and the
    others share the rest in another pass. What is left over is used only if it `fills` the total.
    """

    def __init__(
        self, total: float, surveys: Sequence[ChunkSurvey], of_bytes: bool, fills: bool
    ) -> None:
        self.of_bytes, self._total = of_bytes, total if of_bytes else ROUNDING * total
        self._weights = _foreseen_uses(self._total, surveys, of_bytes)
        self._pinned: dict[int, float] = {}
        self._passes = 1 if fills else MAX_PASSES_FOR_MARGIN
        self.shares = [0.0] * len(surveys)
        self._share_out()

    def _share_out(self) -> None:
        free = [number for number in range(len(self.shares)) if number not in self._pinned]
        left, weight = max(self._total - sum(self._pinned.values()), 0), self._weights[free].sum()
        for number in free:
            self.shares[number] = float(left * (self._weights[number] / weight)) if weight else 0.0

    def revise(self, used: Sequence[float]) -> bool:
        """Whether another pass, with the `shares` as they now are, would come nearer."""
        margin = MIN_SIZE_SHARE if self.of_bytes else MIN_ERROR_SHARE
        if sum(used) > self._total:
            pins = {n: use for n, use in enumerate(used) if use > self.shares[n]}
        elif sum(used) < margin * self._total and self._passes < MAX_PASSES_FOR_MARGIN:
            pins = {n: use for n, use in enumerate(used) if use < margin * self.shares[n]}
        else:
            return False
        if pins.keys() <= self._pinned.keys() or len(self._pinned | pins) == len(used):
            return False
        self._pinned, self._passes = self._pinned | pins, self._passes + 1
        self._share_out()
        return True


def _foreseen_uses(total: float, surveys: Sequence[ChunkSurvey], of_bytes: bool) -> Floats:
    counts = np.array([one.values if of_bytes else one.valid for one in surveys], float)
    curves = [one.curves for one in surveys if one.curves is not None]
    if not (curves and counts.any()):
        return counts
    ends = np.log([own[0, [0, -1]] for own in curves])
    steps = np.linspace(ends.min(), ends.max(), 2000)
    uses = np.array([np.interp(steps, np.log(own[0]), own[2 if of_bytes else 1]) for own in curves])
    foreseen = uses[:, np.abs(uses.sum(axis=0) - total).argmin()]
    even = (foreseen.sum() or 1) * counts / counts.sum()
    weights: Floats = np.maximum(foreseen, MIN_WEIGHT * even)
    return weights


def psnr_out_of_reach(options: CompressOptions, reached: float) -> OptionError:
    cause = "mode" if options.model is None else "model"
    return OptionError(
        f"psnr={options.psnr:g} cannot be reached with this {cause}; ask for at most "
        f"{math.floor(100 * reached) / 100:g}, or leave the {cause} out"
    )


def size_out_of_reach(options: CompressOptions, raw: int, least: int) -> OptionError:
    asked = f"ratio={options.ratio:g}" if options.ratio else f"max_bytes={options.max_bytes}"
    return OptionError(
        f"{asked} cannot be reached; the smallest file takes {least} bytes, a ratio of "
        f"{math.floor(raw / least * 100) / 100}"
    )
