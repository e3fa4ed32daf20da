"""The one loader: whatever a caller gives as an image, as sources."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import groupby
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from imgpca import limits
from imgpca.arrays import Array
from imgpca.errors import ImgpcaError, InputError
from imgpca.image.mosaic import shared_sensor
from imgpca.image.picture import Metadata, Picture, from_pillow
from imgpca.image.source import ImageSet, Member, Source, kind_of
from imgpca.image.spec import Spec
from imgpca.io.cropping import for_unknown_part
from imgpca.io.opening import (
    LazyImage,
    Request,
    is_whole_file,
    location_of,
    open_images,
    picture_of,
)
from imgpca.io.previews import without_previews
from imgpca.io.registry import image_formats, is_folder_of_files, walk
from imgpca.locations import FileLike, Location, as_location, is_file_like, is_path
from imgpca.notes import Sentence
from imgpca.option_checks import FRAME_AXES
from imgpca.options import AS_STATED, InputOptions

One = TypeVar("One")
OneImage: TypeAlias = ArrayLike | Picture | LazyImage | Image.Image | FileLike
ImageLike: TypeAlias = OneImage | Sequence[OneImage]

OPEN_FILE_BYTES = 2**15  # what is kept of an open file beside its pixels


def load(image: ImageLike, options: InputOptions) -> list[Source]:
    """A source for each section. Only a file has more than one; a list or a folder is one set."""
    return only_real(load_real_or_complex(image, options))


def only_real(sources: list[Source]) -> list[Source]:
    for source in sources:
        source.require_real()
    return sources


def load_real_or_complex(image: ImageLike, options: InputOptions) -> list[Source]:
    images = images_of_set(image)
    if images is not None:
        return [load_set(images, options, _names_in_set(image, images))]
    if is_file_like(image):
        location = as_location(image)
        pictures = file_pictures(location, options)
        return [_source_of(picture, options, location) for picture in pictures]
    file = location_of(image) if isinstance(image, LazyImage) and is_whole_file(image) else None
    return [_source_of(as_picture(image, options), options, file)]


def load_any_sizes(image: ImageLike, options: InputOptions) -> list[Source]:
    """The images of a list or a folder may differ in size and type, and may be complex."""
    images = images_of_set(image)
    if images is None:
        return load_real_or_complex(image, options)
    return load_runs(images, options, _names_in_set(image, images))


def load_one(image: ImageLike, options: InputOptions) -> Source:
    return only_picture(load(image, options))


def _source_of(picture: Picture, options: InputOptions, file: Location | None) -> Source:
    source = Source.of(picture, options)
    return source.with_members([_member("", picture, source.spec, file)])


def _member(name: str, picture: Picture, spec: Spec, file: Location | None) -> Member:
    blank = np.broadcast_to(np.zeros((), picture.dtype), picture.shape)
    return Member(name, spec, picture.metadata, replace(picture, pixels=blank), file)


def paths_of(image: Any) -> list[Path]:
    """Of the files, folders and datasets that an image or a list says it is read from."""
    paths = []
    for item in image if isinstance(image, list | tuple) else [image]:
        location: Any = location_of(item) if isinstance(item, LazyImage) else item
        if is_path(location):
            paths.append(Path(location))
        elif type(item).__module__.startswith("h5py.") and item:  # it is false once closed
            paths.append(Path(f"{item.file.filename}/{item.name}"))
    return paths


def as_picture(image: Any, options: InputOptions) -> Picture:
    """One image, whose pixels stay lazy if they are."""
    if isinstance(image, Picture):
        is_whole = image.metadata.size in (None, math.prod(image.shape))
        return image if is_whole else _as_part(image)
    if isinstance(image, LazyImage):
        return _in_saved_shape(picture_of(image), options.axes)
    if isinstance(image, Image.Image):
        is_whole = image.format is not None  # Pillow gives a crop none
        return from_pillow(image) if is_whole else _as_part(from_pillow(image))
    if isinstance(image, bytes):
        raise InputError("bytes are not an image; wrap them in io.BytesIO, or decompress them")
    if is_file_like(image):
        return only_picture(file_pictures(image, options))
    if hasattr(image, "chunks") and isinstance(getattr(image, "dtype", None), np.dtype):
        return Picture(image)  # Zarr, h5py, Dask and the like
    try:
        return Picture(_as_array(image))
    except ValueError as error:
        raise InputError(f"the input is not an array of pixels ({error})") from error


def _as_part(picture: Picture) -> Picture:
    return replace(picture, metadata=without_previews(for_unknown_part(picture)))


def _as_array(values: Any) -> Array:
    """As numpy's, but masks are kept, also from deep in a list."""

    def has_mask(item: Any) -> bool:
        if isinstance(item, list | tuple):
            return bool(item) and not np.isscalar(item[0]) and any(map(has_mask, item))
        return isinstance(item, np.ndarray) and hasattr(item, "mask")

    if not has_mask(values):
        return np.asarray(values)
    return values if isinstance(values, np.ndarray) else np.ma.stack(list(map(_as_array, values)))


