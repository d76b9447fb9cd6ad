"""Blocked, threaded LU with partial pivoting, in place."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cykrr._data.validation import as_columns, as_floats, as_targets
from cykrr._runtime.run import Run
from cykrr._runtime.simd import core
from cykrr._solvers import lu
from cykrr._types import Array
from cykrr.errors import LinAlgError


def _check_square(A: object) -> None:
    if not isinstance(A, np.ndarray) or A.dtype != np.float64:
        found = A.dtype if isinstance(A, np.ndarray) else type(A).__name__
        raise TypeError(f"A must be a float64 array, not {found}. Pass np.array(A, dtype=float).")
    if A.ndim != 2 or A.shape[0] != A.shape[1] or not A.size:
        raise ValueError(f"A must be a square matrix with rows, but has shape {A.shape}")
    if not (A.flags.forc and A.flags.aligned):
        raise ValueError("A must be contiguous, in C or Fortran order. Pass A.copy().")


def _check_pivots(A: Array) -> None:
    diagonal = A.diagonal()
    if len(faults := np.flatnonzero((diagonal == 0) | ~np.isfinite(diagonal))):
        raise LinAlgError(
            f"the matrix is singular: pivot {faults[0]} is {diagonal[faults[0]]}. "
            "Look for rows or columns that repeat others."
        )


def lu_factor(A: Array, *, n_threads: int | None = None) -> NDArray[np.int32]:
    """Overwrite a square float64 A with L (below the diagonal) and U, where P A = L U.

    Parameters
    ----------
    A : ndarray of shape (n, n)
        In C or Fortran order.
    n_threads : int, optional

    Returns
    -------
    ndarray of shape (n,)
        The row swaps, as SciPy gives them: row i was exchanged with row `pivots[i]`.

    Raises
    ------
    LinAlgError
        If a pivot is exactly zero.
    """
    _check_square(A)
    if not A.flags.writeable:
        raise ValueError("A is read-only, but lu_factor overwrites it. Pass A.copy().")
    if not core.all_finite(A.ravel("K")):
        as_floats(A, "A")  # says where
    with Run(n_threads) as run:
        if A.flags.f_contiguous:
            pivots = lu.factor_in_place(A, run)
        else:
            threads = run.threads(30 * A.size)
            core.reflect(A.T, True, threads)
            pivots = lu.factor_in_place(A.T, run)
            core.reflect(A.T, True, threads)
    _check_pivots(A)
    return pivots


def lu_solve(A: Array, pivots: ArrayLike, b: ArrayLike, *, n_threads: int | None = None) -> Array:
    """Solve A x = b.

    Parameters
    ----------
    A, pivots : ndarray
        The matrix that `lu_factor` overwrote, and the swaps that it returned.
    b : array-like of shape (n,) or (n, k)
    n_threads : int, optional

    Returns
    -------
    ndarray, shaped like b
    """
    _check_square(A)
    n, swaps = len(A), np.asarray(pivots)
    if swaps.shape != (n,) or swaps.dtype.kind not in "iu" or swaps.min() < 0 or swaps.max() >= n:
        raise ValueError(f"pivots must be the {n} zero-based row swaps that lu_factor returned")
    _check_pivots(A)
    right = as_targets(b, n, "b")
    with Run(n_threads) as run:
        return lu.LU(A, swaps.astype(np.int32)).solve(as_columns(right), run).reshape(right.shape)
