"""What `denoise` does with a TIFF stack, or a set of files, that is too long to hold."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from imgpca.api.long_denoising import DenoisedRun, LongDenoising
from imgpca.batch.inputs import find_reference
from imgpca.batch.outcomes import (
    Outcome,
    denoising_fields,
    draw_figure,
    preview_of,
    quality_by_file,
)
from imgpca.batch.records import PREVIEW, Record, skipped
from imgpca.batch.sets import LoadedSet, load_set, split
from imgpca.batch.tasks import Task
from imgpca.denoising.reels import is_approximate, works_in_runs
from imgpca.image.picture import Metadata
from imgpca.image.reel import Reel, is_long
from imgpca.image.stack import Stack, join_stacks
from imgpca.io.capabilities import require_fit
from imgpca.io.exif import orientation_of
from imgpca.io.long_tiff import open_long_tiff, save_runs
from imgpca.io.section import Section
from imgpca.io.stripping import stripped_metadata
from imgpca.io.suffixes import IMAGE_FORMATS
from imgpca.options import DenoiseOptions

MAX_HELD_FILES = 4096  # each takes more memory than a tiny image's pixels do
APPROXIMATE = "the set is too large to hold, so its leading components are approximate"


def denoise_long_tiff(task: Task, options: DenoiseOptions, strip: bool) -> list[Record] | None:
    """From a TIFF to a TIFF. None where the stack is to be read whole."""
    (source,), (output,) = task.group, task.outputs
    with ExitStack() as opened:
        long, clean = opened.enter_context(open_long_tiff(source.path, options)), None
        if long is None or not works_in_runs(long.reel.shape, options):
            return None
        if task.reference is not None:
            path = find_reference(source, task.reference, IMAGE_FORMATS)
            clean = opened.enter_context(open_long_tiff(path, options))
            if not clean or (clean.reel.shape, orientation_of(clean.metadata)) != (
                long.reel.shape,
                orientation_of(long.metadata),
            ):
                return None
        work = LongDenoising(long.reel, clean.reel if clean else None, options)
        first: list[DenoisedRun] = []

        def results() -> Iterator[Stack]:
            for run in work.runs():
                first[:] = first or [run]
                yield run.result

        metadata = stripped_metadata(long.metadata) if strip else long.metadata
        notes = save_runs(output, long.reel.shape[0], results(), metadata)
    record = {"output": str(output), **_shared_fields(task, work, first[0], metadata)}
    if any(task.preview_sides):
        record[PREVIEW] = preview_of(
            *first[0][:2], metadata, task.preview_sides[0], long.reel.shape[0]
        )
    return [record | {"notes": notes + [APPROXIMATE] * is_approximate(long.reel.shape, options)}]


class _Files:
    """The files of a set as a reel. `numbers` and `loaded` are what it read last."""

    def __init__(self, paths: Sequence[Path], options: DenoiseOptions) -> None:
        self._paths = paths
        self._options = replace(options, mode="auto") if options.mode == "image" else options
        self.loaded = load_set(paths[:1], self._options, name_errors=True)
        self.numbers: Sequence[int] = [0]
        self._first = self.loaded.stack
        self.reel = Reel((len(paths), *self._first.pixels.shape[1:]), self.read)

    def read(self, numbers: Sequence[int], like: Sequence[LoadedSet] = ()) -> Stack:
        paths = [self._paths[number] for number in numbers]
        self.loaded = load_set(paths, self._options, name_errors=True, like=like)
        self.numbers = numbers
        pair = self._first, self.loaded.stack.frames(0, 1)
        join_stacks(pair, [str(self._paths[0]), str(paths[0])])  # which refuses another kind
        return self.loaded.stack


def denoise_long_set(
    task: Task,
    options: DenoiseOptions,
    format_of: Callable[[int], str],
    save: Callable[[int, Section], list[str]],
) -> Iterator[Record] | None:
    """One pass fits the PCA and another applies it. None where the set is to be read whole."""
    if options.mode != "image" and not (options.top_k and options.mode == "auto"):
        return None
    files = _Files([source.path for source in task.group], options)
    shape, metadata = files.reel.shape, files.loaded.metadata[0]
    if not ((is_long(shape) or shape[0] > MAX_HELD_FILES) and works_in_runs(shape, options)):
        return None

    def read(numbers: Sequence[int]) -> Stack:
        stack = files.read(numbers)
        for number, section in zip(numbers, files.loaded.as_files(stack), strict=True):
            require_fit([section], format_of(number))
        return stack

    work = LongDenoising(Reel(shape, read), _references(task, files, options), options)
    own: list[Record] = []
    first = None
    for run in work.runs():
        first, loaded = first or run, files.loaded
        qualities = quality_by_file(run.clean, run.result, loaded, work.peak)
        parts = loaded.as_files(run.result), split(run.noisy, loaded.frame_counts), qualities
        for section, noisy, record in zip(*parts, strict=True):
            number = len(own)
            if task.preview_sides and (side := task.preview_sides[number]):
                record[PREVIEW] = preview_of(noisy, section.stack, section.metadata, side)
            if task.wanted[number] and (notes := save(number, section)):
                record["notes"] = notes
            own.append(record)
    assert first is not None
    shared = _shared_fields(task, work, first, metadata)
    caveat = [APPROXIMATE] * is_approximate(shape, options)
    return (
        {"output": str(output), **shared, **record, "notes": record.get("notes", []) + caveat}
        if write
        else skipped(output)
        for output, record, write in zip(task.outputs, own, task.wanted, strict=True)
    )


def _references(task: Task, files: _Files, options: DenoiseOptions) -> Reel | None:
    if task.reference is None:
        return None
    paths = [find_reference(source, task.reference, IMAGE_FORMATS) for source in task.group]
    cleans = _Files(paths, options)

    def read(numbers: Sequence[int]) -> Stack:
        if files.numbers != numbers:  # the images say how their references are to be turned
            files.read(numbers)
        return cleans.read(numbers, like=[files.loaded])

    return Reel(files.reel.shape, read)


def _shared_fields(
    task: Task, work: LongDenoising, first: DenoisedRun, metadata: Metadata
) -> Record:
    outcome = Outcome(first.noisy, first.result, work.report())
    figure = draw_figure(task, outcome, metadata)
    return denoising_fields([outcome], outcome.report) | {"figure": figure}
