"""The transformer that denoises."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import imgpca
from imgpca import PCADenoiser


def test_new_rows_come_as_close_as_by_the_true_subspace(rng):
    basis = np.linalg.qr(rng.standard_normal((60, 3))).Q.T
    clean = rng.normal(0, 10, (2500, 3)) @ basis
    noisy = rng.normal(clean, 1)
    denoiser = PCADenoiser().fit(noisy[:2000])
    error = (denoiser.transform(noisy[2000:]) - clean[2000:]).std()
    assert denoiser.sigma_ == pytest.approx(1, rel=0.02)
    assert error < 1.03 * (noisy @ basis.T @ basis - clean)[2000:].std()


def test_rows_without_noise_stay_as_they_are(rng):
    new = rng.standard_normal((4, 30))
    assert_array_equal(
        PCADenoiser(strength=0).fit(rng.standard_normal((9, 30))).transform(new), new
    )


def test_each_image_is_denoised_alone_with_the_fitted_noise(gray, rng):
    clean = np.stack([gray[:96, :96], gray[100:196, :96], gray[:96, 100:196]])
    noisy = rng.normal(clean, 20).astype(np.float32)
    denoiser = pickle.loads(pickle.dumps(PCADenoiser(effort="fast").fit(noisy[:2])))
    result = denoiser.transform(noisy)
    assert denoiser.sigma_ == pytest.approx(20, rel=0.1)
    assert result.dtype == np.float32 and (result - clean)[2].std() < 10
    assert_array_equal(denoiser.transform([noisy[2]]), result[2:])

    rows = PCADenoiser((96, 96), sigma=20, effort="fast").fit_transform(noisy[:1].reshape(1, -1))
    assert_allclose(rows[0], imgpca.denoise(noisy[0], sigma=20, effort="fast").ravel())
    with pytest.raises(imgpca.InputError, match="fitted"):
        denoiser.transform(noisy.reshape(3, 48, 192))


@pytest.mark.parametrize(
    "settings", [{"mode": "adaptive"}, {"mode": "rows"}, {"image_shape": (3, 3)}, {"sigma": -1}]
)
def test_wrong_settings_are_refused_by_fit(settings):
    denoiser = PCADenoiser(**settings)
    with pytest.raises(imgpca.OptionError, match=r"image_shape|mode|sigma"):
        denoiser.fit(np.eye(8))
