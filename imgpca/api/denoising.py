"""`denoise`, with and without its report, and `estimate_noise`."""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, TypedDict, Unpack, overload

import numpy as np
from numpy.typing import DTypeLike
from PIL import Image

from imgpca.api.files import one_or_list, opened, output_for, warn_of_losses
from imgpca.arrays import Array
from imgpca.denoising.checks import warning_category
from imgpca.denoising.report import DenoiseReport
from imgpca.denoising.running import denoise_lazily
from imgpca.errors import InputError
from imgpca.image.picture import Picture, detached, to_pillow
from imgpca.image.source import Source
from imgpca.io.guards import require_inputs_outside
from imgpca.io.load import ImageLike, images_of_set, load_one, load_real_or_complex, paths_of
from imgpca.io.opening import LazyImage
from imgpca.io.references import load_references
from imgpca.jobs import denoise as job
from imgpca.jobs import noise as noise_job
from imgpca.jobs.outputs import Output
from imgpca.limits import MAX_PIXELS
from imgpca.locations import FileLike, is_file_like, scratch_folder
from imgpca.models.model import Model
from imgpca.noise.model import NoiseModel
from imgpca.options import DenoiseOptions, EstimateOptions
from imgpca.pca.samples import is_chunked
from imgpca.runtime.threads import thread_budget


class DenoiseKeywords(TypedDict, total=False):
    """The keywords of `denoise` but `out`, for type checkers."""

    phase: ImageLike | None
    sigma: float | Array | Picture | None
    noise: NoiseModel | None
    noise_kind: str | None
    strength: float
    chroma_strength: float | None
    grain: float
    effort: str
    across_frames: bool
    despike: bool
    destripe: bool
    dtype: DTypeLike | None
    mode: str
    k: int | None
    keep_variance: float | None
    patch_size: int
    model: Model | None
    axes: str | None
    channel_axis: int | None
    dataset: str | None
    alpha: bool | None
    nodata: float | None
    max_pixels: int
    workers: int | None


class ReportKeywords(DenoiseKeywords, total=False):
    add_noise: float | None
    seed: int
    peak: float | None


def require_known(function: str, options: Iterable[str], keywords: type) -> None:
    unknown = set(options) - keywords.__annotations__.keys()
    if unknown:
        raise TypeError(f"{function}() has no keyword {min(unknown)!r}")


