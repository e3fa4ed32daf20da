"""Events that one frame or band holds alone, or a few in a row: flashes, streaks, spectral lines.

The other frames outvote them, so they end up in the removed part. Matched filters find them there.
"""

import math
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
from scipy.fft import fftfreq, irfft2, next_fast_len, rfft2
from scipy.special import ndtri

from imgpca.arrays import Array
from imgpca.denoising.giving_back.batches import map_frames

# The chance that noise passes, for a template of one pixel.
# A larger one has fewer places to match, and takes more.
FALSE_ALARMS = 5e-8
STILL_FALSE_ALARMS = 1e-6  # where the result's own events are evidence too
TAIL_SHARE = 1e-3  # of the responses, which show whether the noise has long tails
TAIL_LEEWAY = 0.93  # so that chance does not raise the limit for Gaussian noise
MIN_TAIL_VALUES = 2**14  # in fewer, one event would be the tail
MIN_REMOVED_SIGMAS = 1.5  # or the filter has kept the event
FOUND_SIGMAS = 2.0  # the most that a value counts once it is found, as it may be part of more
OUTLINE = 0.12  # of a template's peak
SMOOTHING = 0.4  # of a template's size; it keeps the noise out of what is given back
MARGIN = 8  # pixels, so that the FFT does not join opposite edges


class Template(NamedTuple):
    """A Gaussian with these sigmas in pixels, which is tried at several angles."""

    length: float
    width: float
    angles: int = 1

    @property
    def area(self) -> float:
        """The number of pixels that it averages."""
        return max(4 * math.pi * self.length * self.width, 1)


PIXEL, *SPOTS = (Template(width, width) for width in (0.1, 0.8, 1.6, 3.2))
STROKE = Template(1.5, 0.5, angles=4)
STREAK = Template(7, 0.6, angles=12)
# For each number of frames that an event lasts. Thin templates come first, and blur the least.
TEMPLATES = {1: [PIXEL, STROKE, STREAK, *SPOTS], 3: [PIXEL, SPOTS[0]], 7: [PIXEL]}


def brief_part(frames: Array) -> Array:
    """How far each value lies beyond both of its neighbours along the first axis."""
    padded = np.pad(frames, [(1, 1)] + [(0, 0)] * (frames.ndim - 1), "reflect")
    before, after = padded[:-2], padded[2:]
    beyond: Array = frames - frames.clip(np.minimum(before, after), np.maximum(before, after))
    return beyond


def lost_events(removed: Array, kept: Array | None = None) -> Array:
    """The events in what was removed from (frame or band, ..., y, x) values with unit white noise.

    `kept` is any part of them that the result has.
    """
    arrays = [removed] if kept is None else [removed, kept]
    lost = map_frames(partial(_matches, TEMPLATES[1]), *arrays)
    for span, templates in TEMPLATES.items():
        if 1 < span <= len(removed):
            rest = removed - lost
            sums = _running_sums(rest, span) / np.float32(math.sqrt(span))
            is_found = map_frames(partial(_matches, templates), sums) != 0
            if is_found.any():
                lost += rest * _running_sums(is_found, span)
    return lost


def _running_sums(values: Array, span: int) -> Array:
    """Over an odd number of neighbours along the first axis. Those of a mask are its dilation."""
    sums = values.copy()
    for shift in range(1, span // 2 + 1):
        sums[shift:] += values[:-shift]
        sums[:-shift] += values[shift:]
    return sums


def _matches(templates: Sequence[Template], removed: Array, kept: Array | None = None) -> Array:
    """What the templates find in (frame, y, x) values, each outside the finds of those before."""
    _, height, width = removed.shape
    shape = next_fast_len(height + MARGIN, True), next_fast_len(width + MARGIN, True)

    def filtered(spectra: Array, transfer: Array) -> Array:
        values: Array = irfft2(spectra * transfer, shape, overwrite_x=True)
        return values[:, :height, :width]

    lost = np.zeros_like(removed)
    is_free = np.ones(removed.shape, bool)
    evidence = removed if kept is None else removed + kept
    # Any frame or band may have more noise than the model says.
    evidence = evidence / np.maximum(removed.std(axis=(1, 2), keepdims=True), 1)
    false_alarms = FALSE_ALARMS if kept is None else STILL_FALSE_ALARMS
    spectra = rfft2(evidence, shape)
    for template in templates:
        sums = np.zeros_like(removed)
        counts = np.zeros(removed.shape, np.uint8)
        for matched, outline, blur in _transfer_functions(template, shape):
            responses = filtered(spectra, matched)
            largest = np.maximum(responses.max(axis=(1, 2)), -responses.min(axis=(1, 2)))
            limit = _limit(responses, largest.max(), template, false_alarms)
            frames = largest > limit
            if frames.any():
                rest = rfft2(removed[frames] * is_free[frames], shape)
                in_rest = filtered(rest, matched) * np.sign(responses[frames])
                is_peak = (np.abs(responses[frames]) > limit) & (in_rest > MIN_REMOVED_SIGMAS)
                peaks = is_peak.astype(np.float32)
                is_inside = is_free[frames] & (filtered(rfft2(peaks, shape), outline) > 0.5)
                sums[frames] += is_inside * filtered(rest, blur)
                counts[frames] += is_inside

        frames = counts.any(axis=(1, 2))
        if frames.any():
            lost[frames] += sums[frames] / counts[frames].clip(1)
            is_free[frames] &= counts[frames] == 0
            limits = np.where(is_free[frames], np.inf, FOUND_SIGMAS).astype(np.float32)
            spectra[frames] = rfft2(evidence[frames].clip(-limits, limits), shape)
    return lost


@lru_cache(maxsize=len(TEMPLATES[1]))
def _transfer_functions(template: Template, shape: tuple[int, int]) -> list[list[Array]]:
    """For each angle: the matched filter, which keeps white noise's level, its outline, a blur."""
    y, x = np.ix_(*(fftfreq(side, 1 / side) for side in shape))
    functions = []
    for angle in np.linspace(0, np.pi, template.angles, endpoint=False):
        along = (x * np.cos(angle) + y * np.sin(angle)) / template.length
        across = (y * np.cos(angle) - x * np.sin(angle)) / template.width
        values = np.exp(-(along**2 + across**2) / 2)
        blur = values ** (1 / SMOOTHING**2) * (y**2 + x**2 <= (2 * template.width) ** 2)
        kernels = values / np.linalg.norm(values), values > OUTLINE, blur / blur.sum()
        functions.append([rfft2(kernel).real.astype(np.float32) for kernel in kernels])
    return functions


def _limit(responses: Array, largest: float, template: Template, false_alarms: float) -> float:
    """What a response must pass. Noise that has long tails or was underrated raises it."""
    limit = float(-ndtri(false_alarms * template.area / template.angles / 2))
    if responses.size < MIN_TAIL_VALUES or largest <= limit:
        return limit
    share = TAIL_SHARE * math.sqrt(template.area)
    picks = responses.ravel()[:: responses.size // (4 * MIN_TAIL_VALUES) | 1]
    tail = np.quantile(np.abs(picks), 1 - share)
    return limit * max(1, float(TAIL_LEEWAY * tail / -ndtri(share / 2)))
