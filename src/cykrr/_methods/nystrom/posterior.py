"""Uncertainty under Nyström: that of ridge regression on φ, and of what the centres cannot span."""

import numpy as np

from cykrr import _solvers as solvers
from cykrr._data.scaling import root_of_dots
from cykrr._data.source import read_source
from cykrr._fitted.prediction import predict
from cykrr._methods import refusals
from cykrr._methods.nystrom.equations import Equations
from cykrr._methods.nystrom.features import Features
from cykrr._methods.posterior import HeldOut, Posterior, held_out_by_leverage
from cykrr._methods.state import State
from cykrr._operators.gram import System
from cykrr._operators.matmul import matmul
from cykrr._runtime.run import Run
from cykrr._types import Array, Index, Rows


class NystromPosterior(Posterior):
    """The variance is φᵀ H⁻¹ φ + gap / (alpha + g), in units of the mean squared residual.

    H = Φᵀ W Φ + alpha I. The gap k(x, x) - |φ(x)|² is the prior variance beyond the centres' reach,
    and g is its weighted mean over the training rows. The residuals hold both noise and gap, so
    the noise gets the share alpha / (alpha + g). With no gap, this is the exact model's posterior.
    """

    def __init__(self, state: State, alpha: float, targets: Index | slice, run: Run) -> None:
        data = refusals.training_rows(state)
        self._features = features = Features.of(state.space, state.data.X, state.fit_intercept, run)
        self._X = state.space.encode(data.X[data.active])
        self._weights = data.active_weights
        source = read_source(data.X, data.y[:, 0], data.weights)
        gram = Equations.of(source, features, np.zeros(1), run).gram(run)
        self.factor = solvers.factorize(System(gram, features.ridge(alpha)), run)

        parts = run.batches(self._X.shape[0], *features.row_cost(), "leave-one-out")
        self._spread, self._gap = np.hstack([self._parts(self._X[part], run) for part in parts])
        alpha = max(alpha, 1e-300)  # with no gap either, all is noise
        self._unit = alpha + float(np.mean(self._weights * self._gap))
        self.noise = float(np.median(1 / self._weights)) * (alpha / self._unit)

        fitted = predict(state, data.X[data.active], run).reshape(data.n_active, -1)[:, targets]
        self._residuals = data.y[data.active][:, targets] - fitted
        # At the solution, alpha |θ|² = Σ w r (f - intercept).
        weighted = self._weights[:, None] * self._residuals
        penalty = root_of_dots(weighted, fitted - state.coefficients.intercept[targets])
        misfit = root_of_dots(weighted, self._residuals)
        self.amplitude = np.hypot(misfit, penalty) / data.n_active**0.5

    def _parts(self, X: Rows, run: Run) -> Array:
        """φᵀ H⁻¹ φ, and the gap."""
        block = self._features(X, run)
        gap = self._features.gap(X, block)
        return np.array([self.factor.quadratic(block.T, run), gap])

    def variance(self, X: Rows, run: Run) -> Array:
        spread, gap = self._parts(X, run)
        return np.array(spread + gap / self._unit)

    def _hold_out(self, run: Run) -> HeldOut:
        residuals, spread = held_out_by_leverage(self._residuals, self._spread, self._weights)
        return HeldOut(residuals, spread + self._gap / self._unit)

    def equations(self, rows: Index, run: Run) -> tuple[Array, Array]:
        """P = I - Φ H⁻¹ Φᵀ W."""
        block = self._features(self._X[rows], run)
        covariance = matmul(block, self.factor.solve(block.T, run), run)
        return np.eye(len(rows)) - covariance * self._weights[rows], self._residuals[rows]
