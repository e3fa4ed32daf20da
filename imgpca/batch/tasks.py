"""One group's work, with all its paths settled, so that any thread or machine can do it."""

import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple, Self

from imgpca.batch.inputs import InputFile
from imgpca.batch.records import Advance, Record, failed
from imgpca.runtime.progress import watched
from imgpca.runtime.threads import thread_budget


class Task(NamedTuple):
    group: Sequence[InputFile]
    outputs: Sequence[Path] = ()
    wanted: Sequence[bool] = ()  # for each output, whether it is to be written
    figure: Path | None = None
    reference: Path | None = None
    preview_sides: Sequence[int] = ()  # for each file, where there are previews; 0 for none
    shown_output: Path | None = None  # where one record stands for several outputs
    shown_input: Path | None = None  # where the records are of the group, and not one a file
    stamp: str = ""  # of the inputs, as they were before the work
    stale: Sequence[str] = ()  # how the outputs that stay differ from what was asked for
    verdict: Iterable[Record] | None = None  # the records, where there is nothing to do

    def for_each(self, record: Record) -> list[Record]:
        """The record as often as this task has records."""
        return [record] * (1 if self.shown_input else len(self.group))

    def under(self, root: Path) -> Self:
        """With every relative path starting at `root`."""
        return self._replace(
            group=[
                one._replace(
                    path=root / one.path, given=one.path, folder=one.folder and root / one.folder
                )
                for one in self.group
            ],
            outputs=[root / output for output in self.outputs],
            figure=self.figure and root / self.figure,
            reference=self.reference and root / self.reference,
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
                results = job(task)
        except Exception as error:  # whatever one input does, the others go on
            results = task.for_each(failed(error))
    return Done(results, time.perf_counter() - start)
