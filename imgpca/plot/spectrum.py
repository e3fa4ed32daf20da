"""The share of the variance along each component, and in the top k together."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, PercentFormatter

from imgpca.models.analysis import Analysis
from imgpca.plot.scree import DROPPED, KEPT, MARK

SHARES = (0.9, 0.95, 0.99)


def variance_ratios(analysis: Analysis, *, title: str = "") -> Figure:
    """Plot each component's share of the variance with the noise edge, and the running total."""
    ratios, k = analysis.variance_ratios, analysis.k
    ratios = ratios[ratios > 1e-12 * ratios[0]]
    figure = Figure((11, 4.2), layout="constrained")
    figure.suptitle(title, parse_math=False)
    each, together = figure.subplots(1, 2, sharex=True)
    each.set(title="each component", xlabel="component", ylabel="share of the variance")
    together.set(title="the top k together", xlabel="k")
    numbers = np.arange(1, len(ratios) + 1)
    for axes, values in ((each, ratios), (together, np.cumsum(ratios))):
        axes.plot(numbers, values, "." * (len(ratios) <= 100) + "-", color=DROPPED)
        axes.plot(numbers[:k], values[:k], ".-", color=KEPT)
        axes.grid(alpha=0.25)
        if k:
            label = f"k = {k}, with {analysis.variance_kept:.2%} of the variance"
            axes.axvline(k, color=MARK, linestyle="--", label=label)
    if analysis.noise_edge:
        edge = analysis.noise_edge * ratios[0] / analysis.variances[0]
        label = f"noise edge, for sigma {analysis.sigma:.3g}"
        each.axhline(edge, color="tab:orange", linestyle=":", linewidth=2, label=label)
    each.set_yscale("log")
    each.yaxis.set_major_formatter(FuncFormatter(lambda share, _: f"{100 * share:g}%"))
    each.yaxis.set_minor_formatter(
        FuncFormatter(lambda share, _: f"{100 * share:.2g}%" * bool(ratios[0] < 10 * ratios[-1]))
    )
    each.legend(loc="best")
    if len(ratios) > 30:
        each.set_xscale("log")
        each.xaxis.set_major_formatter("{x:g}")
    else:
        each.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    together.yaxis.set_major_formatter(PercentFormatter(1))
    _mark_shares(together, np.cumsum(ratios).tolist())
    return figure


def _mark_shares(axes: Axes, totals: list[float]) -> None:
    for share, marker in zip(SHARES, "os^", strict=True):
        if totals[-1] >= share:
            k = int(np.searchsorted(totals, share)) + 1
            label = f"{share:.0%} takes k = {k}"
            axes.plot(k, totals[k - 1], marker, color="black", fillstyle="none", label=label)
    if marks := [line for line in axes.lines if "takes" in str(line.get_label())]:
        axes.legend(handles=marks, loc="best")
