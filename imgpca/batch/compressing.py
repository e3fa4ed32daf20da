"""What `compress` does with a file, or with a set of files."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from imgpca.api.compression import CompressReport, report_compression
from imgpca.batch.destination import Destination
from imgpca.batch.inputs import InputFile, group_name
from imgpca.batch.names import is_contained
from imgpca.batch.outcomes import (
    PCA_FIELDS,
    QUALITY_FIELDS,
    Extras,
    Outcome,
    add_previews,
    draw_figure,
    largest,
    preview_of,
    quality_by_file,
    worst,
)
from imgpca.batch.records import PREVIEW, Record, fields_of, skipped
from imgpca.batch.sets import LoadedSet, load_sections
from imgpca.batch.tasks import Task
from imgpca.codec.metadata import Member
from imgpca.codec.sections import join_sections
from imgpca.errors import InputError, OptionError
from imgpca.image.picture import Metadata
from imgpca.image.stack import Stack
from imgpca.io.capabilities import omission_notes
from imgpca.io.long_tiff import LongTiff, open_long_tiff
from imgpca.io.section import Section
from imgpca.io.stripping import stripped, stripped_metadata
from imgpca.io.suffixes import PACKED_SUFFIX
from imgpca.options import CompressOptions
from imgpca.runtime.atomic import atomic_file

GREW = "the .ipca file is larger than its source, which was small or compressed already"


@dataclass(frozen=True)
class CompressJob:
    options: CompressOptions
    strip_metadata: bool

    def claim(self, destination: Destination, extras: Extras, group: Sequence[InputFile]) -> Task:
        output = destination.claim(Path(f"{group_name(group)}{PACKED_SUFFIX}"))
        if not destination.wants(output):
            return Task(group, verdict=[skipped(output)] * len(group))
        return extras.added_to(Task(group, [output], [True]), destination)

    def __call__(self, task: Task) -> list[Record]:
        if len(task.group) == 1 and self.options.works_in_pieces:
            with open_long_tiff(task.group[0].path, self.options) as long:
                if long is not None:
                    return [self._in_runs(task, long)]
        return self._whole(task)

    def _in_runs(self, task: Task, long: LongTiff) -> Record:
        from imgpca.api.long_compression import LongCompression

        frames = long.reel.shape[0]
        metadata = stripped_metadata(long.metadata) if self.strip_metadata else long.metadata
        work = LongCompression(long.reel, [Member("", frames, metadata)], self.options)
        with atomic_file(task.outputs[0]) as file:
            report = work.write(file)
            size = file.tell()
        outcome = Outcome(*work.first, report)
        record = self._fields(task, [outcome], size, report.ratio, report.bits_per_pixel)
        record["figure"] = draw_figure(task, outcome, metadata, size)
        if any(task.preview_sides):
            record[PREVIEW] = preview_of(*work.first, metadata, task.preview_sides[0], frames)
        return record | {"notes": _notes([metadata], record)}

    def _fields(
        self,
        task: Task,
        outcomes: Sequence[Outcome[CompressReport]],
        size: int,
        ratio: float,
        bits_per_pixel: float,
    ) -> Record:
        main = largest(outcomes)
        fields = {"output": str(task.outputs[0]), **fields_of(main.report, *PCA_FIELDS)}
        fields |= {"ratio": ratio, "bits_per_pixel": bits_per_pixel}
        fields |= worst([fields_of(one.report, *QUALITY_FIELDS) for one in outcomes])
        fields |= {"max_error": max(one.report.max_error for one in outcomes), "bytes": size}
        if (model := self.options.model) is not None:
            fields |= {"model": model.id, "model_bytes": model.nbytes}
        fields["source_ratio"] = sum(source.path.stat().st_size for source in task.group) / size
        return fields | {"sections": len(outcomes)}

    def _whole(self, task: Task) -> list[Record]:
        group, (output,) = task.group, task.outputs
        names = _member_names(group)
        sets = load_sections([source.path for source in group], self.options)
        outcomes = self._compress([self._with_members(loaded, names) for loaded in sets])
        data = join_sections([outcome.report.data for outcome in outcomes])
        with atomic_file(output) as file:
            file.write(data)

        main = largest(outcomes)
        pixels = sum(one.stack.pixels[..., 0].size for one in sets)
        ratio = sum(one.stack.nbytes for one in sets) / len(data)
        shared = self._fields(task, outcomes, len(data), ratio, 8 * len(data) / pixels)
        shared["figure"] = draw_figure(task, main, sets[0].metadata[0], len(data))
        own = quality_by_file(main.before, main.after, sets[0], main.report.peak, "max_error")
        add_previews(own, task, sets[0], main)
        return [
            {**shared, **quality, "notes": _notes(abouts, shared)}
            for quality, *abouts in zip(own, *(one.metadata for one in sets), strict=True)
        ]

    def _with_members(self, loaded: LoadedSet, names: list[str]) -> tuple[Stack, list[Member]]:
        stack, metadata = loaded.stack, loaded.metadata
        if self.strip_metadata and len(names) == 1:
            stack, metadata[0] = stripped(Section(stack, metadata[0]))
        elif self.strip_metadata:  # turned upright, the images of a set could differ in size
            metadata = list(map(stripped_metadata, metadata))
        return stack, list(map(Member, names, loaded.frame_counts, metadata))

    def _compress(self, parts: list[tuple[Stack, list[Member]]]) -> list[Outcome[CompressReport]]:
        """Sections share a size target. Small ones go first, as they may exceed their share."""
        options, raw = self.options, sum(stack.nbytes for stack, _ in parts)
        room = int(raw / options.ratio) if options.ratio else options.max_bytes
        if len(parts) == 1 or room is None:
            return [
                Outcome(stack, *report_compression(stack, options, members))
                for stack, members in parts
            ]
        unbounded, outcomes = replace(options, ratio=None, max_bytes=None), {}
        for index, (stack, members) in sorted(enumerate(parts), key=lambda one: one[1][0].nbytes):
            share = replace(unbounded, max_bytes=max(1, room * stack.nbytes // raw))
            try:
                decoded, report = report_compression(stack, share, members)
            except OptionError:
                if stack.nbytes == raw:
                    raise
                decoded, report = report_compression(stack, unbounded, members)
            outcomes[index] = Outcome(stack, decoded, report)
            room, raw = room - len(report.data), raw - stack.nbytes
        return [outcomes[index] for index in range(len(parts))]


def _notes(abouts: Sequence[Metadata], fields: Record) -> list[str]:
    notes = dict.fromkeys(note for about in abouts for note in omission_notes(about))
    return [*notes, *[GREW] * (fields["source_ratio"] < 1)]


def _member_names(group: Sequence[InputFile]) -> list[str]:
    """Only names that `decompress` will take go into an archive."""
    if len(group) == 1:
        return [""]
    names = [source.mirrored.as_posix() for source in group]
    for name, count in Counter(names).items():
        if count > 1:
            raise InputError(f"two files of the set are named {name}; rename one of them")
        if not is_contained(name):
            raise InputError(f"on Windows the name {name} would be another path; rename the file")
    return names
