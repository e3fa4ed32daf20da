"""What one PCA shows of a data set: its spectrum, scores, outliers and errors."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np

from imgpca import limits
from imgpca.arrays import Array, Floats, Mask
from imgpca.errors import InputError
from imgpca.image.source import Source
from imgpca.image.spec import Region
from imgpca.image.stack import Stack
from imgpca.models.dataset import DataSet, Place, Sampling, Seen, fit_data_set
from imgpca.noise.choice import estimate_stack_noise
from imgpca.noise.known import NOTHING_KNOWN
from imgpca.pca.decomposition import Decomposition
from imgpca.pca.estimator import PCA, fitted_pca
from imgpca.pca.rank import (
    NoiseFloor,
    asked_k,
    count_for_share,
    find_noise_floor,
    find_outliers,
    floor_under,
    noise_edge,
    numerical_rank,
)
from imgpca.pipeline.grid import GridChunk
from imgpca.pipeline.metrics import psnr_of
from imgpca.pipeline.run import sample

MAX_SCORED_SAMPLES = 2**20
USUAL_SCORES = 10
SUGGESTED_SHARE = 0.99
LADDER_STEPS = 6
EXAMPLE_FRAMES = 5
EXAMPLE_SIDE = 256
EXAMPLE_VALUES = 2**21


class RatePoint(NamedTuple):
    """What the top k components cost and lose, over all samples and before any rounding."""

    k: int
    value_ratio: float
    rmse: float
    psnr: float


@dataclass(frozen=True, eq=False)
class Analysis:
    """The result of `analyze`. The functions of `imgpca.plot` draw it.

    Attributes
    ----------
    mode, sample_shape
        As in `Model`.
    k, variance_kept : int, float
        The suggested number of components, and their share of the variance.
    chosen_by : str
        "noise" if k counts the components that pass the noise edge and hold more signal than
        noise; "variance" if it is the fewest that hold 99% (or `keep_variance`); "k" if given.
    sigma, noise_edge : float
        The white noise that the weakest components show, or the fine detail if that shows less,
        and the largest variance that it could explain.
        With `standardize`, both are in standard deviations.
    pca, variances, variance_ratios
        The estimator with every component, and its spectrum.
    scores : array
        One row for each sample; of more than 1,048,576 samples, evenly spaced ones.
    names, groups, places : array
        For each row its file, its sub-folder, and its frame, y and x there.
    outliers : array
        The rows that lie far from the others, farthest first.
    ladder : tuple
        For rising k, each with `k`, `value_ratio`, `rmse` and `psnr`.
    peak : float
        The value that PSNR is relative to.
    """

    mode: str
    sample_shape: tuple[int, int, int]
    k: int
    chosen_by: str
    variance_kept: float
    sigma: float
    noise_edge: float
    peak: float
    pca: PCA = field(repr=False)
    scores: Floats = field(repr=False)
    names: Array = field(repr=False)
    groups: Array = field(repr=False)
    places: Array = field(repr=False)
    outliers: Array = field(repr=False)
    ladder: tuple[RatePoint, ...] = field(repr=False)
    _examples: Stack = field(repr=False)

    @property
    def variances(self) -> Floats:
        return self.pca.explained_variance_

    @property
    def variance_ratios(self) -> Floats:
        return self.pca.explained_variance_ratio_

    def to_record(self) -> dict[str, Any]:
        """The figures, under the keys that they have in the command's JSON."""
        return {
            "mode": self.mode,
            "k": self.k,
            "chosen_by": self.chosen_by,
            "variance_kept": self.variance_kept,
            "sigma": self.sigma,
            "noise_edge": self.noise_edge,
            "peak": self.peak,
            "n_samples": self.pca.n_samples_,
            "n_components": len(self.variances),
            "n_outliers": len(self.outliers),
            "variance_ratios": self.variance_ratios.tolist(),
        }


def examples_of(analysis: Analysis) -> Stack:
    """A few frames, or a part of a large one, on which to show the ladder."""
    return analysis._examples


class _ChunkScores(NamedTuple):
    """The arrays but the last have a row for each sample that is kept."""

    scores: Floats
    outside: Floats  # the squared distance from the span of the leading components
    places: Array  # frame, y and x
    errors: Floats  # the squared error at each count of components
    samples: int  # that are valid, whether kept or not
    values: int


