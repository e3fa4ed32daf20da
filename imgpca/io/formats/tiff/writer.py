"""Write sources to a TIFF, a band of rows at a time, on the pages that their files had."""

import itertools
import math
import zlib
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, BinaryIO

import numpy as np
import tifffile
from tifffile import DATATYPE, FILETYPE, PHOTOMETRIC

from imgpca import limits
from imgpca.arrays import Array, concatenate
from imgpca.image.picture import Metadata, TiffTag
from imgpca.image.source import Source
from imgpca.image.spec import Region
from imgpca.io import tiff_tags as tags
from imgpca.io.capabilities import EMBEDDED, Capabilities
from imgpca.io.directories import LONG
from imgpca.io.exif import orientation_of
from imgpca.io.formats.tiff import cog
from imgpca.io.formats.tiff.layout import PLAIN_VALUES, dialect_of, in_file_axes, lay_out, layout_of
from imgpca.io.formats.tiff.metadata import (
    Entry,
    append_directories,
    page_entries,
)
from imgpca.io.pyramids import reduced
from imgpca.io.tiff_pages import Pages
from imgpca.notes import Note
from imgpca.pipeline.grid import excerpt_region
from imgpca.runtime.caching import cached_property
from imgpca.runtime.threads import allowed_threads

PAGE_HEADER_BYTES = 512
LARGEST_TILE = 4096
OVERVIEW_TILE = 128
DEFLATE_LEVELS = {"fast": 6, "normal": 10, "best": 12}  # of libdeflate
TRIAL_VALUES = 2**16
CAPABILITIES = Capabilities(
    None,
    (
        *EMBEDDED,
        "dpi",
        "max_value",
        "premultiplied",
        "cmyk",
        "tiff_tags",
        "nodata",
        "channel_names",
        "history",
    ),
    max_dpi=4e9,
    sections=True,
    parses_exif=True,
    white_in_bits=True,
)


def write(file: BinaryIO, sources: Sequence[Source], effort: str | None = None) -> list[Note]:
    """With an `effort`, the size of the file counts for more than the way its source was stored."""
    sources = list(map(in_file_axes, sources))
    notes: list[Note] = []
    if effort:
        sources = [_in_whole_bytes(source, notes) for source in sources]
    page_count = sum(map(_page_count, sources))
    pixel_bytes = sum(source.spec.nbytes for source in sources)
    bigtiff = pixel_bytes + PAGE_HEADER_BYTES * page_count > limits.TIFF_CLASSIC_BYTES
    described = lay_out(sources, page_count, notes)
    sections = list(map(Source.with_, sources, described))
    if len(sections) == 1 and layout_of(described[0]).cloud_optimised:
        cog.write(file, partial(_write_pages, sections, bigtiff, effort), pixel_bytes)
        first_pages = [0]
    else:
        first_pages = _write_pages(sections, bigtiff, effort, file)

    # What tifffile will not write is put into the finished file.
    by_first_page = dict(zip(first_pages, described, strict=True))
    _restore_black_and_white(file, by_first_page)
    exif = {page: metadata.exif for page, metadata in by_first_page.items() if metadata.exif}
    return notes + append_directories(file, exif)


def _in_whole_bytes(source: Source, notes: list[Note]) -> Source:
    """Values of 10 to 14 bits as 16, since tifffile compresses no others."""
    metadata = source.metadata
    layout = metadata.tiff_layout
    has_plain_values = layout is None or layout.photometric in PLAIN_VALUES
    if metadata.max_value is None or source.spec.dtype.itemsize != 2 or not has_plain_values:
        return source
    template = "a compressed TIFF cannot say that white is {}; the values stay and may look dark"
    notes.append(Note("white-lost", template, metadata.max_value))
    return source.with_(replace(metadata, max_value=None))


def _page_count(source: Source) -> int:
    layout = source.metadata.tiff_layout
    return Pages(layout).count if layout else source.spec.nyxc[0]


def _write_pages(
    sections: Sequence[Source],
    bigtiff: bool,
    effort: str | None,
    file: BinaryIO,
    opening: bytes | None = None,
) -> list[int]:
    """Returns the first page of each section. After an `opening`, the tiles are left empty."""
    first_pages = []
    written = 0
    with tifffile.TiffWriter(file, bigtiff=bigtiff, byteorder="<", ome=False) as writer:
        writer.filehandle.write(opening or b"")
        for source in sections:
            first_pages.append(written)
            full, *overviews = (
                _PageWriter(writer, level, bigtiff, effort, opening is not None)
                for level in (source, *_overviews(source))
            )
            if layout_of(source.metadata).file_pages:  # OME counts the pages
                written += full.write(below=overviews)
            else:
                written += sum(level.write() for level in (full, *overviews))
    return first_pages


