"""From a file to its pixels, a part at a time."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from imgpca.arrays import Array
from imgpca.codec import container, header, metadata
from imgpca.codec.container import ALPHA, CODERS, MASK, Chunk, Entry, Part, Reader, damaged, newer
from imgpca.codec.metadata import Member
from imgpca.errors import FormatError, ImgpcaError, InputError
from imgpca.image.picture import Metadata
from imgpca.image.source import FrameArray, Source
from imgpca.image.spec import Region
from imgpca.image.stack import Stack
from imgpca.limits import check_pixels, count_pixels
from imgpca.locations import Location, reading
from imgpca.pipeline.grid import ChunkCache, GridChunk

if TYPE_CHECKING:
    from imgpca.models.model import Model


@dataclass(frozen=True)
class Info:
    """What an `.ipca` file holds.

    Attributes
    ----------
    version : int
        Of the format.
    codec, mode, k
        The coder of its first part, the mode that was used, and the count of components if any.
    model : str or None
        The id of the model that it needs.
    shape, axes, dtype, alpha, nodata
        Of the array that `decompress` gives.
    bytes, ratio
        The size of the file, and raw pixel bytes over that.
    names : tuple of str
        The files in an archive.
    """

    version: int
    codec: str
    mode: str
    k: int | None
    model: str | None
    shape: tuple[int, ...]
    axes: str
    dtype: str
    alpha: bool
    nodata: float | None
    bytes: int
    ratio: float
    names: tuple[str, ...]


class Packed(FrameArray):
    """One section of a file whose checksum is right. A part is decoded when it is read.

    With `clips`, values are kept to the white of the file that they came from, and to its alpha.
    """

    def __init__(
        self, location: Location, entries: Sequence[Entry], model: "Model | None", clips: bool
    ) -> None:
        self._location, self._model, self._cache = location, model, ChunkCache()
        self._arguments = location, entries, model, clips
        self._parts, about = _grouped(entries)
        with reading(location) as file:
            payloads = {tag: entry.read(file).payload for tag, entry in about.items()}
        self.mode, spec = header.read_head(payloads[header.HEAD])
        if header.OWN_AXES in payloads:
            spec = header.read_own_axes(payloads[header.OWN_AXES], spec)
        super().__init__(replace(spec, masked=any(MASK in part for part in self._parts)))
        # With the first bytes of their coders' chunks, which is enough to describe them.
        self._outlines = [Part(Chunk(e.tag, e.head)) for e in entries if e.tag in CODERS]
        counts = [outline.frames for outline in self._outlines]
        self.grid = header.read_grid(payloads.get(header.GRID), spec, counts)
        if any((ALPHA in part) != spec.alpha for part in self._parts):
            raise damaged("its alpha is not as its header says")
        self.members = [Member("", spec.nyxc[0], Metadata())]
        if metadata.TAG in payloads:
            self.members = metadata.read_members(payloads[metadata.TAG], spec.nyxc[0])
        self._clips = clips and any(m.metadata.max_value or m.within_alpha for m in self.members)
        self._size = entries[-1].start + entries[-1].length + container.CHECKSUM.size
        self.is_shared = not isinstance(location, bytes)

    def __reduce__(self) -> tuple[Any, ...]:
        return Packed, self._arguments

    def to_source(self, max_pixels: int | None, error: type[ImgpcaError] = InputError) -> Source:
        """An archive comes as one stack, without the metadata of its single files."""
        largest = (int(np.diff(edges).max()) for edges in self.grid.edges)
        check_pixels(count_pixels((*largest, self.spec.nyxc[3])), max_pixels, error)
        about = self.members[0].metadata if len(self.members) == 1 else Metadata()
        return Source(self, self.spec, about, max_pixels)

    def info(self) -> Info:
        """`bytes` counts the file up to the end of this section."""
        spec, first = self.spec, self._outlines[0]
        return Info(
            version=container.VERSION,
            codec=CODERS[first.coded.tag],
            mode=self.mode,
            k=None if self.mode == "adaptive" else first.k,
            model=first.model_id,
            shape=spec.shape,
            axes=spec.axes,
            dtype=spec.dtype.name,
            alpha=spec.alpha,
            nodata=spec.nodata,
            bytes=self._size,
            ratio=spec.nbytes / self._size,
            names=tuple(member.name for member in self.members if member.name),
        )

    def read(self, region: Region, channels: slice) -> Array:
        return self._cache.read(self.grid, region, self._decode)[..., channels]

    def _decode(self, chunk: GridChunk) -> Array:
        with reading(self._location) as file:
            coded, *side = (entry.read(file) for entry in self._parts[chunk.number].values())
        spec, shape = self.spec, (*chunk.core.shape, self.spec.nyxc[3])
        stack = decode_part(Part(coded, dict(side)), shape, spec.dtype, spec.nodata, self._model)
        if self._clips:
            first = -chunk.core.frames.start
            for member in self.members:
                frames = slice(max(first, 0), max(first + member.frames, 0))
                first += member.frames
                own = Stack(stack.pixels[frames], nodata=spec.nodata)
                own.pixels[:] = own.clipped(member.metadata.max_value).pixels
                if member.within_alpha and stack.alpha is not None:
                    np.minimum(own.pixels, stack.alpha[frames], out=own.pixels)
        return np.ma.asarray(stack.to_block()) if spec.masked else stack.to_block()


def open_packed(
    location: Location, model: "Model | None" = None, clips: bool = True
) -> list[Packed]:
    """The sections of a file, each of which starts at a HEAD chunk."""
    location = location if isinstance(location, bytes) else location.absolute()
    with reading(location) as file:
        entries = container.index(file)
    starts = [number for number, entry in enumerate(entries) if entry.tag == header.HEAD]
    if starts[:1] != [0]:
        raise damaged("it does not start with a header")
    ends = [*starts[1:], len(entries)]
    return [Packed(location, entries[a:b], model, clips) for a, b in zip(starts, ends, strict=True)]


def only_section(sections: Sequence[Packed]) -> Packed:
    if len(sections) > 1:
        raise FormatError(
            "the .ipca file holds pages of unequal size; open it with imgpca.read_sections, "
            "or use the command imgpca decompress"
        )
    return sections[0]


def _grouped(entries: Sequence[Entry]) -> tuple[list[dict[bytes, Entry]], dict[bytes, Entry]]:
    """The chunks of each part, its coder's first, and the chunks about the whole section."""
    parts: list[dict[bytes, Entry]] = []
    about: dict[bytes, Entry] = {}
    for entry in entries:
        if entry.tag in CODERS:
            parts.append({entry.tag: entry})
        elif entry.tag in container.SIDE_CHUNKS:
            if not parts or entry.tag in parts[-1]:
                raise damaged(f"chunk {entry.tag!r} is out of place")
            parts[-1][entry.tag] = entry
        elif entry.tag in (header.HEAD, header.OWN_AXES, header.GRID, metadata.TAG):
            about.setdefault(entry.tag, entry)
        elif not entry.tag[:1].islower():  # which would mark it as safe to skip
            raise newer(f"chunk {entry.tag!r}")
    return parts, about


