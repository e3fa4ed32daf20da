"""A Wiener filter shrinks what is faint or rare. That makes a cleaner picture and a wrong measure.

So this step looks for shapes that stand clear of the noise, and gives the result back what was
removed along them. A shape has few degrees of freedom, so little noise returns with it. Nothing
returns that was not in the input.
"""

from typing import NamedTuple

import numpy as np

from imgpca.arrays import Array
from imgpca.denoising.giving_back.changes import lost_changes
from imgpca.denoising.giving_back.details import DETAIL_FREQUENCY, lost_details
from imgpca.denoising.giving_back.events import brief_part, lost_events
from imgpca.noise.dct import frequencies_of, from_cosines, to_cosines
from imgpca.noise.model import NoiseModel, amplitudes


class _Whitening(NamedTuple):
    """The noise's amplitude: one number, or one for each coefficient of a frame's DCT."""

    levels: Array

    def apply(self, frames: Array) -> Array:
        return self._scaled(frames, 1 / self.levels)

    def undo(self, frames: Array) -> Array:
        return self._scaled(frames, self.levels)

    def _scaled(self, frames: Array, factors: Array) -> Array:
        return from_cosines(to_cosines(frames) * factors) if factors.ndim else frames * factors


def give_back(
    noisy: Array, result: Array, noise: NoiseModel, strength: float, scene: Array | None = None
) -> None:
    """Mend the `result` for CYX planes, or for ones with frames, in place.

    Frames may be given as their changes from a still `scene`, which has no axis for them.
    """
    for channel, (before, after) in enumerate(zip(noisy, result, strict=True)):
        sigma = float(_levels(noise, channel, np.array(DETAIL_FREQUENCY), strength))
        after += lost_details(before, after, sigma)
        if before.ndim > 2:
            frequencies = frequencies_of(before) if noise.correlated else np.array(0.0)
            # Where the noise is weak, specks that nobody sees would stand out of it.
            levels = _levels(noise, channel, frequencies, strength).clip(min(sigma, strength))
            whitening = _Whitening(np.asarray(levels))
            own_scene = None if scene is None else scene[channel]
            after += _lost_in_frames(before, after, own_scene, whitening)


def _levels(noise: NoiseModel, channel: int, frequencies: Array, strength: float) -> Array:
    rows = amplitudes(noise, frequencies) * np.float32(strength)
    return np.asarray(rows[channel % len(rows)])


def _lost_in_frames(
    noisy: Array, result: Array, scene: Array | None, whitening: _Whitening
) -> Array:
    removed = whitening.apply(noisy - result)
    if scene is None:
        return whitening.undo(lost_events(removed))
    # Where nothing moves, what the filter kept of an event is evidence for it too.
    lost = lost_events(removed, whitening.apply(brief_part(result)))
    removed -= lost
    kept = whitening.apply(result) + lost
    lost += lost_changes(kept, removed, whitening.apply(scene))
    return whitening.undo(lost)
