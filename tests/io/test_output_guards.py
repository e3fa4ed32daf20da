"""An output replaces what it names, and nothing of the user's around it."""

import asyncio
import os
import signal
import threading
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import zarr
from file_builders import contents_of, files_in
from numpy.testing import assert_array_equal

import imgpca

SAME = ("--sigma", 0)
PIXELS = np.arange(64, dtype=np.uint8).reshape(8, 8)
STATISTICS = '<Metadata><MDI key="STATISTICS_MEAN">3</MDI></Metadata>'
WITH_SIDECARS = [
    ("tif", "prj"),
    ("tif", "TFW"),
    ("png", "png.aux.xml"),
    ("jp2", "wld"),
    ("nii.gz", "json"),
    ("img", "img.aux.xml"),
]
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs links, limits and signals")


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def auxiliary(band):
    return f'<PAMDataset><PAMRasterBand band="1">{band}</PAMRasterBand></PAMDataset>'


@pytest.mark.parametrize("suffix, sidecar", WITH_SIDECARS)
@pytest.mark.parametrize("has_its_own", [True, False])
@pytest.mark.parametrize("output_exists", [True, False])
def test_a_file_beside_an_output_is_neither_replaced_nor_taken_over(
    cli, suffix, sidecar, has_its_own, output_exists
):
    source, output = f"a.{suffix}", f"out/a.{suffix}"
    imgpca.write(source, PIXELS)
    if has_its_own:
        Path(f"a.{sidecar}").write_text("the source's")
    Path("out").mkdir()
    if output_exists:
        imgpca.write(output, PIXELS[::-1])
    Path(f"out/a.{sidecar}").write_text("mine")
    before = contents_of("out")

    imgpca.compress(source, max_error=0, effort="fast", out="a.ipca")
    for job in (
        lambda: imgpca.write(output, source),
        lambda: imgpca.denoise(source, sigma=0, out=output),
        lambda: imgpca.decompress("a.ipca", out=output),
    ):
        with pytest.raises(imgpca.InputError, match=f"a.{sidecar} exists"):
            job()
    for command in (("denoise", source, *SAME), ("decompress", "a.ipca")):
        assert f"a.{sidecar} exists" in cli(*command, "-o", output, "--overwrite").err
    assert contents_of("out") == before


def test_the_command_renews_the_sidecars_that_it_wrote_itself(cli):
    imgpca.write("a.tif", PIXELS)
    Path("a.tfw").write_text("old")
    Path("a.prj").write_text("old")
    cli("denoise", "a.tif", *SAME)
    Path("a.tfw").write_text("new")
    Path("a.prj").unlink()
    assert cli("denoise", "a.tif", *SAME, "--overwrite").code == 0
    assert files_in("denoised") == ["a.tfw", "a.tif"]
    assert Path("denoised/a.tfw").read_text() == "new"

    Path("denoised/a.tfw").write_text("corrected")
    assert cli("denoise", "a.tif", *SAME, "--overwrite").code == 1
    assert Path("denoised/a.tfw").read_text() == "corrected"


def test_a_sidecar_that_was_there_already_stays_the_users(cli):
    imgpca.write("a.tif", PIXELS)
    Path("b.prj").write_text("same")
    Path("a.prj").write_text("same")
    assert cli("denoise", "a.tif", *SAME, "-o", "b.tif").code == 0
    Path("a.prj").unlink()
    assert cli("denoise", "a.tif", *SAME, "-o", "b.tif", "--overwrite").code == 1
    assert Path("b.prj").read_text() == "same"


def test_a_sidecar_is_shared_only_by_images_that_shared_it(cli):
    for name in ("in/a.png", "in/a.tif", "other/a.png"):
        imgpca.write(name, PIXELS)
    Path("in/a.prj").write_text("of both")
    assert cli("denoise", "in", *SAME).code == 0
    assert contents_of("denoised") == contents_of("in")
    with pytest.raises(imgpca.InputError, match=r"would share a\.prj"):
        imgpca.write("other/a.tif", "in/a.tif")
    assert files_in("other") == ["a.png"]


