"""The best that an expert gets from NumPy and SciPy alone: two kernels, and no checks.

It computes one triangle, works in place and in blocks that fit the cache, and calls only SciPy's
BLAS, so that NumPy's idle threads never compete with it.
"""

import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, Self

import numpy as np
import scipy.linalg
from scipy.linalg import blas, lapack

from ..data import gram

BLOCK_VALUES = 2**17  # 1 MB
TRANSPOSED_PRODUCTS = {1: partial(blas.dgemv, trans=1), 2: partial(blas.dgemm, trans_a=1)}


def script(kernel: str, gamma: float, alpha: float) -> Any:
    return {"rbf": RBFScript, "laplacian": LaplacianScript}[kernel](gamma, alpha)


def _solve(K: Any, alpha: float, y: Any) -> Any:
    """From K's lower triangle, which is overwritten."""
    K.flat[:: len(K) + 1] = 1 + alpha
    *_, coef, info = lapack.dposv(K, y, lower=1, overwrite_a=1)
    if info:
        raise np.linalg.LinAlgError(f"LAPACK stopped at pivot {info}")
    return coef


class RBFScript:
    def __init__(self, gamma: float, alpha: float) -> None:
        self.scale, self.alpha = (2 * gamma) ** 0.5, alpha

    def fit(self, X: Any, y: Any) -> Self:
        # After scaling, the kernel is exp(x·z - |x|²/2 - |z|²/2).
        n, X = len(X), X * self.scale
        half = 0.5 * np.einsum("ij,ij->i", X, X)
        K = blas.dsyrk(1.0, X.T, trans=1, lower=1)
        width = max(BLOCK_VALUES // n, 1)
        for j in range(0, n, width):
            block = K[j:, j : j + width]
            block -= half[j:, None]
            block -= half[j : j + width]
            np.exp(block, out=block)
        self.coef = _solve(K, self.alpha, y)
        self.X, self.half = X, half
        self.extended = None
        return self

    def predict(self, Z: Any) -> Any:
        # Two more columns on each side put the norms into the matrix product.
        if self.extended is None:
            self.extended = np.column_stack([self.X, -self.half, np.ones(len(self.X))])
        Z = Z * self.scale
        Z = np.column_stack([Z, np.ones(len(Z)), -0.5 * np.einsum("ij,ij->i", Z, Z)])
        height = max(BLOCK_VALUES // len(self.X), Z.shape[1], self.coef[0].size)
        predicted = np.empty((len(Z), *self.coef.shape[1:]))
        product = TRANSPOSED_PRODUCTS[self.coef.ndim]
        buffer = np.empty((len(self.X), min(height, len(Z))), order="F")
        for i in range(0, len(Z), height):
            rows = Z[i : i + height]
            K = buffer[:, : len(rows)]
            blas.dgemm(1.0, self.extended.T, rows.T, c=K, trans_a=1, overwrite_c=1)
            predicted[i : i + height] = product(1.0, np.exp(K, out=K), self.coef)
        return predicted


class LaplacianScript:
    """BLAS cannot take L1 distances, so threads share the blocks of `cdist`."""

    def __init__(self, gamma: float, alpha: float) -> None:
        self.kernel, self.alpha = partial(gram, "laplacian", gamma=gamma), alpha

    def fit(self, X: Any, y: Any) -> Self:
        n = len(X)
        K, width = np.empty((n, n), order="F"), max(BLOCK_VALUES // n, 1)

        def fill(j: int) -> None:
            K[j:, j : j + width] = self.kernel(X[j : j + width], X[j:]).T

        with ThreadPoolExecutor(os.cpu_count()) as pool:
            list(pool.map(fill, range(0, n, width)))
        self.X, self.coef = X, _solve(K, self.alpha, y)
        return self

    def predict(self, Z: Any) -> Any:
        return self.kernel(Z, self.X) @ self.coef


class Learner:
    """Active learning as a pivoted Cholesky factorisation, which solves only once, at the end."""

    def __init__(self, kernel: str, gamma: float, alpha: float) -> None:
        self.kernel, self.alpha = partial(gram, kernel, gamma=gamma), alpha

    def learn(self, X: Any, y: Any, known: int, rounds: int, batch: int) -> Any:
        taken, total = list(range(known)), known + rounds * batch
        K = self.kernel(X[:known], X)
        L = scipy.linalg.cholesky(K[:, :known] + self.alpha * np.eye(known), lower=True)
        V = np.empty((len(X), total), order="F")
        V[:, :known] = scipy.linalg.solve_triangular(L, K, lower=True).T
        variance = 1 - np.sum(V[:, :known] ** 2, axis=1)
        variance[taken] = -np.inf
        for k in range(known, total):
            i = variance.argmax()
            column = self.kernel(X[[i]], X)[0] - blas.dgemv(1.0, V[:, :k], V[i, :k])
            V[:, k] = column / np.sqrt(variance[i] + self.alpha)
            variance -= V[:, k] ** 2
            variance[i] = -np.inf
            taken.append(i)
        coef = _solve(self.kernel(X[taken], X[taken]).T, self.alpha, y[taken])
        return lambda Z: self.kernel(Z, X[taken]) @ coef


def lu() -> Any:
    factor = partial(scipy.linalg.lu_factor, overwrite_a=True, check_finite=False)
    return factor, scipy.linalg.lu_solve


def tanimoto() -> Any:
    """By a symmetric product in float32, which is exact for bits."""

    def gram(bits: Any) -> Any:
        X = bits.astype(np.float32)
        both = X @ X.T
        return both / (both.diagonal() + both.diagonal()[:, None] - both)

    return lambda bits: lambda: gram(bits)
