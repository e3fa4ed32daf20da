"""`PCADenoiser`: a step for scikit-learn's pipelines."""

import math
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from imgpca.api.denoising import denoise, estimate_noise
from imgpca.arrays import Array
from imgpca.errors import InputError, OptionError
from imgpca.noise.model import NoiseModel
from imgpca.options import DenoiseOptions
from imgpca.pca.decomposition import float_type
from imgpca.pca.estimator import PCA, fitted_pca
from imgpca.pca.rank import find_noise_floor, shrinkage_gains
from imgpca.pca.samples import as_matrix, require_finite
from imgpca.pca.transformer import NotFittedError, Transformer, column_names
from imgpca.runtime.threads import ordered_map, thread_budget

MODES = ("auto", "adaptive", "image")


class PCADenoiser(Transformer):
    """A scikit-learn transformer that learns the noise in `fit`, and removes it in `transform`.

    Samples are rows, or images along the first axis. Each is denoised alone, so nothing passes
    between those of a test set. The result has their shape; it is float32 for float32 samples, and
    otherwise float64.

    Parameters
    ----------
    image_shape : (int, int) or (int, int, int), optional
        The height, width and any channels of the image that a row stands for.
    mode : {"auto", "adaptive", "image"}
        "adaptive" denoises each image as `denoise` does. "image" shrinks each sample along one PCA
        of the fitted ones, which suits aligned images, spectra and other tables. "auto" is
        "adaptive" where the samples are known to be images.
    sigma : float, optional
        The standard deviation of white noise. By default the noise is estimated.
    strength, effort, workers
        As in `denoise`.

    Attributes
    ----------
    sigma_ : float
        The level of the noise.
    n_features_in_ : int
        The count of values in a sample.

    Examples
    --------
    >>> import numpy as np
    >>> import imgpca
    >>> rng = np.random.default_rng(0)
    >>> clean = rng.normal(size=(500, 2)) @ rng.normal(size=(2, 40))
    >>> noisy = rng.normal(clean, 0.5)
    >>> denoiser = imgpca.PCADenoiser().fit(noisy)
    >>> round(denoiser.sigma_, 1), bool((denoiser.transform(noisy) - clean).std() < 0.15)
    (0.5, True)
    """

    sigma_: float
    n_features_in_: int

    def __init__(
        self,
        image_shape: tuple[int, ...] | None = None,
        *,
        mode: str = "auto",
        sigma: float | None = None,
        strength: float = 1.0,
        effort: str = "normal",
        workers: int | None = None,
    ) -> None:
        self.image_shape = image_shape
        self.mode = mode
        self.sigma = sigma
        self.strength = strength
        self.effort = effort
        self.workers = workers

    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={value!r}" for name, value in self.get_params().items())
        return f"PCADenoiser({settings})"

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Learn the noise of `X`, and in mode "image" its components. `y` is ignored."""
        if self.mode not in MODES:
            raise OptionError(f"mode={self.mode!r} is unknown; use one of {', '.join(MODES)}")
        options = DenoiseOptions(
            sigma=self.sigma, strength=self.strength, effort=self.effort, workers=self.workers
        )
        rows, sample_shape = _as_rows(X)
        image_shape = self._checked_image_shape(sample_shape)
        self._method: _EachImage | _Shrinkage
        with thread_budget(self.workers):
            if self.mode == "image" or image_shape is None:
                self._method = _Shrinkage(rows, self.sigma, self.strength)
            else:
                self._method = _EachImage(rows.reshape(-1, *image_shape), self.sigma, options)
        self._feature_names = column_names(X)
        self.sigma_ = self._method.sigma
        self.n_features_in_ = rows.shape[1]
        return self

    def transform(self, X: ArrayLike) -> Array:
        """`X` without its noise."""
        names = self.get_feature_names_out()
        self._require_fitted_columns(X)
        rows, sample_shape = _as_rows(X)
        if rows.shape[1] != self.n_features_in_:
            raise InputError(
                f"X has {rows.shape[1]} features, but PCADenoiser is expecting "
                f"{self.n_features_in_} features as input; pass samples like the fitted ones"
            )
        with thread_budget(self.workers):
            denoised = self._method.apply(rows, sample_shape)
        output: Array = self._as_output(denoised.reshape(-1, *sample_shape), names, X)
        return output

    def fit_transform(self, X: ArrayLike, y: object = None) -> Array:
        """Fit to `X` and denoise it."""
        return self.fit(X).transform(X)

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> Array:
        """Those of the input."""
        if not hasattr(self, "n_features_in_"):
            raise NotFittedError("this PCADenoiser is not fitted yet; call fit first")
        return self._input_names(input_features, self.n_features_in_)

    def _checked_image_shape(self, sample_shape: tuple[int, ...]) -> tuple[int, ...] | None:
        shape = sample_shape if self.image_shape is None else tuple(self.image_shape)
        count = math.prod(sample_shape)
        if len(shape) in (2, 3) and min(shape) > 0 and math.prod(shape) == count:
            return shape
        if self.image_shape is None and self.mode != "adaptive":
            return None
        raise OptionError(
            f"image_shape={self.image_shape!r} does not describe samples of {count} values; give "
            "their height, width and any channels"
        )


def _as_rows(samples: Any) -> tuple[Array, tuple[int, ...]]:
    """A matrix with a row for each sample, and the shape that a sample had."""
    is_list_of_images = isinstance(samples, list | tuple) and samples and np.ndim(samples[0]) > 1
    if is_list_of_images:
        if len(set(map(np.shape, samples))) > 1:
            raise InputError("the images differ in size; make them equal, or use imgpca.denoise")
        samples = np.ma.stack(samples)
    shape: tuple[int, ...] = getattr(samples, "shape", ())
    are_images = len(shape) > 2
    rows = as_matrix(samples.reshape(shape[0], math.prod(shape[1:])) if are_images else samples)
    require_finite(rows)
    return rows, tuple(shape[1:]) if are_images else rows.shape[1:]


class _Shrinkage:
    """Scales each component of the fitted samples by how far it stands above the noise."""

    def __init__(self, rows: Array, sigma: float | None, strength: float) -> None:
        fit = PCA().fit(rows)._fit
        self.sigma = find_noise_floor(fit).sigma if sigma is None else float(sigma)
        self._removes_noise = self.sigma * strength > 0
        gains = shrinkage_gains(fit, self.sigma * strength)
        self._gains = gains[gains > 0]  # the first ones, since they fall with the variances
        self._pca = fitted_pca(fit.top(len(self._gains))).set_output(transform="default")

    def apply(self, rows: Array, sample_shape: tuple[int, ...]) -> Array:
        if not self._removes_noise:
            return rows.astype(float_type(rows))
        scores = self._pca.transform(rows)
        return self._pca.inverse_transform(scores * self._gains.astype(scores.dtype))


class _EachImage:
    """Denoises image by image, with the noise of the fitted ones."""

    def __init__(self, images: Array, sigma: float | None, options: DenoiseOptions) -> None:
        self._shape = images.shape[1:]
        self._axes = "YXC"[: len(self._shape)]
        noise: NoiseModel | None = None
        if sigma is None:
            noise = estimate_noise(images, axes="N" + self._axes, alpha=False)
        self._options = replace(options, noise=noise)
        self._stated_sigma = sigma
        self.sigma = float(noise.sigma if noise else sigma or 0)

    def apply(self, rows: Array, sample_shape: tuple[int, ...]) -> Array:
        if len(sample_shape) > 1 and sample_shape != self._shape:
            raise InputError(
                f"the images have shape {sample_shape}, but those that were fitted {self._shape}; "
                "pass images like those"
            )
        options = self._options

        def denoised(image: Array) -> Array:
            return denoise(
                image,
                sigma=self._stated_sigma,
                noise=options.noise,
                strength=options.strength,
                effort=options.effort,
                dtype=float_type(rows),
                axes=self._axes,
                alpha=False,
            )

        return np.stack(list(ordered_map(denoised, list(rows.reshape(-1, *self._shape)))))
