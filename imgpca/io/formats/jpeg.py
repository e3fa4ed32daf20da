"""JPEG through Pillow, with its IPTC segments."""

import struct
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import BinaryIO

from PIL import Image
from PIL.ExifTags import Base
from PIL.JpegImagePlugin import JpegImageFile

from imgpca.image.picture import Picture
from imgpca.image.source import Source
from imgpca.io.capabilities import EMBEDDED, PLAIN, Capabilities
from imgpca.io.exif import EXIF_ERRORS
from imgpca.io.formats import photos
from imgpca.io.opening import Request
from imgpca.locations import Location

MP_ENTRIES = 0xB002
APP13 = b"\xff\xed"
CAPABILITIES = Capabilities(
    (*PLAIN, "CMYK"),
    (*EMBEDDED, "dpi"),
    ("comment", "IPTC"),
    max_side=65_500,
    max_dpi=65_535,
    max_embedded_bytes=65_500,
)

count_pixels = partial(photos.count_pixels, JpegImageFile)


def open_sections(location: Location, request: Request) -> list[Picture]:
    image, pixels, metadata = photos.decode(JpegImageFile, location, request)
    stated, extra_images = image.info.get("jfif_unit") in (1, 2), False
    with suppress(*EXIF_ERRORS):
        stated = stated or Base.XResolution in image.getexif()  # or else Pillow makes up 72 dpi
    with suppress(*EXIF_ERRORS):
        kinds = [entry["Attribute"]["MPType"] for entry in image._getmp()[MP_ENTRIES][1:]]
        extra_images = any("Thumbnail" not in kind for kind in kinds)
    metadata = replace(
        metadata,
        lossy=True,
        dpi=metadata.dpi if stated else None,
        blocks=tuple(("IPTC", payload) for name, payload in image.applist if name == "APP13"),
        omitted=("second view or gain map",) if extra_images else (),
    )
    return photos.as_sections(pixels, photos.with_comment(metadata, image))


def write(file: BinaryIO, sources: Sequence[Source]) -> list[str]:
    (pixels,), settings = photos.frames_and_settings(sources[0])
    segments = [payload for name, payload in sources[0].metadata.blocks if name == "IPTC"]
    extra = b"".join(APP13 + struct.pack(">H", len(one) + 2) + one for one in segments)
    image = Image.fromarray(pixels)
    if image.mode == "RGBA":
        image = Image.frombytes("CMYK", image.size, pixels.tobytes())
    image.save(file, "JPEG", quality=photos.QUALITY, subsampling="4:4:4", extra=extra, **settings)
    return []
