"""Zarr 2 and 3 and OME-Zarr, through zarr. The header is every file but the images' chunks."""

import itertools
import json
import math
import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import zarr

from imgpca.arrays import Array
from imgpca.image.picture import Header, Metadata, Picture
from imgpca.image.source import Source
from imgpca.image.spec import Box, Spec
from imgpca.io import conventions, datasets, history
from imgpca.io.capabilities import Capabilities, cannot_hold
from imgpca.io.formats.zarr_upgrade import upgrade
from imgpca.io.opening import Request
from imgpca.io.pyramids import reduced
from imgpca.io.units import Unit, unit_of
from imgpca.locations import is_contained
from imgpca.notes import Note
from imgpca.runtime.threads import ordered_map

CAPABILITIES = Capabilities(None, ("nodata", "spacing"), sections=True, is_viewed=False)
DESCRIPTIONS = ("zarr.json", ".zgroup", ".zarray", ".zattrs", ".zmetadata")
CHUNK_NAME = re.compile(r"(c|\d+)(\.\d+)*")  # or that of a folder of chunks
# Parts of a header: each file of the store, and the paths of the image's arrays, largest first.
FILE = "file:"
LEVELS = "levels"
HISTORY = "imgpca_history"  # an attribute of the root
CHUNK_SIDE = 512
MAX_WHOLE_CHANNELS = 8  # more channels in a chunk make it narrower
KINDS = {"T": "time", "C": "channel"}

Serializer = Callable[[Spec], Any] | None  # gives the codec for an array


def _open(folder: Path, name: str = "", mode: Any = "r") -> Any:
    """Consolidated metadata may be out of date."""
    path = folder / name
    if not (path / ".zarray").exists() and "array" not in _node_type(path):
        return zarr.open_group(path, mode=mode, use_consolidated=False)
    return zarr.open_array(path, mode=mode)


def _node_type(path: Path) -> str:
    described = path / "zarr.json"
    return str(json.loads(described.read_bytes())["node_type"]) if described.exists() else ""


def _nodes(folder: Path) -> dict[str, Any]:
    """The groups and arrays by their paths, without those of a link that leads back up."""
    nodes = {"": _open(folder)}
    pending = [""]
    while pending:
        parent = pending.pop()
        if isinstance(nodes[parent], zarr.Array):
            continue
        for path in sorted((folder / parent).iterdir()):
            is_node = any((path / file).is_file() for file in ("zarr.json", ".zgroup", ".zarray"))
            if is_node and not _leads_back(path):
                name = posixpath.join(parent, path.name)
                nodes[name] = _open(folder, name)
                pending.append(name)
    return nodes


def _leads_back(path: Path) -> bool:
    return path.is_symlink() and any(map(path.samefile, path.parents))


def _ome(node: Any) -> dict[str, Any]:
    return dict(node.attrs.get("ome", node.attrs))


def open_sections(folder: Path, request: Request) -> list[Picture]:
    nodes = _nodes(folder)
    pyramids = _pyramids_in(nodes)
    labels = {name for name in pyramids if _is_label_image(name, nodes[name])}
    images = pyramids or _plain_images_in(nodes)
    names = [name for name in pyramids if name not in labels]
    if request.dataset is not None or not names:
        shapes = {name: nodes[levels[0]].shape for name, levels in images.items()}
        names = datasets.choose(shapes, request.dataset)
    kept, omitted = _other_files(folder, nodes, {level for name in names for level in images[name]})
    pictures: list[Picture] = []
    for name in names:
        stored = _open(folder, images[name][0])
        ome = _ome(nodes[name])
        axes, steps = _ome_axes(stored, ome) if name in pyramids else (_plain_axes(stored), [])
        place = {datasets.DATASET: name.encode(), LEVELS: json.dumps(images[name]).encode()}
        # The first section carries the rest of the store.
        parts = partial(_parts, folder, place, set() if pictures else kept)
        channels = ome.get("omero", {}).get("channels", ())
        declared = _declared(folder / images[name][0])
        metadata = Metadata(
            format="Zarr",
            header=Header(axes or "", stored.shape, parts),
            spacing=datasets.calibrated(steps, axes),
            channel_names=tuple(str(channel.get("label", "")) for channel in channels),
            labels=name in labels or declared.labels,
            gaps=declared.gaps,
            history=tuple(nodes[""].attrs.get(HISTORY, ())),
            omitted=omitted,
        )
        dtype = conventions.meant_type(stored.attrs, stored.dtype)
        array = datasets.RegionArray(stored.shape, dtype, stored.__getitem__)
        pictures.append(datasets.measurement(array, axes, metadata, declared.nodata))
    return pictures


