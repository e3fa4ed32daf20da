"""Lossy coding keeps alpha, gaps, ranges and flat areas, and spends little on hidden colours."""

import numpy as np
import pytest
from helpers import psnr
from numpy.testing import assert_array_equal
from scipy.ndimage import gaussian_filter

import imgpca


def test_alpha_and_gaps_are_exact(photo, rng):
    image = np.dstack([photo, rng.random(photo.shape[:2])]).astype(np.float32)
    image[:9, :30, :3], image[50, 50, 1], image[70:80, 70, 2] = np.nan, np.inf, -9999
    back = imgpca.decompress(imgpca.compress(image, k=20, nodata=-9999, alpha=True).data)
    special = ~np.isfinite(image) | (image == -9999)
    special[..., 3] = True
    assert_array_equal(back[special], image[special])
    assert psnr(image[~special], back[~special]) > 28


@pytest.mark.parametrize(
    "target", [{}, {"ratio": 30}, {"max_error": 2}, {"psnr": 30, "mode": "patch"}]
)
def test_each_band_stays_within_its_range(rng, target):
    field = gaussian_filter(rng.normal(size=(64, 64)), 3) * 100
    bands = np.dstack([np.maximum(field - 3, 0), np.minimum(field.T, 4)]).astype("f4")
    back = imgpca.decompress(imgpca.compress(bands, alpha=False, **target).data)
    assert (back.min(axis=(0, 1)) >= bands.min(axis=(0, 1))).all()
    assert (back.max(axis=(0, 1)) <= bands.max(axis=(0, 1))).all()


@pytest.mark.parametrize("target", [{}, {"max_bytes": 1200}, {"tune": "perceptual"}])
@pytest.mark.parametrize("ground", [255, (30, 120, 200)])
def test_a_flat_ground_stays_as_it_is(photo, ground, target):
    page = np.full((150, 171, 3), ground, "u1")
    page[48:104, 40:120] = photo[:56, :80]
    back = imgpca.decompress(imgpca.compress(page, **target).data)
    back[48:104, 40:120] = page[48:104, 40:120]
    assert_array_equal(back, page)


def test_hidden_colours_cost_little_by_default(photo, rng):
    alpha = np.zeros((*photo.shape[:2], 1), "u1")
    alpha[30:90, 40:100] = 255
    dirty = np.dstack([np.where(alpha, photo, rng.integers(0, 256, photo.shape, "u1")), alpha])
    packed = imgpca.compress(dirty)
    assert packed.nbytes < imgpca.compress(dirty[..., :3]).nbytes / 10
    assert "fully transparent" in packed.notes[0]
    bands = imgpca.compress(dirty * np.uint16(200))  # the fourth may be no alpha
    assert_array_equal(bands.image, dirty * np.uint16(200))


def test_a_size_target_is_spent_on_visible_colours(rng, photo):
    plain = np.dstack([photo, np.full(photo.shape[:2], 255, np.uint8)])
    plain[:60] = 0
    littered = plain.copy()
    littered[:60, :, :3] = rng.integers(0, 256, photo[:60].shape)
    packed = [imgpca.compress(one, max_bytes=2500) for one in (plain, littered)]
    first, second = (psnr(photo[60:], imgpca.decompress(p.data)[60:, :, :3]) for p in packed)
    assert second > first - 1
    assert ["fully transparent" in str(one.notes) for one in packed] == [False, True]
