"""A fitted PCA that can be stored, and applied to other images."""

import io
import math
import os
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np

from imgpca.arrays import Array
from imgpca.errors import InputError
from imgpca.image.windows import Windows
from imgpca.models import storage
from imgpca.models.series import SeriesFit, in_words
from imgpca.options import MAX_PATCH_SIZE, JobOptions
from imgpca.pca.decomposition import Decomposition
from imgpca.pca.estimator import PCA, fitted_pca
from imgpca.pca.rank import asked_k, find_noise_floor, numerical_rank
from imgpca.runtime.atomic import atomic_file


class Model:
    """A PCA together with the way in which images become its samples. `imgpca.fit` makes one.

    Pass it as `model` to `denoise`, `compress` and `decompress`. It never changes.

    Attributes
    ----------
    mode : "patch", "rows", "image" or "spectral".
    sample_shape : the height, width and channels of one sample.
    sigma : the level of white noise that the fitted images showed.
    """

    mode: str
    sample_shape: tuple[int, int, int]
    sigma: float

    def __init__(self, series: SeriesFit, sigma: float) -> None:
        self.mode, self.sample_shape, self.decomposition = series
        self.sigma = sigma
        for array in vars(self.decomposition).values():
            if isinstance(array, np.ndarray):
                array.flags.writeable = False  # the id stands for these values

    def __repr__(self) -> str:
        return f"<Model {self.id}: mode {self.mode}, k={self.k}, {in_words(self.sample_shape)}>"

    @property
    def pca(self) -> PCA:
        """The fitted estimator. Refitting it leaves the model as it is."""
        return fitted_pca(self.decomposition)

    @property
    def k(self) -> int:
        """The number of components."""
        return len(self.decomposition.variances)

    @property
    def patch_size(self) -> int | None:
        """The side of a patch; None in the other modes."""
        return self.sample_shape[0] if self.mode == "patch" else None

    @cached_property
    def id(self) -> str:
        """Sixteen hexadecimal digits that depend on the content alone."""
        return storage.content_id(self._arrays())

    @cached_property
    def nbytes(self) -> int:
        """The size of the file that `save` writes."""
        file = io.BytesIO()
        storage.write_arrays(file, self._arrays())
        return file.getbuffer().nbytes

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write an `.npz` file, all or nothing."""
        with atomic_file(Path(path)) as file:
            storage.write_arrays(file, self._arrays())

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Open a saved model. Raises `FormatError` for any other file; no code in it is run."""
        with Path(path).open("rb") as file:
            arrays = storage.read_arrays(file)
        return cls(_checked_series(arrays), float(arrays["sigma"]))

    def _arrays(self) -> dict[str, Array]:
        return storage.as_stored(
            mode=self.mode,
            sample_shape=self.sample_shape,
            sigma=self.sigma,
            **vars(self.decomposition),
        )


def model_of(series: SeriesFit, options: JobOptions) -> Model:
    """Keep the components that were asked for, or else all that have any variance."""
    k = asked_k(series.fit, options.k, options.keep_variance) or numerical_rank(series.fit)
    return Model(series._replace(fit=series.fit.top(k)), find_noise_floor(series.fit).sigma)


def model_windows(model: Model, shape: tuple[int, ...], overlap: bool = False) -> Windows:
    """The model's windows over an NYXC shape, if it has room for them."""
    windows = Windows.for_mode(model.mode, shape, model.sample_shape[0], overlap)
    if windows.sample_shape != model.sample_shape:
        raise InputError(
            f"the model takes samples of {in_words(model.sample_shape)} in mode '{model.mode}', "
            f"but this image gives {in_words(windows.sample_shape)}; fit a model to images like it"
        )
    return windows


def _checked_series(arrays: dict[str, Array]) -> SeriesFit:
    def require(condition: object, cause: str) -> None:
        if not condition:
            raise storage.damaged(cause)

    mode, sides = str(arrays["mode"]), arrays["sample_shape"][:4].tolist()
    require(len(sides) == 3 and min(sides) > 0, "sample_shape is no shape")
    height, width, channels = sides
    suits = {
        "patch": height == width <= MAX_PATCH_SIZE,
        "rows": height == 1,
        "image": True,
        "spectral": height == width == 1,
    }
    require(suits.get(mode), "mode and sample_shape do not agree")
    fit = Decomposition(
        n_samples=int(arrays["n_samples"]),
        mean=arrays["mean"],
        scale=np.ones_like(arrays["mean"]),
        variances=arrays["variances"],
        components=np.ascontiguousarray(arrays["components"]),
        total_variance=float(arrays["total_variance"]),
        n_varying=int(arrays["n_varying"]),
    )
    k, n_features = len(fit.variances), math.prod(sides)
    require(
        fit.components.shape == (k, len(fit.mean)) == (k, n_features)
        and 0 < k <= min(fit.n_samples - 1, n_features)
        and 0 < fit.n_varying <= n_features,
        "its sizes do not agree",
    )
    with np.errstate(all="ignore"):
        squares = fit.mean @ fit.mean + arrays["sigma"] ** 2 + fit.total_variance * fit.n_samples
        require(np.isfinite(squares) and arrays["sigma"] >= 0, "a value is out of range")
        require(
            (np.diff(fit.variances, append=0) <= 0).all()
            and 0 < fit.variances.sum() <= fit.total_variance * (1 + 1e-6),
            "the variances are impossible",
        )
        # One random direction shows what the product of all pairs would, in linear time.
        probe = np.random.default_rng(0).standard_normal(k)
        error = np.abs(fit.components @ (probe @ fit.components) - probe).max()
        require(error < 1e-4, "the components are not orthonormal")
    return SeriesFit(mode, (height, width, channels), fit)
