"""What a fit leaves for the caller to read."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from cykrr._data.columns import Columns
from cykrr._estimators.params import Params
from cykrr._methods.state import State
from cykrr._solvers import FitReport
from cykrr._types import Array, Index, Rows
from cykrr.errors import NotFittedError
from cykrr.kernels import Kernel, Linear


@cache
def _also(foreign: type) -> type[NotFittedError]:
    def pickled(error: Exception) -> tuple[type, Any]:
        return NotFittedError, error.args

    return type("NotFittedError", (NotFittedError, foreign), {"__reduce__": pickled})


def not_fitted(estimator: object) -> NotFittedError:
    """The error, which is scikit-learn's too in any program that could catch that."""
    theirs = sys.modules.get("sklearn.exceptions")
    kind = _also(theirs.NotFittedError) if theirs else NotFittedError
    return kind(f"this {type(estimator).__name__} is not fitted yet: call fit(X, y) first")


class Attributes(Params):
    _fitted: State | None = None

    @property
    def _state(self) -> State:
        if self._fitted is None:
            raise not_fitted(self)
        return self._fitted

    def __sklearn_is_fitted__(self) -> bool:
        return self._fitted is not None

    def _like_y(self, values: Array) -> Array:
        """A copy of (..., t) values, without the last axis if y was 1-D."""
        copy: Any = values.take(0, axis=-1) if self._state.layout.y_is_1d else values.copy()
        return cast(Array, copy)

    @property
    def dual_coef_(self) -> Array:
        """The coefficient of each row of `X_fit_`, of shape (n,) or (n, t)."""
        return self._like_y(self._state.require_expansion().dual)

    @property
    def coef_(self) -> Array:
        """The linear kernel's slopes, in the caller's units of X: of shape (d,) or (t, d)."""
        state = self._state
        if state.slopes is None or state.space.kernel != Linear() or state.space.warp:
            raise AttributeError("coef_ exists for the linear kernel, with no warp. See effects().")
        deviation = state.space.scaling.deviation[:, None] if state.space.scaling else 1
        return self._like_y(state.slopes / deviation).T

    @property
    def intercept_(self) -> Array:
        """The intercept, or 0 without one: a number, or of shape (t,)."""
        return self._like_y(self._state.intercept)

    @property
    def X_fit_(self) -> Rows:
        """The training rows, or Nyström's centres, in the caller's units and read-only."""
        state = self._state
        X = (
            state.require_training().X
            if state.method.n_neighbors
            else state.require_expansion().rows
        )
        if not isinstance(X, np.ndarray):
            return X.copy()
        view = X.view()
        view.flags.writeable = False
        return view

    @property
    def outliers_(self) -> Index:
        """The positions of the training rows that were left out for their wrong targets."""
        return np.array(self._state.outliers, np.intp)

    @property
    def kernel_(self) -> Kernel | Callable[..., Any] | str:
        """The kernel, with its scale resolved; or the callable, or "precomputed"."""
        kernel: Kernel = self._state.space.kernel._as_given()
        return kernel

    @property
    def n_features_in_(self) -> int:
        """The number of columns of the X that was fitted."""
        layout = self._state.layout
        return len(layout.columns.labels) if layout.columns else layout.n_features

    @property
    def feature_names_in_(self) -> NDArray[np.object_]:
        """The names of those columns, after a fit on a frame. They can be assigned."""
        columns = self._state.layout.columns
        labels = columns.labels if columns else None
        if labels is None or not all(isinstance(label, str) for label in labels):
            raise AttributeError("feature_names_in_ exists after a fit on named columns")
        return np.array(labels, dtype=object)

    @feature_names_in_.setter
    def feature_names_in_(self, names: Sequence[str] | None) -> None:
        layout = self._state.layout
        if names is not None and len(names) != self.n_features_in_:
            raise ValueError(f"there are {len(names)} names for {self.n_features_in_} features")
        columns = None if names is None else Columns(tuple(map(str, names)))
        if layout.columns and layout.columns.encoders:  # which cannot do without names
            columns = replace(layout.columns, labels=(columns or layout.columns).labels)
        self._fitted = replace(self._state, layout=layout._replace(columns=columns))

    @property
    def columns_(self) -> dict[str | int, str]:
        """What each column became, after a fit on a frame."""
        columns = self._state.layout.columns
        if columns is None:
            raise AttributeError("columns_ exists after a fit on a data frame")
        return columns.describe()

    @property
    def fit_report_(self) -> FitReport:
        """How the fit was solved: `solver`, `iterations`, `rank`, `backward_error`, `abandoned`."""
        return self._state.report
