"""Clean scenes for simulated noise: crops of photos, textures, specimens and drawings."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Self

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from scipy.ndimage import gaussian_filter

LUMA = np.float32([0.299, 0.587, 0.114])
Rng = np.random.Generator


def log_uniform(rng: Rng, low: float, high: float) -> float:
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def blurred(image: np.ndarray, sigma: float | tuple[float, float]) -> np.ndarray:
    """Of (..., y, x, channel) values."""
    return gaussian_filter(image, sigma, axes=(-3, -2), truncate=3)


def resized(image: np.ndarray, side: int, method: int = Image.BICUBIC) -> np.ndarray:
    planes = (Image.fromarray(plane.astype(np.float32)) for plane in np.moveaxis(image, -1, 0))
    return np.dstack([plane.resize((side, side), method) for plane in planes])


def smooth_field(rng: Rng, side: int, knots: int) -> np.ndarray:
    return resized(rng.standard_normal((knots, knots, 1)), side)


def _blades(rng: Rng, side: int) -> np.ndarray:
    """A relief of many short strokes, lit from one side."""
    seeds = rng.standard_normal((side, side, 1), np.float32)
    seeds = np.maximum(seeds, 0) ** log_uniform(rng, 0.7, 3) * rng.choice([-1, 1, 1])
    width = log_uniform(rng, 0.3, 0.9)
    relief = blurred(seeds, (width * log_uniform(rng, 1, 3), width))
    shadow = np.roll(relief, rng.integers(-1, 2, 2), (0, 1))
    relief += rng.uniform(0, 0.8) * shadow * rng.choice([-1, 0.5])
    relief += rng.uniform(0, 2) * blurred(relief, log_uniform(rng, 1, 3))
    return relief - relief.mean()


class Scenes:
    """Each scene is (side, side, 3) float32, from 0 to 1."""

    def __init__(self, photos: Sequence[Image.Image]) -> None:
        self._photos = photos

    @classmethod
    def from_folder(cls, folder: Path) -> Self:
        return cls([Image.open(path).convert("RGB") for path in sorted(folder.rglob("*.png"))])

    def any(self, rng: Rng, side: int, max_zoom: float = 1.5) -> np.ndarray:
        if rng.random() < 0.2:
            return (self.field, self.pebbles, self.pebbles)[rng.integers(3)](rng, side)
        kind = rng.choice(6, p=[0.6, 0.1, 0.1, 0.06, 0.11, 0.03])
        if kind == 0:
            return self.photo(rng, side, log_uniform(rng, 0.35, max_zoom))
        if kind < 4:
            return (self.busy_photo, self.texture, self.drawing)[kind - 1](rng, side)
        if kind == 5:  # a wall, a sky or a flat field
            return rng.uniform(0.1, 0.8) + self.photo(rng, side, 5) * log_uniform(rng, 0.003, 0.2)
        mask = (smooth_field(rng, side, 3) * log_uniform(rng, 5, 100)).clip(0, 1)
        return mask * self.any(rng, side, max_zoom) + (1 - mask) * self.any(rng, side, max_zoom)

    def photo(self, rng: Rng, side: int, zoom: float) -> np.ndarray:
        photo = self._photos[rng.integers(len(self._photos))]
        span = min(side / zoom, *photo.size)
        left, top = (rng.uniform(0, length - span) for length in photo.size)
        method = rng.choice(
            [Image.LANCZOS, Image.BICUBIC, Image.BOX if span > side else Image.BICUBIC]
        )
        box = left, top, left + span, top + span
        crop = np.asarray(photo.resize((side, side), int(method), box), np.float32) / 255
        if span < side:  # or the steps of eight bits would be magnified too
            crop = blurred(crop, 0.3 * side / span)
        crop = np.rot90(crop[:: rng.choice([-1, 1])], rng.integers(4))
        if rng.random() < 0.5:
            crop = crop[..., rng.permutation(3)] if rng.random() < 0.3 else crop
            gray = (crop @ LUMA)[..., None]
            crop = (gray + (crop - gray) * rng.uniform(0.2, 1.2)).clip(0, 1)
            crop = crop ** log_uniform(rng, 0.6, 1.6) * rng.uniform(0.5, 1)
        return crop.astype(np.float32)

    def busy_photo(self, rng: Rng, side: int) -> np.ndarray:
        """Of several crops, the one whose flattest parts have most detail."""

        def least_detail(crop: np.ndarray) -> float:
            edges = np.abs(np.diff(crop[: side // 8 * 8, : side // 8 * 8 + 1, 1], axis=0, append=0))
            return np.quantile(
                edges[:, : side // 8 * 8].reshape(side // 8, 8, -1, 8).mean((1, 3)), 0.15
            )

        crops = (self.photo(rng, side, log_uniform(rng, 0.4, 1.1)) for _ in range(5))
        return max(crops, key=least_detail)

    def texture(self, rng: Rng, side: int) -> np.ndarray:
        """Sand, stone, fur or cloth: a lit relief of grains, over a photo's shading."""
        grain = log_uniform(rng, 0.4, 2)
        relief = np.zeros((side, side, 1), np.float32)
        stretch = log_uniform(rng, 1, 5) if rng.random() < 0.25 else 1
        for octave in range(rng.integers(2, 5)):
            grains = rng.standard_normal(relief.shape, np.float32)
            grains *= np.abs(grains) ** rng.uniform(0, 3)
            grains = blurred(grains, (grain * 2**octave * stretch, grain * 2**octave))
            relief += grains / grains.std() * log_uniform(rng, 0.5, 1.2) ** octave
        relief += rng.uniform(0, 3) * (np.roll(relief, rng.integers(-1, 2, 2), (0, 1)) - relief)
        relief *= np.exp(rng.uniform(0.03, 0.4) * smooth_field(rng, side, rng.integers(3, 16)))
        relief *= log_uniform(rng, 0.04, 0.35) / relief.std()
        tint = blurred(rng.standard_normal((side, side, 3), np.float32), grain * rng.uniform(1, 3))
        tint *= relief.std() * rng.uniform(0, 0.2) / tint.std()
        shading = 0.15 + 0.6 * self.photo(rng, side, log_uniform(rng, 1, 20))
        shaded = shading * (1 + np.tanh(relief) + tint)
        return np.rot90(shaded, rng.integers(4)).clip(0, 1).astype(np.float32)

    def field(self, rng: Rng, side: int) -> np.ndarray:
        """A smooth random field, as of tissue, terrain or clouds, over shading or shapes."""
        field = blurred(rng.standard_normal((side, side, 1), np.float32), log_uniform(rng, 1.2, 6))
        field *= log_uniform(rng, 0.01, 0.2) / field.std()
        ground = self.drawing(rng, side) if rng.random() < 0.3 else self.photo(rng, side, 8)
        return (0.5 + field + rng.uniform(0, 0.7) * (ground - 0.5)).clip(0, 1)

    def pebbles(self, rng: Rng, side: int) -> np.ndarray:
        """Small things that hide each other, with shadows between them: a model of dead leaves."""
        large = 2 * side
        radius = log_uniform(rng, 2.5, 14)
        shadow = int(rng.integers(0, 90)) if rng.random() < 0.7 else None
        image = Image.new("L", (large, large), 60)
        draw = ImageDraw.Draw(image)
        count = int(0.6 * (large / radius) ** 2)
        middles = rng.uniform(0, large, (count, 2))
        reaches = radius * np.exp(rng.normal(0, 0.3, (count, 2)))
        tones = rng.normal(140, rng.uniform(15, 50), count).clip(0, 255).astype(int)
        boxes = np.hstack([middles - reaches, middles + reaches])
        for box, tone in zip(boxes.tolist(), tones.tolist(), strict=True):
            draw.ellipse(box, tone, shadow)
        small = np.asarray(image.resize((side, side), Image.LANCZOS), np.float32)[..., None] / 255
        small = blurred(small, rng.uniform(0, 0.7))
        small = 0.5 + (small - small.mean()) * rng.uniform(0.4, 1.2)
        return (small * rng.uniform(0.6, 1, 3)).clip(0, 1).astype(np.float32)

    def thumbnail(self, rng: Rng, side: int) -> np.ndarray:
        """Much of a photo in a few pixels, so that hardly any part is plain."""
        photo = self._photos[rng.integers(len(self._photos))]
        span = min(photo.size) * log_uniform(rng, 0.15, 1)
        left, top = (rng.uniform(0, length - span) for length in photo.size)
        box = left, top, left + span, top + span
        if rng.random() < 0.3:  # by a quick method, which leaves aliasing
            larger = round(side * rng.uniform(1.2, 2.5))
            small = photo.resize((larger, larger), Image.BOX, box, reducing_gap=2)
            small = small.resize((side, side), Image.NEAREST)
        else:
            method = int(rng.choice([Image.LANCZOS, Image.BICUBIC, Image.BOX, Image.BILINEAR]))
            small = photo.resize((side, side), method, box, reducing_gap=2)
        crop = np.asarray(small, np.float32)[..., rng.permutation(3)] / 255
        crop = np.rot90(crop[:: rng.choice([-1, 1])], rng.integers(4))
        if rng.random() < 0.3:
            crop = blurred(crop, rng.uniform(0.4, 0.9))
        return crop ** np.float32(log_uniform(rng, 0.5, 1.3))

    def meadow(self, rng: Rng, side: int) -> np.ndarray:
        """Grass, gravel or foliage too far off to resolve, perhaps with something in front."""
        relief = self._real_relief(rng, side) if rng.random() < 0.5 else _blades(rng, side)
        relief = relief / relief.std().clip(1e-6)
        if rng.random() < 0.4:  # many blades in each pixel add up to what is nearly Gaussian
            layers = [np.roll(relief, rng.integers(side, size=2), (0, 1)) for _ in range(4)]
            relief = (layers[0] + layers[1][::-1] - layers[2][:, ::-1] + layers[3]) / 2
        patches = blurred(rng.standard_normal((side, side, 4), np.float32), rng.uniform(1.2, 5))
        patches /= patches.std()
        nearness = np.linspace(-1, 1, side)[:, None, None] * rng.uniform(0, 0.7)
        contrast = np.exp(nearness + rng.uniform(0.05, 0.3) * patches[..., 3:])
        depth = log_uniform(rng, 0.04, 0.35)
        relief = depth * (contrast * relief + log_uniform(rng, 0.05, 0.5) * patches[..., :1])
        tint = depth * log_uniform(rng, 0.02, 0.25) * patches[..., :3]
        colour = rng.uniform(0.15, 0.7) * np.exp(rng.normal(0, 0.3, 3))
        shade = np.exp(log_uniform(rng, 0.02, 0.3) * smooth_field(rng, side, rng.integers(2, 12)))
        # Glints are white, and shadows keep the colour.
        lit = colour + rng.uniform(0, 1) * (colour.mean() - colour)
        ground = shade * (colour * (1 + tint) + lit * np.expm1(relief.clip(-1, 0.7)))
        if rng.random() < 0.7:
            outline = smooth_field(rng, side, rng.integers(2, 9)) - rng.uniform(0.3, 2)
            is_in_front = (outline * log_uniform(rng, 20, 200)).clip(0, 1)
            ground += is_in_front * (self.photo(rng, side, log_uniform(rng, 0.4, 3)) - ground)
        return np.rot90(ground, rng.integers(4)).clip(0, 1).astype(np.float32)

    def _real_relief(self, rng: Rng, side: int) -> np.ndarray:
        """The fine detail of a busy part of a photo, much reduced and laid out in tiles."""
        tile = int(rng.integers(24, 72))
        crops = (self.photo(rng, tile, log_uniform(rng, 0.15, 0.7)) for _ in range(3))
        details = [(crop - blurred(crop, rng.uniform(1.5, 4))) @ LUMA for crop in crops]
        detail = max(details, key=lambda detail: np.quantile(np.abs(detail), 0.3))
        relief = np.pad(detail, (0, max(side - tile, 0)), "symmetric")[:side, :side, None]
        local = np.sqrt(blurred(relief**2, rng.uniform(3, 8)) + 1e-6)
        return relief / local ** rng.uniform(0.5, 1)

    def drawing(self, rng: Rng, side: int) -> np.ndarray:
        """Shapes, lines and text, with or without antialiasing."""
        large = side * int(rng.integers(1, 3))
        is_inked = rng.random() < 0.4
        paper = (int(rng.choice([0, 255])),) * 3

        def colour() -> tuple[int, ...]:
            return (255 - paper[0],) * 3 if is_inked else tuple(rng.integers(0, 256, 3).tolist())

        image = Image.new("RGB", (large, large), paper)
        draw = ImageDraw.Draw(image)
        reach = log_uniform(rng, 8, large)
        font = ImageFont.load_default(rng.integers(9, 50))
        for kind in rng.choice(4, int(log_uniform(rng, 5, 250)), p=rng.dirichlet([0.6] * 4)):
            x, y = rng.uniform(-reach / 2, large, 2)
            box = x, y, x + rng.uniform(1, reach), y + rng.uniform(1, reach)
            if kind == 0:
                draw.text((x, y), "".join(map(chr, rng.integers(48, 123, 6))), colour(), font)
            elif kind == 1:
                draw.arc(box, *rng.uniform(0, 360, 2), colour(), int(rng.integers(1, 6)))
            else:
                (draw.ellipse, draw.rectangle)[kind - 2](box, colour())
        return np.asarray(image.resize((side, side), Image.BOX), np.float32) / 255

    def specimen(self, rng: Rng, side: int) -> np.ndarray:
        """Cells with spots or filaments, or a field of stars, on a dark background."""
        outline = smooth_field(rng, side, rng.integers(3, 14)) - rng.uniform(-1, 1)
        cells = (outline * log_uniform(rng, 2, 20)).clip(0, 1) * (rng.random() < 0.85)
        inside = self.photo(rng, side, log_uniform(rng, 0.6, 4)) ** rng.uniform(1, 3)
        spots = (rng.random(inside.shape) < log_uniform(rng, 1e-4, 5e-3)) * np.float32(10)
        spots *= rng.exponential(size=inside.shape) ** 2
        ridges = np.exp(-((smooth_field(rng, side, rng.integers(5, 40)) / 0.1) ** 2))
        light = cells * (inside + rng.uniform(0, 0.3) + ridges * rng.choice([0, 0.5]))
        light = blurred(light + spots * rng.choice([0, 0.3, 1]), log_uniform(rng, 0.6, 2.5))
        light = light / (np.quantile(light, 0.995) + 0.01) + log_uniform(rng, 0.002, 0.2)
        return (light / 2).clip(0, 1).astype(np.float32)
