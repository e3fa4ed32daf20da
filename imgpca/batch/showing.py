"""What `denoise` and `compress` both show of a result: its quality, previews and figure."""

import math
from collections.abc import Sequence

from imgpca.arrays import Floats
from imgpca.batch.inputs import group_name
from imgpca.batch.records import PREVIEW, Record, fields_of
from imgpca.batch.reports.previews import make_preview
from imgpca.batch.tasks import Task
from imgpca.image.picture import Metadata
from imgpca.image.source import Source
from imgpca.image.stack import Stack
from imgpca.io.exif import orientation_of, turned
from imgpca.io.sources import Loaded
from imgpca.pipeline.metrics import compare_sources
from imgpca.pipeline.run import excerpt, spreading

PCA_FIELDS = ("mode", "k", "n_components", "variance_kept", "value_ratio")
QUALITY_FIELDS = ("psnr", "ssim", "rmse", "peak")


def largest(inputs: Sequence[Loaded]) -> int:
    """The number of the section whose figures stand for the file."""
    return max(range(len(inputs)), key=lambda number: math.prod(inputs[number].source.spec.nyxc))


def worst(qualities: Sequence[Record]) -> Record:
    """The quality of a file, which is that of its worst section."""
    return min(qualities, key=lambda quality: quality["psnr"] or 0)


def records_by_file(
    task: Task,
    images: Loaded,
    before: Source,
    after: Source,
    clean: Source | None,
    peak: float,
    *more: str,
) -> list[Record]:
    """Each file's preview, and in a set its own errors against `clean`."""
    records: list[Record] = [{} for _ in task.group]
    if clean is not None and len(records) > 1:
        with spreading(None):  # each file would be a round trip
            for record, old, new in zip(
                records, images.split(clean), images.split(after), strict=True
            ):
                record |= fields_of(compare_sources(old, new, peak), *QUALITY_FIELDS, *more)
    pairs = zip(
        task.preview_sides, records, images.split(before), images.split(after), strict=False
    )
    for side, record, old, new in pairs:
        if side:
            record[PREVIEW] = make_preview(*_upright(old, new, new.metadata), side, new.spec.nyxc)
    return records


def draw_figure(
    task: Task, images: Loaded, before: Source, after: Source, record: Record, variances: Floats
) -> str | None:
    if task.figure is None:
        return None
    from imgpca.batch.figures import save_figure

    name, shown = group_name(task.group), _upright(before, after, images.stated[0].metadata)
    save_figure(task.figure, name, *shown, record, variances, before.is_small)
    return str(task.figure)


def _upright(before: Source, after: Source, metadata: Metadata) -> tuple[Stack, Stack]:
    orientation = orientation_of(metadata)
    return turned(excerpt(before), orientation), turned(excerpt(after), orientation)
