"""What denoising does to one part of an image: at several strengths, and to added features."""

import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from imgpca.arrays import Floats
from imgpca.jobs.strengths import StrengthRow, StrengthSweep
from imgpca.jobs.validate import SNRS, Validation, shown_of
from imgpca.plot.display import (
    DROPPED_COLOUR,
    aspect_of,
    most_changed_crop,
    titled_figure,
    to_screen,
    value_range,
    view,
)

CROP_SIDE = 160
PANEL_INCHES = 3.2
COLUMNS = 5
TRUE_SHARE = 0.9  # of a feature's flux


def strengths(result: StrengthSweep, title: str) -> Figure:
    """The crop in which most was removed, at each strength; and under each, what was removed."""
    noisy, *results = result._shown
    crop = slice(1), *most_changed_crop(noisy, results[-1], CROP_SIDE)
    pictures = [view(stack, crop)[0] for stack in result._shown]
    limits = value_range(noisy.pixels.dtype, pictures[0])
    removed = [pictures[0] - picture for picture in pictures]
    reach = 3 * float(np.sqrt(np.mean(np.nan_to_num(removed[-1]) ** 2))) or 1
    labels = [f"input\nsigma {result.sigma:.3g}", *map(_strength_label, result.rows)]

    lines = math.ceil(len(pictures) / COLUMNS)
    columns = math.ceil(len(pictures) / lines)
    height = lines * (2 * PANEL_INCHES * aspect_of(pictures[0]) + 1)
    figure = titled_figure((PANEL_INCHES * max(columns, 3), height + 0.5), title)
    grid = figure.add_gridspec(2 * lines, columns)
    for number, label in enumerate(labels):
        line, column = divmod(number, columns)
        _show(figure.add_subplot(grid[2 * line, column]), pictures[number], limits, label)
        if number:
            caption = f"removed, RMS {result.rows[number - 1].removed_rms:.3g}"
            below = figure.add_subplot(grid[2 * line + 1, column])
            _show(below, removed[number], (-reach, reach), caption)
    return figure


def _strength_label(row: StrengthRow) -> str:
    return f"strength {row.strength:g}\n" + ("" if row.psnr is None else f"{row.psnr:.2f} dB")


def validation(result: Validation, *, title: str = "") -> Figure:
    """Draw the share of the flux that is kept at each SNR, and the added spots before and after.

    Parameters
    ----------
    result : Validation
        From `imgpca.validate`.
    title : str
        Shown as plain text.

    Returns
    -------
    matplotlib.figure.Figure
    """
    figure = titled_figure((13, 4.8), title)
    curves, *panels = figure.subplots(1, 3, width_ratios=(1.25, 1, 1))
    _draw_kept(curves, result)
    _, height, width, _ = shown_of(result)[0].pixels.shape
    top, left = (max(side - CROP_SIDE, 0) // 2 for side in (height, width))
    crop = slice(1), slice(top, top + CROP_SIDE), slice(left, left + CROP_SIDE)
    before, after = (view(stack, crop)[0] for stack in shown_of(result))
    # The spots are faint, so anything bright may burn out.
    limits = value_range(np.dtype(float), before.clip(max=np.nanquantile(before, 0.98)))
    left_over = "unknown"
    if result.noise_left is not None:
        left_over = (
            f"{result.noise_left:.0%} in pixels, {result.aperture_noise_left:.0%} in apertures"
        )
    _show(panels[0], before, limits, f"with added spots\nsigma {result.sigma:.3g}")
    _show(panels[1], after, limits, f"denoised\nnoise left: {left_over}")
    return figure


def _draw_kept(axes: Axes, result: Validation) -> None:
    axes.axhline(TRUE_SHARE, color=DROPPED_COLOUR, linestyle="--", linewidth=1)
    for feature in dict.fromkeys(row.feature for row in result.rows):
        points = [(r.snr, r.kept, r.kept_error or 0) for r in result.rows if r.feature == feature]
        snrs, kept, errors = np.transpose(points)
        axes.errorbar(snrs, kept, errors, fmt="o-", capsize=3, label=f"{feature}s")
    axes.set(xscale="log", xlabel="SNR of the flux in the input", ylabel="flux that is kept")
    axes.set_xticks(SNRS, list(map(str, SNRS)))
    axes.set_xticks([], minor=True)
    axes.set_ylim(min(axes.get_ylim()[0], 0), max(axes.get_ylim()[1], 1.1))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(alpha=0.25)
    axes.legend(loc="lower right")


def _show(axes: Axes, picture: Floats, limits: tuple[float, float], label: str) -> None:
    axes.imshow(to_screen(picture, *limits), interpolation="nearest")
    axes.set(xticks=[], yticks=[])
    axes.set_title(label, fontsize=10)
