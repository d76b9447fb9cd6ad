"""Sums and products of kernels. Their parts meet tile by tile, so no part is ever stored."""

from collections.abc import Callable, Sequence
from functools import reduce
from itertools import permutations
from typing import Self

import numpy as np

from cykrr._data.validation import dense
from cykrr._operators.basis import Basis
from cykrr._operators.compiled import DirectBasis, SinglePrecisionBasis
from cykrr._operators.embedding import BLEND_COST, MAX_FEATURES, BlendEmbedding
from cykrr._runtime.run import Run
from cykrr._runtime.simd import core
from cykrr._types import Array, Index, Rows


class EncodedBasis(Basis):
    """A part that sees the rows in its own way: some of their columns, say.

    `inner` is fixed to `encode(rows)`. `pull_back(X, gradient)` turns a gradient by the encoded
    rows into one by X.
    """

    def __init__(
        self,
        rows: Rows,
        inner: Basis,
        encode: Callable[[Rows], Rows],
        pull_back: Callable[[Rows, Array], Array],
    ) -> None:
        super().__init__(rows)
        self.inner = inner
        self.encode = encode
        self.pull_back = pull_back
        self.dtype = inner.dtype
        self.flops = inner.flops
        self.signed = inner.signed
        self.is_lazy = inner.is_lazy
        self.temporary_bytes = inner.temporary_bytes + self.share_of_copies(inner.rows)

    def tiles(self, X: Rows, first: int = 0) -> core.Tiles:
        return self.inner.tiles(self.encode(X), first)

    def panel(self, part: slice) -> core.Tiles:
        return self.inner.panel(part)

    def diagonal(self, X: Rows) -> Array:
        return self.inner.diagonal(self.inner.rows if X is self.rows else self.encode(X))

    def restricted(self, index: Index) -> Basis:
        inner = self.inner.restricted(index)
        return EncodedBasis(self.rows[index], inner, self.encode, self.pull_back)

    def rounded(self) -> Basis:
        return EncodedBasis(self.rows, self.inner.rounded(), self.encode, self.pull_back)

    def gradient(self, X: Rows, V: Array, run: Run, factor: Array | None = None) -> Array:
        return self.pull_back(X, self.inner.gradient(self.encode(X), V, run, factor))


class CompositeBasis(Basis):
    """Bases on the same rows, combined entry by entry."""

    _multiplies: bool

    def __init__(self, parts: Sequence[Basis], weights: Sequence[float] | None = None) -> None:
        super().__init__(parts[0].rows)
        self.parts = parts
        self.weights = [1.0] * len(parts) if weights is None else weights
        self.dtype = parts[0].dtype
        self.flops = sum(part.flops for part in parts)
        self.signed = any(part.signed for part in parts)
        self.is_lazy = all(part.is_lazy for part in parts)
        self.temporary_bytes = sum(part.temporary_bytes for part in parts)

    def _combined(self, sources: list[core.Tiles]) -> core.Tiles:
        tiles = sources[0]
        if self.weights[0] != 1:
            tiles = core.ScaledTiles(tiles, self.weights[0])
        for source, weight in zip(sources[1:], self.weights[1:], strict=True):
            tiles = core.CombinedTiles(tiles, source, weight, self._multiplies)
        return tiles

    def tiles(self, X: Rows, first: int = 0) -> core.Tiles:
        return self._combined([part.tiles(X, first) for part in self.parts])

    def panel(self, part: slice) -> core.Tiles:
        return self._combined([each.panel(part) for each in self.parts])

    def diagonal(self, X: Rows) -> Array:
        pairs = zip(self.weights, self.parts, strict=True)
        values = [weight * part.diagonal(X) for weight, part in pairs]
        return reduce(np.multiply if self._multiplies else np.add, values)

    def restricted(self, index: Index) -> Self:
        return type(self)([part.restricted(index) for part in self.parts], self.weights)

    def rounded(self) -> Basis:
        return type(self)([part.rounded() for part in self.parts], self.weights)


