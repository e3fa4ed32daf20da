"""A rerun skips what is there, and says when that is not what it would make."""

from pathlib import Path

import pytest

import imgpca


@pytest.fixture
def image(cli, gray):
    imgpca.write("in/a.png", gray[:40, :50])


def notes(run):
    assert run.code == 0 and [record["status"] for record in run.records] == ["skipped"]
    return " ".join(run.records[0]["notes"])


@pytest.mark.parametrize("command", ["denoise", "compress", "fit", "sweep"])
def test_other_options_and_a_changed_input_are_named(cli, image, gray, command):
    cli(command, "in", "-k", 3)
    assert notes(cli(command, "in", "-k", 3, "--workers", 1, "--json")) == ""
    assert "other options (-k 3)" in notes(cli(command, "in", "-k", 4, "--json"))
    assert "other options (-k 3)" in "".join(cli(command, "in", "-k", 4)[1:])
    imgpca.write("in/a.png", gray[:50, :50])
    assert "input has changed" in notes(cli(command, "in", "-k", 3, "--json"))
    cli(command, "in", "-k", 4, "--overwrite")
    assert notes(cli(command, "in", "-k", 4, "--json")) == ""


def test_without_a_ledger_the_files_times_tell(cli, image, gray, monkeypatch):
    Path("state").touch()
    monkeypatch.setenv("XDG_STATE_HOME", str(Path("state").resolve()))
    assert cli("denoise", "in", "-k", 3).code == 0
    assert notes(cli("denoise", "in", "-k", 3, "--json")) == ""
    imgpca.write("in/a.png", gray[:50, :50])
    assert "input has changed" in notes(cli("denoise", "in", "-k", 3, "--json"))


@pytest.mark.parametrize("command", ["denoise", "compress"])
def test_a_failed_figure_is_drawn_by_the_next_run(cli, image, command):
    Path("out-figures").touch()
    assert cli(command, "in", "-k", 3, "-o", "out", "--figure").code == 1
    (output,) = Path("out").iterdir()
    made = output.stat().st_mtime_ns
    Path("out-figures").unlink()
    (record,) = cli(command, "in", "-k", 3, "-o", "out", "--figure", "--json").records
    assert Path(record["figure"]).is_file()
    assert list(Path("out").iterdir()) == [output] and output.stat().st_mtime_ns == made


def test_a_sweep_against_another_reference_is_named(cli, image, gray):
    imgpca.write("clean/a.png", gray[1:41, :50])
    cli("sweep", "in", "-k", 3, "--reference", "clean")
    assert notes(cli("sweep", "in", "-k", 3, "--reference", "./clean/", "--json")) == ""
    assert "--reference" in notes(cli("sweep", "in", "-k", 3, "--json"))
