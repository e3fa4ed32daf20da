"""Any array as a source of regions, or a sink for them. Lazy arrays are read only where asked."""

import math
import os
import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from imgpca import limits
from imgpca.arrays import Array, concatenate
from imgpca.errors import InputError
from imgpca.image.picture import Metadata, Picture
from imgpca.image.spec import Box, Region, Spec, resolve_axes
from imgpca.image.stack import Stack
from imgpca.locations import Location, scratch_file
from imgpca.option_checks import checked_axes
from imgpca.options import InputOptions
from imgpca.runtime.caching import cached_property


class Member(NamedTuple):
    """One of the images or files that a source is made of, whose frames follow the last one's.

    Only those of a set of files have names. `stated` is what it said of itself before any option
    overruled that, with pixels that take no memory. `file` is where it was read from.
    """

    name: str
    spec: Spec
    metadata: Metadata
    stated: Picture | None = None
    file: Location | None = None

    @property
    def frames(self) -> int:
        return self.spec.nyxc[0]


class Source:
    """`array` is anything that gives numpy arrays when it is sliced by a `Box`.

    `max_pixels` limits what is held of a lazy array. A small one is read once and kept, unless it
    says that it `reads_regions` as cheaply.
    """

    def __init__(
        self, array: Any, spec: Spec, metadata: Metadata, max_pixels: int | None = None
    ) -> None:
        self.array = array
        self.spec = spec
        self.metadata = metadata
        self.max_pixels = None if isinstance(array, np.ndarray) else max_pixels
        self.members: Sequence[Member] = [Member("", spec, metadata)]

    @classmethod
    def of(cls, picture: Picture, options: InputOptions) -> Self:
        """The picture as the options read it."""
        array = picture.pixels
        shape = tuple(array.shape)
        dtype = array.dtype
        is_complex = dtype.kind == "c"
        if dtype.kind not in "biufc" or dtype.itemsize > (16 if is_complex else 8):
            raise InputError(f"pixels of type {dtype} are not supported; pass integers or floats")
        if math.isnan(sum(shape)):
            raise InputError("the Dask array's shape is unknown; call compute_chunk_sizes() first")
        if not all(shape):
            raise InputError(f"an array of shape {shape} has no pixels; pass a non-empty image")
        axes = resolve_axes(shape, picture.axes and checked_axes(picture.axes), options)
        channels = shape[axes.index("C")] if "C" in axes else 1
        stated = picture.alpha if options.alpha is None else options.alpha
        is_unstated = channels == 4 and stated is None
        # With more than 8 bits, a fourth channel is more often measured, as near infrared is.
        alpha = dtype.itemsize == 1 if is_unstated else bool(stated)
        if alpha and channels < 2:
            raise InputError("one channel cannot hold both pixels and alpha; leave alpha unset")
        nodata = picture.nodata if options.nodata is None else float(options.nodata)
        if is_complex and (alpha or nodata is not None):
            raise InputError("complex values take no alpha and no nodata; mark gaps with NaN")
        colour = picture.colour and channels - alpha == 3 and not is_complex
        masked = getattr(array, "masked", False) or hasattr(getattr(array, "_meta", array), "mask")
        spec = Spec(
            axes,
            shape,
            dtype,
            alpha,
            nodata,
            colour,
            masked,
            may_be_alpha=is_unstated,
            gaps=picture.metadata.gaps,
        )
        return cls(array, spec, picture.metadata, options.max_pixels)

    @classmethod
    def holding(cls, stack: Stack, metadata: Metadata, like: Spec | None = None) -> Self:
        """The source for pixels in memory: as NYXC, or in the axes that it is `like`."""
        block = stack.to_block()
        axes = like.axes if like else "NYXC"
        lengths = dict(zip("NYXC", block.shape, strict=True))
        lengths |= {axis: like.length(axis) for axis in like.frame_axes} if like else {}
        shape = tuple(lengths[axis] for axis in axes)
        alpha = stack.alpha is not None
        masked = stack.mask is not None
        spec = Spec(axes, shape, block.dtype, alpha, stack.nodata, stack.colour, masked)
        return cls(spec.unfold(block), spec, metadata)

    @classmethod
    def blank(cls, spec: Spec, metadata: Metadata) -> Self:
        """Zeros that take no memory, for questions about a result that does not exist yet."""
        return cls(np.broadcast_to(np.zeros((), spec.dtype), spec.shape), spec, metadata)

    def with_(self, metadata: Metadata | None = None, **changes: Any) -> "Source":
        """The same array as one member, with other metadata or with changes to its spec."""
        spec = replace(self.spec, **changes)
        return Source(self.array, spec, metadata or self.metadata, self.max_pixels)

    def frames(self, start: int, spec: Spec, metadata: Metadata) -> "Source":
        """The frames from `start` on, as a lazy array of `spec`."""
        return Source(_SomeFrames(spec, self, start), spec, metadata, self.max_pixels)

    def with_members(self, members: Sequence[Member]) -> "Source":
        """What one member says of itself holds for the source too."""
        source = self.with_(members[0].metadata if len(members) == 1 else None)
        source.members = members
        return source

    def split(self, members: Sequence[Member]) -> Iterator["Source"]:
        """Each member's frames, with its metadata. They may be those of this source's origin."""
        if len(members) == 1:
            yield self.with_(members[0].metadata)
            return
        start = 0
        for member in members:
            yield self.frames(start, replace(member.spec, dtype=self.spec.dtype), member.metadata)
            start += member.frames

    @property
    def is_small(self) -> bool:
        return self.spec.nbytes <= limits.HELD_BYTES

    def read(self, region: Region) -> Stack:
        frames, height, width = region.shape
        channels = self.spec.length("C")
        if frames * height * width * channels * self.spec.dtype.itemsize <= limits.HELD_BYTES:
            frames = 1  # a stack is not refused for the frames that happen to share a chunk
        limits.check_pixels(limits.count_pixels((frames, height, width, channels)), self.max_pixels)
        if self.is_small and region.shape == self.spec.nyxc[:3]:
            return self._whole
        return Stack.of(self.block(region), self.spec)

    def block(self, region: Region, channels: slice | None = None) -> Array:
        """A region as NYXC with alpha, or some channels of that."""
        is_spared = getattr(self.array, "reads_regions", False) and "_held" not in vars(self)
        array = self._held if self.is_small and not is_spared else self.array
        boxes = self.spec.boxes(region, channels or slice(0, self.spec.length("C")))
        return concatenate([self.spec.fold(np.asanyarray(array[box])) for box in boxes])

    def whole(self) -> Stack:
        self.require_room()
        return self.read(Region.whole(self.spec.nyxc))

    def to_array(self) -> Array:
        """All of the array, in C order."""
        self.require_room()
        return np.asanyarray(self._held, order="C")

    def to_picture(self) -> Picture:
        """A picture with these pixels, which stay as lazy as they are."""
        spec = self.spec
        return Picture(self.array, spec.axes, spec.alpha, spec.nodata, spec.colour, self.metadata)

    def require_real(self) -> None:
        if self.spec.is_complex:
            raise InputError(
                f"{self.spec.dtype.name} values can only be denoised and stored exactly; give "
                "their magnitude"
            )

    def require_room(self) -> None:
        """Refuse a source that is too large to be held whole."""
        limits.check_pixels(limits.count_pixels(self.spec.nyxc), self.max_pixels)

    def release(self) -> None:
        """Drop what was read and kept. It is read again if it is needed."""
        vars(self).pop("_held", None)
        vars(self).pop("_whole", None)

    @cached_property
    def _held(self) -> Array:
        whole: Array = np.asanyarray(self.array[tuple(slice(0, n) for n in self.spec.shape)])
        return whole

    @cached_property
    def _whole(self) -> Stack:
        """Kept, so that a job's passes find the gaps and fill them only once."""
        return Stack.of(self.block(Region.whole(self.spec.nyxc)), self.spec)


