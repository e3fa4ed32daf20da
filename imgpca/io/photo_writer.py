"""Write PNG, JPEG, WebP, AVIF, GIF and BMP. The section has been fitted to the format."""

import io
import struct
from collections.abc import Sequence
from typing import Any, BinaryIO

import numpy as np
from PIL import Image, ImageChops, ImageStat

from imgpca.arrays import Array
from imgpca.image.picture import EXIF_PREFIX, Metadata
from imgpca.io import heif, png
from imgpca.io.gif import write_gif
from imgpca.io.section import Section

QUALITY = 95
MAX_WEBP_ERROR = 255 / 10 ** (38 / 20)  # 38 dB
APP13 = b"\xff\xed"


def write_photo(file: BinaryIO, section: Section, file_format: str) -> list[str]:
    """Returns notes on what the pixels lost, beyond a lossy format's usual loss."""
    stack, metadata = section
    pixels = stack.to_array("NYXC")
    frames = list(pixels[..., 0] if pixels.shape[3] == 1 else pixels)
    settings = _settings(metadata, file_format, gray=stack.pixels.shape[3] == 1)
    if file_format == "GIF":
        return write_gif(file, frames, settings)
    if pixels.dtype == np.uint16 and file_format == "AVIF":
        heif.write_deep_avif(file, frames[0], metadata)
    elif pixels.dtype == np.uint16:
        png.write_deep(file, frames[0], settings)
    elif file_format == "BMP" and stack.alpha is not None:
        _write_bmp_with_alpha(file, frames[0], metadata)
    elif file_format == "WEBP":
        lossless = metadata.format == "WEBP" and not metadata.lossy
        _write_webp(file, [Image.fromarray(frame) for frame in frames], settings, lossless)
    elif metadata.cmyk and stack.pixels.shape[3] == 4:
        image = Image.frombytes("CMYK", pixels.shape[2:0:-1], pixels.tobytes())
        image.save(file, file_format, **settings)
    else:
        _save(file, [Image.fromarray(frame) for frame in frames], file_format, settings)
    return []


def _settings(metadata: Metadata, file_format: str, gray: bool) -> dict[str, Any]:
    kept = {name: getattr(metadata, name) for name in ("xmp", "icc_profile", "dpi")}
    kept["exif"] = metadata.exif and EXIF_PREFIX + metadata.exif.removeprefix(EXIF_PREFIX)
    kept["comment"] = dict(metadata.blocks).get("comment")
    settings = {name: value for name, value in kept.items() if value}
    if metadata.durations:
        settings |= _timing(metadata, file_format)
    if file_format == "PNG":
        settings |= png.save_settings(metadata)
    elif file_format == "JPEG":
        segments = [payload for name, payload in metadata.blocks if name == "IPTC"]
        extra = b"".join(APP13 + struct.pack(">H", len(one) + 2) + one for one in segments)
        settings |= {"quality": QUALITY, "subsampling": "4:4:4", "extra": extra}
    elif file_format == "AVIF":
        settings |= {"quality": QUALITY, "subsampling": "4:0:0" if gray else "4:4:4"}
        settings["max_threads"] = 1  # more would give other bytes
    return settings


def _timing(metadata: Metadata, file_format: str) -> dict[str, Any]:
    durations, plays = list(metadata.durations), metadata.plays
    if file_format == "GIF":
        hundredths = [10 * round(duration / 10) for duration in durations]
        repeats = (
            {} if plays == 1 or len(durations) == 1 else {"loop": min(plays and plays - 1, 65535)}
        )
        return {"duration": hundredths, **repeats}
    if file_format == "PNG":
        poster = png.POSTER in dict(metadata.blocks)
        return {"duration": durations[poster:], "loop": plays, "default_image": poster}
    return {"duration": [round(duration) for duration in durations], "loop": min(plays, 65535)}


def _save(
    file: BinaryIO, images: Sequence[Image.Image], file_format: str, settings: dict[str, Any]
) -> None:
    first, *others = images
    first.save(file, file_format, save_all=bool(others), append_images=others, **settings)


def _write_webp(
    file: BinaryIO, images: Sequence[Image.Image], settings: dict[str, Any], lossless: bool
) -> None:
    """Lossy WebP halves the resolution of colour; where that shows, the lossless kind is used."""
    if not lossless:
        _save(lossy := io.BytesIO(), images, "WEBP", settings | {"quality": QUALITY})
        if _is_faithful(lossy, images):
            file.write(lossy.getbuffer())
            return
    _save(file, images, "WEBP", settings | {"lossless": True, "exact": True})


def _is_faithful(webp: BinaryIO, images: Sequence[Image.Image]) -> bool:
    from PIL.WebPImagePlugin import WebPImageFile

    def error(decoded: Image.Image, image: Image.Image) -> float:
        seen = (one.convert("RGBA").convert("RGBa").split() for one in (decoded, image))
        errors = [
            ImageStat.Stat(ImageChops.difference(*pair)).rms for pair in zip(*seen, strict=True)
        ]
        return float(np.sqrt(np.square(errors).sum() / 3))

    webp.seek(0)
    decoded = WebPImageFile(webp)
    for image in images:  # the encoder merges frames that are alike
        if error(decoded, image) > MAX_WEBP_ERROR:
            return False
        if decoded.n_frames != len(images):
            break
        decoded.seek(min(decoded.tell() + 1, decoded.n_frames - 1))
    return True


def _write_bmp_with_alpha(file: BinaryIO, pixels: Array, metadata: Metadata) -> None:
    """Pillow's header would not declare the fourth byte as alpha."""
    import imagecodecs

    per_metre = round(metadata.dpi[0] / 0.0254) if metadata.dpi else None
    file.write(imagecodecs.bmp_encode(pixels, ppm=per_metre))
