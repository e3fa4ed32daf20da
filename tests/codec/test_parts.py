"""Regions, frames and members of an archive, and damage that stays in its part."""

from pathlib import Path

import numpy as np
import pytest
import rasterio
from numpy.testing import assert_array_equal
from PIL import Image

import imgpca
import imgpca.pillow
from imgpca import limits
from imgpca.codec.format import decoder
from imgpca.codec.format.tiles import Tiling, extent

SIDE = 96


@pytest.fixture(scope="module")
def film(gray):
    """Just large enough for three parts, of 32 frames each."""
    frames = [np.roll(gray, (7 * n, 11 * n), (0, 1))[:SIDE, :SIDE] for n in range(96)]
    return np.stack(frames) + np.uint16(1)


@pytest.fixture(scope="module")
def archive(film):
    return imgpca.compress(film, axes="TYX", max_error=0, effort="fast").data


@pytest.fixture
def decoded(monkeypatch):
    """The shapes of the parts that are decoded."""
    shapes, real = [], decoder.decode_values
    monkeypatch.setattr(decoder, "decode_values", lambda *a: shapes.append(a[1]) or real(*a))
    return shapes


def flipped(data, place):
    return data[:place] + bytes([data[place] ^ 4]) + data[place + 1 :]


def test_only_the_parts_that_are_asked_for_are_decoded(archive, film, decoded, tmp_path):
    (path := tmp_path / "a.ipca").write_bytes(archive)
    assert (imgpca.info(path).version, imgpca.info(path).parts, decoded) == (2, 3, [])
    opened = imgpca.open(path)
    assert_array_equal([opened[40], opened[41]], film[40:42])
    assert_array_equal(
        imgpca.decompress(path, frames=95, region=(5, 6, 7, 8)), film[95, 6:14, 5:12]
    )
    with Image.open(path) as image:
        image.seek(70)
        assert_array_equal(image.crop((1, 2, 30, 40)), film[70, 2:40, 1:30])
        assert_array_equal(image, film[70])
    assert decoded == [(32, SIDE, SIDE, 1)] * 3
    assert_array_equal(
        imgpca.decompress(archive, frames=[-1, slice(30, 34)]), film[[30, 31, 32, 33, 95]]
    )


def test_a_region_of_a_large_frame_is_one_part(gray, decoded):
    large = np.tile(gray, (6, 6))
    data = imgpca.compress(large, max_error=0, effort="fast").data
    decoded.clear()
    assert_array_equal(imgpca.decompress(data, region=(900, 800, 50, 60)), large[800:860, 900:950])
    assert len(decoded) == 1 and np.prod(decoded) < large.size / 2


def test_a_still_scene_keeps_its_frames_together(film):
    assert (
        imgpca.info(imgpca.compress(film[[0] * 64], axes="TYX", psnr=20, effort="fast").data).parts
        == 1
    )


def test_a_small_file_has_no_index(photo):
    assert imgpca.info(imgpca.compress(photo, psnr=30).data).version == 1


