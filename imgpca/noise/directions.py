"""Noise that is stronger in some directions: along scan lines, in streaks, or after resampling.

Its spectrum is one that is alike in all directions, times a table of factors. Dividing by those
leaves noise that the rest of the estimate and the filter can treat as usual.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.fft import fft2, fftfreq, ifft2, irfft2, next_fast_len, rfft2

from imgpca.arrays import Array, Floats

SIDE = 32  # of a window, and so of the table, whose frequencies are in the order of an FFT
MARGIN = SIDE // 2  # as far as the factors reach in space
MAX_WINDOWS = 2000
FLAT_SHARE = 0.3  # of the windows
FADE = 0.03, 0.09  # cycles per pixel; at lower frequencies the scene's directions would show
SCENE_BAND = 0.2  # cycles per pixel, up to which windows are compared
LEAST_POWER = 1e-3  # of a ring's mean, so that rounding errors are not magnified

_RADII = np.hypot(fftfreq(SIDE)[:, None], fftfreq(SIDE))
_RINGS = np.rint(_RADII * SIDE).astype(int).clip(max=SIDE // 2)


def measure_directions(frames: Array) -> Floats:
    """The table for (frame, y, x) planes, from the periodograms of their flattest windows.

    That is the method of Welch (1967). The squared factors have a mean of 1 in each ring.
    """
    from scipy.ndimage import gaussian_filter

    stride = max(SIDE // 3, round((frames.size / MAX_WINDOWS) ** 0.5))
    windows = sliding_window_view(frames, (SIDE, SIDE), axis=(1, 2))[:, ::stride, ::stride]
    windows = windows[:: windows[..., 0, 0].size // MAX_WINDOWS | 1].reshape(-1, SIDE, SIDE)
    windows = windows - windows.mean(axis=(1, 2), keepdims=True)
    taper = np.hanning(SIDE + 2)[1:-1].astype(np.float32)
    powers = np.abs(fft2(windows * np.outer(taper, taper))) ** 2
    powers = powers[powers.any(axis=(1, 2))]
    if not powers.size:
        return np.ones((SIDE, SIDE))

    # The scene shows most at low frequencies, and least in the geometric mean of the windows.
    powers /= powers[:, FADE[1] < _RADII].mean(axis=1)[:, None, None] + 1e-30
    excess = powers / (np.median(powers, axis=0) + 1e-9)
    order = np.argsort(excess[:, (FADE[0] < _RADII) & (_RADII < SCENE_BAND)].mean(axis=1))
    flattest = powers[order[: int(FLAT_SHARE * len(order)) + 1]]
    power = np.exp(np.log(flattest + 1e-20).mean(axis=0, dtype=float))

    logs = np.log(_over_ring_means(power).clip(LEAST_POWER))
    logs = gaussian_filter(logs, 0.6, mode="wrap") * np.interp(_RADII, FADE, (0, 1))
    return np.sqrt(_over_ring_means(np.exp(logs)))


def _over_ring_means(power: Floats) -> Floats:
    means = np.bincount(_RINGS.ravel(), power.ravel()) / np.bincount(_RINGS.ravel())
    shares: Floats = power / means[_RINGS]
    return shares


def with_margins(planes: Array) -> Array:
    """(..., y, x) planes, mirrored out so that `scale_directions` does not join opposite edges."""
    sides = planes.shape[-2:]
    margins = [(MARGIN, next_fast_len(side + 2 * MARGIN, True) - side - MARGIN) for side in sides]
    return np.pad(planes, [(0, 0)] * (planes.ndim - 2) + margins, "symmetric")


def without_margins(planes: Array, shape: tuple[int, ...]) -> Array:
    return planes[..., MARGIN : MARGIN + shape[-2], MARGIN : MARGIN + shape[-1]]


def scale_directions(planes: Array, table: Floats, power: int) -> Array:
    """Multiply the spectrum of planes with margins by a power of the table."""
    shape = planes.shape[-2:]
    # The logarithm is interpolated, so that the powers 1 and -1 undo each other exactly.
    cepstrum = np.zeros(shape, np.float32)
    lags = np.rint(fftfreq(SIDE) * SIDE).astype(int)
    cepstrum[np.ix_(lags, lags)] = ifft2(np.log(table)).real
    factors = np.exp(power * rfft2(cepstrum).real)
    scaled: Array = irfft2(rfft2(planes) * factors, shape)
    return scaled


def undirected(planes: Array, table: Floats) -> Array:
    """The planes with noise that is alike in all directions."""
    return without_margins(scale_directions(with_margins(planes), table, -1), planes.shape)
