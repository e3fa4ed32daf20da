"""A file's content picks its reader; a format's name picks the writer."""

import math
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from imgpca.codec.container import MAGIC
from imgpca.errors import ImgpcaError, InputError, OptionError
from imgpca.image.picture import Metadata, Picture
from imgpca.io import png
from imgpca.io.capabilities import fit, require_fit
from imgpca.io.heif import read_heif, write_heif
from imgpca.io.netpbm import read_netpbm, write_netpbm
from imgpca.io.photo_reader import read_photo
from imgpca.io.photo_writer import write_photo
from imgpca.io.section import Section
from imgpca.io.suffixes import IMAGE_FORMATS
from imgpca.limits import MAX_PIXELS, check_pixels
from imgpca.options import JobOptions
from imgpca.runtime.atomic import atomic_file

if TYPE_CHECKING:
    from imgpca.models.model import Model

PACKED_FORMAT = "IPCA"
READ_FAILURE = "the file cannot be read", "replace it or save it again"
SIGNATURES = {
    "PNG": re.escape(png.MAGIC),
    "JPEG": rb"\xff\xd8\xff",
    "TIFF": rb"II[*+]\0|MM\0[*+]",
    "WEBP": rb"RIFF....WEBP",
    "AVIF": rb"....ftyp(avi[fs]|m[is]f1(....){1,8}avi[fs])",
    "HEIF": rb"....ftyp(he[iv][cxms]|m[is]f1)",
    "GIF": rb"GIF8[79]a",
    "BMP": rb"BM.{12}.\0\0\0",
    "PPM": rb"P[1-6]\s",
    "NPY": re.escape(np.lib.format.MAGIC_PREFIX),
    PACKED_FORMAT: re.escape(MAGIC),
}


def read(
    path: str | os.PathLike[str], *, model: "Model | None" = None, max_pixels: int = MAX_PIXELS
) -> Picture:
    """Open an image, stack, cube, `.npy` or `.ipca` file at its full depth, with its metadata.

    The content decides the format. The pixels are as stored, not turned by an EXIF orientation.
    A file whose header states more than `max_pixels` is refused with an `InputError`.
    `model` is for an `.ipca` file that was compressed with one.
    """
    first, *others = read_sections(path, model=model, max_pixels=max_pixels)
    if others:
        raise InputError(
            f"the file holds {1 + len(others)} sections, as its pages differ in size or type; "
            "open it with imgpca.read_sections"
        )
    return first


def read_sections(
    path: str | os.PathLike[str], *, model: "Model | None" = None, max_pixels: int = MAX_PIXELS
) -> list[Picture]:
    """Open any file as `read` does, with a `Picture` for each run of pages of one size and type."""
    path, max_pixels = Path(path), JobOptions(model=model, max_pixels=max_pixels).max_pixels
    file_format = format_of_content(path)
    with explained(*READ_FAILURE):
        if file_format == "TIFF":
            from imgpca.io.tiff.reader import open_tiff

            with open_tiff(path, max_pixels) as sections:
                return [section.to_picture() for section in sections]
        if file_format == PACKED_FORMAT:
            from imgpca.io.packed import read_packed

            return read_packed(path, max_pixels, model)
        if file_format == "HEIF":
            return read_heif(path, max_pixels)
        if file_format == "NPY":
            return [_read_npy(path, max_pixels)]
        if file_format == "PPM":
            return [read_netpbm(path, max_pixels)]
        return [read_photo(path, file_format, max_pixels)]


def format_of_content(path: Path) -> str:
    with path.open("rb") as file:
        start = file.read(64)
    for file_format, signature in SIGNATURES.items():
        if re.match(signature, start, re.DOTALL):
            return file_format
    cause = "the file is no image of a known format" if start else "the file is empty"
    raise InputError(f"{cause}; replace it, or save it as PNG or TIFF")


def format_of_name(path: Path) -> str:
    if path.suffix.lower() not in IMAGE_FORMATS:
        raise OptionError(
            f"the extension {path.suffix!r} names no format to write; use one of "
            + ", ".join(IMAGE_FORMATS)
        )
    return IMAGE_FORMATS[path.suffix.lower()]


@contextmanager
def explained(failure: str, remedy: str) -> Iterator[None]:
    """Libraries meet a damaged file with errors of every type; this gives each one line."""
    try:
        yield
    except (ImgpcaError, MemoryError):
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.errno:
            raise
        cause = " ".join(str(error).split()) or type(error).__name__
        raise InputError(f"{failure} ({cause}); {remedy}") from error


def _read_npy(path: Path, max_pixels: int) -> Picture:
    npy = np.lib.format
    with path.open("rb") as file:
        is_first_version = npy.read_magic(file) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
        shape, _, dtype = read_header(file)
    if dtype.kind not in "biuf":
        cause = "Python objects, which only pickle loads" if dtype.hasobject else f"{dtype} values"
        raise InputError(f"the file holds {cause}; save an array of integers or floats")
    channels = shape[-1] if len(shape) > 2 and shape[-1] else 1
    check_pixels((math.prod(shape) // channels, 1, 1, channels), max_pixels)
    return Picture(np.load(path, allow_pickle=False), metadata=Metadata(format="NPY"))


def save(path: Path, sections: Sequence[Section], file_format: str) -> list[str]:
    """Write a file, all or nothing, and return a note on each thing that it could not hold."""
    require_fit(sections, file_format)
    with explained(f"the {file_format} file cannot be written", "choose another format"):
        fitted = [fit(section, file_format) for section in sections]
        sections = [section for section, _ in fitted]
        notes = [note for _, own in fitted for note in own]
        with atomic_file(path) as file:
            if file_format == "TIFF":
                from imgpca.io.tiff.writer import FrameRuns, write_tiff

                notes += write_tiff(file, [FrameRuns.of(section) for section in sections])
            elif file_format == "HEIF":
                write_heif(file, sections)
            elif file_format == "NPY":
                np.save(file, sections[0].stack.to_array(), allow_pickle=False)
            elif file_format == "PPM":
                write_netpbm(file, sections[0])
            else:
                notes += write_photo(file, sections[0], file_format)
    return list(dict.fromkeys(notes))