@overload
def denoise(
    image: ImageLike, *, out: FileLike, **options: Unpack[DenoiseKeywords]
) -> LazyImage: ...
@overload
def denoise(  # type: ignore[overload-overlap]
    image: Picture | LazyImage | FileLike, *, out: None = None, **options: Unpack[DenoiseKeywords]
) -> Picture: ...
@overload
def denoise(  # type: ignore[overload-overlap]
    image: Image.Image, *, out: None = None, **options: Unpack[DenoiseKeywords]
) -> Image.Image: ...
@overload
def denoise(image: ImageLike, *, out: None = None, **options: Unpack[DenoiseKeywords]) -> Array: ...
def denoise(
    image: ImageLike,
    *,
    out: FileLike | None = None,
    phase: ImageLike | None = None,
    sigma: float | Array | Picture | None = None,
    noise: NoiseModel | None = None,
    noise_kind: str | None = None,
    strength: float = 1.0,
    chroma_strength: float | None = None,
    grain: float = 0.0,
    effort: str = "normal",
    across_frames: bool = True,
    despike: bool = False,
    destripe: bool = False,
    dtype: DTypeLike | None = None,
    mode: str = "auto",
    k: int | None = None,
    keep_variance: float | None = None,
    patch_size: int = 8,
    model: Model | None = None,
    axes: str | None = None,
    channel_axis: int | None = None,
    dataset: str | None = None,
    alpha: bool | None = None,
    nodata: float | None = None,
    max_pixels: int = MAX_PIXELS,
    workers: int | None = None,
) -> Any:
    """Remove noise from an image, a stack, a set of images or a cube.

    Start with no options. It then measures the noise, and removes it with a PCA for each group of
    similar patches. If the result is not what you want:

    - It is too smooth: try `strength=0.7`, or `grain=0.3` for a photo.
    - Noise is left: raise `strength`, or say what you know with `sigma` or `noise_kind`.
    - It takes too long: use `effort="fast"`.
    - You want the textbook method: give `k`.

    The result has the input's shape, dtype and units. Integers are rounded and clipped. Floats are
    clipped only where the input was. Alpha, NaN, nodata, masked values and constant areas stay.
    `denoise_with_report` also measures the result, and suggests options.

    Parameters
    ----------
    image : array, Picture, LazyImage, Pillow image, path, buffer, or a list of these
        Arrays may be masked, or be those of Zarr, h5py or Dask. A folder is a list of its files.
        Values may be complex if their phase is smooth, as in MRI.
    out : path or buffer, optional
        Write the result there, in the format that its extension names. A large image then passes
        through in chunks, and is never held whole. A file from which nothing was removed is copied.
    phase : image, optional
        The phase that goes with a magnitude `image`, in radians or in a scanner's units. The two
        are denoised as complex values, and the result is their magnitude.
    sigma : float or array, optional
        The standard deviation of white noise, in the image's units: one for all, or one for each
        pixel. A map may leave out the channels or the frames; where it is 0 or NaN, pixels stay.
        By default the noise is estimated, with its growth, spectrum and level in each place.
    noise : NoiseModel, optional
        From `estimate_noise` or `NoiseModel.load`, to treat several images alike.
    noise_kind : {"white", "poisson-gaussian", "speckle", "correlated", "rician"}, optional
        Say that there is such noise, so that only its level and spectrum are estimated.
        "rician" is that of MRI's magnitudes, and also removes their noise floor.
    strength : float
        A factor on the noise. Below 1 keeps more detail and noise; above 1 smooths more.
    chroma_strength : float, optional
        That factor for the colours of a photo. `strength` is then for its luma alone.
    grain : float
        The share of the fine noise in luma to leave in, such as 0.3, which keeps skin natural.
    effort : {"fast", "normal", "best"}
        On a photo with white noise, "fast" takes under half the time and loses 0.5 to 0.8 dB.
        "best" takes over five times as long and gains about 0.25 dB. On the noise of cameras and
        microscopes, "best" gains next to nothing.
    across_frames : bool
        Use the neighbours in time and depth where they are related. False filters each alone.
    despike : bool
        Also replace hot and dead pixels and cosmic rays, which otherwise count as detail.
    destripe : bool
        Also remove the offsets of single rows and columns, in each frame and channel.
    dtype : dtype, optional
        The type of the result, such as "float32" for the fractions of few counts. Units stay.
    mode : {"auto", "adaptive", "patch", "rows", "image", "spectral"}
        "adaptive" makes a PCA for each group of similar patches. The last four make one PCA of
        such samples. "auto" is "spectral" above four channels, and otherwise "adaptive".
    k : int, optional
        Rebuild from the top k components of one PCA. `imgpca.analyze` suggests a k.
    keep_variance : float, optional
        Rebuild from the fewest components that hold this share of the variance.
    patch_size : int
        The side of a patch in mode "patch".
    model : Model, optional
        A PCA from `fit`, to use in place of the image's own. It brings its mode.
    axes : str, optional
        What the axes are, where neither the file nor the shape tells: Y and X (or H and W) with
        any of N (images), T (time), Z (depth) and C (channels), in the array's order.
    channel_axis : int, optional
        Where the channels are, in place of `axes`. For a list, where they are in each image.
    dataset : str, optional
        Which images of an HDF5, Zarr or FITS file, as in `open`.
    alpha : bool, optional
        Whether the last channel is opacity. By default a fourth one of 8 bits is.
    nodata : float, optional
        A value that marks missing pixels.
    max_pixels : int
        The most pixels of a file or a lazy array to hold at once.
    workers : int, optional
        Threads to use, by default one for each core. The result does not depend on it.

    Returns
    -------
    array, Picture, Pillow image or LazyImage
        The kind that was given: a Dask array is lazy too, a file gives a `Picture`, and any other
        array or a list gives a numpy array. With `out`, the new file as `imgpca.open` gives it.
        A file with pages of unequal size gives a list of those.

    Raises
    ------
    InputError, OptionError
        If the image cannot be used as given, or an option is out of range.

    Warns
    -----
    ResultWarning
        If the mean moved, or the image or a channel was left as it is.
    LossWarning
        If the PCA is approximate, or `out` cannot hold all the metadata.

    References
    ----------
    - Dabov, Foi, Katkovnik and Egiazarian (2007), "Image denoising by sparse 3-D transform-domain
      collaborative filtering", <https://doi.org/10.1109/TIP.2007.901238>, for groups of patches.
    - Lebrun, Buades and Morel (2013), "A nonlocal Bayesian image denoising algorithm",
      <https://doi.org/10.1137/120874989>, for the filter of each group.
    - Gavish and Donoho (2017), "Optimal shrinkage of singular values",
      <https://doi.org/10.1109/TIT.2017.2653801>, for the modes with one PCA.

    Examples
    --------
    With no options, the RMS error of a noisy photo falls from 20 to under 8:

    >>> import numpy as np
    >>> import imgpca
    >>> from skimage import data
    >>> clean = data.camera()[100:228, 200:328]
    >>> noisy = np.random.default_rng(0).normal(clean, 20)
    >>> imgpca.compare(clean, imgpca.denoise(noisy)).rmse < 8
    True

    The textbook method keeps 12 of the 64 components of its patches, and leaves more error:

    >>> 8 < imgpca.compare(clean, imgpca.denoise(noisy, k=12)).rmse < 12
    True
    """
    options = DenoiseOptions.of(locals())
    with thread_budget(workers):
        sources = _load_for(image, options, out)
        if is_chunked(sources[0].array) and out is None:
            if phase is not None or sources[0].spec.is_complex:
                raise InputError("complex values are not denoised lazily; call compute() first")
            lazy = denoise_lazily(sources[0], options)
            return replace(image, pixels=lazy) if isinstance(image, Picture) else lazy
        phases = _partners(phase, sources, options)
        outputs = _outputs(out, sources)
        done = job.denoise(sources, options, outputs, scratch_folder(out), phases=phases)
        for section in done.sections:
            for note in section.warnings():
                warnings.warn(note, warning_category(note), stacklevel=2)
        return _delivered(image, done, options)


