"""Tell from their headers whether files are small enough to work on several at once."""

from collections.abc import Iterable
from pathlib import Path

from imgpca.io.formats import PACKED_FORMAT, format_of_content
from imgpca.io.heif import heif_library
from imgpca.io.photo_reader import opener_of
from imgpca.limits import count_pixels

SMALL_PIXELS = 2**20  # about one tile, so each thread holds what it would of a large image
SMALL_BYTES = 8 * SMALL_PIXELS


def is_small(paths: Iterable[Path]) -> bool:
    """Whether they are small together. A file that does not tell its size is not."""
    pixels = 0
    for path in paths:
        try:
            if (
                path.stat().st_size > SMALL_BYTES
                or (pixels := pixels + _pixels(path)) > SMALL_PIXELS
            ):
                return False
        except Exception:  # reading it will say what is wrong
            return False
    return True


def _pixels(path: Path) -> int:
    file_format = format_of_content(path)
    if file_format == "TIFF":
        from imgpca.io.tiff.reader import open_tiff

        with open_tiff(path, SMALL_PIXELS) as sections:
            return sum(count_pixels(section.shape) for section in sections)
    if file_format == PACKED_FORMAT:
        from imgpca.io.packed import open_packed

        return sum(count_pixels(one.header.shape) for one in open_packed(path, SMALL_PIXELS))
    if file_format == "HEIF":
        return sum(image.size[0] * image.size[1] for image in heif_library().open_heif(path))
    if file_format in ("NPY", "PPM"):  # which are not compressed
        return path.stat().st_size
    with path.open("rb") as file:
        image = opener_of(file_format)(file)
        return count_pixels((getattr(image, "n_frames", 1), *image.size, 1))
