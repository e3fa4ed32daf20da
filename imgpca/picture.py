"""Pixels together with what a file says about them."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from PIL import Image

from imgpca.arrays import Array


@dataclass(frozen=True)
class Metadata:
    """What travels with the pixels from the file read to the file written."""

    format: str | None = None
    cmyk: bool = False
    lossy: bool = False
    exif: bytes | None = None
    icc_profile: bytes | None = None
    dpi: tuple[float, float] | None = None


@dataclass(frozen=True, eq=False)
class Picture:
    """An image, stack or cube. It works wherever an array does.

    Attributes
    ----------
    pixels : the values, in the file's own dtype.
    axes : such as "YXC"; None where the file does not say.
    alpha : whether the last channel is opacity; None where the file does not say.
    nodata : the value that marks a missing pixel.
    colour : whether three channels are red, green and blue rather than bands.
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
    dpi = image.info.get("dpi")
    return Picture(
        pixels.astype(pixels.dtype.newbyteorder("="), copy=False),
        axes="YX" if pixels.ndim == 2 else "YXC",
        alpha=image.mode in ("LA", "La", "RGBA", "RGBa", "RGBX"),
        colour=image.mode.startswith("RGB"),
        metadata=Metadata(
            cmyk=image.mode == "CMYK",
            exif=image.info.get("exif") or None,
            icc_profile=image.info.get("icc_profile") or None,
            dpi=(float(dpi[0]), float(dpi[1])) if dpi else None,
        ),
    )
