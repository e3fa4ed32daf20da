"""Send files, or the chunks of one, to a Dask cluster that shares this machine's files."""

import logging
import os
import pickle
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, cast

from imgpca.batch.records import Advance, failed
from imgpca.batch.tasks import Done, Job, Task, carry_out
from imgpca.errors import ImgpcaError, OptionError
from imgpca.io.opening import has_at_most
from imgpca.pipeline.run import spreading
from imgpca.runtime.atomic import DraftSweeper
from imgpca.runtime.threads import thread_budget

try:
    import distributed
    from distributed.comm.addressing import get_address_host_port
    from distributed.utils import silence_logging_cmgr
except ImportError as error:
    raise OptionError("--scheduler needs the dask extra; pip install 'imgpca[dask]'") from error

CONNECT_SECONDS = 5
TASKS_AHEAD = 4096  # enough for a large cluster, and few enough for its scheduler
CHUNKS_AHEAD = 2  # for each of the cluster's threads; their results wait in this process
LARGE_PIXELS = 2**26

Function = Callable[[Any], Any]
logger = logging.getLogger("imgpca")


def on_cluster(
    job: Job, tasks: Iterable[Task], count: int, workers: int | None, advance: Advance, address: str
) -> Generator[tuple[Task, Done], None, None]:
    """Each task goes to a worker whole. A large or only one is led from here, chunk by chunk."""
    here = Path.cwd()
    threads = workers or 1
    root = here / ".." / here.name  # a spelling that no path of the user's has
    pending: deque[tuple[Task, Any]] = deque()
    outputs: list[Path] = []

    def finished(leave: int) -> Iterator[tuple[Task, Done]]:
        """The results in order. It waits until at most `leave` tasks are pending."""
        while pending:
            task, future = pending[0]
            is_ready = future is None or future.done()
            if len(pending) <= leave and not is_ready:
                return
            pending.popleft()
            advance(len(task.group))
            try:
                yield task, carry_out(job, task, 1) if future is None else _result(future, address)
            except _KilledError as error:
                yield task, Done(task.for_each(failed(error)))

    with _connected(address) as client:
        shared = _shared(client, partial(_work, job, root, threads))
        for task in tasks:
            if client.status != "running":
                raise _lost(address)
            if task.verdict is not None:
                pending.append((task, None))
            elif count > 1 and has_at_most(LARGE_PIXELS, (file.path for file in task.group)):
                pending.append((task, _submit(client, shared, task)))
                outputs += [*task.outputs, *task.extras]
            else:
                yield from finished(leave=0)
                with spreading(partial(_map, client, threads, address)):
                    done = carry_out(job, task, None, advance)
                yield task, done
            yield from finished(leave=TASKS_AHEAD)
        yield from finished(leave=0)
    sweeper = DraftSweeper()
    for output in outputs:  # a worker that was killed may have left a draft
        sweeper.sweep(output)


class _Client(distributed.Client):
    def __del__(self) -> None:
        """Nothing: one that never connected would wait for ten seconds, and print a traceback."""


@contextmanager
def _connected(address: str) -> Iterator[Any]:
    with silence_logging_cmgr(logging.CRITICAL), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        try:
            get_address_host_port(address)  # it takes what a scheduler's address can be
            client = cast(Any, _Client)(address, timeout=CONNECT_SECONDS, set_as_default=False)
        except ValueError as error:
            raise OptionError(
                f"--scheduler {address!r} is not an address; write it like tcp://HOST:8786"
            ) from error
        except OSError as error:
            raise ImgpcaError(
                f"no Dask scheduler answers at {address}; check the address, or start one with "
                "'dask scheduler'"
            ) from error
        except Exception as error:  # such as for tls:// without certificates
            raise ImgpcaError(
                f"the Dask scheduler at {address} cannot be reached ({_cause(error)}); check "
                "Dask's configuration"
            ) from error
        with client:
            if not client.nthreads():
                logger.warning("imgpca: waiting for the cluster's first worker")
            yield client


def _shared(client: Any, function: Function) -> Any:
    """As a task's result, a plan or a model travels once to each worker, and outlives any."""
    return client.submit(pickle.loads, pickle.dumps(function), pure=False)


def _submit(client: Any, shared: Any, argument: object) -> Any:
    key = f"imgpca-{os.urandom(16).hex()}"
    return client.submit(_call, shared, pickle.dumps(argument), key=key)


def _call(function: Function, pickled: bytes) -> Any:
    return function(pickle.loads(pickled))


def _map(
    client: Any, threads: int, address: str, function: Function, arguments: Iterable[Any]
) -> Iterator[Any]:
    """The `Mapper` of the pipeline."""
    shared = _shared(client, partial(_attempt, function, threads))
    pending = deque[Any]()

    def finished(leave: int) -> Iterator[Any]:
        while len(pending) > leave:
            result, error = _result(pending.popleft(), address)
            if error:
                raise error
            yield result

    for number, argument in enumerate(arguments):
        if not number % 64:  # a cluster may grow
            ahead = CHUNKS_AHEAD * max(sum(client.nthreads().values()), 1)
        pending.append(_submit(client, shared, argument))
        yield from finished(leave=ahead)
    yield from finished(leave=0)


def _attempt(function: Function, threads: int, argument: Any) -> tuple[Any, Exception | None]:
    try:
        with thread_budget(threads):
            return function(argument), None
    except Exception as error:  # the input's, as against the cluster's
        return None, error


def _work(job: Job, root: Path, threads: int, task: Task) -> Done:
    """A worker has another working directory, yet the records name paths as they were given."""

    def as_given(value: object) -> object:
        if not isinstance(value, str):
            return list(map(as_given, value)) if isinstance(value, list) else value
        return "." if value == str(root) else value.replace(f"{root}{os.sep}", "")

    results, seconds = carry_out(job, task.under(root), threads)
    records = [{key: as_given(value) for key, value in result.items()} for result in results]
    return Done(records, seconds)


class _KilledError(ImgpcaError):
    """Only this input's work is lost."""


def _result(future: Any, address: str) -> Any:
    try:
        return future.result()
    except (CancelledError, OSError) as error:
        raise _lost(address) from error
    except distributed.KilledWorker as error:
        raise _KilledError(
            "every worker that took this input died; give the workers more memory or fewer threads"
        ) from error
    except Exception as error:  # a job's own errors come back as results
        raise ImgpcaError(
            f"the cluster cannot run imgpca ({_cause(error)}); install the same version on its "
            "scheduler and its workers"
        ) from error


def _cause(error: Exception) -> str:
    return " ".join(f"{type(error).__name__}: {error}".split())


def _lost(address: str) -> ImgpcaError:
    return ImgpcaError(f"the scheduler at {address} went away; run the command again to resume")
