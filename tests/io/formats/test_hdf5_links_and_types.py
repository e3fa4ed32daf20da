"""HDF5 files whose values have several names, lie in other files, or are not what they seem."""

import io
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import imgpca

h5py = pytest.importorskip("h5py")  # which lags behind new Pythons
hdf5plugin = pytest.importorskip("hdf5plugin")
pytestmark = pytest.mark.usefixtures("cli")  # for its empty folder


@pytest.fixture
def image(rng):
    return rng.integers(0, 250, (20, 24), np.uint8)


def add_virtual(file, name, source, like):
    layout = h5py.VirtualLayout(like.shape, like.dtype)
    layout[:] = h5py.VirtualSource(source, name, like.shape)
    file.create_virtual_dataset(name, layout)


def test_every_name_and_reference_leads_to_the_new_values(image):
    with h5py.File("a.h5", "w", track_order=True) as file:
        file["detector/data"] = image
        file["a_view/data"] = file["detector/data"]
        file["alias"] = h5py.SoftLink("/detector/data")
        file.attrs["whole"] = file["alias"].ref
        file.attrs["corner"] = file["alias"].regionref[:2, :3]
    for name in ("detector/data", "alias", "det*/data"):
        assert_array_equal(imgpca.open("a.h5", dataset=name), image)
    imgpca.denoise("a.h5", sigma=0, dtype="float32", out="b.h5")
    with h5py.File("b.h5") as file:
        for name in ("detector/data", "a_view/data", "alias", file.attrs["whole"]):
            assert_array_equal(file[name], image.astype("f4"), strict=True)
        assert_array_equal(file["alias"][file.attrs["corner"]], image[:2, :3])


def test_an_output_holds_what_other_files_gave_its_source(image):
    Path("in").mkdir()
    angles = np.arange(1.0, 6)
    with h5py.File("in/part.h5", "w") as file:
        file["angles"] = angles
        file["run/image"] = image
        file["run/gain"] = h5py.SoftLink("/angles")
    with h5py.File("in/a.h5", "w") as file:
        add_virtual(file, "angles", "part.h5", angles)
        file["entry"] = h5py.ExternalLink("part.h5", "run")
        file["dead"] = h5py.ExternalLink("gone.h5", "/")
    before = Path("in/part.h5").read_bytes()
    imgpca.decompress(imgpca.compress("in/a.h5", max_error=0).data, out="b.h5")
    with h5py.File("b.h5") as file:
        assert_array_equal(file["entry/image"], image)
        assert_array_equal([file["angles"], file["entry/gain"]], [angles, angles])
        assert file.get("dead", getlink=True).filename == "gone.h5"
    assert Path("in/part.h5").read_bytes() == before


def test_an_image_in_a_missing_file_is_not_read_as_zeros(image):
    with h5py.File("a.h5", "w") as file:
        add_virtual(file, "image", "gone.h5", image)
    with h5py.File("b.h5", "w") as file:
        file["image"] = h5py.ExternalLink("gone.h5", "image")
    for given in ("a.h5", "b.h5", io.BytesIO(Path("a.h5").read_bytes())):
        with pytest.raises(imgpca.InputError, match=r"gone\.h5, which is missing"):
            imgpca.read(given)


def test_netcdfs_unsigned_bytes(image):
    with h5py.File("a.h5", "w") as file:
        file["v"] = image.view("i1")
        file["v"].attrs.update(_Unsigned=np.bytes_("true"), _FillValue=np.int8(-1))
        file["v"].attrs["valid_range"] = np.int8([0, -6])
    picture = imgpca.read("a.h5")
    assert_array_equal(picture.pixels, image, strict=True)
    assert (picture.nodata, picture.metadata.gaps.highest) == (255, 250)
    imgpca.write("b.h5", picture)
    imgpca.denoise("a.h5", sigma=0, dtype="float32", out="c.h5")
    with h5py.File("b.h5") as same, h5py.File("c.h5") as floats:
        assert_array_equal(same["v"], image.view("i1"), strict=True)
        assert_array_equal(floats["v"], image)
        assert set(floats["v"].attrs) == {"_FillValue", "valid_range"}
        assert_array_equal(floats["v"].attrs["_FillValue"], np.float32(255), strict=True)


def test_a_detectors_filter_is_read_and_the_output_needs_no_plugin(image):
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("v", data=image, **hdf5plugin.Bitshuffle())
    imgpca.write("b.h5", imgpca.read("a.h5"))
    with h5py.File("b.h5") as file:
        assert_array_equal(file["v"], image)
        assert file["v"].compression == "gzip"
