"""What a run says of each input."""

import json
import math
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from imgpca.batch.sources import Source
from imgpca.errors import ImgpcaError

Record = dict[str, Any]
Job = Callable[[Sequence[Source]], list[Record]]


class Run(NamedTuple):
    """A job, which gives the records of a group's sources, and the groups that it is to do."""

    job: Job
    groups: list[list[Source]]

    @property
    def total(self) -> int:
        return sum(map(len, self.groups))

    def records(self) -> Iterator[Record]:
        for group in self.groups:
            start = time.perf_counter()
            try:
                results = self.job(group)
            except Exception as error:  # whatever one input does, the others go on
                results = [{"status": "failed", "error": explain(error)}] * len(group)
            seconds = round((time.perf_counter() - start) / len(group), 3)
            for source, result in zip(group, results, strict=True):
                blank = {"input": str(source.path), "output": None, "status": "ok", "error": None}
                yield blank | {"notes": []} | result | {"seconds": seconds}


def explain(error: Exception) -> str:
    if isinstance(error, ImgpcaError):
        message = str(error)
    elif isinstance(error, OSError) and error.strerror:
        where = f" ({error.filename})" if error.filename else ""
        message = f"{error.strerror}{where}; check the path, its permissions and the free space"
    elif isinstance(error, MemoryError):
        message = "out of memory; use a smaller input or fewer workers"
    else:
        message = f"unexpected {type(error).__name__}: {error}; please report this"
    return " ".join(message.splitlines())


def skipped(output: Path) -> Record:
    return {"output": str(output), "status": "skipped"}


def fields_of(report: object, *names: str) -> Record:
    return {name: getattr(report, name) for name in names}


def to_json(record: Record) -> str:
    """Strict JSON has no infinity, so the PSNR of an exact match is null."""

    def finite(value: object) -> object:
        return None if isinstance(value, float) and not math.isfinite(value) else value

    return json.dumps({key: finite(value) for key, value in record.items()}, allow_nan=False)