def analyze_data_set(data: DataSet) -> Analysis:
    """The analysis, from two passes: one fits, and one measures every sample."""
    options = data.options
    sampling = data.sampling
    seen: dict[Place, Seen] = {}
    fit = fit_data_set(data, 0.5, seen)

    floor = noise_floor(fit, sampling.mode, partial(_sample, data, seen))
    k, chosen_by = suggest_k(fit, floor)
    asked = asked_k(fit, options.k, options.keep_variance)
    if asked is not None:
        k = asked
        chosen_by = "k" if options.k else "variance"

    columns = min(max(2, asked or USUAL_SCORES), len(fit.variances))
    counts = ladder_counts(k, numerical_rank(fit))
    measured = dict(data.scan(_ChunkScorer.of(sampling, fit, counts, columns, seen)))
    if measured.keys() != seen.keys():
        raise InputError("the images changed while they were analysed; try again")

    chunks = list(measured.values())
    scores = np.concatenate([chunk.scores for chunk in chunks])
    outside = np.concatenate([chunk.outside for chunk in chunks])
    rows_by_chunk = [len(chunk.scores) for chunk in chunks]
    items = [data.items[place.item] for place in measured]
    peak = float(options.peak or max(chunk.peak for chunk in seen.values()))
    return Analysis(
        mode=sampling.mode,
        sample_shape=sampling.sample_shape,
        k=k,
        chosen_by=chosen_by,
        variance_kept=min(float(fit.variance_ratios[:k].sum()), 1),
        sigma=floor.sigma,
        noise_edge=noise_edge(fit, floor),
        peak=peak,
        pca=fitted_pca(fit, options.standardize),
        scores=scores,
        names=np.array([item.name for item in items], object).repeat(rows_by_chunk),
        groups=np.array([item.group for item in items], object).repeat(rows_by_chunk),
        places=np.concatenate([chunk.places for chunk in chunks]),
        outliers=find_outliers(fit, scores[:, :USUAL_SCORES], outside),
        ladder=_ladder(chunks, counts, len(fit.mean), peak),
        _examples=Stack(np.concatenate(list(_examples(data, seen)))),
    )


def _ladder(
    chunks: Sequence[_ChunkScores], counts: list[int], n_features: int, peak: float
) -> tuple[RatePoint, ...]:
    samples = sum(chunk.samples for chunk in chunks)
    values = sum(chunk.values for chunk in chunks)
    mean_squares = np.sum([chunk.errors for chunk in chunks], axis=0) / values
    points = []
    for k, mse in zip(counts, mean_squares.tolist(), strict=True):
        stored_values = (k + 1) * n_features + k * samples  # mean, basis and scores
        points.append(RatePoint(k, values / stored_values, math.sqrt(mse), psnr_of(mse, peak)))
    return tuple(points)


def noise_floor(fit: Decomposition, mode: str, read_sample: Callable[[], Stack]) -> NoiseFloor:
    """As `denoise` finds it: for rows and whole images, under the noise that a sample shows."""
    if mode in ("rows", "image") and (fit.scale == 1).all():
        noise = estimate_stack_noise(read_sample(), NOTHING_KNOWN)
        if noise.kind == "white":
            return floor_under(fit, noise.sigma)
    return find_noise_floor(fit)


def break_even(sigma: float) -> float:
    """The variance of a component that holds as much signal as noise."""
    return 2 * sigma**2


def suggest_k(fit: Decomposition, floor: NoiseFloor) -> tuple[int, str]:
    """A count, and what chose it. In clean data nearly every component passes the noise."""
    # With many samples the edge is so sharp that it passes components that are mostly noise.
    least = max(noise_edge(fit, floor), break_even(floor.sigma))
    above_noise = int((fit.variances[: floor.k] > least).sum())
    for_share = count_for_share(fit, SUGGESTED_SHARE)
    if 2 * above_noise > len(fit.variances) and for_share < above_noise:
        return for_share, "variance"
    return above_noise, "noise"


def ladder_counts(k: int, rank: int, reach: int = 2) -> list[int]:
    """Counts of components, evenly spaced on a log scale up to `reach` times k, with k."""
    top = min(rank, max(reach * k, 2 ** (LADDER_STEPS - 1)))
    if top <= LADDER_STEPS:
        return list(range(1, top + 1))
    counts = np.maximum(np.geomspace(1, top, LADDER_STEPS).round(), np.arange(1, LADDER_STEPS + 1))
    if k:
        counts[np.abs(np.log(counts / k)).argmin()] = k
    return sorted({int(count) for count in counts})


def _sample(data: DataSet, seen: dict[Place, Seen]) -> Stack:
    """That of the first source, with the next ones of its kind while they fit into a chunk."""
    sections = dict.fromkeys(place[:2] for place in seen)
    sources = (data.source_at(item, section) for item, section in sections)
    first = sample(next(sources))
    stacks = [first]
    room = limits.CHUNK_VALUES - first.pixels.size
    for source in sources:
        if source.spec.nyxc[1:] != first.pixels.shape[1:] or math.prod(source.spec.nyxc) > room:
            break
        stacks.append(sample(source))
        room -= stacks[-1].pixels.size
    pixels = np.concatenate([stack.filled for stack in stacks])
    mask = np.concatenate([_gaps_of(stack) for stack in stacks])
    return Stack(pixels, colour=first.colour, mask=mask if mask.any() else None)


def _gaps_of(stack: Stack) -> Mask:
    return np.zeros(stack.pixels.shape, bool) if stack.missing is None else stack.missing


