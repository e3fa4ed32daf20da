"""The PCA estimator, with scikit-learn's names and signs."""

from copy import copy
from functools import partial
from numbers import Integral, Real
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from imgpca.arrays import Array, Floats
from imgpca.errors import OptionError
from imgpca.pca.decomposition import (
    Decomposition,
    choose_solver,
    decompose_leading,
    decompose_moments,
    decompose_samples,
    float_type,
)
from imgpca.pca.krylov import is_worthwhile
from imgpca.pca.moments import Moments
from imgpca.pca.rank import count_for_share, find_noise_floor, numerical_rank
from imgpca.pca.samples import (
    as_matrix,
    check_layout,
    checked_samples,
    chunked_moments,
    finite_moments,
    is_chunked,
    map_rows,
    require_finite,
)
from imgpca.pca.transformer import NotFittedError, Transformer, column_names, numbered_names

SOLVERS = ("auto", "covariance", "svd", "gram", "randomized")
FEW_FEATURES = 64  # their moments cost little, and let partial_fit follow any solver


class PCA(Transformer):
    """Principal component analysis of a matrix with one sample a row.

    For images, `imgpca.fit` and `imgpca.analyze` make the matrix for you.

    It is a scikit-learn transformer, though it does not need scikit-learn. A Dask array is fitted
    chunk by chunk and transformed lazily.

    Parameters
    ----------
    n_components : int, float or "auto", optional
        How many components to keep. A float above 0 and up to 1.0 is the share of the variance to
        keep. "auto" keeps those that stand out from white noise. By default all are kept.
    standardize : bool
        Divide each feature by its sample standard deviation first. Use it when features have
        different units.
    whiten : bool
        Scale the scores to unit variance.
    solver : {"auto", "covariance", "gram", "svd", "randomized"}
        "covariance" suits many samples, and "gram" many features. "svd" is slower, but resolves
        variances under 1e-16 of the largest. "randomized" approximates a few components of a
        large matrix. "auto" chooses by shape. For a few components of a large matrix, it first
        tries Lanczos iteration.
    random_state : int or None
        The random seed of "randomized" and of the Lanczos iteration.

    References
    ----------
    - Eckart and Young (1936), "The approximation of one matrix by another of lower rank",
      <https://doi.org/10.1007/BF02288367>.
    - Halko, Martinsson and Tropp (2011), "Finding structure with randomness",
      <https://doi.org/10.1137/090771806>, for the randomized solver.

    Examples
    --------
    Three points on a line have one component, which points along it:

    >>> import imgpca
    >>> pca = imgpca.PCA(1).fit([[0, 0], [3, 4], [6, 8]])
    >>> pca.components_.round(3), pca.explained_variance_.round(3)
    (array([[0.6, 0.8]]), array([25.]))
    """

    _moments: Moments | None = None
    _decomposition: Decomposition | None = None

    def __init__(
        self,
        n_components: int | float | Literal["auto"] | None = None,
        *,
        standardize: bool = False,
        whiten: bool = False,
        solver: str = "auto",
        random_state: int | None = 0,
    ) -> None:
        self.n_components = n_components
        self.standardize = standardize
        self.whiten = whiten
        self.solver = solver
        self.random_state = random_state

    def __repr__(self) -> str:
        return (
            f"PCA({self.n_components!r}, standardize={self.standardize}, whiten={self.whiten}, "
            f"solver={self.solver!r}, random_state={self.random_state})"
        )

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Find the components of `X`, forgetting any earlier fit. `y` is ignored."""
        if is_chunked(X):
            self._fit_chunked(X)
        else:
            self._fit_held(as_matrix(X))
        self._feature_names = column_names(X)
        return self

    def partial_fit(self, X: ArrayLike, y: object = None) -> Self:
        """Add samples. Batches of any sizes give what one `fit` on all of them would.

        Memory is one features x features matrix, which is decomposed when a result is next read.
        """
        if self._decomposition is not None and self._moments is None:
            raise OptionError(
                "this fit cannot take more samples; fit with solver='covariance', or use "
                "partial_fit from the first batch"
            )
        self._require_fitted_columns(X)
        samples = checked_samples(X, len(self._moments.mean) if self._moments else None)
        self._checked_count(samples.shape[1])
        moments = chunked_moments(samples) if is_chunked(X) else finite_moments(samples)
        if self._moments is None:
            self._feature_names = column_names(X)
        self._moments = self._moments.merge(moments) if self._moments else moments
        self._decomposition = None
        return self

    def transform(self, X: ArrayLike, k: int | None = None) -> Array:
        """The scores of `X`: its coordinates along the first `k` components, or all kept.

        They are float32 for float32 samples, and otherwise float64.
        """
        scores = self._scores(X, k)
        if is_chunked(X):
            return scores
        output: Array = self._as_output(scores, numbered_names("pca", scores.shape[1]), X)
        return output

    def fit_transform(self, X: ArrayLike, y: object = None) -> Array:
        """Fit to `X` and return its scores."""
        return self.fit(X).transform(X)

    def inverse_transform(self, X: ArrayLike) -> Array:
        """Samples from scores. Fewer columns than components stand for the first ones."""
        fit = self._fit
        scores = checked_samples(X, least_columns=0)
        k = self._checked_k(scores.shape[1])
        if is_chunked(X):
            return map_rows(copy(self).inverse_transform, scores, len(fit.mean))
        require_finite(scores)
        dtype = float_type(scores)
        synthesis = self._score_scales(k)[:, None] * fit.components[:k] * fit.scale
        samples: Array = scores @ synthesis.astype(dtype)
        samples += fit.mean.astype(dtype)
        return samples

    def reconstruct(self, X: ArrayLike, k: int | None = None) -> Array:
        """`X` rebuilt from the first `k` components, without refitting."""
        return self.inverse_transform(self._scores(X, k))

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> Array:
        """Names for the columns of the scores, as scikit-learn's PCA gives them."""
        self._input_names(input_features, self.n_features_in_)
        return numbered_names("pca", self.n_components_)

    def __sklearn_is_fitted__(self) -> bool:
        return self._decomposition is not None or self._moments is not None

    @property
    def components_(self) -> Floats:
        """The unit eigenvectors as rows, by falling variance."""
        return self._fit.components

    @property
    def loadings_(self) -> Floats:
        """The unit eigenvectors as columns: one row for each feature."""
        return self._fit.components.T

    @property
    def explained_variance_(self) -> Floats:
        """The sample variance (n - 1) along each component."""
        return self._fit.variances

    @property
    def explained_variance_ratio_(self) -> Floats:
        """Each variance as a share of the total, dropped components included."""
        return self._fit.variance_ratios

    @property
    def singular_values_(self) -> Floats:
        """Those of the samples, once their mean is subtracted and `scale_` is applied."""
        return np.sqrt(self._fit.variances * (self.n_samples_ - 1))

    @property
    def noise_variance_(self) -> float:
        """The mean variance of the dropped components."""
        dropped = min(self.n_samples_, self.n_features_in_) - self.n_components_
        rest = max(self._fit.total_variance - float(self._fit.variances.sum()), 0)
        return rest / dropped if dropped else 0.0

    @property
    def mean_(self) -> Floats:
        """The mean sample."""
        return self._fit.mean

    @property
    def scale_(self) -> Floats:
        """What each feature was divided by: 1 without `standardize`, and for a constant one."""
        return self._fit.scale

    @property
    def n_components_(self) -> int:
        """The number of components that were kept."""
        return len(self._fit.variances)

    @property
    def n_samples_(self) -> int:
        """The number of samples that were fitted."""
        return self._fit.n_samples

    @property
    def n_features_in_(self) -> int:
        """The number of values in a sample."""
        return len(self._fit.mean)

    @property
    def _fit(self) -> Decomposition:
        if self._decomposition is None:
            if self._moments is None:
                raise NotFittedError("this PCA is not fitted yet; call fit or partial_fit first")
            count = self._checked_count(len(self._moments.mean))
            fit = decompose_moments(self._moments, count, self.standardize)
            self._decomposition = self._keep_top(fit)
        return self._decomposition

    def _scores(self, X: ArrayLike, k: int | None) -> Array:
        fit = self._fit
        self._require_fitted_columns(X)
        samples = checked_samples(X, len(fit.mean))
        k = self._checked_k(k)
        if is_chunked(X):  # a copy, since this estimator may be refitted before it is computed
            return map_rows(partial(copy(self)._scores, k=k), samples, k)
        require_finite(samples)
        dtype = float_type(samples)
        analysis = (fit.components[:k] / fit.scale).T / self._score_scales(k)
        # Bright samples are centred before the product, and what float32 drops of the mean after.
        origin: Array = fit.mean.astype(dtype)
        scores: Array = (samples - origin) @ analysis.astype(dtype)
        scores -= ((fit.mean - origin) @ analysis).astype(dtype)
        return scores

    def _fit_held(self, samples: Array) -> None:
        rows, columns = samples.shape
        count = self._checked_count(min(rows, columns))
        fit = moments = None
        if self.solver == "auto" and count is not None and is_worthwhile(min(rows, columns), count):
            fit = decompose_leading(samples, count, self.standardize, self.random_state)
        if fit is None:
            fit, moments = self._solve(samples, count)
        self._decomposition = self._keep_top(fit)
        self._moments = moments

    def _solve(self, samples: Array, count: int | None) -> tuple[Decomposition, Moments | None]:
        rows, columns = samples.shape
        solver = choose_solver(rows, columns, count) if self.solver == "auto" else self.solver
        moments = None
        if solver == "covariance" or columns <= FEW_FEATURES:
            moments = finite_moments(samples)
        if moments and solver == "covariance":
            return decompose_moments(moments, count, self.standardize), moments
        require_finite(samples)
        fit = decompose_samples(samples, solver, count, self.standardize, self.random_state)
        return fit, moments

    def _fit_chunked(self, samples: Any) -> None:
        check_layout(samples)
        rows, columns = samples.shape
        self._checked_count(columns)
        if self.solver == "auto" and rows < columns:  # smaller than its own moments
            self._fit_held(as_matrix(samples.compute()))
            return
        if self.solver not in ("auto", "covariance"):
            raise OptionError(
                f"solver={self.solver!r} needs all samples in memory; leave it out, or pass "
                "X.compute()"
            )
        moments = chunked_moments(samples)
        count = self._checked_count(min(moments.count, columns))
        self._decomposition = self._keep_top(decompose_moments(moments, count, self.standardize))
        self._moments = moments

    def _checked_count(self, most: int) -> int | None:
        """Validate the parameters; return k where it is known before the spectrum is."""
        if self.solver not in SOLVERS:
            raise OptionError(f"solver={self.solver!r} is unknown; use one of {', '.join(SOLVERS)}")
        wanted: object = self.n_components
        if isinstance(wanted, Integral):
            if not isinstance(wanted, bool) and 0 <= int(wanted) <= most:
                return int(wanted)
        elif wanted in (None, "auto") or (isinstance(wanted, Real) and 0 < float(wanted) <= 1):
            return None
        raise OptionError(
            f"n_components={wanted!r} is out of range; give a count from 0 to {most}, a share of "
            "the variance above 0 and up to 1.0, or 'auto'"
        )

    def _keep_top(self, fit: Decomposition) -> Decomposition:
        if self.n_components is None:
            return fit
        if self.n_components == "auto":
            return fit.top(find_noise_floor(fit).k)
        if isinstance(self.n_components, Integral):
            return fit.top(int(self.n_components))
        return fit.top(count_for_share(fit, self.n_components))

    def _checked_k(self, k: int | None) -> int:
        if k is None:
            return self.n_components_
        if not isinstance(k, int | np.integer) or not 0 <= k <= self.n_components_:
            raise OptionError(
                f"k={k!r} is out of range; use 0 to the {self.n_components_} fitted components"
            )
        return k

    def _score_scales(self, k: int) -> Floats:
        scales = np.ones(k)
        if self.whiten:
            rank = min(k, numerical_rank(self._fit))  # dividing by no variance would blow up
            scales[:rank] = np.sqrt(self._fit.variances[:rank])
        return scales


def fitted_pca(fit: Decomposition, standardize: bool = False) -> PCA:
    """The estimator for a decomposition that was found in some other way."""
    pca = PCA(len(fit.variances), standardize=standardize)
    pca._decomposition = fit
    return pca
