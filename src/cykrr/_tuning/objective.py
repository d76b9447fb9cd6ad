"""The loss that sets a distance kernel's scales, with its gradient and curvature.

It blends the held-out squared error, which is what counts, with the Gaussian process's restricted
likelihood, which is less noisy: Rasmussen and Williams, "Gaussian Processes for Machine Learning"
(2006), section 5.4. The curvature is Gauss and Newton's for the first, and for the second the
average information of Gilmour, Thompson and Cullis (1995). Neither adds an n³ step.

Below, P is the matrix that takes y to the coefficients c, and D_f is the derivative of K + ridge by
parameter f. The parameters are the logarithms of the features' weights and, last, of alpha.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from cykrr._methods.intercept import Intercept
from cykrr._operators.compiled import compiled_basis
from cykrr._operators.gram import Gram, System
from cykrr._runtime.run import Run
from cykrr._runtime.simd import core
from cykrr._solvers.base import Unsolved
from cykrr._solvers.cholesky import Cholesky
from cykrr._tuning.blocks import Block
from cykrr._types import Array, Precision, Reals, Rows
from cykrr.kernels import Kernel

LIKELIHOOD_SHARE = 0.25  # on real tables, 2% less error on new rows than the likelihood alone
SINGLE_LIMIT = 3000  # on the diagonal of P: up to here, float32 gives the loss within 0.1
RANGE_ROWS = 50  # whose distances to the others give both medians well enough
PADDING = 32  # of the rows that `core.weight_slopes` takes
LEAST_SQUARES = 1e-30  # keeps the logarithm of a perfect fit's error finite


def _pair_sums(kernel: Kernel, X: Rows, run: Run) -> Array:
    """For each pair of rows, the distance that the kernel's profile takes."""
    unscaled = core.Formula(kernel._formula().term, core.Profile.POWER, 1, None)
    return compiled_basis(unscaled, X).square(run)


