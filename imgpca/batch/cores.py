"""Share this machine's cores: small files side by side, and a large one alone across its tiles."""

import threading
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial

from imgpca.batch.records import Advance
from imgpca.batch.tasks import Done, Job, Task, carry_out
from imgpca.io.sizes import is_small
from imgpca.runtime.progress import watched
from imgpca.runtime.threads import allowed_threads, stop_when

AHEAD = 4  # tasks for each thread, so that one slow file does not leave the others idle


def on_cores(
    job: Job, tasks: Iterable[Task], count: int, workers: int | None, advance: Advance
) -> Generator[Done, None, None]:
    budget = workers or allowed_threads()
    lanes, stopping = min(budget, count), threading.Event()
    pool = ThreadPoolExecutor(lanes, initializer=stop_when, initargs=(stopping,))
    pending: deque[Future[Done]] = deque()

    def do(task: Task, threads: int) -> Done:
        with watched(partial(_advance_group, advance, len(task.group))):
            return carry_out(job, task, threads)

    def finished(leave: int) -> Iterator[Done]:
        while pending and (len(pending) > leave or pending[0].done()):
            yield pending.popleft().result()

    # The first file may compile the kernels, which only this thread can be interrupted in.
    is_warm = False
    try:
        for task in tasks:
            if is_warm and lanes > 1 and _can_share(task):
                pending.append(pool.submit(do, task, budget // lanes))
                yield from finished(leave=AHEAD * lanes)
            else:
                yield from finished(leave=0)
                yield do(task, budget)
                is_warm |= task.verdict is None
        yield from finished(leave=0)
    finally:
        stopping.set()
        pool.shutdown(cancel_futures=True)


def _advance_group(advance: Advance, files: int, share: float) -> None:
    advance(files * share)


def _can_share(task: Task) -> bool:
    return task.verdict is not None or is_small(source.path for source in task.group)
