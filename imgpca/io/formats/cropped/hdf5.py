"""Of an HDF5 file, the images with their scaling and units, and their coordinates cut to fit."""

import io
from typing import Any

import h5py

from imgpca.image.picture import Header
from imgpca.image.spec import Box
from imgpca.io.datasets import is_image_shape
from imgpca.io.formats.hdf5 import NETCDF_MARKS, SKELETON, datasets_in
from imgpca.io.formats.hdf5_copy import VERSIONS, copy_attributes, create_like
from imgpca.io.stripping.attributes import OF_ANY_REGION

KEPT = {*OF_ANY_REGION, *NETCDF_MARKS}


def cropped_parts(header: Header, box: Box) -> dict[str, bytes]:
    if SKELETON not in header.parts:
        return {}
    content = io.BytesIO()
    with (
        h5py.File(io.BytesIO(header.parts[SKELETON]), "r") as old,
        h5py.File(content, "w", libver=VERSIONS, track_order=True) as new,
    ):
        copy_attributes(old, new, {}, KEPT)
        for name, array in datasets_in(old).items():
            if _is_section(array):
                _add_section(array, new, name, box if array.shape == header.shape else None)
    return {SKELETON: content.getvalue()}


def _is_section(array: Any) -> bool:
    """Its values are the pixels, so it has none here."""
    is_inside = not (array.external or array.is_virtual)
    is_empty = is_inside and not array.id.get_storage_size()
    return is_empty and is_image_shape(array.shape, array.dtype)


def _add_section(array: Any, file: Any, name: str, box: Box | None) -> None:
    """Without a `box`, the writer gives it its shape."""
    shape = tuple(run.stop - run.start for run in box) if box else array.shape
    copy = create_like(file, name, array, shape, array.dtype)
    copy_attributes(array, copy, {}, KEPT)
    for old, new, run, length in zip(array.dims, copy.dims, box or (), array.shape, strict=False):
        for scale in old.values():
            if scale.shape == (length,) and not (scale.external or scale.is_virtual):
                new.attach_scale(_cut_scale(scale, file, run))


def _cut_scale(scale: Any, file: Any, run: slice) -> Any:
    if scale.name not in file:
        copy = file.create_dataset(scale.name, data=scale[run], dtype=scale.dtype)
        copy_attributes(scale, copy, {}, KEPT | {"CLASS", "NAME"})
    return file[scale.name]
