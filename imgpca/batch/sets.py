"""Read one file, or several as one set."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from imgpca.errors import ImgpcaError, InputError
from imgpca.image.picture import Metadata, Picture
from imgpca.image.stack import Stack, as_stack, join_stacks
from imgpca.io.exif import orientation_of, turned
from imgpca.io.formats import read_sections
from imgpca.io.section import Section
from imgpca.options import ImageOptions


class LoadedFile(NamedTuple):
    blank: Picture  # as it was read, but for pixels that take no memory
    axes: str  # as the options took them
    frames: int


class LoadedSet(NamedTuple):
    stack: Stack
    files: list[LoadedFile]

    @property
    def frame_counts(self) -> list[int]:
        return [file.frames for file in self.files]

    @property
    def metadata(self) -> list[Metadata]:
        return [file.blank.metadata for file in self.files]

    def as_files(self, result: Stack) -> Iterator[Section]:
        """Each file's part of a result, with the axes and the alpha that the file itself stated."""
        for (blank, axes, _), part in zip(
            self.files, split(result, self.frame_counts), strict=True
        ):
            part = replace(part.clipped(blank.metadata.max_value), axes=axes)
            if blank.axes and (blank.axes, blank.alpha) != (axes, part.alpha is not None):
                picture = replace(blank, pixels=part.to_array(), nodata=part.nodata)
                part = as_stack(picture, ImageOptions())
            yield Section(part, blank.metadata)


def load_set(
    paths: Sequence[Path],
    options: ImageOptions,
    name_errors: bool = False,
    like: Sequence[LoadedSet] = (),
) -> LoadedSet:
    first, *others = load_sections(paths, options, name_errors, like)
    if others:
        raise InputError(f"the pages of {paths[0]} differ in size or type; save them separately")
    return first


def load_sections(
    paths: Sequence[Path],
    options: ImageOptions,
    name_errors: bool = False,
    like: Sequence[LoadedSet] = (),
) -> list[LoadedSet]:
    """The sections of one file, or the one section of a set.

    A reference is turned to the orientation of the images that it is `like`.
    """
    # In a set of files, mode "image" is about the set and does not tell each file's axes.
    each = replace(options, mode="auto") if len(paths) > 1 and options.mode == "image" else options
    parts: list[LoadedSet] = []
    for path in paths:
        try:
            pictures = read_sections(path, max_pixels=options.max_pixels)
            if len(pictures) > 1 and len(paths) > 1:
                raise InputError("its pages differ in size or type; process it on its own")
            parts += [_loaded(picture, each) for picture in pictures]
        except ImgpcaError as error:
            if len(paths) == 1 and not name_errors:
                raise
            raise InputError(f"{path}: {error}") from error
    if like:
        models = [(one.stack, metadata) for one in like for metadata in one.metadata]
        if len(models) != len(parts):
            raise InputError(
                f"the reference has {len(parts)} section(s) but the image {len(models)}; give a "
                "reference with the same pages"
            )
        parts = [_turned_like(part, *model) for part, model in zip(parts, models, strict=True)]
    if len(paths) == 1:
        return parts
    whole = join_stacks([part.stack for part in parts], list(map(str, paths)))
    return [LoadedSet(whole, [part.files[0] for part in parts])]


def _loaded(picture: Picture, options: ImageOptions) -> LoadedSet:
    stack = as_stack(picture, options)
    blank = replace(picture, pixels=np.broadcast_to(np.zeros((), picture.dtype), picture.shape))
    return LoadedSet(stack, [LoadedFile(blank, stack.axes, len(stack.pixels))])


def _turned_like(part: LoadedSet, model: Stack, metadata: Metadata) -> LoadedSet:
    stack = turned(part.stack, orientation_of(part.metadata[0]), orientation_of(metadata))
    # Where the sizes deny it, a tool has dropped the tag without turning the pixels.
    return (
        part._replace(stack=stack) if stack.pixels.shape[1:3] == model.pixels.shape[1:3] else part
    )


def split(stack: Stack, frame_counts: Sequence[int]) -> Iterator[Stack]:
    start = 0
    for count in frame_counts:
        yield stack if len(frame_counts) == 1 else stack.frames(start, count)
        start += count
