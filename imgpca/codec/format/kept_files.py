"""The FILE chunk: a JPEG or a like file, kept as it is where coding it again would gain nothing."""

from typing import Any

import numpy as np

from imgpca.codec.format.container import FILE, Chunk, Part, Reader, damaged, varint
from imgpca.errors import InputError
from imgpca.image.source import Source
from imgpca.io.opening import Request, open_images, picture_of
from imgpca.io.registry import format_of_content
from imgpca.limits import count_pixels
from imgpca.options import AS_STATED

FORMATS = ("JPEG", "WEBP", "AVIF", "HEIF", "JPEG XL")


def part_of(content: bytes) -> Part:
    return Part(Chunk(FILE, varint(1) + content))


def content_of(part: Part) -> bytes:
    reader = Reader(part.coded.payload)
    reader.varint()  # its one frame
    return reader.rest()


def open_kept(content: bytes, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Source:
    """The file's picture, which must have this NYXC shape, with alpha, and this type."""
    try:
        format = format_of_content(content)
    except InputError as error:
        raise damaged("the file in it is not a picture") from error
    if format.name not in FORMATS:
        raise damaged(f"it holds a {format.name} file")
    format.load()  # whose library may be missing, which is no damage
    try:
        images = open_images(content, Request(max_pixels=count_pixels(shape)))
        source = Source.of(picture_of(images[0], stays_lazy=False), AS_STATED)
    except InputError as error:
        raise damaged(f"the {format.name} file in it does not open") from error
    spec = source.spec
    found_shape = *spec.nyxc[:3], spec.length("C")
    if len(images) > 1 or found_shape != shape or spec.dtype != dtype:
        raise damaged(f"the {format.name} file in it is not as its header says")
    return source
