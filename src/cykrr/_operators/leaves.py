"""Rows cut into leaves along their principal axes, and the neighbours of each leaf.

Most neighbours are the rows nearest to the leaf's centre. A few lie further out, ever more thinly,
so that a leaf which borders on a gap in the data sees the other side of it.
"""

from collections.abc import Callable
from copy import copy
from typing import NamedTuple, Self

import numpy as np

from cykrr._operators.basis import sample_of
from cykrr._operators.embedding import LARGEST
from cykrr._runtime.run import Run
from cykrr._runtime.simd import core
from cykrr._types import Array, Index, Reals

LEAF_SHARE = 0.3  # of the neighbours, the leaf's own rows
FAR_SHARE = 0.125  # of them, the rows further out
NEAR_LEAVES = 24  # in which the nearest rows are sought
FAR_LEAVES = 256  # from which the others come
POWER_STEPS = 4  # towards a principal axis, for which any wide direction will do


def _wide_direction(points: Reals) -> Array:
    """For these columns, by the power method from the one that lies furthest out."""
    sample = sample_of(points.T).astype(float)
    sample -= sample.mean(axis=0)
    direction = sample[np.einsum("ij,ij->i", sample, sample).argmax()]
    for _ in range(POWER_STEPS):
        direction = sample @ direction @ sample
        direction /= np.abs(direction).max() or 1
    return np.asarray(direction)


def cut(points: Reals, count: int, run: Run) -> tuple[Index, Array]:
    """Sort the columns of `points` into leaves, in place. Give their old places, and the planes."""
    size = points.shape[1]
    order, planes, nodes = np.arange(size), np.zeros((count, len(points) + 1)), [(0, count)]
    run.threads(points.size * count)  # holds BLAS to one thread
    for first, last in (nodes.pop() for _ in run.track(range(2 * count - 1), "leaves")):
        if (middle := (first + last) // 2) == first:
            continue
        start, half, stop = (leaf * size // count for leaf in (first, middle, last))
        direction = _wide_direction(points[:, start:stop]).astype(np.float32)
        heights = direction @ points[:, start:stop]
        ranks = np.argpartition(heights, half - start)
        between = heights[ranks[: half - start]].max() / 2 + heights[ranks[half - start]] / 2
        planes[middle] = *direction, between
        for values in (order, *points):
            values[start:stop] = values[start:stop][ranks]
        nodes += (first, middle), (middle, last)
    return order, planes


class Tree(NamedTuple):
    """Planes among points, which are encoded rows in the kernel's own lengths."""

    origin: Array
    units: Array  # 0 for a feature that does not count
    planes: Array  # as cython/neighbourhoods/leaves.pxi has them

    def points(self, X: Array) -> Reals:
        with np.errstate(over="ignore"):
            moved = (X - self.origin) * self.units
        return np.minimum(np.maximum(moved, -LARGEST), LARGEST).astype(np.float32)

    def homes(self, X: Array) -> Index:
        """The leaf of each encoded row."""
        found = np.empty(len(X), np.intp)
        core.find_leaves(self.points(X), self.planes, found)
        return found


def _columns(tree: Tree, encoded: Callable[[Index], Array], rows: Index, run: Run) -> Reals:
    points = np.empty((len(tree.units), len(rows)), np.float32)
    for part in run.batches(len(rows), 0, 64 * len(points), "placing"):
        points[:, part] = tree.points(encoded(rows[part])).T
    return points


def leaf_count(n_rows: int, size: int) -> int:
    """For neighbourhoods of this size."""
    return -(-n_rows // max(int(LEAF_SHARE * size), 1))


class Leaves:
    """`rows` lists the training rows leaf by leaf. `size` of them surround each leaf."""

    def __init__(self, tree: Tree, rows: Index, points: Reals, size: int) -> None:
        self.tree, self.rows, self.size, self._points = tree, rows, size, points
        self.starts = np.arange(len(tree.planes) + 1) * len(rows) // len(tree.planes)
        leaves = np.split(points, self.starts[1:-1], axis=1)
        self._centres = np.column_stack([leaf.mean(axis=1) for leaf in leaves])
        # Where rows are sparse they count as nearer, or a leaf would look only towards the crowd.
        radii = np.sqrt([leaf.var(axis=1, dtype=float).sum() for leaf in leaves])
        self._radii = np.maximum(radii, np.median(radii) or radii.max() or 1)
        ranks = np.arange(min(len(tree.planes), FAR_LEAVES) + 1)
        shares = np.log(np.maximum(ranks * LEAF_SHARE, 1)) / np.log(FAR_LEAVES * LEAF_SHARE)
        self._quotas = np.diff((FAR_SHARE * size * shares).astype(np.intp))

    @classmethod
    def grown(
        cls, encoded: Callable[[Index], Array], rows: Index, units: Array, size: int, run: Run
    ) -> Self:
        """`encoded(rows)` gives some of these rows as the kernel takes them."""
        tree = Tree(np.median(encoded(sample_of(rows)), axis=0), units, np.zeros(0))
        points = _columns(tree, encoded, rows, run)
        order, planes = cut(points, leaf_count(len(rows), size), run)
        return cls(tree._replace(planes=planes), rows[order], points, size)

    @classmethod
    def restored(
        cls, tree: Tree, encoded: Callable[[Index], Array], rows: Index, size: int, run: Run
    ) -> Self:
        return cls(tree, rows, _columns(tree, encoded, rows, run), size)

    def renumbered(self, numbers: Index) -> Leaves:
        other = copy(self)
        other.rows = numbers[self.rows]
        return other

    def scouts(self, count: int, run: Run) -> Index:
        """All the training rows of this many leaves, drawn at random."""
        chosen = np.sort(run.rng().permutation(len(self.starts) - 1)[:count])
        return np.concatenate([self.rows[slice(*self.starts[i : i + 2])] for i in chosen])

    def around(self, leaves: Index, run: Run) -> Index:
        """(leaves, size) training rows. A leaf's own come last, where they are cheap to omit."""
        found = np.empty((len(leaves), self.size), np.intp)
        threads = min(run.threads(found.size * self.size), len(leaves))
        core.surround_leaves(
            self._points,
            self._centres,
            self._radii,
            leaves,
            self._quotas,
            NEAR_LEAVES,
            found,
            threads,
        )
        return self.rows[found]
