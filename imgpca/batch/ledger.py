"""What each output was made from, so that a rerun can say why an output is out of date.

It is kept in the user's own state folder, since output folders are for outputs alone.
"""

import hashlib
import json
import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import platformdirs

from imgpca.io.registry import files_of

REMEDY = "--overwrite makes it anew"


def stamp_of(paths: Iterable[Path]) -> str:
    """A digest of the files' sizes and times, which changes when any of them does."""
    facts = []
    with suppress(OSError):  # reading the file will say what is wrong
        for path in paths:
            facts += [(one.st_size, one.st_mtime_ns) for one in map(os.stat, files_of(path))]
    return digest(repr(facts))


def digest(text: str | Path) -> str:
    return hashlib.blake2s(os.fsencode(text), digest_size=8).hexdigest()


class Ledger:
    """A file of lines for each output folder. `flags` are this run's, as a user would type them."""

    def __init__(self, flags: str) -> None:
        self._flags = flags
        self._entries: dict[Path, dict[str, list[str]]] = {}

    def changes(self, inputs: Sequence[Path], stamp: str, outputs: Sequence[Path]) -> list[str]:
        """A note on each way in which outputs that exist are not what this run would make."""
        notes, newest = [], None
        for output in outputs:
            own, made_from, flags = self._read(output.parent).get(digest(output.name), [""] * 3)
            if own != stamp_of([output]):  # made elsewhere, or edited since
                newest = newest or max(map(_time, inputs))
                made_from, flags = stamp if newest <= _time(output) else "", self._flags
            if made_from != stamp:
                notes.append(f"the input has changed since the output was made; {REMEDY}")
            if flags != self._flags:
                shown = flags or "none"
                notes.append(f"the output was made with other options ({shown}); {REMEDY}")
        return list(dict.fromkeys(notes))

    def enter(self, stamp: str, output: Path) -> None:
        line = json.dumps([digest(output.name), stamp_of([output]), stamp, self._flags])
        with suppress(OSError):  # without a ledger, the files' times still tell of changed inputs
            (path := self._path(output.parent)).parent.mkdir(parents=True, exist_ok=True)
            with path.open("a", encoding="ascii") as file:
                file.write(f"\n{line}")

    def _path(self, folder: Path) -> Path:
        return platformdirs.user_state_path("imgpca", False) / digest(os.path.realpath(folder))

    def _read(self, folder: Path) -> dict[str, list[str]]:
        if folder not in self._entries:
            self._entries[folder] = entries = {}
            with suppress(OSError), self._path(folder).open("rb") as file:
                for line in file:
                    with suppress(ValueError, TypeError):  # a line that a full disk has cut
                        name, own, made_from, flags = json.loads(line)
                        entries[name] = [own, made_from, flags]
        return self._entries[folder]


def _time(path: Path) -> float:
    with suppress(OSError):
        return path.stat().st_mtime
    return 0
