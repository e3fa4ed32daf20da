"""The coder for photos, sets and cubes: a PCA across channels, then the block coder."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from imgpca.arrays import Array
from imgpca.codec.basis import RoundedPCA, round_pca
from imgpca.codec.blocks.adaptive_decoder import to_pixels
from imgpca.codec.blocks.costs import built_in_kit
from imgpca.codec.blocks.rate_model import RateModel
from imgpca.codec.blocks.tables import LARGEST_SAMPLE, STEP, TABLE_SET
from imgpca.codec.blocks.tile_encoder import EFFORTS, encode_tile
from imgpca.codec.blocks.workspace import COUNT, LEVEL, new_planes
from imgpca.codec.container import BLOCKS, Chunk, Part, sized, varint
from imgpca.codec.original import Original
from imgpca.codec.rate import Attempt, Guess
from imgpca.codec.tiles import USUAL_VALUES, Tiling, extent
from imgpca.image.spec import MAX_COLOUR_CHANNELS
from imgpca.image.windows import Windows
from imgpca.models.fitting import Spectrum, describe
from imgpca.pca.decomposition import Decomposition, decompose_moments, decompose_samples
from imgpca.pca.moments import Moments
from imgpca.runtime.progress import counted
from imgpca.runtime.threads import ordered_map

REPORTED_BLOCK = 64
ROUNDING_ERROR = 1 / 12
ATTEMPT_SHARE = 0.6  # of the work that is left, as no one knows how many attempts will follow
SAMPLED_VALUES = 2**22
BASIS_ERROR = 2.0  # in steps


class _Done(NamedTuple):
    error: float
    scores: float
    write: Callable[[], bytes]


class AdaptiveCoder:
    def __init__(self, source: Original, mode: str, effort: str) -> None:
        self.source, self.mode, self.effort = source, mode, EFFORTS[effort]
        self.kit, self.fit = built_in_kit(), fit_channels(source.pixels)
        self.tiling = Tiling.of(source.pixels.shape)
        self.tiles = self.tiling.tiles()
        diagonal = source.spread * math.sqrt(source.pixels.shape[3])
        self.finest = max(diagonal * STEP / LARGEST_SAMPLE, 0.05 * source.resolution)
        self.coarsest = 16 * diagonal
        self.rate_model = RateModel(source.pixels, self.fit, self.finest, self.coarsest)
        self._searched = math.inf, 0  # the step and k of the choices in `_maps`
        self._maps: list[Array | None] = []

    def guess_for_error(self, error: float) -> Guess:
        rounding = ROUNDING_ERROR * self.source.resolution
        step, slope = self.rate_model.for_error(max(error - rounding, min(error, 2 * rounding)))
        # Errors are squares, and rise a little faster than foreseen.
        return Guess(step, 0.56 * slope)

    def guess_for_size(self, size: float) -> Guess:
        return self.rate_model.for_size(size)

    def attempt(self, step: float) -> Attempt:
        source = self.source
        k = len(self.fit.components)
        if source.pixels.shape[3] > MAX_COLOUR_CHANNELS and step > self.finest:
            k = self.rate_model.worthwhile_components(step)
        rounded = round_channels(self.fit, k, source.middle, step)
        searched_step, searched_k = self._searched
        same_planes = k == searched_k or self.tiling.size[0] == 1
        near = self.effort.near_step
        if not (1 / near < step / searched_step < near and same_planes):
            self._searched, self._maps = (step, k), [None] * len(self.tiles)
        numbers = range(len(self.tiles))
        coded = ordered_map(lambda n: self._encode(n, rounded), numbers)
        done = list(counted(coded, len(numbers), ATTEMPT_SHARE))
        error = sum(tile.error for tile in done)

        def write() -> Part:
            streams = ordered_map(lambda tile: sized(tile.write()), done)
            start = varint(len(source.pixels), k, TABLE_SET) + rounded.basis.to_bytes()
            return Part(Chunk(BLOCKS, start + self.tiling.to_bytes() + b"".join(streams)))

        spectrum = self._describe(k, sum(tile.scores for tile in done), error)
        return Attempt(self.mode, spectrum, lambda: error, write)

    def _encode(self, number: int, rounded: RoundedPCA) -> _Done:
        tile, pixels = self.tiles[number], self.source.pixels
        frames, height, width = extent(tile)
        shape = frames, rounded.basis.k, height, width
        sources = to_planes(pixels[tile], rounded)
        coded = encode_tile(sources, shape, self.kit, self.effort, self._maps[number])
        self._maps[number] = maps = coded.maps
        decoded = to_pixels(coded.planes, rounded.basis, tile, pixels.dtype)
        error = self.source.error_of(decoded, tile)
        scores = float(np.ldexp(maps[..., COUNT], -2 * maps[..., LEVEL]).sum())
        if pixels.size <= USUAL_VALUES:
            return _Done(error, scores, lambda: coded.write(self.kit.tables))
        stream = coded.write(self.kit.tables)  # now, since the planes are too many to keep
        return _Done(error, scores, lambda: stream)

    def _describe(self, k: int, scores: float, error: float) -> Spectrum:
        pixels = self.source.pixels
        if self.mode == "spectral":
            return describe(self.fit, k, Windows(pixels.shape, (1, 1)))
        variance = self.fit.variances.sum() / pixels.shape[3]
        return Spectrum(
            k=min(REPORTED_BLOCK * scores / pixels.size, REPORTED_BLOCK),
            n_components=REPORTED_BLOCK,
            variance_kept=max(1 - float(error / variance), 0) if variance else 1,
            variances=np.zeros(0),
        )


def fit_channels(pixels: Array) -> Decomposition:
    """Colours are decorrelated in their differences between neighbours, where the bits go."""
    channels = pixels.shape[3]
    few = channels <= MAX_COLOUR_CHANNELS
    rows = _sample_rows(pixels, SAMPLED_VALUES // 32 if few else SAMPLED_VALUES)
    samples = rows.reshape(-1, channels)
    if len(samples) < channels:
        fit = decompose_samples(samples, "gram")
    elif few and rows.shape[1] > 1:
        changes = Moments.of(np.diff(rows, axis=1).reshape(-1, channels))
        whole = Moments.of(samples)  # a trace of it settles the directions that never change
        fit = decompose_moments(replace(whole, scatter=changes.scatter + 1e-3 * whole.scatter))
        fit = replace(fit, variances=((samples - fit.mean) @ fit.components.T).var(axis=0))
    else:
        fit = decompose_moments(Moments.of(samples))
    return replace(fit, n_samples=math.prod(pixels.shape[:3]))


def _sample_rows(pixels: Array, values: int) -> Array:
    """Rows from all over the stack, as floats: about this many values, or at least 16 rows."""
    frames, height, width, channels = pixels.shape
    count = min(max(values // (width * channels), 16), frames * height)
    chosen = np.linspace(0, frames * height - 1, count).round().astype(int)
    rows: Array = pixels[chosen // height, chosen % height]
    return rows.astype(float)


def round_channels(fit: Decomposition, k: int, offset: float, step: float) -> RoundedPCA:
    return round_pca(fit, k, (1, 1, len(fit.mean)), offset, step / STEP, BASIS_ERROR * step)


def to_planes(pixels: Array, rounded: RoundedPCA) -> Array:
    """The planes of all frames of a tile, frame after frame."""
    frames, height, width, channels = pixels.shape
    k = rounded.basis.k
    scores = rounded.scores_of(pixels.reshape(-1, channels)).reshape(k, frames, height, width)
    np.rint(scores, out=scores).clip(-LARGEST_SAMPLE, LARGEST_SAMPLE, out=scores)
    planes = new_planes(frames * k, height, width)
    planes.reshape(frames, k, *planes.shape[1:])[..., :width] = scores.swapaxes(0, 1)
    return planes
