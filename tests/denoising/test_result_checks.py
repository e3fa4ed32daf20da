"""Brightness, spikes and stripes, and the notes that a result gets."""

import json
import warnings

import numpy as np
import pytest
from helpers import as_uint8, psnr, with_noise
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from scipy.ndimage import gaussian_filter, median_filter

import imgpca
from imgpca.denoising import checks
from imgpca.image.stack import Stack
from imgpca.noise.artefacts import without_impulses


@pytest.mark.parametrize("dtype", [None, "float32"])
@pytest.mark.parametrize("photons", [0.05, 0.3, 2])
def test_each_region_keeps_its_brightness(rng, photons, dtype):
    counts = rng.poisson(np.repeat([[photons, 6 * photons]], 200, 0).repeat(120, 1)).astype("u2")
    report = imgpca.denoise_with_report(counts, dtype=dtype)
    assert report.image.dtype == (dtype or counts.dtype)
    for region in (np.s_[:, :100], np.s_[:, 140:]):
        assert report.image[region].mean() == pytest.approx(counts[region].mean(), rel=0.04)
    assert report.mean_shift == pytest.approx(report.image.mean() - counts.mean(), abs=1e-6)
    assert (checks.DITHERED in report.notes) == (dtype is None)


def test_a_float_result_is_the_integer_one_before_rounding(gray):
    noisy = as_uint8(with_noise(gray, 20))
    assert_allclose(imgpca.denoise(noisy, dtype="float32"), imgpca.denoise(noisy), atol=0.501)


def test_integers_cannot_hold_gaps(gray):
    with pytest.raises(imgpca.InputError, match="float dtype"):
        imgpca.denoise(np.where(gray > 200, np.nan, gray), dtype="uint8")


@pytest.mark.parametrize("axes", ["YX", "NYX", "YXC"])
def test_spikes_stay_with_a_note_and_go_on_request(rng, gray, axes):
    clean = {"YX": gray, "NYX": np.array([gray, gray[::-1]])}.get(axes)
    clean = gray[:96, :96, None] * np.linspace(0.5, 1, 12) if clean is None else clean
    plain, hot = with_noise(clean, 8), rng.random(clean.shape) < 0.001
    kept = imgpca.denoise_with_report(plain + 900 * hot, axes=axes)
    assert kept.sigma == pytest.approx(8, rel=0.15) and checks.SPIKES in kept.notes
    assert np.median((kept.image - clean)[hot]) > 800
    cleaned = imgpca.denoise_with_report(plain + 900 * hot, axes=axes, despike=True)
    assert psnr(clean, cleaned.image) > psnr(clean, imgpca.denoise(plain, axes=axes)) - 0.5
    assert checks.SPIKES not in cleaned.notes
    assert_array_equal(imgpca.denoise(kept.noisy, axes=axes, sigma=0), kept.noisy)


@pytest.mark.parametrize("share", [0.01, 0.1, 0.3])
def test_despike_beats_a_median_on_salt_and_pepper(rng, photo, share):
    is_hit = rng.random(photo.shape) < share
    noisy = np.where(is_hit, rng.choice([0, 255], photo.shape), photo).astype(np.uint8)
    assert checks.SPIKES in imgpca.denoise_with_report(noisy, effort="fast").notes
    despiked = imgpca.denoise(noisy, despike=True, effort="fast")
    assert psnr(photo, despiked) > psnr(photo, median_filter(noisy, (3, 3, 1))) + 2


def test_clipped_noise_and_highlights_are_no_salt_and_pepper(gray):
    for image in (with_noise(np.full((99, 99), 40), 25), gray * 1.4):
        stack = Stack(as_uint8(image)[None, ..., None])
        assert without_impulses(stack) is stack


def test_despike_spares_stars(rng):
    sky = np.zeros((128, 128))
    sky[10::20, 10::20] = 5000
    sky = gaussian_filter(sky, 1.1)
    result = imgpca.denoise(rng.normal(sky, 5), despike=True)
    assert_allclose(result[10::20, 10::20], sky.max(), rtol=0.05)


