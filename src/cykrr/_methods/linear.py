"""The linear kernel: ridge regression, solved among features or rows, whichever are fewer.

Predictions come from the slopes Xᵀc, because a sum over the dual coefficients cancels badly.
"""

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import Any

import numpy as np

from cykrr import _solvers as solvers
from cykrr._data.scaling import column_means, scale_rows, squared_norms, subtract_row
from cykrr._data.validation import Data, dense
from cykrr._methods import dual as _dual
from cykrr._methods.state import Coefficients, Space
from cykrr._operators.basis import Basis, PrecomputedBasis, finite
from cykrr._operators.gram import Gram
from cykrr._operators.matmul import add_outer_products, matmul
from cykrr._runtime.run import Run
from cykrr._runtime.simd import core
from cykrr._solvers import FitReport
from cykrr._solvers.base import Targets
from cykrr._types import Array, Rows
from cykrr.errors import LinAlgError
from cykrr.kernels import Linear

SETTLED = 1e-8  # the root mean square change in the fit, relative to the spread of y
MAX_REFINEMENTS = 30


class Design:
    """The active rows, encoded. With an intercept they are centred, and so is all that follows."""

    def __init__(self, space: Space, data: Data, fit_intercept: bool) -> None:
        X = space.encode(data.X)
        self.space = space
        self.X = X if isinstance(data.active, slice) else X[data.active]
        self.n_rows, self.n_features = self.X.shape
        self.weights = data.active_weights
        self.by_features = self.n_features < self.n_rows
        self.mean = column_means(self.X, self.weights) if fit_intercept else np.zeros(X.shape[1])
        self.centred, self._offset = fit_intercept, self.mean
        if fit_intercept and not isinstance(self.X, np.ndarray):
            # Only a column that is mostly filled can hold a large offset, and stay as sparse.
            filled = 2 * np.bincount(self.X.indices, minlength=self.n_features) > self.n_rows
            self._offset = self.mean * filled
            if not self.by_features:  # the dual fit finds its intercept without centring the rest
                self.mean, self.centred = self._offset, bool(filled.any())

    def centre(self, X: Rows) -> Rows:
        if not self.centred:
            return X
        if self.by_features or isinstance(X, np.ndarray):
            return dense(X) - self.mean
        return subtract_row(X, self.mean)

    @cached_property
    def _sparse(self) -> tuple[Any, Array]:
        """The sparse rows without their large offsets, and the means that are left in them."""
        return subtract_row(self.X, self._offset), self.mean - self._offset

    @cached_property
    def _lift(self) -> float:
        return float(np.sqrt(squared_norms(self.centre(self.X)).mean() / self.n_rows)) or 1

    def lifted(self, X: Rows) -> Rows:
        """Rows for the dual fit. Centring makes K singular along the vector of ones.

        A constant feature mends that, and beside a free intercept it changes no result.
        """
        if not self.centred:
            return X
        X, constant = self.centre(X), np.full((X.shape[0], 1), self._lift)
        if isinstance(X, np.ndarray):
            return np.hstack([X, constant])
        from scipy.sparse import csr_array, hstack

        return hstack([X, csr_array(constant)], "csr")

    def basis(self) -> Basis:
        return Linear()._basis(self.lifted(self.X))

    def blocks(self, run: Run) -> Iterator[tuple[slice, Array]]:
        """Dense, centred blocks of rows."""
        for part in run.batches(self.n_rows, self.n_features**2, 24 * self.n_features, "features"):
            yield part, dense(self.centre(self.X[part]))

    def gram(self, run: Run) -> Gram:
        """Xᵀ W X."""
        run.require(8 * self.n_features**2, f"Ridge on {self.n_features:,} features", "use fewer")
        G, roots = np.zeros((self.n_features,) * 2, order="F"), np.sqrt(self.weights)[:, None]
        if isinstance(self.X, np.ndarray) or not self._sparse_gram(G):
            for part, block in self.blocks(run):
                add_outer_products(block * roots[part], G, run)
        core.reflect(G, False, run.threads(30 * G.size))
        return Gram(PrecomputedBasis(finite(G).T))

    def _sparse_gram(self, G: Array) -> bool:
        """Fill G by a sparse product, unless dense blocks are faster or centring would cancel."""
        X, mean = self._sparse
        if X.nnz > 0.02 * self.n_rows * self.n_features:
            return False
        squares = X.T.dot(scale_rows(X, self.weights)).toarray()
        offset = np.sqrt(self.weights.sum()) * mean
        if np.any(offset**2 > 0.75 * squares.diagonal()):
            return False
        np.subtract(squares, np.outer(offset, offset), out=G)
        return True

    def times(self, slopes: Array, run: Run) -> Array:
        if not isinstance(self.X, np.ndarray):
            X, mean = self._sparse
            return matmul(X, slopes, run) - mean @ slopes
        return np.vstack([matmul(block, slopes, run) for _, block in self.blocks(run)])

    def transposed_times(self, V: Array, run: Run) -> Array:
        if not isinstance(self.X, np.ndarray):
            X, mean = self._sparse
            return np.asfortranarray(X.T @ V - np.outer(mean, V.sum(axis=0)))
        total = np.zeros((self.n_features, V.shape[1]), order="F")
        for part, block in self.blocks(run):
            total += matmul(block.T, V[part], run)
        return total


