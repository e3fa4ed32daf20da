"""Write sources to a TIFF, a band of rows at a time, on the pages that their files had."""

import itertools
import json
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, BinaryIO

import numpy as np
import tifffile
from tifffile import DATATYPE, EXTRASAMPLE, FILETYPE, PHOTOMETRIC

from imgpca import limits
from imgpca.arrays import Array, concatenate
from imgpca.image.picture import Metadata, TiffLayout, TiffTag
from imgpca.image.source import Source
from imgpca.image.spec import Region, Spec
from imgpca.io import tiff_tags as tags
from imgpca.io.capabilities import EMBEDDED, Capabilities
from imgpca.io.exif import orientation_of
from imgpca.io.formats.tiff.layout import Pages
from imgpca.io.formats.tiff.metadata import Entry, append_directories, ome_description, page_entries
from imgpca.runtime.threads import allowed_threads

CLASSIC_BYTES = 4_000_000_000  # leaves room under 2**32 for tags, and for deflate's worst case
PAGE_HEADER_BYTES = 512
USUAL_TILE, LARGEST_TILE = 512, 4096
CODING_BYTES = 2**24  # of tiles that wait for tifffile's threads
CAPABILITIES = Capabilities(
    None,
    (*EMBEDDED, "dpi", "max_value", "premultiplied", "cmyk", "tiff_tags", "nodata"),
    max_dpi=4e9,
    sections=True,
    parses_exif=True,
    white_in_bits=True,
)


def write(file: BinaryIO, sources: Sequence[Source]) -> list[str]:
    sources = list(map(_in_file_axes, sources))
    layouts = [source.metadata.tiff_layout for source in sources]
    count = sum(
        Pages(layout).count if layout else source.spec.nyxc[0]
        for layout, source in zip(layouts, sources, strict=True)
    )
    bigtiff = sum(one.spec.nbytes for one in sources) + PAGE_HEADER_BYTES * count > CLASSIC_BYTES
    notes: list[str] = []
    exif_by_page, written = {}, 0
    with tifffile.TiffWriter(file, bigtiff=bigtiff, byteorder="<", ome=False) as writer:
        for source in sources:
            metadata, lost = _with_true_layout(source, count, len(sources))
            notes += lost
            if metadata.exif:
                exif_by_page[written] = metadata.exif
            written += _PageWriter(writer, source, metadata, bigtiff).write()
    append_directories(file, exif_by_page)
    return notes


def _in_file_axes(source: Source) -> Source:
    """Undo a reading of the axes that was only for the work, such as pages taken as bands."""
    if source.metadata.tiff_layout is None or {*source.spec.axes} & {*"TZ"}:
        return source
    pages = Pages(source.metadata.tiff_layout)
    shape = tuple(pages.shape["NYXC".index(axis)] for axis in pages.picture_axes)
    if _shape(source.spec) == pages.shape or source.spec.shape != shape:
        return source
    return source.with_(axes=pages.picture_axes, alpha=False, colour=False)


def _shape(spec: Spec) -> tuple[int, ...]:
    return *spec.nyxc[:3], spec.length("C")


def _with_true_layout(source: Source, file_pages: int, sections: int) -> tuple[Metadata, list[str]]:
    """The metadata with the source's layout if the pixels still fit it, or else a plain one."""
    spec, metadata, layout = source.spec, source.metadata, source.metadata.tiff_layout
    dialect = tags.dialect_of(tags.first_values(metadata.tiff_tags).get(tags.DESCRIPTION, b""))
    if (
        layout is not None
        and _fits(spec, Pages(layout))
        and layout.file_pages in (0, file_pages)
        and (dialect != "ImageJ" or sections == 1)
    ):
        described = dialect or "C" not in layout.axes[: -len(layout.page_axes)]
        return (metadata if described else _described(metadata, layout)), []
    outdated = {tags.SUBFILE_TYPE, tags.COLOUR_MAP, *tags.IMAGEJ}
    outdated |= {tags.DESCRIPTION} if dialect else set()
    kept = tuple(tag for tag in metadata.tiff_tags if not tag.page and tag.code not in outdated)
    plain, is_calibrated = _plain_layout(spec, metadata), dialect in ("ImageJ", "OME")
    spacing = () if is_calibrated else metadata.spacing
    ome = ome_description(plain, spacing) if sections == 1 else None
    notes = []
    if is_calibrated:
        notes.append(f"the pixels no longer fit the {dialect} calibration, which is left out")
    elif metadata.spacing and not ome:
        notes.append("only a stack in T or Z gets OME-XML, so the spacing is left out")
    return _described(replace(metadata, tiff_layout=plain, tiff_tags=kept), plain, ome), notes


