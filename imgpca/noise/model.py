"""The noise model."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from imgpca.arrays import Floats

UNCLIPPED = (-math.inf, math.inf)

# Cycles per pixel: zero, then the middles of the rings in which the spectrum is measured.
FREQUENCIES = (0.0, 0.06, 0.10, 0.155, 0.23, 0.33, 0.43, 0.56)

# Rows: luma, red against blue, green against magenta. Orthonormal, so white noise stays white.
OPPONENT: Floats = np.array([[1, 1, 1], [1, 0, -1], [1, -2, 1]]) / np.sqrt([[3], [2], [6]])


def opponent_rotation(gains: Sequence[float], variances: Sequence[float]) -> Floats:
    """The rotation from stabilised RGB to luma and chroma under which gray has no chroma."""
    powers = np.array(gains if any(gains) else variances)
    if powers.min() <= 0 or not np.ptp(powers):
        return OPPONENT
    axes, triangle = np.linalg.qr((OPPONENT * np.sqrt(powers.min() / powers)).T)
    rotation: Floats = (axes * np.sign(triangle.diagonal())).T
    return rotation


@dataclass(frozen=True)
class NoiseModel:
    """Noise whose variance at a true value x in channel c is `gains[c] * x + variances[c]`.

    A model of one channel applies to any number of channels.

    Attributes
    ----------
    sigma : the RMS of the noise over the image that it was estimated from, in that image's units.
    gains, variances : as above. White noise has gains of zero.
    clip : the values at which the noisy pixels were clipped, or infinities.
    spectrum : the noise's amplitude at each of `FREQUENCIES`, relative to white noise of the same
        variance; None if it is white. For colour the rows are luma and two chromas.
    colour : whether the model is of red, green and blue.
    """

    sigma: float
    gains: tuple[float, ...]
    variances: tuple[float, ...]
    clip: tuple[float, float] = UNCLIPPED
    spectrum: tuple[tuple[float, ...], ...] | None = None
    colour: bool = False

    @classmethod
    def white(cls, sigma: float, clip: tuple[float, float] = UNCLIPPED) -> Self:
        """White Gaussian noise of one level in every channel."""
        return cls(float(sigma), (0.0,), (float(sigma) ** 2,), clip)

    @property
    def kind(self) -> str:
        """One of: none, white, poisson-gaussian, correlated, correlated poisson-gaussian."""
        if any(self.gains):
            return "correlated poisson-gaussian" if self.correlated else "poisson-gaussian"
        return "correlated" if self.correlated else "white" if self.sigma else "none"

    @property
    def correlated(self) -> bool:
        """Whether neighbouring pixels share noise."""
        return any(max(row) > min(row) for row in self.spectrum or ())

    def scaled(self, factor: float) -> Self:
        """The same kind of noise with `factor` times the standard deviation."""
        return replace(
            self,
            sigma=float(self.sigma * factor),
            gains=tuple(float(gain * factor**2) for gain in self.gains),
            variances=tuple(float(variance * factor**2) for variance in self.variances),
        )


def band_model(model: NoiseModel, index: int) -> NoiseModel:
    """The model of one band."""
    if len(model.gains) == 1:
        return model
    one = slice(index, index + 1)
    spectrum = model.spectrum and model.spectrum[one]
    return replace(model, gains=model.gains[one], variances=model.variances[one], spectrum=spectrum)


def amplitudes(model: NoiseModel, frequencies: Floats) -> Floats:
    """The spectrum at any frequencies, with a first axis for its rows."""
    rows = model.spectrum or ((1.0,) * len(FREQUENCIES),)
    return np.array([np.interp(frequencies, FREQUENCIES, row) for row in rows], np.float32)
