"""`open`, `read` and `write`, in any format."""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from imgpca.errors import InputError, LossWarning
from imgpca.image.picture import Picture, detached
from imgpca.image.source import Source
from imgpca.io.datasets import dataset_of
from imgpca.io.guards import require_inputs_outside
from imgpca.io.load import ImageLike, load_real_or_complex, only_picture, paths_of
from imgpca.io.opening import LazyImage, Request, count_pixels, open_images, picture_of
from imgpca.io.saving import format_for
from imgpca.jobs.outputs import Output
from imgpca.limits import MAX_PIXELS, check_pixels
from imgpca.locations import FileLike, Location, as_location
from imgpca.options import AS_IT_IS, InputOptions, SaveOptions

if TYPE_CHECKING:
    from imgpca.models.model import Model


def open(
    path: FileLike,
    *,
    section: int | None = None,
    dataset: str | None = None,
    model: "Model | None" = None,
    max_pixels: int = MAX_PIXELS,
) -> LazyImage:
    """Open a file of any size, to slice it or to pass it to any function as an image.

    Use it for files that may not fit in memory, and `imgpca.read` for the others. TIFF, `.npy`,
    `.ipca` and most formats of instruments are read only where they are sliced. Formats such as
    PNG and JPEG are decoded whole, at once.

    Parameters
    ----------
    path : path or buffer
        The content decides the format.
    section : int, optional
        Which array to take, counted from 0, of a file whose pages differ in size or type.
    dataset : str, optional
        The name of the image in an HDF5, Zarr or FITS file that holds several. It may have
        wildcards, and each match is a section.
    model : Model, optional
        For an `.ipca` file that was compressed with one.
    max_pixels : int
        The most pixels to hold at once.

    Returns
    -------
    LazyImage
        With the file's own `axes`, such as "TZCYX", and their `spacing`.

    Examples
    --------
    >>> import io
    >>> import numpy as np
    >>> import imgpca
    >>> file = io.BytesIO()
    >>> imgpca.write(file, np.zeros((2, 5, 30, 40), np.uint16), axes="TZYX", format="tif")
    >>> image = imgpca.open(io.BytesIO(file.getvalue()))
    >>> image.axes, image.shape, image[1, :, :10, -4:].shape
    ('TZYX', (2, 5, 30, 40), (5, 10, 4))
    """
    images = open_images(as_location(path), _request(locals()))
    if section is not None and section not in range(len(images)):
        raise InputError(f"the file has no section {section}; give one from 0 to {len(images) - 1}")
    return only_picture(images) if section is None else images[section]


def read(
    path: FileLike,
    *,
    dataset: str | None = None,
    model: "Model | None" = None,
    max_pixels: int = MAX_PIXELS,
) -> Picture:
    """Load an image, stack, cube, `.npy` or `.ipca` file at its full depth, with its metadata.

    Pass the result on as it is, so that its metadata reaches the file that you write. Its `pixels`
    are a numpy array. For a file that may not fit in memory, use `imgpca.open`.

    Parameters
    ----------
    path, dataset, model
        As in `open`.
    max_pixels : int
        A file whose header states more is refused with an `InputError`.

    Returns
    -------
    Picture
        Its pixels are as stored, not turned by an EXIF orientation.
    """
    request = _request(locals())
    images = open_images(as_location(path), request)
    return _held([only_picture(images)], request)[0]


def read_sections(
    path: FileLike,
    *,
    dataset: str | None = None,
    model: "Model | None" = None,
    max_pixels: int = MAX_PIXELS,
) -> list[Picture]:
    """Load a file whose pages may differ in size or type.

    Parameters
    ----------
    path, dataset, model, max_pixels
        As in `read`.

    Returns
    -------
    list of Picture
        One for each run of pages of one size and type.
    """
    request = _request(locals())
    return _held(open_images(as_location(path), request), request)


