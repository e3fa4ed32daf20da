"""Write sections to a TIFF, each from runs of frames, on the pages that their source had."""

import itertools
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import tifffile
from tifffile import DATATYPE, EXTRASAMPLE, FILETYPE, PHOTOMETRIC

from imgpca.arrays import Array
from imgpca.image.picture import Metadata, TiffLayout, TiffTag
from imgpca.image.spec import ORDER, to_nyxc
from imgpca.image.stack import Stack
from imgpca.io.exif import orientation_of
from imgpca.io.section import Section
from imgpca.io.tiff import tags
from imgpca.io.tiff.directories import Entry, append_directories, page_entries
from imgpca.io.tiff.layout import Pages
from imgpca.runtime.threads import allowed_threads

CLASSIC_BYTES = 4_000_000_000  # leaves room under 2**32 for tags, and for deflate's worst case
PAGE_HEADER_BYTES = 512
LARGEST_TILE = 4096


class FrameRuns(NamedTuple):
    """A section whose frames come in order, a run at a time. `nbytes` counts them all."""

    frames: int
    nbytes: int
    runs: Iterable[Stack]
    metadata: Metadata

    @classmethod
    def of(cls, section: Section) -> "FrameRuns":
        stack = _in_file_axes(*section)
        return cls(len(stack.pixels), stack.nbytes, [stack], section.metadata)


def _in_file_axes(stack: Stack, metadata: Metadata) -> Stack:
    """Undo a reading of the axes that was only for the work, such as pages taken as bands."""
    if metadata.tiff_layout is None:
        return stack
    pages = Pages(metadata.tiff_layout)
    axes = pages.picture_axes
    if axes == stack.axes or _shape(stack, len(stack.pixels)) == pages.shape:
        return stack
    array = stack.to_array()
    if array.shape != tuple(pages.shape[ORDER.index(axis)] for axis in axes):
        return stack
    return Stack(to_nyxc(array, axes), axes, nodata=stack.nodata)


def _shape(stack: Stack, frames: int) -> tuple[int, ...]:
    _, height, width, channels = stack.pixels.shape
    return frames, height, width, channels + (stack.alpha is not None)


def write_tiff(file: BinaryIO, sections: Sequence[FrameRuns]) -> list[str]:
    """Returns a note on each thing that was left out."""
    layouts = [section.metadata.tiff_layout for section in sections]
    counts = [
        Pages(one).count if one else section.frames
        for one, section in zip(layouts, sections, strict=True)
    ]
    bigtiff = sum(one.nbytes for one in sections) + PAGE_HEADER_BYTES * sum(counts) > CLASSIC_BYTES
    notes: list[str] = []
    exif_by_page, written = {}, 0
    with tifffile.TiffWriter(file, bigtiff=bigtiff, byteorder="<", ome=False) as writer:
        for section in sections:
            runs = iter(section.runs)
            first = next(runs)
            metadata, lost = _with_true_layout(first, section, sum(counts), len(sections))
            notes += lost
            if metadata.exif:
                exif_by_page[written] = metadata.exif
            written += _PageWriter(writer, metadata, first.nodata, bigtiff).write(
                itertools.chain([first], runs)
            )
    append_directories(file, exif_by_page)
    return notes


def _with_true_layout(
    first: Stack, section: FrameRuns, file_pages: int, sections: int
) -> tuple[Metadata, list[str]]:
    """The source's layout if the pixels still fit it; otherwise a plain one."""
    metadata, layout = section.metadata, section.metadata.tiff_layout
    dialect = tags.dialect_of(tags.first_values(metadata.tiff_tags).get(tags.DESCRIPTION, b""))
    if (
        layout is not None
        and Pages(layout).shape == _shape(first, section.frames)
        and layout.dtype == first.pixels.dtype.name
        and layout.file_pages in (0, file_pages)
        and (dialect != "ImageJ" or sections == 1)
    ):
        described = dialect or "C" not in layout.axes[: -len(layout.page_axes)]
        return (metadata if described else _described(metadata, layout)), []
    outdated = {tags.SUBFILE_TYPE, tags.COLOUR_MAP, *tags.IMAGEJ}
    outdated |= {tags.DESCRIPTION} if dialect else set()
    kept = tuple(tag for tag in metadata.tiff_tags if not tag.page and tag.code not in outdated)
    plain = _plain_layout(first, section.frames, metadata)
    note = f"the pixels no longer fit the {dialect} calibration, which is left out"
    notes = [note] * (dialect in ("ImageJ", "OME"))
    return _described(replace(metadata, tiff_layout=plain, tiff_tags=kept), plain), notes


