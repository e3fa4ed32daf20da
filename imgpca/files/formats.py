"""`read` and `write`: a file's content picks the reader, and its extension the writer."""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import UnidentifiedImageError

from imgpca.codec.container import MAGIC
from imgpca.errors import ImgpcaError, InputError, OptionError
from imgpca.files.atomic import atomic_file
from imgpca.files.photos import read_photo, write_photo
from imgpca.files.suffixes import IMAGE_FORMATS
from imgpca.files.tiff import read_tiff, write_tiff
from imgpca.options import ImageOptions
from imgpca.picture import Metadata, Picture
from imgpca.vectorize.stack import ImageLike, Stack, as_picture, as_stack

TIFF_MAGIC = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


def read(path: str | os.PathLike[str]) -> Picture:
    """Open an image, stack, cube, `.npy` or `.ipca` file at its full depth."""
    path = Path(path)
    with path.open("rb") as file:
        start = file.read(32)
    try:
        return _read_by_content(path, start)
    except (ImgpcaError, MemoryError):
        raise
    except UnidentifiedImageError as error:
        cause = "the file is no image of a known format" if start else "the file is empty"
        raise InputError(f"{cause}; replace it, or save it as PNG or TIFF") from error
    except Exception as error:  # decoders meet a damaged file with errors of every type
        raise InputError(
            f"the file cannot be read ({error}); replace it or save it again"
        ) from error


def _read_by_content(path: Path, start: bytes) -> Picture:
    if start.startswith(TIFF_MAGIC):
        return read_tiff(path)
    if start.startswith(np.lib.format.MAGIC_PREFIX):
        return Picture(np.load(path, allow_pickle=False), metadata=Metadata(format="NPY"))
    if start.startswith(MAGIC):
        from imgpca.codec.decoder import Packed

        packed = Packed(path.read_bytes())
        return replace(packed.decode(None).to_picture(), metadata=packed.members[0].metadata)
    return read_photo(path, start)


def write(path: str | os.PathLike[str], picture: ImageLike) -> None:
    """Save a `Picture` or an array in the format that the extension names, all or nothing."""
    picture = as_picture(picture, ImageOptions())
    write_stack(Path(path), as_stack(picture, ImageOptions()), picture.metadata)


def write_stack(path: Path, stack: Stack, metadata: Metadata) -> None:
    file_format = IMAGE_FORMATS.get(path.suffix.lower())
    if file_format is None:
        raise OptionError(
            f"the extension {path.suffix!r} names no format to write; use one of "
            + ", ".join(IMAGE_FORMATS)
        )
    with atomic_file(path) as file:
        if file_format == "TIFF":
            write_tiff(file, stack, metadata)
        elif file_format == "NPY":
            np.save(file, stack.to_array(), allow_pickle=False)
        else:
            write_photo(file, stack, metadata, file_format)
