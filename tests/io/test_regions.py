"""A region of an archive lies where it lay in the whole, and shows nothing of the rest."""

from pathlib import Path

import nibabel
import numpy as np
import pytest
import rasterio
import zarr
from astropy.io import fits
from astropy.wcs import WCS
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import imgpca

LEFT, TOP = 5, 3
AREA = np.s_[..., TOP : TOP + 10, LEFT : LEFT + 12]


@pytest.fixture
def cube(rng, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return rng.integers(0, 200, (4, 24, 32), np.int16)


def crop(source, target):
    imgpca.compress(source, out="a.ipca", max_error=0)
    with pytest.warns(imgpca.LossWarning, match="not carried over"):
        imgpca.decompress("a.ipca", out=target, region=(LEFT, TOP, 12, 10))


def test_a_region_of_fits_keeps_its_cards_and_its_place_in_the_sky(cube):
    cards = {"CTYPE1": "RA---TAN", "CTYPE2": "DEC--TAN", "CRVAL1": 80.0, "CRVAL2": 20.0}
    cards |= {"CRPIX1": 9.5, "CDELT1": -0.01, "CDELT2": 0.01, "FILTER": "g", "DATASEC": "[1:32,*]"}
    primary = fits.PrimaryHDU(header=fits.Header({"OBJECT": "M 1"}))
    science = fits.ImageHDU(cube[0], fits.Header(cards), "SCI")
    fits.HDUList([primary, science, fits.ImageHDU(cube[1], name="ERR")]).writeto("a.fits")
    crop("a.fits", "b.fits")
    with fits.open("b.fits") as (first, region):
        assert_array_equal(region.data, cube[0][AREA])
        assert (first.header["OBJECT"], region.header["FILTER"]) == ("M 1", "g")
        assert "DATASEC" not in region.header
        place = WCS(region.header).wcs_pix2world(0, 0, 0)
    assert_allclose(place, WCS(science.header).wcs_pix2world(LEFT, TOP, 0))


def test_a_region_of_nifti_keeps_its_place_and_its_b_values(cube):
    affine = np.array([[0, -2, 0, 9], [3, 0, 0, -4], [0, 0, 5, 7], [0, 0, 0, 1.0]])
    whole = nibabel.Nifti1Image(cube.reshape(2, 2, 24, 32).T, affine)
    whole.set_qform(affine, 1)
    whole.to_filename("a.nii")
    Path("a.bval").write_text("0 1000")
    crop("a.nii", "b.nii")
    region = nibabel.load("b.nii")
    wanted = whole.slicer[LEFT : LEFT + 12, TOP : TOP + 10]
    assert_array_equal(region.dataobj, wanted.dataobj)
    assert_allclose([region.get_sform(), region.get_qform()], [wanted.affine] * 2, atol=1e-5)
    assert Path("b.bval").read_text() == "0 1000"


@pytest.mark.parametrize("rotation", [0, 30, 180])
def test_a_region_of_envi_keeps_its_bands_and_its_place_on_the_map(cube, rotation):
    cube.tofile("a.img")
    Path("a.hdr").write_text(
        "ENVI\nsamples = 32\nlines = 24\nbands = 4\ndata type = 2\nwavelength = {4, 5, 6, 7}\n"
        f"map info = {{UTM, 2, 3, 5e5, 4e6, 10, 20, 33, North, WGS-84, rotation={rotation}}}\n"
    )
    crop("a.img", "b.img")
    with rasterio.open("a.img") as whole, rasterio.open("b.img") as region:
        assert_array_equal(region.read(), cube[AREA])
        assert_allclose(region.xy(0, 0), whole.xy(TOP, LEFT), rtol=1e-12)
        assert region.tags(2)["wavelength"] == "5"


def test_a_region_of_hdf5_keeps_its_scaling_and_its_coordinates(cube):
    h5py = pytest.importorskip("h5py")  # which lags behind new Pythons
    with h5py.File("a.h5", "w") as file:
        file["preview"] = cube[0, ::4, ::4]
        heat = file.create_dataset("day/heat", data=cube, compression="gzip")
        heat.attrs.update(scale_factor=0.1, units="K")
        for dimension, name, length in zip(heat.dims, ("time", "y", "x"), cube.shape, strict=True):
            file[name] = np.arange(length) / 2
            dimension.attach_scale(file[name])
    crop("a.h5", "b.h5")
    with h5py.File("b.h5") as file:
        heat = file["day/heat"]
        assert_array_equal(heat, cube[AREA])
        assert (heat.attrs["scale_factor"], heat.attrs["units"]) == (0.1, "K")
        assert [dimension[0][0] for dimension in heat.dims] == [0, TOP / 2, LEFT / 2]
        assert "preview" not in file


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("version", [2, 3])
def test_a_region_of_zarr_keeps_its_scaling(cube, version):
    store = zarr.open_group("a.zarr", mode="w", zarr_format=version)
    store.create_array("preview", data=cube[0, ::4, ::4])
    attributes = {"scale_factor": 0.1, "_ARRAY_DIMENSIONS": ["time", "y", "x"]}
    store.create_array("day/heat", data=cube, attributes=attributes | {"coordinates": "preview"})
    zarr.consolidate_metadata("a.zarr")
    crop("a.zarr", "b.zarr")
    region = zarr.open_group("b.zarr", mode="r")
    assert_array_equal(region["day/heat"], cube[AREA])
    assert dict(region["day/heat"].attrs) == attributes
    assert "preview" not in region


def test_the_world_file_of_a_region_is_moved(cube):
    Image.fromarray(cube[0].astype(np.uint8)).save("a.png")
    Path("a.pgw").write_text("2\n0.5\n0.25\n-3\n1000\n2000\n")
    Path("a.png.aux.xml").write_text("<PAMDataset/>")
    crop("a.png", "b.png")
    with rasterio.open("a.png") as whole, rasterio.open("b.png") as region:
        assert_allclose(region.xy(0, 0), whole.xy(TOP, LEFT), rtol=1e-12)
