"""`compare`."""

from imgpca.io.sources import ImageLike, as_source
from imgpca.limits import MAX_PIXELS
from imgpca.options import ImageOptions
from imgpca.pipeline.metrics import Comparison, compare_sources, peak_of


def compare(
    reference: ImageLike,
    image: ImageLike,
    *,
    peak: float | None = None,
    axes: str | None = None,
    channel_axis: int | None = None,
    alpha: bool | None = None,
    nodata: float | None = None,
    max_pixels: int = MAX_PIXELS,
) -> Comparison:
    """Measure an image against its reference, a chunk at a time.

    Alpha, and pixels that are missing on either side, are left out.

    Parameters
    ----------
    reference, image : image
        Anything that `denoise` takes, of one size.
    peak : float, optional
        The value that PSNR and SSIM are relative to. By default it is 255 for a uint8 reference,
        and otherwise its largest magnitude.
    axes, channel_axis, alpha, nodata, max_pixels
        As in `denoise`.

    Returns
    -------
    Comparison

    Examples
    --------
    >>> import numpy as np
    >>> black = np.zeros((8, 8), np.uint8)
    >>> result = compare(black, black + 255)
    >>> result.mse, result.psnr
    (65025.0, 0.0)
    """
    options = ImageOptions.of(locals())
    clean = as_source(reference, options)
    return compare_sources(clean, as_source(image, options), peak_of(clean, peak))
