import json
import os
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import typer.main
from hypothesis import settings

import imgpca
from imgpca import limits
from imgpca.cli.main import run

settings.register_profile("seeded", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("seeded")

SAMPLES = Path(__file__).parent.parent / "sample_images"


def pytest_configure():
    """Workers inherit these. An idle thread of BLAS would spin on a core that another needs."""
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")


def sample(name):
    pixels = imgpca.read(SAMPLES / "clean" / name).pixels
    pixels.flags.writeable = False  # so that every test checks that inputs are left alone
    return pixels


@pytest.fixture(autouse=True, scope="session")
def own_ledgers(tmp_path_factory):
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))


@pytest.fixture(autouse=True, scope="session")
def one_parser():
    """typer would build it anew for each of a thousand commands."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(typer.main, "get_command", cache(typer.main.get_command))
        yield


@pytest.fixture
def small_chunks(monkeypatch):
    """Every input streams, in chunks of a few thousand values."""
    for name, size in {"HELD_BYTES": 0, "CHUNK_VALUES": 2**14, "CHUNK_SIDE": 128}.items():
        monkeypatch.setattr(limits, name, size)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def photo():
    return sample("astronaut.png")[40:171, 90:243]


@pytest.fixture(scope="session")
def gray():
    return sample("camera.png")[20:220, 80:290]


@pytest.fixture(scope="session")
def digits():
    return sample("digits.tif")


class Outcome(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def records(self):
        return [json.loads(line, parse_constant=pytest.fail) for line in self.out.splitlines()]


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Run a command in an empty folder."""
    monkeypatch.chdir(tmp_path)
    # Whichever test runs first would find this notice among its errors.
    monkeypatch.setattr("imgpca.runtime.kernel_cache.KernelCache.notice_given", True)

    def call(*arguments):
        code = run([str(argument) for argument in arguments])
        return Outcome(code, *capsys.readouterr())

    return call
