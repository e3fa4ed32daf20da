"""`analyze`."""

from collections.abc import Callable, Iterable

from imgpca.api.series import Images, repeatable_parts
from imgpca.limits import MAX_PIXELS
from imgpca.models.analysis import Analysis, analyze_parts
from imgpca.models.series import Part
from imgpca.options import AnalyzeOptions
from imgpca.runtime.blas import single_threaded_blas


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
    alpha: bool | None = None,
    nodata: float | None = None,
    max_pixels: int = MAX_PIXELS,
    workers: int | None = None,
) -> Analysis:
    """Look at the PCA of an image, a set or a cube, and suggest how many components to keep.

    Parameters
    ----------
    images : as in `fit`. They are gone through twice, so what an iterator gives is held; files
        and folders are read twice instead.
    standardize : analyse the correlation matrix, as suits bands in different units.
    k, keep_variance : take this k in place of the suggestion, and keep as many scores of each
        sample. By default ten are kept.
    peak : the value that PSNR is relative to, as in `compare`.
    mode, patch_size, axes, channel_axis, alpha, nodata, max_pixels, workers : as in `fit`.

    Examples
    --------
    >>> import numpy as np
    >>> rng = np.random.default_rng(0)
    >>> cube = rng.random((40, 40, 3)) @ rng.random((3, 30)) + rng.normal(0, 0.01, (40, 40, 30))
    >>> analysis = analyze(cube, mode="spectral")
    >>> analysis.k, round(analysis.sigma, 3), analysis.scores.shape
    (3, 0.01, (1600, 10))
    """
    options = AnalyzeOptions(
        mode=mode,
        standardize=standardize,
        k=k,
        keep_variance=keep_variance,
        patch_size=patch_size,
        peak=peak,
        axes=axes,
        channel_axis=channel_axis,
        alpha=alpha,
        nodata=nodata,
        max_pixels=max_pixels,
        workers=workers,
    )
    return report_analysis(repeatable_parts(images, options), options)


def report_analysis(parts: Callable[[], Iterable[Part]], options: AnalyzeOptions) -> Analysis:
    with single_threaded_blas():
        return analyze_parts(parts, options)
