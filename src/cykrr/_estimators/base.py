"""What a fitted model can do. `KRRModel` and `KRRModelCV` differ only in how they are fitted."""

import logging
from collections.abc import Callable
from typing import Any

import numpy as np

from cykrr import metrics
from cykrr._data.validation import is_dask
from cykrr._estimators.params import Params
from cykrr._fitted import prediction, storage, uncertainty
from cykrr._methods.state import Settings, State
from cykrr._runtime.run import Run
from cykrr._solvers import FitReport
from cykrr._types import FilePath, Input, Output, Rows
from cykrr.errors import NotFittedError

logger = logging.getLogger("cykrr")
logger.addHandler(logging.NullHandler())


class Regressor(Params):
    fit_intercept: bool
    standardize: bool
    solver: str
    n_centers: int | None
    max_memory: float | str | None
    n_threads: int | None
    random_state: int | None
    progress: bool | str

    _fitted: State | None = None

    def _run(self) -> Run:
        return Run(self.n_threads, self.max_memory, self.progress, self.random_state)

    def _fit(self, fit: Callable[[Settings, Run], State]) -> None:
        """Run a fit and log it. The state is replaced only if it succeeds."""
        options = Settings(self.fit_intercept, self.standardize, self.solver, self.n_centers)
        try:
            with self._run() as run:
                self._fitted = state = fit(options, run)
        except Exception as error:
            logger.error("fit failed: %s", error)
            raise
        rows = state.n_rows
        logger.info("fitted %d rows × %d features: %s", rows, self.n_features_in_, self.fit_report_)

    @property
    def _state(self) -> State:
        if self._fitted is None:
            raise NotFittedError(
                f"this {type(self).__name__} is not fitted yet: call fit(X, y) first"
            )
        return self._fitted

    def __sklearn_is_fitted__(self) -> bool:
        return self._fitted is not None

    def predict(self, X: Input) -> Output:
        """Predictions, shaped like y. A 1-D X is one row; a Dask X gives a lazy array."""
        with self._run() as run:
            return prediction.predict(self._state, X, run)

    def predict_std(self, X: Input, noise: bool = True) -> Output:
        """The Gaussian-process standard deviation of a new observation, in the units of y.

        With `noise=False`, that of the function itself.
        """
        with self._run() as run:
            return uncertainty.predict_std(self._state, X, noise, run)

    def predict_interval(self, X: Input, coverage: float = 0.9) -> tuple[Output, Output]:
        """(low, high) for a new observation, calibrated on leave-one-out residuals."""
        with self._run() as run:
            return uncertainty.predict_interval(self._state, X, coverage, run)

    def predict_gradient(self, X: Input) -> Output:
        """Derivatives of the prediction in the caller's units: (m, d), or (m, t, d)."""
        with self._run() as run:
            return prediction.predict_gradient(self._state, X, run)

    def loo_predict(self) -> Output:
        """Each training row's prediction from all the others."""
        with self._run() as run:
            return uncertainty.loo_predict(self._state, run)

    def score(self, X: Input, y: Input, sample_weight: Input = None) -> float:
        """R², averaged over the targets."""
        if not any(map(is_dask, (X, y, sample_weight))):
            return metrics.r2(y, self.predict(X), sample_weight)
        from cykrr._fitted.lazy import gather_predictions

        return metrics.r2(*gather_predictions(self.predict, self._state, X, y, sample_weight))

    def save(self, path: FilePath, keep_rows: bool = False) -> None:
        """Write the model to a file that `cykrr.load` opens. An old file survives a failure."""
        storage.save(self._saved(), path, keep_rows)

    def _saved(self) -> storage.Saved:
        return storage.Saved(self._state, self._model_params())

    def _model_params(self) -> dict[str, Any]:
        """The parameters of the `KRRModel` that gives this fit."""
        return self.get_params()

    def _like_y(self, values: Output) -> Output:
        """A copy of (..., t) values, without the last axis if y was 1-D."""
        return values.take(0, axis=-1) if self._state.layout.y_is_1d else values.copy()

    @property
    def dual_coef_(self) -> Output:
        return self._like_y(self._state.require_expansion().dual)

    @property
    def intercept_(self) -> Output:
        return self._like_y(self._state.intercept)

    @property
    def X_fit_(self) -> Rows:
        """The training rows, or Nyström's centres, in the caller's units."""
        X = self._state.require_expansion().rows
        if not isinstance(X, np.ndarray):
            return X.copy()
        view = X.view()
        view.flags.writeable = False
        return view

    @property
    def kernel_(self) -> Any:
        """The kernel, with its scale resolved."""
        return self._state.space.kernel._as_given()

    @property
    def n_features_in_(self) -> int:
        return self._state.layout.n_features

    @property
    def feature_names_in_(self) -> Output:
        labels = self._state.layout.labels
        if labels is None or not all(isinstance(label, str) for label in labels):
            raise AttributeError("feature_names_in_ exists after a fit on named columns")
        return np.array(labels, dtype=object)

    @property
    def fit_report_(self) -> FitReport:
        return self._state.report