def denoise_with_report(
    image: ImageLike,
    *,
    reference: ImageLike | None = None,
    out: FileLike | None = None,
    **options: Unpack[ReportKeywords],
) -> DenoiseReport:
    """Denoise, and report what was found and what was gained.

    Use it in place of `imgpca.denoise` to check a result.

    Parameters
    ----------
    image, out
        As in `denoise`, but a Dask array is computed.
    reference : image, optional
        The clean image, to measure the result against.
    add_noise : float, optional
        Make an experiment of a clean `image`: add white noise of this standard deviation, denoise
        that, and measure against `image`.
    seed : int
        The random seed of that noise.
    peak : float, optional
        The value that PSNR and SSIM are relative to, as in `compare`.
    **options
        Any other keyword of `denoise`.

    Returns
    -------
    DenoiseReport
        Its `image` is the result, and its `notes` say what to check.
    """
    require_known("denoise_with_report", options, ReportKeywords)
    checked = DenoiseOptions.of(options)
    with thread_budget(checked.workers):
        sources = _load_for(image, checked, out)
        references = _partners(reference, sources, checked)
        phases = _partners(options.get("phase"), sources, checked)
        outputs = _outputs(out, sources)
        done = job.denoise(sources, checked, outputs, scratch_folder(out), references, True, phases)
        assert done.report is not None
        noisy = [
            section.noisy.to_array()
            if out is None or section.noisy.is_small
            else section.noisy.array
            for section in done.sections
        ]
        return replace(
            done.report, image=_delivered(image, done, checked), noisy=one_or_list(noisy)
        )


def estimate_noise(
    image: ImageLike,
    *,
    noise_kind: str | None = None,
    axes: str | None = None,
    channel_axis: int | None = None,
    dataset: str | None = None,
    alpha: bool | None = None,
    nodata: float | None = None,
) -> NoiseModel:
    """Find the noise in an image, stack or cube, as `denoise` does when it is not told.

    It tells white noise, noise that grows with the signal, and the spatially correlated noise of
    cameras from each other and from texture. Frames that repeat a scene give the best estimate,
    since their differences hold only noise. Of a large input it reads a sample.

    Parameters
    ----------
    image, noise_kind, axes, channel_axis, dataset, alpha, nodata
        As in `denoise`.

    Returns
    -------
    NoiseModel
        Pass it to `denoise` as `noise` to treat other images alike.

    Examples
    --------
    >>> import numpy as np
    >>> import imgpca
    >>> model = imgpca.estimate_noise(np.random.default_rng(0).normal(100, 5, (200, 200)))
    >>> model.kind, round(model.sigma)
    ('white', 5)
    """
    options = EstimateOptions.of(locals())
    with thread_budget(None):
        return noise_job.estimate_noise(load_one(image, options.input), options).noise


def _load_for(image: ImageLike, options: DenoiseOptions, out: FileLike | None) -> list[Source]:
    require_inputs_outside(out, paths_of(image))
    return load_real_or_complex(image, options.input)


def _partners(
    image: ImageLike | None, sources: Sequence[Source], options: DenoiseOptions
) -> list[Source] | None:
    return None if image is None else load_references(image, sources, options.input)


def _outputs(out: FileLike | None, sources: Sequence[Source]) -> list[Output]:
    return [] if out is None else [output_for(out, sources)]


def _delivered(image: Any, done: job.DenoisedInput, options: DenoiseOptions) -> Any:
    """The file that was written, or else the result in the kind of object that `image` is."""
    for saved in filter(None, done.saved):
        warn_of_losses(saved.notes, stacklevel=4)
        return opened(saved.location, options.input, like=done.results)
    return one_or_list([_in_kind_of(image, result) for result in done.results])


def _in_kind_of(image: Any, result: Source) -> Any:
    pixels = result.to_array()
    stated = result.members[0].stated
    is_file = is_file_like(image) and not images_of_set(image)
    if stated and (is_file or isinstance(image, Picture | LazyImage)):
        return replace(stated, pixels=pixels, metadata=detached(result.metadata))
    if isinstance(image, Image.Image):
        return to_pillow(pixels, image)
    if result.spec.masked and hasattr(image, "fill_value"):
        return np.ma.masked_array(pixels, fill_value=image.fill_value)
    return pixels
