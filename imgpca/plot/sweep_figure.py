"""A sweep in one picture: the reconstructions above, and their figures as curves below."""

import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.ticker import EngFormatter, PercentFormatter

from imgpca.jobs.strengths import StrengthSweep
from imgpca.jobs.sweep import Sweep, SweepRow, shown_of
from imgpca.plot.display import (
    DROPPED_COLOUR,
    KEPT_COLOUR,
    MARK_COLOUR,
    aspect_of,
    busiest_crop,
    overview,
    titled_figure,
    to_screen,
    value_range,
    view,
)
from imgpca.plot.trials import strengths

COLUMNS = 8
PANEL_INCHES = 2.1
MAX_TICKS = 7
OVERVIEW_SIDE = 400
CROP_SIDE = 72
GRID_FRAMES = 16


def sweep(result: Sweep | StrengthSweep, *, title: str = "") -> Figure:
    """Draw the input at each k, and the variance, PSNR, SSIM and bytes against k.

    For strengths, draw one crop at each of them, and what was removed from it.

    Parameters
    ----------
    result : Sweep or StrengthSweep
        From `imgpca.sweep`. With a reference, its best k is in red.
    title : str
        Shown as plain text.

    Returns
    -------
    matplotlib.figure.Figure
    """
    if isinstance(result, StrengthSweep):
        return strengths(result, title)
    shown = shown_of(result)
    rows = result.rows
    labels = ["input", *map(_label, rows)]
    best = None
    if result.input_psnr is not None:
        labels = [f"noisy input\n\n{_decibels(result.input_psnr)}", *labels[1:], "reference\n\n"]
        best = max(rows, key=lambda row: row.psnr)
    layers = [[overview(stack, OVERVIEW_SIDE, GRID_FRAMES) for stack in shown]]
    frames, height, width, _ = shown[0].pixels.shape
    if frames == 1 and min(height, width) > 2 * CROP_SIDE:
        crop = slice(1), *busiest_crop(shown[-1], CROP_SIDE)
        layers.append([view(stack, crop)[0] for stack in shown])
    low, high = value_range(shown[-1].pixels.dtype, layers[0][-1])

    lines = math.ceil(len(shown) / COLUMNS)
    columns = math.ceil(len(shown) / lines)
    inches = max(PANEL_INCHES, 12 / max(columns, 4))
    aspects = [aspect_of(layer[0]) for layer in layers]
    heights = lines * (inches * sum(aspects) + 0.7), 3.1
    figure = titled_figure((max(inches * columns, 12), sum(heights) + 0.4), title)
    pictures, curves = figure.subfigures(2, height_ratios=heights, squeeze=False)[:, 0]
    grid = pictures.add_gridspec(lines * len(layers), columns, height_ratios=aspects * lines)
    for index, label in enumerate(labels):
        line, column = divmod(index, columns)
        for depth, layer in enumerate(layers):
            cell = grid[line * len(layers) + depth, column]
            axes = pictures.add_subplot(cell, xticks=[], yticks=[])
            screen = to_screen(layer[index], low, high)
            axes.imshow(screen, interpolation="nearest" if depth else None)
            if depth == 0:
                is_best = best is not None and index == 1 + rows.index(best)
                axes.set_title(label, fontsize=9, color=MARK_COLOUR if is_best else "black")

    _draw_curves(curves, result, best)
    return figure


def _draw_curves(figure: SubFigure, result: Sweep, best: SweepRow | None) -> None:
    rows = result.rows
    variance, psnr, ssim, size = figure.subplots(1, 4, sharex=True)
    totals = np.cumsum(result.variance_ratios)
    variance.plot(np.arange(1, len(totals) + 1), totals, color=DROPPED_COLOUR)
    against = "the input" if best is None else "the reference"
    _curve(variance, rows, "variance_kept", "variance kept", best)
    _curve(psnr, rows, "psnr", f"PSNR against {against}, dB", best)
    _curve(ssim, rows, "ssim", f"SSIM against {against}", best)
    _curve(size, rows, "bytes", "size of the .ipca file", best)
    variance.yaxis.set_major_formatter(PercentFormatter(1, decimals=None))
    size.yaxis.set_major_formatter(EngFormatter("B"))
    size.set_ylim(bottom=0)
    if result.input_psnr is not None and math.isfinite(result.input_psnr):
        psnr.axhline(result.input_psnr, color=DROPPED_COLOUR, linestyle="--", label="noisy input")
        psnr.plot([], [], "o", color=MARK_COLOUR, label="best k")
        psnr.legend(loc="best", fontsize=9)


def _label(row: SweepRow) -> str:
    return f"k = {row.k}\n{row.bytes:,} bytes, ratio {row.ratio:.1f}\n{_decibels(row.psnr)}"


def _decibels(psnr: float) -> str:
    return f"{psnr:.2f} dB" if math.isfinite(psnr) else "exact"


def _curve(
    axes: Axes, rows: tuple[SweepRow, ...], name: str, title: str, best: SweepRow | None
) -> None:
    values = np.array([getattr(row, name) for row in rows], float)
    values[~np.isfinite(values)] = np.nan  # an exact match has no place on the scale
    style = "o" if name == "variance_kept" else "o-"
    axes.semilogx([row.k for row in rows], values, style, color=KEPT_COLOUR)
    if best is not None:
        axes.plot(best.k, values[rows.index(best)], "o", color=MARK_COLOUR)
    axes.set_title(title, fontsize=10)
    axes.set_xlabel("k")
    counts = [row.k for row in rows][:: math.ceil(len(rows) / MAX_TICKS)]
    axes.set_xticks(counts, list(map(str, counts)))
    axes.set_xticks([], minor=True)
    axes.grid(alpha=0.25)
