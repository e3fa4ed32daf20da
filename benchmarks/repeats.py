"""The dB that `denoise` gains on real noise, in a stack of repeated shots of one scene.

    python -m benchmarks.repeats STACK

Each frame is denoised alone with no options, and measured against the mean of the other frames.
Whatever moved or flashed counts as error, as does the noise left in that mean, so the true gain is
larger. NL-means is told the sigma that the frames show.
"""

import sys

import numpy as np

import imgpca
from imgpca.batch.baselines import nl_means


def main() -> None:
    frames = imgpca.read(sys.argv[1]).pixels
    others = (frames.sum(axis=0, dtype=float) - frames) / (len(frames) - 1)
    sigma = np.diff(frames.astype(float), axis=0).std() / 2**0.5
    methods = {
        "NL-means": lambda frame: nl_means(frame.astype(float), sigma),
        "imgpca": imgpca.denoise,
    }
    for name, method in methods.items():
        gains = [
            10 * np.log10(np.mean((frame - mean) ** 2) / np.mean((method(frame) - mean) ** 2))
            for frame, mean in zip(frames, others, strict=True)
        ]
        print(f"{name}: mean {np.mean(gains):.1f} dB, least {min(gains):.1f} dB")


if __name__ == "__main__":
    main()
