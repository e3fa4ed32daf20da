"""The level of a cube's noise in each place, as parallel imaging in MRI makes it vary.

In a small block the signal has few components. The other eigenvalues are noise, and follow the law
of Marchenko and Pastur. MP-PCA (Veraart et al., 2016) measures its noise in the same way. Here the
blocks lose their coarse detail first, so that a few bands are enough.
"""

import math

import numpy as np

from imgpca.arrays import Array, Floats, Mask
from imgpca.noise.dct import to_cosines
from imgpca.noise.level_map import interpolation
from imgpca.noise.model import NoiseModel, amplitudes_in_block, band_sigmas, shared_area
from imgpca.pca.rank import edge_energy
from imgpca.runtime.threads import ordered_map

BLOCK_PIXELS = 144  # with noise of their own
BLOCK_FRAMES = 4
MOST_BANDS = 40  # more would take longer, and show little more
COARSE_SHARE = 0.25  # of the frequencies that hold noise; they hold most of the signal too
LEAST_AMPLITUDE = 0.5  # of the noise at a frequency that counts, relative to white noise
MAX_GAPS = 0.1  # the share of a block that may be filled in
SMOOTHING = 0.6  # in blocks


def measure_blocks(pixels: Array, gaps: Mask | None, noise: NoiseModel) -> Floats:
    """For a (frame, row, column) grid of blocks, the noise's variance over the model's.

    It is NaN where a block has gaps, or shows no noise.
    """
    sigmas = band_sigmas(noise, pixels.shape[3])
    bands = np.flatnonzero((sigmas > 0) & (np.ptp(pixels, axis=(0, 1, 2)) > 0))
    bands = bands[:: len(bands) // (MOST_BANDS + 1) + 1]
    depth = min(len(pixels), BLOCK_FRAMES)
    side = round(math.sqrt(BLOCK_PIXELS * shared_area(noise) / depth))
    sides = np.minimum((depth, side, side), pixels.shape[:3]).tolist()
    frames, rows, columns = map(_runs, pixels.shape, sides)
    amplitudes = amplitudes_in_block(noise, sides[1:]).ravel()
    chosen = _fine_frequencies(amplitudes, sides[1:])
    if min(len(bands), depth * len(chosen)) < 4:
        return np.full((1, 1, 1), np.nan)

    def measure_row(runs: tuple[Array, Array]) -> Floats:
        def blocks_of(array: Array) -> Array:
            """With the axes block, band, frame, y and x."""
            slab = array[np.ix_(*runs)][..., bands]
            blocks: Array = slab[:, :, columns].transpose(2, 4, 0, 1, 3)
            return blocks

        blocks = blocks_of(pixels) / sigmas[bands, None, None, None]
        cosines = to_cosines(blocks).reshape(*blocks.shape[:3], -1)
        samples = cosines[..., chosen] / amplitudes[chosen]
        variances = _noise_variances(samples.reshape(*blocks.shape[:2], -1))
        if gaps is not None:
            variances[blocks_of(gaps).mean(axis=(1, 2, 3, 4)) > MAX_GAPS] = np.nan
        return variances

    measured = ordered_map(measure_row, [(deep, down) for deep in frames for down in rows])
    return np.reshape(list(measured), (len(frames), len(rows), len(columns)))


def _runs(length: int, side: int) -> Array:
    """As rows, the indices of blocks that are spread evenly over a length, and cover it."""
    starts = np.linspace(0, length - side, -(-length // side)).round().astype(int)
    runs: Array = np.add.outer(starts, np.arange(side))
    return runs


def _fine_frequencies(amplitudes: Floats, sides: list[int]) -> Array:
    down, across = (np.arange(side) / side for side in sides)
    order = np.argsort(np.hypot(down[:, None], across), axis=None, kind="stable")
    noisy = order[amplitudes[order] > LEAST_AMPLITUDE]
    return noisy[math.ceil(COARSE_SHARE * len(noisy)) :]


def _noise_variances(matrices: Floats) -> Floats:
    """For each matrix, the variance of what is left once its components are peeled off.

    That is `pca.rank.find_noise_floor` for many at once. It is NaN where over half were peeled.
    """
    short, long = sorted(matrices.shape[1:])
    wide = matrices if matrices.shape[1] == short else matrices.swapaxes(1, 2)
    energies = np.linalg.eigvalsh(wide @ wide.swapaxes(1, 2))[:, ::-1]
    # Without noise, rounding makes some negative. Then no rank would pass, and 0 would be taken.
    energies = energies.clip(0)
    rows = long - np.arange(short)
    columns = short - np.arange(short)
    variances = np.cumsum(energies[:, ::-1], axis=1)[:, ::-1] / (rows * columns)
    ranks = np.argmax(energies <= variances * edge_energy(rows, columns), axis=1)
    found = variances[np.arange(len(ranks)), ranks]
    return np.where((2 * ranks <= short) & (found > 0), found, np.nan)


def smoothed_blocks(variances: Floats) -> Floats:
    """With less scatter. A block that showed nothing takes the value of the nearest that did."""
    from scipy.ndimage import distance_transform_edt, gaussian_filter

    is_unknown = np.isnan(variances)
    if is_unknown.all():
        return np.ones_like(variances)
    nearest = distance_transform_edt(is_unknown, return_distances=False, return_indices=True)
    smooth: Floats = gaussian_filter(variances[tuple(nearest)], SMOOTHING)
    return smooth


def find_cube_levels(pixels: Array, gaps: Mask | None, noise: NoiseModel) -> Array:
    """Factors on the sigma of a model with a `local` level, in the shape NYX1."""
    assert noise.local
    lowest, highest, factor = noise.local
    levels = np.sqrt(smoothed_blocks(measure_blocks(pixels, gaps, noise))) * factor
    levels = levels.clip(lowest, highest).astype(np.float32)
    deep, down, across = (
        interpolation(np.arange(length), length, count)
        for length, count in zip(pixels.shape, levels.shape, strict=False)
    )
    factors: Array = down @ np.tensordot(deep, levels, 1) @ across.T
    return factors[..., None]
