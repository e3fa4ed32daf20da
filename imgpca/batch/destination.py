"""Where a run's outputs go, and which of them may be written."""

import os
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Any

from imgpca.batch.inputs import InputFile, group_name
from imgpca.batch.ledger import Ledger, stamp_of
from imgpca.batch.records import skipped
from imgpca.batch.tasks import Task
from imgpca.errors import InputError, OptionError
from imgpca.io.registry import is_folder_of_files, suffix_of, without_suffix
from imgpca.runtime.atomic import DraftSweeper


class Destination:
    """OUT is a folder, or a file when there is one input and OUT has one of `file_suffixes`."""

    def __init__(
        self, out: Path, file_suffixes: Collection[str], overwrite: bool, flags: str
    ) -> None:
        self.out, self.overwrite, self._ledger = out, overwrite, Ledger(flags)
        self.is_file = suffix_of(out) in file_suffixes and not is_folder_of_files(out)
        if out.is_file() and not self.is_file:
            raise OptionError(f"{out} is a file of another kind; give a folder as the output")
        stem = without_suffix(out) if self.is_file else out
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
        if path in self._inputs or (path.is_dir() and self._inputs.has_any_in(path)):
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

    def task(
        self, group: Sequence[InputFile], names: Iterable[Path], figure: bool = False, **more: Any
    ) -> Task:
        """The task for outputs of these names. It has a verdict if nothing is left to do.

        A figure that is missing is drawn, unless the outputs beside it are out of date.
        """
        outputs, inputs = list(map(self.claim, names)), [file.path for file in group]
        wanted = [self.overwrite or not os.path.lexists(output) for output in outputs]
        kept = [output for output, write in zip(outputs, wanted, strict=True) if not write]
        stamp = stamp_of(inputs)
        stale = self._ledger.changes(inputs, stamp, kept)
        task = Task(group, outputs, wanted, stamp=stamp, stale=stale, **more)
        path = self.figures / f"{group_name(group)}.png" if figure else None
        if any(wanted) or (path and not task.stale and not os.path.lexists(path)):
            return task._replace(figure=path and self.claim_path(path))
        if len(outputs) == len(group) and not task.shown_input:
            return task._replace(verdict=map(skipped, outputs))
        return task._replace(verdict=task.for_each(skipped(task.shown_output or outputs[0])))

    def enter(self, task: Task, succeeded: bool) -> None:
        """Note what a task has written, which after a failure may be some of its outputs."""
        for output, wanted in zip(task.outputs, task.wanted, strict=True):
            if wanted and (succeeded or not self.overwrite) and output.exists():
                self._ledger.enter(task.stamp, output)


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

    def has_any_in(self, folder: Path) -> bool:
        start = self._folded(os.path.realpath(folder) + os.sep)
        return any(place.startswith(start) for place in self._spellings)

    def __contains__(self, path: Path) -> bool:
        real = os.path.realpath(path)
        return any(
            other == real or _is_one_place(Path(real), Path(other))
            for other in self._spellings.get(self._folded(real), ())
        )
