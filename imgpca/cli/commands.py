"""The commands. They import the machinery only once their options are known to be sound."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from imgpca import __version__
from imgpca.batch.records import explain
from imgpca.cli import flags, output
from imgpca.cli.flags import INPUT, MAIN, MEASURING, METHOD, OUTPUT, flag
from imgpca.cli.help_page import App, PlainGroup
from imgpca.errors import ImgpcaError, OptionError
from imgpca.limits import MAX_PIXELS
from imgpca.options import (
    CompareOptions,
    CompressOptions,
    DecompressOptions,
    DenoiseOptions,
    EstimateOptions,
    FitOptions,
    InputOptions,
    SweepOptions,
)

if TYPE_CHECKING:
    from imgpca.models.model import Model

app = App(
    cls=PlainGroup,
    help="Denoise and compress images with principal component analysis. "
    "imgpca COMMAND --help lists the options of a command.",
    add_completion=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"imgpca {__version__}")
        raise typer.Exit


@app.callback()
def _before_any_command(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version)
    ] = False,
) -> None:
    pass


@app.command()
def denoise(
    inputs: flags.Inputs,
    out: flags.Out = Path("denoised"),
    mode: Annotated[str, flags.mode(DenoiseOptions.modes)] = "auto",
    k: flags.K = None,
    keep_variance: flags.KeepVariance = None,
    sigma: flags.SigmaOrMap = None,
    noise: flags.Noise = None,
    noise_kind: flags.NoiseKind = None,
    strength: flags.Strength = 1.0,
    chroma_strength: flags.ChromaStrength = None,
    grain: flags.Grain = 0.0,
    effort: flags.Effort = "normal",
    across_frames: flags.AcrossFrames = True,
    despike: flags.Despike = False,
    destripe: flags.Destripe = False,
    patch_size: flags.PatchSize = 8,
    model: flags.Model = None,
    phase: flags.Phase = None,
    reference: flags.Reference = None,
    add_noise: flags.AddNoise = None,
    seed: flags.Seed = 0,
    together: flags.Together = False,
    axes: flags.Axes = None,
    dataset: flags.Dataset = None,
    alpha: flags.Alpha = None,
    nodata: flags.Nodata = None,
    peak: flags.Peak = None,
    format: flags.Format = None,
    quality: flags.Quality = None,
    dtype: Annotated[
        str | None,
        flag(OUTPUT, "The pixel type of the result, such as float32.", show_default="as the input"),
    ] = None,
    figure: flags.Figure = False,
    maps: Annotated[
        bool,
        flag(OUTPUT, "Also write what was removed, and the noise level, into OUT-maps/.", "--maps"),
    ] = False,
    strip_metadata: flags.StripMetadata = False,
    overwrite: flags.Overwrite = False,
    report: flags.Report = None,
    json: flags.Json = False,
    quiet: flags.Quiet = False,
    workers: flags.Workers = None,
    scheduler: flags.Scheduler = None,
    max_pixels: flags.MaxPixels = MAX_PIXELS,
) -> int:
    """Remove noise from images.

    With no options, imgpca measures the noise and removes it. Each result keeps its file's name
    and format. For example:

      imgpca denoise photos/
      imgpca denoise digits.tif -k 60 --reference clean.tif --figure
    """
    arguments = dict(locals())
    options, sigma_image = _denoise_options(arguments)
    from imgpca.batch.preparation import Files, prepare_denoise

    batch = prepare_denoise(Files.of(arguments), options, noise, sigma_image)
    return output.show(batch, "denoise", arguments)


@app.command()
def validate(
    inputs: flags.Inputs,
    out: flags.TablesOut = Path("validation"),
    mode: Annotated[str, flags.mode(DenoiseOptions.modes)] = "auto",
    k: flags.K = None,
    keep_variance: flags.KeepVariance = None,
    sigma: flags.SigmaOrMap = None,
    noise: flags.Noise = None,
    noise_kind: flags.NoiseKind = None,
    strength: flags.Strength = 1.0,
    chroma_strength: flags.ChromaStrength = None,
    grain: flags.Grain = 0.0,
    effort: flags.Effort = "normal",
    across_frames: flags.AcrossFrames = True,
    despike: flags.Despike = False,
    destripe: flags.Destripe = False,
    patch_size: flags.PatchSize = 8,
    model: flags.Model = None,
    seed: Annotated[int, flag(MEASURING, "The random seed that places the spots.")] = 0,
    together: flags.Together = False,
    axes: flags.Axes = None,
    dataset: flags.Dataset = None,
    alpha: flags.Alpha = None,
    nodata: flags.Nodata = None,
    overwrite: flags.Overwrite = False,
    json: flags.Json = False,
    quiet: flags.Quiet = False,
    workers: flags.Workers = None,
    scheduler: flags.Scheduler = None,
    max_pixels: flags.MaxPixels = MAX_PIXELS,
) -> int:
    """Test how much of a faint spot survives denoising.

    It adds faint spots to a copy of your data, denoises that, and measures what is left of them.
    """
    arguments = dict(locals())
    options, sigma_image = _denoise_options(arguments)
    from imgpca.batch.preparation import Files, prepare_validate

    batch = prepare_validate(Files.of(arguments), options, noise, sigma_image)
    return output.show(batch, "validate", arguments)


def _denoise_options(arguments: dict[str, Any]) -> tuple[DenoiseOptions, Path | None]:
    """With the path of a map of sigmas. That and the noise's file are read later."""
    level, sigma_image = flags.parse_number_or_path(arguments["sigma"])
    k = flags.parse_count(arguments["k"])
    model = _load_model(arguments["model"])
    return DenoiseOptions.of(arguments, k=k, model=model, sigma=level, noise=None), sigma_image


