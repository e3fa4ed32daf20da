"""From the bytes of a file to its pixels."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from imgpca.codec import container, header, metadata
from imgpca.codec.container import Reader, damaged
from imgpca.codec.header import Header
from imgpca.codec.metadata import Member
from imgpca.codec.parts import ALPHA, BLOCKS, PIXELS, TOP_K, Part, group_parts
from imgpca.errors import FormatError
from imgpca.image.picture import Metadata
from imgpca.image.stack import Stack

if TYPE_CHECKING:
    from imgpca.models.model import Model


class Packed:
    """A file whose checksum and header are sound. Pixels are decoded only on request."""

    def __init__(self, data: bytes) -> None:
        chunks = container.unpack(data)
        if not chunks or chunks[0].tag != header.TAG:
            raise damaged("it does not start with a header")
        if any(chunk.tag == header.TAG for chunk in chunks[1:]):
            raise FormatError(
                "the .ipca file holds pages of unequal size; open it with imgpca.read_sections, "
                "or use the command imgpca decompress"
            )
        self.header = Header.from_bytes(chunks[0].payload)
        self.parts = group_parts(chunks[1:])
        frames, counts = self.header.shape[0], [part.frames for part in self.parts]
        if sum(counts) != frames or not all(counts):
            raise damaged("its parts do not add up to its frames")
        if any((ALPHA in part.finishes) != self.header.alpha for part in self.parts):
            raise damaged("its alpha is not as its header says")
        self.members = [Member("", frames, Metadata())]
        for chunk in chunks:
            if chunk.tag == metadata.TAG:
                self.members = metadata.read_members(chunk.payload, frames)
                break

    def decode(self, workers: int | None, model: "Model | None" = None) -> Stack:
        runs = self.decode_parts(workers, model)
        if len(self.parts) == 1:
            return next(runs)
        shape, dtype = self.header.shape, self.header.dtype
        pixels = np.empty(shape, dtype)
        alpha = np.empty((*shape[:3], 1), dtype) if self.header.alpha else None
        first = 0
        for run in runs:
            place = slice(first, first := first + len(run.pixels))
            pixels[place] = run.pixels
            if alpha is not None:
                alpha[place] = run.alpha
        return replace(run, pixels=pixels, alpha=alpha)

    def decode_parts(self, workers: int | None, model: "Model | None" = None) -> Iterator[Stack]:
        """Each run of frames in turn, for a stack too long to hold."""
        return (decode_part(part, self.header, model, workers) for part in self.parts)


def decode_part(part: Part, head: Header, model: "Model | None", workers: int | None) -> Stack:
    # The kernels load here, so that a look at the header stays quick.
    from imgpca.codec import side_chunks
    from imgpca.codec.blocks import adaptive_decoder
    from imgpca.codec.lossless import exact
    from imgpca.codec.top_k import top_k_decoder

    coders = {
        TOP_K: top_k_decoder.decode,
        BLOCKS: adaptive_decoder.decode,
        PIXELS: exact.decode_array,
    }
    reader = Reader(part.coded.payload)
    shape = reader.varint(), *head.shape[1:]
    if part.model_id is None:
        pixels = coders[part.coded.tag](reader, shape, head.dtype, workers)
    else:
        from imgpca.codec import model_decoder

        right = _require_model(part.model_id, model)
        pixels = model_decoder.decode(reader, shape, head.dtype, right, workers)
    return side_chunks.finish(pixels, head, part.finishes, workers)


def _require_model(wanted: str, model: "Model | None") -> "Model":
    if model is None or model.id != wanted:
        given = "none was given" if model is None else f"the one given is {model.id}"
        raise FormatError(
            f"the .ipca file was compressed with model {wanted}, but {given}; pass that model "
            "to decompress with --model (model in Python)"
        )
    return model
