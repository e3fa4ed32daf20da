"""Show a batch: a progress bar and a table for a person, or JSON lines for a program."""

import logging
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from rich.cells import cell_len
from rich.console import Console
from rich.progress import Progress

from imgpca.batch.records import Advance, Record, describe_passed_over, to_json
from imgpca.batch.reports.report import Report
from imgpca.text import printable

if TYPE_CHECKING:
    from imgpca.batch.execution import Batch

MAX_ROWS = 30
MAX_NAMES = 10
INTERRUPTED = 130  # the exit status that shells give for Ctrl-C
TEXT_COLUMNS = ("input", "output", "mode", "noise", "feature")


class Column(NamedTuple):
    heading: str  # of one or two lines
    template: str  # filled from a record; blank where a field is absent or None

    def cell(self, record: Record) -> str:
        try:
            known = {name: value for name, value in record.items() if value is not None}
            return self.template.format(**known)
        except KeyError:
            return ""


MODE = Column("mode", "{mode}")
K = Column("k", "{k:.0f} of {n_components}")
VARIANCE = Column("variance\nkept", "{variance_kept:.1%}")
RATIO = Column("ratio", "{ratio:.1f}")
BYTES = Column("bytes", "{bytes:,}")
QUALITY = (Column("PSNR", "{psnr:.2f}"), Column("SSIM", "{ssim:.3f}"), Column("RMSE", "{rmse:.3g}"))
MODEL = Column("model", "{model}")
MODEL_BYTES = Column("model\nbytes", "{model_bytes:,}")
MAX_ERROR = Column("largest\nerror", "{max_error:.4g}")
PEAK = Column("peak for\nPSNR", "{peak:g}")

SIGMA = Column("sigma", "{sigma:.3g}")
SAMPLES = Column("samples", "{n_samples:,}")
PSNR_BEFORE = Column("PSNR\nbefore", "{input_psnr:.2f}")
PLAIN_K = Column("k", "{k}")
NOISE = Column("noise", "{noise}")
REMOVED = Column("RMS\nremoved", "{removed_rms:.3g}")
VALUE_RATIO = Column("value\nratio", "{value_ratio:.1f}")
SOURCE_RATIO = Column("ratio to\ninput file", "{source_ratio:.1f}")
CHOSEN_BY = Column("k chosen\nby", "{chosen_by}")
OUTLIERS = Column("outliers", "{n_outliers:,}")
CODING = Column("version", "{version}"), Column("codec", "{codec}")
ARRAY = Column("shape", "{axes} {shape}"), Column("dtype", "{dtype}")
LOSSES = (
    MAX_ERROR,
    Column("error in\nsigmas", "{noise_error:.2f}"),
    Column("change\nof mean", "{mean_shift:.2g}"),
)
STRENGTH = Column("strength", "{strength:g}")
KEPT = (
    Column("feature", "{feature}"),
    Column("SNR", "{snr}"),
    Column("flux kept", "{kept:.0%}"),
    Column("+/-", "{kept_error:.0%}"),
)
NOISE_LEFT = (
    Column("noise left\nin a pixel", "{noise_left:.0%}"),
    Column("noise left in\nan aperture", "{aperture_noise_left:.0%}"),
)
TABLES = {
    "denoise": (MODE, NOISE, SIGMA, K, VARIANCE, VALUE_RATIO, REMOVED, PSNR_BEFORE, *QUALITY),
    "noise": (
        NOISE,
        SIGMA,
        Column("frames", "{frames}"),
        Column("frames repeat\na scene", "{repeats}"),
    ),
    "compress": (MODE, K, BYTES, MODEL_BYTES, RATIO, SOURCE_RATIO, *QUALITY, *LOSSES, PEAK),
    "decompress": (Column("output", "{output}"),),
    "fit": (MODE, SAMPLES, PLAIN_K, VARIANCE, MODEL, MODEL_BYTES),
    "analyze": (MODE, SAMPLES, K, CHOSEN_BY, VARIANCE, SIGMA, OUTLIERS),
    "validate": (SIGMA, *KEPT, *NOISE_LEFT),
    "sweep": (MODE, K, STRENGTH, VARIANCE, BYTES, RATIO, REMOVED, PSNR_BEFORE, *QUALITY),
    "compare": (*QUALITY, MAX_ERROR, PEAK),
    "info": (*CODING, MODE, PLAIN_K, MODEL, *ARRAY, BYTES, RATIO, Column("parts", "{parts}")),
}


def complain(message: str) -> None:
    print(f"imgpca: {printable(message)}", file=sys.stderr)


class _Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # While there is a bar, sys.stderr is rich's stand-in, which prints above it.
        print(printable(record.getMessage()), file=sys.stderr)


@contextmanager
def _notices(quiet: bool) -> Iterator[None]:
    """Show what the library has to say, such as why a first run is slow."""
    logger = logging.getLogger("imgpca")
    handler = logging.NullHandler() if quiet else _Notices()
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)


