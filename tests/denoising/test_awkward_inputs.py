"""Adaptive PCA on awkward inputs."""

import numpy as np
import pytest
from helpers import as_uint8, psnr, with_noise
from numpy.testing import assert_allclose, assert_array_equal

import imgpca


@pytest.fixture(scope="module")
def noisy(gray):
    pixels = with_noise(gray, 20).astype(float)
    pixels.flags.writeable = False
    return pixels


@pytest.mark.parametrize(
    "dtype, scale, offset",
    [
        ("u2", 4, 20_000),
        (">u2", 1, 200),
        ("i2", 100, -15_000),
        ("u4", 1e6, 3e9),
        ("i8", 1e15, 0),
        ("f2", 180, 0),
        ("f4", 1 / 255, 0),
        ("f4", 1e-30, 0),
        (">f4", 1e30, 0),
        ("f8", 1, 1e12),
        ("f8", 1e-140, 0),
        ("f8", 1e140, 0),
    ],
)
def test_any_type_and_units_are_denoised_alike(gray, noisy, dtype, scale, offset):
    values = noisy * scale + offset
    result = imgpca.denoise((values if "f" in dtype else values.round()).astype(dtype))
    assert result.dtype == np.dtype(dtype)
    assert psnr(gray, (result.astype(float) - offset) / scale) > 31.2


@pytest.mark.parametrize("kind", ["photons", "stripes"])
@pytest.mark.parametrize(
    "dtype, scale", [("f8", 1e-100), ("f8", 1e100), ("f4", 1e-30), ("f4", 1e30)]
)
def test_units_change_neither_the_result_nor_its_notes(rng, photo, kind, dtype, scale):
    clean = photo[:64, :96]
    if kind == "photons":
        noisy = 8.0 * rng.poisson(clean / 8 + 1)
    else:
        noisy = rng.normal(clean, 9) + rng.normal(0, 12, (96, 1))
    expected, scaled = (
        imgpca.denoise_with_report((noisy * factor).astype(dtype), effort="fast")
        for factor in (1, scale)
    )
    assert "poisson" in expected.noise.kind or any("destripe" in note for note in expected.notes)
    assert scaled.notes == expected.notes
    assert psnr(expected.image, scaled.image / scale) > 60


def test_the_order_in_memory_and_of_axes_does_not_matter(photo):
    noisy = with_noise(photo[:64, :80], 20)
    expected = imgpca.denoise(noisy)
    assert_allclose(imgpca.denoise(np.asfortranarray(noisy)), expected, atol=1e-3)
    first = imgpca.denoise(np.moveaxis(noisy, -1, 0).copy(), channel_axis=0)
    assert_allclose(np.moveaxis(first, 0, -1), expected, atol=1e-3)


@pytest.mark.parametrize("shape", [(1, 1), (1, 2), (2, 1), (3, 3), (2, 17), (15, 16), (17, 5)])
@pytest.mark.parametrize("channels", [(), (3,)])
@pytest.mark.parametrize("effort", ["fast", "best"])
def test_tiny_images_tend_to_their_mean(shape, channels, effort):
    noisy = with_noise(np.full(shape + channels, 100), 10)
    result = imgpca.denoise(noisy, sigma=10, effort=effort)
    assert result.shape == noisy.shape
    assert_allclose(result.mean(axis=(0, 1)), noisy.mean(axis=(0, 1)), atol=1.5)
    assert result.var(axis=(0, 1)).sum() <= 0.5 * noisy.var(axis=(0, 1)).sum()
    assert psnr(100, imgpca.denoise(noisy, effort=effort)) >= psnr(100, noisy)


@pytest.mark.parametrize(
    "part, floor", [(np.s_[:1], 31), (np.s_[:2], 34.5), (np.s_[:4], 35), (np.s_[:, :1], 28.5)]
)
def test_thin_images_are_denoised_without_options(gray, noisy, part, floor):
    assert psnr(gray[part], imgpca.denoise(noisy[part])) > floor


@pytest.mark.parametrize("sigma", [None, 5])
@pytest.mark.parametrize("blank", [np.zeros((40, 50), np.uint8), np.full((40, 50, 3), -7.25)])
def test_a_blank_frame_stays_blank(blank, sigma):
    assert_array_equal(imgpca.denoise(blank, sigma=sigma), blank)


@pytest.mark.parametrize("sigma", [None, 20])
@pytest.mark.parametrize("level", [0, 5])
def test_an_empty_colour_channel_stays_empty(photo, level, sigma):
    noisy = as_uint8(with_noise(photo, 20))
    noisy[..., 2] = level
    result = imgpca.denoise(noisy, sigma=sigma)
    assert_array_equal(result[..., 2], level)
    assert psnr(photo[..., :2], result[..., :2]) > 30


