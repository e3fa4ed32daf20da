"""ENVI: raw values, and a header in text that is kept as it is but for what the values decide."""

import math
import re
from codecs import BOM_UTF8
from collections.abc import Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from imgpca.arrays import Array
from imgpca.errors import InputError
from imgpca.image.picture import Header, Metadata, Picture
from imgpca.image.source import Source
from imgpca.image.spec import Box
from imgpca.io import datasets, history
from imgpca.io.capabilities import Capabilities
from imgpca.io.opening import Request
from imgpca.io.registry import ENVI, find_beside
from imgpca.notes import Note

CAPABILITIES = Capabilities(None, ("nodata",), is_viewed=False)
TYPES = {1: "u1", 2: "i2", 3: "i4", 4: "f4", 5: "f8", 12: "u2", 13: "u4", 14: "i8", 15: "u8"}
CODES = {np.dtype(dtype).name: code for code, dtype in TYPES.items()}
INTERLEAVES = {"bsq": "CYX", "bil": "YCX", "bip": "YXC"}
LENGTHS = {"X": "samples", "Y": "lines", "C": "bands"}
FIELD = re.compile(r"^[ \t]*([^=;{}\r\n]+?)[ \t]*=[ \t]*(\{[^}]*\}|[^\r\n]*)", re.MULTILINE)
NO_BREAK_SPACE = "\xc2\xa0"  # of UTF-8, as a header that was pasted from a web page has
NODATA = "data ignore value"
BRACES_AS_BRACKETS = str.maketrans("{}", "[]")  # as a brace would end the value
HISTORY_WIDTH = 1000
LINE_MARGINS = "major frame offsets"  # the bytes before and after each line of all bands
OTHER_FORMATS = re.compile(r"tiff|hdf|erdas|nitf|jpeg|meta", re.IGNORECASE)  # as a file type
NEW_HEADER = "ENVI\nfile type = ENVI Standard\n"


def text_of(content: bytes) -> str:
    """Without a byte-order mark, and with lines that end in LF or CRLF."""
    return re.sub(r"\r(?!\n)", "\n", content.removeprefix(BOM_UTF8).decode("latin-1"))


def key_of(name: str) -> str:
    """GDAL takes underscores for spaces, in any letter case."""
    return " ".join(name.replace(NO_BREAK_SPACE, " ").replace("_", " ").lower().split())


def _fields(text: str) -> dict[str, str]:
    return {key_of(name): value.strip("{} \t\r\n") for name, value in FIELD.findall(text)}


def _numbers(fields: dict[str, str], key: str) -> list[float]:
    return list(map(float, re.findall(r"[^,\s]+", fields.get(key, ""))))


def _history_of(fields: dict[str, str]) -> tuple[str, ...]:
    return history.from_cards(line.strip() for line in fields.get("history", "").split("\n"))


def open_sections(path: Path, request: Request) -> list[Picture]:
    pattern, header_path = next(iter(find_beside(path, ENVI.header_files).items()))
    content = header_path.read_bytes()
    fields = _fields(text_of(content))
    _require_readable(fields, header_path.name)
    byte_order = "<>"[int(fields.get("byte order", 0))]
    dtype = np.dtype(byte_order + TYPES[int(fields["data type"])])
    axes = INTERLEAVES[fields.get("interleave", "bsq").lower()]
    shape = tuple(int(fields[LENGTHS[axis]]) for axis in axes)
    offset = int(fields.get("header offset", 0))
    before, after = map(int, _numbers(fields, LINE_MARGINS) or (0, 0))
    stride = before + math.prod(shape[1:]) * dtype.itemsize + after
    datasets.require_bytes(path.stat().st_size, offset + shape[0] * stride - after)
    with path.open("rb") as file:
        parts = {"text": content, "name": pattern.encode(), "opening": file.read(offset)}
    metadata = Metadata(
        format="ENVI",
        header=Header(axes, shape, parts),
        bad_bands=tuple(band for band, flag in enumerate(_numbers(fields, "bbl")) if not flag),
        labels="classification" in fields.get("file type", "").lower(),
        history=_history_of(fields),
        omitted=("bytes between the lines",) if before or after else (),
    )

    def read(box: Box) -> Array:
        content = np.memmap(path, mode="r")
        strides = stride, shape[2] * dtype.itemsize, dtype.itemsize
        return np.array(np.ndarray(shape, dtype, content, offset + before, strides)[box])

    nodata = float(fields[NODATA]) if fields.get(NODATA) else None
    return [datasets.measurement(datasets.RegionArray(shape, dtype, read), axes, metadata, nodata)]


