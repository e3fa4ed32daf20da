import dask
import dask.array
import numpy as np
import pytest
from helpers import as_uint8, psnr, with_noise
from numpy.testing import assert_allclose, assert_array_equal

import imgpca


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr("imgpca.api.lazy.MIN_SIDE", 128)
    monkeypatch.setattr("imgpca.api.lazy.MIN_PIECE_VALUES", 1)


@pytest.fixture(scope="module")
def clean(photo):
    return np.pad(photo, ((0, 200), (0, 150), (0, 0)), "symmetric")


def refuse(*arguments, **keywords):
    pytest.fail("something was computed")


@pytest.mark.parametrize("options", [{}, {"sigma": 15}])
def test_chunks_show_no_seams(clean, options):
    noisy = as_uint8(with_noise(clean, 15))
    chunked = dask.array.from_array(noisy, (100, 130, 1))
    with dask.config.set(scheduler=refuse):
        lazy = imgpca.denoise(chunked, effort="fast", **options)
    assert (lazy.chunks, lazy.dtype) == (chunked.chunks, noisy.dtype)
    whole, pieced = imgpca.denoise(noisy, effort="fast", **options), lazy.compute()
    assert psnr(whole, pieced) > 50
    seam = np.s_[126:130]
    assert psnr(clean[seam], pieced[seam]) > psnr(clean[seam], whole[seam]) - 0.1


def test_a_large_array_has_one_noise_model_from_a_sample(gray, monkeypatch):
    monkeypatch.setattr("imgpca.api.lazy.SAMPLE_VALUES", 9 * 100**2)
    frames = np.stack([gray] * 4)
    noisy = with_noise(frames, 10)
    noisy[3] = gray  # alone, it would be found clean and left as it is
    result = imgpca.denoise(dask.array.from_array(noisy, (1, 99, 99)), axes="NYX").compute()
    assert psnr(frames[:3], result[:3]) > psnr(frames[:3], noisy[:3]) + 3
    assert psnr(imgpca.denoise(noisy[3], sigma=10), result[3]) > psnr(gray, result[3]) + 5


def test_cubes_alpha_and_gaps(clean, rng):
    cube = (clean[:200, :140] @ rng.random((3, 8))).transpose(2, 0, 1)
    noisy = with_noise(cube, 10)
    noisy[:, 120:135, :9] = np.nan
    result = imgpca.denoise(dask.array.from_array(noisy, 64), axes="CYX", effort="fast").compute()
    assert_array_equal(np.isnan(result), np.isnan(noisy))
    whole = imgpca.denoise(noisy, axes="CYX", effort="fast")
    assert psnr(cube[..., 9:], result[..., 9:]) > psnr(cube[..., 9:], whole[..., 9:]) - 0.2

    veiled = as_uint8(with_noise(np.dstack([clean, clean[..., 0]])[:70, :200], 9))
    assert_array_equal(imgpca.denoise(dask.array.from_array(veiled, 50))[..., 3], veiled[..., 3])


def test_one_pca_needs_a_model(clean):
    image = clean[..., 0].astype(float)
    chunked = dask.array.from_array(image, 100)
    with pytest.raises(imgpca.OptionError, match="needs a model"):
        imgpca.denoise(chunked, k=5)
    for mode in ("patch", "rows"):
        model = imgpca.fit(image, mode=mode, k=5)
        expected = imgpca.denoise(image, model=model, k=5)
        assert_allclose(imgpca.denoise(chunked, model=model, k=5), expected, atol=1e-8)


def test_wrong_arrays_are_refused_at_once():
    with pytest.raises(imgpca.InputError, match="ambiguous"):
        imgpca.denoise(dask.array.zeros((9, 9, 9)))
    with pytest.raises(imgpca.InputError, match="not supported"):
        imgpca.denoise(dask.array.zeros((9, 9), dtype=complex))
