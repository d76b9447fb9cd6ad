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
    """Searches among the rows of a basis."""

    def __init__(self, basis: Basis, run: Run) -> None:
        self._basis, self._run = basis, run
        self._inverse_lengths = (np.abs(basis.diagonal(basis.rows)) + TINY) ** -0.5

    def _nearness(self, X: Rows) -> Array:
        """|k(x, z)| / √k(z, z), for each row x of X and each row z of the basis."""
        values = self._basis.block(X, self._run)
        if self._basis.signed:
            np.abs(values, out=values)
        values *= self._inverse_lengths
        return values

    def _batches(self, X: Rows) -> Iterator[Array]:
        size = self._basis.size
        for part in self._run.batches(X.shape[0], size * self._basis.flops, 32 * size, "search"):
            yield self._nearness(X[part])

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
            nearness = self._nearness(self._basis.rows[members[left[:1]]])[0]
            taken = largest(nearness[members[left]], size)
            yield left[taken]
            left = np.delete(left, taken)
        yield left

    def of_queries(self, X: Rows, size: int, count: int) -> Iterator[Neighbourhood]:
        """New rows in compact blocks of up to `size`, each with its `count` nearest basis rows."""
        anchors = np.concatenate([values.argmax(axis=1) for values in self._batches(X)])
        for rows in self.blocks(anchors, size):
            yield Neighbourhood(rows, self.nearest(X[rows], count))
