"""A kernel with its second argument fixed to the rows Z.

Each kind of input has its own way to make tiles of K(X, Z). Blocks, products and everything above
them are written once, on tiles.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from cykrr._data.scaling import squared_norms
from cykrr._data.validation import as_floats, as_table, dense
from cykrr._operators.embedding import MAX_FEATURES, Embedding, embed
from cykrr._operators.gradient import term_gradient
from cykrr._runtime.run import Run
from cykrr._runtime.simd import LEVEL, core
from cykrr._types import Array, Index, Precision, Reals, Rows, Sparse

# Features from which GEMM makes the tiles. With AVX-512 on Zen 5, direct differences keep pace
# with GEMM at any width; the narrower our own vectors, the sooner BLAS wins.
GEMM_FEATURES = {"avx512": 128, "avx2": 24, "baseline": 10}[LEVEL]
DENSE_ENOUGH = 0.15  # share of non-zeros from which dense tiles beat sparse ones

PROFILE_FLOPS = 50  # one kernel value, apart from its terms
STORED_FLOPS = 55  # one kernel value, read from main memory
SCRATCH_SHARE = 0.25  # of the memory limit, for all threads' partial sums
EMBEDDING_COPIES = 3  # of the rows, on their way to float32 and in it
CACHED_SLOPES = 100_000  # of one batch of gradients, to stay in L2
GEMM_ROWS = 256  # queries that repay a GEMM's packing of wide rows
FAR_ROW_COST = 1.5  # of a row that is made alone, over one made with others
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
    def restricted(self, index: Index) -> "Basis":
        """The basis of the rows Z[index]."""

    def among(self, index: Index, run: Run) -> Array:
        """K(Z[index], Z[index])."""
        return self.restricted(index).square(run)

    def rounded(self) -> "Basis":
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
        self.temporary_bytes = exact.temporary_bytes

    def tiles(self, X: Rows, first: int = 0) -> core.Tiles:
        return core.RoundedTiles(self.exact.tiles(X, first))

    def panel(self, part: slice) -> core.Tiles:
        return core.RoundedTiles(self.exact.panel(part))

    def diagonal(self, X: Rows) -> Array:
        return self.exact.diagonal(X)

    def restricted(self, index: Index) -> Basis:
        return self.exact.restricted(index).rounded()


class SinglePrecisionBasis(RoundedBasis):
    """A distance kernel on dense rows, computed in float32 but for the rows that are too far."""

    def __init__(self, exact: Basis, embedding: Embedding) -> None:
        super().__init__(exact)
        self._embedding = embedding
        self._strips = core.Strips(embedding.right(dense(exact.rows)))
        self._own = embedding.left(dense(exact.rows))
        self.temporary_bytes += EMBEDDING_COPIES * self.share_of_copies(exact.rows)
        self.flops = embedding.flops + FAR_ROW_COST * exact.flops * float(self._own[1].mean())

    def _tiles(self, exact: core.Tiles, X: Reals, far: NDArray[np.bool_]) -> core.Tiles:
        quick = core.DirectTiles(self._embedding.formula, X, self._strips)
        return core.RoundedTiles(exact, quick, far)

    def tiles(self, X: Rows, first: int = 0) -> core.Tiles:
        return self._tiles(self.exact.tiles(X), *self._embedding.left(dense(X)))

    def panel(self, part: slice) -> core.Tiles:
        X, far = self._own
        return self._tiles(self.exact.panel(part), X[part], far[part])


class CompiledBasis(Basis):
    """A built-in kernel."""

    def __init__(self, formula: core.Formula, rows: Rows, terms: float) -> None:
        super().__init__(rows)
        self.formula = formula
        self.flops = PROFILE_FLOPS + terms * (10 if formula.term == core.Term.CHI_SQUARED else 2.2)
        self.signed = formula.profile in (core.Profile.POWER, core.Profile.TANH)

    @abstractmethod
    def _tiles(self, formula: core.Formula, X: Rows) -> core.Tiles:
        """`tiles`, for the formula or for its derivative."""

    def tiles(self, X: Rows, first: int = 0) -> core.Tiles:
        return self._tiles(self.formula, X)

    def diagonal(self, X: Rows) -> Array:
        is_product = self.formula.term == core.Term.PRODUCT
        values = squared_norms(X) if is_product else np.zeros(X.shape[0])
        self.formula.apply_profile(values)
        return values

    def restricted(self, index: Index) -> Basis:
        return compiled_basis(self.formula, self.rows[index])

    def rounded(self) -> Basis:
        embedding = embed(self.formula, self.rows)
        return RoundedBasis(self) if embedding is None else SinglePrecisionBasis(self, embedding)

    def gradient(self, X: Rows, V: Array, run: Run, factor: Array | None = None) -> Array:
        out = np.empty((*X.shape, V.shape[1]))
        derivative = self.formula.derivative()
        step = run.batch_size(self.size * self.flops, self.size * (16 + self.temporary_bytes))
        step = min(step, max(CACHED_SLOPES // self.size, min(X.shape[1], GEMM_ROWS)))
        for first in range(0, len(out), step):
            part = slice(first, first + step)
            slopes = np.empty((len(out[part]), self.size))
            threads = run.threads(slopes.size * self.flops)
            core.write_block(self._tiles(derivative, X[part]), slopes, threads)
            if factor is not None:
                slopes *= factor[part]
            out[part] = term_gradient(self.formula, dense(X[part]), self.rows, slopes, V, run)
        if self.formula.weights is not None:
            out *= self.formula.weights[:, None]
        return out

    def add_gradient(self, X: Rows, V: Array, out: Array, run: Run) -> None:
        out += self.gradient(X, V, run).reshape(out.shape)


class DirectBasis(CompiledBasis):
    def __init__(self, formula: core.Formula, rows: Array) -> None:
        super().__init__(formula, rows, rows.shape[1])
        self._strips = core.Strips(rows)

    def _tiles(self, formula: core.Formula, X: Rows) -> core.Tiles:
        return core.DirectTiles(formula, dense(X), self._strips)


class GemmBasis(CompiledBasis):
    def __init__(self, formula: core.Formula, rows: Array) -> None:
        super().__init__(formula, rows, rows.shape[1])
        self._centre = None
        if formula.term != core.Term.PRODUCT:
            sample = rows[:: 1 + len(rows) // 256]
            centre = sample.mean(axis=0)
            # Rows that are nearly centred already need no copy.
            if squared_norms(centre[None])[0] > 0.1 * squared_norms(sample).mean():
                self._centre = centre
        self._parts = self._moved(rows)
        self._packed = core.GemmRows(*self._parts)
        if self._parts[1] is not rows:
            self.temporary_bytes = self.share_of_copies(rows)

    def _moved(self, X: Array) -> tuple[Array, Array, Array]:
        moved = X if self._centre is None else X - self._centre
        if self.formula.weights is not None:
            moved = np.multiply(moved, np.sqrt(self.formula.weights), None if moved is X else moved)
        return X, moved, squared_norms(moved)

    def _tiles(self, formula: core.Formula, X: Rows) -> core.Tiles:
        return core.GemmTiles(formula, core.GemmRows(*self._moved(dense(X))), self._packed)

    def panel(self, part: slice) -> core.Tiles:
        rows = core.GemmRows(*(each[part] for each in self._parts))
        return core.GemmTiles(self.formula, rows, self._packed)


def compressed(matrix: Any) -> core.Compressed:
    indices, starts = (np.asarray(each, np.intp) for each in (matrix.indices, matrix.indptr))
    return core.Compressed(matrix.data, indices, starts)


class SparseBasis(CompiledBasis):
    def __init__(self, formula: core.Formula, rows: Sparse) -> None:
        columns = rows.tocsc()
        shared = np.square(np.diff(columns.indptr) / rows.shape[0]).sum()  # features, per pair
        super().__init__(formula, rows, 20 + 100 * shared)
        self._packed, self._columns = self._pack(rows), compressed(columns)

    def _pack(self, X: Rows) -> core.SparseRows:
        from scipy.sparse import csr_array

        return core.SparseRows(self.formula, compressed(csr_array(X)))

    def _tiles(self, formula: core.Formula, X: Rows) -> core.Tiles:
        return core.SparseTiles(formula, self._pack(X), self._packed, self._columns)


def _is_dense_enough(rows: Sparse) -> bool:
    return bool(rows.nnz >= DENSE_ENOUGH * rows.shape[0] * rows.shape[1])


def compiled_basis(formula: core.Formula, rows: Rows) -> CompiledBasis:
    """The fastest way to make this formula's tiles for these rows."""
    if not isinstance(rows, np.ndarray):
        if not _is_dense_enough(rows):
            return SparseBasis(formula, rows)
        rows = rows.toarray()
    has_gemm_form = formula.term in (core.Term.SQUARED_DIFFERENCE, core.Term.PRODUCT)
    if rows.shape[1] >= GEMM_FEATURES and has_gemm_form:
        return GemmBasis(formula, rows)
    return DirectBasis(formula, rows)


