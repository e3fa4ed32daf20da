"""What each command does with a file, or with a set of files."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

from imgpca.api.comparison import compare_stacks
from imgpca.api.compression import CompressReport, info, report_compression
from imgpca.api.denoising import DenoiseReport, report_denoising
from imgpca.batch.destination import Destination
from imgpca.batch.names import converted_name, is_contained
from imgpca.batch.records import PREVIEW, Record, fields_of, skipped
from imgpca.batch.reports.previews import Previews, make_preview
from imgpca.batch.sets import LoadedSet, load_sections, split
from imgpca.batch.sources import Source, find_reference, group_name
from imgpca.codec.members import Member
from imgpca.codec.sections import join_sections, split_sections
from imgpca.errors import InputError, OptionError
from imgpca.files.atomic import atomic_file
from imgpca.files.capacity import omission_notes, require_fit
from imgpca.files.exif import orientation_of, turned
from imgpca.files.formats import PACKED_FORMAT, format_of_content, format_of_name, save
from imgpca.files.section import Section
from imgpca.files.stripping import stripped, stripped_metadata
from imgpca.files.suffixes import IMAGE_FORMATS, PACKED_SUFFIX
from imgpca.options import CompressOptions, DenoiseOptions, ImageOptions
from imgpca.vectorize.stack import Stack

PCA_FIELDS = ("mode", "k", "n_components", "variance_kept", "value_ratio")
QUALITY_FIELDS = ("psnr", "ssim", "rmse", "peak")
GREW = "the .ipca file is larger than its source, which was small or compressed already"

Report = TypeVar("Report", DenoiseReport, CompressReport)


class Outcome(NamedTuple, Generic[Report]):
    """What became of one section."""

    before: Stack
    after: Stack
    report: Report


@dataclass(frozen=True)
class DenoiseJob:
    options: DenoiseOptions
    destination: Destination
    figure: bool
    previews: Previews | None
    strip_metadata: bool
    suffix: str | None
    reference: Path | None

    def __call__(self, group: Sequence[Source]) -> list[Record]:
        outputs = [self.destination.claim(self._name(source)) for source in group]
        wanted = [self.destination.wants(output) for output in outputs]
        if not any(wanted):
            return [skipped(output) for output in outputs]
        sets = load_sections([source.path for source in group], self.options)
        formats = list(map(self._format, group, outputs))
        for sections, file_format in zip(
            _by_file(sets, [one.stack for one in sets]), formats, strict=True
        ):
            require_fit(sections, file_format)  # before the work, not after it
        cleans = self._references(group, sets)
        outcomes = [
            Outcome(*report_denoising(loaded.stack, clean, self.options))
            for loaded, clean in zip(sets, cleans, strict=True)
        ]
        notes = [
            save(output, [stripped(one) if self.strip_metadata else one for one in sections], name)
            if write
            else []
            for sections, output, name, write in zip(
                _by_file(sets, [one.after for one in outcomes]),
                outputs,
                formats,
                wanted,
                strict=True,
            )
        ]

        main = _largest(outcomes)
        report = main.report
        shared = fields_of(report, *PCA_FIELDS, "sigma", "removed_rms", "input_psnr")
        shared |= _worst([fields_of(one.report, *QUALITY_FIELDS) for one in outcomes])
        shared |= {"noise": report.noise.kind, "noise_gains": report.noise.gains}
        shared |= {"sections": len(sets), "figure": _figure(self, group, main)}
        clean = cleans[0] if self.options.add_noise is None else sets[0].stack
        own = _quality_by_file(clean, main.after, sets[0], report.peak)
        _add_previews(own, self, group, sets[0], main)
        return [
            {"output": str(output), **shared, **quality, "notes": said}
            if write
            else skipped(output)
            for output, quality, said, write in zip(outputs, own, notes, wanted, strict=True)
        ]

    def _name(self, source: Source) -> Path:
        if self.suffix is None:
            return source.mirrored
        return converted_name(source.mirrored, self.suffix, source.has_namesake)

    def _format(self, source: Source, output: Path) -> str:
        """Unless another was asked for, the input's: by its content, whatever it is named."""
        if self.suffix or self.destination.is_file:
            return format_of_name(output)
        if (file_format := format_of_content(source.path)) == PACKED_FORMAT:
            raise InputError("an .ipca file has no image format to keep; give one with --format")
        return file_format

    def _references(self, group: Sequence[Source], sets: Sequence[LoadedSet]) -> list[Stack | None]:
        if self.reference is None:
            return [None] * len(sets)
        paths = [find_reference(source, self.reference, IMAGE_FORMATS) for source in group]
        return [one.stack for one in load_sections(paths, self.options, True, like=sets)]


