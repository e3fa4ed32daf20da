"""Noise that is stronger in some directions."""

import numpy as np
import pytest
from helpers import psnr, with_noise
from numpy.testing import assert_allclose
from scipy.fft import fft2, fftfreq, ifft2
from scipy.ndimage import gaussian_filter

import imgpca
from imgpca.noise.directions import SIDE, measure_directions, scale_directions


def smear(shape, angle):
    along = np.cos(angle) * fftfreq(shape[0])[:, None] + np.sin(angle) * fftfreq(shape[1])
    spectrum = 1 / (1 + (along / 0.1) ** 2) + 0.1
    return spectrum / np.sqrt(np.mean(spectrum**2))


def filtered(values, spectrum):
    return ifft2(fft2(values) * spectrum).real


@pytest.mark.parametrize("angle", [0, 0.7, -0.7])
def test_the_table_follows_the_true_spectrum_around_a_ring(rng, angle):
    noise = filtered(rng.standard_normal((300, 300)), smear((300, 300), angle))
    table = measure_directions(noise[None].astype(np.float32))
    ring = np.abs(np.hypot(fftfreq(SIDE)[:, None], fftfreq(SIDE)) - 0.3) < 0.02
    truth = smear((SIDE, SIDE), angle)[ring]
    assert_allclose(table[ring], truth / np.sqrt(np.mean(truth**2)), rtol=0.25)


def test_scaling_is_undone_exactly(rng):
    planes = rng.standard_normal((2, 70, 45))
    table = smear((SIDE, SIDE), 1)
    scaled = scale_directions(planes, table, -1)
    assert np.abs(scaled - planes).mean() > 0.5
    assert_allclose(scale_directions(scaled, table, 1), planes, atol=1e-4)


@pytest.mark.parametrize("angle", [np.pi / 2, 2.2])
def test_smeared_noise_goes_nearly_as_if_it_were_known(rng, gray, angle):
    clean = gaussian_filter(gray.astype(float), 1)
    spectrum = smear(clean.shape, angle)
    noisy = clean + 10 * filtered(rng.standard_normal(clean.shape), spectrum)
    whitened = imgpca.denoise(filtered(noisy, 1 / spectrum), sigma=10, effort="fast")
    report = imgpca.denoise_with_report(noisy, effort="fast")
    assert report.noise.directions and report.sigma == pytest.approx(10, rel=0.2)
    assert psnr(clean, report.image) > psnr(clean, filtered(whitened, spectrum)) - 1.2


def test_a_scene_with_a_direction_gives_the_noise_none(gray):
    streaks = gaussian_filter(gray.astype(float), (6, 0))
    assert imgpca.estimate_noise(with_noise(streaks, 10)).kind == "white"
