"""Videos, volumes and movies, whose frames are denoised together."""

import numpy as np
import pytest
from helpers import psnr, with_noise
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from scipy.ndimage import gaussian_filter

import imgpca
from imgpca import limits
from imgpca.denoising.local_pca import shrink_locally
from imgpca.denoising.neighbours import Spectra, find_links
from imgpca.denoising.sequences import find_runs
from tools.scenes import Scenes
from tools.simulate_stacks import movie, volume

WHITE = imgpca.NoiseModel.white(1)


def pan(scene, frames, side=64, speed=2):
    return np.array(
        [scene[n : n + side, speed * n : speed * n + side] for n in range(frames)], float
    )


def gain(clean, noisy, axes, **options):
    """In dB, over each frame alone."""
    together, alone = (
        imgpca.denoise(noisy, axes=axes, across_frames=one, **options) for one in (True, False)
    )
    return psnr(clean, together) - psnr(clean, alone)


@pytest.fixture(scope="module")
def tissue():
    return 255 * volume(np.random.default_rng(2), 16, 48)[..., 0]


@pytest.fixture(scope="module")
def cells(photo):
    """A movie in photons, and the weights that give each cell's trace."""
    clean, shapes = movie(np.random.default_rng(3), Scenes([Image.fromarray(photo)]), 100, 48)
    return 120 * clean[..., 0], shapes / shapes.sum(axis=(1, 2), keepdims=True)


@pytest.mark.parametrize("effort", ["fast", "normal", "best"])
def test_a_video_gains(gray, effort):
    clean = pan(gray, 10)
    assert gain(clean, with_noise(clean, 20), "TYX", effort=effort) > 2.5


def test_a_colour_video_gains(photo):
    clean = pan(photo, 8)
    assert gain(clean, with_noise(clean, 20), "TYXC") > 2


def test_each_of_two_channels_gains(gray):
    clean = np.stack([pan(gray, 8), pan(gray[::-1], 8)], axis=1)
    assert gain(clean, with_noise(clean, 20), "TCYX") > 2


def test_a_volume_gains_whatever_its_axis_is_called(tissue):
    noisy = with_noise(tissue, 20)
    assert gain(tissue, noisy, "ZYX") > 2
    assert_array_equal(imgpca.denoise(noisy, axes="ZYX"), imgpca.denoise(noisy, axes="NYX"))


def test_time_and_depth_together_beat_depth_alone(tissue):
    clean = np.array([np.roll(tissue[:8], n, axis=2) for n in range(6)])
    noisy = with_noise(clean, 20)
    both = imgpca.denoise(noisy, axes="TZYX")
    assert psnr(clean, both) > psnr(clean, [imgpca.denoise(v, axes="ZYX") for v in noisy]) + 1
    assert_array_equal(imgpca.denoise(noisy.swapaxes(0, 1), axes="ZTYX").swapaxes(0, 1), both)


def test_without_across_frames_each_is_alone(gray):
    noisy = with_noise(pan(gray, 4), 20)
    report = imgpca.denoise_with_report(noisy, axes="TYX", sigma=20, across_frames=False)
    assert_allclose(report.image, [imgpca.denoise(one, sigma=20) for one in noisy], atol=1e-3)
    assert not report.across_frames


def test_a_cut_parts_the_runs(gray):
    clean = np.concatenate([pan(gray[50:, 60:], 5), pan(gray[120:, 130:], 6)])
    assert find_runs(with_noise(clean, 20)[None] / 20, WHITE) == [slice(0, 5), slice(5, 11)]


def test_copies_of_a_frame_do_not_keep_its_noise(gray):
    clean = gray[:80, :80]
    noisy = np.repeat(with_noise(clean, 20)[None], 6, axis=0)
    assert (
        psnr(clean, imgpca.denoise(noisy, axes="TYX")) > psnr(clean, imgpca.denoise(noisy[0])) - 0.3
    )


def test_two_levels_of_noise_may_take_turns(rng, gray):
    clean = pan(gray[50:, 60:], 6, speed=1)
    noisy = rng.normal(clean, np.resize([4, 40], 6)[:, None, None])
    assert gain(clean, noisy, "TYX") > -0.2


def test_the_shifts_of_a_shaking_scene_are_found(rng, gray):
    offsets = rng.integers(0, 7, (12, 2))
    frames = np.array([gray[40 + y : 120 + y, 60 + x : 140 + x] for y, x in offsets])
    shifts = Spectra(with_noise(frames, 20) / 20, WHITE).shifts()
    assert_array_equal(shifts - shifts[0], offsets[0] - offsets)


