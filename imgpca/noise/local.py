"""Estimate the local level of camera noise, which varies with colour and detail."""

import numpy as np

from imgpca.arrays import Array
from imgpca.noise.dct import frequencies_of, from_cosines, pad_for_transform, to_cosines
from imgpca.noise.model import NoiseModel, amplitudes

CELL, NEIGHBOURHOOD = 8, 5  # pixels, and cells
# For luma and chroma: the middle and width of the band in which a camera's detail is mostly
# noise, in cycles per pixel, and the bias correction for taking the lower quartile of its energy.
BANDS = np.array([[0.38, 0.12, 1.08], [0.14, 0.07, 1.26], [0.14, 0.07, 1.26]], np.float32)
# Texture passes for noise too, so the measurement is clamped, and its log is shrunk.
BOUNDS, CONFIDENCE = (0.35, 1.7), 0.6
MIN_ROLL_OFF = 2  # of a spectrum that shows a camera's smoothing


def local_levels(planes: Array, noise: NoiseModel) -> tuple[Array, Array]:
    """Smooth `levels` and `shading` such that (planes - shading) / levels has even noise."""
    from scipy.ndimage import percentile_filter

    channels, height, width = planes.shape
    coefficients = to_cosines(pad_for_transform(planes, CELL))
    frequencies = frequencies_of(coefficients)
    middle, bandwidth, correction = BANDS[:channels].T[..., None, None]
    band = np.exp(-(((frequencies - middle) / bandwidth) ** 2))
    band *= correction / np.sqrt((band**2).mean(axis=(1, 2), keepdims=True))
    energy = from_cosines(coefficients * band / amplitudes(noise, frequencies)) ** 2
    cells = energy.reshape(channels, -1, CELL, energy.shape[2] // CELL, CELL).mean(axis=(2, 4))
    if channels == 3:
        cells[1:] = cells[1:].mean(axis=0)
    quartiles = percentile_filter(cells, 25, (1, NEIGHBOURHOOD, NEIGHBOURHOOD))
    # Where luma alone is busier, that is texture.
    quartiles[0] = np.minimum(quartiles[0], 1.2 * (quartiles[1] if channels == 3 else 1))
    smoothed = [[[max(row) > MIN_ROLL_OFF * min(row)]] for row in noise.spectrum or ()]
    logs = CONFIDENCE * np.log(np.sqrt(quartiles).clip(*BOUNDS)) * smoothed
    levels = np.exp(CELL * from_cosines(_blurred(to_cosines(logs), 1), coefficients.shape[1:]))
    shading = from_cosines(_blurred(coefficients, 1.5 * CELL))
    return levels[:, :height, :width], shading[:, :height, :width]


def _blurred(coefficients: Array, sigma: float) -> Array:
    blurred: Array = coefficients * np.exp(-2 * (np.pi * sigma * frequencies_of(coefficients)) ** 2)
    return blurred
