"""Dask collections: each chunk is a task, and only the tasks' small results are gathered."""

import operator
import warnings
from collections import defaultdict
from collections.abc import Callable
from itertools import accumulate
from typing import Any

import dask
import dask.array as da
import numpy as np
lazy import dask.dataframe as dd

from cykrr._data.source import Chunk, Source
from cykrr._data.targets import Treatment
from cykrr._data.validation import as_table, is_dask
from cykrr._runtime.run import Run
from cykrr._types import Input

# A lazy collection is made again for every pass. This is about the cost of parsing a number.
NUMBER_FLOPS = 1e4


def is_frame(values: Input) -> bool:
    """Whether this is a Dask data frame or series."""
    if hasattr(values, "to_dask_array"):
        return True
    if is_dask(values) and not isinstance(values, da.Array):
        raise TypeError(f"pass a Dask array or data frame, not a {type(values).__name__}")
    return False


def frame_values(frame: Any) -> Any:
    """A pandas frame or series as an array: of floats, unless there is text to be reported."""
    numeric = all(dtype.kind in "fiub" for dtype in np.atleast_1d(frame.dtypes))
    return frame.to_numpy(float, na_value=np.nan) if numeric else frame.to_numpy(object)


def _pack(*frames: Any) -> list[Any]:
    return [frame_values(frame) for frame in frames]


def _frames_as_arrays(frames: list[Any]) -> list[Any]:
    """Dask arrays with known chunks, from frames with equal numbers of partitions.

    They pass through one expression. Optimised apart, columns of a merged or shuffled frame would
    each get a shuffle of their own, and their rows would come in different orders.
    """
    options = {"meta": (None, object), "enforce_metadata": False, "align_dataframes": False}
    packs = dd.map_partitions(_pack, *frames, **options).to_delayed()
    (shapes,) = dask.compute([[pack[i].shape for pack in packs] for i in range(len(frames))])
    return [
        da.concatenate([da.from_delayed(p[i], s, float) for p, s in zip(packs, each, strict=True)])
        for i, each in enumerate(shapes)
    ]


def measured(*given: Input) -> list[Any]:
    """The same rows, with each Dask collection as an array whose chunks have known lengths."""
    frames, arrays = defaultdict(list), dict(enumerate(given))
    for index, values in enumerate(given):
        if is_frame(values):
            frames[values.npartitions].append(index)
        elif is_dask(values) and np.isnan(values.shape).any():
            arrays[index] = values.copy().compute_chunk_sizes()
    for group in frames.values():
        arrays.update(zip(group, _frames_as_arrays([given[i] for i in group]), strict=True))
    return list(arrays.values())


def _row_chunks(array: Any, lengths: tuple[int, ...]) -> list[Any]:
    """Whole rows, in chunks of these lengths: Dask's tasks, or slices of an array at hand."""
    if is_dask(array):
        return list(array.rechunk((lengths, *array.shape[1:])).to_delayed().ravel())
    ends = accumulate(lengths)
    return [
        shared_node(array[end - length : end]) for length, end in zip(lengths, ends, strict=True)
    ]


def shared_node(value: object) -> Any:
    """One node of the graph: it is sent once, and the scheduler can replace a worker's copy."""
    return dask.delayed(value, traverse=False)


def _run_chunk[T](
    task: Callable[[Chunk, Run], T],
    start: Callable[[], Run],
    treatment: Treatment,
    first_row: int,
    *arrays: Any,
) -> T:
    X, y, weights = map(as_table, arrays, ("X", "y", "sample_weight"), strict=True)
    with start() as run:
        return task(Chunk(X, y, np.broadcast_to(weights, X.shape[:1]), first_row, treatment), run)


class DaskSource(Source):
    """Any of X, y and the weights may be a Dask collection. The first that is sets the chunks."""

    def __init__(self, X: Input, y: Input, weights: Input) -> None:
        X, y, weights = measured(X, y, weights)
        super().__init__(X, y, weights)
        self.row_flops = NUMBER_FLOPS * (self.n_features + self.n_targets)
        lengths = next((a.chunks[0] for a in (X, y, weights) if is_dask(a) and a.ndim), X.shape[:1])
        parts = (
            _row_chunks(array, lengths) if array.ndim else [array] * len(lengths)
            for array in (X, y, weights)
        )
        chunks = zip(accumulate(lengths, initial=0), *parts, strict=False)
        self._chunks = [chunk for chunk, length in zip(chunks, lengths, strict=True) if length]

    def map(self, task: Callable[[Chunk, Run], Any], run: Run) -> list[Any]:
        """The task's delayed result for each chunk."""
        shared = shared_node(task), run.for_workers(), shared_node(self.treatment)
        return [dask.delayed(_run_chunk)(*shared, *chunk) for chunk in self._chunks]

    def sum[T](self, task: Callable[[Chunk, Run], T], run: Run) -> T:
        results = self.map(task, run)
        while len(results) > 1:  # a fixed tree, so that the sum does not depend on the schedule
            pairs = map(dask.delayed(operator.add), results[::2], results[1::2], strict=False)
            results = [*pairs, *results[len(results) // 2 * 2 :]]
        # The task holds a centres × centres matrix on purpose: scattered data dies with its worker.
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            total: T = results[0].compute()
        return total
