"""The formats of instruments that are written too. Each field's library reads the results."""

import gzip
import io
import json
import sys
from dataclasses import replace
from pathlib import Path

import mrcfile
import nibabel
import numpy as np
import pytest
import rasterio
import tifffile
import zarr
from astropy.io import fits
from helpers import psnr, with_noise
from numpy.testing import assert_allclose, assert_array_equal

import imgpca
from imgpca.io import datasets
from tools.make_golden import GOLDEN

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
QUICK = "--sigma", 20, "--effort", "fast"


@pytest.fixture
def h5py():
    return pytest.importorskip("h5py")  # which lags behind new Pythons


@pytest.fixture
def clean(gray):
    return np.array([gray[60 + n : 108 + n, 70:126] for n in range(5)], float) + 100


@pytest.fixture
def noisy(clean):
    return with_noise(clean, 20).round().astype(np.uint16)


def both_ways(cli, name, *flags):
    """The paths of the file after a lossless round trip, and after denoising."""
    for command in (
        ("compress", name, "--max-error", 0, *flags),
        ("decompress", "compressed"),
        ("denoise", name, *QUICK, *flags),
    ):
        run = cli(*command)
        assert run.code == 0 and "left out" not in run.out and "not carried" not in run.out, run
    return Path("decompressed", name), Path("denoised", name)


@pytest.mark.parametrize("name", ["a.fits", "a.fits.gz"])
def test_fits_keeps_its_cards_and_other_units(cli, clean, noisy, name):
    cards = fits.Header({"CRVAL1": 83.6, "BUNIT": "adu", "DATAMAX": 0, "OBSERVER": "A. Other"})
    table = fits.BinTableHDU.from_columns([fits.Column("flux", "E", array=[1.5, 2])], name="CAT")
    science, error = fits.ImageHDU(noisy[0], cards, "SCI"), fits.ImageHDU(noisy[1], name="ERR")
    fits.HDUList([fits.PrimaryHDU(), science, error, table]).writeto(name, checksum=True)
    back, denoised = both_ways(cli, name)
    assert_array_equal(fits.getdata(back, "SCI"), noisy[0])
    with fits.open(denoised, checksum=True) as units:
        assert [one.verify_checksum() for one in units] == [1] * 4
        values, header = units["SCI"].data, units["SCI"].header
        assert values.dtype == np.uint16 and psnr(clean[0], values) > psnr(clean[0], noisy[0]) + 4
        assert (header["CRVAL1"], header["BUNIT"], header["DATAMAX"]) == (83.6, "adu", values.max())
        assert "denoised by imgpca" in str(header["HISTORY"])
        assert_array_equal(units["ERR"].data, noisy[1])
        assert units["CAT"].data["flux"].tolist() == [1.5, 2]


def test_scaled_fits_has_physical_values_and_keeps_its_blanks(cli, noisy):
    stored = noisy[0].astype(np.int16)
    stored[:4] = -32768
    unit = fits.PrimaryHDU(stored)
    unit.header.update(BSCALE=0.37, BZERO=1000.5, BLANK=-32768)
    unit.writeto("a.fits")
    assert_allclose(imgpca.read("a.fits").pixels, fits.getdata("a.fits"), rtol=1e-6)
    back, denoised = both_ways(cli, "a.fits")
    assert_array_equal(fits.getdata(back, do_not_scale_image_data=True), stored)
    assert np.isnan(fits.getdata(denoised)).sum() == stored[:4].size
    assert fits.getheader(denoised)["BITPIX"] == 16


@pytest.mark.parametrize("dtype", ["u2", "f4"])
def test_tile_compressed_fits_is_not_rounded_again(cli, noisy, dtype):
    values = (noisy[0] * 1.001).astype(dtype)
    fits.HDUList([fits.PrimaryHDU(), fits.CompImageHDU(values)]).writeto("a.fz")
    assert_array_equal(imgpca.open("a.fz")[3:9, 20:], fits.getdata("a.fz")[3:9, 20:])
    back, _ = both_ways(cli, "a.fz")
    with fits.open(back) as units:
        assert isinstance(units[1], fits.CompImageHDU)
        assert_array_equal(units[1].data, fits.getdata("a.fz"))


