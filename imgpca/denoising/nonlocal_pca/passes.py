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
from imgpca.denoising.nonlocal_pca.plain import Plain
from imgpca.denoising.nonlocal_pca.schedules import ALL, Kept, Pass
from imgpca.runtime.threads import ordered_map

MIN_SIDE = 16
MIN_TILE_GROUPS = 256
MAX_TILES = 16
STAGGER = 3, 5  # rows and columns, of one layer's references against the last's


def run_passes(
    noisy: Array,
    passes: Sequence[Pass],
    origin: tuple[int, int] = (0, 0),
    is_finest: bool = False,
    plain: Plain | None = None,
) -> tuple[Array, Kept]:
    """Denoise CYX, CZYX or CTZYX planes of at least MIN_SIDE, grouping by the first channel.

    `origin` is their place in a larger image, so that overlapping parts choose the same groups.
    """
    estimate = noisy
    reports = []
    for step in passes:
        channels = min(step.finest if is_finest else ALL, len(noisy))
        if not channels:
            continue
        given = noisy[:channels]
        pilot = given if estimate is noisy else estimate[:channels]
        # Adding back a share of what was removed is the iterative regularisation of WNNM (Gu,
        # Zhang, Zuo and Feng, 2014).
        source = given if step.feedback == 1 else pilot + step.feedback * (given - pilot)
        result, kept = run_pass(source, pilot, step, origin, plain)
        if step.blend != 1:
            result -= pilot
            result *= step.blend
            result += pilot
        if channels < len(noisy):
            result = np.concatenate([result, estimate[channels:]])
        estimate = result
        reports.append((step.piloted, kept))
    # Later passes work on less noise, so the first Wiener pass says most about the image.
    _, kept = max(reports, key=lambda report: report[0])
    return estimate, kept


def run_pass(
    noisy: Array,
    pilot: Array,
    step: Pass,
    origin: tuple[int, int] = (0, 0),
    plain: Plain | None = None,
) -> tuple[Array, Kept]:
    channels = len(noisy)
    layout = Stacking(*(1, 1, *noisy.shape[1:])[-4:])
    frames = layout.volumes * layout.frames
    step = step._replace(depth=min(step.depth, layout.frames))
    stacked = stack_planes(noisy)
    stacked_pilot = stacked if pilot is noisy else stack_planes(pilot)
    planes = Planes(stacked, stacked_pilot, layout, channels)
    references = _references(layout, step, origin)
    group_count = len(references)
    if plain:
        is_needed = ~plain.holds(references[:, 1:], step.patch)
        is_needed[0] = True  # so that there is a tile
        references = references[is_needed]

    # These are in frames and rows. `reach` is how far members may lie from their reference.
    extent = np.array([frames, layout.height])
    patch_size = np.array([step.depth, step.patch])
    frame_reach = step.reach * (layout.frames if layout.volumes > 1 else 1)
    reach = np.array([frame_reach, step.radius + step.reach * FOLLOWING_RADIUS])

    def filter_tile(places: Array) -> tuple[Canvas, float]:
        starts = np.maximum(places[:, :2].min(axis=0) - reach, 0)
        ends = np.minimum(places[:, :2].max(axis=0) + reach + patch_size, extent)
        first, top = starts.tolist()
        count, rows = (ends - starts).tolist()
        sums, weights = np.zeros((2, channels * count * rows, stacked.shape[1]), np.float32)
        canvas = Canvas(sums, weights, first, count, top, rows)
        return canvas, filter_groups(planes, places, step, new_workspace(step, channels), canvas)

    tiles = min(MAX_TILES, -(-len(references) // MIN_TILE_GROUPS))
    if frames > 1:  # cut along the axis on which the tiles' canvases overlap least
        room = extent / (2 * reach + patch_size)
        references = references[np.argsort(references[:, room.argmax()], kind="stable")]
        tiles = min(tiles, 4 * math.ceil(room.max() / 4))

    # Each tile has a canvas of its own, and they are added in order, whatever the threads did.
    sums = np.zeros((channels, frames, layout.height, layout.width), np.float32)
    weights = np.zeros(sums.shape, np.float32)
    gain_sum = 0.0
    for canvas, tile_gain_sum in ordered_map(filter_tile, np.array_split(references, tiles)):
        _add_canvas(canvas, sums, weights)
        gain_sum += tile_gain_sum
    if plain:
        is_resting = plain.pixels | (weights[0, 0] == 0)
        np.copyto(sums[:, 0], plain.values[:channels], where=is_resting)
        np.copyto(weights, 1, where=is_resting)
    sums /= weights
    kept = Kept(gain_sum / group_count, _components_in_group(step, channels))
    return sums.reshape(noisy.shape), kept


def _add_canvas(canvas: Canvas, sums: Array, weights: Array) -> None:
    channels, _, _, width = sums.shape
    frames = slice(canvas.first, canvas.first + canvas.frames)
    rows = slice(canvas.top, canvas.top + canvas.rows)
    for whole, part in ((sums, canvas.sums), (weights, canvas.weights)):
        part = part.reshape(channels, canvas.frames, canvas.rows, -1)
        whole[:, frames, rows] += part[..., :width]


def _components_in_group(step: Pass, channels: int) -> int:
    joint_channels = channels if step.joint else 1
    values = step.patch**2 * step.depth * joint_channels
    per_filter = step.members if step.across_patches else values
    return per_filter * channels // joint_channels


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
