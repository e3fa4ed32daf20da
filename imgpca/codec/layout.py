"""Which windows a section is coded in, and how it is cut into chunks and parts."""

import math
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from imgpca import limits
from imgpca.arrays import Array, block_means
from imgpca.codec.blocks.adaptive_decoder import MAX_CHANNELS
from imgpca.codec.format.tiles import MIN_PART_FRAMES, SIDE_UNIT, FrameKind, Tiling, cut_into_parts
from imgpca.codec.lossless.pixel_encoder import PIXEL
from imgpca.errors import InputError
from imgpca.image.source import Source
from imgpca.image.spec import Spec
from imgpca.image.stack import Stack
from imgpca.image.windows import Windows, textbook_mode
from imgpca.models.fitting import decompose, summarise, windows_for
from imgpca.models.model import model_windows
from imgpca.notes import Option, Sentence
from imgpca.options import CompressOptions
from imgpca.pca.decomposition import Decomposition
from imgpca.pca.moments import Moments
from imgpca.pca.streaming import StreamedFit
from imgpca.pipeline.grid import Grid, GridChunk, excerpt_region
from imgpca.pipeline.run import map_chunks

SAMPLES_PER_FEATURE = 16  # at least, in a part that stores its basis again
COMPARED_VALUES = 2**16  # of each frame that is looked at; of small ones, together
COMPARED_FRAMES = 4  # at least
MAX_STILL_CHANGE = 0.027  # in time over that in space; a drift of one pixel a frame gives 0.08
MIN_SET_CHANGE = 0.5  # likewise; from `python -m tools.tune_parts`
FITTING_SHARE = 0.2  # of the time that is left


class SectionLayout(NamedTuple):
    """The options for a section, with any textbook mode spelt out, and how it is cut."""

    options: CompressOptions
    windows: Windows | None
    chunks: Grid
    parts: Grid

    @classmethod
    def of(
        cls, source: Source, options: CompressOptions, keeps_noise: bool, is_lossy: bool
    ) -> "SectionLayout":
        options, windows = _resolve_mode(source.spec, options)
        chunks = _chunk_grid(source, windows, options)
        if windows is not None:
            return cls(options, windows, chunks, parts=chunks)
        kind = _frame_kind(source, options.effort, keeps_noise)
        if kind is FrameKind.SET and options.effort == "fast" and not is_lossy:
            kind = FrameKind.FAST_SET
        return cls(options, windows, chunks, cut_into_parts(chunks, source.spec.nyxc, kind))


def _frame_kind(source: Source, effort: str, keeps_noise: bool) -> FrameKind:
    """Frames along N are a set unless they look alike. Effort "best" puts the bytes first."""
    spec = source.spec
    frames = spec.nyxc[0]
    may_be_set = frames > 1 and spec.frame_axes == "N" and effort != "best"
    may_be_still = frames >= 2 * MIN_PART_FRAMES and not keeps_noise
    if may_be_set or may_be_still:
        change = change_between_frames(source)
        if may_be_still and change < MAX_STILL_CHANGE:
            return FrameKind.STILL
        if may_be_set and change > MIN_SET_CHANGE:
            return FrameKind.SET
    return FrameKind.SEQUENCE


def change_between_frames(source: Source) -> float:
    """How much the middle frames differ in time over that in space, but for noise.

    It is infinite where they show nothing to compare with, as blank or tiny ones do.
    """
    frames, height, width, channels = source.spec.nyxc
    values = min(COMPARED_VALUES, limits.CHUNK_VALUES // COMPARED_FRAMES)
    middle = excerpt_region((1, height, width, channels), values)
    count = min(frames, max(COMPARED_FRAMES, values // (height * width * channels)))
    first = (frames - count) // 2
    pixels = source.read(middle._replace(frames=slice(first, first + count))).filled
    with np.errstate(over="ignore", invalid="ignore"):
        means = block_means(pixels, (1, 4, 4))
        change_in_time = np.square(np.diff(means, axis=0)).sum() / (count - 1)
        change_in_space = np.square(np.diff(means, axis=2)).sum() / count
        return float(change_in_time / change_in_space) if change_in_space else math.inf


def _resolve_mode(spec: Spec, options: CompressOptions) -> tuple[CompressOptions, Windows | None]:
    """The options with any textbook mode spelt out, and its windows; None for the other coders."""
    _check_channels(spec, options)
    shape = spec.nyxc
    channels = shape[3]
    mode = options.mode
    if options.model is not None:
        return replace(options, mode=options.model.mode), model_windows(options.model, shape)
    if options.top_k:
        mode = textbook_mode(mode, shape)
    elif mode in ("auto", "spectral") and channels > MAX_CHANNELS:
        return options, windows_for("spectral", shape, options, overlap=False)
    elif mode in ("auto", "adaptive", PIXEL) or (mode == "spectral" and channels > 1):
        return options, None
    return replace(options, mode=mode), windows_for(mode, shape, options, overlap=False)


def _check_channels(spec: Spec, options: CompressOptions) -> None:
    channels = spec.nyxc[3]
    if not Tiling.of(spec.nyxc).fits:
        raise InputError(f"{channels} channels are too many; compress them in parts")
    if options.tune == "perceptual" and not (channels == 1 or spec.colour):
        template = "{} is for gray and RGB pictures, and this has {} bands; leave it out"
        raise InputError(Sentence(template, Option("tune", "perceptual"), channels))
    if options.mode == "adaptive" and channels > MAX_CHANNELS:
        template = "{} takes up to {} channels; use {}"
        adaptive = Option("mode", "adaptive")
        raise InputError(Sentence(template, adaptive, MAX_CHANNELS, Option("mode", "spectral")))


def _chunk_grid(source: Source, windows: Windows | None, options: CompressOptions) -> Grid:
    """One chunk for a small source; else runs of frames, or in a large frame, rows of tiles."""
    shape = source.spec.nyxc
    _, height, width, channels = shape
    if source.is_small:
        return Grid.cut(shape, shape[:3])
    values = limits.CODEC_CHUNK_FACTOR * limits.CHUNK_VALUES
    if windows is not None:
        samples = 1 if options.model else SAMPLES_PER_FEATURE * windows.n_features
        window_height = windows.size[0]
        values = max(values, samples * windows.n_features, window_height * width * channels)
        return Grid.bands(shape, values, window_height)
    tile_height = Tiling.of(shape).size[1]
    frames = values // (height * width * channels)
    rows = max(values // (width * channels), tile_height)
    columns = values // (min(rows, height) * channels)
    return Grid.cut(shape, (frames, rows, columns), SIDE_UNIT)


def fit_windows(source: Source, options: CompressOptions) -> Decomposition:
    """The one PCA of a source's tiled windows, in a textbook mode."""
    options, windows = _resolve_mode(source.spec, options)
    assert windows is not None
    streamed = StreamedFit(windows.n_features, None, exact=True)
    grid = _chunk_grid(source, windows, options)
    for summary in map_chunks(partial(_summarise, windows.size), grid, source, share=FITTING_SHARE):
        streamed.add(summary)
    return decompose(streamed, windows.n_features)


def _summarise(size: tuple[int, int], chunk: GridChunk, stack: Stack) -> Array | Moments:
    return summarise(stack, Windows(stack.pixels.shape, size))
