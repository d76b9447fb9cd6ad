"""Blocks of rows on which scales are learned, so that the cost does not grow as n³.

A random block shows the broad trend. A compact one shows the finest detail, at the density that the
final model will have.
"""

from itertools import islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cykrr._data.scaling import column_moments
from cykrr._data.validation import dense
from cykrr._operators.neighbourhoods import Neighbourhoods
from cykrr._tuning.crossval import CrossValidation
from cykrr._tuning.folds import Folds
from cykrr._types import Array, Index
from cykrr.kernels import Kernel, Laplacian

POOL_ROWS = 100_000  # the most from which blocks are drawn: an exact fit seldom has more
MOST_TARGETS = 12  # more are mixed into this many, at random
PAIRS = 2000  # of rows, from which each feature's spread is taken
SPREAD_QUANTILE = 0.75
MOST_FOLD_SHARE = 0.9  # of a block; a larger fold leaves too little to predict it from


class Block(NamedTuple):
    """Rows in the order of their folds."""

    X: Array
    y: Array  # (rows, targets)
    weights: Array
    starts: Index  # fold i is starts[i]:starts[i + 1]

    @property
    def has_groups(self) -> bool:
        return len(self.starts) <= len(self.y)

    def only(self, chosen: NDArray[np.bool_]) -> Block:
        """The rows of the chosen folds."""
        sizes = np.diff(self.starts)
        rows = chosen.repeat(sizes)
        starts = np.append(0, sizes[chosen].cumsum())
        return Block(self.X[rows], self.y[rows], self.weights[rows], starts)


def _spreads(X: Array, pairs: int, rng: np.random.Generator) -> Array:
    """For each column, a usual gap between two values that differ; 0 if none do.

    Unlike a deviation, it ignores outliers, and is 1 for an indicator however rare.
    """
    first, second = rng.integers(len(X), size=(2, pairs))
    gaps = np.sort(np.abs(X[first] - X[second]), axis=0)
    equal = (gaps == 0).sum(axis=0)
    ranks = equal + (SPREAD_QUANTILE * (len(gaps) - 1 - equal)).astype(np.intp)
    usual = gaps[ranks.clip(0, len(gaps) - 1), np.arange(X.shape[1])]
    return np.asarray(np.where(usual > 0, usual, np.ptp(X, axis=0)))


def _fold_numbers(cv: CrossValidation) -> Index:
    """For each row, the last fold that holds it out, or a number of its own."""
    numbers = -1 - np.arange(len(cv.data.y))
    if isinstance(cv.plan, Folds):
        numbers[cv.plan.rows] = cv.plan.numbers
    return numbers


class Pool:
    """Distinct rows in random order, with features and targets that are free of units."""

    def __init__(self, cv: CrossValidation, kernel: Kernel) -> None:
        """The features are the columns that the kernel takes."""
        data, rng = cv.data, cv.run.rng()
        self._run = cv.run
        rows, weights = np.arange(len(data.y))[data.active], data.active_weights
        if cv.copies is not None:
            _, firsts, same = np.unique(cv.copies[rows], return_index=True, return_inverse=True)
            rows, weights = rows[firsts], np.bincount(same, weights).astype(float)
        room = cv.run.batch_size(0, 8 * data.X.shape[1])
        chosen = rng.permutation(len(rows))[: min(POOL_ROWS, room)]
        rows = rows[chosen]
        self._folds = _fold_numbers(cv)[rows]
        self.weight = float(np.median(weights))
        self._weights = weights[chosen] / self.weight

        X = dense(kernel._encoded(cv.rows(rows)))
        self.n_columns = X.shape[1]
        spreads = _spreads(X, min(PAIRS, room), rng)
        self.features = np.flatnonzero(spreads)  # the others are constant
        self.spreads = spreads[self.features]
        self.X = np.ascontiguousarray((X - X[0])[:, self.features] / self.spreads)

        y = data.y[rows]
        mean, deviation = column_moments(y, self._weights)
        varies = deviation > 0
        y = (y - mean * cv.settings.fit_intercept)[:, varies] / deviation[varies]
        if y.shape[1] > MOST_TARGETS:
            y = y @ rng.standard_normal((y.shape[1], MOST_TARGETS)) / y.shape[1] ** 0.5
        self.y: Array = y
        self.target_units = deviation / max(y.shape[1], 1) ** 0.5  # of an error over all of `y`

    def __len__(self) -> int:
        return len(self.y)

    def _block(self, rows: Index) -> Block:
        rows = rows[np.argsort(self._folds[rows], kind="stable")]
        starts = np.append(np.unique(self._folds[rows], return_index=True)[1], len(rows))
        return Block(self.X[rows], self.y[rows], self._weights[rows], starts)

    def blocks(self, size: int, count: int, relevance: Array) -> list[Block]:
        """Up to `count` blocks of up to `size` rows, with no row in two.

        They are compact when each feature is multiplied by its `relevance`. If they cannot take
        all the rows, the first is random.
        """
        rows, parts = np.arange(len(self)), []
        if len(rows) > size * count:
            parts, rows = [rows[:size]], rows[size:]
        else:
            size = -(-len(rows) // -(-len(rows) // size))  # all alike
        basis = Laplacian(gamma=relevance / relevance.sum())._basis(self.X)
        compact = Neighbourhoods(basis, self._run).blocks(rows, size)
        parts += [rows[part] for part in islice(compact, count - len(parts))]
        blocks = map(self._block, parts)
        return [b for b in blocks if np.diff(b.starts).max() <= MOST_FOLD_SHARE * len(b.y)]