@app.command("noise")
def measure_noise(
    inputs: flags.Inputs,
    out: Annotated[Path, flag(MAIN, "The .json file to write.", "--out", "-o")] = Path(
        "noise.json"
    ),
    noise_kind: flags.NoiseKind = None,
    axes: flags.Axes = None,
    dataset: flags.Dataset = None,
    alpha: flags.Alpha = None,
    nodata: flags.Nodata = None,
    overwrite: flags.Overwrite = False,
    report: flags.Report = None,
    json: flags.Json = False,
    quiet: flags.Quiet = False,
    workers: flags.Workers = None,
    max_pixels: flags.MaxPixels = MAX_PIXELS,
) -> int:
    """Measure the noise of images, and store it for --noise.

    Give ordinary shots, flat frames or dark frames. It also draws the noise that it found.
    """
    arguments = dict(locals())
    options = EstimateOptions.of(arguments)
    from imgpca.batch.preparation import Files, prepare_noise

    files = Files.of(arguments | {"figure": True})
    return output.show(prepare_noise(files, options), "noise", arguments)


@app.command()
def compress(
    inputs: flags.Inputs,
    out: flags.Out = Path("compressed"),
    mode: Annotated[str, flags.mode(CompressOptions.modes)] = "auto",
    k: flags.K = None,
    keep_variance: flags.KeepVariance = None,
    psnr: Annotated[
        float | None, flag(MAIN, "Keep at least this PSNR, such as 40.", metavar="DB")
    ] = None,
    ratio: Annotated[
        float | None, flag(MAIN, "Be at least this many times smaller than the raw pixels.")
    ] = None,
    max_bytes: Annotated[
        str | None, flag(MAIN, "Stay within this file size, such as 200kB.", metavar="SIZE")
    ] = None,
    max_error: Annotated[
        float | None, flag(MAIN, "Change no value by more than this. 0 is lossless.")
    ] = None,
    noise_error: Annotated[
        float | None,
        flag(MAIN, "Allow an error of this share of the noise, such as 0.5.", metavar="SHARE"),
    ] = None,
    tune: Annotated[
        str,
        flag(
            METHOD, "Aim for the least error (psnr) or the best look (perceptual).", metavar="GOAL"
        ),
    ] = "psnr",
    denoise: Annotated[bool, flag(METHOD, "Denoise first.", "--denoise")] = False,
    sigma: flags.Sigma = None,
    noise: flags.Noise = None,
    effort: flags.Effort = "normal",
    patch_size: flags.PatchSize = 8,
    model: flags.Model = None,
    together: flags.Together = False,
    axes: flags.Axes = None,
    dataset: flags.Dataset = None,
    alpha: flags.Alpha = None,
    nodata: flags.Nodata = None,
    peak: flags.Peak = None,
    format: Annotated[
        str | None, flag(OUTPUT, "Write ipca, zarr, or a standard file: tif, fits.fz or jxl.")
    ] = None,
    figure: flags.Figure = False,
    strip_metadata: flags.StripMetadata = False,
    overwrite: flags.Overwrite = False,
    report: flags.Report = None,
    json: flags.Json = False,
    quiet: flags.Quiet = False,
    workers: flags.Workers = None,
    scheduler: flags.Scheduler = None,
    max_pixels: flags.MaxPixels = MAX_PIXELS,
) -> int:
    """Compress images.

    By default photos lose a little, and other data is stored exactly. To choose the loss yourself,
    give one of -k, --psnr, --ratio, --max-bytes, --max-error and --noise-error. For example:

      imgpca compress photos/ --ratio 20
      imgpca compress cat.png -k 12 --figure
    """
    arguments = dict(locals())
    size = None if max_bytes is None else flags.parse_size(max_bytes)
    options = CompressOptions.of(
        arguments,
        k=flags.parse_count(k),
        model=_load_model(model),
        max_bytes=size,
        noise=None,
    )
    from imgpca.batch.preparation import Files, prepare_compress

    batch = prepare_compress(Files.of(arguments), options, noise)
    from imgpca.batch.warming import compiling_ahead

    with compiling_ahead(options.workers):
        return output.show(batch, "compress", arguments)


