"""What scikit-learn expects of a transformer, without importing scikit-learn or a data frame."""

import importlib
import inspect
import sys
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from imgpca.arrays import Array
from imgpca.errors import ImgpcaError, InputError, OptionError

OUTPUTS = ("default", "pandas", "polars")
MAX_SHOWN_NAMES = 5


class NotFittedError(ImgpcaError, AttributeError):
    """An AttributeError too, so that `hasattr(pca, "components_")` tells whether it is fitted."""


class Transformer:
    """Its parameters are those of the constructor, which only stores them.

    scikit-learn's checks look for the wording of the messages on feature names.
    """

    _feature_names: Array | None = None
    _sklearn_output_config: dict[str, str]  # the name under which `clone` copies it

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The parameters by name, as scikit-learn asks for them."""
        return {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}

    def set_params(self, **params: Any) -> Self:
        """Change parameters for the next `fit`."""
        known = self.get_params()
        unknown = params.keys() - known.keys()
        if unknown:
            raise OptionError(f"{min(unknown)!r} is not a parameter; use {', '.join(known)}")
        vars(self).update(params)
        return self

    def set_output(self, *, transform: str | None = None) -> Self:
        """Have `transform` give a "pandas" or "polars" data frame, or by "default" an array."""
        if transform is None:
            return self
        if transform not in OUTPUTS:
            raise OptionError(f"transform={transform!r} is unknown; use {', '.join(OUTPUTS)}")
        self._sklearn_output_config = {"transform": transform}
        return self

    @property
    def feature_names_in_(self) -> Array:
        """The columns of the data frame that was fitted, if their names are all strings."""
        if self._feature_names is None:
            raise AttributeError("no data frame with named columns was fitted")
        return self._feature_names

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import Tags, TargetTags, TransformerTags

        transformer = TransformerTags(preserves_dtype=["float64", "float32"])
        return Tags(None, TargetTags(required=False), transformer)

    def _require_fitted_columns(self, samples: object) -> None:
        """Columns under other names, or in another order, would give wrong results in silence."""
        fitted = self._feature_names
        given = column_names(samples)
        if fitted is None or given is None or np.array_equal(fitted, given):
            return
        unseen = _listed("Feature names unseen at fit time", {*given} - {*fitted})
        missing = _listed("Feature names seen at fit time, yet now missing", {*fitted} - {*given})
        detail = (
            unseen + missing or "Feature names must be in the same order as they were in fit.\n"
        )
        raise InputError(
            f"The feature names should match those that were passed during fit.\n{detail}"
        )

    def _input_names(self, given: ArrayLike | None, count: int) -> Array:
        """The `given` names of the `count` features once they are checked, or else the fitted."""
        fitted = self._feature_names
        if given is None:
            return numbered_names("x", count) if fitted is None else fitted
        names = np.asarray(given, object)
        if fitted is not None and not np.array_equal(names, fitted):
            raise InputError("input_features is not equal to feature_names_in_; leave it out")
        if len(names) != count:
            raise InputError(
                f"input_features should have length equal to number of features ({count}), got "
                f"{len(names)}; leave it out"
            )
        return names

    def _as_output(self, values: Array, names: Array, samples: Any) -> Any:
        """In the container that `set_output`, or else scikit-learn's configuration, asks for."""
        output = vars(self).get("_sklearn_output_config", {}).get("transform")
        sklearn = sys.modules.get("sklearn")
        if output is None and sklearn:
            output = sklearn.get_config()["transform_output"]
        if output in (None, "default"):
            return values
        library = importlib.import_module(output)
        table = values.reshape(len(values), len(names))
        if output == "polars":
            return library.DataFrame(table, schema=names.tolist(), orient="row")
        index = samples.index if isinstance(samples, library.DataFrame) else None
        return library.DataFrame(table, index=index, columns=names, copy=False)


def column_names(samples: object) -> Array | None:
    names = list(getattr(samples, "columns", ()))
    are_text = names and all(isinstance(name, str) for name in names)
    return np.array(names, object) if are_text else None


def numbered_names(prefix: str, count: int) -> Array:
    return np.array([f"{prefix}{number}" for number in range(count)], object)


def _listed(title: str, names: set[str]) -> str:
    shown = sorted(names)[:MAX_SHOWN_NAMES] + ["..."] * (len(names) > MAX_SHOWN_NAMES)
    return f"{title}:\n" + "".join(f"- {name}\n" for name in shown) if names else ""