@pytest.mark.parametrize(
    "harm, lost",
    [
        (lambda data: flipped(data, len(data) // 2), slice(32, 64)),
        (lambda data: data[: len(data) * 5 // 6], slice(64, 96)),
        (lambda data: bytes(512) + data[512:], slice(0, 32)),
        (lambda data: flipped(data, 20), slice(0)),
        (lambda data: flipped(data, len(data) - 20), slice(0)),
    ],
)
def test_damage_costs_only_its_part(archive, film, harm, lost):
    for call in (imgpca.decompress, imgpca.info):
        with pytest.raises(imgpca.FormatError, match="rescue=True"):
            call(harm(archive))
    with pytest.warns(
        imgpca.LossWarning,
        match=f"frames {lost.start}:{lost.stop}" * bool(lost.stop) or "its (start|end) is",
    ):
        rescued = imgpca.decompress(harm(archive), rescue=True)
    wanted = film.copy()
    wanted[lost] = 0
    assert_array_equal(rescued, wanted)


def test_members_by_name_and_what_is_left_of_them(cli, film, monkeypatch):
    monkeypatch.setattr(limits, "FAST_SET_PART_VALUES", film[:32].size)
    Path("set").mkdir()
    for number, frame in enumerate(film):
        imgpca.write(f"set/{number:02}[a].png", frame)
    cli("compress", "set", "--together", "--max-error", 0, "--effort", "fast", "-o", "a.ipca")
    assert cli("decompress", "a.ipca", "--names", "07[a].png", "--names", "9[45]*").code == 0
    assert sorted(path.name[:2] for path in Path("decompressed").iterdir()) == ["07", "94", "95"]
    assert_array_equal(imgpca.read("decompressed/94[a].png").pixels, film[94])
    assert_array_equal(imgpca.decompress("a.ipca", names="1?[[]*"), film[10:20])
    assert cli("info", "a.ipca", "--verify", "--json").records[0]["verified"]

    data = Path("a.ipca").read_bytes()
    Path("a.ipca").write_bytes(flipped(data, len(data) // 2))
    assert "1 of 3 parts lost: frames 32:64" in cli("info", "a.ipca", "--verify").err
    assert cli("decompress", "a.ipca", "-o", "all").code == 1
    (record,) = cli("decompress", "a.ipca", "-o", "rest", "--rescue", "--json").records
    assert record["files"] == 64 and "frames 32:64" in record["notes"][0]
    assert not Path("rest/32[a].png").exists()
    assert_array_equal(imgpca.read("rest/64[a].png").pixels, film[64])

    Path("a.ipca").write_bytes(flipped(data, 100))
    with pytest.warns(imgpca.LossWarning, match="names and metadata are lost"):
        assert_array_equal(imgpca.decompress("a.ipca", rescue=True), film)


def test_a_cropped_map_stays_in_its_place(cli, gray):
    place = rasterio.Affine(10, 0, 500_000, 0, -10, 4_000_000)
    turned = rasterio.Affine(9, 4, 500_000, 4, -9, 4_000_000)
    for name, transform in (("a", place), ("b", turned)):
        about = {"crs": "EPSG:32633", "transform": transform, "dtype": "uint8"}
        with rasterio.open(f"{name}.tif", "w", "GTiff", 210, 200, 1, **about) as file:
            file.write(gray, 1)
        cli("compress", f"{name}.tif", "--max-error", 0, "--effort", "fast")
        cli("decompress", f"compressed/{name}.tif.ipca", "--region", "30,20,50,60")
        with rasterio.open(f"decompressed/{name}.tif") as file:
            assert_array_equal(file.read(1), gray[20:80, 30:80])
            assert file.xy(0, 0) == pytest.approx(
                rasterio.transform.xy(transform, 20, 30), abs=1e-6
            )


@pytest.mark.parametrize(
    "flags, message",
    [
        (("--region", "90,0,10,10"), "reaches out of the image"),
        (("--region", "1,2,3"), "not a region"),
        (("--frames", "96"), "96 frame(s) count from 0"),
        (("--frames", "a:b"), "not a list of frames"),
        (("--names", "*"), "matches no file"),
    ],
)
def test_what_is_not_there_is_refused(cli, archive, flags, message):
    Path("a.ipca").write_bytes(archive)
    run = cli("decompress", "a.ipca", *flags)
    assert run.code and message in run.err and not Path("decompressed").exists()


@pytest.mark.parametrize(
    "shape",
    [(1, 1, 1, 1), (1, 4000, 6000, 3), (2000, 28, 28, 1), (1, 1, 10**6, 1), (2, 300, 500, 224)],
)
def test_tiles_cover_the_stack_and_are_small(shape):
    sizes = [np.prod(extent(tile)) for tile in Tiling.of(shape).tiles()]
    assert sum(sizes) == np.prod(shape[:3])
    assert max(sizes) * shape[3] <= limits.TILE_VALUES
