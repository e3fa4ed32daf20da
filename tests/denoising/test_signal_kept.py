"""What plainly stands above the noise keeps its size, and sums stay true."""

import numpy as np
import pytest
from helpers import with_noise
from numpy.testing import assert_allclose, assert_array_equal
from scipy.ndimage import gaussian_filter
from scipy.special import erf

import imgpca
from imgpca.denoising.giving_back.changes import lost_changes
from imgpca.denoising.giving_back.details import lost_details
from imgpca.denoising.giving_back.events import lost_events
from imgpca.denoising.local_pca import components_over_noise


def ground(*shape, width=5):
    values = gaussian_filter(np.random.default_rng(7).standard_normal(shape), width)
    return 500 + 25 * values / values.std()


def share_kept(scene, feature, **options):
    """Of a feature's height, by least squares, in noise of sigma 10."""
    noisy = with_noise(np.broadcast_to(scene, feature.shape), 10)
    after, before = (imgpca.denoise(one, sigma=10, **options) for one in (noisy + feature, noisy))
    return np.sum((after - before) * feature) / np.sum(feature**2)


def stars(side, width, snr, rng):
    y, x = np.indices((side, side))
    sky = np.zeros((side, side))
    for row, column in 12 + 24 * np.argwhere(np.ones((side // 24,) * 2)):
        distances = np.hypot(y - row - rng.uniform(-2, 2), x - column - rng.uniform(-2, 2))
        star = np.exp(-((distances / width) ** 2) / 2)
        sky += 10 * snr * star / np.linalg.norm(star)
    return sky


@pytest.mark.parametrize(("width", "effort"), [(0.7, "normal"), (1.2, "normal"), (2, "fast")])
def test_faint_stars_keep_their_height(rng, width, effort):
    assert 0.88 < share_kept(500, stars(144, width, 9, rng), effort=effort) < 1.05


def test_so_do_those_of_one_colour(rng):
    red = stars(144, 1.2, 14, rng)[..., None] * [1, 0, 0]
    assert 0.88 < share_kept(500, red) < 1.05


def test_a_filament_keeps_its_height():
    y, x = np.indices((96, 96))
    assert share_kept(500, 25.0 * (np.abs(x - 0.4 * y - 30) < 0.6)) > 0.9


@pytest.mark.parametrize("slope", [0, 0.3, 1])
def test_a_streak_in_one_frame_stays(slope):
    y, x = np.indices((64, 64))
    streak = np.zeros((12, 64, 64))
    streak[5] = 30 * (np.abs(x - slope * y - 5) < 0.6)
    assert 0.85 < share_kept(ground(64, 64), streak, axes="TYX") < 1.1


def test_a_streak_in_one_band_stays(rng):
    cube = np.dstack([ground(48, 48), ground(48, 48).T]) @ rng.random((2, 24))
    streak = np.zeros(cube.shape)
    streak[:, 20, 9] = 30
    assert 0.85 < share_kept(cube, streak, axes="YXC") < 1.1


@pytest.mark.parametrize("frames", [1, 3])
def test_a_flash_gains_no_height(frames):
    flashes = np.zeros((24, 48, 48))
    flashes[4 : 4 + frames, 10:13, 30:33] = flashes[15 : 15 + frames, 33:36, 8:11] = 50
    assert 0.9 < share_kept(ground(48, 48), flashes, axes="TYX") < 1.1


@pytest.mark.parametrize("period", [2, 16])
def test_a_faint_response_keeps_its_size(period):
    is_on = np.arange(48) % period < period / 2
    area = np.hypot(*(np.indices((48, 48)) - 22)) < 6
    response = 6 * np.multiply.outer(is_on - 0.5, gaussian_filter(1.0 * area, 1))
    assert 0.85 < share_kept(ground(48, 48), response, axes="TYX") < 1.15


def test_a_response_in_volumes_is_kept_with_no_options():
    response = np.zeros((32, 6, 20, 20))
    response[np.arange(32) % 16 < 8, 2:5, 8:12, 8:12] = 12
    clean = ground(6, 20, 20, width=1.5) + response
    report = imgpca.denoise_with_report(with_noise(clean, 10), axes="TZYX")
    assert report.sigma == pytest.approx(10, rel=0.08)
    varying = response - response.mean(axis=0)
    assert np.sum(report.image * varying) / np.sum(varying**2) > 0.85


def test_next_to_nothing_is_found_in_pure_noise(rng):
    noise = rng.standard_normal((32, 64, 64), np.float32)
    nothing = np.zeros_like(noise)
    assert lost_events(noise).std() < 0.04
    assert lost_changes(nothing, noise, ground(64, 64).astype(np.float32)).std() < 0.03
    assert not lost_details(noise, nothing, 1).any()


def test_long_tails_are_no_events(rng):
    assert lost_events(rng.laplace(0, 0.5**0.5, (32, 64, 64)).astype(np.float32)).std() < 0.15


@pytest.mark.parametrize("shape", [(20, 60), (60, 20)])
def test_the_components_over_noise_are_singular_vectors(rng, shape):
    matrix = rng.standard_normal(shape) + np.outer(*map(rng.standard_normal, shape))
    (found,) = components_over_noise(matrix, 1).T
    assert abs(found @ np.linalg.svd(matrix)[2][0]) == pytest.approx(1)


def test_whole_numbers_keep_the_sum_over_bands(rng):
    counts = rng.poisson(np.linspace(0.1, 0.6, 40), (32, 32, 40)).astype(np.uint16)
    whole, exact = (imgpca.denoise(counts, axes="YXC", dtype=one) for one in (None, "float32"))
    assert np.std((whole - exact)[..., 10:30].sum(axis=-1)) < 0.7


def test_whole_numbers_keep_the_sum_over_frames(rng):
    scene = 300 + 0.1 * ground(24, 24, width=1)
    frames = rng.normal(scene, 1.5, (96, 24, 24)).round().astype(np.uint16)
    result = imgpca.denoise(frames, axes="TYX", sigma=1.5)
    assert np.std(result.mean(axis=0) - scene) < np.std(frames.mean(axis=0) - scene)


def test_dither_leaves_gray_without_colour(rng):
    gray = rng.poisson(0.4, (48, 48, 1)).astype(np.uint8).repeat(3, axis=-1)
    result = imgpca.denoise(gray)
    assert_array_equal(result, result[..., ::-1])


@pytest.mark.parametrize("fwhm", [1.2, 1.6])
def test_despike_spares_sharp_stars_and_takes_hot_pixels(rng, fwhm):
    def profile(middle):
        return np.diff(erf((np.arange(65) - 0.5 - middle) / (fwhm / 2.355) / 2**0.5)) / 2

    places = 8 + 16 * np.argwhere(np.ones((4, 4))) + rng.uniform(-0.5, 0.5, (16, 2))
    sky = 300 + sum(2e4 * np.outer(profile(y), profile(x)) for y, x in places)
    noisy = rng.poisson(sky).astype(np.float32)
    noisy[16::16, 16::16] += 3000
    assert_allclose(imgpca.denoise(noisy, despike=True), sky, atol=500)
