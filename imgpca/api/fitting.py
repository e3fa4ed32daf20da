"""`fit` and `analyze`."""

from collections.abc import Iterator

from imgpca.api.files import warn_of_losses
from imgpca.limits import MAX_PIXELS
from imgpca.models.analysis import Analysis, analyze_data_set
from imgpca.models.dataset import DataSet, Images, detached, items_of
from imgpca.models.model import Model, fit_model
from imgpca.options import FitOptions
from imgpca.runtime.threads import thread_budget


def fit(
    images: Images,
    *,
    mode: str = "auto",
    k: int | None = None,
    keep_variance: float | None = None,
    patch_size: int = 8,
    axes: str | None = None,
    channel_axis: int | None = None,
    dataset: str | None = None,
    alpha: bool | None = None,
    nodata: float | None = None,
    max_pixels: int = MAX_PIXELS,
    workers: int | None = None,
) -> Model:
    """Fit one PCA to any number of images, to use it on others.

    Pass the result as `model` to `denoise` or `compress`. That helps where new images are like the
    fitted ones, and too few for a good PCA of their own. They must be in the same units.

    The images are read a chunk at a time, so they need not fit in memory.

    Parameters
    ----------
    images : image, or iterable of images
        Anything that `denoise` takes, such as a file or a folder, or a generator of such.
    mode : {"auto", "patch", "rows", "image", "spectral"}
        What one sample of the PCA is. "image" suits aligned images, such as digits or faces.
        "patch" suits photos, which may then differ in size. "spectral" takes the bands of a pixel.
        "auto" is "image" for a set or stack, "spectral" above four channels, and otherwise "patch".
    k : int, optional
        Keep the top k components. By default all are kept.
    keep_variance : float, optional
        Keep the fewest components that hold this share of the variance.
    patch_size, axes, channel_axis, dataset, alpha, nodata, max_pixels, workers
        As in `denoise`.

    Returns
    -------
    Model
        Its `save` writes it to a file.

    Examples
    --------
    >>> import numpy as np
    >>> import imgpca
    >>> ramp = np.outer(np.arange(6.0), np.ones(5))
    >>> model = imgpca.fit(slope * ramp for slope in range(10))
    >>> model.mode, model.k, model.sample_shape
    ('image', 1, (6, 5, 1))
    >>> noisy = 20 * ramp + np.random.default_rng(0).normal(0, 3, ramp.shape)
    >>> bool((imgpca.denoise(noisy, model=model, k=1) - 20 * ramp).std() < 1)
    True
    """
    options = FitOptions.of(locals())
    with thread_budget(workers):
        data = DataSet(items_of(images), options)
        model = fit_model(data)
    warn_of_losses(data.notes)
    return model


def analyze(
    images: Images,
    *,
    mode: str = "auto",
    standardize: bool = False,
    k: int | None = None,
    keep_variance: float | None = None,
    patch_size: int = 8,
    peak: float | None = None,
    axes: str | None = None,
    channel_axis: int | None = None,
    dataset: str | None = None,
    alpha: bool | None = None,
    nodata: float | None = None,
    max_pixels: int = MAX_PIXELS,
    workers: int | None = None,
) -> Analysis:
    """Look at the PCA of an image, a set or a cube, and suggest how many components to keep.

    The suggestion counts the components that stand out from the noise. In clean data nearly all
    do, and it then counts those that hold 99% of the variance. To see the real file size and
    error at several values of k, use `imgpca.sweep`.

    Parameters
    ----------
    images : image, or iterable of images
        As in `fit`. They are read twice, so the images of an iterator are held in memory.
    standardize : bool
        Scale each value of a sample to the same variance first. Use it for bands whose units
        differ.
    k, keep_variance : optional
        Take this count in place of the suggestion, and keep as many scores of each sample. By
        default ten are kept.
    peak : float, optional
        As in `compare`.
    mode, patch_size, axes, channel_axis, dataset, alpha, nodata, max_pixels, workers
        As in `fit`.

    Returns
    -------
    Analysis
        `imgpca.plot.variance_ratios` and `imgpca.plot.loadings` draw it.

    References
    ----------
    - Veraart et al. (2016), "Denoising of diffusion MRI using random matrix theory",
      <https://doi.org/10.1016/j.neuroimage.2016.08.016>. It tells components from noise in a
      similar way.

    Examples
    --------
    A cube that mixes three spectra has three components above its noise:

    >>> import numpy as np
    >>> import imgpca
    >>> rng = np.random.default_rng(0)
    >>> cube = rng.random((40, 40, 3)) @ rng.random((3, 30)) + rng.normal(0, 0.01, (40, 40, 30))
    >>> analysis = imgpca.analyze(cube, mode="spectral")
    >>> analysis.k, round(analysis.sigma, 3), analysis.scores.shape
    (3, 0.01, (1600, 10))
    """
    options = FitOptions.of(locals())
    items = items_of(images)
    with thread_budget(workers):
        held = list(map(detached, items) if isinstance(images, Iterator) else items)
        data = DataSet(held, options)
        analysis = analyze_data_set(data)
    warn_of_losses(data.notes)
    return analysis
