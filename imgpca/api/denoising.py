"""`denoise`, with and without its report."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, cast, overload

import numpy as np
from PIL import Image

from imgpca.api.comparison import compare_stacks, either_missing, peak_of
from imgpca.arrays import Array, Floats, to_dtype
from imgpca.denoising.inspection import typical_variances
from imgpca.denoising.plan import denoise_stack
from imgpca.denoising.result import Denoised
from imgpca.errors import OptionError
from imgpca.image.picture import Picture
from imgpca.image.stack import ImageLike, Stack, as_stack, require_same_shape
from imgpca.metrics import mean_squared_error, psnr_of, variance
from imgpca.models.fitting import Spectrum
from imgpca.models.model import Model
from imgpca.noise.model import NoiseModel
from imgpca.options import DenoiseOptions
from imgpca.pca.chunked import is_chunked
from imgpca.runtime.blas import single_threaded_blas


@dataclass(frozen=True, eq=False)
class DenoiseReport:
    """A denoised image, and what was done to it.

    Attributes
    ----------
    image : the result, of the same kind as the input.
    noisy : the array that was denoised: the input, with any noise that `add_noise` asked for.
    mode : the mode that was used.
    noise, sigma : the noise model as given or estimated, and its RMS.
    k, n_components : the components kept, and how many there were. In adaptive mode k is a mean
        over the groups. Both are None where there was no noise to remove.
    variance_kept : their share of the variance; in adaptive mode, the result's over the input's.
    variances : the variance along every component (of a typical group), for a scree plot.
    value_ratio : the input's count of numbers over that of mean, basis and scores, for one PCA.
    removed_rms : the RMS difference between `noisy` and `image`.
    psnr, ssim, rmse, input_psnr : against the reference, if there is one.
    peak : the value that PSNR and SSIM are relative to.
    """

    image: Any = field(repr=False)
    noisy: Array = field(repr=False)
    mode: str
    noise: NoiseModel = field(repr=False)
    sigma: float
    k: float | None
    n_components: int | None
    variance_kept: float
    variances: Floats = field(repr=False)
    value_ratio: float | None
    removed_rms: float
    peak: float
    psnr: float | None = None
    ssim: float | None = None
    rmse: float | None = None
    input_psnr: float | None = None


@overload
def denoise(image: Picture, **options: Any) -> Picture: ...
@overload
def denoise(image: Image.Image, **options: Any) -> Image.Image: ...
@overload
def denoise(image: ImageLike, **options: Any) -> Array: ...
def denoise(  # type: ignore[misc]
    image: ImageLike,
    *,
    sigma: float | None = None,
    noise: NoiseModel | None = None,
    strength: float = 1.0,
    effort: str = "normal",
    mode: str = "auto",
    k: int | None = None,
    keep_variance: float | None = None,
    patch_size: int = 8,
    model: Model | None = None,
    axes: str | None = None,
    channel_axis: int | None = None,
    alpha: bool | None = None,
    nodata: float | None = None,
    workers: int | None = None,
) -> Array | Picture | Image.Image:
    """Remove noise from an image, a set of images or a cube.

    The result has the input's shape, dtype and units. Integers are rounded and clipped; floats
    are not. Alpha, NaN and nodata come back as they were.

    Parameters
    ----------
    image : an array, a list of images, a `Picture` or a Pillow image. A Dask array gives a lazy
        one, whose chunks share one noise model.
    sigma : the standard deviation of white noise, in the image's units. By default the noise
        is estimated, whether it is white, grows with the signal or is spatially correlated.
    noise : a model from `estimate_noise`, to treat several frames alike.
    strength : a factor on the noise. Below 1 keeps more grain; above 1 smooths more.
    effort : "fast", "normal" or "best"; each takes several times as long as the one before.
    mode : "adaptive" makes a PCA for each group of similar patches. "patch", "rows", "image" and
        "spectral" make one PCA of such samples. "auto" is "spectral" above four channels, and
        otherwise "adaptive".
    k, keep_variance : rebuild from the top k components, or from the fewest that hold this share
        of the variance. Without them, the components above the noise are kept.
    patch_size : the side of a patch in mode "patch".
    model : a PCA from `fit`, to use in place of the image's own. It brings its mode.
    axes, channel_axis : what the axes are, such as "NYX", where the shape does not tell.
    alpha : whether the last channel is opacity. By default it is when there are four.
    nodata : a value that marks missing pixels.
    workers : threads to use, by default one for each core. The result does not depend on it.

    Examples
    --------
    >>> clean = np.outer(np.arange(60.0), np.ones(40))
    >>> noisy = clean + np.random.default_rng(0).normal(0, 2, clean.shape)
    >>> bool((denoise(noisy, mode="rows", k=1) - clean).std() < 0.5)
    True
    """
    options = DenoiseOptions(
        sigma=sigma,
        noise=noise,
        strength=strength,
        effort=effort,
        mode=mode,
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
    if is_chunked(image):
        from imgpca.api.lazy import denoise_lazily

        return cast(Array, denoise_lazily(image, options))
    stack = as_stack(image, options)
    return _like(image, stack.with_pixels(_denoise_stack(stack, options)[1].pixels))


def denoise_with_report(
    image: ImageLike, *, reference: ImageLike | None = None, **options: Any
) -> DenoiseReport:
    """Denoise, and report what was found and what was gained.

    It takes every keyword of `denoise`, and these.

    Parameters
    ----------
    reference : the clean image, to measure the result against.
    add_noise, seed : make an experiment of a clean `image`: add seeded white noise of this
        standard deviation, denoise that, and measure against `image`.
    peak : the value that PSNR and SSIM are relative to, as in `compare`.
    """
    checked = DenoiseOptions(**options)
    stack = as_stack(image, checked)
    clean = None
    if reference is not None:
        same_axes = replace(checked, axes=stack.axes, channel_axis=None)
        clean = as_stack(reference, checked if isinstance(reference, Picture) else same_axes)
    _, result, report = report_denoising(stack, clean, checked)
    return replace(report, image=_like(image, result))


def report_denoising(
    stack: Stack, clean: Stack | None, options: DenoiseOptions
) -> tuple[Stack, Stack, DenoiseReport]:
    """The stack that was denoised, the result, and the report."""
    noisy = stack
    if options.add_noise is not None:
        if clean is not None:
            raise OptionError("add_noise and reference cannot be combined; give one of them")
        clean, noisy = stack, with_noise(stack, options.add_noise, options.seed)
    if clean is not None:
        require_same_shape(clean, stack)
    mode, denoised = _denoise_stack(noisy, options)
    components = component_fields(denoised, noisy)  # before the gaps return to the pixels
    result = stack.with_pixels(to_dtype(denoised.pixels, stack.pixels.dtype))
    report = DenoiseReport(
        image=result.to_array(),
        noisy=noisy.to_array(),
        mode=mode,
        noise=denoised.noise,
        sigma=denoised.noise.sigma,
        removed_rms=math.sqrt(mean_squared_error(noisy.pixels, result.pixels, stack.missing)),
        peak=peak_of(clean or stack, options.peak),
        **components,
    )
    if clean is not None:
        after = compare_stacks(clean, result, report.peak)
        before = mean_squared_error(clean.pixels, noisy.pixels, either_missing(clean, noisy))
        report = replace(
            report,
            psnr=after.psnr,
            ssim=after.ssim,
            rmse=after.rmse,
            input_psnr=psnr_of(before, report.peak),
        )
    return noisy, result, report


def _denoise_stack(stack: Stack, options: DenoiseOptions) -> tuple[str, Denoised]:
    with single_threaded_blas():
        return denoise_stack(stack, options)


def component_fields(denoised: Denoised, noisy: Stack) -> dict[str, Any]:
    if isinstance(denoised.components, Spectrum):
        return vars(denoised.components)
    k, n_components = denoised.components or (None, None)
    before = variance(noisy.pixels, noisy.missing)
    together = np.s_[..., : 3 if denoised.noise.colour else 1]  # bands each have their own PCA
    pair = noisy.filled[together], denoised.pixels[together]
    return {
        "k": k,
        "n_components": n_components,
        "variance_kept": variance(denoised.pixels, noisy.missing) / before if before else 1.0,
        "variances": np.zeros(0) if k is None else typical_variances(*pair),
        "value_ratio": None,
    }


def with_noise(stack: Stack, sigma: float, seed: int | np.random.Generator) -> Stack:
    """Add noise that is neither rounded nor clipped, as published experiments do."""
    noise = sigma * np.random.default_rng(seed).standard_normal(stack.pixels.shape)
    dtype = np.result_type(stack.pixels.dtype, np.float32)
    return stack.with_pixels((stack.pixels + noise).astype(dtype))


def _like(image: ImageLike, result: Stack) -> Array | Picture | Image.Image:
    if isinstance(image, Picture):
        white = image.metadata.max_value
        if white is not None and image.pixels.max() <= white:
            result = result.clipped(white)
        return replace(image, pixels=result.to_array())
    pixels = result.to_array()
    if isinstance(image, Image.Image):
        converted = Image.fromarray(pixels)
        if image.mode not in ("P", "PA") and len(image.getbands()) == len(converted.getbands()) > 1:
            converted = Image.frombytes(image.mode, image.size, pixels.tobytes())  # CMYK, LAB
        converted.info = {key: image.info[key] for key in image.info.keys() - {"transparency"}}
        return converted
    return pixels
