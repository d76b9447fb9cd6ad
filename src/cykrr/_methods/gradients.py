"""The exact fit to values and derivatives: the dual fit, with an equation for each of either."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import NamedTuple, NoReturn, Self

import numpy as np

from cykrr import _solvers as solvers
from cykrr._data.problem import Problem
from cykrr._data.validation import Data, dense
from cykrr._methods.dual import (
    DualPosterior,
    active_targets,
    by_solver,
    exact_state,
    solve_each_alpha,
)
from cykrr._methods.functions import Function
from cykrr._methods.posterior import Posterior
from cykrr._methods.state import FeatureSpace, Method, Settings, State
from cykrr._operators.basis import finite
from cykrr._operators.derivatives import DerivativeGram, DerivativeSum, Metric
from cykrr._operators.gram import System
from cykrr._runtime.run import Run
from cykrr._solvers.acceptance import EPS
from cykrr._types import Array, Index, Rows


class Observations(NamedTuple):
    """Each active row's value, and then its derivatives.

    Those are scaled to a prior variance of 1, so that all have the same penalty. A row's can then
    be rotated without changing the fit, which leaves only as many as are independent: for a
    molecule, six fewer than its coordinates.
    """

    gram: DerivativeGram
    values: Array  # (observations, 1)
    owners: Index  # the active row of each

    @classmethod
    def of(cls, space: FeatureSpace, data: Data, run: Run) -> Self:
        data = data[data.active]
        assert data.gradients is not None
        (G, J), (n, d) = data.gradients, data.X.shape
        metric, points = Metric.of(space.kernel._formula()), dense(space.encode(data.X))
        L = np.eye(d)[None] if J is None else J
        L = L / space.scaling.deviation if space.scaling else L
        L = dense(space.kernel._encoded(L.reshape(-1, d))).reshape(*L.shape[:2], -1) * metric.unit
        deviations = np.sqrt(finite(metric.variances(L)))
        is_known = ~np.isnan(G) & (deviations > 0)
        scales = np.divide(1, deviations, out=np.zeros(G.shape), where=is_known)
        G, L = np.nan_to_num(G) * scales, L * scales[..., None]
        if J is not None:
            run.threads(L.size * d)  # holds LAPACK to one thread
            sizes, rotations = np.linalg.eigh(L @ L.mT)
            is_known = sizes > EPS * sum(J.shape[1:]) * sizes[:, -1:]
            G, L = np.vecmat(G, rotations), rotations.mT @ L
        functionals = np.pad(L, ((0, 0), (1, 0), (0, 1)))
        functionals[:, 0, -1] = 1
        kept = np.c_[np.ones(n, bool), is_known]
        gram = DerivativeGram(metric, points, functionals, kept)
        return cls(gram, np.c_[data.y, G][kept, None], kept.nonzero()[0])

    def ridge(self, data: Data, alpha: float, gradient_alpha: float | None) -> Array:
        on_slopes = data.ridge(alpha if gradient_alpha is None else gradient_alpha)
        is_value = self.gram.constant[:, 0] > 0
        return np.where(is_value, data.ridge(alpha)[self.owners], on_slopes[self.owners])


@dataclass(frozen=True)
class GradientDual(Method):
    gradient_alpha: float | None
    tangents: Array = field(default_factory=lambda: np.zeros((0, 0)), compare=False, repr=False)
    """After a fit, the sum of each active row's directions, weighted by their coefficients."""

    by_features = False

    @classmethod
    def of(cls, space: FeatureSpace, settings: Settings) -> Self:
        space.kernel._require("gradients")
        for name in ("n_centers", "n_neighbors", "warp", "target_transform"):
            if getattr(settings, name) is not None:
                raise ValueError(f"{name} does not work with gradients. Leave it out.")
        alpha = settings.gradient_alpha
        if alpha is not None and not (isinstance(alpha, float | Real) and 0 <= alpha < np.inf):
            raise ValueError(f"gradient_alpha must be a finite number of at least 0, not {alpha!r}")
        return cls(None if alpha is None else float(alpha))

    def rank(self, data: Data) -> int:
        assert data.gradients is not None
        return data.n_active + int(np.isfinite(data.gradients.values[data.active]).sum())

    def holding(self, space: FeatureSpace, data: Data, run: Run) -> AbstractContextManager[object]:
        assert data.gradients is not None
        count, width = len(data.y) + data.gradients.values.size, data.X.shape[1] + 1
        job = f"Preparing {count:,} values and derivatives"
        return run.holding(64 * count * width, job, "use fewer features, or a few directions")

    def fit(
        self, space: FeatureSpace, problem: Problem, alphas: Array, settings: Settings, run: Run
    ) -> State:
        seen = Observations.of(space, problem.data, run)
        coef, intercept, report = solve_each_alpha(
            seen.gram,
            lambda alpha: seen.ridge(problem.data, alpha, self.gradient_alpha),
            active_targets(Data(seen.values, seen.values, None)),
            alphas,
            by_solver(settings.solver, run),
            run,
            fit_intercept=settings.fit_intercept,
        )
        tangents, dual = np.hsplit(seen.gram.combined(coef[:, 0]), [-1])
        fitted = replace(self, tangents=tangents)
        return exact_state(fitted, space, problem, alphas, settings, (dual, intercept, report))

    def function(self, state: State) -> Function:
        rows, dual, used = state.require_expansion()
        metric, points = Metric.of(state.space.kernel._formula()), state.space.encode(rows[used])
        return DerivativeSum(metric, dense(points), np.hstack([self.tangents, dual[used]]))

    def posterior(self, state: State, alpha: float, targets: Index | slice, run: Run) -> Posterior:
        data = state.require_training()
        seen = Observations.of(state.space, data, run)
        system = System(seen.gram, seen.ridge(data, alpha, self.gradient_alpha))
        y, factor = (
            seen.values - seen.gram.constant * state.intercept,
            solvers.factorize(system, run),
        )
        whole = DualPosterior(state, y, None, system, lambda X: X, factor, run)
        return GradientPosterior(whole, seen.owners, float(np.median(data.ridge(alpha))))

    def influence(self, state: State, data: Data, alpha: float, run: Run) -> NoReturn:
        raise ValueError("effects does not work with gradients. Average predict_gradient(X).")


class GradientPosterior(Posterior):
    """That of all the observations, but a row is held out with its derivatives."""

    def __init__(self, whole: Posterior, owners: Index, noise: float) -> None:
        self._whole, self._counts = whole, np.bincount(owners)
        self.noise, self.amplitude, self.factor = noise, whole.amplitude, whole.factor

    def variance(self, X: Rows, run: Run) -> Array:
        return self._whole.variance(X, run)

    def covariance_with(self, Z: Rows, run: Run) -> Callable[[Rows], Array]:
        return self._whole.covariance_with(Z, run)

    def _hold_out(self, run: Run) -> Array:
        every = np.arange(len(self._counts) + 1)
        return self.fold_residuals(every[:-1], every, run)

    def _equations(self, rows: Index, run: Run) -> NoReturn:
        raise TypeError("a row has several equations, which only `fold_residuals` keeps together")

    def fold_residuals(self, rows: Index, starts: Index, run: Run) -> Array:
        counts = self._counts[rows]
        places = np.append(0, counts.cumsum())
        shifts = np.repeat(self._counts.cumsum()[rows] - places[1:], counts)
        residuals = self._whole.fold_residuals(np.arange(places[-1]) + shifts, places[starts], run)
        return residuals[places[:-1]]
