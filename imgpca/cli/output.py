"""Show a run: a progress bar and a table for a person, or JSON lines for a program."""

import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from rich.cells import cell_len
from rich.console import Console
from rich.progress import track

from imgpca.batch.records import Record, Run, to_json
from imgpca.text import printable

MOST_ROWS = 30


class Column(NamedTuple):
    heading: str
    template: str  # filled from a record; blank where a field is absent or None

    def cell(self, record: Record) -> str:
        try:
            return self.template.format(**{k: v for k, v in record.items() if v is not None})
        except KeyError:
            return ""


MODE = Column("mode", "{mode}")
K = Column("k", "{k:.0f} of {n_components}")
VARIANCE = Column("variance", "{variance_kept:.1%}")
RATIO = Column("ratio", "{ratio:.1f}")
BYTES = Column("bytes", "{bytes:,}")
QUALITY = (Column("PSNR", "{psnr:.2f}"), Column("SSIM", "{ssim:.3f}"), Column("RMSE", "{rmse:.3g}"))
PEAK = Column("peak", "{peak:g}")

DENOISE = (
    MODE,
    Column("noise", "{noise}"),
    Column("sigma", "{sigma:.3g}"),
    K,
    VARIANCE,
    Column("value ratio", "{value_ratio:.1f}"),
    Column("RMS removed", "{removed_rms:.3g}"),
    Column("PSNR before", "{input_psnr:.2f}"),
    *QUALITY,
)
COMPRESS = (MODE, K, BYTES, RATIO, Column("to source", "{source_ratio:.1f}"), *QUALITY, PEAK)
DECOMPRESS = (Column("output", "{output}"),)
COMPARE = (*QUALITY, Column("max error", "{max_error:.4g}"), PEAK)
INFO = (
    Column("version", "{version}"),
    Column("codec", "{codec}"),
    MODE,
    Column("k", "{k}"),
    Column("shape", "{axes} {shape}"),
    Column("dtype", "{dtype}"),
    BYTES,
    RATIO,
)


def complain(message: str) -> None:
    print(f"imgpca: {printable(message)}", file=sys.stderr)


def show(run: Run, columns: Sequence[Column], as_json: bool, quiet: bool, out: Path | None) -> int:
    """Do the run, and return the exit status."""
    console = Console(stderr=True)
    silent = quiet or as_json or not console.is_terminal
    records = track(run.records(), "", run.total, console=console, transient=True, disable=silent)
    counts: Counter[str] = Counter()
    rows: list[Record] = []
    last_error = None
    for record in records:
        counts[record["status"]] += 1
        if as_json:
            print(to_json(record), flush=True)
        if record["status"] == "ok" and len(rows) < MOST_ROWS:
            rows.append(record)
        if record["status"] == "failed":
            # A set fails as one, and one line says why.
            if record["error"] != last_error or len(run.groups) == run.total:
                complain(f"{record['input']}: {record['error']}")
            last_error = record["error"]
    if not (as_json or quiet):
        for line in (*_table(rows, columns), *_summary(counts, rows, out)):
            print(line)
    return 1 if counts["failed"] else 0


def _table(rows: Sequence[Record], columns: Sequence[Column]) -> list[str]:
    cells = [
        [column.heading, *(printable(column.cell(row)) for row in rows)]
        for column in (Column("input", "{input}"), *columns)
    ]
    padded = []
    for column in cells:
        if any(column[1:]):
            width, left = (
                max(map(cell_len, column)),
                column[0] in ("input", "output", "mode", "noise"),
            )
            gaps = [(cell, " " * (width - cell_len(cell))) for cell in column]
            padded.append([cell + gap if left else gap + cell for cell, gap in gaps])
    return ["  ".join(line).rstrip() for line in zip(*padded, strict=True)]


def _summary(counts: Counter[str], rows: Sequence[Record], out: Path | None) -> list[str]:
    lines = []
    if counts["ok"] > len(rows):
        lines.append(f"... and {counts['ok'] - len(rows)} more; --json lists them all")
    parts = []
    if out is not None and counts["ok"]:
        drawn = any(row.get("figure") for row in rows)
        parts.append(f"{counts['ok']} done, in {out}" + " (figures beside it)" * drawn)
    if counts["skipped"]:
        parts.append(f"{counts['skipped']} skipped as the output exists (--overwrite replaces it)")
    if counts["failed"] and counts.total() > 1:
        parts.append(f"{counts['failed']} failed")
    return lines + [printable("; ".join(parts))] * bool(parts)
