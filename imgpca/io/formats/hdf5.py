"""HDF5 through h5py. The header is a copy of the file in which the images have no values."""

import io
from collections.abc import Collection, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import partial
from typing import Any, BinaryIO

import h5py
import hdf5plugin  # noqa: F401 - it registers the filters of detectors, such as Bitshuffle
import numpy as np

from imgpca.arrays import Array
from imgpca.errors import InputError
from imgpca.image.picture import Header, Metadata, Picture
from imgpca.image.source import Source
from imgpca.image.spec import Box, Spec
from imgpca.io import conventions, datasets, history
from imgpca.io.capabilities import Capabilities
from imgpca.io.formats.hdf5_copy import (
    VERSIONS,
    copy_of,
    filters_of,
    links_in,
    missing_source,
    other_sources,
)
from imgpca.io.opening import Request
from imgpca.locations import Location, reading
from imgpca.notes import Note

CAPABILITIES = Capabilities(None, ("nodata",), sections=True, is_viewed=False)
SKELETON = "skeleton"  # the part of a header that holds the file without its images' values
HISTORY = "history"  # an attribute of the root
NETCDF_MARKS = ("_NCProperties", "_nc3_strict", "_Netcdf4Dimid", "_Netcdf4Coordinates")


def _opened(location: Location) -> Any:
    return h5py.File(io.BytesIO(location) if isinstance(location, bytes) else location, "r")


def datasets_in(file: Any) -> dict[str, Any]:
    """Each once, by the first of its names."""
    names: dict[Any, str] = {}
    for path, _, item in links_in(file):
        if isinstance(item, h5py.Dataset):
            names.setdefault(item, path)
    return {name: array for array, name in names.items()}


def open_sections(location: Location, request: Request) -> list[Picture]:
    with _opened(location) as file:
        arrays = datasets_in(file)
        names = _chosen(file, arrays, request.dataset)
        others = {name: _size_of(array) for name, array in arrays.items() if name not in names}
        kept, omitted = datasets.carried(others)
        omitted += tuple(
            f"values of {name}, which stay in a raw file" for name in kept if arrays[name].external
        )
        lines = _history_of(file)
        pictures: list[Picture] = []
        for name in names:
            stored = arrays[name]
            _require_values(stored, name)
            axes = _axes_of(stored)
            copied = None if pictures else (names, others.keys() - kept)
            header = Header(axes or "", stored.shape, partial(_parts, location, name, copied))
            dtype = conventions.meant_type(stored.attrs, stored.dtype)
            array = datasets.RegionArray(stored.shape, dtype, partial(_read, location, name))
            declared = _declared(stored)
            metadata = Metadata(
                format="HDF5",
                header=header,
                labels=declared.labels,
                gaps=declared.gaps,
                history=lines,
                omitted=omitted,
            )
            pictures.append(datasets.measurement(array, axes, metadata, declared.nodata))
    return pictures


def _chosen(file: Any, arrays: dict[str, Any], wanted: str | None) -> list[str]:
    """The names of the images. A user may give any name that an image has."""
    images = {
        name: array
        for name, array in sorted(arrays.items())
        if datasets.is_image_shape(array.shape, array.dtype)
    }
    if not images:
        for _, link, item in links_in(file):
            if isinstance(link, h5py.ExternalLink) and item is None:
                raise _missing(link.filename)
    if wanted:
        matches = [item for path, _, item in links_in(file) if fnmatchcase(path, wanted.strip("/"))]
        named = [file[wanted]] if file.get(wanted) else matches
        names = [name for name, array in images.items() if array in named]
        if names:
            return names
    return datasets.choose({name: array.shape for name, array in images.items()}, wanted)


def _size_of(dataset: Any) -> int:
    return int(dataset.nbytes if other_sources(dataset) else dataset.id.get_storage_size())


def _missing(name: str) -> InputError:
    return InputError(f"the values lie in {name}, which is missing; put that beside the file")


def _require_values(dataset: Any, name: str) -> None:
    source = missing_source(dataset)
    if source:
        raise _missing(source)
    for code in filters_of(dataset):
        if not h5py.h5z.filter_avail(code):
            raise InputError(
                f"{name} is compressed with HDF5's filter {code}, which is not installed; set "
                "HDF5_PLUGIN_PATH to its folder"
            )


def needs_other_files(location: Location) -> bool:
    with _opened(location) as file:
        if any(other_sources(array) or array.external for array in datasets_in(file).values()):
            return True
        return any(isinstance(link, h5py.ExternalLink) for _, link, _ in links_in(file))


def _axes_of(dataset: Any) -> str | None:
    names = list(map(_name_of_dimension, dataset.dims))
    if dataset.ndim == 2 and not all(names):
        return "YX"
    return datasets.named_axes(names, dataset.shape)


def _name_of_dimension(dimension: Any) -> str:
    """Its label, or as in netCDF the name of its scale."""
    if dimension.label or len(dimension) == 0:
        return str(dimension.label)
    return str(dimension[0].name.rpartition("/")[2])