def test_a_fits_cube_has_the_axes_of_its_coordinates_or_asks(cli, noisy):
    fits.writeto("radio.fits", noisy[None], fits.Header({"CTYPE3": "FREQ", "CTYPE4": "STOKES"}))
    assert imgpca.open("radio.fits").axes == "NCYX"
    fits.writeto("plain.fits", noisy)
    assert "set --axes" in cli("denoise", "plain.fits").err
    assert_array_equal(fits.getdata(both_ways(cli, "plain.fits", "--axes", "TYX")[0]), noisy)


@pytest.mark.parametrize("name", ["a.fits", "a.nii"])
def test_values_that_leave_a_file_s_scaling_are_written_as_floats(cli, noisy, name):
    unit, image = fits.PrimaryHDU(noisy[0].astype("i2")), nibabel.Nifti1Image(noisy[0], np.eye(4))
    unit.header["BSCALE"] = 2.0
    unit.writeto("a.fits"), image.header.set_slope_inter(2, 0), image.to_filename("a.nii")
    picture = imgpca.read(name)
    for edited in (picture.pixels * factor for factor in (1e-3, 1e3, np.nan)):
        with pytest.warns(imgpca.LossWarning, match="scaling"):
            imgpca.write(f"b{name}", replace(picture, pixels=edited))
        assert_array_equal(imgpca.read(f"b{name}").pixels, edited)
    cli("denoise", name, *QUICK, "--dtype", picture.dtype)
    assert (imgpca.read(Path("denoised", name)).pixels % 2).any()


@pytest.mark.parametrize("suffix, step", [("zarr", 1.5), ("nii", 0.0015), ("mrc", 15_000)])
def test_a_converted_stack_keeps_its_axes_and_spacing(cli, noisy, suffix, step):
    tifffile.imwrite("a.ome.tif", noisy, metadata={"axes": "ZYX", "PhysicalSizeZ": 1.5})
    cli("denoise", "a.ome.tif", "--sigma", 0, "-o", f"b.{suffix}")
    cli("compress", "a.ome.tif"), cli("decompress", "compressed", "-o", f"c.{suffix}")
    for name in "bc":
        assert imgpca.open(f"{name}.{suffix}").spacing["Z"] == pytest.approx(step)


def test_a_zarr_replaces_no_other_folder_and_none_that_holds_its_input(cli, noisy):
    zarr.open_group("s.zarr", mode="w").create_array("a", data=noisy[0])
    assert "replace an input" in cli("denoise", "s.zarr/a", "-o", "s.zarr", "--overwrite").err
    imgpca.write("results/a.png", noisy[0])
    with pytest.raises(imgpca.InputError, match="other files"):
        imgpca.write("results", noisy[0], format="zarr")
    assert Path("results/a.png").exists() and Path("s.zarr/a").exists()


def test_hdf5_with_a_user_block_an_order_and_a_large_attribute(cli, h5py, noisy):
    with h5py.File("a.h5", "w", userblock_size=512, track_order=True) as file:
        file["z"], file["a"], file.attrs["wavelengths"] = noisy[0], 1, np.arange(20_000.0)
    with Path("a.h5").open("r+b") as file:
        file.write(b"MATLAB")
    cli("denoise", "a.h5", *QUICK, "--dtype", "float32")
    assert Path("denoised/a.h5").read_bytes().startswith(b"MATLAB")
    with h5py.File("denoised/a.h5") as file:
        assert list(file) == ["z", "a"] and len(file.attrs["wavelengths"]) == 20_000


