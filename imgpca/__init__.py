"""Denoise and compress images with principal component analysis."""

import lazy_loader

__version__ = "2.0.0"

# The public names stand in __init__.pyi; each is imported when it is first used.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
# `from imgpca import *` must not hide Python's own `open`.
__all__ = [name for name in __all__ if name != "open"]
