"""Compare imgpca with other denoisers on a folder of clean 8-bit images.

    python benchmarks/denoise.py sample_images/clean --sigma 15 25 50

Each image gets seeded white noise that is neither rounded nor clipped. Every method but
"imgpca, blind" is told its sigma, and results are clipped to 0..255 before they are measured.
PyWavelets, OpenCV and bm3d take part when they are installed; bm3d is licensed for
non-commercial use only.
"""

import argparse
import sys
import time
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image
from skimage.metrics import peak_signal_noise_ratio, structural_similarity
from skimage.restoration import denoise_wavelet

import imgpca
from imgpca.arrays import Array
from imgpca.batch.baselines import nl_means

Method = Callable[[Array, float], Array]

BASELINE = "scikit-image NL-means"
SUFFIXES = {".png", ".bmp", ".jpg", ".jpeg", ".webp", ".ppm", ".pgm"}
PICTURED = ("scikit-image wavelet", BASELINE, "bm3d", "imgpca, blind")
CROP_SIDE, ZOOM = 88, 2


class Score(NamedTuple):
    psnr: float
    ssim: float
    seconds: float


def channel_axis(image: Array) -> int | None:
    return -1 if image.ndim == 3 else None


def wavelet(noisy: Array, sigma: float) -> Array:
    return 255 * denoise_wavelet(
        noisy / 255,
        sigma=sigma / 255,
        convert2ycbcr=noisy.ndim == 3,
        channel_axis=channel_axis(noisy),
    )


def opencv(noisy: Array, sigma: float) -> Array:
    """It takes 8 bits, so it sees the noise clipped. Its Lab variant for colour scores lower."""
    import cv2

    pixels = noisy.round().clip(0, 255).astype(np.uint8)
    return cv2.fastNlMeansDenoising(pixels, h=0.9 * sigma)


def block_matching(noisy: Array, sigma: float) -> Array:
    import bm3d

    return 255 * (bm3d.bm3d_rgb if noisy.ndim == 3 else bm3d.bm3d)(noisy / 255, sigma / 255)


def adaptive_pca(noisy: Array, sigma: float, effort: str) -> Array:
    return imgpca.denoise(noisy, sigma=sigma, effort=effort)


def available_methods(without: list[str]) -> dict[str, Method]:
    methods: dict[str, Method] = {"noisy input": lambda noisy, _: noisy, BASELINE: nl_means}
    for name, module, method in (
        ("scikit-image wavelet", "pywt", wavelet),
        ("OpenCV NL-means", "cv2", opencv),
        ("bm3d", "bm3d", block_matching),
    ):
        if not find_spec(module):
            print(f"{name} is left out, as {module} is not installed", file=sys.stderr)
        elif module not in without:
            methods[name] = method
    for effort in ("fast", "normal", "best"):
        methods[f"imgpca, {effort}"] = partial(adaptive_pca, effort=effort)
    methods["imgpca, blind"] = lambda noisy, _: imgpca.denoise(noisy)
    return methods


def load(path: Path, gray: bool) -> Array:
    with Image.open(path) as image:
        if image.mode.startswith(("I", "F")):
            sys.exit(f"{path} has more than 8 bits a value; give 8-bit images")
        is_gray = gray or image.mode in ("1", "L", "LA")
        return np.asarray(image.convert("L" if is_gray else "RGB"), np.float32)


def add_noise(clean: Array, sigma: float, seed: int) -> Array:
    noise = np.random.default_rng(seed).standard_normal(clean.shape)
    return (clean + sigma * noise).astype(np.float32)


def in_range(result: Array) -> Array:
    return result.clip(0, 255).astype(np.float32)


def psnr(clean: Array, result: Array) -> float:
    return float(peak_signal_noise_ratio(clean, in_range(result), data_range=255))