def pictures_of(image: Any, options: InputOptions) -> list[Picture]:
    """The sections of a file, or any other one image."""
    return file_pictures(image, options) if is_file_like(image) else [as_picture(image, options)]


def file_pictures(file: Any, options: InputOptions) -> list[Picture]:
    request = Request(options.max_pixels, options.model, options.dataset)
    images = open_images(as_location(file), request)
    return [_in_saved_shape(picture_of(image, stays_lazy=False), options.axes) for image in images]


def only_picture(sections: Sequence[One]) -> One:
    if len(sections) > 1:
        raise InputError(
            f"the file holds {len(sections)} sections, as it has several images or pages of "
            "unequal size; open it with imgpca.read_sections, or pick one with section="
        )
    return sections[0]


def _in_saved_shape(picture: Picture, axes: str | None) -> Picture:
    """A TIFF's unnamed dimensions are read as one N. More `axes` than that name them again."""
    layout = picture.metadata.tiff_layout
    if layout is None or not axes or not (picture.axes or "").startswith("N"):
        return picture
    source = Source.of(picture, AS_STATED)
    frame = source.spec.with_frames(None)
    outer = layout.shape[: -len(layout.page_axes)]
    if picture.axes != "N" + frame.axes or not 1 < len(outer) == len(axes) - len(frame.axes) <= 3:
        return picture
    saved = replace(frame, axes=FRAME_AXES[: len(outer)] + frame.axes, shape=outer + frame.shape)
    if saved.nyxc != source.spec.nyxc:
        return picture
    return replace(source.frames(0, saved, source.metadata).to_picture(), axes=axes)


def images_of_set(image: Any) -> Sequence[Any] | None:
    """The images of a list or of a folder; None for one image."""
    if is_path(image) and is_folder_of_files(Path(image)):
        paths = list(walk(Path(image), image_formats()))
        if not paths:
            raise InputError(f"there are no images in {image}; give another folder")
        is_one_series = paths == [Path(image)]
        return None if is_one_series else paths
    return image if isinstance(image, list | tuple) and image and is_image(image[0]) else None


def is_image(item: object) -> bool:
    is_array = len(getattr(item, "shape", ())) >= 2
    return is_array or isinstance(item, Image.Image) or is_file_like(item)


def _names_in_set(given: Any, images: Sequence[Any]) -> list[str] | None:
    """A folder's files go by their paths in it, and a list's by their names if those differ."""
    if is_path(given):
        return [path.relative_to(given).as_posix() for path in images]
    names = [Path(image).name for image in images if is_path(image)]
    return names if len(set(names)) == len(images) else None


def load_set(
    images: Sequence[Any],
    options: InputOptions,
    names: Sequence[str] | None = None,
    prepare: Callable[[int, Picture], Picture] | None = None,
) -> Source:
    """Images of one size and type as one source. `prepare` may change each before it joins."""
    (source,) = load_runs(images, options, names, prepare, may_differ=False)
    return source


