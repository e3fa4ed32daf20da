"""GeoTIFFs as GDAL writes and reads them."""

import json
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import rasterio
import rasterio.shutil
from helpers import as_uint8, with_noise
from numpy.testing import assert_allclose, assert_array_equal

import imgpca
from imgpca.io.load import load_one
from imgpca.io.pyramids import reduced
from imgpca.options import AS_STATED

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
MAP = {"crs": "EPSG:32611", "transform": rasterio.Affine(30, 0, 5e5, 0, -30, 4e6)}
QUICK = "--sigma", 10, "--effort", "fast"
LOWEST = float(np.finfo("f4").min)
TILES = {"tiled": True, "blockxsize": 32, "blockysize": 32}


def create(name, bands, **settings):
    count, height, width = bands.shape
    file = rasterio.open(name, "w", "GTiff", width, height, count, dtype=bands.dtype, **settings)
    file.write(bands)
    return file


@pytest.fixture
def bands(photo):
    return as_uint8(with_noise(np.moveaxis(photo[:100, :140], -1, 0), 10))


@pytest.mark.parametrize(
    "count, dtype, hole, settings",
    [
        (1, "f4", np.nan, {"compress": "lerc", "nodata": np.nan}),
        (3, "f4", np.nan, {"compress": "lerc_zstd", **TILES}),
        (3, "f4", np.nan, {"compress": "lerc_deflate", "interleave": "band", **TILES}),
        (3, "i2", 0, {"compress": "lerc", "blockysize": 7}),
        (4, "u1", 0, {"compress": "lerc", "photometric": "rgb", "alpha": "yes"}),
        (1, "f4", LOWEST, {"nodata": LOWEST, "sparse_ok": True, "compress": "deflate", **TILES}),
        (2, "i2", -9999, {"nodata": -9999, "sparse_ok": True, **TILES}),
        (3, "u1", 0, {"compress": "jpeg", "photometric": "minisblack"}),
    ],
)
def test_values_are_those_of_gdal(tmp_path, bands, count, dtype, hole, settings):
    values = np.concatenate([bands, np.full_like(bands[:1], 255)])[:count].astype(dtype)
    values[:, :32, :64] = hole
    create(path := tmp_path / "a.tif", values, **settings).close()
    with rasterio.open(path) as file:
        expected = np.moveaxis(file.read(), 0, -1).squeeze()
    assert_allclose(imgpca.read(path).pixels, expected, atol=settings.get("compress") == "jpeg")
    assert_allclose(imgpca.open(path)[20:99, 50:139], expected[20:99, 50:139], atol=1)


@pytest.mark.parametrize("extension", ["tif", "img", "png"])
def test_a_picture_that_was_cut_by_hand_warns_of_its_position(tmp_path, bands, extension):
    driver = {"tif": "GTiff", "img": "ENVI", "png": "PNG"}[extension]
    settings = {"worldfile": "yes"} if extension == "png" else {}
    transform = rasterio.Affine(10, 0, 500, 0, -10, 900)
    create(tmp_path / "map.tif", bands, transform=transform).close()
    source = tmp_path / f"a.{extension}"
    rasterio.shutil.copy(tmp_path / "map.tif", source, driver=driver, **settings)
    picture = imgpca.read(source)

    def written(name, cut_axes):
        part = tuple(slice(2 if axis in cut_axes else 0, None) for axis in picture.axes)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            cut = replace(picture, pixels=picture.pixels[part], colour=False)
            imgpca.write(tmp_path / f"{name}.{extension}", cut)
        return " ".join(str(warning.message) for warning in caught)

    assert "its position" in written("corner", "YX")
    assert "its position" not in written("whole", "")
    if extension != "png":  # which does not record its old sides
        assert "its position" not in written("band", "C")


def test_class_codes_are_never_filtered_and_are_stored_exactly(cli, rng):
    codes = rng.choice(np.array([0, 11, 41, 42], "u1"), (1, 64, 64))
    palette = {0: (0, 0, 0, 0), 11: (70, 110, 160, 255), 41: (9, 95, 45, 255), 42: (9, 95, 45, 255)}
    with create("a.tif", codes, nodata=0, photometric="palette", **MAP, **TILES) as file:
        file.write_colormap(1, palette), file.build_overviews([2])
    assert "class codes" in cli("denoise", "a.tif", *QUICK).out
    assert "class codes" in cli("compress", "a.tif", "--ratio", 50).out
    cli("decompress", "compressed")
    for name in ("denoised/a.tif", "decompressed/a.tif"):
        with rasterio.open(name) as file:
            assert_array_equal(file.read(), codes)
            assert (file.nodata, file.colormap(1)[11], file.crs) == (0, palette[11], MAP["crs"])
        with rasterio.open(name, overview_level=0) as small:
            assert set(np.unique(small.read())) == set(palette)


