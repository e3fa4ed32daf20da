"""Tune a schedule's passes for PSNR, on simulated cases.

    python -m tools.tune_schedules PHOTO_FOLDER normal sequence
    python -m tools.tune_schedules PHOTO_FOLDER best gray --budget 12000
    python -m tools.tune_schedules PHOTO_FOLDER normal camera --cases 32 --pruned 2200 --budget 2450

It prints the passes, for imgpca/denoising/nonlocal_pca/schedules.py. Their sizes stay as they are,
unless there is a budget. A camera's passes are those for colour, less what does least for its
cost, with a search of their own: filters that were tuned on simulated cameras did worse on real
ones. The photos must be clean, and none that measure the product.
"""

import argparse
import itertools
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from imgpca import NoiseModel
from imgpca.denoising.mosaic import principal_axes
from imgpca.denoising.nonlocal_pca.pyramid import denoise_planes
from imgpca.denoising.nonlocal_pca.schedules import ALL, SCHEDULES, Pass, Schedule
from imgpca.denoising.sequences import has_coarse_chroma
from imgpca.image.mosaic import to_planes
from imgpca.noise.dct import frequencies_of, from_cosines
from imgpca.noise.estimation import estimate_model
from imgpca.noise.model import OPPONENT, amplitudes
from tools.scenes import Scenes, log_uniform
from tools.simulate_noise import as_gray, camera
from tools.simulate_stacks import video, volume

Case = tuple[np.ndarray, np.ndarray, NoiseModel]  # noisy and clean planes, in units of the noise
CAMERA_SIDE = 160
SIZES = {
    "members": (16, 32, 48, 64, 96),
    "radius": (2, 4, 8, 12, 16, 24, 32, 40),
    "patch": tuple(range(4, 17)),
    "step": tuple(range(2, 17)),
}
PRICES = (0.01, 1.0)  # in dB, of twice the cost: under the budget, and over it
MIN_GAIN = 0.002
BAYER_SENSITIVITIES = (0.7, 1, 1, 0.8)  # after stabilising
FACTORS = {
    "ridge": 1.3,
    "nearness": 2.5,
    "feedback": 1.15,
    "blend": 1.1,
    "pilot_mean": 1.6,
    "plain": 2,
}


def simulate(photos: Path, kind: str, count: int) -> list[Case]:
    scenes = Scenes.from_folder(photos)
    cases = []
    for number in range(count):
        rng = np.random.default_rng(number)
        if kind == "sequence":
            clean = video(rng, scenes, 14, 96) if number % 2 else volume(rng, 20, 64)
        elif kind == "bayer":
            photo = scenes.photo(rng, 384, log_uniform(rng, 0.4, 1))
            clean = to_planes(np.moveaxis(photo, -1, 0), 2)[[0, 1, 1, 2], :, :, range(4)]
            clean = np.moveaxis(clean, 0, -1) * BAYER_SENSITIVITIES
            clean = clean @ principal_axes(clean[None])
        else:
            clean = scenes.photo(rng, 256, log_uniform(rng, 0.4, 1))
            clean = clean @ OPPONENT.T if kind == "colour" else as_gray(clean)
        clean = np.moveaxis(clean, -1, 0) * 255 / log_uniform(rng, 8, 40)
        cases.append((np.float32(clean + rng.normal(size=clean.shape)), clean, NoiseModel.white(1)))
    return cases


def simulate_cameras(photos: Path, count: int) -> list[Case]:
    """Photos with noise of a simulated camera's spectrum.

    It is known exactly, or the passes would be tuned to make up for the estimator.
    """
    scenes = Scenes.from_folder(photos)
    cases = []
    numbers = itertools.count()
    while len(cases) < count:
        rng = np.random.default_rng(next(numbers))
        noise = estimate_model(camera(rng, scenes, CAMERA_SIDE).pair[:1], None)
        if has_coarse_chroma(noise):
            clean = scenes.photo(rng, CAMERA_SIDE, log_uniform(rng, 0.6, 2)) @ OPPONENT.T
            clean = np.moveaxis(clean, -1, 0) * 255 / log_uniform(rng, 3, 15)
            added = from_cosines(
                rng.normal(size=clean.shape) * amplitudes(noise, frequencies_of(clean))
            )
            cases.append((np.float32(clean + added), clean, noise))
    return cases


def gain(passes: Sequence[Pass], cases: Sequence[Case]) -> float:
    """The mean, in dB."""
    errors = [
        np.mean((noisy - clean) ** 2)
        / np.mean((denoise_planes(noisy, noise, 1, passes)[0] - clean) ** 2)
        for noisy, clean, noise in cases
    ]
    return float(10 * np.log10(errors).mean())


