"""Rows that are copies of one another, which validation must hold out together."""

import numpy as np

from cykrr._data.validation import Data
from cykrr._types import Array, Index, Rows


def fingerprints(X: Rows) -> Array:
    """A number for each row. Equal rows get the same wherever they stand, unlike with BLAS."""
    direction = np.random.default_rng(0).uniform(1, 2, int(X.shape[1]))
    if isinstance(X, np.ndarray):
        return np.asarray(np.einsum("ij,j->i", X, direction))
    return np.asarray(X @ direction)


def copy_numbers(data: Data) -> Index | None:
    """A number for each row, shared if features and targets are equal; None if no two are."""
    keys = np.column_stack([fingerprints(data.X), fingerprints(np.ascontiguousarray(data.y))])
    distinct, numbers = np.unique(keys, axis=0, return_inverse=True)
    return None if len(distinct) == len(keys) else numbers.ravel()
