"""The spectrum of spatially correlated noise, and how to tell it from texture.

In each ring of frequencies the flattest blocks give a floor. Three signs show that the floor is
noise: it is even (the flattest blocks are hardly flatter than many others), it levels off towards
low frequencies where texture keeps rising, and chroma has about as much of it as luma.
"""

from typing import NamedTuple

import numpy as np

from imgpca.arrays import Floats
from imgpca.noise.block_spectra import Blocks

SIDE = 16
MIN_BLOCKS = 64
MIN_FRAME_SIDE = 3 * SIDE  # smaller frames have no flat blocks
RING_EDGES = (1.2, 2.5, 4, 6, 9, 12, 16)  # in coefficients; the two slopes are left out
RING_WEIGHTS = np.array([1, 1.5, 2, 3, 2, 1, 0.5])
ANCHOR = 3  # the ring near a quarter of a cycle per pixel
BRIGHTNESS_BINS = 4

# The most that a camera's noise rises from each of the first rings to the one below it.
LUMA_RISES = np.array([1.15, 1.25, 1.35])
CHROMA_RISES = np.array([2.0, 2.6, 3.0])
LUMA_BOOST = 1.15  # noise in detailed areas, which cannot be measured, is a little stronger


class Rings(NamedTuple):
    """One channel's amplitudes in each ring."""

    floor: Floats  # of the flattest blocks, which are also those that a camera smoothed most
    typical: Floats  # of the blocks with least coarse detail for their fine detail
    unevenness: float  # 1 for pure noise


