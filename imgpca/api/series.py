"""Whatever `fit` and `analyze` are given, as images that are opened one at a time."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import TypeAlias

import numpy as np
from PIL import Image

from imgpca.models.series import Part
from imgpca.options import ImageOptions
from imgpca.picture import Picture
from imgpca.vectorize.stack import ImageLike, Stack, as_picture, as_stack, is_image

Images: TypeAlias = ImageLike | Iterable[ImageLike]


def parts_of(images: Images, options: ImageOptions) -> Iterator[Part]:
    if _is_one(images):
        yield Part(as_stack(images, options), "")  # type: ignore[arg-type]
        return
    for number, image in enumerate(images):  # type: ignore[arg-type]
        yield Part(member_stack(image, options), f"image {number}")


def repeatable_parts(images: Images, options: ImageOptions) -> Callable[[], Iterator[Part]]:
    if isinstance(images, Iterator):
        images = [image.copy() if isinstance(image, np.ndarray) else image for image in images]
    return lambda: parts_of(images, options)


def member_stack(image: ImageLike, options: ImageOptions) -> Stack:
    """Mode "image" and a leading N in `axes` may speak of the series and not of its members."""
    picture = as_picture(image, options)
    if options.axes and len(options.axes) > picture.pixels.ndim:
        options = replace(options, axes=options.axes.removeprefix("N"))
    if options.mode == "image":
        options = replace(options, mode="auto")
    return as_stack(picture, options)


def _is_one(images: object) -> bool:
    if isinstance(images, list | tuple):
        return bool(images) and not is_image(images[0])
    is_array = hasattr(images, "__array__") or isinstance(images, Picture | Image.Image | str)
    return is_array or not isinstance(images, Iterable)
