"""Sums and products of kernels. Their parts meet tile by tile, so no part is ever stored."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Self

import numpy as np

from cykrr._operators.basis import Basis
from cykrr._operators.compiled import blended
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
        self._encode = encode
        self._pull_back = pull_back
        self.dtype = inner.dtype
        self.flops = inner.flops
        self.signed = inner.signed
        self.is_lazy = inner.is_lazy
        self.temporary_bytes = inner.temporary_bytes + self.share_of_copies(inner.rows)

    def tiles(self, X: Rows, first: int = 0) -> core.Tiles:
        return self.inner.tiles(self._encode(X), first)

    def panel(self, part: slice) -> core.Tiles:
        return self.inner.panel(part)

    def diagonal(self, X: Rows) -> Array:
        return self.inner.diagonal(self.inner.rows if X is self.rows else self._encode(X))

    def restricted(self, index: Index) -> Basis:
        inner = self.inner.restricted(index)
        return EncodedBasis(self.rows[index], inner, self._encode, self._pull_back)

    def rounded(self) -> Basis:
        return EncodedBasis(self.rows, self.inner.rounded(), self._encode, self._pull_back)

    def gradient(self, X: Rows, V: Array, run: Run, factor: Array | None = None) -> Array:
        return self._pull_back(X, self.inner.gradient(self._encode(X), V, run, factor))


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
        tiles, weight = sources[0], self.weights[0]
        if len(sources) == 1:
            return core.CombinedTiles(tiles, weight, tiles, 0, False)
        for other, its in zip(sources[1:], self.weights[1:], strict=True):
            tiles, weight = core.CombinedTiles(tiles, weight, other, its, self._multiplies), 1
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


class SumBasis(CompositeBasis):
    """Σ weight · part, for weights that are not negative."""

    _multiplies = False

    def gradient(self, X: Rows, V: Array, run: Run, factor: Array | None = None) -> Array:
        out = np.zeros((*X.shape, V.shape[1]))
        for weight, part in zip(self.weights, self.parts, strict=True):
            out += part.gradient(X, weight * V, run, factor)
        return out


def sum_basis(parts: Sequence[EncodedBasis], weights: Sequence[float]) -> Basis:
    """The quickest form of a weighted sum."""
    inner = [part.inner if part.inner.rows is part.rows else part for part in parts]
    return blended(inner, weights) or SumBasis(parts, weights)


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
