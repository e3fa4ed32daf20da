"""The variance along each component."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

KEPT, DROPPED, MARK = "tab:blue", "0.55", "tab:red"


def scree(variances: ArrayLike, k: float | None = None) -> Figure:
    """Plot the variances, largest first, on a log scale with `k` marked."""
    figure = Figure(figsize=(6, 4), layout="constrained")
    draw_scree(figure.add_subplot(), variances, k)
    return figure


def draw_scree(axes: Axes, variances: ArrayLike, k: float | None) -> None:
    values = np.asarray(variances, float)
    values = values[values > 1e-12 * values.max(initial=0)]
    axes.set(xlabel="component", ylabel="variance", title="scree curve")
    if not values.size:
        axes.text(0.5, 0.5, "no variance", ha="center", transform=axes.transAxes)
        return
    numbers = np.arange(1, len(values) + 1)
    axes.semilogy(numbers, values, color=DROPPED)
    kept = slice(None if k is None else round(k))
    axes.semilogy(numbers[kept], values[kept], ".-", color=KEPT)
    if k is not None:
        axes.axvline(k, color=MARK, linestyle="--", label=f"k = {round(k, 1):g}")
        axes.legend(loc="upper right")
    if len(values) > 100:
        axes.set_xscale("log")
    axes.grid(alpha=0.25)
