"""`estimate_noise`."""

from imgpca.denoising.plan import estimate_stack_noise
from imgpca.image.stack import ImageLike, as_stack
from imgpca.noise.model import NoiseModel
from imgpca.options import ImageOptions
from imgpca.runtime.blas import single_threaded_blas


def estimate_noise(
    image: ImageLike,
    *,
    axes: str | None = None,
    channel_axis: int | None = None,
    alpha: bool | None = None,
    nodata: float | None = None,
) -> NoiseModel:
    """Find the noise in an image, stack or cube, as `denoise` does when it is not told.

    It tells white noise, noise that grows with the signal, and the spatially correlated noise of
    cameras from each other and from texture. Pass the result to `denoise` as `noise` to treat
    other frames alike. The keywords are those of `denoise`.

    Examples
    --------
    >>> import numpy as np
    >>> model = estimate_noise(np.random.default_rng(0).normal(100, 5, (200, 200)))
    >>> model.kind, round(model.sigma)
    ('white', 5)
    """
    options = ImageOptions(axes=axes, channel_axis=channel_axis, alpha=alpha, nodata=nodata)
    with single_threaded_blas():
        return estimate_stack_noise(as_stack(image, options))
