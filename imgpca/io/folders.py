"""The files in a folder, to any depth."""

from collections import deque
from collections.abc import Collection, Iterator
from pathlib import Path


def walk(
    folder: Path, suffixes: Collection[str], excluded: Collection[Path] = ()
) -> Iterator[Path]:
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
