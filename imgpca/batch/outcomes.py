"""What `denoise` and `compress` both make of a result: its fields, previews and figure."""

import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING, Generic, NamedTuple, TypeVar

from imgpca.api.comparison import compare_stacks
from imgpca.batch.destination import Destination
from imgpca.batch.inputs import group_name
from imgpca.batch.records import PREVIEW, Record, fields_of
from imgpca.batch.reports.previews import Preview, Previews, make_preview
from imgpca.batch.sets import LoadedSet, split
from imgpca.batch.tasks import Task
from imgpca.image.picture import Metadata
from imgpca.image.stack import Stack
from imgpca.io.exif import orientation_of, turned

if TYPE_CHECKING:
    from imgpca.api.compression import CompressReport
    from imgpca.api.denoising import DenoiseReport

PCA_FIELDS = ("mode", "k", "n_components", "variance_kept", "value_ratio")
QUALITY_FIELDS = ("psnr", "ssim", "rmse", "peak")

Report = TypeVar("Report", "DenoiseReport", "CompressReport")

_drawing = threading.Lock()  # matplotlib is not safe for threads


class Outcome(NamedTuple, Generic[Report]):
    """What became of one section."""

    before: Stack
    after: Stack
    report: Report


class Extras(NamedTuple):
    """What a run is to show of its results, beside their records."""

    figure: bool
    previews: Previews | None

    def added_to(self, task: Task, destination: Destination) -> Task:
        if self.figure:
            path = destination.figures / f"{group_name(task.group)}.png"
            task = task._replace(figure=destination.claim_path(path))
        if self.previews:
            paths, side = self.previews
            task = task._replace(preview_sides=[side * (one.path in paths) for one in task.group])
        return task


def largest(outcomes: Sequence[Outcome[Report]]) -> Outcome[Report]:
    return max(outcomes, key=lambda outcome: outcome.before.pixels.size)


def worst(qualities: Sequence[Record]) -> Record:
    """The quality of a file is that of its worst section."""
    return min(qualities, key=lambda quality: quality["psnr"] or 0)


def denoising_fields(outcomes: Sequence[Outcome["DenoiseReport"]], main: "DenoiseReport") -> Record:
    fields = fields_of(main, *PCA_FIELDS, "sigma", "removed_rms", "input_psnr")
    fields |= worst([fields_of(one.report, *QUALITY_FIELDS) for one in outcomes])
    noise = main.noise
    return fields | {"noise": noise.kind, "noise_gains": noise.gains, "sections": len(outcomes)}


def quality_by_file(
    reference: Stack | None, result: Stack, loaded: LoadedSet, peak: float, *more_fields: str
) -> list[Record]:
    """In a set each file has its own error; alone, the report has it already."""
    counts = loaded.frame_counts
    if reference is None or len(counts) == 1:
        return [{} for _ in counts]
    pairs = zip(split(reference, counts), split(result, counts), strict=True)
    return [fields_of(compare_stacks(*pair, peak), *QUALITY_FIELDS, *more_fields) for pair in pairs]


def add_previews(
    records: Sequence[Record], task: Task, loaded: LoadedSet, outcome: Outcome[Report]
) -> None:
    sides = (split(stack, loaded.frame_counts) for stack in (outcome.before, outcome.after))
    for side, record, about, before, after in zip(
        task.preview_sides, records, loaded.metadata, *sides, strict=False
    ):
        if side:
            record[PREVIEW] = preview_of(before, after, about, side)


def preview_of(
    before: Stack, after: Stack, metadata: Metadata, side: int, frames: int | None = None
) -> Preview:
    orientation = orientation_of(metadata)
    return make_preview(turned(before, orientation), turned(after, orientation), side, frames)


def draw_figure(
    task: Task, outcome: Outcome[Report], metadata: Metadata, size: int = 0
) -> str | None:
    if task.figure is None:
        return None
    from imgpca.batch.figures import save_figure

    before, after = (turned(stack, orientation_of(metadata)) for stack in outcome[:2])
    with _drawing:
        save_figure(task.figure, group_name(task.group), before, after, outcome.report, size)
    return str(task.figure)
