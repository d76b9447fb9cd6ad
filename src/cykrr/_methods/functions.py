"""The forms of a fitted function of encoded rows, without its intercept."""

from typing import NamedTuple, Protocol

import numpy as np

from cykrr._operators.basis import Basis
from cykrr._operators.matmul import matmul
from cykrr._runtime.run import Run
from cykrr._types import Array, Index, Rows


class KernelSum(NamedTuple):
    """Σ_i dual_i k(x, z_i)."""

    basis: Basis
    dual: Array

    def __call__(self, X: Rows, run: Run) -> Array:
        out = np.zeros((X.shape[0], self.dual.shape[1]))
        self.basis.add_product(X, self.dual, out, run)
        return out

    def gradient(self, X: Rows, run: Run) -> Array:
        """(rows, features, targets)."""
        return self.basis.gradient(X, self.dual, run)

    def row_cost(self) -> tuple[float, float]:
        """Flops and temporary bytes, for one row's values."""
        size, targets = self.dual.shape
        flops = size * (self.basis.flops + 2 * targets)
        return flops, size * self.basis.temporary_bytes + 8 * targets


class SumByTarget(NamedTuple):
    """A sum of functions, each of which adds to some of the targets."""

    terms: list[tuple[Index, KernelSum]]
    n_targets: int

    def __call__(self, X: Rows, run: Run) -> Array:
        out = np.zeros((X.shape[0], self.n_targets))
        for targets, term in self.terms:
            out[:, targets] += term(X, run)
        return out

    def gradient(self, X: Rows, run: Run) -> Array:
        out = np.zeros((*X.shape, self.n_targets))
        for targets, term in self.terms:
            out[..., targets] += term.gradient(X, run)
        return out

    def row_cost(self) -> tuple[float, float]:
        costs = [term.row_cost() for _, term in self.terms]
        return sum(flops for flops, _ in costs), sum(size for _, size in costs) + 8 * self.n_targets


class LinearFunction(NamedTuple):
    """x·slopes. The same function as a sum of linear kernels would cancel badly."""

    slopes: Array

    def __call__(self, X: Rows, run: Run) -> Array:
        return np.ascontiguousarray(matmul(X, self.slopes, run))

    def gradient(self, X: Rows, run: Run) -> Array:
        return np.tile(self.slopes, (X.shape[0], 1, 1))

    def row_cost(self) -> tuple[float, float]:
        return 2 * self.slopes.shape[1], 16 * self.slopes.shape[1]


class Function(Protocol):
    def __call__(self, X: Rows, run: Run) -> Array: ...
    def gradient(self, X: Rows, run: Run) -> Array: ...
    def row_cost(self) -> tuple[float, float]: ...
