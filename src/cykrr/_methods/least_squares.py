"""Ridge regression by QR, for features whose normal equations would lose too many digits.

The normal equations square the condition of the features; a triangular factor of the rows does
not. Blocks of rows merge their factors: Demmel, Grigori, Hoemmen and Langou, "Communication-optimal
parallel and sequential QR and LU factorizations" (2012). It takes about five times as long.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
from scipy.linalg import qr, solve_triangular

from cykrr._data.source import Chunk, Source
from cykrr._runtime.run import Run
from cykrr._solvers import Factor, singular
from cykrr._types import Array, Reals, Rows

LEAST_PIVOT = 1e-13  # of its column's length; less is rounding error


def _triangle(*blocks: Array) -> Array:
    stacked = np.vstack(blocks)
    stacked = stacked[np.argsort(-np.abs(stacked).max(axis=1))]  # so that light rows stay accurate
    return np.asarray(qr(stacked, overwrite_a=True, mode="raw", check_finite=False)[1], float)


class Triangular(Factor):
    """H = Rᵀ R."""

    name = "qr"

    def __init__(self, R: Array) -> None:
        self.size = len(R)
        self._R = R

    def solve_in_place(self, B: Reals, run: Run) -> None:
        B[:] = solve_triangular(self._R, solve_triangular(self._R, B, trans="T"))

    def quadratic(self, B: Array, run: Run) -> Array:
        whitened = solve_triangular(self._R, B, trans="T")
        squares: Array = np.einsum("ij,ij->j", whitened, whitened)
        return squares


@dataclass(frozen=True)
class LeastSquares:
    """The R of √W [Φ, y]."""

    R: Array
    size: int  # of φ

    @classmethod
    def of(
        cls,
        source: Source,
        features: Callable[[Rows, Run], Array],
        size: int,
        mean: Array,
        run: Run,
    ) -> LeastSquares:
        """For the targets y - mean. `features` takes rows in the caller's units."""
        width = size + len(mean)
        run.require(48 * width**2, f"A QR factor of {width:,} features and targets", "use fewer")
        return source.sum(partial(_of_chunk, features, size, mean), run)

    def __add__(self, other: Self) -> LeastSquares:
        return LeastSquares(_triangle(self.R, other.R), self.size)

    def solve(self, alpha: float) -> tuple[Array, Triangular]:
        """θ for each target, and the factor of Φᵀ W Φ + alpha I."""
        size = self.size
        R = _triangle(self.R, alpha**0.5 * np.eye(size, self.R.shape[1]))[:size]
        if not alpha and np.any(abs(R.diagonal()) <= LEAST_PIVOT * np.hypot.reduce(R[:, :size])):
            raise singular("the rows do not determine every slope")
        theta = np.asarray(solve_triangular(R[:, :size], R[:, size:]), float)
        return theta, Triangular(R[:, :size])


def _of_chunk(
    features: Callable[[Rows, Run], Array], size: int, mean: Array, chunk: Chunk, run: Run
) -> LeastSquares:
    width = size + len(mean)
    R = np.zeros((0, width))
    run.threads(width**3)  # holds LAPACK to one thread
    for X, y, weights in chunk.blocks(8 * width**2, 48 * width, "QR", run):
        R = _triangle(R, np.sqrt(weights)[:, None] * np.hstack([features(X, run), y - mean]))
    return LeastSquares(R, size)
