"""Whatever `fit` and `analyze` are given, as images that are opened one at a time."""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from PIL import Image

from imgpca.errors import ImgpcaError, InputError
from imgpca.image.stack import ImageLike, Stack, as_picture, as_stack, is_image
from imgpca.io.folders import walk
from imgpca.io.formats import read_sections
from imgpca.io.suffixes import IMAGE_FORMATS
from imgpca.models.series import Part
from imgpca.options import ImageOptions

Images: TypeAlias = ImageLike | os.PathLike[str] | Iterable[ImageLike | os.PathLike[str]]


def parts_of(images: Images, options: ImageOptions) -> Iterator[Part]:
    given: Any = images
    alone = _is_one(given)
    for number, image in enumerate([given] if alone else given):
        if isinstance(image, str | os.PathLike):
            yield from _path_parts(Path(image), options, alone)
        else:
            yield Part(_stack(image, options, alone), "" if alone else f"image {number}")


def repeatable_parts(images: Images, options: ImageOptions) -> Callable[[], Iterator[Part]]:
    if isinstance(images, Iterator):
        images = [image.copy() if isinstance(image, np.ndarray) else image for image in images]
    return lambda: parts_of(images, options)


def file_parts(path: Path, inner: Path, options: ImageOptions, alone: bool) -> list[Part]:
    """The sections of a file, whose group is the folder in which its `inner` path lies."""
    group = inner.parent.as_posix() if inner.parent.name else ""
    pictures = read_sections(path, max_pixels=options.max_pixels)
    return [Part(_stack(picture, options, alone), str(path), group) for picture in pictures]


def _path_parts(given: Path, options: ImageOptions, alone: bool) -> Iterator[Part]:
    is_folder = given.is_dir()
    for path in walk(given, IMAGE_FORMATS) if is_folder else [given]:
        inner = path.relative_to(given) if is_folder else Path(path.name)
        try:
            parts = file_parts(path, inner, options, alone and not is_folder)
        except ImgpcaError as error:
            raise InputError(f"{path}: {error}") from error
        yield from parts


def _stack(image: ImageLike, options: ImageOptions, alone: bool) -> Stack:
    """Mode "image" and a leading N in `axes` may speak of a series and not of its members."""
    picture = as_picture(image, options)
    if not alone and options.axes and len(options.axes) > picture.pixels.ndim:
        options = replace(options, axes=options.axes.removeprefix("N"))
    if not alone and options.mode == "image":
        options = replace(options, mode="auto")
    return as_stack(picture, options)


def _is_one(images: object) -> bool:
    if isinstance(images, list | tuple):
        return bool(images) and not (
            is_image(images[0]) or isinstance(images[0], str | os.PathLike)
        )
    is_single = hasattr(images, "__array__") or isinstance(images, Image.Image | str)
    return is_single or not isinstance(images, Iterable)
