"""The model as a Gaussian process, for one alpha: all that leave-one-out and intervals need.

Variances are relative. Their roots, multiplied by `amplitude`, are in the units of y.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from cykrr import _solvers as solvers
from cykrr._data.scaling import root_of_dots
from cykrr._data.validation import dense
from cykrr._methods.linear import Design
from cykrr._methods.state import State
from cykrr._operators.gram import Gram, System
from cykrr._operators.matmul import matmul
from cykrr._runtime.run import Run
from cykrr._types import Array, Index, Rows

LEAST_SLACK = 1e-12  # 1 - leverage; less is rounding error


class HeldOut(NamedTuple):
    """For each active row, predicted from all the others."""

    residuals: Array  # (rows, targets)
    variance: Array  # of the function


def held_out_by_leverage(residuals: Array, variance: Array, weights: Array) -> HeldOut:
    """For ridge regression. With the leverage h = w · variance, both grow by 1 / (1 - h)."""
    slack = 1 - weights * variance
    if slack.min() < LEAST_SLACK:
        raise solvers.singular(
            f"row {slack.argmin()} alone determines a slope, so leaving it out is singular"
        )
    return HeldOut(residuals / slack[:, None], variance / slack)


class Posterior(ABC):
    noise: float  # the variance of a typical observation about the function
    amplitude: Array  # one for each target
    factor: solvers.Factor
    _held_out: HeldOut | None = None

    @abstractmethod
    def variance(self, X: Rows, run: Run) -> Array:
        """Of the function, at encoded rows."""

    @abstractmethod
    def _hold_out(self, run: Run) -> HeldOut: ...

    @abstractmethod
    def equations(self, rows: Index, run: Run) -> tuple[Array, Array]:
        """P and c. Any set g of these active rows, left out together, has residuals P_gg⁻¹ c_g."""

    def held_out(self, run: Run) -> HeldOut:
        if self._held_out is None:
            with np.errstate(divide="ignore", invalid="ignore"):
                found = self._hold_out(run)
            if not np.isfinite(found.residuals).all():
                raise solvers.singular("leaving out a row makes the system singular")
            self._held_out = found
        return self._held_out


class DualPosterior(Posterior):
    """From A = K + diag(ridge). With an intercept, u = A⁻¹ 1 and s = Σu add its uncertainty."""

    def __init__(
        self, state: State, alpha: float, targets: Index | slice, design: Design | None, run: Run
    ) -> None:
        self._design = design
        self._basis = state.basis if design is None else design.basis()
        self._ridge = state.data.ridge(alpha)
        self._dual = state.active_dual[:, targets]
        gram = Gram(self._basis, state.space.kernel.definite)
        self.factor = solvers.factorize(System(gram, self._ridge), run)
        self._u = self.factor.solve(np.ones((gram.size, 1)), run) if state.fit_intercept else None
        y = state.data.y[state.data.active][:, targets] - state.coefficients.intercept[targets]
        self.noise = float(np.median(self._ridge))
        self.amplitude = root_of_dots(y, self._dual) / len(y) ** 0.5

    def variance(self, X: Rows, run: Run) -> Array:
        """k(x, x) - kᵀ A⁻¹ k + (1 - uᵀk)² / s."""
        X = X if self._design is None else self._design.lifted(X)
        K, variance = self._basis.block(X, run), self._basis.diagonal(X)
        if self._u is not None:
            variance += (1 - matmul(K, self._u, run)[:, 0]) ** 2 / self._u.sum()
        return np.maximum(variance - self.factor.quadratic(K.T, run), 0)

    def _hold_out(self, run: Run) -> HeldOut:
        """With P = diag(A⁻¹) - u² / s, the residual is c / P and its variance 1 / P."""
        precision = self.factor.inverse_diagonal(run)
        if self._u is not None:
            precision -= self._u[:, 0] ** 2 / self._u.sum()
        return HeldOut(self._dual / precision[:, None], np.maximum(1 / precision - self._ridge, 0))

    def equations(self, rows: Index, run: Run) -> tuple[Array, Array]:
        """P = A⁻¹ - u uᵀ / s."""
        P = self.factor.inverse_block(rows, run)
        if self._u is not None:
            P -= self._u[rows] * (self._u[rows].T / self._u.sum())
        return P, self._dual[rows]


class FeaturePosterior(Posterior):
    """From Xᵀ W X + alpha I. Variances are in units of alpha, so that alpha = 0 has them too."""

    def __init__(
        self, state: State, alpha: float, targets: Index | slice, design: Design, run: Run
    ) -> None:
        assert state.coefficients.slopes is not None
        self._design = design
        system = System(design.gram(run), np.full(design.n_features, alpha))
        self.factor = solvers.factorize(system, run)
        self._mean_variance = 1 / design.weights.sum() if state.fit_intercept else 0

        slopes, weights = state.coefficients.slopes[:, targets], design.weights
        y = state.data.y[state.data.active][:, targets]
        y = y - (state.coefficients.intercept[targets] + design.mean @ slopes)
        self._residuals = y - design.times(slopes, run)
        self.noise = float(np.median(state.data.ridge(1)))
        misfit = root_of_dots(weights[:, None] * self._residuals, self._residuals)
        self.amplitude = np.hypot(misfit, root_of_dots(alpha * slopes, slopes)) / len(y) ** 0.5

    def variance(self, X: Rows, run: Run) -> Array:
        columns = np.array(dense(self._design.centre(X)).T, order="F")
        return self.factor.quadratic(columns, run) + self._mean_variance

    def _hold_out(self, run: Run) -> HeldOut:
        X, size = self._design.X, self.factor.size
        parts = run.batches(X.shape[0], size**2, 24 * size, "leave-one-out")
        variance = np.concatenate([self.variance(X[part], run) for part in parts])
        return held_out_by_leverage(self._residuals, variance, self._design.weights)

    def equations(self, rows: Index, run: Run) -> tuple[Array, Array]:
        """P = I - H, for the hat matrix H."""
        X = dense(self._design.centre(self._design.X[rows]))
        covariance = matmul(X, self.factor.solve(X.T, run), run) + self._mean_variance
        return np.eye(len(rows)) - covariance * self._design.weights[rows], self._residuals[rows]


def posterior(state: State, alpha: float, targets: Index | slice, run: Run) -> Posterior:
    """The posterior of the targets that have this alpha. It is kept while memory allows."""
    if alpha in state.posteriors:
        return state.posteriors[alpha]  # type: ignore[no-any-return]
    linear = state.coefficients.slopes is not None and state.training is None
    design = Design(state.space, state.data, state.fit_intercept) if linear else None
    found: Posterior
    if state.training is not None:
        from cykrr._methods.nystrom.posterior import NystromPosterior

        found = NystromPosterior(state, alpha, targets, run)
    elif design is not None and design.by_features:
        found = FeaturePosterior(state, alpha, targets, design, run)
    else:
        found = DualPosterior(state, alpha, targets, design, run)
    groups = len(set(state.alphas.tolist()))
    if groups == 1 or run.fits(8 * found.factor.size**2 * (len(state.posteriors) + 2)):
        state.posteriors[alpha] = found
    return found
