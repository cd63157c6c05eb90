"""A scikit-learn transformer that does not require scikit-learn."""

import sys
from importlib import import_module
from inspect import signature
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from icasep.api import separation
from icasep.dsp.arrays import Array
from icasep.dsp.channels import make_source_names
from icasep.dsp.signal import Signal
from icasep.errors import InputError, OptionError
from icasep.io.containers import convert_to_mixture


class NotFittedError(ValueError, AttributeError):
    """Replaces scikit-learn's error of this name when scikit-learn is not imported."""


class ICA:
    """`icasep.separate` as a scikit-learn transformer.

    The parameters are those of `separate`, with None for a default. `options` holds the method's other
    options. Messages about shapes use scikit-learn's wording, which its estimator checks match.

    Attributes
    ----------
    components_ : ndarray of shape (source_count, feature_count), or None
        The unmixing matrix W; None if the model is not a matrix.
    mixing_ : ndarray of shape (feature_count, source_count)
    mean_ : ndarray of shape (feature_count,)
    n_iter_ : int
    report_ : dict
    """

    def __init__(
        self,
        n_components: float | str | None = None,
        *,
        method: str = "auto",
        sample_rate: float | None = None,
        highpass: float | None = None,
        tol: float | None = None,
        max_iter: int | None = None,
        options: dict[str, Any] | None = None,
        seed: int = 0,
    ) -> None:
        self.n_components = n_components
        self.method = method
        self.sample_rate = sample_rate
        self.highpass = highpass
        self.tol = tol
        self.max_iter = max_iter
        self.options = options
        self.seed = seed

    def fit(self, X: ArrayLike, y: Any = None) -> Self:
        self._fit(X)
        return self

    def fit_transform(self, X: ArrayLike, y: Any = None) -> Any:
        return self._wrap_output(self._fit(X), X)

    def transform(self, X: ArrayLike) -> Any:
        self._require_fit()
        names, fitted_names = _get_feature_names(X), getattr(self, "feature_names_in_", None)
        if names is not None and fitted_names is not None and names.tolist() != fitted_names.tolist():
            raise InputError(
                f"The feature names should match those passed during fit: {fitted_names.tolist()}."
            )
        signal = self._validate_input(X, self.n_features_in_)
        return self._wrap_output(separation.to_array(self._model.unmix(signal), signal), X)

    def inverse_transform(self, X: ArrayLike) -> Array:
        """Map sources of shape (sample_count, source_count) back to channels, with the mean restored."""
        self._require_fit()
        sources = self._validate_input(X, self.mixing_.shape[1])
        return separation.to_array(self._model.remix(sources), sources)

    @property
    def report_(self) -> dict[str, Any]:
        """The contents of `report.json`, computed when first read."""
        self._require_fit()
        return self._report.get_report()

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        self._require_fit()
        if input_features is not None:
            names, fitted_names = list(input_features), getattr(self, "feature_names_in_", None)
            if fitted_names is not None and names != fitted_names.tolist():
                raise InputError("input_features is not equal to feature_names_in_.")
            if len(names) != self.n_features_in_:
                raise InputError(
                    f"input_features should have length equal to number of features ({self.n_features_in_}), "
                    f"got {len(names)}."
                )
        return np.array(make_source_names(self.mixing_.shape[1]), object)

    def set_output(self, *, transform: str | None = None) -> Self:
        if transform not in (None, "default", "pandas", "polars"):
            raise OptionError(f"transform must be default, pandas or polars, not {transform!r}.")
        if transform is not None:
            # sklearn.clone copies an attribute of this name.
            self._sklearn_output_config = {"transform": transform}
        return self

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {name: getattr(self, name) for name in signature(type(self)).parameters}

    def set_params(self, **parameters: Any) -> Self:
        if unknown := parameters.keys() - self.get_params().keys():
            raise OptionError(f"Invalid parameter {min(unknown)!r}. Pass a method's options in `options`.")
        vars(self).update(parameters)
        return self

    def __repr__(self) -> str:
        defaults = signature(type(self)).parameters
        changed = (
            f"{name}={value!r}"
            for name, value in self.get_params().items()
            if repr(value) != repr(defaults[name].default)
        )
        return f"{type(self).__name__}({', '.join(changed)})"

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import InputTags, Tags, TargetTags, TransformerTags

        return Tags(
            estimator_type=None,
            target_tags=TargetTags(required=False),
            transformer_tags=TransformerTags(preserves_dtype=["float64", "float32"]),
            input_tags=InputTags(allow_nan=True),
        )

    def _fit(self, X: ArrayLike) -> Array:
        mixture, skipped, input_warnings = convert_to_mixture(X, keep_all_columns=True)
        signal = mixture.signal
        if min(signal.sample_count, signal.channel_count) < 2:
            shape = signal.sample_count, signal.channel_count
            raise InputError(
                f"Found {shape[0]} sample(s) of {shape[1]} feature(s) (shape={shape}) "
                "while a minimum of 2 is required."
            )
        parameters = self.get_params()
        options = parameters | (parameters["options"] or {})
        del options["options"]
        result = separation.separate_mixture(mixture, skipped, input_warnings, options.pop("method"), options)
        self._model, self._report = result.model, result.lazy_report
        self.components_, self.mixing_, self.mean_ = result.unmixing, result.mixing, result.mean
        self.n_iter_, self.n_features_in_ = result.iterations, signal.channel_count
        vars(self).pop("feature_names_in_", None)
        if (names := _get_feature_names(X)) is not None:
            self.feature_names_in_ = names
        return result.sources

    def _require_fit(self) -> None:
        if not hasattr(self, "mean_"):
            # A caller that catches scikit-learn's error has imported it.
            error = getattr(sys.modules.get("sklearn.exceptions"), "NotFittedError", NotFittedError)
            raise error("This ICA is not fitted yet. Call fit first.")

    def _validate_input(self, X: ArrayLike, feature_count: int) -> Signal:
        signal = convert_to_mixture(X, keep_all_columns=True)[0].signal
        if feature_count != signal.channel_count:
            raise InputError(
                f"X has {signal.channel_count} features, but ICA is expecting "
                f"{feature_count} features as input."
            )
        return signal

    def _wrap_output(self, sources: Array, X: ArrayLike) -> Any:
        sklearn = sys.modules.get("sklearn")
        global_output = sklearn.get_config()["transform_output"] if sklearn else "default"
        library = getattr(self, "_sklearn_output_config", {}).get("transform", global_output)
        if library == "default":
            return sources
        frame = import_module(library).DataFrame(
            dict(zip(self.get_feature_names_out(), sources.T, strict=True))
        )
        if library == "pandas" and hasattr(X, "iloc"):
            frame.index = getattr(X, "index", None)
        return frame


def _get_feature_names(X: ArrayLike) -> Array | None:
    names = list(getattr(X, "columns", ()))
    return np.array(names, object) if names and all(isinstance(name, str) for name in names) else None