def are_pages(sections: Sequence[Source]) -> bool:
    """Whether there are several, which belong to one file and not to a set of named files."""
    return len(sections) > 1 and not sections[0].members[0].name


def members_by_file(sections: Sequence[Source]) -> list[list[Member]]:
    members = [member for section in sections for member in section.members]
    return [members] if are_pages(sections) else [[member] for member in members]


class Sink(Source):
    """Takes a result in any order, and is then its source.

    With a `scratch` folder a large result waits in a nameless file there, and not in memory.
    """

    def __init__(self, like: Source, scratch: Path | None = None, **changes: Any) -> None:
        spec = replace(like.spec, **changes)
        array: Any
        if scratch is None or spec.masked or spec.nbytes <= limits.HELD_BYTES:
            if scratch is None or spec.masked:
                like.require_room()
            array = (np.ma.empty if spec.masked else np.empty)(spec.shape, spec.dtype)
        else:
            array = DiskArray.temporary(scratch, spec.shape, spec.dtype)
        super().__init__(array, spec, like.metadata, like.max_pixels)

    def write(self, region: Region, stack: Stack) -> None:
        block = stack.to_block()
        first = 0
        for box in self.spec.boxes(region, slice(0, block.shape[3])):
            count = math.prod(run.stop - run.start for run in box) // block[0].size
            self.array[box] = self.spec.unfold(block[first : first + count], box)
            first += count