def measure_rings(coefficients: Floats, brightness: Floats, blocks: Blocks, chroma: bool) -> Rings:
    """One channel's `Rings`, from its blocks' DCT coefficients in units of the noise's sigma."""
    down, across = blocks.frequencies
    ring = np.digitize(np.hypot(down, across), RING_EDGES) - 1
    rings = np.arange(len(RING_EDGES))[:, None]
    masks = np.array([(ring == rings) & ((down + across) % 2 == half) for half in (0, 1)])
    energies = (masks / masks.sum(axis=-1, keepdims=True)) @ (coefficients**2).T + 1e-12

    # Cameras leave less noise in shadows and highlights, so each brightness is taken alone.
    count = min(BRIGHTNESS_BINS, len(brightness) // MIN_BLOCKS)
    bins = np.array_split(np.argsort(brightness, kind="stable"), count)
    logs = np.log([_measure_bin(energies[..., b]) for b in bins])
    flattest, flatter, typical = logs.swapaxes(0, 1)
    floor = np.minimum(np.quantile(flattest, 1 / 3, axis=0), flattest.min(axis=0) + np.log(1.5))
    return Rings(
        floor=np.exp(floor),
        typical=np.exp(np.quantile(typical, 0.6 if chroma else 0.4, axis=0)),
        unevenness=float(np.exp((flatter - flattest)[:, ANCHOR].mean())),
    )


def _measure_bin(energies: Floats) -> tuple[Floats, Floats, Floats]:
    """Ring amplitudes of the flattest 5%, the flattest 30% and the typical blocks.

    `energies` is (half, ring, block); the halves are a chessboard's two colours.
    """

    def amplitudes(scores: Floats, share: float) -> Floats:
        """Of the blocks with least `scores`. Each half chooses those that the other measures."""
        chosen = np.argsort(scores, kind="stable")[:, : max(8, int(share * scores.shape[1]))]
        power: Floats = (energies[0][:, chosen[1]] + energies[1][:, chosen[0]]).mean(axis=-1) / 2
        return np.sqrt(power)

    relative = energies / np.quantile(energies.mean(axis=0), 0.25, axis=-1)[:, None]
    detail = RING_WEIGHTS @ relative
    steepness = relative[:, :2].sum(axis=1) / relative[:, ANCHOR:-1].sum(axis=1) ** 0.7
    return amplitudes(detail, 0.05), amplitudes(detail, 0.3), amplitudes(steepness, 0.2)


def noise_spectra(channels: list[Rings], white_levels: Floats) -> Floats:
    """Amplitudes at `FREQUENCIES` for gray, or for luma and two chromas."""
    luma, *chromas = channels
    colourful = max([_ramp(c.floor[0] / luma.floor[0], 0.18, 0.32) for c in chromas] or [0])
    confidence = _luma_confidence(luma, colourful)
    # Noise that varies over the frame does so in chroma too; texture varies mostly in luma.
    variation = 1.1 * max([chroma.typical[2] / chroma.floor[2] for chroma in chromas] or [1])
    rings = np.minimum(_ring_levels(luma, ANCHOR), variation * luma.floor)
    if not chromas:
        return _blend(rings, LUMA_RISES, white_levels[0], confidence)[None]

    roll_off = luma.floor[ANCHOR] / luma.floor[-1]
    smoothed = _ramp(roll_off, 1.5, 2.5)  # as cameras do to noise
    plain = _ramp(luma.typical[ANCHOR] / luma.floor[ANCHOR], 3, 2)  # not textured all over
    rings *= 1 + (LUMA_BOOST - 1) * smoothed * plain
    chroma_spectra = []
    for chroma, white in zip(chromas, white_levels[1:], strict=True):
        own = _chroma_confidence(chroma)
        # Where a camera has wiped the colour noise from flat areas, luma's shows that it exists.
        hidden = np.minimum(chroma.typical, confidence * plain * (1 - own) * rings)
        measured = np.maximum(_ring_levels(chroma, 1), hidden)
        chroma_spectra.append(_blend(measured, CHROMA_RISES, white, max(own, confidence)))
    # Colour noise implies nearly as much in luma, however textured that is.
    implied = (0.55 + 0.3 * _ramp(roll_off, 3, 5)) * np.mean(chroma_spectra, axis=0)[2]
    support = colourful * smoothed * _evenness(luma) * min(map(_chroma_confidence, chromas))
    luma_spectrum = np.maximum(
        _blend(rings, LUMA_RISES, white_levels[0], confidence),
        _blend(rings * min(1, implied / rings[ANCHOR]), LUMA_RISES, white_levels[0], support),
    )
    return np.array([luma_spectrum, *chroma_spectra])


def _ring_levels(rings: Rings, ring: int) -> Floats:
    """The typical amplitudes; or the floor, if they exceed it by more than noise varies."""
    ratios = rings.typical / rings.floor
    amplitudes: Floats = rings.floor * np.minimum(ratios, 2.2) ** _ramp(ratios[ring], 2.2, 1.5)
    return amplitudes


def _blend(rings: Floats, rises: Floats, white: float, confidence: float) -> Floats:
    """The spectrum, interpolated in the log from white at low `confidence` to `rings` at high."""
    rings = rings.copy()
    for ring in reversed(range(ANCHOR)):  # texture adds most to the coarse rings
        rings[ring] = np.clip(rings[ring], rings[ring + 1], rings[ring + 1] * rises[ring])
    at_zero = rings[0] * (rings[0] / rings[1]) ** 0.7
    blended: Floats = white * (np.append(at_zero, rings) / white) ** _ramp(confidence, 0.15, 0.95)
    return blended


def _luma_confidence(rings: Rings, colourful: float) -> float:
    """From 0 for a floor that is texture or white noise, to 1 for correlated noise.

    Sand and gravel can look much like noise, so without noise in chroma more is demanded.
    """
    floor = rings.floor
    bend = (floor[3] / floor[5]) / (floor[1] / floor[3]) - 0.35 * (1 - colourful)
    levels_off = _ramp(bend, 1.25, 1.55) * _ramp(floor[0] / floor[2], 2.6, 2.0) * _evenness(rings)
    very_even = _ramp(rings.unevenness, 1.15, 1.07) * _ramp(floor[0] / floor[2], 1.8, 1.5)
    return _ramp(floor[ANCHOR] / floor[-1], 1.25, 1.5) * max(levels_off, very_even)


def _chroma_confidence(rings: Rings) -> float:
    return _evenness(rings) * _ramp(rings.floor[1] / rings.floor[-1], 1.5, 2.5)


def _evenness(rings: Rings) -> float:
    return _ramp(rings.unevenness, 1.9, 1.45)


def _ramp(value: float, zero_at: float, one_at: float) -> float:
    return float(np.clip((value - zero_at) / (one_at - zero_at), 0, 1))
