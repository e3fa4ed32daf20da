"""The layout of a cloud-optimised GeoTIFF: all headers, and then the tiles from small to large."""

import io
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import tifffile

from imgpca.locations import scratch_file

# GDAL knows one by this text, which follows the first bytes of the file.
RULES = (
    b"LAYOUT=IFDS_BEFORE_DATA\nBLOCK_ORDER=ROW_MAJOR\nBLOCK_LEADER=SIZE_AS_UINT4\n"
    b"BLOCK_TRAILER=LAST_4_BYTES_REPEATED\nKNOWN_INCOMPATIBLE_EDITION=NO\n "
)
OPENING = b"GDAL_STRUCTURAL_METADATA_SIZE=%06d bytes\n%s\0" % (len(RULES), RULES)
OFFSETS, COUNTS = 324, 325


def is_cloud_optimised(tiff: Any) -> bool:
    tiff.filehandle.seek(0)
    return b"LAYOUT=IFDS_BEFORE_DATA" in tiff.filehandle.read(128) and tiff.pages.first.is_tiled


def write(file: BinaryIO, write_pages: Callable[..., object], size: int) -> None:
    """tifffile puts each header before its tiles. So it writes twice, the second time without."""
    name = getattr(file, "name", None)
    with scratch_file(
        Path(name).parent if isinstance(name, str | os.PathLike) else None, size
    ) as plain:
        write_pages(plain)
        write_pages(file, OPENING)
        plain.seek(0), file.seek(0)
        with tifffile.TiffFile(plain, name="") as coded, tifffile.TiffFile(file) as hollow:
            pairs: Any = zip(coded.pages, hollow.pages, strict=True)
            pages = [(old.dataoffsets, old.databytecounts, new.tags) for old, new in pairs]
        for offsets, counts, tags in reversed(pages):
            file.seek(0, io.SEEK_END)
            places = []
            for offset, count in zip(offsets, counts, strict=True):
                plain.seek(offset)
                tile = plain.read(count)
                places.append(file.tell() + 4)
                file.writelines([count.to_bytes(4, "little"), tile, tile[-4:]])
            for tag, values in ((tags[OFFSETS], places), (tags[COUNTS], counts)):
                file.seek(tag.valueoffset)
                file.write(np.array(values, f"<u{tag.valuebytecount // tag.count}").tobytes())
