"""Predictions for the rows of a Dask collection, as a lazy Dask array."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import dask
import dask.array as da
import numpy as np

from cykrr._data.cluster import frame_values, is_frame, measured, shared_node
from cykrr._data.frames import label_positions
from cykrr._data.validation import column_labels, is_dask
from cykrr._methods.state import NoRows, State
from cykrr._runtime.run import Run
from cykrr._types import Input, Output


def _predict_chunk(
    X: Any,
    state: State,
    predict: Callable[..., Output],
    start: Callable[[], Run],
    block_info: Any = None,
) -> Output:
    first_row = block_info[0]["array-location"][0][0]
    with start() as run:
        if not np.isnan(first_row):
            return predict(state, X, run, first_row)
        try:
            return predict(state, X, run)
        except ValueError as error:
            raise ValueError(
                f"in partition {block_info[0]['chunk-location'][0]}, {error}"
            ) from None


def _features(state: State, X: Input) -> Any:
    """A Dask frame's features, in the fitted order."""
    columns = state.layout.columns
    if columns is None or column_labels(X) is None:
        return X
    if columns.encoders:
        return X.map_partitions(columns.table, meta=np.empty((0, state.layout.n_features)))
    given = column_labels(X)
    return X if given == columns.labels else X.iloc[:, label_positions(columns.labels, given or ())]


def feature_array(state: State, X: Input) -> Any:
    """A Dask array whose chunks are whole rows of the fitted features."""
    X = _features(state, X)
    if is_frame(X):
        X = X.map_partitions(frame_values, meta=np.empty((0, *X._meta.shape[1:])))
    if X.ndim != 2:
        raise ValueError(f"a Dask X must be a 2-D table of rows, but has shape {X.shape}")
    return X.rechunk({1: -1})


def predict_lazily(predict: Callable[..., Output], state: State, X: Input, run: Run) -> Output:
    """`predict(state, chunk, run, first_row)` for each chunk of X, as a Dask array."""
    X = feature_array(state, X)
    shape = predict(state, np.empty((0, X.shape[1])), run).shape[1:]
    return da.map_blocks(
        partial(_predict_chunk, predict=predict, start=run.for_workers()),
        X,
        shared_node(replace(state, rows=NoRows()) if state.method.by_features else state),
        chunks=(X.chunks[0], *shape),
        drop_axis=1,
        new_axis=range(1, 1 + len(shape)),
        meta=np.empty((0,) * (1 + len(shape))),
    )


def gather_predictions(
    predict: Callable[[Input], Output], state: State, X: Input, y: Input, weights: Input
) -> tuple[Output, Output, Output]:
    """y, its predictions and the weights, computed together so that their rows correspond."""
    X = _features(state, X) if is_dask(X) else X
    X, y, weights = measured(X, y, weights)
    return tuple(dask.compute(y, predict(X), weights, traverse=False))
