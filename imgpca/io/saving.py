"""Write sources in any format, all or nothing."""

import gzip
import io
import shutil
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from imgpca.errors import InputError, OptionError
from imgpca.image.source import Source
from imgpca.io.capabilities import Capabilities, fit, needs_developing, omission_notes, require_fit
from imgpca.io.guards import companion_changes, require_carried_over, require_free_or_image
from imgpca.io.opening import explained
from imgpca.io.registry import (
    AUXILIARY,
    DNG,
    TIFF,
    Format,
    companions_of,
    format_named,
    format_of_content,
    format_of_suffix,
    suffix_of,
)
from imgpca.io.sidecars import NODATA, left_out, sidecars_for
from imgpca.io.stripping.metadata import stripped
from imgpca.locations import Location, is_path, reading, require_writable, writing
from imgpca.notes import Note
from imgpca.options import AS_IT_IS, SaveOptions
from imgpca.runtime.atomic import DRAFT_PREFIX, atomic_file, atomic_folder
from imgpca.runtime.threads import without_interruption

GZIP_LEVEL = 6


def format_for(target: Any, asked: str | None, source: Source) -> Format:
    """The format that was asked for, or the name's, or for a nameless buffer the source's."""
    require_writable(target)
    name: Any = target if is_path(target) else getattr(target, "name", None)
    if asked or is_path(target) or (is_path(name) and Path(name).suffix):
        return format_of_suffix(asked or suffix_of(Path(name)))
    source_format = format_named(source.metadata.format)
    if source_format is None or not source_format.writable:
        return TIFF
    takes_several_files = source_format.folder or source_format.header_files
    return TIFF if takes_several_files else source_format


def require_savable(
    target: Any,
    sources: Sequence[Source],
    format: Format,
    options: SaveOptions = AS_IT_IS,
    replaceable: Collection[str] = (),
) -> None:
    """Refuse before the work what `save` would refuse after it, as far as that is known."""
    require_fit([_with_alpha_for(format, source) for source in sources], format)
    if not is_path(target):
        return
    if format.folder:
        require_free_or_image(Path(target), format)
    elif not options.strip_metadata:
        sidecars, _ = sidecars_for(sources[0], format, has_path=True)
        without_header = format._replace(header_files=())  # which depends on the result
        companion_changes(Path(target), without_header, sidecars, replaceable)


def save(
    target: Any,
    sources: Sequence[Source],
    format: Format,
    options: SaveOptions = AS_IT_IS,
    replaceable: Collection[str] = (),
    original: Location | None = None,
    **settings: Any,
) -> list[Note]:
    """Returns a note on each thing that the file could not hold. `settings` go to its writer.

    `replaceable` names what is known not to be the user's own, of the target and the files by it.
    `original` is a file that holds just these sources. It is copied, if that gives what is asked.
    """
    if original is not None and options == AS_IT_IS and _can_copy(original, format):
        return _copy(original, target, sources, format, replaceable)
    module = format.load()
    if options.strip_metadata:
        sources = [stripped(source) for source in sources]
    notes = [note for source in sources for note in omission_notes(source.metadata)]
    capabilities = module.CAPABILITIES
    if options.quality is not None:
        if capabilities and capabilities.has_quality:
            settings["quality"] = options.quality
        else:
            template = "{} is written with no loss, so the quality has no effect"
            notes.append(Note("quality-ignored", template, format.name))

    with explained(f"the {format.name} file cannot be written", "choose another format"):
        companions: dict[str, bytes] = {}
        if capabilities is not None:
            companions, lost_sidecars = sidecars_for(sources[0], format, is_path(target))
            sources, losses = _converted(sources, format, companions)
            notes += losses + lost_sidecars
        if format.header_files:
            companions |= module.header_files(sources)
        with _draft(target, sources, format, companions, replaceable) as draft:
            notes += _write(draft, sources, format, settings)
    return list(dict.fromkeys(notes))


def _converted(
    sources: Sequence[Source], format: Format, sidecars: Mapping[str, bytes]
) -> tuple[list[Source], list[Note]]:
    """The sources in a form that the format's writer takes, and notes on what that changed."""
    capabilities = format.load().CAPABILITIES
    is_nodata_in_sidecar = NODATA.search(sidecars.get(AUXILIARY, b""))
    notes: list[Note] = []
    plain = []
    for source in sources:
        source = _with_alpha_for(format, source)
        if is_nodata_in_sidecar and "nodata" not in capabilities.fields:
            source = source.with_(nodata=None)
        if needs_developing(source, capabilities):
            raw = DNG.load()
            source = raw.developed(source, _developed_bits(capabilities))
            notes.append(raw.DEVELOPED)
        plain.append(_unmasked(source) if source.spec.masked else source)
    require_fit(plain, format)

    fitted = []
    for source in plain:
        source, losses = fit(source, format)
        fitted.append(source)
        notes += losses
    return fitted, notes


