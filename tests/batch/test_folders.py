"""A folder run loses nothing, whatever the folder holds and however the run ends."""

import os
import signal
import subprocess
import sys
import threading
import tracemalloc
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from file_builders import files_in
from numpy.testing import assert_array_equal

import imgpca
from imgpca.jobs import outputs

SAME = ("--sigma", 0)
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs links, pipes and signals")


def put(*names, side=8):
    for level, name in enumerate(names):
        imgpca.write(name, np.full((side, side), level, np.uint8))


def test_the_summary_names_what_failed(cli):
    put("in/a.png", "in/.hidden/b.png")
    Path("in/notes.png").write_text("no image")
    Path("in/\x1b[31m[bold].jpg").touch()
    run = cli("denoise", "in", *SAME)
    assert (run.code, files_in("denoised")) == (1, ["a.png"])
    assert r"2 failed: in/\x1b[31m[bold].jpg, in/notes.png" in run.out
    assert "\x1b" not in run.out + run.err


@posix_only
def test_links_are_followed_once_and_pipes_never(cli):
    put("in/z/a.png", "elsewhere/b.png", "neighbour/c.png")
    links = {"in/alias": "z", "in/z/loop": "..", "in/up": "..", "in/more": "../elsewhere"}
    links |= {"in/results": "../denoised/z", "in/self.png": "self.png", "in/gone.png": "nowhere"}
    for name, target in links.items():
        Path(name).symlink_to(target)
    os.mkfifo("in/pipe.png")
    for _ in range(2):
        records = cli("denoise", "in", *SAME, "--json").records
        failed = [record["input"] for record in records if record["status"] == "failed"]
        assert (len(records), failed) == (4, ["in/gone.png", "in/self.png"])
    assert files_in("denoised") == ["more/b.png", "z/a.png"]


def test_a_folder_that_cannot_be_listed_fails_alone(cli, monkeypatch):
    put("in/a.png", "in/locked/b.png")
    list_folder = Path.iterdir

    def guarded(folder):
        if folder.name == "locked":
            raise PermissionError(13, "Permission denied")
        return list_folder(folder)

    monkeypatch.setattr(Path, "iterdir", guarded)
    run = cli("denoise", "in", *SAME)
    assert (run.code, files_in("denoised")) == (1, ["a.png"])
    assert "locked" in run.err


def test_namesakes_get_outputs_of_their_own(cli):
    put("in/a.bmp", "in/a.png", "in/a.tif", "in/b.png")
    cli("denoise", "in", *SAME, "--format", "tif")
    cli("compress", "in", "--max-error", 0), cli("decompress", "compressed", "--format", "tif")
    cli("compress", "in", "--max-error", 0, "--together", "-o", "set.ipca")
    cli("decompress", "set.ipca", "--format", "tif", "-o", "set")
    names = ["a.bmp.tif", "a.png.tif", "a.tif", "b.tif"]
    for folder in ("denoised", "decompressed", "set"):
        assert files_in(folder) == names
        assert [imgpca.read(f"{folder}/{name}").pixels.max() for name in names] == [0, 1, 2, 3]


def test_numbered_files_are_taken_in_natural_order(cli):
    names = [f"film/run{run}/t{time}.tif" for run in (9, 10) for time in (1, 2, 10)]
    put(*names)
    assert imgpca.denoise("film", sigma=0)[:, 0, 0].tolist() == [0, 1, 2, 3, 4, 5]

    def order(*inputs):
        records = cli("denoise", *inputs, *SAME, "--together", "--overwrite", "--json").records
        return [Path(record["input"]).as_posix() for record in records]

    first, second, tenth = names[:3]
    assert order("film") == names
    for by_a_shell in ((first, tenth, second), (tenth, first, second)):
        assert order(*by_a_shell) == [first, second, tenth]
    assert order(tenth, second, first) == [tenth, second, first]