def test_a_movie_keeps_its_transients_and_has_better_traces(rng, cells):
    clean, weights = cells
    noisy = rng.poisson(clean).astype(np.float32)
    result = imgpca.denoise(noisy, axes="TYX")
    truth, raw, ours = (
        np.tensordot(one, weights, ((1, 2), (1, 2))) for one in (clean, noisy, result)
    )
    changes = truth - truth.mean(axis=0)
    assert np.sum(ours * changes) / np.sum(changes**2) > 0.9
    assert (ours - truth).std() < 0.9 * (raw - truth).std()
    assert psnr(clean, result) > psnr(clean, noisy) + 14


def test_a_shaking_movie_gains_and_stays_where_it_was(rng, cells):
    offsets = rng.integers(0, 4, (40, 2))
    clean = np.array(
        [f[y : y + 44, x : x + 44] for f, (y, x) in zip(cells[0], offsets, strict=False)]
    )
    assert gain(clean, rng.poisson(clean) * 1.0, "TYX") > 4


@pytest.mark.parametrize("side, sigmas", [(1, 10), (3, 4)])
def test_a_flash_stays(gray, side, sigmas):
    clean = np.repeat(gray[None, :64, :64], 20, axis=0).astype(float)
    flash, spot = np.zeros(clean.shape), np.s_[9, 30 : 30 + side, 20 : 20 + side]
    flash[spot] = 10 * sigmas
    result = imgpca.denoise(with_noise(clean + flash, 10), axes="TYX")
    assert (result - clean)[spot].mean() == pytest.approx(10 * sigmas, rel=0.25)


def test_a_line_in_one_spectrum_stays(rng, photo):
    clean = photo[:64, :64] @ gaussian_filter(rng.random((3, 60)), (0, 3))
    line = -40 * np.exp(-((np.arange(60) - 30) ** 2) / 2)
    lined = clean.copy()
    lined[20, 40] += line
    result = imgpca.denoise(with_noise(lined, 4), axes="YXC")
    assert (result - clean)[20, 40, 30] == pytest.approx(-40, rel=0.25)


def test_chunks_of_a_long_stack_leave_no_seams(gray, monkeypatch):
    clean = pan(gray, 64, speed=1)
    noisy, options = with_noise(clean, 20), {"axes": "TYX", "sigma": 20, "effort": "fast"}
    whole = imgpca.denoise(noisy, **options)
    monkeypatch.setattr(limits, "CHUNK_VALUES", 32 * 64 * 64)
    parts = imgpca.denoise(noisy, **options)
    assert not np.array_equal(parts, whole)
    assert (
        np.min([psnr(c, p) - psnr(c, w) for c, p, w in zip(clean, parts, whole, strict=True)])
        > -0.5
    )


@pytest.mark.parametrize("shape", [(2, 9, 9), (40, 3, 50), (30, 1, 1), (3, 17, 8), (5, 2, 12, 12)])
def test_tiny_frames_keep_their_shape_and_lose_noise(shape):
    noisy = with_noise(np.full(shape, 50.0), 5)
    result = imgpca.denoise(noisy, axes="TZYX" if len(shape) == 4 else "TYX", sigma=5)
    assert result.shape == shape and (result - 50).std() < 3


def test_threads_do_not_change_a_pixel(gray):
    noisy = with_noise(pan(gray, 12), 20)
    assert_array_equal(*(imgpca.denoise(noisy, axes="TYX", workers=n) for n in (1, 3)))


def test_local_shrinkage_keeps_a_component_and_drops_noise(rng):
    signal = np.multiply.outer(rng.standard_normal(60), rng.standard_normal((24, 24)))
    noise = rng.standard_normal(signal.shape)
    assert (shrink_locally(signal + noise, (12, 12)) - signal).std() < 0.2
    assert shrink_locally(noise, (12, 12)).std() < 0.02


def test_the_command_draws_the_stack_along_time(cli, gray):
    imgpca.write("a.tif", with_noise(pan(gray, 6), 20), axes="TYX")
    imgpca.write("b.tif", with_noise(gray[:64, :64], 20))
    stack, single = cli("denoise", "a.tif", "b.tif", "--figure", "--json").records
    assert (stack["across_frames"], single["across_frames"]) == (True, False)
    with Image.open(stack["figure"]) as tall, Image.open(single["figure"]) as plain:
        assert tall.height > plain.height
    (alone,) = cli("denoise", "a.tif", "--no-across-frames", "-o", "c.tif", "--json").records
    assert not alone["across_frames"]


@pytest.mark.parametrize(
    ("similarities", "links"),
    [
        ([0.9], [True]),
        ([0.2], [False]),
        ([0.9, 0.2], [True, False]),
        ([0.9, 0.2, 0.9], [True, False, True]),
        ([0.9, 0.9, 0.2, 0.9, 0.9], [True] * 5),
        ([0.9, 0.9, 0.1, 0.9, 0.9], [True, True, False, True, True]),
    ],
)
def test_a_weak_link_holds_only_amid_strong_ones(similarities, links):
    assert find_links(np.array(similarities)).tolist() == links
