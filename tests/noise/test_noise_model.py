import io

import numpy as np
import pytest
from conftest import sample
from helpers import as_uint8, psnr, with_noise
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from scipy.ndimage import gaussian_filter
from scipy.stats import poisson
from skimage import data

import imgpca
from imgpca.noise.clipping import find_clip, observed_variance, unclip
from imgpca.noise.model import OPPONENT, opponent_rotation
from imgpca.noise.stabilisation import restore, stabilise


def blurred_noise(rng, shape, width):
    noise = gaussian_filter(rng.standard_normal(shape), (width, width, 0)[: len(shape)])
    return noise / noise.std()


@pytest.mark.parametrize("sigma", [8, 25, 100])
@pytest.mark.parametrize("name", ["camera.png", "astronaut.png", "cat.png"])
def test_the_sigma_of_white_noise_is_found(name, sigma):
    model = imgpca.estimate_noise(with_noise(sample(name), sigma))
    assert model.kind == "white"
    assert model.sigma == pytest.approx(sigma, rel=0.05)


def test_clipped_noise_is_measured_as_it_was_before(gray):
    model = imgpca.estimate_noise(as_uint8(with_noise(gray, 80)))
    assert (model.kind, model.clip) == ("white", (0, 255))
    assert model.sigma == pytest.approx(80, rel=0.04)


def test_only_a_pile_of_values_is_a_clip(rng):
    values = rng.standard_normal((100, 100))
    assert find_clip(values) == (-np.inf, np.inf)
    assert find_clip(values.clip(max=2)) == (-np.inf, 2)


@pytest.mark.parametrize("truth", [0, 10, 40, 128, 250])
def test_the_moments_of_clipped_noise_match_a_simulation(rng, truth):
    clipped = rng.normal(truth, 30, 400_000).clip(0, 255)
    mean = clipped.mean(keepdims=True)
    assert unclip(mean, 30, (0, 255)) == pytest.approx([truth], abs=0.25)
    assert observed_variance(mean, 30, (0, 255)) == pytest.approx([clipped.var()], rel=0.01)


@pytest.mark.parametrize("gain, read_noise, offset", [(1, 0, 0), (7, 5, 100), (0.02, 0.03, -1)])
def test_poisson_gaussian_noise_is_recognised(rng, gain, read_noise, offset):
    photons = sample("camera.png") / 6
    noisy = gain * rng.poisson(photons) + rng.normal(offset, read_noise, photons.shape)
    model = imgpca.estimate_noise(noisy)
    assert model.kind == "poisson-gaussian"
    counts = np.array([5, 35])
    variances = model.gains[0] * (gain * counts + offset) + model.variances[0]
    assert_allclose(variances, gain**2 * counts + read_noise**2, rtol=0.1)


@pytest.mark.parametrize("photons", [0.1, 0.5, 2, 10, 200])
def test_the_inverse_anscombe_transform_is_unbiased(photons):
    model = imgpca.NoiseModel(1.0, gains=(3.0,), variances=(-300.0,))  # the dark level is 100
    counts = np.arange(400)
    stable, chances = stabilise(3.0 * counts[:, None] + 100, model), poisson.pmf(counts, photons)
    mean = chances @ stable
    assert (restore(mean[None], model) - 100) / 3 == pytest.approx(photons, rel=0.01, abs=0.01)
    if photons >= 10:
        assert chances @ (stable - mean) ** 2 == pytest.approx(1, rel=0.01)


@pytest.mark.parametrize(
    "name, width, floor",
    [("camera.png", 1, 31.2), ("astronaut.png", 0.6, 34.9), ("cat.png", 1, 32.2)],
)
def test_correlated_noise_is_found_and_removed(rng, name, width, floor):
    clean = sample(name)
    noisy = clean + 10 * blurred_noise(rng, clean.shape, width)
    report = imgpca.denoise_with_report(noisy, reference=clean)
    assert report.noise.kind == "correlated"
    assert report.sigma == pytest.approx(10, rel=0.3)
    assert report.psnr > floor


def test_noise_that_went_through_jpeg_is_removed():
    clean, file = sample("astronaut.png"), io.BytesIO()
    Image.fromarray(as_uint8(with_noise(clean, 15))).save(file, "JPEG", quality=75)
    report = imgpca.denoise_with_report(np.asarray(Image.open(file)), reference=clean)
    assert report.noise.correlated and report.psnr > 32.3


@pytest.mark.parametrize("name, floor", [("grass", 38), ("gravel", 45), ("brick", 54), ("cat", 45)])
def test_clean_texture_is_left_alone(name, floor):
    clean = getattr(data, name)()[:300, :300]
    assert psnr(clean, imgpca.denoise(clean)) > floor


@pytest.mark.parametrize("name", ["checkerboard", "shepp_logan_phantom"])
def test_graphics_have_no_noise(name):
    drawing = getattr(data, name)()
    assert imgpca.estimate_noise(drawing).kind == "none"
    assert_array_equal(imgpca.denoise(drawing), drawing)


@pytest.mark.parametrize("shape", [(1, 2000), (3, 700), (2000, 1), (5, 400)])
def test_the_noise_of_a_thin_image_is_found(shape):
    assert imgpca.estimate_noise(with_noise(np.zeros(shape), 7)).sigma == pytest.approx(7, rel=0.1)


def test_gray_has_no_chroma_whatever_the_noise_of_each_channel():
    sigmas = np.array([5.0, 10, 30])
    rotation = opponent_rotation((0, 0, 0), sigmas**2)
    assert_allclose(rotation @ rotation.T, np.eye(3), atol=1e-12)
    assert_allclose(rotation @ (1 / sigmas), [np.linalg.norm(1 / sigmas), 0, 0], atol=1e-12)
    assert_allclose(opponent_rotation((0, 0, 0), (4, 4, 4 + 1e-9)), OPPONENT, atol=1e-9)


def test_scaling_a_model_scales_its_deviation():
    model = imgpca.NoiseModel(3.0, gains=(2.0,), variances=(5.0,))
    assert model.scaled(2) == imgpca.NoiseModel(6.0, gains=(8.0,), variances=(20.0,))


def test_resampled_speckle_is_found_in_power_over_a_wide_range(rng, gray):
    from scipy.ndimage import gaussian_filter

    fields = gaussian_filter(rng.normal(size=(8, *gray.shape)), (0, 0.8, 0.8))
    speckle = np.mean(fields**2, axis=0) / fields.var()
    clean = 10 ** (gray / 100)
    result = imgpca.denoise(clean * speckle, effort="fast")
    assert np.std(np.log(result / clean)) < 0.8 * np.std(np.log(speckle))
