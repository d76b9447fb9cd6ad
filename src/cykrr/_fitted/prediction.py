"""Predictions and their gradients. Rows are converted and used a batch at a time."""

from collections.abc import Callable
from typing import Any

import numpy as np

from cykrr._data.validation import as_rows, is_dask
from cykrr._methods.state import State
from cykrr._operators.basis import finite
from cykrr._runtime.run import Run
from cykrr._types import Array, Input, Output, Rows
lazy from cykrr._fitted.lazy import predict_lazily

GRADIENT_COST = 5  # predictions, for each target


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
    table, single = state.layout.queries(X, lazy=True)
    y_is_1d = state.layout.y_is_1d
    if not table.shape[0]:  # the compiled code needs a row, and any row gives the shape
        empty = compute(np.zeros((1, table.shape[1])))[:0]
        return empty[:, 0] if y_is_1d else empty
    copies = 1 + (table.dtype != np.float64) + state.space.copies
    stays_sparse = hasattr(table, "nnz") and state.takes_sparse
    size += 48 * table.nnz / table.shape[0] if stays_sparse else 8 * copies * table.shape[1]
    out: Any = None
    for part in run.batches(table.shape[0], flops, size, "predicting"):
        values = finite(compute(as_rows(table[part], "X", first_row=first_row + part.start)))
        if len(values) == table.shape[0]:
            out = values
        else:
            out = np.empty((table.shape[0], *values.shape[1:])) if out is None else out
            out[part] = values
    return out[0 if single else slice(None), 0 if y_is_1d else slice(None)]


def predict(state: State, X: Input, run: Run, first_row: int = 0) -> Output:
    """Messages number the rows from `first_row`."""
    if is_dask(X):
        return predict_lazily(predict, state, X, run)
    flops, size = state.function.row_cost()
    return for_each_batch(
        state, X, lambda rows: state.predict(rows, run), flops, size, run, first_row
    )


def latents(state: State, X: Input, run: Run) -> Array:
    """(rows, targets) predictions of what was fitted, whatever the shapes of X and y."""
    values = for_each_batch(
        state, X, lambda rows: state.latent(rows, run), *state.function.row_cost(), run
    )
    return np.reshape(values, (-1, len(state.alphas)))


def predict_gradient(state: State, X: Input, run: Run, first_row: int = 0) -> Output:
    state.space.kernel._require("predict_gradient")
    if is_dask(X):
        return predict_lazily(predict_gradient, state, X, run)
    n_features = state.layout.n_features
    flops = GRADIENT_COST * state.function.row_cost()[0] * len(state.alphas)
    size = 24 * n_features * len(state.alphas)
    return for_each_batch(
        state, X, lambda rows: state.gradient(rows, run), flops, size, run, first_row
    )
