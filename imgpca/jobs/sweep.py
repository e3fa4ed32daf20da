"""What each of several values of k costs in bytes, and gives in quality."""

from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from imgpca import limits
from imgpca.arrays import Floats
from imgpca.codec.layout import fit_windows
from imgpca.codec.section import Section
from imgpca.codec.writing import compress_sections
from imgpca.denoising.running import with_noise
from imgpca.errors import InputError
from imgpca.image.source import Sink, Source, require_same_shape
from imgpca.image.stack import Stack
from imgpca.image.windows import textbook_mode
from imgpca.io.exif import orientation_of, turned
from imgpca.jobs.strengths import StrengthSweep, sweep_strengths
from imgpca.locations import scratch_file
from imgpca.models.analysis import ladder_counts, noise_floor, suggest_k
from imgpca.models.fitting import available_components
from imgpca.option_checks import cannot_combine
from imgpca.options import CompressOptions, SweepOptions
from imgpca.pca.rank import numerical_rank
from imgpca.pipeline.grid import Grid, GridChunk, excerpt_region
from imgpca.pipeline.metrics import compare_sources, peak_of
from imgpca.pipeline.run import run, sample
from imgpca.runtime.progress import portion, share_left

SHOWN_VALUES = 2**21


class SweepRow(NamedTuple):
    """The `.ipca` file of the top `k` components, and the errors of what it decodes to."""

    k: int
    variance_kept: float
    bytes: int
    ratio: float
    psnr: float
    ssim: float | None
    rmse: float


@dataclass(frozen=True, eq=False)
class Sweep:
    """The result of `sweep`. `imgpca.plot.sweep` draws it.

    Attributes
    ----------
    rows : tuple
        For rising k, each with `k`, `variance_kept`, `bytes`, `ratio`, `psnr`, `ssim` and `rmse`.
    mode : str
        The mode that was used.
    variance_ratios : array
        Each component's share of the variance.
    input_psnr : float or None
        That of the noisy input, if there is a reference.
    peak : float
        The value that PSNR and SSIM are relative to.
    """

    rows: tuple[SweepRow, ...]
    mode: str
    variance_ratios: Floats = field(repr=False)
    input_psnr: float | None
    peak: float
    _shown: tuple[Stack, ...] = field(repr=False)

    def to_records(self) -> list[dict[str, Any]]:
        """The figures for each k, under the keys that the command's JSON has."""
        shared = {"mode": self.mode, "input_psnr": self.input_psnr, "peak": self.peak}
        shared["n_components"] = len(self.variance_ratios)
        return [row._asdict() | shared for row in self.rows]


def shown_of(sweep: Sweep) -> tuple[Stack, ...]:
    """Equal excerpts of the input, of each row's result, and of any reference."""
    return sweep._shown


def sweep(
    source: Source, clean: Source | None, options: SweepOptions, scratch: Path | None = None
) -> Sweep | StrengthSweep:
    if options.add_noise is not None and clean is not None:
        raise cannot_combine("add_noise", "reference")
    if clean is not None:
        require_same_shape(clean.spec, source.spec)
    if options.strength is not None:
        return sweep_strengths(source, clean, options)
    return _sweep_counts(source, clean, options, scratch)


def _sweep_counts(
    source: Source, clean: Source | None, options: SweepOptions, scratch: Path | None
) -> Sweep:
    noisy = source
    shape = source.spec.nyxc
    if options.add_noise is not None:
        clean = source
        noisy = with_noise(source, options.add_noise, options.seed, scratch)
    reference = clean or source
    mode = textbook_mode(options.mode, shape)
    peak = peak_of(reference, options.peak)
    region = excerpt_region(shape, SHOWN_VALUES)
    coding = CompressOptions.of(vars(options), mode=mode, k=max(options.k or [1]))
    fit = fit_windows(noisy, coding)
    if not fit.total_variance:
        raise InputError("all samples are equal, so there are no components; give other images")
    available = available_components(fit)
    counts = options.k
    if not counts:
        suggested, _ = suggest_k(fit, noise_floor(fit, mode, partial(sample, noisy)))
        counts = ladder_counts(suggested, numerical_rank(fit), reach=4)
    counts = sorted({min(count, available) for count in counts})
    rows = []
    shown = [noisy.read(region)]
    share = share_left() / len(counts)
    for k in counts:
        with portion(share), scratch_file(scratch, source.spec.nbytes) as file:
            section = Section(noisy.with_(), fit=fit)
            (done,) = compress_sections(file, [section], replace(coding, k=k), scratch, True)
            assert done.decoded is not None
            result = _in_type_of(source, done.decoded, scratch)
            quality = compare_sources(reference, result, peak)
        kept = min(float(fit.variance_ratios[:k].sum()), 1)
        ratio = source.spec.nbytes / done.size
        rows.append(SweepRow(k, kept, done.size, ratio, quality.psnr, quality.ssim, quality.rmse))
        shown.append(Stack.of(result.block(region).copy(), result.spec))
    before = compare_sources(clean, noisy, peak, ssim=False).psnr if clean else None
    shown += [clean.read(region)] if clean else []
    upright = tuple(turned(stack, orientation_of(source.metadata)) for stack in shown)
    return Sweep(tuple(rows), mode, fit.variance_ratios[:available], before, peak, upright)


def _in_type_of(source: Source, decoded: Source, scratch: Path | None) -> Source:
    """Added noise makes floats. Like `denoise`, the result is rounded and clipped as the input."""
    if decoded.spec.dtype == source.spec.dtype:
        return decoded
    grid = Grid.bands(source.spec.nyxc, limits.CHUNK_VALUES)
    sink = Sink(source, scratch)
    run(partial(_converted, source.spec.dtype), grid, decoded, sink)
    return sink


def _converted(dtype: np.dtype[Any], chunk: GridChunk, stack: Stack) -> tuple[Stack, None]:
    return stack.astype(dtype), None
