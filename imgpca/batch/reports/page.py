"""The report as one page that needs no other file."""

import math
from base64 import b64encode
from collections.abc import Iterator, Sequence
from importlib.resources import files
from typing import Any

import jinja2

from imgpca.batch.records import PREVIEW, Record, describe_passed_over
from imgpca.batch.showing import CARD_SIDE
from imgpca.text import printable

MAX_ROWS = 5000

# A column appears if any record has its field. "s" marks text.
COLUMNS = {
    "mode": ("mode", "s"),
    "noise": ("noise", "s"),
    "sigma": ("sigma", ".3g"),
    "k": ("k", ".0f"),
    "n_samples": ("samples", ","),
    "variance_kept": ("variance", ".1%"),
    "value_ratio": ("value ratio", ".1f"),
    "bytes": ("bytes", ","),
    "ratio": ("ratio", ".1f"),
    "source_ratio": ("to source", ".1f"),
    "removed_rms": ("RMS removed", ".3g"),
    "input_psnr": ("PSNR before", ".2f"),
    "psnr": ("PSNR", ".2f"),
    "ssim": ("SSIM", ".3f"),
    "rmse": ("RMSE", ".3g"),
    "max_error": ("max error", ".4g"),
    "noise_error": ("error over noise", ".2f"),
    "mean_shift": ("mean shift", ".2g"),
    "seconds": ("seconds", ".2f"),
}
TOTALS = {
    "ok": ("done", ","),
    "skipped": ("skipped", ","),
    "failed": ("failed", ","),
    **{name: COLUMNS[name] for name in ("bytes", "ratio", "source_ratio")},
    "model_bytes": ("bytes of the model", ","),
    "mean_input_psnr": ("mean PSNR before", ".2f"),
    "mean_psnr": ("mean PSNR", ".2f"),
    "mean_ssim": ("mean SSIM", ".3f"),
    "seconds": ("seconds", ".1f"),
}
SUMMARISED = ("ratio", "sigma", "psnr")


def render_page(
    command: str, version: str, records: Sequence[Record], totals: Record
) -> Iterator[str]:
    failed_first = sorted(range(len(records)), key=lambda n: records[n]["status"] != "failed")
    listed = [records[n] for n in failed_first[:MAX_ROWS]]
    names = [name for name in COLUMNS if any(r.get(name) is not None for r in listed)]
    environment = jinja2.Environment(autoescape=True, trim_blocks=True)
    environment.filters["base64"] = lambda data: b64encode(data).decode()
    template = environment.from_string((files(__package__) / "page.html").read_text("utf-8"))
    headings = [(COLUMNS[name][0], COLUMNS[name][1] == "s") for name in names]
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
        card_side=CARD_SIDE,
    )


def _row(record: Record, names: Sequence[str]) -> dict[str, Any]:
    texts = {name: _text(record.get(name), COLUMNS[name][1]) for name in names}
    return {
        "name": printable(record["input"]),
        "status": record["status"],
        "error": printable(record["error"] or ""),
        "cells": [(texts[name], record.get(name)) for name in names],
        "summary": ", ".join(f"{COLUMNS[n][0]} {texts[n]}" for n in SUMMARISED if texts.get(n)),
        "preview": record.get(PREVIEW),
    }


def _text(value: object, style: str) -> str:
    if value is None:
        return ""
    return "exact" if value == math.inf else format(value, style)
