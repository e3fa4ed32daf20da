import errno
import os
import subprocess
import sys
import time
from types import ModuleType

import numba
import numpy as np
import pytest

from imgpca.runtime import kernel_cache, kernels
from imgpca.runtime.kernel_cache import KernelCache, cache_folder

pytestmark = pytest.mark.skipif(numba.config.DISABLE_JIT, reason="nothing is compiled")
posix = pytest.mark.skipif(os.name == "nt", reason="needs POSIX permissions")

SOURCE = """
from imgpca.runtime.kernels import kernel

@kernel
def pick(values, index):
    return values[index]
"""
VALUES = np.arange(10, 20)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """An empty user's cache, and a package with one kernel."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    monkeypatch.setattr("platformdirs.user_cache_dir", lambda name: str(tmp_path / "cache" / name))
    monkeypatch.setattr(KernelCache, "notice_given", False)
    install(tmp_path / "site", monkeypatch)
    yield tmp_path / "cache/imgpca/kernels"
    kernels._source.cache_clear(), kernels._digest.cache_clear()


def install(root, monkeypatch):
    (root / "imgpca/runtime").mkdir(parents=True)
    (root / "imgpca/picking.py").write_text(SOURCE)
    (root / "imgpca/runtime/kernels.py").write_text("# what the kernel imports")
    monkeypatch.setattr(kernels, "ROOT", root)
    monkeypatch.setitem(sys.modules, "imgpca.picking", ModuleType("imgpca.picking"))


def new_kernel():
    """The kernel as a new process would find it."""
    kernels._source.cache_clear(), kernels._digest.cache_clear()
    module = sys.modules["imgpca.picking"]
    exec(compile(SOURCE, kernels.ROOT / "imgpca/picking.py", "exec"), vars(module))
    return module.pick


def compiles(values=VALUES):
    pick = new_kernel()
    assert pick(values, 3) == 13
    return not pick.stats.cache_hits


def test_kernels_are_kept_in_the_users_cache_and_not_in_the_package(folder, caplog):
    package = set(kernels.ROOT.rglob("*"))
    assert [compiles(), compiles()] == [True, False]
    assert len(list(folder.iterdir())) == 1 and set(kernels.ROOT.rglob("*")) == package
    (notice,) = caplog.messages
    assert notice.endswith("later runs start at once")


def test_numbas_cache_folder_is_honoured(folder, tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "chosen"))
    assert [compiles(), compiles()] == [True, False]
    assert len(list(tmp_path.glob("chosen/imgpca/*"))) == 1 and not folder.exists()


def test_each_signature_has_its_own_code():
    arrays = [VALUES, VALUES.astype("f4"), np.repeat(VALUES, 2)[::2]]
    assert [compiles(values) for values in arrays * 2] == [True] * 3 + [False] * 3


@pytest.mark.parametrize("edited", ["picking.py", "runtime/kernels.py"])
def test_installs_share_code_only_while_their_sources_agree(tmp_path, monkeypatch, edited):
    compiles()
    install(tmp_path / "other", monkeypatch)
    assert not compiles()
    with (tmp_path / "other/imgpca" / edited).open("a") as file:
        file.write("# edited")
    assert compiles()
    monkeypatch.setattr(kernels, "ROOT", tmp_path / "site")
    assert not compiles()


def test_other_versions_do_not_share_code(monkeypatch):
    assert {sys.version, numba.__version__} <= set(kernel_cache.VERSIONS)
    compiles()
    monkeypatch.setattr(kernel_cache, "VERSIONS", ("other",))
    assert compiles()


def test_other_versions_entries_go_once_they_are_no_longer_used(folder, monkeypatch):
    def as_version(name):
        monkeypatch.setattr(kernel_cache, "VERSIONS", (name,))
        return compiles()

    assert as_version("gone") and as_version("in use")
    (folder / "imgpca.picking.pick-0123456789abcdef0123").touch()
    (folder / "notes.txt").touch()
    long_ago = time.time() - 30 * kernel_cache.DAY
    for path in folder.iterdir():
        os.utime(path, (long_ago, long_ago))
    assert not as_version("in use") and as_version("new")
    assert len(list(folder.iterdir())) == 3 and not as_version("in use")
    assert kernel_cache.drop_other_versions(folder, kept_days=0) == 1
    assert (folder / "notes.txt").exists() and not as_version("in use")


def test_a_kernel_without_a_source_is_not_cached():
    (kernels.ROOT / "imgpca/picking.py").unlink()
    assert compiles() and compiles()


def test_checked_and_unchecked_code_are_kept_apart(monkeypatch):
    monkeypatch.setattr(numba.config, "BOUNDSCHECK", 0)
    assert new_kernel()(VALUES[:2], 3) == 13
    monkeypatch.setattr(numba.config, "BOUNDSCHECK", 1)
    with pytest.raises(IndexError):
        new_kernel()(VALUES[:2], 3)
    monkeypatch.setattr(numba.config, "BOUNDSCHECK", 0)
    assert not compiles(VALUES[:2])


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[: len(data) // 2],
        lambda data: data[::-1],
        lambda data: data[:1000] + bytes(500) + data[1500:],  # still a valid pickle
    ],
    ids=["empty", "cut", "garbage", "hole"],
)
def test_a_damaged_entry_is_replaced(folder, damage):
    compiles()
    (entry,) = folder.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert [compiles(), compiles()] == [True, False]


def test_a_full_disk_only_costs_time(folder, monkeypatch):
    def write(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("imgpca.runtime.atomic._Draft.write", write)
    assert compiles() and not list(folder.iterdir())


def test_with_no_folder_every_run_compiles_and_says_how_to_stop_that(tmp_path, caplog):
    (tmp_path / "cache").touch()
    assert compiles() and compiles()
    assert "set NUMBA_CACHE_DIR" in caplog.text


def test_the_users_cache_stands_in_for_a_folder_that_cannot_be_made(folder, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "file"))
    assert cache_folder() == folder


@posix
@pytest.mark.parametrize("mode", [0o770, 0o707])
def test_the_folder_is_private_or_not_used(folder, mode):
    compiles()
    assert folder.stat().st_mode & 0o777 == 0o700
    folder.chmod(mode)
    assert compiles()


@posix
def test_the_folder_of_another_user_is_not_used(folder, monkeypatch):
    assert cache_folder() == folder
    if os.getuid() == 0:
        os.chown(folder, 1, -1)
    else:
        monkeypatch.setattr(os, "getuid", lambda: -1)
    assert cache_folder() is None


CALLER = """
import os
import numba
import numpy as np
from numba.experimental import jitclass

def settings():
    return dict(os.environ), {k: v for k, v in vars(numba.config).items() if k.isupper()}

before = settings()
import imgpca.runtime.simd.float32, imgpca.runtime.simd.integers
import imgpca.runtime.kernels
assert settings() == before

@jitclass([("n", numba.int64)])
class Box:
    def __init__(self, n):
        self.n = n

@numba.njit(cache=True)
def cached(a):
    return (abs(-1) * a * a + a - 1) >> 1

space = {}
exec("def without_module(x): return x + 1", space)
print(Box(2).n, numba.njit(space["without_module"])(2), cached(3), cached(np.arange(3)))
"""


def test_the_callers_numba_code_runs_and_is_cached_as_before(tmp_path):
    (tmp_path / "caller.py").write_text(CALLER)
    environment = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    command = [sys.executable, tmp_path / "caller.py"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("2 3 5 [-1  0  2]\n", "")
    assert list(tmp_path.glob("__pycache__/caller.cached-*.nbi"))
