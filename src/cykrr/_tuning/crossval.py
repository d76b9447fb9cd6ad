"""What all the candidates of one search share: rows, folds and settings."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from cykrr._data.power import Power
from cykrr._data.problem import Problem
from cykrr._data.targets import Treatment
from cykrr._data.validation import Data, as_rows
from cykrr._methods.choose import fit_problem, method_for
from cykrr._methods.state import FeatureSpace, Method, Settings, State
from cykrr._operators.basis import row_bytes
from cykrr._runtime.run import Run
from cykrr._solvers import costs
from cykrr._tuning.folds import Folds, Plan, Validation
from cykrr._types import Array, Index, Input, Rows

EXACT_ROWS = 5000  # past these, leave-one-out takes longer than two fits
HELD_SHARE = 0.1  # of the rows, which are then held out in its place
MOST_HELD_ROWS = 20_000
MOST_FEATURE_BYTES = 256e6  # of rows × centres, for leave-one-out under Nyström


class PathResiduals(NamedTuple):
    """(alphas, targets, rows) values of y - prediction; NaN for an alpha that is not solved."""

    trained: Array
    held: Array


@dataclass(frozen=True)
class CrossValidation:
    """Rows are left out by a weight of 0, so X is never copied.

    With `n_centers`, X is the caller's own table, in any dtype.
    """

    problem: Problem
    plan: Plan
    settings: Settings
    run: Run
    copies: Index | None = None  # a number for each row, which its copies share
    flexible: bool = False  # whether one held-out sample may take the place of the folds

    @property
    def data(self) -> Data:
        return self.problem.data

    @property
    def is_approximate(self) -> bool:
        """Whether the fit has only centres."""
        centres, neighbours = self.settings.counts
        return centres is not None and centres < self.data.n_active and not neighbours

    def method(self, space: FeatureSpace) -> Method:
        return method_for(space, self.data, self.settings)

    def rank(self, space: FeatureSpace) -> int:
        """The size of this kernel's system: its rows, features or centres."""
        return self.method(space).rank(self.data)

    def bytes_held(self, space: FeatureSpace) -> float:
        """What a fit or a sweep makes of X. It is refused if that alone is too much."""
        before = self.run.held
        with self.method(space).holding(space, self.compact.data, self.run):
            return self.run.held - before

    def rows(self, index: Index | slice) -> Rows:
        return as_rows(self.data.X[index], "X")

    def batches(self, X: Rows, active: Index | slice, size: float) -> Iterator[Rows]:
        """X[active] in checked batches, for work that takes `size` bytes a row."""
        index, everything = np.arange(X.shape[0])[active], isinstance(active, slice)
        size += 3 * row_bytes(self.data.X)
        for part in self.run.batches(len(index), 0, size, "rows"):
            yield as_rows(X[part if everything else index[part]], "X")

    def fold_numbers(self) -> Index:
        """For each row, the last fold that holds it out, or a number of its own."""
        numbers = -1 - np.arange(len(self.data.y))
        if isinstance(self.plan, Folds):
            numbers[self.plan.rows] = self.plan.numbers
        return numbers

    def reweighted(self, weights: Array) -> CrossValidation:
        problem = self.problem._replace(data=replace(self.data, weights=weights))
        return replace(self, problem=problem)

    def with_power(self, power: Power | None) -> CrossValidation:
        """With this power of the targets."""
        if power is None:
            return self
        plan, problem = self.plan, self.problem._replace(data=Treatment(power).of(self.data))
        if isinstance(plan, Validation):
            plan = plan._replace(y=power.forward(plan.y))
        return replace(self, problem=problem, plan=plan)

    def without_outliers(self, rows: tuple[int, ...]) -> CrossValidation:
        data = Treatment(None, rows).of(self.data)
        return replace(self, problem=self.problem._replace(data=data))

    def without(self, folds: Folds, fold: int) -> CrossValidation:
        """The one that trains as this fold does, and validates on its rows."""
        data, rows = self.data, folds.rows[folds.span(fold)]
        size = len(rows) * row_bytes(data.X)
        self.run.require(size, "A fold's copy of its rows", "use more folds")
        cv = self.reweighted(folds.training_weights(fold, data.weights, len(data.y)))
        return replace(cv, plan=Validation(data.X[rows], data.y[rows]))

    def sample(self, size: int) -> CrossValidation:
        """The same, on `size` random rows. A larger sample contains a smaller one."""
        data = self.data
        if size >= data.n_active:
            return self
        weights = np.ones(len(data.y)) if data.weights is None else data.weights.copy()
        order = self.run.rng().permutation(np.flatnonzero(weights))
        if isinstance(self.scored, Folds):  # a small test set must not be sampled away
            first = np.zeros(len(order), bool)
            first[np.flatnonzero(np.isin(order, self.scored.rows))[: size // 4]] = True
            order = np.concatenate([order[first], order[~first]])
        weights[order[size:]] = 0
        return self.reweighted(weights)

    def within_reach(self, rank: int) -> CrossValidation:
        """Hold out one random sample, if leave-one-out would take too long or too much memory."""
        n, run = self.data.n_active, self.run
        if not self.flexible or not isinstance(self.scored, Folds):
            return self
        if self.is_approximate:
            fits = 8 * n * rank <= MOST_FEATURE_BYTES and run.fits(16 * n * rank)
        else:
            fits = rank <= EXACT_ROWS and run.fits(costs.memory("cholesky", rank, 0))
        size = min(MOST_HELD_ROWS, int(HELD_SHARE * n))
        return self if fits else replace(self, plan=self.scored.merged(size, run.rng()))

    def active_data(self) -> Data:
        """A checked copy of the rows of positive weight."""
        data = self.data[self.data.active]
        return replace(data, X=as_rows(data.X, "X", copy=True), y=np.asfortranarray(data.y))

    @cached_property
    def compact(self) -> Problem:
        """The problem, for an exact fit. With `n_centers`, that has few rows: they are copied."""
        if (self.settings.n_centers or 0) < self.data.n_active:
            return self.problem
        return self.problem._replace(data=self.active_data())

    def fit(self, space: FeatureSpace, alpha: Input) -> State:
        return fit_problem(space, self.compact, alpha, self.settings, self.run)

    @cached_property
    def scored(self) -> Plan:
        """The plan, without rows of weight 0."""
        return self.plan.among(self.data.weights) if isinstance(self.plan, Folds) else self.plan

    @cached_property
    def positions(self) -> Index:
        """Where the scored rows stand among the active ones."""
        assert isinstance(self.scored, Folds)
        active, rows = self.data.active, self.scored.rows
        return rows if isinstance(active, slice) else active.searchsorted(rows)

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
