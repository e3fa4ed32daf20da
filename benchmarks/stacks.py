"""Denoise volumes and videos beside BM4D and DIPY's MP-PCA, where those are installed.

    python -m benchmarks.stacks [FILE...] --sigma 20

A file is a clean gray stack from 0 to 255, or a cube with the axes ZYXC. Without files, simulated
ones are used. imgpca and MP-PCA find the noise themselves, and the others are told it.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np

import imgpca
from benchmarks.robustness import scenes
from imgpca.batch.baselines import nl_means
from tools.simulate_stacks import video, volume

Method = Callable[[np.ndarray], np.ndarray]


def simulated() -> dict[str, np.ndarray]:
    rng = np.random.default_rng([2, 0])
    tissues = np.concatenate([volume(rng, 12, 40) for _ in range(4)], axis=-1)
    return {
        "volume": 255 * volume(rng, 32, 96)[..., 0],
        "video": 255 * video(rng, scenes(), 24, 128)[..., 0],
        "cube": 255 * tissues @ rng.random((4, 32)) / 2,
    }


def each_by_nl_means(noisy: np.ndarray, sigma: float) -> np.ndarray:
    return np.array([nl_means(frame, sigma) for frame in noisy])


def methods(is_cube: bool, sigma: float) -> dict[str, Method]:
    """The first is the one that times are relative to."""
    ours = partial(imgpca.denoise, axes="ZYXC" if is_cube else "NYX")
    found: dict[str, Method] = {"NL-means, each frame": partial(each_by_nl_means, sigma=sigma)}
    if is_cube and find_spec("dipy"):
        from dipy.denoise.localpca import mppca

        found["DIPY MP-PCA"] = partial(mppca, patch_radius=2, suppress_warning=True)
    if not is_cube and find_spec("bm4d"):
        from bm4d import bm4d

        found["bm4d"] = partial(bm4d, sigma_psd=sigma)
    found["imgpca, each frame"] = partial(ours, across_frames=False)
    efforts = ("fast", "normal", "best")
    return found | {f"imgpca, `{effort}`": partial(ours, effort=effort) for effort in efforts}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("files", nargs="*", type=Path)
    parser.add_argument("--sigma", type=float, default=20)
    arguments = parser.parse_args()
    stacks = {path.stem: imgpca.read(path).pixels for path in arguments.files} or simulated()
    print("| stack | method | dB | time over NL-means |\n|---|---|--:|--:|")
    for name, clean in stacks.items():
        noisy = np.random.default_rng(0).normal(clean, arguments.sigma).astype(np.float32)
        times = []
        for label, method in methods(clean.ndim == 4, arguments.sigma).items():
            if label.startswith("imgpca"):
                method(noisy[:8, :32, :32])  # loads the kernels
            start = time.perf_counter()
            result = method(noisy)
            times.append(time.perf_counter() - start)
            error = np.mean((result.clip(0, max(255, clean.max())) - clean) ** 2)
            psnr, ratio = 10 * np.log10(255**2 / error), times[-1] / times[0]
            print(f"| {name} | {label} | {psnr:.2f} | {ratio:.2f} |", flush=True)


if __name__ == "__main__":
    main()
