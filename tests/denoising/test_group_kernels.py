"""The kernels of non-local PCA against plain numpy."""

from itertools import product

import numba
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal

from imgpca.denoising.nonlocal_pca import algebra, matching
from imgpca.denoising.nonlocal_pca.algebra import invert, multiply, transpose, upper_gram
from imgpca.denoising.nonlocal_pca.filtering import MEAN_NOISE
from imgpca.denoising.nonlocal_pca.matching import Stacking, find_group, new_search
from imgpca.denoising.nonlocal_pca.passes import (
    MIN_SIDE,
    STAGGER,
    reference_places,
    run_pass,
    run_passes,
    stack_planes,
)
from imgpca.denoising.nonlocal_pca.schedules import SCHEDULES, Pass
from imgpca.image.overlap import average_windows
from imgpca.runtime.simd.float32 import LANES, aligned_matrix

PASSES = sorted({step for schedule in SCHEDULES.values() for steps in schedule for step in steps})


def aligned(values):
    matrix = aligned_matrix(*values.shape)
    matrix[: values.shape[0], : values.shape[1]] = values
    return matrix


def plain_group(guide, place, step):
    """The reference and its nearest patches in ZYX planes."""
    patch, (frames, height, width) = step.patch, guide.shape
    cuboids = sliding_window_view(guide.astype(float), (step.depth, patch, patch))

    def window(z, y, x, radius):
        sideways = max(radius, 8)
        tops = np.arange(max(0, y - radius), min(height - patch + 1, y + radius))[:, None]
        lefts = np.arange(max(0, x - sideways), min(width - patch + 1, x + sideways))
        errors = np.mean((cuboids[z, tops, lefts] - cuboids[tuple(place)]) ** 2, axis=(2, 3, 4))
        errors += step.nearness * np.hypot(tops - y, lefts - x)
        return dict(zip(product([z], tops.flat, lefts), errors.flat, strict=True))

    distances = window(*place, step.radius)
    for direction in (1, -1):
        z, y, x = place
        while abs(z - place[0]) < step.reach and 0 <= z + direction <= frames - step.depth:
            distances |= (found := window(z + direction, y, x, min(step.radius, 4)))
            z, y, x = min(found, key=found.get)
    nearest = sorted(distances, key=distances.get)[: step.members]
    return nearest + [place] * (step.members - len(nearest))


def cuboid(corner, step):
    return tuple(map(slice, corner, np.add(corner, (step.depth, step.patch, step.patch))))


def group_of(guide, place, step):
    search = new_search(step)
    search.members[0] = place
    find_group(stack_planes(guide), Stacking(1, *guide.shape), step, search)
    return search.members


def plain_filter(noisy, pilot, step):
    """Scale the group's principal components. Returns patches, weights and the sum of gains."""
    members, values = noisy.shape
    mean = noisy.mean(axis=0) + step.pilot_mean * (pilot.mean(axis=0) - noisy.mean(axis=0))
    noisy, pilot = noisy - noisy.mean(axis=0), pilot - pilot.mean(axis=0)
    covariance = pilot @ pilot.T / values if step.across_patches else pilot.T @ pilot / members
    variances, components = np.linalg.eigh(covariance)
    share = step.ridge / (variances + step.ridge)
    gains = 1 - step.cut[0] * share - step.cut[1] * share**2 - step.cut[2] * share**3
    matrix = components * gains @ components.T
    if step.across_patches:
        left = ((matrix - matrix.mean(axis=1, keepdims=True)) ** 2).sum(axis=1)
        return matrix @ noisy + mean, 1 / (left + MEAN_NOISE / members), gains.sum()
    left = np.full(members, (gains**2).mean())
    return noisy @ matrix + mean, 1 / (left + 2 * MEAN_NOISE / members), gains.sum()


