"""Nearly the normal equations, from a few random sums of the rows in place of all of them.

A sample would miss the rare rows that decide a coefficient alone. In a sum, every row counts.
"""

import math
from functools import partial
from typing import Any

import numpy as np

from cykrr._data.source import Chunk, Source
from cykrr._methods.nystrom.equations import Equations
from cykrr._methods.nystrom.features import Features
from cykrr._operators.compiled import compressed
from cykrr._runtime.run import Run
from cykrr._runtime.simd import core
from cykrr._types import Array

COPIES = 2  # sums that each row joins; with one, two rare rows could hide each other


def _mixer(weights: Array, share: float, rng: np.random.Generator) -> Any:
    """A wide sparse S, such that the expectation of Sᵀ S is diag(weights)."""
    from scipy.sparse import csc_array

    count = len(weights)
    each = math.ceil(share * count / COPIES)
    sums = rng.integers(each, size=(count, COPIES)) + each * np.arange(COPIES)
    factors = rng.choice([-1.0, 1.0], sums.shape) * np.sqrt(weights / COPIES)[:, None]
    starts = np.arange(0, sums.size + 1, COPIES)
    return csc_array((factors.ravel(), sums.ravel(), starts), (each * COPIES, count))


def _of_chunk(features: Features, offset: Array, share: float, chunk: Chunk, run: Run) -> Equations:
    columns, basis = features.columns, features.columns.basis
    total, rng = Equations.zeros(features.size, len(offset)), np.random.default_rng(chunk.first_row)
    flops = basis.size * (basis.flops + 2 * share * basis.size)
    size = basis.size * (basis.temporary_bytes + 8 * share) + 40 * COPIES
    for X, y, weights in chunk.blocks(flops, size, "sketching", run):
        S = _mixer(weights, share, rng)
        K, tiles = np.zeros((S.shape[0], basis.size)), basis.tiles(columns.space.encode(X))
        core.add_sparse_product(compressed(S), tiles, K, run.threads(flops * len(y)))
        K[:, : columns.intercept] = S.sum(axis=1)[:, None]
        total.include(features.whiten(K, run), S @ (y - offset), run)
        del K, tiles  # before the next are made
    return total


def sketch(source: Source, features: Features, offset: Array, share: float, run: Run) -> Equations:
    """The equations for y - offset, from this share of sums to rows."""
    return source.sum(partial(_of_chunk, features, offset, share), run)
