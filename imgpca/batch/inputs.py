"""The files that a command is to work on, and the names of their outputs."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from itertools import compress
from pathlib import Path
from typing import NamedTuple

from imgpca.batch.records import describe_passed_over
from imgpca.errors import InputError, OptionError
from imgpca.io.registry import (
    CAMERA_RAW,
    CONVERTED_SUFFIX,
    DNG,
    PACKED,
    image_formats,
    is_folder_of_files,
    natural_order,
    series_in,
    suffix_of,
    walk,
    without_suffix,
)


class InputFile(NamedTuple):
    path: Path
    inner: Path  # below the folder that was given; a file's own name
    mirrored: Path  # below OUT
    folder: Path | None
    has_namesake: bool = False  # another file differs only in its extension
    given: Path | None = None  # where `path` has been made absolute for a worker
    has_raw_namesake: bool = False  # and that file is a raw file too

    def under(self, root: Path) -> "InputFile":
        folder = self.folder and root / self.folder
        return self._replace(path=root / self.path, given=self.path, folder=folder)


def find_inputs(
    inputs: Sequence[Path],
    suffixes: Collection[str],
    outputs: Sequence[Path] = (),
    passed_over: Counter[str] | None = None,
) -> list[InputFile]:
    """The given files, and those with `suffixes` in the given folders, bar hidden and outputs.

    `passed_over` counts the others by their extensions.
    """
    others: Counter[str] = Counter() if passed_over is None else passed_over
    excluded = {path.resolve() for path in outputs}
    files = []
    for given in _in_natural_order(inputs):
        if not given.exists():
            hint = ", or put -o before an output" if outputs and given != inputs[0] else ""
            raise OptionError(f"{given} does not exist; check the path{hint}")
        if not is_folder_of_files(given):
            files.append(InputFile(given, Path(given.name), Path(given.name), None))
            continue
        prefix = Path(given.resolve().name if len(inputs) > 1 else "")
        for path in walk(
            given, suffixes, excluded, lambda other: others.update([suffix_of(other)])
        ):
            inner = path.relative_to(given)
            mirrored = prefix / inner
            if path == given:  # a DICOM series, which goes by the name of its folder
                inner = mirrored = Path(given.resolve().name)
            files.append(InputFile(path, inner, mirrored, given))
    if not files:
        found = f" ({describe_passed_over(others)})" if others else ""
        raise OptionError(
            f"nothing to do in {', '.join(map(str, inputs))}{found}; give a folder with "
            f"files that end in {', '.join(suffixes)}"
        )
    once = list({(file.path.absolute(), file.mirrored): file for file in files}.values())
    namesakes = find_namesakes([file.mirrored for file in once])
    raw_suffixes = f"{DNG.suffixes} {CAMERA_RAW.suffixes}".split()
    raws = [file.mirrored for file in once if suffix_of(file.path) in raw_suffixes]
    twins = set(compress(raws, find_namesakes(raws)))
    return [
        file._replace(has_namesake=found, has_raw_namesake=file.mirrored in twins)
        for file, found in zip(once, namesakes, strict=True)
    ]


def _in_natural_order(inputs: Sequence[Path]) -> Sequence[Path]:
    """A shell expands t*.tif to t1, t10, t2. Any order but the alphabet's is the user's own."""
    names = list(map(str, inputs))
    # Most locales sort without regard to case and punctuation.
    letters = ["".join(filter(str.isalnum, name)).casefold() for name in names]
    is_alphabetical = names == sorted(names) or letters == sorted(letters)
    are_numbered = len({re.sub(r"[0-9]+", "0", name) for name in names}) < len(names)
    return sorted(inputs, key=natural_order) if is_alphabetical and are_numbered else inputs


def group_inputs(files: Sequence[InputFile], together: bool) -> list[list[InputFile]]:
    """Each file alone; or each folder as one set, and the loose files as another."""
    if not together:
        return [[file] for file in files]
    groups: dict[Path | None, list[InputFile]] = {}
    for file in files:
        groups.setdefault(file.folder, []).append(file)
    return list(groups.values())


def group_name(group: Sequence[InputFile]) -> Path:
    if len(group) == 1:
        return group[0].mirrored
    return Path((group[0].folder or group[0].path.parent).resolve().name or "set")


def given_path(group: Sequence[InputFile]) -> Path:
    """A set of files goes by its first folder, as it was given."""
    first = group[0]
    return first.path if len(group) == 1 else first.folder or first.path.parent


def find_reference(file: InputFile, reference: Path) -> Path:
    """The file at the file's place under a reference folder, whatever its extension."""
    if not is_folder_of_files(reference):
        return reference
    names = [file.mirrored, file.inner]
    names += [name.with_suffix("") for name in names]  # photo.png.ipca stands for photo.png
    for name in names:
        if (reference / name).exists() and not is_folder_of_files(reference / name):
            return reference / name
    for name in names[:2]:
        others = [reference / f"{without_suffix(name)}{suffix}" for suffix in image_formats()]
        found = [path for path in others if path.is_file()]
        if len(found) == 1:
            return found[0]
    stems = [reference / str(name).removesuffix(CONVERTED_SUFFIX) for name in names]
    for folder in (*stems, reference):
        if folder.is_dir() and series_in(folder):
            return folder
    raise InputError(
        f"there is no reference {reference / file.inner}; give each clean image its input's name"
    )


def unpacked_name(name: Path) -> Path:
    return name.with_suffix("") if name.suffix.lower() == PACKED.suffixes else name


def _stem(name: Path, suffixes: Collection[str]) -> Path:
    return without_suffix(name) if suffix_of(name) in suffixes else name


def find_namesakes(names: Sequence[Path]) -> list[bool]:
    """For each name, whether another differs from it only in the extension."""
    suffixes = image_formats()
    stems = {name: str(_stem(unpacked_name(name), suffixes)).casefold() for name in names}
    counts = Counter(stems.values())
    return [counts[stems[name]] > 1 for name in names]


def converted_name(name: Path, suffix: str, has_namesake: bool) -> Path:
    """a.png becomes a.tif, but a.png.tif where there is an a.bmp too."""
    if has_namesake and not name.name.endswith(suffix):
        return Path(f"{name}{suffix}")
    return Path(f"{_stem(name, image_formats())}{suffix}")
