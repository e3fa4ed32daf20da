"""What an array's axes are, and the move to and from frames x height x width x channels (NYXC)."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np

from imgpca.arrays import Array
from imgpca.errors import InputError
from imgpca.image.gaps import Gaps
from imgpca.notes import Option, Sentence
from imgpca.option_checks import FRAME_AXES
from imgpca.options import InputOptions
from imgpca.runtime.caching import cached_property

MAX_COLOUR_CHANNELS = 4
USUAL_AXES = {2: "YX", 3: "YXC, CYX or NYX", 4: "NYXC, NCYX or TZYX", 5: "TZCYX", 6: "NTZCYX"}

Box = tuple[slice, ...]  # a slice for each of an array's own axes, with a start and a stop


class Region(NamedTuple):
    """A part of an NYXC array, which it can index. Each slice has a start and a stop."""

    frames: slice
    rows: slice
    columns: slice

    @classmethod
    def whole(cls, shape: tuple[int, ...]) -> Self:
        return cls(*(slice(0, length) for length in shape[:3]))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(run.stop - run.start for run in self)

    def within(self, outer: "Region") -> "Region":
        """What this region shares with `outer`, counted from the corner of `outer`."""
        runs = (
            slice(max(own.start - far.start, 0), min(own.stop, far.stop) - far.start)
            for own, far in zip(self, outer, strict=True)
        )
        return Region(*runs)


@dataclass(frozen=True)
class Spec:
    """An array in its own `axes` and `shape`, in which any alpha is the last channel.

    N, T and Z together count the frames: in the array's order, or with `sorted_frames` in that one.
    """

    axes: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    alpha: bool = False
    nodata: float | None = None
    colour: bool = False
    masked: bool = False
    sorted_frames: bool = False
    may_be_alpha: bool = field(default=False, compare=False)  # a fourth channel, of no stated kind
    gaps: Gaps | None = field(default=None, compare=False)  # beside nodata
    shows_hidden: bool = field(default=False, compare=False)  # the colours under an alpha of 0

    @cached_property
    def frame_axes(self) -> str:
        order = FRAME_AXES if self.sorted_frames else self.axes
        return "".join(axis for axis in order if axis in FRAME_AXES and axis in self.axes)

    @cached_property
    def frame_shape(self) -> tuple[int, ...]:
        return tuple(map(self.length, self.frame_axes))

    @property
    def sequence_axis(self) -> str | None:
        """The axis along which frames are known to follow each other: T, or else Z."""
        return next((axis for axis in "TZ" if self.length(axis) > 1), None)

    @property
    def slices(self) -> int:
        """The frames from one time to the next, where they are counted as T and then Z."""
        return self.length("Z") if self.length("T") > 1 else 1

    @cached_property
    def nyxc(self) -> tuple[int, ...]:
        """The shape of the pixels, without alpha."""
        height, width, channels = map(self.length, "YXC")
        return math.prod(self.frame_shape), height, width, channels - self.alpha

    @property
    def is_complex(self) -> bool:
        return self.dtype.kind == "c"

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def length(self, axis: str) -> int:
        return self.shape[self.axes.index(axis)] if axis in self.axes else 1

    def with_frames(self, count: int | None) -> Self:
        """The spec of `count` such frames, as NYXC or NCYX; for None, of one frame without N."""
        inner = "CYX" if re.search("C.*Y", self.axes) else "YXC" if "C" in self.axes else "YX"
        axes = inner
        shape = tuple(map(self.length, inner))
        if count is not None:
            axes = "N" + axes
            shape = (count, *shape)
        return replace(self, axes=axes, shape=shape)

    def folded(self) -> Self:
        """The spec with T and Z counted as N, and the axes in one of the six usual orders."""
        return self.with_frames(self.nyxc[0] if self.frame_axes else None)

    def boxes(self, region: Region, channels: slice) -> Iterator[Box]:
        """The parts of the array that hold a region, in the order of its frames."""
        inner = {"Y": region.rows, "X": region.columns, "C": channels}
        start = region.frames.start
        stop = region.frames.stop
        shape = self.frame_shape
        while start < stop:
            runs = [slice(0, length) for length in shape]
            count = stop - start
            if count < self.nyxc[0]:
                *outer, first = map(int, np.unravel_index(start, shape))
                count = min(count, shape[-1] - first)
                runs = [*(slice(at, at + 1) for at in outer), slice(first, first + count)]
            by_axis = inner | dict(zip(self.frame_axes, runs, strict=True))
            yield tuple(by_axis[axis] for axis in self.axes)
            start += count

    def fold(self, block: Array) -> Array:
        """The array, or a box of it, as NYXC with alpha."""
        axes = self.axes if "C" in self.axes else self.axes + "C"
        block = block if "C" in self.axes else block[..., None]
        moved = block.transpose([axes.index(axis) for axis in self.frame_axes + "YXC"])
        return moved.reshape(-1, *moved.shape[-3:])

    def unfold(self, block: Array, box: Box | None = None) -> Array:
        """NYXC values with alpha as the array, or as a box of it."""
        shape = self.shape if box is None else [run.stop - run.start for run in box]
        order = self.frame_axes + ("YXC" if "C" in self.axes else "YX")
        block = block.reshape([shape[self.axes.index(axis)] for axis in order])
        return block.transpose([order.index(axis) for axis in self.axes])


def resolve_axes(shape: tuple[int, ...], stated: str | None, options: InputOptions) -> str:
    """The axes by the caller's word, or else the file's (`stated`), or else the mode and shape."""
    if len(shape) not in USUAL_AXES:
        raise InputError(f"an array of shape {shape} is not an image; pass 2 to 6 dimensions")
    if options.channel_axis is not None:
        return _with_channels_at(options.channel_axis, shape, stated)
    mode = options.mode_for_axes(shape)
    if stated in ("NYX", "TYX", "ZYX") and mode == "spectral":  # a cube, saved a band to a page
        stated = "CYX"
    chosen = options.axes or stated or _implied_axes(shape, mode)
    if chosen is None or len(chosen) != len(shape):
        cause = Sentence("{} does not fit", Option("axes", chosen))
        template = "{} shape {}; set {} to one such as {} (N images, T time, Z depth, C channels)"
        facts = shape, Option("axes"), USUAL_AXES[len(shape)]
        raise InputError(
            Sentence(template, cause if chosen else "the axes are ambiguous for", *facts)
        )
    return chosen


def _with_channels_at(place: int, shape: tuple[int, ...], stated: str | None) -> str:
    if stated and "C" in stated and stated.index("C") in (place, place + len(shape)):
        return stated
    if len(shape) not in (3, 4) or not -len(shape) <= place < len(shape):
        raise InputError(
            Sentence(
                "{} does not fit shape {}; set {} instead",
                Option("channel_axis", place),
                shape,
                Option("axes"),
            )
        )
    others = "NYX"[4 - len(shape) :]
    place = place % len(shape)
    return others[:place] + "C" + others[place:]


def _implied_axes(shape: tuple[int, ...], mode: str) -> str | None:
    if len(shape) == 2:
        return "YX"
    if len(shape) > 3:
        return "NYXC" if len(shape) == 4 and mode in ("image", "spectral") else None
    if mode == "image":
        return "NYX"
    return "YXC" if mode == "spectral" or shape[-1] <= MAX_COLOUR_CHANNELS else None
