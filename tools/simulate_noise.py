"""Simulated cameras, film and instruments: each gives a noisy image and its clean twin.

A kind draws its settings from `rng`, and its noise from a child of that. So two generators that
differ only in their children give two shots of one scene.
"""

import io
from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy.fft import fftfreq, irfft2, rfft2, rfftfreq
from scipy.ndimage import correlate, uniform_filter

from imgpca.noise.features import Hints
from tools.scenes import LUMA, Rng, Scenes, blurred, log_uniform, resized, smooth_field

MARGIN = 16  # room to crop away from a JPEG's grid and a filter's border
THUMBNAIL_SIDE = 100  # a smaller photo is seldom a crop at full size
CROSS = np.float32([[0, 1, 0], [1, 4, 1], [0, 1, 0]]) / 4
TENT = np.float32([[1, 2, 1], [2, 4, 2], [1, 2, 1]]) / 4
RESAMPLING = (Image.BICUBIC, Image.LANCZOS, Image.BILINEAR)
MEAN_JPEG_STEP = 57.6  # of libjpeg's table for luma, at quality 50


class Case(NamedTuple):
    """`pair` is (noisy and clean, y, x, channel). The clean one passed the same processing."""

    pair: np.ndarray
    white: bool = False
    even: bool = False
    directed: bool = False
    hints: Hints = Hints()
    # The variance grows as (value + offset) ** growth. That is left for the trainer to stabilise.
    growth: int = 0
    offset: float = 0.0


def normal(rng: Rng, shape: tuple[int, ...]) -> np.ndarray:
    return rng.spawn(1)[0].standard_normal(shape, np.float32)


def in_bytes(pair: np.ndarray) -> np.ndarray:
    return np.rint(pair * 255).clip(0, 255) / np.float32(255)


def as_gray(image: np.ndarray) -> np.ndarray:
    return (image @ LUMA)[..., None]


def as_jpeg(pair: np.ndarray, quality: int, subsampling: int = 2) -> np.ndarray:
    decoded = []
    for image in np.rint(pair * 255).clip(0, 255).astype(np.uint8):
        file = io.BytesIO()
        Image.fromarray(image.squeeze()).save(
            file, "JPEG", quality=quality, subsampling=subsampling
        )
        decoded.append(np.asarray(Image.open(file)).reshape(image.shape))
    return np.array(decoded) / np.float32(255)


def any_scene(rng: Rng, scenes: Scenes, side: int, max_zoom: float = 1.5) -> np.ndarray:
    if rng.random() < (0.5 if side < THUMBNAIL_SIDE else 0.08):
        return scenes.thumbnail(rng, side)
    return scenes.meadow(rng, side) if rng.random() < 0.14 else scenes.any(rng, side, max_zoom)


def sharpened(rng: Rng, pair: np.ndarray) -> np.ndarray:
    return pair + rng.uniform(0.3, 1.5) * (pair - blurred(pair, rng.uniform(0.5, 1.5)))


def published(rng: Rng, case: Case, side: int, jpeg_share: float) -> Case:
    """Resized to `side`, and perhaps sharpened; then as a JPEG, in bytes or in floats."""
    pair = case.pair
    hints = case.hints
    if pair.shape[1] != side + MARGIN:
        method = int(rng.choice(RESAMPLING))
        pair = np.array([resized(image, side + MARGIN, method) for image in pair])
    if rng.random() < 0.12:
        pair = sharpened(rng, pair)
    if rng.random() < jpeg_share:
        quality = rng.integers(45, 99) if rng.random() < 0.6 else rng.choice([75, 75, 80, 90, 95])
        pair = as_jpeg(pair, int(quality), int(rng.choice([0, 2, 2, 2])))
        hints = hints._replace(jpeg_step=jpeg_step(quality))
    elif rng.random() < 0.75:
        pair = in_bytes(pair)
    top, left = rng.integers(0, MARGIN, 2) if rng.random() < 0.3 else (0, 0)
    return case._replace(pair=pair[:, top : top + side, left : left + side], hints=hints)


