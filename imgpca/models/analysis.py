"""What one PCA shows of a series of images: its spectrum, scores, outliers and errors."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from imgpca.arrays import Array, Floats
from imgpca.errors import InputError
from imgpca.image.stack import Stack
from imgpca.metrics import default_peak, psnr_of
from imgpca.models.batches import Batch, batches_of
from imgpca.models.series import Part, SeriesFit, fit_series
from imgpca.options import AnalyzeOptions
from imgpca.pca.decomposition import Decomposition
from imgpca.pca.estimator import PCA, fitted_pca
from imgpca.pca.outliers import find_outliers
from imgpca.pca.rank import (
    NoiseFloor,
    asked_k,
    count_for_share,
    find_noise_floor,
    noise_edge,
    numerical_rank,
)

MAX_SCORED_SAMPLES = 2**20
USUAL_SCORES = 10
SUGGESTED_SHARE = 0.99
RUNGS = 6
EXAMPLE_FRAMES, EXAMPLE_SIDE, EXAMPLE_VALUES = 5, 256, 2**21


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
    mode, sample_shape : as in `Model`.
    k, variance_kept : the suggested number of components, and their share of the variance.
    chosen_by : "noise" if k counts the components that pass the noise edge and hold more signal
        than noise; "variance" if it is the fewest that hold 99% (or `keep_variance`); "k" if it
        was given.
    sigma, noise_edge : the white noise that the weakest components show, and the largest variance
        that it could explain. With `standardize`, both are in standard deviations.
    pca, variances, variance_ratios : the estimator with every component, and its spectrum.
    scores : one row for each sample; of more than 1,048,576 samples, evenly spaced ones.
    names, groups, places : for each row its file, its sub-folder, and its frame, y and x there.
    outliers : the rows that lie far from the others, farthest first.
    ladder : for rising k, each with `k`, `value_ratio`, `rmse` and `psnr`.
    peak : the value that PSNR is relative to.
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


def examples_of(analysis: Analysis) -> Stack:
    """A few frames, or a part of a large one, on which to show the ladder."""
    return analysis._examples


def analyze_parts(parts: Callable[[], Iterable[Part]], options: AnalyzeOptions) -> Analysis:
    """Go through the parts twice: to fit, and then to measure every sample."""
    survey = _Survey()
    series = fit_series(survey.counting(parts()), options, options.standardize)
    fit, floor = series.fit, find_noise_floor(series.fit)
    asked = asked_k(fit, options.k, options.keep_variance)
    k, chosen_by = _suggestion(fit, floor)
    if asked is not None:
        k, chosen_by = asked, "k" if options.k else "variance"
    columns = min(max(2, asked or USUAL_SCORES), len(fit.variances))
    measures = _Measures(fit, _rung_counts(k, numerical_rank(fit)), columns)
    for batch in batches_of(survey.sampling(parts(), series), series):
        measures.add(batch, survey.stride(series))
    scores, rests, names, groups, places = map(np.concatenate, zip(*measures.rows, strict=True))
    peak = float(options.peak or survey.peak)
    return Analysis(
        mode=series.mode,
        sample_shape=series.sample_shape,
        k=k,
        chosen_by=chosen_by,
        variance_kept=min(float(fit.variance_ratios[:k].sum()), 1),
        sigma=floor.sigma,
        noise_edge=noise_edge(fit, floor),
        peak=peak,
        pca=fitted_pca(fit, options.standardize),
        scores=scores,
        names=names,
        groups=groups,
        places=places,
        outliers=find_outliers(fit, scores[:, :USUAL_SCORES], rests),
        ladder=tuple(measures.ladder(peak)),
        _examples=Stack(np.concatenate(survey.examples)),
    )


def _suggestion(fit: Decomposition, floor: NoiseFloor) -> tuple[int, str]:
    """In clean data nearly every component stands above the noise, which is no advice."""
    # With many samples the edge is so sharp that it passes components that are mostly noise.
    above_noise = int((fit.variances[: floor.k] > 2 * floor.sigma**2).sum())
    for_share = count_for_share(fit, SUGGESTED_SHARE)
    if 2 * above_noise > len(fit.variances) and for_share < above_noise:
        return for_share, "variance"
    return above_noise, "noise"


def _rung_counts(k: int, rank: int) -> list[int]:
    """Evenly spaced on a log scale, with k among them."""
    top = min(rank, max(2 * k, 2 ** (RUNGS - 1)))
    if top <= RUNGS:
        return list(range(1, top + 1))
    counts = np.maximum(np.geomspace(1, top, RUNGS).round(), np.arange(1, RUNGS + 1))
    if k:
        counts[np.abs(np.log(counts / k)).argmin()] = k
    return sorted({int(count) for count in counts})


class _Survey:
    """Notes the size and peak of a series on the first pass, and takes examples on the second."""

    def __init__(self) -> None:
        self.frames, self.pixels, self.peak = 0, 0, 0.0
        self.examples: list[Array] = []

    def counting(self, parts: Iterable[Part]) -> Iterator[Part]:
        for part in parts:
            pixels = part.stack.pixels
            self.frames += len(pixels)
            self.pixels += math.prod(pixels.shape[:3])
            if pixels.any():  # a blank image has a peak of 1 by convention alone
                self.peak = max(self.peak, default_peak(pixels, part.stack.missing))
            yield part

    def stride(self, series: SeriesFit) -> int:
        return -(-self.pixels // (math.prod(series.sample_shape[:2]) * MAX_SCORED_SAMPLES))

    def sampling(self, parts: Iterable[Part], series: SeriesFit) -> Iterator[Part]:
        count = 1
        if series.mode == "image":
            count = min(EXAMPLE_FRAMES, max(1, EXAMPLE_VALUES // len(series.fit.mean)))
        wanted, first = sorted({n * self.frames // count for n in range(count)}), 0
        for part in parts:
            frames = range(first, first := first + len(part.stack.pixels))
            for frame in (n - frames.start for n in wanted if n in frames):
                shown = Stack(
                    _shown_part(part.stack.pixels[frame], series)[None], nodata=part.stack.nodata
                )
                gaps = shown.missing
                self.examples.append(
                    shown.pixels.copy() if gaps is None else np.where(gaps, np.nan, shown.pixels)
                )
            yield part
        if first != self.frames:
            raise InputError("the images changed while they were analysed; try again")


def _shown_part(frame: Array, series: SeriesFit) -> Array:
    """Little enough of a frame to draw, cut so that its samples stay whole."""
    if series.mode == "spectral":
        step = math.ceil(math.sqrt(frame.size / EXAMPLE_VALUES))
        return frame[::step, ::step]
    cuts = []
    for length, size in zip(frame.shape[:2], series.sample_shape[:2], strict=True):
        span = max(EXAMPLE_SIDE, frame.shape[1] if series.mode == "rows" else 0, size)
        start = max(length - span, 0) // (2 * size) * size
        cuts.append(slice(start, start + max(span // size, 1) * size))
    return frame[cuts[0], cuts[1]]


class _Measures:
    """Sums the error of each rung, and keeps the leading scores of the samples."""

    def __init__(self, fit: Decomposition, counts: list[int], columns: int) -> None:
        self._fit, self._counts, self._columns = fit, counts, columns
        self._errors = np.zeros(len(counts))
        self._samples = self._values = 0
        self.rows: list[tuple[Array, ...]] = []

    def add(self, batch: Batch, stride: int) -> None:
        fit = self._fit
        rest = (batch.samples - fit.mean) / fit.scale
        scores = rest @ fit.components[: max(self._columns, *self._counts)].T
        kept = slice(-self._samples % stride, None, stride)
        leading = scores[kept, :USUAL_SCORES][:, : self._columns]
        outside = np.einsum("sf,sf->s", rest[kept], rest[kept]) - (leading**2).sum(axis=1)
        row = (scores[kept, : self._columns], outside, *(each[kept] for each in batch[2:]))
        self.rows.append(tuple(each.copy() for each in row))
        weights = None if batch.valid.all() and (fit.scale == 1).all() else batch.valid * fit.scale
        for rung, (start, stop) in enumerate(zip([0, *self._counts], self._counts, strict=False)):
            rest -= scores[:, start:stop] @ fit.components[start:stop]
            errors = (rest if weights is None else rest * weights).ravel()
            self._errors[rung] += errors @ errors
        self._samples += len(rest)
        self._values += int(batch.valid.sum())

    def ladder(self, peak: float) -> Iterator[RatePoint]:
        for k, mse in zip(self._counts, (self._errors / self._values).tolist(), strict=True):
            stored = (k + 1) * len(self._fit.mean) + k * self._samples
            yield RatePoint(k, self._values / stored, math.sqrt(mse), psnr_of(mse, peak))
