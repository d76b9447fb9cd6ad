"""The exact fit among the rows: (K + diag(alpha / w)) c = y."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from cykrr import _solvers as solvers
from cykrr._data.problem import Problem
from cykrr._data.scaling import root_of_dots
from cykrr._data.validation import Data
from cykrr._methods.functions import KernelSum
from cykrr._methods.growing import GrowingMatrix
from cykrr._methods.intercept import Intercept
from cykrr._methods.posterior import LOW_SLACK, Posterior
from cykrr._methods.state import (
    Expansion,
    FeatureSpace,
    Influence,
    Method,
    Settings,
    Slopes,
    State,
    alpha_groups,
)
from cykrr._operators.basis import STORED_FLOPS, Basis, PrecomputedBasis
from cykrr._operators.gram import Gram, System
from cykrr._operators.matmul import matmul
from cykrr._runtime.run import Run
from cykrr._runtime.simd import core
from cykrr._solvers import FitReport, costs
from cykrr._solvers.base import Solution, Targets
from cykrr._types import Array, Index, Rows
from cykrr.errors import LinAlgError

LEAST_ALPHA = 1e-9  # times k(x, x); less would magnify the rounding in a finite difference
COSTLY_FLOPS = 3 * STORED_FLOPS  # for a kernel value; from here, keeping it is worth its memory

Solve = Callable[[System, Targets, float], Solution]  # the last argument is alpha
Lift = Callable[[Rows], Rows]  # from encoded rows to those that a basis takes


def active_targets(data: Data) -> Targets:
    values = np.asfortranarray(data.y[data.active])
    spread = np.empty(values.shape[1])
    core.spreads(values, spread)
    return Targets(values, spread)


def by_solver(solver: str, run: Run) -> Solve:
    return lambda system, targets, _: solvers.solve(system, targets, solver, run)


def solve_each_alpha(
    gram: Gram,
    ridge: Callable[[float], Array],
    targets: Targets,
    alphas: Array,
    solve: Solve,
    run: Run,
    *,
    fit_intercept: bool = False,
) -> tuple[Array, Array, FitReport]:
    """Coefficients and intercepts for all targets, with one solve for each distinct alpha."""
    groups = list(alpha_groups(alphas))
    if len(groups) == 1:
        alpha = groups[0][0]
        system = System(gram, ridge(alpha))
        if fit_intercept:
            return _with_intercept(system, targets, alpha, solve)
        solution = solve(system, targets, alpha)
        return solution.coef, np.zeros(len(alphas)), solution.report
    coef, intercept, reports = np.empty_like(targets.values), np.empty(len(alphas)), []
    for _, columns in run.track(groups, "alphas"):
        some = Targets(np.asfortranarray(targets.values[:, columns]), targets.spread[columns])
        coef[:, columns], intercept[columns], report = solve_each_alpha(
            gram, ridge, some, alphas[columns], solve, run, fit_intercept=fit_intercept
        )
        reports.append(report)
    return coef, intercept, FitReport.worst(reports)


def _with_intercept(
    system: System, targets: Targets, alpha: float, solve: Solve
) -> tuple[Array, Array, FitReport]:
    """Solves for y less its mean, which would cancel, and for a column of ones."""
    ones = system.gram.constant
    mean = np.average(targets.values, axis=0, weights=ones[:, 0] * system.scale**2)
    right = np.empty((system.size, len(mean) + 1), order="F")
    right[:, :-1], right[:, -1:] = targets.values - ones * mean, ones
    solution = solve(system, Targets(right, np.append(targets.spread, 1)), alpha)
    intercept = Intercept.of(solution.coef.T[-1:], ones.T)
    if not intercept.is_determined():
        raise LinAlgError(
            "the intercept is not determined, because this kernel is indefinite or alpha is too "
            "small. Raise alpha, or pass fit_intercept=False."
        )
    coef, shift = intercept.eliminate(solution.coef.T[:-1])
    return np.asfortranarray(coef.T), mean + shift[:, 0], solution.report


def exact_state(
    method: Method,
    space: FeatureSpace,
    problem: Problem,
    alphas: Array,
    settings: Settings,
    solved: tuple[Array, Array, FitReport],
    slopes: Array | None = None,
) -> State:
    """The state of a fit that gave coefficients for the active rows, intercepts and a report."""
    data, layout = problem
    dual, intercept, report = solved
    if len(dual) < len(data.y):
        dual = np.zeros(data.y.shape, order="F")
        dual[data.active] = solved[0]
    expansion = Expansion(data.X, dual, data.active)
    return State(
        method,
        space,
        layout,
        bool(settings.fit_intercept),
        alphas,
        intercept,
        report,
        data.n_active,
        data,
        expansion if slopes is None else Slopes(slopes, expansion),
    )


@dataclass(frozen=True)
class Dual(Method):
    by_features = False

    def rank(self, data: Data) -> int:
        return data.n_active

    def basis(self, space: FeatureSpace, data: Data, fit_intercept: bool) -> tuple[Basis, Lift]:
        """The kernel fixed to the active rows, and how encoded rows are passed to it."""
        return space.basis(data.X, data.active), lambda X: X

    def fit(
        self, space: FeatureSpace, problem: Problem, alphas: Array, settings: Settings, run: Run
    ) -> State:
        solvers.check_size(problem.data.n_active, settings.solver, run)
        basis = space.basis(problem.data.X, problem.data.active)
        solve = by_solver(settings.solver, run)
        return self._fit(basis, space, problem, alphas, settings, solve, run)

    def _fit(
        self,
        basis: Basis,
        space: FeatureSpace,
        problem: Problem,
        alphas: Array,
        settings: Settings,
        solve: Solve,
        run: Run,
    ) -> State:
        solved = solve_each_alpha(
            Gram(basis, space.kernel.definite),
            problem.data.ridge,
            active_targets(problem.data),
            alphas,
            solve,
            run,
            fit_intercept=settings.fit_intercept,
        )
        return exact_state(self, space, problem, alphas, settings, solved)

    def extend(self, state: State, problem: Problem, settings: Settings, run: Run) -> State:
        """By extending each alpha's factor, if there is room to keep them all."""
        data, kept = problem.data, dict(state.lasting)
        size = costs.memory("cholesky", data.n_active, len(state.alphas))
        size *= len(set(state.alphas.tolist()))
        if not run.fits(size):
            return super().extend(state, problem, settings, run)
        basis = state.space.basis(data.X, data.active)
        matrix = kept.pop("matrix", GrowingMatrix())
        if basis.flops > COSTLY_FLOPS and run.fits(size + matrix.bytes_for(basis.size)):
            kept["matrix"] = matrix.grown(basis, run)  # the check of each answer reads all of it
            basis = PrecomputedBasis(kept["matrix"].values)

        def solve(system: System, targets: Targets, alpha: float) -> Solution:
            extended = kept[alpha].extended(system, run) if alpha in kept else None
            kept[alpha] = extended or solvers.factorize(system, run)
            return solvers.solve_directly(kept[alpha], system, targets, run)

        larger = self._fit(basis, state.space, problem, state.alphas, settings, solve, run)
        larger.lasting.update(kept)
        return larger

    def _fitted_basis(self, state: State) -> tuple[Basis, Lift]:
        if isinstance(state.function, KernelSum):  # whose rows are packed already
            return state.function.basis, lambda X: X
        return self.basis(state.space, state.require_training(), state.fit_intercept)

    def posterior(self, state: State, alpha: float, targets: Index | slice, run: Run) -> Posterior:
        data = state.require_training()
        basis, lift = self._fitted_basis(state)
        system = System(Gram(basis, state.space.kernel.definite), data.ridge(alpha))
        factor = state.lasting.get(alpha) or solvers.factorize(system, run)
        if isinstance(targets, slice):  # the only alpha
            state.lasting[alpha] = factor
        y = data.y[:, targets][data.active] - state.intercept[targets]
        dual = state.require_expansion().dual[:, targets][data.active]
        return DualPosterior(state, y, dual, system, lift, factor, run)

    def influence(self, state: State, data: Data, alpha: float, run: Run) -> Influence:
        return DualInfluence(self, state, data, alpha)


