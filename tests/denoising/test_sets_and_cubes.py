"""Sets of images, stacks of frames and cubes of bands."""

import numpy as np
import pytest
from helpers import as_uint8, psnr, with_noise
from numpy.testing import assert_array_equal
from scipy.ndimage import gaussian_filter
from skimage import data

import imgpca


def mixed_cube(photo, bands):
    return photo[:96, :112] @ np.random.default_rng(bands).random((3, bands)) / 1.5


@pytest.mark.parametrize("mode, axes", [("rows", "YX"), ("image", "NYX")])
@pytest.mark.parametrize("rank", [0, 3])
def test_the_rank_of_a_noisy_matrix_is_found(rng, mode, axes, rank):
    clean = rng.standard_normal((500, rank)) @ rng.standard_normal((rank, 40))
    clean = clean.reshape(500, 5, 8) if mode == "image" else clean
    report = imgpca.denoise_with_report(with_noise(clean, 0.5), mode=mode, axes=axes)
    assert report.k == rank
    assert report.sigma == pytest.approx(0.5, rel=0.03)
    assert (report.image - clean).std() < (0.15 if rank else 0.03)


def test_whole_images_are_shrunk_as_well_as_by_the_best_k(digits):
    noisy = with_noise(digits, 64)
    shrunk = psnr(digits, imgpca.denoise(noisy, mode="image"))
    assert shrunk > 17.8
    assert shrunk > psnr(digits, imgpca.denoise(noisy, mode="image", k=55))


def test_small_images_share_their_patches(digits):
    noisy = with_noise(digits[:101], 64)
    together = imgpca.denoise(noisy, axes="NYX", workers=3)
    alone = [imgpca.denoise(digit, sigma=64) for digit in noisy[:20]]
    assert psnr(digits[:20], together[:20]) > psnr(digits[:20], alone) + 1
    assert psnr(digits[:101], together) > 21.8
    assert_array_equal(together, imgpca.denoise(list(noisy), workers=1))


def test_a_set_of_small_colour_images_is_denoised(photo):
    tiles = photo[:128, :144].reshape(8, 16, 9, 16, 3).swapaxes(1, 2).reshape(-1, 16, 16, 3)
    assert psnr(tiles, imgpca.denoise(with_noise(tiles, 20), axes="NYXC")) > 31.2


def test_a_clean_set_is_left_alone(digits):
    assert_array_equal(imgpca.denoise(digits[:100], axes="NYX"), digits[:100])


@pytest.mark.parametrize("frames, side, least", [(6, 96, 0.7), (30, 48, 0.75)])
def test_an_event_of_one_frame_is_kept_and_does_not_spread(gray, frames, side, least):
    clean = np.repeat(gray[None, :side, :side], frames, axis=0).astype(float)
    spot = np.s_[:, 20:24, 10:14]
    event = np.zeros(clean.shape)
    event[spot][3] = -90
    result = imgpca.denoise(with_noise(clean + event, 20), axes="NYX")
    shares = (result - clean)[spot].mean(axis=(1, 2)) / -90
    assert shares[3] > least
    assert np.abs(np.delete(shares, 3)).max() < 0.1


def test_unrelated_frames_share_a_model_and_nothing_else(gray):
    noisy = with_noise(np.array([gray[:90, :90], gray[90:180, 90:180], gray[:90, 100:190]]), 20)
    report = imgpca.denoise_with_report(noisy, axes="NYX", workers=3)
    assert report.sigma == pytest.approx(20, rel=0.03)
    for frame, result in zip(noisy, report.image, strict=True):
        # The stack is centred on another value, whose rounding can tip a tie in one group.
        apart = np.abs(imgpca.denoise(frame, noise=report.noise, workers=1) - result)
        assert np.quantile(apart, 0.8) < 1e-3 and apart.mean() < 0.01
    assert not report.across_frames


def test_blank_frames_among_noisy_ones_stay_as_they_are(gray):
    frames = np.array([as_uint8(with_noise(gray, 30)), np.full_like(gray, 5), 0 * gray])
    result = imgpca.denoise(frames, axes="NYX")
    assert_array_equal(result[1:], frames[1:])
    assert psnr(gray, result[0]) > 29


@pytest.mark.parametrize("bands, floor", [(5, 36), (12, 37.1), (40, 42.1)])
def test_each_band_of_a_cube_has_its_own_noise(rng, photo, bands, floor):
    clean, sigmas = mixed_cube(photo, bands), np.linspace(6, 25, bands)
    noisy = clean + sigmas * rng.standard_normal(clean.shape)
    report = imgpca.denoise_with_report(noisy, axes="YXC", workers=3)
    assert (report.mode, report.k) == ("spectral", pytest.approx(3, abs=1))
    assert np.sqrt(report.noise.variances) == pytest.approx(sigmas, rel=0.15)
    assert psnr(clean, report.image) > floor
    assert_array_equal(report.image, imgpca.denoise(noisy, axes="YXC", workers=1))


