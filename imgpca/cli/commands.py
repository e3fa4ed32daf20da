"""The commands. They import the machinery only once their options are known to be sound."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from imgpca import __version__
from imgpca.batch.records import explain
from imgpca.batch.reports.report import Report
from imgpca.cli import flags, output
from imgpca.cli.flags import INPUT, METHOD, OUTPUT, flag
from imgpca.errors import ImgpcaError, OptionError
from imgpca.limits import MAX_PIXELS
from imgpca.options import (
    EFFORTS,
    AnalyzeOptions,
    CompressOptions,
    DenoiseOptions,
    FitOptions,
    ImageOptions,
    JobOptions,
)

if TYPE_CHECKING:
    from imgpca.models.model import Model

app = typer.Typer(
    help="Denoise and compress images with principal component analysis.",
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
    mode: Annotated[str, flags.mode(DenoiseOptions)] = "auto",
    k: flags.K = None,
    keep_variance: flags.KeepVariance = None,
    sigma: Annotated[
        float | None, flag(METHOD, "White noise, in the image's units.", show_default="estimated")
    ] = None,
    noise: Annotated[
        Path | None, flag(METHOD, "Estimate the noise from this image, and use it for all.")
    ] = None,
    strength: Annotated[float, flag(METHOD, "A factor on the noise: more is smoother.")] = 1.0,
    effort: Annotated[str, flag(METHOD, f"Time against quality: {', '.join(EFFORTS)}.")] = "normal",
    patch_size: flags.PatchSize = 8,
    model: flags.Model = None,
    workers: flags.Workers = None,
    scheduler: flags.Scheduler = None,
    reference: Annotated[
        Path | None, flag(INPUT, "The clean file or folder to measure against.")
    ] = None,
    add_noise: Annotated[
        float | None, flag(INPUT, "Add white noise of this sigma to a clean input first.")
    ] = None,
    seed: Annotated[int, flag(INPUT, "The seed of --add-noise.")] = 0,
    together: flags.Together = False,
    axes: flags.Axes = None,
    alpha: flags.Alpha = None,
    nodata: flags.Nodata = None,
    peak: flags.Peak = None,
    max_pixels: flags.MaxPixels = MAX_PIXELS,
    format: flags.Format = None,
    figure: flags.Figure = False,
    strip_metadata: flags.StripMetadata = False,
    overwrite: flags.Overwrite = False,
    report: flags.Report = None,
    json: flags.Json = False,
    quiet: flags.Quiet = False,
) -> int:
    """Remove noise. Each output keeps its input's name and format."""
    options = DenoiseOptions(
        mode=mode,
        k=k,
        keep_variance=keep_variance,
        sigma=sigma,
        strength=strength,
        effort=effort,
        patch_size=patch_size,
        model=_load_model(model),
        workers=workers,
        add_noise=add_noise,
        seed=seed,
        axes=axes,
        alpha=alpha,
        nodata=nodata,
        peak=peak,
        max_pixels=max_pixels,
    )
    from imgpca.batch.plans import Files, plan_denoise

    files = Files(
        inputs, out, overwrite, together, figure, format, strip_metadata, report, scheduler
    )
    run = plan_denoise(files, options, reference, noise)
    return output.show(run, output.DENOISE, json, quiet, out, _report(report, "denoise"))