def _overviews(source: Source) -> Iterator[Source]:
    spec = source.spec
    metadata = source.metadata
    layout = layout_of(source.metadata)
    reduction = TiffTag(0, tags.SUBFILE_TYPE, LONG, FILETYPE.REDUCEDIMAGE.to_bytes(4, "little"))
    palette = (tag for tag in metadata.tiff_tags if tag.code == tags.COLOUR_MAP)
    plain = Metadata(max_value=metadata.max_value, tiff_tags=(reduction, *palette))
    for size in layout.overviews:
        sides = dict(zip("YX", size, strict=True))
        shape = tuple(map(sides.get, spec.axes, spec.shape))
        stored_shape = tuple(map(sides.get, layout.axes, layout.shape))
        tile = layout.tile or (OVERVIEW_TILE, OVERVIEW_TILE)
        level = replace(plain, tiff_layout=replace(layout, shape=stored_shape, tile=tile))
        yield Source(reduced(source, shape), replace(spec, shape=shape), level)


def _restore_black_and_white(file: BinaryIO, sections: dict[int, Metadata]) -> None:
    """tifffile states the full range for YCbCr, and takes no other."""
    for start, metadata in sections.items():
        stated = tags.first_values(metadata.tiff_tags).get(tags.BLACK_AND_WHITE, b"")
        layout = layout_of(metadata)
        has_six_fractions = len(stated) == 48
        if not has_six_fractions or layout.photometric != PHOTOMETRIC.YCBCR:
            continue
        file.seek(0)
        with tifffile.TiffFile(file) as tiff:
            numbers = range(start, start + Pages(layout).count)
            pages = (tiff.pages.get(number).aspage() for number in numbers)
            offsets = [page.tags[tags.BLACK_AND_WHITE].valueoffset for page in pages]
        for offset in offsets:
            file.seek(offset)
            file.write(stated)


