"""Time and peak memory of the commands against the size of an image, a folder and a stack.

    python benchmarks/scale.py --megapixels 0.25 2.4 --files 100 1000 --frames 100

Each figure is of one whole process, with its start-up. Times are also given as a ratio to a process
that only reads and writes the same files, with tifffile or Pillow. A flag with no sizes leaves its
table out. It needs Linux or macOS.
"""

import argparse
import math
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import tifffile
from PIL import Image

from imgpca.arrays import Array

SAMPLES = Path(__file__).parents[1] / "sample_images" / "clean"
SIGMA, FRAME_SIDE = 15, 256
IMGPCA = (sys.executable, "-m", "imgpca")

# A child starts with its parent's peak, so a small process in between has to do the measuring.
METER = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""
COPY_TIFF = """
import tifffile
tifffile.imwrite("copy.tif", tifffile.imread("in.tif"), compression="zlib", predictor=True)
"""
COPY_FOLDER = """
import pathlib, numpy, PIL.Image
pathlib.Path("copy").mkdir()
for path in pathlib.Path("in").iterdir():
    PIL.Image.fromarray(numpy.array(PIL.Image.open(path))).save(f"copy/{path.name}")
"""
ON_A_TIFF = {
    "denoise": "denoise in.tif -o out.tif --effort fast",
    "compress": "compress out.tif -o out.ipca --effort fast",
    "decompress": "decompress out.ipca -o back.tif",
}
ON_A_FOLDER = {
    "fit": "fit in --mode image -k 32",
    "analyze": "analyze in --mode image",
    "denoise": "denoise in --mode image",
}


class Cost(NamedTuple):
    seconds: float
    megabytes: float


def measure(command: Sequence[str], folder: Path) -> Cost:
    start = time.perf_counter()
    peak = subprocess.check_output([sys.executable, "-S", "-c", METER, *command], cwd=folder)
    unit = 1 if sys.platform == "darwin" else 1024
    return Cost(time.perf_counter() - start, int(peak) * unit / 2**20)


def noisy(clean: Array, rng: np.random.Generator) -> Array:
    noise = SIGMA * rng.standard_normal(clean.shape, np.float32)
    return (clean + noise).round().clip(0, 255).astype(np.uint8)


def make_photo(folder: Path, megapixels: float) -> None:
    rng, tile = np.random.default_rng(0), np.array(Image.open(SAMPLES / "astronaut.png"))
    height = round(math.sqrt(megapixels * 1e6 * 2 / 3))
    strip = tile[:, np.arange(height * 3 // 2) % tile.shape[1]]
    strips = [noisy(strip[: height - top], rng) for top in range(0, height, len(strip))]
    tifffile.imwrite(folder / "in.tif", np.concatenate(strips))


def make_stack(folder: Path, frames: float) -> None:
    rng, scene = np.random.default_rng(0), np.array(Image.open(SAMPLES / "camera.png"))
    views = (np.roll(scene, n, 1)[:FRAME_SIDE, :FRAME_SIDE] for n in range(int(frames)))
    stack = np.stack([noisy(view, rng) for view in views])
    tifffile.imwrite(folder / "in.tif", stack, photometric="minisblack")


def make_folder(folder: Path, files: float) -> None:
    rng, digits = np.random.default_rng(0), tifffile.imread(SAMPLES / "digits.tif")
    (folder / "in").mkdir()
    for number in range(int(files)):
        Image.fromarray(noisy(digits[number % len(digits)], rng)).save(folder / f"in/{number}.png")


class Table(NamedTuple):
    heading: str
    make: Callable[[Path, float], None]
    peer: str
    commands: dict[str, str]
    warm_up: float  # a size at which the kernels compile, outside the timings

    def row(self, size: float) -> list[str]:
        with tempfile.TemporaryDirectory() as name:
            self.make(folder := Path(name), size)
            peer = measure([sys.executable, "-c", self.peer], folder)
            costs = [measure([*IMGPCA, *line.split()], folder) for line in self.commands.values()]
        cells = [f"{size:,g}", f"{peer.seconds:.2f} s"]
        for seconds, megabytes in costs:
            cells += [f"{seconds:.1f} s ({seconds / peer.seconds:.1f})", f"{megabytes:,.0f}"]
        return cells

    def show(self, sizes: Sequence[float]) -> None:
        headings = [self.heading, "read and write"]
        headings += [text for name in self.commands for text in (f"`{name}` (ratio)", "peak MB")]
        self.row(self.warm_up)
        print(f"| {' | '.join(headings)} |\n|{'--:|' * len(headings)}")
        for size in sizes:
            print(f"| {' | '.join(self.row(size))} |", flush=True)
        print()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--megapixels", type=float, nargs="*", default=[0.25, 2.4, 24, 100])
    parser.add_argument("--files", type=int, nargs="*", default=[100, 5000, 20_000])
    parser.add_argument("--frames", type=int, nargs="*", default=[300, 600])
    asked = parser.parse_args()
    stack_heading = f"frames of {FRAME_SIDE}\N{MULTIPLICATION SIGN}{FRAME_SIDE}"
    for table, sizes in (
        (Table("RGB megapixels", make_photo, COPY_TIFF, ON_A_TIFF, 0.05), asked.megapixels),
        (Table("files of digits", make_folder, COPY_FOLDER, ON_A_FOLDER, 50), asked.files),
        (Table(stack_heading, make_stack, COPY_TIFF, ON_A_TIFF, 2), asked.frames),
    ):
        if sizes:
            table.show(sizes)


if __name__ == "__main__":
    main()