class FrameArray:
    """A lazy array in any axes, over a store that can `read` NYXC regions."""

    def __init__(self, spec: Spec) -> None:
        self.spec = spec
        self.shape = spec.shape
        self.dtype = spec.dtype
        self.masked = spec.masked

    def read(self, region: Region, channels: slice) -> Array:
        raise NotImplementedError

    def __getitem__(self, box: Box) -> Array:
        spec = self.spec
        runs = {"C": slice(0, 1)} | dict(zip(spec.axes, box, strict=True))
        numbers = np.zeros(1, int)
        for axis in spec.frame_axes:
            along = np.arange(runs[axis].start, runs[axis].stop)
            numbers = np.add.outer(numbers * spec.length(axis), along).ravel()
        own = self.read_frames(numbers, runs["Y"], runs["X"], runs["C"])
        return spec.unfold(own, box)

    def read_frames(self, numbers: Array, rows: slice, columns: slice, channels: slice) -> Array:
        """The frames with these numbers, read in as few runs as they allow."""
        runs = np.split(numbers, np.flatnonzero(np.diff(numbers) != 1) + 1)
        regions = (Region(slice(int(run[0]), int(run[-1]) + 1), rows, columns) for run in runs)
        return concatenate([self.read(region, channels) for region in regions])


class _SomeFrames(FrameArray):
    def __init__(self, spec: Spec, source: Source, start: int) -> None:
        super().__init__(spec)
        self._source = source
        self._start = start
        self.is_shared = getattr(source.array, "is_shared", False)
        self.reads_regions = getattr(source.array, "reads_regions", False)

    def read(self, region: Region, channels: slice) -> Array:
        frames = slice(region.frames.start + self._start, region.frames.stop + self._start)
        return self._source.block(region._replace(frames=frames), channels)


class ImageSet(FrameArray):
    """Images of one size and type as one array. `open_member` gives each when it is needed."""

    def __init__(
        self, specs: Sequence[Spec], names: Sequence[str], open_member: Callable[[int], Source]
    ) -> None:
        first = specs[0]
        for name, spec in zip(names, specs, strict=True):
            if kind_of(spec) != kind_of(first):
                raise InputError(
                    f"a set needs images of one size and type, but {names[0]} is {kind_of(first)} "
                    f"and {name} is {kind_of(spec)}; make them equal, or process them one by one"
                )
        self.starts = np.cumsum([0, *(spec.nyxc[0] for spec in specs)])
        self._open_member = open_member
        joined = first.with_frames(int(self.starts[-1]))
        are_alike = all((spec.axes, spec.shape) == (first.axes, first.shape) for spec in specs)
        if are_alike and "N" not in first.axes:
            joined = replace(first, axes="N" + first.axes, shape=(len(specs), *first.shape))
        super().__init__(replace(joined, masked=any(spec.masked for spec in specs)))

    def read(self, region: Region, channels: slice) -> Array:
        start = region.frames.start
        stop = region.frames.stop
        blocks = []
        for number in range(np.searchsorted(self.starts, start, "right") - 1, len(self.starts) - 1):
            first, end = map(int, self.starts[number : number + 2])
            if first >= stop:
                break
            frames = slice(max(start - first, 0), min(stop, end) - first)
            blocks.append(self._open_member(number).block(region._replace(frames=frames), channels))
        return concatenate(blocks)


def kind_of(spec: Spec) -> str:
    """In words, what images must share to be frames of one array."""
    _, height, width, channels = spec.nyxc
    alpha = " and alpha" if spec.alpha else ""
    nodata = "" if spec.nodata is None else f", nodata {spec.nodata}"
    return f"{width}x{height} with {channels} {spec.dtype.name} channel(s){alpha}{nodata}"


class DiskArray:
    """Raw values in a file. Each access maps it anew, or its pages would pile up as our memory."""

    def __init__(
        self, file: Any, shape: tuple[int, ...], dtype: np.dtype[Any], offset: int, order: Any = "C"
    ) -> None:
        self._file = file
        self.shape = shape
        self.dtype = dtype
        self._layout = {"dtype": dtype, "shape": shape, "offset": offset, "order": order}

    @classmethod
    def temporary(cls, folder: Path, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Self:
        size = math.prod(shape) * dtype.itemsize
        file = scratch_file(folder, size)
        array = cls(file, shape, dtype, 0)
        weakref.finalize(array, file.close)
        file.truncate(size)
        if hasattr(os, "posix_fallocate"):  # a full disk is then an error now, not a crash later
            os.posix_fallocate(file.fileno(), 0, size)
        return array

    def __getitem__(self, box: Box) -> Array:
        if isinstance(self._file, bytes):
            return np.array(np.ndarray(buffer=self._file, **self._layout)[box])
        return np.array(np.memmap(self._file, mode="r", **self._layout)[box])

    def __setitem__(self, box: Box, values: Array) -> None:
        np.memmap(self._file, mode="r+", **self._layout)[box] = values


def require_same_shape(reference: Spec, image: Spec) -> None:
    if reference.nyxc != image.nyxc:
        theirs, ours = (
            "{0} frame(s) of {2}x{1} with {3} channel(s)".format(*side.nyxc)
            for side in (reference, image)
        )
        raise InputError(
            f"the reference has {theirs} but the image {ours}; give a reference of the same size"
        )
