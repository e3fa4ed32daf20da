"""`Archive`: the images of an `.ipca` file, for a loader that reads them in any order."""

import operator
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import replace
from itertools import accumulate
from typing import TYPE_CHECKING, Any, SupportsIndex

from imgpca.arrays import Array
from imgpca.codec.format.decoder import Packed, open_packed
from imgpca.image.picture import Metadata
from imgpca.image.source import Source
from imgpca.io.opening import file_version, require_unchanged
from imgpca.limits import MAX_PIXELS
from imgpca.locations import FileLike, as_location
from imgpca.options import DecompressOptions
from imgpca.runtime.caching import cached_property
from imgpca.runtime.threads import thread_budget

if TYPE_CHECKING:
    from imgpca.models.model import Model


class Archive:
    """The images of an `.ipca` file, by number or by name. They may differ in size and type.

    An image is one of the files that went in, or else one step along an array's first axis if that
    is N, or else a whole array. Only its own part of the file is read and checked.

    An archive keeps no file open and is pickled as its path, so it works in threads, and in forked
    and spawned workers. Once the file is replaced, reading raises `InputError`.

    Parameters
    ----------
    path : path, bytes or buffer
        The file.
    model : Model, optional
        The one that the file was compressed with, if any.
    max_pixels : int
        The most pixels of one image.
    workers : int, optional
        The threads that may decode one large image. A loader's workers fill the cores themselves.

    Attributes
    ----------
    names : tuple of str
        Of each image, its path in the folder that was compressed; empty for an array.

    Examples
    --------
    >>> import numpy as np
    >>> import imgpca
    >>> images = [np.zeros((20, 30), np.uint8), np.ones((40, 10), np.uint8)]
    >>> archive = imgpca.Archive(imgpca.compress(images).data)
    >>> len(archive), archive[1].shape
    (2, (40, 10))
    """

    names: tuple[str, ...]

    def __init__(
        self,
        path: bytes | FileLike,
        *,
        model: "Model | None" = None,
        max_pixels: int = MAX_PIXELS,
        workers: int | None = 1,
    ) -> None:
        DecompressOptions.of(locals())  # which checks them
        location = as_location(path)
        self._location = location if isinstance(location, bytes) else location.absolute()
        self._keywords = {"model": model, "max_pixels": max_pixels, "workers": workers}
        self._max_pixels = max_pixels
        self._workers = workers
        self._version = file_version(self._location)
        self._sections = open_packed(self._location, model)
        names = [_image_names(section) for section in self._sections]
        self._starts = [0, *accumulate(map(len, names))]
        self.names = tuple(name for own in names for name in own)

    def __repr__(self) -> str:
        return f"<Archive of {len(self)} images>"

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopen, (self._location, self._keywords, self._version)

    def __len__(self) -> int:
        return len(self.names)

    def __iter__(self) -> Iterator[Array]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, key: SupportsIndex | str) -> Array:
        number = self._numbers[key] if isinstance(key, str) else operator.index(key)
        if not -len(self) <= number < len(self):
            raise IndexError(f"the archive has no image {number}; its {len(self)} count from 0")
        number %= len(self)
        section = bisect_right(self._starts, number) - 1
        image = _image(self._sections[section], number - self._starts[section], self._max_pixels)
        require_unchanged(self._location, self._version)
        with thread_budget(self._workers):
            return image.to_array()

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return {name: number for number, name in enumerate(self.names) if name}


def _image_names(section: Packed) -> list[str]:
    if section.is_archive:
        return section.names
    return [""] * (section.spec.shape[0] if section.spec.axes[0] == "N" else 1)


def _image(section: Packed, number: int, max_pixels: int) -> Source:
    spec = section.spec
    if section.is_archive:
        spec = section.listed[number].spec
    elif spec.axes[0] == "N":
        spec = replace(spec, axes=spec.axes[1:], shape=spec.shape[1:])
    first_frame = section.starts[number] if section.is_archive else number * spec.nyxc[0]
    section.require_small_parts(max_pixels)
    return Source(section, section.spec, Metadata(), max_pixels).frames(
        first_frame, spec, Metadata()
    )


def _reopen(location: Any, keywords: dict[str, Any], version: tuple[int, int] | None) -> Archive:
    require_unchanged(location, version)
    return Archive(location, **keywords)