def test_two_inputs_never_share_an_output(cli):
    put("x/a.png", "y/a.png")
    run = cli("denoise", "x/a.png", "x/a.png", "y/a.png", *SAME, "--overwrite", "--json")
    assert [record["status"] for record in run.records] == ["ok", "failed"]
    assert imgpca.read("denoised/a.png").pixels.max() == 0
    assert "two files of the set" in cli("compress", "x/a.png", "y/a.png", "--together").err


@posix_only
def test_a_link_leads_neither_onto_an_input_nor_out_of_the_output(cli):
    put("in/a.png", "in/sub/b.png")
    Path("alias").symlink_to("in")
    assert "would replace an input" in cli("denoise", "in", "-o", "alias", "--overwrite").err
    cli("compress", "in", "--together", "--max-error", 0)
    Path("out").mkdir(), Path("outside").mkdir()
    Path("out/sub").symlink_to("../outside")
    assert "out of the output folder" in cli("decompress", "compressed", "-o", "out").err
    assert files_in("outside") == []


@posix_only
def test_no_archive_is_written_that_would_be_refused(cli):
    put("in/a.png", "in/c:1.png")
    assert "c:1.png" in cli("compress", "in", "--together").err
    assert not Path("compressed").exists()


def test_an_interrupted_run_resumes(cli, monkeypatch):
    put("in/a.png", "in/b.png", "in/c.png")
    save = outputs.save

    def impatient(path, *arguments):
        if path.name == "b.png":
            raise KeyboardInterrupt
        return save(path, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(outputs, "save", impatient)
        run = cli("denoise", "in", *SAME, "--workers", 1)
    assert run.code == 130 and "1 done" in run.out and "resume" in run.err
    records = cli("denoise", "in", *SAME, "--json").records
    assert [record["status"] for record in records] == ["skipped", "ok", "ok"]


STOP_WHILE_WRITING = """
import os, sys
from imgpca.cli.main import main
from imgpca.io.formats import png
number = int(sys.argv.pop())
png.write = lambda file, *_: (file.write(b"half"), os.kill(os.getpid(), number))
main()
"""


@posix_only
@pytest.mark.parametrize("name, code", [("SIGTERM", 143), ("SIGKILL", -9)])
def test_a_signal_leaves_the_old_output_whole(cli, name, code):
    put("a.ipca", "decompressed/a.png")
    before = Path("decompressed/a.png").read_bytes()
    command = "decompress", "a.ipca", "--overwrite"
    script = [sys.executable, "-c", STOP_WHILE_WRITING, *command, str(int(getattr(signal, name)))]
    assert subprocess.run(script).returncode == code
    assert Path("decompressed/a.png").read_bytes() == before
    assert len(files_in("decompressed")) == (3 if name == "SIGKILL" else 1)  # a draft and its lock
    cli(*command)
    assert files_in("decompressed") == ["a.png"]


@posix_only
@pytest.mark.parametrize("suffix", ["png", "jpg", "bmp", "ppm", "tif", "npy", "webp", "heic"])
def test_a_disk_that_lacks_the_last_byte_leaves_the_old_file(tmp_path, rng, suffix):
    import resource

    path, pixels = tmp_path / f"a.{suffix}", rng.integers(0, 256, (24, 24, 3), np.uint8)
    imgpca.write(path, pixels)
    before, limits = path.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) - 1, limits[1]))
    try:
        with pytest.raises(OSError, match=path.name):
            imgpca.write(path, pixels)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (files_in(tmp_path), path.read_bytes()) == ([path.name], before)


def test_one_scene_in_four_types(cli, gray):
    scene = gray[:32, :40]
    scales = {"uint8": 1, "uint16": 257, "int16": -100, "float32": 1e-3}
    for dtype, scale in scales.items():
        imgpca.write(f"in/{dtype}.tif", (scene * float(scale)).astype(dtype))
    cli("denoise", "in", "-k", 8)
    expected = imgpca.denoise(scene.astype(float), k=8)
    for dtype, scale in scales.items():
        result = imgpca.read(f"denoised/{dtype}.tif").pixels
        assert result.dtype == dtype
        np.testing.assert_allclose((result / scale).clip(0, 255), expected.clip(0, 255), atol=0.51)