def plain_pass(noisy, pilot, step):
    """For CZYX planes, or for CYX ones."""
    shape, (noisy, pilot) = (
        noisy.shape,
        (p.reshape(len(p), -1, *p.shape[-2:]) for p in (noisy, pilot)),
    )
    sums, cover, kept = np.zeros(noisy.shape), np.zeros(noisy.shape), []
    parts = [slice(None)] if step.joint else [slice(c, c + 1) for c in range(len(noisy))]
    last = noisy.shape[1] - step.depth
    for layer, z in enumerate(sorted({*range(0, last, step.depth), last})):
        origin = np.multiply(STAGGER, layer % step.step)
        for y, x in reference_places(shape[-2:], step, origin):
            group = plain_group(pilot[0], (z, y, x), step)
            kept.append(0)
            for part in parts:
                places = [(part, *cuboid(corner, step)) for corner in group]
                noisy_rows, pilot_rows = (
                    np.array([planes[place].ravel() for place in places], float)
                    for planes in (noisy, pilot if step.piloted else noisy)
                )
                patches, weights, gains = plain_filter(noisy_rows, pilot_rows, step)
                kept[-1] += gains
                for place, patch, weight in zip(places, patches, weights, strict=True):
                    sums[place] += weight * patch.reshape(sums[place].shape)
                    cover[place] += weight
    return (sums / cover).reshape(shape), np.mean(kept)


def noisy_and_pilot(rng, photo, channels, height, width):
    clean = np.moveaxis(photo[40 : 40 + height, 50 : 50 + width, :channels], -1, 0) / 20 - 5
    return [(clean + rng.normal(0, sigma, clean.shape)).astype(np.float32) for sigma in (1, 0.2)]


@pytest.mark.parametrize("rows, columns, depth", [(4, 16, 1), (25, 49, 32), (48, 75, 50)])
def test_products_and_transposes_match_numpy(rng, rows, columns, depth):
    left, right = rng.standard_normal((depth, rows)), rng.standard_normal((depth, columns))
    out = aligned_matrix(rows, columns)
    multiply(out, aligned(left), aligned(right), rows, columns, depth)
    assert_allclose(out[:rows, :columns], left.T @ right, atol=1e-4)

    out = aligned_matrix(columns, columns)
    upper_gram(out, aligned(right), columns, depth)
    assert_allclose(np.triu(out[:columns, :columns]), np.triu(right.T @ right), atol=1e-4)

    out = aligned_matrix(columns, depth)
    transpose(out, aligned(right), depth, columns)
    assert_array_equal(out[:columns, :depth], right.T.astype(np.float32))


def test_the_width_of_registers_changes_no_bit(rng, monkeypatch):
    guide = stack_planes(rng.standard_normal((1, 48, 48)))
    step = Pass(7, 32, 7, 16, ridge=1.0)

    def results(lanes):
        for module in (algebra, matching):
            monkeypatch.setattr(module, "REGISTER_LANES", lanes)
        product, search = aligned_matrix(4, 48), new_search(step)
        numba.njit(algebra._four_rows.py_func)(product, guide, guide, 0, (0, 48), (0, 40))
        measure = numba.njit(matching._measure.py_func)
        measure(guide, Stacking(1, 1, 48, 48), step, search, (0, 20, 20), 16, 0)
        assert product[:4].all() and search.distances.all()
        return np.concatenate([product, search.distances], axis=None)

    assert_array_equal(results(8), results(16))


