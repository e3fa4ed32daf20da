"""A plugin for pydicom, which decodes with imagecodecs what pydicom and Pillow cannot.

pydicom asks a plugin's module for the first three names here.
"""

from typing import Any

import imagecodecs
from pydicom import uid
from pydicom.pixels.decoders.base import get_decoder

from imgpca.io.formats import j2k

CODESTREAM = b"\xff\x4f"
JPEG = (uid.JPEGLossless, uid.JPEGLosslessSV1, uid.JPEGExtended12Bit)
JPEG_2000 = (
    uid.JPEG2000Lossless,
    uid.JPEG2000,
    uid.HTJ2KLossless,
    uid.HTJ2KLosslessRPCL,
    uid.HTJ2K,
)

DECODER_DEPENDENCIES = dict.fromkeys(
    [*uid.JPEGLSTransferSyntaxes, *JPEG, *JPEG_2000], ("imagecodecs",)
)


def is_available(syntax: str) -> bool:
    return syntax in DECODER_DEPENDENCIES


def decode_frame(data: bytes, runner: Any) -> bytes:
    if runner.transfer_syntax in JPEG:
        values = imagecodecs.jpeg8_decode(data)
        if runner.samples_per_pixel == 3:
            runner.set_option("photometric_interpretation", "RGB")
    elif runner.transfer_syntax in JPEG_2000:
        if data.startswith(CODESTREAM) and j2k.count_pixels(data) > runner.rows * runner.columns:
            raise ValueError("a frame is larger than the header states")
        values = imagecodecs.jpeg2k_decode(data)
    else:
        values = imagecodecs.jpegls_decode(data)
    runner.set_option("planar_configuration", 0)
    return values.astype(f"<u{runner.bits_allocated // 8}").tobytes()


def register() -> None:
    for syntax in DECODER_DEPENDENCIES:
        if "imgpca" not in get_decoder(syntax).available_plugins:
            get_decoder(syntax).add_plugin("imgpca", (__name__, "decode_frame"))
