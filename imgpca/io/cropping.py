"""The header and the sidecars of a region, which put it where it lay in the whole."""

import json
from dataclasses import replace
from functools import partial
from importlib import import_module

from imgpca.image.picture import Header, Metadata, Picture
from imgpca.image.spec import Box, Spec
from imgpca.io.datasets import DATASET, OWN_TYPE
from imgpca.io.registry import ZARR, Format, format_named
from imgpca.io.tiff_tags import RATIONAL_POLYNOMIALS, TIE_POINTS, TRANSFORMATION

# The modules of `io.formats.cropped`. The header of any other format is dropped.
HEADER_MODULES = ("envi", "fits", "hdf5", "nifti", "zarr")
WORLD_FILES = ("{stem}.{world}", "{name}w", "{stem}.wld")
OF_ANY_REGION = ("{stem}.prj", "{stem}.bval", "{stem}.bvec", "{stem}.json")

PLACING_MODULES = (*HEADER_MODULES, "mrc")  # whose headers can hold coordinates
PLACING_TAGS = (TIE_POINTS, TRANSFORMATION, RATIONAL_POLYNOMIALS)
UNKNOWN_POSITION = "position, unless the new pixels start at the same corner and keep its spacing"


def for_region(metadata: Metadata, whole: Spec, part: Spec, corner: tuple[int, int]) -> Metadata:
    """`corner` is the x and y of the `part`, which has all frames of the `whole`."""
    sidecars = {}
    for pattern, content in metadata.sidecars:
        if pattern in OF_ANY_REGION:
            sidecars[pattern] = content
        elif pattern in WORLD_FILES:
            sidecars[pattern] = _moved_world(content, *corner)
    kept = tuple((pattern, content) for pattern, content in sidecars.items() if content)
    return _with_only(metadata, _cropped_header(metadata, whole, part, corner), kept)


def for_some_frames(metadata: Metadata) -> Metadata:
    """Headers and sidecars may have an entry for each frame, and do not say which those are."""
    return _with_only(metadata, None, ())


def for_unknown_part(picture: Picture) -> Metadata:
    """For pixels that the user has cut or resized. Nothing says how to move their coordinates."""
    metadata = picture.metadata
    if not _can_state_position(metadata) or _keeps_sides(picture):
        return metadata
    return replace(metadata, omitted=tuple(dict.fromkeys([*metadata.omitted, UNKNOWN_POSITION])))


def _can_state_position(metadata: Metadata) -> bool:
    format = format_named(metadata.format)
    if metadata.header and format and format.module in PLACING_MODULES:
        return True
    has_tags = any(tag.code in PLACING_TAGS for tag in metadata.tiff_tags)
    return has_tags or any(pattern in WORLD_FILES for pattern, _ in metadata.sidecars)


def _keeps_sides(picture: Picture) -> bool:
    """Whether it is known to have lost or gained only bands or times."""
    source = picture.metadata.header or picture.metadata.tiff_layout
    if source is None or not source.axes or not picture.axes:
        return False
    before = dict(zip(source.axes, source.shape, strict=False))
    after = dict(zip(picture.axes, picture.shape, strict=False))
    return all(before.get(axis, 1) == after.get(axis, 1) for axis in "ZYX")


def _with_only(
    metadata: Metadata, header: Header | None, sidecars: tuple[tuple[str, bytes], ...]
) -> Metadata:
    lost = []
    if header:
        lost.append(f"other {metadata.format} data, beside the region's scaling and coordinates")
    elif metadata.header:
        lost.append(f"{metadata.format} header, which describes the whole array")
    if len(sidecars) < len(metadata.sidecars):
        lost.append("files beside it, which describe the whole array")
    return replace(metadata, header=header, sidecars=sidecars, omitted=(*metadata.omitted, *lost))


def _cropped_header(
    metadata: Metadata, whole: Spec, part: Spec, corner: tuple[int, int]
) -> Header | None:
    header = metadata.header
    format = format_named(metadata.format)
    if header is None or format is None or format.module not in HEADER_MODULES:
        return None
    if format is ZARR and _is_pyramid(header):  # the writer makes OME-Zarr anew
        return None
    axes = header.axes or whole.axes
    if tuple(map(whole.length, axes)) != header.shape:  # it was read in other axes, or reshaped
        return None
    starts = dict(zip("XY", corner, strict=True))
    box = tuple(
        slice(starts.get(axis, 0), starts.get(axis, 0) + part.length(axis)) for axis in axes
    )
    shape = tuple(map(part.length, axes))
    return Header(header.axes, shape, partial(_cropped_parts, format, header, box))


def _is_pyramid(header: Header) -> bool:
    """A plain array of Zarr is its own only level."""
    levels: list[str] = json.loads(header.parts.get("levels", b"[]"))
    return [level.encode() for level in levels] != [header.parts.get(DATASET)]


def _cropped_parts(format: Format, header: Header, box: Box) -> dict[str, bytes]:
    format.load()  # which says what to install
    module = import_module(f"imgpca.io.formats.cropped.{format.module}")
    parts: dict[str, bytes] = module.cropped_parts(header, box)
    return parts | {
        name: part for name, part in header.parts.items() if name in (DATASET, OWN_TYPE)
    }


def _moved_world(content: bytes, left: int, top: int) -> bytes:
    """Empty if it is not the six numbers of a world file."""
    try:
        east_by_x, north_by_x, east_by_y, north_by_y, east, north = map(float, content.split())
    except ValueError:
        return b""
    east += east_by_x * left + east_by_y * top
    north += north_by_x * left + north_by_y * top
    return b"\n".join([*content.split()[:4], b"%r" % east, b"%r" % north, b""])
