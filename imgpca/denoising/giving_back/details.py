"""Details on plain ground, such as stars and filaments, whose height the filter has lowered.

The result has their shapes, and least squares fits their heights to the input again. That is the
idea of CLEAR (Deledalle, Papadakis, Salmon and Vaiter, 2017). A texture has a shape in every few
pixels, so refitting it would bring its noise back.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from imgpca.arrays import Array, Floats, block_sums
from imgpca.denoising.giving_back.batches import map_frames
from imgpca.noise.dct import from_cosines, pad_for_transform, to_cosines

DETAIL_FREQUENCY = 0.1  # cycles per pixel, about where details have their energy
GROUND_WIDTH = 4.0  # of the Gaussian that parts them from the shading, in pixels
CELL = 4  # pixels along each side; the next two are in cells
WINDOW = 0.55  # the width of the Gaussian within which a height is fitted
SURROUNDINGS = 5
PLAIN_ENERGY = 0.016  # what the filter leaves of unit noise in a cell
WINDOW_CELLS = 4 * np.pi * WINDOW**2  # as many as count fully
TOLERANCE = 0.04  # the share of its height that a detail may lose
MAX_LOSS = 2.0  # in units of what was kept; with more, the result shows too little of the shape
# From `python -m tools.tune_giving_back`.
MIN_CONTRAST = 6.0  # of a detail's energy over that of its surroundings
MIN_SIGMAS = 5.0


def lost_details(noisy: Array, result: Array, sigma: float) -> Array:
    """What to add to the `result` for (..., y, x) frames."""

    def of_batch(before: Array, after: Array) -> Array:
        detail = _detail_of(after)
        detail *= _by_pixel(_losses(detail, before - after, sigma), detail.shape)
        return detail

    return map_frames(of_batch, noisy, result)


def _detail_of(frames: Array) -> Array:
    """Taking the blur away twice leaves nothing of a curved ground either."""
    _, height, width = frames.shape
    coefficients = to_cosines(pad_for_transform(frames, 1), in_place=True)
    rows, columns = (np.arange(n, dtype=np.float32) / (2 * n) for n in coefficients.shape[1:])
    blur = np.outer(*(np.exp(-2 * (np.pi * GROUND_WIDTH * f) ** 2) for f in (rows, columns)))
    coefficients *= (1 - blur) ** 2
    return from_cosines(coefficients, in_place=True)[:, :height, :width]


def _losses(detail: Array, removed: Array, sigma: float) -> Floats:
    """For each cell, the multiple of its detail that was removed; 0 unless that stands out."""
    from scipy.ndimage import gaussian_filter

    cell = 1, CELL, CELL
    window = 0, WINDOW, WINDOW
    cell_energies = block_sums(detail**2, cell) / sigma**2 + PLAIN_ENERGY
    energies = gaussian_filter(cell_energies, window, radius=1)
    products = gaussian_filter(block_sums(detail * removed, cell) / sigma**2, window, radius=1)
    losses = products / energies

    # Both tests fade in, so that no edge shows where they begin to hold.
    sigmas_in_input = (1 + losses) * np.sqrt(WINDOW_CELLS * energies)
    is_real = (sigmas_in_input - MIN_SIGMAS).clip(0, 1)
    factors: Floats = is_real * (losses - TOLERANCE).clip(0, MAX_LOSS)
    cells = np.nonzero(factors)
    contrast = energies[cells] / _medians_around(cell_energies, cells)
    is_alone = (contrast / MIN_CONTRAST - 0.5).clip(0, 1)
    factors[cells] *= is_alone
    return factors


def _medians_around(values: Floats, cells: tuple[Array, ...]) -> Floats:
    """A median filter at just these cells, which are few."""
    margin = (SURROUNDINGS // 2,) * 2
    padded = np.pad(values, ((0, 0), margin, margin), "symmetric")
    windows = sliding_window_view(padded, (SURROUNDINGS, SURROUNDINGS), axis=(1, 2))
    medians: Floats = np.median(windows[cells].reshape(-1, SURROUNDINGS**2), axis=1)
    return medians


def _by_pixel(cells: Floats, shape: tuple[int, ...]) -> Array:
    from scipy.ndimage import uniform_filter1d

    values: Array = cells.astype(np.float32)
    for axis in (1, 2):
        values = uniform_filter1d(values.repeat(CELL, axis), CELL - 1, axis)
    return values[:, : shape[1], : shape[2]]
