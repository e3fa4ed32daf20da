"""NIfTI-1 and NIfTI-2 through nibabel. The array is in nibabel's order, with X first."""

import io
import math
from collections.abc import Sequence
from functools import partial
from typing import Any, BinaryIO

import nibabel
import numpy as np
from nibabel.nifti1 import Nifti1Extension
from nibabel.volumeutils import apply_read_scaling

from imgpca.arrays import Array
from imgpca.image.picture import Header, Metadata, Picture
from imgpca.image.source import DiskArray, Source
from imgpca.image.spec import Box
from imgpca.io import datasets, history
from imgpca.io.capabilities import Capabilities
from imgpca.io.opening import Request
from imgpca.locations import Location, reading
from imgpca.notes import Note

CAPABILITIES = Capabilities(None, ("spacing",), is_viewed=False, holds_complex=True)
LABEL_INTENTS = (1002, 1003)
COMMENT = 6  # the code of that extension


def parsed(file: BinaryIO) -> tuple[Any, Any]:
    """The header, and nibabel's class for its images."""
    image_class: Any = nibabel.Nifti2Image if file.read(8)[4:7] == b"n+2" else nibabel.Nifti1Image
    file.seek(0)
    return image_class.header_class.from_fileobj(file), image_class


def _scaled(stored: Array, header: Any) -> Array:
    """In the type that nibabel's own images give, for which the factors must be float64."""
    slope, intercept = (factor and np.array(float(factor)) for factor in header.get_slope_inter())
    scale: Any = apply_read_scaling
    return np.asarray(scale(stored, slope, intercept))


def _physical_type(header: Any) -> np.dtype[Any]:
    return _scaled(np.zeros(1, header.get_data_dtype()), header).dtype.newbyteorder("=")


def _history_of(header: Any) -> tuple[str, ...]:
    comments = [extension.content for extension in header.extensions if extension.code == COMMENT]
    return history.from_comments(comments)


def open_sections(location: Location, request: Request) -> list[Picture]:
    with reading(location) as file:
        header, _ = parsed(file)
        file.seek(0)
        offset = header.get_data_offset()
        opening = file.read(offset)
        size = file.seek(0, io.SEEK_END)
    shape = header.get_data_shape()
    stored = header.get_data_dtype()
    datasets.require_bytes(size, offset + math.prod(shape) * stored.itemsize)
    is_diffusion = len(shape) == 4 and "{stem}.bval" in request.sidecars
    axes = datasets.named_axes(("xyzc" if is_diffusion else "xyztc")[: len(shape)], shape)
    space_unit, time_unit = (unit.replace("unknown", "") for unit in header.get_xyzt_units())
    units = [space_unit or "mm"] * 3 + [time_unit or "s"]
    steps = zip("XYZT", header.get_zooms(), units, strict=False)
    metadata = Metadata(
        format="NIfTI",
        header=Header(axes or "", shape, {"header": opening}),
        spacing=datasets.calibrated(steps, axes),
        labels=header["intent_code"] in LABEL_INTENTS,
        history=_history_of(header),
    )
    read = partial(_read, DiskArray(location, shape, stored, offset, "F"), header)
    array = datasets.RegionArray(shape, _physical_type(header), read)
    return [datasets.measurement(array, axes, metadata)]


def _read(stored: DiskArray, header: Any, box: Box) -> Array:
    return _scaled(stored[box], header)


def obstacle(source: Source) -> str | None:
    if source.spec.dtype.name in ("bool", "float16"):
        return f"{source.spec.dtype.name} values"
    return "N beside both T and Z" if len(source.spec.frame_axes) > 2 else None


def write(file: BinaryIO, sources: Sequence[Source]) -> list[Note]:
    (source,) = sources
    notes: list[Note] = []
    image = _image_like_source(source, notes) if source.metadata.header else _new_image(source)
    added = history.unrecorded([source.metadata.history], _history_of(image.header))
    for comment in history.to_comments(added):
        image.header.extensions.append(Nifti1Extension(COMMENT, comment))
    image.to_stream(file)
    return notes


def _image_like_source(source: Source, notes: list[Note]) -> Any:
    """With the source's header, and in its stored type and scaling if the values fit those."""
    parts = datasets.parts_of(source)
    header, image_class = parsed(io.BytesIO(parts["header"]))
    values = source.to_array()
    slope, intercept = header.get_slope_inter()
    stored: Array | None = values
    if values.dtype != _physical_type(header) or datasets.OWN_TYPE in parts:
        stored = None
    elif (slope, intercept) not in ((None, None), (1, 0)):
        stored = datasets.to_stored(values, slope, intercept or 0, header.get_data_dtype())
        if stored is None or (stored.dtype.kind != "f" and not np.isfinite(values).all()):
            stored = None
            notes.append(datasets.UNSCALED)
    if stored is None:
        header.set_data_dtype(values.dtype)
        stored = values
        slope = 1
        intercept = 0
    header.set_data_offset(0)  # so that nibabel makes room for the history
    image = image_class(stored, None, header)
    image.header.set_slope_inter(slope or 1, intercept or 0)  # or nibabel would choose its own
    return image


def _new_image(source: Source) -> Any:
    spec = source.spec
    axes = "XYZTC"
    if "N" in spec.axes:  # unnamed frames take the first place that is free
        axes = axes.replace("T" if "Z" in spec.axes else "Z", "N")
    axes = axes[: max(map(axes.index, spec.axes)) + 1]
    # In seconds and millimetres.
    steps = {
        axis: step if axis == "T" else step * 1e3
        for axis, step in datasets.steps_of(source).items()
    }
    zooms = [steps.get(axis, 1.0) for axis in axes]
    voxel_size = [*zooms, 1][:3]
    image_class: Any = nibabel.Nifti1Image if max(spec.shape) < 2**15 else nibabel.Nifti2Image
    values = datasets.arranged(source, axes).to_array()
    image = image_class(values, np.diag([*voxel_size, 1]), dtype=values.dtype)
    image.header.set_zooms(zooms)
    image.header.set_xyzt_units("mm" if steps else None, "sec" if "T" in steps else None)
    return image