@app.command()
def decompress(
    inputs: flags.Inputs,
    out: flags.Out = Path("decompressed"),
    region: Annotated[
        str | None, flag(MAIN, "Decode only this rectangle.", metavar="X,Y,WIDTH,HEIGHT")
    ] = None,
    frames: Annotated[
        str | None, flag(MAIN, "Decode only these frames, such as 7,10:20. The first is 0.")
    ] = None,
    names: Annotated[
        list[str] | None,
        flag(
            MAIN,
            "Decode only this file of an archive. A * matches any text. Repeat it for more.",
            metavar="NAME",
        ),
    ] = None,
    rescue: Annotated[
        bool, flag(INPUT, "Write what is left of a damaged file.", "--rescue")
    ] = False,
    model: flags.Model = None,
    format: flags.Format = None,
    quality: flags.Quality = None,
    strip_metadata: flags.StripMetadata = False,
    overwrite: flags.Overwrite = False,
    report: flags.Report = None,
    json: flags.Json = False,
    quiet: flags.Quiet = False,
    workers: flags.Workers = None,
    scheduler: flags.Scheduler = None,
    max_pixels: flags.MaxPixels = MAX_PIXELS,
) -> int:
    """Turn .ipca files back into images."""
    arguments = dict(locals())
    chosen = {"region": flags.parse_region(region), "frames": flags.parse_frames(frames)}
    options = DecompressOptions.of(arguments, model=_load_model(model), **chosen)
    from imgpca.batch.preparation import Files, prepare_decompress

    return output.show(prepare_decompress(Files.of(arguments), options), "decompress", arguments)


@app.command()
def analyze(
    inputs: flags.Inputs,
    out: flags.TablesOut = Path("analysis"),
    mode: Annotated[str, flags.mode(FitOptions.modes)] = "auto",
    standardize: Annotated[
        bool,
        flag(METHOD, "Scale each value of a vector to the same variance first.", "--standardize"),
    ] = False,
    k: Annotated[
        list[str] | None,
        flags.k("Mark this K in the figures, and write K scores.", show_default="the suggested K"),
    ] = None,
    keep_variance: Annotated[
        float | None,
        flag(METHOD, "Use the least K that holds this share of the variance.", metavar="SHARE"),
    ] = None,
    patch_size: flags.PatchSize = 8,
    together: flags.Together = False,
    axes: flags.Axes = None,
    dataset: flags.Dataset = None,
    alpha: flags.Alpha = None,
    nodata: flags.Nodata = None,
    peak: flags.Peak = None,
    overwrite: flags.Overwrite = False,
    report: flags.Report = None,
    json: flags.Json = False,
    quiet: flags.Quiet = False,
    workers: flags.Workers = None,
    scheduler: flags.Scheduler = None,
    max_pixels: flags.MaxPixels = MAX_PIXELS,
) -> int:
    """Draw the PCA of images, and suggest how many components to keep.

    The figures show the variances, the components, the scores, and images rebuilt at several k.
    """
    arguments = dict(locals())
    options = FitOptions.of(arguments, k=flags.parse_count(k))
    from imgpca.batch.preparation import Files, prepare_analyze

    return output.show(prepare_analyze(Files.of(arguments), options), "analyze", arguments)


