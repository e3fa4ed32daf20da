"""The coder for photos, sets and cubes: a PCA across channels, then the block coder."""

import math
from collections.abc import Callable
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from imgpca import limits
from imgpca.arrays import Array
from imgpca.codec.blocks.adaptive_decoder import STACKED, WEIGHTED, plane_shape, to_pixels
from imgpca.codec.blocks.costs import Kit, built_in_kit
from imgpca.codec.blocks.rate_model import RateModel
from imgpca.codec.blocks.tables import LARGEST_SAMPLE, STEP, TABLE_SET
from imgpca.codec.blocks.tile_encoder import EFFORTS, encode_tile
from imgpca.codec.blocks.weighting import Weighting, weight_table
from imgpca.codec.blocks.workspace import COUNT, LEVEL, new_planes
from imgpca.codec.encoder_input import EncoderInput, Loss
from imgpca.codec.format.container import BLOCKS, SHAPED_BLOCKS, Chunk, Part, sized, varint
from imgpca.codec.format.tiles import tiles_of
from imgpca.codec.lossless.planes import encode_planes
from imgpca.codec.rate import Attempt, Guess
from imgpca.codec.top_k.basis import RoundedPCA, round_pca
from imgpca.image.spec import MAX_COLOUR_CHANNELS
from imgpca.image.windows import Windows
from imgpca.models.fitting import Spectrum, describe
from imgpca.pca.decomposition import Decomposition, decompose_moments, decompose_samples
from imgpca.pca.moments import Moments
from imgpca.pipeline.metrics import strips
from imgpca.runtime.progress import counted
from imgpca.runtime.threads import ordered_map

REPORTED_BLOCK = 64  # values; k is reported as the scores that so many take on average
ROUNDING_ERROR = 1 / 12
ATTEMPT_SHARE = 0.6  # of the work that is left, as no one knows how many attempts will follow
SAMPLED_VALUES = 2**22
MAX_STACKED_PIXELS = 1024  # in frames that would each cost more to start than to code
BASIS_ERROR = 2.0  # in steps


class _TileAttempt(NamedTuple):
    loss: Loss
    scores: float  # how many are coded
    write: Callable[[], bytes]