@pytest.mark.parametrize("dtype", ["i2", ">f4"])
def test_mrc_keeps_its_header_and_gets_true_statistics(cli, clean, noisy, dtype):
    with mrcfile.new("a.mrc", noisy.astype(dtype)) as file:
        file.voxel_size, file.header.origin = (1.5, 1.5, 4), (1, 2, 3)
        file.header.exttyp = b"SERI"
        file.set_extended_header(np.arange(40, dtype="u1"))
    image = imgpca.open("a.mrc")
    assert (image.axes, image.spacing) == ("ZYX", {"X": 1.5, "Y": 1.5, "Z": 4})
    back, denoised = both_ways(cli, "a.mrc")
    assert_array_equal(mrcfile.read(back), noisy)
    assert mrcfile.validate(denoised, io.StringIO())
    with mrcfile.open(denoised) as file:
        assert psnr(clean, file.data) > psnr(clean, noisy) + 5
        assert (file.header.origin.item(), file.voxel_size.z) == ((1, 2, 3), 4)
        assert file.extended_header.tobytes() == bytes(range(40))
        assert "denoised by imgpca" in file.get_labels()[1]


@pytest.mark.parametrize(
    "kind, name, slope", [(nibabel.Nifti1Image, "a.nii.gz", 0.7), (nibabel.Nifti2Image, "a.nii", 1)]
)
def test_nifti_keeps_its_affine_and_scaling(cli, clean, noisy, kind, name, slope):
    affine = np.array([[0, -2, 0, 9], [2, 0, 0, 8], [0, 0, 3, 7], [0, 0, 0, 1]])
    image = kind(noisy.T.astype(np.int16), affine)
    image.header.set_slope_inter(slope, 0 if slope == 1 else -5)
    image.to_filename(name)
    values = np.asarray(nibabel.load(name).dataobj)
    assert_array_equal(imgpca.open(name)[...], values)
    back, denoised = map(nibabel.load, both_ways(cli, name))
    assert_array_equal(back.dataobj, values)
    assert_array_equal(denoised.affine, affine)
    assert (denoised.get_data_dtype(), denoised.dataobj.slope) == ("i2", pytest.approx(slope))
    assert psnr(clean.T, denoised.dataobj.get_unscaled()) > psnr(clean, noisy) + 4
    assert b"imgpca" in denoised.header.extensions[0].get_content()
    imgpca.write("again.nii", imgpca.read(name))  # which has the frames first
    assert_array_equal(nibabel.load("again.nii").dataobj, values)


def test_b_values_make_a_cube_and_travel_with_it(cli, noisy):
    Path("in").mkdir()
    nibabel.save(nibabel.Nifti1Image(np.stack([noisy.T] * 6, -1), np.eye(4)), "in/dwi.nii.gz")
    assert imgpca.open("in/dwi.nii.gz").axes == "XYZT"
    Path("in/dwi.bval").write_text("0 1000\n"), Path("in/dwi.bvec").write_text("1 0 0\n")
    assert imgpca.open("in/dwi.nii.gz").axes == "XYZC"
    assert "passed over" not in cli("compress", "in", "--max-error", 0).out
    cli("decompress", "compressed")
    assert Path("decompressed/dwi.bval").read_text() == "0 1000\n"
    assert (
        ".bvec file beside the source is left out"
        in cli("decompress", "compressed", "--format", "tif").out
    )


def write_envi(name, cube, interleave, more=""):
    cube.transpose({"bsq": (0, 1, 2), "bil": (1, 0, 2), "bip": (1, 2, 0)}[interleave]).astype(
        ">u2"
    ).tofile(name)
    bands, lines, samples = cube.shape
    Path(name).with_suffix(".hdr").write_bytes(
        f"ENVI\r\ndescription = {{Zürich,\r\n lines = 3}}\r\nsamples = {samples}\r\n"
        f"lines   = {lines}\r\n"
        f"bands = {bands}\r\ndata type = 12\r\ninterleave = {interleave}\r\nbyte order = 1\r\n"
        "map info = {UTM, 1, 1, 5e5, 4e6, 30, 30, 11, North, WGS-84}\r\n"
        f"wavelength = {{400, 500,\r\n 600, 700, 800}}\r\n{more}".encode()
    )


