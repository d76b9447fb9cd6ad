"""The fit, which only sorts the rows into leaves, after any centres have been fitted."""

from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from cykrr._data.problem import Problem
from cykrr._data.validation import Data
from cykrr._methods.dual import Dual, DualInfluence
from cykrr._methods.neighbours.function import LocalSum, encoded_rows, local_sum
from cykrr._methods.neighbours.posterior import LocalPosterior
from cykrr._methods.nystrom.method import Nystrom
from cykrr._methods.state import FeatureSpace, Influence, Local, Method, Settings, State
from cykrr._operators.leaves import Leaves
from cykrr._runtime.run import Run
from cykrr._solvers import FitReport
from cykrr._types import Array, Index, Rows


@dataclass(frozen=True)
class Neighbours(Method):
    by_features = False
    n_neighbors: int = field()
    n_centers: int | None = None

    def rank(self, data: Data) -> int:
        return self.n_neighbors

    def holding(self, space: FeatureSpace, data: Data, run: Run) -> AbstractContextManager[object]:
        """The points and order of the rows, and a factor."""
        size = len(data.y) * (4 * data.X.shape[1] + 40) + 8 * self.n_neighbors**2
        return run.holding(size, f"n_neighbors={self.n_neighbors:,}", "use fewer neighbours")

    def fit(
        self, space: FeatureSpace, problem: Problem, alphas: Array, settings: Settings, run: Run
    ) -> State:
        data, layout = problem
        if not isinstance(data.X, np.ndarray):
            raise ValueError("n_neighbors needs a dense X. Pass X.toarray(), or use n_centers.")
        fit_intercept, centres = bool(settings.fit_intercept), None
        intercept = np.average(data.y, axis=0, weights=data.weights) * fit_intercept
        report = FitReport("neighbours", 0, None, 0.0)
        if self.n_centers:
            far = Nystrom(self.n_centers).fit(space, problem, alphas, settings, run)
            space, centres, intercept = far.space, far.expansion, far.intercept
            report = replace(far.report, solver=f"{far.report.solver} and {report.solver}")
        encoded, rows = partial(encoded_rows, space, data.X), np.arange(len(data.y))[data.active]
        units = space.kernel._inverse_lengths(encoded(rows[:1]))
        terms = Local(Leaves.grown(encoded, rows, units, self.n_neighbors, run), centres)
        return State(
            self, space, layout, fit_intercept, alphas, intercept, report, len(rows), data, terms
        )

    def function(self, state: State) -> LocalSum:
        return LocalSum(state)

    def latent_beside(self, state: State, X: Rows, anchors: Rows, run: Run) -> Array:
        encode = state.space.encode
        return local_sum(state)(encode(X), run, encode(anchors)) + state.intercept

    def posterior(
        self, state: State, alpha: float, targets: Index | slice, run: Run
    ) -> LocalPosterior:
        return LocalPosterior(state, alpha, targets, run)

    def influence(self, state: State, data: Data, alpha: float, run: Run) -> Influence:
        return DualInfluence(Dual(), state, data, alpha)
