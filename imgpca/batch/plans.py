"""From a command's arguments to a run. Wrong usage is found here, before any work.

A job is imported only once it is needed, since some load the kernels.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from imgpca.batch.destination import Destination
from imgpca.batch.inputs import InputFile, find_sources, group_sources
from imgpca.batch.inspecting import CompareJob, info_job
from imgpca.batch.outcomes import Extras
from imgpca.batch.reports.previews import Previews
from imgpca.batch.runs import Run
from imgpca.batch.series import FitJob, SeriesRun
from imgpca.batch.sets import load_set
from imgpca.errors import OptionError
from imgpca.io.suffixes import IMAGE_FORMATS, PACKED_SUFFIX
from imgpca.options import (
    AnalyzeOptions,
    CompressOptions,
    DenoiseOptions,
    FitOptions,
    ImageOptions,
    JobOptions,
)

PACKED = (PACKED_SUFFIX,)
# An OUT that ends like this is meant as a file, whether or not the command can write it.
FILE_SUFFIXES = {*IMAGE_FORMATS, *PACKED, ".npz", ".jp2", ".j2k", ".jxl", ".exr", ".dng", ".fits"}


@dataclass(frozen=True)
class Files:
    """The arguments that say what to read and what to write."""

    inputs: Sequence[Path]
    out: Path
    overwrite: bool
    together: bool = False
    figure: bool = False
    format: str | None = None
    strip_metadata: bool = False
    report: Path | None = None
    scheduler: str | None = None

    @property
    def suffix(self) -> str | None:
        if self.format is None:
            return None
        suffix = "." + self.format.lower().lstrip(".")
        if suffix not in IMAGE_FORMATS:
            known = ", ".join(name[1:] for name in IMAGE_FORMATS)
            raise OptionError(f"format={self.format!r} is unknown; use one of {known}")
        return suffix

    def extras(self, sources: Sequence[InputFile]) -> Extras:
        has_page = self.report is not None and self.report.suffix.lower() == ".html"
        return Extras(self.figure, Previews.of([one.path for one in sources]) if has_page else None)

    def locate(
        self, reads: Collection[str], writes: Collection[str]
    ) -> tuple[list[InputFile], Destination]:
        destination = Destination(self.out, writes, self.overwrite)
        ending = self.out.suffix.lower()
        if ending in FILE_SUFFIXES - {*writes} and not self.out.is_dir():
            raise OptionError(
                f"{self.out} has the wrong extension; use {', '.join(writes) or 'a folder'}"
            )
        if (
            destination.is_file
            and self.suffix
            and IMAGE_FORMATS[self.suffix] != IMAGE_FORMATS[ending]
        ):
            raise OptionError(f"format={self.format!r} contradicts {self.out}; leave it out")
        sources = find_sources(self.inputs, reads, [self.out, destination.figures])
        destination.protect(source.path for source in sources)
        return sources, destination


def plan_denoise(
    files: Files, options: DenoiseOptions, reference: Path | None, noise_image: Path | None
) -> Run:
    sources, destination = files.locate(IMAGE_FORMATS, IMAGE_FORMATS)
    destination.expect(len(sources))
    if noise_image is not None and not noise_image.is_file():
        raise OptionError(f"noise={noise_image} is no file; give an image, or a level as --sigma")
    if reference is not None:
        if options.add_noise is not None:
            raise OptionError("add_noise and reference cannot be combined; give one of them")
        destination.protect(one.path for one in find_sources([reference], IMAGE_FORMATS))
    from imgpca.api.noise import estimate_noise
    from imgpca.batch.denoising import DenoiseJob

    if noise_image is not None:
        destination.protect([noise_image])
        example = load_set([noise_image], options, name_errors=True).stack.to_picture()
        options = replace(options, noise=estimate_noise(example))
    names_format = bool(files.suffix) or destination.is_file
    job = DenoiseJob(
        replace(options, workers=None), files.strip_metadata, files.suffix, names_format
    )
    claim = partial(job.claim, destination, files.extras(sources), reference)
    groups = group_sources(sources, files.together or options.mode == "image")
    return Run(job, groups, claim, options.workers, files.scheduler)


def plan_compress(files: Files, options: CompressOptions) -> Run:
    sources, destination = files.locate(IMAGE_FORMATS, PACKED)
    groups = group_sources(sources, files.together or options.mode == "image")
    destination.expect(len(groups))
    from imgpca.batch.compressing import CompressJob

    job = CompressJob(replace(options, workers=None), files.strip_metadata)
    claim = partial(job.claim, destination, files.extras(sources))
    return Run(job, groups, claim, options.workers, files.scheduler)


def plan_decompress(files: Files, options: JobOptions) -> Run:
    sources, destination = files.locate(PACKED, IMAGE_FORMATS)
    destination.expect(len(sources))
    from imgpca.batch.decompressing import DecompressJob

    job = DecompressJob(replace(options, workers=None), files.strip_metadata, files.suffix)
    claim = partial(job.claim, destination)
    return Run(job, group_sources(sources, False), claim, options.workers, files.scheduler)


def plan_fit(files: Files, options: FitOptions) -> SeriesRun:
    sources, destination = files.locate(IMAGE_FORMATS, (".npz",))
    return SeriesRun(FitJob(options, destination), [sources], options, passes=1)


def plan_analyze(files: Files, options: AnalyzeOptions) -> SeriesRun:
    sources, destination = files.locate(IMAGE_FORMATS, ())
    groups = group_sources(sources, files.together or options.mode == "image")
    from imgpca.batch.analysing import AnalyzeJob

    return SeriesRun(AnalyzeJob(options, destination), groups, options, passes=2)


def plan_compare(reference: Path, images: Path, options: ImageOptions) -> Run:
    find_sources([reference], [*IMAGE_FORMATS, *PACKED])
    sources = find_sources([images], [*IMAGE_FORMATS, *PACKED])
    return Run(CompareJob(options, reference), group_sources(sources, False))


def plan_info(inputs: Sequence[Path]) -> Run:
    return Run(info_job, group_sources(find_sources(inputs, PACKED), False))
