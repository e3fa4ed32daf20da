"""What each axis of an array is, and the move to and from the order NYXC."""

import numpy as np

from imgpca.arrays import Array
from imgpca.errors import InputError
from imgpca.options import AXES, ImageOptions

ORDER = "NYXC"
MAX_COLOUR_CHANNELS = 4


def resolve_axes(shape: tuple[int, ...], stated: str | None, options: ImageOptions) -> str:
    """The caller's word counts first, then the file's (`stated`), then the mode and the shape."""
    fitting = [axes for axes in AXES if len(axes) == len(shape)]
    if not fitting:
        raise InputError(f"an array of shape {shape} is no image; pass 2 to 4 dimensions")
    if options.channel_axis is not None:
        for axes in fitting:
            if "C" in axes and options.channel_axis in (
                axes.index("C"),
                axes.index("C") - len(axes),
            ):
                return axes
        raise InputError(
            f"channel_axis={options.channel_axis} does not fit shape {shape}; put the channels "
            "next to height and width"
        )
    mode = options.mode_for_axes(shape)
    if stated == "NYX" and mode == "spectral":  # cubes are often saved a band to a page
        stated = "CYX"
    chosen = options.axes or stated or _implied_axes(shape, mode)
    if chosen not in fitting:
        cause = f"axes={chosen!r} does not fit" if chosen else "the axes are ambiguous for"
        raise InputError(
            f"{cause} shape {shape}; set axes to {' or '.join(fitting)} (N images, C channels)"
        )
    return chosen


def _implied_axes(shape: tuple[int, ...], mode: str) -> str | None:
    if len(shape) == 2:
        return "YX"
    if len(shape) == 4:
        return "NYXC" if mode in ("image", "spectral") else None
    if mode == "image":
        return "NYX"
    return "YXC" if mode == "spectral" or shape[-1] <= MAX_COLOUR_CHANNELS else None


def to_nyxc(array: Array, axes: str) -> Array:
    """A view with all four axes."""
    absent = "".join(axis for axis in ORDER if axis not in axes)
    return array[(None,) * len(absent)].transpose([(absent + axes).index(axis) for axis in ORDER])


def from_nyxc(array: Array, axes: str) -> Array:
    absent = "".join(axis for axis in ORDER if axis not in axes)
    moved = array.transpose([ORDER.index(axis) for axis in absent + axes])
    return np.ascontiguousarray(moved[(0,) * len(absent)])
