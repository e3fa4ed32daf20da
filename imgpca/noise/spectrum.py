"""The spectrum of spatially correlated noise, and how to tell it from texture.

In each ring of frequencies the flattest blocks give a floor. Three signs show that the floor is
noise: it is even (the flattest blocks are hardly flatter than many others), it levels off towards
low frequencies where texture keeps rising, and chroma has about as much of it as luma.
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
LUMA_RISES = np.array([1.15, 1.25, 1.35])
CHROMA_RISES = np.array([2.0, 2.6, 3.0])
# The typical blocks may exceed the floor by this much before they are taken for texture.
MOST_OVER_FLOOR = 2.2
LUMA_BOOST = 1.15  # noise in detailed areas, which cannot be measured, is a little stronger


class Rings(NamedTuple):
    """One channel's amplitudes in each ring."""

    floor: Floats  # of the flattest blocks, which are also those that a camera smoothed most
    typical: Floats  # of the blocks with least coarse detail for their fine detail
    unevenness: float  # 1 for pure noise


def measure_rings(coefficients: Floats, brightness: Floats, blocks: Blocks, chroma: bool) -> Rings:
    down, across = blocks.frequencies
    ring = np.digitize(np.hypot(down, across), RING_EDGES) - 1
    rings = np.arange(len(RING_EDGES))[:, None]
    masks = np.array([(ring == rings) & ((down + across) % 2 == half) for half in (0, 1)])
    energies = (masks / masks.sum(axis=-1, keepdims=True)) @ (coefficients**2).T + 1e-12

    # Cameras leave less noise in shadows and highlights, so each brightness is taken alone.
    count = min(BRIGHTNESS_BINS, len(brightness) // LEAST_BLOCKS)
    bins = np.array_split(np.argsort(brightness, kind="stable"), count)
    flattest, flatter, typical = np.log([_measure_bin(energies[..., b]) for b in bins]).swapaxes(0, 1)
    floor = np.minimum(np.quantile(flattest, 1 / 3, axis=0), flattest.min(axis=0) + np.log(2))
    return Rings(
        floor=np.exp(floor),
        typical=np.exp(np.quantile(typical, 0.6 if chroma else 0.4, axis=0)),
        unevenness=float(np.exp((flatter - flattest)[:, ANCHOR].mean())),
    )


def _measure_bin(energies: Floats) -> tuple[Floats, Floats, Floats]:
    """`energies` is (half, ring, block), the halves being a chessboard's black and white squares."""

    def amplitudes(scores: Floats, share: float) -> Floats:
        """Each half chooses the blocks that the other measures."""
        chosen = np.argsort(scores, kind="stable")[:, : max(8, int(share * scores.shape[1]))]
        power: Floats = (energies[0][:, chosen[1]] + energies[1][:, chosen[0]]).mean(axis=-1) / 2
        return np.sqrt(power)

    relative = energies / np.quantile(energies.mean(axis=0), 0.25, axis=-1)[:, None]
    detail = RING_VOTES @ relative
    steepness = relative[:, :2].sum(axis=1) / relative[:, ANCHOR:-1].sum(axis=1) ** 0.7
    return amplitudes(detail, 0.05), amplitudes(detail, 0.3), amplitudes(steepness, 0.2)


def noise_spectra(channels: list[Rings], white_levels: Floats) -> Floats:
    """Amplitudes at `FREQUENCIES` for gray, or for luma and two chromas."""
    luma, *chromas = channels
    trust = _luma_trust(luma)
    chroma_trusts = [_chroma_trust(chroma) for chroma in chromas]
    if chromas:
        strong = _ramp(np.mean([c.floor[1] for c in chromas]) / luma.floor[ANCHOR], 0.4, 0.7)
        falling = _ramp(luma.floor[ANCHOR] / luma.floor[-1], 1.5, 2)
        trust = max(trust, strong * falling * min(chroma_trusts) * _even(luma))
    luma_shape = _shape(np.minimum(luma.typical, MOST_OVER_FLOOR * luma.floor) * LUMA_BOOST, LUMA_RISES)
    shapes, trusts = [luma_shape], [trust]
    for chroma, own_trust in zip(chromas, chroma_trusts, strict=True):
        ceiling = MOST_OVER_FLOOR * np.maximum(chroma.floor, trust * luma_shape[1:] / 2)
        shapes.append(_shape(np.minimum(chroma.typical, ceiling), CHROMA_RISES))
        trusts.append(max(own_trust, trust))
    levels = white_levels[:, None]
    spectra: Floats = levels * (shapes / levels) ** np.array(trusts)[:, None]
    return spectra


def _shape(rings: Floats, rises: Floats) -> Floats:
    """Limit what texture adds to the coarse rings, and continue them to zero frequency."""
    for ring in reversed(range(ANCHOR)):
        rings[ring] = np.clip(rings[ring], rings[ring + 1], rings[ring + 1] * rises[ring])
    return np.append(rings[0] * (rings[0] / rings[1]) ** 0.7, rings)


def _luma_trust(rings: Rings) -> float:
    """From 0 for a floor that is texture or white noise, to 1 for correlated noise."""
    floor = rings.floor
    bend = (floor[3] / floor[5]) / (floor[1] / floor[3])
    levels_off = _ramp(bend, 1.25, 1.55) * _ramp(floor[0] / floor[2], 2.6, 2.0) * _even(rings)
    nearly_white = _ramp(rings.unevenness, 1.2, 1.1) * _ramp(floor[1] / floor[3], 1.35, 1.2)
    return _ramp(floor[ANCHOR] / floor[-1], 1.2, 1.4) * max(levels_off, nearly_white)


def _chroma_trust(rings: Rings) -> float:
    return _even(rings) * _ramp(rings.floor[1] / rings.floor[-1], 1.5, 2.5)


def _even(rings: Rings) -> float:
    return _ramp(rings.unevenness, 1.9, 1.45)


def _ramp(value: float, zero_at: float, one_at: float) -> float:
    return float(np.clip((value - zero_at) / (one_at - zero_at), 0, 1))
