"""TIFF through tifffile, read and written a region at a time."""

from imgpca.io.formats.tiff.metadata import detach_copy
from imgpca.io.formats.tiff.reader import open_sections
from imgpca.io.formats.tiff.writer import CAPABILITIES, write

__all__ = ["CAPABILITIES", "detach_copy", "open_sections", "write"]
