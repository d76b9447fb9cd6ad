"""Ridge regression on a map of explicit features: what linear and Nyström fits share."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from cykrr import _solvers as solvers
from cykrr._data.problem import read_source
from cykrr._data.scaling import root_of_dots
from cykrr._data.source import Source
from cykrr._data.validation import Data
from cykrr._methods.dual import by_solver, solve_each_alpha
from cykrr._methods.least_squares import LeastSquares
from cykrr._methods.posterior import LOW_SLACK, Posterior
from cykrr._methods.state import FeatureSpace, Influence, Method, State
from cykrr._operators.basis import PrecomputedBasis, finite
from cykrr._operators.gram import Gram, System
from cykrr._operators.matmul import matmul
from cykrr._runtime.run import Run
from cykrr._solvers.base import Targets
from cykrr._types import Array, Index, Rows
from cykrr.errors import LinAlgError

SETTLED = 1e-8  # a root mean square change in the fit, relative to the spread of y, that is nil
MOST_REFITS = 8  # for leave-one-out; more rows of high leverage share them
MOST_MAGNIFIED = 1e3  # for each feature: leverages then err by about 1e-12, or QR takes over


def as_gram(G: Array) -> Gram:
    """A symmetric, Fortran-ordered matrix of the features' products, as solvers take it."""
    return Gram(PrecomputedBasis(finite(G).T))


def solve_ridge(
    gram: Gram,
    ridge: Callable[[float], Array],
    right: Array,
    alphas: Array,
    solver: str,
    run: Run,
    corrected: Array | None = None,
) -> tuple[Array, solvers.FitReport]:
    """(G + diag(ridge(alpha)))⁻¹ right, where G holds the products of features.

    A correction is judged on the scale of the right side whose solution is being `corrected`.
    """
    largest = np.abs(finite(right if corrected is None else corrected)).max(axis=0)
    targets = Targets(right, np.where(largest > 0, largest, 1))
    solved, _, report = solve_each_alpha(gram, ridge, targets, alphas, by_solver(solver, run), run)
    return solved, report


class FeatureMap(ABC):
    """x ↦ φ(x), and the normal equations of some rows. An intercept centres both φ and y."""

    space: FeatureSpace
    mean: Array  # subtracted from y
    products: Array  # Φᵀ W Φ, in Fortran order
    right: Array  # Φᵀ W y
    squares: Array  # the size of the sums that made the diagonal of `products`

    @abstractmethod
    def __call__(self, X: Rows, run: Run) -> Array:
        """φ(x) for each encoded row, in a new array."""

    def times(self, X: Rows, theta: Array, run: Run) -> Array:
        """φ(x)·θ, for each encoded row and each column of θ."""
        return matmul(self(X, run), theta, run)

    def gap(self, X: Rows, features: Array) -> Array:
        """k(x, x) - |φ(x)|², which the features cannot span."""
        return np.zeros(X.shape[0])

    def gaps_between(self, X: Rows, of_X: Array, Z: Rows, of_Z: Array, run: Run) -> Array:
        """k(x, z) - φ(x)·φ(z), for two sets of rows and their features."""
        return np.zeros((X.shape[0], Z.shape[0]))

    def row_cost(self) -> tuple[float, float]:
        """Flops and temporary bytes, to make one row's features and solve with them."""
        return self.products.size, 24 * len(self.products)

    def least_squares(self, source: Source, run: Run) -> LeastSquares:
        """The same problem, in a form that keeps twice the digits."""
        return LeastSquares.of(source, self._of_given_rows, len(self.products), self.mean, run)

    def _of_given_rows(self, X: Rows, run: Run) -> Array:
        return self(self.space.encode(X), run)


