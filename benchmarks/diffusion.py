"""Denoise a simulated diffusion scan beside DIPY's MP-PCA and Patch2Self, if DIPY is installed.

    python -m benchmarks.diffusion [--shape 96 96 60] [--volumes 65] [--b 1 --b 2.5]

All methods find the noise themselves. The errors are RMS over the head, against the clean scan and
the tensors that are fitted to it.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec

import numpy as np

import imgpca
from tools.simulate_stacks import as_recorded, diffusion_scan, random_directions

SIGMA = 25  # a twentieth of the tissue at b=0


def fa_and_md(signals: np.ndarray, b_values: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """Of tensors that are fitted to the logs of (voxel, volume) signals by least squares."""
    products = (directions[:, :, None] * directions[:, None]).reshape(-1, 9)
    design = np.column_stack([np.ones(len(b_values)), -b_values[:, None] * products])
    terms = np.log(signals.clip(1)) @ np.linalg.pinv(design).T
    eigenvalues = np.linalg.eigvalsh(terms[:, 1:].reshape(-1, 3, 3))
    fa = 1.5**0.5 * eigenvalues.std(axis=1) / np.sqrt(np.mean(eigenvalues**2, axis=1))
    return np.array([fa, eigenvalues.mean(axis=1)])


def methods(b_values: np.ndarray) -> dict[str, Callable[[np.ndarray], np.ndarray]]:
    """Each takes the complex scan. The first is the one that times are relative to."""
    found: dict[str, Callable[[np.ndarray], np.ndarray]] = {}
    if find_spec("dipy"):
        from dipy.denoise.localpca import mppca
        from dipy.denoise.patch2self import patch2self

        found["DIPY MP-PCA"] = lambda scan: mppca(abs(scan), suppress_warning=True)
        found["DIPY Patch2Self"] = lambda scan: patch2self(abs(scan), 1000 * b_values)
    ours = partial(imgpca.denoise, axes="XYZC")
    return found | {
        "imgpca": lambda scan: ours(abs(scan)),
        "imgpca, `rician`": lambda scan: ours(abs(scan), noise_kind="rician"),
        "imgpca, complex": lambda scan: abs(ours(scan)),
        "none": abs,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--shape", type=int, nargs=3, default=(64, 64, 16))
    parser.add_argument("--volumes", type=int, default=33)
    parser.add_argument("--b", type=float, action="append", help="in ms/µm²; once for each scan")
    arguments = parser.parse_args()

    print("| b | method | signal, in sigmas | FA | MD, µm²/ms | time |\n|--:|---|--:|--:|--:|--:|")
    for b in arguments.b or (1, 2.5):
        rng = np.random.default_rng([2, 0])
        b_values = np.r_[0, np.full(arguments.volumes - 1, b)]
        directions = random_directions(rng, arguments.volumes)
        clean = diffusion_scan(rng, tuple(arguments.shape), b_values, directions)
        recorded = as_recorded(rng, clean, SIGMA)
        head = clean[..., 0] > 0
        truth = fa_and_md(clean[head], b_values, directions)
        imgpca.denoise(abs(recorded[:, :, :4]), axes="XYZC")  # loads the kernels
        times = []
        for name, method in methods(b_values).items():
            start = time.perf_counter()
            signals = method(recorded)[head]
            times.append(time.perf_counter() - start)
            error = np.sqrt(np.mean((signals - clean[head]) ** 2)) / SIGMA
            maps = fa_and_md(signals, b_values, directions)
            fa, md = np.sqrt(np.mean((maps - truth) ** 2, axis=1))
            figures = f"{error:.2f} | {fa:.3f} | {md:.3f} | {times[-1] / times[0]:.2f}"
            print(f"| {1000 * b:.0f} | {name} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
