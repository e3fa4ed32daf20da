"""The sections of a TIFF as lazy arrays, which decode only the strips or tiles that are read."""

import io
import json
import math
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, cast

import numpy as np
import tifffile
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from imgpca import limits
from imgpca.arrays import Array, to_dtype
from imgpca.image.picture import Metadata, Picture, TiffLayout, TiffTag
from imgpca.image.source import DiskArray, FrameArray
from imgpca.image.spec import Region, Spec
from imgpca.io import tiff_tags as tags
from imgpca.io.formats.tiff.cog import is_cloud_optimised
from imgpca.io.formats.tiff.metadata import read_exif
from imgpca.io.formats.tiff.series import PageRun, find_runs, require_segments
from imgpca.io.formats.tiff.spacing import read_spacing
from imgpca.io.opening import Request
from imgpca.io.tiff_pages import Pages
from imgpca.locations import Location
from imgpca.pipeline.grid import ChunkCache, Grid, GridChunk
from imgpca.runtime.caching import cached_property
from imgpca.runtime.threads import allowed_threads

JPEG_CODINGS = (COMPRESSION.JPEG, COMPRESSION.OJPEG, COMPRESSION.ALT_JPEG, COMPRESSION.JPEG_LOSSY)
# How many samples each photometric interpretation takes; others are kept as plain bands.
OWN_SAMPLES: dict[int, int] = {
    PHOTOMETRIC.MINISWHITE: 1,
    PHOTOMETRIC.MINISBLACK: 1,
    PHOTOMETRIC.RGB: 3,
    PHOTOMETRIC.PALETTE: 1,
    PHOTOMETRIC.MASK: 1,
    PHOTOMETRIC.SEPARATED: 4,
    PHOTOMETRIC.YCBCR: 3,
    PHOTOMETRIC.CIELAB: 3,
    PHOTOMETRIC.ICCLAB: 3,
    PHOTOMETRIC.ITULAB: 3,
}
# Tags that say nothing of the picture.
EMPTY_TAGS = ((tags.SOFTWARE, b"tifffile.py"), (tags.SUBFILE_TYPE, bytes(4)))
NO_RESOLUTION = (((1, 1), (1, 1)), 1)  # what tifffile writes for none


class _File:
    """tifffile's headers of a file, which is open only while it is read."""

    def __init__(self, location: Location) -> None:
        # A file stands for its own pages, also where its description names further files.
        alone: dict[str, Any] = {"_multifile": False, "is_mmstack": False, "is_ndtiff": False}
        given = io.BytesIO(location) if isinstance(location, bytes) else location
        self.tiff: Any = tifffile.TiffFile(given, is_scanimage=False, **alone)
        self.location = location
        self.cache = ChunkCache()
        self._lock = threading.Lock()
        self.page = lru_cache(64)(lambda number, pages=self.tiff.pages: pages.get(number).aspage())

    @contextmanager
    def opened(self) -> Iterator[Any]:
        with self._lock:
            self.tiff.filehandle.open()
            try:
                yield self.tiff
            finally:
                self.tiff.filehandle.close()


def open_sections(location: Location, request: Request) -> list[Picture]:
    file = _File(location)
    with file.opened() as tiff:
        runs, has_overviews = find_runs(tiff)
        file_pages = sum(len(run.numbers) for run in runs) if tiff.is_ome else 0
        sections = [TiffSection(file, run, file_pages, bool(request.sidecars)) for run in runs]
        limits.check_pixels(max(section.held_pixels for section in sections), request.max_pixels)
        return [section.to_picture(has_overviews) for section in sections]


