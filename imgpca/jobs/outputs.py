"""Where a job puts an image: a path or a buffer, with its format."""

import io
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from imgpca.image.source import Source
from imgpca.io.registry import FITS, JPEG_XL, PACKED, TIFF, ZARR, Format
from imgpca.io.saving import require_savable, save
from imgpca.locations import Location, is_path
from imgpca.notes import Note
from imgpca.options import AS_IT_IS, SaveOptions

# What `compress` writes, by extension. A FITS file of compressed tiles ends in .fits.fz.
COMPRESSED_FORMATS = {
    PACKED.suffix: PACKED,
    ZARR.suffix: ZARR,
    **dict.fromkeys(TIFF.suffixes.split(), TIFF),
    ".fz": FITS,
    JPEG_XL.suffix: JPEG_XL,
}


class Saved(NamedTuple):
    """Where a file can be read again, and a note on each thing that it could not hold."""

    location: Location
    notes: Sequence[Note]


class Output(NamedTuple):
    """`replaceable` names the files beside the `target` that are known not to be the user's own."""

    target: Any
    format: Format
    saving: SaveOptions = AS_IT_IS
    replaceable: Collection[str] = ()

    def require_savable(self, sections: Sequence[Source]) -> None:
        """Refuse before the work what could not be written after it."""
        require_savable(self.target, sections, self.format, self.saving, self.replaceable)

    def save(self, sections: Sequence[Source], original: Location | None = None) -> Saved:
        """`original` is a file that holds just these sections, and so may be copied."""
        settings = self.format, self.saving, self.replaceable, original
        if is_path(self.target):
            return Saved(Path(self.target), save(self.target, sections, *settings))
        draft = io.BytesIO()
        notes = save(draft, sections, *settings)
        self.target.write(draft.getbuffer())
        return Saved(draft.getvalue(), notes)


def by_file(sections: Sequence[Source], count: int) -> list[list[Source]]:
    """The sections of each of `count` files: one file takes them all, and several a member each."""
    if count == 1:
        return [list(sections)]
    return [
        [part.with_members([member])]
        for whole in sections
        for part, member in zip(whole.split(whole.members), whole.members, strict=True)
    ]


def largest(sources: Sequence[Source]) -> int:
    """The number of the section whose figures stand for the file."""
    sizes = [source.spec.nbytes // source.spec.dtype.itemsize for source in sources]
    return sizes.index(max(sizes))
