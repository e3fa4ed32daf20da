"""The report as one page that needs no other file."""

import math
from base64 import b64encode
from collections.abc import Iterator, Sequence
from importlib.resources import files
from typing import Any, NamedTuple

import jinja2

from imgpca.batch.records import PREVIEW, Record, describe_passed_over
from imgpca.batch.showing import CARD_SIDE
from imgpca.text import printable

MAX_ROWS = 5000


class PageColumn(NamedTuple):
    heading: str
    style: str  # as `format` takes it; "s" marks text


# A column appears if any record has its field.
COLUMNS = {
    "mode": PageColumn("mode", "s"),
    "noise": PageColumn("noise", "s"),
    "sigma": PageColumn("sigma", ".3g"),
    "k": PageColumn("k", ".0f"),
    "n_samples": PageColumn("samples", ","),
    "variance_kept": PageColumn("variance kept", ".1%"),
    "value_ratio": PageColumn("value ratio", ".1f"),
    "bytes": PageColumn("bytes", ","),
    "ratio": PageColumn("ratio", ".1f"),
    "source_ratio": PageColumn("ratio to input file", ".1f"),
    "removed_rms": PageColumn("RMS removed", ".3g"),
    "input_psnr": PageColumn("PSNR before", ".2f"),
    "psnr": PageColumn("PSNR", ".2f"),
    "ssim": PageColumn("SSIM", ".3f"),
    "rmse": PageColumn("RMSE", ".3g"),
    "max_error": PageColumn("largest error", ".4g"),
    "noise_error": PageColumn("error in sigmas", ".2f"),
    "mean_shift": PageColumn("change of mean", ".2g"),
    "seconds": PageColumn("seconds", ".2f"),
}
TOTALS = {
    "ok": PageColumn("done", ","),
    "skipped": PageColumn("skipped", ","),
    "failed": PageColumn("failed", ","),
    **{name: COLUMNS[name] for name in ("bytes", "ratio", "source_ratio")},
    "model_bytes": PageColumn("bytes of the model", ","),
    "mean_input_psnr": PageColumn("mean PSNR before", ".2f"),
    "mean_psnr": PageColumn("mean PSNR", ".2f"),
    "mean_ssim": PageColumn("mean SSIM", ".3f"),
    "seconds": PageColumn("seconds", ".1f"),
}
SUMMARISED = ("ratio", "sigma", "psnr")


def render_page(
    command: str, version: str, records: Sequence[Record], totals: Record
) -> Iterator[str]:
    failed_first = sorted(records, key=lambda record: record["status"] != "failed")
    listed = failed_first[:MAX_ROWS]
    names = [name for name in COLUMNS if any(record.get(name) is not None for record in listed)]
    environment = jinja2.Environment(autoescape=True, trim_blocks=True)
    environment.filters["base64"] = lambda data: b64encode(data).decode()
    template = environment.from_string((files(__package__) / "page.html").read_text("utf-8"))
    headings = [(COLUMNS[name].heading, COLUMNS[name].style == "s") for name in names]
    return template.generate(
        command=command,
        version=version,
        totals=[
            (heading, format(totals[name], style))
            for name, (heading, style) in TOTALS.items()
            if totals.get(name)
        ],
        passed_over=totals["passed_over"] and describe_passed_over(totals["passed_over"]),
        headings=[("input", True), ("status", True), *headings],
        rows=[_row(record, names) for record in listed],
        left_out=len(records) - len(listed),
        notes=_notes(records),
        methods=list(dict.fromkeys(filter(None, (record.get("methods") for record in listed)))),
        card_side=CARD_SIDE,
    )


def _notes(records: Sequence[Record]) -> list[tuple[str, str, int]]:
    """Each note, with the first input that has it and the number of others."""
    inputs: dict[str, list[str]] = {}
    for record in records:
        for note in record.get("notes", ()):
            inputs.setdefault(note, []).append(record["input"])
    return [(printable(note), printable(own[0]), len(own) - 1) for note, own in inputs.items()]


def _row(record: Record, names: Sequence[str]) -> dict[str, Any]:
    texts = {name: _text(record.get(name), COLUMNS[name].style) for name in names}
    summary = [f"{COLUMNS[name].heading} {texts[name]}" for name in SUMMARISED if texts.get(name)]
    return {
        "name": printable(record["input"]),
        "status": record["status"],
        "error": printable(record["error"] or ""),
        "notes": list(map(printable, record.get("notes", ()))),
        "cells": [(texts[name], record.get(name)) for name in names],
        "summary": ", ".join(summary),
        "preview": record.get(PREVIEW),
    }


def _text(value: object, style: str) -> str:
    if value is None:
        return ""
    return "exact" if value == math.inf else format(value, style)
