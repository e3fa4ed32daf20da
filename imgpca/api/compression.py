"""`compress`, `decompress` and `info`."""

import io
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, overload

from imgpca.api.files import one_or_list, opened, output_for, warn_of_losses
from imgpca.arrays import Array
from imgpca.codec.format.decoder import Info
from imgpca.errors import FormatError
from imgpca.image.source import members_by_file
from imgpca.io.guards import require_inputs_outside
from imgpca.io.load import ImageLike, load_any_sizes, paths_of
from imgpca.io.opening import LazyImage, Request, open_images
from imgpca.io.registry import FITS, PACKED, suffix_of
from imgpca.jobs import compress as job
from imgpca.jobs.compress import CompressReport
from imgpca.jobs.decompress import Unpacking, describe
from imgpca.jobs.outputs import COMPRESSED_FORMATS, Output
from imgpca.limits import MAX_PIXELS, check_pixels, count_pixels
from imgpca.locations import FileLike, as_location, is_path
from imgpca.models.model import Model
from imgpca.noise.model import NoiseModel
from imgpca.notes import Option
from imgpca.option_checks import refusal
from imgpca.options import CompressOptions, DecompressOptions, InputOptions
from imgpca.runtime.threads import thread_budget


def compress(
    image: ImageLike,
    *,
    out: FileLike | None = None,
    psnr: float | None = None,
    ratio: float | None = None,
    max_bytes: int | None = None,
    max_error: float | None = None,
    noise_error: float | None = None,
    tune: str = "psnr",
    denoise: bool = False,
    sigma: float | None = None,
    noise: NoiseModel | None = None,
    peak: float | None = None,
    mode: str = "auto",
    effort: str = "normal",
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
) -> CompressReport:
    """Compress an image, a stack, a set of images or a cube into an `.ipca` or standard file.

    By default an ordinary 8-bit picture gets an RMS error of at most 1% of its range. All other
    data is stored exactly. To choose the loss yourself, give one target:

    - `max_error=0` loses nothing.
    - `noise_error=0.5` suits noisy measurements. The error then stays under their own noise.
    - `ratio` or `max_bytes` sets the size. For a photo to look at, add `tune="perceptual"`.
    - `psnr` sets the quality.
    - `k` gives the textbook method. At the same error, its files are larger.

    Alpha and missing values are always exact.

    Parameters
    ----------
    image : image
        Anything that `denoise` takes. The images of a list or a folder may differ in size.
    out : path or buffer, optional
        Write the file there. With a path, a large image is never held whole. The extension `.zarr`
        gives an OME-Zarr with `.ipca` chunks. `.tif`, `.fits.fz` and `.jxl` give a file that opens
        without imgpca. Those three are exact, unless you give `noise_error`.
    psnr : float, optional
        Keep at least this PSNR, in decibels relative to `peak`.
    ratio : float, optional
        Be at least this many times smaller than the raw pixels.
    max_bytes : int, optional
        Stay within this file size.
    max_error : float, optional
        Change no value by more than this. 0 is lossless.
    noise_error : float, optional
        The RMS error as a share of the noise's sigma, in every place, such as 0.5. Means are
        kept, and areas of about a photon or less are exact.
    tune : {"psnr", "perceptual"}
        Aim for the least squared error, or for the best look of a gray or RGB picture.
    denoise : bool
        Denoise first, as `denoise` does by default. Errors are then against the denoised image.
    sigma, noise : optional
        The noise, as in `denoise`. By default it is estimated.
    peak : float, optional
        As in `compare`.
    mode : {"auto", "adaptive", "spectral", "pixel", "patch", "rows", "image"}
        "auto" takes "adaptive" for photos and sets and "spectral" for cubes, or "pixel" where
        coding the values directly is smaller. The last three are the textbook ways.
    effort : {"fast", "normal", "best"}
        More time gives a smaller file. Use "fast" to store an instrument's frames without loss as
        they come. With "best", a single image of a set is slower to read.
    k, keep_variance : optional
        Store the top components, as `denoise` chooses them, quantised at a cost of under 0.1 dB.
    model : Model, optional
        A PCA from `fit`. Only the scores are stored, and `decompress` needs the same model.
    patch_size, axes, channel_axis, dataset, alpha, nodata, max_pixels, workers
        As in `denoise`.

    Returns
    -------
    CompressReport
        Its `data` is the file.

    Raises
    ------
    OptionError
        If the target cannot be reached. The message has the nearest that can.

    References
    ----------
    - Eckart and Young (1936), "The approximation of one matrix by another of lower rank",
      <https://doi.org/10.1007/BF02288367>, for `k`.

    Examples
    --------
    By default a photo loses a little, and 16-bit data loses nothing:

    >>> import imgpca
    >>> from skimage import data
    >>> photo = data.camera()[100:228, 200:328]
    >>> packed = imgpca.compress(photo)
    >>> packed.ratio > 3, packed.rmse < 2.55
    (True, True)
    >>> imgpca.decompress(packed.data).shape
    (128, 128)
    >>> imgpca.compress(photo.astype("uint16")).max_error
    0.0

    The textbook method keeps 8 of the 64 components of the photo's patches:

    >>> packed = imgpca.compress(photo, k=8)
    >>> packed.n_components, packed.ratio > 8
    (64, True)
    """
    options = CompressOptions.of(locals())
    require_inputs_outside(out, paths_of(image))
    sources = load_any_sizes(image, options.input)
    target: Any = io.BytesIO() if out is None else out
    if is_path(target):
        format = COMPRESSED_FORMATS.get(suffix_of(Path(target)))
        if format is None:
            known = ", ".join(COMPRESSED_FORMATS)
            raise refusal("{} has the wrong extension; use {}", Option("out", str(out)), known)
    else:
        format = PACKED
    with thread_budget(workers):
        done = job.compress(sources, options, Output(target, format))
        if format is FITS:  # which may hold other images too
            units = FITS.load().packed_units(done.before)
            requests = [Request(max_pixels, dataset=unit) for unit in units]
            decoded = one_or_list([open_images(Path(target), own)[0] for own in requests])
        elif is_path(out):
            decoded = opened(as_location(out), InputOptions(max_pixels=max_pixels, model=model))
        else:  # files that are kept as they are have no new pixels
            pairs = zip(done.results, done.before, strict=True)
            decoded = one_or_list([(own.decoded or given).to_array() for own, given in pairs])
    notes = [note for members in members_by_file(sources) for note in done.member_notes(members)]
    return replace(
        done.report, image=decoded, notes=tuple(dict.fromkeys((*notes, *done.report.notes)))
    )