def cost(passes: Sequence[Pass], channels: int) -> float:
    """About the nanoseconds for a pixel, from counts of operations that were fitted to timings."""

    def at(step: Pass, channels: int) -> float:
        filters, values = (1, channels * step.patch**2) if step.joint else (channels, step.patch**2)
        members = step.members
        window = 4 * step.radius * max(step.radius, 8)
        if step.across_patches:
            products = 1.5 * members**2 * values + (2.8 if step.cut[1] else 0.8) * members**3
        elif 2 * members <= values:
            products = 2.5 * members**2 * values + 1.8 * members**3
        else:
            products = 1.5 * values**2 * members + 0.8 * values**3
        moving = channels * step.patch * (33 * members + 25 * step.patch)
        matching = window * (3.5 + 0.0014 * step.patch**2)
        return (matching + moving + 0.027 * filters * products) / step.step**2 if channels else 0

    coarse_share = 1 / 4 + 1 / 16  # the pixels of the two coarser scales
    return sum(
        at(step, min(step.finest, channels)) + coarse_share * at(step, channels) for step in passes
    )


def changes(step: Pass, name: str, is_first: bool, power: float) -> list[Pass]:
    """The pass with one number moved up, and down."""
    value = getattr(step, name)
    if name in FACTORS:
        if is_first and name not in ("ridge", "nearness", "plain"):
            return []
        values = [float(f"{value * FACTORS[name] ** (sign * power):.2g}") for sign in (1, -1)]
    else:
        place = int(np.searchsorted(SIZES[name], value))
        values = [SIZES[name][at] for at in (place + 1, place - 1) if 0 <= at < len(SIZES[name])]
    changed = [step._replace(**{name: new}) for new in values if new != value]
    if name == "patch":  # the overlap stays
        changed = [new._replace(step=max(step.step + new.patch - step.patch, 2)) for new in changed]
    return [new for new in changed if new.step <= new.patch]


def tune(
    passes: list[Pass], cases: list[Case], rounds: int, budget: float | None, names: Sequence[str]
) -> None:
    """A search along one number at a time, in steps that shrink with each round."""
    channels = len(cases[0][0])

    def merit(tried: list[Pass]) -> float:
        doublings = np.log2(cost(tried, channels) / budget) if budget else 0
        return gain(tried, cases) - doublings * PRICES[int(doublings > 0)]

    best = merit(passes)
    for round_ in range(rounds):
        for place, name in itertools.product(range(len(passes)), names):
            seen = {passes[place]}
            while True:
                neighbours = changes(passes[place], name, place == 0, 0.5**round_)
                untried = [step for step in neighbours if step not in seen]
                if not untried:
                    break
                seen.add(untried[0])
                tried = [*passes[:place], untried[0], *passes[place + 1 :]]
                found = merit(tried)
                if found > best + MIN_GAIN:
                    passes = tried
                    best = found
        show(passes, cases)


def prune(passes: list[Pass], cases: list[Case], budget: float) -> list[Pass]:
    """The best way within the budget to leave out passes, or channels at the finest scale."""
    ways = []
    for counts in itertools.product((ALL, 1), *[(ALL, 1, 0, None)] * (len(passes) - 1)):
        pairs = zip(passes, counts, strict=True)
        tried = [step._replace(finest=count) for step, count in pairs if count is not None]
        # A later pass needs the first one's estimate as its pilot.
        if all(step.finest <= counts[0] for step in tried) and cost(tried, 3) <= budget:
            ways.append(tried)
    return max(ways, key=lambda tried: gain(tried, cases))


def show(passes: list[Pass], cases: list[Case]) -> None:
    print(f"{gain(passes, cases):.3f} dB at a cost of {cost(passes, len(cases[0][0])):.0f}")
    print(*passes, sep="\n", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("photos", type=Path)
    parser.add_argument("effort", choices=SCHEDULES)
    parser.add_argument("kind", choices=Schedule._fields)
    parser.add_argument("--cases", type=int, default=10)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--budget", type=float, help="tune the sizes too, for about this cost")
    parser.add_argument("--pruned", type=float, help="the cost that a camera starts from")
    given = parser.parse_args()
    schedule = SCHEDULES[given.effort]
    if given.kind == "camera":
        cases = simulate_cameras(given.photos, given.cases)
        names = ["step", "radius", "nearness", "plain"]
        passes = prune(list(schedule.colour), cases, given.pruned or np.inf)
        passes[0] = passes[0]._replace(plain=0.06)
    else:
        cases = simulate(given.photos, given.kind, given.cases)
        passes = getattr(schedule, given.kind)
        names = [*(SIZES if given.budget else ()), *FACTORS]
    tune(list(passes), cases, given.rounds, given.budget, names)


if __name__ == "__main__":
    main()
