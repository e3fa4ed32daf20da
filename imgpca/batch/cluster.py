"""Send tasks to a dask.distributed cluster that shares this machine's file system."""

import logging
import os
import pickle
import warnings
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from imgpca.batch.records import Advance, failed
from imgpca.batch.tasks import Done, Job, Task, carry_out
from imgpca.errors import ImgpcaError, OptionError
from imgpca.runtime.atomic import DraftSweeper

try:
    import distributed
    from distributed.comm.addressing import get_address_host_port
    from distributed.utils import silence_logging_cmgr
except ImportError as error:
    raise OptionError("--scheduler needs the dask extra; pip install 'imgpca[dask]'") from error

CONNECT_SECONDS = 5
AHEAD = 4096  # enough for a large cluster, and few enough for its scheduler


def on_cluster(
    job: Job, tasks: Iterable[Task], address: str, workers: int | None, advance: Advance
) -> Generator[Done, None, None]:
    here = Path.cwd()
    root = here / ".." / here.name  # a spelling that no path of the user's has
    pending: deque[tuple[Task, Any]] = deque()
    outputs: list[Path] = []

    def finished(leave: int) -> Iterator[Done]:
        while pending and (len(pending) > leave or pending[0][1] is None or pending[0][1].done()):
            task, future = pending.popleft()
            done = carry_out(job, task, 1) if future is None else _result(task, future, address)
            advance(len(task.group))
            yield done

    with _connected(address) as client:
        # As a task's result, a model travels once to each worker, and outlives any of them.
        shared = client.submit(pickle.loads, pickle.dumps(job), pure=False)
        for task in tasks:
            future = None
            if task.verdict is None:
                if client.status != "running":
                    raise _lost(address)
                work = partial(_work, task, root, workers or 1)
                future = client.submit(work, shared, key=f"imgpca-{os.urandom(16).hex()}")
                outputs += filter(None, (*task.outputs, task.figure))
            pending.append((task, future))
            yield from finished(leave=AHEAD)
        yield from finished(leave=0)
    sweeper = DraftSweeper()
    for output in outputs:  # a worker that was killed may have left a draft
        sweeper.sweep(output)


@contextmanager
def _connected(address: str) -> Iterator[Any]:
    with silence_logging_cmgr(logging.CRITICAL), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        try:
            get_address_host_port(address)  # it takes what a scheduler's address can be
            client = distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
        except ValueError as error:
            raise OptionError(
                f"scheduler={address!r} is no address; write it like tcp://HOST:8786"
            ) from error
        except OSError as error:
            raise ImgpcaError(
                f"no Dask scheduler answers at {address}; check the address, or start one with "
                "'dask scheduler'"
            ) from error
        with client:
            if not client.nthreads():
                logging.getLogger("imgpca").warning(
                    "imgpca: waiting for the cluster's first worker"
                )
            yield client


def _work(task: Task, root: Path, threads: int, job: Job) -> Done:
    """A worker has another working directory, yet the records name paths as they were given."""

    def as_given(value: object) -> object:
        if not isinstance(value, str):
            return value
        return "." if value == str(root) else value.replace(f"{root}{os.sep}", "")

    results, seconds = carry_out(job, task.under(root), threads)
    return Done([{key: as_given(value) for key, value in one.items()} for one in results], seconds)


def _result(task: Task, future: Any, address: str) -> Done:
    try:
        done: Done = future.result()
    except (CancelledError, OSError) as error:
        raise _lost(address) from error
    except distributed.KilledWorker:
        cause = "every worker that tried it died; give the workers more memory or fewer threads"
        return Done([failed(ImgpcaError(cause))] * len(task.group))
    except Exception as error:  # a job's own errors come back as records
        cause = " ".join(f"{type(error).__name__}: {error}".split())
        raise ImgpcaError(
            f"the cluster cannot run imgpca ({cause}); install the same version on its scheduler "
            "and its workers"
        ) from error
    return done


def _lost(address: str) -> ImgpcaError:
    return ImgpcaError(f"the scheduler at {address} went away; run the command again to resume")
