"""A JPEG of the same size as an .ipca file, to show beside it."""

import bisect
from functools import cache

import numpy as np
from imagecodecs import jpeg8_decode, jpeg8_encode

from imgpca.image.stack import Stack
from imgpca.pipeline.metrics import Errors

LONGEST_SIDE = 65500
QUALITIES = range(1, 101)


def jpeg_of_size(stack: Stack, size: int, peak: float) -> tuple[str, Stack] | None:
    """Its label and pixels; None for an image that JPEG cannot hold."""
    frames, height, width, channels = stack.pixels.shape
    is_photo = frames == 1 and channels in (1, 3) and stack.pixels.dtype == np.uint8
    if not is_photo or max(height, width) > LONGEST_SIDE:
        return None
    image = np.ascontiguousarray(stack.filled[0] if channels == 3 else stack.filled[0, ..., 0])

    def saved(quality: int) -> bytes:
        return bytes(jpeg8_encode(image, level=quality, optimize=True))

    size_at = cache(lambda quality: len(saved(quality)))
    place = bisect.bisect(QUALITIES, size, key=size_at)
    quality = min(QUALITIES[max(place - 1, 0) : place + 1], key=lambda q: abs(size_at(q) - size))
    jpeg = stack.with_pixels(jpeg8_decode(saved(quality)).reshape(stack.pixels.shape))
    measured = Errors.of(stack, jpeg, peak).comparison(peak)
    label = f"JPEG at quality {quality}: {size_at(quality):,} bytes\nPSNR {measured.psnr:.2f} dB"
    return label + ("" if measured.ssim is None else f", SSIM {measured.ssim:.3f}"), jpeg
