"""The linear kernel: ridge regression, solved among features or rows, whichever are fewer."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial

import numpy as np

from cykrr._data.problem import Problem
from cykrr._data.scaling import column_means, squared_norms
from cykrr._data.validation import Data, dense
from cykrr._methods.design import Design
from cykrr._methods.dual import Dual, Lift, active_targets, by_solver, exact_state, solve_each_alpha
from cykrr._methods.primal import SETTLED, FeatureMap, Primal, as_gram, solve_ridge
from cykrr._methods.state import FeatureSpace, Method, Settings, State
from cykrr._operators.basis import Basis
from cykrr._operators.gram import Gram
from cykrr._runtime.run import Run
from cykrr._solvers import check_size
from cykrr._types import Array, Rows
from cykrr.errors import LinAlgError

MAX_REFINEMENTS = 30


@dataclass(frozen=True)
class WideLinear(Dual):
    """The dual fit, for at least as many features as rows."""

    extend = Method.extend  # more rows move the means, and with them the whole matrix

    def holding(self, space: FeatureSpace, data: Data, run: Run) -> AbstractContextManager[object]:
        return space.holding(
            data.X, data.weights, run, copies=2 + space.kernel._encoding_copies
        )  # centred, and lifted

    def basis(self, space: FeatureSpace, data: Data, fit_intercept: bool) -> tuple[Basis, Lift]:
        design = Design(space, data, fit_intercept, by_features=False)
        return design.basis(), design.lifted

    def fit(
        self, space: FeatureSpace, problem: Problem, alphas: Array, settings: Settings, run: Run
    ) -> State:
        data = problem.data
        check_size(data.n_active, settings.solver, run)
        design = Design(space, data, settings.fit_intercept, by_features=False)
        # Centred features are orthogonal to the mean of y, which then adds w · mean / alpha to c.
        # An intercept takes it out, where the features' rounding errors would multiply it.
        borrowed = not settings.fit_intercept and bool(alphas.all()) and design.is_centred()
        if borrowed:
            design = Design(space, data, True, by_features=False)
        dual, intercept, report = solve_each_alpha(
            Gram(design.basis()),
            data.ridge,
            active_targets(data),
            alphas,
            by_solver(settings.solver, run),
            run,
            fit_intercept=settings.fit_intercept or borrowed,
        )
        slopes = design.transposed_times(dual, run)
        if borrowed:
            dual += np.outer(design.weights, intercept / alphas)
        intercept = (intercept - design.mean @ slopes) * (not borrowed)
        solved = dual, intercept, report
        return exact_state(self, space, problem, alphas, settings, solved, slopes)


class LinearMap(FeatureMap):
    """φ(x) = x."""

    def __init__(self, space: FeatureSpace, data: Data, fit_intercept: bool, run: Run) -> None:
        self.space = space
        self.design = design = Design(space, data, fit_intercept, by_features=True)
        y = data.y[data.active]
        self.mean = column_means(y, design.weights) if fit_intercept else np.zeros(y.shape[1])
        self.products = design.products(run)
        self.squares = self.products.diagonal().copy()
        self.right = design.transposed_times(design.weights[:, None] * (y - self.mean), run)

    def __call__(self, X: Rows, run: Run) -> Array:
        return dense(X) - self.design.mean


@dataclass(frozen=True)
class TallLinear(Primal):
    """The normal equations, with iterative refinement: Björck, "Numerical Methods for Least
    Squares Problems" (1996), section 2.9.
    """

    def rank(self, data: Data) -> int:
        return int(data.X.shape[1])

    def holding(self, space: FeatureSpace, data: Data, run: Run) -> AbstractContextManager[object]:
        copies = space.kernel._encoding_copies + 2 * (not isinstance(data.X, np.ndarray))
        return space.holding(data.X, data.weights, run, copies=copies, packed=False)

    def feature_map(
        self, space: FeatureSpace, data: Data, fit_intercept: bool, centres: Rows | None, run: Run
    ) -> FeatureMap:
        return LinearMap(space, data, fit_intercept, run)

    def fit(
        self, space: FeatureSpace, problem: Problem, alphas: Array, settings: Settings, run: Run
    ) -> State:
        check_size(self.rank(problem.data), settings.solver, run)
        features = LinearMap(space, problem.data, settings.fit_intercept, run)
        design, gram = features.design, as_gram(features.products)
        y, spread = active_targets(problem.data)
        weights = design.weights[:, None]
        ridge = partial(np.full, gram.size)
        solve = partial(solve_ridge, gram, ridge, solver=settings.solver, run=run)
        slopes, report = solve(features.right, alphas)

        # Xᵀ W X squares the condition of X, so the slopes are checked and refined against X itself.
        # With the gradient g, a step moves the weighted squares of the fit by at most |g|² / alpha.
        settled = SETTLED * spread
        for _attempt in range(MAX_REFINEMENTS):
            residuals = weights * (y - features.mean - design.times(slopes, run))
            gradient = design.transposed_times(residuals, run) - alphas * slopes
            if np.all(squared_norms((gradient / settled).T) <= len(y) * weights.min() * alphas):
                break
            step, _ = solve(np.asfortranarray(gradient), alphas, corrected=features.right)
            if np.all(squared_norms((design.times(step, run) / settled).T) <= len(y)):
                break
            slopes += step
        else:
            raise LinAlgError(
                "the features are so nearly collinear that rounding spoils the fit. The likely "
                "cause is a large offset that they share: pass fit_intercept=True, or subtract it "
                "from X."
            )

        dual = residuals / np.where(alphas > 0, alphas, 1)
        if not alphas.all():  # no c solves K c = y; the least one that gives these slopes stands in
            free = alphas == 0
            twice, _ = solve(np.asfortranarray(slopes[:, free]), alphas[free])
            dual[:, free] = weights * design.times(twice, run)
        solved = np.asfortranarray(dual), features.mean - design.mean @ slopes, report
        return exact_state(self, space, problem, alphas, settings, solved, slopes)
