"""Centring and scaling of dense or sparse rows."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
lazy from scipy.sparse import csr_array

from cykrr._data.validation import dense
from cykrr._runtime.run import Run
from cykrr._types import Array, Rows

SPARSE_MOMENT_BYTES = 64  # of temporary arrays, for each stored number
UNSURE_BITS = 16  # sums of the same rows in different orders differ in far fewer last bits


def scale_rows(X: Rows, factors: Array) -> Rows:
    if isinstance(X, np.ndarray):
        return X * factors[:, None]
    scaled = X.copy()
    scaled.data *= np.repeat(factors, np.diff(X.indptr))
    return scaled


def subtract_row(X: Any, row: Array) -> Rows:
    """Sparse X - row, which fills only the columns where `row` is not 0."""
    ones = csr_array(np.ones((X.shape[0], 1)))
    moved: Rows = X - ones @ csr_array(row[None]) if row.any() else X
    return moved


def squared_norms(X: Rows) -> Array:
    norms: Any = np.einsum("ij,ij->i", X, X) if isinstance(X, np.ndarray) else (X * X).sum(axis=1)
    return norms  # type: ignore[no-any-return]


def _largest(X: Rows, axis: int) -> Array:
    """The largest magnitudes along an axis, or 1 where all are 0."""
    magnitudes: Any = abs(X)
    largest = dense(magnitudes.max(axis=axis)).ravel()
    return np.where(largest > 0, largest, 1)


def binary_units(X: Array) -> Array:
    """A power of two near each column's size. Dividing by it is exact, and makes squares safe."""
    return np.ldexp(0.5, np.frexp(np.abs(X).max(axis=0))[1])


def root_of_dots(A: Array, B: Array) -> Array:
    """sqrt(a·b) for each pair of columns, in any range of magnitudes; 0 if a·b is negative."""
    a, b = binary_units(A), binary_units(B)
    dots: Array = np.einsum("ij,ij->j", A / a, B / b)
    roots: Array = np.sqrt(np.maximum(dots, 0)) * np.sqrt(a) * np.sqrt(b)
    return roots


def inverse_norms(X: Rows) -> Array:
    """1 / |x| for each row, in any range of magnitudes; 0 for a row of zeros."""
    shrink = 1 / _largest(X, axis=1)
    squares = squared_norms(scale_rows(X, shrink))
    return shrink / np.sqrt(np.where(squares > 0, squares, np.inf))


def column_means(X: Rows, weights: Array | None) -> Array:
    """Weighted means. A constant dense column gives exactly its value."""
    share = np.full(X.shape[0], 1 / X.shape[0]) if weights is None else weights / weights.sum()
    if not isinstance(X, np.ndarray):
        return np.asarray(share @ X)
    origin: Array = X[share.argmax()]
    offset: Array = np.einsum("i,ij->j", share, X - origin)
    return origin + offset


def column_moments(X: Rows, weights: Array | None) -> tuple[Array, Array]:
    """Weighted means and standard deviations. A weight of 2 counts as a repeated row."""
    if weights is not None and not weights.all():
        X, weights = X[np.flatnonzero(weights)], weights[weights > 0]
    mean = column_means(X, weights)
    unit = _largest(X, axis=0)  # in this unit, no square overflows or vanishes
    if isinstance(X, np.ndarray):
        return mean, unit * np.sqrt(column_means(((X - mean) / unit) ** 2, weights))
    squares, present = X.copy(), X.copy()
    squares.data = ((X.data - mean[X.indices]) / unit[X.indices]) ** 2
    present.data = np.ones(X.nnz)
    absent = 1 - column_means(present, weights)
    absent[absent < X.shape[0] * np.finfo(float).eps] = 0
    return mean, unit * np.sqrt(column_means(squares, weights) + absent * (mean / unit) ** 2)


def _is_rounding(deviation: Array, mean: Array, sparse_rows: int) -> NDArray[np.bool_]:
    return deviation <= (sparse_rows or 4) * np.finfo(float).eps * np.abs(mean)


def is_constant(X: Rows) -> NDArray[np.bool_]:
    """Which columns vary by no more than their means' rounding."""
    mean, deviation = column_moments(X, None)
    return _is_rounding(deviation, mean, 0 if isinstance(X, np.ndarray) else X.shape[0])


@dataclass(frozen=True)
class Scaling:
    """x ↦ (x - mean) / deviation."""

    mean: Array
    deviation: Array

    @classmethod
    def of(cls, X: Rows, weights: Array | None, run: Run | None = None) -> Self:
        """The standardisation of X."""
        run = run or Run()
        if not isinstance(X, np.ndarray):
            run.require(SPARSE_MOMENT_BYTES * X.nnz, "Standardising X", "scale it yourself")
            return cls.from_moments(*column_moments(X, weights), X.shape[0])
        parts = run.batches(X.shape[1], 0, 32 * len(X), "scaling")
        return cls.from_moments(*np.hstack([column_moments(X[:, part], weights) for part in parts]))

    @classmethod
    def from_moments(cls, mean: Array, deviation: Array, sparse_rows: int = 0) -> Self:
        """A column that varies by no more than its mean's rounding is constant, and not scaled.

        Sparse rows keep a mean of 0, which keeps them sparse and changes no distance.
        """
        if not np.isfinite(deviation).all():
            raise ValueError("X is too large to standardise: its differences overflow. Rescale it.")
        constant = _is_rounding(deviation, mean, sparse_rows)
        return cls(np.zeros_like(mean) if sparse_rows else mean, np.where(constant, 1.0, deviation))

    def rounded(self) -> Self:
        """Nearly this scaling, without the last bits, which depend on how the rows were summed."""

        def nearest(values: Array, size: Array) -> Array:
            step: Array = np.maximum(np.spacing(size) * 2**UNSURE_BITS, np.spacing(np.abs(values)))
            return np.round(values / step) * step

        deviation = nearest(self.deviation, self.deviation)
        return type(self)(nearest(self.mean, deviation), deviation)

    def __call__(self, X: Rows) -> Rows:
        if isinstance(X, np.ndarray) or self.mean.any():
            scaled = dense(X) - self.mean
            scaled /= self.deviation
            return scaled
        sparse = X.copy()
        sparse.data /= self.deviation[X.indices]
        return sparse
