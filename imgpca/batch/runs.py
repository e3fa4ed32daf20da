"""A job done for each group of files, here or on a cluster, with the records in their order."""

from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from typing import NamedTuple

from imgpca.batch.cores import on_cores
from imgpca.batch.inputs import InputFile
from imgpca.batch.records import Advance, Record, failed, record_of
from imgpca.batch.tasks import Job, Task


class Run(NamedTuple):
    """`claim` settles a group's outputs. It holds state, so it runs in this thread, in order.

    The job leaves its number of threads open, and gets its share of `workers` for each group.
    """

    job: Job
    groups: list[list[InputFile]]
    claim: Callable[[Sequence[InputFile]], Task] = Task
    workers: int | None = None
    scheduler: str | None = None

    @property
    def total(self) -> int:
        return sum(map(len, self.groups))

    def records(self, advance: Advance) -> Generator[Record, None, None]:
        tasks = map(self._order, self.groups)
        if self.scheduler is None:
            finished = on_cores(self.job, tasks, len(self.groups), self.workers, advance)
        else:
            from imgpca.batch.cluster import on_cluster

            finished = on_cluster(self.job, tasks, self.scheduler, self.workers, advance)
        with closing(finished):
            for (results, seconds), group in zip(finished, self.groups, strict=True):
                for source, result in zip(group, results, strict=True):
                    yield record_of(source.path, result, seconds / len(group))

    def _order(self, group: Sequence[InputFile]) -> Task:
        try:
            return self.claim(group)
        except Exception as error:  # whatever one input does, the others go on
            return Task(group, verdict=[failed(error)] * len(group))
