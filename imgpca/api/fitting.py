"""`fit`."""

from collections.abc import Iterable

from imgpca.api.series import Images, parts_of
from imgpca.limits import MAX_PIXELS
from imgpca.models.model import Model, model_of
from imgpca.models.series import Part, fit_series
from imgpca.options import FitOptions
from imgpca.runtime.blas import single_threaded_blas


def fit(
    images: Images,
    *,
    mode: str = "auto",
    k: int | None = None,
    keep_variance: float | None = None,
    patch_size: int = 8,
    axes: str | None = None,
    channel_axis: int | None = None,
    alpha: bool | None = None,
    nodata: float | None = None,
    max_pixels: int = MAX_PIXELS,
    workers: int | None = None,
) -> Model:
    """Fit one PCA to any number of images, to apply it to others in the same units.

    Images are taken one at a time, so memory does not grow with their number.

    Parameters
    ----------
    images : an image, a stack, a file or folder, or any iterable of these, such as a generator.
    mode : what one sample is. "auto" is "image" for a set or stack, "spectral" above four
        channels, and otherwise "patch". In mode "patch" the images may differ in size.
    k, keep_variance : keep the top k components, or the fewest that hold this share of the
        variance. By default all are kept.
    max_pixels : as in `read`.
    patch_size, axes, channel_axis, alpha, nodata, workers : as in `denoise`.

    Examples
    --------
    >>> import numpy as np
    >>> import imgpca
    >>> ramp = np.outer(np.arange(6.0), np.ones(5))
    >>> model = fit(slope * ramp for slope in range(10))
    >>> model.mode, model.k, model.sample_shape
    ('image', 1, (6, 5, 1))
    >>> noisy = 20 * ramp + np.random.default_rng(0).normal(0, 3, ramp.shape)
    >>> bool((imgpca.denoise(noisy, model=model, k=1) - 20 * ramp).std() < 1)
    True
    """
    options = FitOptions(
        mode=mode,
        k=k,
        keep_variance=keep_variance,
        patch_size=patch_size,
        axes=axes,
        channel_axis=channel_axis,
        alpha=alpha,
        nodata=nodata,
        max_pixels=max_pixels,
        workers=workers,
    )
    return fit_parts(parts_of(images, options), options)


def fit_parts(parts: Iterable[Part], options: FitOptions) -> Model:
    with single_threaded_blas():
        return model_of(fit_series(parts, options), options)
