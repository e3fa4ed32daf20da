"""The file formats, and the files in a folder that have one. Nothing heavy is imported."""

import os
import re
from collections import deque
from collections.abc import Collection, Iterator
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from imgpca.errors import InputError, OptionError
from imgpca.locations import Location, reading


class Format(NamedTuple):
    """`signature` matches a file's first 64 bytes or, for a `folder`, the name of a file in it."""

    name: str
    module: str  # relative to io.formats, unless it has a dot
    suffixes: str
    signature: bytes
    writable: bool = True
    folder: bool = False

    def load(self) -> Any:
        package = "" if "." in self.module else "imgpca.io.formats."
        return import_module(package + self.module)


PACKED = Format("IPCA", "ipca", ".ipca", rb"\x89PCA")
TIFF = Format("TIFF", "tiff", ".tif .tiff .btf", rb"II[*+]\0|MM\0[*+]")
PNG = Format("PNG", "png", ".png .apng", rb"\x89PNG\r\n\x1a\n")
FORMATS = [
    PNG,
    Format("JPEG", "jpeg", ".jpg .jpeg .jpe .jfif .mpo", rb"\xff\xd8\xff"),
    TIFF,
    Format("WEBP", "webp", ".webp", rb"RIFF....WEBP"),
    Format("AVIF", "avif", ".avif", rb"....ftyp(avi[fs]|m[is]f1(....){1,8}avi[fs])"),
    Format("HEIF", "heif", ".heic .heif .hif", rb"....ftyp(he[iv][cxms]|m[is]f1)"),
    Format("BMP", "bmp", ".bmp", rb"BM.{12}.\0\0\0"),
    Format("GIF", "gif", ".gif", rb"GIF8[79]a"),
    Format("PPM", "netpbm", ".pbm .pgm .ppm .pnm", rb"P[1-6]\s"),
    Format("NPY", "npy", ".npy", rb"\x93NUMPY"),
    PACKED,
]


def image_formats(to_write: bool = False) -> dict[str, Format]:
    """By extension: every format but `.ipca`, or those of them that can be written."""
    chosen = (one for one in FORMATS if one is not PACKED and (one.writable or not to_write))
    return {suffix: one for one in chosen for suffix in one.suffixes.split()}


def format_of_content(location: Location) -> Format:
    if isinstance(location, Path) and location.is_dir():
        if found := folder_format(location):
            return found
        raise InputError(f"{location} is a folder, not an image; give the files in it")
    with reading(location) as file:
        start = file.read(64)
    for one in FORMATS:
        if not one.folder and re.match(one.signature, start, re.DOTALL):
            return one
    cause = "the file is no image of a known format" if start else "the file is empty"
    raise InputError(f"{cause}; replace it, or save it as PNG or TIFF")


def folder_format(folder: Path) -> Format | None:
    """The format of a folder that is one image; None for a folder of files."""
    for one in FORMATS:
        names = (os.fsencode(path.name) for path in folder.iterdir()) if one.folder else ()
        if any(re.fullmatch(one.signature, name) for name in names):
            return one
    return None


def is_folder_of_files(path: Path) -> bool:
    return path.is_dir() and not folder_format(path)


def format_of_suffix(suffix: str) -> Format:
    """The format to write for an extension, with or without its dot."""
    formats = image_formats(to_write=True) | {PACKED.suffixes: PACKED}
    if (found := formats.get("." + suffix.lower().lstrip("."))) is None:
        raise OptionError(
            f"the extension {suffix!r} names no format to write; use one of {', '.join(formats)}"
        )
    return found


def files_of(path: Path) -> list[Path]:
    """The file itself, or all the files of a format that is a folder."""
    return sorted(one for one in path.rglob("*") if one.is_file()) if path.is_dir() else [path]


def walk(
    folder: Path, suffixes: Collection[str], excluded: Collection[Path] = ()
) -> Iterator[Path]:
    """The files with `suffixes`, to any depth.

    Each folder is read once, by its own name if it has one here, and otherwise through a link.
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
            folders = dict.fromkeys(path for path in paths if is_folder_of_files(path))
        except OSError:
            yield current
            continue
        for path in paths:
            if path in folders or path.suffix.lower() not in suffixes:
                continue
            # A broken link is to fail by name; a pipe would never end.
            is_image_folder = path.is_dir() and path.resolve() not in outputs
            if path.is_file() or is_image_folder or not path.exists():
                yield path
        pending += [path for path in reversed(folders) if not path.is_symlink()]
        links += [path for path in folders if path.is_symlink()]
