"""The attributes of an array in HDF5, netCDF and Zarr, as CF, xarray and others name them."""

import base64
import math
import posixpath
import struct
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from imgpca.image.gaps import Gaps

FILL_VALUE = "_FillValue"
# Ours, CF's two, and those of NASA's and others' older products.
FILLS = ("nodata", FILL_VALUE, "missing_value", "MissingValue", "FillValue", "fill_value")
FLAGS = ("flag_values", "flag_masks")
UNSIGNED = "_Unsigned"  # since classic netCDF has only signed integers
RANGES = ("valid_range", "valid_min", "valid_max")
LINKS = ("coordinates", "grid_mapping", "bounds")  # which name other arrays
# What netCDF stores for a masked value, in a variable without a _FillValue.
NETCDF_FILLS = {
    "int8": -127,
    "uint8": 255,
    "int16": -32767,
    "uint16": 65535,
    "int32": -2147483647,
    "uint32": 4294967295,
    "int64": -9223372036854775806,
    "uint64": 18446744073709551614,
    "float32": 9.969209968386869e36,
    "float64": 9.969209968386869e36,
}


class Declared(NamedTuple):
    """`fills` are all the values that mean a gap, and `labels` says that the others are codes."""

    fills: tuple[float, ...]
    lowest: float
    highest: float
    labels: bool

    @property
    def nodata(self) -> float | None:
        return self.fills[0] if self.fills else None

    @property
    def gaps(self) -> Gaps | None:
        """The missing values other than `nodata`."""
        gaps = Gaps(self.fills[1:], self.lowest, self.highest)
        return None if gaps == Gaps() else gaps


def meant_type(attributes: Mapping[str, Any], stored: np.dtype[Any]) -> np.dtype[Any]:
    """The type as which the stored bits are to be read."""
    flag = np.ravel(attributes.get(UNSIGNED, "")).astype(str)[0].lower()
    kind = {"true": "u", "false": "i"}.get(flag)
    return np.dtype(f"{kind}{stored.itemsize}") if kind and stored.kind in "iu" else stored


def _as_meant(attributes: Mapping[str, Any], stored: np.dtype[Any], value: Any) -> list[float]:
    """The numbers in an attribute, which may be of the stored type or of the meant one."""
    meant = meant_type(attributes, stored)
    numbers = _numbers(value)
    if meant.kind == stored.kind:
        return numbers
    return [
        float(np.array(number, stored).astype(meant)) if _is_value_of(stored, number) else number
        for number in numbers
    ]


def retype(attributes: Any, old: np.dtype[Any], new: np.dtype[Any]) -> None:
    """Change the attributes that CF wants in the array's own type, for an array of a `new` one."""
    for name in (*FILLS, *RANGES):
        numbers = _as_meant(attributes, old, attributes.get(name))
        fits = all(new.kind == "f" or _is_value_of(new, number) for number in numbers)
        if numbers and fits and not _is_in_other_units(attributes, name, old):
            attributes[name] = np.array(numbers, new).reshape(np.shape(attributes[name]))
    attributes.pop(UNSIGNED, None)


def declared(attributes: Mapping[str, Any], dtype: np.dtype[Any], implied: Any = None) -> Declared:
    """What an array's attributes say of its gaps and its class codes.

    `implied` is the value that marks a gap in this file if there is no _FillValue.
    """
    meant = meant_type(attributes, dtype)
    values = [attributes.get(name) for name in FILLS]
    if FILL_VALUE not in attributes:
        values.append(implied)
    stated = [number for value in values for number in _as_meant(attributes, dtype, value)]
    fills = [number for number in dict.fromkeys(stated) if _is_value_of(meant, number)]
    if not fills and dtype.kind == "f":  # NaN is a gap anyway, so it takes no number's place
        fills = [number for number in stated if not math.isfinite(number)][:1]
    labels = any(name in attributes for name in FLAGS)
    return Declared(tuple(fills), *_valid_range(attributes, dtype), labels)


def chosen_fill(fill: Any, dtype: np.dtype[Any]) -> float | None:
    """What an array has where nothing was written, if that marks a gap.

    0 and NaN are the libraries' defaults, and in bytes it is as often the white of a background.
    """
    is_chosen = fill is not None and dtype.itemsize > 1 and np.isfinite(fill) and fill != 0
    return float(fill) if is_chosen else None


def xarray_fill(fill: Any) -> Any:
    """A _FillValue as xarray has it in Zarr 3."""
    if isinstance(fill, float | np.floating):
        return base64.b64encode(struct.pack("<d", fill)).decode()
    return int(fill)


def _numbers(value: Any) -> list[float]:
    """The numbers in an attribute: one, a list, or text. Anything else is ignored."""
    numbers: list[float] = []
    for item in np.ravel(np.array(value, object)).tolist():
        with suppress(TypeError, ValueError, struct.error):
            if isinstance(item, str) and item.endswith("="):
                numbers += struct.unpack("<d", base64.b64decode(item))
            else:
                numbers.append(float(item))
    return numbers


def _is_value_of(dtype: np.dtype[Any], number: float) -> bool:
    if dtype.kind not in "iu":
        return math.isfinite(number)
    ends = np.iinfo(dtype)
    return number.is_integer() and float(ends.min) <= number <= float(ends.max)


def _is_in_other_units(attributes: Mapping[str, Any], name: str, dtype: np.dtype[Any]) -> bool:
    """CF states a range in the stored type. One in floats on packed integers is unpacked."""
    is_packed = dtype.kind != "f" and ("scale_factor" in attributes or "add_offset" in attributes)
    return is_packed and name in RANGES and np.array(attributes.get(name)).dtype.kind == "f"


def _valid_range(attributes: Mapping[str, Any], dtype: np.dtype[Any]) -> tuple[float, float]:
    def ends(name: str) -> list[float]:
        if _is_in_other_units(attributes, name, dtype):
            return []
        return _as_meant(attributes, dtype, attributes.get(name))

    both = ends("valid_range")
    if len(both) == 2:
        lowest, highest = both
    else:
        lowest = min(ends("valid_min"), default=-math.inf)
        highest = max(ends("valid_max"), default=math.inf)
    return (lowest, highest) if lowest < highest else (-math.inf, math.inf)


def linked_arrays(path: str, attributes: Mapping[str, Any]) -> set[str]:
    """The paths of the arrays that an array names as its coordinates or its projection."""
    folder = "/" + posixpath.dirname(path)
    paths = set()
    for key in LINKS:
        for text in np.ravel(attributes.get(key, ())).tolist():
            names = text.decode(errors="replace") if isinstance(text, bytes) else str(text)
            for name in names.replace(":", " ").split():
                paths.add(posixpath.normpath(posixpath.join(folder, name)).lstrip("/"))
    return paths
