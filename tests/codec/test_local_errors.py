"""A target holds in every band, frame and place."""

import numpy as np
import pytest
from helpers import unpack
from numpy.testing import assert_allclose, assert_array_equal
from scipy.ndimage import gaussian_filter

import imgpca
from imgpca.codec import local_errors
from imgpca.codec.format.container import CELLS, LOWS, PIXELS, Chunk, Part
from imgpca.codec.format.side_chunks import finished, with_exact_cells
from imgpca.codec.lossless.exact import encode_array
from imgpca.image.stack import Stack

SIDE = 64


def rms(values):
    return np.sqrt(np.mean(np.square(values, dtype=float)))


def field(rng, width, side=SIDE):
    values = gaussian_filter(rng.normal(size=(side, side)), width)
    return values / values.std()


def mixture(seed):
    """Frames and bands in unequal units, each value's true sigma, and where the codes are."""
    rng = np.random.default_rng(seed)
    frames, bands = rng.choice([1, 3]), rng.choice([1, 2, 6])
    values = np.zeros((frames, SIDE, SIDE, bands))
    sigmas = np.zeros(values.shape)
    codes = np.zeros(values.shape, bool)
    units = 10 ** rng.uniform(-4, 4, bands)
    gains = np.where(rng.random(frames) < 0.4, 0.01, 1)
    for frame, band in np.ndindex(frames, bands):
        plane = np.s_[frame, :, :, band]
        scale = units[band] * gains[frame]
        kind = rng.choice(["noisy", "wide", "quiet patch", "noiseless", "filled", "classes"])
        scene = 30 * field(rng, 5) + rng.choice([0, 1000])
        sigma = np.full(scene.shape, 0.0 if kind in ("noiseless", "classes") else 2.0)
        if kind == "wide":
            scene += 1e4 * np.exp(-np.sum((np.indices(scene.shape) - 20) ** 2, axis=0) / 30)
        if kind == "quiet patch":
            sigma[13:50, 19:56] /= 10
        values[plane] = scale * (scene + sigma * rng.normal(size=scene.shape))
        sigmas[plane] = scale * sigma
        if kind == "filled":
            codes[plane] = field(rng, 5) > 1
            values[plane][codes[plane]] = rng.choice([0, -9999])
        if kind == "classes":
            codes[plane] = True
            values[plane] = np.argmax([field(rng, 2) for _ in range(7)], axis=0)
    return values.astype("f4"), sigmas, codes


@pytest.mark.parametrize("seed", range(12))
def test_each_target_holds_in_every_part_of_a_mixture(seed):
    values, sigmas, codes = mixture(seed)

    def errors(**target):
        packed = imgpca.compress(values, axes="NYXC", effort="fast", **target)
        back = imgpca.decompress(packed.data)
        assert_array_equal(back[codes], values[codes])
        assert packed.bytes <= exact_size
        return back - values.astype(float)

    exact_size = np.inf
    assert not errors().any()
    exact_size = imgpca.compress(values, axes="NYXC", effort="fast").bytes

    bound = float(np.median(np.abs(values))) / 100
    assert np.abs(errors(max_error=bound)).max() <= bound

    under_noise = errors(noise_error=0.5)
    allowed = float(np.abs(values).max()) / 100
    at_40_decibels = errors(psnr=40)
    assert rms(at_40_decibels) <= allowed
    for frame, band in np.ndindex(len(values), values.shape[3]):
        plane = np.s_[frame, :, :, band]
        measured = ~codes[plane]
        if not measured.any():
            continue
        spread = values[plane][measured].std(dtype=float)
        assert rms(at_40_decibels[frame]) < 1.6 * allowed
        assert rms(at_40_decibels[plane][measured]) < 0.9 * spread
        for sigma in np.unique(sigmas[plane]):
            area = measured & (sigmas[plane] == sigma)
            assert rms(under_noise[plane][area]) <= (0.7 * sigma or 1e-3 * spread)


def test_a_dim_frame_that_the_estimate_misses_costs_the_others_nothing(rng):
    film = 10000 + 2000 * field(rng, 3) + rng.normal(0, 400, (12, SIDE, SIDE))
    film[5] /= 100
    film = film.astype("u2")
    packed = imgpca.compress(film, axes="TYX", noise_error=0.5, effort="fast")
    errors = packed.image - film.astype(float)
    assert rms(errors[5]) < 0.65 * 4
    assert packed.noise_error is None or packed.noise_error < 0.55


def test_one_busy_frame_does_not_take_the_error_of_many_plain_ones(rng, gray):
    film = np.full((10, SIDE, SIDE), 100.0) + field(rng, 9)
    film[4] = gray[60 : 60 + SIDE, 60 : 60 + SIDE]
    back = imgpca.compress(film, axes="TYX", psnr=40, peak=255).image
    assert rms(back[4] - film[4]) < 1.6 * 2.55


