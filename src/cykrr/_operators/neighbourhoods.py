"""Compact blocks of rows, and the rows nearest to each block.

Nearness is the cosine between two rows in the kernel's feature space. It needs only kernel values,
so it follows each feature's scale, and serves sparse rows, callables and precomputed matrices.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from cykrr._operators.basis import CACHED_VALUES, Basis
from cykrr._runtime.run import Run
from cykrr._runtime.simd import core
from cykrr._types import Array, Index, Rows

TINY = float(np.finfo(np.float64).tiny)
DENSITY_SAMPLE = 32  # rows against which the density around each row is measured


class RowSets:
    """Numbered sets of rows, end to end. In a search, each of their rows is as near as `mark`."""

    def __init__(self, sets: Sequence[Index], mark: float) -> None:
        self._sizes = np.array([len(rows) for rows in sets])
        self._starts = np.append(0, self._sizes.cumsum())
        self.longest = int(self._sizes.max())
        self.owners = np.repeat(np.arange(len(sets)), self._sizes)
        rows = np.concatenate(sets, dtype=np.intp)
        stride = self.owners * (rows.max(initial=0) + 1)
        self.rows = np.sort(stride + rows) - stride
        self.compressed = core.Compressed(np.full(len(rows), mark, float), self.rows, self._starts)

    def spread(self, sets: Index, count: int) -> Index:
        """`count` evenly spaced rows of each of these sets, with repeats if it has fewer."""
        steps = self._sizes[sets, None] * np.arange(count) // count
        return np.asarray(self.rows[self._starts[sets, None] + steps])


def end_to_end(rows: Index) -> Index:
    """Neighbourhoods of one size as the core takes them, each padded to whole strips."""
    size = rows.shape[1]
    return rows[:, np.arange(size + -size % core.STRIP_WIDTH).clip(max=size - 1)].ravel()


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
        return np.abs(self._basis.block(X, self._run)) * self._scale

    def nearest(self, X: Rows, groups: Index, count: int, marked: RowSets, sets: Index) -> Index:
        """The `count` rows of the basis that are nearest to each group of rows of X, in no order.

        Each row of a group measures against its own nearest, so that an outlier gets neighbours
        too. Group i takes the marks of the set `sets[i]`.
        """
        basis, run = self._basis, self._run
        values = groups.shape[1] * basis.size
        threads = run.threads(len(groups) * values * basis.flops)
        step = run.batch_size(
            values * basis.flops, values * (16 + basis.temporary_bytes), shared=True
        )
        step = min(step, len(groups), threads * math.ceil(CACHED_VALUES / values))
        K = np.empty((step * groups.shape[1], basis.size))
        found = np.empty((len(groups), count), np.intp)
        for first in run.track(range(0, len(groups), step or 1), "search"):
            part = slice(first, first + step)
            some, rows = K[: groups[part].size], found[part]
            basis.write(X[groups[part].ravel()], some, run)
            core.select_nearest(
                some, self._scale, marked.compressed, sets[part], rows, min(threads, len(rows))
            )
        return found

    def blocks(self, members: Index, size: int) -> Iterator[Index]:
        """Split some rows of the basis into compact blocks, each around a random one."""
        return (block for block, _ in self.in_sequence(self._run.rng().permutation(members), size))

    def sparse_first(self, order: Index) -> Index:
        """A random order, but with the half of the rows that lie in sparse regions first.

        Those then have the dense core for neighbours, which saved about 8% of the iterations.
        """
        density, sample = np.zeros(self._basis.size), order[:DENSITY_SAMPLE]
        for part in self._run.batches(len(sample), 0, 24 * self._basis.size, "search"):
            density += self.nearness(self._basis.rows[sample[part]]).sum(axis=0)
        return order[np.argsort(density[order] > np.median(density), kind="stable")]

    def in_sequence(self, order: Index, size: int, count: int = 0) -> Iterator[tuple[Index, Index]]:
        """The rows in `order` as compact blocks, each with `count` neighbours from later blocks.

        A block and its neighbours are the rows nearest to the first row that is not yet taken.
        Measuring from that one row gave as few iterations as measuring from the whole block.
        """
        left = order
        while len(left) > size:
            near = largest(self.nearness(self._basis.rows[left[:1]])[0, left], size + count)
            yield left[near[:size]], left[near[size:]]
            left = np.delete(left, near[:size])
        yield left, left[:0]