def jpeg_step(quality: float) -> float:
    """The mean of the table that libjpeg takes for a quality."""
    return MEAN_JPEG_STEP * (50 / quality if quality < 50 else 2 - quality / 50)


def source_side(rng: Rng, side: int, resized_share: float) -> int:
    scale = log_uniform(rng, 0.6, 3) if rng.random() < resized_share else 1
    return round((side + MARGIN) / scale / 2) * 2


def camera(rng: Rng, scenes: Scenes, side: int) -> Case:
    """A Bayer sensor with shot and read noise, and the processing that makes a photo of it."""
    size = source_side(rng, side, 0.15)
    light = blurred(any_scene(rng, scenes, size, max_zoom=4), rng.uniform(0.3, 0.9)) ** 2.2
    light *= log_uniform(rng, 0.15, 1) if rng.random() < 0.3 else 1
    mixing = np.eye(3) + rng.uniform(0.1, 1) * np.array(
        [[0, -0.7, -0.05], [-0.2, 0, -0.4], [0, -0.55, 0]]
    )
    mixing = (mixing + np.diag(1 - mixing.sum(axis=1))).astype(np.float32)
    balance = np.float32([rng.uniform(1.2, 2.5), 1, rng.uniform(1.2, 2.8)])
    sites = _bayer_sites(size)
    raw = (light @ np.linalg.inv(mixing).T / balance * sites).sum(axis=-1).clip(0)
    shot = log_uniform(rng, 4e-5, 3e-2 if rng.random() < 0.2 else 6e-3)
    deviation = np.sqrt(shot * raw + (shot * log_uniform(rng, 0.7, 8)) ** 2)
    raws = np.array([raw + deviation * normal(rng, raw.shape), raw]) * (sites @ balance)
    pair = (_demosaiced(rng, raws, sites) @ mixing.T).clip(0, 1)
    toe = log_uniform(rng, 0.002, 0.02 if rng.random() < 0.9 else 2)  # up to nearly linear
    pair = ((pair + toe) ** 0.45 - toe**0.45) / ((1 + toe) ** 0.45 - toe**0.45)
    pair += rng.uniform(0, 0.5) * (pair * pair * (3 - 2 * pair) - pair)
    luma = as_gray(pair)
    chroma = pair - luma
    sigma = float((luma[0] - luma[1]).std())
    if rng.random() < 0.8:
        smooth = blurred(chroma, log_uniform(rng, 0.7, 4))
        chroma = smooth + _cored(chroma - smooth, 4 * sigma, rng.uniform(0.7, 1))
    if rng.random() < 0.65:
        smooth = blurred(luma, log_uniform(rng, 0.6, 1.6))
        luma = smooth + _cored(luma - smooth, sigma * rng.uniform(0.5, 2.5), rng.uniform(0.4, 1))
    if rng.random() < 0.7:
        luma = luma + rng.uniform(0.3, 1.8) * (luma - blurred(luma, rng.uniform(0.6, 1.6)))
    pair = luma + chroma * (rng.random() < 0.97)
    # A phone's photosite holds a tenth of the light of a large camera's at the same ISO.
    hints = Hints(iso=max(shot * log_uniform(rng, 4e5, 8e6), 50))
    if rng.random() < 0.6:
        quality = int(rng.integers(88, 99))
        pair = as_jpeg(pair, quality, int(rng.integers(1, 3)))
        hints = hints._replace(jpeg_step=jpeg_step(quality))
    pair = as_gray(pair) if rng.random() < 0.12 else pair
    return published(rng, Case(pair, hints=hints), side, 0.45)


