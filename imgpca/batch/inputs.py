"""Find the files that a command is to work on."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from imgpca.batch.names import find_namesakes
from imgpca.errors import InputError, OptionError
from imgpca.io.folders import walk


class InputFile(NamedTuple):
    path: Path
    inner: Path  # below the folder that was given; a file's own name
    mirrored: Path  # below OUT
    folder: Path | None
    has_namesake: bool = False  # another source differs only in its extension


def find_sources(
    inputs: Sequence[Path], suffixes: Collection[str], outputs: Sequence[Path] = ()
) -> list[InputFile]:
    """The given files, and those with `suffixes` in the given folders, bar hidden and outputs."""
    excluded = {path.resolve() for path in outputs}
    sources = []
    for given in inputs:
        if not given.exists():
            hint = ", or put -o before an output" * bool(outputs and given != inputs[0])
            raise OptionError(f"{given} does not exist; check the path{hint}")
        if not given.is_dir():
            sources.append(InputFile(given, Path(given.name), Path(given.name), None))
            continue
        prefix = Path(given.resolve().name if len(inputs) > 1 else "")
        for path in walk(given, suffixes, excluded):
            inner = path.relative_to(given)
            sources.append(InputFile(path, inner, prefix / inner, given))
    if not sources:
        raise OptionError(
            f"nothing to do in {', '.join(map(str, inputs))}; give a folder with files that end "
            f"in {', '.join(suffixes)}"
        )
    once = list({(one.path.absolute(), one.mirrored): one for one in sources}.values())
    namesakes = find_namesakes([source.mirrored for source in once])
    return [one._replace(has_namesake=found) for one, found in zip(once, namesakes, strict=True)]


def group_sources(sources: Sequence[InputFile], together: bool) -> list[list[InputFile]]:
    """Each file alone; or each folder as one set, and the loose files as another."""
    if not together:
        return [[source] for source in sources]
    groups: dict[Path | None, list[InputFile]] = {}
    for source in sources:
        groups.setdefault(source.folder, []).append(source)
    return list(groups.values())


def group_name(group: Sequence[InputFile]) -> Path:
    if len(group) == 1:
        return group[0].mirrored
    return Path((group[0].folder or group[0].path.parent).resolve().name or "set")


def find_reference(source: InputFile, reference: Path, suffixes: Collection[str]) -> Path:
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
