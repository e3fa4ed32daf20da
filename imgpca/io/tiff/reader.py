"""Read the sections of a TIFF, whole or a run of frames at a time."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from imgpca.arrays import Array
from imgpca.image.picture import Metadata, Picture, TiffLayout, TiffTag
from imgpca.image.spec import from_nyxc
from imgpca.io.tiff import tags
from imgpca.io.tiff.directories import read_exif
from imgpca.io.tiff.layout import Pages
from imgpca.io.tiff.series import PageRun, survey
from imgpca.limits import check_total_pixels
from imgpca.runtime.threads import allowed_threads

JPEG_CODINGS = (COMPRESSION.JPEG, COMPRESSION.OJPEG, COMPRESSION.ALT_JPEG, COMPRESSION.JPEG_LOSSY)
# How many samples each photometric interpretation takes; others are kept as plain bands.
OWN_SAMPLES = {0: 1, 1: 1, 2: 3, 3: 1, 4: 1, 5: 4, 6: 3, 8: 3, 9: 3, 10: 3}


@contextmanager
def open_tiff(path: Path, max_pixels: int) -> Iterator[list["TiffSection"]]:
    # A file stands for its own pages, also where its description names further files.
    alone: dict[str, Any] = {"_multifile": False, "is_mmstack": False, "is_ndtiff": False}
    with tifffile.TiffFile(path, is_scanimage=False, **alone) as tiff:
        runs, has_overviews = survey(tiff)
        file_pages = sum(len(run.numbers) for run in runs) if tiff.is_ome else 0
        sections = [TiffSection(tiff, run, file_pages, has_overviews) for run in runs]
        check_total_pixels((section.shape for section in sections), max_pixels)
        yield sections


class TiffSection:
    """Pages of one size and type. `shape` is NYXC with alpha; nothing is decoded until asked."""

    def __init__(self, tiff: Any, run: PageRun, file_pages: int, has_overviews: bool) -> None:
        self._tiff, self._run, self._has_overviews = tiff, run, has_overviews
        self._numbers = sorted(run.numbers)
        page = run.first
        self.nodata = _nodata_of(page)
        # In a microscope's file, a palette or min-is-white only says how to show the counts.
        self._is_measured = bool(tiff.is_imagej or tiff.is_ome)
        self._stored = Pages(self._stored_layout(file_pages))
        self._pages = self._stored
        self._palette_dtype: np.dtype[Any] | None = None
        if self._stored.layout.photometric == PHOTOMETRIC.PALETTE and not self._is_measured:
            self._expand_palette()
        self.shape, self.axes = self._pages.shape, self._pages.picture_axes
        bits = page.bitspersample
        narrow = isinstance(bits, int) and page.dtype.kind == "u" and bits < 8 * page.dtype.itemsize
        self._max_value = 2**bits - 1 if narrow and self._palette_dtype is None else None

    def _stored_layout(self, file_pages: int) -> TiffLayout:
        run, page = self._run, self._run.first
        samples = run.shape[run.page_axes.index("S") - 3] if "S" in run.page_axes else 1
        photometric = int(page.photometric)
        if photometric == PHOTOMETRIC.YCBCR and page.compression in JPEG_CODINGS:
            photometric = PHOTOMETRIC.RGB
        if (
            OWN_SAMPLES.get(photometric, samples + 1) > samples
            or samples != page.samplesperpixel
            or (photometric == PHOTOMETRIC.PALETTE and page.colormap is None)
        ):
            photometric = PHOTOMETRIC.MINISBLACK
        if 262 not in page.tags and page.dtype != bool:  # tifffile's default is min-is-white
            photometric = PHOTOMETRIC.RGB if samples in (3, 4) else PHOTOMETRIC.MINISBLACK
        spare = samples - OWN_SAMPLES[photometric]
        declared = page.extrasamples if samples == page.samplesperpixel else ()
        if not declared and (photometric, spare) == (PHOTOMETRIC.RGB, 1):
            declared = (EXTRASAMPLE.UNASSALPHA,)  # as viewers take it
        kinds = [int(kind) if kind in tuple(EXTRASAMPLE) else 0 for kind in declared]
        inverted = photometric == PHOTOMETRIC.MINISWHITE and not self._is_measured
        rank = {number: place for place, number in enumerate(self._numbers)}
        return TiffLayout(
            axes=run.axes,
            shape=tuple(map(int, run.shape)),
            dtype=page.dtype.name,
            page_axes=run.page_axes,
            photometric=int(photometric),
            extra_samples=tuple(([0] * spare + kinds)[len(kinds) :]),
            page_order=() if run.numbers == self._numbers else tuple(rank[n] for n in run.numbers),
            tile=(page.tilelength, page.tilewidth) if page.is_tiled else (),
            flipped=(inverted or photometric == PHOTOMETRIC.CIELAB)
            and page.dtype.kind in "bu"
            and self.nodata is None,
            masked=run.mask is not None,
            file_pages=file_pages,
        )

    def _expand_palette(self) -> None:
        """Indices become colours, and an index for missing pixels becomes transparency."""
        stored = self._stored
        self._clear_index, self.nodata = self.nodata, None
        is_clear = stored.has_alpha or self._clear_index is not None
        colours = np.concatenate([self._page(n).colormap for n in self._numbers], axis=None)
        is_shallow = not (colours % 257).any() or not (colours % 256).any()
        self._palette_dtype = np.dtype(np.uint8 if is_shallow else np.uint16)
        outer = -len(stored.layout.page_axes)
        layout = replace(
            stored.layout,
            axes=stored.layout.axes[:outer] + "YXS",
            shape=(*stored.layout.shape[:outer], *stored.shape[1:3], 3 + is_clear),
            dtype=self._palette_dtype.name,
            page_axes="YXS",
            photometric=int(PHOTOMETRIC.RGB),
            extra_samples=(int(EXTRASAMPLE.UNASSALPHA),) * is_clear,
        )
        self._pages = Pages(layout)

    def frames(self, start: int, count: int) -> Picture:
        """A run of frames as NYXC, without the metadata."""
        return self.chosen_frames(range(self.shape[0])[start : start + count])

    def chosen_frames(self, frames: Sequence[int]) -> Picture:
        pages, layout = self._pages, self._pages.layout
        numbers = pages.numbers[list(frames)]
        if numbers.size == 1 and not layout.masked:
            pixels = self._samples(int(numbers[0, 0]))[None]  # a large single page is not copied
        else:
            pixels = np.empty((len(numbers), *self.shape[1:]), layout.dtype)
            for (frame, place), number in np.ndenumerate(numbers):
                channels = slice(place * pages.samples, (place + 1) * pages.samples)
                pixels[frame, ..., channels] = self._samples(int(number))
        if self._run.mask is not None:
            opaque = np.iinfo(pixels.dtype).max if pixels.dtype.kind in "iu" else 1
            mask = self._decode(self._page(self._run.mask))
            pixels[..., -1] = np.where(mask, self._max_value or opaque, 0)
        colour = layout.photometric == PHOTOMETRIC.RGB
        return Picture(pixels, "NYXC", pages.has_alpha, self.nodata, colour)

    def to_picture(self) -> Picture:
        whole, axes = self.frames(0, self.shape[0]), self.axes
        return replace(
            whole, pixels=from_nyxc(whole.pixels, axes), axes=axes, metadata=self.metadata
        )

    def _page(self, number: int) -> Any:
        return self._tiff.pages.get(number).aspage()

    def _decode(self, page: Any) -> Array:
        ends = (
            start + length
            for start, length in zip(page.dataoffsets, page.databytecounts, strict=False)
        )
        if page.compression != COMPRESSION.NONE and max(ends) > self._tiff.filehandle.size:
            raise EOFError("it is truncated")  # some decoders would fill in the rest
        pixels: Array = page.asarray(maxworkers=allowed_threads())
        return pixels

    @cached_property
    def _all_planes(self) -> Array:
        """For the rare file whose pages cut across its planes."""
        if self._run.series is not None:
            whole = self._run.series.asarray(maxworkers=allowed_threads())
        else:  # volumes, with any planar samples moved last
            volumes = [
                self._decode(self._page(n)).reshape(self._run.first.shaped) for n in self._numbers
            ]
            whole = np.moveaxis(np.stack(volumes), 1, -1)
        return np.reshape(whole, (-1, *self._stored.page_shape))

    def _samples(self, place: int) -> Array:
        """The section's page at this place, as YXS."""
        run, stored, page = self._run, self._stored, self._run.first
        if run.series is not None and run.series.dataoffset is not None:
            size, dtype = int(np.prod(stored.page_shape)), page.dtype
            offset = run.series.dataoffset + place * size * dtype.itemsize
            plane = self._tiff.filehandle.read_array(
                self._tiff.byteorder + dtype.char, size, offset
            )
        elif run.series is not None or page.imagedepth > 1:
            plane = self._all_planes[place]
        else:
            page = self._page(self._numbers[place])
            plane = self._decode(page)
        samples = stored.flip(stored.to_samples(plane), self._max_value)
        return samples if self._palette_dtype is None else self._colours(samples, page)

    def _colours(self, samples: Array, page: Any) -> Array:
        dtype: Any = self._palette_dtype
        indices, opaque = samples[..., 0], np.iinfo(dtype).max
        palette = (page.colormap.T >> 16 - 8 * dtype.itemsize).astype(dtype)
        colours: Array = palette.take(indices, axis=0)
        if self._stored.has_alpha:
            alpha = np.rint(samples[..., -1] * (opaque / (2**page.bitspersample - 1)))
        elif self._clear_index is not None:
            alpha = np.where(indices == self._clear_index, 0, opaque)
        else:
            return colours
        return np.dstack([colours, alpha.astype(dtype)])

    @cached_property
    def metadata(self) -> Metadata:
        page, layout = self._run.first, self._pages.layout
        kept = self._kept_tags()
        exif, omitted = read_exif(self._tiff, page)
        omitted += ["overviews"] * self._has_overviews
        private = [
            tag.name
            for tag in page.tags
            if tag.code >= tags.FIRST_PRIVATE and tag.code not in tags.KEPT | tags.UNDERSTOOD
        ]
        omitted += [f"private tags ({', '.join(private)})"] * bool(private)
        xmp, profile = (
            tags.raw_tag(page.tags[code]).value if code in page.tags else None
            for code in (tags.XMP, tags.ICC_PROFILE)
        )
        return Metadata(
            format="TIFF",
            cmyk=layout.photometric == PHOTOMETRIC.SEPARATED,
            premultiplied=layout.extra_samples[-1:] == (EXTRASAMPLE.ASSOCALPHA,),
            max_value=self._max_value,
            exif=exif,
            xmp=xmp or None,
            icc_profile=profile or None,
            dpi=tags.dpi_of(tags.first_values(kept)),
            tiff_layout=layout,
            tiff_tags=kept,
            omitted=tuple(omitted),
        )

    def _kept_tags(self) -> tuple[TiffTag, ...]:
        run, tiff = self._run, self._tiff
        own = [tags.raw_tag(tag) for tag in run.first.tags if tag.code in tags.KEPT]
        unwanted = set(tags.IMAGEJ)
        if self._palette_dtype is not None:
            unwanted.add(tags.COLOUR_MAP)
        if tags.resolution_of(tags.first_values(own)) in (None, (((1, 1), (1, 1)), 1)):
            unwanted |= set(tags.RESOLUTION)
        kept = [
            self._for_all_pages(tag) if tag.code == tags.DESCRIPTION else tag
            for tag in own + run.later_tags
            if (tag.page or tag.code not in unwanted)
            and (tag.code, tag.value) not in ((tags.SOFTWARE, b"tifffile.py"), (254, bytes(4)))
        ]
        if tags.IMAGEJ[1] in run.first.tags and tiff.is_imagej:  # its content has a byte order
            entries = tifffile.imagej_metadata_tag(run.first.tags[tags.IMAGEJ[1]].value, "<")
            kept += [TiffTag(0, code, kind, value) for code, kind, _, value, _ in entries]
        return tuple(tag for tag in kept if tag.value)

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


def _nodata_of(page: Any) -> float | None:
    with suppress(TypeError, ValueError):
        return float(page.tags.valueof(tags.NODATA))
    return None
