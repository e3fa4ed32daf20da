"""From a file to its pixels, a part at a time."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from itertools import accumulate
from typing import TYPE_CHECKING, Any

import numpy as np

from imgpca import limits
from imgpca.arrays import Array, to_dtype
from imgpca.codec.format import container, header, kept_files, metadata
from imgpca.codec.format.container import ALPHA, CODERS, FILE, MASK, Part, Reader, damaged
from imgpca.codec.format.index import Index, Span, read_index
from imgpca.errors import FormatError, ImgpcaError, InputError
from imgpca.image.complex_values import from_pairs, part_type
from imgpca.image.picture import Metadata
from imgpca.image.source import FrameArray, Member, Source
from imgpca.image.spec import Region
from imgpca.image.stack import Stack
from imgpca.limits import check_pixels, count_pixels
from imgpca.locations import Location, reading
from imgpca.notes import Option, Sentence
from imgpca.pipeline.grid import ChunkCache, Grid, GridChunk
from imgpca.runtime.caching import cached_property
from imgpca.runtime.progress import counted
from imgpca.runtime.threads import ordered_map

if TYPE_CHECKING:
    from imgpca.models.model import Model

MAX_NAMED_PARTS = 5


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
    parts : int
        How many pieces of it are decoded and checked apart from each other.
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
    parts: int = 1

    def to_record(self) -> dict[str, Any]:
        """The facts, under the keys that the command's JSON has."""
        return asdict(self)


