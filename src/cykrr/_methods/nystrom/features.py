"""The features φ(x) = L⁻¹ k(x), where k(x) holds x's kernel values at the centres, and L Lᵀ = K.

Then f(x) = θ·φ(x) has the norm |θ|, so the fit is ridge regression. Whitening each block of rows
before it is squared keeps the equations solvable however near singular K is.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.linalg import lapack, qr, solve_triangular

from cykrr._data.scaling import squared_norms
from cykrr._data.validation import dense
from cykrr._methods.state import FeatureSpace
from cykrr._operators.basis import Basis, finite
from cykrr._runtime.run import Run
from cykrr._runtime.simd import core
from cykrr._solvers.acceptance import EPS
from cykrr._types import Array, Index, Rows

PIVOT_TOLERANCE = 10 * EPS  # of a diagonal entry; less is rounding error
LEAST_GAP = 1e-12  # of k(x, x); less is rounding error
INDEFINITE = -1e-3  # of a diagonal entry; a kernel computed in float32 stays above this
SQUARES = 4  # centres × centres arrays that are alive at once


@dataclass(frozen=True)
class Columns:
    """x ↦ k(x). For an intercept, a 1 takes the place of the first centre's kernel value."""

    space: FeatureSpace
    centres: Rows  # encoded
    intercept: bool

    @cached_property
    def basis(self) -> Basis:
        return self.space.kernel._basis(self.centres)

    def largest(self) -> float:
        """The largest kernel value among the centres."""
        return float(self.basis.diagonal(self.centres).max())

    def of(self, X: Rows, run: Run) -> Array:
        """k(x), for each encoded row."""
        K = self.basis.block(X, run)
        K[:, : self.intercept] = 1
        return K

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "basis"}


def _pivoted_cholesky(basis: Basis, run: Run) -> tuple[Index, Array]:
    """The centres that rounding can tell from the span of the others, and the factor of their K."""
    K = finite(basis.square(run)).T
    roots = np.sqrt(np.abs(K.diagonal()))
    roots[roots == 0] = 1
    K /= roots
    K /= roots[:, None]
    diagonal = K.diagonal().copy()
    L, pivots, rank, _ = lapack.dpstrf(K, tol=PIVOT_TOLERANCE, lower=True, overwrite_a=True)
    order, dropped = pivots.astype(np.intp) - 1, L[rank:, :rank]
    if np.any(diagonal[order[rank:]] - np.einsum("ij,ij->i", dropped, dropped) < INDEFINITE):
        raise ValueError(
            "n_centers needs a positive definite kernel, but this one's matrix at the centres has "
            "a negative eigenvalue. Choose another kernel, or fit exactly."
        )
    if not rank:
        raise ValueError("the kernel is 0 at every centre. Raise n_centers, or check X.")
    L = np.asfortranarray(L[:rank, :rank])
    for column in range(rank):  # in place, unlike np.tril
        L[:column, column] = 0
    L *= roots[order[:rank], None]
    return order[:rank], L


def _bordered(
    space: FeatureSpace, rows: Rows, L: Array, mean: Array, intercept: bool
) -> tuple[Columns, Array, Array]:
    """For an intercept, a border on L puts a 1 before φ, and subtracts `mean` from the rest."""
    if not intercept:
        return Columns(space, rows, False), L, np.zeros_like(mean)
    bordered = np.pad(L, (1, 0))
    bordered[:, 0] = np.append(1, L @ mean)
    return Columns(space, rows[np.append(0, np.arange(len(L)))], True), bordered, mean


