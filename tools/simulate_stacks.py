"""Clean videos, volumes and fluorescence movies, as NYXC values from 0 to about 1."""

import numpy as np
from scipy.ndimage import gaussian_filter, map_coordinates
from scipy.signal import lfilter

from tools.scenes import Rng, Scenes, log_uniform
from tools.simulate_noise import as_gray


def field(rng: Rng, shape: tuple[int, ...], sigma: float | tuple[float, ...]) -> np.ndarray:
    values = gaussian_filter(rng.standard_normal(shape, np.float32), sigma, mode="wrap")
    return values / values.std()


def video(rng: Rng, scenes: Scenes, frames: int, side: int, colour: bool = False) -> np.ndarray:
    """A camera that pans and shakes, and before the scene something that moves and bends."""
    shape = (frames, side, side)
    layers = []
    for speed, bend in ((log_uniform(rng, 0.05, 3), 0.2), (log_uniform(rng, 0.3, 4), 1.5)):
        photo = scenes.photo(rng, 2 * side, log_uniform(rng, 0.4, 1.5))
        steps = speed * (rng.normal(size=(2, 1)) + rng.normal(0, 0.4, (2, frames)))
        path = np.cumsum(steps, axis=1)[..., None, None]
        places = np.indices(shape)[1:] + side / 2 + path - path.mean(axis=1, keepdims=True)
        places += bend * np.array([field(rng, shape, (2.5, 14, 14)) for _ in places])
        planes = [*np.moveaxis(photo if colour else as_gray(photo), -1, 0)]
        planes.append((field(rng, photo.shape[:2], side / 5) * 20 - 6).clip(0, 1))
        layers.append(np.stack([map_coordinates(p, places, mode="mirror") for p in planes], -1))
    back, front = layers
    return back[..., :-1] + front[..., -1:] * (front - back)[..., :-1]


def volume(rng: Rng, frames: int, side: int) -> np.ndarray:
    """Folded layers of tissue with vessels and a faint texture, in slices up to 2 pixels apart."""
    shape = (frames, side, side)
    size = log_uniform(rng, 3, 7)
    spacing = log_uniform(rng, 0.9, 1.6)

    def own(sigma: float) -> np.ndarray:
        return field(rng, shape, (sigma / spacing, sigma, sigma))

    depth = own(size) + own(3 * size) + 0.05 * own(size / 2)
    tissue = np.interp(depth, np.sort(rng.normal(0, 1.5, 8)), np.repeat(rng.random(4), 2) * 0.8)
    vessels = np.exp(-(own(2 * size) ** 2 + own(2 * size) ** 2) * 30)
    texture = 1 + log_uniform(rng, 0.01, 0.06) * own(rng.uniform(0.6, 1.2))
    blur = rng.uniform(0.5, 1) * np.array([1 / spacing, 1, 1])
    return gaussian_filter((tissue + 0.3 * vessels) * texture, blur)[..., None]


def movie(rng: Rng, scenes: Scenes, frames: int, side: int) -> tuple[np.ndarray, np.ndarray]:
    """A still specimen in which cells light up and fade, and the footprints of those."""
    still = 0.05 + as_gray(scenes.photo(rng, side, rng.uniform(0.7, 3)))[..., 0] / 3
    radius = log_uniform(rng, 1.5, 5)
    places = np.indices((side, side))
    centres = rng.uniform(0, side, (int(side**2 / radius**2 / rng.uniform(12, 40)) + 1, 2, 1, 1))
    cells = np.exp(-((((places - centres) ** 2).sum(axis=1) / radius**2) ** 1.5))
    cells *= np.exp(0.2 * field(rng, (side, side), 1))
    spikes = rng.random((len(cells), frames)) < log_uniform(rng, 0.005, 0.05)
    spikes = spikes * rng.exponential(log_uniform(rng, 0.1, 0.5), spikes.shape)
    traces = 0.08 + lfilter([1], [1, -rng.uniform(0.6, 0.95)], spikes)
    background = still * (1 + 0.06 * field(rng, (frames, side, side), (6, 20, 20)))
    return (background + np.tensordot(traces.T, cells, 1))[..., None], cells


def diffusion_scan(
    rng: Rng, shape: tuple[int, int, int], b_values: np.ndarray, directions: np.ndarray
) -> np.ndarray:
    """XYZC values of a round head with fibres and thin spaces of fluid. b is in ms/µm²."""

    def unit_field(sigma: float) -> np.ndarray:
        values = gaussian_filter(rng.standard_normal(shape), sigma)
        return (values / values.std())[..., None]

    x, y, _ = np.indices(shape)[..., None]
    head = np.hypot(x / shape[0] - 0.5, y / shape[1] - 0.5) < 0.43
    fluid = np.clip(0.1 + 0.25 * unit_field(0.8), 0, 0.8)
    fibres = np.concatenate([unit_field(2) for _ in range(3)], axis=-1)
    fibres /= np.linalg.norm(fibres, axis=-1, keepdims=True)
    anisotropy = np.clip(0.6 + 0.4 * unit_field(2), 0, 1.4)
    diffusivity = 0.75 + anisotropy * ((fibres @ directions.T) ** 2 - 1 / 3)
    tissue = 500 * (1 - fluid) * np.exp(-b_values * diffusivity)
    return head * (tissue + 1200 * fluid * np.exp(-3 * b_values))


def random_directions(rng: Rng, count: int) -> np.ndarray:
    directions = rng.standard_normal((count, 3))
    return directions / np.linalg.norm(directions, axis=1, keepdims=True)


def as_recorded(rng: Rng, scan: np.ndarray, sigma: float | np.ndarray) -> np.ndarray:
    """Complex XYZC values with noise, and with a smooth phase of its own in each slice."""
    phase = gaussian_filter(rng.standard_normal(scan.shape), (8, 8, 0, 0))
    real, imaginary = sigma * rng.standard_normal((2, *scan.shape))
    return (scan * np.exp(1.5j * phase / phase.std()) + real + 1j * imaginary).astype(np.complex64)
