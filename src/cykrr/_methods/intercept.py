"""An unpenalised intercept b, eliminated from A c + b e = y and eᵀc = 0 by a Schur complement.

e is a vector of ones, or of the roots of the weights if the rows have been multiplied by those.
With u = A⁻¹ e and s = eᵀu, the matrix that takes y to c is P = A⁻¹ - u uᵀ / s. This is ordinary
kriging: Cressie, "Statistics for Spatial Data" (1993), section 3.2.
"""

from typing import NamedTuple, Self

import numpy as np

from cykrr._types import Array


class Intercept(NamedTuple):
    """Vectors lie along the last axis. Any axes before the last two count alphas."""

    u: Array  # (..., 1, n)
    s: Array  # (..., 1, 1)
    e: Array | float

    @classmethod
    def of(cls, u: Array, e: Array | float = 1.0) -> Self:
        return cls(u, (u * e).sum(axis=-1, keepdims=True), e)

    def eliminate(self, v: Array) -> tuple[Array, Array]:
        """c and b, from v = A⁻¹ y of shape (..., targets, n)."""
        b = (v * self.e).sum(axis=-1, keepdims=True) / self.s
        return v - self.u * b, b

    @property
    def correction(self) -> Array:
        """q, such that P = A⁻¹ - q qᵀ for a positive definite A."""
        return self.u / np.sqrt(self.s)

    def is_determined(self) -> bool:
        return bool(np.all(np.abs(self.s) > np.finfo(float).eps * np.abs(self.u).sum()))
