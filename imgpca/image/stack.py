"""Any input in one form: frames x height x width x channels, with alpha and gaps set aside."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from imgpca.arrays import Array, Mask, to_dtype
from imgpca.errors import InputError
from imgpca.image.picture import Picture, from_pillow
from imgpca.image.spec import from_nyxc, resolve_axes, to_nyxc
from imgpca.options import ImageOptions

ImageLike: TypeAlias = ArrayLike | Picture | Image.Image | Sequence[Picture | Image.Image]


@dataclass(frozen=True, eq=False)
class Stack:
    """`pixels` and `alpha` are NYXC, in the input's dtype; `axes` is the input's own order."""

    pixels: Array
    axes: str = "NYXC"
    alpha: Array | None = None
    nodata: float | None = None
    colour: bool = False

    @cached_property
    def missing(self) -> Mask | None:
        """Where values are NaN, infinite or nodata; None if none is."""
        gaps = ~np.isfinite(self.pixels) if self.pixels.dtype.kind == "f" else None
        if self.nodata is not None:
            with np.errstate(over="ignore"):  # a nodata beyond the dtype matches nothing finite
                marked = self.pixels == self.nodata
            gaps = marked if gaps is None else gaps | marked
        return gaps if gaps is not None and gaps.any() else None

    @cached_property
    def filled(self) -> Array:
        """The pixels, each gap taking the mean of the valid values nearest to it."""
        if self.missing is None:
            return self.pixels
        filled = self.pixels.copy()
        for frame, channel in np.argwhere(self.missing.any(axis=(1, 2))):
            plane, gaps = filled[frame, ..., channel], self.missing[frame, ..., channel]
            if gaps.all():
                others = self.pixels[..., channel][~self.missing[..., channel]]
                plane[:] = np.median(others.astype(float)) if others.size else 0
            else:
                plane[gaps] = to_dtype(_nearby_means(plane, gaps), plane.dtype)
        return filled

    @property
    def nbytes(self) -> int:
        return self.pixels.nbytes + (0 if self.alpha is None else self.alpha.nbytes)

    def with_pixels(self, pixels: Array) -> "Stack":
        """This stack with new pixels (which are taken over), and its gaps as they were."""
        if self.nodata is not None:
            avoid_nodata(pixels, self.nodata)
        if self.missing is not None:
            pixels[self.missing] = self.pixels[self.missing]
        return replace(self, pixels=pixels)

    def clipped(self, max_value: int | None) -> "Stack":
        """Whole numbers kept to a file's white, such as 4095, as they are to their dtype's."""
        if max_value is None or self.pixels.dtype.kind != "u":
            return self
        white = min(max_value, np.iinfo(self.pixels.dtype).max)
        return self.with_pixels(np.minimum(self.pixels, white))

    def frames(self, start: int, count: int) -> "Stack":
        """Some of the frames; a single one loses its N axis."""
        run = slice(start, start + count)
        return replace(
            self,
            pixels=self.pixels[run],
            alpha=None if self.alpha is None else self.alpha[run],
            axes=self.axes.removeprefix("N") if count == 1 else self.axes,
        )

    def to_array(self, axes: str | None = None) -> Array:
        """The array with its alpha, in the order of `axes` or else the input's."""
        whole = self.pixels
        if self.alpha is not None:
            whole = np.concatenate([whole, self.alpha], axis=-1, dtype=whole.dtype)
        return from_nyxc(whole, axes or self.axes)

    def to_picture(self) -> Picture:
        return Picture(self.to_array(), self.axes, self.alpha is not None, self.nodata, self.colour)


def _nearby_means(plane: Array, gaps: Mask) -> Array:
    """A mean for each gap; copying the nearest value would draw its noise out into streaks."""
    from scipy.ndimage import correlate, distance_transform_edt

    window = np.outer([1.0, 3, 4, 3, 1], [1.0, 3, 4, 3, 1])
    sums = correlate(np.where(gaps, 0, plane).astype(float), window)
    weights = correlate((~gaps).astype(float), window)
    sparse = weights < min(16, weights.max())
    nearest = distance_transform_edt(sparse, return_distances=False, return_indices=True)
    places = tuple(nearest[:, gaps])
    means: Array = sums[places] / weights[places]
    return means


