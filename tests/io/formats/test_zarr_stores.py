"""All of a Zarr store comes through `compress`, also what is only linked."""

from pathlib import Path

import numpy as np
import pytest
import zarr
from helpers import psnr, with_noise
from numpy.testing import assert_array_equal

import imgpca
from imgpca import Metadata, Picture

pytestmark = pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning")
MOVES = [{"type": "scale", "scale": [0.5, 0.5]}, {"type": "translation", "translation": [12, 34]}]
PYRAMID = {
    "axes": [{"name": axis, "type": "space", "unit": "micrometer"} for axis in "yx"],
    "datasets": [{"path": "full", "coordinateTransformations": MOVES}],
}


@pytest.fixture
def counts(gray):
    return with_noise(gray[60:108, 70:126] + 100.0, 20).round().astype(np.uint16)


def is_coded(array):
    return array.serializer.to_dict()["name"] == "imgpca"


@pytest.mark.parametrize("version", [2, 3])
def test_ome_zarr_keeps_its_position_labels_and_files(cli, counts, version):
    def describe(group, **ome):
        group.attrs.update(ome if version == 2 else {"ome": {"version": "0.5", **ome}})

    root = zarr.open_group("a.zarr", mode="w", zarr_format=version, attributes={"stain": "DAPI"})
    cells = root.create_group("labels/cells")
    describe(root, multiscales=[PYRAMID])
    describe(root["labels"], labels=["cells"])
    describe(cells, multiscales=[PYRAMID], **{"image-label": {}})
    root.create_array("full", data=counts)
    cells.create_array("full", data=counts // 7)
    Path("a.zarr/notes.txt").write_text("kept")

    report = imgpca.compress("a.zarr", out="b.zarr", max_error=5)
    written = zarr.open_group("b.zarr", mode="r")
    ome = {"version": "0.5", "multiscales": [PYRAMID]}
    assert (written.attrs["ome"], written.attrs["stain"]) == (ome, "DAPI")
    assert is_coded(written["full"])
    assert abs(written["full"][:] - 1.0 * counts).max() == report.max_error > 0
    assert written["labels"].attrs["ome"]["labels"] == ["cells"]
    assert_array_equal(written["labels/cells/full"], counts // 7)
    assert Path("b.zarr/notes.txt").read_text() == "kept"
    assert not any("not carried" in note for note in report.notes)

    labels = imgpca.compress("a.zarr/labels/cells", out="c.zarr", max_error=5).image
    assert labels.metadata.labels
    assert_array_equal(labels, counts // 7)


def test_the_variables_of_xarray_keep_their_names_and_fills(cli, counts):
    root = zarr.open_group("a.zarr", mode="w", zarr_format=2)
    stack = np.stack([counts, counts[::-1]], axis=-1).astype("f4")
    stack[3, 4] = -999
    variables = {"wet": stack, "dry": stack + 1, "run": np.arange(2.0), "crs": np.array(7.0)}
    for name, values in variables.items():
        axes = {"_ARRAY_DIMENSIONS": ["y", "x", "run"][3 - values.ndim :]}
        root.create_array(name, data=values, fill_value=-999, attributes=axes)
    zarr.consolidate_metadata("a.zarr")

    run = cli(
        "compress", "a.zarr", "--dataset", "wet", "--axes", "YXT", "--psnr", 30, "-o", "b.zarr"
    )
    assert run.code == 0, run
    written = zarr.open_group("b.zarr", mode="r", use_consolidated=True)
    assert [name for name, array in written.arrays() if is_coded(array)] == ["wet"]
    assert written["wet"].metadata.dimension_names == ("y", "x", "run")
    assert written["wet"].attrs["_FillValue"] == "AAAAAAA4j8A="
    assert_array_equal(written["wet"][:] == -999, stack == -999)
    for name in ("dry", "run", "crs"):
        assert_array_equal(written[name][...], variables[name])


def test_a_bare_array_and_a_class_map_become_ome_zarr(tmp_path, counts):
    zarr.create_array(tmp_path / "a.zarr", data=counts)
    imgpca.compress(tmp_path / "a.zarr", out=tmp_path / "b.zarr", max_error=0)
    assert_array_equal(zarr.open_group(tmp_path / "b.zarr", mode="r")["0"], counts)
    classes = Picture(counts, metadata=Metadata(labels=True))
    assert imgpca.compress(classes, out=tmp_path / "c.zarr").image.metadata.labels


def test_a_second_kind_of_gap_stays(tmp_path, counts):
    zarr.create_array(tmp_path / "a.zarr", data=counts, attributes={"valid_max": 200})
    written = imgpca.compress(tmp_path / "a.zarr", out=tmp_path / "b.zarr", max_error=9).image
    assert_array_equal(written[...][counts > 200], counts[counts > 200])


def test_colours_under_alpha_meet_the_target(tmp_path, photo):
    alpha = np.where(np.arange(64) < 30, 0, 255).astype("u1")
    rgba = np.dstack([photo[:64, :64], np.tile(alpha, (64, 1))])
    written = imgpca.compress(rgba, alpha=True, out=tmp_path / "a.zarr").image
    assert psnr(rgba[:, :30], np.moveaxis(written[...], 0, 2)[:, :30]) > 35


def test_links_are_stored_as_zarr_reads_them(cli, counts):
    zarr.open_group("a.zarr", mode="w").create_array("steps", data=np.arange(5))
    zarr.create_array("image", data=counts)
    zarr.open_group("shared", mode="w").create_array("times", data=np.arange(9))
    Path("a.zarr/steps/c").rename("chunks")
    Path("private").mkdir()
    Path("private/key").write_text("secret")
    links = {"raw": "../image", "more": "../shared", "steps/c": "../../chunks"}
    links |= {"home": "../private", "loop": ".", "gone": "../nothing"}
    for name, target in links.items():
        Path("a.zarr", name).symlink_to(target)

    notes = imgpca.compress("a.zarr", out="a.ipca", max_error=0).notes
    assert [note.split()[-1] for note in notes if "link" in note] == ["gone", "home", "loop"]
    imgpca.decompress("a.ipca", out="b.zarr")
    written = zarr.open_group("b.zarr", mode="r")
    assert {path.name for path in Path("b.zarr").glob("*/")} >= {"raw", "more", "steps"}
    assert not Path("b.zarr/home").exists()
    assert_array_equal(written["raw"], counts)
    assert_array_equal(written["more/times"], np.arange(9))
    assert_array_equal(written["steps"], np.arange(5))


def test_an_array_is_carried_whole_or_not_at_all(cli, rng, counts, monkeypatch):
    monkeypatch.setattr("imgpca.limits.CARRIED_BYTES", 3000)
    root = zarr.open_group("a.zarr", mode="w")
    root.create_array("raw", data=counts)
    root.create_array("trace", data=rng.random(900), chunks=(50,))
    assert "such as trace" in cli("compress", "a.zarr", "--max-error", 0, "-o", "b.zarr").out
    assert list(zarr.open_group("b.zarr", mode="r")) == ["raw"]


def test_zeros_of_ome_zarr_are_no_gaps_and_both_its_scales_count(tmp_path, gray):
    group = zarr.open_group(tmp_path / "a.zarr", mode="w", zarr_format=2)
    group.create_array("0", data=gray[:8, :8], attributes={"_ARRAY_DIMENSIONS": ["y", "x"]})
    scaled = {"coordinateTransformations": [{"type": "scale", "scale": [2, 3]}]}
    axes = [{"name": name, "type": "space", "unit": "micrometer"} for name in "yx"]
    group.attrs["multiscales"] = [{"axes": axes, "datasets": [{"path": "0", **scaled}], **scaled}]
    image = imgpca.open(tmp_path / "a.zarr")
    assert (image.nodata, image.spacing) == (None, {"Y": 4, "X": 9})


@pytest.mark.parametrize("levels", [{"tile_matrix_set": "Quad"}, [{"datasets": [{"path": "0"}]}]])
def test_the_pyramid_of_a_map_is_not_taken_for_omes(tmp_path, gray, levels):
    group = zarr.open_group(tmp_path / "a.zarr", mode="w", attributes={"multiscales": levels})
    group.create_group("0").create_array("red", data=gray[:8, :8])
    assert np.array_equal(imgpca.read(tmp_path / "a.zarr"), gray[:8, :8])


def test_xarray_finds_the_same_gaps_in_another_type(tmp_path):
    zeros = np.zeros((8, 8), "i2")
    named = {"attributes": {"_ARRAY_DIMENSIONS": ["y", "x"]}, "zarr_format": 2, "fill_value": None}
    zarr.create_array(tmp_path / "a2.zarr", shape=(8, 8), dtype="i2", **named)
    zarr.create_array(tmp_path / "a3.zarr", data=zeros, attributes={"_FillValue": -9999})
    for version in "23":
        out = tmp_path / f"b{version}.zarr"
        imgpca.denoise(tmp_path / f"a{version}.zarr", sigma=0, dtype="float32", out=out)
    without_fill = zarr.open(tmp_path / "b2.zarr")
    assert (without_fill.fill_value, without_fill.nchunks_initialized) == (None, 1)
    assert zarr.open(tmp_path / "b3.zarr").attrs["_FillValue"] == "AAAAAICHw8A="