def measure(method: Method, images: list[Array], sigma: float) -> Score:
    """The mean quality and the total time."""
    scores = []
    for seed, clean in enumerate(images):
        noisy = add_noise(clean, sigma, seed)
        start = time.perf_counter()
        result = method(noisy, sigma)
        seconds = time.perf_counter() - start
        ssim = structural_similarity(
            clean, in_range(result), data_range=255, channel_axis=channel_axis(clean)
        )
        scores.append((psnr(clean, result), ssim, seconds))
    return Score(*np.mean(scores, axis=0) * (1, 1, len(scores)))


def print_table(methods: dict[str, Method], images: list[Array], sigmas: list[float]) -> None:
    rows = {}
    for name, method in methods.items():
        print(f"running {name}", file=sys.stderr)
        method(add_noise(images[0][:64, :64], 20, 0), 20)  # imports and compiles
        rows[name] = [measure(method, images, sigma) for sigma in sigmas]
    baseline = sum(score.seconds for score in rows[BASELINE])
    headings = "".join(f" sigma {sigma:g}: dB / SSIM |" for sigma in sigmas)
    print(f"| method |{headings} time over {BASELINE} |")
    print("|---|" + "--:|" * (len(sigmas) + 1))
    for name, scores in rows.items():
        cells = "".join(f" {score.psnr:.2f} / {score.ssim:.3f} |" for score in scores)
        ratio = sum(score.seconds for score in scores) / baseline
        print(f"| {name} |{cells} {'' if name == 'noisy input' else f'{ratio:.2f}'} |")


def draw(methods: dict[str, Method], images: list[Array], sigma: float, path: Path) -> None:
    """A row of magnified crops for each of the first images, labelled with its whole PSNR."""
    from matplotlib.figure import Figure

    names = ["noisy input", *(name for name in PICTURED if name in methods), "clean"]
    images, cell, gap, label = images[:3], CROP_SIDE * ZOOM, 6, 24
    width, height = len(names) * (cell + gap) + gap, len(images) * (cell + label) + label + gap
    figure = Figure((width / 100, height / 100), dpi=100)
    for row, clean in enumerate(images):
        noisy = add_noise(clean, sigma, row)
        top, left = (max(0, (side - CROP_SIDE) * 2 // 5) for side in clean.shape[:2])
        for column, name in enumerate(names):
            result = clean if name == "clean" else methods[name](noisy, sigma)
            crop = result[top : top + CROP_SIDE, left : left + CROP_SIDE].round().clip(0, 255)
            zoomed = crop.astype(np.uint8).repeat(ZOOM, axis=0).repeat(ZOOM, axis=1)
            x, y = gap + column * (cell + gap), height - (row + 1) * (cell + label)
            figure.figimage(zoomed, x, y, cmap="gray", vmin=0, vmax=255)
            write = partial(figure.text, (x + cell / 2) / width, ha="center", fontsize=9)
            if not row:
                write((y + cell + 7) / height, name, weight="bold")
            if name != "clean":
                write((y - 15) / height, f"{psnr(clean, result):.2f} dB")
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--sigma", type=float, nargs="+", default=[25.0], help="in 8-bit levels")
    parser.add_argument("--gray", action="store_true", help="convert colour images to gray")
    parser.add_argument("--limit", type=int, help="take only the first images")
    parser.add_argument("--without", nargs="+", default=[], choices=["bm3d", "cv2", "pywt"])
    parser.add_argument("--picture", type=Path, help="draw crops at the first sigma to this file")
    arguments = parser.parse_args()
    if min(arguments.sigma) <= 0:
        parser.error("every sigma must be above 0")
    paths = sorted(p for p in arguments.folder.glob("*") if p.suffix.lower() in SUFFIXES)
    images = [load(path, arguments.gray) for path in paths[: arguments.limit]]
    if not images:
        parser.error(f"{arguments.folder} holds no file of {', '.join(sorted(SUFFIXES))}")

    methods = available_methods(arguments.without)
    megapixels = sum(image.shape[0] * image.shape[1] for image in images) / 1e6
    print(f"{len(images)} images, {megapixels:.2f} megapixels in all\n")
    print_table(methods, images, arguments.sigma)
    if arguments.picture:
        draw(methods, images, arguments.sigma[0], arguments.picture)


if __name__ == "__main__":
    main()
