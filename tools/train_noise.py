"""Train the network that estimates noise, on simulated cases. `train` needs PyTorch.

    python -m tools.train_noise simulate PHOTO_FOLDER CASE_FOLDER
    python -m tools.train_noise train CASE_FOLDER

The photos must be clean, and none that measure the product.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np

from imgpca.noise import network
from imgpca.noise.features import ENERGIES, RING_SIZES
from tools.noise_examples import example
from tools.scenes import Scenes

# For each shard in turn: the side of its cases, and how many it has.
SHARDS = ((256, 250), (128, 500), (192, 350), (32, 1500), (256, 250), (192, 350), (64, 800))
HELD_OUT_CASES = 250  # of each side
BATCH_BLOCKS = 4096
MAX_BATCH = 128
HIDDEN = 56
CONTEXT = 112
HEADS = 4
VALUES = 16
WITNESSED = 8

LOSS_WEIGHTS = {
    "divergence": 1.0,
    "bias": 0.5,
    "wiener": 2.0,
    "harm": 3.0,
    "facts": 0.2,
    "verdict": 0.5,
}
WHITE_MARGIN = 1.3  # under white noise, the denoiser removes energies up to this times the estimate
KNEE = 6  # how sharply the share that is removed levels off at 1
HARM_FACTOR = 6.0  # a dB that is lost counts as this many that are not gained
MAX_STAKE = 1.5  # in the log of the error; rare disasters would drown all other cases
CLEAN_WEIGHT = 0.1  # of a clean case that the verdict leaves alone anyway

Tensors = dict[str, Any]


def simulate(photos: Path, cases: Path, shards: range) -> None:
    scenes = Scenes.from_folder(photos)
    cases.mkdir(exist_ok=True)
    for shard in shards:
        side, count = SHARDS[shard % len(SHARDS)]
        rows = [example(10_000 * shard + number, scenes, side) for number in range(count)]
        arrays = {name: np.array([row[name] for row in rows], np.float16) for name in rows[0]}
        np.savez(cases / f"{shard:04}.npz", **arrays)


def load_by_side(cases: Path) -> list[dict[str, np.ndarray]]:
    groups: dict[int, list[dict[str, np.ndarray]]] = {}
    for path in sorted(cases.glob("*.npz")):
        shard = dict(np.load(path))
        groups.setdefault(shard["live"].shape[1], []).append(shard)
    return [
        {name: np.concatenate([shard[name] for shard in shards]) for name in shards[0]}
        for shards in groups.values()
    ]


def layer_shapes(features: int) -> dict[str, tuple[int, int]]:
    pooled = HEADS * (ENERGIES + VALUES)
    return {
        "block_1": (features, 2 * HIDDEN),
        "block_2": (2 * HIDDEN, HIDDEN),
        "local_1": (HIDDEN + ENERGIES, HIDDEN),
        "local_2": (HIDDEN + 2 * WITNESSED, HIDDEN),
        **dict.fromkeys(("block_3", "local_3"), (2 * HIDDEN, HIDDEN)),
        **dict.fromkeys(("around", "alike"), (HIDDEN + ENERGIES, WITNESSED)),
        **dict.fromkeys(("first_attention", "second_attention"), (HIDDEN, HEADS)),
        **dict.fromkeys(("first_values", "second_values"), (HIDDEN, VALUES)),
        "context_1": (pooled + 1, CONTEXT),
        **dict.fromkeys(("context_3", "judgement"), (CONTEXT + pooled, CONTEXT)),
        **dict.fromkeys(("context_2", "context_4"), (CONTEXT, CONTEXT)),
        **dict.fromkeys(("advice", "verdict"), (CONTEXT, HIDDEN)),
        "guess": (CONTEXT, ENERGIES),
        "spectrum": (CONTEXT + pooled, ENERGIES),
        "level": (HIDDEN + 2 * WITNESSED, 3),
        "odds": (CONTEXT, len(network.Odds._fields)),
    }


def losses(torch: Any, weights: Tensors, batch: Tensors) -> Tensors:
    """Each term of the loss, for each case. A Wiener filter stands in for the denoiser."""
    entropy = torch.nn.functional.binary_cross_entropy_with_logits
    spectra, levels, odds = network.forward(weights, batch["features"], batch["live"], torch)
    log_estimate = (spectra[:, None, None] + levels[..., None]).clip(-25, 25)
    estimate = log_estimate.exp()
    noise = batch["noise"].exp()
    signal = batch["signal"].exp()
    floor = batch["invisible"].clip(-20, 20).exp()
    block_floor = floor[:, None, None, None]
    has_channel = torch.arange(3) < batch["channels"][:, None]
    used = has_channel[:, None, None] * batch["live"][..., None]
    shares = used / (used.sum((1, 2, 3), keepdim=True) + 1e-6)
    sizes = torch.tensor(RING_SIZES / RING_SIZES.sum(), dtype=torch.float32)

    def over_blocks(values: Any) -> Any:
        return (values * shares).sum((1, 2, 3))

    # The Itakura-Saito divergence is least at the mean energy; a loss in the log lies below that.
    least = block_floor[..., None] / 4
    ratio = (noise + least).log() - (estimate + least).log()
    divergence = ratio.clip(max=1.5).exp() * (1 + (ratio - 1.5).clip(min=0)) - ratio - 1
    divergence = over_blocks(divergence @ (sizes**0.5 / (sizes**0.5).sum()))
    # Easy cases would add next to nothing to that, and so would be read less exactly than they can.
    block_noise = noise @ sizes
    bias = over_blocks((block_noise + least[..., 0]) / (estimate @ sizes + least[..., 0])) + 1e-6
    bias = (bias.log() ** 2 + 1e-4).sqrt().clip(max=1)

    # Like the denoiser, this filter takes all that is above the estimate for signal.
    log_share = log_estimate - torch.logaddexp(batch["signal"], batch["noise"])
    is_white = batch["facts"][:, 0, None, None, None, None]
    log_share = log_share + is_white * np.log(WHITE_MARGIN)
    removed = (torch.nn.functional.logsigmoid(KNEE * log_share) / KNEE).exp()
    error = (removed**2 * signal + (1 - removed) ** 2 * noise) @ sizes
    ideal = over_blocks(signal * noise / (signal + noise) @ sizes)
    wiener = ((over_blocks(error) + floor) / (ideal + floor)).log()

    # Harm is an error above that of doing nothing, in any block or in the whole.
    by_block = ((error + 4 * block_floor) / (block_noise + 4 * block_floor)).log().clip(min=0)
    change = ((over_blocks(error) + floor) / (over_blocks(block_noise) + floor)).log()
    whole = ((over_blocks(error) + 4 * floor) / (over_blocks(block_noise) + 4 * floor)).log()
    harm = over_blocks(by_block.clip(max=MAX_STAKE)) + whole.clip(0, MAX_STAKE) ** 2

    # The verdict learns where filtering pays. A clean case that it refuses needs no good level.
    change = change.detach().clip(-MAX_STAKE, MAX_STAKE)
    stakes = torch.where(change > 0, HARM_FACTOR * change, -change) + 0.05
    verdict = entropy(odds.removable, (change < 0).float(), stakes, reduction="none")
    is_filtered = torch.sigmoid(odds.removable.detach() + 1)
    weight = torch.maximum(batch["has_noise"], CLEAN_WEIGHT + (1 - CLEAN_WEIGHT) * is_filtered)
    facts = entropy(torch.stack(odds[:3], dim=1), batch["facts"], reduction="none")
    return {
        "divergence": weight * divergence,
        "bias": weight * bias,
        "wiener": weight * wiener,
        "harm": weight * harm,
        "facts": weight * facts.sum(dim=1),
        "verdict": verdict,
    }


def draw_batches(rng: np.random.Generator, groups: list[dict[str, np.ndarray]]) -> list[tuple]:
    """One epoch: a group and the numbers of some of its cases, for each step."""
    batches = []
    for group in groups:
        count = len(group["live"]) - HELD_OUT_CASES
        size = min(BATCH_BLOCKS // group["live"][0].size, MAX_BATCH)
        order = HELD_OUT_CASES + rng.permutation(count)
        batches += [(group, numbers) for numbers in np.array_split(order, count // size)]
    return [batches[number] for number in rng.permutation(len(batches))]


def train(cases: Path, epochs: int, out: Path, start: Path | None, rate: float) -> None:
    import torch

    torch.manual_seed(0)
    torch.set_flush_denormal(True)
    rng = np.random.default_rng(0)
    groups = load_by_side(cases)
    weights = {}
    for name, (inputs, outputs) in layer_shapes(groups[0]["features"].shape[-1]).items():
        scale = 0.1 if name in ("guess", "spectrum", "level") else 1
        weights[name] = torch.randn(inputs, outputs) * scale / inputs**0.5
        weights[f"{name}_bias"] = torch.zeros(outputs)
    if start:
        weights = {name: torch.tensor(values).float() for name, values in np.load(start).items()}
    parameters = [values.requires_grad_() for values in weights.values()]
    optimiser = torch.optim.AdamW(parameters, weight_decay=0.05, betas=(0.9, 0.98), fused=True)
    steps = epochs * len(draw_batches(rng, groups))
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, rate, total_steps=steps, pct_start=0.05, cycle_momentum=False
    )

    def terms_of(group: dict[str, np.ndarray], numbers: np.ndarray) -> Tensors:
        batch = {name: torch.from_numpy(values[numbers]).float() for name, values in group.items()}
        return losses(torch, weights, batch)

    for epoch in range(epochs):
        for group, numbers in draw_batches(rng, groups):
            terms = terms_of(group, numbers)
            loss = sum(LOSS_WEIGHTS[name] * term.mean() for name, term in terms.items())
            optimiser.zero_grad()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(parameters, 1, error_if_nonfinite=True)
            optimiser.step()
            schedule.step()
        with torch.no_grad():
            held_out = [terms_of(group, np.arange(HELD_OUT_CASES)) for group in groups]
        means = {name: torch.cat([one[name] for one in held_out]).mean() for name in LOSS_WEIGHTS}
        print(epoch, *(f"{name} {mean:.4f}" for name, mean in means.items()), flush=True)
        stored = {name: one.detach().numpy().astype(np.float16) for name, one in weights.items()}
        np.savez_compressed(out, **stored)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    commands = parser.add_subparsers(dest="command", required=True)
    simulating = commands.add_parser("simulate")
    training = commands.add_parser("train")
    simulating.add_argument("photos", type=Path)
    simulating.add_argument(
        "--shards", type=int, nargs=2, default=(0, 84), metavar=("FIRST", "END")
    )
    training.add_argument("--epochs", type=int, default=20)
    training.add_argument("--rate", type=float, default=2e-3, help="the highest learning rate")
    training.add_argument("--start", type=Path, help="weights to go on from")
    training.add_argument(
        "--out", type=Path, default=Path(network.__file__).with_name(network.WEIGHTS_FILE)
    )
    for command in (simulating, training):
        command.add_argument("cases", type=Path)
    arguments = parser.parse_args()
    if arguments.command == "simulate":
        simulate(arguments.photos, arguments.cases, range(*arguments.shards))
    else:
        train(arguments.cases, arguments.epochs, arguments.out, arguments.start, arguments.rate)


if __name__ == "__main__":
    main()
