"""`imgpca.open`, a file's own axes and spacing, and formats that are added to the registry."""

import pickle
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis.extra.numpy import basic_indices
from numpy.testing import assert_array_equal

import imgpca
from imgpca.io import registry
from imgpca.io.formats import npy

SHAPE = 3, 4, 2, 37, 50
FILM = np.random.default_rng(0).integers(0, 4096, SHAPE, np.uint16)
IMAGEJ = {"axes": "TZCYX", "spacing": 2.5, "unit": "um", "finterval": 0.5}
OME = {"axes": "TZCYX", "PhysicalSizeZ": 2.5, "PhysicalSizeX": 0.25, "TimeIncrement": 0.5}
WAYS = {
    "imagej": {"imagej": True, "metadata": IMAGEJ, "resolution": (4, 4)},
    "strips": {"ome": True, "metadata": OME, "compression": "zlib", "rowsperstrip": 8},
    "tiles": {"ome": True, "metadata": OME, "tile": (16, 16)},
}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("films")
    for name, settings in WAYS.items():
        tifffile.imwrite(folder / f"{name}.tif", FILM, photometric="minisblack", **settings)
    np.save(folder / "fortran.npy", np.asfortranarray(FILM))
    imgpca.compress(FILM, axes="TZCYX", max_error=0, out=folder / "a.ipca")
    return sorted(folder.iterdir())


@given(basic_indices(SHAPE, allow_newaxis=True))
def test_a_lazy_image_is_indexed_as_numpy_does(files, index):
    for path in files:
        assert_array_equal(imgpca.open(path)[index], FILM[index], strict=True)


@pytest.mark.parametrize(
    "index", [[2, 0, 2], np.s_[[0, 2], :, [1, 0]], np.s_[..., np.arange(50) % 7 == 0], np.s_[1, 4:]]
)
def test_arrays_as_indices_and_pickles(files, small_chunks, index):
    for image in map(imgpca.open, files):
        assert_array_equal(pickle.loads(pickle.dumps(image))[index], FILM[index], strict=True)
        with pytest.raises(IndexError):
            image[3]


@pytest.mark.parametrize("way", WAYS)
def test_axes_and_spacing_reach_every_output(cli, files, way):
    path = files[0].with_name(f"{way}.tif")
    imgpca.denoise(path, k=9, out="a.tif")
    imgpca.compress(imgpca.open(path), out="b.ipca")
    imgpca.decompress("b.ipca", out="b.tif")
    cli("denoise", path, "-k", 9, "-o", "c.tif")
    cli("compress", path, "-o", "d.ipca"), cli("decompress", "d.ipca", "-o", "d.tif")
    for image in map(imgpca.open, [path, *Path().iterdir()]):
        assert (image.axes, image.shape) == ("TZCYX", SHAPE)
        assert [image.spacing[axis] for axis in "TZX"] == [0.5, 2.5, 0.25]
    assert {tifffile.TiffFile(name).series[0].axes for name in Path().glob("*.tif")} == {"TZCYX"}
    assert imgpca.read(path).pixels.shape == SHAPE


@pytest.fixture
def toy_formats(monkeypatch):
    """A folder with an array in it, which can be written, and a file, which can only be read."""

    def write(folder, sources):
        np.save(folder / "toy.npy", sources[0].to_array())
        return []

    modules = {
        "toy.folder": SimpleNamespace(
            open_sections=lambda path, _: [imgpca.Picture(np.load(path / "toy.npy"))],
            write=write,
            CAPABILITIES=npy.CAPABILITIES,
        ),
        "toy.file": SimpleNamespace(
            open_sections=lambda path, _: [imgpca.Picture(np.loadtxt(path, np.uint8))]
        ),
    }
    added = [
        registry.Format("DIR", "toy.folder", ".dir", rb"(?!)", folder=("toy.npy",)),
        registry.Format("TOY", "toy.file", ".toy", rb"# toy", writable=False),
    ]
    for name, module in modules.items():
        monkeypatch.setitem(sys.modules, name, module)
    registry.FORMATS.extend(added)
    yield
    del registry.FORMATS[-2:]


def test_a_format_is_one_module_and_one_line(cli, gray, toy_formats):
    imgpca.write("in/a.dir", gray)
    np.savetxt("in/b.toy", gray, "%d", header="toy")
    for flags in ((), ("--overwrite",)):
        assert cli("denoise", "in", "-k", 5, *flags).code == 0
    for name in ("denoised/a.dir", "denoised/b.ome.tif"):
        assert_array_equal(imgpca.read(name).pixels, imgpca.denoise(gray, k=5))
    cli("compress", "in", "--max-error", 0), cli("decompress", "compressed")
    for name in ("decompressed/a.dir.png", "decompressed/b.toy.png"):
        assert_array_equal(imgpca.read(name).pixels, gray)
    with pytest.raises(imgpca.OptionError, match="format that can be written"):
        imgpca.write("c.toy", gray)
