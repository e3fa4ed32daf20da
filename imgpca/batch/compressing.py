"""The records and the figure of `compress`, for a file or a set of files."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from imgpca.batch.inputs import InputFile, converted_name, group_name
from imgpca.batch.records import Record, skipped
from imgpca.batch.showing import draw_figure, records_by_member
from imgpca.batch.tasks import Task, load_inputs
from imgpca.codec.format.decoder import open_packed
from imgpca.errors import OptionError
from imgpca.image.complex_values import magnitudes
from imgpca.image.source import Source, are_pages, members_by_file
from imgpca.io.registry import PACKED, ZARR, suffix_of
from imgpca.jobs.compress import CompressedInput, compress
from imgpca.jobs.outputs import COMPRESSED_FORMATS, Output, largest
from imgpca.options import CompressOptions, SaveOptions

FITS_TILES = ".fits.fz"


def suffix_for(format: str | None) -> str:
    """The key of `COMPRESSED_FORMATS` that --format names."""
    suffix = "." + (format or PACKED.suffix).lower().lstrip(".")
    if suffix == FITS_TILES:
        return ".fz"
    if suffix not in COMPRESSED_FORMATS:
        raise OptionError(
            f"--format {format} is not a valid choice; use ipca, zarr, tif, fits.fz or jxl"
        )
    return suffix


def output_names(suffix: str, group: Sequence[InputFile]) -> list[Path]:
    """Our own codings add their extension to the whole name. A standard file replaces the old."""
    name = group_name(group)
    ending = FITS_TILES if suffix == ".fz" else suffix
    if len(group) > 1 or suffix in (PACKED.suffix, ZARR.suffix):
        return [Path(f"{name}{ending}")]
    if name.name.endswith(ending):
        return [name]
    return [converted_name(name, ending, group[0].has_namesake)]


@dataclass(frozen=True)
class CompressJob:
    options: CompressOptions
    saving: SaveOptions

    def __call__(self, task: Task) -> list[Record]:
        if task.wanted[0]:
            return self._compress(task, task.outputs[0])
        with TemporaryDirectory(prefix=".", dir=task.outputs[0].parent) as folder:  # for the figure
            figure = self._compress(task, Path(folder, task.outputs[0].name))[0]["figure"]
        return task.for_each(skipped(task.outputs[0], figure))

    def _compress(self, task: Task, path: Path) -> list[Record]:
        options = self.options
        sources = load_inputs(task, options.input, may_differ=True)
        format = COMPRESSED_FORMATS[suffix_of(path)]
        done = compress(sources, options, Output(path, format, self.saving, task.replaceable[0]))
        report = done.report
        shared = {"output": str(path), **report.to_record(), "tune": options.tune}
        if options.model is not None:
            shared |= {"model": options.model.id, "model_bytes": report.model_bytes}
        shared |= {"sections": len(sources), "figure": None}

        by_member: list[Record] = [{}]
        if task.figure or task.preview_sides or len(task.group) > 1:
            afters = _decoded(done, path, options)
            main = largest(sources)
            before = done.before[main]
            variances = report.variances
            shared["figure"] = draw_figure(
                task,
                before.members,
                magnitudes(before),
                magnitudes(afters[main]),
                shared,
                variances,
            )
            shown = [main] if are_pages(sources) else range(len(sources))
            by_member = _records_by_file(task, done, afters, shown)
        return [
            shared | own | {"notes": list(dict.fromkeys((*done.member_notes(file), *report.notes)))}
            for own, file in zip(by_member, members_by_file(sources), strict=True)
        ]


def _decoded(done: CompressedInput, path: Path, options: CompressOptions) -> list[Source]:
    held = [result.decoded for result in done.results if result.decoded]
    return held or [own.to_source(None) for own in open_packed(path, options.model, clips=False)]


def _records_by_file(
    task: Task, done: CompressedInput, afters: Sequence[Source], sections: Iterable[int]
) -> list[Record]:
    records: list[Record] = []
    for number in sections:
        before = done.before[number]
        old = magnitudes(before)
        new = magnitudes(afters[number])
        peak = done.results[number].quality.peak
        sides = task.preview_sides[len(records) :]
        own = task._replace(preview_sides=sides[: len(before.members)])
        records += records_by_member(own, before.members, old, new, old, peak, "max_error")
        before.release()
    return records
