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
SAMPLE = 4  # rows of Z that measure its spread
TERM_FLOPS = 8  # one term's derivative, times one target


def term_gradient(
    formula: core.Formula, X: Array, Z: Rows, slopes: Array, V: Array, run: Run
) -> Array:
    """Σ_z slopes[i, z] V[z, t] ∂term(X[i, j], z_j) / ∂X[i, j]."""
    if formula.term == core.Term.PRODUCT:
        return _weighted_rows(Z, slopes, V, run)
    is_smooth = formula.profile != core.Profile.MATERN_12  # whose slopes magnify any cancellation
    if formula.term == core.Term.SQUARED_DIFFERENCE and is_smooth and X.shape[1] >= GEMM_FEATURES:
        return _by_expansion(X, Z, slopes, V, run)
    return _by_differences(formula.term, X, Z, slopes, V, run)


def _weighted_rows(Z: Rows, slopes: Array, V: Array, run: Run) -> Array:
    """Σ_z slopes[i, z] V[z, t] z_j."""
    columns = cast("Rows", Z.T)
    each = [matmul(columns, (slopes * column).T, run).T for column in V.T]
    return np.stack(each, axis=2) if len(each) > 1 else each[0][:, :, None]


def _by_expansion(X: Array, Z: Rows, slopes: Array, V: Array, run: Run) -> Array:
    """2 (x Σ c - Σ c z), about the mean of X if the origin is too far away."""
    sample = dense(Z[:: 1 + Z.shape[0] // SAMPLE])
    centre = X.mean(axis=0)
    V = -2 * V
    if squared_norms(centre[None])[0] > OFF_CENTRE * squared_norms(sample - centre).min():
        X = X - centre
        out = np.zeros((*X.shape, V.shape[1]))
        for part in run.batches(len(V), 0, 16 * X.shape[1], "gradient"):
            out += _weighted_rows(dense(Z[part]) - centre, slopes[:, part], V[part], run)
    else:
        out = _weighted_rows(Z, slopes, V, run)
    out -= X[:, :, None] * matmul(slopes, V, run)[:, None]
    return out


def _by_differences(term: core.Term, X: Array, Z: Rows, slopes: Array, V: Array, run: Run) -> Array:
    out = np.zeros((X.size, V.shape[1]))
    for part in run.batches(len(V), TERM_FLOPS * out.size, 16 * X.shape[1], "gradient"):
        tiles = core.GradientTiles(term, X, core.Strips(dense(Z[part])), slopes[:, part])
        core.add_product(tiles, V[part], out, run.threads(TERM_FLOPS * out.size * len(V)))
    return out.reshape(*X.T.shape, -1).swapaxes(0, 1)
