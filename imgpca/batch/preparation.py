"""From a command's arguments to a batch. Wrong usage is found here, before any work.

A job is imported only once it is needed, since some load the kernels.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

from imgpca.batch import analysing
from imgpca.batch.destination import Destination
from imgpca.batch.execution import Batch
from imgpca.batch.inputs import (
    InputFile,
    find_inputs,
    find_reference,
    given_path,
    group_inputs,
    group_name,
)
from imgpca.batch.ledger import digest
from imgpca.batch.showing import Previews
from imgpca.batch.tasks import Job, Task
from imgpca.errors import ImgpcaError, InputError, OptionError
from imgpca.io.registry import PACKED, image_formats, is_folder_of_files, suffix_of
from imgpca.notes import Sentence
from imgpca.option_checks import cannot_combine
from imgpca.options import (
    CompareOptions,
    CompressOptions,
    DecompressOptions,
    DenoiseOptions,
    EstimateOptions,
    FitOptions,
    InputOptions,
    NoiseOptions,
    SaveOptions,
    SweepOptions,
)

# An OUT that ends like this is meant as a file, whether or not the command can write it.
OTHER_FILE_SUFFIXES = {PACKED.suffixes, ".npz", ".exr"}
WITHOUT_EFFECT = ("workers", "max_pixels", "names")  # on what an output holds
FILE_FLAGS = ("together", "strip_metadata", "quality")  # that have one

JobOptions = (
    DenoiseOptions
    | CompressOptions
    | DecompressOptions
    | EstimateOptions
    | FitOptions
    | SweepOptions
)
Group = Sequence[InputFile]


@dataclass(frozen=True, kw_only=True)
class Files:
    """The arguments that say what to read and what to write."""

    inputs: Sequence[Path]
    out: Path
    overwrite: bool = False
    together: bool = False
    figure: bool = False
    maps: bool = False
    format: str | None = None
    strip_metadata: bool = False
    quality: int | None = None
    reference: Path | None = None
    phase: Path | None = None
    report: Path | None = None
    scheduler: str | None = None

    @classmethod
    def of(cls, arguments: Mapping[str, Any]) -> Self:
        names = {field.name for field in fields(cls)} & arguments.keys()
        return cls(**{name: arguments[name] for name in names})

    @property
    def saving(self) -> SaveOptions:
        return SaveOptions.of(vars(self))

    @property
    def suffix(self) -> str | None:
        if self.format is None:
            return None
        suffix = "." + self.format.lower().lstrip(".")
        writable = image_formats(to_write=True)
        if suffix not in writable:
            known = ", ".join(name[1:] for name in writable)
            raise OptionError(f"--format {self.format} is unknown; use one of {known}")
        return suffix


class _Run:
    """The groups of files, each to be taken as one set, and where their outputs go."""

    def __init__(
        self,
        files: Files,
        options: JobOptions,
        writes: Collection[str],
        reads: Collection[str] = (),
    ) -> None:
        """`writes` and `reads` are extensions. By default, all images are read."""
        out = files.out
        formats = image_formats()
        self._files = files
        self._workers = options.workers
        self._depends_on_reference = isinstance(options, SweepOptions)
        destination = Destination(out, writes, files.overwrite, _flags(files, options))
        self.destination = destination
        ending = suffix_of(out)
        if ending in {*formats, *OTHER_FILE_SUFFIXES} - {*writes} and not is_folder_of_files(out):
            wanted = ", ".join(writes) or "a folder"
            raise OptionError(f"{out} has the wrong extension; use {wanted}")
        if destination.is_file and files.suffix and formats[files.suffix] != formats[ending]:
            raise OptionError(f"--format {files.format} contradicts {out}; leave it out")
        self._passed_over: Counter[str] = Counter()
        outputs = [out, destination.figures, destination.maps]
        self.inputs = find_inputs(files.inputs, reads or formats, outputs, self._passed_over)
        destination.protect(file.path for file in self.inputs)
        if files.reference is not None:
            if getattr(options, "add_noise", None) is not None:
                raise cannot_combine("add_noise", "reference")
            destination.protect(file.path for file in find_inputs([files.reference], formats))
        if files.phase is not None:
            destination.protect(file.path for file in find_inputs([files.phase], formats))
        self.groups = group_inputs(self.inputs, files.together or options.input.mode == "image")

    def batch(self, job: Job, claim: Callable[[Group], Task]) -> Batch:
        where = self._workers, self._files.scheduler
        return Batch(job, self.groups, claim, self.destination, *where, self._passed_over)

    def named(
        self,
        job: Job,
        names: Callable[[Group], Iterable[Path]],
        by_group: bool = False,
        map_names: Callable[[Path], list[Path]] | None = None,
    ) -> Batch:
        """`names` gives a group's outputs, and `map_names` the maps of each.

        With `by_group`, records are of the group as one.
        """
        files = self._files
        has_page = files.report is not None and files.report.suffix.lower() == ".html"
        previews = has_page and Previews.of([file.path for group in self.groups for file in group])

        def claim(group: Group) -> Task:
            own = list(names(group))
            partner = files.reference if self._depends_on_reference else files.phase
            partners = [find_reference(file, partner) for file in group] if partner else []
            shown = [Path(files.out.name)] if self.destination.is_file else own
            return self.destination.task(
                group,
                own,
                files.figure,
                partners,
                maps=[path for name in shown for path in map_names(name)] if map_names else (),
                reference=files.reference,
                phase=files.phase,
                preview_sides=previews.sides(file.path for file in group) if previews else (),
                shown_input=given_path(group) if by_group else None,
                shown_output=(files.out / own[0]).parent if by_group and own[1:] else None,
            )

        return self.batch(job, claim)


def _flags(files: Files, options: JobOptions) -> str:
    """What decides the outputs, as a user would type it."""
    given = {
        field.name: getattr(own, field.name)
        for own in (options.input, options)
        for field in fields(own)
        if field.name != "input" and getattr(own, field.name) != field.default
    }
    given |= {name: getattr(files, name) for name in FILE_FLAGS if getattr(files, name)}
    if files.reference and isinstance(options, SweepOptions):  # elsewhere no output depends on it
        given["reference"] = files.reference.resolve()
    if files.phase:
        given["phase"] = files.phase.resolve()
    return " ".join(_flag(name, given[name]) for name in given if name not in WITHOUT_EFFECT)


def _flag(name: str, value: Any) -> str:
    word = name.replace("_", "-")
    if isinstance(value, bool):
        return f"--{word}" if value else f"--no-{word}"
    if name == "noise":
        value = digest(repr(vars(value)))
    elif isinstance(value, tuple):
        value = ",".join(map(_word, value))
    return f"{'-' if name == 'k' else '--'}{word} {getattr(value, 'id', value)}"


def _word(item: Any) -> str:
    return f"{item.start or ''}:{item.stop or ''}" if isinstance(item, slice) else str(item)


def prepare_denoise(
    files: Files, options: DenoiseOptions, noise_image: Path | None, sigma_image: Path | None
) -> Batch:
    options = _with_stated_noise(options, noise_image, sigma_image)
    run = _Run(files, options, image_formats(to_write=True))
    run.destination.expect(len(run.inputs))
    run.destination.protect(filter(None, [noise_image, sigma_image]))
    from imgpca.batch.denoising import DenoiseJob, map_names

    names_format = bool(files.suffix) or run.destination.is_file
    job = DenoiseJob(options, files.saving, files.suffix, names_format)
    maps = map_names if files.maps else None
    return run.named(job, partial(map, job.output_name), map_names=maps)


def prepare_validate(
    files: Files, options: DenoiseOptions, noise_image: Path | None, sigma_image: Path | None
) -> Batch:
    options = _with_stated_noise(options, noise_image, sigma_image)
    names = partial(_with_endings, analysing.VALIDATION_ENDINGS)
    return _Run(files, options, ()).named(analysing.ValidateJob(options), names, by_group=True)


def _with_stated_noise(
    options: DenoiseOptions, noise_image: Path | None, sigma_image: Path | None
) -> DenoiseOptions:
    sigma = _sigma_map(sigma_image) if sigma_image else options.sigma
    return replace(options, sigma=sigma, noise=_noise_of(noise_image, options))


def _sigma_map(path: Path) -> Any:
    if not path.exists() or is_folder_of_files(path):
        raise OptionError(
            f"--sigma {path} is neither a number nor a file; "
            "give a noise level, or an image of levels"
        )
    from imgpca.io.load import load_one

    try:
        return load_one(path, InputOptions(mode="spectral")).to_array()  # any axes will do
    except ImgpcaError as error:
        raise InputError(Sentence("{}: {}", path, error)) from error


def prepare_noise(files: Files, options: EstimateOptions) -> Batch:
    run = _Run(files, options, [".json"])
    run.groups = [[file for group in run.groups for file in group]]
    return run.named(analysing.NoiseJob(options), lambda _: [Path("noise.json")], by_group=True)


def _noise_of(path: Path | None, options: NoiseOptions) -> Any:
    if path is None:
        return None
    if not path.exists() or is_folder_of_files(path):
        raise OptionError(
            f"--noise {path} is not a file; give an image or a model, or a level as --sigma"
        )
    from imgpca.denoising.running import as_scan
    from imgpca.io.load import load_one
    from imgpca.jobs.noise import measure_noise
    from imgpca.noise.model import NoiseModel

    try:
        if path.suffix.lower() == ".json":
            return NoiseModel.load(path)
        source = load_one(path, options.input)
        if isinstance(options, DenoiseOptions):
            source = as_scan(source, options)
        return measure_noise(source).noise
    except ImgpcaError as error:
        raise InputError(Sentence("{}: {}", path, error)) from error


def prepare_compress(files: Files, options: CompressOptions, noise_image: Path | None) -> Batch:
    options = replace(options, noise=_noise_of(noise_image, options))
    from imgpca.batch.compressing import CompressJob, output_names, suffix_for
    from imgpca.jobs.outputs import COMPRESSED_FORMATS

    suffix = suffix_for(files.format)
    suffixes = list(COMPRESSED_FORMATS)
    if files.format is not None:
        suffixes = [
            own for own in suffixes if COMPRESSED_FORMATS[own] is COMPRESSED_FORMATS[suffix]
        ]
    run = _Run(replace(files, format=None), options, suffixes)
    run.destination.expect(len(run.groups))
    run.destination.protect([noise_image] if noise_image else [])
    return run.named(CompressJob(options, files.saving), partial(output_names, suffix))


def prepare_decompress(files: Files, options: DecompressOptions) -> Batch:
    run = _Run(files, options, image_formats(to_write=True), reads=[PACKED.suffixes])
    run.destination.expect(len(run.groups))
    from imgpca.batch.decompressing import DecompressJob

    job = DecompressJob(options, files.saving, files.suffix, keeps_apart=len(run.groups) > 1)
    return run.batch(job, partial(job.claim, run.destination))


def prepare_fit(files: Files, options: FitOptions) -> Batch:
    run = _Run(files, options, [".npz"])
    run.groups = [[file for group in run.groups for file in group]]
    job = analysing.DataSetJob(analysing.fit_set, options)
    return run.named(job, lambda _: [Path("model.npz")], by_group=True)


def prepare_analyze(files: Files, options: FitOptions) -> Batch:
    job = analysing.DataSetJob(analysing.analyze_set, options)
    names = partial(_with_endings, analysing.ANALYSIS_ENDINGS)
    return _Run(files, options, ()).named(job, names, by_group=True)


def prepare_sweep(files: Files, options: SweepOptions) -> Batch:
    names = partial(_with_endings, analysing.SWEEP_ENDINGS)
    return _Run(files, options, ()).named(analysing.SweepJob(options), names, by_group=True)


def _with_endings(endings: Sequence[str], group: Group) -> list[Path]:
    return [Path(f"{group_name(group)}.{ending}") for ending in endings]


def prepare_compare(reference: Path, images: Path, options: CompareOptions) -> Batch:
    suffixes = [*image_formats(), PACKED.suffixes]
    find_inputs([reference], suffixes)
    return _listing(analysing.CompareJob(options, reference), [images], suffixes)


def prepare_info(inputs: Sequence[Path], options: InputOptions, verify: bool) -> Batch:
    return _listing(partial(analysing.info_job, options, verify), inputs, [PACKED.suffixes])


def _listing(job: Job, inputs: Sequence[Path], suffixes: Collection[str]) -> Batch:
    """For a job that writes nothing."""
    others: Counter[str] = Counter()
    groups = group_inputs(find_inputs(inputs, suffixes, (), others), False)
    return Batch(job, groups, passed_over=others)