class Packed(FrameArray):
    """One section of a file. A part is checked and decoded when it is read.

    With `clips`, values are kept to the white of the file that they came from, and to its alpha.
    With `rescues`, what is damaged reads as blank.
    """

    reads_regions = True

    def __init__(
        self,
        location: Location,
        index: Index,
        number: int,
        model: "Model | None",
        clips: bool,
        rescues: bool,
        cache: ChunkCache | None = None,
    ) -> None:
        self._arguments = location, index, number, model, clips, rescues
        self._location = location
        self._index = index
        self._model = model
        self._rescues = rescues
        self._number = number
        self._cache = cache or ChunkCache(parallel=True)
        self.is_shared = not isinstance(location, bytes)

        listing = index.sections[number]
        self.mode, spec, rmse = header.read_head(listing.header[container.HEAD])
        if container.OWN_AXES in listing.header:
            spec = header.read_own_axes(listing.header[container.OWN_AXES], spec)
        super().__init__(replace(spec, masked=listing.masked))
        self.grid = header.read_grid(listing.header.get(container.GRID), spec, listing.frames)
        self._parts = listing.parts
        self._loss = (f"stored with loss by imgpca: RMS error {rmse:.4g}",) if rmse else ()

        payload = self._bytes_at(listing.members) if listing.members else b""
        self._has_lost_members = payload is None
        if self._has_lost_members and not rescues:
            raise damaged("in its names and metadata", can_rescue=True)
        self.listed = [Member("", self.spec, Metadata())]
        self._within_alpha = False
        if payload:
            self.listed, self._within_alpha = metadata.read_members(payload, self.spec)
        self.starts = [0, *accumulate(member.frames for member in self.listed)]  # their frames
        has_white = any(member.metadata.max_value for member in self.listed)
        self._clips = clips and (self._within_alpha or has_white)

    def __reduce__(self) -> tuple[Any, ...]:
        return Packed, self._arguments

    @property
    def is_archive(self) -> bool:
        return bool(self.listed[0].name)

    @property
    def names(self) -> list[str]:
        return [member.name for member in self.listed]

    @cached_property
    def members(self) -> list[Member]:
        """One kept file has its metadata in itself, and is decoded for that."""
        if self.mode == header.KEPT_FILES and self.spec.nyxc[0] == 1 and not self.is_archive:
            chunk = next(iter(self.grid))
            return [Member("", self.spec, self._open_kept(self._part(chunk), chunk).metadata)]
        return [
            member._replace(metadata=self._with_loss(member.metadata)) for member in self.listed
        ]

    def kept_file(self, frame: int) -> bytes | None:
        """The bytes of the file that a frame is, if that was kept and is sound."""
        data = self._bytes_at(self._parts[frame]) if self._has_kept_files else None
        return None if data is None else kept_files.content_of(Part.parse(data))

    @property
    def _has_kept_files(self) -> bool:
        return self.mode == header.KEPT_FILES and len(self._parts) == self.spec.nyxc[0]

    def _open_kept(self, part: Part, chunk: GridChunk) -> Source:
        shape = *chunk.core.shape, self.spec.length("C")
        return kept_files.open_kept(kept_files.content_of(part), shape, self.spec.dtype)

    def batches(self, max_pixels: int) -> Grid:
        """Runs of parts, each with work for all cores."""
        allowed = max_pixels // count_pixels((1, 1, 1, self.spec.length("C")))
        return self.grid.merged(min(2 * limits.CHUNK_VALUES // self.spec.nyxc[3], allowed))

    def require_small_parts(
        self, max_pixels: int | None, error: type[ImgpcaError] = InputError
    ) -> None:
        check_pixels(self._largest_part, max_pixels, error)

    @cached_property
    def _largest_part(self) -> int:
        return count_pixels((*self.grid.largest, self.spec.nyxc[3]))

    def to_source(self, max_pixels: int | None, error: type[ImgpcaError] = InputError) -> Source:
        """An archive comes as one stack, whose members have the metadata of the single files."""
        self.require_small_parts(max_pixels, error)
        source = Source(self, self.spec, self._with_loss(Metadata()), max_pixels)
        return source.with_members(self.members)

    def info(self) -> Info:
        spec = self.spec
        size = self._index.size
        first = self._part(next(iter(self.grid)))
        return Info(
            version=self._index.version,
            codec=CODERS[first.coded.tag],
            mode=self.mode,
            k=None if self.mode == "adaptive" else first.k,
            model=first.model_id,
            shape=spec.shape,
            axes=spec.axes,
            dtype=spec.dtype.name,
            alpha=spec.alpha,
            nodata=spec.nodata,
            bytes=size,
            ratio=spec.nbytes / size,
            names=tuple(filter(None, self.names)),
            parts=len(self._parts),
        )

    @cached_property
    def lost_parts(self) -> list[Region]:
        """Those that are cut off or fail their checksums."""
        return [
            chunk.core
            for chunk, span in zip(self.grid, self._parts, strict=True)
            if span.checksum is not None and self._bytes_at(span) is None
        ]

    def damage(self) -> list[str]:
        """All that the checksums show to be wrong, in words."""
        found = []
        if self._index.fault:
            found.append(self._index.fault)
        if self._has_lost_members:
            found.append("its names and metadata are lost")
        lost = self.lost_parts
        if lost:
            places = "; ".join(map(self._place, lost[:MAX_NAMED_PARTS]))
            if len(lost) > MAX_NAMED_PARTS:
                places += f"; and {len(lost) - MAX_NAMED_PARTS} more"
            found.append(f"{len(lost)} of {len(self._parts)} parts lost: {places}")
        return found

    def require_sound(self, max_pixels: int | None = None) -> None:
        """Raise for any damage. Given a limit for the size of a part, decode them all too."""
        found = self.damage()
        if found:
            raise damaged(", and ".join(found), can_rescue=True)
        if max_pixels:
            self.require_small_parts(max_pixels, FormatError)
            chunks = list(self.grid)
            sizes = ordered_map(lambda chunk: self._decode(chunk).size, chunks)
            list(counted(sizes, len(chunks)))

    def read(self, region: Region, channels: slice) -> Array:
        return self._cache.read(self.grid, region, self._decode, self._number)[..., channels]

    def _with_loss(self, about: Metadata) -> Metadata:
        return replace(about, history=about.history + self._loss) if self._loss else about

    def _place(self, region: Region) -> str:
        """In words, such as "frames 0:16, rows 64:128"."""
        names = "frames", "rows", "columns"
        cut = [
            f"{name} {run.start}:{run.stop}"
            for name, run, length in zip(names, region, self.spec.nyxc, strict=False)
            if run != slice(0, length)
        ]
        return ", ".join(cut) or "all pixels"

    def _bytes_at(self, span: Span) -> bytes | None:
        with reading(self._location) as file:
            return span.read(file)

    def _part(self, chunk: GridChunk) -> Part:
        data = self._bytes_at(self._parts[chunk.number])
        if data is None:
            raise damaged(f"in {self._place(chunk.core)}", can_rescue=True)
        part = Part.parse(data)
        spec = self.spec
        if part.coded.tag != FILE and (ALPHA in part.side_chunks) != spec.alpha:
            raise damaged("its alpha is not as its header says")
        has_unlisted_mask = MASK in part.side_chunks and not spec.masked
        if part.frames != chunk.core.shape[0] or has_unlisted_mask:
            raise damaged("a part is not as its index says")
        return part

    def _decode(self, chunk: GridChunk) -> Array:
        from imgpca.codec.format.side_chunks import finished

        spec = self.spec
        shape = (*chunk.core.shape, self.spec.nyxc[3])
        if self._rescues and chunk.core in self.lost_parts:
            return self._blank(chunk.core)
        part = self._part(chunk)
        if part.coded.tag == FILE:
            return self._open_kept(part, chunk).whole().to_block()
        if spec.is_complex:
            shape = (*shape[:3], 2 * shape[3])
        values = decode_values(part, shape, part_type(spec.dtype), self._model)
        stack = finished(values, spec.nodata, part.side_chunks)
        if self._clips:
            self._clip(stack, chunk.core.frames.start)
        block = from_pairs(stack.to_block()) if spec.is_complex else stack.to_block()
        return np.ma.asarray(block) if spec.masked else block

    def _clip(self, stack: Stack, first_frame: int) -> None:
        """Keep each member's frames of a part to its white and to their alpha, in place."""
        first = bisect_right(self.starts, first_frame) - 1
        end = bisect_left(self.starts, first_frame + len(stack.pixels))
        for number in range(first, end):
            start = max(self.starts[number] - first_frame, 0)
            frames = slice(start, self.starts[number + 1] - first_frame)
            pixels = stack.pixels[frames]
            white = self.listed[number].metadata.max_value
            pixels[:] = Stack(pixels, nodata=self.spec.nodata).clipped(white).pixels
            if self._within_alpha and stack.alpha is not None:
                np.minimum(pixels, stack.alpha[frames], out=pixels)

    def _blank(self, region: Region) -> Array:
        """What says most clearly that there is no value: a mask, nodata, NaN, or else 0."""
        spec = self.spec
        fill = np.nan if spec.nodata is None else spec.nodata
        value = np.array([fill if spec.dtype.kind in "fc" else np.nan_to_num(fill)], float)
        value = to_dtype(value, part_type(spec.dtype))
        block = np.full((*region.shape, spec.length("C")), value, spec.dtype.newbyteorder("="))
        return np.ma.masked_array(block, True) if spec.masked else block


def open_packed(
    location: Location, model: "Model | None" = None, clips: bool = True, rescues: bool = False
) -> list[Packed]:
    """The sections of a file."""
    location = location if isinstance(location, bytes) else location.absolute()
    with reading(location) as file:
        index = read_index(file)
    numbers = range(len(index.sections))
    cache = ChunkCache(parallel=True)
    return [Packed(location, index, number, model, clips, rescues, cache) for number in numbers]


def only_section(sections: Sequence[Packed]) -> Packed:
    if len(sections) > 1:
        raise FormatError(
            "the .ipca file holds images of unequal size; open it with imgpca.Archive, "
            "or use the command imgpca decompress"
        )
    return sections[0]


def decode_values(
    part: Part, shape: tuple[int, ...], dtype: np.dtype[Any], model: "Model | None"
) -> Array:
    """A part's values in their own type, before they are finished."""
    # The kernels load here, so that a look at the header stays quick.
    from imgpca.codec.blocks import adaptive_decoder
    from imgpca.codec.format import companding, opsin, side_chunks
    from imgpca.codec.lossless import exact, fast, palette
    from imgpca.codec.top_k import decoder as top_k_decoder

    coders = {
        container.TOP_K: top_k_decoder.decode,
        container.BLOCKS: adaptive_decoder.decode,
        container.SHAPED_BLOCKS: adaptive_decoder.decode_shaped,
        container.PIXELS: exact.decode_array,
        container.FAST_PIXELS: fast.decode_array,
        container.PALETTE: palette.decode_array,
    }
    # After these the coder held floats on another scale, from which they lead back to pixels.
    inverses = {container.CURVES: companding.expand, container.OPSIN: opsin.decode}
    chunks = part.side_chunks
    mappings = [tag for tag in inverses if tag in chunks]
    if len(mappings) > 1 or (mappings and part.coded.tag == container.MODEL):
        raise damaged("a part has chunks that exclude each other")
    dtype = dtype.newbyteorder("=")
    coded_type = np.dtype(np.float32) if mappings else dtype

    reader = Reader(part.coded.payload)
    reader.varint()  # its frames
    if part.model_id is None:
        values = coders[part.coded.tag](reader, shape, coded_type)
    else:
        model = _require_model(part.model_id, model)
        values = top_k_decoder.decode_by_model(reader, shape, dtype, model)
    if container.CORRECTIONS in chunks:
        side_chunks.apply_corrections(values, chunks[container.CORRECTIONS])
    for tag in mappings:
        values = inverses[tag](Reader(chunks[tag]), values, dtype)
    return values


def _require_model(wanted: str, model: "Model | None") -> "Model":
    if model is None or model.id != wanted:
        given = "none was given" if model is None else f"the one given is {model.id}"
        template = "the .ipca file was compressed with model {}, but {}; give that one as {}"
        raise FormatError(Sentence(template, wanted, given, Option("model")))
    return model