def _require_readable(fields: dict[str, str], name: str) -> None:
    """Refuse each key that would put the values elsewhere, or give them another form."""
    for key in (*LENGTHS.values(), "data type"):
        if key not in fields:
            raise InputError(f"{name} does not state {key!r}; add that line")
    interleave = fields.get("interleave", "bsq").lower()
    is_unhandled = {
        "data type": int(fields["data type"]) not in TYPES,
        "byte order": fields.get("byte order", "0") not in ("0", "1"),
        "interleave": interleave not in INTERLEAVES,
        "file type": OTHER_FORMATS.search(fields.get("file type", "")),
        "file compression": any(_numbers(fields, "file compression")),
        "read procedures": fields.get("read procedures"),
        "minor frame offsets": any(_numbers(fields, "minor frame offsets")),
        # Among bands in sequence, ENVI takes a band for a frame, but GDAL a line.
        LINE_MARGINS: interleave == "bsq" and any(_numbers(fields, LINE_MARGINS)),
    }
    for key, is_refused in is_unhandled.items():
        if is_refused:
            raise InputError(
                f"ENVI with '{key} = {fields[key]}' is not read; save it as plain real values"
            )


def obstacle(source: Source) -> str | None:
    if source.spec.dtype.name not in CODES:
        return f"{source.spec.dtype.name} values"
    return "a stack of frames" if source.spec.nyxc[0] > 1 else None


def _interleave(source: Source) -> str:
    return next((name for name, axes in INTERLEAVES.items() if axes == source.spec.axes), "bsq")


def header_files(sources: Sequence[Source]) -> dict[str, bytes]:
    """The source's header text, with only those lines changed that must be."""
    (source,) = sources
    spec = source.spec
    parts = datasets.parts_of(source)
    text = text_of(parts.get("text", b"")) or NEW_HEADER
    fields = _fields(text)
    changes: dict[str, Any] = {name: spec.length(axis) for axis, name in LENGTHS.items()}
    changes |= {"data type": CODES[spec.dtype.name], "interleave": _interleave(source)}
    changes |= {"byte order": 0, "header offset": len(parts.get("opening", b""))}
    if spec.nodata is not None and float(fields.get(NODATA) or "nan") != spec.nodata:
        changes[NODATA] = f"{spec.nodata:.17g}"
    if any(_numbers(fields, LINE_MARGINS)):
        changes[LINE_MARGINS] = "{0, 0}"
    ending = "\r\n" if "\r\n" in text else "\n"
    added = history.unrecorded([source.metadata.history], _history_of(fields))
    if added:
        lines = [fields["history"]] if fields.get("history") else []
        lines += history.to_cards(added, HISTORY_WIDTH)
        changes["history"] = "{" + f"{ending} ".join(lines).translate(BRACES_AS_BRACKETS) + "}"

    def changed(field: re.Match[str]) -> str:
        value = changes.get(key_of(field[1]), field[2])
        return field[0] if str(value) == field[2] else f"{field[1]} = {value}"

    text = FIELD.sub(changed, text).rstrip() + ending
    added_fields = {name: value for name, value in changes.items() if name not in fields}
    text += "".join(f"{name} = {value}{ending}" for name, value in added_fields.items())
    pattern = parts.get("name", b"").decode()
    return {pattern if pattern in ENVI.header_files else "{stem}.hdr": text.encode("latin-1")}


def write(file: BinaryIO, sources: Sequence[Source]) -> list[Note]:
    (source,) = sources
    file.write(datasets.parts_of(source).get("opening", b""))
    stored = datasets.arranged(source, INTERLEAVES[_interleave(source)])
    datasets.write_values(file, stored, source.spec.dtype.newbyteorder("<"))
    return []
