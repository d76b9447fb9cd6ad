"""Variances and held-out residuals, each from the fit of its row's leaf. Centres stay fixed."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from cykrr._data.problem import Problem
from cykrr._data.scaling import root_of_dots
from cykrr._data.validation import dense
from cykrr._methods.dual import Dual
from cykrr._methods.neighbours.function import by_home, encoded_rows, local_sum
from cykrr._methods.posterior import Posterior
from cykrr._methods.state import Settings, State
from cykrr._operators.local_fits import (
    NONE_ABSENT,
    LocalFits,
    Queries,
)
from cykrr._operators.neighbourhoods import RowSets
from cykrr._runtime.run import Run
from cykrr._types import Array, Index, Rows

AMPLITUDE_LEAVES = 16  # whose rows give the size of the function


class LeafFits:
    """The leaves' fits for one alpha, at encoded rows and without some training rows."""

    def __init__(self, state: State, alpha: float, targets: Index | slice) -> None:
        self.function = function = local_sum(state)
        self.targets, like, leaves = targets, function.like, function.leaves
        gather = partial(function.systems, alpha, targets)
        self._fits = LocalFits(like, gather, state.fit_intercept, leaves.size, leaves.around)
        self.least_noise = function.least_ridge * float(like.diagonal(like.rows).mean())

    def predict(self, X: Rows, folds: Index, absent: RowSets, run: Run) -> tuple[Array, Array]:
        """The means and variances, each without its fold's rows."""
        function = self.function
        queries = Queries(X, function.leaves.tree.homes(dense(X)), folds, absent)
        means, variances = self._fits.predict(queries, function.leaves.size, run)
        return means + (function.far(X, run) + function.intercept)[:, self.targets], variances

    def __call__(self, X: Rows, run: Run) -> Array:
        return self.predict(X, np.zeros(X.shape[0], np.intp), NONE_ABSENT, run)[1]

    def held_out(self, X: Rows, folds: Index, absent: dict[int, Index], run: Run) -> Array:
        """The variances, each without the training rows that are absent from its fold."""
        numbers, places = np.unique(folds, return_inverse=True)
        variances = self.predict(
            X, places, RowSets([absent[i] for i in numbers.tolist()], -1), run
        )[1]
        return np.where(np.isfinite(variances), variances, self.function.like.diagonal(X))

    def residuals(self, rows: Index, starts: Index, run: Run) -> tuple[Array, Array]:
        """With the training rows[starts[i]:starts[i + 1]] left out; and their variances."""
        data, folds = self.function.data, RowSets(np.split(rows, starts[1:-1]), -1)
        X = encoded_rows(self.function.space, data.X, rows)
        means, variances = self.predict(X, folds.owners, folds, run)
        return data.y[rows][:, self.targets] - means, variances


class LocalPosterior(Posterior):
    def __init__(self, state: State, alpha: float, targets: Index | slice, run: Run) -> None:
        self._fits, self._layout = LeafFits(state, alpha, targets), state.layout
        self._function = function = self._fits.function
        self._alpha = max(alpha, self._fits.least_noise)
        self._active = np.arange(len(function.data.y))[function.data.active]
        self.noise = float(np.median(function.data.ridge(self._alpha)))
        rows = function.leaves.scouts(AMPLITUDE_LEAVES, run)
        residuals, variances = self._fits.residuals(rows, np.arange(len(rows) + 1), run)
        scores = residuals / np.sqrt(variances + function.data[rows].ridge(self._alpha))[:, None]
        self.amplitude = root_of_dots(scores, scores) / len(rows) ** 0.5

    def row_cost(self) -> tuple[float, float]:
        return self._function.row_cost()

    def variance(self, X: Rows, run: Run) -> Array:
        return self._fits(X, run)

    def fold_residuals(self, rows: Index, starts: Index, run: Run) -> Array:
        return self._fits.residuals(self._active[rows], starts, run)[0]

    def _hold_out(self, run: Run) -> Array:
        leaves = self._function.leaves
        residuals = np.empty((len(self._function.data.y), len(self.amplitude)))
        for part in run.batches(len(leaves.rows), leaves.size**2, 0, "leave-one-out"):
            rows = leaves.rows[part]
            residuals[rows] = self._fits.residuals(rows, np.arange(len(rows) + 1), run)[0]
        return residuals[self._active]

    def _exact(self, leaf: int, run: Run) -> Posterior:
        function, alphas = self._function, np.array([self._alpha])
        data = function.data[function.leaves.around(np.array([leaf]), run)[0]]
        problem = Problem(replace(data, y=data.y[:, :1]), self._layout)
        settings = Settings(function.fit_intercept, False, "auto", None)
        state = Dual().fit(function.space, problem, alphas, settings, run)
        return state.posterior(self._alpha, slice(None), run)

    def covariance_with(self, Z: Rows, run: Run) -> Callable[[Rows], Array]:
        """Within each leaf, and 0 between them: enough to spread out the rows to measure next."""
        homes = self._function.leaves.tree.homes
        columns = by_home(homes(dense(Z)))

        def covariance(X: Rows) -> Array:
            out, rows = np.zeros((X.shape[0], Z.shape[0])), by_home(homes(dense(X)))
            for leaf in rows.keys() & columns.keys():
                within = self._exact(leaf, run).covariance_with(Z[columns[leaf]], run)
                out[np.ix_(rows[leaf], columns[leaf])] = within(X[rows[leaf]])
            return out

        return covariance
