"""Rows that are copies of one another, which validation must hold out together."""

import numpy as np
from numpy.typing import NDArray

from cykrr._data.validation import Data
from cykrr._types import Array, Index, Rows

SAMPLE_ROWS = 1000  # from which the frequency of each value is taken
MOST_COLUMNS = 100  # more are judged in this many bundles
HASHED_VALUES = 32_768  # at a time, so that they stay in cache
EXCESS = 3  # repeats over those of chance. Columns that depend on each other explain fewer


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


def _chances(X: Rows, targets: Array) -> Array:
    """For each row, that another equals it, if the columns are independent.

    A zero counts only where the row's other values allow anything else, so that the indicators of
    one category count once.
    """
    bundles = np.array_split(np.arange(X.shape[1]), min(X.shape[1], MOST_COLUMNS))
    keys = np.array([*(fingerprints(X[:, bundle]) for bundle in bundles), targets])
    filled = (keys != 0).astype(np.float32)
    is_implied = (filled @ filled.T == 0) @ filled > 0
    values = map(np.unique_all, keys)
    shares = np.array([each.counts[each.inverse_indices] - 1 for each in values]) / len(targets)
    return np.asarray(shares.prod(axis=0, where=~is_implied))


def copy_numbers(data: Data) -> Index | None:
    """A number for each row, shared if features and targets are equal. None without copies.

    Where chance explains how many rows repeat, new rows will repeat them too, and none is a copy.
    """
    targets = fingerprints(data.y)
    if len(np.unique(targets)) == len(targets):
        return None
    numbers = np.unique(fingerprints(data.X) + 1j * targets, return_inverse=True)[1]
    active = np.random.default_rng(0).permutation(np.arange(len(targets))[data.active])
    observed = np.mean(np.bincount(numbers[active])[numbers[active]] > 1)
    if not observed:
        return None
    sample = active[:SAMPLE_ROWS]
    expected = np.mean(1 - np.exp(-len(active) * _chances(data.X[sample], targets[sample])))
    return numbers if observed > EXCESS * expected else None
