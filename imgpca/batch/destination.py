"""Where a run's outputs go, and which of them may be written."""

from collections.abc import Collection, Iterable
from pathlib import Path

from imgpca.errors import InputError, OptionError


class Destination:
    """OUT is a folder, or a file when there is one input and OUT has one of `file_suffixes`."""

    def __init__(self, out: Path, file_suffixes: Collection[str], overwrite: bool) -> None:
        self.out, self.overwrite = out, overwrite
        self.is_file = out.suffix.lower() in file_suffixes and not out.is_dir()
        if out.is_file() and not self.is_file:
            raise OptionError(f"{out} is a file of another kind; give a folder as the output")
        stem = out.with_suffix("") if self.is_file else out
        if stem.name in ("", ".."):
            stem = stem.resolve()
        self.figures = Path(f"{stem}-figures")
        self._inputs: set[Path] = set()
        self._claimed: set[Path] = set()

    def expect(self, count: int) -> None:
        if self.is_file and count > 1:
            raise OptionError(f"{self.out} names one file, but there are {count}; give a folder")

    def protect(self, inputs: Iterable[Path]) -> None:
        self._inputs.update(path.resolve() for path in inputs)

    def claim(self, name: Path) -> Path:
        """The path for an output, which no input and no other output has."""
        path = self.out if self.is_file else self.out / name
        resolved = path.resolve()
        if resolved in self._inputs:
            raise InputError(f"the output {path} would replace an input; choose another with -o")
        if resolved in self._claimed:
            raise InputError(f"another input also gives {path}; rename one of them")
        self._claimed.add(resolved)
        return path

    def wants(self, path: Path) -> bool:
        return self.overwrite or not path.exists()