@pytest.mark.parametrize("bands, peak, floor", [(12, 25, 31.4), (40, 25, 35), (40, 2.5, 28)])
def test_a_cube_of_photon_counts_is_denoised(rng, photo, bands, peak, floor):
    clean = mixed_cube(photo, bands) / 255 * peak
    report = imgpca.denoise_with_report(rng.poisson(clean).astype(np.float32), axes="YXC")
    assert np.median(report.noise.gains) == pytest.approx(1, rel=0.15)
    assert psnr(clean, report.image, peak) > floor


@pytest.mark.parametrize("bands", [6, 40])
@pytest.mark.parametrize("photons", [False, True])
def test_constant_bands_and_gaps_in_a_cube_stay(rng, photo, bands, photons):
    clean = mixed_cube(photo, bands)
    noisy = 2.0 * rng.poisson(clean / 2) if photons else with_noise(clean, 15)
    noisy[..., 1] = clean[..., 1] = 5
    noisy[..., 4] = noisy[5:9, 5:30] = noisy[50, 60, 2] = np.nan
    result, valid = imgpca.denoise(noisy, axes="YXC"), ~np.isnan(noisy)
    assert_array_equal(np.isnan(result), ~valid)
    assert_array_equal(result[..., 1], noisy[..., 1])
    assert psnr(clean[valid], result[valid]) > (40.2 if bands == 40 else 33.7)


@pytest.mark.parametrize("bands", [5, 40])
def test_a_line_scan_is_a_cube(photo, bands):
    clean = mixed_cube(photo, bands)[:1]
    assert psnr(clean, imgpca.denoise(with_noise(clean, 15), axes="YXC")) > 29.5


def test_unrelated_bands_are_not_taken_for_noise(gray):
    corners = [(y, x) for y in range(0, 140, 30) for x in range(0, 140, 35)]
    clean = np.dstack([gray[y : y + 64, x : x + 64] for y, x in corners])
    report = imgpca.denoise_with_report(with_noise(clean, 15), axes="YXC")
    assert report.sigma == pytest.approx(15, rel=0.08)
    assert psnr(clean, report.image) > 29


def spots(rng, count):
    return gaussian_filter(1.0 * (rng.random((64, 64, count)) < 0.01), (1, 1, 0))


@pytest.mark.parametrize("materials", [2, 4])
def test_a_cube_with_no_noise_at_all_stays(rng, materials):
    cube = np.float32(spots(rng, materials) @ rng.random((materials, 24)))
    assert np.abs(imgpca.denoise(cube, axes="YXC") - cube).max() < 1e-3 * cube.max()


def test_unrelated_bands_lose_no_more_than_each_alone(rng):
    corners = rng.integers(0, 400, (20, 2))
    cube = np.dstack([data.grass()[y : y + 96, x : x + 96] for y, x in corners]) / 255
    alone = np.dstack([imgpca.denoise(band) for band in np.moveaxis(cube, -1, 0)])
    assert (imgpca.denoise(cube, axes="YXC") - cube).std() <= (alone - cube).std() + 1e-3


def test_the_zeros_of_amplified_photons_are_not_taken_for_clipping(rng):
    photons = rng.poisson(1 + 20 * spots(rng, 1) * rng.random(6))
    cube = 30 * rng.gamma(photons + 1e-9)
    assert imgpca.denoise(cube, axes="YXC").mean() == pytest.approx(cube.mean(), rel=0.03)


def test_detail_that_only_the_sharp_bands_resolve_stays(rng):
    cover, crowns = gaussian_filter(rng.normal(size=(2, 96, 96, 1)), (0, 0.7, 0.7, 0))
    clean = 1000 + 300 * cover * rng.normal(size=10) + 600 * crowns * (np.arange(10) > 5)
    noisy = np.empty_like(clean)
    for band, step in enumerate([1, 1, 1, 2, 2, 2, 1, 2, 2, 2]):
        means = clean[..., band].reshape(-1, step, 96 // step, step).mean(axis=(1, 3))
        noisy[..., band] = np.kron(rng.normal(means, 8), np.ones((step, step)))
    errors = (imgpca.denoise(noisy, axes="YXC") - clean).std(axis=(0, 1))
    assert errors[[0, 1, 2, 6]].max() < 9.5