@dataclass(frozen=True)
class CompressJob:
    options: CompressOptions
    destination: Destination
    figure: bool
    previews: Previews | None
    strip_metadata: bool

    def __call__(self, group: Sequence[Source]) -> list[Record]:
        output = self.destination.claim(Path(f"{group_name(group)}{PACKED_SUFFIX}"))
        if not self.destination.wants(output):
            return [skipped(output)] * len(group)
        names = _member_names(group)
        sets = load_sections([source.path for source in group], self.options)
        outcomes = self._compress([self._with_members(loaded, names) for loaded in sets])
        data = join_sections([outcome.report.data for outcome in outcomes])
        with atomic_file(output) as file:
            file.write(data)

        main = _largest(outcomes)
        pixels = sum(one.stack.pixels[..., 0].size for one in sets)
        shared = fields_of(main.report, *PCA_FIELDS)
        shared["ratio"] = sum(one.stack.nbytes for one in sets) / len(data)
        shared["bits_per_pixel"] = 8 * len(data) / pixels
        shared |= _worst([fields_of(one.report, *QUALITY_FIELDS) for one in outcomes])
        shared["bytes"] = len(data)
        if (model := self.options.model) is not None:
            shared |= {"model": model.id, "model_bytes": model.nbytes}
        shared["source_ratio"] = sum(s.path.stat().st_size for s in group) / len(data)
        shared |= {"sections": len(sets), "figure": _figure(self, group, main)}
        own = _quality_by_file(main.before, main.after, sets[0], main.report.peak)
        _add_previews(own, self, group, sets[0], main)
        records = []
        for quality, *abouts in zip(own, *(one.metadata for one in sets), strict=True):
            notes = list(dict.fromkeys(note for one in abouts for note in omission_notes(one)))
            notes += [GREW] * (shared["source_ratio"] < 1)
            records.append({"output": str(output), **shared, **quality, "notes": notes})
        return records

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


@dataclass(frozen=True)
class CompareJob:
    options: ImageOptions
    reference: Path

    def __call__(self, group: Sequence[Source]) -> list[Record]:
        (source,) = group
        path = find_reference(source, self.reference, IMAGE_FORMATS)
        images = load_sections([source.path], self.options)
        cleans = load_sections([path], self.options, name_errors=True, like=images)
        results = [
            asdict(compare_stacks(clean.stack, image.stack, self.options.peak))
            for clean, image in zip(cleans, images, strict=True)
        ]
        largest_error = max(result["max_error"] for result in results)
        record = {"reference": str(path), **_worst(results), "max_error": largest_error}
        return [record | {"sections": len(images)}]


def info_job(group: Sequence[Source]) -> list[Record]:
    """A file of several sections is described by its largest, with the size of the whole."""
    (source,) = group
    data = source.path.read_bytes()
    sections = [info(section) for section in split_sections(data)]
    raw_bytes = [round(section.ratio * section.bytes) for section in sections]
    largest = sections[raw_bytes.index(max(raw_bytes))]
    whole = replace(largest, bytes=len(data), ratio=sum(raw_bytes) / len(data))
    return [asdict(whole) | {"sections": len(sections)}]


def _member_names(group: Sequence[Source]) -> list[str]:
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


def _by_file(sets: Sequence[LoadedSet], results: Sequence[Stack]) -> list[tuple[Section, ...]]:
    files = (loaded.as_files(result) for loaded, result in zip(sets, results, strict=True))
    return list(zip(*files, strict=True))


def _largest(outcomes: Sequence[Outcome[Report]]) -> Outcome[Report]:
    return max(outcomes, key=lambda outcome: outcome.before.pixels.size)


def _worst(qualities: Sequence[Record]) -> Record:
    """The quality of a file is that of its worst section."""
    return min(qualities, key=lambda quality: quality["psnr"] or 0)


def _quality_by_file(
    reference: Stack | None, result: Stack, loaded: LoadedSet, peak: float
) -> list[Record]:
    """In a set each file has its own error; alone, the report has it already."""
    counts = loaded.frame_counts
    if reference is None or len(counts) == 1:
        return [{} for _ in counts]
    pairs = zip(split(reference, counts), split(result, counts), strict=True)
    return [fields_of(compare_stacks(*pair, peak), *QUALITY_FIELDS) for pair in pairs]


def _add_previews(
    records: Sequence[Record],
    job: DenoiseJob | CompressJob,
    group: Sequence[Source],
    loaded: LoadedSet,
    outcome: Outcome[Report],
) -> None:
    if job.previews is None:
        return
    sides = (split(stack, loaded.frame_counts) for stack in (outcome.before, outcome.after))
    for record, source, about, *pair in zip(records, group, loaded.metadata, *sides, strict=True):
        if source.path in job.previews.paths:
            before, after = (turned(stack, orientation_of(about)) for stack in pair)
            record[PREVIEW] = make_preview(before, after, job.previews.side)


def _figure(
    job: DenoiseJob | CompressJob, group: Sequence[Source], outcome: Outcome[Report]
) -> str | None:
    if not job.figure:
        return None
    from imgpca.batch.figures import save_figure

    name = group_name(group)
    path = job.destination.claim_path(job.destination.figures / f"{name}.png")
    save_figure(path, name, *outcome)
    return str(path)
