"""Decode what is wanted of an `.ipca` file, and write its files. Also: say what one holds."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, Self

from imgpca.codec.format.decoder import Info, open_packed
from imgpca.codec.selection import Selection, select
from imgpca.errors import ImgpcaError, InputError
from imgpca.image.source import Member, Source, are_pages, members_by_file
from imgpca.io.tiff_pages import in_own_axes
from imgpca.jobs.outputs import Output, Saved, by_file
from imgpca.locations import Location, scratch_folder
from imgpca.notes import Note
from imgpca.options import DecompressOptions, InputOptions


class Unpacking(NamedTuple):
    """The selections from each section of a file. Nothing is decoded until it is asked for."""

    mode: str
    selections: list[Selection]
    notes: list[Note]

    @classmethod
    def of(
        cls,
        location: Location,
        options: DecompressOptions,
        to_files: bool,
        by_member: bool = False,
        error: type[ImgpcaError] = InputError,
    ) -> Self:
        """Values `to_files` are kept to those files' white. `error` is for a size over the limit.

        Where the files are written `by_member`, one of which nothing is left is not written.
        """
        sections = open_packed(location, options.input.model, to_files, options.rescue)
        return cls(sections[0].mode, *select(sections, options, error, skips_lost=by_member))

    @property
    def sources(self) -> list[Source]:
        return [selection.source for selection in self.selections]

    @property
    def members(self) -> Sequence[Member]:
        """One for each file that went in."""
        return [members[0] for members in members_by_file(self.sources)]

    def decoded(self, scratch: Path | None = None) -> list[Source]:
        return [selection.decoded(scratch) for selection in self.selections]

    def write(self, outputs: Sequence[Output | None]) -> list[Saved]:
        """There is one output for all, or one for each member; None is one that is not wanted."""
        wanted = [output for output in outputs if output]
        if len(outputs) == 1:
            wanted[0].require_savable(list(map(in_own_axes, self.sources)))
        scratch = scratch_folder(wanted[0].target)
        if len(outputs) < len(self.members) or are_pages(self.sources):
            return [wanted[0].save(list(map(in_own_axes, self.decoded(scratch))))]
        saved = []
        waiting = iter(outputs)
        for selection in self.selections:  # in turn, so that an archive is never held whole
            count = len(selection.source.members)
            for number, (file,) in enumerate(by_file([selection.decoded(scratch)], count)):
                output = next(waiting)
                if output:
                    saved.append(output.save([in_own_axes(file)], selection.original(number)))
            selection.source.release()
        return saved


def describe(location: Location, options: InputOptions, verify: bool) -> tuple[Info, int]:
    """A file by its largest section, with the ratio, names and parts of all; and their count."""
    sections = open_packed(location, options.model, clips=False, rescues=True)
    for section in sections:
        section.require_sound(options.max_pixels if verify else None)
    raw_bytes = sum(section.spec.nbytes for section in sections)
    info = max(sections, key=lambda section: section.spec.nbytes).info()
    names = tuple(name for section in sections for name in section.names if name)
    parts = sum(len(section.grid) for section in sections)
    return replace(info, ratio=raw_bytes / info.bytes, names=names, parts=parts), len(sections)
