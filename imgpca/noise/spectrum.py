"""The spectrum of spatially correlated noise, and how to tell it from texture.

In each ring of frequencies the flattest blocks give a ceiling on the noise. Three signs show
that the ceiling is noise: it is even (the flattest blocks are hardly flatter than many others),
it levels off towards low frequencies where texture keeps rising, and chroma has as much as luma.
"""

from typing import NamedTuple

import numpy as np

from imgpca.arrays import Floats
from imgpca.noise.blocks import Blocks

SIDE = 16
LEAST_BLOCKS = 64
RING_EDGES = (1.2, 2.5, 4, 6, 9, 12, 16)  # in coefficients; the two slopes are left out
RING_VOTES = np.array([1, 1.5, 2, 3, 2, 1, 0.5])
ANCHOR = 3  # the ring near a quarter of a cycle per pixel
BRIGHTNESS_BINS = 4

# The most that a camera's noise rises from each of the first rings to the one below it.
LUMA_RISES = np.array([1.1, 1.2, 1.35])
CHROMA_RISES = np.array([1.6, 2.2, 3.0])
BOOST = [1.25, 1.25]


class Floor(NamedTuple):
    amplitudes: Floats  # in each ring
    unevenness: float  # 1 for pure noise


def measure_floor(coefficients: Floats, brightness: Floats, blocks: Blocks) -> Floor:
    down, across = blocks.frequencies
    rings = np.digitize(np.hypot(down, across), RING_EDGES) - 1
    # The black squares of a chessboard choose the blocks that the white ones measure, and back.
    masks = np.array(
        [[(rings == r) & ((down + across) % 2 == half) for r in range(7)] for half in (0, 1)]
    )
    energies = (masks / masks.sum(axis=-1, keepdims=True)) @ (coefficients**2).T + 1e-12

    # Cameras leave less noise in shadows and highlights, so each brightness is taken alone.
    bins = min(BRIGHTNESS_BINS, len(brightness) // LEAST_BLOCKS)
    flattest: list[Floats] = []
    flatter: list[Floats] = []
    for members in np.array_split(np.argsort(brightness, kind="stable"), bins):
        part = energies[..., members]
        usual = np.quantile(part.mean(axis=0), 0.25, axis=-1)
        ranks = np.argsort((RING_VOTES / usual) @ part, axis=-1, kind="stable")
        for share, floors in ((0.05, flattest), (0.3, flatter)):
            chosen = ranks[:, : max(8, int(share * len(members)))]
            floors.append(
                np.sqrt((part[0][:, chosen[1]] + part[1][:, chosen[0]]).mean(axis=-1) / 2)
            )
    unevenness = np.exp(np.log(np.divide(flatter, flattest))[:, ANCHOR].mean())
    ordered = np.sort(flattest, axis=0)
    return Floor(np.minimum(ordered[(bins - 1) // 2], 2 * ordered[0]), float(unevenness))


def noise_spectra(floors: list[Floor], white_levels: Floats) -> Floats:
    """Amplitudes at `FREQUENCIES` for gray, or for luma and two chromas."""
    luma, *chromas = floors
    trusts = [_trust(floor, index > 0) for index, floor in enumerate(floors)]
    if chromas:
        chroma = np.mean([floor.amplitudes[1] for floor in chromas])
        strong = _ramp(chroma / luma.amplitudes[ANCHOR], 0.4, 0.7)
        falling = _ramp(luma.amplitudes[ANCHOR] / luma.amplitudes[-1], 1.5, 2)
        trusts[0] = max(
            trusts[0], strong * falling * min(trusts[1:]) * _ramp(luma.unevenness, 1.9, 1.45)
        )
    spectra = []
    for index, (floor, level, trust) in enumerate(zip(floors, white_levels, trusts, strict=True)):
        shape = floor.amplitudes.copy()
        rises = CHROMA_RISES if index else LUMA_RISES
        for ring in range(ANCHOR - 1, -1, -1):
            shape[ring] = np.clip(shape[ring], shape[ring + 1], shape[ring + 1] * rises[ring])
        # The flattest blocks are also those where the camera smoothed most.
        shape *= 1 + (BOOST[index > 0] - 1) * _ramp(shape[1] / shape[-1], 1.5, 4)
        shape = np.append(shape[0] * (shape[0] / shape[1]) ** 0.7, shape)
        spectra.append(level * (shape / level) ** trust)
    return np.array(spectra)


def _trust(floor: Floor, chroma: bool) -> float:
    """From 0 for a floor that is texture, or white, to 1 for one that is correlated noise."""
    rings = floor.amplitudes
    coloured = _ramp(rings[1 if chroma else ANCHOR] / rings[-1], 1.15, 1.3)
    if chroma:
        return coloured * _ramp(floor.unevenness, 1.9, 1.45) * _ramp(rings[1] / rings[-1], 1.5, 2.5)
    bend = (rings[3] / rings[5]) / (rings[1] / rings[3])
    levels_off = _ramp(bend, 1.25, 1.55) * _ramp(rings[0] / rings[2], 2.6, 2.0)
    nearly_white = _ramp(floor.unevenness, 1.2, 1.1) * _ramp(rings[1] / rings[3], 1.35, 1.2)
    return coloured * max(levels_off * _ramp(floor.unevenness, 1.8, 1.45), nearly_white)


def _ramp(value: float, zero_at: float, one_at: float) -> float:
    return float(np.clip((value - zero_at) / (one_at - zero_at), 0, 1))
