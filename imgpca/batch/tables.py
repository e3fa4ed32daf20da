"""CSV files in which users' text stays text."""

import csv
import io
import json
import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from pathlib import Path

from imgpca.runtime.atomic import atomic_file
from imgpca.text import printable

NUMBERS = (float, int)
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
    if isinstance(value, NUMBERS) or value is None:
        return value
    return _as_text(value if isinstance(value, str) else json.dumps(value))


@lru_cache(maxsize=16)  # a file's name is repeated for each of its samples
def _as_text(text: str) -> str:
    return FORMULA.sub(r"\1'", printable(text))
