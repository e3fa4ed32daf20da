"""Look at a result, and say what a user should know of it. Each note names an option to try."""

from collections.abc import Iterator

import numpy as np

from imgpca import limits
from imgpca.denoising.artefacts import find_spikes, find_stripes, with_fills_as_gaps
from imgpca.denoising.noise_choice import faintest_detail
from imgpca.denoising.plan import Denoised
from imgpca.models.fitting import APPROXIMATE
from imgpca.noise.model import UNCLIPPED, grows
from imgpca.pipeline.run import sample

CHECKED_SHARE = 8  # a chunk holds this many times the values that are looked at
VISIBLE_SHARE = 0.01  # of the range, or of the mean
GRAIN_LEFT = 0.8  # of the RMS that was removed
MIN_SPIKES, MIN_SPIKE_SHARE = 4, 2e-5
STRIPE_SHARE = 0.25  # of the noise's sigma

NOTHING_REMOVED = (
    "no noise was found, so none was removed; if there is some, give --sigma, or --strength 2"
)
NOISE_LEFT = (
    "fine grain is left, as it was taken for detail; if it is noise, raise --strength or --sigma"
)
UNCLIPPED_MEAN = (
    "the mean moved, as noise that was cut off at the end of the range is undone; if those values "
    "are true, give --noise a model with no clip"
)
ROUNDED_MEAN = "the mean moved; if rounding or the type's range did that, --dtype float32 keeps it"
DITHERED = "few counts are dithered to keep their mean; --dtype float32 gives the fractions"
SPIKES = (
    "single pixels stand out, and are kept; if they are hot pixels or cosmic rays, try --despike"
)
STRIPES = "rows or columns differ in brightness, and that is kept; try --destripe"
ASSUMED_ALPHA = (
    "the fourth channel is taken as alpha and left as it is, but does not look like one; "
    "--no-alpha denoises it"
)


def check_result(done: Denoised, removed_rms: float, mean_shift: float) -> Iterator[str]:
    plan, options, noise = done.plan, done.plan.options, done.plan.noise
    count = limits.CHUNK_VALUES // CHECKED_SHARE
    noisy, result = (with_fills_as_gaps(sample(one, count)) for one in done[:2])
    if plan.approximate:
        yield APPROXIMATE
    if done.noisy.spec.assumed_alpha and not sample(done.noisy, count).has_opacity:
        yield ASSUMED_ALPHA
    if not noisy.valid_count or options.sigma == 0 or options.strength == 0:
        return
    if not removed_rms and not options.top_k:
        yield NOTHING_REMOVED
    elif plan.mode in ("adaptive", "patch") and not options.top_k and options.strength >= 1:
        values = result.filled.flat[:: result.pixels.size // 4096 | 1].astype(float)
        visible = VISIBLE_SHARE * np.ptp(np.quantile(values, [0.001, 0.999]))
        if faintest_detail(result) > max(GRAIN_LEFT * removed_rms, visible):
            yield NOISE_LEFT
    if abs(mean_shift) > VISIBLE_SHARE * max(abs(noisy.filled.mean(dtype=float)), removed_rms):
        yield UNCLIPPED_MEAN if noise.clip != UNCLIPPED and not grows(noise) else ROUNDED_MEAN
    dithered = np.mean([one.dithered for one in done.figures])
    if grows(noise) and dithered > 0.5 and min(noise.gains) < 2:
        yield DITHERED
    if options.top_k or not noise.sigma:
        return
    if not options.despike:
        count = len(find_spikes(noisy.filled, noise, gross=True)[1])
        if count >= max(MIN_SPIKES, MIN_SPIKE_SHARE * noisy.pixels.size):
            yield SPIKES
    if not (options.destripe or noise.correlated):
        floats = noisy.filled.astype(np.float32)
        if max(find_stripes(floats, axis).std() for axis in (1, 2)) > STRIPE_SHARE * noise.sigma:
            yield STRIPES
