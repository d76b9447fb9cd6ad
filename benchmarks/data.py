"""Generated and public data, and the forms other than dense arrays that it can take."""

import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse
from scipy.spatial.distance import cdist

from .spec import Case

NOISE = 0.1
SPARSE_COLUMNS = 100_000
SPARSE_VALUES_PER_ROW = 50


@dataclass(frozen=True)
class Data:
    """Standardised training and test rows."""

    X: Any
    y: Any
    X_test: Any
    y_test: Any
    fit_arguments: dict[str, Any] = field(default_factory=dict)
    raw: dict[str, Any] = field(default_factory=dict)  # the file's arrays, shuffled but unscaled


def load(case: Case, folder: Path | None) -> Data:
    """The first rows train and the last test; they overlap only where a file has too few."""
    rng = np.random.default_rng(0)
    if case.source:
        with np.load(folder / f"{case.source}.npz") as file:
            order = rng.permutation(len(file["y"]))
            raw = {name: array[order] for name, array in file.items()}
        X, y = standardised(raw["X"]), standardised(raw["y"])
    else:
        raw = {}
        X, y = generated(rng, case.rows + case.test_rows, case.features, case.targets)
    train, test = slice(case.rows), slice(-case.test_rows, None)
    data = Data(X[train], y[train], X[test], y[test], raw={k: v[train] for k, v in raw.items()})
    return case.form(data) if case.form else data


def generated(rng: np.random.Generator, rows: int, features: int, targets: int) -> tuple[Any, Any]:
    """Normal features; each target is a noisy, smooth function of two random projections."""
    directions = rng.standard_normal((2, features, targets)) / np.sqrt(features)
    X = rng.standard_normal((rows, features))
    u, v = X @ directions
    y = standardised(np.sin(2 * u) + u * np.cos(v) + NOISE * rng.standard_normal(u.shape))
    return X, y if targets > 1 else y.ravel()


def standardised(values: Any) -> Any:
    spread = np.where(np.ptp(values, axis=0) > 0, values.std(axis=0), np.inf)
    return (values - values.mean(axis=0)) / spread


def rbf(A: Any, B: Any, gamma: float) -> Any:
    return np.exp(-gamma * cdist(A, B, "sqeuclidean"))


def positive(data: Data) -> Data:
    return replace(data, X=np.abs(data.X), X_test=np.abs(data.X_test))


def weighted(data: Data) -> Data:
    weights = np.random.default_rng(1).uniform(0.1, 2, len(data.y))
    return replace(data, fit_arguments={"sample_weight": weights})


def precomputed(data: Data) -> Data:
    gamma = 1 / data.X.shape[1]
    return replace(data, X=rbf(data.X, data.X, gamma), X_test=rbf(data.X_test, data.X, gamma))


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
