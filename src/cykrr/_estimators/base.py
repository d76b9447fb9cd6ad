"""What a fitted model can do. `KRRModel` and `KRRModelCV` differ only in how they are fitted."""

import logging
import os
import secrets
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from threading import RLock
from typing import Any, Literal, Self, cast, overload

from numpy.typing import ArrayLike, NDArray

from cykrr import metrics
from cykrr._data.validation import is_dask
from cykrr._estimators.attributes import Attributes
from cykrr._fitted import effects, intervals, prediction, selection, storage, uncertainty
from cykrr._methods import choose
from cykrr._methods.small import predict_row
from cykrr._methods.state import Settings, State
from cykrr._runtime.run import Run
from cykrr._types import Array, FilePath, Index, Seed, TableLike
lazy from cykrr._fitted.lazy import gather_predictions
lazy from cykrr._fitted.parts import Parts

logger = logging.getLogger("cykrr")
logger.addHandler(logging.NullHandler())

_GENERATORS = ("RandomState", "Generator")  # by name, because numpy.random is slow to import


class Regressor(Attributes, ABC):
    fit_intercept: Any
    standardize: Any
    encode: bool = False
    solver: str
    n_centers: int | None
    max_memory: float | str | None
    n_threads: int | None
    random_state: Seed
    progress: bool | str
    _parts: Parts | None = None  # after a fit on Dask. The state is then that of a sample

    def _run(self) -> Run:
        seed: Any = self.random_state
        if seed is None:
            seed = secrets.randbits(32)
        elif type(seed).__name__ in _GENERATORS:  # as scikit-learn's ensembles pass
            seed = int.from_bytes(seed.bytes(4))
        return Run(self.n_threads, self.max_memory, self.progress, seed)

    def _state_for(self, X: TableLike) -> State:
        """The fitted state, for the caller's new rows."""
        state = self._state
        if state.layout.columns is not None:
            state.layout.refuse_ambiguous(X)
        return state

    def _for_rows(self, compute: Callable[[State, Any, Run], Any], X: TableLike) -> Array:
        """What takes each row by itself, wherever the model's own rows are."""
        with self._run() as run:
            state, parts = self._state_for(X), self._parts
            return cast(
                Array, parts.answer(compute, state, X, run) if parts else compute(state, X, run)
            )

    def _require_rows(self, job: str) -> None:
        if self._parts:
            self._parts.refuse(job)

    def _settings(self) -> Settings:
        return Settings(
            self.fit_intercept, self.standardize, self.solver, self.n_centers, self.encode
        )

    def _lock(self) -> RLock:
        """Fits of one model take turns. A forked process waits for none of its parent's."""
        locks: dict[int, RLock] = self.__dict__.setdefault("_locks", {})
        return locks.setdefault(os.getpid(), RLock())

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_locks"}

    def _fit(self, fit: Callable[[Settings, Run], State]) -> None:
        """Run a fit and log it. The state is replaced only if it succeeds."""
        try:
            with self._lock(), self._run() as run:
                self._fitted = state = fit(self._settings(), run)
        except Exception as error:
            logger.error("fit failed: %s", error)
            raise
        n_features = state.layout.n_features
        logger.info("fitted %d rows × %d features: %s", state.n_rows, n_features, state.report)

    @abstractmethod
    def fit(self, X: TableLike, y: TableLike, sample_weight: ArrayLike | None = None) -> Self: ...

    def partial_fit(
        self, X: TableLike, y: TableLike, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Add rows to the model, with its kernel, alpha and scaling held fixed.

        The result is that of a fresh fit to all the rows. The first call is `fit`. An exact model
        then keeps its Cholesky factor, and extends it: k more rows cost n²k flops.

        New categories get features, which come last and have the median scale. In a tuned model,
        so does a feature that begins to vary.

        Parameters
        ----------
        X : array-like, data frame or sparse matrix of shape (k, d)
        y : array-like of shape (k,) or (k, t)
        sample_weight : array-like of shape (k,), optional

        Returns
        -------
        self
        """
        with self._lock():
            if self._fitted is None:
                return self.fit(X, y, sample_weight)
            self._require_rows("partial_fit")
            self._fit(partial(choose.extend, self._state_for(X), X, y, sample_weight))
        return self

    @overload
    def predict(
        self, X: TableLike, return_std: Literal[False] = False, return_cov: Literal[False] = False
    ) -> Array: ...
    @overload
    def predict(
        self, X: TableLike, return_std: bool = False, return_cov: bool = False
    ) -> tuple[Array, Array]: ...
    def predict(
        self, X: TableLike, return_std: bool = False, return_cov: bool = False
    ) -> Array | tuple[Array, Array]:
        """Predict y.

        Parameters
        ----------
        X : array-like, data frame or sparse matrix of shape (m, d)
            A 1-D X is one row, and its results have no m axis. A Dask X gives a lazy array.
        return_std, return_cov : bool, default=False
            Whether to return the function's standard deviation, or its covariance, as well. As in
            scikit-learn's Gaussian process, neither includes the noise.

        Returns
        -------
        predictions : ndarray of shape (m,) or (m, t)
        std : ndarray of shape (m,) or (m, t), only with `return_std`
        cov : ndarray of shape (m, m) or (m, m, t), only with `return_cov`
        """
        state, alone = self._state_for(X), not (return_std or return_cov)
        if alone and not self._parts and (quick := predict_row(state, X)) is not None:
            return cast(Array, quick)
        if alone:
            return self._for_rows(prediction.predict, X)
        if return_std and return_cov:
            raise ValueError("ask for return_std or return_cov, not both")
        if return_std:
            return self.predict(X), self.predict_std(X, noise=False)
        with self._run() as run:
            covariance = uncertainty.predict_covariance(state, X, run)
        return self.predict(X), covariance

    def predict_std(self, X: TableLike, noise: bool = True) -> Array:
        """Give the Gaussian-process standard deviation, in the units of y.

        It trusts the Gaussian-process model. For error bars, prefer `predict_interval`.

        Parameters
        ----------
        X : array-like, data frame or sparse matrix of shape (m, d)
        noise : bool, default=True
            True for a new observation, and False for the function itself.

        Returns
        -------
        ndarray of shape (m,) or (m, t)
        """
        return self._for_rows(lambda s, X, run: uncertainty.predict_std(s, X, noise, run), X)

    def predict_interval(self, X: TableLike, coverage: float = 0.9) -> tuple[Array, Array]:
        """Give bounds on a new observation, calibrated on held-out rows.

        Those are the search's for a tuned model, or else each training row with its copies. The
        bounds widen where data is thin, and where noise is larger.

        Parameters
        ----------
        X : array-like, data frame or sparse matrix of shape (m, d)
        coverage : float, default=0.9
            The share of new observations that should fall between the bounds.

        Returns
        -------
        low, high : ndarray of shape (m,) or (m, t)
        """
        both = self.predict_quantiles(X, intervals.levels_for(coverage))
        return both[..., 0].copy(), both[..., 1].copy()

    def sample_y(self, X: TableLike, n_samples: int = 1, random_state: Seed = 0) -> Array:
        """Draw functions from the Gaussian process, whose covariance `return_cov` gives.

        Parameters
        ----------
        X : array-like, data frame or sparse matrix of shape (m, d)
        n_samples : int, default=1
        random_state : int, NumPy generator or None, default=0

        Returns
        -------
        ndarray of shape (m, n_samples) or (m, t, n_samples)
            The functions' values, without noise.
        """
        with self._run() as run:
            return uncertainty.sample_y(self._state_for(X), X, n_samples, random_state, run)

    def predict_quantiles(self, X: TableLike, quantiles: ArrayLike) -> Array:
        """Give quantiles of a new observation, calibrated as for `predict_interval`.

        Parameters
        ----------
        X : array-like, data frame or sparse matrix of shape (m, d)
        quantiles : array-like of shape (q,)
            Each between 0 and 1. A higher one never gives a lower value.

        Returns
        -------
        ndarray of shape (m, q) or (m, t, q)
        """
        return self._for_rows(
            lambda s, X, run: intervals.predict_quantiles(s, X, quantiles, run), X
        )

    def predict_gradient(self, X: TableLike) -> Array:
        """Differentiate the prediction by each feature, in the caller's units.

        Parameters
        ----------
        X : array-like, data frame or sparse matrix of shape (m, d)

        Returns
        -------
        ndarray of shape (m, d) or (m, t, d)
            At a kink of the kernel, 0 is taken.
        """
        return self._for_rows(prediction.predict_gradient, X)

    def loo_predict(self) -> Array:
        """Predict each training row from all the others, with scaling and centres held fixed.

        Returns
        -------
        ndarray of shape (n,) or (n, t)
        """
        self._require_rows("loo_predict")
        with self._run() as run:
            return uncertainty.loo_predict(self._state, run)

    def effects(self) -> dict[str, NDArray[Any]]:
        """Give each input column's mean marginal effect, its standard error and its importance.

        Returns
        -------
        dict of ndarray
            Columns with a row for each input column, or for each category of a text column.
            `feature` is the name. `effect` is the mean slope over the training rows; for a column
            of two values, the mean change from the lower to the higher; for a category, that from
            the commonest one. `effect ± 1.96 * std_error` is a 95% interval, which is infinite for
            a column that others determine. `importance` is the deviation of the predictions that
            the column causes, in the units of y. With several targets, the last three have a column
            for each.
        """
        with self._run() as run:
            return effects.effects(self._state, run)

    def most_uncertain(self, X: TableLike, count: int) -> Index:
        """Choose the rows to measure next.

        Parameters
        ----------
        X : array-like, data frame or sparse matrix of shape (m, d)
            The rows to choose from.
        count : int

        Returns
        -------
        ndarray of shape (count,)
            Positions in X. Each has the largest variance, given measurements at those before it.
        """
        with self._run() as run:
            return selection.most_uncertain(self._state_for(X), X, count, run)

    def score(self, X: TableLike, y: TableLike, sample_weight: ArrayLike | None = None) -> float:
        """Give R², averaged over the targets.

        Parameters
        ----------
        X : array-like, data frame or sparse matrix of shape (m, d)
        y : array-like of shape (m,) or (m, t)
        sample_weight : array-like of shape (m,), optional

        Returns
        -------
        float
        """
        y = self._state.layout.ordered(y)
        if not any(map(is_dask, (X, y, sample_weight))):
            return metrics.r2(y, self.predict(X), sample_weight)
        return metrics.r2(*gather_predictions(self.predict, self._state, X, y, sample_weight))

    def save(self, path: FilePath, keep_rows: bool = False) -> None:
        """Write the model to a file that `cykrr.load` opens. An old file survives a failure.

        Parameters
        ----------
        path : str or path-like
        keep_rows : bool, default=False
            Whether to save the training rows that predictions do not need: those of a linear or
            Nyström model, and those of weight 0. `loo_predict` and `predict_std` need them.
        """
        self._require_rows("save")
        storage.save(self._saved(), path, keep_rows)

    def _saved(self) -> storage.Saved:
        return storage.Saved(self._state, self._model_params(), start=self._run)

    def _model_params(self) -> dict[str, Any]:
        """The parameters of the `KRRModel` that gives this fit."""
        return self.get_params()
