"""Long stacks and sets pass through in runs, and come out as if they had been held whole."""

import re
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import tifffile
from file_builders import files_in
from numpy.testing import assert_allclose, assert_array_equal

import imgpca
from imgpca.codec.decoder import Packed
from imgpca.image import reel

FAST = ("--effort", "fast")
SIDE = 72


@pytest.fixture
def short_runs(monkeypatch):
    monkeypatch.setattr(reel, "LONG_VALUES", 0)
    monkeypatch.setattr(reel, "RUN_VALUES", 3 * SIDE**2)
    monkeypatch.setattr(reel, "SAMPLE_VALUES", 4 * SIDE**2)


@pytest.fixture
def film(gray, rng):
    """It brightens, so that no run has the peak or the range of the whole."""
    frames = np.stack([gray[5 * n :, 9 * n :][:SIDE, :SIDE] * (4.0 + n) for n in range(11)])
    return (frames + 200 + rng.normal(0, 30, frames.shape)).astype(np.uint16)


def put(name, frames, **settings):
    tifffile.imwrite(name, frames, photometric="minisblack", **settings)


def streamed_and_held(cli, monkeypatch, *command):
    streamed = cli(*command, "-o", "streamed", "--json").records
    monkeypatch.setattr(reel, "LONG_VALUES", 2**40)
    held = cli(*command, "-o", "held", "--json").records
    for ours, theirs in zip(streamed, held, strict=True):
        assert ours["status"] == "ok", ours["error"]
        assert list(ours) == list(theirs)
        for key in ours.keys() - {"output", "seconds"}:
            is_float = isinstance(theirs[key], float)
            assert ours[key] == (pytest.approx(theirs[key], rel=1e-4) if is_float else theirs[key])
    assert files_in("streamed") == files_in("held")
    for name in files_in("held"):
        ours, theirs = (imgpca.read(Path(folder, name)) for folder in ("streamed", "held"))
        assert_allclose(ours.pixels, theirs.pixels, atol=1, rtol=0)
        assert (ours.pixels != theirs.pixels).mean() < 0.01
        assert ours.metadata == theirs.metadata


