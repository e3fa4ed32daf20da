"""How far `denoise` with no options falls short of the same filter when it is told the noise.

    python -m benchmarks.robustness --cases 400

Each seeded case has a kind of noise, a level, a type, a size and a scene from scikit-image's
samples, none of which trained the estimator. Errors under 1/500 of the range count as that much.
"""

import argparse
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy.ndimage import shift
from skimage import data

import imgpca
from imgpca import NoiseModel
from imgpca.noise.directions import measure_directions, undirected
from imgpca.noise.features import RING_SIZES, ring_energies
from imgpca.noise.model import OPPONENT
from tools import simulate_noise as simulate
from tools.scenes import Rng, Scenes, blurred, log_uniform

PHOTOS = ("astronaut", "brick", "camera", "cell", "chelsea", "coffee", "coins", "gravel", "rocket")
SIDES = (32, 64, 128, 192, 256, 256)
INVISIBLE = 1 / 500
TRUE_NOTES = {"spikes": "hot_pixels", "stripes": "stripes"}  # the kind that each is right of


class Trial(NamedTuple):
    """NYXC arrays, and the noise that is in them."""

    noisy: np.ndarray
    clean: np.ndarray
    told: NoiseModel


class Outcome(NamedTuple):
    """In dB: how much worse blind is than told, and how much better than the input."""

    seed: int
    kind: str
    shortfall: float
    gain: float
    notes: tuple[str, ...]  # their codes
    case: str


@cache
def scenes() -> Scenes:
    """At half their size, which leaves little of their own noise."""
    return Scenes(
        [Image.fromarray(getattr(data, name)()).convert("RGB").reduce(2) for name in PHOTOS]
    )


def scene(rng: Rng, side: int, colour_share: float = 0.3) -> np.ndarray:
    crop = scenes().photo(rng, side, rng.uniform(0.7, 1.3))
    return (crop if rng.random() < colour_share else simulate.as_gray(crop))[None].astype(float)


def in_any_type(
    rng: Rng, noisy: np.ndarray, clean: np.ndarray, sigma: float, **more: object
) -> Trial:
    """For values from 0 to 1 with white noise."""
    dtype, scale, offset = (("f4", 1, 0), ("f8", 1e-4, 3), ("u1", 255, 0), ("u2", 4095, 9000))[
        rng.integers(4)
    ]
    noisy, clip = noisy * scale + offset, (0, 255) if dtype == "u1" else (-np.inf, np.inf)
    noisy = noisy.round().clip(*clip) if dtype[0] == "u" else noisy
    told = replace(NoiseModel.white(sigma * scale, clip), **more)
    return Trial(noisy.astype(dtype), clean * scale + offset, told)


def white(rng: Rng, side: int) -> Trial:
    clean, sigma = scene(rng, side), log_uniform(rng, 3, 70) / 255
    return in_any_type(rng, rng.normal(clean, sigma), clean, sigma)


def vignette(rng: Rng, side: int) -> Trial:
    clean, sigma = scene(rng, side), log_uniform(rng, 3, 20) / 255
    levels = 1 + rng.uniform(2, 8) * ((np.indices((side, side)) / side - 0.5) ** 2).sum(axis=0)
    noisy = rng.normal(clean, sigma * levels[..., None])
    return in_any_type(rng, noisy, clean, sigma, level_map=tuple(map(tuple, levels)))


def unequal_frames(rng: Rng, side: int) -> Trial:
    clean = np.concatenate([scene(rng, min(side, 96), 0) for _ in range(rng.integers(2, 10))])
    levels = np.array([log_uniform(rng, 0.2, 3) for _ in clean])
    noisy = rng.normal(clean, 0.04 * levels[:, None, None, None])
    return in_any_type(rng, noisy, clean, 0.04, frame_levels=tuple(levels))


def bordered(rng: Rng, side: int) -> Trial:
    """Beside a bar that is constant, or nearly."""
    clean, sigma = scene(rng, side), log_uniform(rng, 5, 40) / 255
    rows, levels = int(side * rng.uniform(0.1, 0.5)), np.full((side, 1, 1), sigma)
    clean[:, :rows], levels[:rows] = rng.choice([0, 16 / 255, 1]), rng.choice([0, 0.5 / 255])
    return in_any_type(rng, rng.normal(clean, levels), clean, sigma)


def hot_pixels(rng: Rng, side: int) -> Trial:
    """They are to stay, so the clean image has them too."""
    clean, sigma = scene(rng, side, 0), log_uniform(rng, 3, 30) / 255
    clean += (rng.random(clean.shape) < 0.002) * rng.uniform(0.5, 5, clean.shape)
    return Trial(rng.normal(clean, sigma), clean, NoiseModel.white(sigma))


