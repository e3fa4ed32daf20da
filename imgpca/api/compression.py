"""`compress`, `decompress` and `info`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from imgpca.api.comparison import compare_stacks, peak_of
from imgpca.arrays import Array, Floats
from imgpca.codec import container
from imgpca.codec.decoder import Packed
from imgpca.codec.metadata import Member
from imgpca.codec.parts import CODERS
from imgpca.errors import FormatError, InputError
from imgpca.image.picture import Metadata
from imgpca.image.spec import ORDER
from imgpca.image.stack import ImageLike, Stack, as_picture, as_stack
from imgpca.limits import MAX_PIXELS, check_pixels
from imgpca.models.model import Model
from imgpca.options import CompressOptions, JobOptions
from imgpca.runtime.blas import single_threaded_blas

NO_PCA: dict[str, Any] = {
    "k": None,
    "n_components": None,
    "variance_kept": None,
    "variances": np.zeros(0),
    "value_ratio": None,
}


@dataclass(frozen=True, eq=False)
class CompressReport:
    """The bytes of an `.ipca` file, and what they cost. Errors come from decoding them.

    Attributes
    ----------
    data : the file's bytes.
    image : the array that `decompress` gives for them.
    mode : the mode that was used.
    ratio, bits_per_pixel : raw pixel bytes over the file's, and the file's bits for each pixel.
    model_bytes : the size of the stored model, if one was used. `ratio` leaves it out.
    k, n_components, variance_kept, variances, value_ratio : as in `DenoiseReport`. In mode
        "adaptive", `k` is the mean number of scores for 64 values; mode "pixel" has no PCA.
    psnr, ssim, rmse, max_error, peak : as from `compare`.
    """

    data: bytes = field(repr=False)
    image: Array = field(repr=False)
    mode: str
    ratio: float
    bits_per_pixel: float
    model_bytes: int | None
    k: float | None
    n_components: int | None
    variance_kept: float | None
    variances: Floats = field(repr=False)
    value_ratio: float | None
    psnr: float
    ssim: float | None
    rmse: float
    max_error: float
    peak: float


@dataclass(frozen=True)
class Info:
    """What an `.ipca` file holds. `model` is the id of the model that it needs, if any.

    `names` lists the files in an archive.
    """

    version: int
    codec: str
    mode: str
    k: int | None
    model: str | None
    shape: tuple[int, ...]
    axes: str
    dtype: str
    alpha: bool
    nodata: float | None
    bytes: int
    ratio: float
    names: tuple[str, ...]


def compress(
    image: ImageLike,
    *,
    psnr: float | None = None,
    ratio: float | None = None,
    max_bytes: int | None = None,
    max_error: float | None = None,
    peak: float | None = None,
    mode: str = "auto",
    effort: str = "normal",
    k: int | None = None,
    keep_variance: float | None = None,
    patch_size: int = 8,
    model: Model | None = None,
    axes: str | None = None,
    channel_axis: int | None = None,
    alpha: bool | None = None,
    nodata: float | None = None,
    workers: int | None = None,
) -> CompressReport:
    """Compress an image, a set of images or a cube into the bytes of an `.ipca` file.

    Give at most one target. With none, the RMS error is 1% of the range that the data uses,
    which is 40 dB for a full-range photo. Alpha, NaN and nodata are stored exactly.

    Parameters
    ----------
    k, keep_variance : store the top components, quantised at a cost of under 0.1 dB.
    psnr : the least PSNR, in decibels relative to `peak`.
    ratio, max_bytes : the least ratio of raw bytes to stored bytes, or the most bytes.
    max_error : the most by which any value may change; 0 is lossless.
    mode : "auto" takes "adaptive" for photos and sets and "spectral" for cubes, or "pixel" where
        coding the values directly is smaller. "patch", "rows" and "image" are the textbook ways.
    effort : "fast", "normal" or "best"; more time gives a smaller file.
    model : a PCA from `fit`. Only the scores are stored, and `decompress` needs the same model.
    patch_size, axes, channel_axis, alpha, nodata, workers : as in `denoise`.

    Examples
    --------
    >>> import numpy as np
    >>> ramp = np.add.outer(np.arange(96), np.arange(128)).astype(np.uint8)
    >>> packed = compress(ramp, psnr=45)
    >>> packed.ratio > 20, packed.psnr >= 45, decompress(packed.data).shape
    (True, True, (96, 128))
    """
    options = CompressOptions(
        psnr=psnr,
        ratio=ratio,
        max_bytes=max_bytes,
        max_error=max_error,
        peak=peak,
        mode=mode,
        effort=effort,
        k=k,
        keep_variance=keep_variance,
        patch_size=patch_size,
        model=model,
        axes=axes,
        channel_axis=channel_axis,
        alpha=alpha,
        nodata=nodata,
        workers=workers,
    )
    picture = as_picture(image, options)
    stack = as_stack(picture, options)
    source = Member("", len(stack.pixels), picture.metadata)
    return report_compression(stack, options, [] if source.metadata == Metadata() else [source])[1]


def report_compression(
    stack: Stack, options: CompressOptions, sources: Sequence[Member]
) -> tuple[Stack, CompressReport]:
    from imgpca.codec.encoder import encode_file

    peak = peak_of(stack, options.peak)
    with single_threaded_blas():
        data, encoded = encode_file(stack, options, peak, sources)
    decoded = Packed(data).decode(options.workers, options.model)
    quality = compare_stacks(stack, decoded, peak)
    return decoded, CompressReport(
        data=data,
        image=decoded.to_array(),
        mode=encoded.mode,
        ratio=stack.nbytes / len(data),
        bits_per_pixel=8 * len(data) / math.prod(stack.pixels.shape[:3]),
        model_bytes=None if options.model is None else options.model.nbytes,
        psnr=quality.psnr,
        ssim=quality.ssim,
        rmse=quality.rmse,
        max_error=quality.max_error,
        peak=peak,
        **(NO_PCA if encoded.spectrum is None else vars(encoded.spectrum)),
    )


def decompress(
    data: bytes,
    *,
    model: Model | None = None,
    max_pixels: int = MAX_PIXELS,
    workers: int | None = None,
) -> Array:
    """The array that the bytes of an `.ipca` file hold.

    Raises `FormatError` for any other bytes, and for a file of more than `max_pixels` pixels.
    A file that was compressed with a `model` needs that model.
    """
    packed = _open(data)
    check_pixels(packed.header.shape, max_pixels, FormatError)
    options = JobOptions(model=model, workers=workers)
    return packed.decode(options.workers, options.model).to_array()


def info(data: bytes) -> Info:
    """Describe the bytes of an `.ipca` file, checking their checksum but decoding no pixels."""
    packed = _open(data)
    head = packed.header
    lengths = dict(zip(ORDER, head.shape, strict=True))
    lengths["C"] += head.alpha
    return Info(
        version=container.VERSION,
        codec=CODERS[packed.parts[0].coded.tag],
        mode=head.mode,
        k=None if head.mode == "adaptive" else packed.parts[0].k,
        model=packed.parts[0].model_id,
        shape=tuple(lengths[axis] for axis in head.axes),
        axes=head.axes,
        dtype=head.dtype.name,
        alpha=head.alpha,
        nodata=head.nodata,
        bytes=len(data),
        ratio=math.prod(lengths.values()) * head.dtype.itemsize / len(data),
        names=tuple(member.name for member in packed.members if member.name),
    )


def _open(data: object) -> Packed:
    if not isinstance(data, bytes | bytearray | memoryview):
        raise InputError(
            f"a {type(data).__name__} is not the bytes of a file; pass compress(...).data, or "
            "open a path with imgpca.read"
        )
    return Packed(bytes(data))
