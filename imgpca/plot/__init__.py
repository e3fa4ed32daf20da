"""Figures. Each function returns a matplotlib `Figure`, and none needs a display."""

from imgpca.plot.before_after import before_after
from imgpca.plot.scree import scree

__all__ = ["before_after", "scree"]