def test_the_reported_noise_error_counts_a_quiet_area_by_its_own_noise(rng):
    sigmas = np.full((160, 160), 20.0)
    sigmas[:40] = 2
    image = 300 * field(rng, 3, 160) + sigmas * rng.normal(size=sigmas.shape)
    packed = imgpca.compress(image, ratio=100)
    true = rms((packed.image - image) / sigmas)
    assert packed.noise_error is None or packed.noise_error == pytest.approx(true, rel=0.3)
    assert "larger than the noise" in str(packed.notes)


@pytest.mark.parametrize("photons", [0.3, 3.4])
def test_a_picture_keeps_the_mean_of_its_dim_ground(rng, photons):
    spots = field(rng, 2, 128) > 2.3
    counts = rng.poisson(photons + 200 * spots).astype("u1")
    back = imgpca.compress(counts).image
    assert back[~spots].mean() == pytest.approx(counts[~spots].mean(), rel=0.04)


@pytest.mark.parametrize("target", ["psnr", "noise", "dim means"])
def test_the_size_of_the_pieces_changes_no_excess(rng, monkeypatch, target):
    pixels = rng.poisson(np.linspace(0, 30, 75), (3, 70, 2, 75)).swapaxes(2, 3).astype("u1")
    before = Stack(pixels, codes=rng.random(pixels.shape) < 0.02)
    after = pixels - (pixels > 0) * (rng.random(pixels.shape) < 0.3)
    noise = imgpca.NoiseModel(3.0, (1.0,), (0.0,))
    test = {
        "psnr": lambda: local_errors.excess_over_error(before, after, 0.02),
        "noise": lambda: local_errors.excess_over_noise(before, after, noise, 0.2, True),
        "dim means": lambda: local_errors.excess_of_dim_means(before, after),
    }[target]
    in_one_piece = test()
    monkeypatch.setattr(local_errors, "PIECE_PIXELS", 24 * 24)
    monkeypatch.setattr(local_errors, "PIECE_WIDTH", 24)
    assert (in_one_piece > 1).any()
    assert_allclose(test(), in_one_piece, rtol=1e-6)


@pytest.mark.parametrize("share, tag", [(0.1, CELLS), (0.9, LOWS)])
@pytest.mark.parametrize("dtype", ["u1", "i8", "f4"])
def test_exact_cells_replace_their_values_and_no_others(rng, dtype, share, tag):
    pixels = rng.uniform(1, 250, (2, 43, 37, 3)).astype(dtype)
    earlier = np.zeros((2, 6, 5, 3), bool)
    earlier[1, -1, -1, 2] = True
    later = rng.random(earlier.shape) < share
    part = with_exact_cells(Part(Chunk(PIXELS, b"")), pixels, earlier)
    part = with_exact_cells(part, pixels, later)
    assert list(part.side_chunks) == [tag]
    marked = (earlier | later).repeat(8, 1).repeat(8, 2)[:, :43, :37]
    decoded = finished(np.zeros_like(pixels), None, part.side_chunks).pixels
    assert_array_equal(decoded, np.where(marked, pixels, 0))


def test_a_mended_file_decodes_to_the_pixels_that_were_measured(rng):
    sigmas = np.full((128, 128), 200.0)
    sigmas[:24, :24] = 2
    image = rng.normal(5000, sigmas).astype("f4")
    image[3:6, 10:12] = -9999
    image[9, 9] = np.nan
    packed = imgpca.compress(image, noise_error=0.5, nodata=-9999, effort="fast")
    assert CELLS in dict(unpack(packed.data))
    back = imgpca.decompress(packed.data)
    assert_array_equal(back, packed.image)
    assert_array_equal(back[:24, :24], image[:24, :24])


@pytest.mark.parametrize("count", [0, 2])
def test_a_list_of_no_cells_or_of_more_values_than_the_part_is_refused(count):
    marks = np.arange(2).reshape(1, 1, 2, 1) < count
    payload = encode_array(marks) + encode_array(np.ones((1, 16, 8, 1), "u1"))
    with pytest.raises(imgpca.FormatError, match="exact cells"):
        finished(np.zeros((1, 8, 9, 1), "u1"), None, {CELLS: payload})


@pytest.mark.parametrize("corner", [16, 19])
def test_a_quiet_patch_fails_whether_or_not_it_lies_on_the_cells(rng, corner):
    sigmas = np.full((1, 64, 64, 1), 20.0)
    patch = np.s_[:, corner : corner + 16, corner : corner + 16]
    sigmas[patch] = 1
    before = rng.normal(0, sigmas)
    after = before + rng.normal(0, 3, before.shape)
    noise = imgpca.NoiseModel.white(20)
    excess = local_errors.excess_over_noise(Stack(before), after, noise, 0.5, is_estimate=True)
    assert (excess[:, 2:5, 2:5] > 1).all()
