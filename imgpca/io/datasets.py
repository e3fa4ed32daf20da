"""What the formats of instruments share: choosing arrays, naming axes, and passing in slabs."""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import DTypeLike

from imgpca import limits
from imgpca.arrays import Array, to_dtype
from imgpca.errors import InputError
from imgpca.image.picture import Header, Metadata, Picture, Spacing
from imgpca.image.source import Source
from imgpca.image.spec import Box
from imgpca.io.units import unit_of
from imgpca.notes import Note, Option, Sentence

DATASET = "dataset"  # the part of a header that has the array's name in its file
OWN_TYPE = "own type"  # the part which says that the pixels' type was asked for
DOMINANCE = 10  # an array this many times the size of any other is the file's image
MAX_LISTED = 8
ROUNDING_SHARE = 0.1  # of the values' spread, which a file's scaling may change them by
UNSCALED = Note(
    "scaling-lost", "the values no longer fit the file's scaling, so they are written as floats"
)
AXIS_NAMES = {
    "X": "x lon longitude col column columns width",
    "Y": "y lat latitude row rows height",
    "Z": "z depth slice plane",
    "T": "t time",
    "C": "c channel channels band bands wavelength",
    "N": "n image frame frames",
}
LETTERS = {name: letter for letter, names in AXIS_NAMES.items() for name in names.split()}


class RegionArray:
    """A lazy array over a function that reads a box."""

    def __init__(self, shape: Sequence[int], dtype: DTypeLike, read: Callable[[Box], Any]) -> None:
        self.shape = tuple(map(int, shape))
        self._read = read
        self.dtype = np.dtype(dtype).newbyteorder("=")

    def __getitem__(self, box: Box) -> Array:
        return np.asarray(self._read(box), self.dtype)


def measurement(
    array: Any, axes: str | None, metadata: Metadata, nodata: float | None = None
) -> Picture:
    """A picture whose channels are bands."""
    return Picture(array, axes, alpha=False, nodata=nodata, colour=False, metadata=metadata)