def _request(arguments: dict[str, Any]) -> Request:
    options = InputOptions.of(arguments)
    return Request(options.max_pixels, options.model, options.dataset)


def _held(images: Sequence[LazyImage], request: Request) -> list[Picture]:
    check_pixels(sum(count_pixels(image.shape, image.axes) for image in images), request.max_pixels)
    return [
        replace(
            picture_of(image),
            pixels=np.asanyarray(image[...], order="C"),
            metadata=detached(image.metadata),
        )
        for image in images
    ]


def write(
    path: FileLike,
    picture: ImageLike,
    *,
    axes: str | None = None,
    format: str | None = None,
    quality: int | None = None,
    strip_metadata: bool = False,
) -> None:
    """Save an image with its metadata. If that fails, no half-written file is left.

    TIFF holds the most kinds of pixels and metadata. An `.ipca` file gets the default target of
    `imgpca.compress`, so a photo loses a little.

    Parameters
    ----------
    path : path or buffer
        Its extension names the format.
    picture : image
        Anything that `denoise` takes. A lazy one passes into TIFF, `.npy` and `.ipca` in chunks.
    axes : str, optional
        Such as "NYX" or "TZYX", where neither the picture nor its shape tells.
    format : str, optional
        An extension such as "png", in place of the path's. A buffer gets the format that the
        picture was read from by default, or else TIFF.
    quality : int, optional
        From 1 to 100, for JPEG, WebP, AVIF, HEIF and JPEG XL. By default a JPEG follows its source.
    strip_metadata : bool
        Keep only what a program needs to show, measure or place the pixels.

    Raises
    ------
    InputError
        For pixels that the format cannot hold, and where the file would replace or take over
        anything that `path` does not name, such as a world file beside it.

    Warns
    -----
    LossWarning
        For metadata that it cannot hold.
    """
    saving = SaveOptions.of(locals())
    require_inputs_outside(path, paths_of(picture))
    sources = load_real_or_complex(picture, InputOptions(axes=axes))
    warn_of_losses(output_for(path, sources, format, saving).save(sources).notes)


def write_sections(
    path: FileLike,
    pictures: Iterable[ImageLike],
    *,
    axes: str | None = None,
    format: str | None = None,
    quality: int | None = None,
    strip_metadata: bool = False,
) -> None:
    """Save pictures of any sizes and types in one TIFF, HEIF or `.ipca` file.

    Parameters
    ----------
    pictures : iterable of images
        Each becomes a section.
    path, axes, format, quality, strip_metadata
        As in `write`.
    """
    saving = SaveOptions.of(locals())
    sources = []
    for picture in pictures:
        require_inputs_outside(path, paths_of(picture))
        sources += load_real_or_complex(picture, InputOptions(axes=axes))
    if not sources:
        raise InputError("there is nothing to write; pass at least one picture")
    warn_of_losses(output_for(path, sources, format, saving).save(sources).notes)


def output_for(
    target: FileLike,
    sources: Sequence[Source],
    format: str | None = None,
    saving: SaveOptions = AS_IT_IS,
) -> Output:
    return Output(target, format_for(target, format, sources[0]), saving)


def opened(location: Location, options: InputOptions, like: Sequence[Source] = ()) -> Any:
    """A file that was just written, as `open` gives it; of its datasets, those `like` these."""
    images: list[LazyImage] = []
    for dataset in [dataset_of(source.metadata) for source in like] or [None]:
        images += open_images(location, Request(options.max_pixels, options.model, dataset))
        if len(images) >= len(like):  # a format without datasets gives all sections at once
            break
    return one_or_list(images)


def one_or_list(sections: Sequence[Any]) -> Any:
    return sections[0] if len(sections) == 1 else list(sections)


def warn_of_losses(notes: Iterable[str], stacklevel: int = 3) -> None:
    for note in notes:
        warnings.warn(note, LossWarning, stacklevel=stacklevel)
