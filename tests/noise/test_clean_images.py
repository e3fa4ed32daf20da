"""What holds no noise is left alone."""

import io

import numpy as np
import pytest
from helpers import as_uint8, psnr, with_noise
from numpy.testing import assert_array_equal
from PIL import Image
from scipy.ndimage import gaussian_filter
from skimage import data

import imgpca


def as_jpeg(image, quality):
    image.save(file := io.BytesIO(), "JPEG", quality=quality)
    return np.asarray(Image.open(file))


@pytest.fixture(scope="module")
def thumbnails():
    photos = (Image.fromarray(getattr(data, name)()) for name in ("astronaut", "cat", "coffee"))
    boxes = [(x, y, x + 150, y + 150) for x in (0, 100, 200, 300) for y in (0, 150)]
    return [as_jpeg(photo.resize((32, 32), box=box), 90) for photo in photos for box in boxes]


def test_thumbnails_are_kept(thumbnails):
    assert min(psnr(image, imgpca.denoise(image)) for image in thumbnails) > 35


def test_noise_in_a_thumbnail_is_still_found(thumbnails):
    sigmas = [imgpca.estimate_noise(with_noise(image, 15)).sigma for image in thumbnails]
    assert sigmas == pytest.approx([15] * len(sigmas), rel=0.15)


@pytest.mark.parametrize("name", ["grass", "gravel"])
@pytest.mark.parametrize("side", [96, 256])
def test_fine_texture_all_over_is_kept(name, side):
    ground = as_uint8(getattr(data, name)()[..., None] * [0.5, 0.7, 0.3])
    clean = as_jpeg(Image.fromarray(ground).resize((side, side), Image.LANCZOS), 85)
    assert psnr(clean, imgpca.denoise(clean, effort="fast")) > 40


def test_a_clean_frame_that_the_sample_missed_is_kept(rng, gray, monkeypatch):
    monkeypatch.setattr("imgpca.limits.CHUNK_VALUES", 2**17)
    corners = rng.integers(0, 130, (60, 2))
    clean = np.array([gray[y : y + 64, x : x + 64] for y, x in corners], float)
    noisy = with_noise(clean, 20)
    noisy[0] = clean[0]
    result = imgpca.denoise(noisy, axes="NYX", across_frames=False, effort="fast")
    assert psnr(clean[0], result[0]) > 45
    assert psnr(clean[1:], result[1:]) > psnr(clean[1:], noisy[1:]) + 6


@pytest.mark.parametrize("codes", [np.arange(12), np.array([11, 21, 22, 41, 42, 81, 90, 95])])
def test_a_ragged_map_of_classes_comes_back(rng, codes):
    scores = gaussian_filter(rng.normal(size=(len(codes), 128, 128)), (0, 4, 4))
    classes = codes[(scores / scores.std() + 0.6 * rng.normal(size=scores.shape)).argmax(axis=0)]
    assert_array_equal(imgpca.denoise(classes.astype(np.uint8), sigma=20), classes)


def test_few_counts_and_clipped_values_are_no_codes(rng):
    light = np.kron([[0.1, 12], [3, 0.1]], np.ones((64, 64)))
    assert (imgpca.denoise(rng.poisson(light), dtype="float32") - light).std() < 0.5
    clipped = with_noise(np.full((128, 128), 50), 25).clip(0)
    assert imgpca.denoise(clipped, effort="fast").min() > 35


def test_a_fourth_band_of_16_bits_is_denoised_and_a_png_takes_it_as_alpha(gray, tmp_path):
    clean = np.dstack([gray[:64, :64] * 10.0 + 500] * 4)
    noisy = with_noise(clean, 100).astype(np.uint16)
    assert (imgpca.denoise(noisy, effort="fast") - clean).std(axis=(0, 1)).max() < 65
    assert_array_equal(imgpca.denoise(noisy, alpha=True)[..., 3], noisy[..., 3])
    imgpca.write(tmp_path / "a.png", noisy)
    assert_array_equal(imgpca.read(tmp_path / "a.png").pixels, noisy)


def test_a_band_that_repeats_another_is_denoised_with_it(gray):
    clean = gray[:64, :64, None] * np.linspace(0.5, 1, 8)
    bands = [0, 1, 2, 3, 3, 4, 5, 6, 7]
    result = imgpca.denoise(with_noise(clean, 10)[..., bands], axes="YXC")
    assert_array_equal(result[..., 3], result[..., 4])
    assert (result - clean[..., bands]).std(axis=(0, 1)).max() < 4


def test_top_k_reports_the_sigma_of_the_pixels(rng):
    shapes = gaussian_filter(rng.normal(size=(30, 64, 64)), (0, 3, 3))
    images = with_noise(30 * shapes / shapes.std(), 2)
    assert imgpca.denoise_with_report(images, axes="NYX", k=5).sigma == pytest.approx(2, rel=0.1)
