"""CSV files in which users' text stays text."""

import csv
import io
import json
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from imgpca.files.atomic import atomic_file
from imgpca.text import printable

# Where a spreadsheet would see a formula. In many locales a semicolon starts a cell too.
FORMULA = re.compile(r"(^|;)(?=[\s\"]*[-+=@\uff0d\uff0b\uff1d\uff20])")


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    with atomic_file(path) as file:
        text = io.TextIOWrapper(file, encoding="utf-8", newline="")
        try:
            writer = csv.writer(text)
            writer.writerow(header)
            writer.writerows(map(_cell, row) for row in rows)
        finally:
            text.detach()


def _cell(value: object) -> object:
    if isinstance(value, list | tuple | dict):
        value = json.dumps(value)
    return FORMULA.sub(r"\1'", printable(value)) if isinstance(value, str) else value
