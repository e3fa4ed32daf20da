"""Divide the pages of a TIFF into sections, from its headers alone.

Sections keep the order of the pages, so a description that counts pages holds for the output too.
"""

import math
import re
import struct
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import tifffile

from imgpca.errors import InputError
from imgpca.image.picture import TiffTag
from imgpca.io import tiff_tags as tags

DESCRIBED_KINDS = ("ome", "imagej", "shaped", "lsm", "stk", "fluoview")
MAX_OVERVIEWS = 32
MAX_OME_PLANES = 10**7  # tifffile makes a list of all that the description claims
OME_PIXELS = re.compile(r"<(?:\w+:)?Pixels\s[^<>]*")


@dataclass
class PageRun:
    """The pages of one section.

    `series` is set where the pages are not the planes: one header stands for many, or one page
    holds a volume.
    """

    first: Any  # tifffile's page
    numbers: list[int]  # in the order of the array's planes
    axes: str
    shape: tuple[int, ...]
    page_axes: str
    series: Any = None
    mask: int | None = None
    image: int | None = None  # its number among those that the file describes
    later_tags: list[TiffTag] = field(default_factory=list)
    overviews: list[tuple[int, int]] = field(default_factory=list)


def find_runs(tiff: Any) -> tuple[list[PageRun], bool]:
    """The sections, and whether there are thumbnails or pyramids besides their overviews."""
    _require_whole(tiff)
    runs, thumbnails = _sort_pages(tiff)
    if runs:
        return runs, bool(thumbnails) or any(
            run.first.subifds and not run.overviews for run in runs
        )
    if thumbnails and not tiff.pages.first.subifds:  # a thumbnail that was saved on its own
        number = thumbnails[0]
        return [_new_run(_page(tiff, number), number)], len(thumbnails) > 1
    raise InputError("the TIFF has no page of full size; if it is a camera's raw file, develop it")


def _sort_pages(tiff: Any) -> tuple[list[PageRun], list[int]]:
    """The runs, and the numbers of the reduced pages that belong to none."""
    described = {min(run.numbers): run for run in _described_runs(tiff)}
    covered = {number for run in described.values() for number in run.numbers}
    runs: list[PageRun] = []
    thumbnails = []
    open_kind = None  # of the last run's pages, while another may join them
    for number in range(len(tiff.pages)):
        if number in covered:
            if number in described:
                runs.append(described[number])
            open_kind = None
            continue
        page = _page(tiff, number)
        if page.is_reduced and runs and _is_overview_of(page, runs[-1]):
            if not page.is_mask:
                runs[-1].overviews.append((page.imagelength, page.imagewidth))
            open_kind = None
        elif page.is_reduced:
            thumbnails.append(number)
        elif not page.shape or not all(page.shape):
            continue
        elif runs and _is_mask_of(page, runs[-1]):
            runs[-1].mask = number
            open_kind = None
        else:
            kind = _kind_of(page)
            if kind == open_kind:
                _extend(runs[-1], page, number)
            else:
                runs.append(_new_run(page, number))
                open_kind = kind
    return runs, thumbnails


def _page(tiff: Any, number: int) -> Any:
    return tiff.pages.get(number).aspage()


def _require_whole(tiff: Any) -> None:
    """tifffile only logs a cut list of pages, and goes on with those before the cut."""
    if not len(tiff.pages):
        raise EOFError("it is truncated")
    handle = tiff.filehandle
    handle.seek(tiff.pages.next_page_offset)
    stored = handle.read(tiff.tiff.offsetsize).ljust(tiff.tiff.offsetsize, b"\0")
    (next_page,) = struct.unpack(tiff.tiff.offsetformat, stored)
    if next_page + tiff.tiff.tagnosize > handle.size:
        raise EOFError("it is truncated")
    require_segments(tiff.pages.first)
    # ImageJ may give one header for a whole stack, and tifffile then settles for the first image.
    first = tiff.pages.first
    claimed = (tiff.imagej_metadata or {}).get("images", 1)
    if len(tiff.pages) == 1 and first.is_final and isinstance(claimed, int):
        present = (handle.size - first.dataoffsets[0]) // max(first.nbytes, 1)
        if 1 <= present < claimed // first.samplesperpixel:
            raise EOFError("it is truncated")


