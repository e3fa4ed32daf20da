"""Choose the two thresholds of denoising/giving_back/details.py.

    python -m tools.tune_giving_back PHOTOS

Of the pairs that cost noisy photos less than `MAX_COST`, the best keeps most of faint spots on a
curved ground.
"""

import sys
from itertools import product
from pathlib import Path
from unittest.mock import patch

import numpy as np
from scipy.ndimage import gaussian_filter

import imgpca
from tools.tune_picture_step import middle_of

CONTRASTS = 4.0, 6.0, 9.0, 14.0
SIGMAS = 3.0, 4.0, 5.0
NOISE = 25
MAX_COST = 0.03  # in dB
FAINT_SNR = 5


def thresholds(contrast, sigmas):
    module = "imgpca.denoising.giving_back.details"
    return patch.multiple(module, MIN_CONTRAST=contrast, MIN_SIGMAS=sigmas)


def mean_psnr(photos):
    reports = (
        imgpca.denoise_with_report(photo, add_noise=NOISE, sigma=NOISE, peak=255)
        for photo in photos
    )
    return np.mean([report.psnr for report in reports])


def mean_kept(skies):
    rows = (row for sky in skies for row in imgpca.validate(sky, sigma=NOISE).rows)
    return np.mean([row.kept for row in rows if row.snr == FAINT_SNR])


def main(folder):
    photos = [middle_of(path).mean(axis=-1) for path in sorted(Path(folder).glob("*.png"))[::3]]
    rng = np.random.default_rng(0)
    skies = [rng.normal(8 * gaussian_filter(photo, 6), NOISE) for photo in photos[::4]]
    with thresholds(np.inf, 0):
        untouched = mean_psnr(photos)
        print(f"without the step, spots keep {mean_kept(skies):.3f}")
    print("contrast  sigmas  cost in dB  kept")
    choices = []
    for contrast, sigmas in product(CONTRASTS, SIGMAS):
        with thresholds(contrast, sigmas):
            cost = untouched - mean_psnr(photos)
            kept = mean_kept(skies)
        print(f"{contrast:8}  {sigmas:6}  {cost:10.3f}  {kept:.3f}", flush=True)
        if cost < MAX_COST:
            choices.append((kept, contrast, sigmas))
    print("best:", max(choices)[1:])


if __name__ == "__main__":
    main(*sys.argv[1:])
