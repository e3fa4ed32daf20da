"""Simulated cases as the noise network sees them, each with the truth that it is to learn."""

import math

import numpy as np
from scipy.ndimage import shift

from imgpca.noise.directions import measure_directions, undirected
from imgpca.noise.features import NO_HINTS, RINGS, block_features, quantum, ring_energies
from imgpca.noise.model import OPPONENT
from tools.scenes import Rng, Scenes, blurred, log_uniform, smooth_field
from tools.simulate_noise import Case, any_case

INVISIBLE = (0.5 / 255) ** 2  # an error too small to matter, for scenes from 0 to 1
DIFFERENCE_SHARE = 0.12
HINTED_SHARE = 0.3


def example(seed: int, scenes: Scenes, side: int) -> dict[str, np.ndarray]:
    """A case's features, and in their units the log energies of its noise and its signal."""
    rng = np.random.default_rng([seed, 1])
    case = _shot(seed, 0, scenes, side)
    images = list(case.pair)  # noisy and clean, and then any second shot's
    is_difference = rng.random() < DIFFERENCE_SHARE
    if is_difference:
        second = _shot(seed, 1, scenes, side).pair
        images += list(second + _change(rng, scenes, case.pair[1]))
    case, slope = _perhaps_stabilised(rng, case._replace(pair=np.array(images)))
    rotation = OPPONENT if case.pair.shape[-1] == 3 else np.eye(1)
    noisy, clean, *second = np.moveaxis((case.pair @ rotation.T).astype(np.float32), -1, 1)

    shown = noisy
    noise = noisy - clean
    sums = None
    if is_difference:
        shown = (noisy - second[0]) / 2**0.5
        noise = (noise - second[0] + second[1]) / 2**0.5
        sums = (noisy[:1] + second[0][:1]) / 2**0.5
    # The estimate reads an image again where it has taken out what it thinks are directions.
    if rng.random() < (0.5 if case.directed else 0.02):
        table = measure_directions(shown[:1])
        shown, noise, clean = (undirected(planes, table) for planes in (shown, noise, clean))
        case = case._replace(directed=False, white=False)

    hints = case.hints if rng.random() < HINTED_SHARE else NO_HINTS
    hints = hints._replace(iso=0) if rng.random() < 0.35 else hints
    step = quantum(images[0]) * slope
    values, live, units = block_features(shown[:, None], step, None, sums, hints)
    energies = np.zeros((2, *live.shape[1:], 3, RINGS))
    for row, planes in zip(energies, (noise, clean), strict=True):
        row[:, :, : len(planes)] = np.moveaxis(ring_energies(planes), 0, 2)
    log_noise, log_signal = (np.log(energies + 1e-20) - units[0]).clip(-25, 25)
    return {
        "features": values[0],
        "live": live[0],
        "noise": log_noise,
        "signal": log_signal,
        "invisible": math.log(INVISIBLE * slope**2) - units[0],
        "channels": len(noisy),
        "has_noise": noise.any(),
        "facts": [case.white, case.even, case.directed],
    }


def _shot(seed: int, number: int, scenes: Scenes, side: int) -> Case:
    sequence = np.random.SeedSequence(seed, n_children_spawned=1000 * number)
    return any_case(np.random.default_rng(sequence), scenes, side)


def _change(rng: Rng, scenes: Scenes, scene: np.ndarray) -> np.ndarray:
    """From one shot to the next: none, or motion, or light that changes, or another scene."""
    side = len(scene)
    kind = rng.choice(5, p=[0.55, 0.15, 0.1, 0.1, 0.1])
    change = np.zeros_like(scene)
    if kind == 1:
        distance = rng.normal(0, log_uniform(rng, 0.05, 2), 2)
        change = shift(scene, (*distance, 0), order=1, mode="nearest") - scene
    elif kind == 2:
        field = smooth_field(rng, side, rng.integers(2, side // 4))
        change = scene * field * log_uniform(rng, 0.01, 0.3)
    elif kind == 3:
        spots = blurred(1.0 * (rng.random((side, side, 1)) < 1e-3), log_uniform(rng, 1, 6))
        change += spots / (spots.max() or 1) * np.ptp(scene) * log_uniform(rng, 0.05, 1)
    elif kind == 4:
        other = scenes.any(rng, side)[..., : scene.shape[-1]]
        change = (other - other.mean()) * log_uniform(rng, 0.05, 1)
    if kind in (1, 4) and rng.random() < 0.5:  # in a part of the frame
        change = change * (10 * smooth_field(rng, side, 4)).clip(0, 1)
    return change


def _perhaps_stabilised(rng: Rng, case: Case) -> tuple[Case, float]:
    """By a roughly right transform, or at times by a needless one. Also its usual slope."""
    if rng.random() > (0.7 if case.growth else 0.15):
        return case, 1.0
    growth = case.growth or rng.choice([1, 2])
    offset = case.offset * log_uniform(rng, 0.7, 2) or log_uniform(rng, 0.01, 0.5)
    power = 0.5 if growth == 1 else 0.01
    lifted = (case.pair + offset).clip(offset / 10)
    slope = float(np.median(lifted[0])) ** (power - 1)
    is_even = bool(case.growth) and (growth == 2 or np.quantile(lifted[1], 0.1) > 2 * offset)
    is_even |= bool(case.growth) and np.std(case.pair[0] - case.pair[1]) < offset
    return case._replace(pair=lifted**power / power, even=is_even), slope
