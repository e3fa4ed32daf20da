"""Tune the numbers of a schedule's passes for PSNR, on simulated cases.

    python -m tools.tune_schedules PHOTO_FOLDER normal sequence
    python -m tools.tune_schedules PHOTO_FOLDER fast camera --cases 24 --budget 550

It prints the passes, for imgpca/denoising/nonlocal_pca/schedules.py. Their sizes stay as they are,
unless there is a budget. The photos must be clean, and none that measure the product.
"""

import argparse
import itertools
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from imgpca import NoiseModel
from imgpca.denoising.adaptive import denoise_adaptive
from imgpca.denoising.mosaic import principal_axes
from imgpca.denoising.nonlocal_pca.pyramid import denoise_planes
from imgpca.denoising.nonlocal_pca.schedules import ALL, SCHEDULES, Pass, Schedule
from imgpca.denoising.sequences import Tuning, has_coarse_chroma
from imgpca.image.mosaic import to_planes
from imgpca.noise.estimation import estimate_model
from imgpca.noise.level_map import Placement
from imgpca.noise.model import OPPONENT
from imgpca.runtime.threads import thread_budget
from tools.scenes import Scenes, log_uniform
from tools.simulate_noise import as_gray, camera
from tools.simulate_stacks import video, volume

Case = tuple[np.ndarray, np.ndarray]  # noisy and clean planes, in units of the noise
CameraCase = tuple[np.ndarray, np.ndarray, NoiseModel]  # pixels, and the estimate
CAMERA_SIDE = 160
SIZES = {
    "finest": (0, 1, ALL),
    "members": (16, 32, 48, 64, 96),
    "radius": (2, 4, 8, 12, 16, 24, 32, 40),
    "patch": tuple(range(4, 17)),
    "step": tuple(range(2, 17)),
}
PRICES = (0.01, 1.0)  # in dB, of twice the cost: under the budget, and over it
MIN_GAIN = 0.002
BAYER_SENSITIVITIES = (0.7, 1, 1, 0.8)  # after stabilising
FACTORS = {"ridge": 1.3, "nearness": 2.5, "feedback": 1.15, "blend": 1.1, "pilot_mean": 1.6}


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
        cases.append((np.float32(clean + rng.normal(size=clean.shape)), clean))
    return cases


def simulate_cameras(photos: Path, count: int) -> list[CameraCase]:
    """Colour photos whose noise, as it is estimated, calls for the camera's passes."""
    scenes, cases = Scenes.from_folder(photos), []
    for number in itertools.count():
        noisy, clean = camera(np.random.default_rng(number), scenes, CAMERA_SIDE).pair[:, None]
        noise = estimate_model(noisy, None)
        if has_coarse_chroma(noise) and np.std(noisy - clean) > 1.5 / 255:
            cases.append((noisy, clean, noise))
        if len(cases) == count:
            return cases
    raise AssertionError


def gain(schedule: Schedule, kind: str, cases: Sequence[Case | CameraCase]) -> float:
    """The mean, in dB."""
    tuning = Tuning("", 1.0, Placement((0, 0, 0), (1, CAMERA_SIDE, CAMERA_SIDE)), schedule=schedule)
    gains = []
    for noisy, clean, *noise in cases:
        if noise:
            result = denoise_adaptive(noisy, None, True, noise[0], tuning)[0]
        else:
            result = denoise_planes(noisy, NoiseModel.white(1), 1, getattr(schedule, kind))[0]
        gains.append(10 * np.log10(np.mean((noisy - clean) ** 2) / np.mean((result - clean) ** 2)))
    return float(np.mean(gains))


def cost(passes: Sequence[Pass], channels: int) -> float:
    """About the nanoseconds for a pixel, from counts of operations that were fitted to timings."""

    def at(step: Pass, channels: int) -> float:
        filters, values = (1, channels * step.patch**2) if step.joint else (channels, step.patch**2)
        members, window = step.members, 4 * step.radius * max(step.radius, 8)
        if step.across_patches:
            products = 1.5 * members**2 * values + (2.8 if step.cut[1] else 0.8) * members**3
        elif 2 * members <= values:
            products = 2.5 * members**2 * values + 1.8 * members**3
        else:
            products = 1.5 * values**2 * members + 0.8 * values**3
        moving = channels * step.patch * (33 * members + 25 * step.patch)
        matching = window * (3.5 + 0.0014 * step.patch**2)
        return (matching + moving + 0.027 * filters * products) / step.step**2 if channels else 0

    return sum(at(one, min(one.finest, channels)) + 5 / 16 * at(one, channels) for one in passes)


