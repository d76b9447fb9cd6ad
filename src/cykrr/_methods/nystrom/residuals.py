"""The residual of the normal equations, in one pass that never forms them."""

from functools import partial
from typing import NamedTuple

import numpy as np

from cykrr._data.source import Chunk, Source
from cykrr._methods.nystrom.features import Columns, Features
from cykrr._runtime.run import Run
from cykrr._runtime.simd import core
from cykrr._solvers.acceptance import EPS
from cykrr._types import Array


def _sums(
    columns: Columns, dual: Array, shift: Array, offset: Array, unit: Array, chunk: Chunk, run: Run
) -> Array:
    """With r = w (y - f(x)) / unit: Σ k(x) r, and in a last row Σ r²."""
    basis, total = columns.basis, np.zeros((len(dual) + 1, len(unit)))
    flops = basis.size * (basis.flops + 4 * len(unit))
    for X, y, weights in chunk.blocks(flops, basis.size * basis.temporary_bytes, "pass", run):
        r, part = np.asfortranarray((y - offset) / unit - shift), np.zeros_like(dual)
        tiles, threads = basis.tiles(columns.space.encode(X)), run.threads(flops * len(y))
        core.add_residual_product(tiles, weights, dual, r, part, threads)
        part[: columns.intercept] = r.sum(axis=0)
        total += np.vstack([part, np.einsum("ij,ij->j", r, r)])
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
        features, unit = self.features, self.unit
        dual, intercept = features.split(theta)
        task = partial(_sums, features.columns, dual, intercept, self.offset, unit)
        sums = self.source.sum(task, run)
        noise = np.random.default_rng(0).standard_normal((features.size, 1))
        noise *= EPS * features.columns.largest()
        noise[: features.columns.intercept] = 0
        whitened = features.whiten(np.hstack([sums[:-1], noise]).T.copy(), run).T
        penalty = np.outer(features.ridge(1), self.alphas) * theta
        return whitened[:, :-1] - penalty, whitened[:, -1:] * np.sqrt(sums[-1])