def test_statistics_of_the_replaced_file_go_with_it():
    imgpca.write("a.tif", PIXELS)
    Path("a.tif.aux.xml").write_text(auxiliary(STATISTICS))
    imgpca.write("a.tif", PIXELS[::-1])
    assert files_in(".") == ["a.tif"]
    Path("a.tif.aux.xml").write_text(auxiliary(f"<Offset>2</Offset>{STATISTICS}"))
    imgpca.write("a.tif", imgpca.read("a.tif"))
    assert Path("a.tif.aux.xml").read_text() == auxiliary("<Offset>2</Offset><Metadata></Metadata>")


def test_new_pixels_do_not_get_the_overviews_of_the_old():
    imgpca.write("a.tif", PIXELS)
    Path("a.tif.ovr").write_text("the old pixels")
    with pytest.raises(imgpca.InputError, match=r"a\.tif\.ovr exists"):
        imgpca.write("a.tif", PIXELS[::-1])


def test_an_envi_file_is_replaced_with_its_header_under_either_name():
    imgpca.write("a.img", PIXELS)
    Path("a.hdr").rename("a.img.hdr")
    imgpca.write("a.img", PIXELS[:4] * 0.5)
    assert files_in(".") == ["a.hdr", "a.img"]
    assert_array_equal(imgpca.read("a.img").pixels.squeeze(), PIXELS[:4] * 0.5)


@pytest.mark.parametrize("name", ["a.img", "b.img"])
def test_a_header_that_describes_no_replaced_file_stays(name):
    Path("a.img").write_text("an Analyze file's values")
    for header in ("a.hdr", "b.hdr"):
        Path(header).write_text("mine")
    before = contents_of(".")
    with pytest.raises(imgpca.InputError, match="hdr exists"):
        imgpca.write(name, PIXELS)
    assert contents_of(".") == before


def test_envi_files_of_one_stem_keep_their_own_headers(cli):
    imgpca.write("in/a.img", PIXELS)
    Path("in/a.hdr").rename("in/a.img.hdr")
    imgpca.write("in/a.bsq", PIXELS[:4])
    assert cli("denoise", "in", *SAME).code == 0
    assert contents_of("denoised") == contents_of("in")


@posix_only
def test_a_disk_that_lacks_the_last_byte_leaves_the_old_header():
    import resource

    imgpca.write("a.img", PIXELS)
    before = contents_of(".")
    larger = np.ones((30, 30), np.float32)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (larger.nbytes - 1, limits[1]))
    try:
        with pytest.raises(OSError, match=r"a\.img"):
            imgpca.write("a.img", larger)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert contents_of(".") == before


@posix_only
@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_an_output_replaces_a_link_and_not_what_it_leads_to(link):
    imgpca.write("mine.img", PIXELS)
    link("mine.img", "a.img")
    link("mine.hdr", "a.hdr")
    imgpca.write("a.img", PIXELS[:4])
    assert_array_equal(imgpca.read("mine.img").pixels.squeeze(), PIXELS)
    assert_array_equal(imgpca.read("a.img").pixels.squeeze(), PIXELS[:4])


def test_a_report_does_not_replace_a_sidecar_of_its_own_run(cli):
    imgpca.write("a.nii", PIXELS)
    Path("a.json").write_text("{}")
    assert (
        "is not a report" in cli("denoise", "a.nii", *SAME, "-o", "b.nii", "--report", "b.json").err
    )
    assert Path("b.json").read_text() == "{}"


ZARR_JOBS = [
    lambda image, out: imgpca.denoise(image, sigma=0, out=out),
    lambda image, out: imgpca.compress(image, max_error=0, effort="fast", out=out),
    lambda image, out: imgpca.write(out, image),
]


@pytest.mark.parametrize("job", ZARR_JOBS)
@pytest.mark.parametrize("given_as", [str, imgpca.open, imgpca.read, zarr.open_array])
def test_a_store_keeps_its_arrays_however_the_input_is_given(job, given_as):
    zarr.open_group("scan.zarr", mode="w").create_array("raw", data=PIXELS)
    before = contents_of(".")
    with pytest.raises(imgpca.InputError, match=r"replace the input|also holds raw"):
        job(given_as("scan.zarr/raw"), "scan.zarr")
    assert contents_of(".") == before


