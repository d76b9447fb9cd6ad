"""The residual of the normal equations, in one pass that never forms them."""

from functools import partial
from typing import NamedTuple

import numpy as np

from cykrr._data.source import Chunk, Source
from cykrr._methods.nystrom.features import Columns, Features
from cykrr._runtime.run import Run
from cykrr._runtime.simd import core
from cykrr._solvers.acceptance import EPS
from cykrr._solvers.base import Unsolved
from cykrr._solvers.cg import Iterate, Preconditioner, dots
from cykrr._types import Array, Reals

MAX_ROUNDING = 5  # tolerances; from about 20, even two direct solves differ by half of one


def _sums(
    columns: Columns,
    dual: Array,
    shift: Array,
    scaling: tuple[Array, Array] | None,
    chunk: Chunk,
    run: Run,
) -> Array:
    """With r = w (y - f(x)): Σ k(x) r, and in a last row Σ r².

    `scaling` holds the offset and the unit of y. Without it y is 0, and the pass is in float32.
    """
    basis = columns.basis.rounded() if scaling is None else columns.basis
    targets = len(shift)
    total = np.zeros((len(dual) + 1, targets))
    negated: Reals = (-dual).astype(basis.dtype, "F")
    flops = basis.size * (basis.flops + 4 * targets)
    for X, y, weights in chunk.blocks(flops, basis.size * basis.temporary_bytes, "pass", run):
        y = np.zeros_like(y) if scaling is None else (y - scaling[0]) / scaling[1]
        r: Reals = (y - shift).astype(basis.dtype, "F")
        part = np.zeros_like(dual)
        tiles = basis.tiles(columns.space.encode(X))
        core.add_residual_product(tiles, weights, negated, r, part, run.threads(flops * len(y)))
        part[: columns.intercept] = r.sum(axis=0, dtype=float)
        total += np.vstack([part, np.square(r, dtype=np.float64).sum(axis=0)])
    return total


class Normal(NamedTuple):
    """The normal equations H θ = Φᵀ W (y - offset) / unit."""

    source: Source
    features: Features
    alphas: Array
    scaling: tuple[Array, Array]  # the offset and the unit

    def residual(self, theta: Array, run: Run, *, rounded: bool = False) -> tuple[Array, Array]:
        """The residual, and Σ r². If `rounded`, y is 0 and the pass is in float32."""
        features, scaling = self.features, None if rounded else self.scaling
        sums = self.source.sum(
            partial(_sums, features.columns, *features.split(theta), scaling), run
        )
        penalty = np.outer(features.ridge(1), self.alphas) * theta
        return features.whiten(sums[:-1].T.copy(), run).T - penalty, sums[-1]


class Descent(Iterate):
    """Improves θ to an error of 1 in the H-norm, or to what rounding allows."""

    def __init__(
        self, normal: Normal, theta: Array, precondition: Preconditioner, drift: float, run: Run
    ) -> None:
        self._normal, self._run, features = normal, run, normal.features
        R, squares = normal.residual(theta, run)
        noise = EPS * features.columns.largest() * run.rng().standard_normal((1, features.size))
        noise[:, : features.columns.intercept] = 0
        rounding = features.whiten(noise, run).T * np.sqrt(squares)  # like the error in R
        self._goal = np.maximum(dots(rounding, precondition(rounding)), 1)
        if not self._goal.max() <= MAX_ROUNDING**2:
            raise Unsolved("rounding would hide whether the tolerance is met")
        super().__init__(theta, R, precondition, drift)

    def errors(self, R: Array) -> Array:
        return np.sqrt(np.abs(dots(R, self.precondition(R))) / self._goal)

    def residual(self) -> Array:
        return self._normal.residual(self.C, self._run)[0]

    def product(self, P: Array, nearly_done: bool) -> tuple[Array, Array | None]:
        """In float64, from the true residual at a trial point, so that R stays true."""
        if self.drift:
            return -self._normal.residual(P, self._run, rounded=True)[0], None
        return self.R - self._normal.residual(self.C + P, self._run)[0], self.R