def decode_part(
    part: Part,
    shape: tuple[int, ...],
    dtype: np.dtype[Any],
    nodata: float | None,
    model: "Model | None",
) -> Stack:
    # The kernels load here, so that a look at the header stays quick.
    from imgpca.codec import side_chunks, top_k_decoder
    from imgpca.codec.blocks import adaptive_decoder
    from imgpca.codec.lossless import exact

    coders = {
        container.TOP_K: top_k_decoder.decode,
        container.BLOCKS: adaptive_decoder.decode,
        container.PIXELS: exact.decode_array,
    }
    reader = Reader(part.coded.payload)
    reader.varint()  # its frames
    if part.model_id is None:
        pixels = coders[part.coded.tag](reader, shape, dtype)
    else:
        right = _require_model(part.model_id, model)
        pixels = top_k_decoder.decode_by_model(reader, shape, dtype, right)
    return side_chunks.apply_side_chunks(pixels, nodata, part.side_chunks)


def _require_model(wanted: str, model: "Model | None") -> "Model":
    if model is None or model.id != wanted:
        given = "none was given" if model is None else f"the one given is {model.id}"
        raise FormatError(
            f"the .ipca file was compressed with model {wanted}, but {given}; pass that model "
            "to decompress with --model (model in Python)"
        )
    return model
