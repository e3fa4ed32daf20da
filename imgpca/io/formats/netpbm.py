"""PBM, PGM and PPM. Pillow parses the header; it would rescale the values or cut them to 8 bits."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, BinaryIO

import numpy as np
from PIL import Image
from PIL.PpmImagePlugin import PpmImageFile

from imgpca import limits
from imgpca.image.picture import Metadata, Picture, from_pillow
from imgpca.image.source import Source
from imgpca.io.capabilities import PLAIN, Capabilities
from imgpca.io.formats import photos
from imgpca.io.opening import Request
from imgpca.locations import Location, reading

CAPABILITIES = Capabilities(("1", *PLAIN, "L;16", "RGB;16"), ("max_value",))

count_pixels = partial(photos.count_pixels, PpmImageFile)


def open_sections(location: Location, request: Request) -> list[Picture]:
    with reading(location) as file:
        image = PpmImageFile(file)
        limits.check_pixels(image.width * image.height, request.max_pixels)
        if image.mode == "1":
            return [replace(from_pillow(image), metadata=Metadata(format="PPM"))]
        tile: Any = image.tile[0]
        full = 65535 if image.mode == "I" else 255
        white = tile.args[1] if isinstance(tile.args, tuple) else full
        dtype = np.dtype(np.uint8 if white < 256 else np.uint16)
        count = image.width * image.height * len(image.getbands())
        file.seek(tile.offset)
        if tile.codec_name == "ppm_plain":
            words = re.sub(rb"#[^\r\n]*", b"", file.read()).split()
            values, more = np.array(words[:count]).astype(dtype), bool(words[count:])
        else:
            data = file.read(count * dtype.itemsize)
            stored = np.frombuffer(data, dtype.newbyteorder(">"), len(data) // dtype.itemsize)
            values = stored.astype(dtype)
            more = file.read(16).lstrip().startswith(b"P")
    if values.size < count:
        raise EOFError("it is truncated")
    metadata = Metadata(
        format="PPM",
        max_value=None if white in (255, 65535) else white,
        omitted=("images after the first",) if more else (),
    )
    return photos.as_sections(values.reshape(1, image.height, image.width, -1), metadata)


def write(file: BinaryIO, sources: Sequence[Source]) -> list[str]:
    pixels = sources[0].to_array()[0]
    height, width, channels = pixels.shape
    if pixels.dtype == bool:
        Image.fromarray(pixels[..., 0]).save(file, "PPM")
        return []
    white = sources[0].metadata.max_value or np.iinfo(pixels.dtype).max
    file.write(b"P%d\n%d %d\n%d\n" % (5 if channels == 1 else 6, width, height, white))
    file.write(pixels.astype(">u2" if white > 255 else "u1").tobytes())
    return []
