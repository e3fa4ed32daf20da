"""Adaptive PCA on single pictures: its quality and its options."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import as_uint8, psnr, with_noise
from numpy.testing import assert_allclose, assert_array_equal

import imgpca
from imgpca.denoising.nonlocal_pca.pyramid import denoise_planes
from imgpca.denoising.nonlocal_pca.schedules import SCHEDULES


@pytest.mark.parametrize(
    "name, effort, floor",
    [
        ("gray", "fast", 30.65),
        ("gray", "normal", 31.2),
        ("gray", "best", 31.38),
        ("photo", "fast", 31.35),
        ("photo", "normal", 31.8),
        ("photo", "best", 31.82),
    ],
)
def test_each_effort_reaches_its_floor(request, name, effort, floor):
    clean = request.getfixturevalue(name)
    assert psnr(clean, imgpca.denoise(with_noise(clean, 20), sigma=20, effort=effort)) > floor


@pytest.mark.parametrize("sigma, floor", [(5, 38.9), (20, 31.2), (50, 26.5), (100, 22.9)])
def test_no_options_are_needed_even_for_clipped_noise(gray, sigma, floor):
    report = imgpca.denoise_with_report(as_uint8(with_noise(gray, sigma)), reference=gray)
    assert (report.mode, report.noise.kind) == ("adaptive", "white")
    assert report.sigma == pytest.approx(sigma, rel=0.04)
    assert report.psnr == pytest.approx(psnr(gray, report.image))
    assert report.psnr > floor


def test_clipped_shadows_are_not_lifted():
    clean = np.repeat([[4.0, 128.0]], 100, axis=0).repeat(80, axis=1)
    noisy = as_uint8(with_noise(clean, 25))
    assert noisy[:, :70].mean() > 11
    assert imgpca.denoise(noisy)[:, :70].mean() == pytest.approx(4, abs=1)


@pytest.mark.parametrize("peak, floor", [(1, 19.8), (5, 24.9), (30, 29.1)])
def test_photon_noise_goes_and_the_brightness_stays(rng, gray, peak, floor):
    clean = gray / 255 * peak
    counts = rng.poisson(clean).astype(np.float32)
    result = imgpca.denoise(counts)
    assert psnr(clean, result, peak) > floor
    assert result.mean() == pytest.approx(counts.mean(), rel=0.01)


def test_colours_of_unequal_noise_help_each_other(rng, photo):
    noisy = photo + rng.standard_normal(photo.shape) * [5, 10, 30]
    report = imgpca.denoise_with_report(noisy, reference=photo)
    assert np.sqrt(report.noise.variances) == pytest.approx([5, 10, 30], rel=0.08)
    assert report.noise.kind == "white" and report.psnr > 34.6


@pytest.mark.parametrize("effort", ["fast", "normal"])
def test_workers_do_not_change_a_pixel(photo, effort):
    noisy = with_noise(photo, 20)
    one = imgpca.denoise(noisy, effort=effort, workers=1)
    for workers in (2, 5):
        assert_array_equal(imgpca.denoise(noisy, effort=effort, workers=workers), one)


def test_regions_leave_no_seams(gray, monkeypatch):
    noisy = with_noise(gray, 20)
    whole = imgpca.denoise(noisy, sigma=20)
    monkeypatch.setattr("imgpca.limits.CHUNK_SIDE", 128)
    parts = imgpca.denoise(noisy, sigma=20)
    assert not np.array_equal(parts, whole)
    assert psnr(gray, parts) == pytest.approx(psnr(gray, whole), abs=0.03)
    for seam in (np.s_[126:130], np.s_[:, 126:130]):
        assert psnr(gray[seam], parts[seam]) == pytest.approx(
            psnr(gray[seam], whole[seam]), abs=0.1
        )
    difference = parts - whole
    for axis in (0, 1):
        steps = np.abs(np.diff(difference, axis=axis)).mean(axis=1 - axis)
        assert steps[127] < 0.3


@pytest.mark.parametrize("options", [{"sigma": 0}, {"strength": 0}])
def test_no_noise_means_no_change(photo, options):
    noisy = with_noise(photo, 20)
    report = imgpca.denoise_with_report(noisy, **options)
    assert_array_equal(report.image, noisy)
    assert not np.shares_memory(report.image, noisy)
    assert (report.k, report.removed_rms) == (None, 0)


def test_strength_is_a_factor_on_sigma(gray):
    noisy = with_noise(gray, 20)
    scaled = imgpca.denoise(noisy, sigma=10, strength=2)
    assert psnr(imgpca.denoise(noisy, sigma=20), scaled) > 70
    reports = [imgpca.denoise_with_report(noisy, strength=factor) for factor in (0.5, 1, 2)]
    assert reports[0].removed_rms < 10 < 18 < reports[1].removed_rms < 20 < reports[2].removed_rms
    assert reports[0].k > reports[1].k > reports[2].k


def test_a_model_gives_what_its_estimate_would(photo):
    noisy = as_uint8(with_noise(photo, 20))
    model = imgpca.estimate_noise(noisy)
    assert_array_equal(imgpca.denoise(noisy, noise=model), imgpca.denoise(noisy))


def test_a_model_from_a_gray_ramp_serves_a_colour_photo(rng, photo):
    model = imgpca.estimate_noise(4.0 * rng.poisson(np.tile(np.linspace(1, 60, 200), (200, 1))))
    noisy = 4.0 * rng.poisson(photo / 4)
    assert psnr(photo, imgpca.denoise(noisy, noise=model)) > 31


def test_a_model_does_not_cut_another_image_to_its_own_range(rng, gray):
    model = imgpca.estimate_noise(as_uint8(rng.normal(30, 2, (100, 100))))
    noisy = as_uint8(with_noise(gray, 2))
    assert psnr(gray, imgpca.denoise(noisy, noise=replace(model, clip=(24, 36)))) > 44.4


def test_a_model_of_another_kind_is_refused(photo, gray):
    model = imgpca.estimate_noise(with_noise(photo, 20))
    with pytest.raises(imgpca.InputError, match="of colour, but the image has 1 band"):
        imgpca.denoise(gray, noise=model)


@pytest.mark.parametrize(
    "options, message",
    [
        ({"sigma": -1}, "sigma=-1"),
        ({"strength": np.nan}, "strength=nan"),
        ({"effort": "slow"}, "fast, normal, best"),
        ({"noise": 20}, "a number as sigma"),
        ({"sigma": 1, "noise": imgpca.NoiseModel.white(1)}, "cannot be combined"),
    ],
)
def test_bad_options_are_explained(gray, options, message):
    with pytest.raises(imgpca.OptionError, match=message):
        imgpca.denoise(gray, **options)


def test_the_report_describes_a_typical_group(gray):
    noisy = with_noise(gray, 20)
    report = imgpca.denoise_with_report(noisy)
    assert (report.k, report.n_components) == (pytest.approx(6.4, abs=0.3), 64)
    assert np.median(report.variances) == pytest.approx(20**2, rel=0.15)
    assert_allclose(report.variance_kept, report.image.var() / noisy.var(), rtol=1e-4)


@pytest.mark.parametrize("mode, floor", [("patch", 30.0), ("rows", 26.4), ("spectral", 31.6)])
def test_one_pca_chooses_its_own_components(photo, mode, floor):
    report = imgpca.denoise_with_report(with_noise(photo, 20), mode=mode, reference=photo)
    assert report.sigma == pytest.approx(20, rel=0.03)
    assert report.psnr > floor


def test_plain_ground_rests_but_a_weave_too_fine_for_the_coarser_scale_stays(rng):
    weave = 4.0 * (-1) ** np.arange(128) * (np.arange(128) >= 64)
    clean = np.broadcast_to(weave, (1, 128, 128))
    noisy = np.float32(clean + rng.normal(size=clean.shape))
    first, *others = SCHEDULES["fast"].gray
    passes = first._replace(plain=0.12), *others
    result, _ = denoise_planes(noisy, imgpca.NoiseModel.white(1), 1, passes)
    assert result[..., :48].std() < 0.15
    assert (result - clean)[..., 80:].std() < 0.4
