"""MRC through mrcfile, whose header and extended header are kept."""

import io
import math
import tempfile
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, BinaryIO

import mrcfile
import numpy as np
from mrcfile import constants, utils
from mrcfile.mrcinterpreter import MrcInterpreter

from imgpca.errors import InputError
from imgpca.image.picture import Header, Metadata, Picture
from imgpca.image.source import DiskArray, Source
from imgpca.image.spec import Spec
from imgpca.io import datasets, history
from imgpca.io.capabilities import Capabilities, cannot_hold
from imgpca.io.opening import Request
from imgpca.locations import Location, reading
from imgpca.notes import Note

CAPABILITIES = Capabilities(None, ("spacing",), is_viewed=False)
TYPES = ("int8", "uint8", "int16", "uint16", "float16", "float32")  # uint8 is stored as uint16
MODES = (0, 1, 2, 6, 12)  # the others are complex, RGB or of four bits
ANGSTROM = 1e-10
HEADER_BYTES = 1024
LABEL_BYTES = 80
MAX_LABELS = 10
IMOD_STAMP = 1146047817
IMOD_FIELDS = slice(152, 160)  # its stamp, and flags of which 1 is "signed"


def parsed(file: BinaryIO) -> Any:
    start = file.read(HEADER_BYTES)
    # The interpreter gets a read-only copy, since it writes to a stream when it is collected.
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # such as of the machine stamp of an older program
        return MrcInterpreter(
            io.BufferedReader(io.BytesIO(start)), permissive=True, header_only=True
        ).header.copy()


def _stored_type(header: Any) -> np.dtype[Any]:
    order = header.mode.dtype.byteorder
    stamp, flags = np.frombuffer(header.tobytes()[IMOD_FIELDS], np.dtype("i4").newbyteorder(order))
    is_unsigned = header.mode == 0 and stamp == IMOD_STAMP and not flags & 1
    return np.dtype("u1" if is_unsigned else utils.data_dtype_from_header(header))


def _labels_of(header: Any) -> list[str]:
    return [label.decode("latin-1") for label in header.label[: max(header.nlabl, 0)]]


def open_sections(location: Location, request: Request) -> list[Picture]:
    with reading(location) as file:
        header = parsed(file)
        file.seek(0)
        offset = HEADER_BYTES + int(header.nsymbt)
        opening = file.read(offset)
        size = file.seek(0, io.SEEK_END)
    if header.mode not in MODES:
        raise InputError(
            f"MRC of mode {header.mode} is not read; save it as whole bytes or real values"
        )
    shape = utils.data_shape_from_header(header)
    dtype = _stored_type(header)
    datasets.require_bytes(size, offset + math.prod(shape) * dtype.itemsize)
    axes = "NYX" if len(shape) == 3 and header.ispg == 0 else "NZYX"[-len(shape) :]
    metadata = Metadata(
        format="MRC",
        header=Header(axes, shape, {"header": opening}),
        spacing=datasets.calibrated(_steps_of(header), axes),
        history=history.from_cards(_labels_of(header)),
    )
    array = datasets.RegionArray(
        shape, dtype, DiskArray(location, shape, dtype, offset).__getitem__
    )
    return [datasets.measurement(array, axes, metadata)]


def _steps_of(header: Any) -> list[tuple[str, Any, str]]:
    """The cell's axes are numbered from 1, and the header says which is X, Y and Z of the array."""
    cell = zip(header.cella.item(), (header.mx, header.my, header.mz), strict=True)
    steps = {number: length / max(count, 1) for number, (length, count) in enumerate(cell, 1)}
    numbers = {"X": header.mapc, "Y": header.mapr, "Z": header.maps}
    return [(axis, steps.get(int(number)), "Å") for axis, number in numbers.items()]


def obstacle(source: Source) -> str | None:
    if source.spec.dtype.name not in TYPES:
        return f"{source.spec.dtype.name} values"
    return "several channels" if source.spec.length("C") > 1 else None


def _new_opening(space_group: int) -> bytes:
    with tempfile.TemporaryDirectory() as folder, mrcfile.new(Path(folder, "new.mrc")) as new:
        new.header.ispg = space_group
        new.header.nlabl = 0
        new.header.label = b""
        return bytes(new.header.tobytes())


def _space_group(spec: Spec) -> Any:
    if "Z" not in spec.axes:
        return constants.IMAGE_STACK_SPACEGROUP
    if spec.nyxc[0] > spec.length("Z"):
        return constants.VOLUME_STACK_SPACEGROUP
    return constants.VOLUME_SPACEGROUP


def write(file: BinaryIO, sources: Sequence[Source]) -> list[Note]:
    (source,) = sources
    spec = source.spec
    stated = source.metadata.header
    frame_axes = "".join(
        sorted(spec.frame_axes, key="NTZ".index)
    )  # a volume's slices stay together
    source = datasets.arranged(source, frame_axes + "YX")
    opening = stated.parts["header"] if stated else _new_opening(_space_group(spec))
    header = parsed(io.BytesIO(opening))
    frames, height, width, _ = spec.nyxc
    if not stated:
        header.mx = width
        header.my = height
        header.mz = spec.length("Z")
        steps = datasets.steps_of(source)
        counts = (header.mx, header.my, header.mz)
        header.cella = tuple(
            steps.get(axis, 0) / ANGSTROM * count for axis, count in zip("XYZ", counts, strict=True)
        )
    header.nx = width
    header.ny = height
    header.nz = frames
    if _stored_type(header).name != spec.dtype.name:
        header.mode = utils.mode_from_dtype(spec.dtype)
    file.seek(len(opening))
    datasets.write_values(file, source, _stored_type(header))
    header.dmin, header.dmax, header.dmean, spread = _statistics(source)
    if header.map.item().startswith(b"MAP"):  # an older header may have its origin there
        header.rms = spread
    notes = _add_labels(header, source.metadata.history)
    if spec.length("N") > 1 and spec.length("T") > 1:
        notes.append(cannot_hold("MRC", "division of the frames into images and times"))
    file.seek(0)
    file.write(header.tobytes() + opening[HEADER_BYTES:])
    return notes


def _add_labels(header: Any, lines: Sequence[str]) -> list[Note]:
    """Where they are too many, the first stays, which names the origin, and so do the newest."""
    labels = _labels_of(header)
    added = history.unrecorded([lines], history.from_cards(labels))
    if not added:
        return []
    labels += history.to_cards(added, LABEL_BYTES)
    newest = labels[1:][-(MAX_LABELS - 1) :]
    kept = labels[:1] + newest
    header.nlabl = len(kept)
    header.label[: len(kept)] = [label.encode("latin-1") for label in kept]
    if len(kept) < len(labels):
        template = "MRC holds only {} labels, so the oldest after the first are left out"
        return [Note("history-lost", template, MAX_LABELS)]
    return []


def _statistics(source: Source) -> tuple[float, ...]:
    by_slab = []
    for box in datasets.slabs(source.spec.shape):
        slab = np.asarray(source.array[box], float)
        slab = slab[np.isfinite(slab)]
        if slab.size:
            by_slab.append((slab.min(), slab.max(), slab.mean(), slab.var(), slab.size))
    lows, highs, means, variances, counts = np.transpose(by_slab or [(0, 0, 0, 0, 1)])
    mean = np.average(means, weights=counts)
    spread = np.average(variances + (means - mean) ** 2, weights=counts) ** 0.5
    return lows.min(), highs.max(), mean, spread