def _fits(spec: Spec, pages: Pages) -> bool:
    """Frames that are only counted fit any axes; named ones must be the file's."""
    axes, shape = pages.own_axes_and_shape
    own = replace(spec, axes=axes, shape=shape)
    named = [(one.frame_axes, one.frame_shape) for one in (spec, own)]
    is_same = pages.shape == _shape(spec) and pages.layout.dtype == spec.dtype.name
    return is_same and (spec.frame_axes in ("", "N") or named[0] == named[1])


def _described(metadata: Metadata, layout: TiffLayout, ome: bytes | None = None) -> Metadata:
    """With a description of the axes, where the pages do not tell them: OME's or tifffile's."""
    if layout.axes == layout.page_axes:
        return metadata
    text = ome or json.dumps({"shape": layout.shape, "axes": layout.axes}).encode()
    description = TiffTag(0, tags.DESCRIPTION, tags.ASCII, text)
    return replace(metadata, tiff_tags=(description, *metadata.tiff_tags))


def _plain_layout(spec: Spec, metadata: Metadata) -> TiffLayout:
    bands, photometric, shown = spec.nyxc[3], PHOTOMETRIC.MINISBLACK, 1
    channels_lead = "CYX" in spec.folded().axes
    is_hyperstack = channels_lead and {*spec.axes} & {*"TZ"} and not spec.alpha
    if spec.colour and not is_hyperstack:
        photometric, shown = PHOTOMETRIC.RGB, 3
    elif metadata.cmyk and bands >= 4:
        photometric, shown = PHOTOMETRIC.SEPARATED, 4
    alpha = EXTRASAMPLE.ASSOCALPHA if metadata.premultiplied else EXTRASAMPLE.UNASSALPHA
    extra = (0,) * (bands - shown) + ((int(alpha),) if spec.alpha else ())
    outer = spec.frame_axes
    if spec.length("C") == 1:
        inner, page_axes = "YX", "YX"
    elif not channels_lead:
        inner, page_axes = "YXS", "YXS"
    elif shown > 1 or spec.alpha:
        inner, page_axes = "CYX", "SYX"
    else:
        outer = "".join(axis for axis in spec.axes if axis not in "YX")
        inner, page_axes, extra = "YX", "YX", ()
    axes = "".join(axis for axis in outer if spec.length(axis) > 1) + inner
    shape = tuple(spec.length(axis) for axis in axes.replace("S", "C"))
    axes = axes.replace("N", "I")
    return TiffLayout(axes, shape, spec.dtype.name, page_axes, int(photometric), extra)


