"""The bases of the built-in kernels: each kind of rows has its fastest way to make tiles."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
lazy from scipy.sparse import csr_array

from cykrr._data.scaling import squared_norms
from cykrr._data.validation import dense
from cykrr._operators import embedding
from cykrr._operators.basis import CACHED_VALUES, Basis, sample_of, stored_bytes
from cykrr._operators.gradient import term_gradient
from cykrr._runtime.run import Run
from cykrr._runtime.simd import LEVEL, core
from cykrr._types import Array, Index, Rows, Sparse

# Features from which GEMM makes the tiles. With AVX-512 on Zen 5, direct differences keep pace
# with GEMM at any width; the narrower our own vectors, the sooner BLAS wins.
GEMM_FEATURES = {"avx512": 128, "avx2": 24, "baseline": 10}[LEVEL]
DENSE_ENOUGH = 0.15  # share of non-zeros from which dense tiles beat sparse ones
NEARLY_CENTRED = 0.1  # the mean's squared length, over that of the rows

PROFILE_FLOPS = 50  # one kernel value, apart from its terms
TERM_FLOPS = 2.2  # one feature of one pair
DIVIDING_TERM_FLOPS = 10  # the same, for χ²
SHARED_FEATURE_TERMS = 100  # the cost of a feature that two sparse rows share, in dense terms
GEMM_ROWS = 256  # queries that repay a GEMM's packing of wide rows


class CompiledBasis(Basis):
    """A built-in kernel."""

    def __init__(self, formula: core.Formula, rows: Rows, terms: float) -> None:
        super().__init__(rows)
        self.formula = formula
        divides = formula.term == core.Term.CHI_SQUARED
        self.flops = PROFILE_FLOPS + terms * (DIVIDING_TERM_FLOPS if divides else TERM_FLOPS)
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
        if embedding.is_narrow_distance(self.formula, self.rows):
            return embedding.EmbeddedBasis(self, [self.formula]).if_quicker()
        return super().rounded()

    def gradient(self, X: Rows, V: Array, run: Run, factor: Array | None = None) -> Array:
        out = np.empty((*X.shape, V.shape[1]))
        derivative = self.formula.derivative()
        step = run.batch_size(self.size * self.flops, self.size * (16 + self.temporary_bytes))
        step = min(step, max(CACHED_VALUES // self.size, min(X.shape[1], GEMM_ROWS)))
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


class DirectBasis(CompiledBasis):
    def __init__(self, formula: core.Formula, rows: Array) -> None:
        super().__init__(formula, rows, rows.shape[1])
        self._strips = core.Strips(rows)

    def _tiles(self, formula: core.Formula, X: Rows) -> core.Tiles:
        return core.DirectTiles(formula, dense(X), self._strips)


class BlendBasis(Basis):
    """The weighted sum of a smooth distance kernel and another with proportional scales."""

    signed = False

    def __init__(
        self, formulas: Sequence[core.Formula], weights: Sequence[float], rows: Array
    ) -> None:
        super().__init__(rows)
        self._formulas, self._weights, self._strips = formulas, weights, core.Strips(rows)
        first, self._second = formulas
        terms = 1.5 * rows.shape[1]  # each difference joins two sums
        if first.term == self._second.term:
            unit, terms = embedding.unit_of(first) / np.sqrt(first.scale or 1), rows.shape[1]
            self._second = embedding.rescaled(self._second, unit)
        self.flops = 2 * PROFILE_FLOPS + terms * TERM_FLOPS

    def tiles(self, X: Rows, first: int = 0) -> core.Tiles:
        smooth = self._formulas[0]
        return core.BlendTiles(smooth, dense(X), self._strips, self._second, self._weights)

    def diagonal(self, X: Rows) -> Array:
        return np.full(X.shape[0], sum(self._weights), float)

    def restricted(self, index: Index) -> Basis:
        return BlendBasis(self._formulas, self._weights, dense(self.rows[index]))

    def rounded(self) -> Basis:
        return embedding.EmbeddedBasis(self, self._formulas, self._weights).if_quicker()

    def gradient(self, X: Rows, V: Array, run: Run, factor: Array | None = None) -> Array:
        first, second = (
            compiled_basis(formula, self.rows).gradient(X, weight * V, run, factor)
            for formula, weight in zip(self._formulas, self._weights, strict=True)
        )
        return first + second


def blended(parts: Sequence[Basis], weights: Sequence[float]) -> BlendBasis | None:
    """The sum of two parts on the very same rows, if one pass can make its tiles."""
    rows = parts[0].rows
    pairs = [
        (part.formula, weight)
        for part, weight in zip(parts, weights, strict=True)
        if isinstance(part, CompiledBasis) and part.rows is rows
        if embedding.is_narrow_distance(part.formula, rows)
    ]
    if not len(parts) == len(pairs) == 2:
        return None
    formulas, weights = zip(*sorted(pairs, key=lambda pair: pair[0].term), strict=True)
    first, second = map(embedding.unit_of, formulas)
    a, b = first * second.max(), second * first.max()
    if (
        formulas[0].term == core.Term.SQUARED_DIFFERENCE
        and first.any()
        and np.allclose(a, b, 1e-14, 0)
    ):
        return BlendBasis(formulas, weights, dense(rows))
    return None


def _centre(formula: core.Formula, rows: Array) -> Array | None:
    """What GEMM tiles subtract from the rows. Those that are nearly centred need no copy."""
    if formula.term == core.Term.PRODUCT:
        return None
    sample = sample_of(rows)
    centre: Array = sample.mean(axis=0)
    is_near = squared_norms(centre[None])[0] <= NEARLY_CENTRED * squared_norms(sample).mean()
    return None if is_near else centre


class GemmBasis(CompiledBasis):
    def __init__(self, formula: core.Formula, rows: Array) -> None:
        super().__init__(formula, rows, rows.shape[1])
        self._centre = _centre(formula, rows)
        self._parts = self._moved(rows)
        self._packed = core.GemmRows(*self._parts)
        if self._parts[1] is not rows:
            self.temporary_bytes = self.share_of_copies(rows)

    def _moved(self, X: Array) -> tuple[Array, Array, Array]:
        moved = X if self._centre is None else X - self._centre
        if self.formula.weights is not None:
            moved = X.copy() if moved is X else moved
            moved *= np.sqrt(self.formula.weights)
        return X, moved, squared_norms(moved)

    def _tiles(self, formula: core.Formula, X: Rows) -> core.Tiles:
        return core.GemmTiles(formula, core.GemmRows(*self._moved(dense(X))), self._packed)

    def panel(self, part: slice) -> core.Tiles:
        rows = core.GemmRows(*(each[part] for each in self._parts))
        return core.GemmTiles(self.formula, rows, self._packed)


def _arrays(matrix: Any) -> tuple[Array, Index, Index]:
    return matrix.data, np.asarray(matrix.indices, np.intp), np.asarray(matrix.indptr, np.intp)


def compressed(matrix: Any) -> core.Compressed:
    return core.Compressed(*_arrays(matrix))


class SparseBasis(CompiledBasis):
    def __init__(self, formula: core.Formula, rows: Sparse) -> None:
        columns = rows.tocsc()
        shared = np.square(np.diff(columns.indptr) / rows.shape[0]).sum()  # features, per pair
        super().__init__(formula, rows, SHARED_FEATURE_TERMS * shared)
        self.flops += PROFILE_FLOPS  # to start each sum, and to look for cancellation
        self._csr, self._columns = _arrays(csr_array(rows)), compressed(columns)
        self._packed = self._pack(*self._csr)

    def _pack(self, values: Array, indices: Index, starts: Index) -> core.SparseRows:
        csr = core.Compressed(values, indices, starts)
        return core.SparseRows(self.formula, csr, np.empty(len(starts) - 1))

    def _tiles(self, formula: core.Formula, X: Rows) -> core.Tiles:
        rows = self._pack(*_arrays(csr_array(X)))
        return core.SparseTiles(formula, rows, self._packed, self._columns)

    def panel(self, part: slice) -> core.Tiles:
        values, indices, starts = self._csr
        rows = self._pack(values, indices, starts[part.start : part.stop + 1])
        return core.SparseTiles(self.formula, rows, self._packed, self._columns)


def _is_dense_enough(rows: Sparse) -> bool:
    return bool(rows.nnz >= DENSE_ENOUGH * rows.shape[0] * rows.shape[1])


def _suits_gemm(formula: core.Formula, features: int) -> bool:
    has_gemm_form = formula.term in (core.Term.SQUARED_DIFFERENCE, core.Term.PRODUCT)
    return has_gemm_form and features >= GEMM_FEATURES


def compiled_basis(formula: core.Formula, rows: Rows) -> CompiledBasis:
    """The fastest way to make this formula's tiles for these rows."""
    if not isinstance(rows, np.ndarray):
        if not _is_dense_enough(rows):
            return SparseBasis(formula, rows)
        rows = rows.toarray()
    if _suits_gemm(formula, rows.shape[1]):
        return GemmBasis(formula, rows)
    return DirectBasis(formula, rows)


def compiled_bytes(formula: core.Formula, rows: Rows, features: int) -> float:
    """The memory that a basis of this many of the rows' columns holds, with its `rounded` form."""
    if not (isinstance(rows, np.ndarray) or _is_dense_enough(rows)):
        return float(2 * stored_bytes(rows) + 24 * features)
    copies = 1 + embedding.COPIES * (features <= embedding.MAX_FEATURES)
    if not isinstance(rows, np.ndarray):
        copies += 1
    elif _suits_gemm(formula, features) and formula.weights is None:
        copies -= _centre(formula, rows) is None
    return float(8 * (rows.shape[0] * copies + core.STRIP_WIDTH) * features)
