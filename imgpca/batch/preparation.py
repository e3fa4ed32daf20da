"""From a command's arguments to a batch. Wrong usage is found here, before any work.

A job is imported only once it is needed, since some load the kernels.
"""

import hashlib
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

from imgpca.batch.analysing import CompareJob, info_job
from imgpca.batch.destination import Destination
from imgpca.batch.execution import Batch
from imgpca.batch.inputs import InputFile, find_inputs, given_path, group_inputs, group_name
from imgpca.batch.showing import Previews
from imgpca.batch.tasks import Job, Task
from imgpca.errors import ImgpcaError, InputError, OptionError
from imgpca.io.registry import PACKED, image_formats, is_folder_of_files
from imgpca.job_options import CompressOptions, DenoiseOptions, JobOptions, SweepOptions
from imgpca.options import FitOptions, ImageOptions

# An OUT that ends like this is meant as a file, whether or not the command can write it.
OTHER_FILE_SUFFIXES = {PACKED.suffixes, ".npz", ".jp2", ".j2k", ".jxl", ".exr", ".dng", ".fits"}
WITHOUT_EFFECT = ("workers", "max_pixels")  # on what is written


@dataclass(frozen=True, kw_only=True)
class Files:
    """The arguments that say what to read and what to write."""

    inputs: Sequence[Path]
    out: Path
    overwrite: bool = False
    together: bool = False
    figure: bool = False
    format: str | None = None
    strip_metadata: bool = False
    reference: Path | None = None
    report: Path | None = None
    scheduler: str | None = None

    @classmethod
    def of(cls, arguments: Mapping[str, Any]) -> Self:
        return cls(
            **{one.name: arguments[one.name] for one in fields(cls) if one.name in arguments}
        )

    @property
    def suffix(self) -> str | None:
        if self.format is None:
            return None
        suffix, writable = "." + self.format.lower().lstrip("."), image_formats(to_write=True)
        if suffix not in writable:
            known = ", ".join(name[1:] for name in writable)
            raise OptionError(f"format={self.format!r} is unknown; use one of {known}")
        return suffix

    def locate(
        self, options: ImageOptions, reads: Collection[str], writes: Collection[str]
    ) -> tuple[list[list[InputFile]], Destination]:
        """The groups of files, each to be taken as one set, and where their outputs go."""
        together, formats = self.together or options.mode == "image", image_formats()
        destination = Destination(self.out, writes, self.overwrite, self._flags(options))
        ending = self.out.suffix.lower()
        if ending in {*formats, *OTHER_FILE_SUFFIXES} - {*writes} and not is_folder_of_files(
            self.out
        ):
            raise OptionError(
                f"{self.out} has the wrong extension; use {', '.join(writes) or 'a folder'}"
            )
        if destination.is_file and self.suffix and formats[self.suffix] != formats[ending]:
            raise OptionError(f"format={self.format!r} contradicts {self.out}; leave it out")
        files = find_inputs(self.inputs, reads, [self.out, destination.figures])
        destination.protect(file.path for file in files)
        if self.reference is not None:
            if getattr(options, "add_noise", None) is not None:
                raise OptionError("add_noise and reference cannot be combined; give one of them")
            destination.protect(file.path for file in find_inputs([self.reference], formats))
        return group_inputs(files, together), destination

    def batch(
        self,
        job: Job,
        options: ImageOptions,
        located: tuple[list[list[InputFile]], Destination],
        names: Callable[[Sequence[InputFile]], Iterable[Path]],
        by_group: bool = False,
    ) -> Batch:
        """`names` gives a group's outputs. With `by_group`, records are of the group as one."""
        groups, destination = located
        has_page = self.report is not None and self.report.suffix.lower() == ".html"
        previews = has_page and Previews.of([file.path for group in groups for file in group])

        def claim(group: Sequence[InputFile]) -> Task:
            own = list(names(group))
            return destination.task(
                group,
                own,
                self.figure,
                reference=self.reference,
                preview_sides=previews.sides(file.path for file in group) if previews else (),
                shown_input=given_path(group) if by_group else None,
                shown_output=(self.out / own[0]).parent if by_group and own[1:] else None,
            )

        return Batch(job, groups, claim, destination, options.workers, self.scheduler)

    def _flags(self, options: ImageOptions) -> str:
        """What decides the outputs, as a user would type it."""
        defaults = {one.name: one.default for one in fields(options)}
        given = {name: value for name, value in vars(options).items() if value != defaults[name]}
        given |= {name: True for name in ("together", "strip_metadata") if getattr(self, name)}
        words = []
        for name, value in given.items():
            if name == "noise":
                value = hashlib.blake2s(repr(value).encode(), digest_size=8).hexdigest()
            value = (
                ",".join(map(str, value))
                if isinstance(value, tuple)
                else getattr(value, "id", value)
            )
            flag = (
                "-k"
                if name == "k"
                else f"--{'no-' if value is False else ''}{name.replace('_', '-')}"
            )
            if name not in WITHOUT_EFFECT:
                words.append(flag if isinstance(value, bool) else f"{flag} {value}")
        return " ".join(words)


