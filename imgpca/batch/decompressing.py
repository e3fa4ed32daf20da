"""What `decompress` does with a file."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from imgpca.batch.destination import Destination
from imgpca.batch.inputs import (
    InputFile,
    converted_name,
    find_namesakes,
    unpacked_name,
)
from imgpca.batch.records import Record
from imgpca.batch.tasks import Task
from imgpca.codec.container import damaged
from imgpca.codec.decoder import Packed, open_packed
from imgpca.image.source import Source
from imgpca.io.capabilities import obstacle, require_fit
from imgpca.io.registry import (
    CONVERTED_SUFFIX,
    PNG,
    format_named,
    format_of_suffix,
    image_formats,
    suffix_of,
)
from imgpca.io.saving import save
from imgpca.job_options import JobOptions
from imgpca.locations import is_contained
from imgpca.options import SaveOptions
from imgpca.pipeline.run import stored


@dataclass(frozen=True)
class DecompressJob:
    options: JobOptions
    saving: SaveOptions
    suffix: str | None

    def claim(self, destination: Destination, group: Sequence[InputFile]) -> Task:
        (file,) = group
        packed = open_packed(file.path)
        destination.expect(len(packed[0].members))
        sources = [section.to_source(self.options.max_pixels) for section in packed]
        blanks = _by_file(packed, [Source.blank(one.spec, one.metadata) for one in sources])
        named = zip(_stored_names(file, packed[0], destination), blanks, strict=True)
        names = [self._output_name(*name, own) for name, own in named]
        folder = destination.out / file.mirrored.parent if len(names) > 1 else None
        return destination.task(group, names, shown_output=folder)

    def __call__(self, task: Task) -> list[Record]:
        packed = open_packed(task.group[0].path, self.options.model)
        sources = [section.to_source(self.options.max_pixels) for section in packed]
        formats = [format_of_suffix(suffix_of(output)) for output in task.outputs]
        if len(formats) == 1:
            require_fit(sources, formats[0])  # before the work, not after it
        scratch, notes = task.outputs[0].parent, []
        decoded = [
            stored(one, own.batches, scratch) for one, own in zip(sources, packed, strict=True)
        ]
        files = zip(_by_file(packed, decoded), task.outputs, formats, task.wanted, strict=True)
        for sections, output, format, write in files:
            notes += save(output, sections, format, self.saving) if write else []
        record = {"output": str(task.shown_output or task.outputs[0]), "mode": packed[0].mode}
        counts = {"files": sum(task.wanted), "sections": len(packed)}
        return [record | counts | {"notes": list(dict.fromkeys(notes))}]

    def _output_name(self, name: Path, has_namesake: bool, sections: Sequence[Source]) -> Path:
        """The source's own name, unless its format would add a second loss."""
        if self.suffix:
            return converted_name(name, self.suffix, has_namesake)
        spec, metadata = sections[0].spec, sections[0].metadata
        named = image_formats(to_write=True).get(suffix_of(name))
        is_exact = named and named.name == metadata.format and not metadata.lossy
        if named and is_exact and not obstacle(sections, named):
            return name
        if (own := format_named(metadata.format)) and not own.writable:
            return Path(f"{name}{CONVERTED_SUFFIX}")
        if own and metadata.header and not obstacle(sections, own):
            return Path(f"{name}{own.suffix}")
        has_gaps = spec.nodata is not None or spec.masked
        needs_tiff = metadata.tiff_layout or has_gaps or obstacle(sections, PNG)
        return Path(f"{name}{'.tif' if needs_tiff else '.png'}")


def _stored_names(
    file: InputFile, packed: Packed, destination: Destination
) -> list[tuple[Path, bool]]:
    """The name of each file that went in, and whether it has a namesake."""
    given = [member.name for member in packed.members]
    if given == [""]:
        return [(unpacked_name(file.mirrored), file.has_namesake)]
    for name in given:
        if not is_contained(name):
            raise damaged(f"the stored name {name!r} leads out of the output folder")
    names = [file.mirrored.parent / name for name in given]
    for path in names:
        destination.require_inside(path)
    return list(zip(names, find_namesakes(names), strict=True))


def _by_file(packed: Sequence[Packed], sources: Sequence[Source]) -> Iterator[Sequence[Source]]:
    """The sections of each file: an archive has many files, and any other .ipca has one."""
    if all(len(section.members) == 1 for section in packed):
        yield sources
        return
    if len(packed) > 1:
        raise damaged("an archive has several sections")
    (source,), members, start = sources, packed[0].members, 0
    spec = source.spec
    counts = {member.frames * spec.shape[0] for member in members}
    is_stacked = spec.axes[0] == "N" and counts == {spec.nyxc[0]}
    for member in members:
        own = spec.with_frames(member.frames if member.frames > 1 else None)
        own = replace(spec, axes=spec.axes[1:], shape=spec.shape[1:]) if is_stacked else own
        yield [source.frames(start, own, member.metadata)]
        start += member.frames
