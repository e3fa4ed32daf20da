"""What the other bands cannot predict of a band is mostly its noise."""

import numpy as np

from imgpca.arrays import Array, Floats, Mask
from imgpca.noise.model import NoiseModel
from imgpca.pca.moments import Moments

SAMPLED_PIXELS = 50_000
GROWTH_PIXELS, MIN_GROWTH_PIXELS = 8_000, 400
MIN_GROWTH = 1.3  # of the variance, from a band's darker half to its brighter half
MAX_UNPREDICTED = 2  # times the high-frequency energy; a larger residual is signal


def sample_spectra(pixels: Array, missing: Mask | None) -> Array:
    """A (pixels, bands) sample of NYXC pixels, taken from those with fewest gaps."""
    total, bands = pixels[..., 0].size, pixels.shape[3]
    places = np.unravel_index(np.arange(0, total, total // SAMPLED_PIXELS | 1), pixels.shape[:3])
    spectra: Array = pixels[places]
    if missing is not None:
        gaps = missing[places].sum(axis=1)
        spectra = spectra[gaps <= np.median(gaps[gaps < bands] if (gaps < bands).any() else 0)]
    return spectra


def residual_variances(spectra: Array) -> Floats:
    """The variance that is left of each band after its regression on the others."""
    variances: Floats = 1 / _precision(spectra).diagonal() / (len(spectra) - spectra.shape[1])
    return variances


def poisson_gaussian_models(spectra: Array, fine_variances: Floats) -> list[NoiseModel] | None:
    """A model for each band; None unless in most bands the residual grows with the signal."""
    spectra = spectra[:: len(spectra) // GROWTH_PIXELS | 1]
    count, bands = spectra.shape
    live = np.flatnonzero((fine_variances > 0) & (spectra != spectra[0]).any(axis=0))
    if count < max(MIN_GROWTH_PIXELS, 4 * bands) or len(live) < 2:
        return None
    means, scales = spectra[:, live].mean(axis=0, dtype=float), np.sqrt(fine_variances[live])
    centred = (spectra[:, live] - means) / scales
    precision = _precision(centred)
    residuals = centred @ (precision / precision.diagonal())
    predicted, squares = centred - residuals, residuals**2 * count / (count - len(live))
    brighter = predicted > np.median(predicted, axis=0)
    growing = (squares * brighter).sum(axis=0) > MIN_GROWTH * (squares * ~brighter).sum(axis=0)
    if growing.mean() < 0.5 or np.median(squares.mean(axis=0)) > MAX_UNPREDICTED:
        return None

    models = [NoiseModel.white(0)] * bands
    for index, band in enumerate(live):
        power = min(squares[:, index].mean(), MAX_UNPREDICTED)
        models[band] = NoiseModel.white(scales[index] * np.sqrt(power))
        if growing[index]:
            slope, level = _variance_line(predicted[:, index], squares[:, index])
            gain = float(slope * scales[index])
            variance = float(level * scales[index] ** 2 - gain * means[index])
            if gain > 0:
                models[band] = NoiseModel(models[band].sigma, (gain,), (variance,))
    return models


def _variance_line(values: Floats, squares: Floats) -> Floats:
    """Slope and intercept, by reweighted least squares, as a square scatters with its mean."""
    line: Floats = np.polyfit(values, squares, 1)
    for _ in range(2):
        expected = np.maximum(np.polyval(line, values), squares.mean() / 10)
        line = np.polyfit(values, squares, 1, w=1 / expected)
    return line


def _precision(spectra: Array) -> Floats:
    scatter = Moments.of(spectra).scatter
    ridge = 1e-12 * scatter.diagonal() + 1e-12  # for constant and for repeated bands
    return np.linalg.inv(scatter + np.diag(ridge))
