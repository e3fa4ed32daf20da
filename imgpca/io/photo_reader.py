"""Read PNG, JPEG, WebP, AVIF, GIF and BMP through Pillow, with their animations."""

import io
import struct
from contextlib import suppress
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageSequence
from PIL.ExifTags import Base

from imgpca.arrays import Array
from imgpca.errors import InputError
from imgpca.image.picture import Metadata, Picture, from_pillow, metadata_from_info
from imgpca.image.spec import from_nyxc
from imgpca.io import heif, png
from imgpca.io.exif import EXIF_ERRORS
from imgpca.limits import check_pixels
from imgpca.runtime.threads import allowed_threads

PLUGINS = {"PNG": "Png", "JPEG": "Jpeg", "WEBP": "WebP", "AVIF": "Avif", "GIF": "Gif", "BMP": "Bmp"}
MP_ENTRIES = 0xB002
RIFF_CHUNK = struct.Struct("<4sI")


def opener_of(file_format: str) -> Any:
    """Image.open would apply Pillow's own limit, which belongs to the whole process."""
    name = PLUGINS[file_format]
    plugin: Any = import_module(f"PIL.{name}ImagePlugin")
    if file_format == "AVIF":
        plugin.DEFAULT_MAX_THREADS = allowed_threads()  # its decoder has no such argument
    return getattr(plugin, f"{name}ImageFile")


def read_photo(path: Path, file_format: str, max_pixels: int) -> Picture:
    opener, data = opener_of(file_format), path.read_bytes()
    try:
        image = opener(io.BytesIO(data))
        frames = getattr(image, "n_frames", 1)
        check_pixels((frames, *image.size, 1), max_pixels)
        pixels, durations = _decode(image, frames, max_pixels)
    except Image.DecompressionBombError as error:
        raise InputError(
            f"Pillow decodes no {file_format} file of this size; save it as PNG or TIFF"
        ) from error
    metadata = replace(
        metadata_from_info(image.info, image.mode),
        format=file_format,
        lossy=file_format in ("JPEG", "AVIF", "GIF") or (file_format == "WEBP" and _has_vp8(data)),
        durations=durations if frames > 1 or (file_format == "GIF" and any(durations)) else (),
        plays=_plays(image) if frames > 1 else 0,
    )
    if file_format == "PNG":
        exact = png.exact_pixels(data, image)
        pixels = pixels if exact is None else exact
        poster = ((png.POSTER, b""),) * bool(image.default_image and frames > 1)
        metadata = replace(metadata, blocks=png.read_blocks(data) + poster)
    elif file_format == "AVIF":
        bits, blocks = heif.avif_coding(data)
        if bits:
            pixels = heif.decode_deep_avif(data, bits).reshape(*pixels.shape[:3], -1)
        metadata = replace(metadata, coded_bits=bits, blocks=blocks)
    elif file_format == "JPEG":
        metadata = _with_jpeg_segments(metadata, image)
    if comment := image.info.get("comment") if file_format in ("JPEG", "GIF") else None:
        metadata = replace(metadata, blocks=(*metadata.blocks, ("comment", comment)))
    channels = pixels.shape[3]
    axes = "N" * (frames > 1) + "YX" + "C" * (channels > 1)
    alpha, colour = (flag and not metadata.cmyk for flag in (channels % 2 == 0, channels > 2))
    return Picture(from_nyxc(pixels, axes), axes, alpha, None, colour, metadata)


def _decode(image: Image.Image, frames: int, max_pixels: int) -> tuple[Array, tuple[float, ...]]:
    """NYXC pixels as a viewer shows them, and the duration of each frame."""
    if frames == 1:
        pixels = from_pillow(image).pixels
        return np.atleast_3d(pixels)[None], (float(image.info.get("duration", 0)),)
    shown = []
    for frame in ImageSequence.Iterator(image):
        check_pixels((frames, *frame.size, 1), max_pixels)  # a GIF's frame may enlarge the canvas
        shown.append(frame.copy())
    if len(shown) < frames:
        raise EOFError("it is truncated")
    mode = "L" if all(Image.getmodebase(one.mode) == "L" for one in shown) else "RGB"
    mode += "A" * any(one.has_transparency_data for one in shown)
    pixels = np.zeros((frames, image.height, image.width, len(mode)), np.uint8)
    for canvas, one in zip(pixels, shown, strict=True):
        canvas[: one.height, : one.width] = np.atleast_3d(np.asarray(one.convert(mode)))
    return pixels, tuple(float(one.info.get("duration", 0)) for one in shown)


def _plays(image: Image.Image) -> int:
    loop = image.info.get("loop")
    if image.format == "GIF":  # which counts the repeats, and has none unless it says so
        return 1 if loop is None else loop and int(loop) + 1
    return int(loop or 0)


def _has_vp8(data: bytes) -> bool:
    """Whether any frame of a WebP file is coded with loss."""
    position = 12
    while position + RIFF_CHUNK.size <= len(data):
        name, length = RIFF_CHUNK.unpack_from(data, position)
        if name == b"VP8 ":
            return True
        # A frame's own chunks follow its header of 16 bytes.
        position += RIFF_CHUNK.size + (16 if name == b"ANMF" else length + length % 2)
    return False


def _with_jpeg_segments(metadata: Metadata, image: Any) -> Metadata:
    stated, extra_images = image.info.get("jfif_unit") in (1, 2), False
    with suppress(*EXIF_ERRORS):
        stated = stated or Base.XResolution in image.getexif()  # or else Pillow makes up 72 dpi
    with suppress(*EXIF_ERRORS):
        kinds = [entry["Attribute"]["MPType"] for entry in image._getmp()[MP_ENTRIES][1:]]
        extra_images = any("Thumbnail" not in kind for kind in kinds)
    return replace(
        metadata,
        dpi=metadata.dpi if stated else None,
        blocks=tuple(("IPTC", payload) for name, payload in image.applist if name == "APP13"),
        omitted=("second view or gain map",) * extra_images,
    )
