"""What the formats that go through Pillow share: their frames, timing and metadata."""

import io
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from PIL import Image, ImageChops, ImageSequence

from imgpca import limits
from imgpca.arrays import Array
from imgpca.errors import InputError
from imgpca.image.picture import EXIF_PREFIX, Metadata, Picture, from_pillow, metadata_from_info
from imgpca.image.source import Source
from imgpca.io.opening import Request
from imgpca.locations import Location, read_bytes

QUALITY = 95

# `Image.open` would apply Pillow's own limit, which belongs to the whole process. So each format
# passes its plugin's class.
Opener = Callable[[BinaryIO], Any]


def count_pixels(opener: Opener, path: Path) -> int:
    with path.open("rb") as file:
        return _count(opener(file))


def _count(image: Any) -> int:
    return limits.count_pixels((getattr(image, "n_frames", 1), *image.size, 1))


def decode(opener: Opener, location: Location, request: Request) -> tuple[Any, Array, Metadata]:
    """Pillow's image, its NYXC pixels as a viewer shows them, and its metadata."""
    try:
        image = opener(io.BytesIO(read_bytes(location)))
        limits.check_pixels(_count(image), request.max_pixels)
        pixels, durations = _frames(image, request.max_pixels)
    except Image.DecompressionBombError as error:
        raise InputError(
            "Pillow decodes no file of this format and size; save it as PNG or TIFF"
        ) from error
    metadata = replace(metadata_from_info(image.info, image.mode), format=image.format)
    if len(pixels) > 1:
        metadata = replace(metadata, durations=durations, plays=int(image.info.get("loop") or 0))
    return image, pixels, metadata


def _frames(image: Image.Image, max_pixels: int) -> tuple[Array, tuple[float, ...]]:
    frames = getattr(image, "n_frames", 1)
    if frames == 1:
        return np.atleast_3d(from_pillow(image).pixels)[None], ()
    shown = []
    for frame in ImageSequence.Iterator(image):
        limits.check_pixels(_count(frame), max_pixels)  # a GIF's frame may enlarge the canvas
        shown.append(frame.copy())
    if len(shown) < frames:
        raise EOFError("it is truncated")
    mode = "L" if all(Image.getmodebase(frame.mode) == "L" for frame in shown) else "RGB"
    mode += "A" if any(frame.has_transparency_data for frame in shown) else ""
    pixels = np.zeros((frames, image.height, image.width, len(mode)), np.uint8)
    for canvas, frame in zip(pixels, shown, strict=True):
        canvas[: frame.height, : frame.width] = np.atleast_3d(np.asarray(frame.convert(mode)))
    return pixels, tuple(float(frame.info.get("duration", 0)) for frame in shown)


def with_comment(metadata: Metadata, comment: bytes | None) -> Metadata:
    if not comment:
        return metadata
    return replace(metadata, blocks=(*metadata.blocks, ("comment", comment)))


def as_sections(pixels: Array, metadata: Metadata) -> list[Picture]:
    """NYXC pixels as a file's one picture, without the axes that it does not need."""
    frames, _, _, channels = pixels.shape
    axes = "NYXC"
    if frames == 1:
        axes = axes.removeprefix("N")
        pixels = pixels[0]
    if channels == 1:
        axes = axes.removesuffix("C")
        pixels = pixels[..., 0]
    alpha = channels % 2 == 0 and not metadata.cmyk
    colour = channels > 2 and not metadata.cmyk
    return [Picture(np.ascontiguousarray(pixels), axes, alpha, None, colour, metadata)]


def frames_and_settings(source: Source) -> tuple[list[Array], dict[str, Any]]:
    """Each frame as Pillow takes it, and the metadata as keywords of `save`."""
    pixels = source.to_array()
    metadata = source.metadata
    kept = {name: getattr(metadata, name) for name in ("xmp", "icc_profile", "dpi")}
    kept["exif"] = metadata.exif and EXIF_PREFIX + metadata.exif.removeprefix(EXIF_PREFIX)
    kept["comment"] = dict(metadata.blocks).get("comment")
    settings = {name: value for name, value in kept.items() if value}
    if len(pixels) > 1:
        settings["duration"] = [round(duration) for duration in metadata.durations]
        settings["loop"] = min(metadata.plays, 65535)
    return list(pixels[..., 0] if pixels.shape[3] == 1 else pixels), settings


def save(file: BinaryIO, frames: Sequence[Array], format: str, settings: dict[str, Any]) -> None:
    first, *others = map(Image.fromarray, frames)
    first.save(file, format, save_all=bool(others), append_images=others, **settings)


def changed_box(before: Image.Image, after: Image.Image) -> tuple[int, int, int, int]:
    """What of a frame must be drawn over the one before; one pixel if they are equal."""
    difference = ImageChops.difference(before.convert("RGBA"), after.convert("RGBA"))
    return difference.getbbox(alpha_only=False) or (0, 0, 1, 1)
