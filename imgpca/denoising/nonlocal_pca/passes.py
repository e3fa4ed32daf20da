"""Run passes over planes, in fixed tiles on a thread pool."""

from collections.abc import Sequence

import numpy as np

from imgpca.arrays import Array
from imgpca.denoising.nonlocal_pca.filtering import Canvas, Planes, filter_groups, new_workspace
from imgpca.denoising.nonlocal_pca.matching import SPARE_COLUMNS, SPARE_ROWS
from imgpca.denoising.nonlocal_pca.schedules import Kept, Pass
from imgpca.runtime.threads import ordered_map

MIN_SIDE = 16
MIN_TILE_GROUPS, TILES = 256, 16


def run_passes(
    noisy: Array, passes: Sequence[Pass], origin: tuple[int, int] = (0, 0)
) -> tuple[Array, Kept]:
    """Denoise (channel, y, x) planes of at least MIN_SIDE, grouping patches by the first.

    `origin` is their place in a larger image, so that overlapping parts choose the same groups.
    """
    estimate, reports = noisy, []
    for step in passes:
        source = noisy if step.feedback == 1 else estimate + step.feedback * (noisy - estimate)
        result, kept = run_pass(source, estimate, step, origin)
        estimate = result if step.blend == 1 else estimate + step.blend * (result - estimate)
        reports.append((step.piloted, kept))
    # Later passes work on less noise, so the first Wiener pass says most about the image.
    return estimate, max(reports, key=lambda report: report[0])[1]


def run_pass(
    noisy: Array, pilot: Array, step: Pass, origin: tuple[int, int] = (0, 0)
) -> tuple[Array, Kept]:
    channels, height, width = noisy.shape
    stacked = stack_planes(noisy)
    planes = Planes(
        stacked, stacked if pilot is noisy else stack_planes(pilot), (height, width), channels
    )
    references = reference_places((height, width), step, origin)

    def filter_tile(places: Array) -> tuple[Canvas, float]:
        top = max(0, int(places[0, 0]) - step.radius)
        rows = min(height, int(places[-1, 0]) + step.radius + step.patch) - top
        sums, weights = np.zeros((2, channels * rows, stacked.shape[1]), np.float32)
        canvas = Canvas(sums, weights, top)
        return canvas, filter_groups(planes, places, step, new_workspace(step, channels), canvas)

    # Each tile has a canvas of its own, and they are added in order, whatever the threads did.
    tiles = np.array_split(references, min(TILES, -(-len(references) // MIN_TILE_GROUPS)))
    sums, weights = np.zeros((2, *noisy.shape), np.float32)
    kept = 0.0
    for canvas, gains in ordered_map(filter_tile, tiles):
        for whole, part in ((sums, canvas.sums), (weights, canvas.weights)):
            part = part.reshape(channels, -1, part.shape[1])[..., :width]
            whole[:, canvas.top : canvas.top + part.shape[1]] += part
        kept += gains
    sums /= weights
    per_filter = (
        step.members if step.across_patches else step.patch**2 * (channels if step.joint else 1)
    )
    return sums, Kept(kept / len(references), per_filter * (1 if step.joint else channels))


def stack_planes(planes: Array) -> Array:
    channels, height, width = planes.shape
    stacked = np.zeros((channels, height + SPARE_ROWS, width + SPARE_COLUMNS), np.float32)
    stacked[:, :height, :width] = planes
    return stacked.reshape(-1, stacked.shape[2])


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