class _PageWriter:
    """Writes the pages of one section."""

    def __init__(self, writer: Any, source: Source, metadata: Metadata, bigtiff: bool) -> None:
        assert metadata.tiff_layout is not None
        self._write = partial(writer.write, metadata=None)
        self._source, self._metadata, self._bigtiff = source, metadata, bigtiff
        self._layout, self._pages = metadata.tiff_layout, Pages(metadata.tiff_layout)
        self._own_tags: dict[int, list[TiffTag]] = defaultdict(list)
        for tag in metadata.tiff_tags:
            if tag.code in tags.KEPT:
                self._own_tags[tag.page].append(tag)
        description = tags.first_values(self._own_tags[0]).get(tags.DESCRIPTION, b"")
        self._is_imagej = tags.dialect_of(description) == "ImageJ"
        self._shared_tags = [tag for tag in self._own_tags[0] if tag.code not in tags.OF_ONE_PAGE]
        if (orientation := orientation_of(metadata)) != 1:
            value = orientation.to_bytes(2, "little")
            self._shared_tags.append(TiffTag(0, tags.ORIENTATION, tags.SHORT, value))
        if (nodata := source.spec.nodata) is not None:
            self._shared_tags.append(TiffTag(0, tags.NODATA, tags.ASCII, b"%.17g" % nodata))
        page_bytes = math.prod(self._pages.page_shape) * source.spec.dtype.itemsize
        is_large = page_bytes > limits.HELD_BYTES
        self._tile: tuple[int, ...] | None = (USUAL_TILE,) * 2 if is_large else None
        is_valid = all(0 < side <= LARGEST_TILE and not side % 16 for side in self._layout.tile)
        if self._layout.tile and is_valid:
            self._tile = self._layout.tile

    def write(self) -> int:
        """Returns the number of pages written. tifffile takes a page whole, or tile by tile."""
        pages, coding = self._pages, self._coding()
        # The frame of each page, and the first of its channels.
        frames, places = np.divmod(np.argsort(pages.numbers, axis=None), pages.pages_in_a_frame)
        order = list(zip(frames.tolist(), (places * pages.samples).tolist(), strict=True))
        if self._is_imagej and "bitspersample" not in coding:  # one header, then plain pixels
            bands = (band for page in order for band in self._bands(*page, USUAL_TILE))
            self._write(bands, shape=(pages.count, *pages.page_shape), **coding, **self._tags(0))
        else:
            for number, page in enumerate(order):
                settings = coding | self._tags(number)
                self._write(self._pieces(*page), shape=pages.page_shape, **settings)
        if self._layout.masked:
            last = slice(pages.shape[3] - 1, pages.shape[3])
            opaque = self._source.block(Region.whole(pages.shape), last)[0, ..., 0] > 0
            plain = {"software": False, "compression": "zlib", "maxworkers": 1}
            self._write(opaque, subfiletype=FILETYPE.MASK, **plain)
        return pages.count + self._layout.masked

    def _bands(self, frame: int, first: int, rows: int) -> Iterator[Array]:
        """A page's rows in the file's order, as YXS; a planar page goes plane by plane."""
        pages, (_, height, width, _) = self._pages, self._pages.shape
        count = pages.samples if self._layout.page_axes == "SYX" else 1
        for plane, top in itertools.product(range(count), range(0, height, rows)):
            band = slice(top, min(top + rows, height))
            region = Region(slice(frame, frame + 1), band, slice(0, width))
            own = slice(plane, plane + pages.samples // count)
            samples = self._source.block(region, slice(first + own.start, first + own.stop))[0]
            samples = pages.flip(samples, self._metadata.max_value, own)
            yield np.ascontiguousarray(samples, self._layout.dtype)

    def _pieces(self, frame: int, first: int) -> Iterator[Array]:
        if self._tile is None:
            planes = list(self._bands(frame, first, self._pages.shape[1]))
            yield concatenate(planes).reshape(self._pages.page_shape)
            return
        rows, columns = self._tile
        for band in self._bands(frame, first, rows):
            yield from (band[:, left : left + columns] for left in range(0, band.shape[1], columns))

    def _coding(self) -> dict[str, Any]:
        layout, white = self._layout, self._metadata.max_value
        dtype = np.dtype(layout.dtype)
        settings: dict[str, Any] = {
            "dtype": layout.dtype,
            "photometric": layout.photometric,
            "planarconfig": {"YXS": "contig", "SYX": "separate"}.get(layout.page_axes),
            "extrasamples": layout.extra_samples or None,
            "iccprofile": self._metadata.icc_profile,
        }
        if self._is_imagej and white is None:
            return settings
        settings.update(tile=self._tile, maxworkers=allowed_threads(), buffersize=CODING_BYTES)
        if white is not None:  # tifffile packs odd numbers of bits only without compression
            return settings | {"bitspersample": white.bit_length()}
        predictor = dtype.kind in "iu" and dtype.itemsize <= 4
        return settings | {"compression": "zlib", "predictor": predictor}

    def _tags(self, page: int) -> dict[str, Any]:
        own = self._own_tags.get(page, [])
        codes = {tag.code for tag in own}
        carried = own + [tag for tag in self._shared_tags if tag.code not in codes]
        values = {tag.code: tag.value for tag in reversed(carried)}
        settings: dict[str, Any] = {"software": False}
        stated = tags.resolution_of(values)
        if stated and (page or tags.dpi_of(values) == self._metadata.dpi):
            settings["resolution"], settings["resolutionunit"] = stated
        elif self._metadata.dpi:
            settings["resolution"], settings["resolutionunit"] = self._metadata.dpi, "inch"
        by_tifffile = set(tags.RESOLUTION)
        if self._layout.photometric == PHOTOMETRIC.PALETTE:
            colours = np.frombuffer(values[tags.COLOUR_MAP], "<u2").reshape(3, -1)
            spare = 2 ** (8 * np.dtype(self._layout.dtype).itemsize) - colours.shape[1]
            settings["colormap"] = np.pad(colours, ((0, 0), (0, spare)))
            by_tifffile.add(tags.COLOUR_MAP)
        entries = [_entry(tag) for tag in carried if tag.code not in by_tifffile]
        if page == 0 and self._metadata.xmp:
            entries.append((tags.XMP, 1, len(self._metadata.xmp), self._metadata.xmp, True))
        if page == 0 and self._metadata.exif:
            from_exif = page_entries(self._metadata.exif, self._bigtiff)
            entries += [entry for entry in from_exif if entry[0] not in values]
        return settings | {"extratags": entries}


def _entry(tag: TiffTag) -> Entry:
    once = tag.code in tags.OF_ONE_PAGE
    if tag.type in (DATATYPE.RATIONAL, DATATYPE.SRATIONAL):  # as bytes, tifffile miscounts them
        terms = np.frombuffer(tag.value, "<u4" if tag.type == DATATYPE.RATIONAL else "<i4").tolist()
        return tag.code, tag.type, len(terms) // 2, terms, once
    return tag.code, tag.type, 0, tag.value, once
