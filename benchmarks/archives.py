"""Sizes under the noise, and lossless speed, on clean gray images as a 16-bit camera records them.

    python -m benchmarks.archives IMAGE...

The brightest pixel gets 400 photons. The peer is JPEG-LS, after a square root where there is loss.
"""

import sys
import time
from collections.abc import Callable
from functools import partial

import numpy as np
from imagecodecs import jpegls_decode, jpegls_encode

import imgpca
from imgpca.arrays import Array

GAIN, OFFSET, READ, PHOTONS = 2.2, 100, 3.5, 400
CAMERA = imgpca.NoiseModel(1.0, (GAIN,), (READ**2 - GAIN * OFFSET,))
ROUNDS = 7


def recorded(path: str, rng: np.random.Generator) -> Array:
    clean = imgpca.read(path).pixels
    photons = rng.poisson(2 + clean * (PHOTONS / clean.max()))
    return np.rint(photons * GAIN + rng.normal(OFFSET, READ, clean.shape)).astype(np.uint16)


def rooted_size(frame: Array, share: float) -> int:
    variance = np.maximum(GAIN * (frame - float(OFFSET)) + READ**2 + 3 / 8 * GAIN**2, 0)
    levels = np.rint(2 / GAIN * np.sqrt(variance) / (share * 12**0.5))
    return len(jpegls_encode(levels.astype(np.uint8)))


def time_ratio(ours: Callable[[], object], peer: Callable[[], object]) -> float:
    def seconds(function: Callable[[], object]) -> float:
        start = time.perf_counter()
        function()
        return time.perf_counter() - start

    return float(np.median([seconds(ours) / seconds(peer) for _ in range(ROUNDS)]))


def main() -> None:
    rng = np.random.default_rng(0)
    frames = [recorded(path, rng) for path in sys.argv[1:]]
    raw = sum(frame.nbytes for frame in frames)
    print(
        "| `noise_error` | ratio | root and JPEG-LS | largest shift of a mean |\n|--:|--:|--:|--:|"
    )
    for share in (0.25, 0.5, 0.75, 1):
        packed = [imgpca.compress(frame, noise_error=share, noise=CAMERA) for frame in frames]
        shift = max(abs(one.mean_shift) / (one.image.mean() - OFFSET) for one in packed)
        sizes = sum(one.nbytes for one in packed), sum(rooted_size(one, share) for one in frames)
        print(f"| {share} | {raw / sizes[0]:.1f} | {raw / sizes[1]:.1f} | {shift:.3%} |")

    stack, theirs = np.stack(frames), list(map(jpegls_encode, frames))
    print("\n| effort | bytes | encode time | decode time |\n|---|--:|--:|--:|")
    for effort in ("fast", "normal"):
        encode = partial(imgpca.compress, stack, axes="NYX", max_error=0, effort=effort, workers=1)
        decode = partial(imgpca.decompress, data := encode().data, workers=1)
        times = (
            time_ratio(encode, lambda: list(map(jpegls_encode, frames))),
            time_ratio(decode, lambda: list(map(jpegls_decode, theirs))),
        )
        size = len(data) / sum(map(len, theirs))
        print(f"| `{effort}` | {size:.2f} | {times[0]:.1f} | {times[1]:.1f} |")


if __name__ == "__main__":
    main()
