"""Runs that stream a set of files into one result, and `fit`, which is one of them."""

import time
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from imgpca.api.fitting import fit_parts
from imgpca.api.series import file_parts
from imgpca.batch.destination import Destination
from imgpca.batch.inputs import InputFile
from imgpca.batch.records import Advance, Record, failed, record_of, skipped
from imgpca.models.series import Part
from imgpca.options import FitOptions
from imgpca.runtime.threads import thread_budget


class Series:
    """The files of a set, read one at a time. One that cannot be read is noted and left out."""

    def __init__(self, group: Sequence[InputFile], options: FitOptions, advance: Advance) -> None:
        self.group, self._options, self._advance = group, options, advance
        self.failures: dict[Path, Record] = {}

    @property
    def count(self) -> int:
        return len(self.group) - len(self.failures)

    def parts(self) -> Iterator[Part]:
        alone = len(self.group) == 1
        for source in self.group:
            parts = []
            try:
                if source.path not in self.failures:
                    parts = file_parts(source.path, source.mirrored, self._options, alone)
            except Exception as error:
                if alone:
                    raise
                self.failures[source.path] = failed(error)
            yield from parts
            self._advance(1)


class SeriesRun(NamedTuple):
    """Each group gets one record, and so does each of its files that fails."""

    job: Callable[[Series], Record]
    groups: list[list[InputFile]]
    options: FitOptions
    passes: int

    @property
    def total(self) -> int:
        return self.passes * sum(map(len, self.groups))

    def records(self, advance: Advance) -> Generator[Record, None, None]:
        for group in self.groups:
            series, start = Series(group, self.options, advance), time.perf_counter()
            try:
                with thread_budget(self.options.workers):
                    result = self.job(series)
            except Exception as error:  # whatever one set does, the others go on
                result = failed(error)
            yield record_of(_given_path(group), result, time.perf_counter() - start)
            for path, failure in series.failures.items():
                yield record_of(path, failure, 0)


def _given_path(group: Sequence[InputFile]) -> Path:
    """A set of files goes by its first folder, as it was given."""
    first = group[0]
    return first.path if len(group) == 1 else first.folder or first.path.parent


@dataclass(frozen=True)
class FitJob:
    options: FitOptions
    destination: Destination

    def __call__(self, series: Series) -> Record:
        output = self.destination.claim(Path("model.npz"))
        if not self.destination.wants(output):
            return skipped(output)
        model = fit_parts(series.parts(), self.options)
        model.save(output)
        return {
            "output": str(output),
            "mode": model.mode,
            "files": series.count,
            "n_samples": model.pca.n_samples_,
            "k": model.k,
            "variance_kept": min(float(model.pca.explained_variance_ratio_.sum()), 1),
            "sigma": model.sigma,
            "model": model.id,
            "model_bytes": model.nbytes,
        }
