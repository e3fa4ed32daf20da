"""Draw and save the figure of a job."""

import threading
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

from matplotlib.figure import Figure

from imgpca.arrays import Floats
from imgpca.batch.baselines import jpeg_of_size
from imgpca.batch.records import Record
from imgpca.image.picture import Metadata, Picture
from imgpca.image.source import Source
from imgpca.image.stack import Stack
from imgpca.noise.model import NoiseModel
from imgpca.plot import before_after
from imgpca.runtime.atomic import atomic_file
from imgpca.text import printable

_drawing = threading.Lock()  # matplotlib is not safe for threads


def save_figure(
    path: Path,
    name: Path,
    before: Stack,
    after: Stack,
    record: Record,
    variances: Floats,
    noise: NoiseModel | None,
    is_whole: bool,
) -> None:
    """For a record of `denoise` or `compress`. Of a large input, the stacks are an excerpt."""
    quality, rival, kept = "", None, "no PCA" if "bytes" in record else "no noise removed"
    if record["psnr"] is not None:
        quality = f"PSNR {record['psnr']:.2f} dB"
        quality += "" if record["ssim"] is None else f", SSIM {record['ssim']:.3f}"
    if size := record.get("bytes"):
        labels = (
            f"original\n{round(record['ratio'] * size):,} bytes of pixels",
            f"compressed: {size:,} bytes, ratio {record['ratio']:.1f}\n{quality}",
        )
        if (
            is_whole
            and record["sections"] == 1
            and (jpeg := jpeg_of_size(before, size, record["peak"]))
        ):
            rival = jpeg[0], _picture(jpeg[1])
    else:
        given = "" if record["input_psnr"] is None else f", PSNR {record['input_psnr']:.2f} dB"
        quality = quality or f"RMS removed {record['removed_rms']:.3g}"
        labels = (
            f"noisy: {record['noise']}\nsigma {record['sigma']:.3g}{given}",
            f"denoised\n{quality}",
        )
    if (k := record["k"]) is not None:
        kept = f"k = {round(k, 1):g} of {record['n_components']}"
        kept += " on average" if record["mode"] == "adaptive" else ""
        kept += f", {record['variance_kept']:.1%} of the variance kept"
    title = printable(str(name)) + ("" if is_whole else " (an excerpt)")
    title += f": mode {record['mode']}, {kept}"
    scree = variances if variances.size else None
    sides = _picture(before), _picture(after)
    write_figure(
        path,
        partial(
            before_after,
            *sides,
            title=title,
            labels=labels,
            rival=rival,
            variances=scree,
            k=k,
            noise=noise,
        ),
    )


def _picture(stack: Stack) -> Picture:
    return Source.holding(stack, Metadata()).to_picture()


def write_figure(path: Path, draw: Callable[[], Figure]) -> None:
    with _drawing, atomic_file(path) as file, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # a name in another script
        draw().savefig(file, format="png", dpi=100)
