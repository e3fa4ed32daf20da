"""Run passes over planes, in fixed tiles on a thread pool."""

import math
from collections.abc import Sequence
from functools import cache

import numpy as np

from imgpca.arrays import Array
from imgpca.denoising.nonlocal_pca.filtering import Canvas, Planes, filter_groups, new_workspace
from imgpca.denoising.nonlocal_pca.matching import (
    FOLLOWING_RADIUS,
    SPARE_COLUMNS,
    SPARE_ROWS,
    Stacking,
)
from imgpca.denoising.nonlocal_pca.schedules import ALL, Kept, Pass
from imgpca.runtime.threads import ordered_map

MIN_SIDE = 16
MIN_TILE_GROUPS, TILES = 256, 16
STAGGER = 3, 5  # rows and columns, of one layer's references against the last's


def run_passes(
    noisy: Array, passes: Sequence[Pass], origin: tuple[int, int] = (0, 0), is_finest: bool = False
) -> tuple[Array, Kept]:
    """Denoise CYX, CZYX or CTZYX planes of at least MIN_SIDE, grouping by the first channel.

    `origin` is their place in a larger image, so that overlapping parts choose the same groups.
    """
    estimate, reports = noisy, []
    for step in passes:
        if not (count := min(step.finest if is_finest else ALL, len(noisy))):
            continue
        given = noisy[:count]
        pilot = given if estimate is noisy else estimate[:count]
        source = given if step.feedback == 1 else pilot + step.feedback * (given - pilot)
        result, kept = run_pass(source, pilot, step, origin)
        result = result if step.blend == 1 else pilot + step.blend * (result - pilot)
        estimate = result if count == len(noisy) else np.concatenate([result, estimate[count:]])
        reports.append((step.piloted, kept))
    # Later passes work on less noise, so the first Wiener pass says most about the image.
    return estimate, max(reports, key=lambda report: report[0])[1]


def run_pass(
    noisy: Array, pilot: Array, step: Pass, origin: tuple[int, int] = (0, 0)
) -> tuple[Array, Kept]:
    channels, layout = len(noisy), Stacking(*(1, 1, *noisy.shape[1:])[-4:])
    step = step._replace(depth=min(step.depth, layout.frames))
    stacked, frames = stack_planes(noisy), layout.volumes * layout.frames
    planes = Planes(stacked, stacked if pilot is noisy else stack_planes(pilot), layout, channels)
    references = _references(layout, step, origin)
    # How far a group's members may lie from its reference, in frames and rows.
    along = step.reach * (layout.frames if layout.volumes > 1 else 1)
    reach = np.array([along, step.radius + step.reach * FOLLOWING_RADIUS])
    extent, size = np.array([frames, layout.height]), np.array([step.depth, step.patch])

    def filter_tile(places: Array) -> tuple[Canvas, float]:
        first, top = starts = np.maximum(places[:, :2].min(axis=0) - reach, 0).tolist()
        ends = np.minimum(places[:, :2].max(axis=0) + reach + size, extent)
        count, rows = (ends - starts).tolist()
        sums, weights = np.zeros((2, channels * count * rows, stacked.shape[1]), np.float32)
        canvas = Canvas(sums, weights, first, count, top, rows)
        return canvas, filter_groups(planes, places, step, new_workspace(step, channels), canvas)

    count = min(TILES, -(-len(references) // MIN_TILE_GROUPS))
    if frames > 1:  # cut along the axis on which the tiles' canvases overlap least
        room = extent / (2 * reach + size)
        references = references[np.argsort(references[:, room.argmax()], kind="stable")]
        count = min(count, 4 * math.ceil(room.max() / 4))
    # Each tile has a canvas of its own, and they are added in order, whatever the threads did.
    sums, weights = (np.zeros((channels, frames, *layout[2:]), np.float32) for _ in range(2))
    kept = 0.0
    for canvas, gains in ordered_map(filter_tile, np.array_split(references, count)):
        _, _, first, count, top, rows = canvas
        for whole, part in ((sums, canvas.sums), (weights, canvas.weights)):
            part = part.reshape(channels, count, rows, -1)[..., : layout.width]
            whole[:, first : first + count, top : top + rows] += part
        kept += gains
    sums /= weights
    together = channels if step.joint else 1
    per_filter = step.members if step.across_patches else step.patch**2 * step.depth * together
    return sums.reshape(noisy.shape), Kept(
        kept / len(references), per_filter * channels // together
    )


def stack_planes(planes: Array) -> Array:
    *others, height, width = planes.shape
    stacked = np.zeros((*others, height + SPARE_ROWS, width + SPARE_COLUMNS), np.float32)
    stacked[..., :height, :width] = planes
    return stacked.reshape(-1, stacked.shape[-1])


def _references(layout: Stacking, step: Pass, origin: tuple[int, int]) -> Array:
    """The frame, y and x of patches that cover every pixel, in layers that are out of step."""

    @cache
    def places(phase: int) -> Array:
        shifted = origin[0] + phase * STAGGER[0], origin[1] + phase * STAGGER[1]
        return reference_places((layout.height, layout.width), step, shifted)

    last = layout.frames - step.depth
    firsts = [
        volume * layout.frames + frame
        for volume in range(layout.volumes)
        for frame in sorted({0, *range(volume % step.depth, last, step.depth), last})
    ]
    layers = [places(number % step.step) for number in range(len(firsts))]
    return np.column_stack([np.repeat(firsts, list(map(len, layers))), np.concatenate(layers)])


def reference_places(shape: tuple[int, int], step: Pass, origin: tuple[int, int]) -> Array:
    """Corners in a staggered grid whose patches cover every pixel, in reading order."""

    def line(axis: int, shift: int) -> Array:
        last = shape[axis] - step.patch
        inner = np.arange((shift - origin[axis]) % step.step, last, step.step)
        return np.unique([0, *inner, last])

    columns = line(1, 0), line(1, step.step // 2)
    ys = line(0, 0)
    xs = [columns[parity] for parity in (ys + origin[0]) // step.step % 2]
    return np.column_stack([np.repeat(ys, [len(row) for row in xs]), np.concatenate(xs)])
