"""Collect a run's records, and write them in the format that the extension names."""

import json
import os
from pathlib import Path

from imgpca.batch.records import Record, to_json
from imgpca.batch.reports.totals import totals_of
from imgpca.batch.tables import write_csv
from imgpca.errors import OptionError
from imgpca.runtime.atomic import atomic_file

# How each kind of report begins, which tells it from a file of the user's own.
OPENINGS = {
    ".json": b'{"imgpca": ',
    ".csv": b"input,output,status,error",
    ".html": b'<!doctype html>\n<html lang="en">\n<meta name="generator" content="imgpca ',
}


class Report:
    """An earlier report at `path` is replaced, so that a command can be run again as it stands."""

    def __init__(self, path: Path, command: str) -> None:
        self.path, self._command, self._suffix = path, command, path.suffix.lower()
        self._records: list[Record] = []
        if self._suffix not in OPENINGS or path.is_dir():
            kinds = ", ".join(OPENINGS)
            raise OptionError(f"report={str(path)!r} names no report file; end it in {kinds}")
        if path.exists():
            with path.open("rb") as file:
                if not file.read(100).startswith(OPENINGS[self._suffix]):
                    raise OptionError(f"{path} exists and is no report; choose another name")

    def check_writable(self) -> None:
        """Better to learn of it now than at the end of a long run."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        if not os.access(self.path.parent, os.W_OK):
            raise OptionError(f"the folder of {self.path} is read-only; choose another")

    def add(self, record: Record) -> None:
        self._records.append(record)

    def write(self) -> None:
        """A run that found nothing left to do leaves the report of the run that did it."""
        records = self._records
        if not records or (
            self.path.exists() and all(record["status"] == "skipped" for record in records)
        ):
            return
        if self._suffix == ".csv":
            header = [*dict.fromkeys(name for record in records for name in record)]
            write_csv(self.path, header, (map(record.get, header) for record in records))
            return
        from importlib.metadata import version  # it would slow every start-up

        totals = totals_of(records)
        if self._suffix == ".html":
            from imgpca.batch.reports.page import render_page

            pieces = render_page(self._command, version("imgpca"), records, totals)
        else:
            head = {"imgpca": version("imgpca"), "command": self._command, "totals": totals}
            lines = ",\n".join(map(to_json, records))
            pieces = iter([f'{json.dumps(head)[:-1]}, "records": [\n{lines}\n]}}\n'])
        with atomic_file(self.path) as file:
            file.writelines(piece.encode() for piece in pieces)
