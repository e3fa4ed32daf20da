"""What `decompress` does with a file."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from imgpca.batch.destination import Destination
from imgpca.batch.inputs import InputFile
from imgpca.batch.names import converted_name, find_namesakes, is_contained, unpacked_name
from imgpca.batch.records import Record, skipped
from imgpca.batch.tasks import Task
from imgpca.codec.container import damaged
from imgpca.codec.decoder import Packed, decode_part
from imgpca.image.stack import Stack
from imgpca.io.capabilities import obstacle
from imgpca.io.formats import format_of_name, save
from imgpca.io.long_packed import open_outline, read_parts
from imgpca.io.long_tiff import save_runs
from imgpca.io.packed import blank_stack, members_of, open_packed
from imgpca.io.section import Section
from imgpca.io.stripping import stripped, stripped_metadata
from imgpca.io.suffixes import IMAGE_FORMATS
from imgpca.options import JobOptions
from imgpca.runtime.progress import portion


@dataclass(frozen=True)
class DecompressJob:
    options: JobOptions
    strip_metadata: bool
    suffix: str | None

    def claim(self, destination: Destination, group: Sequence[InputFile]) -> Task:
        (source,) = group
        packed = open_outline(source.path, self.options.max_pixels)
        destination.expect(len(packed[0].members))
        blanks = _files(packed, [blank_stack(section) for section in packed])
        outputs = [
            destination.claim(self._output_name(name, has_namesake, sections))
            for (name, has_namesake), sections in zip(
                self._names(source, packed[0], destination), blanks, strict=True
            )
        ]
        wanted = [destination.wants(output) for output in outputs]
        where = outputs[0] if len(outputs) == 1 else destination.out / source.mirrored.parent
        if not any(wanted):
            return Task(group, verdict=[skipped(where)])
        return Task(group, outputs, wanted, shown_output=where)

    def __call__(self, task: Task) -> list[Record]:
        packed = open_outline(task.group[0].path, self.options.max_pixels)
        first = packed[0]
        is_long_tiff = len(packed) == len(first.members) == 1 and len(first.parts) > 1
        if (
            is_long_tiff
            and first.members[0].metadata.tiff_layout
            and format_of_name(task.outputs[0]) == "TIFF"
        ):
            notes = self._in_runs(task, first)
        else:
            notes = self._whole(task)
        record = {"output": str(task.shown_output), "mode": first.header.mode}
        return [record | {"files": sum(task.wanted), "sections": len(packed), "notes": notes}]

    def _in_runs(self, task: Task, outline: Packed) -> list[str]:
        options, metadata = self.options, outline.members[0].metadata

        def runs() -> Iterator[Stack]:
            for part in read_parts(task.group[0].path):
                with portion(1 / len(outline.parts)):
                    run = decode_part(part, outline.header, options.model, options.workers)
                yield run

        metadata = stripped_metadata(metadata) if self.strip_metadata else metadata
        return save_runs(task.outputs[0], outline.header.shape[0], runs(), metadata)

    def _whole(self, task: Task) -> list[str]:
        packed = open_packed(task.group[0].path, self.options.max_pixels)
        files = _files(
            packed, [section.decode(self.options.workers, self.options.model) for section in packed]
        )
        notes = []
        for sections, output, write in zip(files, task.outputs, task.wanted, strict=True):
            if write:
                notes += save(output, list(map(self._finished, sections)), format_of_name(output))
        return list(dict.fromkeys(notes))

    def _finished(self, section: Section) -> Section:
        section = section._replace(stack=section.stack.clipped(section.metadata.max_value))
        return stripped(section) if self.strip_metadata else section

    def _names(
        self, source: InputFile, packed: Packed, destination: Destination
    ) -> list[tuple[Path, bool]]:
        """The name of each file that went in, and whether it has a namesake."""
        stored = [member.name for member in packed.members]
        if stored == [""]:
            return [(unpacked_name(source.mirrored), source.has_namesake)]
        for name in stored:
            if not is_contained(name):
                raise damaged(f"the stored name {name!r} leads out of the output folder")
        names = [source.mirrored.parent / name for name in stored]
        for path in names:
            destination.require_inside(path)
        return list(zip(names, find_namesakes(names), strict=True))

    def _output_name(self, name: Path, has_namesake: bool, sections: Sequence[Section]) -> Path:
        """The source's own name, unless its format would add a second loss."""
        if self.suffix:
            return converted_name(name, self.suffix, has_namesake)
        stack, metadata = sections[0]
        named = IMAGE_FORMATS.get(name.suffix.lower())
        if named and named == metadata.format and not (metadata.lossy or obstacle(sections, named)):
            return name
        needs_tiff = metadata.tiff_layout or stack.nodata is not None or obstacle(sections, "PNG")
        return Path(f"{name}{'.tif' if needs_tiff else '.png'}")


def _files(packed: Sequence[Packed], stacks: Sequence[Stack]) -> list[list[Section]]:
    """The sections of each file: an archive has many files, and any other .ipca has one."""
    parts = [list(members_of(*pair)) for pair in zip(packed, stacks, strict=True)]
    if len(parts) > 1 and any(len(members) > 1 for members in parts):
        raise damaged("an archive has several sections")
    return [list(sections) for sections in zip(*parts, strict=True)]