class DualPosterior(Posterior):
    """From a factor of A = K + diag(ridge), and the P of `intercept`."""

    def __init__(
        self,
        state: State,
        y: Array,
        dual: Array | None,
        system: System,
        lift: Lift,
        factor: solvers.Factor,
        run: Run,
    ) -> None:
        """`y` is less the intercept. `dual` saves a solve, if the fit has kept it."""
        self.factor = factor
        self._basis = system.gram.basis
        self._lift = lift
        self._kernel = state.space.kernel
        self._y, self._ones = y, system.gram.constant
        self._intercept = None
        if state.fit_intercept:
            self._intercept = Intercept.of(factor.solve(self._ones, run).T, self._ones.T)
        self._solved: Array | None = None
        self.noise = float(np.median(system.ridge))
        dual = self._dual(run) if dual is None else dual
        self.amplitude = root_of_dots(self._y, dual) / len(dual) ** 0.5

    def _dual(self, run: Run) -> Array:
        """c = P y, by this factor and not the fit's, so that their errors cancel in c / P."""
        if self._solved is None:
            solved = self.factor.solve(self._y, run)
            self._solved = self._intercept.eliminate(solved.T)[0].T if self._intercept else solved
        return self._solved

    def variance(self, X: Rows, run: Run) -> Array:
        """k(x, x) - kᵀ A⁻¹ k + (1 - uᵀk)² / s."""
        X = self._lift(X)
        K, variance = self._basis.block(X, run), self._basis.diagonal(X)
        if self._intercept:
            u, s, _ = self._intercept
            variance += (1 - matmul(K, u.T, run)[:, 0]) ** 2 / s[0]
        return np.maximum(variance - self.factor.quadratic(K.T, run), 0)

    def covariance_with(self, Z: Rows, run: Run) -> Callable[[Rows], Array]:
        """k(x, z) - k(x)ᵀ A⁻¹ k(z) + (1 - uᵀk(x)) (1 - uᵀk(z)) / s."""
        Z = self._lift(Z)
        solved = self.factor.solve(self._basis.block(Z, run).T, run)
        shift = np.zeros(Z.shape[0])
        if self._intercept:
            u, s, _ = self._intercept
            shift = ((self._ones * solved).sum(axis=0) - 1) / s[0]
            solved -= u.T * shift
        prior, explained = self._kernel._basis(Z), KernelSum(self._basis, solved)

        def covariance(X: Rows) -> Array:
            X = self._lift(X)
            return prior.block(X, run) - explained(X, run) - shift

        return covariance

    def _hold_out(self, run: Run) -> Array:
        """The residual is c_i / P_ii."""
        inverse = precision = self.factor.inverse_diagonal(run)
        if self._intercept:
            u, s, _ = self._intercept
            precision = inverse - (u**2 / s)[0]
        residuals = self._dual(run) / precision[:, None]
        for row in np.flatnonzero(abs(precision) < LOW_SLACK * abs(inverse)).tolist():
            residuals[row] = self._without(row, run)
        return residuals

    def _without(self, row: int, run: Run) -> Array:
        """The residual of a row that alone determines the intercept, from a fit to the others."""
        others = np.c_[self._y, self._ones]
        others[row] = 0
        solved = self.factor.solve(np.c_[others, np.arange(len(others)) == row], run)
        unit = solved[:, -1:] / solved[row, -1]
        predicted = -solved[row, :-1] / solved[row, -1]  # of y and the ones, with no intercept
        sums = (self._ones * (solved[:, :-1] - unit * solved[row, :-1])).sum(axis=0)
        return np.asarray(
            self._y[row] - predicted[:-1] - sums[:-1] / sums[-1] * (1 - predicted[-1])
        )

    def _equations(self, rows: Index, run: Run) -> tuple[Array, Array]:
        P = self.factor.inverse_block(rows, run)
        if self._intercept:
            u, s, _ = self._intercept
            P -= u[:, rows].T * (u[:, rows] / s)
        return P, self._dual(run)[rows]


class DualInfluence(Influence):
    """The weights are the coefficients of a fit that has the functional as its target."""

    def __init__(self, method: Dual, state: State, data: Data, alpha: float) -> None:
        basis, self._lift = method.basis(state.space, data, state.fit_intercept)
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
