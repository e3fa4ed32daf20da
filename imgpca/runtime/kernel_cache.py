"""Compiled kernels on disk.

numba's own cache writes into the package, where pip leaves it behind. It also ignores bounds
checking and edits to callees, and raises if a file is damaged or cannot be written. Here an entry
is one file with a checksum, named after all that its machine code depends on.
"""

import hashlib
import logging
import os
import pickle
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar

import llvmlite
import numba
import numpy as np
import platformdirs
from numba.core import caching, compiler, serialize

from imgpca import __version__
from imgpca.runtime.atomic import DraftSweeper, atomic_file

VERSIONS = __version__, sys.version, numba.__version__, llvmlite.__version__, np.__version__
CHECKSUM_BYTES = 32
DAY = 24 * 3600
KEPT_DAYS = 7  # since an entry of other versions was used, as another install may still need it


class KernelCache(caching.NullCache):
    """The cache of one kernel. An entry that cannot be used is compiled again and replaced."""

    notice_given = False
    watchers: ClassVar[list[Callable[[str], None]]] = []  # told of each kernel that is compiled

    def __init__(self, name: str, source_digest: str) -> None:
        self.name = name
        self.source_digest = source_digest

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        target_context.refresh()
        folder = cache_folder()
        if folder:
            with suppress(Exception):  # unpickling can raise anything
                path = folder / self._file_name(sig, target_context)
                stored = path.read_bytes()
                checksum = stored[:CHECKSUM_BYTES]
                data = stored[CHECKSUM_BYTES:]
                if checksum == hashlib.sha256(data).digest():  # damaged machine code would crash
                    _mark_as_used(path)
                    return compiler.CompileResult._rebuild(target_context, *pickle.loads(data))
        if not KernelCache.notice_given:
            KernelCache.notice_given = True
            _announce_compiling(is_kept=writable_folder() is not None)
        for watcher in KernelCache.watchers:
            watcher(self.name)
        return None

    def save_overload(self, sig: Any, cres: Any) -> None:
        if cres.library.has_dynamic_globals:  # addresses, which hold in this process only
            return
        folder = cache_folder()
        if folder is None:
            return
        path = folder / self._file_name(sig, cres.target_context)
        data = serialize.dumps(cres._reduce())
        drop_other_versions(folder, KEPT_DAYS)
        with suppress(OSError):
            DraftSweeper().sweep(path)
            with atomic_file(path) as file:
                file.write(hashlib.sha256(data).digest() + data)

    def _file_name(self, sig: Any, context: Any) -> str:
        target = context.codegen().magic_tuple(), bool(context.enable_boundscheck)
        return f"{self.name}-{_hashed(VERSIONS)}-{_hashed((self.source_digest, target, sig))}"


def _hashed(key: object) -> str:
    return hashlib.sha256(repr(key).encode()).hexdigest()[:16]


def _mark_as_used(path: Path) -> None:
    with suppress(OSError):
        if time.time() - path.stat().st_mtime > DAY:
            path.touch()


def drop_other_versions(folder: Path, kept_days: float) -> int:
    """Remove what other `VERSIONS` compiled and have not used lately. Returns the count."""
    own = f"-{_hashed(VERSIONS)}-"
    dropped = 0
    for path in folder.glob("imgpca.*-*"):
        with suppress(OSError):
            unused_days = max(time.time() - path.stat().st_mtime, 0) / DAY
            if own not in path.name and unused_days >= kept_days:
                path.unlink()
                dropped += 1
    return dropped


def _announce_compiling(is_kept: bool) -> None:
    if is_kept:
        outlook = "later runs start at once"
    else:
        outlook = "to keep the result, set NUMBA_CACHE_DIR to a folder of your own"
    logging.getLogger("imgpca").warning(
        "imgpca: compiling for this machine, which can take half a minute; %s", outlook
    )


def writable_folder() -> Path | None:
    folder = cache_folder()
    return folder if folder and os.access(folder, os.W_OK) else None


def cache_folder() -> Path | None:
    """The folder for compiled kernels, created if need be, or None if there is no safe one."""
    folders = [Path(platformdirs.user_cache_dir("imgpca"), "kernels")]
    chosen = vars(numba.config)["CACHE_DIR"]
    if chosen:
        folders.insert(0, Path(chosen, "imgpca"))
    for folder in folders:
        with suppress(OSError):
            folder.mkdir(0o700, parents=True, exist_ok=True)
            status = folder.stat()
            # Loading a pickle runs code, so no other user may be able to write one here.
            if sys.platform == "win32" or (
                status.st_uid in (0, os.getuid()) and not status.st_mode & 0o022
            ):
                return folder
    return None
