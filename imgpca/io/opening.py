"""Open a file in any format, as lazy images."""

import gzip
import math
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from imgpca import limits
from imgpca.arrays import Array, concatenate
from imgpca.errors import ImgpcaError, InputError
from imgpca.image.picture import Metadata, Picture
from imgpca.io.history import with_history_from_xmp
from imgpca.io.registry import find_beside, format_of_content, is_folder_of_files
from imgpca.io.sidecars import with_sidecars
from imgpca.locations import Location, reading

READ_FAILURE = "the file cannot be read", "replace it or save it again"
INFLATED_BYTES = 2**24


class Request(NamedTuple):
    """What a format's reader is told. `model` is for an `.ipca` file that needs one."""

    max_pixels: int = limits.MAX_PIXELS
    model: Any = None
    dataset: str | None = None
    sidecars: Collection[str] = ()  # the patterns of those that the file has


class LazyImage:
    """An image in a file, which is read only where it is sliced. `imgpca.open` makes one.

    It is indexed as a numpy array is, works wherever an image does, and can be pickled. It keeps
    no file open, so the file must stay as it is; once that is replaced, reading raises
    `InputError`.

    Attributes
    ----------
    axes : str or None
        Such as "TZCYX"; None where the file does not say.
    shape, ndim, dtype
        As of an array.
    spacing, units : dict
        For each axis that the file calibrates, the distance between neighbours and its unit.
    alpha, nodata, colour, metadata
        As in `Picture`.
    """

    axes: str | None
    shape: tuple[int, ...]
    ndim: int
    dtype: np.dtype[Any]
    spacing: dict[str, float]
    units: dict[str, str]
    alpha: bool | None
    nodata: float | None
    colour: bool
    metadata: Metadata

    def __init__(
        self, picture: Picture, location: Location, section: int, request: Request, sections: int
    ) -> None:
        self._array = picture.pixels
        self._location = location
        self._section = section
        self._request = request
        self.shape = picture.shape
        self.ndim = len(picture.shape)
        self.dtype = picture.dtype
        self.axes = picture.axes
        self.alpha = picture.alpha
        self.nodata = picture.nodata
        self.colour = picture.colour
        self.metadata = picture.metadata
        self.spacing = {axis: step for axis, step, _ in picture.metadata.spacing}
        self.units = {axis: unit for axis, _, unit in picture.metadata.spacing}
        self.masked = getattr(self._array, "masked", False)
        # Whether another machine does better to read regions itself than to be sent them.
        self.is_shared = isinstance(location, Path) and not isinstance(self._array, np.ndarray)
        self._version = file_version(location)
        self._is_only_section = sections == 1

    def __repr__(self) -> str:
        return f"<LazyImage {self.axes or 'of shape'} {self.shape} {self.dtype}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopen, (self._location, self._section, self._request)

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.asarray(self[...], dtype)

    def __getitem__(self, index: Any) -> Any:
        if _is_box(index, self.shape):
            return self._read(index)
        wanted, within = _as_outer_index(index, self.shape)
        shape = tuple(map(len, wanted))
        limits.check_pixels(count_pixels(shape, self.axes), self._request.max_pixels)
        block = self._gather(wanted) if all(shape) else np.empty(shape, self.dtype)
        return block[within]

    def _read(self, box: tuple[slice, ...]) -> Array:
        if self.is_shared:
            require_unchanged(self._location, self._version)
        with explained(*READ_FAILURE):
            block = np.asanyarray(self._array[box])
        return block.copy() if isinstance(self._array, np.ndarray) else block

    def _gather(self, wanted: list[Array]) -> Array:
        """The values at every combination of the rising indices, read a bounded box at a time."""
        box = tuple(slice(int(places[0]), int(places[-1]) + 1) for places in wanted)
        size = math.prod(run.stop - run.start for run in box)
        if size == math.prod(map(len, wanted)):
            return self._read(box)
        # The images of a set lie apart, and those between the wanted ones need no decoding.
        skips_images = (self.axes or "").startswith("N") and (np.diff(wanted[0]) > 1).any()
        is_costly = skips_images and getattr(self._array, "reads_regions", False)
        if size <= limits.CHUNK_VALUES and not is_costly:
            return self._read(box)[np.ix_(*(places - places[0] for places in wanted))]
        axis = next(axis for axis, places in enumerate(wanted) if len(places) > 1)
        halves = [
            self._gather([*wanted[:axis], half, *wanted[axis + 1 :]])
            for half in np.array_split(wanted[axis], 2)
        ]
        return concatenate(halves, axis)


def file_version(location: Location) -> tuple[int, int] | None:
    # The time of a series' folder changes with any output that is put there.
    if not isinstance(location, Path) or is_folder_of_files(location):
        return None
    status = location.stat()
    return status.st_size, status.st_mtime_ns


def require_unchanged(location: Location, version: tuple[int, int] | None) -> None:
    """The old header would give wrong pixels."""
    if file_version(location) != version:
        raise InputError("the file has changed since it was opened; open it again")


def _is_box(index: Any, shape: tuple[int, ...]) -> bool:
    """Whether the index is a plain, non-empty slice of each axis, which a reader takes as it is."""
    if not isinstance(index, tuple) or len(index) != len(shape):
        return False
    return all(
        isinstance(run, slice)
        and (run.start, run.stop, run.step) == (*run.indices(length)[:2], None)
        and run.start < run.stop
        for run, length in zip(index, shape, strict=True)
    )