@app.command()
def compress(
    inputs: flags.Inputs,
    out: flags.Out = Path("compressed"),
    mode: Annotated[str, flags.mode(CompressOptions)] = "auto",
    k: flags.K = None,
    keep_variance: flags.KeepVariance = None,
    psnr: Annotated[float | None, flag(METHOD, "The least PSNR, in decibels.")] = None,
    ratio: Annotated[float | None, flag(METHOD, "The least ratio of raw to stored bytes.")] = None,
    max_bytes: Annotated[str | None, flag(METHOD, "The largest file, such as 200kB.")] = None,
    max_error: Annotated[
        float | None, flag(METHOD, "The most that any value may change; 0 is lossless.")
    ] = None,
    effort: Annotated[str, flag(METHOD, f"Time against size: {', '.join(EFFORTS)}.")] = "normal",
    patch_size: flags.PatchSize = 8,
    model: flags.Model = None,
    workers: flags.Workers = None,
    scheduler: flags.Scheduler = None,
    together: flags.Together = False,
    axes: flags.Axes = None,
    alpha: flags.Alpha = None,
    nodata: flags.Nodata = None,
    peak: flags.Peak = None,
    max_pixels: flags.MaxPixels = MAX_PIXELS,
    figure: flags.Figure = False,
    strip_metadata: flags.StripMetadata = False,
    overwrite: flags.Overwrite = False,
    report: flags.Report = None,
    json: flags.Json = False,
    quiet: flags.Quiet = False,
) -> int:
    """Write .ipca files. With no target, the RMS error is 1% of the data's range."""
    options = CompressOptions(
        mode=mode,
        k=k,
        keep_variance=keep_variance,
        psnr=psnr,
        ratio=ratio,
        max_bytes=None if max_bytes is None else flags.parse_size(max_bytes),
        max_error=max_error,
        effort=effort,
        patch_size=patch_size,
        model=_load_model(model),
        workers=workers,
        axes=axes,
        alpha=alpha,
        nodata=nodata,
        peak=peak,
        max_pixels=max_pixels,
    )
    from imgpca.batch.plans import Files, plan_compress

    files = Files(
        inputs,
        out,
        overwrite,
        together,
        figure,
        strip_metadata=strip_metadata,
        report=report,
        scheduler=scheduler,
    )
    run = plan_compress(files, options)
    return output.show(run, output.COMPRESS, json, quiet, out, _report(report, "compress"))


@app.command()
def decompress(
    inputs: flags.Inputs,
    out: flags.Out = Path("decompressed"),
    model: flags.Model = None,
    workers: flags.Workers = None,
    scheduler: flags.Scheduler = None,
    max_pixels: flags.MaxPixels = MAX_PIXELS,
    format: flags.Format = None,
    strip_metadata: flags.StripMetadata = False,
    overwrite: flags.Overwrite = False,
    report: flags.Report = None,
    json: flags.Json = False,
    quiet: flags.Quiet = False,
) -> int:
    """Turn .ipca files back into images."""
    options = JobOptions(model=_load_model(model), workers=workers, max_pixels=max_pixels)
    from imgpca.batch.plans import Files, plan_decompress

    files = Files(
        inputs, out, overwrite, format=format, strip_metadata=strip_metadata, scheduler=scheduler
    )
    run = plan_decompress(files, options)
    return output.show(run, output.DECOMPRESS, json, quiet, out, _report(report, "decompress"))


@app.command()
def analyze(
    inputs: flags.Inputs,
    out: Annotated[
        Path, flag(OUTPUT, "The folder for the figures and tables.", "--out", "-o")
    ] = Path("analysis"),
    mode: Annotated[str, flags.mode(FitOptions)] = "auto",
    standardize: Annotated[
        bool, flag(METHOD, "Analyse the correlation matrix.", "--standardize")
    ] = False,
    k: Annotated[
        int | None,
        flag(
            METHOD, "Mark this k, and write as many scores.", "-k", "--k", show_default="suggested"
        ),
    ] = None,
    keep_variance: Annotated[
        float | None, flag(METHOD, "Take the least k with this share of the variance.")
    ] = None,
    patch_size: flags.PatchSize = 8,
    workers: flags.Workers = None,
    together: flags.Together = False,
    axes: flags.Axes = None,
    alpha: flags.Alpha = None,
    nodata: flags.Nodata = None,
    peak: flags.Peak = None,
    max_pixels: flags.MaxPixels = MAX_PIXELS,
    overwrite: flags.Overwrite = False,
    report: flags.Report = None,
    json: flags.Json = False,
    quiet: flags.Quiet = False,
) -> int:
    """Draw the variances, loadings, scores and reconstructions of a PCA, and suggest a k."""
    options = AnalyzeOptions(
        mode=mode,
        standardize=standardize,
        k=k,
        keep_variance=keep_variance,
        patch_size=patch_size,
        workers=workers,
        axes=axes,
        alpha=alpha,
        nodata=nodata,
        peak=peak,
        max_pixels=max_pixels,
    )
    from imgpca.batch.plans import Files, plan_analyze

    run = plan_analyze(Files(inputs, out, overwrite, together), options)
    return output.show(run, output.ANALYZE, json, quiet, out, _report(report, "analyze"))


