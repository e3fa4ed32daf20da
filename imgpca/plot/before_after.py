"""Before, after and their difference, side by side."""

from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from numpy.typing import ArrayLike

from imgpca.arrays import Floats
from imgpca.errors import OptionError
from imgpca.image.source import Source, require_same_shape
from imgpca.image.spec import Spec
from imgpca.image.stack import Stack
from imgpca.io.load import ImageLike, load_one
from imgpca.noise.model import NoiseModel
from imgpca.notes import Option, Sentence
from imgpca.options import InputOptions
from imgpca.pipeline.run import excerpt
from imgpca.plot.display import (
    MARK_COLOUR,
    aspect_of,
    busiest_crop,
    overview,
    titled_figure,
    to_screen,
    value_range,
    view,
)
from imgpca.plot.frames import NAMES, draw_frames
from imgpca.plot.noise import draw_noise
from imgpca.plot.scree import draw_scree
from imgpca.plot.text import set_plainly

PANEL_INCHES = 4
OVERVIEW_SIDE = 800
CROP_SIDE = 96
GRID_FRAMES = 36


class _Views(NamedTuple):
    """Of each image the whole, reduced, and the same crop. `limits` are black and white."""

    wholes: list[Floats]
    crops: list[Floats]
    crop_box: tuple[slice, slice]
    limits: tuple[float, float]


def before_after(
    before: ImageLike,
    after: ImageLike,
    *,
    title: str = "",
    labels: tuple[str, str] = ("before", "after"),
    rival: tuple[str, ImageLike] | None = None,
    variances: ArrayLike | None = None,
    k: float | None = None,
    noise: NoiseModel | None = None,
    along: str | None = None,
    axes: str | None = None,
) -> Figure:
    """Draw both images on one scale, and their difference, each above a zoomed crop.

    A set is drawn as a grid, above one of its images.

    Parameters
    ----------
    before, after : image
        Anything that `denoise` takes, of one size.
    title : str
        Shown as plain text, as are the labels.
    labels : (str, str)
        Above the two images.
    rival : (str, image), optional
        A label and another method's result, to draw beside `after`.
    variances : array, optional
        Adds the scree curve.
    k : float, optional
        Marked on that curve.
    noise : NoiseModel, optional
        Adds this model against the noise that the flattest blocks of `before` show.
    along : {"T", "Z", "N"}, optional
        Adds a slice along this axis, and the traces of the most active places. By default that is
        T or Z, where the images have one.
    axes : str, optional
        As in `denoise`.

    Returns
    -------
    matplotlib.figure.Figure
    """
    named = list(zip(labels, (before, after), strict=True))
    if rival:
        named.append(rival)
    sources = [load_one(image, InputOptions(axes=axes)) for _, image in named]
    for source in sources[1:]:
        require_same_shape(sources[0].spec, source.spec)
    along = _checked_axis(sources[0], along)
    stacks = [excerpt(source, _own_axis(source.spec, along)) for source in sources]
    views = _views_of(stacks)

    aspects = [aspect_of(views.wholes[0]), aspect_of(views.crops[0])]
    has_curves = variances is not None or noise is not None
    columns = len(stacks) + 1 + has_curves
    heights = [PANEL_INCHES * sum(aspects) + 1.3]
    if along:
        heights.append(PANEL_INCHES)
    whole = titled_figure((PANEL_INCHES * columns, sum(heights)), title)
    figure = whole
    if along:
        figure, below = whole.subfigures(2, height_ratios=heights, squeeze=False)[:, 0]
        draw_frames(below, stacks[0], stacks[1], along, views.limits)

    grid = figure.add_gridspec(2, columns, height_ratios=aspects)
    upper = [figure.add_subplot(grid[0, column]) for column in range(len(stacks) + 1)]
    lower = [figure.add_subplot(grid[1, column]) for column in range(len(stacks) + 1)]
    _draw_images(upper, lower, views, [label for label, _ in named], stacks[0].pixels.shape)
    if noise is not None:
        cell = grid[:, -1] if variances is None else grid[0, -1]
        draw_noise(figure.add_subplot(cell), stacks[0], noise)
    if variances is not None:
        cell = grid[:, -1] if noise is None else grid[1, -1]
        draw_scree(figure.add_subplot(cell), variances, k)
    return whole


def _checked_axis(source: Source, along: str | None) -> str | None:
    along = along or source.spec.sequence_axis
    if along is not None and (along not in NAMES or not source.spec.frame_axes):
        template = "{} is not an axis of frames; give T, Z or N, for a stack"
        raise OptionError(Sentence(template, Option("along", along)))
    return along


def _views_of(stacks: list[Stack]) -> _Views:
    """The second stack, which is the result, chooses the crop and the scale."""
    result = stacks[1]
    shorter_side = min(result.pixels.shape[1:3])
    rows, columns = busiest_crop(result, min(CROP_SIDE, max(32, shorter_side // 3)))
    wholes = [overview(stack, OVERVIEW_SIDE, GRID_FRAMES) for stack in stacks]
    crops = [view(stack, (slice(1), rows, columns))[0] for stack in stacks]
    return _Views(wholes, crops, (rows, columns), value_range(result.pixels.dtype, wholes[1]))


def _draw_images(
    upper: list[Axes], lower: list[Axes], views: _Views, labels: list[str], nyxc: tuple[int, ...]
) -> None:
    """Each whole image above its crop, and last the difference of the first two."""
    frames, height, width, _ = nyxc
    reach = _reach_of(views.wholes[0] - views.wholes[1])
    difference = "difference" if len(labels) == 2 else "difference of the first two"
    titles = [*labels, f"{difference}\nblack to white is ±{reach:.3g}"]

    def screens(images: list[Floats]) -> list[Floats]:
        shown = [to_screen(image, *views.limits) for image in images]
        return [*shown, to_screen(images[0] - images[1], -reach, reach)]

    for panel, screen, title in zip(upper, screens(views.wholes), titles, strict=True):
        panel.set(xticks=[], yticks=[])
        set_plainly(panel.set_title("", fontsize=11), title)
        if frames > 1:
            panel.imshow(screen)
        else:
            panel.imshow(screen, extent=(0, width, height, 0))
            panel.add_patch(_outline(*views.crop_box))
    for panel, screen in zip(lower, screens(views.crops), strict=True):
        panel.set(xticks=[], yticks=[])
        panel.imshow(screen, interpolation="nearest")
        panel.set_title("first image, zoomed" if frames > 1 else "zoomed", fontsize=9)


def _reach_of(difference: Floats) -> float:
    """The difference that is shown as white, which a few outliers must not set."""
    sizes = np.abs(difference[np.isfinite(difference)])
    if not sizes.size:
        return 1
    return float(np.quantile(sizes, 0.995) or sizes.max() or 1)


def _outline(rows: slice, columns: slice) -> Rectangle:
    width = columns.stop - columns.start
    height = rows.stop - rows.start
    return Rectangle((columns.start, rows.start), width, height, fill=False, color=MARK_COLOUR)


def _own_axis(spec: Spec, along: str | None) -> str | None:
    """A bare array's frames are N, whatever they stand for."""
    return along if along is None or along in spec.frame_axes else spec.frame_axes[-1]
