"""scikit-learn estimators over cykrr's core. Needs the `sklearn` extra."""

import warnings
from typing import Any, Self

import numpy as np
from scipy.linalg import eigh
from sklearn import kernel_ridge
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics.pairwise import pairwise_kernels
from sklearn.preprocessing import LabelBinarizer
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from cykrr._data.validation import as_alphas, as_columns, as_targets, as_weights, dense
from cykrr._estimators.model import KRRModel
from cykrr._types import Array, Input, Output
from cykrr.errors import LinAlgError
from cykrr.kernels import Kernel
from cykrr.kernels.catalog import BY_NAME

__all__ = ["KernelRidge", "KernelRidgeClassifier"]

_SPARSE = ("csr", "csc")
_NOISE_ULPS = 8  # of the largest eigenvalue: at 4, duplicate rows left some that should be 0


def _is_plain(array: Input, *dimensions: int) -> bool:
    """Whether scikit-learn's slow checks could only repeat those that `KRRModel` makes."""
    is_floats = type(array) is np.ndarray and array.dtype in (np.float32, np.float64)
    return is_floats and array.ndim in dimensions and array.size > 0


def _least_squares(K: Array, y: Input, alpha: Input, sample_weight: Input) -> Array:
    """The shortest c that minimises the weighted residual."""
    Y, weights = as_columns(as_targets(y, len(K))), as_weights(sample_weight, len(K))
    roots = np.ones((len(K), 1)) if weights is None else np.sqrt(weights)[:, None]
    values, vectors = eigh(np.multiply(K, roots * roots.T), overwrite_a=True, driver="evd")
    values = values[:, None] + as_alphas(alpha, Y.shape[1])
    noise = max(_NOISE_ULPS, len(K) ** 0.5 / 2) * np.finfo(float).eps * np.abs(values).max(axis=0)
    values[np.abs(values) <= noise] = np.inf
    coef: Array = roots * (vectors @ (vectors.T @ (roots * Y) / values))
    return coef.reshape(np.shape(y))


class KernelRidge(kernel_ridge.KernelRidge):  # type: ignore[misc]
    """`sklearn.kernel_ridge.KernelRidge`, with its signature, defaults and results."""

    _model: KRRModel | None = None  # what `predict` uses, while it agrees with the attributes

    def __setattr__(self, name: str, value: object) -> None:
        if name in ("dual_coef_", "X_fit_"):
            self._model = None
        super().__setattr__(name, value)

    def _compiled_kernel(self) -> Kernel | None:
        """None for a callable, which scikit-learn calls once for each pair of rows."""
        if callable(self.kernel):
            return None
        kind = BY_NAME[self.kernel]
        return kind(
            **{name: getattr(self, name) for name in kind._parameters() if hasattr(self, name)}
        )

    def _matrix(self, X: Input, Z: Input = None) -> Array:
        """The kernel matrix itself, where no fitted `KRRModel` can stand in for it."""
        kernel = self._compiled_kernel()
        if kernel is None:
            return dense(pairwise_kernels(X, Z, metric=self.kernel, **(self.kernel_params or {})))
        return dense(X) if self.kernel == "precomputed" else kernel(X, Z)

    def fit(self, X: Input, y: Input, sample_weight: Input = None) -> Self:
        """Fit. A singular system gets a warning and its least-squares solution."""
        self._validate_params()
        if _is_plain(X, 2) and _is_plain(y, 1, 2):
            validate_data(self, X, y, skip_check_array=True)
        else:
            X, y = validate_data(
                self, X, y, accept_sparse=_SPARSE, multi_output=True, y_numeric=True
            )
            y = dense(y)
        kernel = self._compiled_kernel()
        rows = X if kernel else self._matrix(X)
        try:
            model = KRRModel(kernel or "precomputed", self.alpha).fit(rows, y, sample_weight)
            coef, compiled = model.dual_coef_, model if kernel else None
        except LinAlgError:
            warnings.warn(
                "Singular matrix in solving dual problem. Using least-squares solution instead.",
                stacklevel=2,
            )
            K = self._matrix(X) if kernel else rows
            coef, compiled = _least_squares(K, y, self.alpha, sample_weight), None
        self.dual_coef_ = coef.astype(_coef_precision(X, y, self.alpha, sample_weight), copy=False)
        self.X_fit_ = X
        self._model = compiled
        return self

    def predict(self, X: Input) -> Output:
        """Predictions: float32 if all the data is, and float64 otherwise."""
        if not hasattr(self, "dual_coef_"):
            check_is_fitted(self, "dual_coef_")
        named = hasattr(self, "feature_names_in_")
        if named or not (self._model and _is_plain(X, 2) and X.shape[1] == self.n_features_in_):
            X = validate_data(self, X, accept_sparse=_SPARSE, reset=False)
        if self._model:
            values = self._model.predict(X)
        else:
            values = self._matrix(X, self.X_fit_) @ self.dual_coef_
        return values.astype(np.result_type(_precision(X), self.dual_coef_.dtype), copy=False)


def _precision(X: Input) -> type:
    return np.float32 if X.dtype == np.float32 else np.float64


def _coef_precision(X: Input, y: Input, alpha: Input, sample_weight: Input) -> type:
    """The precision that scikit-learn's arithmetic ends in."""
    if X.dtype != np.float32 or np.ptp(alpha):
        return _precision(X)
    unweighted = sample_weight is None or (isinstance(sample_weight, float) and sample_weight == 1)
    weights = np.asarray(np.float32(1) if unweighted else sample_weight)
    narrow = np.can_cast(y.dtype, np.float32) and weights.dtype == np.float32
    return np.float32 if narrow else np.float64


class KernelRidgeClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """One against all: `KernelRidge`, with its parameters, on targets of -1 and 1."""

    __init__ = kernel_ridge.KernelRidge.__init__

    def fit(self, X: Input, y: Input, sample_weight: Input = None) -> Self:
        X, y = validate_data(self, X, y, accept_sparse=_SPARSE)
        check_classification_targets(y)
        binarizer = LabelBinarizer(neg_label=-1)
        targets = binarizer.fit_transform(y).astype(_precision(X))
        targets = column_or_1d(targets) if targets.shape[1] == 1 else targets
        self._regressor = KernelRidge(**self.get_params(deep=False)).fit(X, targets, sample_weight)
        self.classes_ = binarizer.classes_
        self.dual_coef_, self.X_fit_ = self._regressor.dual_coef_, X
        return self

    def decision_function(self, X: Input) -> Output:
        """A score for each class; with two classes, one score that is positive for the second."""
        check_is_fitted(self)
        return self._regressor.predict(validate_data(self, X, accept_sparse=_SPARSE, reset=False))

    def predict(self, X: Input) -> Output:
        scores = self.decision_function(X)
        chosen = scores.argmax(axis=1) if scores.ndim == 2 else (scores > 0).astype(np.intp)
        return self.classes_.take(chosen, mode="clip")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse, tags.input_tags.pairwise = True, self.kernel == "precomputed"
        return tags
