"""Find the values that are codes and not measurements: fills, zeros of gaps, classes and flags.

A measured value is about as frequent as the values next to it, and a code is not.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from imgpca.arrays import Array, Mask
from imgpca.image.stack import Stack

MIN_PLANE_PIXELS = 1024  # smaller frames are judged together
MAX_ADJACENT_CODES = 3  # such as 253, 254 and 255
PEAK_REACH = 16  # distinct values to either side, among which a peak must stand out
PEAK_FACTOR = 8
FLOOR_SHARE = 0.01  # of the values above a floor, that lie on the very next step
FAR_DISTANCE = 3  # times the range of the other values
APART_SHARE = 0.1  # of that range
FOREIGN_SHARE = 0.75  # of the usual distance to a code, that the pixels beside it have at least
MAX_BORDER_SHARE = 0.3  # of a picture's other pixels, that lie beside a gap
LONE_BORDER = 4  # pixels beside each that has a value; a lone one has 8, and one in a line 2
PIXELS_AT_ONCE = 2**15  # are counted together, and are enough to show how values lie
MIN_LINES = 16
ORDERED_VALUES = 9  # fewer do not show whether they have an order
FEW_VALUES = 32
MAX_FLAGS = 256
SCATTERED_SHARE = 0.3  # of the steps between values, that are unlike the step before
PIXELS_PER_CLASS = 4  # at least, on average
THIN_TAIL = 0.1  # the share of the pixels that have the top quarter of the values
MAX_AGREEMENT = 0.5  # Cohen's kappa of neighbouring pixels, in noisy counts
MIN_AGREEMENT = 0.2  # the same, in a map of many classes


class Histogram(NamedTuple):
    values: Array  # the distinct ones, in their order
    counts: Array


def find_codes(stack: Stack, is_picture: bool = False) -> Mask | None:
    """Where a stack has codes, judged in each band and frame; None if nowhere.

    Of a picture, only gaps and classes count: not its clipped black and white, nor its paper.
    """
    codes = np.zeros(stack.pixels.shape, bool)
    for plane in _planes(stack.pixels.shape):
        valid = None if stack.missing is None else ~stack.missing[plane]
        found = _codes_in(stack.pixels[plane], valid, is_picture)
        if np.any(found):  # zeros take no memory until they are written to
            codes[plane] = found
    if stack.colour and codes.any():  # one clipped channel is part of a colour like any other
        red, green, blue = np.moveaxis(codes, 3, 0)
        codes[:] = (red & green & blue)[..., None]
    return codes if codes.any() else None


def _planes(shape: tuple[int, ...]) -> Iterator[tuple[slice, slice, slice, int]]:
    frames, height, width, channels = shape
    together = 1 if height * width >= MIN_PLANE_PIXELS else frames
    for first in range(0, frames, together):
        for channel in range(channels):
            yield np.s_[first : first + together, :, :, channel]


def _codes_in(plane: Array, valid: Mask | None, is_picture: bool) -> Mask | bool:
    plane = np.ascontiguousarray(plane)
    histogram = _histogram(plane if valid is None else plane[valid])
    values, counts = histogram
    if not values.size:
        return False
    is_far = _are_far(values, counts)
    is_peak = np.zeros(len(values), bool)
    is_peak[~is_far] = _are_peaks(values[~is_far], counts[~is_far])
    is_usual = ~(is_far | is_peak)
    if _are_classes(plane, valid, histogram, is_usual, is_picture):
        return True if valid is None else valid

    # At either end a peak is a fill or is clipped. In between, it may be a plain part of a scene.
    is_inner = np.minimum(np.cumsum(is_usual), np.cumsum(is_usual[::-1])[::-1]) > 0
    is_code = ~is_usual
    for number in np.flatnonzero(is_peak if is_picture else is_peak & is_inner):
        is_code[number] = _is_foreign(plane, valid, values[number], is_picture, is_inner[number])
    return _has_any(plane, values[is_code]) if is_code.any() else False


def _histogram(pixels: Array) -> Histogram:
    levels = 256**pixels.itemsize
    if pixels.dtype.kind not in "iu" or pixels.itemsize > 2 or pixels.size < levels:
        return Histogram(*np.unique(pixels, return_counts=True))
    # Counting is many times quicker than sorting, and needs no copy.
    lowest = np.iinfo(pixels.dtype).min
    counts = np.zeros(levels, int)
    for piece in np.array_split(pixels.ravel(), pixels.size // max(PIXELS_AT_ONCE, levels) + 1):
        counts += np.bincount(np.subtract(piece, lowest, dtype=int), minlength=levels)
    present = np.flatnonzero(counts)
    return Histogram((present + lowest).astype(pixels.dtype), counts[present])


def _has_any(plane: Array, values: Array) -> Mask:
    return np.isin(plane, values, kind="sort")  # which for a few values compares them one by one


def _are_far(values: Array, counts: Array) -> Mask:
    """Which of the first and last few sorted values lie apart from all others, as -9999 does.

    One that is repeated need not lie as far off as one that occurs once.
    """
    is_far = np.zeros(len(values), bool)
    if len(values) < 4:
        return is_far
    halves = values.astype(float) / 2  # so that no difference overflows
    steps = np.diff(halves)
    margin = min(len(values) // 4, MAX_ADJACENT_CODES)
    span = halves[-1 - margin] - halves[margin]
    if steps.max() <= APART_SHARE * span:
        return is_far
    is_wide = steps / FAR_DISTANCE > span
    is_clear = (steps > APART_SHARE * span) & (steps / PEAK_FACTOR > np.median(steps))
    for number in range(margin):
        for outer, gap in ((np.s_[: number + 1], number), (np.s_[-1 - number :], -1 - number)):
            is_far[outer] |= is_wide[gap] | (is_clear[gap] & (counts[outer] > 1))
    return is_far


def _are_peaks(values: Array, counts: Array) -> Mask:
    """Which of the sorted values are far more frequent than all but a few of those around them.

    So the top of a narrow bell is none, and nor are the teeth of a histogram like a comb.
    """
    is_narrow_bell = 1 < len(values) < ORDERED_VALUES and _is_bell_shaped(values, counts)
    if len(values) <= MAX_ADJACENT_CODES or counts.max() < PEAK_FACTOR or is_narrow_bell:
        return np.zeros(len(values), bool)
    below = counts[0] if _starts_at_a_floor(values, counts) else 0
    padded = np.pad(counts, PEAK_REACH, constant_values=(below, 0))
    # A rarer value cannot be a peak. Leaving those out spares sorting for nearly all floats.
    candidates = np.flatnonzero(counts >= PEAK_FACTOR)
    around = sliding_window_view(padded, 2 * PEAK_REACH + 1)[candidates]
    usual = np.sort(around, axis=1)[:, -1 - MAX_ADJACENT_CODES]
    is_peak = np.zeros(len(values), bool)
    is_peak[candidates] = counts[candidates] >= PEAK_FACTOR * usual
    return is_peak


def _is_foreign(
    plane: Array, valid: Mask | None, value: float, is_picture: bool, is_inner: bool
) -> bool:
    """Whether the pixels beside those with a value are hardly nearer to it than any others are."""
    has_value = plane == value
    others = ~has_value if valid is None else valid & ~has_value
    beside = has_value.copy()
    for axis in (1, 2):  # a dilation by one pixel
        grown = beside.swapaxes(axis, 0)
        seeds = grown.copy(order="K")
        grown[1:] |= seeds[:-1]
        grown[:-1] |= seeds[1:]
    beside &= others
    if not beside.any():
        return True
    if is_picture and beside.sum() > MAX_BORDER_SHARE * others.sum():  # the paper under strokes
        return False
    if not is_inner and beside.sum() > LONE_BORDER * has_value.sum():  # noise that was clipped
        return False
    near = _mean_distance(plane[beside], value)
    return near > FOREIGN_SHARE * _mean_distance(plane[others], value)


def _mean_distance(pixels: Array, value: float) -> float:
    """Halved, so that nothing overflows."""
    some = pixels[:: len(pixels) // PIXELS_AT_ONCE | 1]
    return float(np.abs(some.astype(float) / 2 - value / 2).mean())


def _starts_at_a_floor(values: Array, counts: Array) -> bool:
    """Whether the data presses against its lowest value, as counts do. Their zeros are measured."""
    if not _are_evenly_spaced(values[:ORDERED_VALUES]):
        return False
    return bool(counts[1] > FLOOR_SHARE * counts[1:].sum())


def _are_evenly_spaced(values: Array) -> bool:
    """But for a few that are rare enough to be absent."""
    steps = np.diff(values.astype(float) / 2)
    return bool(np.mean(steps < 1.5 * steps.min()) > 0.7)


def _are_classes(
    plane: Array, valid: Mask | None, histogram: Histogram, is_usual: Mask, is_picture: bool
) -> bool:
    """Whether the usual values are names rather than amounts."""
    values = histogram.values[is_usual]
    counts = histogram.counts[is_usual]
    if counts.sum() < PIXELS_PER_CLASS * len(values):
        return False
    if len(values) < 2:
        return True
    are_few = len(values) <= FEW_VALUES
    may_be_dim = is_picture and len(values) >= ORDERED_VALUES and _are_evenly_spaced(values)
    if are_few and not (may_be_dim or _is_bell_shaped(values, counts)):
        return True
    if (values % 1 != 0).any():
        return False
    if len(values) <= MAX_FLAGS and _are_scattered(values[counts >= PEAK_FACTOR]):
        return True
    stride = min(plane.size // PIXELS_AT_ONCE, min(plane.shape[1:]) // MIN_LINES) | 1
    for axis, lines in ((1, np.s_[:, :, ::stride]), (2, np.s_[:, ::stride])):
        along = plane[lines].swapaxes(axis, 0)
        measured = ~_has_any(along, histogram.values[~is_usual])
        if valid is not None:
            measured &= valid[lines].swapaxes(axis, 0)
        if not _lie_in_patches(along, measured, values, counts):
            return False
    return True


def _are_scattered(values: Array) -> bool:
    """Whether the steps between the sorted values jump about, as those between bit flags do."""
    if len(values) < ORDERED_VALUES:
        return False
    octaves = np.log2(np.diff(values.astype(float) / 2).clip(0.5))
    return bool(np.mean(np.abs(np.diff(octaves)) > 2) > SCATTERED_SHARE)


def _lie_in_patches(plane: Array, measured: Mask, values: Array, counts: Array) -> bool:
    """Whether pixels repeat along the first axis, and where they do not, have no order."""
    both = measured[1:] & measured[:-1]
    first = plane[:-1][both]
    second = plane[1:][both]
    differ = first != second
    if not differ.any():
        return bool(both.any())
    shares = counts / counts.sum()
    # The commonest value repeats in counts too, as their dark background.
    mode = counts.argmax()
    rest = np.delete(shares, mode)
    differing = differ[first != values[mode]]
    agreement = 1 - differing.sum() / max(len(differing), 1) / (1 - rest @ rest / rest.sum())
    if len(values) <= FEW_VALUES and agreement > MAX_AGREEMENT:
        return True
    if len(values) < ORDERED_VALUES or agreement < MIN_AGREEMENT:
        return False
    # Amounts change by little from one pixel to the next, and names by as much as chance has it.
    jumps = np.searchsorted(values, first[differ]) - np.searchsorted(values, second[differ])
    below = np.cumsum(shares)
    jump_by_chance = 2 * below @ (1 - below)
    return bool(np.abs(jumps).mean() > max(jump_by_chance / 2, 2))


def _is_bell_shaped(values: Array, counts: Array) -> bool:
    """Whether a histogram is that of faint counts: without holes, with one mode and a thin tail."""
    if not _are_evenly_spaced(values):
        return False
    mode = int(counts.argmax())
    for flank in (counts[mode:], counts[mode::-1]):
        if (flank[1:] > 2 * flank[:-1] + PEAK_FACTOR).any():
            return False
    top_quarter = counts[-max(len(counts) // 4, 1) :]
    return bool(top_quarter.sum() < THIN_TAIL * counts.sum())
