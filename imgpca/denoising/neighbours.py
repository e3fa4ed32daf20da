"""What neighbouring frames share: whether they show one scene, where it lies, and what is still.

Each function takes (frame, y, x) planes in units of their noise, and compares them in a band of
frequencies that is fine enough to tell scenes apart, and coarse enough to hold signal.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.fft import fftfreq, ifft, irfft, irfft2, rfft2, rfftfreq

from imgpca.arrays import Array, Floats, Mask
from imgpca.noise.dct import frequencies_of, from_cosines, to_cosines
from imgpca.noise.level_map import smoothed
from imgpca.noise.model import NoiseModel, amplitudes

BAND = 0.15  # its middle, in cycles per pixel
MAX_SIDE = 256  # of the part of a frame that is compared
MAX_SHIFT = 12
RELATED = 0.3  # the correlation at which groups across frames do as well as groups in each
CUT = 0.15  # a correlation under which even frames amid related ones are parted
NOISE_ERROR = 0.15  # the share of the noise's energy that its estimate may be off by
SHARED_NOISE = 0.6  # two frames that differ by less, as a share of the noise, repeat their noise
CERTAIN_SHIFT = 4.0  # standard errors
MOVING = 0.1  # the share of a place's detail that may change while it counts as still
JITTER = 0.03  # of the noise's energy; more of it costs what a still scene's mean gains
SAMPLED_FRAMES = 32
ALIGNING_ROUNDS = 3


def _band(frequencies: Floats) -> Floats:
    weights: Floats = (frequencies / BAND) ** 2 * np.exp(-((frequencies / BAND) ** 2))
    return weights


def _small_shifts(side: int) -> Array:
    """Zero, the positive shifts and then the negative ones, in the order of a Fourier transform."""
    shifts = np.rint(fftfreq(side) * side).astype(int)
    small: Array = shifts[abs(shifts) <= min(MAX_SHIFT, side // 4)]
    return small


class Spectra:
    """The Fourier transforms of the middles of frames."""

    def __init__(self, frames: Array, noise: NoiseModel) -> None:
        top, left = (max(side - MAX_SIDE, 0) // 2 for side in frames.shape[1:])
        frames = frames[:, top : top + MAX_SIDE, left : left + MAX_SIDE]
        self._shape = frames.shape[1:]
        height, width = self._shape
        taper = np.outer(*(np.hanning(side + 2)[1:-1] ** 0.5 for side in self._shape))
        taper = (taper / np.sqrt(np.mean(taper**2))).astype(np.float32)
        centred = frames - frames.mean(axis=(1, 2), keepdims=True)
        self._values = rfft2(centred * taper, norm="ortho")

        # Weights on the frequencies, under each of which the noise has an energy of 1.
        radii = np.hypot(fftfreq(height)[:, None], rfftfreq(width)).astype(np.float32)
        levels = amplitudes(noise, radii)[0]
        self._weights = _band(radii) / irfft2(_band(radii) * levels**2, self._shape)[0, 0]
        self._fine_weights = (radii > BAND) * levels**2 / np.sum((radii > BAND) * levels**4)
        # The standard error of a correlation of noise with noise.
        self._error = np.sqrt(2 * irfft2((self._weights * levels**2) ** 2, self._shape)[0, 0])
        self._error /= np.sqrt(height * width)

        # The shifts that are tried. As indices, negative ones count from the end of a period.
        self._downs = _small_shifts(height)
        self._acrosses = _small_shifts(width)
        self._energies = self._correlate(self._values, self._values)[:, 0, 0]

    def _correlate(self, first: Array, second: Array) -> Array:
        """For each small shift, of which the first is none; in units of the noise's energy."""
        # One axis at a time, so that the second transform is of the few rows that are needed.
        rows = ifft(first * (second.conj() * self._weights), axis=1)[:, self._downs]
        products: Array = irfft(rows, self._shape[1])[..., self._acrosses]
        return products

    def similarities(self) -> Floats:
        """The correlation of each scene with the next, at their best shift.

        It is 1 where neither shows a scene, and 0 where the second repeats the first one's noise.
        """
        values = self._values
        signal = (self._energies - 1).clip(0)
        margin = NOISE_ERROR + 2 * self._error
        shared = self._correlate(values[1:], values[:-1]).max(axis=(1, 2))
        correlations = (shared + margin) / ((signal[1:] + signal[:-1]) / 2 + margin)
        fine = self._fine_energies(values)[1:]
        change = self._fine_energies(np.diff(values, axis=0))
        is_repeated = change / 2 <= SHARED_NOISE * np.minimum(fine, 1)
        return np.where(is_repeated & (fine > 0), 0, correlations)

    def _fine_energies(self, values: Array) -> Floats:
        energies: Floats = (abs(values) ** 2 * self._fine_weights).sum(axis=(1, 2))
        return energies

    def shifts(self) -> Array:
        """The whole rows and columns by which each frame is off the others, where that is sure.

        scikit-image's `phase_cross_correlation` takes up to five times as long, and has no test of
        significance, so it would shake a faint scene that stands still.
        """
        count = len(self._values)
        shifts = np.zeros((count, 2), int)
        down = fftfreq(self._shape[0])[:, None]
        across = rfftfreq(self._shape[1])
        moved = self._values
        for _ in range(ALIGNING_ROUNDS):
            others = (moved.sum(axis=0) - moved) / (count - 1)
            fits = self._correlate(self._values, others).reshape(count, -1)
            error = self._error * np.sqrt(2 * self._correlate(others[:1], others[:1])[0, 0, 0])
            # A shift must stand out of the noise and, where most frames stand still, beat none.
            fits[:, 1:][fits[:, 1:] < CERTAIN_SHIFT * error] = -np.inf
            fits[:, 0] += CERTAIN_SHIFT * error * np.mean(fits.argmax(axis=1) == 0)
            rows, columns = np.divmod(fits.argmax(axis=1), len(self._acrosses))
            found = np.column_stack([self._downs[rows], self._acrosses[columns]])
            if np.array_equal(found, shifts):
                break
            shifts = found
            moved = self._values
            for steps, frequencies in zip(shifts.T, (down, across), strict=True):
                phases = (steps[:, None, None] * frequencies).astype(np.float32)
                moved = moved * np.exp(2j * np.pi * phases)
        return shifts