@app.command()
def fit(
    inputs: flags.Inputs,
    out: Annotated[Path, flag(OUTPUT, "The .npz file to write.", "--out", "-o")] = Path(
        "model.npz"
    ),
    mode: Annotated[str, flags.mode(FitOptions)] = "auto",
    k: Annotated[
        int | None, flag(METHOD, "Keep the top k components.", "-k", "--k", show_default="all")
    ] = None,
    keep_variance: Annotated[
        float | None, flag(METHOD, "Keep the fewest components with this share of the variance.")
    ] = None,
    patch_size: flags.PatchSize = 8,
    workers: flags.Workers = None,
    axes: flags.Axes = None,
    alpha: flags.Alpha = None,
    nodata: flags.Nodata = None,
    max_pixels: flags.MaxPixels = MAX_PIXELS,
    overwrite: flags.Overwrite = False,
    report: flags.Report = None,
    json: flags.Json = False,
    quiet: flags.Quiet = False,
) -> int:
    """Fit one PCA to all the inputs, and store it for --model."""
    options = FitOptions(
        mode=mode,
        k=k,
        keep_variance=keep_variance,
        patch_size=patch_size,
        workers=workers,
        axes=axes,
        alpha=alpha,
        nodata=nodata,
        max_pixels=max_pixels,
    )
    from imgpca.batch.plans import Files, plan_fit

    run = plan_fit(Files(inputs, out, overwrite), options)
    return output.show(run, output.FIT, json, quiet, out, _report(report, "fit"))


@app.command()
def info(inputs: flags.Inputs, report: flags.Report = None, json: flags.Json = False) -> int:
    """Say what .ipca files hold."""
    from imgpca.batch.plans import plan_info

    return output.show(
        plan_info(inputs), output.INFO, json, quiet=False, out=None, report=_report(report, "info")
    )


@app.command()
def compare(
    reference: Annotated[Path, typer.Argument(help="The clean file or folder.")],
    images: Annotated[Path, typer.Argument(help="The file or folder to measure; may be .ipca.")],
    axes: flags.Axes = None,
    alpha: flags.Alpha = None,
    nodata: flags.Nodata = None,
    peak: flags.Peak = None,
    max_pixels: flags.MaxPixels = MAX_PIXELS,
    report: flags.Report = None,
    json: flags.Json = False,
) -> int:
    """Measure PSNR, SSIM and RMSE against a reference."""
    options = ImageOptions(axes=axes, alpha=alpha, nodata=nodata, peak=peak, max_pixels=max_pixels)
    from imgpca.batch.plans import plan_compare

    run = plan_compare(reference, images, options)
    return output.show(
        run, output.COMPARE, json, quiet=False, out=None, report=_report(report, "compare")
    )


def _report(path: Path | None, command: str) -> Report | None:
    return None if path is None else Report(path, command)


def _load_model(path: Path | None) -> "Model | None":
    if path is None:
        return None
    from imgpca.models.model import Model

    try:
        return Model.load(path)
    except (ImgpcaError, OSError) as error:
        raise OptionError(f"model={path}: {explain(error)}") from error