def show(batch: "Batch", command: str, arguments: Mapping[str, Any]) -> int:
    """Carry out a command's batch, as its `arguments` ask, and return the exit status."""
    as_json = arguments["json"]
    quiet = arguments.get("quiet", False)
    out = arguments.get("out")
    report = None
    if arguments.get("report"):
        report = Report(arguments["report"], command, batch.passed_over)
        report.check_writable()

    tally = _Tally(by_input=command in ("sweep", "validate"))
    interrupted = False
    try:
        with (
            _progress_bar(batch.total, hidden=quiet or as_json) as advance,
            _notices(quiet),
            closing(batch.records(advance)) as records,
        ):
            has_sets = len(batch.groups) != batch.total
            _follow(records, tally, report, as_json, has_sets)
    except KeyboardInterrupt:
        interrupted = True
    finally:
        if report:
            report.write()

    if not (as_json or quiet):
        for line in _table(tally.rows, TABLES[command]):
            print(line)
        for line in _summary(tally, out):
            print(printable(line))
    if batch.passed_over and not quiet:
        line = printable(describe_passed_over(batch.passed_over))
        print(line, file=sys.stderr if as_json else sys.stdout)
    if interrupted:
        complain("interrupted" + ("; run it again without --overwrite to resume" if out else ""))
        return INTERRUPTED
    return 1 if tally.counts["failed"] else 0


@contextmanager
def _progress_bar(total: int, hidden: bool) -> Iterator[Advance]:
    """Gives the function that advances it. Only a terminal shows it."""
    console = Console(stderr=True)
    hidden = hidden or not (console.is_terminal and sys.stderr.isatty())
    progress = Progress(console=console, transient=True, disable=hidden, speed_estimate_period=300)
    task = progress.add_task("", total=total)
    try:
        progress.start()
        yield partial(progress.advance, task)
    finally:
        if not hidden:
            progress.stop()


def _follow(
    records: Iterable[Record], tally: "_Tally", report: Report | None, as_json: bool, has_sets: bool
) -> None:
    """Count each record as it comes, and print what must not wait for the end."""
    last_error = None
    for record in records:
        tally.add(record)
        if report:
            report.add(record)
        if as_json:
            print(to_json(record), flush=True)
        if record["status"] == "failed":
            # A set fails as one, and one line says why.
            if not has_sets or record["error"] != last_error:
                complain(f"{record['input']}: {record['error']}")
            last_error = record["error"]


class _Tally:
    """What the summary needs, without holding the record of every file."""

    def __init__(self, by_input: bool) -> None:
        self._by_input = by_input  # where an input has several records, it counts once
        self._last_input = None
        self.unlisted = 0
        self.figure: str | None = None
        self.counts: Counter[str] = Counter()
        self.rows: list[Record] = []
        self.failed: list[str] = []
        self.first_existing = ""
        self.notes: Counter[str] = Counter()
        self.first_with_note: dict[str, str] = {}

    def add(self, record: Record) -> None:
        if record["status"] == "ok" and len(self.rows) < MAX_ROWS:
            self.rows.append(record)
        elif record["status"] == "ok":
            self.unlisted += 1
        if self._by_input and self._last_input == record["input"]:
            return
        self._last_input = record["input"]
        self.counts[record["status"]] += 1
        self.figure = self.figure or record.get("figure")
        if record["status"] == "failed" and len(self.failed) < MAX_NAMES:
            self.failed.append(record["input"])
        if record["status"] == "skipped":
            self.first_existing = self.first_existing or record["output"]
        for note in record["notes"]:
            self.notes[note] += 1
            self.first_with_note.setdefault(note, record["input"])


def _table(rows: Sequence[Record], columns: Sequence[Column]) -> list[str]:
    """Its lines, without the columns that are blank in every row."""
    padded_columns = []
    for column in (Column("input", "{input}"), *columns):
        cells = [printable(column.cell(row)) for row in rows]
        if any(cells):
            is_text = column.heading in TEXT_COLUMNS
            upper, _, lower = column.heading.rpartition("\n")
            padded_columns.append(_padded([upper, lower, *cells], align_left=is_text))
    lines = ["  ".join(line).rstrip() for line in zip(*padded_columns, strict=True)]
    return [line for line in lines if line]  # the upper line of the headings may be blank


def _padded(cells: Sequence[str], align_left: bool) -> list[str]:
    """To one width on the screen, where some characters take two places."""
    width = max(map(cell_len, cells))
    padded = []
    for cell in cells:
        gap = " " * (width - cell_len(cell))
        padded.append(cell + gap if align_left else gap + cell)
    return padded


def _summary(tally: _Tally, out: Path | None) -> list[str]:
    counts = tally.counts
    lines = []
    if tally.unlisted:
        lines.append(f"... and {tally.unlisted} more; --json lists them all")
    for note, count in tally.notes.items():
        lines.append(f"note: {_some_of([tally.first_with_note[note]], count)}: {note}")
    parts = []
    if out is not None and counts["ok"]:
        beside = tally.figure and not Path(tally.figure).is_relative_to(out)
        parts.append(f"{counts['ok']} done, in {out}" + (" (figures beside it)" if beside else ""))
    elif tally.figure:
        parts.append(f"missing figures drawn, such as {tally.figure}")
    if counts["skipped"]:
        existing = _some_of([tally.first_existing], counts["skipped"])
        parts.append(
            f"{counts['skipped']} skipped as the output exists: {existing} (--overwrite replaces "
            "it, -o writes elsewhere)"
        )
    if counts["failed"] and counts.total() > 1:
        parts.append(f"{counts['failed']} failed: {_some_of(tally.failed, counts['failed'])}")
    return [*lines, "; ".join(parts)] if parts else lines


def _some_of(names: Sequence[str], count: int) -> str:
    return ", ".join(names) + (f" and {count - len(names)} more" if count > len(names) else "")