def load_runs(
    images: Sequence[Any],
    options: InputOptions,
    names: Sequence[str] | None = None,
    prepare: Callable[[int, Picture], Picture] | None = None,
    may_differ: bool = True,
) -> list[Source]:
    """A source for each run of images of one size and type.

    The axes of the options may describe each image, or the set with the list as its first axis.
    """
    # A buffer can be read only once.
    images = [image if is_path(image) else as_picture(image, options) for image in images]
    # Where the list runs along the channels, its images have none of their own.
    may_be_bands = options.channel_axis is not None or (options.axes or "").startswith("C")
    ndim = len(as_picture(images[0], options).shape) if may_be_bands else 0
    are_planes = ndim == 2
    for_each = replace(options, channel_axis=None) if are_planes else options
    if may_be_bands and options.axes and len(options.axes) == ndim + 1:
        for_each = replace(options, axes=options.axes[1:])

    def open_picture(number: int) -> Picture:
        picture = as_picture(images[number], for_each)
        return prepare(number, picture) if prepare else picture

    may_differ &= for_each is options  # bands have one size
    runs = _joined(images, open_picture, names or [""] * len(images), for_each, may_differ)
    if len(runs) > 1:
        return [run if len(run.members) > 1 else _only_member(run) for run in runs]
    (joined,) = runs
    is_of_set = options.axes and len(options.axes) == len(joined.spec.shape)
    axes = options.axes if is_of_set else None
    channel_axis = options.channel_axis if are_planes else None
    source = Source.of(joined.to_picture(), replace(options, axes=axes, channel_axis=channel_axis))
    are_frames = len(images) > 1 and source.spec.nyxc == joined.spec.nyxc
    return [source.with_members(joined.members) if are_frames else source]


def _only_member(run: Source) -> Source:
    """In its own axes, without that of the set."""
    (member,) = run.members
    return run.frames(0, member.spec, member.metadata).with_members([member])


def _joined(
    images: Sequence[Any],
    open_picture: Callable[[int], Picture],
    names: Sequence[str],
    options: InputOptions,
    may_differ: bool,
) -> list[Source]:
    """Each image is opened once to check it, and in a large set again when it is needed."""
    labels = [str(image) if is_path(image) else f"image {n}" for n, image in enumerate(images)]

    def open_member(number: int) -> tuple[Picture, Source]:
        try:
            picture = open_picture(number)
            return picture, member_source(picture, options)
        except ImgpcaError as error:
            raise InputError(Sentence("{}: {}", labels[number], error)) from error

    members: list[Member] = []
    held: list[Source] = []
    room = limits.HELD_BYTES
    for number, image in enumerate(images):
        picture, source = open_member(number)
        is_like_last = members and members[-1].spec == source.spec
        spec = members[-1].spec if is_like_last else source.spec  # one for thousands of files
        file = Path(image) if is_path(image) else None
        members.append(_member(names[number], picture, spec, file))
        room -= source.spec.nbytes + OPEN_FILE_BYTES
        held.append(source)
        if room < 0:
            held.clear()
    reopen = lru_cache(1)(lambda number: open_member(number)[1])
    source_at = held.__getitem__ if held else reopen

    def joined(numbers: Sequence[int]) -> Source:
        own = [members[number] for number in numbers]
        specs = [member.spec for member in own]
        own_labels = [labels[number] for number in numbers]
        array = ImageSet(specs, own_labels, lambda place: source_at(numbers[place]))
        source = Source(array, array.spec, _shared_metadata(own, array.spec), options.max_pixels)
        source.members = own
        return source

    runs = groupby(range(len(members)), lambda number: may_differ and kind_of(members[number].spec))
    return [joined(list(numbers)) for _, numbers in runs]


def member_source(picture: Picture, options: InputOptions) -> Source:
    """One image of a set. Mode "image", and an axis more than it has, speak of the set."""
    axes = options.axes
    channel_axis = options.channel_axis
    ndim = len(picture.shape)
    if axes and len(axes) > ndim and axes[0] in FRAME_AXES:
        axes = axes[1:]
    if channel_axis in (1, 3) and ndim == 3:
        channel_axis -= 1
    mode = options.mode_for_axes(picture.shape)
    if mode not in ("image", "spectral") or options.mode == "image":
        mode = "auto"
    own = replace(options, axes=axes, channel_axis=channel_axis, mode=mode, model=None)
    return Source.of(picture, own)


def _shared_metadata(members: Sequence[Member], spec: Spec) -> Metadata:
    """What a job must know of the pixels of a set."""
    own = [member.metadata for member in members]
    whites = {metadata.max_value for metadata in own}
    return replace(
        shared_sensor(own, spec.nyxc[3]),
        max_value=whites.pop() if len(whites) == 1 else None,
        premultiplied=all(metadata.premultiplied for metadata in own),
        labels=any(metadata.labels for metadata in own),
        gaps=spec.gaps,
        bad_bands=tuple(sorted({band for metadata in own for band in metadata.bad_bands})),
    )
