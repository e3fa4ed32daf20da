"""`noise_error`, and what reports say of an error beside the noise."""

import numpy as np
import pytest
from helpers import with_noise
from numpy.testing import assert_array_equal
from scipy.ndimage import gaussian_filter

import imgpca
from imgpca import NoiseModel

GAIN, OFFSET, READ = 2.0, 100, 3.0
CAMERA = NoiseModel(20.0, (GAIN,), (READ**2 - GAIN * OFFSET,))


def rms(values):
    return np.sqrt(np.mean(np.square(values)))


@pytest.fixture
def recording(gray, rng):
    """A frame, and the true sigma of each pixel."""
    photons = 2 + 600 * (gaussian_filter(gray / 255, 2)) ** 3
    frame = rng.poisson(photons) * GAIN + rng.normal(OFFSET, READ, gray.shape)
    return frame.round().astype(np.uint16), np.sqrt(GAIN**2 * photons + READ**2)


@pytest.mark.parametrize("noise, share, margin", [(CAMERA, 0.25, 0.05), (None, 0.5, 0.12)])
def test_the_error_follows_the_noise_at_every_brightness(recording, noise, share, margin):
    frame, sigma = recording
    packed = imgpca.compress(frame, noise_error=share, noise=noise)
    errors = (imgpca.decompress(packed.data) - 1.0 * frame) / sigma
    for fifth in np.array_split(errors.ravel()[np.argsort(sigma, axis=None)], 5):
        assert rms(fifth) == pytest.approx(share, rel=margin)
        assert abs(fifth.mean()) < 0.02
    assert packed.noise_error == pytest.approx(rms(errors), rel=margin) and not packed.notes
    assert packed.mean_shift == pytest.approx((errors * sigma).mean()) == pytest.approx(0, abs=0.03)
    assert packed.nbytes < 0.45 * imgpca.compress(frame, max_error=0).nbytes


@pytest.mark.parametrize("gain, dtype", [(1, "u2"), (16, "u2"), (0.25, "f4")])
def test_counts_under_a_photon_are_exact_and_all_means_stay(rng, gain, dtype):
    counts = rng.poisson(np.repeat([0.05, 0.7, 2, 6, 40], 32), (128, 160))
    image = (counts * gain).astype(dtype)
    packed = imgpca.compress(image, noise_error=0.5, noise=NoiseModel(1.0, (gain,), (0.0,)))
    assert_array_equal(packed.image[:, :64], image[:, :64])
    before, after = (one.reshape(128, 5, 32).mean(axis=(0, 2)) for one in (image, packed.image))
    assert after == pytest.approx(before, rel=0.01)
    assert packed.nbytes < 0.8 * imgpca.compress(image, max_error=0).nbytes


def test_each_band_has_its_own_error_and_a_spike_survives(gray, rng):
    sigmas = np.geomspace(1, 30, 12)
    cube = gray[:48, :48, None] * np.linspace(4, 9, 12) + sigmas * rng.normal(size=(48, 48, 12))
    cube[20, 20, 0] += 40
    noise = NoiseModel(9.0, (0.0,) * 12, tuple(sigmas**2))
    errors = (imgpca.compress(cube, noise_error=0.5, noise=noise, axes="YXC").image - cube) / sigmas
    assert np.sqrt(np.mean(errors**2, axis=(0, 1))) == pytest.approx(0.5, abs=0.08)
    assert np.abs(errors).max() < 3


@pytest.mark.parametrize("other", [np.nan, -3e38, 0.0])
def test_an_area_without_noise_lends_none_of_its_error(gray, other):
    image = with_noise(gray * 5.0, 2)
    image[:152] = other
    back = imgpca.compress(image, noise_error=0.5, sigma=2).image
    assert_array_equal(back[:152], image[:152])
    assert 0.9 < rms((back - image)[152:]) < 1.05


def test_faint_stars_stay_beside_bright_ones(rng):
    sky, (y, x) = np.zeros((160, 160)), rng.integers(8, 152, (2, 44))
    sky[y[:40], x[:40]], sky[y[40:], x[40:]] = 100, 2e5
    image = with_noise(gaussian_filter(sky, 1.5), 1)
    packed = imgpca.compress(image, noise_error=0.5)
    faint = y[:40], x[:40]
    assert np.median(packed.image[faint] / image[faint]) == pytest.approx(1, abs=0.07)
    assert packed.rmse < 0.55 and packed.ratio > 10
    assert "larger than the noise" in imgpca.compress(image, ratio=100).notes[-1]


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_without_noise_the_values_are_exact(dtype):
    y, x = np.mgrid[:128, :128]
    field = (np.sin(x / 17) * np.cos(y / 23)).astype(dtype)
    packed = imgpca.compress(field, noise_error=0.5)
    assert_array_equal(packed.image, field)
    assert "no noise was found" in packed.notes[0]


def test_a_mean_that_moves_gets_a_note(rng):
    counts = rng.poisson(0.2, (96, 96)).astype(np.uint16)
    packed = imgpca.compress(counts, max_error=1)
    assert packed.mean_shift == pytest.approx(packed.image.mean() - counts.mean())
    assert packed.mean_shift < -0.05 and "mean brightness changed" in packed.notes[0]
    exact = imgpca.compress(counts, max_error=0)
    assert (exact.mean_shift, exact.noise_error, exact.notes) == (0, 0, ())


def test_a_photo_is_measured_against_its_noise_as_it_was_given(gray):
    image = with_noise(gray * 0.6 + 50, 6).round().astype(np.uint8)
    packed = imgpca.compress(image, psnr=38)
    image[:] = 0
    assert packed.noise_error == pytest.approx(packed.rmse / 6, rel=0.1)


def test_denoising_first_is_cleaner_and_smaller(recording, gray, cli):
    frame, sigma = recording
    clean = (sigma**2 - READ**2) / GAIN + OFFSET
    plain, both = (
        imgpca.compress(frame, effort="fast", denoise=on, noise_error=0.25) for on in (False, True)
    )
    assert both.nbytes < plain.nbytes / 3 and "denoised first" in both.notes[0]
    assert rms(both.image - clean) < rms(frame - clean) / 2
    imgpca.write("a.tif", frame)
    flags = "--denoise", "--noise-error", 0.25, "--effort", "fast", "--json"
    (record,) = cli("compress", "a.tif", *flags).records
    assert_array_equal(imgpca.decompress(record["output"]), both.image)
    assert "denoised by imgpca" in imgpca.open(record["output"]).metadata.history[0]


def test_the_command_takes_a_noise_model(recording, cli):
    imgpca.write("a.tif", recording[0]), CAMERA.save("camera.json")
    run = cli("compress", "a.tif", "--noise-error", 0.5, "--noise", "camera.json", "--json")
    assert run.records[0]["noise_error"] == pytest.approx(0.5, abs=0.02)


@pytest.mark.parametrize(
    "options, message",
    [
        ({"noise_error": 0}, "out of range"),
        ({"noise_error": 0.5, "psnr": 40}, "cannot be combined"),
        ({"noise_error": 0.5, "mode": "patch"}, "does not work in mode patch"),
        ({"sigma": 2, "noise": CAMERA}, "cannot be combined"),
        ({"tune": "perceptual", "max_error": 2}, "cannot be combined"),
        ({"tune": "eye"}, "not a valid choice"),
    ],
)
def test_options_that_do_not_fit(gray, options, message):
    with pytest.raises(imgpca.OptionError, match=message):
        imgpca.compress(gray, **options)
