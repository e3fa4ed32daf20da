"""What `compare` and `info` say of a file."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path

from imgpca.batch.inputs import find_reference
from imgpca.batch.loading import load_inputs, load_references
from imgpca.batch.records import Record
from imgpca.batch.showing import worst
from imgpca.batch.tasks import Task
from imgpca.codec.decoder import open_packed
from imgpca.errors import InputError
from imgpca.io.registry import PACKED
from imgpca.options import ImageOptions
from imgpca.pipeline.metrics import compare_sources, peak_of


@dataclass(frozen=True)
class CompareJob:
    options: ImageOptions
    reference: Path

    def __call__(self, task: Task) -> list[Record]:
        (file,), options = task.group, self.options
        is_packed = file.path.suffix.lower() == PACKED.suffixes and not self.reference.is_file()
        if is_packed and (count := len(open_packed(file.path)[0].members)) > 1:
            raise InputError(f"it holds {count} files; decompress it, and compare the folders")
        path, inputs = find_reference(file, self.reference), load_inputs(task, options)
        cleans = load_references(task._replace(reference=path), inputs, options)
        results = [
            asdict(compare_sources(clean, images.source, peak_of(clean, options.peak)))
            for clean, images in zip(cleans, inputs, strict=True)
        ]
        largest_error = max(result["max_error"] for result in results)
        record = {"reference": str(path), **worst(results), "max_error": largest_error}
        return [record | {"sections": len(inputs)}]


def info_job(task: Task) -> list[Record]:
    """A file of several sections is described by its largest, with the size of the whole."""
    sections = open_packed(task.group[0].path)
    size, raw = sections[-1].info().bytes, sum(section.spec.nbytes for section in sections)
    main = max(sections, key=lambda section: section.spec.nbytes).info()
    return [asdict(replace(main, bytes=size, ratio=raw / size)) | {"sections": len(sections)}]
