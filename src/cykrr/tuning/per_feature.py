"""One scale for each feature, by L-BFGS on the marginal likelihood of the Gaussian process.

With A = K + diag(alpha / w), each target's amplitude at its best, and P = A⁻¹ (less u uᵀ / s, for
an intercept), the loss is log det A + log s + n' mean(log yᵀ P y), where n' counts the free rows.
Its change is Σ M ∘ dA, for M = P - n' mean(c cᵀ / yᵀ c) and c = P y.
"""

import numpy as np

from .._gram import Gram, System
from .._scaling import column_means
from .._simd import core
from .._state import Space
from .._types import Array
from .._validation import dense
from ..kernels import RBF, DistanceKernel, Matern
from ..solvers.base import Unsolved
from ..solvers.cholesky import Cholesky
from .families import Family, natural_alpha
from .scores import Board
from .search import Search
from .trial import Trial

MOST_ROWS = 2500  # more would cost n³ a step, and the scales are few
MOST_STEPS = 100
TOLERANCE = 1e-5  # of the loss for each row
LEAST_ALPHA = 1e-10  # of the natural alpha: below it, rounding swamps the gradient
REACH = 16  # how far the logarithm of a scale may move


class Likelihood:
    """Its argument holds the logarithms of the gammas and, last, of alpha."""

    def __init__(self, family: Family, trial: Trial) -> None:
        data, run = trial.data, trial.run
        size = 24 * data.n_active * data.X.shape[1]
        run.require(size, f"per_feature on {data.X.shape[1]:,} features", "use fewer")
        self._family, self._run = family, run
        self.X = np.ascontiguousarray(dense(family.space.encode(trial.rows(data.active))))
        self._columns = np.asfortranarray(self.X)
        y, self._weights = trial.trained
        self._intercept = int(trial.options.fit_intercept)
        y = y.T - self._intercept * column_means(y.T, self._weights)
        largest = np.abs(y).max(axis=0)
        self._y = y[:, largest > 0] / largest[largest > 0]
        self._right = np.asfortranarray(np.hstack([self._y, np.ones((len(y), self._intercept))]))
        self._first = np.nan  # the loss at the start

    def __call__(self, point: Array) -> tuple[float, Array]:
        kernel, run, n = self._family.at(np.exp(point[:-1])).kernel, self._run, len(self.X)
        system = System(Gram(kernel._basis(self.X)), np.exp(point[-1]) / self._weights)
        try:
            factor = Cholesky.of(system, run)
        except Unsolved:
            return 1.0, np.zeros_like(point)  # worse than the start, so the line search backs off
        F, loss = factor.solve(self._right, run), factor.log_determinant()
        c, u = F[:, : self._y.shape[1]], F[:, self._y.shape[1] :]
        if self._intercept:
            c -= u * (c.sum(axis=0) / u.sum())
            loss += np.log(u.sum())
            u /= np.sqrt(u.sum())
        fits, free = np.einsum("ij,ij->j", self._y, c), (n - self._intercept) / max(c.shape[1], 1)
        loss += free * np.log(fits).sum()
        c *= np.sqrt(free / fits)  # now M = A⁻¹ - F Fᵀ

        slopes, by_alpha = np.zeros((self.X.shape[1], n), order="F"), 0.0
        for part in system.gram.columns:
            M = factor.inverse_panel(part, run)
            threads = run.threads(M.size * (50 + 10 * len(slopes)))
            core.matmul(-1, F[part.start :], F[part].T, 1, M, threads)
            core.scale_slopes(kernel._formula(), self._columns, M, slopes[:, part], threads)
            by_alpha += M.diagonal() @ system.ridge[part]
        by_gamma = slopes.sum(axis=1) * (4 if isinstance(kernel, Matern) else 2)
        self._first = loss if np.isnan(self._first) else self._first
        return (loss - self._first) / n, np.append(by_gamma, by_alpha) / n


def _optimise(trial: Trial, family: Family, gamma: Array, alphas: Array) -> tuple[Space, float]:
    """From this gamma and alphas[0], with alpha between alphas[1] and alphas[2]."""
    from scipy.optimize import minimize

    likelihood = Likelihood(family, trial)
    # Start with each feature's scale in step with its spread, or units would decide the result.
    spread = likelihood.X.std(axis=0) ** (2 if isinstance(family.space.kernel, RBF) else 1)
    varied = np.ptp(likelihood.X, axis=0) > 0
    even = np.where(varied, np.mean(gamma * spread) / np.where(varied, spread, 1), gamma)
    start = np.log(np.maximum(np.append(even, alphas[0]), np.finfo(float).tiny ** 0.5))
    bounds = [*((value - REACH, value + REACH) for value in start[:-1]), tuple(np.log(alphas[1:]))]
    options = {"maxfun": MOST_STEPS, "ftol": TOLERANCE, "maxcor": 20}
    with np.errstate(invalid="ignore", divide="ignore"):
        found = minimize(likelihood, start, method="L-BFGS-B", jac=True, bounds=bounds, options=options)  # type: ignore[call-overload]
    point = np.exp(found.x if np.isfinite(found.x).all() else start)
    return family.at(point[:-1]), float(point[-1])


def check(families: list[Family]) -> None:
    if not any(isinstance(family.space.kernel, DistanceKernel) for family in families):
        raise ValueError(
            f"per_feature does not work with the {families[0].space.kernel.name} kernel: only "
            "rbf, laplacian and matern take a scale for each feature."
        )


def add_candidate(boards: list[Board], search: Search) -> None:
    """Optimise the best distance kernel, and score the result on the last board."""
    board, trial = boards[-1], boards[-1].trial
    starts = (
        (-stage, profile.error, index, profile)
        for stage, each in enumerate(boards)
        for index, profile in enumerate(each.profiles)
        if isinstance(profile.space.kernel, DistanceKernel) and profile.error < np.inf
    )
    *_, start = min(starts, default=(None,))
    if start is None:
        return
    size = min(MOST_ROWS, int((trial.run.budget / 8) ** 0.5))
    unit, grid = natural_alpha(start.space, trial), search.alphas
    limits = (0, 1e4 * unit) if grid is None else (grid.min(), grid.max())
    low, high = np.maximum(limits, LEAST_ALPHA * unit)
    first = np.clip(max(np.median(start.best_alphas), 1e-4 * unit), low, high)
    gamma = np.full(trial.data.X.shape[1], vars(start.space.kernel)["gamma"])
    space, alpha = _optimise(trial.sample(size), start.family, gamma, np.array([first, low, high]))
    if board.scoring.per_target:
        search.along_alpha(board, start.family, space, start)
        return
    board.add(start.family, space, 1)
    nearest = alpha if grid is None else grid[np.abs(np.log(grid + low) - np.log(alpha)).argmin()]
    board.score(np.array([nearest]))
