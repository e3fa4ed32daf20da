"""What each command does with a file, or with a set of files."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path, PurePosixPath, PureWindowsPath

from imgpca.api.comparison import compare_stacks
from imgpca.api.compression import CompressReport, info, report_compression
from imgpca.api.denoising import DenoiseReport, report_denoising
from imgpca.batch.destination import Destination
from imgpca.batch.records import Record, fields_of
from imgpca.batch.sets import LoadedSet, load_set, split
from imgpca.batch.sources import Source, find_reference
from imgpca.codec.container import damaged
from imgpca.codec.decoder import Packed
from imgpca.codec.members import Member
from imgpca.files.atomic import atomic_file
from imgpca.files.formats import write_stack
from imgpca.files.photos import fits_png
from imgpca.files.suffixes import IMAGE_FORMATS, PACKED_SUFFIX
from imgpca.options import CompressOptions, DenoiseOptions, ImageOptions
from imgpca.vectorize.stack import Stack

PCA_FIELDS = ("mode", "k", "n_components", "variance_kept", "value_ratio")
QUALITY_FIELDS = ("psnr", "ssim", "rmse", "peak")


@dataclass(frozen=True)
class DenoiseJob:
    options: DenoiseOptions
    destination: Destination
    figure: bool
    suffix: str | None
    reference: Path | None

    def __call__(self, group: Sequence[Source]) -> list[Record]:
        names = [s.mirrored.with_suffix(self.suffix or s.mirrored.suffix) for s in group]
        outputs = [self.destination.claim(name) for name in names]
        wanted = [self.destination.wants(output) for output in outputs]
        if not any(wanted):
            return [_skipped(output) for output in outputs]
        loaded = load_set([source.path for source in group], self.options)
        clean = None
        if self.reference is not None:
            paths = [find_reference(source, self.reference, IMAGE_FORMATS) for source in group]
            clean = load_set(paths, self.options, name_errors=True).stack
        noisy, result, report = report_denoising(loaded.stack, clean, self.options)
        parts = split(result, loaded.frame_counts)
        for part, metadata, output, write in zip(
            parts, loaded.metadata, outputs, wanted, strict=True
        ):
            if write:
                write_stack(output, part, metadata)

        shared = fields_of(
            report, *PCA_FIELDS, "sigma", "removed_rms", "input_psnr", *QUALITY_FIELDS
        )
        shared |= {"noise": report.noise.kind, "noise_gains": report.noise.gains}
        shared |= _figure(self, group, noisy, result, report)
        if self.options.add_noise is not None:
            clean = loaded.stack
        own = _quality_by_file(clean, result, loaded, report.peak)
        return [
            {"output": str(output), **shared, **quality} if written else _skipped(output)
            for output, quality, written in zip(outputs, own, wanted, strict=True)
        ]


@dataclass(frozen=True)
class CompressJob:
    options: CompressOptions
    destination: Destination
    figure: bool

    def __call__(self, group: Sequence[Source]) -> list[Record]:
        output = self.destination.claim(Path(f"{_group_name(group)}{PACKED_SUFFIX}"))
        if not self.destination.wants(output):
            return [_skipped(output)] * len(group)
        loaded = load_set([source.path for source in group], self.options)
        names = [source.mirrored.as_posix() if len(group) > 1 else "" for source in group]
        members = list(map(Member, names, loaded.frame_counts, loaded.metadata))
        decoded, report = report_compression(loaded.stack, self.options, members)
        with atomic_file(output) as file:
            file.write(report.data)

        shared = fields_of(report, *PCA_FIELDS, "ratio", "bits_per_pixel", *QUALITY_FIELDS)
        shared["bytes"] = len(report.data)
        shared["source_ratio"] = sum(s.path.stat().st_size for s in group) / len(report.data)
        shared |= _figure(self, group, loaded.stack, decoded, report)
        own = _quality_by_file(loaded.stack, decoded, loaded, report.peak)
        return [{"output": str(output), **shared, **quality} for quality in own]


@dataclass(frozen=True)
class DecompressJob:
    destination: Destination
    suffix: str | None
    workers: int | None

    def __call__(self, group: Sequence[Source]) -> list[Record]:
        (source,) = group
        packed = Packed(source.path.read_bytes())
        members = packed.members
        self.destination.expect(len(members))
        parts = list(split(packed.decode(self.workers), [member.frames for member in members]))
        outputs = [
            self.destination.claim(self._name(source, member, part))
            for member, part in zip(members, parts, strict=True)
        ]
        wanted = [self.destination.wants(output) for output in outputs]
        for member, part, output, write in zip(members, parts, outputs, wanted, strict=True):
            if write:
                write_stack(output, part, member.metadata)
        where = outputs[0] if len(outputs) == 1 else self.destination.out / source.mirrored.parent
        if not any(wanted):
            return [_skipped(where)]
        return [{"output": str(where), "mode": packed.header.mode, "files": sum(wanted)}]

    def _name(self, source: Source, member: Member, stack: Stack) -> Path:
        name = source.mirrored
        if member.name:
            name = name.parent / _contained(member.name)
        elif name.suffix.lower() == PACKED_SUFFIX:
            name = name.with_suffix("")
        named_format = IMAGE_FORMATS.get(name.suffix.lower())
        if self.suffix:
            return name.with_suffix(self.suffix) if named_format else Path(f"{name}{self.suffix}")
        if named_format and named_format == member.metadata.format and not member.metadata.lossy:
            return name
        return Path(f"{name}{'.png' if fits_png(stack, member.metadata) else '.tif'}")


@dataclass(frozen=True)
class CompareJob:
    options: ImageOptions
    reference: Path

    def __call__(self, group: Sequence[Source]) -> list[Record]:
        (source,) = group
        path = find_reference(source, self.reference, IMAGE_FORMATS)
        clean = load_set([path], self.options, name_errors=True).stack
        image = load_set([source.path], self.options).stack
        return [{"reference": str(path), **asdict(compare_stacks(clean, image, self.options.peak))}]


def info_job(group: Sequence[Source]) -> list[Record]:
    return [asdict(info(source.path.read_bytes())) for source in group]


def _skipped(output: Path) -> Record:
    return {"output": str(output), "status": "skipped"}


def _group_name(group: Sequence[Source]) -> Path:
    if len(group) == 1:
        return group[0].mirrored
    return Path((group[0].folder or group[0].path.parent).resolve().name or "set")


def _contained(name: str) -> PurePosixPath:
    """A name from an archive, which must not lead out of the output folder on any system."""
    path = PureWindowsPath(name)  # takes both kinds of slash as separators
    if path.anchor or ".." in path.parts or not path.parts or "\0" in name:
        raise damaged(f"the stored name {name!r} leads out of the output folder")
    return PurePosixPath(name)


def _quality_by_file(
    reference: Stack | None, result: Stack, loaded: LoadedSet, peak: float
) -> list[Record]:
    """In a set each file has its own error; alone, the report has it already."""
    counts = loaded.frame_counts
    if reference is None or len(counts) == 1:
        return [{}] * len(counts)
    pairs = zip(split(reference, counts), split(result, counts), strict=True)
    return [fields_of(compare_stacks(*pair, peak), *QUALITY_FIELDS) for pair in pairs]


def _figure(
    job: DenoiseJob | CompressJob,
    group: Sequence[Source],
    before: Stack,
    after: Stack,
    report: DenoiseReport | CompressReport,
) -> Record:
    if not job.figure:
        return {"figure": None}
    from imgpca.batch.figures import save_figure

    path = save_figure(job.destination.figures, _group_name(group), before, after, report)
    return {"figure": str(path)}
