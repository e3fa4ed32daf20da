"""Where a run's outputs go, and which of them may be written."""

import os
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Any

from imgpca.batch.inputs import InputFile, group_name
from imgpca.batch.ledger import Ledger, newest_time, stamp_of_inputs
from imgpca.batch.records import Record, failed, skipped
from imgpca.batch.tasks import Task
from imgpca.errors import InputError, OptionError
from imgpca.io.registry import (
    companions_by_name,
    companions_of,
    is_folder_of_files,
    suffix_of,
    without_suffix,
)
from imgpca.runtime.atomic import DraftSweeper


class Destination:
    """OUT is a folder, or a file when there is one input and OUT has one of `file_suffixes`."""

    def __init__(
        self, out: Path, file_suffixes: Collection[str], overwrite: bool, flags: str
    ) -> None:
        self.out = out
        self.overwrite = overwrite
        self._ledger = Ledger(flags)
        self.is_file = suffix_of(out) in file_suffixes and not is_folder_of_files(out)
        if out.is_file() and not self.is_file:
            raise OptionError(f"{out} is a file of another kind; give a folder as the output")
        stem = without_suffix(out) if self.is_file else out
        if stem.name in ("", ".."):
            stem = stem.resolve()
        self.figures = Path(f"{stem}-figures")
        self.maps = Path(f"{stem}-maps")
        self._inputs = _Places()
        self._claimed = _Places()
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
        self,
        group: Sequence[InputFile],
        names: Iterable[Path],
        figure: bool = False,
        other_inputs: Sequence[Path] = (),
        maps: Sequence[Path] = (),
        **more: Any,
    ) -> Task:
        """The task for outputs of these names. It has a verdict if nothing is left to do."""
        outputs = list(map(self.claim, names))
        inputs = [*(file.path for file in group), *other_inputs]
        wanted = [self.overwrite or not os.path.lexists(output) for output in outputs]
        task = Task(group, outputs, wanted, stamp=stamp_of_inputs(inputs), **more)
        refusal = self._out_of_date(task, inputs)
        if refusal:
            return task._replace(verdict=task.for_each(refusal))
        if figure:
            path = self.figures / f"{group_name(group)}.png"
            task = task._replace(figure=self._extra_to_write(task, path))
        task = task._replace(maps=[self._extra_to_write(task, self.maps / name) for name in maps])
        if any(wanted) or task.extras:
            return self._begun(task)
        if len(outputs) == len(group) and not task.shown_input:
            return task._replace(verdict=map(skipped, outputs))
        return task._replace(verdict=task.for_each(skipped(task.shown_output or outputs[0])))

    def _out_of_date(self, task: Task, inputs: Sequence[Path]) -> Record | None:
        """The failure for the first output that stays and is not what this run would make."""
        kept = [path for path, write in zip(task.outputs, task.wanted, strict=True) if not write]
        inputs_time = newest_time(inputs) if kept else 0
        for output in kept:
            cause = self._ledger.why_out_of_date(output, task.stamp, inputs_time)
            if any(task.wanted) and not self._ledger.knows(output):
                cause = "was not made by this command, and would be mixed with new files"
            if cause:
                return failed(_in_the_way(output, cause)) | {"output": str(output)}
        return None

    def _extra_to_write(self, task: Task, path: Path) -> Path | None:
        """The path of a figure or a map, or None if the one that is there stays."""
        self.claim_path(path)
        if self.overwrite or not os.path.lexists(path):
            return path
        is_ours = self._ledger.is_as_written(path)
        if not any(task.wanted):
            return path if is_ours and self._ledger.why_out_of_date(path, task.stamp, 0) else None
        if not is_ours:
            raise _in_the_way(path, "is from elsewhere")
        return path

    def _begun(self, task: Task) -> Task:
        """With the files beside its outputs, told apart by who wrote them."""
        replaceable = []
        foreign = []
        for output, wanted in zip(task.outputs, task.wanted, strict=True):
            present = companions_by_name(output)
            ours = self._ledger.written_with(output, present)
            if self._ledger.is_as_written(output):
                ours += (output.name,)
            replaceable.append(ours)
            foreign.append(tuple(path.name for path in present if path.name not in ours))
            if wanted and not os.path.lexists(output):
                self._ledger.begin(output, task.stamp)
        return task._replace(replaceable=replaceable, foreign=foreign)

    def enter(self, task: Task, succeeded: bool) -> None:
        """Note what a task has written, which after a failure may be some of its outputs."""
        if task.verdict is not None:
            return
        for output, wanted, foreign in zip(task.outputs, task.wanted, task.foreign, strict=True):
            if wanted and (succeeded or not self.overwrite) and output.exists():
                companions = companions_of(output).values()
                ours = [path for path in companions if path.name not in foreign]
                self._ledger.enter(output, task.stamp, ours)
        for path in task.extras if succeeded else ():
            self._ledger.enter(path, task.stamp, [])


def _in_the_way(output: Path, cause: str) -> InputError:
    return InputError(f"{output} exists, but {cause}; --overwrite replaces it, -o writes elsewhere")


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))  # unlike Path.resolve, it takes a link that loops


def _is_one_place(path: Path, other: Path) -> bool:
    """Whether two spellings name one file.

    If neither is written yet, a folder above them shows whether the disk ignores letter case.
    """
    if not (path.exists() or other.exists()):
        named = (
            parent
            for parent in path.parents
            if parent.name != parent.name.swapcase() and parent.exists()
        )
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
