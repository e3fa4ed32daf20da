"""Copy a store of Zarr 2 as Zarr 3, which alone takes imgpca's codec. OME-Zarr becomes 0.5."""

import posixpath
import shutil
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import zarr

from imgpca.io import conventions, datasets

OME_KEYS = (
    *("multiscales", "omero", "labels", "image-label"),
    *("plate", "well", "series", "bioformats2raw.layout"),
)
AXIS_TYPES = {"t": "time", "c": "channel"}


def upgrade(
    old: Path, nodes: Mapping[str, Any], new: Path, empty: Collection[str], is_ome: bool
) -> None:
    """`nodes` are the groups and arrays of `old`. The `empty` ones get no values."""
    axes_of_levels: dict[str, list[str]] = {}
    for name, node in sorted(nodes.items()):
        if isinstance(node, zarr.Array):
            _copy_array(node, new / name, axes_of_levels.get(name), name in empty)
            continue
        attributes: Any = _with_ome_key(dict(node.attrs)) if is_ome else dict(node.attrs)
        zarr.create_group(new / name, attributes=attributes)
        for pyramid in attributes.get("ome", {}).get("multiscales", ()):
            for level in pyramid["datasets"]:
                path = posixpath.join(name, level["path"])
                axes_of_levels[path] = [axis["name"] for axis in pyramid["axes"]]

    def written_by_zarr(folder: str, names: list[str]) -> list[str]:
        node = nodes.get(Path(folder).relative_to(old).as_posix().removeprefix("."))
        return names if isinstance(node, zarr.Array) else [".zgroup", ".zattrs", ".zmetadata"]

    shutil.copytree(old, new, ignore=written_by_zarr, dirs_exist_ok=True)


def _copy_array(array: Any, path: Path, ome_axes: list[str] | None, is_empty: bool) -> None:
    attributes = dict(array.attrs)
    xarray_axes = attributes.pop("_ARRAY_DIMENSIONS", None)
    has_fill = array.fill_value is not None and array.dtype.kind in "iuf"
    if xarray_axes is not None and has_fill and not ome_axes:
        attributes[conventions.FILL_VALUE] = conventions.xarray_fill(array.fill_value)
    copy = zarr.create_array(
        path,
        shape=array.shape,
        dtype=array.metadata.dtype,
        chunks=array.chunks,
        fill_value=array.fill_value,
        dimension_names=ome_axes or xarray_axes,
        attributes=attributes,
    )
    if not is_empty and array.size:
        for box in datasets.slabs(array.shape, array.chunks) if array.ndim else [()]:
            copy[box] = array[box]


def _with_ome_key(attributes: dict[str, Any]) -> dict[str, Any]:
    """Version 0.5 has all of OME under one key, and states its version only there."""
    ome = {key: _unversioned(attributes[key]) for key in OME_KEYS if key in attributes}
    others = {key: value for key, value in attributes.items() if key not in OME_KEYS}
    if "multiscales" in ome:
        ome["multiscales"] = list(map(_pyramid, ome["multiscales"]))
    return others | {"ome": {"version": "0.5", **ome}} if ome else others


def _unversioned(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    return {key: item for key, item in value.items() if key != "version"}


def _pyramid(stated: dict[str, Any]) -> dict[str, Any]:
    """Before 0.4, axes were only names or always five, and levels had no scale."""
    axes = [
        {"name": axis, "type": AXIS_TYPES.get(axis, "space")} if isinstance(axis, str) else axis
        for axis in stated.get("axes", "tczyx")
    ]
    levels = []
    for number, level in enumerate(stated["datasets"]):
        scale = [2**number if axis["name"] in ("y", "x") else 1 for axis in axes]
        levels.append({"coordinateTransformations": [{"type": "scale", "scale": scale}], **level})
    return {**_unversioned(stated), "axes": axes, "datasets": levels}