@pytest.mark.parametrize("shape", [(200, 1), (1, 210)])
def test_stripes_get_a_note_and_go_on_request(rng, gray, shape):
    noisy = with_noise(gray, 10) + rng.normal(0, 8, shape)
    kept = imgpca.denoise_with_report(noisy, reference=gray)
    cleaned = imgpca.denoise_with_report(noisy, reference=gray, destripe=True)
    assert checks.STRIPES in kept.notes and checks.STRIPES not in cleaned.notes
    assert cleaned.psnr > kept.psnr + 1


def test_destripe_costs_little_without_stripes(gray):
    plain, cleaned = (imgpca.denoise(with_noise(gray, 10), destripe=one) for one in (False, True))
    assert psnr(gray, cleaned) > psnr(gray, plain) - 0.2


def test_an_ordinary_result_has_no_note(gray, photo):
    for clean in (gray, photo):
        assert imgpca.denoise_with_report(with_noise(clean, 20)).notes == ()


def test_when_nothing_is_removed_a_note_says_so_and_strength_still_works(gray):
    smooth = as_uint8(gaussian_filter(gray.astype(float), 1.5))
    report = imgpca.denoise_with_report(smooth)
    assert_array_equal(report.image, smooth)
    assert report.notes == (checks.NOTHING_REMOVED,)
    assert imgpca.denoise_with_report(smooth.astype(float), strength=3).removed_rms > 0.02


def test_a_mean_that_moves_gets_a_note():
    clean = np.repeat([[2.0, 60.0]], 100, axis=0).repeat(80, axis=1)
    report = imgpca.denoise_with_report(as_uint8(with_noise(clean, 25)))
    assert report.mean_shift < -3 and checks.UNCLIPPED_MEAN in report.notes


def warned(image, **options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", imgpca.ResultWarning)
        imgpca.denoise(image, effort="fast", **options)
    return [str(warning.message) for warning in caught]


def test_plain_denoise_warns_at_the_callers_line_in_keywords():
    with pytest.warns(imgpca.ResultWarning, match="give sigma or noise_kind") as caught:
        imgpca.denoise(np.full((40, 40), 7, np.uint8))
    assert [warning.filename for warning in caught] == [__file__]


def test_plain_denoise_warns_of_harm(gray, photo):
    dark = np.repeat([[2.0, 60.0]], 100, axis=0).repeat(80, axis=1)
    assert warned(as_uint8(with_noise(dark, 25))) == [checks.UNCLIPPED_MEAN]
    four_bands = as_uint8(with_noise(np.dstack([photo, photo[..., 0]])[:64, :64] / 2 + 64, 10))
    assert warned(four_bands) == [checks.ASSUMED_ALPHA]


def test_plain_denoise_gives_no_tips(gray):
    noisy = with_noise(gray, 25)
    noisy[::23, ::29] = 2000
    report = imgpca.denoise_with_report(noisy, sigma=12, effort="fast")
    assert checks.SPIKES in report.notes
    assert warned(noisy, sigma=12) == warned(with_noise(gray, 20)) == []


def test_a_report_has_the_commands_record(cli, gray):
    imgpca.write("a.tif", noisy := as_uint8(with_noise(gray[:48, :48], 20)))
    (record,) = cli("denoise", "a.tif", "-k", "3", "--json").records
    own = imgpca.denoise_with_report(noisy, k=3).to_record()
    assert json.loads(json.dumps(own)) == {key: record[key] for key in own}


def test_the_command_has_the_options_the_notes_and_the_figure(cli, rng, gray):
    counts = rng.poisson(gray / 10).astype(np.uint16)
    counts[::23, ::29] = 900
    imgpca.write("a.tif", counts)
    assert "--despike" in "".join(cli("denoise", "a.tif", "-o", "plain.tif")[1:])
    flags = "--despike", "--destripe", "--dtype", "float32", "--figure", "--json"
    (record,) = cli("denoise", "a.tif", *flags).records
    result = imgpca.read(record["output"]).pixels
    assert_array_equal(result, imgpca.denoise(counts, despike=True, destripe=True, dtype="f4"))
    assert record["mean_shift"] == pytest.approx(result.mean() - counts.mean(), abs=1e-3)
    with Image.open(record["figure"]) as figure:
        assert figure.width > gray.shape[1]
