"""Blocks of rows on which parameters are learned, so that the cost does not grow as n³.

A random block shows the broad trend. A compact one shows the finest detail, at the density that the
final model will have.
"""

from collections.abc import Iterable
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cykrr._data.validation import dense
from cykrr._methods.state import FeatureSpace
from cykrr._operators.basis import row_bytes
from cykrr._operators.neighbourhoods import Neighbourhoods
from cykrr._tuning.crossval import CrossValidation
from cykrr._types import Array, Index, Rows

MOST_ROWS = 100_000  # the most from which blocks are drawn
SAMPLE_ROWS = 256  # give the usual sizes of values and of distances
MOST_FOLD_SHARE = 0.9  # of a block; a larger fold leaves too little to predict it from


class Block(NamedTuple):
    """Some of the distinct rows, in the order of their folds."""

    rows: Index
    starts: Index  # fold i is rows[starts[i]:starts[i + 1]]


def _varies(cv: CrossValidation) -> NDArray[np.bool_]:
    """Whether each feature does, among the rows of positive weight."""
    batches: Iterable[Any] = cv.batches(cv.data.X, cv.data.active, 0)
    ends = [dense(end).ravel() for X in batches for end in (X.min(axis=0), X.max(axis=0))]
    return np.asarray(np.min(ends, axis=0) < np.max(ends, axis=0))


class DistinctRows:
    """Distinct rows in random order. Copies of a row add up their weights."""

    def __init__(self, cv: CrossValidation) -> None:
        data, self._cv, self.run = cv.data, cv, cv.run
        rows, weights = np.arange(len(data.y))[data.active], data.active_weights
        if cv.copies is not None:
            _, firsts, same = np.unique(cv.copies[rows], return_index=True, return_inverse=True)
            order = firsts.argsort()
            rows, weights = rows[firsts[order]], np.bincount(same, weights)[order]
        self.n_rows = len(rows)
        room = cv.run.batch_size(0, row_bytes(data.X))
        chosen = cv.run.rng().permutation(len(rows))[: min(MOST_ROWS, room)]
        self.rows = rows[chosen]
        self._folds = cv.fold_numbers()[self.rows]
        self.weight = float(np.median(weights))
        self.weights: Array = weights[chosen] / self.weight
        self.y = data.y[self.rows]
        self.varies = _varies(cv)
        self.sample = self.features(slice(min(SAMPLE_ROWS, 2 + room // 2)))

    def __len__(self) -> int:
        return len(self.rows)

    def features(self, rows: Index | slice) -> Rows:
        return self._cv.rows(self.rows[rows])

    def block(self, rows: Index) -> Block:
        folds = self._folds[rows]
        if len(np.unique(folds)) == len(rows):
            return Block(rows, np.arange(len(rows) + 1))
        order = np.argsort(folds, kind="stable")
        starts = np.append(np.unique(folds[order], return_index=True)[1], len(rows))
        if np.diff(starts).max() > MOST_FOLD_SHARE * len(rows):
            starts = np.arange(len(rows) + 1)
        return Block(rows[order], starts)

    def blocks(self, size: int, count: int, space: FeatureSpace) -> list[Block]:
        """Up to `count` blocks of up to `size` rows, with no row in two.

        They are compact in this space. If they cannot take all the rows, the first is random.
        """
        rows, parts = np.arange(len(self)), []
        if len(rows) <= size:
            return [self.block(rows)]
        if len(rows) > size * count:
            parts, rows = [rows[:size]], rows[size:]
        else:
            size = -(-len(rows) // -(-len(rows) // size))  # all alike
        basis = space.basis(self.features(slice(None)))
        compact = Neighbourhoods(basis, self.run).blocks(rows, size)
        parts += islice(compact, count - len(parts))
        return [self.block(part) for part in parts if len(part) > 1]
