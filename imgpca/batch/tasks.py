"""One group's work, with its paths settled so that any machine can do it, and its files opened."""

import time
from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple, Self

from imgpca.batch.inputs import InputFile, find_reference
from imgpca.batch.records import Advance, Record, failed, with_notes_as_text
from imgpca.errors import InputError
from imgpca.image.source import Source
from imgpca.io.load import load_real_or_complex, load_runs
from imgpca.io.references import load_references
from imgpca.notes import Option, Sentence
from imgpca.options import InputOptions
from imgpca.runtime.progress import watched
from imgpca.runtime.threads import thread_budget


class Task(NamedTuple):
    group: Sequence[InputFile]
    outputs: Sequence[Path] = ()
    wanted: Sequence[bool] = ()  # for each output, whether it is to be written
    figure: Path | None = None
    maps: Sequence[Path | None] = ()  # for each file those that it has, or None where they stay
    reference: Path | None = None
    phase: Path | None = None
    preview_sides: Sequence[int] = ()  # for each file, where there are previews; 0 for none
    shown_output: Path | None = None  # where one record stands for several outputs
    shown_input: Path | None = None  # where the records are of the group, and not one a file
    stamp: str = ""  # of the inputs, as they were before the work
    # For each output, the names of what is there: as an earlier run wrote it, or from elsewhere.
    replaceable: Sequence[Collection[str]] = ()
    foreign: Sequence[Collection[str]] = ()
    verdict: Iterable[Record] | None = None  # the records, where there is nothing to do

    @property
    def extras(self) -> list[Path]:
        """The figure and the maps that are to be written."""
        return [path for path in (self.figure, *self.maps) if path]

    def for_each(self, record: Record) -> list[Record]:
        """The record as often as this task has records."""
        return [record] * (1 if self.shown_input else len(self.group))

    def under(self, root: Path) -> Self:
        """With every relative path starting at `root`."""
        return self._replace(
            group=[file.under(root) for file in self.group],
            outputs=[root / output for output in self.outputs],
            figure=self.figure and root / self.figure,
            maps=[path and root / path for path in self.maps],
            reference=self.reference and root / self.reference,
            phase=self.phase and root / self.phase,
            shown_output=self.shown_output and root / self.shown_output,
        )


class Done(NamedTuple):
    results: Iterable[Record]
    seconds: float = 0.0


Job = Callable[[Task], Iterable[Record]]


def carry_out(job: Job, task: Task, threads: int | None, advance: Advance | None = None) -> Done:
    """The task's records. `advance` is told of its progress, as a step for each file."""
    start = time.perf_counter()
    with watched(lambda share: advance(len(task.group) * share) if advance else None):
        if task.verdict is not None:
            return Done(task.verdict)
        try:
            with thread_budget(threads):
                results = list(map(with_notes_as_text, job(task)))
        except Exception as error:  # whatever one input does, the others go on
            results = task.for_each(failed(error))
    return Done(results, time.perf_counter() - start)


def load_inputs(task: Task, options: InputOptions, may_differ: bool = False) -> list[Source]:
    """The sections of one file or of a set, which has several only if its sizes `may_differ`."""
    if len(task.group) == 1:
        return load_real_or_complex(task.group[0].path, options)
    names = [file.mirrored.as_posix() for file in task.group]
    sources = load_runs([file.path for file in task.group], options, names, may_differ=may_differ)
    if sum(len(source.members) for source in sources) != len(names):
        raise InputError(
            Sentence(
                "with {} the files cannot be stacked as frames; leave it out",
                Option("axes", options.axes),
            )
        )
    return sources


def partners_of(
    task: Task, path: Path | None, sources: Sequence[Source], options: InputOptions
) -> list[Source] | None:
    """For each section, its reference or its phase, from a file or a folder of those."""
    if path is None:
        return None
    paths = [find_reference(file, path) for file in task.group]
    return load_references(paths[0] if len(paths) == 1 else paths, sources, options)
