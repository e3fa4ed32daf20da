"""Noise that is not alike everywhere, and what must not steer its estimate."""

import io
import json
import pickle
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers import as_uint8, psnr, with_noise
from numpy.testing import assert_allclose, assert_array_equal

import imgpca
from benchmarks import robustness
from imgpca import NoiseModel

GOLDEN = Path(__file__).parent.parent / "golden"
FULL_MODEL = NoiseModel(
    3.0,
    gains=(0.5,),
    variances=(2.0,),
    clip=(0, np.inf),
    quadratics=(0.01,),
    level_map=((1.0, 2.0), (0.5, 1.0)),
    frame_levels=(1.0, 1.5),
)


def shortfall(clean, noisy, told, **options):
    """In dB, of blind against told."""
    results = (imgpca.denoise(noisy, noise=one, effort="fast", **options) for one in (told, None))
    return np.subtract(*(psnr(clean, result) for result in results))


def test_noise_that_grows_to_the_corners_is_followed(rng, gray):
    levels = 1 + 5 * np.add.outer(*(np.linspace(-0.5, 0.5, n) ** 2 for n in gray.shape))
    noisy = rng.normal(gray, 8 * levels)
    told = replace(NoiseModel.white(8), level_map=tuple(map(tuple, levels)))
    assert shortfall(gray, noisy, told) < 0.7
    one_level = imgpca.denoise(noisy, sigma=8 * np.sqrt(np.mean(levels**2)), effort="fast")
    assert psnr(gray, imgpca.denoise(noisy, noise=told, effort="fast")) > psnr(gray, one_level) + 1


def test_each_frame_has_its_own_level(rng, gray):
    clean = np.array([gray[:96, :96], gray[100:196, :96], gray[:96, 100:196]], float)
    sigmas = np.array([5.0, 15, 40])
    noisy = rng.normal(clean, sigmas[:, None, None])
    model = imgpca.estimate_noise(noisy, axes="NYX")
    assert_allclose(np.sqrt(model.variances) * model.frame_levels, sigmas, rtol=0.2)
    result = imgpca.denoise(noisy, axes="NYX")
    for truth, frame, own, sigma in zip(clean, noisy, result, sigmas, strict=True):
        assert psnr(truth, own) > psnr(truth, imgpca.denoise(frame, sigma=sigma)) - 0.3


def test_speckle_is_found_and_removed_with_its_mean_kept(rng, gray):
    clean = np.exp(gray / 80)
    noisy = clean * rng.gamma(8, 1 / 8, clean.shape)
    report = imgpca.denoise_with_report(noisy, reference=clean)
    assert report.noise.kind == "speckle"
    assert report.noise.quadratics[0] == pytest.approx(1 / 8, rel=0.2)
    assert report.psnr > report.input_psnr + 10
    assert report.image.mean() == pytest.approx(noisy.mean(), rel=0.01)


def test_a_bayer_mosaic_keeps_its_pattern(rng, photo):
    sites = np.tile(np.eye(3)[[[0, 1], [1, 2]]], (65, 76, 1)) * [0.5, 1, 0.3]
    clean = (photo[:130, :152] * sites).sum(axis=-1)
    report = imgpca.denoise_with_report(rng.normal(clean, 8), reference=clean)
    assert report.sigma == pytest.approx(8, rel=0.15)
    assert report.psnr > report.input_psnr + 4.5


@pytest.mark.parametrize("value, sigma", [(0, 0), (255, 0), (16, 0.5)])
def test_a_bar_does_not_steer_the_estimate(rng, gray, value, sigma):
    noisy = rng.normal(gray, 20)
    noisy[:70] = rng.normal(value, sigma, noisy[:70].shape)
    result, alone = imgpca.denoise(noisy), imgpca.denoise(noisy[70:])
    assert psnr(gray[80:], result[80:]) > psnr(gray[80:], alone[10:]) - 0.3
    if not sigma:
        assert_array_equal(result[:70], value)


