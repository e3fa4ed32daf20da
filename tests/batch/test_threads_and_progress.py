"""Several threads give what one does, within their budget, and a person sees how far they are."""

import logging
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import tifffile
from file_builders import files_in, without_copying
from threadpoolctl import threadpool_info

import imgpca
from imgpca.batch.preparation import Files, prepare_compress, prepare_denoise
from imgpca.io.opening import has_at_most
from imgpca.jobs import outputs
from imgpca.options import CompressOptions, DenoiseOptions
from imgpca.runtime.threads import allowed_threads, ordered_map

QUICK = ("--sigma", 10, "--effort", "fast")


def put(photo, *names):
    for shift, name in enumerate(names):
        imgpca.write(name, photo[shift : shift + 32, :40])


def before_each_save(monkeypatch, act):
    save = outputs.save
    monkeypatch.setattr(outputs, "save", lambda path, *rest: (act(path), save(path, *rest))[1])


def test_threads_give_the_outputs_and_records_of_a_serial_run(cli, photo):
    put(photo, *(f"in/{n}.{kind}" for n, kind in enumerate(["png", "tif", "avif", "heic", "tif"])))
    put(photo, "other/1.tif")
    Path("in/3.png").write_text("no image")
    commands = (
        ("denoise", "in/0.png", "other/1.tif", *sorted(Path("in").iterdir())[1:], *QUICK),
        ("compress", "in", "--effort", "fast"),
        ("decompress", "compress"),
    )
    for command in commands:
        runs = []
        for workers in (1, 3):
            run = cli(*command, "-o", command[0], "--workers", workers, "--overwrite", "--json")
            files = {path: path.read_bytes() for path in Path(command[0]).iterdir()}
            runs.append(([record | {"seconds": 0} for record in run.records], files))
        assert runs[0] == runs[1] and len(runs[0][1]) == 5


def test_small_files_share_the_budget_and_a_large_one_has_it_all(cli, photo, monkeypatch):
    put(photo, *(f"in/{name}.png" for name in "abcef"))
    imgpca.write("in/d.png", photo)
    monkeypatch.setattr("imgpca.limits.SMALL_FILE_PIXELS", 32 * 40)
    pair, seen = threading.Barrier(2), {}

    def act(path):
        blas = {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}
        seen[path.stem] = allowed_threads(), blas <= {1}
        if path.stem == "d":
            assert files_in("denoised") == ["a.png", "b.png", "c.png"]
        elif path.stem != "a":
            pair.wait(10)

    before_each_save(monkeypatch, act)
    assert cli("denoise", "in", *QUICK, "--workers", 2).code == 0
    assert seen == {name: (2 if name in "ad" else 1, True) for name in "abcdef"}


@pytest.mark.parametrize("kind", ["png", "jpg", "tif", "gif", "avif", "heic", "npy", "pgm", "ipca"])
def test_a_file_is_small_by_its_pixels_and_not_by_its_bytes(tmp_path, kind):
    small, large = tmp_path / f"small.{kind}", tmp_path / f"large.{kind}"
    imgpca.write(small, np.zeros((32, 32), np.uint8))
    imgpca.write(large, np.zeros((64, 64), np.uint8))
    assert [has_at_most(2000, paths) for paths in ([small], [large], [small] * 2)] == [
        True,
        False,
        False,
    ]


def test_tifffile_keeps_to_the_budget(cli, photo, monkeypatch):
    put(photo, "a.tif")
    asked, write = [], tifffile.TiffWriter.write

    def watched(*arguments, **settings):
        asked.append(settings["maxworkers"])
        return write(*arguments, **settings)

    monkeypatch.setattr(tifffile.TiffWriter, "write", watched)
    with without_copying():
        cli("denoise", "a.tif", "--sigma", 0, "--workers", 5)
    assert asked == [5]


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
def test_ctrl_c_stops_the_files_in_other_threads(cli, photo, monkeypatch, request):
    # A shell starts background jobs with Ctrl-C ignored.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, inherited))
    put(photo, *(f"in/{name}.png" for name in "abcd"))
    pair, ran_out = threading.Barrier(2), []

    def act(path):
        if path.stem in "bc":
            if pair.wait(10):
                signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            ran_out.append(list(ordered_map(threading.Event().wait, [0.01] * 1000)))

    before_each_save(monkeypatch, act)
    run = cli("denoise", "in", *QUICK, "--workers", 2)
    assert (run.code, ran_out, files_in("denoised")) == (130, [], ["a.png"])


def test_progress_moves_within_an_image_and_adds_up(cli, photo, monkeypatch):
    monkeypatch.setattr("imgpca.limits.CHUNK_SIDE", 128)
    monkeypatch.setattr("imgpca.limits.TILE_AREA", 64**2)
    imgpca.write("a.png", photo)
    files = Files(inputs=[Path("a.png")], out=Path("out"))
    for run in (
        prepare_denoise(files, DenoiseOptions(sigma=10, effort="fast"), None, None),
        prepare_compress(files, CompressOptions(effort="fast"), None),
    ):
        steps = []
        assert [record["status"] for record in run.records(steps.append)] == ["ok"]
        assert sum(steps) == pytest.approx(1) and max(steps) < 0.5 and min(steps) >= 0


def test_a_notice_goes_to_standard_error_unless_quiet(cli, photo, monkeypatch):
    put(photo, "a.png")
    monkeypatch.setenv("FORCE_COLOR", "1")  # which must not draw a bar on a pipe
    before_each_save(monkeypatch, lambda _: logging.getLogger("imgpca").warning("imgpca: slow"))
    command = "denoise", "a.png", "--sigma", 0, "--overwrite"
    errors = [cli(*command, *flags).err for flags in ((), ("--json",), ("--quiet",))]
    assert errors == ["imgpca: slow\n", "imgpca: slow\n", ""]


def test_a_first_run_says_that_it_compiles(cli, photo):
    put(photo, "a.png")
    command = [sys.executable, "-m", "imgpca", "compress", "a.png"]
    environment = os.environ | {"NUMBA_CACHE_DIR": str(Path("empty").resolve())}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as process:
        line = process.stderr.readline()
        process.kill()
    assert line.startswith("imgpca: compiling for this machine")