def require_segments(page: Any) -> None:
    """Refuse a page whose strips or tiles are cut off, since decoders would fill in the rest."""
    if page.compression == tifffile.COMPRESSION.NONE and not page.is_tiled:
        end = _end_of_plain_strips(page)
    else:
        segments = zip(page.dataoffsets, page.databytecounts, strict=False)
        end = max((offset + length for offset, length in segments), default=0)
    if end > page.parent.filehandle.size:
        raise EOFError("it is truncated")


def _end_of_plain_strips(page: Any) -> int:
    """By the page's shape, since their stated lengths are often wrong. 0 if it cannot tell."""
    if not page.dataoffsets or not page.dataoffsets[-1] or page.is_subsampled:
        return 0
    planes, depth, height, width, samples = page.shaped
    pixel_bits = int(np.sum(np.resize(page.bitspersample, samples)))
    row_bytes = -(-width * pixel_bits // 8)
    strips = max(len(page.dataoffsets) // planes, 1)
    strip_rows = page.rowsperstrip or height
    last_rows = depth * height - (strips - 1) * min(strip_rows, height)
    return int(page.dataoffsets[-1] + row_bytes * min(last_rows, strip_rows * depth))


def _kind_of(page: Any) -> tuple[object, ...]:
    """Pages that agree in these are frames of one array."""
    return (
        page.shaped,
        page.dtype,
        page.bitspersample,
        page.photometric,
        page.extrasamples,
        page.tags.valueof(tags.NODATA),
        page.tags.valueof(tags.ORIENTATION, 1),
        page.iccprofile,
    )


def _new_run(page: Any, number: int) -> PageRun:
    if page.dtype is None:
        raise InputError("the TIFF has samples of an unknown type; save it with 8, 16 or 32 bits")
    planes, depth, height, width, _ = page.shaped
    samples = page.samplesperpixel
    if samples == 1:
        axes = "YX"
    elif planes > 1 and depth == 1:
        axes = "SYX"
    else:
        axes = "YXS"
    shape = tuple({"Y": height, "X": width, "S": samples}[axis] for axis in axes)
    if depth > 1:
        return PageRun(page, [number], "Z" + axes, (depth, *shape), axes)
    return PageRun(page, [number], axes, shape, axes)


def _extend(run: PageRun, page: Any, number: int) -> None:
    """Add a page to a run, with those of its tags that the first page does not stand for."""
    depth = page.imagedepth
    plane = run.shape[-len(run.page_axes) :]
    run.axes = "I" + run.page_axes
    run.shape = (depth * (len(run.numbers) + 1), *plane)
    for tag in page.tags:
        if tag.code in tags.KEPT and tag.code != tags.COLOUR_MAP:
            shared = run.first.tags.get(tag.code)
            is_own = tag.code in tags.OF_ONE_PAGE or not shared
            if is_own or not np.array_equal(tag.value, shared.value):
                run.later_tags.append(tags.raw_tag(tag, depth * len(run.numbers)))
    run.numbers.append(number)


def _is_overview_of(page: Any, run: PageRun) -> bool:
    """As GDAL makes them, in tiles."""
    owner = run.first
    is_smaller = (
        0 < page.imagelength <= owner.imagelength and 0 < page.imagewidth <= owner.imagewidth
    )
    has_same_samples = page.dtype == owner.dtype and page.samplesperpixel == owner.samplesperpixel
    is_plain_page = run.axes == run.page_axes and run.image is None
    return bool(
        page.is_tiled
        and is_smaller
        and (page.is_mask or has_same_samples)
        and is_plain_page
        and len(run.overviews) < MAX_OVERVIEWS
    )


def _is_mask_of(page: Any, run: PageRun) -> bool:
    """GDAL marks the valid pixels of a page on a page of one bit that follows it."""
    owner = run.first
    return bool(
        page.is_mask
        and page.shape == (owner.imagelength, owner.imagewidth)
        and run.axes == run.page_axes
        and run.mask is None
        and not any(owner.extrasamples)
        and owner.colormap is None
    )


def _described_runs(tiff: Any) -> list[PageRun]:
    """The arrays that ImageJ, OME and the like describe; none unless each has its own pages."""
    if not any(getattr(tiff, f"is_{kind}") for kind in DESCRIBED_KINDS) or _claims_too_much(tiff):
        return []
    arrays = [
        series
        for series in tiff.series
        if series.kind in DESCRIBED_KINDS
        and (series.kind == "ome" or not series.keyframe.is_reduced)
    ]
    # tifffile describes each frame that is appended to a file as an array of its own.
    is_appended = len(arrays) > 1 and arrays[0].kind == "shaped"
    if is_appended and not any("C" in series.axes or series.is_truncated for series in arrays):
        return []
    runs = []
    for number, series in enumerate(arrays):
        run = _described_run(tiff, series)
        if run:
            runs.append(replace(run, image=number, overviews=_pyramid_of(series, run)))
    runs.sort(key=lambda run: min(run.numbers))
    in_order = [number for run in runs for number in sorted(run.numbers)]
    return runs if in_order == sorted(set(in_order)) else []


def _pyramid_of(series: Any, run: PageRun) -> list[tuple[int, int]]:
    """The sizes of an OME pyramid, whose levels lie in directories below each page."""
    if series.kind != "ome" or not run.first.subifds or run.series is not None:
        return []
    levels = [level.keyframe for level in series.levels[1 : MAX_OVERVIEWS + 1]]
    return [(page.imagelength, page.imagewidth) for page in levels]


def _claims_too_much(tiff: Any) -> bool:
    planes = (
        math.prod(map(int, re.findall(r"\bSize[ZCT]=.(\d{1,18})", pixels)))
        for pixels in OME_PIXELS.findall(tiff.ome_metadata or "")
    )
    return sum(planes) > MAX_OME_PLANES


def _described_run(tiff: Any, series: Any) -> PageRun | None:
    """The pages of one of tifffile's series; None if they make no whole array."""
    numbers = [_page_number(tiff, page) for page in series.pages]
    present = [number for number in numbers if number >= 0]
    if not present:
        return None
    first = _page(tiff, min(present))
    axes = series.axes
    shape = tuple(series.shape)
    while len(shape) > 2 and shape[-1] == 1 and axes[-1] != "X":
        axes = axes[:-1]
        shape = shape[:-1]
    stored = _new_run(first, min(present))
    page_axes = stored.page_axes
    inner = len(page_axes)
    is_named_alike = re.fullmatch(page_axes.replace("S", "[SCQ]"), axes[-inner:])
    are_pages_planes = shape[-inner:] == stored.shape and is_named_alike
    if not are_pages_planes:
        # The names of the axes count for more than how tifffile chose to store them.
        ending = re.search("YX[CS]?$", axes)
        if not ending:
            return None
        page_axes = ending[0].replace("C", "S")
        inner = len(page_axes)
    outer = shape[:-inner]
    if not are_pages_planes or (series.is_truncated and len(numbers) < math.prod(outer)):
        return PageRun(first, present, axes, shape, page_axes, series)
    if len(numbers) != math.prod(outer):
        return None
    # One file of a set that OME spreads over several holds a box out of the whole array.
    grid = np.reshape(numbers, outer)
    box = grid[np.ix_(*map(np.unique, np.nonzero(grid >= 0)))] if outer else grid
    if box.size != len(present):
        return None
    return PageRun(first, present, axes, box.shape + shape[-inner:], page_axes)


def _page_number(tiff: Any, page: Any) -> int:
    """-1 for a page that is absent, or in another file."""
    is_own = page is not None and page.parent is tiff and len(page.treeindex) == 1
    return page.index if is_own else -1
