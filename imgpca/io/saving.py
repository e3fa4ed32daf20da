"""Write sources in any format, all or nothing."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from imgpca.errors import InputError, OptionError
from imgpca.image.source import Source
from imgpca.io.capabilities import fit, omission_notes, require_fit
from imgpca.io.exif import stripped
from imgpca.io.opening import explained
from imgpca.io.registry import FORMATS, TIFF, Format, format_of_suffix
from imgpca.locations import is_path, require_writable, writing
from imgpca.runtime.atomic import atomic_folder


def format_for(target: Any, asked: str | None, source: Source) -> Format:
    """The format that was asked for, or the name's, or for a nameless buffer the source's."""
    require_writable(target)
    name: Any = target if is_path(target) else getattr(target, "name", None)
    if asked or is_path(target) or (is_path(name) and Path(name).suffix):
        return format_of_suffix(asked or Path(name).suffix)
    own = (one for one in FORMATS if one.name == source.metadata.format and one.writable)
    return next(own, TIFF)


def save(target: Any, sources: Sequence[Source], format: Format, strip: bool = False) -> list[str]:
    """Returns a note on each thing that the file could not hold."""
    module = format.load()
    sources = [stripped(source) if strip else source for source in sources]
    notes = [note for source in sources for note in omission_notes(source.metadata)]
    if format.folder and not is_path(target):
        raise OptionError(f"{format.name} is a folder, which no buffer can hold; pass a path")
    with explained(f"the {format.name} file cannot be written", "choose another format"):
        if module.CAPABILITIES is not None:
            sources = [_unmasked(source) if source.spec.masked else source for source in sources]
            require_fit(sources, format)
            sources, lost = zip(*(fit(source, format) for source in sources), strict=True)
            notes += [note for own in lost for note in own]
        with atomic_folder(Path(target)) if format.folder else writing(target) as file:
            notes += module.write(file, sources)
    return list(dict.fromkeys(notes))


def _unmasked(source: Source) -> Source:
    """With NaN or a nodata value in place of the mask, which image files do not have."""
    array, nodata = np.ma.asarray(source.to_array()), source.spec.nodata
    filled = array.data
    if np.ma.is_masked(array):
        if nodata is None and array.dtype.kind != "f":
            nodata = _unused_value(array)
        filled = array.filled(np.nan if nodata is None else nodata)
    return Source(filled, replace(source.spec, masked=False, nodata=nodata), source.metadata)


def _unused_value(array: Any) -> int:
    if array.dtype != bool:
        used, ends = np.unique(array.compressed()), np.iinfo(array.dtype)
        gaps = (used[:-1] + 1)[used[:-1] + 1 < used[1:]]
        for value in (int(array.fill_value), ends.max, ends.min, *gaps[:1].tolist()):
            if ends.min <= value <= ends.max and float(value) == value and value not in used:
                return value
    raise InputError(
        f"every {array.dtype} value is in use, so none can stand for the mask; convert the image "
        "to a wider type, or write .ipca"
    )
