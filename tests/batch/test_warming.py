"""Compiling in advance, and beside the first run."""

import multiprocessing
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numba
import pytest

import imgpca
from imgpca.batch import warming
from imgpca.runtime import kernel_cache
from imgpca.runtime.kernel_cache import KernelCache

pytestmark = pytest.mark.skipif(numba.config.DISABLE_JIT, reason="nothing is compiled")


def kernels_that_python_calls():
    """The names of all kernels, but for those that only other kernels of the denoiser call."""
    package = Path(imgpca.__file__).parent
    for path in package.rglob("*.py"):
        module = ".".join(path.relative_to(package.parent).with_suffix("").parts)
        source = path.read_text(encoding="utf-8")
        for name in re.findall(r"^@(?:lean_)?kernel\ndef (\w+)", source, re.MULTILINE):
            is_inner = path.stem == "algebra" or ("nonlocal_pca" in module and name[0] == "_")
            if not is_inner:
                yield f"{module}.{name}"


EXERCISING = """
from imgpca.batch import warming
from imgpca.runtime.kernel_cache import KernelCache

load = KernelCache.load_overload
KernelCache.load_overload = lambda self, *given: print(self.name) or load(self, *given)
for exercise in warming.EXERCISES:
    exercise()
"""


def test_the_exercises_need_every_kernel():
    needed = subprocess.check_output([sys.executable, "-c", EXERCISING], text=True).split()
    assert {*kernels_that_python_calls()} - {*needed} == set()
    assert needed[0] == warming.FIRST_OF_BLOCK_ENCODER


def test_warm_up_runs_in_processes_and_drops_other_versions(cli, tmp_path, monkeypatch):
    warming._measure()
    folder = shutil.copytree(kernel_cache.cache_folder(), tmp_path / "imgpca", ignore=others)
    (folder / "imgpca.old.kernel-0123").touch()
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(warming, "EXERCISES", [warming._measure])
    run = cli("warm-up")
    assert run.code == 0 and str(folder) in run.out and not run.err
    assert {path.name.split("-")[0] for path in folder.iterdir()} == {"imgpca.ssim._add_scores"}


def others(folder, names):
    return [name for name in names if not name.startswith("imgpca.ssim.")]


def test_warm_up_without_a_folder_says_so(cli, monkeypatch):
    monkeypatch.setattr(warming, "writable_folder", lambda: None)
    run = cli("warm-up")
    assert run.code == 1 and "NUMBA_CACHE_DIR" in run.err
    assert cli("warm-up", "--workers", 0).code == 2


@pytest.mark.parametrize("workers, count", [(1, 0), (2, 1)])
def test_a_process_compiles_ahead_only_while_it_is_of_use(workers, count, monkeypatch):
    monkeypatch.setattr(warming, "available_cores", lambda: 2)
    before = set(multiprocessing.active_children())

    def started_by(*kernels):
        for kernel in kernels:
            for watcher in KernelCache.watchers:
                watcher(kernel)
        return len(set(multiprocessing.active_children()) - before)

    with warming.compiling_ahead(workers):
        assert started_by("imgpca.ssim._add_scores") == 0
        assert started_by(*[warming.FIRST_OF_BLOCK_ENCODER] * 2) == count
    assert started_by(warming.FIRST_OF_BLOCK_ENCODER) == 0
