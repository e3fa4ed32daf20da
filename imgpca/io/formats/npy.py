"""NumPy's own format, read and written a region at a time. No pickle is loaded."""

import io
import math
from collections.abc import Sequence
from typing import Any, BinaryIO

import numpy as np
from numpy.lib import format as npy

from imgpca.errors import InputError
from imgpca.image.picture import Metadata, Picture
from imgpca.image.source import DiskArray, Source
from imgpca.io.capabilities import Capabilities
from imgpca.io.datasets import write_values
from imgpca.io.opening import Request
from imgpca.locations import Location, reading
from imgpca.notes import Note

CAPABILITIES = Capabilities(None, is_viewed=False, holds_complex=True)


def open_sections(location: Location, request: Request) -> list[Picture]:
    with reading(location) as file:
        is_first_version = npy.read_magic(file) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
        shape, is_fortran, dtype = read_header(file)
        offset = file.tell()
        size = file.seek(0, io.SEEK_END)
    if dtype.kind not in "biufc":
        cause = "Python objects, which only pickle loads" if dtype.hasobject else f"{dtype} values"
        raise InputError(f"the file holds {cause}; save an array of integers or floats")
    end = offset + math.prod(shape) * dtype.itemsize
    if end > size:
        raise EOFError("it is truncated")
    array: Any = DiskArray(location, shape, dtype, offset, "F" if is_fortran else "C")
    array = array if end > offset else np.empty(shape, dtype)
    return [Picture(array, metadata=Metadata(format="NPY"))]


def write(file: BinaryIO, sources: Sequence[Source]) -> list[Note]:
    (source,) = sources
    shape = source.spec.shape
    dtype = source.spec.dtype
    header = {"descr": npy.dtype_to_descr(dtype), "fortran_order": False, "shape": shape}
    npy.write_array_header_1_0(file, header)
    write_values(file, source, dtype)
    return []
