"""Generated and public data, and the forms other than dense arrays that it can take."""

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse
from scipy.spatial.distance import cdist

from .spec import Case, Data

NOISE = 0.1
METRICS = {"rbf": "sqeuclidean", "laplacian": "cityblock"}
SPARSE_COLUMNS = 100_000
SPARSE_VALUES_PER_ROW = 50


def generated(case: Case, folder: Path | None, draw: int) -> Data:
    """Normal features; each target is a noisy, smooth function of two random projections."""
    rng = np.random.default_rng(draw)
    directions = rng.standard_normal((2, case.features, case.targets)) / np.sqrt(case.features)
    X = rng.standard_normal((case.rows + case.test_rows, case.features))
    u, v = X @ directions
    y = standardised(np.sin(2 * u) + u * np.cos(v) + NOISE * rng.standard_normal(u.shape))
    return split(case, X, y if case.targets > 1 else y.ravel())


def unscaled(case: Case, folder: Path, draw: int) -> Data:
    """An .npz file's rows, shuffled."""
    return split(case, *_shuffled(folder / case.file, draw))


def public(case: Case, folder: Path, draw: int) -> Data:
    """An .npz file's rows, shuffled and standardised."""
    return split(case, *map(standardised, _shuffled(folder / case.file, draw)))


def _shuffled(path: Path, draw: int) -> tuple[Any, Any]:
    with np.load(path) as file:
        order = np.random.default_rng(draw).permutation(len(file["y"]))
        return file["X"][order], file["y"][order]


def split(case: Case, X: Any, y: Any) -> Data:
    """The first rows train and the last test; they overlap only where there are too few."""
    train, test = slice(case.rows), slice(-case.test_rows, None)
    return Data(X[train], y[train], X[test], y[test])


def standardised(values: Any) -> Any:
    spread = np.where(np.ptp(values, axis=0) > 0, values.std(axis=0), np.inf)
    return (values - values.mean(axis=0)) / spread


def gram(kernel: str, A: Any, B: Any, gamma: float) -> Any:
    return np.exp(-gamma * cdist(A, B, METRICS[kernel]))


def positive(data: Data) -> Data:
    return replace(data, X=np.abs(data.X), X_test=np.abs(data.X_test))


def weighted(data: Data) -> Data:
    weights = np.random.default_rng(1).uniform(0.1, 2, len(data.y))
    return replace(data, fit_arguments={"sample_weight": weights})


def sparse(data: Data) -> Data:
    """Rows like word counts: a few columns are common and most are rare."""
    rng = np.random.default_rng(1)

    def matrix(rows: int) -> Any:
        row = np.repeat(np.arange(rows, dtype=np.int32), SPARSE_VALUES_PER_ROW)
        column = (SPARSE_COLUMNS ** rng.random(row.size)).astype(np.int32)
        return scipy.sparse.csr_array((rng.random(row.size), (row, column)), (rows, SPARSE_COLUMNS))

    return replace(data, X=matrix(len(data.X)), X_test=matrix(len(data.X_test)))


def memory_mapped(data: Data) -> Data:
    """A float32 file. Writing it leaves its pages resident, so they count as data."""
    with tempfile.TemporaryFile() as file:
        X = np.memmap(file, np.float32, "w+", shape=data.X.shape)
    X[:] = data.X
    X.flush()
    return replace(data, X=X, X_test=data.X_test.copy())