def _declared(dataset: Any) -> conventions.Declared:
    implied = conventions.chosen_fill(dataset.fillvalue, dataset.dtype)
    if any(mark in dataset.attrs or mark in dataset.file.attrs for mark in NETCDF_MARKS):
        default = conventions.NETCDF_FILLS.get(dataset.dtype.name)
        # netCDF's readers mask it, but in bytes only if the variable was filled with it.
        # Read as unsigned, that byte is a middle gray.
        is_filled = dataset.fillvalue == default and conventions.UNSIGNED not in dataset.attrs
        if dataset.dtype.itemsize > 1 or is_filled:
            implied = default
    return conventions.declared(dataset.attrs, dataset.dtype, implied)


def _declare_gaps(dataset: Any, spec: Spec) -> None:
    """What the attributes do not say yet, such as netCDF's default fill for an earlier type."""
    stated = _declared(dataset).fills
    for fill in (spec.nodata, *(spec.gaps.values if spec.gaps else ())):
        if fill is not None and fill not in stated:
            dataset.attrs[conventions.FILL_VALUE] = np.array(fill, spec.dtype).astype(dataset.dtype)
            return


def _history_key(file: Any) -> str:
    """CF's attribute, unless the file has something other than a text under that name."""
    is_text = isinstance(file.attrs.get(HISTORY, ""), str | bytes)
    return HISTORY if is_text else f"imgpca_{HISTORY}"


def _history_of(file: Any) -> tuple[str, ...]:
    text = file.attrs.get(_history_key(file), "")
    stored = text if isinstance(text, bytes) else text.encode(errors="surrogateescape")
    return tuple(stored.decode(errors="replace").splitlines())


def _read(location: Location, name: str, box: Box) -> Array:
    with _opened(location) as file:
        return np.asarray(file[name][box])


def _parts(
    location: Location, name: str, copied: tuple[Collection[str], Collection[str]] | None
) -> dict[str, bytes]:
    """`copied` has the datasets to leave empty and those to leave out, for the first section."""
    if copied is None:
        return {datasets.DATASET: name.encode()}
    empty, too_large = copied
    with _opened(location) as file:
        layouts = {file[path]: (file[path].shape, file[path].dtype) for path in empty}
        left = {file[path] for path in too_large}
        skeleton = copy_of(file, _user_block(location, file), layouts, left)
    return {datasets.DATASET: name.encode(), SKELETON: skeleton}


def _user_block(location: Location, file: Any) -> bytes:
    """The bytes before HDF5's own, by which MATLAB knows its files."""
    with reading(location) as stream:
        return stream.read(file.userblock_size)


def write(file: BinaryIO, sources: Sequence[Source]) -> list[Note]:
    names = [
        datasets.dataset_of(source.metadata) or f"image{number or ''}"
        for number, source in enumerate(sources)
    ]
    all_parts = map(datasets.parts_of, sources)
    skeleton = next((parts[SKELETON] for parts in all_parts if SKELETON in parts), b"")
    if skeleton:
        specs = {name: source.spec for name, source in zip(names, sources, strict=True)}
        file.write(_fitted(skeleton, specs))
    with h5py.File(file, "r+" if skeleton else "w", libver=VERSIONS) as new:
        for name, source in zip(names, sources, strict=True):
            dataset = new[name] if name in new else _create(new, name, source.spec)
            for box in datasets.slabs(source.spec.shape, dataset.chunks):
                # HDF5 would clip the upper half of the values under _Unsigned.
                dataset[box] = np.asarray(source.array[box], dataset.dtype)
            _declare_gaps(dataset, source.spec)
        recorded = _history_of(new)
        added = history.unrecorded((source.metadata.history for source in sources), recorded)
        if added:
            new.attrs[_history_key(new)] = "\n".join([*recorded, *added])
    return []


def _create(file: Any, name: str, spec: Spec) -> Any:
    dataset = file.create_dataset(name, spec.shape, spec.dtype, track_times=False)
    for dimension, axis in zip(dataset.dims, spec.axes, strict=True):
        dimension.label = axis.lower()
    return dataset


def _fitted(skeleton: bytes, specs: Mapping[str, Spec]) -> bytes:
    """With datasets of these shapes and types.

    All of it is copied, since a dataset that is made anew would lose its other names, and the
    references to it.
    """
    with h5py.File(io.BytesIO(skeleton), "r+") as old:
        layouts = {}
        for name, spec in specs.items():
            if name not in old:
                continue
            dataset = old[name]
            # Writing to it would change other files.
            if dataset.external or dataset.is_virtual:
                raise ValueError(f"the values of {name} lie outside the file")
            meant = conventions.meant_type(dataset.attrs, dataset.dtype)
            keeps_type = spec.dtype.name in (meant.name, dataset.dtype.name)
            if not keeps_type:
                conventions.retype(dataset.attrs, dataset.dtype, spec.dtype)
            if dataset.shape != spec.shape:
                _detach_scales(dataset)
            if dataset.shape != spec.shape or not keeps_type:
                layouts[dataset] = spec.shape, dataset.dtype if keeps_type else spec.dtype
        return copy_of(old, _user_block(skeleton, old), layouts) if layouts else skeleton


def _detach_scales(dataset: Any) -> None:
    for dimension in dataset.dims:
        for scale in dimension.values():
            dimension.detach_scale(scale)