def _bayer_sites(size: int) -> np.ndarray:
    return np.tile(np.eye(3, dtype=np.float32)[[[0, 1], [1, 2]]], (size // 2, size // 2, 1))


def _demosaiced(rng: Rng, raws: np.ndarray, sites: np.ndarray) -> np.ndarray:
    """Bilinearly, or from colour differences with green along both axes or the smoother one."""

    def filtered(values: np.ndarray, kernel: np.ndarray) -> np.ndarray:
        return correlate(values, kernel[None], mode="mirror")

    method = rng.choice(3, p=[0.15, 0.35, 0.5])
    green = filtered(raws * sites[..., 1], CROSS)
    base = 0
    if method:
        line = np.float32([[-1, 2, 2, 2, -1]]) / 4
        bend = np.float32([[-1, 0, 2, 0, -1]])
        across = filtered(raws, line)
        down = filtered(raws, line.T)
        share = 0.5
        if method == 2:
            rough = [
                uniform_filter(filtered(raws, k) ** 2, (1, 3, 3)) + 1e-9 for k in (bend, bend.T)
            ]
            share = rough[1] ** 2 / (rough[0] ** 2 + rough[1] ** 2)
        base = green = np.where(sites[..., 1], raws, down + share * (across - down))
    red, blue = (base + filtered((raws - base) * sites[..., n], TENT) for n in (0, 2))
    return np.stack([red, green, blue], axis=-1)


def _cored(detail: np.ndarray, threshold: float, amount: float) -> np.ndarray:
    """Noise reduction as cameras do it: detail is damped where there is little of it."""
    energy = uniform_filter(detail**2, (1, 3, 3, 1)).clip(0)
    return detail * (1 - amount * threshold**2 / (threshold**2 + energy + 1e-12))


def film(rng: Rng, scenes: Scenes, side: int) -> Case:
    """Grain in one layer or three, as a scanner leaves it: sharpened, with its colour smoothed."""
    scene = any_scene(rng, scenes, source_side(rng, side, 0.1), max_zoom=6)
    scene = as_gray(scene) if rng.random() < 0.45 else scene
    size = log_uniform(rng, 0.45, 1.2)
    grain = blurred(normal(rng, scene.shape), size)
    grain = grain + rng.uniform(0, 1) * grain.sum(axis=-1, keepdims=True)
    grain *= log_uniform(rng, 2, 22) / 255 / grain.std()
    is_even = rng.random() < 0.5
    if not is_even:  # strongest at some brightness, and gone in burnt-out highlights
        distances = (scene - rng.uniform(0, 0.7)) / log_uniform(rng, 0.3, 1)
        grain *= np.exp(-(distances**2)) * (12 * (1.02 - scene)).clip(0, 1)
    scene = blurred(scene, size * rng.uniform(0.4, 1.5)) if rng.random() < 0.5 else scene
    pair = np.array([scene + grain, scene])
    if rng.random() < 0.5:
        luma = pair.mean(axis=-1, keepdims=True)
        pair = sharpened(rng, luma) + blurred(pair - luma, log_uniform(rng, 0.5, 3))
    return published(rng, Case(pair, even=is_even), side, 0.45)


def processed_white(rng: Rng, scenes: Scenes, side: int) -> Case:
    """White noise that was then resized or compressed."""
    size = source_side(rng, side, 0.5)
    scene = any_scene(rng, scenes, size, max_zoom=1.2)
    scene = as_gray(scene) if rng.random() < 0.5 else scene
    pair = np.array([scene + normal(rng, scene.shape) * log_uniform(rng, 2, 35) / 255, scene])
    return published(rng, Case(pair, even=True), side, 1 if size == side + MARGIN else 0.25)


def white(rng: Rng, scenes: Scenes, side: int) -> Case:
    """White noise, perhaps clipped, whose level may change over the frame."""
    busy = one_of(rng, {scenes.specimen: 1, scenes.busy_photo: 1.5})
    scene = busy(rng, side) if rng.random() < 0.3 else any_scene(rng, scenes, side)
    scene = as_gray(scene) if rng.random() < 0.6 else scene
    sigma = log_uniform(rng, 1.5, 100) / 255
    kind = rng.choice(4, p=[0.52, 0.17, 0.17, 0.14])
    if kind == 1:
        sigma *= np.exp(rng.uniform(0.15, 0.6) * smooth_field(rng, side, rng.integers(2, 5)))
    elif kind == 2:  # as after flat-field correction
        place = np.indices(scene.shape[:2]) / side - rng.uniform(0.3, 0.7, (2, 1, 1))
        sigma *= 0.5 + rng.uniform(1, 5) * (place**2).sum(axis=0)[..., None]
    elif kind == 3:  # tiles of a mosaic
        seam = np.arange(side)[:, None, None] < rng.uniform(0.1, 0.9) * side
        factors = np.where(seam, rng.choice([0.05, 0.3, 0.6]), 1)
        sigma *= factors.swapaxes(0, 1) if rng.random() < 0.5 else factors
    is_precise = rng.random() < 0.15  # as from a cooled camera: far above the noise
    if is_precise:
        scene = blurred(scene, log_uniform(rng, 1, 5)) * log_uniform(rng, 3, 1000)
    pair = np.array([scene + sigma * normal(rng, scene.shape), scene], np.float32)
    return Case(pair if is_precise or rng.random() < 0.45 else in_bytes(pair), True, kind == 0)


def detector(rng: Rng, scenes: Scenes, side: int) -> Case:
    """Photons or speckle."""
    scene = scenes.specimen(rng, side) if rng.random() < 0.6 else any_scene(rng, scenes, side)
    scene = scene if rng.random() < 0.15 else as_gray(scene)
    chance = rng.spawn(1)[0]
    is_white = rng.random() < 0.7
    if rng.random() < 0.3:
        looks = log_uniform(rng, 1, 30)
        light = np.exp(scene * rng.uniform(1, 5))
        spread = looks**-0.5
        if is_white:
            noisy = light * chance.gamma(looks, 1 / looks, scene.shape)
        else:  # on a grid that is finer than the resolution
            grain = _filtered_noise(rng, scene.shape, _radial_spectrum(rng, side))
            noisy = light * np.exp(spread * grain - spread**2 / 2)
        pair = np.array([noisy, light], np.float32)
        return Case(pair / np.ptp(light).clip(0.1), is_white, growth=2, offset=1e-3)
    light = scene * log_uniform(rng, 4, 3000)
    read = log_uniform(rng, 0.03, 4)
    noisy = chance.poisson(light)
    if rng.random() < 0.4:  # a multiplier's pulses differ in height
        noisy = chance.gamma(2 * noisy, 0.5)
    pair = np.array([noisy + read * normal(rng, scene.shape), light], np.float32)
    is_directed = not is_white and rng.random() < 0.5
    if not is_white:  # a slow amplifier, or resampling
        width = rng.uniform(0.45, 1.1)
        pair = blurred(pair, (0, width) if is_directed else width)
    scale = light.max() + 3 * read
    pair = in_bytes(pair / scale + 3 * read / scale) if rng.random() < 0.3 else pair / scale
    return Case(pair, is_white, directed=is_directed, growth=1, offset=(0.4 + read**2) / scale)


def sky(rng: Rng, scenes: Scenes, side: int) -> Case:
    """Stars or beads, from under the noise to thousands of times it, in photons."""
    ground = log_uniform(rng, 5, 3000)
    read = log_uniform(rng, 0.5, 10)
    sigma = (ground + read**2) ** 0.5
    is_crowded = rng.random() < 0.6  # so that the faint stars leave no plain sky
    density = log_uniform(rng, 0.015, 0.4) if is_crowded else log_uniform(rng, 2e-4, 0.015)
    points = rng.random((side, side, 1)) < density
    spread = rng.uniform(1, 2.2) if is_crowded else rng.uniform(0.1, 1.6)
    heights = np.exp(rng.normal(0, spread, points.shape))
    heights *= log_uniform(rng, 0.3, 20) if is_crowded else log_uniform(rng, 2, 300)
    width = log_uniform(rng, 0.45, 1.5 if is_crowded else 2.2)
    stars = blurred(points * heights, width) * 2 * np.pi * width**2
    stars += rng.uniform(0, 0.3) * blurred(stars, 3 * width)  # their halos
    nebula = as_gray(scenes.photo(rng, side, log_uniform(rng, 1, 10))) * log_uniform(rng, 0.1, 40)
    light = ground + sigma * (stars + blurred(nebula, 2 * width))
    noisy = rng.spawn(1)[0].poisson(light) + read * normal(rng, light.shape)
    pair = np.array([noisy, light], np.float32)
    is_white = rng.random() < 0.6
    if not is_white:  # resampled
        pair = blurred(pair, rng.uniform(0.4, 0.8))
    # The stars can suggest a level function that starts just under the sky.
    dark = ground - sigma * log_uniform(rng, 2, 20) if rng.random() < 0.4 else 0
    scale = sigma * 255 / log_uniform(rng, 3, 20)
    is_even = np.quantile(light, 0.9) < 1.3 * ground
    return Case((pair - dark) / scale, is_white, is_even, growth=1, offset=read**2 / scale)


def colour_sensor(rng: Rng, scenes: Scenes, side: int) -> Case:
    """A colour camera on an instrument: demosaiced, but linear, and often kept as one channel."""
    scene = scenes.specimen(rng, side) if rng.random() < 0.7 else any_scene(rng, scenes, side, 4)
    light = blurred(scene, rng.uniform(0.5, 1.5)) * rng.uniform(0.1, 1, 3).astype(np.float32)
    sites = _bayer_sites(side)
    raw = (light * sites).sum(axis=-1) + rng.uniform(0, 0.15)
    shot = log_uniform(rng, 2e-4, 2e-2)
    read = log_uniform(rng, 0.003, 0.08)
    noise = np.sqrt(shot * raw + read**2) * normal(rng, raw.shape)
    noise += read * rng.uniform(0, 0.2) * normal(rng, (side, 1))  # of the rows' amplifiers
    pair = _demosaiced(rng, np.array([raw + noise, raw], np.float32), sites)
    if rng.random() < 0.4:
        pair = blurred(pair, rng.uniform(0.3, 0.8))
    if rng.random() < 0.8:
        channel = rng.integers(4)
        pair = as_gray(pair) if channel == 3 else pair[..., channel : channel + 1]
    return Case(in_bytes(pair), growth=1, offset=read**2 / shot)


def any_spectrum(rng: Rng, scenes: Scenes, side: int) -> Case:
    """Noise that passed some filter, which may work along one direction."""
    scene = scenes.specimen(rng, side) if rng.random() < 0.4 else any_scene(rng, scenes, side, 3)
    scene = as_gray(scene) if rng.random() < 0.8 else scene
    scene = blurred(scene, rng.uniform(0.5, 1.5)) if rng.random() < 0.5 else scene
    is_directed = rng.random() < 0.55
    spectrum = directed_spectrum(rng, side) if is_directed else _radial_spectrum(rng, side)
    noise = _filtered_noise(rng, scene.shape, spectrum) * log_uniform(rng, 2, 30) / 255
    pair = np.array([scene + noise, scene], np.float32)
    return Case(in_bytes(pair) if rng.random() < 0.5 else pair, even=True, directed=is_directed)


def _radial_spectrum(rng: Rng, side: int) -> np.ndarray:
    """With a cut-off of any steepness, over a floor."""
    radii = np.hypot(fftfreq(side)[:, None], rfftfreq(side))
    passed = 1 / (1 + (radii / log_uniform(rng, 0.12, 0.5)) ** log_uniform(rng, 2, 12))
    return passed * (radii + 0.05) ** rng.uniform(-0.4, 0.2) + log_uniform(rng, 0.01, 0.4)


def directed_spectrum(rng: Rng, side: int) -> np.ndarray:
    """Smeared along a line, which is most often a row or a column."""
    angle = rng.uniform(0, np.pi) if rng.random() < 0.5 else rng.choice([0, np.pi / 2])
    along = np.abs(np.cos(angle) * fftfreq(side)[:, None] + np.sin(angle) * rfftfreq(side))
    passed = 1 / (1 + (along / log_uniform(rng, 0.02, 0.25)) ** log_uniform(rng, 1.2, 6))
    spectrum = passed + log_uniform(rng, 0.03, 0.4)
    return spectrum * _radial_spectrum(rng, side) if rng.random() < 0.25 else spectrum


def _filtered_noise(rng: Rng, shape: tuple[int, ...], spectrum: np.ndarray) -> np.ndarray:
    transform = rfft2(normal(rng, shape), axes=(0, 1)) * spectrum[..., None]
    noise = irfft2(transform, shape[:2], axes=(0, 1))
    return noise / np.sqrt(np.mean(spectrum**2))


def clean(rng: Rng, scenes: Scenes, side: int) -> Case:
    """No noise, but often all that makes detail look like it."""
    shares = {
        scenes.any: 0.2,
        scenes.busy_photo: 0.2,
        scenes.thumbnail: 1.2 if side < THUMBNAIL_SIDE else 0.12,
        scenes.meadow: 0.35,
        scenes.texture: 0.14,
        scenes.field: 0.12,
        scenes.pebbles: 0.1,
        scenes.drawing: 0.05,
        scenes.specimen: 0.04,
    }
    scene = one_of(rng, shares)(rng, side + MARGIN)
    scene = as_gray(scene) if rng.random() < 0.3 else scene
    if rng.random() < 0.04:  # a computed field
        field = blurred(scene, log_uniform(rng, 1, 6))[None, :side, :side]
        return Case((field * log_uniform(rng, 1, 1000)).repeat(2, axis=0), even=True)
    if rng.random() < 0.35:
        scene = sharpened(rng, scene.mean() + (scene - scene.mean()) * rng.uniform(1, 1.5))
    image = scene[None].clip(0, 1)
    if rng.random() < 0.45:
        image = np.roll(as_jpeg(image, int(rng.integers(60, 97))), rng.integers(8, size=2), (1, 2))
    iso = log_uniform(rng, 50, 400) if rng.random() < 0.85 else log_uniform(rng, 400, 6400)
    case = published(rng, Case(image, even=True, hints=Hints(iso)), side, 0.65)
    return case._replace(pair=case.pair.repeat(2, axis=0))


def with_distractions(rng: Rng, case: Case) -> Case:
    """What is no noise and must not be taken for it: bars, spikes and periodic patterns."""
    pair = case.pair.copy()
    side = case.pair.shape[1]
    kind = rng.integers(4)
    if kind < 2:
        edge = np.s_[: rng.integers(4, side // 2)]
        bar = pair[:, edge] if rng.random() < 0.5 else pair[:, :, edge]
        bar[:] = rng.choice([0, 1, rng.integers(256) / 255])
        if kind == 1:
            bar[0] += np.rint(normal(rng, bar[0].shape) * rng.uniform(0.3, 1)) / 255
        return case._replace(pair=pair[:, :: rng.choice([-1, 1])], even=case.even and kind == 0)
    if kind == 2:
        spikes = rng.random(pair.shape[1:]) < log_uniform(rng, 1e-4, 5e-3)
        pair += (
            spikes * np.rint(rng.uniform(0.3, 1, spikes.shape) * log_uniform(rng, 200, 2000)) / 255
        )
    else:
        phase = np.tensordot(rng.uniform(-np.pi, np.pi, 2), np.indices((side, side)), 1)
        pair += np.rint(np.sin(phase) * log_uniform(rng, 3, 40))[..., None] / 255
    return case._replace(pair=pair)


def one_of(rng: Rng, weights: dict):
    shares = np.array(list(weights.values()))
    return list(weights)[rng.choice(len(weights), p=shares / shares.sum())]


KINDS = {
    camera: 0.27,
    film: 0.07,
    processed_white: 0.08,
    white: 0.17,
    detector: 0.1,
    sky: 0.12,
    colour_sensor: 0.04,
    any_spectrum: 0.08,
    clean: 0.26,
}
# Reducing a photo leaves next to none of its noise, so that of a small image was added later.
THUMBNAIL_KINDS = {kind: share / 8 for kind, share in KINDS.items()}
THUMBNAIL_KINDS |= {white: 0.3, detector: 0.08, clean: 0.4}


def any_case(rng: Rng, scenes: Scenes, side: int) -> Case:
    case = one_of(rng, THUMBNAIL_KINDS if side < THUMBNAIL_SIDE else KINDS)(rng, scenes, side)
    return with_distractions(rng, case) if rng.random() < 0.14 else case
