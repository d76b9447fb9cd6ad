"""The residual of the normal equations, in one pass that never forms them."""

from functools import partial
from typing import NamedTuple

import numpy as np

from cykrr._data.source import Chunk, Source
from cykrr._methods.nystrom.features import Columns, Features
from cykrr._runtime.run import Run
from cykrr._runtime.simd import core
from cykrr._solvers.acceptance import EPS
from cykrr._types import Array, Reals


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


class Residuals(NamedTuple):
    """For the targets (y - offset) / unit."""

    source: Source
    features: Features
    alphas: Array
    offset: Array
    unit: Array

    def at(self, theta: Array, run: Run) -> tuple[Array, Array]:
        """Φᵀ W y - H θ; and a random vector of the size and shape of its rounding error."""
        features = self.features
        sums = self._pass(theta, (self.offset, self.unit), run)
        noise = np.random.default_rng(0).standard_normal((features.size, 1))
        noise *= EPS * features.columns.largest()
        noise[: features.columns.intercept] = 0
        whitened = features.whiten(np.hstack([sums[:-1], noise]).T.copy(), run).T
        return whitened[:, :-1] - self._penalty(theta), whitened[:, -1:] * np.sqrt(sums[-1])

    def rounded_product(self, P: Array, run: Run) -> Array:
        """H P, from a pass in float32."""
        sums = self._pass(P, None, run)
        return self._penalty(P) - self.features.whiten(sums[:-1].T.copy(), run).T

    def _pass(self, theta: Array, scaling: tuple[Array, Array] | None, run: Run) -> Array:
        task = partial(_sums, self.features.columns, *self.features.split(theta), scaling)
        return self.source.sum(task, run)

    def _penalty(self, theta: Array) -> Array:
        return np.outer(self.features.ridge(1), self.alphas) * theta