def _as_outer_index(index: Any, shape: tuple[int, ...]) -> tuple[list[Array], tuple[Any, ...]]:
    """Split a numpy index into the places that it touches on each axis, and an index into those.

    >>> _as_outer_index(np.s_[::-2, ...], (5, 2))
    ([array([0, 2, 4]), array([0, 1])], (slice(None, None, -1), Ellipsis))
    """
    items = _index_items(index, shape)
    unnamed_axes = len(shape) - sum(item is not None and item is not ... for item in items)
    touched: list[Array] = []
    within: list[Any] = []
    for item in items:
        axis = len(touched)
        if item is None:
            within.append(None)
        elif item is ...:
            touched += map(np.arange, shape[axis : axis + unnamed_axes])
            within.append(...)
        else:
            places = _places(item, shape[axis])
            touched.append(np.unique(places))
            if isinstance(item, slice):
                within.append(slice(None, None, -1 if (item.step or 1) < 0 else 1))
            else:
                within.append(np.searchsorted(touched[axis], places))
    touched += map(np.arange, shape[len(touched) :])
    return touched, tuple(within)


def _places(item: Any, length: int) -> Array:
    """`np.arange(length)[item]`, in a time that does not grow with the length."""
    if isinstance(item, slice):
        return np.arange(*item.indices(length))
    places = np.asarray(item)
    if places.size:
        np.broadcast_to(0, length)[places]  # for numpy's errors
    return places.astype(np.intp) % length


def _index_items(index: Any, shape: tuple[int, ...]) -> list[Any]:
    """The items of a valid index, with each boolean mask as one array of places for each axis."""
    items: list[Any] = []
    for item in index if isinstance(index, tuple) else (index,):
        is_basic = item is None or item is ... or isinstance(item, slice)
        if not is_basic and np.asarray(item).dtype == bool:
            items += np.nonzero(item)
        else:
            items.append(item)
    # numpy raises its usual errors for an array of this shape, which takes no memory.
    without_arrays = tuple(slice(0) if np.ndim(item) else item for item in items)
    np.broadcast_to(0, shape)[without_arrays]
    return items


def open_images(location: Location, request: Request) -> list[LazyImage]:
    """Each section of a file, in its own axes."""
    format = format_of_content(location)
    module = format.load()
    location = location.absolute() if isinstance(location, Path) else location
    with explained(*READ_FAILURE):
        content = _inflated(location, request.max_pixels) if format.gzipped else location
        sidecars = find_beside(location, format.sidecars) if isinstance(location, Path) else {}
        opened = module.open_sections(content, request._replace(sidecars=sidecars))
        pictures = with_sidecars(list(map(_completed, opened)), sidecars)
    return [
        LazyImage(picture, location, section, request, len(pictures))
        for section, picture in enumerate(pictures)
    ]


def _completed(picture: Picture) -> Picture:
    """With the metadata that is found in the same way for every format."""
    metadata = with_history_from_xmp(picture.metadata)
    return replace(picture, metadata=replace(metadata, size=math.prod(picture.shape)))


def _inflated(location: Location, max_pixels: int) -> bytes:
    """A gzip stream cannot be read in regions."""
    blocks = []
    with reading(location) as file, gzip.open(file) as stream:
        for block in iter(partial(stream.read, INFLATED_BYTES), b""):
            blocks.append(block)
            limits.check_pixels((len(blocks) - 1) * INFLATED_BYTES // 4, max_pixels)
    return b"".join(blocks)


def picture_of(image: LazyImage, stays_lazy: bool = True) -> Picture:
    """Unless it `stays_lazy`, it takes over the pixels of a file that has been decoded whole."""
    is_decoded = isinstance(image._array, np.ndarray)
    pixels: Any = image._array if is_decoded and not stays_lazy else image
    return Picture(pixels, image.axes, image.alpha, image.nodata, image.colour, image.metadata)


def location_of(image: LazyImage) -> Location:
    return image._location


def is_whole_file(image: LazyImage) -> bool:
    """Whether its file has no other section, and is still as it was opened."""
    try:
        return image._is_only_section and file_version(image._location) == image._version
    except OSError:  # a file that was decoded at once may be gone
        return False


def _reopen(location: Location, section: int, request: Request) -> LazyImage:
    return open_images(location, request)[section]


def has_at_most(pixels: int, paths: Iterable[Path]) -> bool:
    """Whether files have so few pixels in all, by their headers. False if one does not tell."""
    try:
        for path in paths:
            format = format_of_content(path)
            if format.gzipped:
                return False
            module = format.load()
            if hasattr(module, "count_pixels"):
                pixels -= module.count_pixels(path)
            else:
                sections = module.open_sections(path, Request())
                pixels -= sum(count_pixels(section.shape, section.axes) for section in sections)
            if pixels < 0:
                return False
    except Exception:  # reading it will say what is wrong
        return False
    return True


def count_pixels(shape: tuple[int, ...], axes: str | None) -> int:
    """The count for the limit. Without axes, the last of three or more is taken for channels."""
    if axes:
        channels = shape[axes.index("C")] if "C" in axes else 1
    else:
        channels = shape[-1] if len(shape) > 2 else 1
    channels = max(channels, 1)
    return limits.count_pixels((math.prod(shape) // channels, 1, 1, channels))


@contextmanager
def explained(failure: str, remedy: str) -> Iterator[None]:
    """Libraries meet a damaged file with errors of every type; this gives each one line."""
    try:
        yield
    except (ImgpcaError, MemoryError):
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.errno:
            raise
        cause = " ".join(str(error).split()) or type(error).__name__
        raise InputError(f"{failure} ({cause}); {remedy}") from error
