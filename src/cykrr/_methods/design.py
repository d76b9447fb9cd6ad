"""The design matrix of a linear fit: dense or sparse rows, centred without a copy."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
lazy from scipy.sparse import csr_array, hstack

from cykrr._data.scaling import column_means, scale_rows, squared_norms, subtract_row
from cykrr._data.validation import Data, dense
from cykrr._methods.state import FeatureSpace
from cykrr._operators.basis import Basis
from cykrr._operators.matmul import add_outer_products, matmul
from cykrr._runtime.run import Run
from cykrr._runtime.simd import core
from cykrr._types import Array, Rows

CENTRING_ULPS = 16  # a mean this small beside a column's values is rounding error


class Design:
    """The active rows, encoded. With an intercept they are centred, and so is all that follows."""

    def __init__(
        self, space: FeatureSpace, data: Data, fit_intercept: bool, *, by_features: bool
    ) -> None:
        X = space.encode(data.X)
        self.space = space
        self.X = X if isinstance(data.active, slice) else X[data.active]
        self.n_rows, self.n_features = self.X.shape
        self.weights = data.active_weights
        self.by_features = by_features
        self.mean = column_means(self.X, self.weights) if fit_intercept else np.zeros(X.shape[1])
        self.centred, self._offset = fit_intercept, self.mean
        if fit_intercept and not isinstance(self.X, np.ndarray):
            # Only a column that is mostly filled can hold a large offset, and stay as sparse.
            filled = 2 * np.bincount(self.X.indices, minlength=self.n_features) > self.n_rows
            self._offset = self.mean * filled
            if not self.by_features:  # the dual fit finds its intercept without centring the rest
                self.mean, self.centred = self._offset, bool(filled.any())

    def is_centred(self) -> bool:
        """Whether each column's mean is 0 already, but for the rounding of the caller's values."""
        if not isinstance(self.X, np.ndarray):
            return False
        size = np.maximum(self.X.max(axis=0), -self.X.min(axis=0))
        if scaling := self.space.scaling:
            size += np.abs(scaling.mean) / scaling.deviation
        means = np.einsum("i,ij->j", self.weights / self.weights.sum(), self.X)
        return bool(np.all(np.abs(means) <= CENTRING_ULPS * np.finfo(float).eps * size))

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
        return hstack([X, csr_array(constant)], "csr")

    def basis(self) -> Basis:
        return self.space.kernel._basis(self.lifted(self.X))

    def blocks(self, run: Run) -> Iterator[tuple[slice, Array]]:
        """Dense, centred blocks of rows."""
        for part in run.batches(self.n_rows, self.n_features**2, 24 * self.n_features, "features"):
            yield part, dense(self.centre(self.X[part]))

    def products(self, run: Run) -> Array:
        """Xᵀ W X."""
        run.require(8 * self.n_features**2, f"Ridge on {self.n_features:,} features", "use fewer")
        G, roots = np.zeros((self.n_features,) * 2, order="F"), np.sqrt(self.weights)[:, None]
        if isinstance(self.X, np.ndarray) or not self._sparse_gram(G):
            for part, block in self.blocks(run):
                add_outer_products(block * roots[part], G, run)
        core.reflect(G, False, run.threads(30 * G.size))
        return G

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
            return np.asarray(matmul(X, slopes, run) - mean @ slopes)
        return np.vstack([matmul(block, slopes, run) for _, block in self.blocks(run)])

    def transposed_times(self, V: Array, run: Run) -> Array:
        if not isinstance(self.X, np.ndarray):
            X, mean = self._sparse
            return np.asfortranarray(X.T @ V - np.outer(mean, V.sum(axis=0)))
        total = np.zeros((self.n_features, V.shape[1]), order="F")
        for part, block in self.blocks(run):
            total += matmul(block.T, V[part], run)
        return total
