"""Camera raw files, which LibRaw decodes. All are carried as a DNG's tags, and written as DNG."""

from imgpca.io.formats.raw.developing import DEVELOPED, developed
from imgpca.io.formats.raw.reader import count_pixels, open_sections
from imgpca.io.formats.raw.writer import CAPABILITIES, obstacle, write

__all__ = [
    "CAPABILITIES",
    "DEVELOPED",
    "count_pixels",
    "developed",
    "obstacle",
    "open_sections",
    "write",
]
