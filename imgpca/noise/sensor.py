"""The noise of a camera's raw values: white, with one gain and one read noise.

At a low ISO, detail outweighs the noise at every frequency of a single plane. But all planes show
the same detail, so patches of the whole mosaic have principal components that hold almost none.
Pyatykh, Hesser and Zheng (2013) measure white noise by such components of the flattest patches.
"""

import numpy as np

from imgpca.arrays import Array, Floats, Mask
from imgpca.image.mosaic import Sensor
from imgpca.noise.block_spectra import cut_blocks
from imgpca.noise.estimation import ROUNDING_NOISE
from imgpca.noise.level_function import (
    LEVEL,
    MIN_BLOCKS,
    PHOTONS,
    Points,
    brightness_bins,
    fit_law,
)
from imgpca.noise.model import NO_NOISE, NoiseModel, photon_scale

PATCH_SIDE = 8  # in photosites
MIN_CELLS = 2  # along that side
PATCHES = 60_000
WEAK_SHARE = 1 / 4  # of the components
FLAT_SHARE = 0.1  # of the patches in a bin
FLAT_RATIO = 1.3  # of strong over weak energy
PLAIN_RATIO = 1.15  # the same, up to which it is that of noise alone
TABLE_ROOTS = np.linspace(-300, 300, 4001)  # of the distance from black
QUADRATURE_NODES = 21


def fit_sensor(pixels: Array, missing: Mask | None, sensor: Sensor) -> NoiseModel:
    """For the NYXC planes of a mosaic."""
    side = max(PATCH_SIDE // sensor.period, MIN_CELLS)
    blacks = np.array(sensor.blacks, float)
    patches = cut_blocks(pixels, missing, side, PATCHES).reshape(len(blacks), -1, side**2)
    is_live = (patches.max(axis=(0, 2)) < sensor.saturation) & np.ptp(patches, axis=2).any(axis=0)
    patches = patches[:, is_live].swapaxes(0, 1) - blacks[:, None]
    if len(patches) < 4 * MIN_BLOCKS:
        return NO_NOISE
    means = patches.mean(axis=2)
    details = patches - means[..., None]
    # A first guess, only to even out the patches in the first round.
    gain = 1.0
    floor = float(np.abs(means).mean()) / 10 + 1
    for _ in range(2):
        expected = np.maximum(gain * means + floor, max(gain, floor) / 4)
        points = _measure_points(means, details, expected)
        law, _ = fit_law(points, (LEVEL, PHOTONS))
        assert law is not None
        _, gain, floor = law
    # Where nothing is plain, some detail has reached the weak components too.
    texture = float(np.average(points.textures, weights=points.weights))
    excess = max(texture / PLAIN_RATIO, 1)
    gain /= excess
    floor /= excess
    sigma = float(np.sqrt(np.maximum(gain * means + floor, 0).mean()))
    variances = tuple((floor - gain * blacks).tolist())
    model = NoiseModel(sigma, (gain,) * len(blacks), variances)
    return model if sigma > ROUNDING_NOISE else NO_NOISE


def _measure_points(means: Floats, details: Floats, expected: Floats) -> Points:
    """The variance along the weakest components, in the flattest patches of each brightness."""
    count, planes, _ = details.shape
    vectors = (details / np.sqrt(expected)[..., None]).reshape(count, -1)
    units = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    rank = vectors.shape[1] - planes
    weak_count = int(WEAK_SHARE * rank)
    weak, strong, signals = np.empty((3, count))
    # Each half is measured along the other's components: its own weakest are partly so by chance.
    halves = np.s_[: count // 2], np.s_[count // 2 :]
    for own, other in (halves, halves[::-1]):
        basis = np.linalg.eigh(units[other].T @ units[other])[1][:, -rank:]
        energies = (vectors[own] @ basis) ** 2
        shares = (basis[:, :weak_count] ** 2).reshape(planes, -1).mean(axis=1) / expected[own]
        scales = 1 / (shares.sum(axis=1) * details.shape[2])
        weak[own] = energies[:, :weak_count].mean(axis=1) * scales
        strong[own] = energies[:, weak_count:].mean(axis=1) * scales
        signals[own] = np.average(means[own], axis=1, weights=shares)

    rows = []
    for members in brightness_bins(np.sqrt(signals - signals.min())):  # narrower in the shadows
        members = members[np.argsort(strong[members])]
        least = max(int(FLAT_SHARE * len(members)), MIN_BLOCKS)
        plain = int((strong[members] < FLAT_RATIO * weak[members[:least]].mean()).sum())
        flat = members[: max(least, plain)]
        variance = weak[flat].mean() + 1e-9
        texture = max(strong[flat].mean() / variance, 1)
        weight = min(len(flat), 200) ** 0.5 / texture**3
        rows.append((signals[flat].mean(), variance, weight, texture))
    return Points(*np.transpose(rows))


class SensorTransform:
    """Anscombe's transform, continued as a line below one photon, and its unbiased inverse.

    The plain root is steep where read noise goes under black, and leaves dark specks there.
    """

    def __init__(self, noise: NoiseModel, sensor: Sensor) -> None:
        self._gains, self._darks = photon_scale(noise, len(sensor.blacks))
        self._knees = np.maximum(sensor.blacks, self._darks) + self._gains

    def forward(self, pixels: Array) -> Floats:
        """Values whose last axis is the plane, in units of their noise."""
        above = np.maximum(pixels, self._knees)
        roots = np.sqrt((above - self._darks) / self._gains)
        stable: Floats = 2 * roots + (pixels - above) / (self._gains * roots)
        return stable

    def inverse(self, means: Floats) -> Floats:
        """The true values whose transformed noisy values have these means."""
        truths = self._knees + (TABLE_ROOTS * np.abs(TABLE_ROOTS))[:, None]
        above_dark = np.maximum(truths.clip(self._knees - self._gains) - self._darks, 0)
        sigmas = np.sqrt(self._gains * above_dark)
        nodes, weights = np.polynomial.hermite_e.hermegauss(QUADRATURE_NODES)
        noisy = truths + nodes[:, None, None] * sigmas
        expected = np.average(self.forward(noisy), axis=0, weights=weights)
        tables = zip(np.moveaxis(means, -1, 0), expected.T, truths.T, strict=True)
        return np.stack([np.interp(*table) for table in tables], axis=-1)
