"""The features φ(x) = L⁻¹ k(x), where k(x) holds x's kernel values at the centres, and L Lᵀ = K.

Then f(x) = θ·φ(x) has the norm |θ|, so the fit is ridge regression. Whitening each block of rows
before it is squared keeps the equations solvable however near singular K is.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.linalg import lapack, solve_triangular

from .._basis import Basis, finite
from .._run import Run
from .._simd import core
from .._state import Space
from .._types import Array, Index, Rows

PIVOT_TOLERANCE = 10 * np.finfo(np.float64).eps  # of a diagonal entry; less is rounding error
INDEFINITE = -1e-3  # of a diagonal entry; a kernel computed in float32 stays above this
SQUARES = 4  # centres × centres arrays that are alive at once


@dataclass(frozen=True)
class Columns:
    """x ↦ k(x). For an intercept, a 1 takes the place of the first centre's kernel value."""

    space: Space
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
    run.threads(basis.size**3)  # holds LAPACK to one thread
    L, order, rank, _ = lapack.dpstrf(K, PIVOT_TOLERANCE, lower=True, overwrite_a=True)
    order, dropped = order.astype(np.intp) - 1, L[rank:, :rank]
    if np.any(diagonal[order[rank:]] - np.einsum("ij,ij->i", dropped, dropped) < INDEFINITE):
        raise ValueError(
            "n_centers needs a positive definite kernel, but this one's matrix at the centres has "
            "a negative eigenvalue. Choose another kernel, or fit exactly."
        )
    if not rank:
        raise ValueError("the kernel is 0 at every centre. Raise n_centers, or check X.")
    L = np.triu(L[:rank, :rank].T).T
    L *= roots[order[:rank], None]
    return order[:rank], L


@dataclass(frozen=True)
class Features:
    """With an intercept, φ starts with a 1, and the rest has a mean of 0 over the centres."""

    columns: Columns
    lower: Array  # L
    pivots: Index  # the centres that are used

    @classmethod
    def of(cls, space: Space, centres: Rows, intercept: bool, run: Run) -> Self:
        count = centres.shape[0]
        run.require(8 * SQUARES * count**2, f"n_centers={count:,}", "use fewer centres")
        centres = space.encode(centres)
        pivots, L = _pivoted_cholesky(space.kernel._basis(centres), run)
        if not intercept:
            return cls(Columns(space, centres[pivots], False), L, pivots)
        bordered = np.pad(L, (1, 0))
        bordered[:, 0] = np.append(1, L @ L.mean(axis=0))
        return cls(Columns(space, centres[np.append(pivots[0], pivots)], True), bordered, pivots)

    @property
    def size(self) -> int:
        return len(self.lower)

    def ridge(self, alpha: float) -> Array:
        """The penalty on each feature. The intercept has none."""
        return np.where(np.arange(self.size) < self.columns.intercept, 0.0, alpha)

    def whiten(self, K: Array, run: Run) -> Array:
        """Overwrite each row k with L⁻¹ k."""
        core.solve_lower(self.lower, K.T, run.threads(K.size * self.size))
        return K

    def __call__(self, X: Rows, run: Run) -> Array:
        """φ(x), for each encoded row."""
        return self.whiten(self.columns.of(X, run), run)

    def uncentred(self, features: Array) -> Array:
        """The same rows' features in a model without an intercept."""
        if not self.columns.intercept:
            return features
        centred: Array = features[:, 1:] + self.lower[1:, 1:].mean(axis=0)
        return centred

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