@pytest.mark.parametrize("interleave", ["bsq", "bil", "bip"])
def test_envi_keeps_its_interleave_wavelengths_and_map(cli, noisy, interleave):
    write_envi("a.img", noisy, interleave, "data ignore value = 0\r\n")
    for path in both_ways(cli, "a.img"):
        with rasterio.open(path) as file:
            assert (file.tags(2)["wavelength"], file.transform.a, file.nodata) == ("500", 30, 0)
            assert file.tags(ns="ENVI")["interleave"] == interleave
            assert np.array_equal(file.read(), noisy) == (path.parent.name == "decompressed")
        assert "Zürich,\r\n lines = 3" in path.with_suffix(".hdr").read_bytes().decode()


@pytest.mark.parametrize(
    "old, new",
    [(b"byte order", b"Byte_Order"), (b"\r\n", b"\r"), (b"ENVI", b"\xef\xbb\xbfENVI")],
)
def test_an_envi_header_in_another_spelling(cli, noisy, old, new):
    write_envi("a.img", noisy, "bsq")
    Path("a.hdr").write_bytes(Path("a.hdr").read_bytes().replace(old, new))
    imgpca.write("b.img", imgpca.read("a.img"))
    with rasterio.open("b.img") as file:
        assert_array_equal(file.read(), noisy)


def test_bytes_between_the_lines_of_envi_are_no_values(cli, noisy):
    write_envi("a.img", noisy, "bil", "major frame offsets = {8, 3}")
    lines = noisy.swapaxes(0, 1).astype(">u2")
    Path("a.img").write_bytes(b"".join(bytes(8) + line.tobytes() + bytes(3) for line in lines))
    with pytest.warns(imgpca.LossWarning, match="between the lines"):
        imgpca.write("b.img", imgpca.read("a.img"))
    for name in ("a.img", "b.img"):
        with rasterio.open(name) as file:
            assert_array_equal(file.read(), noisy)


@pytest.mark.parametrize("line", ["minor frame offsets = {2, 0}", "file type = TIFF"])
def test_envi_is_refused_for_a_key_that_moves_the_values(cli, noisy, line):
    write_envi("a.img", noisy, "bsq", line)
    with pytest.raises(imgpca.InputError, match=line.split(" = ")[0]):
        imgpca.read("a.img")


def test_mrc_holds_a_stack_of_volumes(cli, noisy):
    imgpca.write("a.mrc", np.stack([noisy, noisy + 1], axis=1), axes="ZTYX")
    assert_array_equal(mrcfile.read("a.mrc"), [noisy, noisy + 1])


@pytest.mark.parametrize("order", "<>")
def test_mrc_from_before_its_stamp(cli, noisy, order):
    mrcfile.write("a.map", noisy.astype(order + "i2"))
    with Path("a.map").open("r+b") as file:
        file.seek(208)
        file.write(bytes(12))
    imgpca.write("b.map", imgpca.read("a.map"))
    assert_array_equal(imgpca.read("b.map"), noisy)
    assert Path("b.map").read_bytes()[196:220] == Path("a.map").read_bytes()[196:220]


@pytest.mark.parametrize(
    "files, cause",
    [
        ({"a.nc": b"CDF\1"}, "netCDF-3"),
        ({"a.bil": b"values", "a.hdr": b"BYTEORDER I\nNROWS 2\n"}, "ESRI"),
        ({"a.img": b"values", "a.hdr": (348).to_bytes(4)}, "Analyze"),
        ({"a.img": b"values", "a.hdr": "ENVI\n".encode("utf-16")}, "UTF-8"),
    ],
)
def test_a_sound_file_that_is_not_read_is_named_as_what_it_is(cli, files, cause):
    for name, content in files.items():
        Path(name).write_bytes(content)
    with pytest.raises(imgpca.InputError, match=cause):
        imgpca.read(next(iter(files)))