def _pyramids_in(nodes: dict[str, Any]) -> dict[str, list[str]]:
    """For each image of OME-Zarr, the paths of its levels."""
    pyramids = {}
    for name, node in sorted(nodes.items()):
        levels = [posixpath.join(name, path) for path in _levels_of(node)]
        # The pyramids of maps have the same key, but a group for each level.
        if levels and not isinstance(nodes.get(levels[0]), zarr.Group):
            pyramids[name] = levels
    return pyramids


def _levels_of(node: Any) -> list[str]:
    match _ome(node).get("multiscales"):
        case [{"datasets": levels}, *_]:
            return [level["path"] for level in levels]
    return []


def _plain_images_in(nodes: dict[str, Any]) -> dict[str, list[str]]:
    """Each array that could be an image, as a pyramid of one level."""
    return {
        name: [name]
        for name, node in sorted(nodes.items())
        if isinstance(node, zarr.Array) and datasets.is_image_shape(node.shape, node.dtype)
    }


def _is_label_image(name: str, node: Any) -> bool:
    return "image-label" in _ome(node) or "labels" in name.split("/")


def _other_files(
    folder: Path, nodes: dict[str, Any], images: set[str]
) -> tuple[set[str], tuple[str, ...]]:
    """The files to carry along, which are all but the chunks of these arrays; and what is not.

    A link is followed as far as zarr would: to a file, a member, or a folder of chunks.
    """
    files: dict[str, list[str]] = defaultdict(list)  # by array, since that is carried whole or not
    omitted = []
    pending: list[tuple[str, str | None]] = [("", None)]
    while pending:
        parent, array = pending.pop()
        if isinstance(nodes.get(parent), zarr.Array):
            array = parent
        for path in sorted((folder / parent).iterdir()):
            name = posixpath.join(parent, path.name)
            if parent in images and path.name not in DESCRIPTIONS:
                continue
            if path.is_file():
                files[array or name].append(name)
            elif name in nodes or _is_inner_folder(path, is_in_array=array is not None):
                pending.append((name, array))
            else:
                omitted.append(f"link {name}")
    sizes = {
        item: sum((folder / name).stat().st_size for name in names) for item, names in files.items()
    }
    kept, too_large = datasets.carried(sizes)
    return {name for item in kept for name in files[item]}, (*too_large, *omitted)


def _is_inner_folder(path: Path, is_in_array: bool) -> bool:
    """Any other link may lead to all of a user's files."""
    holds_chunks = is_in_array and (path.name == "c" or path.name.isdigit())
    return path.is_dir() and (not path.is_symlink() or holds_chunks) and not _leads_back(path)


def _parts(folder: Path, place: dict[str, bytes], files: set[str]) -> dict[str, bytes]:
    return place | {FILE + name: (folder / name).read_bytes() for name in sorted(files)}


def _plain_axes(array: Any) -> str | None:
    names = getattr(array.metadata, "dimension_names", None)
    axes = datasets.named_axes(names or array.attrs.get("_ARRAY_DIMENSIONS", ()), array.shape)
    return axes or ("YX" if array.ndim == 2 else None)


