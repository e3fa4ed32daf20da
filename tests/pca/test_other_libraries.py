"""`PCA` in scikit-learn's pipelines and on Dask arrays, and without either library."""

import subprocess
import sys

import dask.array
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.decomposition import PCA as ReferencePCA
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks

import imgpca
from imgpca import PCA, PCADenoiser


@pytest.fixture
def samples(rng):
    return rng.standard_normal((230, 12)) * 0.7 ** np.arange(12) @ rng.random((12, 12)) + 1e4


@pytest.mark.filterwarnings("ignore:.*does not inherit from", "ignore:Skipping check")
@pytest.mark.parametrize(
    "estimator", [PCA(), PCA(0.9, standardize=True, whiten=True, solver="svd"), PCADenoiser()]
)
def test_scikit_learns_estimator_checks_pass(estimator):
    results = estimator_checks.check_estimator(estimator, on_fail=None)
    assert [(r["check_name"], r["exception"]) for r in results if r["status"] == "failed"] == []
    assert sum(result["status"] == "passed" for result in results) > 40


@pytest.mark.parametrize("estimator", [PCA(), PCADenoiser()])
@pytest.mark.parametrize(
    "check",
    [
        estimator_checks.check_dataframe_column_names_consistency,
        estimator_checks.check_transformer_get_feature_names_out,
        estimator_checks.check_transformer_get_feature_names_out_pandas,
        estimator_checks.check_set_output_transform,
        estimator_checks.check_set_output_transform_pandas,
        estimator_checks.check_global_output_transform_pandas,
        estimator_checks.check_set_output_transform_polars,
    ],
)
def test_scikit_learns_checks_of_names_and_data_frames_pass(estimator, check):
    check(type(estimator).__name__, estimator)


def test_float32_samples_get_float32_scores_as_exact_as_that_allows(samples):
    narrow = samples.astype(np.float32)
    pca = PCA(4, whiten=True).fit(narrow)
    wanted = ReferencePCA(4, whiten=True, svd_solver="full").fit_transform(narrow.astype(float))
    for given in (narrow, dask.array.from_array(narrow, (50, 12))):
        assert pca.transform(given).dtype == pca.reconstruct(given).dtype == np.float32
        assert_allclose(np.asarray(pca.transform(given)), wanted, atol=1e-5)


def test_a_grid_search_scores_as_with_scikit_learns_pca(samples):
    grid = {"pca__n_components": [1, 3, 6], "pca__whiten": [False, True]}
    ours, theirs = (
        GridSearchCV(clone(make_pipeline(pca, Ridge())), grid, cv=3).fit(samples, samples[:, 0])
        for pca in (PCA(), ReferencePCA(svd_solver="full"))
    )
    assert_allclose(ours.cv_results_["mean_test_score"], theirs.cv_results_["mean_test_score"])
    names = (search.best_estimator_[:-1].get_feature_names_out() for search in (ours, theirs))
    assert np.array_equal(*names)
    with pytest.raises(imgpca.OptionError, match="'k' is not a parameter"):
        PCA().set_params(k=3)


@pytest.mark.parametrize("chunks", [(230, 12), (11, 12), (100, 5), ((0, 1, 229, 0), 12)])
def test_a_dask_array_is_fitted_from_its_chunks(samples, chunks, monkeypatch):
    monkeypatch.setattr(dask.array.Array, "__array__", None)  # so it cannot be loaded whole
    lazy, expected = dask.array.from_array(samples, chunks), ReferencePCA(4, svd_solver="full")
    scores = expected.fit_transform(samples)
    for pca in (PCA(4).fit(lazy), PCA(4).partial_fit(lazy[:50]).partial_fit(samples[50:])):
        assert_allclose(pca.components_, expected.components_, atol=1e-9)
        assert_allclose(pca.explained_variance_, expected.explained_variance_)
    lazy_scores, rebuilt = pca.transform(lazy), pca.reconstruct(lazy)
    pca.fit(samples**2)
    assert_allclose(lazy_scores.compute(), scores, atol=1e-8)
    assert_allclose(rebuilt.compute(), expected.inverse_transform(scores))


def test_dask_arrays_that_are_filtered_wide_or_wrong(samples):
    lazy, kept = dask.array.from_array(samples, (50, 12)), samples[:, 0] > 1e4
    filtered = PCA(3).fit(lazy[lazy[:, 0] > 1e4])
    assert_allclose(filtered.components_, PCA(3).fit(samples[kept]).components_, atol=1e-9)
    assert_allclose(PCA(3).fit(lazy.T).components_, PCA(3).fit(samples.T).components_)
    samples[120, 7] = np.nan
    for pca, array, message in [
        (PCA(), dask.array.from_array(samples, (50, 12)), "row 120, column 7"),
        (PCA(), lazy[lazy[:, 0] < 0], "no rows"),
        (PCA(), lazy[0], "2-D"),
        (PCA(solver="svd"), lazy, "compute"),
    ]:
        with pytest.raises(imgpca.ImgpcaError, match=message):
            pca.fit(array)


def test_neither_scikit_learn_nor_dask_is_needed():
    script = (
        "import sys; sys.modules.update(sklearn=None, dask=None); import imgpca;"
        "print(imgpca.PCA().set_params(n_components=1).fit([[0, 0], [3, 4]]).components_)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[[0.6 0.8]]\n"
