"""What a fit does to the caller's targets: it leaves out wrong ones, and transforms the rest."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from cykrr._data.power import Power
from cykrr._data.validation import NO_WEIGHT, Data, dense
from cykrr._types import Array

type Outliers = Mapping[int, float | tuple[float, ...]]  # a row's position, and its targets


def find_outliers(outliers: Outliers | None, y: Any, first_row: int = 0) -> tuple[int, ...]:
    """The listed rows that are among these, and have just the listed targets."""
    return tuple(
        int(row)
        for row, targets in sorted((outliers or {}).items())
        if 0 <= (at := row - first_row) < y.shape[0]
        and np.array_equal(dense(y[at : at + 1]).ravel(), np.ravel(targets))
    )


class Treatment(NamedTuple):
    transform: Power | None = None
    outliers: tuple[int, ...] = ()

    def __call__(self, y: Array, weights: Array, first_row: int = 0) -> tuple[Array, Array]:
        """The targets and weights to fit. A row of weight 0 may have any target."""
        if self.outliers:
            weights = np.where(np.isin(first_row + np.arange(len(y)), self.outliers), 0, weights)
        if self.transform:
            y = y.copy("F")
            y[weights > 0] = self.transform.forward(y[weights > 0])
        return y, weights

    def of(self, data: Data, first_row: int = 0) -> Data:
        if not any(self):
            return data
        y, weights = self(data.y, data.row_weights, first_row)
        if not (first_row or weights.any()):
            raise ValueError(NO_WEIGHT)
        return Data(data.X, y, weights if self.outliers else data.weights)
