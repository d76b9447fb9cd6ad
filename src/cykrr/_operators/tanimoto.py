"""The basis of Tanimoto's kernel. Bits and small counts are multiplied as integers."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cykrr._data.scaling import squared_norms
from cykrr._data.validation import dense
from cykrr._operators.basis import Basis
from cykrr._operators.compiled import PROFILE_FLOPS, compiled_basis
from cykrr._operators.matmul import matmul
from cykrr._runtime.run import Run
from cykrr._runtime.simd import core
from cykrr._types import Array, Index, Rows

MOST_FEATURES = 2**13  # of counts: a strip of more would leave the cache
COUNT_BYTES = 10  # for each feature of a row: as a count, twice packed, and listed if it is not 0


def dot_product() -> core.Formula:
    return core.Formula(core.Term.PRODUCT, core.Profile.POWER, 1, None)


def _as_counts(X: Rows, norms: Array) -> NDArray[np.int16] | None:
    """None unless the rows are of integers, whose dot products all fit in 16 bits."""
    if X.shape[1] > MOST_FEATURES or norms.max() > np.iinfo(np.int16).max:
        return None
    counts: Any = X.astype(np.int16)
    if isinstance(X, np.ndarray):
        return np.ascontiguousarray(counts) if np.array_equal(counts, X) else None
    return counts.toarray("C") if np.array_equal(counts.data, X.data) else None


class TanimotoBasis(Basis):
    def __init__(self, rows: Rows) -> None:
        super().__init__(rows)
        self._norms = squared_norms(rows)
        self._counts = counts = _as_counts(rows, self._norms)
        self.signed = counts is None or bool(counts.min() < 0)
        if counts is None:
            self.flops = self._dots.flops
            return
        self.flops = PROFILE_FLOPS + int(np.count_nonzero(counts)) / self.size
        self.temporary_bytes = COUNT_BYTES * rows.shape[1] / self.size
        lanes = core.STRIP_WIDTH  # padding a width of 2ᵏ keeps the rows in different cache sets
        padded = np.pad(counts, ((0, -self.size % lanes), (0, lanes // 2)))
        self._strips = padded.reshape(-1, lanes, padded.shape[1]).mT.copy()

    @cached_property
    def _dots(self) -> Basis:
        return compiled_basis(dot_product(), self.rows)

    def _from_counts(self, counts: NDArray[np.int16], norms: Array) -> core.Tiles:
        starts = np.append(0, (counts != 0).sum(axis=1, dtype=np.int16).cumsum(dtype=np.intp))
        dots = core.CountTiles(counts, starts, self._strips, self.size)
        return core.TanimotoTiles(dots, norms, self._norms)

    def tiles(self, X: Rows, first: int = 0) -> core.Tiles:
        norms = squared_norms(X)
        if self._counts is None or (counts := _as_counts(X, norms)) is None:
            return core.TanimotoTiles(self._dots.tiles(X), norms, self._norms)
        return self._from_counts(counts, norms)

    def panel(self, part: slice) -> core.Tiles:
        if self._counts is None:
            return super().panel(part)
        return self._from_counts(self._counts[part], self._norms[part])

    def diagonal(self, X: Rows) -> Array:
        return np.ones(X.shape[0])

    def restricted(self, index: Index) -> Basis:
        return TanimotoBasis(self.rows[index])

    def gradient(self, X: Rows, V: Array, run: Run, factor: Array | None = None) -> Array:
        """Each value's is (1 + k) ((1 + k) z - 2 k x) / (|x|² + |z|²)."""
        out = np.empty((*X.shape, V.shape[1]))
        for part in run.batches(len(out), self.size * self.flops, 40 * self.size, "gradient"):
            K, sums = self.block(X[part], run), np.add.outer(squared_norms(X[part]), self._norms)
            shared = np.divide(1 + K, sums, out=sums, where=sums > 0)
            shared *= 1 if factor is None else factor[part]
            out[part] = self._dots.gradient(X[part], V, run, (1 + K) * shared)
            out[part] -= 2 * dense(X[part])[..., None] * matmul(K * shared, V, run)[:, None]
        return out
