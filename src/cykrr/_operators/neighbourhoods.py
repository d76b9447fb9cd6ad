"""Compact blocks of rows, and the rows nearest to each block.

Nearness is the cosine between two rows in the kernel's feature space. It needs only kernel values,
so it follows each feature's scale, and serves sparse rows, callables and precomputed matrices.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from cykrr._operators.basis import Basis
from cykrr._runtime.run import Run
from cykrr._types import Array, Index, Rows

TINY = float(np.finfo(np.float64).tiny)
DENSITY_SAMPLE = 32  # rows against which the density around each row is measured


class Neighbourhood(NamedTuple):
    rows: Index  # the block
    neighbours: Index  # rows of the basis, nearest first


def largest(values: Array, count: int) -> Index:
    """The positions of the `count` largest values, largest first."""
    if count >= len(values):
        return np.argsort(-values)
    chosen = np.argpartition(-values, count)[:count]
    return chosen[np.argsort(-values[chosen])]


class Neighbourhoods:
    """Searches among the rows of a basis. `scale` is 1 / √k(z, z), if the caller has it."""

    def __init__(self, basis: Basis, run: Run, scale: Array | None = None) -> None:
        self._basis = basis
        self._run = run
        self._scale = (
            (np.abs(basis.diagonal(basis.rows)) + TINY) ** -0.5 if scale is None else scale
        )

    def nearness(self, X: Rows) -> Array:
        """|k(x, z)| / √k(z, z), for each row x of X and each row z of the basis."""
        values = self._basis.block(X, self._run)
        if self._basis.signed:
            np.abs(values, out=values)
        values *= self._scale
        return values

    def _batches(self, X: Rows) -> Iterator[Array]:
        size = self._basis.size
        for part in self._run.batches(X.shape[0], size * self._basis.flops, 32 * size, "search"):
            yield self.nearness(X[part])

    def nearest(self, X: Rows, count: int) -> Index:
        """The `count` rows of the basis that are nearest to the block X, nearest first.

        Each row of X measures against its own nearest, so that an outlier gets neighbours too.
        """
        best = np.zeros(self._basis.size)
        for values in self._batches(X):
            values /= values.max(axis=1, keepdims=True) + TINY
            np.maximum(best, values.max(axis=0), out=best)
        return largest(best, count)

    def blocks(self, members: Index, size: int) -> Iterator[Index]:
        """Split some rows of the basis into compact blocks, given as positions in `members`.

        Each block is the `size` rows nearest to a random one, among those not yet taken.
        """
        left = self._run.rng().permutation(len(members))
        while len(left) > size:
            nearness = self.nearness(self._basis.rows[members[left[:1]]])[0]
            taken = largest(nearness[members[left]], size)
            yield left[taken]
            left = np.delete(left, taken)
        yield left

    def sparse_first(self, order: Index) -> Index:
        """A random order, but with the half of the rows that lie in sparse regions first.

        Those then have the dense core for neighbours, which saved about 8% of the iterations.
        """
        density = np.zeros(self._basis.size)
        for values in self._batches(self._basis.rows[order[:DENSITY_SAMPLE]]):
            density += values.sum(axis=0)
        return order[np.argsort(density[order] > np.median(density), kind="stable")]

    def in_sequence(self, order: Index, size: int, count: int) -> Iterator[Neighbourhood]:
        """The rows in `order` as compact blocks, each with `count` neighbours from later blocks.

        A block and its neighbours are the rows nearest to the first row that is not yet taken.
        Measuring from that one row gave as few iterations as measuring from the whole block.
        """
        left = order
        while len(left):
            near = largest(self.nearness(self._basis.rows[left[:1]])[0, left], size + count)
            yield Neighbourhood(left[near[:size]], left[near[size:]])
            left = np.delete(left, near[:size])
