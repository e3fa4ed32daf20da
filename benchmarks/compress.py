"""Compare imgpca with JPEG, WebP, JPEG 2000 and AVIF on a folder of 8-bit photos.

    python benchmarks/compress.py sample_images/clean --picture curves.png

Each codec runs on one thread, with the settings that give it the best PSNR. Sizes are compared at
equal PSNR from 30 to 40 dB, and at equal SSIM from 0.90 to 0.98 (Bjontegaard's delta rate).
"""

import argparse
import io
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy.interpolate import PchipInterpolator

import imgpca
from imgpca.arrays import Array

SUFFIXES = {".png", ".bmp", ".ppm", ".pgm", ".webp"}
BASELINE = "JPEG 2000"
PSNR, SSIM, BITS, ENCODE, DECODE = range(5)
SPANS = {PSNR: (30, 40), SSIM: (10, 17)}  # SSIM in decibels: -10 log10(1 - SSIM)


class Codec(NamedTuple):
    encode: Callable[[Array, float], bytes]
    decode: Callable[[bytes], Array]
    settings: Sequence[float]


def save(pixels: Array, file_format: str, **options: object) -> bytes:
    Image.fromarray(pixels).save(file := io.BytesIO(), file_format, **options)
    return file.getvalue()


def load(data: bytes) -> Array:
    return np.array(Image.open(io.BytesIO(data)))


def jpeg(pixels: Array, quality: float) -> bytes:
    return save(pixels, "JPEG", quality=quality, optimize=True)


def webp(pixels: Array, quality: float) -> bytes:
    return save(pixels, "WEBP", quality=quality, method=6)


def jpeg2000(pixels: Array, ratio: float) -> bytes:
    return save(pixels, "JPEG2000", irreversible=True, mct=1, no_jp2=True, quality_layers=[ratio])


def avif(pixels: Array, quality: float) -> bytes:
    sampling = "4:4:4" if pixels.ndim == 3 else "4:0:0"
    options = {"speed": 6, "max_threads": 1, "advanced": {"tune": "psnr"}}
    return save(pixels, "AVIF", quality=quality, subsampling=sampling, **options)


def ours(pixels: Array, psnr: float, effort: str) -> bytes:
    return imgpca.compress(pixels, psnr=psnr, effort=effort, workers=1).data


CODECS = {
    "JPEG": Codec(jpeg, load, (8, 15, 30, 50, 75, 88, 95, 99)),
    "WebP": Codec(webp, load, (0, 10, 35, 65, 82, 92, 100)),
    BASELINE: Codec(jpeg2000, load, (200, 100, 50, 25, 14, 8, 4.5)),
    "AVIF": Codec(avif, load, (10, 30, 50, 65, 80, 92)),
} | {
    f"imgpca, {effort}": Codec(
        partial(ours, effort=effort),
        partial(imgpca.decompress, workers=1),
        (26, 30.5, 35, 39.5, 44),
    )
    for effort in ("fast", "normal", "best")
}


def measure(codec: Codec, image: Array) -> Array:
    """A row for each setting: PSNR, SSIM in decibels, bits for a pixel, and the two times."""
    rows = []
    for setting in codec.settings:
        start = time.perf_counter()
        data = codec.encode(image, setting)
        middle = time.perf_counter()
        decoded = codec.decode(data)
        times = middle - start, time.perf_counter() - middle
        if decoded.ndim > image.ndim:  # WebP has no gray
            decoded = decoded[..., 1]
        quality = imgpca.compare(image, decoded)
        if quality.ssim is not None and quality.ssim < 1:
            bits = 8 * len(data) / np.prod(image.shape[:2])
            rows.append((quality.psnr, -10 * np.log10(1 - quality.ssim), bits, *times))
    return np.array(rows)