def test_bad_bands_stay_out_of_the_fit(cli, rng, clean):
    cube = with_noise(clean[0] * np.linspace(1, 2, 8)[:, None, None], 10).astype(np.uint16)
    cube[2] = rng.integers(0, 60_000, cube[2].shape)
    write_envi("a.dat", cube, "bsq", "bbl = {1, 1, 0, 1.0, 1, 1, 1, 1}")
    report = imgpca.denoise_with_report("a.dat")
    assert_array_equal(report.image.pixels[2], cube[2])
    assert (
        report.sigma < 11 and psnr(clean[0], report.image.pixels[0]) > psnr(clean[0], cube[0]) + 5
    )


def test_an_output_does_not_take_the_header_of_its_input(cli, noisy):
    write_envi("a.img", noisy, "bsq")
    before = Path("a.hdr").read_bytes()
    assert "would share a.hdr" in cli("denoise", "a.img", *QUICK, "-o", "a.dat").err
    assert Path("a.hdr").read_bytes() == before and not Path("a.dat").exists()
    cli("denoise", "a.img", *QUICK), Path("denoised/a.img").unlink()
    assert cli("denoise", "a.img", "--sigma", 0).code == 0


def test_gdal_finds_every_band_of_a_converted_cube(cli, noisy):
    write_envi("a.bin", noisy, "bsq")
    cli("denoise", "a.bin", "--sigma", 0, "-o", "a.tif")
    with rasterio.open("a.tif") as file:
        assert_array_equal(file.read(), noisy)


@pytest.mark.parametrize("flags", [(), ("--dtype", "float32")])
def test_hdf5_keeps_all_else_that_it_holds(cli, h5py, clean, noisy, flags):
    with h5py.File("a.h5", "w") as file:
        image = file.create_dataset("scan/data", data=noisy, chunks=(1, 16, 16), compression="lzf")
        image.attrs.update(gain=2.5, name="Zürich", code=np.bytes_("ab"), none=h5py.Empty("f"))
        for dimension, name in zip(image.dims, ("time", "y", "x"), strict=True):
            file[name] = np.arange(image.shape[len(file) - 1]) / 2
            file[name].make_scale(), dimension.attach_scale(file[name])
        file["soft"], file["hard"], file["notes"] = (
            h5py.SoftLink("/scan"),
            file.create_dataset("one", data=1),
            ["one", "two"],
        )
        file.attrs["main"], file["thumbnail"] = file["scan"].ref, noisy[0, :8, :8]
    assert imgpca.open("a.h5").axes == "TYX"
    back, denoised = both_ways(cli, "a.h5")
    assert not cli("denoise", "a.h5", *QUICK, "--overwrite", *flags).err
    with h5py.File(back) as exact, h5py.File(denoised) as file:
        assert_array_equal(exact["scan/data"], noisy)
        image = file["soft/data"]
        assert psnr(clean, image) > psnr(clean, noisy) + 5
        assert (image.chunks, image.compression) == ((1, 16, 16), "lzf")
        assert image.dtype == ("f4" if flags else "u2")
        assert (image.attrs["gain"], image.attrs["name"], image.attrs["code"]) == (
            2.5,
            "Zürich",
            b"ab",
        )
        assert [one[0].name for one in image.dims][:2] == ["/time", "/y"]
        assert file["hard"] == file["one"] and file[file.attrs["main"]].name == "/scan"
        assert list(file["notes"].asstr()) == ["one", "two"] and "imgpca" in file.attrs["history"]
        assert_array_equal(file["thumbnail"], noisy[0, :8, :8])


def test_of_several_images_the_user_names_some(cli, h5py, noisy):
    with h5py.File("a.h5", "w") as file:
        file["raw/a"], file["raw/b"], file["mask"] = noisy[0], noisy[1, :40], noisy[2]
    assert all(word in cli("denoise", "a.h5").err for word in ("--dataset", "raw/a (48, 56)"))
    assert "no image named" in cli("denoise", "a.h5", "--dataset", "nothing").err
    with pytest.raises(imgpca.InputError, match="; set dataset to a name"):
        imgpca.read("a.h5")
    with h5py.File(both_ways(cli, "a.h5", "--dataset", "raw/*")[1]) as file:
        same = [
            np.array_equal(file[n], one) for n, one in (("raw/a", noisy[0]), ("mask", noisy[2]))
        ]
        assert same == [False, True] and file["raw/b"].shape == (40, 56)
    written = imgpca.denoise(imgpca.open("a.h5", dataset="/raw/b"), sigma=0, out="b.h5")
    assert_array_equal(written, noisy[1, :40])