def compiled_bytes(rows: Rows) -> float:
    """At most the memory that `compiled_basis` and its `rounded` form take, beside the rows."""
    count, features = rows.shape
    if not (isinstance(rows, np.ndarray) or _is_dense_enough(rows)):
        return float(2 * stored_bytes(rows) + 24 * features)
    copies = 1 + (not isinstance(rows, np.ndarray)) + EMBEDDING_COPIES * (features <= MAX_FEATURES)
    return float(8 * count * features * copies)


class _SomeRows:
    """K[active], copied only a few rows at a time."""

    def __init__(self, K: Rows, active: Index) -> None:
        self._K, self._active, self.shape = K, active, (len(active), K.shape[1])

    def __getitem__(self, index: Index | slice) -> Rows:
        return self._K[self._active[index]]


class PrecomputedBasis(Basis):
    """Each row holds its kernel values against all training rows, of which `active` count."""

    flops = STORED_FLOPS

    def __init__(self, K: Rows, active: Index | slice = slice(None)) -> None:
        super().__init__(K if isinstance(active, slice) else cast(Rows, _SomeRows(K, active)))
        self._K, self._active = K, active
        self._diagonal = np.array(K.diagonal()[active])
        if not (isinstance(active, slice) and isinstance(K, np.ndarray)):
            self.temporary_bytes = 8 + 8 * K.shape[1] / self.size

    def tiles(self, X: Rows, first: int = 0) -> core.Tiles:
        if isinstance(self._active, slice):
            return core.StoredTiles(dense(X), 0)
        return core.StoredTiles(dense(X[:]).take(self._active[first:], 1), first)

    def diagonal(self, X: Rows) -> Array:
        assert X is self.rows, "k(x, x) is known only for the training rows"
        return self._diagonal

    def restricted(self, index: Index) -> Basis:
        index = index if isinstance(self._active, slice) else self._active[index]
        return PrecomputedBasis(dense(self._K[index[:, None], index]))


class FunctionBasis(Basis):
    """The caller's own `function(A, B)`."""

    flops = 1000  # unknown, but NumPy expressions are no cheaper
    temporary_bytes = 32
    _DIAGONAL_BLOCK = 64

    def __init__(self, function: Callable[[Any, Any], Any], rows: Rows) -> None:
        super().__init__(rows)
        self._function = function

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
