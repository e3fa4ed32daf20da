"""Collect a run's records, and write them in the format that the extension names."""

import json
import math
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean

from imgpca.batch.records import Record, to_json, write_csv
from imgpca.errors import OptionError
from imgpca.runtime.atomic import atomic_file

AVERAGED = ("input_psnr", "psnr", "ssim")
# How each kind of report begins, which tells it from a file of the user's own.
OPENINGS = {
    ".json": b'{"imgpca": ',
    ".csv": b"input,output,status,error",
    ".html": b'<!doctype html>\n<html lang="en">\n<meta name="generator" content="imgpca ',
}


class Report:
    """An earlier report at `path` is replaced, so that a command can be run again as it stands."""

    def __init__(self, path: Path, command: str, passed_over: Mapping[str, int]) -> None:
        self._passed_over = dict(passed_over)
        self.path = path
        self._command = command
        self._suffix = path.suffix.lower()
        self._records: list[Record] = []
        if self._suffix not in OPENINGS or path.is_dir():
            kinds = ", ".join(OPENINGS)
            raise OptionError(
                f"--report {str(path)!r} is not the name of a report; end it in {kinds}"
            )
        self._require_no_other_file()

    def _require_no_other_file(self) -> None:
        if self.path.exists():
            with self.path.open("rb") as file:
                if not file.read(100).startswith(OPENINGS[self._suffix]):
                    raise OptionError(
                        f"{self.path} exists and is not a report; choose another name"
                    )

    def check_writable(self) -> None:
        """Better to learn of it now than at the end of a long run."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        if not os.access(self.path.parent, os.W_OK):
            raise OptionError(f"the folder of {self.path} is read-only; choose another")

    def add(self, record: Record) -> None:
        self._records.append(record)

    def write(self) -> None:
        """A run that found all its outputs there leaves the report of the run that made them."""
        records = self._records
        did_nothing = all(record["output"] and record["status"] != "ok" for record in records)
        if not records or (did_nothing and self.path.exists()):
            return
        self._require_no_other_file()  # the run may have written a table or a sidecar there
        if self._suffix == ".csv":
            header = [*dict.fromkeys(name for record in records for name in record)]
            write_csv(self.path, header, (map(record.get, header) for record in records))
            return
        from importlib.metadata import version  # it would slow every start-up

        totals = totals_of(records) | {"passed_over": self._passed_over}
        if self._suffix == ".html":
            from imgpca.batch.reports.page import render_page

            pieces = render_page(self._command, version("imgpca"), records, totals)
        else:
            head = {"imgpca": version("imgpca"), "command": self._command, "totals": totals}
            lines = ",\n".join(map(to_json, records))
            pieces = iter([f'{json.dumps(head)[:-1]}, "records": [\n{lines}\n]}}\n'])
        with atomic_file(self.path) as file:
            file.writelines(piece.encode() for piece in pieces)


def totals_of(records: Sequence[Record]) -> Record:
    """Sizes and means are of the inputs that this run did."""
    counts = Counter(record["status"] for record in records)
    totals: Record = {status: counts[status] for status in ("ok", "skipped", "failed")}
    done = [record for record in records if record["status"] == "ok"]
    totals |= _mean_quality(done)
    totals |= _compressed_sizes(done)
    totals |= _model_sizes(done)
    totals["seconds"] = round(sum(record.get("seconds", 0) for record in records), 3)
    return totals


def _mean_quality(records: Sequence[Record]) -> Record:
    """Exact matches have no PSNR to add."""
    means = {}
    for name in AVERAGED:
        values = [record.get(name) for record in records]
        finite = [value for value in values if value is not None and math.isfinite(value)]
        if finite:
            means[f"mean_{name}"] = fmean(finite)
    return means


def _compressed_sizes(records: Sequence[Record]) -> Record:
    """Each archive counts once, though all the files of a set repeat its size."""
    by_archive = {
        record["output"] or record["input"]: record
        for record in records
        if record.get("ratio") and record.get("bytes")
    }
    archives = by_archive.values()
    if not archives:
        return {}
    sizes = {"bytes": sum(archive["bytes"] for archive in archives)}
    for ratio in ("ratio", "source_ratio"):
        if all(archive.get(ratio) for archive in archives):
            bytes_before = sum(archive[ratio] * archive["bytes"] for archive in archives)
            sizes[ratio] = bytes_before / sizes["bytes"]
    return sizes


def _model_sizes(records: Sequence[Record]) -> Record:
    by_model = {
        record.get("model"): record["model_bytes"]
        for record in records
        if record.get("model_bytes")
    }
    return {"model_bytes": sum(by_model.values())} if by_model else {}
