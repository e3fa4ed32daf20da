"""Pixels together with what a file says about them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike
from PIL import Image

from imgpca.arrays import Array

EXIF_PREFIX = b"Exif\0\0"


class TiffTag(NamedTuple):
    """A tag as a little-endian file holds it, on a page counted from its section's first."""

    page: int
    code: int
    type: int
    value: bytes


class Spacing(NamedTuple):
    """The distance between neighbours along an axis, such as ("Z", 2.5, "µm")."""

    axis: str
    step: float
    unit: str


@dataclass(frozen=True)
class TiffLayout:
    """How an array lay on the pages of a TIFF, which ImageJ and OME descriptions rely on.

    Attributes
    ----------
    axes, shape, dtype : the array in the file's own terms, such as "TZCYX" and "uint16".
    page_axes : "YX", "YXS" or "SYX", for the last axes, which one page holds.
    photometric, extra_samples : the values of the TIFF tags with these names.
    page_order : the page of each plane; empty where they follow each other.
    tile : the height and width of a tile; empty for strips.
    flipped : whether min-is-white or signed Lab values were changed to plain ones on reading.
    masked : whether alpha stood on a mask page of its own.
    file_pages : the pages of all sections, where an OME description counts on them; else 0.
    """

    axes: str
    shape: tuple[int, ...]
    dtype: str
    page_axes: str
    photometric: int
    extra_samples: tuple[int, ...] = ()
    page_order: tuple[int, ...] = field(default=(), repr=False)
    tile: tuple[int, ...] = ()
    flipped: bool = False
    masked: bool = False
    file_pages: int = 0


@dataclass(frozen=True, kw_only=True)
class Metadata:
    """What travels with the pixels from the file read to the file written.

    Attributes
    ----------
    format, lossy : str, bool
        The source's format, such as "PNG", and whether saving it again costs quality.
    cmyk, premultiplied : bool
        Whether four channels are inks, and whether the channels are multiplied by alpha.
    max_value : int or None
        White, where that is below the dtype's largest value, as in a 12-bit TIFF.
    coded_bits : int or None
        The 10 or 12 bits of an AVIF or HEIF file, whose values are spread over 16.
    exif, xmp, icc_profile : bytes or None
        As the file has them. The pixels are not turned by the orientation.
    dpi : (float, float) or None
        The horizontal and the vertical resolution.
    durations, plays
        An animation's milliseconds for each frame, and how often it plays; 0 is endless.
    blocks : tuple of (str, bytes)
        Further named data, such as PNG text and gamma, or a JPEG's comment and IPTC.
    tiff_layout, tiff_tags
        Pages and tags, with any calibration and georeferencing.
    spacing : tuple of (str, float, str)
        The axis, step and unit of each axis that an ImageJ or OME file calibrates.
    omitted : tuple of str
        What the source held that is not carried along; writing says so.
    """

    format: str | None = None
    lossy: bool = False
    cmyk: bool = False
    premultiplied: bool = False
    max_value: int | None = None
    coded_bits: int | None = None
    exif: bytes | None = field(default=None, repr=False)
    xmp: bytes | None = field(default=None, repr=False)
    icc_profile: bytes | None = field(default=None, repr=False)
    dpi: tuple[float, float] | None = None
    durations: tuple[float, ...] = field(default=(), repr=False)
    plays: int = 0
    blocks: tuple[tuple[str, bytes], ...] = field(default=(), repr=False)
    tiff_layout: TiffLayout | None = None
    tiff_tags: tuple[TiffTag, ...] = field(default=(), repr=False)
    spacing: tuple[Spacing, ...] = ()
    omitted: tuple[str, ...] = field(default=(), compare=False)


@dataclass(frozen=True, eq=False)
class Picture:
    """An image, stack or cube. It works wherever an array does.

    Attributes
    ----------
    pixels : array
        The values, in the file's own dtype.
    axes : str or None
        Such as "YXC" or "TZCYX"; None where the file does not say.
    alpha : bool or None
        Whether the last channel is opacity; None where the file does not say.
    nodata : float or None
        The value that marks a missing pixel.
    colour : bool
        Whether three channels are red, green and blue rather than bands.
    metadata : Metadata
    """

    pixels: Array
    axes: str | None = None
    alpha: bool | None = None
    nodata: float | None = None
    colour: bool = True
    metadata: Metadata = field(default_factory=Metadata)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.array(self.pixels, dtype=dtype, copy=copy)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.pixels.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.pixels.dtype


def from_pillow(image: Image.Image) -> Picture:
    """The current frame of a Pillow image. Palette indices become the colours they stand for."""
    if image.mode in ("P", "PA") or ("transparency" in image.info and image.mode in ("L", "RGB")):
        opaque, clear = ("L", "LA") if image.mode == "L" else ("RGB", "RGBA")
        image = image.convert(clear if image.has_transparency_data else opaque)
    pixels = np.array(image)
    if pixels.dtype == bool:
        pixels = pixels.view(np.uint8) > 0  # Pillow's true is the byte 255, numpy's is 1
    return Picture(
        pixels.astype(pixels.dtype.newbyteorder("="), copy=False),
        axes="YX" if pixels.ndim == 2 else "YXC",
        alpha=image.mode in ("LA", "La", "RGBA", "RGBa", "RGBX"),
        colour=image.mode.startswith("RGB"),
        metadata=metadata_from_info(image.info, image.mode),
    )


def metadata_from_info(info: Mapping[Any, Any], mode: str) -> Metadata:
    """From the `info` and the `mode` of a Pillow image."""
    exif, xmp = info.get("exif"), info.get("xmp")
    return Metadata(
        cmyk=mode == "CMYK",
        premultiplied=mode.split(";")[0].endswith("a"),
        exif=EXIF_PREFIX + exif.removeprefix(EXIF_PREFIX) if exif else None,
        xmp=(xmp.encode() if isinstance(xmp, str) else xmp) or None,
        icc_profile=info.get("icc_profile") or None,
        dpi=valid_dpi(*info.get("dpi", (0, 0))),
    )


def valid_dpi(horizontal: float, vertical: float) -> tuple[float, float] | None:
    """Files write an unknown resolution as 0 or as 0/0."""
    dpi = float(horizontal), float(vertical)
    return dpi if all(0 < value < math.inf for value in dpi) else None
