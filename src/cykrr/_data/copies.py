"""Rows that are copies of one another, which validation must hold out together."""

from typing import Any

import numpy as np

from cykrr._data.validation import Data, dense
from cykrr._types import Array, Index, Rows

JUDGED_ROWS = 15  # of those that repeat; their median speaks for all
SAMPLE_ROWS = 1000  # from which the frequency of each value is taken
MOST_COLUMNS = 100  # of one row: by then its chance is settled
RARE = 0.1  # a row that chance would repeat less often than this was copied


def fingerprints(X: Rows) -> Array:
    """A number for each row. Equal rows get the same wherever they stand, unlike with BLAS."""
    direction = np.random.default_rng(0).uniform(1, 2, int(X.shape[1]))
    if isinstance(X, np.ndarray):
        return np.asarray(np.einsum("ij,j->i", X, direction))
    return np.asarray(X @ direction)


def _chance(X: Any, targets: Array, row: int, sample: Index) -> float:
    """That a new row equals this one, if its columns are independent.

    Zeros are passed over, so that the indicators of one category count once.
    """
    values = dense(X[row : row + 1])[0]
    columns = np.flatnonzero(values)[:MOST_COLUMNS]
    same = dense(X[np.ix_(sample, columns)]) == values[columns]
    return float(same.mean(axis=0).prod() * np.mean(targets[sample] == targets[row]))


def copy_numbers(data: Data) -> Index | None:
    """A number for each row, shared if features and targets are equal. None without copies.

    Where there are so few possible rows that new ones will repeat them too, none is a copy.
    """
    targets = fingerprints(data.y)
    if len(np.unique(targets)) == len(targets):
        return None
    numbers = np.unique(fingerprints(data.X) + 1j * targets, return_inverse=True)[1]
    active = np.random.default_rng(0).permutation(np.arange(len(targets))[data.active])
    repeated = active[np.bincount(numbers[active])[numbers[active]] > 1]
    if not len(repeated):
        return None
    chances = [_chance(data.X, targets, i, active[:SAMPLE_ROWS]) for i in repeated[:JUDGED_ROWS]]
    return numbers if len(active) * np.median(chances) < RARE else None
