"""One scale for each feature, by L-BFGS on the marginal likelihood of the Gaussian process.

With A = K + diag(alpha / w), each target's amplitude at its best, and P = A⁻¹ (less u uᵀ / s, for
an intercept), the loss is log det A + log s + n' mean(log yᵀ P y), where n' counts the free rows.
Its change is Σ M ∘ dA, for M = P - n' mean(c cᵀ / yᵀ c) and c = P y.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from cykrr._data.scaling import column_means
from cykrr._data.validation import dense
from cykrr._methods.intercept import Intercept
from cykrr._methods.state import FeatureSpace
from cykrr._operators.gram import Gram, System
from cykrr._runtime.simd import core
from cykrr._solvers.base import Unsolved
from cykrr._solvers.cholesky import Cholesky
from cykrr._tuning.families import Family, natural_alpha
from cykrr._tuning.scores import Board, Profile, Scoring
from cykrr._tuning.search import Search
from cykrr._tuning.trial import Trial
from cykrr._types import Array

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
            intercept = Intercept.of(u.T)
            loss += np.log(intercept.s.item())
            c[:] = intercept.eliminate(c.T)[0].T
            u[:] = intercept.correction.T
        fits, free = np.einsum("ij,ij->j", self._y, c), (n - self._intercept) / max(c.shape[1], 1)
        loss += free * np.log(fits).sum()
        c *= np.sqrt(free / fits)  # now M = A⁻¹ - F Fᵀ

        slopes, by_alpha = np.zeros((self.X.shape[1], n), order="F"), 0.0
        for part in system.gram.columns:
            M = factor.inverse_panel(part, run)
            threads = run.threads(M.size * (50 + 10 * len(slopes)))
            core.matmul(-1, F[part.start :], F[part].T, 1, M, threads)
            core.scale_slopes(kernel._formula(), self._columns, M, slopes[:, part], threads)
            by_alpha += float(M.diagonal() @ system.ridge[part])
        by_gamma = slopes.sum(axis=1) * 2 * kernel._gamma_power
        self._first = loss if np.isnan(self._first) else self._first
        return (loss - self._first) / n, np.append(by_gamma, by_alpha) / n


def _optimise(trial: Trial, best: Profile, grid: Array | None) -> tuple[FeatureSpace, float]:
    """The scales and alpha of greatest likelihood, with alpha in the range of the caller's grid."""
    from scipy.optimize import minimize

    likelihood, kernel = Likelihood(best.family, trial), best.space.kernel
    unit = natural_alpha(best.space, trial)
    limits = (0, 1e4 * unit) if grid is None else (grid.min(), grid.max())
    low, high = np.maximum(limits, LEAST_ALPHA * unit)
    spread = likelihood.X.std(axis=0) ** kernel._length_power
    spread[np.ptp(likelihood.X, axis=0) == 0] = spread.max() or 1

    def point(gamma: Array, alpha: float) -> Array:
        values = np.append(np.broadcast_to(gamma, spread.shape), np.clip(alpha, low, high))
        return np.log(np.maximum(values, np.finfo(float).tiny ** 0.5))

    # The best single scale is a poor start if the features' units differ, so try an even one too.
    starts = (
        point(np.asarray(kernel._gamma), max(float(np.median(best.best_alphas)), 1e-4 * unit)),
        point(0.5 / (len(spread) * spread), 0.03 * unit),
    )
    with np.errstate(invalid="ignore", divide="ignore"):
        start = min(starts, key=lambda each: likelihood(each)[0])
        bounds = [*((x - REACH, x + REACH) for x in start[:-1]), (np.log(low), np.log(high))]
        options: Any = {"maxfun": MOST_STEPS, "ftol": TOLERANCE, "maxcor": 20}
        found = minimize(
            likelihood, start, method="L-BFGS-B", jac=True, bounds=bounds, options=options
        )
    values = np.exp(found.x if np.isfinite(found.x).all() else start)
    return best.family.at(values[:-1]), float(values[-1])


def _best_start(boards: list[Board]) -> Profile | None:
    """The best distance kernel, on the largest sample that has one."""
    for board in reversed(boards):
        usable = [p for p in board.profiles if not p.space.kernel._refusal("per_feature")]
        best = min(usable, key=lambda profile: profile.error, default=None)
        if best is not None and best.error < np.inf:
            return best
    return None


def run(search: Search, trial: Trial, scoring: Scoring, families: list[Family]) -> list[Board]:
    """As `search.run`, and then the optimised candidate joins the last board."""
    if all(family.space.kernel._refusal("per_feature") for family in families):
        families[0].space.kernel._require("per_feature")
    boards = replace(search, rough=True).run(trial, scoring, families)
    start = _best_start(boards)
    if start is None:
        return boards
    size = min(MOST_ROWS, int((trial.run.budget / 8) ** 0.5))
    space, alpha = _optimise(trial.sample(size), start, search.alphas)
    if search.alphas is not None:
        alpha = search.alphas[np.abs((search.alphas - alpha) / (search.alphas + alpha)).argmin()]

    def wins(board: Board) -> bool:
        if scoring.per_target:
            search.along_alpha(board, start.family, space, start)
        else:
            board.add(start.family, space, 1)
            board.score(np.array([alpha]))
        board.release()
        return board.best is board.profiles[-1]

    if not wins(boards[-1]) and search.is_automatic(families):  # one scale deserves a closer look
        boards = search.run(trial, scoring, families, start)
        wins(boards[-1])
    return boards
