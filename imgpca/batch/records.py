"""What a run says of each input."""

import json
import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from imgpca.errors import ImgpcaError

PREVIEW = "preview"  # the one field that only the report page gets

Record = dict[str, Any]
Advance = Callable[[float], None]


def record_of(path: Path, result: Record, seconds: float) -> Record:
    blank: Record = {"input": str(path), "output": None, "status": "ok", "error": None, "notes": []}
    return blank | result | {"seconds": round(seconds, 3)}


def failed(error: Exception) -> Record:
    return {"status": "failed", "error": explain(error)}


def explain(error: Exception) -> str:
    if isinstance(error, ImgpcaError):
        message = _in_flag_words(error)
    elif isinstance(error, OSError) and error.strerror:
        where = f" ({error.filename})" if error.filename else ""
        message = f"{error.strerror}{where}; check the path, its permissions and the free space"
    elif isinstance(error, MemoryError):
        message = "out of memory; use a smaller input or fewer workers"
    else:
        message = f"unexpected {type(error).__name__}: {error}; please report this"
    return " ".join(message.splitlines())


def _in_flag_words(error: ImgpcaError) -> str:
    """Spell the keywords that open a message as the flags that the user typed."""

    def as_flags(match: re.Match[str]) -> str:
        names = match[1].replace("_", "-").split(" and ")
        flags = " and ".join("-k" if name == "k" else f"--{name}" for name in names)
        return flags + match[2].replace("=", " ")

    return re.sub(r"^([a-z_]+(?: and [a-z_]+)*)(=| cannot be combined)", as_flags, str(error))


def skipped(output: Path, figure: str | None = None) -> Record:
    """`figure` is one that was missing, and has been drawn."""
    return {"output": str(output), "status": "skipped"} | ({"figure": figure} if figure else {})


def fields_of(report: object, *names: str) -> Record:
    return {name: getattr(report, name) for name in names}


def to_json(record: Record) -> str:
    """Strict JSON has no infinity, so the PSNR of an exact match is null."""

    def finite(value: object) -> object:
        return None if isinstance(value, float) and not math.isfinite(value) else value

    return json.dumps(
        {key: finite(value) for key, value in record.items() if key != PREVIEW}, allow_nan=False
    )
