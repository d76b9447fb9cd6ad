"""The caller's rows, left where they are, and converted and checked a block at a time."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from cykrr._data import validation
from cykrr._data.targets import Treatment
from cykrr._data.validation import Data, as_floats, as_rows, dense
from cykrr._runtime.run import Run
from cykrr._types import Array, Rows


class Batch(NamedTuple):
    """Checked rows of positive weight. The arrays may be the caller's own."""

    X: Rows
    y: Array  # (rows, targets)
    weights: Array


class Chunk(NamedTuple):
    """Consecutive rows in any dtype, which one process can slice."""

    X: Any
    y: Any
    weights: Any
    first_row: int = 0
    treatment: Treatment = Treatment()

    def blocks(self, flops: float, size: float, label: str, run: Run) -> Iterator[Batch]:
        """Blocks for work that takes these flops and temporary bytes for each row."""
        count, width = self.X.shape
        numbers = width if isinstance(self.X, np.ndarray) else 2 * self.X.nnz / count
        size += 24 * numbers + 32 * np.prod(self.y.shape[1:]) + 32
        for part in run.batches(count, flops, size, label):
            first = self.first_row + part.start
            X = as_rows(self.X[part], "X", first_row=first)
            y = dense(as_rows(self.y[part], "y", first_row=first)).reshape(X.shape[0], -1)
            weights = as_floats(self.weights[part], "sample_weight", first_row=first)
            validation.check_weight_signs(weights, first)
            y, weights = self.treatment(y, weights, first)
            if weights.all():
                yield Batch(X, y, weights)
            elif len(active := np.flatnonzero(weights)):
                yield Batch(X[active], y[active], weights[active])


class Source(ABC):
    """Training rows of checked shapes."""

    row_flops = 0.0  # what a pass costs for each row, before any work on it
    treatment = Treatment()

    def __init__(self, X: Any, y: Any, weights: Any) -> None:
        validation.check_matrix(X, "X")
        validation.check_targets(y, X.shape[0], "y")
        self.whole = Chunk(X, y, validation.weight_per_row(weights, X.shape[0]))
        self.n_features: int = X.shape[1]
        self.y_is_1d: bool = y.ndim == 1
        self.n_targets: int = 1 if self.y_is_1d else y.shape[1]

    @abstractmethod
    def sum[T](self, task: Callable[[Chunk, Run], T], run: Run) -> T:
        """The task's results for all the chunks, joined in their order by `+`."""

    def copy(self, limit: float) -> Data | None:
        """All the rows, if they are at hand and hold at most `limit` numbers."""
        return None


class LocalSource(Source):
    """Arrays in this process's memory, or mapped into it."""

    def sum[T](self, task: Callable[[Chunk, Run], T], run: Run) -> T:
        return task(self.whole._replace(treatment=self.treatment), run)

    def copy(self, limit: float) -> Data | None:
        X, y, weights, *_ = self.whole
        if X.size + X.shape[0] * self.n_targets > limit:
            return None
        data = Data(
            as_rows(X, "X", copy=True),
            validation.as_columns(validation.as_targets(y, X.shape[0])),
            None if np.all(weights == 1) else validation.as_weights(weights, X.shape[0]),
        )
        return self.treatment.of(data)
