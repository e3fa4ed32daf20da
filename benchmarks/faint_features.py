"""What `validate` finds for some simulated data with white noise, which is not told.

python -m benchmarks.faint_features
"""

import numpy as np
from scipy.ndimage import gaussian_filter
from skimage import data

import imgpca

SIGMA = 10


def inputs():
    """Each with its name, its axes and the feature that is shown."""
    photo = data.camera()[64:448, 64:448].astype(float)
    yield "a flat sky", np.zeros(photo.shape), "YX", "spot"
    yield "smooth shading", 2 * gaussian_filter(photo, 8), "YX", "spot"
    yield "a photo", photo, "YX", "spot"
    movie = np.tile(photo[128:256, 128:256], (64, 1, 1))
    yield "a still scene of 64 frames", movie, "TYX", "spot"
    yield "the same", movie, "TYX", "transient"


def main() -> None:
    print("| ground | feature | SNR 3 | 5 | 10 | 20 | noise left | in an aperture |")
    print("|---|---|--:|--:|--:|--:|--:|--:|")
    for name, clean, axes, feature in inputs():
        result = imgpca.validate(np.random.default_rng(0).normal(clean, SIGMA), axes=axes)
        kept = [row.kept for row in result.rows if row.feature == feature]
        shares = (
            f"{share:.0%}" for share in (*kept, result.noise_left, result.aperture_noise_left)
        )
        print("|", " | ".join([name, feature, *shares]), "|")


if __name__ == "__main__":
    main()