@pytest.mark.parametrize(
    "flags",
    [
        ("--sigma", 30, *FAST, "--reference", "clean.tif"),
        ("--add-noise", 9, "--mode", "patch", "-k", 6),
        ("--sigma", 30, "--mode", "rows", "--nodata", 0),
    ],
)
def test_a_stack_is_denoised_as_if_whole(cli, film, short_runs, monkeypatch, flags):
    put("a.tif", film, imagej=True, metadata={"axes": "TYX", "finterval": 0.5})
    put("clean.tif", film // 8 * 8)
    streamed_and_held(cli, monkeypatch, "denoise", "a.tif", *flags)


def test_the_runs_of_a_stack_share_one_estimate(cli, film, short_runs):
    put("a.tif", film)
    (record,) = cli("denoise", "a.tif", *FAST, "--json", "--figure", "--report", "r.html").records
    noise = imgpca.estimate_noise(film[reel.sampled_frames((*film.shape, 1))], axes="NYX")
    expected = imgpca.denoise(film, noise=noise, effort="fast", axes="NYX")
    assert_array_equal(tifffile.imread("denoised/a.tif"), expected)
    assert record["sigma"] == noise.sigma and Path(record["figure"]).exists()
    assert "first of 11 frames" in Path("r.html").read_text()


@pytest.mark.parametrize(
    "flags, colour",
    [(("-k", 9), False), ((), False), ((), True), (("--sigma", 20, "--reference", "clean"), False)],
)
def test_a_folder_is_denoised_as_if_whole(cli, digits, rng, short_runs, monkeypatch, flags, colour):
    clean = digits[:150, 4:24:2, 4:24:2]
    noisy = (clean + rng.normal(0, 20, clean.shape)).clip(0, 255).astype(np.uint8)
    monkeypatch.setattr(reel, "RUN_VALUES", 4000)
    monkeypatch.setattr(reel, "SAMPLE_VALUES", 10**6 if colour else 9000)
    for number, image in enumerate(noisy):
        imgpca.write(f"in/{number}.bmp", np.dstack([image] * 3) if colour else image)
        if "clean" in flags:
            imgpca.write(f"clean/{number}.bmp", clean[number])
    streamed_and_held(cli, monkeypatch, "denoise", "in", "--mode", "image", *flags)


def test_an_odd_file_fails_a_streamed_set_before_anything_is_written(cli, digits, monkeypatch):
    monkeypatch.setattr(reel, "LONG_VALUES", 0)
    monkeypatch.setattr(reel, "RUN_VALUES", 784)
    for number in range(9):
        imgpca.write(f"in/{number}.png", digits[number, : 28 if number < 8 else 20])
    run = cli("denoise", "in", "--mode", "image", "-k", 2)
    assert run.code == 1 and "8.png is 28x20" in run.err and not Path("denoised").exists()


def round_trip(cli, frames, *flags):
    put("a.tif", frames)
    (record,) = cli("compress", "a.tif", *FAST, *flags, "--json", "--overwrite").records
    assert record["status"] == "ok", record["error"]
    data = Path(record["output"]).read_bytes()
    assert len(Packed(data).parts) == 4 and record["bytes"] == len(data)
    assert cli("decompress", "compressed", "--overwrite").code == 0
    back = tifffile.imread("decompressed/a.tif")
    assert_array_equal(back, imgpca.decompress(data))
    measured = imgpca.compare(frames, back, axes="NYX")
    for key in ("ssim", "rmse", "peak"):
        assert record[key] == pytest.approx(getattr(measured, key))
    assert record["ratio"] == frames.nbytes / len(data)
    return record, measured


@pytest.mark.parametrize("blank", [np.s_[:0], np.s_[:5], np.s_[5:]])
def test_targets_hold_for_the_whole_stack(cli, film, short_runs, blank):
    film[blank] = 0
    assert 42 <= round_trip(cli, film, "--psnr", 42)[1].psnr <= 42.15
    assert 0.95 * 9000 <= round_trip(cli, film, "--max-bytes", 9000)[0]["bytes"] <= 9000


def test_bounds_and_the_default_hold_for_the_whole_stack(cli, film, short_runs):
    assert round_trip(cli, film, "--max-error", 3, "--figure")[1].max_error == 3
    whole = imgpca.compress(film, axes="NYX", effort="fast")
    assert round_trip(cli, film)[1].psnr == pytest.approx(whole.psnr, abs=0.15)


def test_gaps_that_outgrow_their_share_are_made_up_for(cli, film, rng, short_runs):
    frames = film.astype(np.float32)
    frames[8:][rng.random(frames[8:].shape) < 0.5] = np.nan
    put("a.tif", frames)
    run = cli("compress", "a.tif", *FAST, "--max-bytes", 100)
    least = int(re.search(r"smallest file takes (\d+) bytes", run.err)[1])
    assert run.code == 1 and files_in("compressed") == []
    assert round_trip(cli, frames, "--max-bytes", least + 500)[0]["bytes"] <= least + 500


def test_top_k_keeps_one_pca(cli, film, short_runs):
    put("a.tif", film)
    cli("compress", "a.tif", "-k", 3)
    assert len(Packed(Path("compressed/a.tif.ipca").read_bytes()).parts) == 1


def test_a_hyperstack_keeps_its_layout(cli, film, short_runs):
    stack = film[:8].reshape(2, 2, 2, SIDE, SIDE)
    tifffile.imwrite("a.tif", stack, imagej=True, metadata={"axes": "TZCYX", "spacing": 2.5})
    cli("compress", "a.tif", "--max-error", 0), cli("decompress", "compressed")
    with tifffile.TiffFile("decompressed/a.tif") as back:
        assert_array_equal(back.asarray(), stack)
        assert back.imagej_metadata["spacing"] == 2.5


@pytest.mark.parametrize("place", [5, 3000, -1])
def test_a_damaged_long_file_writes_nothing(cli, film, short_runs, place):
    put("a.tif", film)
    cli("compress", "a.tif", "--max-error", 0, "-o", "a.ipca")
    data = bytearray(Path("a.ipca").read_bytes())
    data[place] ^= 1
    Path("a.ipca").write_bytes(data)
    assert "checksum" in cli("decompress", "a.ipca").err and not Path("decompressed").exists()


def test_memory_does_not_grow_with_a_stack(cli, rng, monkeypatch):
    monkeypatch.setattr(reel, "LONG_VALUES", 0)
    monkeypatch.setattr(reel, "RUN_VALUES", 2 * 128**2)
    monkeypatch.setattr(reel, "SAMPLE_VALUES", 0)
    monkeypatch.setattr("imgpca.io.long_packed.BLOCK_BYTES", 2**14)
    monkeypatch.setattr("imgpca.api.long_compression.SURVEYED_PIXELS", 2**10)
    commands = (
        ("denoise", "a.tif", "--sigma", 0),
        ("compress", "a.tif", "--max-error", 0),
        ("decompress", "compressed"),
    )
    peaks = []
    for frames in (4, 8, 32):  # the first round loads the modules
        put("a.tif", rng.integers(0, 2**16, (frames, 128, 128), np.uint16))
        for command in commands:
            tracemalloc.start(1) if frames > 4 else None
            assert cli(*command, "--overwrite", "--workers", 1).code == 0
            peaks.append(tracemalloc.get_traced_memory()[1])
            tracemalloc.stop()
    assert (np.subtract(peaks[6:], peaks[3:6]) < 0.4 * 24 * 2 * 128**2).all()
