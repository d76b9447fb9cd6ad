"""scikit-learn estimators over cykrr's core. Needs the `sklearn` extra."""

import warnings
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import eigh, qr
from sklearn import kernel_ridge
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics.pairwise import pairwise_kernels
from sklearn.preprocessing import LabelBinarizer
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from cykrr._data.frames import has_null_category, without_stored_index
from cykrr._data.validation import as_alphas, as_columns, as_table, as_targets, as_weights, dense
from cykrr._estimators.model import KRRModel
from cykrr._methods.state import alpha_groups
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


def _validated(estimator: BaseEstimator, X: Input, *y: Input, **options: Any) -> Any:
    """scikit-learn's checks, which would read a null category or a stored index as numbers."""
    X = without_stored_index(X)
    if has_null_category(X):
        as_table(X, "X")  # which names a cell that is no number
    return validate_data(estimator, X, *y, accept_sparse=_SPARSE, **options)


def _range_of(K: Array) -> tuple[Array, Array]:
    """Q and M, where K = Q M Qᵀ but for rounding, and Q has as few orthonormal columns as it can.

    The rank is judged at a unit diagonal, so that no huge row decides it.
    """
    roots = np.sqrt(np.abs(K.diagonal()))
    roots[roots == 0] = 1
    values, vectors = eigh(K / roots / roots[:, None], overwrite_a=True, driver="evd")
    noise = max(_NOISE_ULPS, len(K) ** 0.5 / 2) * np.finfo(float).eps * np.abs(values).max()
    kept = np.abs(values) > noise
    order = np.argsort(-roots)  # with the largest rows first, QR keeps the small ones accurate
    Q, R, pivots = qr((vectors[:, kept] * roots[:, None])[order], mode="economic", pivoting=True)
    return np.asarray(Q[order.argsort()], float), (R * values[kept][pivots]) @ R.T


def _least_squares(
    K: Array, y: Input, alpha: Input, sample_weight: Input, fit_intercept: bool
) -> tuple[Array, Array]:
    """The shortest c that minimises the weighted residual, and the intercept."""
    Y, weights = as_columns(as_targets(y, len(K))), as_weights(sample_weight, len(K))
    weights = np.ones(len(K)) if weights is None else weights
    shares = weights / weights.sum() * fit_intercept
    means, mean_y = shares @ K, shares @ Y
    roots = np.sqrt(weights)[:, None]
    Q, M = _range_of((K - means - means[:, None] + means @ shares) * roots * roots.T)
    right, coef = Q.T @ (roots * (Y - mean_y)), np.empty_like(Y)
    for each, targets in alpha_groups(as_alphas(alpha, Y.shape[1])):
        coef[:, targets] = roots * (
            Q @ np.linalg.solve(M + each * np.eye(len(M)), right[:, targets])
        )
    return coef.reshape(np.shape(y)), (mean_y - means @ coef).reshape(np.shape(y)[1:])