def _ome_axes(array: Any, ome: dict[str, Any]) -> tuple[str | None, list[Any]]:
    """With the step and the unit of each."""
    pyramid = ome["multiscales"][0]
    # Before version 0.4, axes were only names, or always these five.
    stated = [
        axis if isinstance(axis, dict) else {"name": axis} for axis in pyramid.get("axes", "tczyx")
    ]
    letters = {kind: letter for letter, kind in KINDS.items()}
    names = [letters.get(axis.get("type", ""), axis["name"]) for axis in stated]
    axes = datasets.named_axes(names, array.shape)
    factors = [
        transform["scale"]
        for scope in (pyramid["datasets"][0], pyramid)  # the first level's, and that of all levels
        for transform in scope.get("coordinateTransformations") or ()
        if "scale" in transform
    ]
    scales = map(math.prod, zip(*factors, strict=False))
    steps = []
    for letter, scale, axis in zip(axes or "", scales, stated, strict=False):
        name = axis.get("unit")
        if name:
            unit = unit_of(letter, name)
            steps.append((letter, scale, unit.symbol if unit else name))
    return axes, steps


def _declared(path: Path) -> conventions.Declared:
    array = _open(path)
    implied = array.fill_value  # which in Zarr 2 is xarray's _FillValue
    is_xarrays = array.metadata.zarr_format == 2 and "_ARRAY_DIMENSIONS" in array.attrs
    if not is_xarrays or _is_level(path):
        implied = conventions.chosen_fill(array.fill_value, array.dtype)
    return conventions.declared(array.attrs, array.dtype, implied)


def _is_level(path: Path) -> bool:
    """Of an OME-Zarr, which names its dimensions as xarray does, but whose fill is no gap."""
    groups = [parent for parent in path.parents[:2] if (parent / ".zgroup").exists()]
    return any(group / level == path for group in groups for level in _levels_of(_open(group)))


def write(folder: Path, sources: Sequence[Source], serializer: Serializer = None) -> list[Note]:
    notes = []
    for number, source in enumerate(sources):
        header = source.metadata.header
        if header is None:
            if len(sources) > 1:
                zarr.open_group(folder, mode="a")
            place = folder / (str(number) if len(sources) > 1 else "")
            source, levels = _create(place, source, serializer)
            if "N" in source.spec.axes and source.metadata.spacing:
                notes.append(cannot_hold("Zarr", "spacing of frames that are neither T nor Z"))
        else:
            levels = _restore(folder, header, source.spec, serializer)
        for level, path in enumerate(levels):
            is_new = header is None or bool(serializer)
            array = _array_for(path, source, is_first=level == 0, is_new=is_new)
            values = reduced(source, array.shape) if level else source.array
            for slab in datasets.slabs(array.shape, array.shards or array.chunks):
                _write_slab(array, slab, values[slab])
    root = _open(folder, mode="r+")
    recorded = root.attrs.get(HISTORY, ())
    added = history.unrecorded((source.metadata.history for source in sources), recorded)
    if added:
        root.attrs[HISTORY] = [*recorded, *added]
    if _was_consolidated(sources[0].metadata.header):
        zarr.consolidate_metadata(str(folder))
    return notes


def is_bare(header: Header) -> bool:
    """Whether the store is one array without attributes, so that OME-Zarr can hold all of it."""
    root = json.loads(header.parts.get(FILE + "zarr.json", b"{}"))
    attributes = root.get("attributes") or json.loads(header.parts.get(FILE + ".zattrs", b"{}"))
    return json.loads(header.parts[LEVELS]) == [""] and not attributes


def _restore(folder: Path, header: Header, spec: Spec, serializer: Serializer) -> list[Path]:
    """Write all of the store but the image's values, and return the arrays that take those."""
    names = json.loads(header.parts[LEVELS])
    levels = [_inside(folder, name) for name in names]
    if serializer and FILE + "zarr.json" not in header.parts:
        with TemporaryDirectory(dir=folder.parent, prefix=".") as old:
            _write_files(Path(old), header)
            nodes = _nodes(Path(old))
            upgrade(Path(old), nodes, folder, empty=names, is_ome=bool(_pyramids_in(nodes)))
    else:
        _write_files(folder, header)
    if header.shape == spec.shape != _open(levels[0]).shape:  # the header of a region
        _open(levels[0], mode="r+").resize(spec.shape)
    if serializer:
        for path in levels:
            array = _open(path)
            zarr.create_array(
                path,
                shape=array.shape,
                dtype=spec.dtype,
                chunks=_chunks(spec.axes, array.shape, is_coded=True),
                fill_value=_fill_for(array, spec),
                attributes=_attributes_for(array, spec.dtype),
                dimension_names=array.metadata.dimension_names,
                serializer=serializer(spec),
                compressors=None,
                overwrite=True,
            )
    return levels


