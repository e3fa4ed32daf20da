"""A few components of a large matrix: as exact as by the other solvers, or left to those."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.decomposition import PCA as ReferencePCA

import imgpca
from imgpca import PCA
from imgpca.pca import estimator
from imgpca.pca.decomposition import decompose_leading


def with_spectrum(rng, deviations, rows=600):
    """Centred samples with just these singular values."""
    left = rng.standard_normal((rows, len(deviations)))
    right = rng.standard_normal((len(deviations), len(deviations)))
    return np.linalg.qr(left - left.mean(axis=0)).Q * deviations @ np.linalg.qr(right).Q


@pytest.mark.parametrize("dtype, error", [("f4", 1e-4), ("f8", 1e-9)])
@pytest.mark.parametrize("shape", [(800, 720), (720, 800)])
def test_it_matches_the_full_decomposition(rng, shape, dtype, error, monkeypatch):
    monkeypatch.setattr(estimator, "choose_solver", None)  # so that nothing else can have run
    samples = (rng.standard_normal(shape) / np.arange(1, shape[1] + 1) + 100).astype(dtype)
    ours = PCA(5).fit(samples)
    theirs = ReferencePCA(5, svd_solver="covariance_eigh").fit(samples.astype(float) - 100)
    assert_allclose(ours.components_, theirs.components_, atol=error)
    assert_allclose(ours.explained_variance_ratio_, theirs.explained_variance_ratio_, error / 10)
    assert_allclose(ours.mean_ - 100, theirs.mean_, atol=1e-9)


@pytest.mark.parametrize(
    "deviations",
    [
        np.linspace(1, 0.99, 500),
        0.5 ** np.arange(500),
        np.where(np.arange(500) < 10, 1.0, 0),
        np.where(np.arange(500) < 30, 1, 0.5 * 0.8 ** np.arange(-30.0, 470)),
        1e25 / np.arange(1, 501),
        1e-22 / np.arange(1, 501),
    ],
    ids=["flat", "steep", "low rank", "repeated", "huge", "tiny"],
)
def test_a_hard_spectrum_is_right_or_refused(rng, deviations):
    fit = decompose_leading(with_spectrum(rng, deviations).astype(np.float32), 20)
    if fit is not None:
        assert_allclose(fit.variances * 599, deviations[:20] ** 2, rtol=1e-4)


def test_what_it_refuses_goes_to_another_solver(rng):
    samples = rng.standard_normal((800, 720))
    assert decompose_leading(samples, 5) is None
    wanted = np.linalg.eigvalsh(np.cov(samples.T))[::-1][:5]
    assert_allclose(PCA(5).fit(samples).explained_variance_, wanted)
    samples[3, 4] = np.nan
    with pytest.raises(imgpca.InputError, match="row 3, column 4"):
        PCA(5).fit(samples)