@pytest.mark.parametrize("fill", [-9999, 1e20])
def test_a_fill_value_that_is_not_declared_comes_back(gray, fill):
    noisy, gap = with_noise(gray, 15), np.zeros(gray.shape, bool)
    gap[40:90, 30:70] = gap[:, 150] = True
    declared = imgpca.denoise(np.where(gap, np.nan, noisy))
    result = imgpca.denoise(np.where(gap, fill, noisy))
    assert_array_equal(result[gap], np.float32(fill))
    assert psnr(gray[~gap], result[~gap]) > psnr(gray[~gap], declared[~gap]) - 0.1


def test_colours_under_clear_pixels_do_not_count(rng, photo):
    pixels = np.dstack([as_uint8(with_noise(photo, 10)), np.full(photo.shape[:2], 255, np.uint8)])
    pixels[:80] = np.append(rng.integers(0, 255, (80, 153, 3)), np.zeros((80, 153, 1)), axis=-1)
    assert imgpca.estimate_noise(pixels).sigma == pytest.approx(10, rel=0.1)


@pytest.mark.parametrize("model", [FULL_MODEL, replace(NoiseModel.white(2), local=(0.5, 2.0, 1.0))])
def test_a_model_survives_a_file_and_a_pickle(model):
    model.save(file := io.BytesIO())
    assert NoiseModel.load(io.BytesIO(file.getvalue())) == model
    assert pickle.loads(pickle.dumps(model)) == model


def test_the_models_that_releases_saved_still_load():
    first = NoiseModel.load(GOLDEN / "noise-model-1.json")
    assert first == replace(FULL_MODEL, spectrum=((2.0, 2.0, 1.5, 1.5, 1.0, 1.0, 0.5, 0.5),))
    second = NoiseModel.load(GOLDEN / "noise-model-2.json")
    assert replace(second, directions=None) == first
    assert_array_equal(second.directions, np.broadcast_to([1.0, 0.5] * 16, (1, 32, 32)))


def test_an_edited_sigma_scales_the_model():
    FULL_MODEL.save(file := io.BytesIO())
    edited = json.loads(file.getvalue()) | {"sigma": 6, "imgpca_noise_model": "2"}
    assert NoiseModel.load(io.BytesIO(json.dumps(edited).encode())) == FULL_MODEL.scaled(2)


def test_the_sigma_that_is_reported_is_the_one_that_is_used(gray):
    stale = NoiseModel(5.0, gains=(0.0,), variances=(400.0,))
    assert imgpca.denoise_with_report(with_noise(gray[:40, :40], 20), noise=stale).sigma == 20


def test_the_command_takes_a_saved_model(cli, gray):
    noisy, model = with_noise(gray, 20), NoiseModel.white(12)
    imgpca.write("a.tif", noisy), model.save("camera.json")
    assert cli("denoise", "a.tif", "--noise", "camera.json").code == 0
    assert_array_equal(imgpca.read("denoised/a.tif").pixels, imgpca.denoise(noisy, sigma=12))


@pytest.mark.parametrize(
    "text, message",
    [
        ("", "not a noise model"),
        ("[1]", "not a noise model"),
        ('{"imgpca_noise_model": 3}', "newer version"),
        ('{"imgpca_noise_model": 1, "sigma": -1, "gains": [0], "variances": [1]}', "sigma"),
        ('{"imgpca_noise_model": 1, "sigma": 1, "gains": [0], "variances": [1, 1]}', "variances"),
    ],
)
def test_a_bad_model_file_is_explained(text, message):
    with pytest.raises(imgpca.FormatError, match=message):
        NoiseModel.load(io.BytesIO(text.encode()))


def test_blind_is_close_to_told_on_a_sample_of_the_benchmark():
    outcomes = [robustness.run_case(seed, (128,)) for seed in range(2 * len(robustness.KINDS))]
    typical, most = np.quantile([one.shortfall for one in outcomes], [0.5, 0.85])
    assert typical < 0.2 and most < 1.5
    assert min(one.gain for one in outcomes) > -1