@pytest.mark.parametrize("side", [4, 16, 28, 48, 76])
def test_the_inverse_needs_only_the_upper_triangle_and_no_clean_workspace(rng, side):
    samples = rng.standard_normal((side // 2, side))
    matrix = samples.T @ samples + np.eye(side)
    result, identity = aligned(np.triu(matrix)), aligned(np.eye(side))
    work = aligned(rng.standard_normal((side, 2 * len(identity))))
    invert(result, side, identity, work)
    assert_allclose(result[:side, :side], np.linalg.inv(matrix), atol=2e-5)


@pytest.mark.parametrize("scale", [1e-3, 1, 1e4])
@pytest.mark.parametrize("patch, radius, count", [(5, 8, 16), (8, 24, 48), (16, 3, 64)])
def test_a_group_is_the_nearest_patches(rng, scale, patch, radius, count):
    guide = (scale * rng.standard_normal((1, 45, 61))).astype(np.float32)
    step = Pass(patch, count, patch, radius, ridge=1, nearness=0.005 * scale**2)
    for place in [(0, 0, 0), (0, 20, 27), (0, 45 - patch, 61 - patch), (0, 3, 61 - patch)]:
        members = group_of(guide, place, step)
        assert tuple(members[0]) == place
        assert sorted(map(tuple, members)) == sorted(plain_group(guide, place, step))


def test_a_group_follows_what_moves(rng):
    scene = rng.standard_normal((80, 120)).astype(np.float32)
    frames = np.array([scene[3 * n : 3 * n + 50, 6 * n : 6 * n + 70] for n in range(7)])
    members = group_of(frames, (3, 20, 30), Pass(6, 16, 6, 4, ridge=1, reach=3))
    assert {(3 + n, 20 - 3 * n, 30 - 6 * n) for n in range(-3, 4)} <= set(map(tuple, members))


def test_equal_patches_make_a_group_of_distinct_places():
    members = group_of(np.ones((1, 30, 30)), (0, 10, 10), Pass(6, 32, 6, 8, ridge=1, nearness=0))
    assert len(np.unique(members, axis=0)) == 32
    assert ((members[:, 1:] >= 2) & (members[:, 1:] < 18)).all()


@pytest.mark.parametrize("step", PASSES, ids=lambda step: "-".join(map(str, step[:4])))
def test_every_pass_is_a_pca_of_each_group(rng, photo, step):
    assert step.step <= step.patch <= min(LANES, MIN_SIDE) and step.members % LANES == 0
    noisy, pilot = noisy_and_pilot(rng, photo, 3, 19, 23)
    if step.reach:
        frames = [noisy_and_pilot(rng, photo[n:, 2 * n :], 1, 16, 17) for n in range(6)]
        noisy, pilot = np.stack(frames, axis=2)
    result, kept = run_pass(noisy, pilot, step)
    expected, expected_kept = plain_pass(noisy, pilot, step)
    assert_allclose(result, expected, atol=2e-3)
    assert kept.k == pytest.approx(expected_kept, abs=0.02)


@pytest.mark.parametrize("piloted", [True, False])
@pytest.mark.parametrize("contrast", [1, 10])
def test_a_group_with_few_members_gets_the_same_filter(rng, photo, contrast, piloted):
    step = Pass(7, 16, 6, 5, 0.4, cut=(0.9, 0.0, 0.0), across_patches=False, piloted=piloted)
    noisy, pilot = noisy_and_pilot(rng, photo.astype(float) * contrast, 1, 25, 31)
    result, kept = run_pass(noisy, pilot, step)
    expected, expected_kept = plain_pass(noisy, pilot, step)
    assert_allclose(result, expected, atol=2e-3)
    assert kept.k == pytest.approx(expected_kept, abs=0.02)


def test_tiles_add_up_to_one_sweep(rng, photo):
    step = Pass(patch=4, members=16, step=2, radius=3, ridge=0.5)
    noisy, pilot = noisy_and_pilot(rng, photo, 1, 61, 47)
    assert_allclose(run_pass(noisy, pilot, step)[0], plain_pass(noisy, pilot, step)[0], atol=1e-3)


def test_passes_feed_back_and_blend(rng, photo):
    first = Pass(6, 16, 5, 4, ridge=2.0, piloted=False)
    second = Pass(5, 32, 4, 6, ridge=0.3, across_patches=False, feedback=0.6, blend=1.2)
    noisy, _ = noisy_and_pilot(rng, photo, 1, 24, 30)
    pilot, _ = plain_pass(noisy, noisy, first)
    final, expected_kept = plain_pass(0.6 * noisy + 0.4 * pilot, pilot, second)
    result, kept = run_passes(noisy, [first, second])
    assert_allclose(result, 1.2 * final - 0.2 * pilot, atol=1e-3)
    assert kept[:2] == pytest.approx((expected_kept, 25), abs=0.01)


@pytest.mark.parametrize("origin", [(0, 0), (64, 1472), (5, 3)])
@pytest.mark.parametrize("shape", [(16, 16), (17, 50), (43, 29)])
def test_references_cover_every_pixel(shape, origin):
    for step in PASSES:
        covered = np.zeros(shape, bool)
        for y, x in reference_places(shape, step, origin):
            assert 0 <= y <= shape[0] - step.patch and 0 <= x <= shape[1] - step.patch
            covered[y : y + step.patch, x : x + step.patch] = True
        assert covered.all()


@pytest.mark.parametrize("channels", [1, 3])
def test_overlapping_windows_are_averaged(rng, channels):
    windows = rng.standard_normal((2, 5, 6, 3, 4 * channels))
    sums, cover = np.zeros((2, 2, 7, 9 * channels))
    for y, x in np.ndindex(5, 6):
        place = np.s_[:, y : y + 3, x * channels : (x + 4) * channels]
        sums[place] += windows[:, y, x]
        cover[place] += 1
    means, counts = average_windows(windows, channels)
    assert_allclose(means, sums / cover)
    assert_array_equal(counts, cover)
