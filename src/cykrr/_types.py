"""Type aliases for the whole package."""

from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from scipy.sparse import csr_array

Array: TypeAlias = NDArray[np.float64]
Reals: TypeAlias = NDArray[np.floating[Any]]  # float32 or float64
Index: TypeAlias = NDArray[np.intp]
Precision: TypeAlias = type[np.float32] | type[np.float64]

Sparse: TypeAlias = "csr_array[np.float64]"
Rows: TypeAlias = "Array | Sparse"  # validated: finite, and C-ordered or canonical CSR

# What callers pass and get back: arrays, lists, data frames, sparse matrices, scalars.
Input: TypeAlias = Any
Output: TypeAlias = Any
