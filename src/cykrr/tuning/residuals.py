"""One kernel's training and held-out residuals, for any alphas."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from .._fitting import Options, Problem, fit_problem
from .._posterior import Posterior, posterior
from .._prediction import predict
from .._run import Run
from .._state import Space, State
from .._types import Array, Index, Input, Rows
from .._validation import Data
from ..errors import LinAlgError
from ..kernels import Function
from .folds import Folds, Plan, Validation

FEW_FOLDS = 6  # up to here, a fit for each fold costs less than blocks of the inverse
LARGE_FOLD = 3000  # rows; past this, a fold's block costs more than a fit without it
BUNDLE_ROWS = 192  # small folds share a block of the inverse, which is then made at GEMM's rate


@dataclass(frozen=True)
class Trial:
    """What all candidates share. Rows are left out by a weight of 0, so X is never sliced."""

    problem: Problem
    plan: Plan
    options: Options
    run: Run

    @property
    def data(self) -> Data:
        return self.problem.data

    def reweighted(self, weights: Array) -> "Trial":
        problem = self.problem._replace(data=replace(self.data, weights=weights))
        return replace(self, problem=problem)

    def without(self, folds: Folds, fold: int) -> "Trial":
        """The trial that trains as this fold does, and validates on its rows."""
        data, rows = self.data, folds.rows[folds.span(fold)]
        trial = self.reweighted(folds.training_weights(fold, data.weights, len(data.y)))
        return replace(trial, plan=Validation(data.X[rows], data.y[rows]))

    def fit(self, space: Space, alpha: Input) -> State:
        return fit_problem(space, self.problem, alpha, self.options, self.run)

    @cached_property
    def scored(self) -> Plan:
        """The plan, without rows of weight 0."""
        return self.plan.among(self.data.weights) if isinstance(self.plan, Folds) else self.plan

    @cached_property
    def positions(self) -> Index:
        """Where the scored rows stand among the active ones."""
        assert isinstance(self.scored, Folds)
        active = self.data.active
        return (
            self.scored.rows if isinstance(active, slice) else active.searchsorted(self.scored.rows)
        )

    @cached_property
    def trained(self) -> tuple[Array, Array]:
        """The (targets, rows) values and the weights of the active rows."""
        return self._values(self.data.active)

    @cached_property
    def held(self) -> tuple[Array, Array]:
        """The (targets, rows) values and the weights of the scored rows, fold by fold."""
        if isinstance(self.scored, Validation):
            return np.ascontiguousarray(self.scored.y.T), np.ones(len(self.scored.y))
        return self._values(self.scored.rows)

    def _values(self, rows: Index | slice) -> tuple[Array, Array]:
        y, weights = np.ascontiguousarray(self.data.y.T[:, rows]), self.data.weights
        return y, np.ones(y.shape[1]) if weights is None else weights[rows]


class Residuals(NamedTuple):
    """(alphas, targets, rows) values of y - prediction; NaN for an alpha that cannot be solved."""

    trained: Array
    held: Array


def predictions(state: State, X: Rows, run: Run) -> Array:
    """(targets, rows)."""
    values: Array = predict(state, X, run).reshape(X.shape[0], len(state.alphas)).T
    return values


def _leave_out(found: Posterior, trial: Trial, folds: Folds) -> Array:
    """Held-out residuals in closed form, from the fit to all rows."""
    positions, run = trial.positions, trial.run
    if folds.largest == 1:
        return found.held_out(run).residuals[positions].T
    held, bounds = np.empty_like(trial.held[0]), folds.bundles(BUNDLE_ROWS)
    for bundle in run.track(range(len(bounds) - 1), "folds"):
        starts = folds.starts[bounds[bundle] : bounds[bundle + 1] + 1]
        P, c = found.equations(positions[starts[0] : starts[-1]], run)
        for part in map(slice, starts[:-1] - starts[0], starts[1:] - starts[0]):
            held[:, starts[0] :][:, part] = np.linalg.solve(P[part, part], c[part]).T
    return held


class Path:
    """One kernel in one trial. It keeps the work that alphas share."""

    def __init__(self, space: Space, trial: Trial) -> None:
        self.space, self.trial = space, trial
        self.failure: Exception | None = None  # why an alpha could not be solved
        self.state: State | None = None  # the latest fit
        # A built-in kernel can overflow at one gamma; a function's errors are the caller's to see.
        self._unsolved = LinAlgError if isinstance(space.kernel, Function) else ValueError

    def residuals(self, alphas: Array) -> Residuals:
        trial = self.trial
        found = Residuals(
            *(np.empty((len(alphas), *y.shape)) for y, _ in (trial.trained, trial.held))
        )
        for index in trial.run.track(range(len(alphas)), "alphas"):
            try:
                found.trained[index], found.held[index] = self._fit(float(alphas[index]))
            except self._unsolved as error:
                found.trained[index] = found.held[index] = np.nan
                self.failure = error.with_traceback(None)
        return found

    def _fit(self, alpha: float) -> tuple[Array, Array]:
        """By the model's own fit, which refuses what rounding has spoilt."""
        trial, plan, run = self.trial, self.trial.scored, self.trial.run
        self.state = state = trial.fit(self.space, alpha)
        trained = trial.trained[0] - predictions(state, trial.data.X[trial.data.active], run)
        if isinstance(plan, Validation):
            return trained, plan.y.T - predictions(state, plan.X, run)
        if plan.trains is None and len(plan) > FEW_FOLDS and plan.largest <= LARGE_FOLD:
            found = posterior(state, alpha, slice(None), run)
            state.posteriors.clear()
            return trained, _leave_out(found, trial, plan)
        held = np.array(trial.held[0])
        for fold in range(len(plan)):
            part = trial.without(plan, fold)
            assert isinstance(part.plan, Validation)
            held[:, plan.span(fold)] -= predictions(part.fit(self.space, alpha), part.plan.X, run)
        return trained, held
