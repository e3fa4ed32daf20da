"""From pixels of any type and depth to something that a screen can show."""

import itertools
import math

import numpy as np
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from numpy.lib.stride_tricks import sliding_window_view

from imgpca.arrays import Array, Floats, block_sums
from imgpca.image.stack import Stack
from imgpca.plot.text import set_plainly

SAMPLED_VALUES = 2**20
TITLE_INCHES = 0.5

KEPT_COLOUR = "tab:blue"
DROPPED_COLOUR = "0.55"
MARK_COLOUR = "tab:red"
RGB = ("tab:red", "tab:green", "tab:blue")


def titled_figure(inches: tuple[float, float], title: str) -> Figure:
    # Left to itself, the layout puts the title right on those of the panels.
    top = 1 - TITLE_INCHES / inches[1] if title else 1
    figure = Figure(inches, layout=ConstrainedLayoutEngine(h_pad=0.08, rect=(0, 0, 1, top)))
    set_plainly(figure.suptitle("", y=(3 + top) / 4, fontsize=13), title)
    return figure


def aspect_of(image: Floats) -> float:
    """The height of a YXC image's panel over its width, kept from extremes."""
    height, width, _ = image.shape
    return min(max(height / width, 0.3), 1.5)


def shown_channels(channels: int) -> list[int]:
    """Gray and colour as they are, two as magenta and green, and of more, three from all over."""
    few = {1: [0], 2: [0, 1, 0], 3: [0, 1, 2]}
    return few.get(channels, [channels * 3 // 4, channels // 2, channels // 4])


def view(stack: Stack, index: tuple[slice | Array, slice, slice]) -> Floats:
    """The shown channels of part of a stack, as floats with NaN in the gaps."""
    channels = shown_channels(stack.pixels.shape[3])
    values = stack.pixels[index][..., channels].astype(np.float64)
    if stack.missing is not None:
        values[stack.missing[index][..., channels]] = np.nan
    return values


def reduced(stack: Stack, frame: int, side: int) -> Floats:
    """A frame thinned to about `side` pixels, so that a huge one is not copied."""
    step = slice(None, None, max(1, max(stack.pixels.shape[1:3]) // side))
    frames: Floats = view(stack, (slice(frame, frame + 1), step, step))[0]
    return frames


def value_range(dtype: np.dtype[np.generic], values: Floats) -> tuple[float, float]:
    """Black and white: the whole range of 8 bits, and otherwise what the values use."""
    finite = values[np.isfinite(values)]
    if dtype == np.uint8 or not finite.size:
        return 0, 255
    step = finite.size // SAMPLED_VALUES | 1  # odd, so as not to fall in step with rows or cells
    low, high = np.quantile(finite[::step], [0.001, 0.999])
    if low == high:
        low = finite.min()
        high = finite.max()
    if high <= low:
        high = low + max(1, abs(low))
    return float(low), float(high)


def to_screen(values: Floats, low: float, high: float) -> Floats:
    """YXC values as RGBA from 0 to 1, clear in the gaps."""
    scaled = np.clip((values - low) / (high - low), 0, 1)
    rgb = np.broadcast_to(np.nan_to_num(scaled), (*values.shape[:2], 3))
    return np.dstack([rgb, np.isfinite(values).all(axis=-1)]).astype(np.float32)


def mosaic(frames: Floats, columns: int) -> Floats:
    """NYXC frames in a grid with thin gaps."""
    count, height, width, channels = frames.shape
    rows = -(-count // columns)
    gap = max(1, width // 40)
    padding = ((0, rows * columns - count), (0, gap), (0, gap), (0, 0))
    cells = np.pad(frames, padding, constant_values=np.nan)
    grid = cells.reshape(rows, columns, height + gap, width + gap, channels).swapaxes(1, 2)
    return grid.reshape(rows * (height + gap), -1, channels)[:-gap, :-gap]


def overview(stack: Stack, side: int, most_frames: int) -> Floats:
    """About `side` pixels across: the frame, or a grid of frames from all through a set."""
    frames, height, width, _ = stack.pixels.shape
    if frames == 1:
        return reduced(stack, 0, side)
    count = min(frames, most_frames if max(height, width) <= 128 else most_frames // 4)
    columns = math.ceil(math.sqrt(count))
    chosen = np.linspace(0, frames - 1, count).astype(int)
    return mosaic(np.stack([reduced(stack, frame, side // columns) for frame in chosen]), columns)


def busiest_crop(stack: Stack, side: int) -> tuple[slice, slice]:
    """Of some crops near the middle of the first frame, the one with the most contrast."""

    def candidates(length: int) -> list[slice]:
        starts = np.unique((np.linspace(0.2, 0.8, 5) * max(length - side, 0)).astype(int))
        return [slice(start, min(start + side, length)) for start in starts.tolist()]

    def contrast(crop: tuple[slice, slice]) -> float:
        return float(np.nansum(np.abs(np.diff(view(stack, (slice(1), *crop)), axis=2))))

    _, height, width, _ = stack.pixels.shape
    crops = itertools.product(candidates(height), candidates(width))
    return max(crops, key=contrast)


def most_changed_crop(before: Stack, after: Stack, side: int) -> tuple[slice, slice]:
    """The crop of the first frame in which the squared change is largest."""
    cell = max(side // 8, 1)
    first = slice(1), slice(None), slice(None)
    change = np.nan_to_num(view(before, first) - view(after, first))[0]
    if not change.any():
        return busiest_crop(after, side)
    squares = block_sums((change / np.abs(change).max()) ** 2, (cell, cell)).sum(axis=-1)
    window = np.minimum(side // cell, squares.shape)
    sums = sliding_window_view(squares, tuple(window)).sum(axis=(2, 3))
    corner = cell * np.array(np.unravel_index(sums.argmax(), sums.shape))
    ends = np.minimum(corner + side, change.shape[:2]).tolist()
    rows, columns = (slice(max(end - side, 0), end) for end in ends)
    return rows, columns
