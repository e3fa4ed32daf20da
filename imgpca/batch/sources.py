"""Find the files that a command is to work on."""

from collections import deque
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from imgpca.batch.names import find_namesakes
from imgpca.errors import InputError, OptionError


class Source(NamedTuple):
    path: Path
    inner: Path  # below the folder that was given; a file's own name
    mirrored: Path  # below OUT
    folder: Path | None
    has_namesake: bool = False  # another source differs only in its extension


def find_sources(
    inputs: Sequence[Path], suffixes: Collection[str], outputs: Sequence[Path] = ()
) -> list[Source]:
    """The given files, and those with `suffixes` in the given folders, bar hidden and outputs."""
    excluded = {path.resolve() for path in outputs}
    sources = []
    for given in inputs:
        if not given.exists():
            raise OptionError(f"{given} does not exist; check the path")
        if not given.is_dir():
            sources.append(Source(given, Path(given.name), Path(given.name), None))
            continue
        prefix = Path(given.resolve().name if len(inputs) > 1 else "")
        for path in _walk(given, suffixes, excluded):
            inner = path.relative_to(given)
            sources.append(Source(path, inner, prefix / inner, given))
    if not sources:
        raise OptionError(
            f"nothing to do in {', '.join(map(str, inputs))}; give a folder with files that end "
            f"in {', '.join(suffixes)}"
        )
    once = list({(one.path.absolute(), one.mirrored): one for one in sources}.values())
    namesakes = find_namesakes([source.mirrored for source in once])
    return [one._replace(has_namesake=found) for one, found in zip(once, namesakes, strict=True)]


def _walk(folder: Path, suffixes: Collection[str], excluded: set[Path]) -> Iterator[Path]:
    """Each folder once, by its own name if it has one here, and otherwise through a link.

    A folder that cannot be listed is given as a file, so that it fails alone and by name.
    """
    root = folder.resolve()
    outputs = [path for path in excluded if not root.is_relative_to(path)]
    seen = set(root.parents)  # a link upwards would bring in the folder's neighbours
    pending, links = [folder], deque[Path]()
    while pending or links:
        current = pending.pop() if pending else links.popleft()
        real = current.resolve()
        if real in seen or any(map(real.is_relative_to, outputs)):
            continue
        seen.add(real)
        try:
            paths = sorted(path for path in current.iterdir() if not path.name.startswith("."))
            folders = dict.fromkeys(path for path in paths if path.is_dir())
        except OSError:
            yield current
            continue
        for path in paths:
            # A broken link is to fail by name; a pipe would never end.
            if path.suffix.lower() in suffixes and (path.is_file() or not path.exists()):
                yield path
        pending += [path for path in reversed(folders) if not path.is_symlink()]
        links += [path for path in folders if path.is_symlink()]


def group_sources(sources: Sequence[Source], together: bool) -> list[list[Source]]:
    """Each file alone; or each folder as one set, and the loose files as another."""
    if not together:
        return [[source] for source in sources]
    groups: dict[Path | None, list[Source]] = {}
    for source in sources:
        groups.setdefault(source.folder, []).append(source)
    return list(groups.values())


def find_reference(source: Source, reference: Path, suffixes: Collection[str]) -> Path:
    """The file at the source's place under a reference folder, whatever its extension."""
    if not reference.is_dir():
        return reference
    names = [source.mirrored, source.inner]
    names += [name.with_suffix("") for name in names]  # photo.png.ipca stands for photo.png
    for name in names:
        if (reference / name).is_file():
            return reference / name
    for name in names[:2]:
        others = [reference / name.with_suffix(suffix) for suffix in suffixes]
        found = [path for path in others if path.is_file()]
        if len(found) == 1:
            return found[0]
    raise InputError(
        f"there is no reference {reference / source.inner}; give each clean image its input's name"
    )
