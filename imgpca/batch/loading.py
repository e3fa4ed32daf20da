"""Open a task's files, alone or as one set, and their references."""

from collections.abc import Sequence
from pathlib import Path

from imgpca.batch.inputs import find_reference
from imgpca.batch.tasks import Task
from imgpca.errors import ImgpcaError, InputError
from imgpca.image.picture import Picture
from imgpca.image.source import Source
from imgpca.io.exif import orientation_of, turned_source
from imgpca.io.sources import Loaded, file_pictures, load_set
from imgpca.options import ImageOptions


def load_inputs(task: Task, options: ImageOptions) -> list[Loaded]:
    """The sections of one file, or the one section of a set."""
    paths = [file.path for file in task.group]
    if len(paths) == 1:
        return [Loaded.of(one, Source.of(one, options)) for one in file_pictures(paths[0], options)]
    return [load_set(lambda n: only_section(paths[n], options), list(map(str, paths)), options)]


def only_section(path: Path, options: ImageOptions) -> Picture:
    first, *others = file_pictures(path, options)
    if others:
        raise InputError("its pages differ in size or type; process it on its own")
    return first


def load_references(task: Task, inputs: Sequence[Loaded], options: ImageOptions) -> list[Source]:
    """A reference for each section, turned to the orientation of its images."""
    assert task.reference is not None
    paths = [find_reference(file, task.reference) for file in task.group]
    if len(paths) > 1:

        def member(number: int) -> Picture:
            return _turned_like(only_section(paths[number], options), inputs[0], number)

        return [load_set(member, list(map(str, paths)), options).source]
    try:
        pictures = file_pictures(paths[0], options)
        if len(pictures) == len(inputs):
            turned = map(_turned_like, pictures, inputs)
            return [Source.of(picture, options) for picture in turned]
    except ImgpcaError as error:
        raise InputError(f"{paths[0]}: {error}") from error
    raise InputError(
        f"the reference has {len(pictures)} section(s) but the image {len(inputs)}; give a "
        "reference with the same pages"
    )


def _turned_like(reference: Picture, images: Loaded, number: int = 0) -> Picture:
    metadata = images.stated[number].metadata
    if orientation_of(reference.metadata) == orientation_of(metadata):
        return reference
    turned = turned_source(Source.of(reference, ImageOptions()), metadata)
    # Where the sizes deny it, a tool has dropped the tag without turning the pixels.
    return (
        turned.to_picture() if turned.spec.nyxc[1:3] == images.source.spec.nyxc[1:3] else reference
    )


def as_read_gives(source: Source, images: Loaded, options: ImageOptions) -> Source:
    """With a TIFF's T and Z as N, as programs expect them in the commands' `.ipca` and `.npy`."""
    is_tiff = any(stated.metadata.tiff_layout for stated in images.stated)
    return source.folded() if is_tiff and not options.axes else source
