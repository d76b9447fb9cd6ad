"""kernelforge: a C++ Gram matrix in packed storage, and its Cholesky solve."""

import os
from typing import Any, Self

import numpy as np
from scipy.linalg import lapack
from threadpoolctl import threadpool_info

# Its wheel bundles an old OpenBLAS, which falls back to SSE on CPUs newer than itself: give it the
# kernel that SciPy's chose. It also has one thread, so SciPy's LAPACK solves the larger systems.
for pool in threadpool_info():
    if "architecture" in pool:
        os.environ["OPENBLAS_CORETYPE"] = pool["architecture"]

from kernelforge import global_kernels, kernelmath  # noqa: E402

OWN_SOLVER_ROWS = 2_000  # measured: the two ways tie here


class Model:
    def __init__(self, kernel: str, gamma: float, alpha: float) -> None:
        self.sigma, self.alpha = (2 * gamma) ** -0.5, alpha

    def fit(self, X: Any, y: Any) -> Self:
        self.X, n = X, len(X)
        if n <= OWN_SOLVER_ROWS:
            K = global_kernels.kernel_gaussian_symm_rfp(X, self.sigma)
            self.coef = kernelmath.cho_solve_rfp(K, y, self.alpha)
        else:
            K = global_kernels.kernel_gaussian_symm(X, self.sigma)
            K.flat[:: n + 1] += self.alpha
            self.coef = lapack.dposv(K.T, y, lower=1, overwrite_a=1)[1]
        return self

    def predict(self, Z: Any) -> Any:
        return global_kernels.kernel_gaussian(Z, self.X, self.sigma) @ self.coef


def forces(length: float, alpha: float) -> Any:
    """The matrix of energies and forces, SciPy's solver, and its product without a matrix."""

    def predict(X: Any, J: Any, y: Any, G: Any, X_new: Any, J_new: Any) -> Any:
        K = global_kernels.kernel_gaussian_full_symm(X, J, length)
        K.flat[:: len(K) + 1] += alpha * K.diagonal()
        size, K = len(K), lapack.dtrttf(K.T)[0]  # OpenBLAS crashes on the whole of a large matrix
        factor = lapack.dpftrf(size, K, overwrite_a=1)[0]
        coef = lapack.dpftrs(size, factor, np.append(y, G)[:, None])[0][:, 0]
        tangents = np.vecmat(coef[len(y) :].reshape(G.shape), J)
        return global_kernels.kernel_gaussian_full_matvec(
            X_new, J_new, X, coef[: len(y)], tangents, length
        )

    return predict
