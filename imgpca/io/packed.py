"""Open `.ipca` files, with their sections and their members."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from imgpca.codec.decoder import Packed
from imgpca.codec.sections import split_sections
from imgpca.image.picture import Metadata, Picture
from imgpca.image.stack import Stack
from imgpca.io.section import Section
from imgpca.limits import check_total_pixels

if TYPE_CHECKING:
    from imgpca.models.model import Model


def open_packed(path: Path, max_pixels: int) -> list[Packed]:
    """Each section, checked but not decoded."""
    sections = [Packed(data) for data in split_sections(path.read_bytes())]
    check_total_pixels((section.header.shape for section in sections), max_pixels)
    return sections


def read_packed(path: Path, max_pixels: int, model: "Model | None") -> list[Picture]:
    """An archive comes as one stack, without the metadata of its single files."""
    pictures = []
    for packed in open_packed(path, max_pixels):
        metadata = packed.members[0].metadata if len(packed.members) == 1 else Metadata()
        stack = packed.decode(None, model).clipped(metadata.max_value)
        pictures.append(Section(stack, metadata).to_picture())
    return pictures


def blank_stack(packed: Packed) -> Stack:
    """A stack of the shape and type that decoding will give, which takes no memory."""
    header = packed.header
    pixels = np.broadcast_to(np.zeros((), header.dtype), header.shape)
    alpha = pixels[..., :1] if header.alpha else None
    return Stack(pixels, header.axes, alpha, header.nodata, header.colour)


def members_of(packed: Packed, stack: Stack) -> Iterator[Section]:
    """Each member's frames of the stack."""
    start = 0
    for member in packed.members:
        own = stack if len(packed.members) == 1 else stack.frames(start, member.frames)
        yield Section(own, member.metadata)
        start += member.frames
