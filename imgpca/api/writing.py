"""`write`, to any format that `read` opens."""

import os
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path

from imgpca.errors import InputError, LossWarning
from imgpca.image.stack import ImageLike, as_picture, as_stack
from imgpca.io.capabilities import omission_notes
from imgpca.io.formats import format_of_name, save
from imgpca.io.section import Section
from imgpca.io.stripping import stripped
from imgpca.io.suffixes import PACKED_SUFFIX
from imgpca.options import CompressOptions, ImageOptions
from imgpca.runtime.atomic import atomic_file


def write(
    path: str | os.PathLike[str],
    picture: ImageLike,
    *,
    axes: str | None = None,
    strip_metadata: bool = False,
) -> None:
    """Save a `Picture` or an array in the format that the extension names, all or nothing.

    Pixels that the format cannot hold raise an `InputError`; metadata that it cannot hold gives a
    `LossWarning`. An `.ipca` file gets the default target of `compress`.

    Parameters
    ----------
    axes : what the axes are, such as "NYX", where neither the picture nor its shape tells.
    strip_metadata : leave out EXIF with its GPS position, XMP, IPTC and comments.
    """
    _write(Path(path), [picture], axes, strip_metadata)


def write_sections(
    path: str | os.PathLike[str],
    pictures: Iterable[ImageLike],
    *,
    axes: str | None = None,
    strip_metadata: bool = False,
) -> None:
    """Save pictures of any sizes and types in one TIFF, HEIF or `.ipca` file, as `write` does."""
    _write(Path(path), list(pictures), axes, strip_metadata)


def _write(path: Path, images: Sequence[ImageLike], axes: str | None, strip: bool) -> None:
    if not images:
        raise InputError("there is nothing to write; pass at least one picture")
    options = ImageOptions(axes=axes)
    pictures = [as_picture(image, options) for image in images]
    sections = [Section(as_stack(picture, options), picture.metadata) for picture in pictures]
    if strip:
        sections = list(map(stripped, sections))
    if path.suffix.lower() == PACKED_SUFFIX:
        notes = _save_packed(path, sections)
    else:
        notes = save(path, sections, format_of_name(path))
    for note in dict.fromkeys(notes):
        warnings.warn(note, LossWarning, stacklevel=3)


def _save_packed(path: Path, sections: Sequence[Section]) -> list[str]:
    from imgpca.api.compression import report_compression
    from imgpca.codec.metadata import Member
    from imgpca.codec.sections import join_sections

    files = [
        report_compression(stack, CompressOptions(), [Member("", len(stack.pixels), about)])[1].data
        for stack, about in sections
    ]
    with atomic_file(path) as file:
        file.write(join_sections(files))
    return [note for section in sections for note in omission_notes(section.metadata)]
