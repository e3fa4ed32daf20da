"""The files that belong to an image and lie beside it, such as a world file or b-values."""

import glob
import re
from dataclasses import replace
from pathlib import Path

from imgpca.errors import InputError
from imgpca.image.picture import Metadata, Picture
from imgpca.io.registry import AUXILIARY, Format, beside, find_beside, recognised
from imgpca.runtime.atomic import atomic_file

# What GDAL has cached of the values, in a TIFF's tag or an .aux.xml file.
STATISTICS = re.compile(
    rb'[ \t]*(<(Item|MDI) [^<>]*"STATISTICS_[^<>]*>[^<>]*</\2>|<Histograms>.*?</Histograms>)\n?',
    re.DOTALL,
)
CLASSES = re.compile(rb'<CategoryNames>|tableType="thematic"|"LAYER_TYPE"[^<>]*>thematic<')


def with_sidecars(pictures: list[Picture], paths: dict[str, Path]) -> list[Picture]:
    """The first picture carries them."""
    found = {pattern: path.read_bytes() for pattern, path in paths.items()}
    if not found:
        return pictures
    metadata = pictures[0].metadata
    labels = metadata.labels or bool(CLASSES.search(found.get(AUXILIARY, b"")))
    metadata = replace(metadata, sidecars=tuple(found.items()), labels=labels)
    return [replace(pictures[0], metadata=metadata), *pictures[1:]]


def sidecars_for(
    metadata: Metadata, format: Format, has_path: bool
) -> tuple[dict[str, bytes], list[str]]:
    """Those that a file of this format gets, and a note on each of the others."""
    kept, notes = {}, []
    for pattern, content in metadata.sidecars:
        if has_path and pattern in format.sidecars:
            is_stale = pattern == AUXILIARY and not metadata.labels
            kept[pattern] = STATISTICS.sub(b"", content) if is_stale else content
        else:
            ending = re.sub(r"\{(stem|name)\}", "", pattern)
            name = "world" if ending in (".{world}", "w") else ending
            notes.append(f"the {name} file beside the source is left out")
    return kept, notes


def write_sidecars(path: Path, contents: dict[str, bytes], format: Format) -> list[str]:
    """Returns a note on each that the replaced file has left behind."""
    named = {beside(path, pattern): content for pattern, content in contents.items()}
    for own, content in named.items():
        if own.exists() and own.read_bytes() != content and (other := _namesake(own, path)):
            raise InputError(f"{own} exists and belongs to {other.name}; choose another name")
    for own, content in named.items():
        with atomic_file(own) as file:
            file.write(content)
    older = find_beside(path, format.sidecars).values() if path.exists() else ()
    return [
        f"{own.name} is of the replaced file; delete it if it no longer holds"
        for own in older
        if not any(map(own.samefile, named))
    ]


def _namesake(sidecar: Path, path: Path) -> Path | None:
    """Another image than `path` that would take this sidecar for its own."""
    for other in sidecar.parent.glob(glob.escape(sidecar.name.partition(".")[0]) + "*"):
        format = recognised(other) if other != path else None
        if format and sidecar in find_beside(other, format.sidecars + format.header_files).values():
            return other
    return None
