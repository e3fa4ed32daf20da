"""Of an HDF5 file, the arrays on the image's grid and their coordinates, in a file made anew."""

import io
from typing import Any

import h5py

from imgpca.image.picture import Header
from imgpca.io.conventions import linked_arrays
from imgpca.io.datasets import is_image_shape, is_on_grid
from imgpca.io.formats.hdf5 import NETCDF_MARKS, SKELETON, datasets_in
from imgpca.io.formats.hdf5_copy import VERSIONS, copy_attributes, create_like
from imgpca.io.stripping.attributes import ATTRIBUTES

KEPT = {*ATTRIBUTES, *NETCDF_MARKS}


def harmless_parts(header: Header) -> tuple[dict[str, bytes], list[str]]:
    if SKELETON not in header.parts:
        return {}, []
    content = io.BytesIO()
    with (
        h5py.File(io.BytesIO(header.parts[SKELETON]), "r") as old,
        h5py.File(content, "w", libver=VERSIONS, track_order=True) as new,
    ):
        arrays = datasets_in(old)
        names = _harmless_arrays(arrays, header)
        copy_attributes(old, new, {}, KEPT)
        for name in names:
            _copy(arrays[name], new, name)
        for name in names:
            _attach_scales(arrays[name], new[name])
    return {SKELETON: content.getvalue()}, [name for name in arrays if name not in names]


def _harmless_arrays(arrays: dict[str, Any], header: Header) -> list[str]:
    inside = {
        name: array for name, array in arrays.items() if not (array.external or array.is_virtual)
    }
    pending = [name for name, array in inside.items() if _is_of_image(array, header)]
    kept = set()
    while pending:
        name = pending.pop()
        if name in kept or name not in inside:
            continue
        kept.add(name)
        array = inside[name]
        pending += [scale.name.lstrip("/") for axis in array.dims for scale in axis.values()]
        pending += linked_arrays(name, array.attrs)
    return [name for name in inside if name in kept]


def _is_of_image(array: Any, header: Header) -> bool:
    if not is_image_shape(array.shape, array.dtype):
        return False
    is_section = not array.id.get_storage_size()  # its values are the pixels
    return is_section or is_on_grid(array.shape, header)


def _copy(array: Any, file: Any, name: str) -> None:
    copy = create_like(file, name, array, array.shape, array.dtype)
    if array.id.get_storage_size():
        copy[...] = array[...]
    copy_attributes(array, copy, {}, KEPT | {"CLASS", "NAME"} if array.is_scale else KEPT)


def _attach_scales(array: Any, copy: Any) -> None:
    for old, new in zip(array.dims, copy.dims, strict=True):
        for scale in old.values():
            if scale.name in copy.file:
                new.attach_scale(copy.file[scale.name])
