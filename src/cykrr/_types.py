"""Type aliases for the whole package."""

import os
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray
lazy from scipy.sparse import csr_array

type Array = NDArray[np.float64]
type Reals = NDArray[np.floating[Any]]  # float32 or float64
type Index = NDArray[np.intp]
type Precision = type[np.float32] | type[np.float64]

type Sparse = csr_array[np.float64]
type Rows = Array | Sparse  # validated: finite, and C-ordered or canonical CSR

type Seed = int | np.random.RandomState | np.random.Generator | None
type FilePath = str | os.PathLike[str]

# What callers pass and get back: arrays, lists, data frames, sparse matrices, scalars.
type Input = Any
type Output = Any


class Frame(Protocol):
    """A pandas, polars or Arrow table."""

    @property
    def columns(self) -> Any: ...


class SparseMatrix(Protocol):
    """A SciPy sparse array or matrix."""

    def tocsr(self) -> Any: ...


type TableLike = ArrayLike | Frame | SparseMatrix
