"""Tune the numbers of a schedule's passes for PSNR, on simulated cases with white noise.

    python -m tools.tune_schedules PHOTO_FOLDER normal sequence

It prints the passes, for imgpca/denoising/nonlocal_pca/schedules.py. Their sizes stay as they are.
The photos must be clean, and none that measure the product.
"""

import argparse
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from imgpca import NoiseModel
from imgpca.denoising.mosaic import principal_axes
from imgpca.denoising.nonlocal_pca.pyramid import denoise_planes
from imgpca.denoising.nonlocal_pca.schedules import SCHEDULES, Pass, Schedule
from imgpca.image.mosaic import to_planes
from imgpca.noise.model import OPPONENT
from tools.scenes import Scenes, log_uniform
from tools.simulate_noise import as_gray
from tools.simulate_stacks import video, volume

Case = tuple[np.ndarray, np.ndarray]  # noisy and clean planes, in units of the noise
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


def gains(passes: Sequence[Pass], cases: list[Case]) -> np.ndarray:
    """In dB, for each case."""
    white = NoiseModel.white(1)
    errors = [denoise_planes(noisy, white, 1, passes)[0] - clean for noisy, clean in cases]
    return -10 * np.log10([np.mean(error**2) for error in errors])


def tune(passes: Sequence[Pass], cases: list[Case], rounds: int) -> list[Pass]:
    """A search along one number at a time, in steps that shrink with each round."""
    passes, best = list(passes), gains(passes, cases).mean()
    for round_ in range(rounds):
        for index in range(len(passes)):
            for name, factor in FACTORS.items():
                if not index and name not in ("ridge", "nearness"):
                    continue
                for direction in (1, -1):
                    before = best
                    while True:
                        value = getattr(passes[index], name) * factor ** (direction / 2**round_)
                        tried = passes.copy()
                        tried[index] = passes[index]._replace(**{name: float(f"{value:.2g}")})
                        if (gain := gains(tried, cases).mean()) < best + 0.001:
                            break
                        passes, best = tried, gain
                    if best > before:
                        break
        print(f"{best:.3f} dB", *passes, sep="\n", flush=True)
    return passes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("photos", type=Path)
    parser.add_argument("effort", choices=SCHEDULES)
    parser.add_argument("kind", choices=Schedule._fields)
    parser.add_argument("--cases", type=int, default=10)
    parser.add_argument("--rounds", type=int, default=2)
    arguments = parser.parse_args()
    cases = simulate(arguments.photos, arguments.kind, arguments.cases)
    tune(getattr(SCHEDULES[arguments.effort], arguments.kind), cases, arguments.rounds)


if __name__ == "__main__":
    main()