def _examples(data: DataSet, seen: dict[Place, Seen]) -> Iterator[Array]:
    """Some frames from all through a set of whole images, or else a part of the first frame."""
    count = 1
    if data.sampling.mode == "image":
        affordable = EXAMPLE_VALUES // math.prod(data.sampling.sample_shape)
        count = min(EXAMPLE_FRAMES, max(1, affordable))
    # Frames are numbered through all chunks of the set.
    places = list(seen)
    frames = np.array([chunk.frames for chunk in seen.values()])
    ends = frames.cumsum()
    starts = ends - frames
    for frame in sorted({n * int(ends[-1]) // count for n in range(count)}):
        index = int(np.searchsorted(ends, frame, "right"))
        item, section, chunk_number = places[index]
        first_of_source = int(starts[index - chunk_number])
        yield _shown_part(data.source_at(item, section), frame - first_of_source, data.sampling)


def _shown_part(source: Source, frame: int, sampling: Sampling) -> Array:
    """Little enough of a frame to draw, cut so that its samples stay whole. Gaps are NaN."""
    _, height, width, channels = source.spec.nyxc
    frames = slice(frame, frame + 1)
    if sampling.mode == "spectral":  # the whole frame, thinned
        step = math.ceil(math.sqrt(height * width * channels / EXAMPLE_VALUES))
        regions = [Region(frames, slice(y, y + 1), slice(0, width)) for y in range(0, height, step)]
    else:
        step = 1
        side = max(EXAMPLE_SIDE, width) if sampling.mode == "rows" else EXAMPLE_SIDE
        rows = _middle(height, side, sampling.sample_shape[0])
        columns = _middle(width, side, sampling.sample_shape[1])
        regions = [Region(frames, rows, columns)]
    shown = []
    for stack in map(source.read, regions):
        gaps = stack.missing
        values = stack.pixels if gaps is None else np.where(gaps, np.nan, stack.pixels)
        shown.append(values[:, :, ::step].copy())
    return np.concatenate(shown, axis=1)


def _middle(length: int, span: int, sample_side: int) -> slice:
    """About `span` pixels in the middle of an axis, in whole samples."""
    span = max(span, sample_side)
    start = max(length - span, 0) // (2 * sample_side) * sample_side
    stop = start + span // sample_side * sample_side
    return slice(start, min(stop, length))


@dataclass(frozen=True)
class _ChunkScorer:
    """Measures a chunk's samples, and keeps the scores of one in `stride`."""

    sampling: Sampling
    fit: Decomposition
    counts: list[int]  # of components, at which the error is measured
    columns: int  # of scores
    stride: int
    samples_before: dict[Place, int]

    @classmethod
    def of(
        cls,
        sampling: Sampling,
        fit: Decomposition,
        counts: list[int],
        columns: int,
        seen: dict[Place, Seen],
    ) -> Self:
        samples_before = {}
        total = 0
        for place, chunk in seen.items():
            samples_before[place] = total
            total += chunk.samples
        stride = -(-total // MAX_SCORED_SAMPLES)
        return cls(
            sampling, fit.top(max(columns, *counts)), counts, columns, stride, samples_before
        )

    def __call__(self, place: Place, chunk: GridChunk, stack: Stack) -> _ChunkScores:
        fit = self.fit
        windows = self.sampling.windows(stack.pixels.shape)
        frames, height, width, channels = windows.shape
        # False in gaps, and where a patch reaches past the border.
        valid = np.zeros((frames, *np.multiply(windows.grid, windows.size), channels), bool)
        valid[:, :height, :width] = True if stack.missing is None else ~stack.missing

        kept_scores = []
        kept_outside = []
        kept_numbers = []
        errors = np.zeros(len(self.counts))
        samples = 0
        for block in windows.blocks():
            centred = (windows.gather(stack.filled, block) - fit.mean) / fit.scale
            scores = centred @ fit.components.T
            is_known = windows.gather(valid, block)
            is_present = is_known.any(axis=1)
            samples += int(is_present.sum())

            numbers = np.arange(block.samples.start, block.samples.stop)
            kept = is_present & ((self.samples_before.get(place, 0) + numbers) % self.stride == 0)
            leading = scores[kept, : min(USUAL_SCORES, self.columns)]
            squared_norms = np.einsum("sf,sf->s", centred[kept], centred[kept])
            kept_scores.append(scores[kept, : self.columns])
            kept_outside.append(squared_norms - (leading**2).sum(axis=1))
            kept_numbers.append(numbers[kept])
            errors += self._errors(centred, scores, is_known)

        cells = np.unravel_index(np.concatenate(kept_numbers), (frames, *windows.grid))
        places = np.transpose(cells) * (1, *windows.size) + [run.start for run in chunk.core]
        scores = np.concatenate(kept_scores)
        outside = np.concatenate(kept_outside)
        return _ChunkScores(scores, outside, places, errors, samples, stack.valid_count)

    def _errors(self, rest: Floats, scores: Floats, is_known: Mask) -> list[float]:
        """The squared error at each count, in the image's units. The samples are used up."""
        fit = self.fit
        is_plain = is_known.all() and (fit.scale == 1).all()
        weights = None if is_plain else is_known * fit.scale
        errors = []
        for start, stop in pairwise([0, *self.counts]):
            rest -= scores[:, start:stop] @ fit.components[start:stop]
            error = (rest if weights is None else rest * weights).ravel()
            errors.append(float(error @ error))
        return errors
