"""Dask collections: each chunk is a task, and only the tasks' small results are gathered."""

import operator
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import accumulate
from typing import Any

import dask
import dask.array as da
import numpy as np

from .._run import Run
from .._state import State
from .._types import Input, Output
from .._validation import Labels, as_queries, as_table, column_labels, is_dask
from .source import Chunk, Source, T

# A lazy collection is made again for every pass. This is about the cost of parsing a number.
NUMBER_FLOPS = 1e4

_delayed: Any = dask.delayed  # type: ignore[attr-defined]


def _as_array(values: Input) -> Any:
    """A Dask data frame or series as a Dask array, whose chunks may have unknown lengths."""
    if not hasattr(values, "to_dask_array"):
        if is_dask(values) and not isinstance(values, da.Array):
            raise TypeError(f"pass a Dask array or data frame, not a {type(values).__name__}")
        return values
    dtypes = values.dtypes if values.ndim == 2 else [values.dtype]
    numeric = all(dtype.kind in "fiub" for dtype in dtypes)
    return (values.astype(float) if numeric else values).to_dask_array()


def _measured(values: Input) -> Any:
    """The same rows, with chunks of known lengths."""
    array = _as_array(values)
    return array.copy().compute_chunk_sizes() if np.isnan(array.shape).any() else array


def _row_chunks(array: Any, lengths: tuple[int, ...]) -> list[Any]:
    """Whole rows, in chunks of these lengths: Dask's tasks, or slices of an array at hand."""
    if is_dask(array):
        return list(array.rechunk((lengths, *array.shape[1:])).to_delayed().ravel())
    ends = accumulate(lengths)
    return [_shared(array[end - length : end]) for length, end in zip(lengths, ends, strict=True)]


def _shared(value: object) -> Any:
    """One node of the graph: it is sent once, and the scheduler can replace a worker's copy."""
    return _delayed(value, traverse=False)


def _run_chunk(
    task: Callable[[Chunk, Run], T], start: Callable[[], Run], first_row: int, *arrays: Any
) -> T:
    X, y, weights = map(as_table, arrays, ("X", "y", "sample_weight"))
    with start() as run:
        return task(Chunk(X, y, np.broadcast_to(weights, X.shape[:1]), first_row), run)


class DaskSource(Source):
    """Any of X, y and the weights may be a Dask collection. The first that is sets the chunks."""

    def __init__(self, X: Input, y: Input, weights: Input, labels: Labels | None) -> None:
        X, y, weights = map(_measured, (X, y, weights))
        super().__init__(X, y, weights, labels)
        self.row_flops = NUMBER_FLOPS * (self.n_features + self.n_targets)
        lengths = next((a.chunks[0] for a in (X, y, weights) if is_dask(a) and a.ndim), X.shape[:1])
        parts = (
            _row_chunks(array, lengths) if array.ndim else [array] * len(lengths)
            for array in (X, y, weights)
        )
        chunks = zip(accumulate(lengths, initial=0), *parts, strict=False)
        self._chunks = [chunk for chunk, length in zip(chunks, lengths, strict=True) if length]

    def sum(self, task: Callable[[Chunk, Run], T], run: Run) -> T:
        shared, start = _shared(task), run.for_workers()
        results = [_delayed(_run_chunk)(shared, start, *chunk) for chunk in self._chunks]
        while len(results) > 1:  # a fixed tree, so that the sum does not depend on the schedule
            pairs = map(_delayed(operator.add), results[::2], results[1::2])
            results = [*pairs, *results[len(results) // 2 * 2 :]]
        # The task holds a centres × centres matrix on purpose: scattered data dies with its worker.
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1TB"}):
            total: T = results[0].compute()
        return total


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


def predict_lazily(predict: Callable[..., Output], state: State, X: Input, run: Run) -> Output:
    """`predict(state, chunk, run, first_row)` for each chunk of X, as a Dask array."""
    n_features = state.data.X.shape[1]
    if state.labels is not None and (given := column_labels(X)) not in (None, state.labels):
        as_queries(X._meta, n_features, state.labels)  # says which columns are missing
        X = X.iloc[:, [given.index(label) for label in state.labels]]
    X = _as_array(X)
    if X.ndim != 2:
        return predict(state, X.compute(), run) if X.ndim < 2 else as_queries(X._meta, 0, None)
    shape = predict(state, np.empty((0, X.shape[1])), run).shape[1:]
    return da.map_blocks(  # type: ignore[no-untyped-call]
        partial(_predict_chunk, predict=predict, start=run.for_workers()),
        X.rechunk({1: -1}),
        _shared(replace(state, training=None)),
        chunks=(X.chunks[0], *shape),
        drop_axis=1,
        new_axis=range(1, 1 + len(shape)),
        meta=np.empty((0,) * (1 + len(shape))),
    )
