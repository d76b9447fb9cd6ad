"""Rows that are copies of one another, which validation must hold out together."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from cykrr._data.validation import Data, dense
from cykrr._types import Array, Index, Rows

JUDGED_ROWS = 15  # of those that repeat; their median speaks for all
SAMPLE_ROWS = 1000  # from which the frequency of each value is taken
MOST_COLUMNS = 100  # of one row: by then its chance is settled
HASHED_VALUES = 32_768  # at a time, so that they stay in cache
RARE = 0.1  # a row that chance would repeat less often than this was copied


def _mixed_bits(values: Array) -> NDArray[np.uint64]:
    """Round numbers differ only in their high bits, which a product would lose."""
    bits = np.add(values, 0.0, dtype=float).view(np.uint64)  # -0.0 becomes 0.0
    bits ^= bits >> 32
    return bits


def fingerprints(X: Rows) -> Array:
    """A hash of each row, which equal rows share. No column is too small to count."""
    factors = 2 * np.random.default_rng(0).integers(2**63, size=X.shape[1], dtype=np.uint64) + 1
    if isinstance(X, np.ndarray):
        blocks = np.array_split(X, 1 + min(X.size // HASHED_VALUES, len(X)))
        sums = np.concatenate([np.einsum("ij,j->i", _mixed_bits(b), factors) for b in blocks])
    else:
        running = np.cumsum(
            np.append(np.uint64(0), _mixed_bits(X.data) * np.take(factors, X.indices))
        )
        sums = np.diff(running[X.indptr])
    return np.asarray(sums >> 11, float)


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
