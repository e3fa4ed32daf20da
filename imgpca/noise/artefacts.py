"""What is neither scene nor noise: codes, constant areas, spikes and stripes."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from imgpca.arrays import Array, Floats, Mask, either, to_dtype
from imgpca.image.spec import MAX_COLOUR_CHANNELS
from imgpca.image.stack import Stack
from imgpca.noise.clipping import find_clip
from imgpca.noise.codes import find_codes
from imgpca.noise.estimation import is_mosaic
from imgpca.noise.features import quantum
from imgpca.noise.model import NoiseModel, photon_scale, terms_of, variance_at
from imgpca.pipeline.metrics import strips

SAMPLED_VALUES = 2**14
SMALL_AREA_SIDE = 5
LARGE_AREA_SIDE = 24
IMPOSSIBLE_PHOTONS = -3.5  # counted from where the variance reaches zero
SPIKE_SIGMAS = 5.0
GROSS_SPIKE_SIGMAS = 12.0
MIDDLE = 12  # of a pixel's 5x5 neighbours
SPIKE_RANKS = [3, 12, 21]  # of those 25 values; a cosmic ray's track may take three
RANKS_APART = 2.13  # the outer two, in sigmas
MIN_SHARPNESS = 0.7  # the share of a spike that stands out of its 3x3 neighbours too
STAR_SPILL = 0.3  # of the peak, in two opposite neighbours, for a star of one pixel's width
SPIKE_BANDS = 3  # a cosmic ray lights fewer on each side, and an object more
BESIDE_SHARE = 0.2  # of a spike; the sharpest star gives the next photosite more
MIN_IMPULSE_SHARE = 0.002  # of the values; fewer stand out one by one
IMPULSE_WIDTH = 0.6  # of the Gaussian that weights the neighbours, in pixels
IMPULSE_DISTANCE = 5  # times that of other pixels from their neighbours
MAX_NEARLY_BLANK = 0.05  # for each pixel that is 0 in every band
MAD_TO_SIGMA = 1.4826
MIN_STRIPE_LENGTH = 16
STRIPE_LIMIT = 4  # deviations; a larger step between two columns is an edge


def with_codes_as_gaps(stack: Stack) -> Stack:
    """The stack with its fills and classes set aside, though nobody declared them."""
    codes = either(find_codes(stack, is_picture=True), _outside_mask(stack.pixels))
    return stack if codes is None else replace(stack, codes=either(stack.codes, codes))


def _outside_mask(pixels: Array) -> Mask | None:
    """The pixels of a cube that are 0 in every band, as outside a mask of the brain.

    Among rare photons that is chance, and then many other pixels are 0 in most bands.
    """
    bands = pixels.shape[3]
    if bands <= MAX_COLOUR_CHANNELS:
        return None
    zeros = bands - np.count_nonzero(pixels, axis=3, keepdims=True)
    is_blank = zeros == bands
    nearly_blank = np.count_nonzero((zeros > 0.75 * bands) & ~is_blank)
    if nearly_blank >= MAX_NEARLY_BLANK * is_blank.sum() or is_blank.all():
        return None
    return np.broadcast_to(is_blank, pixels.shape)


def find_noiseless(pixels: Array, noise: NoiseModel, has_floor: bool = True) -> Mask | None:
    """The values that cannot hold this noise: constant areas, and those under the dark level.

    They are borders, labels, detector gaps and saturated areas, which filtering would shift.
    A camera's values have no floor, since its read noise reaches far under that level.
    """
    gains, darks = photon_scale(noise, pixels.shape[3])
    step = quantum(pixels)
    # A few rows show which channels are worth the search: for squares, and for upright lines.
    rows = pixels[:, ::SMALL_AREA_SIDE]
    far_rows = pixels[:, :: SMALL_AREA_SIDE**2 // 2]
    may_be_constant = (rows[:, :, 1:] == rows[:, :, :-1]).any(axis=(0, 1, 2))
    may_be_constant |= (far_rows[:, 1:] == far_rows[:, :-1]).any(axis=(0, 1, 2))
    found = None
    for channel, (gain, dark) in enumerate(zip(gains, darks, strict=True)):
        band = pixels[..., channel]
        kept = None
        if may_be_constant[channel]:
            kept = _constant_areas(band, LARGE_AREA_SIDE)
            small = None if noise.correlated else _constant_areas(band, SMALL_AREA_SIDE)
            if small is not None:
                # Faint noise and rare photons leave small areas constant by chance.
                values = np.repeat(band[small, None], len(gains), axis=1)
                small[small] = variance_at(noise, values)[:, channel] > 2 * max(step, gain) ** 2
                kept = either(kept, small)
        if gain and has_floor:
            kept = either(kept, band < dark + IMPOSSIBLE_PHOTONS * gain)
        if kept is not None and kept.any():
            found = np.zeros(pixels.shape, bool) if found is None else found
            found[..., channel] = kept
    return found


def _constant_areas(band: Array, side: int) -> Mask | None:
    """The pixels of NYX frames in a constant square of this side, or in a line of as many."""
    across = band[:, :, 1:] == band[:, :, :-1]
    down = band[:, 1:] == band[:, :-1]
    height, width = band.shape[1:]
    rows = min(side, height)
    columns = min(side, width)
    found = None
    if rows * columns >= SMALL_AREA_SIDE**2 and min(rows, columns) > 1:
        corners = _all_of(_all_of(across, 2, columns - 1), 1, rows)
        corners = corners & _all_of(down, 1, rows - 1)[:, :, : corners.shape[2]]
        found = _any_of(_any_of(corners, 1, rows), 2, columns) if corners.any() else None
    for axis, equal in ((1, down), (2, across)):
        if band.shape[axis] < side**2:
            continue
        starts = _all_of(equal, axis, side**2 - 1)
        if starts.any():
            found = either(found, _any_of(starts, axis, side**2))
    return found


def _all_of(mask: Mask, axis: int, length: int) -> Mask:
    """Whether a run of this length starts at each place, found by doubling."""
    mask = mask.swapaxes(0, axis)
    covered = 1
    while covered < length:
        shift = min(covered, length - covered)
        mask = mask[shift:] & mask[:-shift]
        covered += shift
    return mask.swapaxes(0, axis)


def _any_of(starts: Mask, axis: int, length: int) -> Mask:
    """The places that runs of this length cover."""
    margins = [(length - 1,) * 2 if own == axis else (0, 0) for own in range(starts.ndim)]
    return ~_all_of(~np.pad(starts, margins), axis, length)


def find_spikes(
    pixels: Array, noise: NoiseModel | None, gross: bool, period: int = 1
) -> tuple[tuple[Array, ...], Floats]:
    """The NYXC indices of hot and dead pixels and cosmic rays, and what to put in their place.

    A spike stands out of its 5x5 neighbours, and is sharper than anything that a lens draws.
    In the planes of a mosaic with this `period`, the photosites beside it do not stand out.
    """
    _, height, width, channels = pixels.shape
    limit = GROSS_SPIKE_SIGMAS if gross else SPIKE_SIGMAS
    pitch = 2 if is_mosaic(pixels) else 1  # from a pixel to the next of its colour
    if min(height, width) < 3 * pitch:
        return (np.zeros(0, int),) * 4, np.zeros(0)
    least_sigmas = _least_sigmas(pixels, noise, pitch)
    offsets = pitch * (np.indices((5, 5)).reshape(2, -1) - 2)
    is_near = np.abs(offsets).max(axis=0) <= pitch

    places = []
    medians = []
    for frames, rows in strips(pixels.shape):
        is_suspect = _beside_jumps(pixels[frames, rows], pitch, limit * least_sigmas)
        suspects = np.argwhere(is_suspect).T + np.array([[frames.start], [rows.start], [0], [0]])
        frame, y, x, channel = suspects
        ys = _mirrored(y[:, None] + offsets[0], height)
        xs = _mirrored(x[:, None] + offsets[1], width)
        around = _Neighbours(frame, ys, xs, channel)
        values = around.values(pixels).astype(float)

        low, median, high = np.sort(values, axis=1)[:, SPIKE_RANKS].T
        excess = values[:, MIDDLE] - median
        sigma = np.maximum((high - low) / RANKS_APART, least_sigmas[channel])
        if noise:
            quadratic, gain, variance = (terms[channel] for terms in terms_of(noise, channels))
            expected = ((quadratic * median + gain) * median + variance).clip(0) + gain**2
            sigma = np.maximum(np.sqrt(expected) * (1 + 2 * np.sqrt(quadratic)), sigma * 0.85)
        sharpness = np.abs(values[:, MIDDLE] - np.median(values[:, is_near], axis=1))
        is_spike = (np.abs(excess) > limit * sigma) & (sharpness > MIN_SHARPNESS * np.abs(excess))
        is_spike &= ~_is_star(values - median[:, None])
        if period > 1:
            is_spike &= _is_in_one_photosite(pixels, around, excess, period)
        elif channels > 2 * SPIKE_BANDS:
            is_spike &= _is_in_few_bands(pixels, around, excess)
        places.append(suspects[:, is_spike])
        medians.append(median[is_spike])
    return tuple(np.hstack(places)), np.concatenate(medians)


def _is_star(excesses: Floats) -> Mask:
    """Of 5x5 values over their median. Light spills along both axes, and a track along one."""
    spills = [excesses[:, MIDDLE - step] + excesses[:, MIDDLE + step] for step in (1, 5)]
    middle = excesses[:, MIDDLE]
    is_star: Mask = np.min(spills * np.sign(middle), axis=0) > STAR_SPILL * np.abs(middle)
    return is_star


class _Neighbours(NamedTuple):
    """The 5x5 places around each of some values. `ys` and `xs` have a column for each place."""

    frame: Array
    ys: Array
    xs: Array
    channel: Array

    def values(self, pixels: Array) -> Array:
        values: Array = pixels[self.frame[:, None], self.ys, self.xs, self.channel[:, None]]
        return values

    def excess(self, pixels: Array) -> Floats:
        """How far each middle value lies above the median."""
        values = self.values(pixels)
        excess: Floats = values[:, MIDDLE] - np.median(values, axis=1)
        return excess


def _least_sigmas(pixels: Array, noise: NoiseModel | None, pitch: int) -> Floats:
    """For each channel, a bound from below on the noise around any pixel."""
    frames, height, _, channels = pixels.shape
    lines = pixels[:: frames // 8 | 1, :: height // 16 | 1].astype(float)
    steps = np.abs(lines[:, :, pitch:] - lines[:, :, :-pitch]).reshape(-1, channels)
    sigmas: Floats = np.maximum(np.median(steps, axis=0) * MAD_TO_SIGMA / 2, quantum(pixels) / 2)
    if noise:  # the differences are those of detail too
        sigmas = np.minimum(sigmas, noise.sigma)
    return sigmas


def _beside_jumps(pixels: Array, pitch: int, least_jumps: Floats) -> Mask:
    """The values that differ by that much from the next or the last in their row."""
    values = pixels.astype(float)
    jumps = np.abs(values[:, :, pitch:] - values[:, :, :-pitch]) > least_jumps
    is_beside = np.zeros(values.shape, bool)
    is_beside[:, :, pitch:] = jumps
    is_beside[:, :, :-pitch] |= jumps
    return is_beside


def _is_in_one_photosite(pixels: Array, around: _Neighbours, excess: Floats, period: int) -> Mask:
    """For the planes of a mosaic, where the next photosites are in other channels."""
    _, height, width, _ = pixels.shape
    row_in_cell, column_in_cell = np.divmod(around.channel, period)
    is_alone = np.ones(len(excess), bool)
    for down, across in ((0, 1), (1, 0), (0, -1), (-1, 0)):
        cells_down, row = np.divmod(row_in_cell + down, period)
        cells_across, column = np.divmod(column_in_cell + across, period)
        beside = around._replace(
            ys=_mirrored(around.ys + cells_down[:, None], height),
            xs=_mirrored(around.xs + cells_across[:, None], width),
            channel=row * period + column,
        )
        is_alone &= beside.excess(pixels) * excess < excess**2 * BESIDE_SHARE
    return is_alone


def _is_in_few_bands(pixels: Array, around: _Neighbours, excess: Floats) -> Mask:
    is_narrow = np.ones(len(excess), bool)
    for shift in (-SPIKE_BANDS, SPIKE_BANDS):
        other_band = around._replace(channel=_mirrored(around.channel + shift, pixels.shape[3]))
        is_narrow &= np.abs(other_band.excess(pixels)) < np.abs(excess) / 2
    return is_narrow


def _mirrored(places: Array, length: int) -> Array:
    inside: Array = length - 1 - np.abs(length - 1 - np.abs(places))
    return inside


def without_spikes(
    stack: Stack, noise: NoiseModel | None, period: int = 1
) -> tuple[Stack, tuple[Array, ...]]:
    """The stack with medians in place of its spikes, and where those were.

    Without a model of the noise, only gross ones are found.
    """
    places, medians = find_spikes(stack.filled, noise, noise is None, period)
    if not medians.size:
        return stack, places
    pixels = stack.pixels.copy()
    pixels[places] = medians
    return stack.with_pixels(pixels), places


def without_impulses(stack: Stack) -> Stack:
    """The stack with the mean of the neighbours in place of salt and pepper.

    That is lone pixels at an end of the range, too many for each to stand out of its neighbours.
    """
    from scipy.ndimage import gaussian_filter, uniform_filter

    pixels = stack.filled
    impulses = np.zeros(pixels.shape, bool)
    fall_by_chance = False
    for end in find_clip(pixels):
        is_at_end = pixels == end
        if is_at_end.mean() < MIN_IMPULSE_SHARE:
            continue
        shares = uniform_filter(is_at_end.astype(np.float32), (1, 5, 5, 1))
        is_lone = is_at_end & (shares < 0.5)
        impulses |= is_lone
        # The rims of burnt-out areas and stars come in groups, and can hide those of one end.
        fall_by_chance |= shares[is_lone].sum() < (2 * is_lone.mean() + 1.5 / 25) * is_lone.sum()
    if not fall_by_chance:
        return stack

    widths = 0, IMPULSE_WIDTH, IMPULSE_WIDTH, 0
    weights = gaussian_filter(1.0 * ~impulses, widths, radius=3)
    sums = gaussian_filter(np.where(impulses, 0.0, pixels), widths, radius=3)
    means = sums / (weights + 1e-300)
    distances = np.abs(pixels - means)
    # Noise that was clipped leaves lone pixels too, but near their neighbours.
    usual = np.median(np.abs(np.diff(means, axis=2))) + np.median(distances[~impulses])
    if np.median(distances[impulses]) < IMPULSE_DISTANCE * usual:
        return stack
    return stack.with_pixels(np.where(impulses, to_dtype(means, pixels.dtype), stack.pixels))


def find_stripes(pixels: Array, axis: int) -> Floats:
    """The offsets of NYXC floats' rows (axis 1) or columns (axis 2), in a shape to subtract.

    They are found in principal components of the channels, since the weak ones hold no scene.
    """
    if min(pixels.shape[1:3]) < MIN_STRIPE_LENGTH:
        return np.zeros((1, 1, 1, 1))
    channels = pixels.shape[3]
    if channels == 1:
        return _offsets(pixels, axis)
    changes = np.diff(pixels, axis=3 - axis).reshape(-1, channels)  # which stripes do not show in
    changes = changes[:: len(changes) // SAMPLED_VALUES | 1].astype(float)
    rotation = np.linalg.eigh(changes.T @ changes)[1].astype(pixels.dtype)
    offsets: Floats = _offsets(pixels @ rotation, axis) @ rotation.T
    return offsets


def _offsets(pixels: Array, axis: int) -> Floats:
    """The median step between neighbours is that of their offsets, plus an error from the scene.

    Independent offsets make successive steps anticorrelated, and both halves of a line agree on
    them. That gives the two variances of a Wiener filter.
    """
    from scipy.fft import dct, idct

    length = pixels.shape[axis]
    halves = np.array_split(np.diff(pixels, axis=axis), 2, axis=3 - axis)
    medians = [np.median(half, axis=3 - axis, keepdims=True) for half in halves]
    first, second = np.moveaxis(np.array(medians, float), axis + 1, -1)
    steps = (first + second) / 2
    steps -= np.median(steps, axis=-1, keepdims=True)
    limit = STRIPE_LIMIT * MAD_TO_SIGMA * np.median(np.abs(steps), axis=-1, keepdims=True)
    # One bad line makes a large step and takes it back; an edge does not.
    padded = np.pad(steps, [(0, 0)] * 3 + [(1, 1)])
    returns = np.minimum(*(np.abs(steps + other) for other in (padded[..., 2:], padded[..., :-2])))
    is_line = (returns < np.abs(steps) / 2) & (np.abs(first - second) < np.abs(steps))
    steps = np.where(is_line, steps, steps.clip(-limit, limit))
    disagreement = np.minimum(np.abs(first - second) / 2, limit)

    # The variances of the scene's error and of the offsets.
    error = (disagreement**2).mean(axis=-1, keepdims=True)
    total = (steps**2).mean(axis=-1, keepdims=True)
    variance = (-steps[..., 1:] * steps[..., :-1]).mean(axis=-1, keepdims=True)
    variance = np.minimum(variance, (total - error) / 2).clip(0)
    error = np.maximum(error, total - 2 * variance * (1 + 3 / length**0.5)) + 1e-300

    # The filter, on the DCT of the summed steps.
    power = variance * 4 * np.sin(np.arange(length) * np.pi / (2 * length)) ** 2
    profile = np.cumsum(np.insert(steps, 0, 0, axis=-1), axis=-1)
    offsets: Floats = np.moveaxis(idct(dct(profile) * power / (power + error)), -1, axis)
    return offsets


def without_stripes(stack: Stack) -> Stack:
    """For a stack of floats."""
    pixels = stack.filled.copy()
    pitch = 2 if is_mosaic(pixels) else 1
    for y, x in np.ndindex(pitch, pitch):
        part = pixels[:, y::pitch, x::pitch]
        for axis in (2, 1):
            part -= find_stripes(part, axis)
    return stack.with_pixels(pixels)
