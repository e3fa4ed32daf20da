"""Show a run: a progress bar and a table for a person, or JSON lines for a program."""

import logging
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

from rich.cells import cell_len
from rich.console import Console
from rich.progress import Progress

from imgpca.batch.records import AnyRun, Record, to_json
from imgpca.batch.reports.report import Report
from imgpca.text import printable

MAX_ROWS = 30
MAX_NAMES = 10
INTERRUPTED = 130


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
MODEL, MODEL_BYTES = Column("model", "{model}"), Column("model bytes", "{model_bytes:,}")
MAX_ERROR, PEAK = Column("max error", "{max_error:.4g}"), Column("peak", "{peak:g}")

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
COMPRESS = (
    MODE,
    K,
    BYTES,
    MODEL_BYTES,
    RATIO,
    Column("to source", "{source_ratio:.1f}"),
    *QUALITY,
    MAX_ERROR,
    PEAK,
)
DECOMPRESS = (Column("output", "{output}"),)
SAMPLES = Column("samples", "{n_samples:,}")
FIT = (MODE, SAMPLES, Column("k", "{k}"), VARIANCE, MODEL, MODEL_BYTES)
ANALYZE = (
    MODE,
    SAMPLES,
    K,
    Column("chosen by", "{chosen_by}"),
    VARIANCE,
    Column("sigma", "{sigma:.3g}"),
    Column("outliers", "{n_outliers:,}"),
)
COMPARE = (*QUALITY, MAX_ERROR, PEAK)
INFO = (
    Column("version", "{version}"),
    Column("codec", "{codec}"),
    MODE,
    Column("k", "{k}"),
    MODEL,
    Column("shape", "{axes} {shape}"),
    Column("dtype", "{dtype}"),
    BYTES,
    RATIO,
)


def complain(message: str) -> None:
    print(f"imgpca: {printable(message)}", file=sys.stderr)


class _Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # While there is a bar, sys.stderr is rich's stand-in, which prints above it.
        print(printable(record.getMessage()), file=sys.stderr)


@contextmanager
def _notices(quiet: bool) -> Iterator[None]:
    """Show what the library has to say, such as why a first run is slow."""
    logger, handler = logging.getLogger("imgpca"), logging.NullHandler() if quiet else _Notices()
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)


def show(
    run: AnyRun,
    columns: Sequence[Column],
    as_json: bool,
    quiet: bool,
    out: Path | None,
    report: Report | None,
) -> int:
    """Do the run, and return the exit status."""
    console = Console(stderr=True)
    silent = quiet or as_json or not (console.is_terminal and sys.stderr.isatty())
    progress = Progress(console=console, transient=True, disable=silent, speed_estimate_period=300)
    advance = partial(progress.advance, progress.add_task("", total=run.total))
    if report:
        report.check_writable()
    tally, last_error, interrupted = _Tally(), None, False
    try:
        progress.start()
        with _notices(quiet), closing(run.records(advance)) as records:
            for record in records:
                tally.add(record)
                if report:
                    report.add(record)
                if as_json:
                    print(to_json(record), flush=True)
                if record["status"] == "failed":
                    # A set fails as one, and one line says why.
                    if record["error"] != last_error or len(run.groups) == run.total:
                        complain(f"{record['input']}: {record['error']}")
                    last_error = record["error"]
    except KeyboardInterrupt:
        interrupted = True
    finally:
        if not silent:
            progress.stop()
        if report:
            report.write()
    if not (as_json or quiet):
        for line in (*_table(tally.rows, columns), *map(printable, _summary(tally, out))):
            print(line)
    if interrupted:
        complain("interrupted" + "; run it again without --overwrite to resume" * (out is not None))
        return INTERRUPTED
    return 1 if tally.counts["failed"] else 0


class _Tally:
    """What the summary needs, without holding the record of every file."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self.rows: list[Record] = []
        self.failed: list[str] = []
        self.first_existing = ""
        self.notes: Counter[str] = Counter()
        self.first_with_note: dict[str, str] = {}

    def add(self, record: Record) -> None:
        self.counts[record["status"]] += 1
        if record["status"] == "ok" and len(self.rows) < MAX_ROWS:
            self.rows.append(record)
        if record["status"] == "failed" and len(self.failed) < MAX_NAMES:
            self.failed.append(record["input"])
        if record["status"] == "skipped":
            self.first_existing = self.first_existing or record["output"]
        for note in record["notes"]:
            self.notes[note] += 1
            self.first_with_note.setdefault(note, record["input"])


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


def _summary(tally: _Tally, out: Path | None) -> list[str]:
    counts, rows, lines = tally.counts, tally.rows, []
    if counts["ok"] > len(rows):
        lines.append(f"... and {counts['ok'] - len(rows)} more; --json lists them all")
    for note, count in tally.notes.items():
        lines.append(f"note: {_some_of([tally.first_with_note[note]], count)}: {note}")
    parts = []
    if out is not None and counts["ok"]:
        drawn = any(row.get("figure") for row in rows)
        parts.append(f"{counts['ok']} done, in {out}" + " (figures beside it)" * drawn)
    if counts["skipped"]:
        existing = _some_of([tally.first_existing], counts["skipped"])
        parts.append(
            f"{counts['skipped']} skipped as the output exists: {existing} (--overwrite replaces "
            "it, -o writes elsewhere)"
        )
    if counts["failed"] and counts.total() > 1:
        parts.append(f"{counts['failed']} failed: {_some_of(tally.failed, counts['failed'])}")
    return lines + ["; ".join(parts)] * bool(parts)


def _some_of(names: Sequence[str], count: int) -> str:
    return ", ".join(names) + f" and {count - len(names)} more" * (count > len(names))