class TiffSection(FrameArray):
    """Pages of one size and type.

    `_stored` is their layout in the file, and `_pages` as they are read, with a palette applied.
    """

    def __init__(self, file: _File, run: PageRun, file_pages: int, has_sidecars: bool) -> None:
        self._file = file
        self._run = run
        self._page = file.page
        self._tiff = file.tiff
        self._numbers = sorted(run.numbers)
        page = run.first
        self.nodata = _nodata_of(page)
        # In a microscope's file, a palette or min-is-white only says how to show the counts.
        self._is_measured = bool(file.tiff.is_imagej or file.tiff.is_ome)
        self._stored = Pages(self._stored_layout(file_pages))
        # In a map, the indices of a palette are class codes.
        has_palette = self._stored.layout.photometric == PHOTOMETRIC.PALETTE
        is_on_map = has_sidecars or any(code in page.tags for code in tags.GEO)
        self._has_codes = has_palette and is_on_map
        self._pages = self._stored
        self._palette_dtype: np.dtype[Any] | None = None
        if has_palette and not (self._is_measured or self._has_codes):
            self._expand_palette()
        layout = self._pages.layout
        alpha = self._pages.has_alpha
        axes, shape = self._pages.own_axes_and_shape
        colour = layout.photometric == PHOTOMETRIC.RGB
        super().__init__(Spec(axes, shape, np.dtype(layout.dtype), alpha, self.nodata, colour))
        bits = page.bitspersample
        is_unsigned = isinstance(bits, int) and page.dtype.kind == "u"
        is_narrow = is_unsigned and bits < 8 * page.dtype.itemsize
        self._max_value = 2**bits - 1 if is_narrow and self._palette_dtype is None else None

    def _stored_layout(self, file_pages: int) -> TiffLayout:
        run = self._run
        page = self._run.first
        samples = 1
        if "S" in run.page_axes:
            samples = run.shape[-3:][run.page_axes.index("S")]
        photometric = _photometric_of(page, samples)
        is_inverted = photometric == PHOTOMETRIC.MINISWHITE and not self._is_measured
        is_flippable = page.dtype.kind in "bu" and self.nodata is None
        page_order: tuple[int, ...] = ()
        if run.numbers != self._numbers:
            rank = {number: place for place, number in enumerate(self._numbers)}
            page_order = tuple(rank[number] for number in run.numbers)
        return TiffLayout(
            axes=run.axes,
            shape=tuple(map(int, run.shape)),
            dtype=page.dtype.name,
            page_axes=run.page_axes,
            photometric=int(photometric),
            extra_samples=_extra_samples_of(page, samples, photometric),
            page_order=page_order,
            tile=(page.tilelength, page.tilewidth) if page.is_tiled else (),
            flipped=(is_inverted or photometric == PHOTOMETRIC.CIELAB) and is_flippable,
            masked=run.mask is not None,
            file_pages=file_pages,
            overviews=tuple(run.overviews),
            cloud_optimised=is_cloud_optimised(self._tiff),
        )

    def _expand_palette(self) -> None:
        """Indices become colours, and an index for missing pixels becomes transparency."""
        stored = self._stored
        self._clear_index = self.nodata
        self.nodata = None
        has_alpha = stored.has_alpha or self._clear_index is not None
        palettes = [self._page(number).colormap for number in self._numbers]
        colours = np.concatenate(palettes, axis=None)
        # A palette has 16 bits, to which writers bring 8 by either of these factors.
        has_8_bits = not (colours % 257).any() or not (colours % 256).any()
        self._palette_dtype = np.dtype(np.uint8 if has_8_bits else np.uint16)
        outer = -len(stored.layout.page_axes)
        layout = replace(
            stored.layout,
            axes=stored.layout.axes[:outer] + "YXS",
            shape=(*stored.layout.shape[:outer], *stored.shape[1:3], 3 + has_alpha),
            dtype=self._palette_dtype.name,
            page_axes="YXS",
            photometric=int(PHOTOMETRIC.RGB),
            extra_samples=(int(EXTRASAMPLE.UNASSALPHA),) if has_alpha else (),
        )
        self._pages = Pages(layout)

    @property
    def held_pixels(self) -> int:
        """The size of what can only be decoded whole."""
        run = self._run
        page = self._run.first
        if self._is_decoded_whole:
            return limits.count_pixels(self._stored.shape)
        if run.series is not None or page.is_final:
            return 0
        return limits.count_pixels((1, *_segment_size(page), page.shaped[4]))

    @property
    def _is_decoded_whole(self) -> bool:
        run = self._run
        if run.series is None:
            return bool(run.first.imagedepth > 1)
        return run.series.dataoffset is None

    def to_picture(self, has_overviews: bool) -> Picture:
        spec = self.spec
        metadata = self._metadata(has_overviews)
        return Picture(cast(Array, self), spec.axes, spec.alpha, spec.nodata, spec.colour, metadata)

    def read(self, region: Region, channels: slice) -> Array:
        pages = self._pages
        _, rows, columns = region
        # Of each frame's pages, only those that hold the channels.
        first_page = 0 if pages.layout.masked else channels.start // pages.samples
        end_page = -(-channels.stop // pages.samples)
        numbers = pages.numbers[region.frames, first_page:end_page]
        with self._file.opened():
            if numbers.size == 1 and not pages.layout.masked:  # a large page is not copied
                pixels = self._samples(int(numbers[0, 0]), rows, columns)[None]
            else:
                count = numbers.shape[1] * pages.samples + pages.layout.masked
                pixels = np.empty((*region.shape, count), self.dtype)
                for (frame, place), number in np.ndenumerate(numbers):
                    page_channels = slice(place * pages.samples, (place + 1) * pages.samples)
                    pixels[frame, ..., page_channels] = self._samples(int(number), rows, columns)
            if self._run.mask is not None:
                opaque = np.iinfo(pixels.dtype).max if pixels.dtype.kind in "iu" else 1
                mask = self._decode(self._page(self._run.mask), rows, columns)[..., 0]
                pixels[..., -1] = np.where(mask, self._max_value or opaque, 0)
        skipped = first_page * pages.samples
        return pixels[..., channels.start - skipped : channels.stop - skipped]

    def _decode(self, page: Any, rows: slice, columns: slice) -> Array:
        """A part of a page, as YXS."""
        planes, _, height, width, _ = page.shaped
        is_all = (rows.stop - rows.start, columns.stop - columns.start) == (height, width)
        is_sparse = len(page.databytecounts) > 0 and not all(page.databytecounts)
        if is_all and not (is_sparse or _own_decoder(page)):
            block = self._whole_page(page)[:, 0]
        elif page.is_final:
            box = slice(None), slice(None), rows, columns
            block = self._read_uncompressed(page.shaped, page.dataoffsets[0], box)[:, 0]
        else:
            down, across = _segment_size(page)
            row_cuts = [*range(0, height, down), height]
            column_cuts = [*range(0, width, across), width]
            grid = Grid((range(planes + 1), row_cuts, column_cuts))
            region = Region(slice(0, planes), rows, columns)
            block = self._file.cache.read(grid, region, partial(self._segment, page), page.offset)
        return block[0] if planes == 1 else np.moveaxis(block[..., 0], 0, -1)

    def _read_uncompressed(
        self, shape: tuple[int, ...], offset: int, box: tuple[slice, ...]
    ) -> Array:
        dtype = self._run.first.dtype
        if offset + math.prod(shape) * dtype.itemsize > self._tiff.filehandle.size:
            raise EOFError("it is truncated")
        stored = dtype.newbyteorder(self._tiff.byteorder)
        return DiskArray(self._file.location, shape, stored, offset)[box].astype(dtype, copy=False)

    def _whole_page(self, page: Any) -> Array:
        require_segments(page)
        threads = allowed_threads() if page.nbytes >= limits.TIFF_THREADED_BYTES else 1
        pixels: Array = page.asarray(squeeze=False, maxworkers=threads)
        return pixels

    def _segment(self, page: Any, chunk: GridChunk) -> Array:
        """A strip or a tile, as NYXC."""
        offset = page.dataoffsets[chunk.number]
        length = page.databytecounts[chunk.number]
        shape = (*chunk.core.shape, page.shaped[4])
        handle = self._tiff.filehandle
        if not (offset and length):  # left out of a sparse file
            fill = np.full(shape, _nodata_of(page) or 0)
            return to_dtype(fill if page.dtype.kind == "f" else np.nan_to_num(fill), page.dtype)
        handle.seek(offset)
        data = handle.read(length)
        if len(data) < length:
            require_segments(page)
        decode = _own_decoder(page)
        if decode:
            return decode(page, data)[None, : shape[1], : shape[2]]
        tables = {"jpegtables": page.jpegtables, "jpegheader": page.jpegheader}
        values: Array = page.decode(data, chunk.number, **tables)[0]
        return values[:, : shape[1], : shape[2]].astype(page.dtype, copy=False)

    @cached_property
    def _all_planes(self) -> Array:
        """For the rare file whose pages cut across its planes."""
        if self._run.series is not None:
            whole = self._run.series.asarray(maxworkers=allowed_threads())
        else:  # volumes, with any planar samples moved last
            volumes = [self._whole_page(self._page(number)) for number in self._numbers]
            whole = np.moveaxis(np.stack(volumes), 1, -1)
        return np.reshape(whole, (-1, *self._stored.page_shape))

    def _samples(self, place: int, rows: slice, columns: slice) -> Array:
        """A part of the section's page at this place, as YXS."""
        run = self._run
        stored = self._stored
        page = self._run.first
        box = stored.page_box(rows, columns)
        if self._is_decoded_whole:
            samples = stored.to_samples(self._all_planes[place][box].copy())
        elif run.series is not None:
            page_bytes = math.prod(stored.page_shape) * page.dtype.itemsize
            offset = run.series.dataoffset + place * page_bytes
            samples = stored.to_samples(self._read_uncompressed(stored.page_shape, offset, box))
        else:
            page = self._page(self._numbers[place])
            samples = self._decode(page, rows, columns)
        samples = stored.flip(samples, self._max_value)
        return samples if self._palette_dtype is None else self._colours(samples, page)

    def _colours(self, samples: Array, page: Any) -> Array:
        dtype: Any = self._palette_dtype
        indices = samples[..., 0]
        opaque = np.iinfo(dtype).max
        palette = (page.colormap.T >> (16 - 8 * dtype.itemsize)).astype(dtype)
        colours: Array = palette.take(indices, axis=0)
        if self._stored.has_alpha:
            alpha = np.rint(samples[..., -1] * (opaque / (2**page.bitspersample - 1)))
        elif self._clear_index is not None:
            alpha = np.where(indices == self._clear_index, 0, opaque)
        else:
            return colours
        return np.dstack([colours, alpha.astype(dtype)])

    def _metadata(self, has_overviews: bool) -> Metadata:
        page = self._run.first
        layout = self._pages.layout
        kept = self._kept_tags()
        exif, omitted = read_exif(self._tiff, page)
        if has_overviews:
            omitted.append("overviews")
        history = str(page.tags.valueof(tags.HISTORY, "")).splitlines()
        makers, private = self._makers_tags()
        if private:
            omitted.append(f"{tags.PRIVATE_TAGS} ({', '.join(private)})")
        return Metadata(
            format="TIFF",
            cmyk=layout.photometric == PHOTOMETRIC.SEPARATED,
            premultiplied=layout.extra_samples[-1:] == (EXTRASAMPLE.ASSOCALPHA,),
            max_value=self._max_value,
            exif=exif,
            xmp=_bytes_of_tag(page, tags.XMP),
            icc_profile=_bytes_of_tag(page, tags.ICC_PROFILE),
            dpi=tags.dpi_of(tags.first_values(kept)),
            tiff_layout=layout,
            tiff_tags=kept + makers,
            spacing=read_spacing(self._tiff, self._run),
            labels=self._has_codes or tags.declares_classes(kept),
            history=tuple(history),
            omitted=tuple(omitted),
        )

    def _kept_tags(self) -> tuple[TiffTag, ...]:
        run = self._run
        tiff = self._tiff
        first_tags = [tags.raw_tag(tag) for tag in run.first.tags if tag.code in tags.KEPT]
        unwanted = set(tags.IMAGEJ)
        if self._stored.layout.photometric != PHOTOMETRIC.YCBCR:
            unwanted.add(tags.BLACK_AND_WHITE)
        if self._palette_dtype is not None:
            unwanted.add(tags.COLOUR_MAP)
        if tags.resolution_of(tags.first_values(first_tags)) in (None, NO_RESOLUTION):
            unwanted |= set(tags.RESOLUTION)
        kept = []
        for tag in first_tags + run.later_tags:
            is_unwanted = tag.page == 0 and tag.code in unwanted
            if is_unwanted or (tag.code, tag.value) in EMPTY_TAGS:
                continue
            kept.append(self._for_all_pages(tag) if tag.code == tags.DESCRIPTION else tag)
        if tags.IMAGEJ_CONTENT in run.first.tags and tiff.is_imagej:  # it has a byte order
            content = run.first.tags[tags.IMAGEJ_CONTENT].value
            entries = tifffile.imagej_metadata_tag(content, "<")
            kept += [TiffTag(0, code, kind, value) for code, kind, _, value, _ in entries]
        return tuple(tag for tag in kept if tag.value)

    def _makers_tags(self) -> tuple[tuple[TiffTag, ...], list[str]]:
        """Those of each page that can be carried, and the names of the others."""
        if not any(tags.is_makers(tag.code) for tag in self._run.first.tags):
            return (), []  # so that the pages of a long stack need not be read
        carried = []
        lost = []
        for place, number in enumerate(self._numbers):
            page = self._page(number)
            for tag in page.tags:
                if not tags.is_makers(tag.code):
                    continue
                copy = tags.portable_tag(tag, place * page.imagedepth)
                if copy is None:
                    lost.append(tag.name)
                elif copy.value:
                    carried.append(copy)
        return tuple(carried), list(dict.fromkeys(lost))

    def _for_all_pages(self, tag: TiffTag) -> TiffTag:
        """tifffile's own description, for an output with a header on each page and no palette."""
        if tags.dialect_of(tag.value) != "shape":
            return tag
        if self._palette_dtype is not None:
            return tag._replace(value=b"")
        if b'"truncated"' not in tag.value:
            return tag
        fields = json.loads(tag.value)
        fields.pop("truncated", None)
        return tag._replace(value=json.dumps(fields).encode())


def _photometric_of(page: Any, samples: int) -> int:
    """How the decoded samples are to be understood; as plain bands where the tag does not fit."""
    if tags.PHOTOMETRIC not in page.tags and page.dtype != bool:  # tifffile takes min-is-white
        return PHOTOMETRIC.RGB if samples in (3, 4) else PHOTOMETRIC.MINISBLACK
    photometric = int(page.photometric)
    if photometric == PHOTOMETRIC.YCBCR and page.compression in JPEG_CODINGS:
        photometric = PHOTOMETRIC.RGB  # the decoder converts it
    has_its_samples = photometric in OWN_SAMPLES and OWN_SAMPLES[photometric] <= samples
    lacks_palette = photometric == PHOTOMETRIC.PALETTE and page.colormap is None
    if not has_its_samples or samples != page.samplesperpixel or lacks_palette:
        return PHOTOMETRIC.MINISBLACK
    return photometric


def _extra_samples_of(page: Any, samples: int, photometric: int) -> tuple[int, ...]:
    """The kind of each sample beyond the photometric's own. What is declared is of the last."""
    spare = samples - OWN_SAMPLES[photometric]
    declared = page.extrasamples if samples == page.samplesperpixel else ()
    if not declared and photometric == PHOTOMETRIC.RGB and spare == 1:
        declared = (EXTRASAMPLE.UNASSALPHA,)  # as viewers take it
    kinds = [int(kind) if kind in tuple(EXTRASAMPLE) else 0 for kind in declared]
    padded = [0] * spare + kinds
    return tuple(padded[len(kinds) :])


def _bytes_of_tag(page: Any, code: int) -> bytes | None:
    if code not in page.tags:
        return None
    return tags.raw_tag(page.tags[code]).value or None


def _own_decoder(page: Any) -> Callable[[Any, bytes], Array] | None:
    """For the strips and tiles of which tifffile gives other values than GDAL."""
    if page.compression == COMPRESSION.LERC:
        return _decode_lerc
    has_bands = page.photometric == PHOTOMETRIC.MINISBLACK and page.shaped[4] == 3
    return _decode_jpeg_bands if page.compression == COMPRESSION.JPEG and has_bands else None


def _decode_lerc(page: Any, data: bytes) -> Array:
    """Its mask stands for NaN, or for an alpha that is clear or opaque."""
    import imagecodecs

    values, masks = imagecodecs.lerc_decode(data, masks=True)
    values = np.atleast_3d(values)
    valid = np.ones((*values.shape[:2], 1), bool) if masks is None else np.atleast_3d(masks)
    if values.shape[2] < page.shaped[4]:
        return np.dstack([values, valid * np.uint8(255)])
    return np.where(valid, values, np.nan) if values.dtype.kind == "f" else values


def _decode_jpeg_bands(page: Any, data: bytes) -> Array:
    import imagecodecs

    return imagecodecs.jpeg8_decode(data, tables=page.jpegtables, colorspace=2, outcolorspace=2)


def _segment_size(page: Any) -> tuple[int, int]:
    if page.is_tiled:
        return page.tilelength, page.tilewidth
    return min(page.rowsperstrip or page.imagelength, page.imagelength), page.imagewidth


def _nodata_of(page: Any) -> float | None:
    with suppress(TypeError, ValueError):
        return float(page.tags.valueof(tags.NODATA))
    return None
