"""Draw and save the figure of a job."""

import bisect
import io
import threading
import warnings
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import numpy as np
from imagecodecs import jpeg8_decode, jpeg8_encode
from matplotlib.figure import Figure
from PIL import Image

from imgpca.arrays import Floats
from imgpca.batch.records import Record
from imgpca.image.picture import Metadata, Picture
from imgpca.image.source import Source
from imgpca.image.stack import Stack
from imgpca.noise.model import NoiseModel
from imgpca.pipeline.metrics import Errors
from imgpca.plot import before_after
from imgpca.runtime.atomic import atomic_file
from imgpca.text import printable

LONGEST_SIDES = {"JPEG": 65500, "AVIF": 8192}
QUALITIES = range(1, 101)

_drawing = threading.Lock()  # matplotlib is not safe for threads


def save_figure(
    path: Path,
    name: Path,
    before: Stack,
    after: Stack,
    record: Record,
    variances: Floats,
    noise: NoiseModel | None,
    is_whole: bool,
    along: str | None,
) -> None:
    """For a record of `denoise` or `compress`. Of a large input, the stacks are an excerpt."""
    quality, rival, kept = "", None, "no PCA" if "bytes" in record else "no noise removed"
    if record["psnr"] is not None:
        quality = f"PSNR {record['psnr']:.2f} dB"
        quality += "" if record["ssim"] is None else f", SSIM {record['ssim']:.3f}"
    if size := record.get("bytes"):
        labels = (
            f"original\n{round(record['ratio'] * size):,} bytes of pixels",
            f"compressed: {size:,} bytes, ratio {record['ratio']:.1f}\n{quality}",
        )
        is_all = is_whole and record["sections"] == 1
        peer = "AVIF" if record["tune"] == "perceptual" else "JPEG"
        if is_all and (other := rival_of_size(before, size, record["peak"], peer)):
            rival = other[0], _picture(other[1])
    else:
        given = "" if record["input_psnr"] is None else f", PSNR {record['input_psnr']:.2f} dB"
        quality = quality or f"RMS removed {record['removed_rms']:.3g}"
        labels = (
            f"noisy: {record['noise']}\nsigma {record['sigma']:.3g}{given}",
            f"denoised\n{quality}",
        )
    if (k := record["k"]) is not None:
        kept = f"k = {round(k, 1):g} of {record['n_components']}"
        kept += " on average" if record["mode"] == "adaptive" else ""
        kept += f", {record['variance_kept']:.1%} of the variance kept"
    title = printable(str(name)) + ("" if is_whole else " (an excerpt)")
    title += f": mode {record['mode']}, {kept}"
    title += ", tuned for the eye" if record.get("tune") == "perceptual" else ""
    scree = variances if variances.size else None
    sides = _picture(before), _picture(after)
    draw = partial(before_after, *sides, title=title, labels=labels, rival=rival)
    write_figure(path, partial(draw, variances=scree, k=k, noise=noise, along=along))


def rival_of_size(
    stack: Stack, size: int, peak: float, format: str = "JPEG"
) -> tuple[str, Stack] | None:
    """The label and the pixels of a JPEG or AVIF of about `size` bytes; None if it holds none."""
    frames, height, width, channels = stack.pixels.shape
    is_photo = frames == 1 and channels in (1, 3) and stack.pixels.dtype == np.uint8
    if not is_photo or max(height, width) > LONGEST_SIDES[format]:
        return None
    image = np.ascontiguousarray(stack.filled[0] if channels == 3 else stack.filled[0, ..., 0])

    @cache
    def saved(quality: int) -> bytes:
        if format == "JPEG":
            return bytes(jpeg8_encode(image, level=quality, optimize=True))
        Image.fromarray(image).save(file := io.BytesIO(), format, quality=quality)
        return file.getvalue()

    def size_at(quality: int) -> int:
        return len(saved(quality))

    place = bisect.bisect(QUALITIES, size, key=size_at)
    quality = min(QUALITIES[max(place - 1, 0) : place + 1], key=lambda q: abs(size_at(q) - size))
    if format == "JPEG":
        pixels = jpeg8_decode(saved(quality))
    else:
        pixels = np.array(Image.open(io.BytesIO(saved(quality))).convert("RGB"))[..., :channels]
    rival = stack.with_pixels(pixels.reshape(stack.pixels.shape))
    measured = Errors.of(stack, rival, peak).comparison(peak)
    label = (
        f"{format} at quality {quality}: {size_at(quality):,} bytes\nPSNR {measured.psnr:.2f} dB"
    )
    return label + ("" if measured.ssim is None else f", SSIM {measured.ssim:.3f}"), rival


def _picture(stack: Stack) -> Picture:
    return Source.holding(stack, Metadata()).to_picture()


def write_figure(path: Path, draw: Callable[[], Figure]) -> None:
    with _drawing, atomic_file(path) as file, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # a name in another script
        draw().savefig(file, format="png", dpi=100)