def _described(metadata: Metadata, layout: TiffLayout) -> Metadata:
    """With tifffile's description of the axes, where the pages do not tell them."""
    if layout.axes == layout.page_axes:
        return metadata
    text = json.dumps({"shape": layout.shape, "axes": layout.axes}).encode()
    description = TiffTag(0, tags.DESCRIPTION, tags.ASCII, text)
    return replace(metadata, tiff_tags=(description, *metadata.tiff_tags))


def _plain_layout(stack: Stack, frames: int, metadata: Metadata) -> TiffLayout:
    _, height, width, channels = _shape(stack, frames)
    bands = stack.pixels.shape[3]
    photometric, shown = PHOTOMETRIC.MINISBLACK, 1
    if stack.colour:
        photometric, shown = PHOTOMETRIC.RGB, 3
    elif metadata.cmyk and bands >= 4:
        photometric, shown = PHOTOMETRIC.SEPARATED, 4
    alpha = EXTRASAMPLE.ASSOCALPHA if metadata.premultiplied else EXTRASAMPLE.UNASSALPHA
    extra = (0,) * (bands - shown) + (int(alpha),) * (stack.alpha is not None)
    if channels == 1:
        axes, page_axes = "YX", "YX"
    elif not stack.axes.endswith("CYX"):
        axes, page_axes = "YXS", "YXS"
    elif shown > 1 or stack.alpha is not None:
        axes, page_axes = "CYX", "SYX"
    else:
        axes, page_axes, extra = "CYX", "YX", ()
    axes = "I" * (frames > 1) + axes
    lengths = {"I": frames, "Y": height, "X": width, "C": channels, "S": channels}
    shape = tuple(lengths[axis] for axis in axes)
    return TiffLayout(axes, shape, stack.pixels.dtype.name, page_axes, int(photometric), extra)


class _PageWriter:
    """Writes the pages of one section."""

    def __init__(
        self, writer: Any, metadata: Metadata, nodata: float | None, bigtiff: bool
    ) -> None:
        assert metadata.tiff_layout is not None
        self._writer, self._metadata, self._bigtiff = writer, metadata, bigtiff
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
        if nodata is not None:
            self._shared_tags.append(TiffTag(0, tags.NODATA, tags.ASCII, b"%.17g" % nodata))
        self._mask: Array | None = None

    def write(self, runs: Iterable[Stack]) -> int:
        """Returns the number of pages written."""
        coding, count = self._coding(), 0
        for page in self._pages_in_order(runs):
            self._writer.write(page, metadata=None, **coding, **self._tag_settings(count))
            count += 1
        if count != self._pages.count:
            raise ValueError(f"the runs gave {count} of {self._pages.count} pages")
        if self._mask is not None:
            plain = {"metadata": None, "software": False, "compression": "zlib", "maxworkers": 1}
            self._writer.write(self._mask, subfiletype=FILETYPE.MASK, **plain)
        return count + (self._mask is not None)

    def _pages_in_order(self, runs: Iterable[Stack]) -> Iterator[Array]:
        """A page waits until its turn, which is long only where channels are the outermost axis."""
        pages, due = self._pages, 0
        waiting: dict[int, Array] = {}
        numbers = iter(pages.numbers)
        for run in runs:
            for index in range(len(run.pixels)):
                frame = run.pixels[index]
                if run.alpha is not None:
                    frame = np.concatenate([frame, run.alpha[index]], axis=-1)
                if self._layout.masked:
                    frame, self._mask = frame[..., :-1], frame[..., -1] > 0
                parts = np.split(frame, pages.pages_in_a_frame, axis=-1)
                waiting |= zip(next(numbers).tolist(), parts, strict=True)
                while due in waiting:
                    samples = pages.flip(waiting.pop(due), self._metadata.max_value)
                    yield np.ascontiguousarray(pages.to_page(samples))
                    due += 1

    def _coding(self) -> dict[str, Any]:
        layout, white = self._layout, self._metadata.max_value
        dtype = np.dtype(layout.dtype)
        settings: dict[str, Any] = {
            "photometric": layout.photometric,
            "planarconfig": {"YXS": "contig", "SYX": "separate"}.get(layout.page_axes),
            "extrasamples": layout.extra_samples or None,
            "iccprofile": self._metadata.icc_profile,
        }
        if white is not None:  # tifffile packs odd numbers of bits only without compression
            return settings | {"bitspersample": white.bit_length()}
        if self._is_imagej:  # which reads the first header only, and then plain pixels
            return settings | {"contiguous": True}
        tiled = layout.tile and all(
            0 < side <= LARGEST_TILE and not side % 16 for side in layout.tile
        )
        return settings | {
            "compression": "zlib",
            "maxworkers": allowed_threads(),
            "predictor": dtype.kind in "iu" and dtype.itemsize <= 4,
            "tile": layout.tile if tiled else None,
        }

    def _tag_settings(self, page: int) -> dict[str, Any]:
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
