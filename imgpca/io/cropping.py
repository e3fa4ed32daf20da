"""The header and the sidecars of a region, which put it where it lay in the whole."""

import json
from dataclasses import replace
from functools import partial
from importlib import import_module

from imgpca.image.picture import Header, Metadata
from imgpca.image.spec import Box, Spec
from imgpca.io.datasets import DATASET, OWN_TYPE
from imgpca.io.registry import ZARR, Format, format_named

# The modules of `io.formats.cropped`. The header of any other format is dropped.
HEADER_MODULES = ("envi", "fits", "hdf5", "nifti", "zarr")
WORLD_FILES = ("{stem}.{world}", "{name}w", "{stem}.wld")
OF_ANY_REGION = ("{stem}.prj", "{stem}.bval", "{stem}.bvec", "{stem}.json")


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
