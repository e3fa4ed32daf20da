"""Look at a result, and say what a user should know of it. Each note names an option to try."""

from collections.abc import Iterator

import numpy as np

from imgpca import limits
from imgpca.denoising.running import Denoised
from imgpca.image.stack import Stack
from imgpca.models.fitting import APPROXIMATE
from imgpca.noise.artefacts import find_spikes, find_stripes, with_fills_as_gaps
from imgpca.noise.choice import faintest_detail
from imgpca.noise.features import RING_SIZES, SIDE, cut_grid, ring_energies
from imgpca.noise.model import UNCLIPPED, NoiseModel, grows, variance_at
from imgpca.noise.sensor import fit_sensor
from imgpca.pipeline.run import sample

CHECKED_SHARE = 8  # a chunk holds this many times the values that are looked at
VISIBLE_SHARE = 0.01  # of the range, or of the mean
GRAIN_LEFT = 0.8  # of the RMS that was removed
MIN_SPIKES, MIN_SPIKE_SHARE = 4, 2e-5
STRIPE_SHARE = 0.25  # of the noise's sigma
FAINT_SHARE = 1 / 250  # of the range
FLOOR_RINGS, FLOOR_QUANTILES = slice(3, 6), (0.05, 0.35)
FLOOR_RATIO = 2.5  # from tools/tune_floor_ratio.py
SENSOR_TEXTURE = 1.3  # noise alone gives up to 1.15

NOTHING_REMOVED = (
    "no noise was found, so none was removed; if there is some, give --sigma, or --strength 2"
)
NOISE_LEFT = (
    "fine grain is left, as it was taken for detail; if it is noise, raise --strength or --sigma"
)
NO_PLAIN_AREA = (
    "no plain area shows the noise, so fine texture may have been taken for it; if detail is lost, "
    "lower --strength or give --sigma"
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
LABELS = "the values are class codes, so they are left as they are"
ASSUMED_ALPHA = (
    "the fourth channel is taken as alpha and left as it is, but does not look like one; "
    "--no-alpha denoises it"
)


def check_result(done: Denoised, removed_rms: float, mean_shift: float) -> Iterator[str]:
    plan, options, noise = done.plan, done.plan.options, done.plan.noise
    count = limits.CHUNK_VALUES // CHECKED_SHARE
    given = sample(done.noisy, count)
    noisy, result = map(with_fills_as_gaps, (given, sample(done.result, count)))
    if done.noisy.metadata.labels:
        yield LABELS
    if plan.approximate:
        yield APPROXIMATE
    if done.noisy.spec.assumed_alpha and not given.has_opacity:
        yield ASSUMED_ALPHA
    if not noisy.valid_count or options.sigma == 0 or options.most_strength == 0:
        return
    if not removed_rms and not options.top_k:
        yield NOTHING_REMOVED
    elif plan.mode in ("adaptive", "patch") and not options.top_k and options.strength >= 1:
        values = result.filled.flat[:: result.pixels.size // 4096 | 1].astype(float)
        span = np.ptp(np.quantile(values, [0.001, 0.999]))
        is_blind = options.sigma is None and options.noise is None
        may_harm = is_blind and removed_rms > FAINT_SHARE * span
        if is_blind and plan.sensor and plan.sensor.is_mosaic:  # whose planes tell grain from noise
            if fit_sensor(noisy.filled, noisy.missing, plan.sensor).texture > SENSOR_TEXTURE:
                yield NO_PLAIN_AREA
        elif not options.look and faintest_detail(result) > max(
            GRAIN_LEFT * removed_rms, VISIBLE_SHARE * span
        ):
            yield NOISE_LEFT
        elif may_harm and floor_ratio(noisy, noise) > FLOOR_RATIO:
            yield NO_PLAIN_AREA
    if abs(mean_shift) > VISIBLE_SHARE * max(abs(noisy.filled.mean(dtype=float)), removed_rms):
        yield UNCLIPPED_MEAN if noise.clip != UNCLIPPED and not grows(noise) else ROUNDED_MEAN
    dithered = np.mean([one.dithered for one in done.figures])
    if grows(noise) and dithered > 0.2 and min(noise.gains) < 2:
        yield DITHERED
    if options.top_k or not noise.sigma:
        return
    if not options.despike:  # saturated hot pixels pass for a fill value
        count = len(find_spikes(given.filled, noise, True, plan.period)[1])
        if count >= max(MIN_SPIKES, MIN_SPIKE_SHARE * noisy.pixels.size):
            yield SPIKES
    if not (options.destripe or noise.correlated):
        floats = noisy.filled.astype(float)
        if max(find_stripes(floats, axis).std() for axis in (1, 2)) > STRIPE_SHARE * noise.sigma:
            yield STRIPES


def floor_ratio(stack: Stack, noise: NoiseModel) -> float:
    """The energy of quiet blocks over that of the quietest, or 1 if there are none to compare.

    Where noise shows by itself, they agree. Those of texture do not.
    """
    if min(stack.pixels.shape[1:3]) < SIDE or noise.level_map or noise.frame_levels:
        return 1.0
    pixels = stack.filled / (noise.sigma or 1)
    luma = pixels.mean(axis=-1)
    rings = ring_energies((luma - luma.mean()).astype(np.float32))[..., FLOOR_RINGS]
    means = np.moveaxis(cut_grid(np.moveaxis(stack.filled, -1, 0)).mean(axis=(-2, -1)), 0, -1)
    expected = variance_at(noise, means).mean(axis=-1) / (noise.sigma or 1) ** 2
    usable = (np.ptp(cut_grid(luma), axis=(-2, -1)) > 0) & (expected > 0)
    if stack.missing is not None:
        usable &= ~cut_grid(stack.missing.sum(axis=-1)).any(axis=(-2, -1))
    if not usable.any():
        return 1.0
    energies = (rings @ RING_SIZES[FLOOR_RINGS])[usable] / expected[usable]
    quietest, quiet = np.quantile(energies, FLOOR_QUANTILES)
    return float(quiet / max(quietest, np.finfo(np.float32).tiny))
