"""Predictions and their gradients. Rows are converted and used a batch at a time."""

from collections.abc import Callable
from typing import Any

import numpy as np

from cykrr._data.scaling import inverse_norms
from cykrr._data.validation import as_queries, as_rows, dense, is_dask
from cykrr._methods import refusals
from cykrr._methods.state import State
from cykrr._operators.basis import CompiledBasis, finite
from cykrr._operators.matmul import matmul
from cykrr._runtime.run import Run
from cykrr._types import Array, Input, Output, Rows
from cykrr.kernels import Cosine


def for_each_batch(
    state: State,
    X: Input,
    compute: Callable[[Rows], Array],
    flops: float,
    size: float,
    run: Run,
    first_row: int = 0,
) -> Output:
    """`compute` on checked batches of X, shaped as the caller's X and y were.

    It returns (rows, targets, ...) values, at a cost of `flops` and `size` bytes for each row.
    """
    table, single = as_queries(X, state.data.X.shape[1], state.labels)
    stays_sparse = not (isinstance(table, np.ndarray) or isinstance(state.data.X, np.ndarray))
    if not table.shape[0]:  # the compiled code needs a row, and any row gives the shape
        empty = compute(state.data.X[:1])[:0]
        return empty[:, 0] if state.flat else empty
    if table.shape[0] == 1:  # no batches to plan
        values = finite(compute(as_rows(table, "X", first_row=first_row)))
        return values[0 if single else slice(None), 0 if state.flat else slice(None)]
    copies = 1 + (table.dtype != np.float64) + (state.space.scaling is not None)
    size += 48 * table.nnz / table.shape[0] if stays_sparse else 8 * copies * table.shape[1]
    out: Any = None
    for part in run.batches(table.shape[0], flops, size, "predicting"):
        values = finite(compute(as_rows(table[part], "X", first_row=first_row + part.start)))
        if len(values) == table.shape[0]:
            out = values
        else:
            out = np.empty((table.shape[0], *values.shape[1:])) if out is None else out
            out[part] = values
    return out[:, 0] if state.flat else out


def predict_rows(state: State, X: Rows, run: Run) -> Array:
    """(rows, targets) predictions for checked rows."""
    found, X = state.coefficients, state.space.encode(X)
    if found.slopes is not None:
        return np.ascontiguousarray(matmul(X, found.slopes, run) + found.intercept)
    out = np.zeros((X.shape[0], len(found.intercept)))
    state.basis.add_product(X, state.active_dual, out, run)
    if state.fit_intercept:
        out += found.intercept
    return out


def _row_cost(state: State) -> tuple[float, float]:
    """Flops and temporary bytes, to predict one row."""
    targets, slopes = len(state.alphas), state.coefficients.slopes
    if slopes is not None:
        return 2 * targets, 16 * targets
    basis = state.basis
    flops = basis.size * (basis.flops + 2 * targets)
    return flops, basis.size * basis.temporary_bytes + 8 * targets


def _lazily(method: Callable[..., Output], state: State, X: Input, run: Run) -> Output:
    from cykrr._data.cluster import predict_lazily

    return predict_lazily(method, state, X, run)


def predict(state: State, X: Input, run: Run, first_row: int = 0) -> Output:
    """Messages number the rows from `first_row`."""
    if is_dask(X):
        return _lazily(predict, state, X, run)
    return for_each_batch(
        state, X, lambda rows: predict_rows(state, rows, run), *_row_cost(state), run, first_row
    )


def _gradient_rows(state: State, X: Rows, run: Run) -> Array:
    space, slopes = state.space, state.coefficients.slopes
    shape = (*X.shape, len(state.alphas))
    gradient = np.zeros(shape)
    if slopes is not None:
        gradient += slopes
    else:
        assert isinstance(state.basis, CompiledBasis)
        state.basis.add_gradient(
            space.encode(X), state.active_dual, gradient.reshape(-1, shape[2]), run
        )
    if isinstance(space.kernel, Cosine):  # through x ↦ x / |x|
        units = dense(space.encode(X))
        gradient -= units[..., None] * np.einsum("id,idt->it", units, gradient)[:, None]
        gradient *= inverse_norms(space.scaled(X))[:, None, None]
    if space.scaling is not None:
        gradient /= space.scaling.deviation[:, None]
    return gradient.transpose(0, 2, 1)


def predict_gradient(state: State, X: Input, run: Run, first_row: int = 0) -> Output:
    refusals.check("predict_gradient", state.space.kernel)
    if is_dask(X):
        return _lazily(predict_gradient, state, X, run)
    entries = state.data.X.shape[1] * len(state.alphas)
    flops = _row_cost(state)[0] + 8 * entries * len(state.data.y)
    return for_each_batch(
        state, X, lambda rows: _gradient_rows(state, rows, run), flops, 24 * entries, run, first_row
    )
