"""Measure an image against its reference."""

from imgpca.arrays import Mask
from imgpca.image.stack import ImageLike, Stack, as_stack, require_same_shape
from imgpca.metrics import Comparison, default_peak, measure
from imgpca.options import ImageOptions


def compare(
    reference: ImageLike,
    image: ImageLike,
    *,
    peak: float | None = None,
    axes: str | None = None,
    channel_axis: int | None = None,
    alpha: bool | None = None,
    nodata: float | None = None,
) -> Comparison:
    """PSNR, SSIM and the errors of `image` against `reference`.

    `peak` defaults to 255 for a uint8 reference, and otherwise to its largest magnitude. Alpha,
    and pixels that are missing on either side, are left out.

    Examples
    --------
    >>> import numpy as np
    >>> black = np.zeros((8, 8), np.uint8)
    >>> result = compare(black, black + 255)
    >>> result.mse, result.psnr
    (65025.0, 0.0)
    """
    options = ImageOptions(
        axes=axes, channel_axis=channel_axis, alpha=alpha, nodata=nodata, peak=peak
    )
    return compare_stacks(as_stack(reference, options), as_stack(image, options), peak)


def compare_stacks(reference: Stack, image: Stack, peak: float | None) -> Comparison:
    require_same_shape(reference, image)
    missing = either_missing(reference, image)
    return measure(reference.pixels, image.pixels, peak_of(reference, peak), missing)


def either_missing(first: Stack, second: Stack) -> Mask | None:
    if first.missing is None or second.missing is None:
        return second.missing if first.missing is None else first.missing
    return first.missing | second.missing


def peak_of(reference: Stack, given: float | None) -> float:
    return float(given or default_peak(reference.pixels, reference.missing))
