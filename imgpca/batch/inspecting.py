"""What `compare` and `info` say of a file."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path

from imgpca.api.comparison import compare_stacks
from imgpca.api.compression import info
from imgpca.batch.inputs import find_reference
from imgpca.batch.outcomes import worst
from imgpca.batch.records import Record
from imgpca.batch.sets import load_sections
from imgpca.batch.tasks import Task
from imgpca.codec.sections import split_sections
from imgpca.errors import InputError
from imgpca.io.long_packed import open_outline
from imgpca.io.suffixes import IMAGE_FORMATS, PACKED_SUFFIX
from imgpca.options import ImageOptions


@dataclass(frozen=True)
class CompareJob:
    options: ImageOptions
    reference: Path

    def __call__(self, task: Task) -> list[Record]:
        (source,) = task.group
        if source.path.suffix.lower() == PACKED_SUFFIX and not self.reference.is_file():
            _refuse_archive(source.path, self.options.max_pixels)
        path = find_reference(source, self.reference, IMAGE_FORMATS)
        images = load_sections([source.path], self.options)
        cleans = load_sections([path], self.options, name_errors=True, like=images)
        results = [
            asdict(compare_stacks(clean.stack, image.stack, self.options.peak))
            for clean, image in zip(cleans, images, strict=True)
        ]
        largest_error = max(result["max_error"] for result in results)
        record = {"reference": str(path), **worst(results), "max_error": largest_error}
        return [record | {"sections": len(images)}]


def _refuse_archive(path: Path, max_pixels: int) -> None:
    if (count := len(open_outline(path, max_pixels)[0].members)) > 1:
        raise InputError(f"it holds {count} files; decompress it, and compare the folders")


def info_job(task: Task) -> list[Record]:
    """A file of several sections is described by its largest, with the size of the whole."""
    (source,) = task.group
    data = source.path.read_bytes()
    sections = [info(section) for section in split_sections(data)]
    raw_bytes = [round(section.ratio * section.bytes) for section in sections]
    main = sections[raw_bytes.index(max(raw_bytes))]
    whole = replace(main, bytes=len(data), ratio=sum(raw_bytes) / len(data))
    return [asdict(whole) | {"sections": len(sections)}]