@pytest.mark.parametrize("job", ZARR_JOBS)
def test_a_level_of_a_store_does_not_replace_the_store(job):
    imgpca.write("a.zarr", PIXELS)
    with pytest.raises(imgpca.InputError, match="replace the input"):
        job("a.zarr/0", "a.zarr")


@pytest.mark.parametrize("name", ["notes.txt", "0/notes.txt", "labels/cells/zarr.json"])
def test_a_store_is_replaced_only_with_nothing_but_its_image_lost(cli, name):
    imgpca.write("a.zarr", np.ones((600, 8), np.uint8))  # which has two levels
    imgpca.write("a.zarr", PIXELS)
    if name.startswith("labels"):
        zarr.open_group("a.zarr").create_array("labels/cells", data=PIXELS)
    else:
        Path("a.zarr", name).write_text("mine")
    imgpca.write("b.tif", PIXELS)
    assert "would be lost" in cli("denoise", "b.tif", *SAME, "-o", "a.zarr", "--overwrite").err
    assert Path("a.zarr", name).exists()


def test_an_hdf5_file_is_not_replaced_by_one_of_its_datasets():
    h5py = pytest.importorskip("h5py")
    with h5py.File("scan.h5", "w") as file:
        file["entry/raw"] = PIXELS
    with h5py.File("scan.h5") as file, pytest.raises(imgpca.InputError, match="replace the input"):
        imgpca.denoise(file["entry/raw"], sigma=0, out="scan.h5")


def test_a_command_replaces_a_whole_store_of_its_own_but_no_damaged_one(cli):
    group = zarr.open_group("scan.zarr", mode="w")
    group.create_array("raw", data=PIXELS)
    group.create_array("times", data=np.arange(5))
    imgpca.write("b.tif", PIXELS)
    cli("denoise", "scan.zarr", *SAME, "-o", "a.zarr")
    command = "denoise", "b.tif", *SAME, "-o", "a.zarr", "--overwrite"
    assert cli(*command).code == 0 and not Path("a.zarr/times").exists()
    Path("a.zarr/zarr.json").write_text("{")
    assert "a.zarr is damaged" in cli(*command).err


def test_a_store_may_replace_itself_if_it_takes_its_other_arrays_along(monkeypatch):
    group = zarr.open_group("scan.zarr", mode="w")
    group.create_array("raw", data=PIXELS)
    times = np.random.default_rng(0).random(1000)
    group.create_array("times", data=times)
    with monkeypatch.context() as patch, pytest.raises(imgpca.InputError, match="also holds times"):
        patch.setattr("imgpca.limits.CARRIED_BYTES", times.nbytes // 2)
        imgpca.write("scan.zarr", "scan.zarr")
    imgpca.write("scan.zarr", replace(imgpca.read("scan.zarr"), pixels=PIXELS[::-1]))
    assert_array_equal(zarr.open_array("scan.zarr/raw")[:], PIXELS[::-1])
    assert_array_equal(zarr.open_array("scan.zarr/times")[:], times)


@posix_only
@pytest.mark.parametrize("error", [KeyboardInterrupt, OSError])
def test_zarr_writes_nothing_once_its_draft_is_removed(monkeypatch, error):
    store = zarr.storage.LocalStore.set
    begun = []
    ended = []
    returned = threading.Event()

    async def slow_set(self, key, value):
        if not key.startswith("c/"):
            return await store(self, key, value)
        begun.append(key)
        if len(begun) == 1 and error is OSError:
            ended.append(key)
            raise OSError(28, "No space left on device")
        if len(begun) == 1:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        await asyncio.to_thread(returned.wait, 0.1)  # the caller's chance to leave too early
        await store(self, key, value)
        ended.append(key)

    monkeypatch.setattr(zarr.storage.LocalStore, "set", slow_set)
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(error):
            imgpca.write("a.zarr", np.ones((2, 8, 1100), np.uint8), axes="NYX")
        assert sorted(begun) == sorted(ended)
    finally:
        returned.set()
        signal.signal(signal.SIGINT, handler)
    assert list(Path().iterdir()) == []