def test_what_is_too_large_to_carry_gets_a_note(cli, h5py, noisy, monkeypatch):
    monkeypatch.setattr("imgpca.limits.CARRIED_BYTES", 1000)
    with h5py.File("a.h5", "w") as file:
        file["image"], file["trace"], file["gain"] = noisy[0], np.arange(900), 3
    assert "such as trace" in cli("compress", "a.h5", "--max-error", 0).out
    cli("decompress", "compressed")
    with h5py.File("decompressed/a.h5") as file:
        assert set(file) == {"gain", "image"}


def write_ome_zarr(name, values, version):
    def pyramid(group, array, **more):
        levels = []
        for n in range(2):
            level = array[..., :: 2**n, :: 2**n]
            group.create_array(str(n), data=level, chunks=(2, 16, 16))
            scale = {"type": "scale", "scale": [3, 0.5 * 2**n, 0.5 * 2**n]}
            levels.append({"path": str(n), "coordinateTransformations": [scale]})
        axes = [{"name": axis, "type": "space", "unit": "micrometer"} for axis in "zyx"]
        ome = {"multiscales": [{"axes": axes, "datasets": levels}], **more}
        group.attrs.update(ome if version == 2 else {"ome": {"version": "0.5", **ome}})

    pyramid(root := zarr.open_group(name, mode="w", zarr_format=version), values)
    pyramid(root.create_group("labels/cells"), (values > 150).astype("u1"), **{"image-label": {}})


@pytest.mark.parametrize("version, flags", [(2, ()), (3, ()), (2, ("--dtype", "float32"))])
def test_ome_zarr_gets_new_levels_and_keeps_its_labels(cli, clean, noisy, version, flags):
    write_ome_zarr("a.ome.zarr", noisy, version)
    image = imgpca.open("a.ome.zarr")
    assert (image.axes, image.spacing["Z"], image.units["X"]) == ("ZYX", 3, "µm")
    back, denoised = (zarr.open_group(one, mode="r") for one in both_ways(cli, "a.ome.zarr"))
    cli("denoise", "a.ome.zarr", *QUICK, "--overwrite", *flags)
    assert_array_equal(back["0"], noisy)
    assert dict(back.attrs) == dict(zarr.open_group("a.ome.zarr", mode="r").attrs)
    result = denoised["0"][...]
    assert psnr(clean, result) > psnr(clean, noisy) + 5 and result.dtype == (
        "f4" if flags else "u2"
    )
    assert (denoised["0"].chunks, denoised.metadata.zarr_format) == ((2, 16, 16), version)
    assert_allclose(denoised["1"], result.reshape(5, 24, 2, 28, 2).mean(axis=(2, 4)), atol=0.5)
    assert_array_equal(denoised["labels/cells/0"], noisy > 150)
    assert "imgpca" in denoised.attrs["imgpca_history"][0]


def test_a_zarr_in_a_folder_is_one_input_and_streams(cli, small_chunks, noisy):
    zarr.create_array(
        "in/a.zarr",
        data=noisy,
        chunks=(2, 9, 9),
        shards=(4, 18, 18),
        dimension_names=["t", "y", "x"],
    )
    (record,) = cli("denoise", "in", *QUICK, "--json").records
    expected = imgpca.denoise(noisy, axes="TYX", sigma=20, effort="fast")
    assert_array_equal(zarr.open_array(record["output"], mode="r"), expected)


