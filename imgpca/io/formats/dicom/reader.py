"""Read a DICOM file or a series, a frame at a time."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom.pixels.decoders.base import get_decoder
from pydicom.pixels.processing import apply_color_lut
from pydicom.pixels.utils import iter_pixels

from imgpca import limits
from imgpca.arrays import Array
from imgpca.errors import InputError
from imgpca.image.picture import Picture
from imgpca.io.formats.dicom import decoder
from imgpca.io.formats.dicom.frames import Frame, frames_of
from imgpca.io.formats.dicom.series import Volume, volume_of
from imgpca.io.formats.dicom.values import Conversion
from imgpca.io.opening import Request
from imgpca.io.planes import Place, plane_pictures
from imgpca.io.registry import series_in
from imgpca.locations import Location, reading

INVERTED = "inverted display, in which the least value is white"

decoder.register()


def open_sections(location: Location, request: Request) -> list[Picture]:
    files: Sequence[Location] = [location]
    if isinstance(location, Path) and location.is_dir():
        files = series_in(location)
    frames = [frame for file in files for frame in frames_of(file)]
    if not frames:
        raise InputError("the DICOM file holds no image; give one that does")
    header = frames[0].header
    limits.check_pixels(header.Rows * header.Columns, request.max_pixels)
    _require_decoder(header.file_meta.TransferSyntaxUID)
    (last,) = _stored(frames[-1:])  # which also shows that the file is whole
    volume = volume_of(frames)
    conversion = Conversion(frames, last.dtype.newbyteorder("="))
    is_inverted = header.PhotometricInterpretation == "MONOCHROME1"
    return plane_pictures(
        "DICOM",
        dict(zip("TZYXS", volume.numbers.shape + last.shape, strict=False)),
        conversion.dtype,
        partial(_read, frames, volume, conversion),
        request.max_pixels,
        _steps_of(frames[0], volume),
        omitted=volume.omitted + ((INVERTED,) if is_inverted else ()),
        nodata=conversion.nodata,
        gaps=conversion.gaps,
        labels=header.get("Modality") == "SEG",
    )


def _require_decoder(syntax: Any) -> None:
    try:
        get_decoder(syntax)
    except NotImplementedError as error:
        raise InputError(
            f"DICOM in the transfer syntax {syntax.name!r} is not read; export it uncompressed"
        ) from error


def _steps_of(frame: Frame, volume: Volume) -> list[tuple[str, Any, str]]:
    header = frame.header
    measures = frame.group("PixelMeasuresSequence")
    down, across = measures.get("PixelSpacing") or header.get("ImagerPixelSpacing") or (0, 0)
    interval = header.get("FrameTime")
    return [("Y", down, "mm"), ("X", across, "mm"), ("Z", volume.step, "mm"), ("T", interval, "ms")]


def _read(
    frames: Sequence[Frame], volume: Volume, conversion: Conversion, places: Iterable[Place]
) -> Iterator[Array]:
    numbers = [volume.numbers[place.get("T", 0), place.get("Z", 0)] for place in places]
    stored = _stored([frames[number] for number in numbers])
    return map(conversion.physical, numbers, stored)


def _stored(frames: Sequence[Frame]) -> Iterator[Array]:
    """Frames in a row from one file share its opening."""
    for location, run in groupby(frames, lambda frame: frame.location):
        of_file = list(run)
        header = of_file[0].header
        has_palette = header.PhotometricInterpretation == "PALETTE COLOR"
        is_deflated = header.file_meta.TransferSyntaxUID.is_deflated
        is_single = int(header.get("NumberOfFrames") or 1) == 1
        with reading(location) as file:
            # pydicom forgives more in a file that it reads whole.
            source = pydicom.dcmread(file) if is_deflated or is_single else file
            for values in iter_pixels(source, indices=[frame.number for frame in of_file]):
                yield np.asarray(apply_color_lut(values, header) if has_palette else values)