class AdaptiveCoder:
    """Channels -> planes of PCA scores -> tiles -> blocks, each in the basis of its class."""

    def __init__(
        self,
        source: EncoderInput,
        mode: str,
        effort: str,
        fit: Decomposition | None = None,
        weighting: Weighting | None = None,
    ) -> None:
        frames, height, width, channels = source.pixels.shape
        self.source = source
        self.mode = mode
        self.effort = EFFORTS[effort]
        self.fit = fit or fit_channels(source.pixels)
        self._weighting = weighting
        self._kits = _kits_for(weighting)
        self._flags = 0
        if weighting:
            self._flags = WEIGHTED
        elif frames > 1 and height * width <= MAX_STACKED_PIXELS:
            self._flags = STACKED
        self._tilings = [tiles_of(part, channels) for part in source.parts]
        self.tiles = [tile for _, tiles in self._tilings for tile in tiles]
        self._variance = float(self.fit.variances.sum()) / channels
        diagonal = source.spread * math.sqrt(channels)
        self.finest = max(diagonal * STEP / LARGEST_SAMPLE, 0.05 * source.resolution)
        self.coarsest = 16 * diagonal
        self.rate_model = RateModel(source.pixels, self.fit, self.finest, self.coarsest)
        self._searched = math.inf, 0  # the step and k of the choices in `_maps`
        self._maps: list[Array | None] = []

    def guess_for_error(self, error: float) -> Guess:
        rounding = ROUNDING_ERROR * self.source.resolution
        step, slope = self.rate_model.for_error(max(error - rounding, min(error, 2 * rounding)))
        # Errors are squares, and rise a little faster than estimated.
        return Guess(step, 0.56 * slope)

    def guess_for_size(self, size: float) -> Guess:
        return self.rate_model.for_size(size)

    def attempt(self, step: float) -> Attempt:
        source = self.source
        k = len(self.fit.components)
        if source.pixels.shape[3] > MAX_COLOUR_CHANNELS and step > self.finest:
            k = self.rate_model.worthwhile_components(step)
        rounded = round_channels(self.fit, k, source.middle, step)
        if not self._can_reuse_search(step, k):
            self._searched = step, k
            self._maps = [None] * len(self.tiles)
        numbers = range(len(self.tiles))
        coded = ordered_map(lambda number: self._encode(number, rounded), numbers)
        tiles = list(counted(coded, len(numbers), ATTEMPT_SHARE))

        error = source.total(tile.loss for tile in tiles)
        mean_error = sum(tile.loss.share for tile in tiles)
        spectrum = self._describe(k, sum(tile.scores for tile in tiles), mean_error)
        return Attempt(self.mode, spectrum, lambda: error, lambda: self._write(rounded, tiles))

    def _can_reuse_search(self, step: float, k: int) -> bool:
        """Whether the blocks and classes that an earlier attempt chose serve this one too."""
        searched_step, searched_k = self._searched
        has_same_planes = k == searched_k or len(self.source.pixels) == 1
        near = self.effort.near_step
        return has_same_planes and 1 / near < step / searched_step < near

    def _write(self, rounded: RoundedPCA, tiles: list[_TileAttempt]) -> list[Part]:
        streams = iter(list(ordered_map(lambda tile: sized(tile.write()), tiles)))
        tag = SHAPED_BLOCKS if self._flags else BLOCKS
        head = varint(rounded.basis.k, TABLE_SET)
        if self._flags:
            head += varint(self._flags)
        if self._weighting:
            head += bytes(self._weighting.weights.ravel().tolist())
        head += rounded.basis.to_bytes()
        parts = []
        for tiling, part_tiles in self._tilings:
            body = tiling.to_bytes() + b"".join(islice(streams, len(part_tiles)))
            frames = tiling.shape[0]
            parts.append(Part(Chunk(tag, varint(frames) + head + body)))
        return parts

    def _encode(self, number: int, rounded: RoundedPCA) -> _TileAttempt:
        tile = self.tiles[number]
        pixels = self.source.pixels
        shape = plane_shape(tile, rounded.basis.k, self._flags == STACKED)
        sources = to_planes(pixels[tile].reshape(shape[0], *shape[2:], -1), rounded)
        weighting = self._weighting and self._weighting.within(tile)
        coded = encode_tile(sources, shape, self._kits, self.effort, self._maps[number], weighting)
        self._maps[number] = maps = coded.maps
        decoded = to_pixels(coded.planes, rounded.basis, tile, pixels.dtype)
        loss = self.source.loss_of(decoded, tile)
        # Each of the 4 ** level units of a block holds the block's count.
        scores = float(np.ldexp(maps[..., COUNT], -2 * maps[..., LEVEL]).sum())

        def write() -> bytes:
            scales = sized(encode_planes(weighting.scales)) if weighting else b""
            return scales + coded.write(self._kits[0].tables)

        if pixels.size <= limits.DEFERRED_VALUES:
            return _TileAttempt(loss, scores, write)
        stream = write()  # now, since the planes are too many to keep
        return _TileAttempt(loss, scores, lambda: stream)

    def _describe(self, k: int, scores: float, error: float) -> Spectrum:
        pixels = self.source.pixels
        if self.mode == "spectral":
            return describe(self.fit, k, Windows(pixels.shape, (1, 1)))
        variance = self._variance
        return Spectrum(
            k=min(REPORTED_BLOCK * scores / pixels.size, REPORTED_BLOCK),
            n_components=REPORTED_BLOCK,
            variance_kept=max(1 - float(error / variance), 0) if variance else 1,
            variances=np.zeros(0),
        )


def _kits_for(weighting: Weighting | None) -> list[Kit]:
    """One for each channel if they are weighted, or else one for all."""
    kit = built_in_kit()
    if weighting is None:
        return [kit]
    return [kit.weighted(weight_table(tuple(row))) for row in weighting.weights.tolist()]


def fit_channels(pixels: Array) -> Decomposition:
    """Colours are decorrelated in their differences between neighbours, where the bits go."""
    channels = pixels.shape[3]
    is_colour = channels <= MAX_COLOUR_CHANNELS
    rows = _sample_rows(pixels, SAMPLED_VALUES // 32 if is_colour else SAMPLED_VALUES)
    samples = rows.reshape(-1, channels)
    if len(samples) < channels:
        fit = decompose_samples(samples, "gram")
    elif is_colour and rows.shape[1] > 1:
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
    planes = new_planes(frames * k, height, width)
    by_frame = planes.reshape(frames, k, *planes.shape[1:])
    for run, rows in strips(pixels.shape):
        strip = pixels[run, rows]
        scores = rounded.scores_of(strip.reshape(-1, channels)).reshape(k, *strip.shape[:3])
        np.rint(scores, out=scores).clip(-LARGEST_SAMPLE, LARGEST_SAMPLE, out=scores)
        by_frame[run, :, rows, :width] = scores.swapaxes(0, 1)
    return planes
