"""The names of outputs, and of the files in an archive."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path, PurePosixPath, PureWindowsPath

from imgpca.io.suffixes import IMAGE_FORMATS, PACKED_SUFFIX


def unpacked_name(name: Path) -> Path:
    return name.with_suffix("") if name.suffix.lower() == PACKED_SUFFIX else name


def _stem(name: Path) -> Path:
    return name.with_suffix("") if name.suffix.lower() in IMAGE_FORMATS else name


def find_namesakes(names: Sequence[Path]) -> list[bool]:
    """For each name, whether another differs from it only in the extension."""
    stems = {name: str(_stem(unpacked_name(name))).casefold() for name in names}
    counts = Counter(stems.values())
    return [counts[stems[name]] > 1 for name in names]


def converted_name(name: Path, suffix: str, has_namesake: bool) -> Path:
    """a.png becomes a.tif, but a.png.tif where there is an a.bmp too."""
    if has_namesake and name.suffix != suffix:
        return Path(f"{name}{suffix}")
    return Path(f"{_stem(name)}{suffix}")


def is_contained(name: str) -> bool:
    """Whether a name in an archive stays inside the output folder on every system."""
    path = PureWindowsPath(name)  # takes both kinds of slash as separators
    climbs = any(not part.strip(". ") for part in path.parts)  # Windows trims dots and spaces
    return bool(PurePosixPath(name).name and not (path.anchor or climbs or "\0" in name))
