"""`--scheduler` on a real cluster, whose workers have another working directory."""

import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from distributed import Client, LocalCluster, get_task_stream
from file_builders import files_in

import imgpca

QUICK = ("--sigma", 10, "--effort", "fast")


@pytest.fixture(scope="module")
def address():
    with LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    ) as cluster:
        yield cluster.scheduler_address


@pytest.fixture
def folder(cli, photo):
    for number in range(4):
        imgpca.write(f"in/sub/{number}.png", photo[number : number + 32, :40])


def contents(folder):
    return {name: Path(folder, name).read_bytes() for name in files_in(folder)}


def test_records_outputs_failures_and_resume_are_those_of_a_local_run(cli, folder, address):
    shutil.copytree("in", "clean")
    Path("in/bad.png").write_text("no image")
    shutil.copy("in/sub/0.png", "in/unmatched.png")
    commands = (
        ("denoise", "in", *QUICK, "--reference", "clean"),
        ("compress", Path("in").resolve(), "--effort", "fast", "--sigma", 3),  # with a note
        ("decompress", "compress"),
    )
    for command in commands:
        runs, out = [], command[0]
        for place in ((), ("--scheduler", address)):
            shutil.rmtree(out, ignore_errors=True)
            first = cli(*command, "-o", out, "--json", *place)
            next(Path(out, "sub").glob("1.*")).unlink()
            second = cli(*command, "-o", out, "--json", *place)
            records = [record | {"seconds": 0} for record in first.records + second.records]
            runs.append((first.code, first.err, records, contents(out)))
        assert runs[0] == runs[1]
        assert [record["status"] for record in second.records].count("ok") == 1


def test_a_worker_killed_while_it_writes_loses_nothing(cli, folder, address):
    marker = str(Path("killed").resolve())

    def die_once_in_a_file():
        from imgpca.io.formats import png

        write = png.write

        def fatal(file, *rest):
            if not Path(marker).exists():
                Path(marker).touch()
                file.write(b"half"), file.flush()
                os._exit(1)
            return write(file, *rest)

        png.write = fatal

    with Client(address, set_as_default=False) as client:
        client.run(die_once_in_a_file)
    run = cli("denoise", "in", *QUICK, "-o", "there", "--scheduler", address)
    cli("denoise", "in", *QUICK, "-o", "here")
    assert run.code == 0 and Path(marker).exists()
    assert contents("there") == contents("here") and len(files_in("there")) == 4


def test_a_scheduler_that_does_not_answer_is_one_line(cli, folder, monkeypatch):
    monkeypatch.setattr("imgpca.batch.cluster.CONNECT_SECONDS", 0.3)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        run = cli("denoise", "in", "--scheduler", address)
    assert (run.code, run.err.count("\n")) == (1, 1)
    assert f"no Dask scheduler answers at {address}" in run.err
    assert not Path("denoised").exists()


def test_tls_without_certificates_is_one_line(cli, folder):
    with socket.create_server(("127.0.0.1", 0)) as own:
        address = f"tls://127.0.0.1:{own.getsockname()[1]}"
        command = sys.executable, "-m", "imgpca", "denoise", "in", "--scheduler", address
        run = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (run.returncode, run.stderr.count("\n")) == (1, 1) and "TLS" in run.stderr


@pytest.mark.parametrize("wrong", ["tcp://127.0.0.1:port", "pigeon://127.0.0.1:1", ""])
def test_a_malformed_address_is_wrong_usage(cli, folder, wrong):
    run = cli("denoise", "in", "--scheduler", wrong)
    assert run.code == 2 and "is not an address" in run.err


def test_without_the_extra_the_message_names_it(cli, folder, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    monkeypatch.delitem(sys.modules, "imgpca.batch.cluster", raising=False)
    run = cli("denoise", "in", "--scheduler", "tcp://127.0.0.1:1")
    assert run.code == 2 and "imgpca[dask]" in run.err


@pytest.mark.parametrize(
    "command",
    [
        "denoise a.tif --effort fast",
        "denoise a.tif -k 4 --mode patch",
        "compress a.tif --psnr 35 --effort fast",
        "fit a.tif in --mode patch -k 4",
        "analyze in --together",
    ],
)
def test_chunks_spread_and_give_the_local_result(
    cli, folder, photo, address, small_chunks, command
):
    imgpca.write("a.tif", np.stack([photo, photo[::-1]] * 3), axes="TYXC")
    local = cli(*command.split(), "-o", "here")
    with Client(address) as client, get_task_stream(client) as stream:
        remote = cli(*command.split(), "-o", "there", "--scheduler", address)
    assert (local.code, remote.code) == (0, 0), remote.err
    assert contents("here") == contents("there")
    assert sum("imgpca" in task["key"] for task in stream.data) > 2
