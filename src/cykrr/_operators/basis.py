"""A kernel with its second argument fixed to the rows Z.

Each kind of input has its own way to make tiles of K(X, Z). Blocks, products and everything above
them are written once, on tiles.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import Any, cast

import numpy as np

from cykrr._data.validation import as_floats, as_table, dense
from cykrr._runtime.run import Run
from cykrr._runtime.simd import core
from cykrr._types import Array, Index, Precision, Reals, Rows

STORED_FLOPS = 55  # one kernel value, read from main memory
SAMPLE_ROWS = 256
CACHED_VALUES = 125_000  # kernel values for each thread that stay in L2, to be read again at once
SCRATCH_SHARE = 0.25  # of the memory limit, for all threads' partial sums
SYMMETRY_TOLERANCE = 3e-4  # relative: half of float32's digits, as the norm expansion can lose


def finite(values: Array) -> Array:
    """Kernel values, or results made from them, if none has overflowed."""
    if not core.all_finite(values.ravel("K")):
        raise ValueError(
            "the kernel's values are not finite: the features are too large for it, or a "
            "fractional degree met a negative base. Rescale X, or pass standardize=True."
        )
    return values


def stored_bytes(rows: Rows) -> int:
    return 8 * rows.size if isinstance(rows, np.ndarray) else 16 * rows.nnz


def row_bytes(rows: Rows) -> float:
    return stored_bytes(rows) / int(rows.shape[0])


def sample_of[T: (Array, Index, Reals)](rows: T) -> T:
    """Enough evenly spaced rows to tell where they lie."""
    return rows[:: 1 + len(rows) // SAMPLE_ROWS]


def threads_within(run: Run, flops: float, size: float) -> int:
    """The threads for a job in which each needs `size` bytes of its own."""
    threads = run.threads(flops)
    while threads > 1 and not run.fits(threads * size / SCRATCH_SHARE):
        threads //= 2
    return threads


def check_symmetric(K: Array, name: str, run: Run) -> None:
    if K.shape[0] != K.shape[1]:
        raise ValueError(f"{name} must be square at fit, but has shape {K.shape}")
    gap = core.asymmetry(K, run.threads(STORED_FLOPS * K.size))
    tolerated = gap / SYMMETRY_TOLERANCE
    if tolerated > np.abs(K.diagonal()).max() and tolerated > max(K.max(), -K.min()):
        raise ValueError(
            f"{name} is not symmetric: K[i, j] and K[j, i] differ by up to {gap:.3g}. "
            "If that is only noise, pass (K + K.T) / 2."
        )


class Basis(ABC):
    """The functions k(·, z), for each z in `rows`."""

    flops: float  # the cost of one kernel value
    dtype: Precision = np.float64  # of the tiles
    signed = True  # whether kernel values can be negative
    is_lazy = True  # whether tiles are made only when read, so that a source of any size is free
    gather_flops: float = 0  # what a value costs beyond `flops`, in a `restricted` basis
    temporary_bytes: float = 0  # what `tiles` allocates for each kernel value

    def __init__(self, rows: Rows) -> None:
        self.rows = rows
        self.size: int = rows.shape[0]

    @abstractmethod
    def tiles(self, X: Rows, first: int = 0) -> core.Tiles:
        """A source of tiles of K(X, Z). Its columns before `first` will not be used."""

    def panel(self, part: slice) -> core.Tiles:
        """The tiles of K(Z[part], Z), from the diagonal rightwards."""
        return self.tiles(self.rows[part], part.start)

    @abstractmethod
    def diagonal(self, X: Rows) -> Array:
        """k(x, x), for each row of X."""

    @abstractmethod
    def restricted(self, index: Index) -> Basis:
        """The basis of the rows Z[index]."""

    def among(self, index: Index, run: Run) -> Array:
        """K(Z[index], Z[index])."""
        return self.restricted(index).square(run)

    def rounded(self) -> Basis:
        """The same functions, with tiles in float32."""
        return RoundedBasis(self)

    def gradient(self, X: Rows, V: Array, run: Run, factor: Array | None = None) -> Array:
        """The (rows, features, targets) gradient of (factor * K(X, Z)) V, for a fixed `factor`."""
        raise TypeError("this kernel's derivative is unknown")

    def share_of_copies(self, rows: Rows) -> float:
        """The `temporary_bytes` of copying each query, if it is like these rows."""
        return stored_bytes(rows) / self.size**2

    def batches(self, count: int, run: Run) -> Iterable[slice]:
        """Slices of `count` queries whose tiles fit in memory."""
        size = self.size * self.temporary_bytes
        return run.batches(count, self.size * self.flops, size, "kernel")

    def block(self, X: Rows, run: Run) -> Array:
        """K(X, Z)."""
        K = np.empty((X.shape[0], self.size))
        self.write(X, K, run)
        return K

    def write(self, X: Rows, out: Reals, run: Run) -> None:
        """out = K(X, Z)."""
        threads = run.threads(out.size * self.flops)
        for part in self.batches(len(out), run):
            core.write_block(self.tiles(X[part]), out[part], threads)

    def square(self, run: Run) -> Array:
        """K(Z, Z), exactly symmetric."""
        K = np.empty((self.size, self.size))
        diagonal, threads = self.diagonal(self.rows), run.threads(K.size * self.flops)
        for part in self.batches(self.size, run):
            core.write_panel(self.panel(part), K.T[part.start :, part], diagonal, None, threads)
        core.reflect(K.T, False, threads)
        return K

    def add_product(self, X: Rows, V: Array, out: Array, run: Run) -> None:
        """out += K(X, Z) V."""
        flops = len(out) * self.size * (self.flops + 2 * V.shape[1])
        core.add_product(self.tiles(X), V, out, run.threads(flops))


class RoundedBasis(Basis):
    """Any basis, with its float64 tiles rounded to float32."""

    dtype = np.float32

    def __init__(self, exact: Basis) -> None:
        super().__init__(exact.rows)
        self.exact = exact
        self.flops = exact.flops
        self.signed = exact.signed
        self.is_lazy = exact.is_lazy
        self.temporary_bytes = exact.temporary_bytes

    def tiles(self, X: Rows, first: int = 0) -> core.Tiles:
        return core.RoundedTiles(self.exact.tiles(X, first))

    def panel(self, part: slice) -> core.Tiles:
        return core.RoundedTiles(self.exact.panel(part))

    def diagonal(self, X: Rows) -> Array:
        return self.exact.diagonal(X)

    def restricted(self, index: Index) -> Basis:
        return self.exact.restricted(index).rounded()


class _SomeRows:
    """K[active], copied only a few rows at a time."""

    def __init__(self, K: Rows, active: Index) -> None:
        self._K, self._active, self.shape = K, active, (len(active), K.shape[1])

    def __getitem__(self, index: Index | slice) -> Rows:
        return self._K[self._active[index]]


class PrecomputedBasis(Basis):
    """Each row holds its kernel values against all training rows, of which `active` count."""

    flops = STORED_FLOPS
    gather_flops = 8 * STORED_FLOPS  # each value is on a cache line of its own

    def __init__(self, K: Rows, active: Index | slice = slice(None)) -> None:
        super().__init__(K if isinstance(active, slice) else cast(Rows, _SomeRows(K, active)))
        self._K, self._active = K, np.arange(K.shape[0])[active]
        self.is_lazy = isinstance(K, np.ndarray)
        if not (self.is_lazy and self.rows is K):
            self.temporary_bytes = 8 * K.shape[1] / self.size

    def tiles(self, X: Rows, first: int = 0) -> core.Tiles:
        values = dense(X[:])
        if self.rows is self._K:
            return core.StoredTiles(values, 0)
        return core.GatheredTiles(values, np.arange(len(values)), self._active)

    def panel(self, part: slice) -> core.Tiles:
        if isinstance(self._K, np.ndarray) and self.rows is not self._K:
            return core.GatheredTiles(self._K, self._active[part], self._active)
        return super().panel(part)

    def diagonal(self, X: Rows) -> Array:
        assert X is self.rows, "k(x, x) is known only for the training rows"
        return np.asarray(self._K.diagonal()[self._active])

    def restricted(self, index: Index) -> Basis:
        return PrecomputedBasis(self._K, self._active[index])


class FunctionBasis(Basis):
    """The caller's own `function(A, B)`."""

    flops = 1000  # unknown, but NumPy expressions are no cheaper
    is_lazy = False
    _DIAGONAL_BLOCK = 64

    def __init__(self, function: Callable[[Any, Any], Any], rows: Rows) -> None:
        super().__init__(rows)
        self._function = function
        self.temporary_bytes = 32 + 3 * stored_bytes(rows) / self.size**2  # and the row's copies

    def _call(self, A: Rows, B: Rows) -> Array:
        name = "the kernel function's result"
        values = as_table(self._function(A.copy(), B.copy()), name)  # it may write to them
        if values.shape != (A.shape[0], B.shape[0]):
            raise ValueError(
                f"kernel(A, B) must return a value for each pair of rows, "
                f"{(A.shape[0], B.shape[0])}, but returned shape {values.shape}. For a function "
                "of two single rows, use cykrr.sklearn.KernelRidge."
            )
        return as_floats(dense(values), name)

    def tiles(self, X: Rows, first: int = 0) -> core.Tiles:
        return core.StoredTiles(self._call(X, self.rows[first:]), first)

    def diagonal(self, X: Rows) -> Array:
        step, values = self._DIAGONAL_BLOCK, []
        for first in range(0, X.shape[0], step):
            K = self._call(X[first : first + step], X[first : first + step])
            with Run() as run:
                check_symmetric(K, "the kernel function", run)
            values.append(K.diagonal())
        return np.concatenate(values)

    def restricted(self, index: Index) -> Basis:
        return FunctionBasis(self._function, self.rows[index])
