"""Training crops at many scales, rotations and quantiser steps, and their encodings."""

from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from imgpca.arrays import Array
from imgpca.codec.blocks.adaptive_encoder import fit_channels, round_channels, to_planes
from imgpca.codec.blocks.costs import Kit
from imgpca.codec.blocks.tile_encoder import EFFORTS, CodedTile, encode_tile
from imgpca.runtime.kernels import Struct
from imgpca.runtime.threads import ordered_map

SIDE = 256


class Crop(NamedTuple):
    pixels: Array
    step: float
    effort: str


class CodedCrop(NamedTuple):
    sources: Array
    tile: CodedTile


@cache
def _photos(folder: Path) -> list[Array]:
    """Each photo, and a large one also at a half and a third of its size, where it is sharper."""
    photos = []
    for path in sorted(folder.iterdir()):
        with Image.open(path) as opened:
            image = opened.convert("RGB")
        for factor in (1, 2, 3):
            size = image.width // factor, image.height // factor
            if min(size) >= SIDE * (1 if factor == 1 else 1.25):
                photos.append(np.array(image.resize(size, Image.Resampling.LANCZOS)))
    return photos


def cut_crops(folder: Path, count: int, rng: np.random.Generator) -> list[Crop]:
    photos = _photos(folder)
    shares = np.sqrt([photo.size for photo in photos])
    crops = []
    for number in rng.choice(len(photos), count, p=shares / shares.sum()):
        photo = photos[number]
        top, left = rng.integers(np.subtract(photo.shape[:2], SIDE - 1))
        pixels = np.rot90(photo[top : top + SIDE, left : left + SIDE], rng.integers(4))
        pixels = pixels[None, :: rng.choice([1, -1])].astype(float)
        kind = rng.random()
        if kind < 0.05:  # frames of a series
            moved = np.roll(pixels, rng.integers(2) * rng.integers(8), axis=2)
            pixels = np.vstack([pixels, moved])[..., 1:2]
            pixels = pixels + rng.uniform(0, 4) * rng.standard_normal(pixels.shape)
        elif kind < 0.15:  # bands, which differ more than colours do
            pixels += 3 * (pixels - pixels.mean(axis=3, keepdims=True))
        finest, coarsest = (0.05, 3) if rng.random() < 0.04 else (3, 40)
        step = np.exp(rng.uniform(np.log(finest), np.log(coarsest)))
        crops.append(Crop(pixels, step, "fast" if rng.random() < 0.1 else "normal"))
    return crops


def code_crops(crops: list[Crop], tables: Struct) -> list[CodedCrop]:
    kit = Kit.of(tables)

    def code(crop: Crop) -> CodedCrop:
        rounded = round_channels(fit_channels(crop.pixels), crop.pixels.shape[3], 0, crop.step)
        sources = to_planes(crop.pixels, rounded)
        shape = (len(crop.pixels), rounded.basis.k, SIDE, SIDE)
        return CodedCrop(sources, encode_tile(sources, shape, [kit], EFFORTS[crop.effort]))

    return list(ordered_map(code, crops))
