"""Thread pools whose results do not depend on the number of threads."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

from imgpca.runtime.blas import pin_this_thread, single_threaded_blas

Task = TypeVar("Task")
Result = TypeVar("Result")

_budget: ContextVar[int | None] = ContextVar("budget", default=None)
_stopping: ContextVar[threading.Event | None] = ContextVar("stopping", default=None)


def available_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def allowed_threads() -> int:
    """For pools that are given no number, and for the file codecs' own threads."""
    return _budget.get() or available_cores()


@contextmanager
def thread_budget(threads: int | None) -> Iterator[None]:
    """Keep the enclosed work, BLAS included, to this many threads."""
    token = _budget.set(threads)
    try:
        with single_threaded_blas():
            yield
    finally:
        _budget.reset(token)


def stop_when(stopping: threading.Event) -> None:
    """Ctrl-C reaches only the main thread. This one gives up at its next `ordered_map` task."""
    _stopping.set(stopping)


def _until_stopped(tasks: Sequence[Task]) -> Iterator[Task]:
    stopping = _stopping.get()
    for task in tasks:
        if stopping and stopping.is_set():
            raise CancelledError
        yield task


def ordered_map(
    function: Callable[[Task], Result], tasks: Sequence[Task], workers: int | None
) -> Iterator[Result]:
    """Yield `function(task)` in the order of `tasks`, holding only a few results at a time.

    The pool lives for this call alone, so that a forked child inherits no dead threads.
    """
    workers = min(workers or allowed_threads(), len(tasks))
    with single_threaded_blas():
        if workers <= 1:
            yield from map(function, _until_stopped(tasks))
            return
        pool = ThreadPoolExecutor(workers, initializer=_start_worker)
        pending: deque[Future[Result]] = deque()
        try:
            for task in _until_stopped(tasks):
                pending.append(pool.submit(function, task))
                if len(pending) > 2 * workers:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)


def _start_worker() -> None:
    _budget.set(1)
    pin_this_thread()
