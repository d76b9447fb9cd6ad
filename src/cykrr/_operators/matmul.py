"""Matrix products on OpenMP's threads. NumPy's `@` would wake a second pool, or use one core."""

import numpy as np

from cykrr._operators.basis import STORED_FLOPS
from cykrr._operators.triangle import panel_columns
from cykrr._runtime.run import Run
from cykrr._runtime.simd import core
from cykrr._types import Array, Rows

TALL = 1.5  # rows for each column and thread, from which a copy of G for each costs little


def matmul(A: Rows, B: Array, run: Run) -> Array:
    """A B, in Fortran order."""
    if not isinstance(A, np.ndarray):
        return np.asfortranarray(A @ B)
    C = np.zeros((len(A), B.shape[1]), B.dtype, "F")
    for part in run.batches(len(A), 2 * B.size, 0, "product"):
        core.matmul(
            1, A[part], B, 0, C[part], run.threads(A.size * (STORED_FLOPS + 2 * B.shape[1]))
        )
    return C


def add_outer_products(X: Array, G: Array, run: Run) -> None:
    """G += Xᵀ X, on the lower triangle of a Fortran-ordered G and perhaps above it."""
    threads = run.threads(X.size * len(G))
    is_tall = len(X) >= TALL * threads * len(G)
    if is_tall and X.dtype == np.float64:
        core.add_gram(X, G, threads)
        return
    for part in panel_columns(len(G)):
        core.matmul(1, X.T[part.start :], X[:, part], 1, G[part.start :, part], threads)
