"""The planes of a colour filter mosaic together, as their principal components."""

import numpy as np

from imgpca.arrays import Array, to_dtype
from imgpca.denoising.adaptive import denoise_frames
from imgpca.denoising.look import with_look
from imgpca.denoising.nonlocal_pca.schedules import Kept
from imgpca.denoising.sequences import Tuning
from imgpca.image.mosaic import Sensor, to_mosaic, to_planes
from imgpca.noise.model import NoiseModel, photon_scale
from imgpca.noise.sensor import SensorTransform
from imgpca.noise.stabilisation import restore, stabilise
from imgpca.runtime.progress import portion, share_left

MAX_PHASES = 3
UNIT_NOISE = NoiseModel.white(1)


def denoise_sensor(
    pixels: Array, sensor: Sensor, noise: NoiseModel, tuning: Tuning
) -> tuple[Array, Kept]:
    """For the NYXC planes of a raw file, whose noise is white."""
    counts_photons = photon_scale(noise, pixels.shape[3])[0].all()
    transform = SensorTransform(noise, sensor) if counts_photons else None
    stable = transform.forward(pixels) if transform else stabilise(pixels, noise)
    centred = (stable - stable.mean(axis=(0, 1, 2))).astype(np.float32)
    denoised, kept = _denoise_phases(centred, tuning._replace(period=sensor.period))
    stable -= centred - denoised
    result = transform.inverse(stable) if transform else restore(stable, noise)
    return to_dtype(result, pixels.dtype), kept


def _denoise_phases(planes: Array, tuning: Tuning) -> tuple[Array, Kept]:
    """Where a cell begins is arbitrary, so the results of several phases are averaged.

    That also keeps the cells from showing as a grid.
    """
    period, (height, width) = tuning.period, planes.shape[1:3]
    margins = (0, 0), (1, 1), (1, 1), (0, 0)  # so that every phase covers it all
    mosaic = to_mosaic(np.pad(planes, margins, "reflect"), period)
    phases = range(0, period, -(-period // MAX_PHASES))
    total, kept, share = np.zeros_like(mosaic), [], share_left() / len(phases)
    for phase in phases:
        window = np.s_[:, *(slice(phase, phase + period * (n + 1)) for n in (height, width))]
        basis = principal_axes(cells := to_planes(mosaic[window], period))
        with portion(share):
            scores, own = with_look(
                denoise_frames, np.tensordot(basis, cells, (0, 3)), UNIT_NOISE, tuning
            )
        total[window] += to_mosaic(np.tensordot(scores, basis, (0, 1)), period)
        kept.append(own)
    return to_planes(total, period)[:, 1:-1, 1:-1] / len(phases), Kept.mean(kept)


def principal_axes(cells: Array) -> Array:
    """Columns, strongest first, of the differences between cells: shading is easy to denoise."""
    steps = (np.diff(cells, axis=axis).reshape(-1, cells.shape[3]) for axis in (1, 2))
    scatter = sum((one.T @ one).astype(float) for one in steps)
    basis: Array = np.linalg.eigh(scatter)[1][:, ::-1].astype(np.float32)
    return basis