def find_links(similarities: Floats) -> Mask:
    """Whether each frame goes on from the last. Amid related frames, only a cut parts them."""
    padded = np.pad(similarities, 2, mode="reflect")
    around = np.median(sliding_window_view(padded, 5), axis=1)
    links: Mask = (similarities > CUT) & (np.maximum(similarities, around) > RELATED)
    return links


def stillness(frames: Array, noise: NoiseModel) -> Array:
    """From 0 to 1 for each pixel of (frame, ..., y, x) planes: whether the scene stays there."""
    frames = frames[:: -(-len(frames) // SAMPLED_FRAMES)]
    # Each factor falls from 1 at what is allowed to 0 at twice that.
    is_unchanged = (2 - _change(frames, noise)).clip(0, 1)
    is_steady = (2 - _jitter(frames, noise)).clip(0, 1)
    shares: Array = is_unchanged * is_steady
    return shares


def _change(frames: Array, noise: NoiseModel) -> Array:
    """How much the detail changes, over what a still scene's may."""
    coefficients = to_cosines(frames)
    radii = frequencies_of(coefficients)
    weights = _band(radii) / np.mean(_band(radii) * amplitudes(noise, radii)[0] ** 2)
    detail = from_cosines(coefficients * np.sqrt(weights))
    changing = smoothed(detail.var(axis=0, ddof=1), 8) - 1
    scene = smoothed(detail.mean(axis=0) ** 2, 8)
    allowed = MOVING * scene + NOISE_ERROR + 0.5 / len(detail) ** 0.5
    return np.asarray(changing / allowed)


def _jitter(frames: Array, noise: NoiseModel) -> Array:
    """The same for motion by parts of a pixel, which follows the slopes of the mean frame."""
    mean = frames.mean(axis=0)
    changes = frames - mean
    energy = sum(
        np.mean(smoothed(changes * slopes) ** 2, axis=0) / (smoothed(slopes**2) + 1e-9)
        for slopes in np.gradient(mean, axis=(-2, -1))
    )
    return np.asarray(energy / (JITTER * amplitudes(noise, np.array(BAND))[0] ** 2))
