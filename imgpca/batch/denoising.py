"""What `denoise` does with a file, or with a set of files."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from imgpca.api.denoising import report_denoising
from imgpca.batch.destination import Destination
from imgpca.batch.inputs import InputFile, find_reference
from imgpca.batch.long_denoising import denoise_long_set, denoise_long_tiff
from imgpca.batch.names import converted_name
from imgpca.batch.outcomes import (
    Extras,
    Outcome,
    add_previews,
    denoising_fields,
    draw_figure,
    largest,
    quality_by_file,
)
from imgpca.batch.records import Record, skipped
from imgpca.batch.sets import LoadedSet, load_sections
from imgpca.batch.tasks import Task
from imgpca.errors import InputError
from imgpca.image.stack import Stack
from imgpca.io.capabilities import require_fit
from imgpca.io.formats import PACKED_FORMAT, format_of_content, format_of_name, save
from imgpca.io.section import Section
from imgpca.io.stripping import stripped
from imgpca.io.suffixes import IMAGE_FORMATS
from imgpca.options import DenoiseOptions

ASSUMED_ALPHA = "the fourth channel is taken as alpha and left as it is; --no-alpha denoises it"


@dataclass(frozen=True)
class DenoiseJob:
    options: DenoiseOptions
    strip_metadata: bool
    suffix: str | None
    names_format: bool  # whether an output's name says which format it is to have

    def claim(
        self,
        destination: Destination,
        extras: Extras,
        reference: Path | None,
        group: Sequence[InputFile],
    ) -> Task:
        outputs = [destination.claim(self._name(source)) for source in group]
        wanted = [destination.wants(output) for output in outputs]
        if not any(wanted):
            return Task(group, verdict=map(skipped, outputs))
        return extras.added_to(Task(group, outputs, wanted, reference=reference), destination)

    def __call__(self, task: Task) -> Iterable[Record]:
        return self._in_runs(task) or self._whole(task)

    def _in_runs(self, task: Task) -> Iterable[Record] | None:
        @cache
        def format_of(number: int) -> str:
            return self._format(task.group[number], task.outputs[number])

        def save_one(number: int, section: Section) -> list[str]:
            return self._save(task.outputs[number], [section], format_of(number))

        if len(task.group) > 1:
            return denoise_long_set(task, self.options, format_of, save_one)
        if format_of(0) == "TIFF":
            return denoise_long_tiff(task, self.options, self.strip_metadata)
        return None

    def _save(self, output: Path, sections: Sequence[Section], file_format: str) -> list[str]:
        finished = [stripped(one) if self.strip_metadata else one for one in sections]
        return save(output, finished, file_format)

    def _whole(self, task: Task) -> list[Record]:
        group, outputs, wanted = task.group, task.outputs, task.wanted
        sets = load_sections([source.path for source in group], self.options)
        formats = list(map(self._format, group, outputs))
        for sections, file_format in zip(
            _by_file(sets, [one.stack for one in sets]), formats, strict=True
        ):
            require_fit(sections, file_format)  # before the work, not after it
        cleans = self._references(task, sets)
        outcomes = [
            Outcome(*report_denoising(loaded.stack, clean, self.options))
            for loaded, clean in zip(sets, cleans, strict=True)
        ]
        notes = [
            self._save(output, sections, name) if write else []
            for sections, output, name, write in zip(
                _by_file(sets, [one.after for one in outcomes]),
                outputs,
                formats,
                wanted,
                strict=True,
            )
        ]

        main = largest(outcomes)
        report = main.report
        shared = denoising_fields(outcomes, report)
        shared["figure"] = draw_figure(task, main, sets[0].metadata[0])
        clean = cleans[0] if self.options.add_noise is None else sets[0].stack
        own = quality_by_file(clean, main.after, sets[0], report.peak)
        add_previews(own, task, sets[0], main)
        unstated = self.options.alpha is None and sets[0].files[0].blank.alpha is None
        guess = [ASSUMED_ALPHA] * (unstated and sets[0].stack.alpha is not None)
        return [
            {"output": str(output), **shared, **quality, "notes": said + guess}
            if write
            else skipped(output)
            for output, quality, said, write in zip(outputs, own, notes, wanted, strict=True)
        ]

    def _name(self, source: InputFile) -> Path:
        if self.suffix is None:
            return source.mirrored
        return converted_name(source.mirrored, self.suffix, source.has_namesake)

    def _format(self, source: InputFile, output: Path) -> str:
        """Unless another was asked for, the input's: by its content, whatever it is named."""
        if self.names_format:
            return format_of_name(output)
        if (file_format := format_of_content(source.path)) == PACKED_FORMAT:
            raise InputError("an .ipca file has no image format to keep; give one with --format")
        return file_format

    def _references(self, task: Task, sets: Sequence[LoadedSet]) -> list[Stack | None]:
        if task.reference is None:
            return [None] * len(sets)
        paths = [find_reference(source, task.reference, IMAGE_FORMATS) for source in task.group]
        return [one.stack for one in load_sections(paths, self.options, True, like=sets)]


def _by_file(sets: Sequence[LoadedSet], results: Sequence[Stack]) -> list[tuple[Section, ...]]:
    files = (loaded.as_files(result) for loaded, result in zip(sets, results, strict=True))
    return list(zip(*files, strict=True))