def test_the_size_of_a_set_counts_its_basis(cli, digits):
    ratios = []
    for count in (10, 1000):
        imgpca.write(f"{count}.tif", digits[:count], axes="NYX")
        (record,) = cli("compress", f"{count}.tif", "-k", 8, "--json").records
        assert record["value_ratio"] == pytest.approx(count * 784 / (784 + 8 * 784 + 8 * count))
        assert record["ratio"] == count * 784 / Path(record["output"]).stat().st_size
        ratios.append(record["ratio"])
    assert ratios[1] > 5 * ratios[0]


def test_ten_times_the_files_take_about_the_same_memory(cli):
    def peak(count, out):
        put(*(f"in{count}/{number}.bmp" for number in range(count)), side=256)
        tracemalloc.start()
        assert cli("denoise", f"in{count}", *SAME, "-o", out, "-q").code == 0
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    peak(2, "first")  # loads the modules
    few = peak(10, "few")
    # One run may be hit when Python enlarges its table of interned names.
    many = min(peak(100, "many"), peak(100, "again"))
    assert many - few < 0.4 * 90 * 256**2  # of the added files' pixels


@pytest.mark.parametrize(
    "command",
    [
        "denoise in --mode image -k 2 --reference in",
        "denoise in --sigma 0 --reference in",
        "compress in --mode image -k 2",
        "compare in in",
    ],
)
def test_the_work_for_one_file_does_not_grow_with_the_folder(cli, command):
    def calls(count):
        put(*(f"in{count}/{number}.bmp" for number in range(count)), side=8)
        seen = Counter()

        def record(frame, event, function):
            if event == "call":
                seen[frame.f_code] += 1
            elif event == "c_call" and function in (os.listdir, os.scandir):
                seen["listings"] += 1

        words = [f"in{count}" if word == "in" else word for word in command.split()]
        output = [] if words[0] == "compare" else ["-o", f"out{count}"]
        sys.setprofile(record), threading.setprofile(record)
        try:
            assert cli(*words, *output).code == 0
        finally:
            sys.setprofile(None), threading.setprofile(None)
        return seen

    put("first/0.bmp", "first/1.bmp", "first/2.bmp", side=8)
    cli(*command.replace(" in", " first").split())  # loads the modules and kernels
    few, many = calls(10), calls(100)
    assert many["listings"] <= few["listings"]
    assert [code for code in few if many[code] > max(30 * few[code], 1000)] == []


def test_no_alpha_filters_the_fourth_channel_and_keeps_the_format(cli, rng):
    pixels = rng.integers(0, 256, (16, 16, 4), np.uint8)
    imgpca.write("a.png", pixels)
    assert cli("denoise", "a.png", "--no-alpha", "-k", 5).code == 0
    assert_array_equal(imgpca.read("denoised/a.png"), imgpca.denoise(pixels, alpha=False, k=5))


@pytest.mark.parametrize("dtype, high", [("uint8", 255), ("uint16", 900)])
def test_ringing_at_an_edge_is_clipped_and_does_not_wrap(cli, rng, dtype, high):
    edge = high * (np.add.outer(np.arange(32), np.arange(32)) > 30)
    largest = np.iinfo(dtype).max
    noisy = (edge + rng.normal(0, 5, edge.shape)).clip(0, largest).astype(dtype)
    imgpca.write("a.png", noisy)
    cli("denoise", "a.png", "-k", 4)
    unbounded = imgpca.denoise(noisy.astype(float), k=4)
    assert unbounded.min() < -1
    result = imgpca.read("denoised/a.png").pixels
    np.testing.assert_allclose(result, unbounded.clip(0, largest), atol=0.51)