class _PageWriter:
    """Writes the pages of one section. A hollow one has headers, and one byte for each tile."""

    def __init__(
        self, writer: Any, source: Source, bigtiff: bool, effort: str | None, is_hollow: bool
    ) -> None:
        self._write = partial(writer.write, metadata=None)
        self._source = source
        self._metadata = source.metadata
        self._bigtiff = bigtiff
        self._effort = effort
        self._is_hollow = is_hollow
        self._layout = layout_of(source.metadata)
        self._pages = Pages(self._layout)
        self._planes_in_a_page = self._pages.samples if self._layout.page_axes == "SYX" else 1
        self._tile = _tile_of(self._pages, source.spec.dtype)
        # ImageJ's own way is one header, and then plain pixels. It reads compressed pages too.
        is_imagej = dialect_of(source.metadata) == "ImageJ"
        has_later_tags = any(tag.page for tag in source.metadata.tiff_tags)
        needs_pages = effort or has_later_tags or source.metadata.max_value is not None
        self._is_contiguous = is_imagej and not needs_pages
        self._tags_by_page: dict[int, list[TiffTag]] = defaultdict(list)
        for tag in source.metadata.tiff_tags:
            if tag.code in tags.KEPT or tags.is_makers(tag.code):
                self._tags_by_page[tag.page].append(tag)
        self._shared_tags = _shared_tags(source, self._tags_by_page[0])

    def write(self, below: Sequence["_PageWriter"] = ()) -> int:
        """Returns the number of pages written. Each has the levels `below` as subdirectories."""
        pages = self._pages
        # For each page in the file's order, its frame and the first of its channels.
        frames, places = np.divmod(np.argsort(pages.numbers, axis=None), pages.pages_in_a_frame)
        order = list(zip(frames.tolist(), (places * pages.samples).tolist(), strict=True))
        if self._is_contiguous:
            bands = (band for page in order for band in self._bands(*page, limits.TIFF_TILE_SIDE))
            self._write(
                bands, shape=(pages.count, *pages.page_shape), **self._coding, **self._tags(0)
            )
        else:
            for number, page in enumerate(order):
                self._write_page(number, *page, subifds=len(below) or None)
                for level in below:
                    level._write_page(number, *page)
        if self._layout.masked:
            self._write_mask()
        return pages.count + self._layout.masked

    def _write_page(self, number: int, frame: int, first_channel: int, **more: Any) -> None:
        """tifffile takes it whole, or tile by tile."""
        settings = self._coding | self._tags(number) | more
        self._write(self._pieces(frame, first_channel), shape=self._pages.page_shape, **settings)

    def _write_mask(self) -> None:
        """Alpha as a page of one bit, which is how GDAL marks the valid pixels."""
        channels = self._pages.shape[3]
        alpha = self._source.block(Region.whole(self._pages.shape), slice(channels - 1, channels))
        opaque = alpha[0, ..., 0] > 0
        kind = FILETYPE.MASK
        if tags.SUBFILE_TYPE in tags.first_values(self._metadata.tiff_tags):
            kind |= FILETYPE.REDUCEDIMAGE
        self._write(
            self._empty_tiles(planes=1) if self._is_hollow else opaque,
            shape=opaque.shape,
            dtype=bool,
            subfiletype=kind,
            tile=self._tile,
            software=False,
            compression="zlib",
            maxworkers=1,
        )

    def _bands(self, frame: int, first_channel: int, band_rows: int) -> Iterator[Array]:
        """A page's rows in the file's order, as YXS; a planar page goes plane by plane."""
        _, height, width, _ = self._pages.shape
        samples_in_a_plane = self._pages.samples // self._planes_in_a_page
        for plane in range(self._planes_in_a_page):
            in_page = slice(plane, plane + samples_in_a_plane)
            channels = slice(first_channel + in_page.start, first_channel + in_page.stop)
            for top in range(0, height, band_rows):
                rows = slice(top, min(top + band_rows, height))
                region = Region(slice(frame, frame + 1), rows, slice(0, width))
                samples = self._source.block(region, channels)[0]
                samples = self._pages.flip(samples, self._metadata.max_value, in_page)
                yield np.ascontiguousarray(samples, self._layout.dtype)

    def _empty_tiles(self, planes: int) -> Iterator[bytes]:
        counts = -(-np.array(self._pages.shape[1:3]) // np.array(self._tile))
        return itertools.repeat(b"\0", planes * int(counts.prod()))

    def _pieces(self, frame: int, first_channel: int) -> Iterator[Array | bytes]:
        """A page as tifffile takes it: whole, or as its tiles."""
        if self._is_hollow:
            yield from self._empty_tiles(self._planes_in_a_page)
        elif self._tile is None:
            planes = list(self._bands(frame, first_channel, self._pages.shape[1]))
            yield concatenate(planes).reshape(self._pages.page_shape)
        else:
            tile_rows, tile_columns = self._tile
            for band in self._bands(frame, first_channel, tile_rows):
                for left in range(0, band.shape[1], tile_columns):
                    yield band[:, left : left + tile_columns]

    @cached_property
    def _coding(self) -> dict[str, Any]:
        """The keywords of tifffile's `write` that hold for every page."""
        layout = self._layout
        white = self._metadata.max_value
        dtype = np.dtype(layout.dtype)
        settings: dict[str, Any] = {
            "dtype": layout.dtype,
            "photometric": layout.photometric,
            "planarconfig": {"YXS": "contig", "SYX": "separate"}.get(layout.page_axes),
            "extrasamples": layout.extra_samples or None,
            "iccprofile": self._metadata.icc_profile,
        }
        if self._is_contiguous:
            return settings
        settings.update(
            tile=self._tile, maxworkers=allowed_threads(), buffersize=limits.TIFF_CODING_BYTES
        )
        if white is not None:  # tifffile packs odd numbers of bits only without compression
            return settings | {"bitspersample": white.bit_length()}
        predictor = dtype.kind in "iu" and dtype.itemsize <= 4
        if self._effort:
            predictor = predictor and _gains_by_prediction(self._source)
            settings["compressionargs"] = {"level": DEFLATE_LEVELS[self._effort]}
        return settings | {"compression": "zlib", "predictor": predictor}

    def _tags(self, page: int) -> dict[str, Any]:
        """The keywords of tifffile's `write` that give a page its tags."""
        page_tags = self._tags_by_page.get(page, [])
        codes = {tag.code for tag in page_tags}
        carried = page_tags + [tag for tag in self._shared_tags if tag.code not in codes]
        values = {tag.code: tag.value for tag in reversed(carried)}
        settings: dict[str, Any] = {"software": False}
        stated = tags.resolution_of(values)
        if stated and (page or tags.dpi_of(values) == self._metadata.dpi):
            settings["resolution"], settings["resolutionunit"] = stated
        elif self._metadata.dpi:
            settings["resolution"] = self._metadata.dpi
            settings["resolutionunit"] = "inch"
        by_tifffile = {*tags.RESOLUTION, tags.BLACK_AND_WHITE}
        if self._layout.photometric == PHOTOMETRIC.PALETTE:
            colours = np.frombuffer(values[tags.COLOUR_MAP], "<u2").reshape(3, -1)
            spare = 2 ** (8 * np.dtype(self._layout.dtype).itemsize) - colours.shape[1]
            settings["colormap"] = np.pad(colours, ((0, 0), (0, spare)))
            by_tifffile.add(tags.COLOUR_MAP)
        entries = [_entry(tag) for tag in carried if tag.code not in by_tifffile]
        if page == 0:
            entries += self._section_entries(taken=values.keys())
        return settings | {"extratags": entries}

    def _section_entries(self, taken: Collection[int]) -> list[Entry]:
        """The XMP, history and EXIF, for the first page, but for the codes that it has already."""
        metadata = self._metadata
        entries: list[Entry] = []
        if metadata.xmp:
            entries.append((tags.XMP, DATATYPE.BYTE, len(metadata.xmp), metadata.xmp, True))
        history = "\n".join(metadata.history)
        if history:
            entries.append((tags.HISTORY, tags.ASCII, 0, history.encode(), True))
        if metadata.exif:
            from_exif = page_entries(metadata.exif, self._bigtiff)
            entries += [entry for entry in from_exif if entry[0] not in taken]
        return entries


def _gains_by_prediction(source: Source) -> bool:
    """Differences between neighbours suit smooth values, but spoil those that have few levels."""
    shape = source.spec.nyxc
    middle = excerpt_region((1, *shape[1:]), TRIAL_VALUES)
    middle = middle._replace(frames=slice(shape[0] // 2, shape[0] // 2 + 1))
    values = source.block(middle)
    differences = np.diff(values, axis=2, prepend=np.zeros_like(values[:, :, :1]))
    return len(zlib.compress(differences.tobytes())) < len(zlib.compress(values.tobytes()))


def _tile_of(pages: Pages, dtype: np.dtype[Any]) -> tuple[int, ...] | None:
    """The source's tiles if TIFF allows them. Otherwise strips, unless a page is large."""
    layout = pages.layout
    if layout.tile and all(0 < side <= LARGEST_TILE and side % 16 == 0 for side in layout.tile):
        return layout.tile
    is_large = math.prod(pages.page_shape) * dtype.itemsize > limits.HELD_BYTES
    if is_large or layout.cloud_optimised:
        return limits.TIFF_TILE_SIDE, limits.TIFF_TILE_SIDE
    return None


def _shared_tags(source: Source, first_page: Sequence[TiffTag]) -> list[TiffTag]:
    """The tags that every page of a section gets."""
    shared = [tag for tag in first_page if not tags.is_of_one_page(tag.code)]
    orientation = orientation_of(source.metadata)
    if orientation != 1:
        shared.append(TiffTag(0, tags.ORIENTATION, tags.SHORT, orientation.to_bytes(2, "little")))
    if source.spec.nodata is not None:
        text = _nodata_text(source.spec.nodata, source.spec.dtype)
        shared.append(TiffTag(0, tags.NODATA, tags.ASCII, text))
    return shared


def _nodata_text(nodata: float, dtype: np.dtype[Any]) -> bytes:
    if dtype.kind in "iu" and 2**53 < abs(nodata) <= 2**64:
        # GDAL would stop at an exponent, and as a float the largest value rounds up.
        return b"%d" % min(int(nodata), np.iinfo(dtype).max)
    return b"%.17g" % nodata


def _entry(tag: TiffTag) -> Entry:
    once = tags.is_of_one_page(tag.code)
    if tag.type in (DATATYPE.RATIONAL, DATATYPE.SRATIONAL):  # as bytes, tifffile miscounts them
        terms = np.frombuffer(tag.value, "<u4" if tag.type == DATATYPE.RATIONAL else "<i4").tolist()
        return tag.code, tag.type, len(terms) // 2, terms, once
    return tag.code, tag.type, 0, tag.value, once
