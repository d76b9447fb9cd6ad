"""One symmetric matrix, prepared so that adding any alpha to its diagonal costs little."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cykrr._operators.matmul import matmul
from cykrr._runtime.run import Run
from cykrr._runtime.simd import core
from cykrr._solvers.acceptance import EPS, HARMLESS
from cykrr._tuning.folds import Folds
from cykrr._types import Array, Index

BUNDLE_ROWS = 128  # small folds are taken together, to fill the vector lanes
TASK_COLUMNS = 96  # BAND_COLUMNS of cython/tuning/band.pxi


def _width(n: int) -> int:
    """Wide blocks make the reduction fast, and narrow ones each alpha. Timed with ten alphas."""
    return n if n <= 48 else 32 if n <= 2000 else 48


def product(A: Array, stack: Array, run: Run) -> Array:
    """A times each vector of an (alphas, targets, size) stack."""
    columns = stack.reshape(-1, stack.shape[2]).T
    return matmul(A, columns, run).T.reshape(*stack.shape[:2], len(A))


class Shifted(NamedTuple):
    """For each alpha: the factor of B + alpha I, a solution, and whether both can be trusted."""

    factors: Array
    solved: Array  # (alphas, targets, size)
    sound: NDArray[np.bool_]


class BlockTridiagonal:
    """A = Q B Qᵀ, for 8n³/3 flops: the price of four Cholesky factors with their inverses."""

    def __init__(self, A: Array, run: Run) -> None:
        """A is column-major, and is overwritten."""
        n, threads = len(A), run.threads(len(A) ** 3)
        self.B, self.Q = np.zeros((2 * _width(n), n), order="F"), np.eye(n, order="F")
        reduction = core.Reduction(A, self.B)
        for step in run.track(range(reduction.steps), "reducing"):
            reduction.eliminate(step, threads)
        if reduction.steps:
            width = max(run.batch_size(2 * n * n), TASK_COLUMNS * threads)
            for start in run.track(range(0, n, width), "rotating"):
                reduction.write_basis(self.Q, start, min(start + width, n), threads)
        self.norm = float(np.abs(self.B).sum(axis=0).max())

    def rotated(self, right: Array, run: Run) -> Array:
        return matmul(self.Q.T, right, run)

    def solve(self, alphas: Array, right: Array, run: Run) -> Shifted:
        """(B + alpha I)⁻¹ right. Sound means that rounding errors are magnified harmlessly."""
        count, (n, targets) = len(alphas), right.shape
        factors, solved = np.empty((count, *self.B.T.shape)), np.empty((count, targets, n))
        sizes, threads = np.empty(count), run.threads(factors.size * (len(self.B) + 4 * targets))
        core.solve_shifts(self.B, alphas, right, factors, solved, sizes, threads)
        return Shifted(factors, solved, EPS * self.norm * sizes <= HARMLESS)


def hold_out(
    U: Array, rows: Index, folds: Folds, factors: Array, c: Array, q: Array, least: float, run: Run
) -> Array:
    """Each fold's residuals, by `core.HoldOut`. A positive `least` asks for the hat matrix."""
    count, targets, _ = c.shape
    residuals, bounds = np.empty((count, targets, len(rows))), folds.bundles(BUNDLE_ROWS)
    job = core.HoldOut(U, rows, folds.starts, factors, c, q, residuals, least > 0, least)
    size, tasks = folds.largest, count * (len(bounds) - 1)
    row_flops = U.shape[1] * (2 * factors.shape[2] + size) + size * (size + 2 * targets)
    threads = run.threads(count * len(rows) * row_flops)
    step = max(run.batch_size(max(size, BUNDLE_ROWS) * row_flops), threads)
    for start in run.track(range(0, tasks, step), "folds"):
        job.solve(bounds, start, min(start + step, tasks), threads)
    return residuals
