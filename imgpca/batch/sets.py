"""Read one file, or several as one set."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from imgpca.errors import ImgpcaError, InputError
from imgpca.files.formats import read
from imgpca.options import ImageOptions
from imgpca.picture import Metadata
from imgpca.vectorize.stack import Stack, as_stack, join_stacks


class LoadedSet(NamedTuple):
    stack: Stack
    frame_counts: list[int]
    metadata: list[Metadata]


def load_set(paths: Sequence[Path], options: ImageOptions, name_errors: bool = False) -> LoadedSet:
    # In a set of files, mode "image" is about the set and does not tell each file's axes.
    each = replace(options, mode="auto") if len(paths) > 1 and options.mode == "image" else options
    stacks, metadata = [], []
    for path in paths:
        try:
            picture = read(path)
            stacks.append(as_stack(picture, each))
        except ImgpcaError as error:
            if len(paths) == 1 and not name_errors:
                raise
            raise InputError(f"{path}: {error}") from error
        metadata.append(picture.metadata)
    whole = stacks[0] if len(stacks) == 1 else join_stacks(stacks, list(map(str, paths)))
    return LoadedSet(whole, [len(stack.pixels) for stack in stacks], metadata)


def split(stack: Stack, frame_counts: Sequence[int]) -> Iterator[Stack]:
    start = 0
    for count in frame_counts:
        yield stack if len(frame_counts) == 1 else stack.frames(start, count)
        start += count
