"""Files appear whole or not at all."""

import hashlib
import io
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

DRAFT_PREFIX = ".imgpca-"


class _Draft(io.BufferedRandom):
    def fileno(self) -> int:
        # Given a descriptor, libraries write to it from C, and can miss a full disk's short write.
        raise io.UnsupportedOperation("fileno")


@contextmanager
def atomic_file(path: Path) -> Iterator[BinaryIO]:
    """Write to a hidden neighbour, which takes the place of `path` if nothing goes wrong."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f"{_draft_stem(path)}-{secrets.token_hex(8)}")
    try:
        with _Draft(io.FileIO(os.fspath(draft), "x+")) as file:
            yield file
        draft.replace(path)
    except OSError as error:
        if error.strerror and error.filename in (None, str(draft)):
            raise OSError(error.errno, error.strerror, str(path)) from error
        raise
    finally:
        with suppress(OSError):
            draft.unlink()


def _draft_stem(path: Path) -> str:
    return DRAFT_PREFIX + hashlib.blake2s(os.fsencode(path.name), digest_size=8).hexdigest()


class DraftSweeper:
    """Removes what a killed run left of a file that is now to be written again."""

    def __init__(self) -> None:
        self._drafts: dict[Path, list[Path]] = {}  # each folder is listed once

    def sweep(self, path: Path) -> None:
        if path.parent not in self._drafts:
            self._drafts[path.parent] = list(path.parent.glob(f"{DRAFT_PREFIX}*"))
        for draft in self._drafts[path.parent]:
            if draft.name.startswith(_draft_stem(path)):
                with suppress(OSError):
                    draft.unlink()