def prepare_denoise(files: Files, options: DenoiseOptions, noise_image: Path | None) -> Batch:
    if noise_image is not None:
        if not noise_image.exists() or is_folder_of_files(noise_image):
            raise OptionError(
                f"noise={noise_image} is no file; give an image, or a level as --sigma"
            )
        options = replace(options, noise=_noise_of(noise_image, options))
    groups, destination = located = files.locate(options, image_formats(), image_formats(True))
    destination.expect(sum(map(len, groups)))
    destination.protect([noise_image] if noise_image else [])
    from imgpca.batch.denoising import DenoiseJob

    names_format = bool(files.suffix) or destination.is_file
    job = DenoiseJob(options, files.strip_metadata, files.suffix, names_format)
    return files.batch(job, options, located, partial(map, job.output_name))


def _noise_of(path: Path, options: DenoiseOptions) -> Any:
    from imgpca.api.denoising import estimate_noise
    from imgpca.io.sources import as_source

    try:
        return estimate_noise(as_source(path, options).to_picture())
    except ImgpcaError as error:
        raise InputError(f"{path}: {error}") from error


def prepare_compress(files: Files, options: CompressOptions) -> Batch:
    groups, destination = located = files.locate(options, image_formats(), [PACKED.suffixes])
    destination.expect(len(groups))
    from imgpca.batch.compressing import CompressJob

    job = CompressJob(options, files.strip_metadata)
    return files.batch(job, options, located, partial(_with_endings, [PACKED.suffixes[1:]]))


def prepare_decompress(files: Files, options: JobOptions) -> Batch:
    groups, destination = files.locate(options, [PACKED.suffixes], image_formats(to_write=True))
    destination.expect(len(groups))
    from imgpca.batch.decompressing import DecompressJob

    job = DecompressJob(options, files.strip_metadata, files.suffix)
    return Batch(
        job, groups, partial(job.claim, destination), destination, options.workers, files.scheduler
    )


def prepare_fit(files: Files, options: FitOptions) -> Batch:
    groups, destination = files.locate(options, image_formats(), [".npz"])
    from imgpca.batch.analysing import DataSetJob, fit_set

    located = [[file for group in groups for file in group]], destination
    return files.batch(
        DataSetJob(fit_set, options), options, located, lambda _: [Path("model.npz")], True
    )


def prepare_analyze(files: Files, options: FitOptions) -> Batch:
    located = files.locate(options, image_formats(), ())
    from imgpca.batch.analysing import ANALYSIS_ENDINGS, DataSetJob, analyze_set

    job = DataSetJob(analyze_set, options)
    return files.batch(job, options, located, partial(_with_endings, ANALYSIS_ENDINGS), True)


def prepare_sweep(files: Files, options: SweepOptions) -> Batch:
    located = files.locate(options, image_formats(), ())
    from imgpca.batch.analysing import SWEEP_ENDINGS, SweepJob

    return files.batch(
        SweepJob(options), options, located, partial(_with_endings, SWEEP_ENDINGS), True
    )


def _with_endings(endings: Sequence[str], group: Sequence[InputFile]) -> list[Path]:
    return [Path(f"{group_name(group)}.{ending}") for ending in endings]


def prepare_compare(reference: Path, images: Path, options: ImageOptions) -> Batch:
    suffixes = [*image_formats(), PACKED.suffixes]
    find_inputs([reference], suffixes)
    return Batch(
        CompareJob(options, reference), group_inputs(find_inputs([images], suffixes), False)
    )


def prepare_info(inputs: Sequence[Path]) -> Batch:
    return Batch(info_job, group_inputs(find_inputs(inputs, [PACKED.suffixes]), False))
