"""Nearly the normal equations, from a few random sums of the rows in place of all of them.

A sample would miss the rare rows that decide a coefficient alone. In a sum, every row counts.
The sums are a sparse sign embedding (Nelson and Nguyên, "OSNAP", 2013).
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np
lazy from scipy.sparse import csc_array

from cykrr._data.source import Chunk
from cykrr._methods.nystrom.equations import Equations
from cykrr._methods.nystrom.features import Features
from cykrr._operators.compiled import compressed
from cykrr._runtime.run import Run
from cykrr._runtime.simd import core
from cykrr._types import Array

COPIES = 2  # sums that each row joins; with one, two rare rows could hide each other
MIXER_BYTES = 40 * COPIES  # for each row


def _mixer(weights: Array, share: float, rng: np.random.Generator) -> Any:
    """A wide sparse S, such that the expectation of Sᵀ S is diag(weights)."""
    count = len(weights)
    each = math.ceil(share * count / COPIES)
    sums = rng.integers(each, size=(count, COPIES)) + each * np.arange(COPIES)
    factors = rng.choice([-1.0, 1.0], sums.shape) * np.sqrt(weights / COPIES)[:, None]
    starts = np.arange(0, sums.size + 1, COPIES)
    return csc_array((factors.ravel(), sums.ravel(), starts), (each * COPIES, count))


def sketch(
    features: Features,
    scaling: tuple[Array, Array],
    share: float,
    rounded: bool,
    chunk: Chunk,
    run: Run,
) -> Equations:
    """For (y - offset) / unit, from this share of sums to rows; in float32 if `rounded`."""
    columns, size, (offset, unit) = features.columns, features.size, scaling
    basis = columns.basis.rounded() if rounded else columns.basis
    dtype: Any = basis.dtype
    features = replace(features, lower=features.lower.astype(dtype, copy=False))
    total = Equations(np.zeros((size, size), dtype, "F"), np.zeros((size, len(unit)), dtype, "F"))
    rng = np.random.default_rng(chunk.first_row)
    row_flops = size * (basis.flops + 2 * share * size)
    row_bytes = size * (basis.temporary_bytes + total.left.itemsize * share) + MIXER_BYTES
    for X, y, weights in chunk.blocks(row_flops, row_bytes, "sketching", run):
        S = _mixer(weights, share, rng)
        K = np.zeros((S.shape[0], size), dtype)
        tiles = basis.tiles(columns.space.encode(X))
        core.add_sparse_product(compressed(S), tiles, K, run.threads(row_flops * len(y)))
        K[:, : columns.intercept] = S.sum(axis=1)[:, None]
        total.include(features.whiten(K, run), (S @ ((y - offset) / unit)).astype(dtype), run)
        del K, tiles  # before the next are made
    return Equations(np.asarray(total.left, float), np.asarray(total.right, float))