def solve_ridge(
    gram: Gram,
    ridge: Callable[[float], Array],
    right: Array,
    alphas: Array,
    solver: str,
    run: Run,
    corrected: Array | None = None,
) -> tuple[Array, FitReport]:
    """(G + diag(ridge(alpha)))⁻¹ right, where G holds the products of features.

    A correction is judged on the scale of the right side whose solution is being `corrected`.
    """
    largest = np.abs(finite(right if corrected is None else corrected)).max(axis=0)
    targets = Targets(right, np.where(largest > 0, largest, 1))
    solved, _, report = _dual.solve_each_alpha(gram, ridge, targets, alphas, solver, run)
    return solved, report


def fit(
    space: Space, data: Data, alphas: Array, fit_intercept: bool, solver: str, run: Run
) -> Coefficients:
    design = Design(space, data, fit_intercept)
    solvers.check_size(min(design.X.shape), solver, run)
    if not design.by_features:
        found = _dual.fit(Gram(design.basis()), data, alphas, fit_intercept, solver, run)
        slopes = design.transposed_times(found.dual[data.active], run)
        return Coefficients(
            found.dual, found.intercept - design.mean @ slopes, slopes, found.report
        )

    (y, spread), weights = _dual.active_targets(data), design.weights[:, None]
    mean = column_means(y, design.weights) if fit_intercept else np.zeros(len(alphas))
    gram = design.gram(run)
    solve = partial(solve_ridge, gram, partial(np.full, gram.size))
    right = design.transposed_times(weights * (y - mean), run)
    slopes, report = solve(right, alphas, solver, run)

    # Xᵀ W X squares the condition of X, so the slopes are checked and refined against X itself.
    # With the gradient g, a step moves the weighted fit by gᵀ step, which is at most |g|² / alpha.
    settled = SETTLED**2 * weights.sum()
    for _attempt in range(MAX_REFINEMENTS):
        residuals = weights * (y - mean - design.times(slopes, run))
        gradient = design.transposed_times(residuals, run) - alphas * slopes
        if np.all(squared_norms((gradient / spread).T) <= settled * alphas):
            break
        step, _ = solve(np.asfortranarray(gradient), alphas, solver, run, right)
        if np.all(abs((gradient / spread * (step / spread)).sum(axis=0)) <= settled):
            break
        slopes += step
    else:
        raise LinAlgError(
            "the features are so nearly collinear that rounding spoils the fit. The likely cause "
            "is a large offset that they share: pass fit_intercept=True, or subtract it from X."
        )

    dual = residuals / np.where(alphas > 0, alphas, 1)
    if not alphas.all():  # no c solves K c = y; the least one that gives these slopes stands in
        free = alphas == 0
        twice, _ = solve(np.asfortranarray(slopes[:, free]), alphas[free], solver, run)
        dual[:, free] = weights * design.times(twice, run)
    dual = _dual.all_rows(np.asfortranarray(dual), data)
    return Coefficients(dual, mean - design.mean @ slopes, slopes, report)