def test_a_zarr_of_pickles_is_not_loaded(noisy, tmp_path):
    zarr.create_array(tmp_path / "a.zarr", data=noisy[0], zarr_format=2)
    described = json.loads((path := tmp_path / "a.zarr/.zarray").read_text())
    path.write_text(json.dumps(described | {"compressor": {"id": "pickle"}}))
    with pytest.raises(imgpca.InputError, match="pickle"):
        imgpca.open(tmp_path / "a.zarr")


READERS = {
    "a.fits": fits.getdata,
    "a.mrc": mrcfile.read,
    "a.map.gz": mrcfile.read,
    "a.nii.gz": lambda name: np.asarray(nibabel.load(name).dataobj).T,
    "a.h5": lambda name: sys.modules["h5py"].File(name)["image"][...],
    "a.zarr": lambda name: zarr.open_group(name, mode="r")["0"][...],
}


@pytest.mark.parametrize("name", READERS)
def test_an_array_can_be_written_as_each(cli, noisy, name):
    if name.endswith(".h5"):
        pytest.importorskip("h5py")
    imgpca.write(name, noisy, axes="ZYX")
    assert_array_equal(READERS[name](name), noisy)
    cli("denoise", name, "--sigma", 0, "--axes", imgpca.open(name).axes or "ZYX", "-o", "b.tif")
    assert_array_equal(imgpca.read("b.tif").pixels, noisy)


def test_a_conversion_says_that_the_header_is_lost(cli, noisy):
    fits.writeto("a.fits", noisy[0])
    assert "cannot hold the FITS header" in cli("denoise", "a.fits", *QUICK, "--format", "tif").out
    cli("denoise", "denoised/a.tif", "--sigma", 0, "-o", "a.img")
    with rasterio.open("a.img") as file:
        assert_array_equal(file.read(1), imgpca.read("denoised/a.tif").pixels)


@pytest.mark.parametrize("name", ["a.fits", "a.mrc", "a.nii", "a.nii.gz", "a.h5", "a.img"])
def test_a_cut_file_is_refused(cli, noisy, name):
    if name.endswith(".h5"):
        pytest.importorskip("h5py")
    imgpca.write(name, noisy[0].repeat(4, axis=0))
    Path(name).write_bytes((content := Path(name).read_bytes())[: len(content) * 3 // 4])
    with pytest.raises(imgpca.InputError, match=r"truncated|ended before"):
        imgpca.read(name)


def test_gzip_cannot_ask_for_more_than_the_limit():
    packed = gzip.compress(b"SIMPLE  =" + bytes(2**26), 1)
    with pytest.raises(imgpca.InputError, match="over the limit"):
        imgpca.read(io.BytesIO(packed), max_pixels=10**6)


def test_a_missing_library_is_named_with_its_extra(cli, noisy, monkeypatch):
    imgpca.write("a.mrc", noisy[0])
    monkeypatch.delitem(sys.modules, "imgpca.io.formats.mrc")
    monkeypatch.setitem(sys.modules, "mrcfile", None)
    assert "pip install 'imgpca[mrc]'" in cli("denoise", "a.mrc").err


@pytest.mark.parametrize("units", [None, (3, 7, 5)])
def test_slabs_cover_an_array_once(small_chunks, units):
    counts = np.zeros((9, 70, 300), int)
    for box in datasets.slabs(counts.shape, units):
        counts[box] += 1
        assert counts[box].size <= 2**14 and not np.any(np.mod([s.start for s in box], units or 1))
    assert (counts == 1).all()


def test_stored_headers_and_sidecars_come_back(cli):
    assert cli("decompress", GOLDEN / "header.ipca", GOLDEN / "map.ipca").code == 0
    header = fits.getheader("decompressed/header.fits")
    assert (header["OBJECT"], str(header["HISTORY"])) == ("M 1", "flat-fielded")
    with rasterio.open("decompressed/map.tif") as file:
        assert (file.transform.a, file.overviews(1)) == (10, [2])
        assert file.tags(ns="IMAGE_STRUCTURE")["LAYOUT"] == "COG"
