"""Print what short parts cost a set in bytes and save in time, and what tells a set from a film.

    python -m tools.tune_parts

At `SET_PART_VALUES` one image takes a few times its time alone; half that size doubles the cost.
`MIN_SET_CHANGE` lies under the change of every set, and over that of the films that lose most.
"""

import time
from collections.abc import Callable
from pathlib import Path
from unittest.mock import patch

import numpy as np

import imgpca
from imgpca import limits
from imgpca.codec import layout
from imgpca.io.load import load_one
from imgpca.options import InputOptions

SAMPLES = Path(__file__).parents[1] / "sample_images" / "clean"
PART_VALUES = (2**22, 2**17, 2**16, 2**15)


def crops(side: int, count: int) -> np.ndarray:
    rng = np.random.default_rng(0)
    photos = [imgpca.read(SAMPLES / name).pixels for name in ("astronaut.png", "cat.png")]
    chosen = []
    for _ in range(count):
        photo = photos[rng.integers(2)]
        y, x = rng.integers(np.subtract(photo.shape[:2], side))
        chosen.append(np.rot90(photo[y : y + side, x : x + side], rng.integers(4)))
    return np.stack(chosen)


def film(drift: int) -> np.ndarray:
    photo = imgpca.read(SAMPLES / "astronaut.png").pixels
    return np.stack([photo[40:168, drift * n : drift * n + 128] for n in range(16)])


def axes_of(images: np.ndarray) -> str:
    return "NYXC"[: images.ndim]


def change(images: np.ndarray) -> float:
    return layout.change_between_frames(load_one(images, InputOptions(axes=axes_of(images))))


def as_set(images: np.ndarray, part_values: int, **target: float) -> bytes:
    with (
        patch.object(limits, "SET_PART_VALUES", part_values),
        patch.object(layout, "MIN_SET_CHANGE", -1),
    ):
        return imgpca.compress(images, axes=axes_of(images), **target).data


def seconds(read: Callable[[int], object], count: int) -> float:
    read(0)
    numbers = np.linspace(0, count - 1, 8).astype(int)
    start = time.process_time()
    for number in numbers:
        read(number)
    return (time.process_time() - start) / len(numbers)


def print_costs(name: str, images: np.ndarray, **target: float) -> None:
    alone = [imgpca.compress(image, **target).data for image in images[:32]]
    seconds_alone = seconds(lambda number: imgpca.decompress(alone[number], workers=1), len(alone))
    files = [as_set(images, values, **target) for values in PART_VALUES]
    line = f"{name}, {target}, change {change(images):.2f}:"
    for values, data in zip(PART_VALUES[1:], files[1:], strict=True):
        with patch.object(limits, "CACHE_BYTES", 0):
            slower = seconds(imgpca.Archive(data).__getitem__, len(images)) / seconds_alone
        line += f"  {values}: {len(data) / len(files[0]) - 1:+.1%} bytes, {slower:.1f} times"
    print(line, flush=True)


def main() -> None:
    sets = {
        "digits": imgpca.read(SAMPLES / "digits.tif").pixels[:400],
        "32x32 colour": crops(32, 128),
        "128x128 colour": crops(128, 16),
    }
    for name, images in sets.items():
        print_costs(name, images, psnr=38)
        print_costs(name, images, max_error=0)
    for drift in (1, 2, 4, 8):
        frames = film(drift)
        together, apart = (len(as_set(frames, values, psnr=38)) for values in (2**22, 1))
        cost = apart / together - 1
        print(f"film drifting by {drift}, change {change(frames):.2f}: {cost:+.1%} bytes as a set")


if __name__ == "__main__":
    main()
