"""Where a run's outputs go, and which of them may be written."""

import os
import unicodedata
from collections.abc import Collection, Iterable
from pathlib import Path

from imgpca.errors import InputError, OptionError
from imgpca.runtime.atomic import DraftSweeper


class Destination:
    """OUT is a folder, or a file when there is one input and OUT has one of `file_suffixes`."""

    def __init__(self, out: Path, file_suffixes: Collection[str], overwrite: bool) -> None:
        self.out, self.overwrite = out, overwrite
        self.is_file = out.suffix.lower() in file_suffixes and not out.is_dir()
        if out.is_file() and not self.is_file:
            raise OptionError(f"{out} is a file of another kind; give a folder as the output")
        stem = out.with_suffix("") if self.is_file else out
        if stem.name in ("", ".."):
            stem = stem.resolve()
        self.figures = Path(f"{stem}-figures")
        self._inputs, self._claimed = _Places(), _Places()
        self._sweeper = DraftSweeper()

    def expect(self, count: int) -> None:
        if self.is_file and count > 1:
            raise OptionError(f"{self.out} names one file, but there are {count}; give a folder")

    def protect(self, inputs: Iterable[Path]) -> None:
        for path in inputs:
            self._inputs.add(path)

    def claim(self, name: Path) -> Path:
        """The path for an output, which no input and no other output has."""
        return self.claim_path(self.out if self.is_file else self.out / name)

    def claim_path(self, path: Path) -> Path:
        if path in self._inputs:
            raise InputError(f"the output {path} would replace an input; choose another with -o")
        if path in self._claimed:
            raise InputError(f"another input also gives {path}; rename one of them")
        self._claimed.add(path)
        self._sweeper.sweep(path)
        return path

    def require_inside(self, name: Path) -> None:
        """For a name that a file chose: a link in the output folder must not lead it out."""
        if not _real((self.out / name).parent).is_relative_to(_real(self.out)):
            raise InputError(
                f"a link leads {name} out of the output folder; choose another with -o"
            )

    def wants(self, path: Path) -> bool:
        return self.overwrite or not os.path.lexists(path)


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))  # unlike Path.resolve, it takes a link that loops


def _is_one_place(path: Path, other: Path) -> bool:
    """Of two spellings. If neither is written yet, a folder above shows how the disk reads them."""
    if not (path.exists() or other.exists()):
        named = (up for up in path.parents if up.name != up.name.swapcase() and up.exists())
        path = next(named, path)
        other = path.with_name(path.name.swapcase())
    return path.exists() and other.exists() and path.samefile(other)


class _Places:
    """A set of paths, in which links, and letter case where the disk ignores it, count as one."""

    def __init__(self) -> None:
        self._spellings: dict[str, list[str]] = {}

    @staticmethod
    def _folded(real: str) -> str:
        return unicodedata.normalize("NFC", real).casefold()

    def add(self, path: Path) -> None:
        real = os.path.realpath(path)
        self._spellings.setdefault(self._folded(real), []).append(real)

    def __contains__(self, path: Path) -> bool:
        real = os.path.realpath(path)
        return any(
            other == real or _is_one_place(Path(real), Path(other))
            for other in self._spellings.get(self._folded(real), ())
        )
