"""Type aliases for the whole package."""

import os
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

if TYPE_CHECKING:
    from scipy.sparse import csr_array

Array: TypeAlias = NDArray[np.float64]
Reals: TypeAlias = NDArray[np.floating[Any]]  # float32 or float64
Index: TypeAlias = NDArray[np.intp]
Precision: TypeAlias = type[np.float32] | type[np.float64]

Sparse: TypeAlias = "csr_array[np.float64]"
Rows: TypeAlias = "Array | Sparse"  # validated: finite, and C-ordered or canonical CSR

Seed: TypeAlias = "int | np.random.RandomState | np.random.Generator | None"
FilePath: TypeAlias = str | os.PathLike[str]

# What callers pass and get back: arrays, lists, data frames, sparse matrices, scalars.
Input: TypeAlias = Any
Output: TypeAlias = Any


class Frame(Protocol):
    """A pandas, polars or Arrow table."""

    @property
    def columns(self) -> Any: ...


class SparseMatrix(Protocol):
    """A SciPy sparse array or matrix."""

    def tocsr(self) -> Any: ...


TableLike: TypeAlias = ArrayLike | Frame | SparseMatrix