def _write_files(folder: Path, header: Header) -> None:
    for name, content in header.parts.items():
        if name.startswith(FILE):
            path = _inside(folder, name.removeprefix(FILE))
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)


def _was_consolidated(header: Header | None) -> bool:
    parts = header.parts if header else {}
    root = json.loads(parts.get(FILE + "zarr.json", b"{}"))
    return bool(root.get("consolidated_metadata")) or FILE + ".zmetadata" in parts


def _write_slab(array: Any, slab: Box, values: Array) -> None:
    """A chunk at a time. Given several, zarr goes on writing the others after one has failed."""
    unit = array.shards or array.chunks
    starts = [range(0, length, step) for length, step in zip(values.shape, unit, strict=True)]

    def write_chunk(corner: tuple[int, ...]) -> None:
        chunk = values[_box(corner, unit)]
        place = [run.start + start for run, start in zip(slab, corner, strict=True)]
        array[_box(place, chunk.shape)] = chunk

    list(ordered_map(write_chunk, list(itertools.product(*starts))))


def _box(corner: Sequence[int], shape: Sequence[int]) -> Box:
    return tuple(slice(start, start + length) for start, length in zip(corner, shape, strict=True))


def other_contents(folder: Path, sources: Sequence[Source]) -> list[str]:
    """The names of the arrays and files in a store that the sources do not take the place of.

    They take that of the image at its root, and of the arrays that they were read from.
    """
    nodes = _nodes(folder)
    arrays = {name for name, node in nodes.items() if isinstance(node, zarr.Array)}
    replaced = {"", *_pyramids_in(nodes).get("", ())}
    for header in (source.metadata.header for source in sources):
        if header and LEVELS in header.parts:
            replaced.update(json.loads(header.parts[LEVELS]))
    names = sorted(arrays - replaced)
    pending = [""]
    while pending:
        parent = pending.pop()
        holds_old_pixels = parent in arrays and parent in replaced
        for path in (folder / parent).iterdir():
            name = posixpath.join(parent, path.name)
            if path.name in (*DESCRIPTIONS, ".DS_Store"):
                continue
            if holds_old_pixels and CHUNK_NAME.fullmatch(path.name):
                continue
            if path.is_dir() and not path.is_symlink():
                pending.append(name)
            else:
                names.append(name)
    return names


def _inside(folder: Path, name: str) -> Path:
    if name and not is_contained(name):
        raise ValueError(f"the name {name!r} leads out of its folder")
    return folder / name


def _array_for(path: Path, source: Source, is_first: bool, is_new: bool) -> Any:
    """The array that is there, with the type and the nodata of the source.

    One from a header does not keep imgpca's codec, which would add a second loss.
    """
    array = _open(path, mode="r+")
    spec = source.spec
    if is_first and array.shape != spec.shape:
        raise ValueError("the pixels no longer have the shape of its header")
    is_v3 = array.metadata.zarr_format == 3
    is_ours = is_v3 and array.serializer.to_dict()["name"] == "imgpca"
    if array.dtype.name != spec.dtype.name or (is_ours and not is_new):
        if is_v3:
            encoding = array.metadata.chunk_key_encoding
        else:
            encoding = {"name": "v2", "separator": array.metadata.dimension_separator}
        array = zarr.create_array(
            path,
            shape=array.shape,
            dtype=spec.dtype,
            chunks=array.chunks,
            shards=array.shards,
            fill_value=_fill_for(array, spec),
            attributes=_attributes_for(array, spec.dtype),
            zarr_format=array.metadata.zarr_format,
            dimension_names=array.metadata.dimension_names if is_v3 else None,
            chunk_key_encoding=encoding,
            overwrite=True,
        )
    if spec.nodata not in (None, _declared(path).nodata) and not math.isnan(spec.nodata or 0):
        array.attrs["nodata"] = spec.nodata
    # Without a fill value, a chunk that is not written is undefined.
    return array.with_config({"write_empty_chunks": True}) if array.fill_value is None else array


