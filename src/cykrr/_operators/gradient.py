"""Gradients of Σ_z k(x, z) V[z], by the chain rule through the sum of terms.

`slopes[i, z]` is the derivative of k(X[i], z) by that sum. It is made once, so the work is linear
in the features. Results are (rows, features, targets), and leave out the features' weights.
"""

from typing import cast

import numpy as np

from cykrr._data.scaling import squared_norms
from cykrr._data.validation import dense
from cykrr._operators.matmul import matmul
from cykrr._runtime.run import Run
from cykrr._runtime.simd import core
from cykrr._types import Array, Rows

GEMM_FEATURES = 12  # from which a GEMM beats taking each difference
OFF_CENTRE = 1e4  # squared offset over squared spread, from which cancellation costs two digits
TERM_FLOPS = 8  # one term's derivative, times one target


def term_gradient(
    formula: core.Formula, X: Array, Z: Rows, slopes: Array, V: Array, run: Run
) -> Array:
    """Σ_z slopes[i, z] V[z, t] ∂term(X[i, j], z_j) / ∂X[i, j]."""
    if formula.term == core.Term.PRODUCT:
        return _weighted_rows(Z, slopes, V, run)
    is_smooth = formula.profile != core.Profile.MATERN_12  # whose slopes magnify any cancellation
    is_wide = formula.term == core.Term.SQUARED_DIFFERENCE and X.shape[1] >= GEMM_FEATURES
    if not (is_smooth and is_wide and _is_central(X.mean(axis=0), Z)):
        return _by_differences(formula.term, X, Z, slopes, V, run)
    out = _weighted_rows(Z, slopes, -2 * V, run)  # 2 (x Σ c - Σ c z)
    out += X[:, :, None] * matmul(slopes, 2 * V, run)[:, None]
    return out


def _is_central(x: Array, Z: Rows) -> bool:
    """Whether x is near enough to the origin, beside its distance from a few rows of Z."""
    return bool(x @ x <= OFF_CENTRE * squared_norms(dense(Z[:: 1 + Z.shape[0] // 4]) - x).min())


def _weighted_rows(Z: Rows, slopes: Array, V: Array, run: Run) -> Array:
    """Σ_z slopes[i, z] V[z, t] z_j."""
    columns = cast("Rows", Z.T)
    each = [matmul(columns, (slopes * column).T, run).T for column in V.T]
    return np.stack(each, axis=2) if len(each) > 1 else each[0][:, :, None]


def _by_differences(term: core.Term, X: Array, Z: Rows, slopes: Array, V: Array, run: Run) -> Array:
    out = np.zeros((X.size, V.shape[1]))
    for part in run.batches(len(V), TERM_FLOPS * out.size, 16 * X.shape[1], "gradient"):
        tiles = core.GradientTiles(term, X, core.Strips(dense(Z[part])), slopes[:, part])
        core.add_product(tiles, V[part], out, run.threads(TERM_FLOPS * out.size * len(V)))
    return out.reshape(*X.T.shape, -1).swapaxes(0, 1)
