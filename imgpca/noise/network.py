"""The network that tells noise from detail. It sees statistics of blocks and touches no pixel.

`python -m tools.train_noise` trains its weights, by running `forward` on PyTorch's tensors.
"""

from collections.abc import Mapping
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple

import numpy as np

from imgpca.arrays import Array
from imgpca.noise.features import BRIGHTNESS, ENERGIES, LOG_SCALE, RINGS

WEIGHTS_FILE = "network.npz"
TRAINED_BLOCKS = 200  # in a frame, at about the most
TONES = 6  # brightnesses among which blocks are compared


class Odds(NamedTuple):
    """Log odds, for each frame, that its noise is:"""

    white: Any  # white, and alike in all channels
    even: Any  # of one level all over the frame
    directed: Any  # stronger in some directions
    removable: Any  # worth removing, with harm counted several times


@cache
def trained_weights(package: str, name: str) -> dict[str, Array]:
    with files(package).joinpath(name).open("rb") as file, np.load(file) as stored:
        return {layer: values.astype(np.float32) for layer, values in stored.items()}


def forward(weights: Mapping[str, Any], features: Any, live: Any, xp: Any = np) -> tuple[Any, ...]:
    """The spectra, levels and odds for features with the axes frame, row, column and feature.

    A block's log noise energy in a ring is its frame's spectrum plus its own level.
    """
    frames = len(features)

    def linear(name: str, *inputs: Any) -> Any:
        values = xp.concatenate(inputs, axis=-1) if inputs[1:] else inputs[0]
        rows = values.reshape(-1, values.shape[-1]) @ weights[name] + weights[f"{name}_bias"]
        return rows.reshape(*values.shape[:-1], -1)

    def layer(name: str, *inputs: Any) -> Any:
        return linear(name, *inputs).clip(min=0)

    def in_a_row(values: Any) -> Any:
        return values.reshape(frames, -1, values.shape[-1])

    def nearby(values: Any) -> Any:
        """The mean over 3x3 blocks."""
        for _ in range(2):
            padded = xp.concatenate([values[:, :1], values, values[:, -1:]], axis=1)
            values = (padded[:, :-2] + values + padded[:, 2:]).swapaxes(1, 2)
        return values / 9

    def pooled(name: str, hidden: Any, measured: Any) -> Any:
        """Means over the frame, each of the blocks that one head attends to."""
        scores = in_a_row(linear(f"{name}_attention", hidden) + 30 * live[..., None]).swapaxes(1, 2)
        shares = xp.exp(scores - xp.amax(scores, axis=2, keepdims=True))
        shares = shares / shares.sum(axis=2, keepdims=True)
        values = xp.concatenate([measured, linear(f"{name}_values", hidden)], axis=-1)
        return (shares @ in_a_row(values)).reshape(frames, -1)

    def in_same_tone(values: Any) -> Any:
        """The mean over the blocks of about the same brightness."""
        places = in_a_row(features[..., BRIGHTNESS, None]).clip(0, 1) * (TONES - 1)
        tones = xp.concatenate([(1 - abs(places - tone)).clip(min=0) for tone in range(TONES)], -1)
        means = tones.swapaxes(1, 2) @ in_a_row(values) / (tones.sum(axis=1)[..., None] + 0.01)
        return (tones @ means).reshape(values.shape)

    def witnessed(name: str, average: Any, hidden: Any, measured: Any) -> Any:
        """What the trusted blocks among some others measure, and how much they are trusted."""
        outputs = linear(name, hidden, measured)
        trust = xp.exp(4 * xp.tanh(outputs[..., :1])) * live[..., None] + 1e-3
        total = average(trust)
        means = average(trust * outputs[..., 1:]) / total
        return xp.concatenate([means, xp.log(total) / 4], axis=-1)

    energies = features[..., :ENERGIES]
    blocks = layer("block_2", layer("block_1", features))
    blocks = blocks + layer("block_3", blocks, nearby(blocks))
    first = pooled("first", blocks, energies)
    evidence = (live.sum(axis=(1, 2))[:, None] / TRAINED_BLOCKS).clip(max=1) ** 0.5
    context = layer("context_2", layer("context_1", first, evidence))
    guess = first[:, :ENERGIES] + linear("guess", context)

    # Each block is seen again, now beside what the whole frame suggests.
    excess = energies - guess[:, None, None]
    advice = linear("advice", context)[:, None, None]
    local = (linear("local_1", blocks, excess) + advice).clip(min=0)
    around = witnessed("around", lambda values: nearby(nearby(values)), local, excess)
    alike = witnessed("alike", in_same_tone, local, excess)
    local = local + layer("local_2", local, around, alike)
    second = pooled("second", local, excess)
    context = context + layer("context_4", layer("context_3", context, second))
    spectra = guess + linear("spectrum", context, second)

    local = local + linear("verdict", context)[:, None, None]
    levels = linear("level", layer("local_3", local, nearby(local)), around, alike)
    odds = Odds(*linear("odds", layer("judgement", context, second)).swapaxes(0, 1))
    return LOG_SCALE * spectra.reshape(-1, 3, RINGS), LOG_SCALE * levels, odds