def changes(step: Pass, name: str, is_first: bool, power: float) -> list[Pass]:
    """The pass with one number moved up, and down."""
    value = getattr(step, name)
    if name in FACTORS:
        if is_first and name not in ("ridge", "nearness"):
            return []
        values = [float(f"{value * FACTORS[name] ** (sign * power):.2g}") for sign in (1, -1)]
    else:
        place = int(np.searchsorted(SIZES[name], value))
        values = [SIZES[name][at] for at in (place + 1, place - 1) if 0 <= at < len(SIZES[name])]
    steps = [step._replace(**{name: one}) for one in values if one != value]
    if name == "patch":  # the overlap stays
        steps = [one._replace(step=max(step.step + one.patch - step.patch, 2)) for one in steps]
    return [one for one in steps if one.step <= one.patch]


def moves(schedule: Schedule, kind: str, place: int, name: str, power: float) -> list[Schedule]:
    if name == "fade":
        fades = schedule.camera_fades
        tried = [round(fades[place] * 1.5 ** (sign * power), 3) for sign in (1, -1)]
        lists = [(*fades[:place], one, *fades[place + 1 :]) for one in tried]
        return [schedule._replace(camera_fades=f) for f in lists if f[0] < f[1] and f[2] < f[3]]
    passes = getattr(schedule, kind)
    steps = changes(passes[place], name, not place, power)
    lists = [(*passes[:place], one, *passes[place + 1 :]) for one in steps]
    # A pass needs the estimate of the first as its pilot.
    sound = [one for one in lists if one[0].finest >= max(1, *(step.finest for step in one))]
    return [schedule._replace(**{kind: one}) for one in sound]


def tune(schedule: Schedule, kind: str, cases: list, rounds: int, budget: float | None) -> None:
    """A search along one number at a time, in steps that shrink with each round."""
    channels = cases[0][0].shape[-1 if kind == "camera" else 0]

    def merit(tried: Schedule) -> float:
        doublings = np.log2(cost(getattr(tried, kind), channels) / budget) if budget else 0
        return gain(tried, kind, cases) - doublings * PRICES[int(doublings > 0)]

    names = [*(SIZES if budget else ()), *FACTORS]
    names = [name for name in names if name != "finest" or kind == "camera"]
    knobs = list(itertools.product(range(len(getattr(schedule, kind))), names))
    knobs += [(place, "fade") for place in range(4) if kind == "camera"]
    best = merit(schedule)
    for round_, knob in itertools.product(range(rounds), knobs):
        seen, has_moved = {schedule}, True
        while has_moved:
            has_moved = False
            for tried in moves(schedule, kind, *knob, 1 / 2**round_):
                if tried not in seen and (found := merit(tried)) > best + MIN_GAIN:
                    schedule, best, has_moved = tried, found, True
                    break
                seen.add(tried)
            seen.add(schedule)
        if knob == knobs[-1]:
            passes = getattr(schedule, kind)
            print(f"{gain(schedule, kind, cases):.3f} dB at a cost of {cost(passes, channels):.0f}")
            print(*passes, *([schedule.camera_fades] * (kind == "camera")), sep="\n", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("photos", type=Path)
    parser.add_argument("effort", choices=SCHEDULES)
    parser.add_argument("kind", choices=[one for one in Schedule._fields if one != "camera_fades"])
    parser.add_argument("--cases", type=int, default=10)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--budget", type=float, help="tune the sizes too, for about this cost")
    given = parser.parse_args()
    if given.kind == "camera":
        cases: list = simulate_cameras(given.photos, given.cases)
    else:
        cases = simulate(given.photos, given.kind, given.cases)
    with thread_budget(1):
        tune(SCHEDULES[given.effort], given.kind, cases, given.rounds, given.budget)


if __name__ == "__main__":
    main()
