"""Files and folders appear whole or not at all.

Each is written as a hidden draft. Its writer holds a lock file beside it, which the system releases
however the process ends. The draft itself will not do: Windows cannot rename what is open.
"""

import hashlib
import io
import os
import secrets
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

if sys.platform != "win32":
    import fcntl

DRAFT_PREFIX = ".imgpca-"


class _Draft(io.BufferedRandom):
    def fileno(self) -> int:
        # Given a descriptor, libraries write to it from C, and can miss a full disk's short write.
        raise io.UnsupportedOperation("fileno")


@contextmanager
def atomic_file(path: Path) -> Iterator[BinaryIO]:
    """Yield a binary file, which replaces `path` if nothing goes wrong."""
    with _locked_draft(path) as draft, _Draft(io.FileIO(os.fspath(draft), "x+")) as file:
        yield file


@contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """Yield an empty folder, which replaces `path` and all in it if nothing goes wrong."""
    with _locked_draft(path) as draft:
        draft.mkdir()
        yield draft
        with suppress(FileNotFoundError):  # a rename cannot replace a folder that holds anything
            path.rename(draft.with_suffix(".old"))


@contextmanager
def _locked_draft(path: Path) -> Iterator[Path]:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f"{_draft_stem(path)}-{secrets.token_hex(8)}")
    lock = draft.with_suffix(".lock")
    try:
        with lock.open("xb") as held:
            if sys.platform != "win32":
                with suppress(OSError):  # a file system without locks
                    fcntl.flock(held, fcntl.LOCK_EX)
            yield draft
            draft.replace(path)
    except OSError as error:
        if error.strerror and (error.filename is None or draft.name in str(error.filename)):
            raise OSError(error.errno, error.strerror, str(path)) from error
        raise
    finally:
        with suppress(OSError):
            _discard(draft, path)
            lock.unlink()


def _discard(draft: Path, path: Path) -> None:
    old = draft.with_suffix(".old")
    if os.path.lexists(old) and not os.path.lexists(path):  # stopped between the two renames
        old.rename(path)
    for leftover in (draft, old):
        if leftover.is_dir() and not leftover.is_symlink():
            shutil.rmtree(leftover)
        else:
            leftover.unlink(missing_ok=True)


def _draft_stem(path: Path) -> str:
    return DRAFT_PREFIX + hashlib.blake2s(os.fsencode(path.name), digest_size=8).hexdigest()


class DraftSweeper:
    """Removes what a killed run left of a file or folder that is now to be written again."""

    def __init__(self) -> None:
        self._locks: dict[Path, list[Path]] = {}  # each folder is listed once

    def sweep(self, path: Path) -> None:
        if path.parent not in self._locks:
            self._locks[path.parent] = list(path.parent.glob(f"{DRAFT_PREFIX}*.lock"))
        for lock in self._locks[path.parent]:
            if lock.name.startswith(_draft_stem(path)):
                with suppress(OSError), _abandoned(lock):
                    _discard(lock.with_suffix(""), path)


@contextmanager
def _abandoned(lock: Path) -> Iterator[None]:
    """Take over a lock file and remove it. Raises OSError unless its writer is surely gone."""
    if sys.platform == "win32":
        lock.unlink()  # refused while it is open
        yield
    else:
        with lock.open("r+b") as held:
            fcntl.flock(held, fcntl.LOCK_EX | fcntl.LOCK_NB)
            yield
            lock.unlink()
