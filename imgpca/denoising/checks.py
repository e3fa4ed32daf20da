"""Look at a result, and say what a user should know of it. Each note names an option to try."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from imgpca import limits
from imgpca.denoising.methods.base import Method
from imgpca.denoising.plan import ChunkFigures
from imgpca.errors import LossWarning, ResultWarning
from imgpca.image.source import Source
from imgpca.image.stack import Stack
from imgpca.models.fitting import APPROXIMATE
from imgpca.noise.artefacts import find_spikes, find_stripes, with_codes_as_gaps, without_impulses
from imgpca.noise.estimation import is_mosaic
from imgpca.noise.model import UNCLIPPED, band_sigmas, grows
from imgpca.noise.rician import share_on_floor
from imgpca.notes import Note, Option
from imgpca.pipeline.metrics import Errors
from imgpca.pipeline.run import sample
from imgpca.runtime.caching import cached_property

CHECKED_SHARE = 8  # a chunk holds this many times the values that are looked at
VISIBLE_SHARE = 0.01  # of the mean, and of the RMS that was removed
DITHERED_SHARE = 0.2  # of the values
FLOOR_SHARE = 0.02  # of the values in tissue
MIN_SPIKES = 4
MIN_SPIKE_SHARE = 2e-5
STRIPE_SHARE = 0.25  # of the noise's sigma

LABELS = Note("class-codes", "the values are class codes, so they are left as they are")
ASSUMED_ALPHA = Note(
    "assumed-alpha",
    "the fourth channel was taken for opacity and left unchanged, but it looks like data; "
    "{} denoises it",
    Option("alpha", False),
)
NOTHING_REMOVED = Note(
    "no-noise-found",
    "no noise was found, so none was removed; if you know that there is noise, give {} or {}",
    Option("sigma"),
    Option("noise_kind"),
)
UNCLIPPED_MEAN = Note(
    "mean-unclipped",
    "the mean changed, since values at the end of the range were taken for clipped noise; "
    "if they are true values, give {} a model with no clip",
    Option("noise"),
)
ROUNDED_MEAN = Note(
    "mean-moved",
    "the mean changed, perhaps through rounding or clipping to the pixel type; {} avoids both",
    Option("dtype", "float32"),
)
DITHERED = Note(
    "dithered",
    "the counts are so low that the result is dithered to keep its mean; {} gives a smooth result",
    Option("dtype", "float32"),
)
FLOOR = Note(
    "noise-floor",
    "weak signal lies on the noise floor of MRI magnitudes, which stays; {} removes it",
    Option("noise_kind", "rician"),
)
SPIKES = Note(
    "spikes",
    "single pixels stand out, and are kept; if they are hot pixels or other faults, try {}",
    Option("despike", True),
)
STRIPES = Note(
    "stripes",
    "rows or columns differ in brightness; if those are stripes, try {}",
    Option("destripe", True),
)


@dataclass(frozen=True, eq=False)
class Inspection:
    """What the checks look at. Nothing is read or measured until one of them asks for it."""

    method: Method
    noisy_source: Source
    figures: Sequence[ChunkFigures]  # empty if the chunks were not measured

    @cached_property
    def given(self) -> Stack:
        """A sample of the input."""
        return sample(self.noisy_source, limits.CHUNK_VALUES // CHECKED_SHARE)

    @cached_property
    def noisy(self) -> Stack:
        """That sample, with its codes as gaps."""
        return with_codes_as_gaps(self.given)

    @cached_property
    def removed(self) -> Errors:
        return Errors.merged(chunk.removed for chunk in self.figures)

    @property
    def removed_rms(self) -> float:
        return math.sqrt(self.removed.mse)

    @property
    def mean_shift(self) -> float:
        return sum(chunk.shift for chunk in self.figures) / max(self.removed.values, 1)

    @property
    def expects_change(self) -> bool:
        """Whether valid values were measured, and the options let the method change them."""
        options = self.method.options
        if options.sigma == 0 or options.most_strength == 0:
            return False
        return bool(self.figures) and self.removed.values > 0


Check = Callable[[Inspection], Note | None]


def check_labels(seen: Inspection) -> Note | None:
    return LABELS if seen.noisy_source.metadata.labels else None


def check_exactness(seen: Inspection) -> Note | None:
    return APPROXIMATE if seen.method.is_approximate else None


def check_alpha(seen: Inspection) -> Note | None:
    spec = seen.noisy_source.spec
    is_doubtful = spec.alpha and spec.may_be_alpha and not seen.given.has_opacity
    return ASSUMED_ALPHA if is_doubtful else None


def check_any_change(seen: Inspection) -> Note | None:
    return NOTHING_REMOVED if seen.method.follows_noise and not seen.removed_rms else None


def check_mean(seen: Inspection) -> Note | None:
    shift = abs(seen.mean_shift)
    if shift <= VISIBLE_SHARE * seen.removed_rms or seen.method.noise.floor:
        return None
    if shift <= VISIBLE_SHARE * abs(seen.noisy.filled.mean(dtype=float)):
        return None
    noise = seen.method.noise
    return UNCLIPPED_MEAN if noise.clip != UNCLIPPED and not grows(noise) else ROUNDED_MEAN


def check_dither(seen: Inspection) -> Note | None:
    noise = seen.method.noise
    has_few_counts = grows(noise) and min(noise.gains) < 2
    share = np.mean([chunk.dithered for chunk in seen.figures])
    return DITHERED if has_few_counts and share > DITHERED_SHARE else None


def check_floor(seen: Inspection) -> Note | None:
    noise = seen.method.noise
    if noise.floor != "kept":
        return None
    weak = share_on_floor(seen.noisy.filled, band_sigmas(noise, seen.noisy.pixels.shape[3]))
    return FLOOR if weak > FLOOR_SHARE else None


def check_spikes(seen: Inspection) -> Note | None:
    method = seen.method
    if not method.follows_noise or method.options.despike:
        return None
    # Not in `noisy`, where saturated hot pixels pass for a fill value.
    if without_impulses(seen.given) is not seen.given:
        return SPIKES
    if method.is_idle:  # the dots of a drawing are meant
        return None
    _, spikes = find_spikes(seen.given.filled, method.noise, gross=True, period=method.period)
    least = max(MIN_SPIKES, MIN_SPIKE_SHARE * seen.given.pixels.size)
    return SPIKES if len(spikes) >= least else None


def check_stripes(seen: Inspection) -> Note | None:
    method = seen.method
    if not method.follows_noise or method.is_idle:
        return None
    if method.options.destripe:
        return None
    floats = seen.noisy.filled.astype(float)
    if is_mosaic(floats):  # whose rows differ by their colours
        floats = floats[:, ::2, ::2]
    for axis in (1, 2):
        # Texture gives offsets too, but not the same ones in both halves of a line.
        halves = np.array_split(floats, 2, axis=3 - axis)
        first, second = (find_stripes(half, axis) for half in halves)
        shared = np.mean(first * second)
        is_strong = shared > (STRIPE_SHARE * method.noise.sigma) ** 2
        if is_strong and shared > np.mean((first - second) ** 2):
            return STRIPES
    return None


# In the order of their notes.
CHECKS_OF_INPUT: tuple[Check, ...] = check_labels, check_exactness, check_alpha
CHECKS_OF_CHANGE: tuple[Check, ...] = (
    check_any_change,
    check_mean,
    check_dither,
    check_floor,
    check_spikes,
    check_stripes,
)
# These find how a sound result could be better, and take longer. The others find harm.
TIPS = check_dither, check_floor, check_spikes, check_stripes


def find_notes(seen: Inspection, with_tips: bool) -> list[Note]:
    checks = CHECKS_OF_INPUT + CHECKS_OF_CHANGE if seen.expects_change else CHECKS_OF_INPUT
    notes = (check(seen) for check in checks if with_tips or check not in TIPS)
    return [note for note in notes if note is not None]


def warning_category(note: Note) -> type[Warning]:
    return LossWarning if note.code == APPROXIMATE.code else ResultWarning
