"""Standard errors for linear functionals of a fitted function, such as its mean slopes.

Each estimate is a weighted sum of the targets, vᵀy. Hainmueller and Hazlett, "Kernel regularized
least squares" (2014), give it the variance σ² vᵀv. Here σ comes from held-out rows, White's
sandwich takes over where it is larger, and the bias from shrinkage is added.
"""

from abc import ABC, abstractmethod

import numpy as np

from cykrr._data.scaling import Scaling, binary_units
from cykrr._data.validation import Data, dense
from cykrr._fitted.calibration import calibration_of
from cykrr._fitted.holdout import normal_equations, predictions
from cykrr._methods.dual import Dual, active_targets, by_solver, solve_each_alpha
from cykrr._methods.state import State
from cykrr._operators.gram import Gram
from cykrr._operators.matmul import matmul
from cykrr._runtime.run import Run
from cykrr._types import Array, Index, Rows

LEAST_ALPHA = 1e-9  # times k(x, x); less would magnify the rounding in a finite difference


class Influence(ABC):
    """The model's function is a combination of `size` others. A functional is known by its values
    on those, and its estimate gives each active row of `data` a weight.
    """

    size: int
    flops: float  # of `values`, for one row

    @abstractmethod
    def values(self, X: Rows, run: Run) -> Array:
        """Those functions, at encoded rows."""

    @abstractmethod
    def weights(self, functionals: Array, run: Run) -> Array:
        """(active rows, functionals)."""


class DualInfluence(Influence):
    """The weights are the coefficients of a fit that has the functional as its target."""

    def __init__(self, state: State, data: Data, alpha: float) -> None:
        assert isinstance(state.method, Dual)
        basis, self._lift = state.method.basis(state.space, data, state.fit_intercept)
        self._gram = Gram(basis)
        self._data = data
        self._alpha = max(alpha, LEAST_ALPHA * float(np.median(self._gram.diagonal)))
        self._fit_intercept = state.fit_intercept
        self.size = basis.size
        self.flops = basis.size * basis.flops

    def values(self, X: Rows, run: Run) -> Array:
        return self._gram.basis.block(self._lift(X), run)

    def weights(self, functionals: Array, run: Run) -> Array:
        targets = active_targets(Data(functionals, functionals, None))
        alphas = np.full(functionals.shape[1], self._alpha)
        weights, _, _ = solve_each_alpha(
            self._gram,
            self._data.ridge,
            targets,
            alphas,
            by_solver("auto", run),
            run,
            fit_intercept=self._fit_intercept,
        )
        return weights


class PrimalInfluence(Influence):
    """The weights are W Φ (Φᵀ W Φ + alpha I)⁻¹ g, for the functional g."""

    def __init__(self, state: State, data: Data, alpha: float, run: Run) -> None:
        self._features, self._factor = normal_equations(state, data, alpha, run)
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


def influence_of(state: State, data: Data, alpha: float, run: Run) -> Influence:
    if state.method.by_features:
        return PrimalInfluence(state, data, alpha, run)
    return DualInfluence(state, data, alpha)


def _balancing(data: Data, weights: Array, moves: Array, run: Run) -> Array:
    """What to add to the weights, so that they estimate a linear function without bias.

    `moves` holds each functional's values on the features themselves. The ridge is one row's worth.
    """
    X = dense(data.X[data.active])
    shares = data.active_weights / data.active_weights.mean()
    scaling = Scaling.of(X, shares)
    Z = dense(scaling(X))
    weighted = shares[:, None] * Z
    imbalance = moves / scaling.deviation[:, None] - matmul(Z.T, weights, run)
    products = matmul(weighted.T, Z, run) + np.eye(Z.shape[1])
    return matmul(weighted, np.asarray(np.linalg.solve(products, imbalance), float), run)


def standard_errors(
    state: State, data: Data, targets: Index | slice, weights: Array, moves: Array, run: Run
) -> Array:
    """(functionals, targets), for estimates with these `weights` on the active rows of `data`."""
    calibration = calibration_of(state, run)
    y = data.y[data.active][:, targets]
    unit = binary_units(y)
    residuals = (y - predictions(state, data.X[data.active], run)[:, targets]) / unit
    noise = (calibration.errors[targets] / unit) ** 2
    balancing = _balancing(data, weights, moves, run)

    # A close fit leaves residuals that are too small, so they give only the pattern of the noise.
    pattern: Array = residuals**2 + np.finfo(float).tiny
    by_weight: Array = 1 / data.active_weights[:, None]
    squares: Array = np.square(weights + balancing).T
    even = matmul(squares, by_weight / by_weight.mean(), run)
    sandwich = matmul(squares, pattern / pattern.mean(axis=0), run)
    variance = np.maximum(even, sandwich) * noise * calibration.dependence[targets]

    # The bias, on the linear part of y and on the fitted function.
    on_linear = matmul(balancing.T, y / unit, run)
    on_fitted = matmul((weights + balancing).T, residuals, run)
    bias = np.maximum(on_linear**2, on_fitted**2)
    if state.sample is not None:  # so few rows would show more noise than bias
        return np.asarray(unit * np.sqrt(variance * len(y) / state.n_rows))
    return np.asarray(unit * np.sqrt(variance + bias))
