"""Which values count as codes, and that every target keeps them."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.ndimage import gaussian_filter

import imgpca
from imgpca.image.stack import Stack
from imgpca.noise.codes import find_codes

SHAPE = (96, 96)


def field(rng, width):
    values = gaussian_filter(rng.normal(size=SHAPE), width)
    return values / values.std()


def classes(rng, count, roughness):
    scores = [field(rng, 3) + roughness * rng.normal(size=SHAPE) for _ in range(count)]
    return np.argmax(scores, axis=0)


def codes_in(plane):
    codes = find_codes(Stack(plane[None, :, :, None]))
    return np.zeros(plane.shape, bool) if codes is None else codes[0, :, :, 0]


@pytest.mark.parametrize(
    "offset, dtype, fills",
    [
        (2000, "u2", [0]),
        (2000, "u2", [65534, 65535]),
        (2000, "i2", [-9999]),
        (0, "f4", [0]),
        (0, "f8", [-3e38, 9.97e36]),
    ],
)
@pytest.mark.parametrize("are_scattered", [False, True])
def test_fills_are_found_and_nothing_else(rng, offset, dtype, fills, are_scattered):
    plane = (offset + 300 * field(rng, 5) + rng.normal(0, 20, SHAPE)).astype(dtype)
    gaps = rng.random(SHAPE) < 0.03 if are_scattered else field(rng, 6) > 0.8
    plane[gaps] = rng.choice(fills, gaps.sum())
    assert_array_equal(codes_in(plane), gaps)


def test_a_fill_that_is_rare_and_not_far_off_is_found(rng):
    plane = (2000 + 400 * field(rng, 5)).astype("u2")
    plane[[3, 50], [8, 70]] = 0
    assert_array_equal(codes_in(plane), plane == 0)


@pytest.mark.parametrize("fill", [0, 255])
def test_a_picture_with_a_psnr_keeps_its_fill(rng, fill):
    picture = (120 + 25 * field(rng, 4) + rng.normal(0, 6, SHAPE)).clip(1, 254).astype("u1")
    picture[field(rng, 6) > 0.8] = fill
    assert_array_equal(imgpca.compress(picture, psnr=35).image == fill, picture == fill)


def test_one_fill_that_lies_far_off_is_found(rng):
    plane = 20 + field(rng, 5)
    plane[7, 9] = -9999
    assert np.argwhere(codes_in(plane)).tolist() == [[7, 9]]


@pytest.mark.parametrize(
    "count, roughness, names",
    [
        (2, 0, [0, 1]),
        (12, 1, range(12)),
        (100, 0, range(100)),
        (40, 3, np.cumsum(np.resize([2, 64, 1, 256, 8], 40))),
    ],
)
def test_a_plane_of_classes_or_flags_is_all_codes(rng, count, roughness, names):
    assert codes_in(np.array(names, "u2")[classes(rng, count, roughness)]).all()


MEASUREMENTS = {
    "rare photons": lambda rng: rng.poisson(0.05, SHAPE),
    "photons with spots": lambda rng: rng.poisson(0.3 + 90 * (field(rng, 2) > 2)),
    "clipped at zero": lambda rng: (2 * field(rng, 4) + rng.normal(0, 6, SHAPE)).round().clip(0),
    "12 bits in 16": lambda rng: 16 * (900 + 50 * field(rng, 2)).round(),
    "stretched": lambda rng: (1.4 * (100 + 25 * field(rng, 2)).round()).round(),
    "enlarged": lambda rng: (900 + 90 * field(rng, 2)).round()[:32, :32].repeat(3, 0).repeat(3, 1),
    "smooth heights": lambda rng: (300 + 20 * field(rng, 12)).round(),
}


@pytest.mark.parametrize("name", MEASUREMENTS)
def test_measurements_are_no_codes(rng, name):
    assert codes_in(MEASUREMENTS[name](rng)).mean() < 0.01


@pytest.mark.parametrize(
    "target", [{"noise_error": 0.5}, {"psnr": 35}, {"max_error": 50}, {"ratio": 8}]
)
def test_every_target_keeps_a_class_band_and_a_fill(rng, target):
    bands = [4000 + 800 * field(rng, 3) + rng.normal(0, 30, SHAPE) for _ in range(5)]
    cube = np.dstack([*bands, classes(rng, 9, 0)]).astype("u2")
    gaps = field(rng, 6) > 1
    cube[gaps, :5] = 0
    packed = imgpca.compress(cube, axes="YXC", effort="fast", **target)
    back = imgpca.decompress(packed.data)
    assert_array_equal(back[..., 5], cube[..., 5])
    assert_array_equal(back[..., :5] == 0, cube[..., :5] == 0)
    assert packed.rmse > 5


def test_a_size_that_codes_cannot_reach_says_why(rng):
    with pytest.raises(imgpca.OptionError, match=r"codes .* stay exact; the smallest"):
        imgpca.compress(classes(rng, 12, 1).astype("u2"), ratio=50)


NOISY_PICTURES = {
    "bright and dark counts": lambda rng: rng.poisson(np.where(field(rng, 8) > 0, 0.1, 12)),
    "a faint ramp": lambda rng: (np.linspace(50, 70, SHAPE[1]) + rng.normal(0, 1, SHAPE)).round(),
    "floats clipped at zero": lambda rng: rng.normal(50, 25, SHAPE).clip(0),
}


@pytest.mark.parametrize("name", NOISY_PICTURES)
def test_noise_in_a_picture_is_no_code(rng, name):
    plane = NOISY_PICTURES[name](rng)
    assert find_codes(Stack(plane[None, :, :, None]), is_picture=True) is None