def stripes(rng: Rng, side: int) -> Trial:
    """They are to stay too."""
    clean, sigma = scene(rng, side, 0), log_uniform(rng, 3, 30) / 255
    clean += rng.normal(0, sigma * rng.uniform(0.4, 1), (side, 1))
    return Trial(rng.normal(clean, sigma), clean, NoiseModel.white(sigma))


def mosaic(rng: Rng, side: int) -> Trial:
    sites = np.tile(np.eye(3)[[[0, 1], [1, 2]]], (side // 2, side // 2, 1)) * [0.5, 1, 0.6]
    clean = (scene(rng, side, 1) * sites).sum(axis=-1, keepdims=True)
    sigma = log_uniform(rng, 1.5, 12) / 255
    return in_any_type(rng, rng.normal(clean, sigma), clean, sigma)


def photons(rng: Rng, side: int) -> Trial:
    light = (
        scene(rng, side, 0.15)
        if rng.random() < 0.5
        else scenes().specimen(rng, side)[None, ..., :1]
    )
    light = light * log_uniform(rng, 0.3, 500)
    gain, read, offset = (
        (1, 0, 0) if rng.random() < 0.4 else (log_uniform(rng, 2, 30), rng.uniform(0, 2), 300)
    )
    noisy = gain * (rng.poisson(light) + rng.normal(0, read, light.shape)) + offset
    told = NoiseModel(
        gain * float(light.mean() + read**2) ** 0.5, (gain,), ((gain * read) ** 2 - gain * offset,)
    )
    return Trial(noisy.astype(np.float32), gain * light + offset, told)


def speckle(rng: Rng, side: int) -> Trial:
    clean, looks = (
        np.exp(scene(rng, side, 0) * rng.uniform(1.5, 5)) / 100,
        log_uniform(rng, 1.5, 20),
    )
    sigma = float(np.mean(clean**2) / looks) ** 0.5
    told = NoiseModel(sigma, (0.0,), (1e-8,), quadratics=(1 / looks,))
    return Trial((clean * rng.gamma(looks, 1 / looks, clean.shape)).astype(np.float32), clean, told)


def with_true_spectrum(case: simulate.Case) -> Trial:
    noisy, clean = (case.pair * 255.0)[:, None].astype(float)
    rotation = OPPONENT if noisy.shape[-1] == 3 else np.eye(1)
    planes = np.moveaxis((noisy - clean)[0] @ rotation.T, -1, 0).astype(np.float32)
    directions = None
    if case.directed:
        table = measure_directions(planes[:1])
        planes = undirected(planes, table)
        directions = (tuple(map(tuple, table)),)
    energies = ring_energies(planes).mean(axis=(1, 2)).astype(float) + 1e-4
    power = float((energies @ RING_SIZES).mean() / RING_SIZES.sum())
    spectrum, count = tuple(map(tuple, np.sqrt(energies / power))), len(planes)
    told = NoiseModel(
        power**0.5, (0.0,) * count, (power,) * count, spectrum=spectrum, colour=count == 3
    )
    return Trial(noisy, clean, replace(told, directions=directions))


def simulated(kind: Callable[[Rng, Scenes, int], simulate.Case]) -> Callable[[Rng, int], Trial]:
    return lambda rng, side: with_true_spectrum(kind(rng, scenes(), side))


def clean_jpeg(rng: Rng, side: int) -> Trial:
    crop = blurred(scene(rng, side, 0.7), rng.choice([0, 0.5]))
    saved = simulate.as_jpeg(crop, int(rng.integers(60, 96))) * 255.0
    return Trial(saved.round().astype(np.uint8), saved, NoiseModel.white(0))


def clean_texture(rng: Rng, side: int) -> Trial:
    """Real grass or gravel all over, at any distance."""
    ground = Scenes(
        [Image.fromarray(getattr(data, rng.choice(["grass", "gravel"]))()).convert("RGB")]
    )
    crop = simulate.as_gray(ground.photo(rng, side, log_uniform(rng, 0.3, 0.8)))
    crop = 0.5 + (crop - crop.mean()) * rng.uniform(0.3, 1)
    crop = crop * rng.uniform(0.5, 1, 3) if rng.random() < 0.7 else crop
    saved = simulate.as_jpeg(crop[None], int(rng.integers(70, 96))) * 255.0
    return Trial(saved.round().astype(np.uint8), saved, NoiseModel.white(0))


def thumbnail(rng: Rng, side: int) -> Trial:
    """Clean, or with white noise."""
    clean = scenes().thumbnail(rng, 32 if side < 192 else 64)[None]
    sigma = rng.choice([0, log_uniform(rng, 5, 40)])
    clean = simulate.as_jpeg(clean, int(rng.integers(75, 100))) * 255.0
    noisy = rng.normal(clean, sigma).round().clip(0, 255).astype(np.uint8)
    return Trial(noisy, clean, NoiseModel.white(sigma, (0, 255)))


def repeats(rng: Rng, side: int) -> Trial:
    """Two to five shots of one scene, which may drift a little."""
    still = scene(rng, side, 0)[0]
    drift = rng.choice([0, log_uniform(rng, 0.05, 1)])
    steps = range(rng.integers(2, 6))
    clean = np.array([shift(still, (0, drift * step, 0), mode="nearest") for step in steps])
    noise = blurred(rng.standard_normal(clean.shape), log_uniform(rng, 0.3, 1.2))
    noisy = clean + noise * log_uniform(rng, 4, 25) / 255 / noise.std()
    first = with_true_spectrum(simulate.Case(np.array([noisy[0], clean[0]])))
    return Trial(noisy * 255, clean * 255, first.told)


KINDS: dict[str, Callable[[Rng, int], Trial]] = {
    **{kind.__name__: kind for kind in (white, vignette, unequal_frames, bordered, hot_pixels)},
    **{kind.__name__: kind for kind in (mosaic, photons, speckle, clean_jpeg)},
    "camera": simulated(simulate.camera),
    "film": simulated(simulate.film),
    "resaved": simulated(simulate.processed_white),
    "colour_sensor": simulated(simulate.colour_sensor),
    "any_spectrum": simulated(simulate.any_spectrum),
    **{kind.__name__: kind for kind in (clean_texture, thumbnail, repeats, stripes)},
}


def trial(seed: int, sides: tuple[int, ...] = SIDES) -> tuple[str, Trial]:
    kind, rng = list(KINDS)[seed % len(KINDS)], np.random.default_rng([1, seed])
    return kind, KINDS[kind](rng, int(rng.choice(sides)))


def run_case(seed: int, sides: tuple[int, ...] = SIDES) -> Outcome:
    kind, (noisy, clean, model) = trial(seed, sides)
    options = {"axes": "NYXC", "effort": "fast", "dtype": "float64"}
    report = imgpca.denoise_with_report(noisy, **options)
    blind, told = report.image, imgpca.denoise(noisy, noise=model, **options)
    span = max(np.ptp(np.quantile(clean, [0.005, 0.995])), 255 * (noisy.dtype == np.uint8))
    floor = (INVISIBLE * (span or 1)) ** 2
    errors = [10 * np.log10(np.mean((one - clean) ** 2) + floor) for one in (blind, told, noisy)]
    case = f"{'x'.join(map(str, noisy.shape))} {noisy.dtype}, sigma {model.sigma:.3g}"
    notes = tuple(note.code for note in report.notes)
    return Outcome(seed, kind, errors[0] - errors[1], errors[2] - errors[0], notes, case)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--cases", type=int, default=720)
    parser.add_argument("--worst", type=int, default=12, help="how many cases to list")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", imgpca.ResultWarning)
    outcomes = list(map(run_case, range(arguments.cases)))
    print("| kind | median dB short | 9 in 10 | worst | least gain |\n|---|--:|--:|--:|--:|")
    for kind in KINDS:
        own = [one for one in outcomes if one.kind == kind]
        shortfalls = np.quantile([one.shortfall for one in own], [0.5, 0.9, 1])
        cells = (f"{figure:z.2f}" for figure in (*shortfalls, min(one.gain for one in own)))
        print("|", " | ".join([kind.replace("_", " "), *cells]), "|")
    gains = np.array([one.gain for one in outcomes])
    print(f"{sum(gains > 1)} cases gain over 1 dB, and {sum(gains < -1)} lose over 1 dB")
    for code, kind in TRUE_NOTES.items():
        kinds = [one.kind for one in outcomes if code in one.notes]
        print(f"{len(kinds)} cases have the note on {code}, {kinds.count(kind)} of them rightly")
    for one in sorted(outcomes, key=lambda one: one.gain)[: arguments.worst]:
        figures = f"{one.shortfall:.1f} dB short, gains {one.gain:.1f}"
        print(f"seed {one.seed}: {one.kind}, {one.case}: {figures}")


if __name__ == "__main__":
    main()
