"""One group's work, with all its paths settled, so that any thread or machine can do it."""

import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple, Self

from imgpca.batch.inputs import InputFile
from imgpca.batch.records import Record, failed
from imgpca.runtime.threads import thread_budget


class Task(NamedTuple):
    group: Sequence[InputFile]
    outputs: Sequence[Path] = ()
    wanted: Sequence[bool] = ()  # for each output, whether it is to be written
    figure: Path | None = None
    reference: Path | None = None
    preview_sides: Sequence[int] = ()  # for each source, where there are previews; 0 for none
    shown_output: Path | None = None  # where one record stands for several outputs
    verdict: Iterable[Record] | None = None  # the records, where there is nothing to do

    def under(self, root: Path) -> Self:
        """With every relative path starting at `root`."""
        return self._replace(
            group=[
                one._replace(path=root / one.path, folder=one.folder and root / one.folder)
                for one in self.group
            ],
            outputs=[root / output for output in self.outputs],
            figure=self.figure and root / self.figure,
            reference=self.reference and root / self.reference,
            shown_output=self.shown_output and root / self.shown_output,
        )


class Done(NamedTuple):
    results: Iterable[Record]  # one for each source
    seconds: float = 0.0


Job = Callable[[Task], Iterable[Record]]


def carry_out(job: Job, task: Task, threads: int | None) -> Done:
    if task.verdict is not None:
        return Done(task.verdict)
    start = time.perf_counter()
    try:
        with thread_budget(threads):
            results = job(task)
    except Exception as error:  # whatever one input does, the others go on
        results = [failed(error)] * len(task.group)
    return Done(results, time.perf_counter() - start)