def is_image_shape(shape: Sequence[int] | None, dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "biuf" and sum(length > 1 for length in shape or ()) > 1


def is_on_grid(shape: Sequence[int], image: Header) -> bool:
    """Whether an array has the image's height and width, as its mask or its errors have."""
    sides = [length for axis, length in zip(image.axes, image.shape, strict=False) if axis in "YX"]
    return Counter(sides or image.shape[-2:]) <= Counter(shape)


def choose(shapes: Mapping[str, Sequence[int]], wanted: str | None) -> list[str]:
    """The names of the arrays to work on, of those in a file that could be images."""
    largest_first = sorted(shapes, key=lambda name: -math.prod(shapes[name]))
    if not largest_first:
        raise InputError("the file holds no array of numbers with two or more axes; give an image")
    if wanted is None:
        sizes = [math.prod(shapes[name]) for name in largest_first[:2]]
        if len(sizes) == 1 or sizes[0] >= DOMINANCE * sizes[1]:
            return largest_first[:1]
        cause = f"{len(shapes)} images"
    else:
        pattern = wanted.strip("/")
        if pattern in shapes:
            return [pattern]
        matches = [name for name in shapes if fnmatchcase(name, pattern)]
        if matches:
            return matches
        cause = f"no image named {wanted!r}"
    listed = ", ".join(f"{name} {tuple(shapes[name])}" for name in largest_first[:MAX_LISTED])
    if len(shapes) > MAX_LISTED:
        listed += " and more"
    template = "the file holds {}; set {} to a name, with * for any text, from: {}"
    raise InputError(Sentence(template, cause, Option("dataset"), listed))


def parts_of(source: Source) -> dict[str, bytes]:
    """Of its header; none if it has no header."""
    header = source.metadata.header
    return header.parts if header else {}


def dataset_of(metadata: Metadata) -> str | None:
    name = metadata.header and metadata.header.parts.get(DATASET)
    return name.decode() if isinstance(name, bytes) else None


def carried(sizes: Mapping[str, int]) -> tuple[set[str], tuple[str, ...]]:
    """Which of a file's other data is small enough to be taken along, and words for the rest."""
    kept = set()
    too_large = []
    total = 0
    for name in sorted(sizes, key=sizes.__getitem__):
        total += sizes[name]
        if total <= limits.CARRIED_BYTES:
            kept.add(name)
        else:
            too_large.append(name)
    if not too_large:
        return kept, ()
    return kept, (f"other data beyond 1 GiB ({len(too_large)} item(s), such as {too_large[-1]})",)


def named_axes(names: Iterable[object], shape: Sequence[int]) -> str | None:
    """The axes for names such as "time" or "lat"; None if an axis longer than 1 stays unknown."""
    letters = [LETTERS.get(str(name).lower(), "") for name in names]
    if len(letters) != len(shape):
        return None
    for place, length in enumerate(shape):
        others = letters[:place] + letters[place + 1 :]
        if length == 1 and (not letters[place] or letters[place] in others):
            letters[place] = next((letter for letter in "NTZC" if letter not in others), "")
    axes = "".join(letters)
    are_all_named = len(set(axes)) == len(shape)
    return axes if are_all_named and "Y" in axes and "X" in axes else None


def calibrated(steps: Iterable[tuple[str, Any, str]], axes: str | None) -> tuple[Spacing, ...]:
    """The spacing of those axes that exist, and whose step is known."""
    spacing = []
    for axis, step, unit in steps:
        if axis in (axes or "") and 0 < abs(step or 0) < math.inf:
            spacing.append(Spacing(axis, abs(float(step)), unit))
    return tuple(spacing)


def steps_of(source: Source) -> dict[str, float]:
    """The spacing in metres and seconds, as far as its units are known."""
    steps = {}
    for axis, step, spelling in source.metadata.spacing:
        unit = unit_of(axis, spelling)
        if unit:
            steps[axis] = step * unit.size
    return steps


def arranged(source: Source, axes: str) -> Source:
    """The source in these axes. They must include all that it has with a length over 1."""
    shape = tuple(map(source.spec.length, axes))
    spec = replace(source.spec, axes=axes, shape=shape, sorted_frames=True)
    if (axes, shape) == (source.spec.axes, source.spec.shape):
        return source
    return source.with_(sorted_frames=True).frames(0, spec, source.metadata)


def slabs(shape: Sequence[int], units: Sequence[int] | None = None) -> Iterator[Box]:
    """Boxes of about a chunk's values that cover an array in C order, cut at multiples of units."""
    slab_shape = list(map(int, np.minimum(units or 1, shape)))
    for axis in reversed(range(len(shape))):
        growth = max(limits.CHUNK_VALUES // math.prod(slab_shape), 1)
        slab_shape[axis] = min(shape[axis], slab_shape[axis] * growth)
        if slab_shape[axis] < shape[axis]:
            break
    runs = (
        [slice(start, min(start + step, length)) for start in range(0, length, step)]
        for length, step in zip(shape, slab_shape, strict=True)
    )
    return itertools.product(*runs)


def write_values(file: BinaryIO, source: Source, dtype: np.dtype[Any]) -> None:
    """In C order, with nothing around them."""
    for box in slabs(source.spec.shape):
        slab = np.ascontiguousarray(source.array[box], dtype)
        file.write(slab.reshape(-1).view(np.uint8).data)


def require_bytes(size: int, needed: int) -> None:
    if needed > size:
        raise EOFError("it is truncated")


def to_stored(values: Array, scale: float, zero: float, dtype: np.dtype[Any]) -> Array | None:
    """Physical values as a file stores them, with 0 for NaN; None if that would spoil them."""
    exact: Array = (values.astype(float) - zero) / scale
    if dtype.kind == "f":
        return exact.astype(dtype)
    known = np.isfinite(exact)
    stored = to_dtype(np.where(known, exact, 0), dtype)
    if not known.any():
        return stored
    errors = np.abs(stored - exact)[known]
    exact = exact[known]
    is_too_coarse = np.sqrt(np.mean(errors**2)) > ROUNDING_SHARE * exact.std() + 0.01
    is_clipped = errors.max() > ROUNDING_SHARE * np.ptp(exact) + 0.5
    return None if is_too_coarse or is_clipped else stored
