"""Frames that repeat a scene show their noise in their differences."""

import numpy as np
import pytest
from helpers import with_noise
from numpy.testing import assert_array_equal
from PIL import Image
from scipy.ndimage import gaussian_filter, shift
from skimage import data

import imgpca
from imgpca.noise.repeats import find_partners


def grain(rng, frames, shape, sigma):
    noise = gaussian_filter(rng.standard_normal((frames, *shape)), (0, 0.8, 0.8))
    return sigma * noise / noise.std()


def partners(frames):
    return find_partners(np.array(frames)[..., None]).tolist()


@pytest.fixture(scope="module")
def gravel():
    """So busy that one shot does not show its noise."""
    return data.gravel()[::2, ::2][:160, :160].astype(float)


def test_a_frame_is_paired_with_a_neighbour_that_repeats_it(rng, gravel):
    shots = gravel + grain(rng, 5, gravel.shape, 6)
    shots[2] = shots[2].T
    assert partners(shots) == [1, 0, 2, 4, 3]


@pytest.mark.parametrize("change", ["copies", "drift", "unrelated", "unequal noise", "averaged"])
def test_other_frames_are_not_paired(rng, gravel, change):
    noise = grain(rng, 4, gravel.shape, 6)
    frames = {
        "copies": [gravel + noise[0]] * 4,
        "drift": [shift(gravel, (0, 0.5 * step), mode="nearest") for step in range(4)] + noise,
        "unrelated": [np.rot90(gravel, turns) for turns in range(4)] + noise,
        "unequal noise": gravel + rng.normal(0, [[[2]], [[25]]] * 2, noise.shape),
        "averaged": gravel + noise.cumsum(axis=0) / 3 + 2 * noise[0, ::-1],
    }[change]
    assert partners(frames) == [0, 1, 2, 3]


def test_two_shots_give_the_level_and_the_spectrum(rng, gravel):
    shots = gravel + grain(rng, 2, gravel.shape, 8)
    model = imgpca.estimate_noise(shots, axes="TYX")
    assert model.kind == "correlated"
    assert model.sigma == pytest.approx(8, rel=0.07)
    assert model.spectrum[0][2] > 5 * model.spectrum[0][-2]


def test_they_give_the_growth_under_fine_detail(rng, gravel):
    shots = 3.0 * rng.poisson(4 * gravel * np.linspace(0.1, 2, 160), (3, 160, 160))
    model = imgpca.estimate_noise(shots, axes="TYX")
    assert model.kind == "poisson-gaussian"
    assert model.gains[0] == pytest.approx(3, rel=0.15)


def test_what_really_changes_is_no_noise(rng, gray):
    lights = gaussian_filter(1.0 * (rng.random((4, *gray.shape)) < 5e-4), (0, 3, 3))
    shots = with_noise(gray + 60 * lights / lights.max(), 5)
    assert imgpca.estimate_noise(shots, axes="TYX").sigma == pytest.approx(5, rel=0.08)


def test_a_stack_too_large_for_the_sample_is_measured_so_too(rng, gravel, monkeypatch):
    monkeypatch.setattr("imgpca.limits.CHUNK_VALUES", 2**17)
    shots = gravel + grain(rng, 8, gravel.shape, 8)
    assert imgpca.estimate_noise(shots, axes="TYX").sigma == pytest.approx(8, rel=0.1)


def test_the_command_measures_draws_and_saves(cli, rng, gravel, tmp_path):
    (tmp_path / "shots").mkdir()
    shots = (gravel + grain(rng, 3, gravel.shape, 8)).astype(np.float32)
    for number, shot in enumerate(shots):
        imgpca.write(f"shots/{number}.tif", shot)
    (record,) = cli("noise", "shots", "-o", "camera.json", "--json").records
    assert (record["frames"], record["repeats"], record["noise"]) == (3, True, "correlated")
    model = imgpca.NoiseModel.load("camera.json")
    assert model == imgpca.estimate_noise(shots, axes="NYX")
    assert record["sigma"] == model.sigma
    with Image.open(record["figure"]) as figure:
        assert figure.width > figure.height

    assert cli("denoise", "shots/0.tif", "--noise", "camera.json", "--effort", "fast").code == 0
    result = imgpca.read("denoised/0.tif").pixels
    assert_array_equal(result, imgpca.denoise(shots[0], noise=model, effort="fast"))
    assert np.std(result - shots[0]) < model.sigma
