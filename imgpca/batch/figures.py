"""Draw and save the figure of a job."""

import warnings
from pathlib import Path

from matplotlib.figure import Figure

from imgpca.api.compression import CompressReport
from imgpca.api.denoising import DenoiseReport
from imgpca.batch.baselines import jpeg_of_size
from imgpca.image.stack import Stack
from imgpca.plot import before_after
from imgpca.runtime.atomic import atomic_file
from imgpca.text import printable


def save_figure(
    path: Path,
    name: Path,
    before: Stack,
    after: Stack,
    report: DenoiseReport | CompressReport,
    size: int,
) -> None:
    """`size` is that of the .ipca file. Of a long stack, `before` and `after` are the first run."""
    quality, rival = "", None
    if report.psnr is not None:
        quality = f"PSNR {report.psnr:.2f} dB"
        quality += "" if report.ssim is None else f", SSIM {report.ssim:.3f}"
    if isinstance(report, CompressReport):
        size = size or len(report.data)
        raw = round(report.ratio * size)
        labels = (
            f"original\n{raw:,} bytes of pixels",
            f"compressed: {size:,} bytes, ratio {report.ratio:.1f}\n{quality}",
        )
        if raw == before.nbytes and (jpeg := jpeg_of_size(before, size, report.peak)):
            rival = jpeg[0], jpeg[1].to_picture()
    else:
        given = "" if report.input_psnr is None else f", PSNR {report.input_psnr:.2f} dB"
        labels = (
            f"noisy: {report.noise.kind}\nsigma {report.sigma:.3g}{given}",
            f"denoised\n{quality or f'RMS removed {report.removed_rms:.3g}'}",
        )
    kept = "no PCA" if isinstance(report, CompressReport) else "no noise removed"
    if report.k is not None:
        kept = f"k = {round(report.k, 1):g} of {report.n_components}"
        kept += " on average" * (report.mode == "adaptive")
        kept += f", {report.variance_kept:.1%} of the variance kept"
    figure = before_after(
        before.to_picture(),
        after.to_picture(),
        title=f"{printable(str(name))}: mode {report.mode}, {kept}",
        labels=labels,
        rival=rival,
        variances=report.variances if report.variances.size else None,
        k=report.k,
    )
    write_figure(path, figure)


def write_figure(path: Path, figure: Figure) -> None:
    with atomic_file(path) as file, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # a name in another script
        figure.savefig(file, format="png", dpi=100)
