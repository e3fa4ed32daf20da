"""The dB that denoising gains on simulated raw files, with each error in units of its noise.

python -m benchmarks.raw PHOTO_FOLDER
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

import imgpca
from imgpca.image.mosaic import to_mosaic
from tests.raw_builders import BLACK, RGGB, X_TRANS, exposed, light, write_raw

SIDE = 384
EXPOSURES = {"150 photons": (20, 30, 3000), "19 photons": (8, 20, 150)}  # gain, read noise, top


def gained(photo: Path, pattern: np.ndarray, gain: int, read: int, top: int) -> float:
    with Image.open(photo) as image:
        clean = light(np.array(image.convert("RGB"))[:SIDE, :SIDE], pattern, top)
    with tempfile.TemporaryDirectory() as folder:
        write_raw(path := Path(folder, "a.dng"), noisy := exposed(clean, gain, read), pattern)
        result = to_mosaic(imgpca.denoise(path).pixels, len(pattern))
    variances = gain * clean + read**2
    before, after = (np.mean((one - (clean + BLACK)) ** 2 / variances) for one in (noisy, result))
    return 10 * np.log10(before / after)


def main() -> None:
    photos = sorted(Path(sys.argv[1]).glob("*.png"))
    for exposure, settings in EXPOSURES.items():
        for name, pattern in {"Bayer": RGGB, "X-Trans": X_TRANS}.items():
            gains = [gained(photo, pattern, *settings) for photo in photos]
            print(f"{name}, {exposure}: mean {np.mean(gains):.1f}, least {min(gains):.1f}")


if __name__ == "__main__":
    main()
