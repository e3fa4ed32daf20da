"""The formats that hold one picture: through Pillow, and 16-bit PNG through imagecodecs."""

from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from PIL import Image

from imgpca.errors import InputError
from imgpca.picture import Metadata, Picture, from_pillow
from imgpca.vectorize.stack import Stack

LOSSY_SETTINGS: dict[str, dict[str, Any]] = {
    "JPEG": {"quality": 95, "subsampling": "4:4:4"},
    "WEBP": {"quality": 95},
    "AVIF": {"quality": 95, "subsampling": "4:4:4"},
    "GIF": {},
}
# Pillow converts or cuts what a format cannot hold, often without a word.
MODES = {
    "PNG": ("1", "L", "LA", "RGB", "RGBA", "I;16"),
    "JPEG": ("L", "RGB", "CMYK"),
    "WEBP": ("L", "RGB", "RGBA"),
    "AVIF": ("L", "RGB", "RGBA"),
    "GIF": ("L", "RGB", "RGBA"),
    "BMP": ("1", "L", "RGB"),
    "PPM": ("1", "L", "RGB", "I;16"),
}
PNG_DEPTH_BYTE = 24


def read_photo(path: Path, start: bytes) -> Picture:
    with Image.open(path, formats=list(MODES)) as image:
        file_format = "JPEG" if image.format == "MPO" else str(image.format)
        if file_format != "JPEG" and getattr(image, "is_animated", False):
            raise InputError("animations are not supported; save the frames as a multi-page TIFF")
        if file_format == "PPM" and image.mode == "RGB" and _ppm_maximum(image) > 255:
            raise InputError("16-bit colour PPM is not supported; save it as PNG or TIFF")
        picture = from_pillow(image)
    pixels = picture.pixels
    if file_format == "PNG" and start[PNG_DEPTH_BYTE] == 16:
        import imagecodecs

        pixels = imagecodecs.png_decode(path.read_bytes())
        axes, channels = ("YX", 1) if pixels.ndim == 2 else ("YXC", pixels.shape[2])
        picture = replace(picture, axes=axes, alpha=channels % 2 == 0, colour=channels > 2)
    elif file_format == "PPM" and pixels.dtype == np.int32:
        pixels = pixels.astype(np.uint16)
    metadata = replace(picture.metadata, format=file_format, lossy=file_format in LOSSY_SETTINGS)
    return replace(picture, pixels=pixels, metadata=metadata)


def _ppm_maximum(image: Any) -> int:
    arguments = image.tile[0].args
    return int(arguments[-1]) if isinstance(arguments, tuple) else 255


def fits_png(stack: Stack, metadata: Metadata) -> bool:
    return _pillow_mode(stack, metadata) in (*MODES["PNG"], "deep")


def _pillow_mode(stack: Stack, metadata: Metadata) -> str | None:
    """Pillow's mode for these pixels; "deep" for 16 bits in several channels."""
    frames, _, _, channels = stack.pixels.shape
    mode = {1: "L", 3: "RGB", 4: "CMYK" if metadata.cmyk else None}.get(channels)
    if frames > 1 or mode is None:
        return None
    mode += "A" * (stack.alpha is not None)
    if stack.pixels.dtype.name == "uint16" and channels < 4:
        return "I;16" if mode == "L" else "deep"
    if stack.pixels.dtype == bool and mode == "L":
        return "1"
    return mode if stack.pixels.dtype == np.uint8 else None


def write_photo(file: BinaryIO, stack: Stack, metadata: Metadata, file_format: str) -> None:
    mode = _pillow_mode(stack, metadata)
    frames, height, width, channels = stack.pixels.shape
    if mode not in MODES[file_format] and (file_format, mode) != ("PNG", "deep"):
        alpha = " and alpha" * (stack.alpha is not None)
        raise InputError(
            f"{file_format} cannot hold {frames} frame(s) of {channels} {stack.pixels.dtype.name} "
            f"channel(s){alpha}; write a TIFF"
        )
    pixels = stack.to_array("YX" if mode in ("1", "L", "I;16") else "YXC")
    pixels = pixels.astype(pixels.dtype.newbyteorder("="), copy=False)
    if mode == "deep":
        import imagecodecs

        file.write(imagecodecs.png_encode(pixels))
        return
    if mode == "CMYK":
        image = Image.frombytes(mode, (width, height), pixels.tobytes())
    else:
        image = Image.fromarray(pixels)
    kept = {name: getattr(metadata, name) for name in ("exif", "icc_profile", "dpi")}
    settings = {name: value for name, value in kept.items() if value}
    image.save(file, file_format, **settings, **LOSSY_SETTINGS.get(file_format, {}))
