"""Files of microscopes and scanners, which give a plane at a time along any named axes."""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from imgpca import limits
from imgpca.arrays import Array
from imgpca.image.gaps import Gaps
from imgpca.image.picture import Metadata, Picture
from imgpca.image.spec import Box
from imgpca.io.datasets import RegionArray, calibrated

Place = dict[str, int]
# Gives a YX or YXS plane for each place, and may keep the file open meanwhile.
ReadPlanes = Callable[[Iterable[Place]], Iterable[Array]]


def plane_pictures(
    format: str,
    sizes: Mapping[str, int],
    dtype: DTypeLike,
    read: ReadPlanes,
    max_pixels: int,
    steps: Iterable[tuple[str, Any, str]] = (),
    channel_names: Sequence[str] = (),
    omitted: tuple[str, ...] = (),
    nodata: float | None = None,
    gaps: Gaps | None = None,
    labels: bool = False,
) -> list[Picture]:
    """A TZCYX picture for each position along any other axes. S is the colours of a pixel."""
    limits.check_pixels(sizes["Y"] * sizes["X"], max_pixels)
    samples = sizes.get("S", 1)
    colour = samples == 3
    plane_axes = "YXS" if samples > 1 else "YX"
    candidates = "TZ" if samples > 1 else "TZC"  # the samples take the place of C
    outer = [axis for axis in candidates if sizes.get(axis, 1) > 1]
    others = [axis for axis in sizes if axis not in {*outer, *"YXS"}]
    shape = [sizes[axis] for axis in (*outer, *plane_axes)]
    axes = "".join(outer) + plane_axes.replace("S", "C")
    metadata = Metadata(
        format=format,
        spacing=calibrated(steps, axes),
        channel_names=() if colour or not all(channel_names) else tuple(channel_names),
        labels=labels,
        gaps=gaps,
        omitted=(f"{format} metadata, but for the axes, spacing and names of channels", *omitted),
    )
    pictures = []
    for position in np.ndindex(*(sizes[axis] for axis in others)):
        fixed = dict(zip(others, position, strict=True))
        array: Any = RegionArray(shape, dtype, partial(_read_box, read, fixed, outer))
        pictures.append(Picture(array, axes, False, nodata, colour, metadata))
    return pictures


def _read_box(read: ReadPlanes, fixed: Place, outer: Sequence[str], box: Box) -> Array:
    across_planes = box[: len(outer)]
    within_plane = box[len(outer) :]
    positions = itertools.product(*(range(run.start, run.stop) for run in across_planes))
    places = (fixed | dict(zip(outer, position, strict=True)) for position in positions)
    parts = [np.array(plane[within_plane]) for plane in read(places)]
    return np.reshape(parts, [run.stop - run.start for run in box])