def _fill_for(array: Any, spec: Spec) -> Any:
    """xarray masks the fill value of Zarr 2, so an array without one must not get one."""
    if array.fill_value is None or array.dtype.name == spec.dtype.name:
        return array.fill_value
    if spec.nodata is not None and (spec.dtype.kind == "f" or math.isfinite(spec.nodata)):
        return spec.nodata
    return None if "_ARRAY_DIMENSIONS" in array.attrs else 0


def _attributes_for(array: Any, dtype: np.dtype[Any]) -> dict[str, Any]:
    attributes = dict(array.attrs)
    if array.dtype.name == dtype.name:
        return attributes
    conventions.retype(attributes, array.dtype, dtype)
    for name, value in attributes.items():
        if isinstance(value, np.ndarray):
            is_xarrays = name == conventions.FILL_VALUE and array.metadata.zarr_format == 3
            attributes[name] = (
                conventions.xarray_fill(value.item()) if is_xarrays else value.tolist()
            )
    return attributes


def _chunks(axes: str, shape: tuple[int, ...], is_coded: bool) -> tuple[int, ...]:
    """With imgpca's codec, a chunk has all the channels, which its PCA needs."""
    lengths = dict(zip(axes, shape, strict=True))
    channels = lengths.get("C", 1) if is_coded else 1
    halvings = ((channels - 1) // MAX_WHOLE_CHANNELS).bit_length() // 2
    side = CHUNK_SIDE >> halvings
    frames = CHUNK_SIDE**2 // (min(side, lengths["Y"]) * min(side, lengths["X"]))
    most = {"N": frames, "C": channels, "Y": side, "X": side}
    return tuple(min(length, most.get(axis, 1)) for axis, length in lengths.items())


def _create(folder: Path, source: Source, serializer: Serializer) -> tuple[Source, list[Path]]:
    """OME-Zarr 0.5, or a plain array for frames of which nothing is known."""
    axes = "".join(sorted(source.spec.axes, key="NTCZYX".index))
    source = datasets.arranged(source, axes)
    shape = source.spec.shape
    metadata = source.metadata
    create = partial(zarr.create_array, dtype=source.spec.dtype, dimension_names=[*axes.lower()])
    if serializer:
        create = partial(create, serializer=serializer(source.spec), compressors=None)
    chunks = _chunks(axes, shape, is_coded=bool(serializer))
    if "N" in axes:
        create(folder, shape=shape, chunks=chunks)
        return source, [folder]
    units = {axis: unit_of(axis, spelling) for axis, _, spelling in metadata.spacing}
    known_steps = {axis: step for axis, step, _ in metadata.spacing if units[axis]}
    steps = [known_steps.get(axis, 1.0) for axis in axes]
    group = zarr.open_group(folder, mode="a")
    # Levels are halved until one fits into a chunk.
    level_count = ((max(shape[-2:]) - 1) // CHUNK_SIDE).bit_length() + 1
    levels: list[dict[str, Any]] = []
    for level in range(level_count):
        factors = [2**level if axis in "YX" else 1 for axis in axes]
        sizes = tuple(-(-length // factor) for length, factor in zip(shape, factors, strict=True))
        create(folder / str(level), shape=sizes, chunks=chunks)
        scale = [step * factor for step, factor in zip(steps, factors, strict=True)]
        transform = {"type": "scale", "scale": scale}
        levels.append({"path": str(level), "coordinateTransformations": [transform]})
    described = [_ome_axis(axis, units.get(axis)) for axis in axes]
    ome: Any = {"version": "0.5", "multiscales": [{"axes": described, "datasets": levels}]}
    if metadata.labels:
        ome["image-label"] = {}
    group.attrs["ome"] = ome
    return source, [folder / level["path"] for level in levels]


def _ome_axis(axis: str, unit: Unit | None) -> dict[str, str]:
    described = {"name": axis.lower(), "type": KINDS.get(axis, "space")}
    if unit:
        described["unit"] = unit.name
    return described