def test_a_scale_bar_does_not_fill_an_empty_channel(photo):
    noisy = as_uint8(with_noise(photo, 20)) * np.uint8([1, 1, 0])
    noisy[110:114, 100:140] = 255
    model = imgpca.estimate_noise(noisy)
    assert np.sqrt(model.variances) == pytest.approx([20, 20, 0], rel=0.05)
    result = imgpca.denoise(noisy, noise=model)
    assert_array_equal(result[..., 2], noisy[..., 2])
    assert_array_equal(result, imgpca.denoise(noisy))


@pytest.mark.parametrize("sigma", [None, 20])
def test_gray_in_three_channels_is_denoised_as_gray(noisy, sigma):
    result = imgpca.denoise(np.dstack([noisy] * 3), sigma=sigma)
    assert_array_equal(result, np.dstack([imgpca.denoise(noisy, sigma=sigma)] * 3))


def test_bands_each_have_their_own_noise(rng, photo):
    clean = np.dstack([photo, photo[::-1, :, 0]])
    noisy = clean + rng.standard_normal(clean.shape) * [8, 30, 15, 45]
    report = imgpca.denoise_with_report(noisy, alpha=False)
    assert np.sqrt(report.noise.variances) == pytest.approx([8, 30, 15, 45], rel=0.1)
    for band in range(4):
        assert_allclose(report.image[..., band], imgpca.denoise(noisy[..., band]), atol=1e-3)


def test_alpha_is_untouched_and_has_no_say(rng, photo):
    noisy, alpha = as_uint8(with_noise(photo, 20)), rng.integers(0, 256, photo.shape[:2], np.uint8)
    result = imgpca.denoise(np.dstack([noisy, alpha]))
    assert_array_equal(result, np.dstack([imgpca.denoise(noisy), alpha]))


GAPS = {
    "hole": (lambda y, x, chance: np.hypot(y - 80, x - 90) < 30, 31),
    "specks": (lambda y, x, chance: chance < 0.1, 30.8),
    "most pixels": (lambda y, x, chance: chance < 0.6, 28.1),
    "stripes": (lambda y, x, chance: y % 6 == 0, 30.6),
    "every other row": (lambda y, x, chance: y % 2 == 0, 29.2),
}


@pytest.mark.parametrize("name", GAPS)
@pytest.mark.parametrize("marker", [np.nan, np.inf, -9999])
def test_gaps_stay_in_place_and_out_of_the_estimate(rng, gray, noisy, name, marker):
    pattern, floor = GAPS[name]
    gaps = pattern(*np.indices(gray.shape), rng.random(gray.shape))
    report = imgpca.denoise_with_report(np.where(gaps, marker, noisy), nodata=-9999)
    assert_array_equal(report.image[gaps], marker)
    assert report.sigma == pytest.approx(20, rel=0.06)
    assert psnr(gray[~gaps], report.image[~gaps]) > floor
    assert report.variances[-1] > 0


def test_a_missing_channel_does_not_stop_the_others(photo):
    noisy = with_noise(photo, 20)
    noisy[..., 2] = np.nan
    result = imgpca.denoise(noisy)
    assert np.isnan(result[..., 2]).all()
    assert psnr(photo[..., :2], result[..., :2]) > 30


@pytest.mark.parametrize("shape", [(1, 1), (30, 30), (30, 30, 3), (3, 3, 20)])
def test_an_image_of_gaps_alone_stays_as_it_is(shape):
    axes = "YXC"[: len(shape)]
    assert np.isnan(imgpca.denoise(np.full(shape, np.nan), axes=axes)).all()


@pytest.mark.parametrize("fill", [-9999, 1e7, -3.4e38])
def test_an_undeclared_fill_value_does_no_harm(gray, noisy, fill):
    filled = noisy.astype(np.float32)
    filled[:, :120] = fill
    report = imgpca.denoise_with_report(filled)
    assert report.sigma == pytest.approx(20, rel=0.03)
    assert_allclose(report.image[:, :120], fill, rtol=2e-3)
    assert psnr(gray[:, 120:], report.image[:, 120:]) > 30.6


@pytest.mark.parametrize("mode", ["adaptive", "patch"])
@pytest.mark.parametrize("border", [0, -9999])
def test_a_border_is_not_lifted_to_the_dark_level(rng, gray, mode, border):
    counts = np.pad(7.0 * rng.poisson(gray / 8) + 100, 20, constant_values=border)
    report = imgpca.denoise_with_report(counts, mode=mode)
    assert report.noise.kind == "poisson-gaussian"
    assert_array_equal(report.image[counts == border], border)


def test_hot_pixels_stay_and_do_not_spread(rng, gray, noisy):
    hot = rng.random(gray.shape) < 0.001
    result = imgpca.denoise(np.where(hot, 60_000, noisy))
    assert_allclose(result[hot], 60_000, rtol=0.01)
    assert psnr(gray[~hot], result[~hot]) > 30.6


def test_colours_with_codes_may_be_gray_once_they_are_despiked():
    specks = 1.0 * np.random.default_rng(1).poisson(0.05, (2, 26, 2, 3))
    assert not imgpca.denoise(specks, axes="ZYXC", despike=True).any()
