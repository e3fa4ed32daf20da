"""`compare`, `sweep` and `validate`."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Unpack

from imgpca.io.load import ImageLike, load_one
from imgpca.io.references import load_references
from imgpca.jobs import compare as job
from imgpca.limits import MAX_PIXELS
from imgpca.options import CompareOptions, DenoiseOptions, SweepOptions
from imgpca.pipeline.metrics import Comparison
from imgpca.runtime.threads import thread_budget

if TYPE_CHECKING:
    from imgpca.api.denoising import DenoiseKeywords
    from imgpca.jobs.validate import Validation


def compare(
    reference: ImageLike,
    image: ImageLike,
    *,
    peak: float | None = None,
    axes: str | None = None,
    channel_axis: int | None = None,
    dataset: str | None = None,
    alpha: bool | None = None,
    nodata: float | None = None,
    max_pixels: int = MAX_PIXELS,
) -> Comparison:
    """Measure an image against its reference.

    Use RMSE for an error in the image's own units, and PSNR for the same in decibels. SSIM compares
    local structure, and is 1 for equal images. Alpha and missing pixels are left out.

    Parameters
    ----------
    reference, image : image
        Anything that `denoise` takes, of one size. A bare array takes the other's axes. Two files
        are matched up by their EXIF orientation. If pages differ in size, the worst is reported.
    peak : float, optional
        The value that PSNR and SSIM are relative to. By default it is 255 for a uint8 reference,
        and otherwise its largest magnitude.
    axes, channel_axis, dataset, alpha, nodata, max_pixels
        As in `denoise`.

    Returns
    -------
    Comparison
        With `psnr`, `ssim`, `rmse` and `max_error`.

    References
    ----------
    - Wang et al. (2004), "Image quality assessment: from error visibility to structural
      similarity", <https://doi.org/10.1109/TIP.2003.819861>.

    Examples
    --------
    >>> import numpy as np
    >>> import imgpca
    >>> black = np.zeros((8, 8), np.uint8)
    >>> result = imgpca.compare(black, black + 255)
    >>> result.mse, result.psnr
    (65025.0, 0.0)
    """
    options = CompareOptions.of(locals())
    return job.worst(job.compare(reference, image, options))


def sweep(
    image: ImageLike,
    k: int | Iterable[int] | None = None,
    *,
    strength: float | Iterable[float] | None = None,
    reference: ImageLike | None = None,
    add_noise: float | None = None,
    seed: int = 0,
    mode: str = "auto",
    patch_size: int = 8,
    peak: float | None = None,
    axes: str | None = None,
    channel_axis: int | None = None,
    dataset: str | None = None,
    alpha: bool | None = None,
    nodata: float | None = None,
    max_pixels: int = MAX_PIXELS,
    workers: int | None = None,
) -> Any:
    """Compress an image with each of several values of k, and measure what comes back.

    Use it to choose k. Against a clean reference the error is least in between: too few components
    lose the signal, and too many keep the noise. The PCA is fitted only once.

    With `strength`, denoise the image at each of those values instead.

    Parameters
    ----------
    image : image
        Anything that `denoise` takes.
    k : iterable of int, optional
        By default, up to six values around the one that `analyze` suggests.
    strength : iterable of float, optional
        As in `denoise`, in place of `k`. Of a large image only the middle is used.
    reference, add_noise, seed, peak
        As in `denoise_with_report`. Without `reference`, errors are against `image`.
    mode, patch_size, axes, channel_axis, dataset, alpha, nodata, max_pixels, workers
        As in `fit`.

    Returns
    -------
    Sweep or StrengthSweep
        Its `rows` have the figures, and `imgpca.plot.sweep` draws it.

    Examples
    --------
    >>> import numpy as np
    >>> import imgpca
    >>> rng = np.random.default_rng(0)
    >>> clean = rng.random((200, 3)) @ rng.random((3, 50))
    >>> rows = imgpca.sweep(clean, [1, 3, 30], mode="rows", add_noise=0.1).rows
    >>> max(rows, key=lambda row: row.psnr).k, rows[0].bytes < rows[2].bytes
    (3, True)
    """
    options = SweepOptions.of(locals())
    from imgpca.jobs.sweep import sweep as sweep_source  # it loads the kernels

    with thread_budget(workers):
        source = load_one(image, options.input)
        references = (
            [] if reference is None else load_references(reference, [source], options.input)
        )
        return sweep_source(source, references[0] if references else None, options)


def validate(
    image: ImageLike, *, seed: int = 0, **options: "Unpack[DenoiseKeywords]"
) -> "Validation":
    """Find out how much of a faint feature `denoise` keeps in your own data.

    Run it before you measure brightness in denoised images.

    It adds Gaussian spots with a sigma of 1.1 pixels, and to a stack also transients, which are
    such spots in one frame. Then it denoises the image with and without them. A feature's flux is
    its sum within 2.5 pixels, and its SNR is that of this sum in one frame and channel of the
    input. Of a large input only the middle is used.

    Parameters
    ----------
    image : image
        Anything that `denoise` takes.
    seed : int
        The random seed that places the features.
    **options
        Any keyword of `denoise` but `out`.

    Returns
    -------
    Validation
        Its `rows` have the figures, and `imgpca.plot.validation` draws it.

    Examples
    --------
    >>> import numpy as np
    >>> import imgpca
    >>> sky = np.random.default_rng(0).normal(500, 10, (192, 192))
    >>> kept = {row.snr: row.kept for row in imgpca.validate(sky).rows}
    >>> kept[3] < 0.9 < kept[10]
    True
    """
    from imgpca.api.denoising import DenoiseKeywords, require_known
    from imgpca.jobs.validate import validate_source

    require_known("validate", options, DenoiseKeywords)
    checked = DenoiseOptions.of(options, seed=seed)
    with thread_budget(checked.workers):
        return validate_source(load_one(image, checked.input), checked)
