"""The planes of a colour filter mosaic together, as their principal components."""

from collections.abc import Callable

import numpy as np

from imgpca.arrays import Array
from imgpca.denoising.nonlocal_pca.schedules import Kept
from imgpca.denoising.sequences import Tuning
from imgpca.image.mosaic import to_mosaic, to_planes
from imgpca.noise.model import NoiseModel
from imgpca.runtime.progress import portion, share_left

MAX_PHASES = 3

Denoise = Callable[[Array, NoiseModel, Tuning], tuple[Array, Kept]]


def denoise_mosaic(
    denoise: Denoise, planes: Array, noise: NoiseModel, tuning: Tuning
) -> tuple[Array, Kept]:
    """For stabilised CNYX planes.

    Where a cell begins is arbitrary, so the results of several phases are averaged. That also
    keeps the cells from showing as a grid.
    """
    period, (height, width) = tuning.period, planes.shape[2:]
    margins = (0, 0), (1, 1), (1, 1), (0, 0)  # so that every phase covers it all
    mosaic = to_mosaic(np.pad(np.moveaxis(planes, 0, -1), margins, "reflect"), period)
    phases = range(0, period, -(-period // MAX_PHASES))
    total, kept, share = np.zeros_like(mosaic), [], share_left() / len(phases)
    for phase in phases:
        window = np.s_[:, *(slice(phase, phase + period * (n + 1)) for n in (height, width))]
        cells = to_planes(mosaic[window], period)
        basis = _components(cells)
        with portion(share):
            scores, own = denoise(np.tensordot(basis, cells, (0, 3)), noise, tuning)
        total[window] += to_mosaic(np.tensordot(scores, basis, (0, 1)), period)
        kept.append(own)
    result = to_planes(total, period)[:, 1:-1, 1:-1] / len(phases)
    return np.moveaxis(result, -1, 0), Kept.mean(kept)


def _components(cells: Array) -> Array:
    """Columns, strongest first, of the differences between cells: shading is easy to denoise."""
    steps = (np.diff(cells, axis=axis).reshape(-1, cells.shape[3]) for axis in (1, 2))
    scatter = sum((one.T @ one).astype(float) for one in steps)
    basis: Array = np.linalg.eigh(scatter)[1][:, ::-1].astype(np.float32)
    return basis