@pytest.mark.parametrize("flags", [(), ("--dtype", "float32")])
@pytest.mark.parametrize("masked", [False, True])
def test_a_cog_stays_one_and_its_overviews_are_of_the_result(cli, bands, masked, flags):
    bands[:, :9, :9] = 0
    with create("plain.tif", bands.astype("i2"), nodata=None if masked else 0, **MAP) as file:
        if masked:
            file.write_mask(bands[0] > 0)
    rasterio.shutil.copy("plain.tif", "a.tif", driver="COG", blocksize=128, overview_count=2)
    assert cli("denoise", "a.tif", *QUICK, *flags, "--json").records[0]["status"] == "ok"
    with rasterio.open("denoised/a.tif") as file, rasterio.open("a.tif") as source:
        assert file.tags(ns="IMAGE_STRUCTURE")["LAYOUT"] == "COG" and file.overviews(1) == [2, 4]
        assert_array_equal(file.read_masks(), source.read_masks())
        offsets = [int(file.get_tag_item("BLOCK_OFFSET_0_0", "TIFF", 1, n)) for n in (1, 0, None)]
        assert offsets == sorted(offsets)
        means = file.read(masked=not masked).reshape(3, 50, 2, 70, 2).mean(axis=(2, 4))
    with rasterio.open("denoised/a.tif", overview_level=0) as small:
        assert_allclose(small.read(), np.ma.filled(means, 0), atol=0.51)


def test_statistics_go_and_sidecars_follow(cli, bands):
    Path("in").mkdir()
    with create("in/a.tif", bands) as file:
        file.update_tags(1, STATISTICS_MAXIMUM="255", SENSOR="ETM")
    Path("in/a.TFW").write_text("10\n0\n0\n-10\n500005\n3999995\n")
    Path("in/a.tif.aux.xml").write_text(
        '<PAMDataset><PAMRasterBand band="2"><Description>green</Description><Metadata>'
        '<MDI key="STATISTICS_MEAN">3</MDI></Metadata></PAMRasterBand></PAMDataset>'
    )
    assert "passed over" not in cli("denoise", "in", *QUICK).out
    cli("compress", "in"), cli("decompress", "compressed", "--format", "png")
    for name in ("denoised/a.tif", "decompressed/a.png"):
        with rasterio.open(name) as file:
            assert (file.transform.c, file.descriptions[1]) == (5e5, "green")
            assert "STATISTICS" not in str([file.tags(1), file.tags(2)])
            assert name.endswith("png") or file.tags(1)["SENSOR"] == "ETM"


@pytest.mark.parametrize(
    "element, nodata",
    [
        ("<NoDataValue>-9.99900000000000E+03</NoDataValue>", -9999),
        ("<NoDataValue>nan</NoDataValue>", np.nan),
        (
            '<NoDataValue le_hex_equiv="000000E0FFFFEFC7">-3.40282346638529E+38</NoDataValue>',
            np.finfo(np.float32).min,
        ),
    ],
)
def test_the_nodata_in_an_aux_xml_file_is_known_and_kept_true(cli, bands, element, nodata):
    create("a.tif", bands.astype(np.float32)).close()
    Path("a.tif.aux.xml").write_text(
        f'<PAMDataset><PAMRasterBand band="1">{element}</PAMRasterBand></PAMDataset>'
    )
    cli("denoise", "a.tif", "--sigma", 0, "--nodata", 5)
    for name, expected in (("a.tif", nodata), ("denoised/a.tif", 5)):
        with rasterio.open(name) as file:
            assert_array_equal([imgpca.read(name).nodata, file.nodata], [expected] * 2)


def test_a_format_without_nodata_keeps_it_in_its_aux_xml_file(cli, bands):
    imgpca.write("a.png", bands[0].astype(np.uint8))
    Path("a.png.aux.xml").write_text(
        '<PAMDataset><PAMRasterBand band="1"><NoDataValue>7</NoDataValue></PAMRasterBand>'
        "</PAMDataset>"
    )
    assert "left out" not in cli("denoise", "a.png", *QUICK).out
    assert imgpca.read("denoised/a.png").nodata == 7


def test_the_nodata_of_64_bits_is_written_in_full(tmp_path, bands):
    imgpca.write(
        path := tmp_path / "a.tif", imgpca.Picture(bands[0].astype("i8"), nodata=-(2.0**63))
    )
    assert b"-9223372036854775808\0" in path.read_bytes()


def test_the_summary_and_the_reports_count_what_was_passed_over(cli, gray):
    imgpca.write("in/a.png", gray[:20, :20])
    for name in ("b.xyz", "c.XYZ", "d.dat", "e.prj", ".hidden"):
        Path("in", name).write_text("no image")
    line = "4 passed over: 2 .xyz, 1 .dat, 1 .prj"
    assert line in cli("denoise", "in", *QUICK, "--report", "r.json").out
    counts = json.loads(Path("r.json").read_text())["totals"]["passed_over"]
    assert counts == {".xyz": 2, ".dat": 1, ".prj": 1}
    assert line in cli("compress", "in", "--json", "--report", "r.html").err
    assert line in Path("r.html").read_text()
    assert "1 .png" in cli("decompress", "in").err


@pytest.mark.parametrize("count", [34, 33, 40, 67, 1])
def test_a_lower_level_keeps_its_place_at_any_factor(count):
    ramp = np.tile(np.arange(100.0), (6, 1))
    level = reduced(load_one(ramp, AS_STATED), (3, count))
    values = np.hstack([level[0:3, at : min(at + 7, count)] for at in range(0, count, 7)])
    middles = (np.arange(count) + 0.5) * 100 / count - 0.5
    assert np.abs(values - middles).max() < 2
    assert count != 33 or np.array_equal(values[0], np.arange(1, 99, 3))
