"""Figures. Each function returns a matplotlib `Figure`, and none needs a display."""

from imgpca.plot.before_after import before_after
from imgpca.plot.components import ladder, loadings
from imgpca.plot.scatter import scores
from imgpca.plot.scree import scree, variance_ratios
from imgpca.plot.sweep_figure import sweep
from imgpca.plot.trials import validation

__all__ = [
    "before_after",
    "ladder",
    "loadings",
    "scores",
    "scree",
    "sweep",
    "validation",
    "variance_ratios",
]
