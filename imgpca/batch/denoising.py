"""The names, records and figure of `denoise`, for a file or a set of files."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from imgpca.batch.inputs import InputFile, converted_name
from imgpca.batch.records import Record, skipped
from imgpca.batch.showing import draw_figure, records_by_member
from imgpca.batch.tasks import Task, load_inputs, partners_of
from imgpca.errors import InputError
from imgpca.image.picture import Metadata
from imgpca.image.source import Source
from imgpca.image.spec import Spec
from imgpca.io.capabilities import obstacle
from imgpca.io.registry import (
    CAMERA_RAW,
    CONVERTED_SUFFIX,
    DICOM,
    DNG,
    PACKED,
    TIFF,
    Format,
    format_of_content,
    format_of_suffix,
    image_formats,
    is_folder_of_files,
    recognised,
    suffix_of,
    without_suffix,
)
from imgpca.jobs.denoise import MAPS, denoise, save_maps
from imgpca.jobs.outputs import Output, largest
from imgpca.options import DenoiseOptions, SaveOptions


def map_names(output: Path) -> list[Path]:
    """In the output's format if that holds floats, and else as TIFF."""
    suffix = suffix_of(output)
    format = image_formats().get(suffix, TIFF)
    capabilities = format.load().CAPABILITIES
    floats = Source.blank(Spec("YX", (1, 1), np.dtype(np.float32)), Metadata())
    if format is DNG or (capabilities and capabilities.modes) or obstacle([floats], format):
        # The whole name stays, or a.png and a.jpg would have the same maps.
        return [Path(f"{output}.{name}.tif") for name in MAPS]
    return [Path(f"{without_suffix(output)}.{name}{suffix}") for name in MAPS]


@dataclass(frozen=True)
class DenoiseJob:
    options: DenoiseOptions
    saving: SaveOptions
    suffix: str | None
    names_format: bool  # whether an output's name says which format it is to have

    def output_name(self, file: InputFile) -> Path:
        """The input's own; but a format that can only be read gives a DNG or an OME-TIFF."""
        by_suffix = image_formats().get(suffix_of(file.path), TIFF)
        own = DICOM if is_folder_of_files(file.path) else recognised(file.path) or by_suffix
        if own is CAMERA_RAW and not self.suffix:
            return converted_name(file.mirrored, DNG.suffix, file.has_raw_namesake)
        suffix = self.suffix or (None if own.writable else CONVERTED_SUFFIX)
        return converted_name(file.mirrored, suffix, file.has_namesake) if suffix else file.mirrored

    def __call__(self, task: Task) -> list[Record]:
        sources = load_inputs(task, self.options.input)
        references = partners_of(task, task.reference, sources, self.options.input)
        phases = partners_of(task, task.phase, sources, self.options.input)
        outputs = [
            Output(path, self._format(file, path), self.saving, replaceable) if is_wanted else None
            for file, path, replaceable, is_wanted in zip(
                task.group, task.outputs, task.replaceable, task.wanted, strict=True
            )
        ]
        scratch = task.outputs[0].parent
        done = denoise(sources, self.options, outputs, scratch, references, True, phases)
        report = done.report
        assert report is not None
        maps = [
            Output(path, format_of_suffix(suffix_of(path))) if path else None for path in task.maps
        ]
        by_name = {name: maps[number :: len(MAPS)] for number, name in enumerate(MAPS)}
        save_maps(sources, report, by_name, scratch)

        main = largest(sources)
        members = sources[main].members
        noisy = done.sections[main].noisy
        result = done.sections[main].result
        clean = references[main] if references else None
        if self.options.add_noise is not None:
            clean = sources[main]
        shared = report.to_record() | {"sections": len(sources)}
        figure = draw_figure(
            task, members, noisy, result, shared, report.variances, report.noise, clean
        )
        by_member = records_by_member(task, members, noisy, result, clean, report.peak)
        records = []
        for number, own in enumerate(by_member if task.maps else ()):
            paths = task.maps[number * len(MAPS) :][: len(MAPS)]
            own["maps"] = [str(path) for path in paths if path]
        for path, saved, own in zip(task.outputs, done.saved, by_member, strict=True):
            if saved is None:
                records.append(skipped(path, figure))
            else:
                notes = [*saved.notes, *report.notes]
                records.append(
                    {"output": str(path), **shared, "figure": figure, **own, "notes": notes}
                )
        return records

    def _format(self, file: InputFile, output: Path) -> Format:
        """Unless another was asked for, the input's: by its content, whatever it is named."""
        if self.names_format:
            return format_of_suffix(suffix_of(output))
        format = format_of_content(file.path)
        if format is PACKED:
            raise InputError("an .ipca file has no image format to keep; give one with --format")
        return format if format.writable else DNG if format is CAMERA_RAW else TIFF