@app.command()
def fit(
    inputs: flags.Inputs,
    out: Annotated[Path, flag(MAIN, "The .npz file to write.", "--out", "-o")] = Path("model.npz"),
    mode: Annotated[str, flags.mode(FitOptions.modes)] = "auto",
    k: Annotated[
        list[str] | None, flags.k("Keep the top K components.", show_default="all")
    ] = None,
    keep_variance: Annotated[
        float | None,
        flag(
            METHOD,
            "Keep the fewest components that hold this share of the variance.",
            metavar="SHARE",
        ),
    ] = None,
    patch_size: flags.PatchSize = 8,
    axes: flags.Axes = None,
    dataset: flags.Dataset = None,
    alpha: flags.Alpha = None,
    nodata: flags.Nodata = None,
    overwrite: flags.Overwrite = False,
    report: flags.Report = None,
    json: flags.Json = False,
    quiet: flags.Quiet = False,
    workers: flags.Workers = None,
    scheduler: flags.Scheduler = None,
    max_pixels: flags.MaxPixels = MAX_PIXELS,
) -> int:
    """Fit one PCA to all the inputs, and store it for --model."""
    arguments = dict(locals())
    options = FitOptions.of(arguments, k=flags.parse_count(k))
    from imgpca.batch.preparation import Files, prepare_fit

    return output.show(prepare_fit(Files.of(arguments), options), "fit", arguments)


@app.command()
def sweep(
    inputs: flags.Inputs,
    out: flags.TablesOut = Path("sweep"),
    k: Annotated[
        list[str] | None,
        flags.k("The values to try, such as 5,12,60.", "K,...", show_default="up to six"),
    ] = None,
    strength: Annotated[
        str | None,
        flag(
            MAIN, "Try these strengths of denoising instead, such as 0.5,1,2.", metavar="FACTOR,..."
        ),
    ] = None,
    mode: Annotated[str, flags.mode(SweepOptions.modes)] = "auto",
    patch_size: flags.PatchSize = 8,
    reference: flags.Reference = None,
    add_noise: flags.AddNoise = None,
    seed: flags.Seed = 0,
    together: flags.Together = False,
    axes: flags.Axes = None,
    dataset: flags.Dataset = None,
    alpha: flags.Alpha = None,
    nodata: flags.Nodata = None,
    peak: flags.Peak = None,
    overwrite: flags.Overwrite = False,
    json: flags.Json = False,
    quiet: flags.Quiet = False,
    workers: flags.Workers = None,
    scheduler: flags.Scheduler = None,
    max_pixels: flags.MaxPixels = MAX_PIXELS,
) -> int:
    """Compare several values of k, or several strengths of denoising.

    For each k it shows the file size and the error. For each strength it shows one crop.
    """
    arguments = dict(locals())
    options = SweepOptions.of(
        arguments, k=flags.parse_counts(k), strength=flags.parse_strengths(strength)
    )
    from imgpca.batch.preparation import Files, prepare_sweep

    return output.show(prepare_sweep(Files.of(arguments), options), "sweep", arguments)


@app.command()
def info(
    inputs: flags.Inputs,
    verify: Annotated[
        bool, flag(MAIN, "Also decode the whole file, to be sure that it opens.", "--verify")
    ] = False,
    model: flags.Model = None,
    max_pixels: flags.MaxPixels = MAX_PIXELS,
    report: flags.Report = None,
    json: flags.Json = False,
) -> int:
    """Say what .ipca files hold, and check them for damage."""
    options = InputOptions.of(locals(), model=_load_model(model))
    from imgpca.batch.preparation import prepare_info

    return output.show(prepare_info(inputs, options, verify), "info", locals())


@app.command()
def compare(
    reference: Annotated[Path, typer.Argument(help="The clean file or folder.")],
    images: Annotated[
        Path, typer.Argument(help="The file or folder to measure. .ipca files work too.")
    ],
    axes: flags.Axes = None,
    dataset: flags.Dataset = None,
    alpha: flags.Alpha = None,
    nodata: flags.Nodata = None,
    peak: flags.Peak = None,
    max_pixels: flags.MaxPixels = MAX_PIXELS,
    report: flags.Report = None,
    json: flags.Json = False,
) -> int:
    """Measure the error of images against a reference: PSNR, SSIM and RMSE."""
    options = CompareOptions.of(locals())
    from imgpca.batch.preparation import prepare_compare

    return output.show(prepare_compare(reference, images, options), "compare", locals())


@app.command()
def warm_up(workers: flags.Workers = None) -> int:
    """Compile imgpca's code now, so that later runs start quickly.

    Use it once after installing, or when you build a container image.
    """
    DecompressOptions(workers=workers)  # which checks it
    from imgpca.batch import warming

    cache = warming.warm_up(workers)
    print(f"The kernels are ready in {cache.folder}.")
    if cache.dropped:
        print(f"Removed {cache.dropped} that other versions left.")
    return 0


def _load_model(path: Path | None) -> "Model | None":
    if path is None:
        return None
    from imgpca.models.model import Model

    try:
        return Model.load(path)
    except (ImgpcaError, OSError) as error:
        raise OptionError(f"--model {path}: {explain(error)}") from error
