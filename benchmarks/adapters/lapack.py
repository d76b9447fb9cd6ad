"""The best that an expert gets from NumPy and SciPy alone: RBF only, and no checks.

It computes one triangle, works in place and in blocks that fit the cache, and calls only SciPy's
BLAS, so that NumPy's idle threads never compete with it.
"""

from functools import partial
from typing import Any, Self

import numpy as np
import scipy.linalg
from scipy.linalg import blas, lapack

BLOCK_VALUES = 2**17  # 1 MB


class Script:
    def __init__(self, kernel: str, gamma: float, alpha: float, pivoting: bool = False) -> None:
        self.scale, self.alpha, self.pivoting = (2 * gamma) ** 0.5, alpha, pivoting

    def fit(self, X: Any, y: Any) -> Self:
        # After scaling, the kernel is exp(x·z - |x|²/2 - |z|²/2).
        n, X = len(X), X * self.scale
        half = 0.5 * np.einsum("ij,ij->i", X, X)
        if self.pivoting:
            K, solve = blas.dgemm(1.0, X.T, X.T, trans_a=1), lapack.dgesv
        else:
            K, solve = blas.dsyrk(1.0, X.T, trans=1, lower=1), partial(lapack.dposv, lower=1)
        width = max(BLOCK_VALUES // n, 1)
        for j in range(0, n, width):
            block = K[j:, j : j + width]
            block -= half[j:, None]
            block -= half[j : j + width]
            np.exp(block, out=block)
            if self.pivoting:
                K[j : j + width, j:] = block.T
        K.flat[:: n + 1] = 1 + self.alpha
        *_, self.coef, info = solve(K, y, overwrite_a=1)
        if info:
            raise np.linalg.LinAlgError(f"LAPACK stopped at pivot {info}")
        self.X, self.half = X, half
        self.extended = None
        return self

    def predict(self, Z: Any) -> Any:
        # Two more columns on each side put the norms into the matrix product.
        if self.extended is None:
            self.extended = np.column_stack([self.X, -self.half, np.ones(len(self.X))])
        Z = Z * self.scale
        Z = np.column_stack([Z, np.ones(len(Z)), -0.5 * np.einsum("ij,ij->i", Z, Z)])
        height = max(BLOCK_VALUES // len(self.X), Z.shape[1])
        predicted = np.empty(len(Z))
        buffer = np.empty((len(self.X), min(height, len(Z))), order="F")
        for i in range(0, len(Z), height):
            rows = Z[i : i + height]
            K = buffer[:, : len(rows)]
            blas.dgemm(1.0, self.extended.T, rows.T, c=K, trans_a=1, overwrite_c=1)
            predicted[i : i + height] = blas.dgemv(1.0, np.exp(K, out=K), self.coef, trans=1)
        return predicted


def lu() -> Any:
    factor = partial(scipy.linalg.lu_factor, overwrite_a=True, check_finite=False)
    return factor, scipy.linalg.lu_solve