class KernelRidge(kernel_ridge.KernelRidge):  # type: ignore[misc]
    """`sklearn.kernel_ridge.KernelRidge`, with its parameters, attributes, defaults and results.

    Examples
    --------
    >>> from cykrr.sklearn import KernelRidge
    >>> KernelRidge(alpha=1.0).fit([[1.0], [2.0]], [1.0, 2.0]).predict([[6.0]]).round(3)
    array([5.])
    """

    _fit_intercept = False  # the classifier sets it

    _intercept: Output = 0.0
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

    def fit(self, X: Input, y: Input, sample_weight: ArrayLike | None = None) -> Self:
        """Fit. A singular system gets a warning and its least-squares solution."""
        self._validate_params()
        if _is_plain(X, 2) and _is_plain(y, 1, 2):
            validate_data(self, X, y, skip_check_array=True)
        else:
            X, y = _validated(self, X, y, multi_output=True, y_numeric=True)
            y = dense(y)
        kernel = self._compiled_kernel()
        rows = X if kernel else self._matrix(X)
        try:
            model = KRRModel(kernel or "precomputed", self.alpha, fit_intercept=self._fit_intercept)
            model.fit(rows, y, sample_weight)
            coef, intercept = model.dual_coef_, model.intercept_
            compiled = model if kernel else None
        except LinAlgError:
            warnings.warn(
                "Singular matrix in solving dual problem. Using least-squares solution instead.",
                stacklevel=2,
            )
            K = self._matrix(X) if kernel else rows
            coef, intercept = _least_squares(K, y, self.alpha, sample_weight, self._fit_intercept)
            compiled = None
        self._intercept = intercept
        self.dual_coef_: Output = coef.astype(
            _coef_precision(X, y, self.alpha, sample_weight), copy=False
        )
        self.X_fit_ = X
        self._model = compiled
        return self

    def predict(self, X: Input) -> Output:
        """Predictions: float32 if all the data is, and float64 otherwise."""
        if not hasattr(self, "dual_coef_"):
            check_is_fitted(self, "dual_coef_")
        named = hasattr(self, "feature_names_in_")
        if named or not (self._model and _is_plain(X, 2) and X.shape[1] == self.n_features_in_):
            X = _validated(self, X, reset=False)
        if self._model:
            values = self._model.predict(X)
        else:
            values = self._matrix(X, self.X_fit_) @ self.dual_coef_ + self._intercept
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
    """One against all: kernel ridge regression on targets of -1 and 1.

    Parameters
    ----------
    alpha, kernel, gamma, degree, coef0, kernel_params
        As for `KernelRidge`.
    fit_intercept : bool, default=True
        Whether to add an unpenalised intercept, which classes of unequal size need.

    Attributes
    ----------
    classes_ : ndarray
    dual_coef_ : ndarray of shape (n,) for two classes, or (n, classes)
    intercept_ : float, or ndarray of shape (classes,)
    X_fit_ : ndarray or sparse matrix of shape (n, d)

    Examples
    --------
    >>> from cykrr.sklearn import KernelRidgeClassifier
    >>> model = KernelRidgeClassifier().fit([[1], [2], [8], [9]], ["low", "low", "high", "high"])
    >>> model.predict([[0], [7]]).tolist()
    ['low', 'high']
    """

    def __init__(
        self,
        alpha: ArrayLike = 1,
        *,
        kernel: str | Callable[..., float] = "linear",
        gamma: float | None = None,
        degree: float = 3,
        coef0: float = 1,
        kernel_params: dict[str, Any] | None = None,
        fit_intercept: bool = True,
    ) -> None:
        self.alpha = alpha
        self.kernel = kernel
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0
        self.kernel_params = kernel_params
        self.fit_intercept = fit_intercept

    def fit(self, X: Input, y: Input, sample_weight: ArrayLike | None = None) -> Self:
        """Fit to the rows of X and their labels y, and return the classifier."""
        X, y = _validated(self, X, y)
        check_classification_targets(y)
        binarizer = LabelBinarizer(neg_label=-1)
        targets = binarizer.fit_transform(y).astype(_precision(X))
        targets = column_or_1d(targets) if targets.shape[1] == 1 else targets
        params = self.get_params(deep=False)
        fit_intercept = params.pop("fit_intercept")
        regressor = KernelRidge(**params)
        regressor._fit_intercept = fit_intercept
        self._regressor = regressor.fit(X, targets, sample_weight)
        self.intercept_ = regressor._intercept
        self.classes_ = binarizer.classes_
        self.dual_coef_, self.X_fit_ = self._regressor.dual_coef_, X
        return self

    def decision_function(self, X: Input) -> Output:
        """A score for each class; with two classes, one score that is positive for the second."""
        check_is_fitted(self)
        return self._regressor.predict(_validated(self, X, reset=False))

    def predict(self, X: Input) -> Output:
        """The label of the highest score, for each row."""
        scores = self.decision_function(X)
        chosen = scores.argmax(axis=1) if scores.ndim == 2 else (scores > 0).astype(np.intp)
        return self.classes_.take(chosen, mode="clip")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse, tags.input_tags.pairwise = True, self.kernel == "precomputed"
        return tags
