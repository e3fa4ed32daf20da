"""Denoise and compress images with principal component analysis."""

import lazy_loader

__version__ = "1.0.0"

# The public names stand in __init__.pyi; each is imported when it is first used.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
