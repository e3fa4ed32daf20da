"""The removed part and the noise's sigma, in reports and as files; and what else a report says."""

import html
from pathlib import Path

import nibabel
import numpy as np
import pytest
from astropy.io import fits
from helpers import as_uint8, with_noise
from numpy.testing import assert_allclose, assert_array_equal
from scipy.ndimage import gaussian_filter

import imgpca
from imgpca.image.stack import Stack
from imgpca.plot.display import most_changed_crop


@pytest.mark.parametrize("axes", ["YX", "CYX", "ZYXT"])
@pytest.mark.parametrize("options", [{"sigma": 9}, {"k": 2}])
def test_the_removed_part_is_the_input_minus_the_result(rng, axes, options):
    noisy = rng.normal(100, 9, [{"Y": 24, "X": 20}.get(axis, 3) for axis in axes]).astype(np.uint8)
    report = imgpca.denoise_with_report(noisy, axes=axes, **options)
    assert_array_equal(report.removed, noisy - report.image.astype(float))
    assert report.noise_map.shape == noisy.shape


def test_the_noise_map_follows_the_photons_and_has_the_gaps(rng, gray):
    light = gaussian_filter(gray * 2.0 + 20, 3)
    noisy = rng.poisson(light).astype(float)
    noisy[:9, :9] = np.nan
    sigmas = imgpca.denoise_with_report(noisy).noise_map
    assert_array_equal(np.isnan(sigmas), np.isnan(noisy))
    assert np.nanmedian(np.abs(sigmas / np.sqrt(light) - 1)) < 0.06


def test_the_noise_map_follows_the_place(gray):
    true = np.linspace(5, 25, gray.shape[1]) * np.ones(gray.shape)
    noisy = with_noise(gaussian_filter(gray * 1.0, 4), true)
    assert np.median(np.abs(imgpca.denoise_with_report(noisy).noise_map / true - 1)) < 0.1
    assert_allclose(imgpca.denoise_with_report(noisy, sigma=true).noise_map, true, rtol=1e-5)


def test_each_band_has_its_sigma(rng, gray):
    sigmas = np.linspace(3, 20, 8)
    cube = with_noise(gaussian_filter(gray * 1.0, 2)[:96, :96, None] * rng.random(8), sigmas)
    report = imgpca.denoise_with_report(cube, axes="YXC")
    assert_allclose(report.band_sigmas, sigmas, rtol=0.1)
    assert_allclose(report.noise_map.mean(axis=(0, 1)), sigmas, rtol=0.1)


def test_maps_are_written_in_the_format_of_a_scan(cli, rng):
    place = np.diag([2.0, 2, 3, 1])
    scan = nibabel.Nifti1Image(rng.normal(900, 20, (24, 24, 5)).astype(np.int16), place)
    scan.to_filename("a.nii.gz")
    (record,) = cli("denoise", "a.nii.gz", "-o", "b.nii.gz", "--maps", "--json").records
    assert record["maps"] == [f"b-maps/b.{name}.nii.gz" for name in ("removed", "sigma")]
    removed, sigmas = map(nibabel.load, record["maps"])
    assert_array_equal(removed.get_fdata(), scan.get_fdata() - nibabel.load("b.nii.gz").get_fdata())
    assert_allclose(sigmas.get_fdata(), 20, rtol=0.1)
    assert_array_equal(sigmas.affine, place)


@pytest.mark.parametrize("suffix", ["tif", "fits", "mrc", "h5", "npy", "zarr", "img", "png", "jp2"])
def test_maps_have_true_values_in_any_format(cli, rng, suffix):
    pixels = rng.normal(900, 20, (32, 32)).astype(np.uint16)
    imgpca.write(f"a.{suffix}", pixels)
    (record,) = cli("denoise", f"a.{suffix}", "--sigma", 20, "--maps", "--json").records
    removed, sigmas = (imgpca.read(path).pixels.squeeze() for path in record["maps"])
    assert_array_equal(removed, pixels - 1.0 * imgpca.read(record["output"]).pixels.squeeze())
    assert_array_equal(sigmas, 20)


def test_each_picture_of_a_set_gets_maps_and_a_later_run_adds_them(cli, photo):
    Path("in").mkdir()
    for seed in range(2):
        noisy = as_uint8(with_noise(photo[:40, :40], 15, seed))
        imgpca.write(f"in/{seed}.png", np.dstack([noisy, np.full((40, 40), 255, np.uint8)]))
    assert cli("denoise", "in", "--together").code == 0
    assert cli("denoise", "in", "--together", "--maps").code == 0
    change = imgpca.read("in/1.png").pixels - 1.0 * imgpca.read("denoised/1.png").pixels
    assert_array_equal(imgpca.read("denoised-maps/1.png.removed.tif").pixels, change)


def test_a_map_replaces_nothing_of_the_users(cli, gray):
    imgpca.write("a.tif", with_noise(gray[:40, :40], 10))
    Path("denoised-maps").mkdir()
    Path("denoised-maps/a.sigma.tif").write_text("mine")
    assert cli("denoise", "a.tif", "--maps").code == 1
    assert Path("denoised-maps/a.sigma.tif").read_text() == "mine"


def test_the_errors_in_a_fits_file_are_marked(cli, rng):
    frame = rng.normal(1000, 30, (48, 48)).astype(np.float32)
    units = [fits.ImageHDU(frame, name="SCI"), fits.ImageHDU(0 * frame + 30, name="ERR")]
    fits.HDUList([fits.PrimaryHDU(), *units]).writeto("a.fits", checksum=True)
    (record,) = cli("denoise", "a.fits", "-o", "b.fits", "--json").records
    assert record["note_codes"] == ["stale-errors"]
    with fits.open("b.fits", checksum=True) as written:
        assert "before denoising" in str(written["ERR"].header["HISTORY"])
        assert_array_equal(written["ERR"].data, 30)
    imgpca.write("c.fits", imgpca.read("b.fits"))
    assert len(fits.getheader("c.fits", "ERR")["HISTORY"]) == 1


def test_the_page_shows_every_note_and_the_method(cli, gray):
    Path("in").mkdir()
    imgpca.write("in/<b>.png", np.tile(np.arange(64, dtype=np.uint8), (64, 1)))
    imgpca.write("in/noisy.png", as_uint8(with_noise(gray, 10)))
    ramp, noisy = cli("denoise", "in", "--despike", "--json", "--report", "a.html").records
    page = Path("a.html").read_text(encoding="utf-8")
    assert ramp["notes"][0] in html.unescape(page) and "in/<b>" not in page
    assert noisy["methods"] in html.unescape(page)
    assert "white noise estimated from the data" in noisy["methods"]
    assert "outlying pixels" in noisy["methods"]


def test_a_crop_shows_where_most_has_changed(rng):
    before = rng.normal(0, 50, (1, 200, 300, 1))
    after = before.copy()
    after[:, 170:, :30] += 1
    rows, columns = most_changed_crop(Stack(before), Stack(after), 60)
    assert (rows.stop - rows.start, columns) == (60, slice(0, 60))
    assert rows.stop > 195
