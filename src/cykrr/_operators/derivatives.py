"""A distance kernel between observations of a function's values and of its derivatives.

A functional (l, b) at the point z stands for l·∇f(z) + b f(z). Points and directions are in the
kernel's own units, in which k = φ(|x - z|²).

All the functionals at one point add up to one more. So a product with the matrix of n points takes
O(n² d) and no matrix, however many derivatives each has.
"""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from cykrr._data.scaling import squared_norms
from cykrr._data.validation import dense
from cykrr._operators.basis import Basis
from cykrr._operators.compiled import PROFILE_FLOPS, TERM_FLOPS
from cykrr._operators.gram import Gram
from cykrr._runtime.run import Run
from cykrr._runtime.simd import core
from cykrr._types import Array, Index, Reals, Rows


class Metric(NamedTuple):
    """A kernel, as φ and what each encoded feature is multiplied by."""

    profile: core.Profile
    unit: Array

    @classmethod
    def of(cls, formula: core.Formula) -> Self:
        weights = np.ones(1) if formula.weights is None else formula.weights
        return cls(formula.profile, np.sqrt(formula.scale * weights))

    def variances(self, directions: Array) -> Array:
        """Of the derivatives along directions in the kernel's units: -2 φ'(0) |l|²."""
        slope = np.zeros(1)
        unscaled = core.Formula(core.Term.SQUARED_DIFFERENCE, self.profile, 1, None)
        unscaled.derivative().apply_profile(slope)
        return np.asarray(-2 * slope * np.vecdot(directions, directions))


def _pair_flops(features: int) -> float:
    """For a value and a gradient, between two points."""
    return 2 * PROFILE_FLOPS + 5 * TERM_FLOPS * features


class DerivativeSum:
    """The function of encoded rows that is the sum of the covariances with a functional a point."""

    def __init__(self, metric: Metric, points: Array, functionals: Array) -> None:
        self._metric = metric
        self._strips = core.Strips(np.hstack([points * metric.unit, functionals]))
        self._flops = len(points) * _pair_flops(points.shape[1])

    def sums(self, X: Rows, width: int, run: Run) -> Array:
        """The value in the last column. Any before it get the gradient, in the kernel's units."""
        out, points = np.empty((X.shape[0], width)), dense(X) * self._metric.unit
        for part in run.batches(len(out), self._flops, 0, "product"):
            threads = run.threads(len(out) * self._flops)
            core.sum_covariances(
                self._metric.profile, points[part], self._strips, out[part], threads
            )
        return out

    def __call__(self, X: Rows, run: Run) -> Array:
        return self.sums(X, 1, run)

    def gradient(self, X: Rows, run: Run) -> Array:
        """(rows, features, 1)."""
        return (self.sums(X, X.shape[1] + 1, run)[:, :-1] * self._metric.unit)[..., None]

    def row_cost(self) -> tuple[float, float]:
        return self._flops, 8


class DerivativeBasis(Basis):
    """Each of its rows is an observation (z, l, b). A query may also be an encoded row alone."""

    def __init__(self, metric: Metric, rows: Array, per_point: float = 1) -> None:
        super().__init__(rows)
        self._metric, self._features = metric, rows.shape[1] // 2
        self._strips = core.Strips(rows)
        self.flops = TERM_FLOPS * self._features + _pair_flops(self._features) / per_point

    def _observations(self, X: Rows) -> Array:
        if X.shape[1] > self._features:
            return dense(X)
        return np.c_[dense(X) * self._metric.unit, np.zeros(X.shape), np.ones(X.shape[0])]

    def tiles(self, X: Rows, first: int = 0) -> core.Tiles:
        return core.DerivativeTiles(self._metric.profile, self._observations(X), self._strips)

    def diagonal(self, X: Rows) -> Array:
        rows = self._observations(X)
        return self._metric.variances(rows[:, self._features : -1]) + squared_norms(rows[:, -1:])

    def restricted(self, index: Index) -> Basis:
        return DerivativeBasis(self._metric, dense(self.rows[index]))


class DerivativeGram(Gram):
    """Of those (points, m, features + 1) `functionals` that are `kept`, at encoded points."""

    is_local = False  # a point's derivatives are uncorrelated, with each other and with its value

    def __init__(
        self, metric: Metric, points: Array, functionals: Array, kept: NDArray[np.bool_]
    ) -> None:
        rows = np.hstack([np.repeat(points * metric.unit, kept.sum(axis=1), 0), functionals[kept]])
        super().__init__(DerivativeBasis(metric, rows, len(rows) / len(points)))
        self.metric, self.points, self.functionals, self.kept = metric, points, functionals, kept
        self.constant = rows[:, -1:]
        self.pass_flops = 2 * _pair_flops(points.shape[1]) * (len(points) / len(rows)) ** 2

    def combined(self, weights: Reals) -> Array:
        """For each point, the sum of its functionals with these weights."""
        padded = np.zeros(self.kept.shape)
        padded[self.kept] = weights
        return np.asarray(np.vecmat(padded, self.functionals))

    def off_diagonal_product(self, V: Reals, signed_cols: int, run: Run) -> Array:
        out = np.empty(V.shape, order="F")
        if signed_cols < V.shape[1]:  # |K| has no such structure
            out[:, signed_cols:] = super().off_diagonal_product(V[:, signed_cols:], 0, run)
        for column, weights in enumerate(V.T[:signed_cols]):
            function = DerivativeSum(self.metric, self.points, self.combined(weights))
            sums = function.sums(self.points, self.functionals.shape[2], run)
            out[:, column] = np.matvec(self.functionals, sums)[self.kept] - self.diagonal * weights
        return out