class Primal(Method):
    by_features = True

    @abstractmethod
    def feature_map(
        self, space: FeatureSpace, data: Data, fit_intercept: bool, centres: Rows | None, run: Run
    ) -> FeatureMap:
        """`centres` are those of an earlier fit, for a method that would otherwise draw some."""

    def posterior(self, state: State, alpha: float, targets: Index | slice, run: Run) -> Posterior:
        return PrimalPosterior(self, state, alpha, targets, run)

    def influence(self, state: State, data: Data, alpha: float, run: Run) -> Influence:
        return PrimalInfluence(self, state, data, alpha, run)

    def normal_equations(
        self, state: State, data: Data, alpha: float, run: Run
    ) -> tuple[FeatureMap, solvers.Factor]:
        """The state's features φ, and the factor of H = Φᵀ W Φ + alpha I on these rows."""
        centres = state.require_expansion().rows
        features = self.feature_map(state.space, data, state.fit_intercept, centres, run)
        gram = as_gram(features.products)
        return features, solvers.factorize(System(gram, np.full(gram.size, alpha)), run)


def magnified(factor: solvers.Factor, squares: Array, run: Run) -> float:
    """eᵀ H⁻¹ e for a random e of the features' sizes: how their rounding errors grow, squared."""
    probe = np.sqrt(squares) * np.random.default_rng(0).standard_normal(len(squares))
    return abs(float(factor.quadratic(probe[:, None], run)[0]))