@dataclass(frozen=True)
class Features:
    """With an intercept, φ starts with a 1, and the rest has a mean near 0."""

    columns: Columns
    lower: Array  # L
    mean: Array  # subtracted from φ
    pivots: Index  # the centres that are used

    @staticmethod
    def of(space: FeatureSpace, centres: Rows, intercept: bool, run: Run) -> Features:
        count, width = centres.shape
        run.require(8 * SQUARES * count**2, f"n_centers={count:,}", "use fewer centres")
        run.threads(count**3)  # holds LAPACK to one thread
        centres = space.encode(centres)
        space.kernel._check_training(centres, run)
        if space.kernel._is_linear and width <= count and dense(centres).any():
            return LinearFeatures.spanning(space, dense(centres), intercept)
        pivots, L = _pivoted_cholesky(space.kernel._basis(centres), run)
        return Features(*_bordered(space, centres[pivots], L, L.mean(axis=0), intercept), pivots)

    @property
    def size(self) -> int:
        return len(self.lower)

    def ridge(self, alpha: float) -> Array:
        """The penalty on each feature. The intercept has none."""
        return np.where(np.arange(self.size) < self.columns.intercept, 0.0, alpha)

    def whiten(self, K: Array, run: Run) -> Array:
        """Overwrite each row k with L⁻¹ k."""
        core.solve_triangle(self.lower, K.T, run.threads(K.size * self.size))
        return K

    def __call__(self, X: Rows, run: Run) -> Array:
        """φ(x), for each encoded row."""
        return self.whiten(self.columns.of(X, run), run)

    def gap(self, X: Rows, features: Array) -> Array:
        """k(x, x) - |φ(x)|², which the centres cannot span, for encoded rows and their L⁻¹ k(x)."""
        prior = self.columns.basis.diagonal(X)
        return np.maximum(prior - squared_norms(features), LEAST_GAP * prior)

    def row_cost(self) -> tuple[float, float]:
        """Flops and temporary bytes, to make one row's features and add up their products."""
        basis = self.columns.basis
        return self.size * (basis.flops + 2 * self.size), self.size * (8 + basis.temporary_bytes)

    def coefficients(self, theta: Array) -> Array:
        """L⁻ᵀ θ: the same functions, as multiples of k(x)."""
        solved = solve_triangular(self.lower, theta, trans="T", lower=True, check_finite=False)
        return np.asfortranarray(solved, np.float64)

    def split(self, theta: Array) -> tuple[Array, Array]:
        """The coefficients of `columns.basis`, and the intercepts."""
        dual, first = self.coefficients(theta), self.columns.intercept
        intercept = dual[:first].sum(axis=0)
        dual[:first] = 0
        return dual, intercept

    def at_pivots(self, dual: Array) -> Array:
        """The coefficients of the pivots, from those of `columns.basis`."""
        return dual[self.columns.intercept :]


@dataclass(frozen=True)
class LinearFeatures(Features):
    """φ(x) = Qᵀ x, where Q R holds the centres. Their K would lose small features beside large."""

    rotation: Array  # from the axes to Q's
    upper: Array  # R

    @classmethod
    def spanning(cls, space: FeatureSpace, centres: Array, intercept: bool) -> Self:
        Q, R, order = qr(centres.T, mode="economic", pivoting=True)
        rank = int(np.count_nonzero(np.abs(R.diagonal()) > len(centres) * EPS * abs(R[0, 0])))
        span = np.array(Q.T[:rank], float, order="C")
        # If the centres span everything, the caller's own axes keep a column's zeros exact.
        axes = np.eye(rank) if rank == len(Q) else span
        bordered = _bordered(space, axes, np.eye(rank), axes @ centres.mean(axis=0), intercept)
        pivots = order[:rank].astype(np.intp)
        return cls(*bordered, pivots, span @ axes.T, np.asarray(R[:rank, :rank], float))

    def gap(self, X: Rows, features: Array) -> Array:
        axes = dense(self.columns.centres)[self.columns.intercept :]
        if len(axes) == X.shape[1]:
            return np.zeros(X.shape[0])
        return squared_norms(dense(X) - features @ axes)

    def at_pivots(self, dual: Array) -> Array:
        return np.asarray(
            solve_triangular(self.upper, self.rotation @ super().at_pivots(dual)), float
        )