def log_bits(curve: Array, measure: int, levels: Array) -> Array:
    """NaN where the codec does not reach."""
    qualities, places = np.unique(curve[:, measure], return_index=True)
    return PchipInterpolator(qualities, np.log(curve[places, BITS]), extrapolate=False)(levels)


def percent_more(curves: list[Array], baseline: list[Array], measure: int) -> float:
    levels = np.linspace(*SPANS[measure])
    gaps = [
        log_bits(one, measure, levels) - log_bits(other, measure, levels)
        for one, other in zip(curves, baseline, strict=True)
    ]
    return np.mean([100 * np.expm1(np.nanmean(gap)) for gap in gaps if np.isfinite(gap).any()])


def seconds_at_35_db(curves: list[Array], column: int) -> float:
    return sum(np.interp(35, curve[:, PSNR], curve[:, column]) for curve in curves)


def print_table(results: dict[str, list[Array]]) -> None:
    print(
        f"| codec | bytes against {BASELINE}, equal PSNR | equal SSIM "
        f"| against AVIF, equal PSNR | encode time over AVIF's | decode time over {BASELINE}'s |"
    )
    print("|---|" + "--:|" * 5)
    for name, curves in results.items():
        pairs = (BASELINE, PSNR), (BASELINE, SSIM), ("AVIF", PSNR)
        cells = [f"{percent_more(curves, results[peer], by):+.1f}%" for peer, by in pairs]
        for peer, column in (("AVIF", ENCODE), (BASELINE, DECODE)):
            ratio = seconds_at_35_db(curves, column) / seconds_at_35_db(results[peer], column)
            cells.append(f"{ratio:.2f}")
        print(f"| {name} | {' | '.join(cells)} |")


def draw(results: dict[str, list[Array]], path: Path) -> None:
    """Each curve is the geometric mean of the bits at each quality that all images reach."""
    from matplotlib.figure import Figure

    figure = Figure((10, 4), layout="constrained")
    left, right = figure.subplots(1, 2)
    for name, curves in results.items():
        style = {"label": name, "linestyle": "-" if "imgpca" in name else "--"}
        for panel, by, levels in (
            (left, PSNR, np.linspace(28, 44)),
            (right, SSIM, np.linspace(7, 20)),
        ):
            bits = np.exp(np.mean([log_bits(curve, by, levels) for curve in curves], axis=0))
            panel.plot(bits, levels if by == PSNR else 1 - 10 ** (-levels / 10), **style)
    left.set(xlabel="bits for each pixel", ylabel="PSNR, dB", xlim=(0, 2.5), ylim=(29, 43))
    right.set(xlabel="bits for each pixel", ylabel="SSIM", xlim=(0, 2.5), ylim=(0.85, 1))
    right.legend(loc="lower right")
    for panel in (left, right):
        panel.grid(alpha=0.3)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=90)


def read_arguments(description: str) -> tuple[list[Array], Path | None]:
    """The photos, and where to draw the picture."""
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--every", type=int, default=1, help="take every n-th image")
    parser.add_argument("--picture", type=Path, help="draw the picture to this file")
    arguments = parser.parse_args()
    paths = sorted(p for p in arguments.folder.glob("*") if p.suffix.lower() in SUFFIXES)
    images = [imgpca.read(path).pixels for path in paths[:: arguments.every]]
    if not images or any(
        image.dtype != np.uint8 or image.shape[2:] not in ((), (3,)) for image in images
    ):
        parser.error(f"give a folder of 8-bit gray or RGB files of {', '.join(sorted(SUFFIXES))}")
    return images, arguments.picture


def main() -> None:
    images, picture = read_arguments(__doc__)
    results = {}
    for name, codec in CODECS.items():
        print(f"running {name}", file=sys.stderr)
        codec.decode(codec.encode(images[0], codec.settings[1]))  # imports and compiles
        results[name] = [measure(codec, image) for image in images]
    print_table(results)
    if picture:
        draw(results, picture)


if __name__ == "__main__":
    main()