class _PlainSum(CompositeBasis):
    """Σ weight · part, for weights that are not negative."""

    _multiplies = False

    def gradient(self, X: Rows, V: Array, run: Run, factor: Array | None = None) -> Array:
        out = np.zeros((*X.shape, V.shape[1]))
        for weight, part in zip(self.weights, self.parts, strict=True):
            out += part.gradient(X, weight * V, run, factor)
        return out


class BlendBasis(_PlainSum):
    """A smooth kernel plus a Laplacian on the same dense features, made in one pass."""

    parts: Sequence[DirectBasis]

    def __init__(self, parts: Sequence[DirectBasis], weights: Sequence[float]) -> None:
        super().__init__(parts, weights)
        self.flops = BLEND_COST * parts[0].flops

    def tiles(self, X: Rows, first: int = 0) -> core.Tiles:
        smooth, rough = self.parts
        return core.BlendTiles(
            smooth.formula, dense(X), smooth.strips(), rough.formula, *self.weights
        )

    def panel(self, part: slice) -> core.Tiles:
        return self.tiles(self.rows[part])

    def restricted(self, index: Index) -> Self:
        rows = dense(self.rows[index])
        return type(self)([DirectBasis(part.formula, rows) for part in self.parts], self.weights)

    def rounded(self) -> Basis:
        smooth, rough = self.parts
        if self.rows.shape[1] <= MAX_FEATURES:
            form = BlendEmbedding(smooth.formula, rough.formula, self.weights, dense(self.rows))
            if form.suits_rows():
                return SinglePrecisionBasis(self, form)
        return _PlainSum(self.parts, self.weights).rounded()


def _blended(first: Basis, second: Basis, weights: Sequence[float]) -> Basis | None:
    """The sum of a smooth kernel and then a Laplacian, if these are such on the same features."""
    if not (isinstance(first, EncodedBasis) and isinstance(second, EncodedBasis)):
        return None
    smooth, rough = first.inner, second.inner
    if not (isinstance(smooth, DirectBasis) and isinstance(rough, DirectBasis)):
        return None
    form = smooth.formula.term, rough.formula.term, rough.formula.profile
    if form != (core.Term.SQUARED_DIFFERENCE, core.Term.ABSOLUTE_DIFFERENCE, core.Profile.DECAY):
        return None
    columns = np.arange(first.rows.shape[1], dtype=float)[None]
    if not np.array_equal(dense(first.encode(columns)), dense(second.encode(columns))):
        return None
    blend = BlendBasis([smooth, rough], weights)
    return EncodedBasis(first.rows, blend, first.encode, first.pull_back)


class SumBasis(_PlainSum):
    """A sum, in which the first two parts that can be blended are."""

    def __init__(self, parts: Sequence[Basis], weights: Sequence[float]) -> None:
        for i, j in permutations(range(len(parts)), 2):
            if blend := _blended(parts[i], parts[j], (weights[i], weights[j])):
                others = [k for k in range(len(parts)) if k not in (i, j)]
                parts = [blend, *(parts[k] for k in others)]
                weights = [1.0, *(weights[k] for k in others)]
                break
        super().__init__(parts, weights)


class ProductBasis(CompositeBasis):
    """Π part. It takes no weights."""

    _multiplies = True

    def gradient(self, X: Rows, V: Array, run: Run, factor: Array | None = None) -> Array:
        """The product rule: each part's gradient, with the other parts' values as its factor."""
        out = np.zeros((*X.shape, V.shape[1]))
        for rows in run.batches(len(out), self.size * self.flops, 8 * self.size, "gradient"):
            for index, part in enumerate(self.parts):
                others = ProductBasis([*self.parts[:index], *self.parts[index + 1 :]])
                values = others.block(X[rows], run)
                if factor is not None:
                    values *= factor[rows]
                out[rows] += part.gradient(X[rows], V, run, values)
        return out
