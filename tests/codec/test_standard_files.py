"""`compress` to TIFF, FITS and JPEG XL, read back with each format's own library."""

from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from astropy.io import fits
from PIL import Image

import imgpca

READERS = {
    "a.tif": tifffile.imread,
    "a.fits.fz": lambda path: fits.getdata(path, memmap=False),
    "a.jxl": lambda path: imagecodecs.jpegxl_decode(Path(path).read_bytes()),
}
PHOTONS = np.geomspace(10, 900, 128) * np.ones((128, 1))


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def frame(rng):
    return (100 + 3 * rng.poisson(PHOTONS)).astype(np.uint16)


def rms(values):
    return np.sqrt(np.mean(np.square(values, dtype=float)))


@pytest.mark.parametrize("name", READERS)
def test_the_error_follows_the_noise_and_is_made_once(frame, name):
    exact = imgpca.compress(frame, out=name)
    assert np.array_equal(READERS[name](name), frame)

    report = imgpca.compress(frame, out=name, noise_error=0.5)
    stored = READERS[name](name)
    errors = (stored - 1.0 * frame) / (3 * np.sqrt(PHOTONS))
    assert all(0.4 < rms(half) < 0.56 for half in np.hsplit(errors, 2))
    assert np.abs(errors.reshape(4, 32, 4, 32).mean(axis=(1, 3))).max() < 0.02
    assert report.bytes == Path(name).stat().st_size < 0.75 * exact.bytes
    assert report.rmse == pytest.approx(rms(stored - 1.0 * frame))
    assert np.array_equal(report.image, stored)
    (line,) = imgpca.read(name).metadata.history
    assert "rounded to 0.5 of the noise" in line

    again = imgpca.compress(name, out="b.tif", noise_error=0.5)
    assert {note.code for note in again.notes} & {"rounded-before", "source-kept"}
    assert np.array_equal(tifffile.imread("b.tif"), stored)
    assert imgpca.compress(stored, out="c.tif", noise_error=0.5).max_error == 0


@pytest.mark.parametrize("name", READERS)
def test_gaps_and_codes_stay_among_floats(rng, name):
    image = rng.normal(5, 0.1, (64, 64)).astype(np.float32)
    image[:9, :9] = np.nan
    image[30:33] = -9999
    imgpca.compress(image, out=name, noise_error=0.5, sigma=0.1)
    stored = READERS[name](name)
    is_measured = image > 0
    assert np.array_equal(stored[~is_measured], image[~is_measured], equal_nan=True)
    assert rms((stored - image)[is_measured]) == pytest.approx(0.05, rel=0.1)


def test_a_quiet_frame_and_a_band_of_classes_keep_to_their_own_noise(rng, small_chunks):
    stack = rng.normal(1000, 30, (4, 64, 64, 2))
    stack[2] = 1000 + (stack[2] - 1000) / 10
    stack[..., 1] = rng.choice([3, 40, 41, 900], (4, 8, 8)).repeat(8, 1).repeat(8, 2)
    stack = stack.round().astype(np.int16)
    imgpca.compress(stack, axes="NYXC", out="a.tif", noise_error=0.5)
    errors = tifffile.imread("a.tif") - stack
    assert not errors[..., 1].any()
    assert 0 < rms(errors[2, ..., 0]) < 0.6 * 3


def test_levels_far_apart_keep_the_mean_of_a_plain_area(rng):
    image = rng.normal(0, 1, (64, 256)) + np.arange(8).repeat(32) * 1.7
    imgpca.compress(image, out="a.tif", noise_error=3, sigma=1)
    errors = tifffile.imread("a.tif") - image
    assert rms(errors) > 1 and np.abs(errors.reshape(2, 32, 8, 32).mean(axis=(1, 3))).max() < 0.25


def test_an_imagej_stack_is_compressed_with_its_calibration(frame):
    calibration = {"axes": "ZYX", "spacing": 2.5, "unit": "um"}
    tifffile.imwrite("z.tif", np.stack([frame, frame[::-1]]), imagej=True, metadata=calibration)
    assert imgpca.compress("z.tif", out="a.tif", noise_error=0.5).source_ratio > 3
    with tifffile.TiffFile("a.tif") as file:
        assert (file.series[0].axes, file.imagej_metadata["spacing"]) == ("ZYX", 2.5)


def test_a_scaled_fits_image_keeps_its_cards_and_its_other_units(frame):
    image = fits.PrimaryHDU(frame.astype(np.int16))
    image.header.update(BSCALE=0.37, BZERO=5.0, OBJECT="M 13")
    fits.HDUList([image, fits.ImageHDU(frame % 2, name="DQ")]).writeto("s.fits", checksum=True)
    report = imgpca.compress("s.fits", dataset="0", out="a.fits.fz", noise_error=0.5)
    with fits.open("a.fits.fz", checksum=True, memmap=False) as units:
        assert (units[1].header["OBJECT"], units[1].header["BSCALE"]) == ("M 13", 0.37)
        assert rms(units[1].data - fits.getdata("s.fits")) == pytest.approx(report.rmse, rel=1e-4)
        assert np.array_equal(units["DQ"].data, frame % 2)
    assert report.rmse and report.image.dtype == np.float32


def test_a_folder_goes_to_standard_files_and_a_jpeg_comes_back_as_it_was(cli, photo):
    Path("in").mkdir()
    Image.fromarray(photo[:48, :64]).save("in/a.jpg")
    Image.fromarray(photo[:48, :64]).save("in/b.webp", quality=60)
    records = cli("compress", "in", "--format", "jxl", "--json").records
    assert [record["mode"] for record in records] == ["file", "pixel"]
    jpeg = imagecodecs.jpegxl_decode_jpeg(Path("compressed/a.jxl").read_bytes())
    assert jpeg == Path("in/a.jpg").read_bytes()
    assert np.array_equal(READERS["a.jxl"]("compressed/b.jxl"), Image.open("in/b.webp"))

    cli("compress", "in/a.jpg", "--format", "fits.fz", "--figure")
    assert np.array_equal(
        fits.getdata("compressed/a.fits.fz")[0], np.array(Image.open("in/a.jpg"))[..., 0]
    )


def test_a_source_that_is_smaller_already_is_copied(photo):
    tifffile.imwrite("s.tif", photo[:64, :64], compression="jpeg")
    imgpca.compress("s.tif", out="a.tif")
    assert Path("a.tif").read_bytes() == Path("s.tif").read_bytes()


@pytest.mark.parametrize(
    "asked", [{"psnr": 40}, {"ratio": 5}, {"max_error": 2}, {"k": 3}, {"mode": "adaptive"}]
)
def test_other_targets_are_refused(frame, asked):
    with pytest.raises(imgpca.OptionError, match="cannot be used for TIFF"):
        imgpca.compress(frame, out="a.tif", **asked)
    assert not Path("a.tif").exists()


def test_a_file_that_replaces_its_source_reports_what_it_holds(photo):
    tifffile.imwrite("a.tif", photo[:64, :64], compression="jpeg")
    before = tifffile.imread("a.tif")
    report = imgpca.compress("a.tif", out="a.tif", noise_error=0.5, sigma=4)
    assert 0 < report.rmse == pytest.approx(rms(tifffile.imread("a.tif") - 1.0 * before))
