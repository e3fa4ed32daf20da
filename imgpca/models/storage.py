"""The model file: an uncompressed `.npz` of plain arrays. `docs/pca.md` lists them."""

import hashlib
import math
import zipfile
from typing import BinaryIO

import numpy as np

from imgpca.arrays import Array
from imgpca.errors import FormatError

VERSION = 1
VERSION_KEY = "imgpca_model"

# Each array's type and number of dimensions, in the order in which the id takes them.
FIELDS = {
    VERSION_KEY: ("<i8", 0),
    "mode": ("<U8", 0),
    "sample_shape": ("<i8", 1),
    "n_samples": ("<i8", 0),
    "n_varying": ("<i8", 0),
    "total_variance": ("<f8", 0),
    "sigma": ("<f8", 0),
    "mean": ("<f8", 1),
    "variances": ("<f8", 1),
    "components": ("<f8", 2),
}


def damaged(cause: str) -> FormatError:
    return FormatError(f"the model file is damaged ({cause}); copy it again, or fit it again")


def as_stored(**values: object) -> dict[str, Array]:
    values[VERSION_KEY] = VERSION
    return {name: np.asarray(values[name], dtype, "C") for name, (dtype, _) in FIELDS.items()}


def content_id(arrays: dict[str, Array]) -> str:
    digest = hashlib.sha256()
    for array in arrays.values():
        digest.update(array.reshape(-1).view(np.uint8).data)
    return digest.hexdigest()[:16]


def write_arrays(file: BinaryIO, arrays: dict[str, Array]) -> None:
    np.savez(file, allow_pickle=False, **arrays)


def read_arrays(file: BinaryIO) -> dict[str, Array]:
    """The arrays, of the right types. They take no more memory than the file's size allows."""
    foreign = FormatError("the file is not an imgpca model; make one with imgpca fit")
    if file.read(2) != b"PK":
        raise foreign
    try:
        with zipfile.ZipFile(file) as archive:
            if f"{VERSION_KEY}.npy" not in archive.namelist():
                raise foreign
            version = int(_read_array(archive, VERSION_KEY))
            if version > VERSION:
                raise FormatError(
                    f"the model file has version {version}, but this imgpca reads up to "
                    f"{VERSION}; upgrade imgpca"
                )
            if version < 1:
                raise damaged(f"there is no version {version}")
            return {name: _read_array(archive, name) for name in FIELDS}
    except (FormatError, MemoryError):
        raise
    except Exception as error:  # zipfile and numpy meet damage with errors of many types
        raise damaged(" ".join(str(error).split())[:100] or "it is cut short") from error


def _read_array(archive: zipfile.ZipFile, name: str) -> Array:
    """Unlike `np.load`, this neither inflates data nor allocates what a header only claims."""
    entry = archive.getinfo(f"{name}.npy")
    if entry.compress_type != zipfile.ZIP_STORED:
        raise FormatError("the model file was compressed; save its arrays with numpy.savez")
    with archive.open(entry) as member:
        if np.lib.format.read_magic(member) != (1, 0):
            raise damaged(f"{name} has an unknown header")
        shape, fortran_order, dtype = np.lib.format.read_array_header_1_0(member)
        if (dtype.str, len(shape)) != FIELDS[name] or min(shape, default=0) < 0:
            raise damaged(f"{name} has the wrong type")
        data = member.read()  # reading to the end verifies the checksum
    if len(data) != math.prod(shape) * dtype.itemsize:
        raise damaged(f"{name} has the wrong size")
    return np.frombuffer(data, dtype).reshape(shape, order="F" if fortran_order else "C")
