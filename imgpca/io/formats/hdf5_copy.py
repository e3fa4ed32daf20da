"""Copy an HDF5 file so that it stands alone, with its links, references and attributes.

HDF5's own copy cannot leave a dataset empty, and keeps paths to other files, which lead nowhere
from another folder.
"""

import io
import posixpath
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np

VERSIONS = "v108", "latest"  # the first has no room for a large attribute
SAME_FILE = "."  # as the source of a virtual dataset
# Those that every reader of HDF5 with h5py has, and that lose no values.
PLAIN_FILTERS = {
    *(h5py.h5z.FILTER_DEFLATE, h5py.h5z.FILTER_LZF),
    *(h5py.h5z.FILTER_SHUFFLE, h5py.h5z.FILTER_FLETCHER32),
}

Layout = tuple[tuple[int, ...], np.dtype[Any]]  # a shape and a type


def links_in(file: Any) -> Iterator[tuple[str, Any, Any]]:
    """The path, the link and the object of each name, parents first, and also in linked files.

    The object is None for a link that is to stay as it is: a dead one, or one by name in `file`.
    """
    seen = {file["/"]}

    def below(group: Any, folder: str) -> Iterator[tuple[str, Any, Any]]:
        for name in group:
            path = posixpath.join(folder, name)
            link = group.get(name, getlink=True)
            stays = isinstance(link, h5py.SoftLink) and group.file == file
            stays |= isinstance(link, h5py.ExternalLink) and _is_buffer(file)
            item = None if stays else group.get(name)
            yield path, link, item
            if isinstance(item, h5py.Group) and item not in seen:
                seen.add(item)
                yield from below(item, path)

    return below(file, "")


def _is_buffer(file: Any) -> bool:
    """From a buffer, h5py would open the same buffer again for every other file."""
    return bool(file.driver == "fileobj")


def other_sources(dataset: Any) -> list[str]:
    """The files that a virtual dataset takes its values from, but for its own."""
    if not dataset.is_virtual:
        return []
    settings = dataset.id.get_create_plist()
    names = map(settings.get_virtual_filename, range(settings.get_virtual_count()))
    return [name for name in dict.fromkeys(names) if name != SAME_FILE]


def missing_source(dataset: Any) -> str | None:
    """HDF5 gives the fill value for a file that it does not find, and no error."""
    folder = Path(dataset.file.filename).parent
    for name in other_sources(dataset):
        places = folder / name, folder / Path(name).name, Path(name)
        is_pattern = "%b" in name  # for as many numbered files as there are
        is_found = is_pattern or any(place.is_file() for place in places)
        if not is_found or _is_buffer(dataset.file):
            return name
    return None


def filters_of(dataset: Any) -> list[int]:
    settings = dataset.id.get_create_plist()
    return [settings.get_filter(number)[0] for number in range(settings.get_nfilters())]


def copy_of(
    old: Any, user_block: bytes, empty: Mapping[Any, Layout], too_large: Collection[Any] = ()
) -> bytes:
    """The `empty` datasets get no values. Those `too_large` are left out, or stay references."""
    buffer = io.BytesIO()
    settings = {"track_order": _is_ordered(old["/"]), "userblock_size": len(user_block)}
    with h5py.File(buffer, "w", libver=VERSIONS, **settings) as new:
        paths = {old["/"]: "/"}
        for path, link, item in links_in(old):
            is_left = item in too_large and not item.is_virtual
            if item is None or is_left:
                if not isinstance(link, h5py.HardLink):
                    new[path] = link
            elif item in paths:
                new[path] = new[paths[item]]
            else:
                paths[item] = path
                if item in empty:
                    create_like(new, path, item, *empty[item])
                else:
                    _copy_item(item, new, path, may_grow=item not in too_large)
        for item, path in paths.items():  # last, since they may refer to any object
            copy_attributes(item, new[path], paths)
    buffer.seek(0)
    buffer.write(user_block)
    return buffer.getvalue()