def distance_range(kernel: Kernel, X: Rows, run: Run) -> tuple[float, float]:
    """The median distance between two rows that differ, and that from a row to its nearest."""
    sums = _pair_sums(kernel, X, run)[:: 1 + X.shape[0] // RANGE_ROWS]
    apart = (sums > 0) & np.isfinite(sums)
    if not apart.any():
        return 1.0, 1.0
    usual = float(np.median(sums[apart]))
    return usual, min(usual, float(np.median(sums.min(axis=1, where=apart, initial=np.inf))))


def _inverse(system: System, dtype: Precision, run: Run) -> tuple[Reals, float]:
    """A⁻¹, and log det A."""
    factor = Cholesky.of(system, run, dtype)
    scale: Reals = (system.scale if dtype is np.float32 else np.ones(system.size)).astype(dtype)
    inverse: Reals = np.zeros((system.size, system.size), dtype, "F")
    np.fill_diagonal(inverse, scale)
    for part in system.gram.columns:
        panel = inverse[part.start :, part]
        factor.solve_in_place(panel, run)
        panel *= scale[part.start :, None]
        inverse[part, part.stop :] = inverse[part.stop :, part].T
    log_determinant = factor.log_determinant() - 2 * np.log(scale, dtype=float).sum()
    return inverse, log_determinant


class BlockFit:
    """One block's coefficients and held-out residuals. Its rows are scaled already."""

    def __init__(
        self, kernel: Kernel, block: Block, alpha: float, intercept: bool, single: bool, run: Run
    ) -> None:
        self._kernel, self.block, self._run = kernel, block, run
        self._ridge = alpha / block.weights
        system = System(Gram(kernel._basis(block.X)), self._ridge)
        self._panels = system.gram.columns
        self._P, self.log_determinant = _inverse(system, np.float32 if single else np.float64, run)
        self.largest = float((self._P.diagonal() / block.weights).max())
        if intercept:
            ones = Intercept.of(self.times(np.ones((system.size, 1))).T)
            self._add_product(-ones.correction.T, ones.correction, self._P)
            self.log_determinant += np.log(ones.s.item())
        sizes = np.diff(block.starts)
        firsts = block.starts[:-1]
        self._folds = [firsts[sizes == size, None] + np.arange(size) for size in np.unique(sizes)]
        own = (self._P[rows[:, :, None], rows[:, None]].astype(float) for rows in self._folds)
        self._inverses = [1 / P if P.shape[1] == 1 else np.linalg.inv(P) for P in own]
        self.c = self.times(block.y)
        self.residuals = self.held_out(self.c)

    def _add_product(self, A: Reals, B: Reals, C: Reals, factor: float = 1) -> None:
        A, B = A.astype(C.dtype, copy=False), B.astype(C.dtype, copy=False)
        core.matmul(factor, A, B, 1, C, self._run.threads(C.size * (30 + 2 * len(B))))

    def times(self, V: Array) -> Array:
        """P V."""
        product = np.zeros(V.shape, self._P.dtype, "F")
        self._add_product(self._P, V, product)
        return product.astype(float)

    def held_out(self, V: Array) -> Array:
        """P_gg⁻¹ V_g for each fold g, which turns coefficients into held-out residuals."""
        solved = np.empty_like(V)
        for rows, inverses in zip(self._folds, self._inverses, strict=True):
            solved[rows] = inverses * V[rows] if rows.shape[1] == 1 else inverses @ V[rows]
        return solved

    def _sensitivity(self, a: Array, by_determinant: float) -> Reals:
        """M, such that tr(D M) = by_determinant tr(D P) + Σ_g a_gᵀ (P D P)_gg r_g."""
        P, starts, r = self._P.T, self.block.starts[:-1], self.residuals
        M = np.zeros_like(self._P)
        if self.block.has_groups:  # the likelihood has no share
            for columns in zip(a.T, r.T, strict=True):
                left, right = (np.add.reduceat(v[:, None] * P, starts) for v in columns)
                self._add_product(left.T, right, M)
            return M
        factors = (a * r).sum(axis=1, keepdims=True).astype(P.dtype)
        for part in self._panels:  # D is symmetric, so one triangle counts for both
            right = factors * self._P[:, part]
            right[part] += by_determinant * np.eye(right.shape[1], dtype=P.dtype)
            self._add_product(P[part.start :], right, M[part.start :, part], 2)
            M[part, part] /= 2
        return M

    def slopes(
        self, by_residuals: Array, by_determinant: float, by_fit: float, vector: Array
    ) -> tuple[Array, Array]:
        """A loss's gradient, and the columns D_f `vector`.

        The arguments are its derivatives by the residuals, by log det, and by yᵀc.
        """
        X, run = self.block.X, self._run
        n, features = X.shape
        a = self.held_out(by_residuals)
        M = self._sensitivity(a, by_determinant)
        self._add_product(self.times(a) + by_fit * self.c, self.c.T, M, -1)
        columns, traces, products = np.zeros((3, features + 1, n + -n % PADDING))
        columns[:-1, :n] = X.T
        sums = _pair_sums(self._kernel, X, run)
        threads = run.threads(M.size * (50 + 10 * features))
        formula = self._kernel._formula()
        core.weight_slopes(formula, columns[:-1], sums, M.T, vector, traces, products, threads)
        traces[-1, :n] = M.diagonal() * self._ridge
        products[-1, :n] = vector * self._ridge
        return traces.sum(axis=1), products[:, :n].T


class Quadratic(NamedTuple):
    """A loss near one point."""

    gradient: Array
    curvature: Array
    jacobian: Array  # (rows, parameters), of the weighted residuals over their root mean square
    residuals: Array  # likewise scaled


class Objective:
    """The loss of one kernel on some blocks, in units of log-likelihood, at one point.

    Raises `Unsolved` where rounding swamps it.
    """

    def __init__(
        self,
        kernel: Kernel,
        blocks: list[Block],
        alpha: float,
        intercept: bool,
        single: bool,
        run: Run,
    ) -> None:
        self._run = run
        self._fits = fits = [BlockFit(kernel, b, alpha, intercept, single, run) for b in blocks]
        self.suits_single = max(fit.largest for fit in fits) < SINGLE_LIMIT
        if single and not self.suits_single:
            raise Unsolved("the matrix is too ill-conditioned for float32")
        self._weights = np.concatenate([block.weights for block in blocks])
        self.n_rows = len(self._weights)
        self._free = self.n_rows - intercept * len(blocks)
        self._residuals = np.vstack([fit.residuals for fit in fits])
        self.row_squares = self._weights * (self._residuals**2).sum(axis=1)
        self._squares = float(self.row_squares.sum()) + LEAST_SQUARES
        self._fit = sum(float(np.vdot(fit.block.y, fit.c)) for fit in fits) + LEAST_SQUARES
        # The likelihood would have the rows of a group predict each other.
        self._share = 0 if any(block.has_groups for block in blocks) else LIKELIHOOD_SHARE
        likelihood = sum(fit.log_determinant for fit in fits) + self._free * np.log(self._fit)
        held_out = self.n_rows * np.log(self._squares)
        self.loss = float(self._share * likelihood + (1 - self._share) * held_out) / 2
        self.error = (self._squares / self.n_rows) ** 0.5
        if not np.isfinite(self.loss):
            raise Unsolved("the loss is not finite")

    @cached_property
    def _mix(self) -> Array:
        """One mixture of the targets stands for all in the curvature."""
        return np.random.default_rng(0).standard_normal(size=self._residuals.shape[1:])

    def quadratic(self, tied: bool) -> Quadratic:
        """With `tied`, the features share one parameter."""
        share, mix = self._share, self._mix
        gradients, changes, solved, jacobians = [], [], [], []
        for fit in self._fits:
            by_residuals = fit.block.weights[:, None] * fit.residuals
            by_residuals *= (1 - share) * self.n_rows / self._squares
            by_fit = share * self._free / self._fit / 2
            gradient, V = fit.slopes(by_residuals, share / 2, by_fit, fit.c @ mix)
            if tied:
                gradient = np.array([gradient[:-1].sum(), gradient[-1]])
                V = np.column_stack([V[:, :-1].sum(axis=1), V[:, -1]])
            gradients.append(gradient)
            changes.append(V)
            solved.append(fit.times(V))
            jacobians.append(fit.held_out(solved[-1]))

        V, c = np.vstack(changes), np.concatenate([fit.c @ mix for fit in self._fits])
        fitted = np.concatenate([fit.block.y @ mix for fit in self._fits]) @ c + LEAST_SQUARES
        information = V.T @ np.vstack(solved) - np.outer(c @ V, c @ V) / fitted
        information *= self._free / fitted / 2

        roots = np.sqrt(self._weights)
        residuals = roots * (self._residuals @ mix)
        unit = np.sqrt(np.mean(residuals**2) + LEAST_SQUARES)
        residuals /= unit
        J = np.vstack(jacobians) * (roots / unit)[:, None]
        J -= np.outer(residuals, residuals @ J / self.n_rows)  # the loss is blind to their size
        curvature = share * information + (1 - share) * J.T @ J
        return Quadratic(np.sum(gradients, axis=0), curvature, J, residuals)
