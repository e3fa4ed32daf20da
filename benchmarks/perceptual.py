"""Compare tune="perceptual" with AVIF and JPEG XL at equal bytes, on a folder of 8-bit RGB photos.

    python -m benchmarks.perceptual PHOTOS --every 4 --picture crops.png

It needs the package ssimulacra2, and libjxl's program butteraugli_main for a second opinion from a
metric that tuned nothing here. Each peer has its defaults, and is interpolated to the same bytes.
"""

import subprocess
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import imagecodecs
import numpy as np
from PIL import Image
from ssimulacra2 import compute_ssimulacra2

import imgpca
from benchmarks.compress import load, read_arguments, save
from imgpca.arrays import Array

BITS = (0.3, 0.6, 1.2)  # for each pixel
CROP_SIDE, PICTURED_BITS, PICTURED_PHOTOS = 160, 0.3, 3

Coded = tuple[int, Array]


def avif(photo: Array, setting: float) -> Coded:
    return len(data := save(photo, "AVIF", quality=round(100 * setting))), load(data)


def jpeg_xl(photo: Array, setting: float) -> Coded:
    data = imagecodecs.jpegxl_encode(photo, distance=24 * 0.02**setting, lossless=False)
    return len(data), imagecodecs.jpegxl_decode(data)


def around(peer: Callable[[Array, float], Coded], photo: Array, size: int) -> list[Coded]:
    """The peer's files just under and just over a size, by bisection."""
    low, high = 0.0, 1.0
    for _ in range(6):
        middle = (low + high) / 2
        low, high = (middle, high) if peer(photo, middle)[0] <= size else (low, middle)
    return [peer(photo, low), peer(photo, high)]


def ours(tune: str, photo: Array, size: int) -> list[Coded]:
    packed = imgpca.compress(photo, max_bytes=size, tune=tune)
    return [(packed.nbytes, packed.image)]


CODECS = {
    "JPEG XL": partial(around, jpeg_xl),
    "AVIF": partial(around, avif),
    "imgpca": partial(ours, "psnr"),
    "imgpca, perceptual": partial(ours, "perceptual"),
}


def measure(photo: Array, decoded: Array) -> list[float]:
    """SSIMULACRA2, the 3-norm of Butteraugli's distance, and PSNR."""
    with TemporaryDirectory() as folder:
        paths = [str(Path(folder, name)) for name in ("before.png", "after.png")]
        for pixels, path in zip((photo, decoded), paths, strict=True):
            Image.fromarray(pixels).save(path, compress_level=0)
        said = subprocess.run(["butteraugli_main", *paths], capture_output=True, check=True).stdout
        distance = float(said.split()[-1])
        return [compute_ssimulacra2(*paths), distance, imgpca.compare(photo, decoded).psnr]


def at_size(photo: Array, files: list[Coded], size: int) -> list[float]:
    logs, figures = np.log([one[0] for one in files]), [measure(photo, one[1]) for one in files]
    return [np.interp(np.log(size), logs, column) for column in zip(*figures, strict=True)]


def draw(rows: list[dict[str, Array]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure((2.6 * len(rows[0]), 2.7 * len(rows)), layout="constrained")
    panels = figure.subplots(len(rows), len(rows[0]), squeeze=False)
    for row, line in zip(rows, panels, strict=True):
        for (name, pixels), panel in zip(row.items(), line, strict=True):
            top, left = ((side - CROP_SIDE) // 2 for side in pixels.shape[:2])
            panel.imshow(pixels[top : top + CROP_SIDE, left : left + CROP_SIDE])
            panel.set_axis_off()
            panel.set_title(name if row is rows[0] else "")
    figure.savefig(path, dpi=100)


def main() -> None:
    photos, picture = read_arguments(__doc__)
    figures: dict[str, list[list[float]]] = {name: [] for name in CODECS}
    rows = []
    for photo in photos:
        rows.append({"original": photo})
        for bits in BITS:
            size = int(bits * photo[..., 0].size / 8)
            for name, encode in CODECS.items():
                figures[name].append(at_size(photo, files := encode(photo, size), size))
                if bits == PICTURED_BITS:  # a peer is shown by its larger file
                    rows[-1][name] = files[-1][1]
    each = " / ".join(map(str, BITS))
    print(f"| at {each} bits a pixel | SSIMULACRA2 | Butteraugli | PSNR |\n|---|--:|--:|--:|")
    for name, own in figures.items():
        means = np.reshape(own, (-1, len(BITS), 3)).mean(axis=0).T
        styles = zip(means, (".1f", ".2f", ".1f"), strict=True)
        cells = [" / ".join(format(one, style) for one in row) for row, style in styles]
        print(f"| {name} | {' | '.join(cells)} |")
    if picture:
        draw(rows[:PICTURED_PHOTOS], picture)


if __name__ == "__main__":
    main()