def avoid_nodata(pixels: Array, nodata: float) -> None:
    """Move computed values off the nodata value by the smallest step, or they would vanish."""
    with np.errstate(over="ignore"):
        hits = pixels == nodata
    if pixels.dtype.kind == "f":
        pixels[hits] = np.nextafter(pixels[hits], 0 if nodata else 1)
    elif hits.any():
        pixels[hits] = int(nodata) + (-1 if nodata > 0 else 1)


def as_stack(image: ImageLike, options: ImageOptions) -> Stack:
    picture = as_picture(image, options)
    array = picture.pixels
    if array.dtype.kind not in "biuf" or array.dtype.itemsize > 8:
        raise InputError(f"pixels of type {array.dtype} are not supported; pass integers or floats")
    if not array.size:
        raise InputError(f"an array of shape {array.shape} has no pixels; pass a non-empty image")
    axes = resolve_axes(array.shape, picture.axes, options)
    pixels, alpha = to_nyxc(array, axes), None
    stated_alpha = picture.alpha if options.alpha is None else options.alpha
    if pixels.shape[-1] == 4 if stated_alpha is None else stated_alpha:
        if pixels.shape[-1] < 2:
            raise InputError("one channel cannot hold both pixels and alpha; leave alpha unset")
        pixels, alpha = pixels[..., :-1], pixels[..., -1:]
    nodata = picture.nodata if options.nodata is None else float(options.nodata)
    return Stack(pixels, axes, alpha, nodata, picture.colour and pixels.shape[-1] == 3)


def as_picture(image: ImageLike, options: ImageOptions) -> Picture:
    if isinstance(image, Picture):
        return image
    if isinstance(image, Image.Image):
        return from_pillow(image)
    if isinstance(image, np.ma.MaskedArray):
        raise InputError("a masked array would lose its mask; fill it with NaN or a nodata value")
    if isinstance(image, list | tuple) and image and is_image(image[0]):
        return _join_images(image, options)
    if isinstance(image, bytes):
        raise InputError("bytes are no image; save them with Path.write_bytes, or decompress them")
    if isinstance(image, str) or hasattr(image, "__fspath__"):
        raise InputError(f"{str(image)!r} is a path, not an image; open it with imgpca.read")
    try:
        return Picture(np.asarray(image))
    except ValueError as error:
        raise InputError(f"the input is no array of pixels ({error})") from error


def is_image(item: object) -> bool:
    return isinstance(item, Picture | Image.Image) or getattr(item, "ndim", 0) >= 2


def _join_images(images: Sequence[ImageLike], options: ImageOptions) -> Picture:
    """A list as one set. The caller's axes describe the set."""
    cubes = options.mode_for_axes(getattr(images[0], "shape", (1,))) == "spectral"
    each = ImageOptions(
        axes=options.axes and options.axes.removeprefix("N"),
        mode="spectral" if cubes else "auto",
        alpha=options.alpha,
    )
    names = [f"image {number}" for number in range(len(images))]
    return join_stacks([as_stack(image, each) for image in images], names).to_picture()


def join_stacks(stacks: Sequence[Stack], names: Sequence[str]) -> Stack:
    """One set from stacks that agree in all but their number of frames."""

    def kind(stack: Stack) -> str:
        _, height, width, channels = stack.pixels.shape
        extras = " and alpha" * (stack.alpha is not None)
        extras += f", nodata {stack.nodata}" * (stack.nodata is not None)
        return f"{width}x{height} with {channels} {stack.pixels.dtype.name} channel(s){extras}"

    first = stacks[0]
    for name, stack in zip(names, stacks, strict=True):
        if kind(stack) != kind(first):
            raise InputError(
                f"a set needs images of one size and type, but {names[0]} is {kind(first)} and "
                f"{name} is {kind(stack)}; make them equal, or process them one by one"
            )
    alphas = [stack.alpha for stack in stacks if stack.alpha is not None]
    return replace(
        first,
        pixels=np.concatenate([stack.pixels for stack in stacks]),
        alpha=np.concatenate(alphas) if alphas else None,
        axes="N" + first.axes.removeprefix("N"),
    )


def require_same_shape(reference: Stack, image: Stack) -> None:
    if reference.pixels.shape != image.pixels.shape:
        theirs, ours = (
            "{0} frame(s) of {2}x{1} with {3} channel(s)".format(*side.pixels.shape)
            for side in (reference, image)
        )
        raise InputError(
            f"the reference has {theirs} but the image {ours}; give a reference of the same size"
        )