class PrimalPosterior(Posterior):
    """The variance is φᵀ H⁻¹ φ + gap / (alpha + g), in units of the mean squared residual.

    H = Φᵀ W Φ + alpha I, and g is the gap's weighted mean over the training rows. The residuals
    hold both noise and gap, so the noise gets the share alpha / (alpha + g). With no gap, this is
    the exact model's posterior, in units that alpha = 0 has too.
    """

    def __init__(
        self, method: Primal, state: State, alpha: float, targets: Index | slice, run: Run
    ) -> None:
        data = state.require_training()
        run.require(8 * len(data.y) * (6 * data.y.shape[1] + 8), "Leave-one-out", "fit fewer rows")
        self._data = data = replace(data, y=np.asfortranarray(data.y[:, targets]))
        self._equations_of = partial(method.normal_equations, replace(state))  # with no cycle
        self._space = state.space
        self._fit_intercept = state.fit_intercept
        self._alpha = alpha
        self._rows = np.arange(len(data.y))[data.active]
        self._weights = weights = data.active_weights
        self._features, self.factor, theta, self._mean_variance = self._solve(data, run)

        parts = []
        for part in run.batches(len(weights), *self._features.row_cost(), "leave-one-out"):
            parts.append(self._measure(self._encoded(part), theta, run))
        fitted, self._spread, gap = (np.concatenate(each) for each in zip(*parts, strict=True))
        self._residuals = data.y[data.active] - self._features.mean - fitted

        noise = max(alpha, np.finfo(float).tiny)  # with no gap either, all is noise
        self._unit = noise + float(np.mean(weights * gap))
        self.noise = float(np.median(data.ridge(1))) * (noise / self._unit)
        misfit = root_of_dots(weights[:, None] * self._residuals, self._residuals)
        self.amplitude = np.hypot(misfit, root_of_dots(alpha * theta, theta)) / len(weights) ** 0.5

    def _solve(self, data: Data, run: Run) -> tuple[FeatureMap, solvers.Factor, Array, float]:
        """The features of these rows, the factor of H, θ, and the variance of the mean of y."""
        features, factor = self._equations_of(data, self._alpha, run)
        if magnified(factor, features.squares, run) <= MOST_MAGNIFIED * factor.size:
            theta = factor.solve(features.right, run)
        else:
            source = read_source(data.X, data.y, data.weights)
            theta, factor = features.least_squares(source, run).solve(self._alpha)
        return features, factor, theta, self._fit_intercept / data.active_weights.sum()

    def _encoded(self, active: Index | slice) -> Rows:
        return self._space.encode(self._data.X[self._rows[active]])

    def _measure(self, X: Rows, theta: Array, run: Run) -> tuple[Array, Array, Array]:
        """φ·θ, φᵀ H⁻¹ φ with the intercept's share, and the gap."""
        block = self._features(X, run)
        fitted = matmul(block, theta, run)
        gap = self._features.gap(X, block)
        return fitted, self.factor.quadratic(block.T, run) + self._mean_variance, gap

    def variance(self, X: Rows, run: Run) -> Array:
        _, spread, gap = self._measure(X, np.zeros((self.factor.size, 1)), run)
        return spread + gap / self._unit

    def covariance_with(self, Z: Rows, run: Run) -> Callable[[Rows], Array]:
        block = self._features(Z, run)
        solved = self.factor.solve(block.T, run)

        def covariance(X: Rows) -> Array:
            rows = self._features(X, run)
            gaps = self._features.gaps_between(X, rows, Z, block, run)
            return matmul(rows, solved, run) + self._mean_variance + gaps / self._unit

        return covariance

    def _without(self, rows: Index, run: Run) -> tuple[Array, Array]:
        """These active rows' residuals under a fit to the others, and that fit's covariance."""
        weights = np.zeros(len(self._data.y))
        weights[self._rows] = self._weights
        weights[self._rows[rows]] = 0
        alone = f"row {self._rows[rows[0]]} alone determines a slope, so leaving it out is singular"
        if not weights.any():
            raise solvers.singular(alone)
        try:
            features, factor, theta, mean_variance = self._solve(
                replace(self._data, weights=weights), run
            )
        except LinAlgError:
            raise solvers.singular(alone) from None
        block = features(self._encoded(rows), run)
        errors = self._data.y[self._rows[rows]] - features.mean - matmul(block, theta, run)
        return errors, matmul(block, factor.solve(block.T, run), run) + mean_variance

    def _hold_out(self, run: Run) -> Array:
        """With the leverage h = w · spread, the residual grows by 1 / (1 - h).

        Rows whose leverage is nearly 1 are instead a Gaussian process of their own, given the rest.
        """
        slack = 1 - self._weights * self._spread
        residuals = self._residuals / slack[:, None]
        lone = np.flatnonzero(slack < LOW_SLACK)
        for rows in filter(len, np.array_split(lone, MOST_REFITS)):
            errors, covariance = self._without(rows, run)
            A = covariance + np.diag(1 / self._weights[rows])
            scale = np.outer(A.diagonal(), A.diagonal()) ** -0.5
            P = np.linalg.inv(A * scale) * scale
            residuals[rows] = P @ errors / P.diagonal()[:, None]
        return np.asarray(residuals)

    def _equations(self, rows: Index, run: Run) -> tuple[Array, Array]:
        """P = I - Φ H⁻¹ Φᵀ W."""
        block = self._features(self._encoded(rows), run)
        covariance = matmul(block, self.factor.solve(block.T, run), run) + self._mean_variance
        return np.eye(len(rows)) - covariance * self._weights[rows], self._residuals[rows]

    def _solve_fold(self, P: Array, c: Array, rows: Index, run: Run) -> Array:
        roots = np.sqrt(self._weights[rows])
        if np.linalg.eigvalsh(P * roots[:, None] / roots)[0] < LOW_SLACK:
            return self._without(rows, run)[0]
        return super()._solve_fold(P, c, rows, run)


class PrimalInfluence(Influence):
    """The weights are W Φ (Φᵀ W Φ + alpha I)⁻¹ g, for the functional g."""

    def __init__(self, method: Primal, state: State, data: Data, alpha: float, run: Run) -> None:
        self._features, self._factor = method.normal_equations(state, data, alpha, run)
        self._X = state.space.encode(data.X[data.active])
        self._weights = data.active_weights[:, None]
        self.size = self._factor.size
        self.flops = self._features.row_cost()[0] / 2

    def values(self, X: Rows, run: Run) -> Array:
        return self._features(X, run)

    def weights(self, functionals: Array, run: Run) -> Array:
        solved = self._factor.solve(functionals, run)
        parts = run.batches(len(self._weights), *self._features.row_cost(), "standard errors")
        blocks = [self._features.times(self._X[part], solved, run) for part in parts]
        return self._weights * np.concatenate(blocks)