@overload
def decompress(
    data: bytes | FileLike,
    *,
    out: None = None,
    region: tuple[int, int, int, int] | None = None,
    frames: int | slice | Sequence[int | slice] | None = None,
    names: str | Sequence[str] | None = None,
    rescue: bool = False,
    model: Model | None = None,
    max_pixels: int = ...,
    workers: int | None = None,
) -> Array: ...
@overload
def decompress(
    data: bytes | FileLike,
    *,
    out: FileLike,
    region: tuple[int, int, int, int] | None = None,
    frames: int | slice | Sequence[int | slice] | None = None,
    names: str | Sequence[str] | None = None,
    rescue: bool = False,
    model: Model | None = None,
    max_pixels: int = ...,
    workers: int | None = None,
) -> LazyImage: ...
def decompress(
    data: bytes | FileLike,
    *,
    out: FileLike | None = None,
    region: tuple[int, int, int, int] | None = None,
    frames: int | slice | Sequence[int | slice] | None = None,
    names: str | Sequence[str] | None = None,
    rescue: bool = False,
    model: Model | None = None,
    max_pixels: int = MAX_PIXELS,
    workers: int | None = None,
) -> Any:
    """Decode an `.ipca` file, or a part of it.

    The array has the shape and type that were compressed. To get the metadata too, give `out` or
    use `imgpca.read`. To read many single images of a set, use `imgpca.Archive`.

    Parameters
    ----------
    data : bytes, path or buffer
        The file.
    out : path or buffer, optional
        Write the image there with its metadata, in the format that the extension names. A large
        one is then never held whole.
    region : (int, int, int, int), optional
        Decode only these pixels: x, y, width and height.
    frames : int, slice or a sequence of them, optional
        Decode only these frames, which count from 0 through N, T and Z. They come in the file's
        order, and a single one without its axis.
    names : str or sequence of str, optional
        Decode only these files of an archive; * matches any text.
    rescue : bool
        Give what is left of a damaged file, with a `LossWarning`. What is lost is blank.
    model : Model, optional
        The one that the file was compressed with, if any.
    max_pixels, workers
        As in `denoise`.

    Returns
    -------
    array or LazyImage
        The array that was compressed. With `out`, the new file as `imgpca.open` gives it.
        For pages or images of unequal size it is a list, with one for each run of one size.

    Raises
    ------
    FormatError
        For any other file, a damaged one, and one that needs more than `max_pixels` in memory.
    """
    options = DecompressOptions.of(locals())
    unpacking = Unpacking.of(as_location(data), options, out is not None, error=FormatError)
    warn_of_losses(unpacking.notes)
    sources = unpacking.sources
    with thread_budget(workers):
        if out is None:
            pixels = sum(count_pixels(source.spec.nyxc) for source in sources)
            check_pixels(pixels, max_pixels, FormatError)
            return one_or_list([source.to_array() for source in unpacking.decoded()])
        (saved,) = unpacking.write([output_for(out, sources)])
    warn_of_losses(saved.notes)
    return opened(saved.location, InputOptions(max_pixels=max_pixels), like=sources)


def info(
    data: bytes | FileLike,
    *,
    verify: bool = False,
    model: Model | None = None,
    max_pixels: int = MAX_PIXELS,
) -> Info:
    """Describe an `.ipca` file by its largest section, and check its checksums.

    Parameters
    ----------
    data : bytes, path or buffer
        The file.
    verify : bool
        Decode every part too, to be sure that it can be.
    model : Model, optional
        With `verify`, the one that the file was compressed with, if any.
    max_pixels : int
        With `verify`, the most pixels of a part.

    Returns
    -------
    Info
        With the shape, the type and the compression ratio.

    Raises
    ------
    FormatError
        For a damaged file. The message names the parts that are lost.
    """
    return describe(as_location(data), InputOptions.of(locals()), verify)[0]