def _copy_item(item: Any, new: Any, path: str, may_grow: bool) -> None:
    """Without its attributes or members."""
    if isinstance(item, h5py.Group):
        new.create_group(path, track_order=_is_ordered(item))
    elif isinstance(item, h5py.Dataset) and may_grow and _points_into_its_place(item):
        create_like(new, path, item, item.shape, item.dtype)[...] = item[...]
    else:
        new.copy(item, path, without_attrs=True)


def _points_into_its_place(dataset: Any) -> bool:
    """Whether HDF5's own copy would refer to the files around the old one, or to that itself."""
    if other_sources(dataset):
        return not missing_source(dataset)
    is_text = h5py.check_vlen_dtype(dataset.dtype) in (str, bytes)  # as netCDF has, with a fill
    fill = dataset.id.get_create_plist().fill_value_defined()
    return is_text and bool(fill == h5py.h5d.FILL_VALUE_USER_DEFINED)


def _is_ordered(item: Any) -> bool:
    return bool(item.id.get_create_plist().get_attr_creation_order())


def create_like(group: Any, name: str, like: Any, shape: Any, dtype: np.dtype[Any]) -> Any:
    """With its chunks and compression, but no filter that loses values or needs a plugin."""
    settings: dict[str, Any] = {"fillvalue": like.fillvalue if dtype == like.dtype else None}
    if like.chunks and shape == like.shape:
        is_plain = PLAIN_FILTERS.issuperset(filters_of(like))
        settings["compression"] = like.compression if is_plain else "gzip"
        settings["compression_opts"] = like.compression_opts if is_plain else None
        kept = ("chunks", "maxshape", "shuffle", "fletcher32")
        settings |= {setting: getattr(like, setting) for setting in kept}
    return group.create_dataset(
        name, shape, dtype, track_times=False, track_order=_is_ordered(like), **settings
    )


def copy_attributes(
    old: Any, new: Any, paths: Mapping[Any, str], only: Collection[str] | None = None
) -> None:
    """Copy them all, or `only` these. `paths` tells where each old object is in the new file.

    References, also among a dataset's values, move along.
    """

    def moved(value: Any) -> Any:
        if isinstance(value, h5py.Reference):
            return _moved_reference(value, old.file, new.file, paths)
        if isinstance(value, np.ndarray | np.void) and value.dtype.hasobject:
            value = np.array(value)
            if value.dtype.names:
                for field in value.dtype.names:
                    value[field] = moved(value[field])
            else:
                for place in np.ndindex(value.shape):
                    value[place] = moved(value[place])
        return value

    for name in old.attrs:
        if only is not None and name not in only:
            continue
        if name == "DIMENSION_LIST" and not all(scale in paths for scale in _scales_of(old)):
            continue  # no library opens a dataset with a dead scale
        stored = old.attrs.get_id(name)
        if stored.dtype.hasobject or stored.shape is None:
            new.attrs.create(name, moved(old.attrs[name]), dtype=stored.dtype.base)
        else:  # h5py would pad texts in its own way, by which no library knows a scale
            kind = stored.get_type().copy()
            value = np.empty(stored.shape, stored.dtype)
            stored.read(value, kind)
            h5py.h5a.create(new.id, stored.name, kind, stored.get_space()).write(value, kind)
    if isinstance(old, h5py.Dataset) and old.id.get_type().detect_class(h5py.h5t.REFERENCE):
        new[...] = moved(old[...])


def _scales_of(dataset: Any) -> list[Any]:
    return [scale for dimension in dataset.dims for scale in dimension.values()]


def _moved_reference(reference: Any, old: Any, new: Any, paths: Mapping[Any, str]) -> Any:
    path = paths.get(old[reference]) if reference else None
    if path is None:
        return type(reference)()
    if isinstance(reference, h5py.RegionReference):
        region = h5py.h5r.get_region(reference, old.id)
        return h5py.h5r.create(new.id, path.encode(), h5py.h5r.DATASET_REGION, region)
    return new[path].ref