def _with_alpha_for(format: Format, source: Source) -> Source:
    """A format that knows no bands says that a fourth channel is alpha, if nothing else does."""
    capabilities = format.load().CAPABILITIES
    if source.spec.may_be_alpha and not source.spec.alpha and capabilities and capabilities.modes:
        return source.with_(alpha=True, colour=True)
    return source


def _developed_bits(capabilities: Capabilities) -> int:
    if capabilities.coded_bits:  # AVIF and HEIF take 16 bits only from a file that had 10 or 12
        return 8
    return 16 if capabilities.modes is None or "RGB;16" in capabilities.modes else 8


def _write(
    draft: Any, sources: Sequence[Source], format: Format, settings: Mapping[str, Any]
) -> list[Note]:
    write: Callable[..., list[Note]] = partial(format.load().write, **settings)
    if format.folder:
        return without_interruption(partial(write, draft, sources))
    if not format.gzipped:
        return write(draft, sources)
    content = io.BytesIO()
    notes = write(content, sources)
    draft.write(gzip.compress(content.getbuffer(), GZIP_LEVEL, mtime=0))
    return notes


def _can_copy(original: Location, format: Format) -> bool:
    if format_of_content(original) != format:
        return False
    module = format.load()
    return not (hasattr(module, "needs_other_files") and module.needs_other_files(original))


def _copy(
    original: Location,
    target: Any,
    sources: Sequence[Source],
    format: Format,
    replaceable: Collection[str],
) -> list[Note]:
    found = companions_of(original) if isinstance(original, Path) else {}
    companions = {pattern: path.read_bytes() for pattern, path in found.items()}
    with _draft(target, sources, format, companions, replaceable) as draft:
        if isinstance(original, Path) and format.folder:
            _copy_folder(original, draft)
        else:
            with reading(original) as file:
                shutil.copyfileobj(file, draft)
            if hasattr(format.load(), "detach_copy"):
                format.load().detach_copy(draft)
    return [] if is_path(target) else list(map(left_out, companions))


def _copy_folder(original: Path, copy: Path) -> None:
    """Unlike `shutil.copytree`, it makes no read-only folders, which could not be replaced."""
    for path in original.iterdir():
        if path.name.startswith(DRAFT_PREFIX):  # the copy may lie inside the original
            continue
        if path.is_dir():
            (copy / path.name).mkdir()
            _copy_folder(path, copy / path.name)
        else:
            shutil.copyfile(path, copy / path.name)


def _draft(
    target: Any,
    sources: Sequence[Source],
    format: Format,
    companions: Mapping[str, bytes],
    replaceable: Collection[str],
) -> AbstractContextManager[Any]:
    """The file or folder to write to. The target gets all of it and its companions, or nothing."""
    if not is_path(target):
        if format.folder or format.header_files:
            raise OptionError(
                f"{format.name} takes several files, which no buffer holds; pass a path"
            )
        return writing(target)
    path = Path(target)
    if format.folder:
        return _draft_folder(path, sources, format, replaceable)
    return atomic_file(path, companion_changes(path, format, companions, replaceable))


@contextmanager
def _draft_folder(
    path: Path, sources: Sequence[Source], format: Format, replaceable: Collection[str]
) -> Iterator[Path]:
    require_free_or_image(path, format)
    with atomic_folder(path) as draft:
        yield draft
        if path.name not in replaceable:
            require_carried_over(path, draft, format, sources)


def _unmasked(source: Source) -> Source:
    """With NaN or a nodata value in place of the mask, which image files do not have."""
    array = np.ma.asarray(source.to_array())
    nodata = source.spec.nodata
    filled = array.data
    if np.ma.is_masked(array):
        if nodata is None and array.dtype.kind != "f":
            nodata = _unused_value(array)
        filled = array.filled(np.nan if nodata is None else nodata)
    return Source(filled, replace(source.spec, masked=False, nodata=nodata), source.metadata)


def _unused_value(array: Any) -> int:
    if array.dtype != bool:
        used = np.unique(array.compressed())
        ends = np.iinfo(array.dtype)
        successors = used[:-1] + 1
        gaps = successors[successors < used[1:]]
        for value in (int(array.fill_value), ends.max, ends.min, *gaps[:1].tolist()):
            if ends.min <= value <= ends.max and float(value) == value and value not in used:
                return value
    raise InputError(
        f"every {array.dtype} value is in use, so none can stand for the mask; convert the image "
        "to a wider type, or write .ipca"
    )
