"""The Gaussian-process variance of a row, given only the training rows around it.

The training rows are split into compact blocks, each with a factor of its neighbourhood. A new row
uses the block of its nearest training row, so its variance does not depend on the other new rows.
This is block Vecchia prediction (Katzfuss and others, 2020). Few rows are one block, and exact.
"""

from functools import partial

import numpy as np

from cykrr._operators.basis import Basis, row_bytes
from cykrr._operators.local_fits import NONE_ABSENT, LocalFits, Queries, Systems
from cykrr._operators.neighbourhoods import Neighbourhoods, RowSets, end_to_end
from cykrr._runtime.run import Run
from cykrr._types import Array, Index, Rows

EXACT_ROWS = 512  # up to here, the exact variance costs under ten predictions
BLOCK_ROWS = 96
NEIGHBOURS = 256
SCOUTS = 24  # rows of a block, from which its neighbours are sought
LEAST_RIDGE = 3e-12  # times k(x, x): 16 n eps for the largest factor, so rounding cannot spoil it


def _systems(basis: Basis, diagonal: Array, rows: Index, run: Run) -> Systems:
    index = end_to_end(rows)
    is_whole = rows.shape == (1, basis.size)  # and in order
    own = basis if is_whole else basis.restricted(index)
    return Systems(own, diagonal[index], np.empty((len(index), 0)), [np.float64] * len(rows))


def _neighbours(
    basis: Basis,
    size: int,
    X: Rows,
    groups: RowSets,
    marked: RowSets,
    sets: Index,
    some: Index,
    run: Run,
) -> Index:
    """The rows of the basis around `some` groups of rows of X, each with its set of `marked`."""
    if size == basis.size:
        return np.tile(np.arange(size), (len(some), 1))
    scouts = groups.spread(some, SCOUTS)
    return np.sort(Neighbourhoods(basis, run).nearest(X, scouts, size, marked, sets[some]))


class LocalVariance:
    """Relative variances of the function, at encoded rows."""

    def __init__(self, basis: Basis, ridge: Array, fit_intercept: bool, run: Run) -> None:
        diagonal = basis.diagonal(basis.rows)
        self.least_noise = LEAST_RIDGE * (float(np.median(diagonal)) or 1)
        diagonal = diagonal + np.maximum(
            ridge, np.maximum(LEAST_RIDGE * diagonal, self.least_noise)
        )
        self._basis = basis
        self._is_exact = basis.size <= EXACT_ROWS
        self._size = size = min(basis.size, EXACT_ROWS if self._is_exact else NEIGHBOURS)
        if not self._is_exact:
            copies = 2 * size * row_bytes(basis.rows)
            run.require(copies, "An interval's neighbourhood", "use fewer features")

        every = np.arange(basis.size)
        compact = Neighbourhoods(basis, run).blocks(every, size if self._is_exact else BLOCK_ROWS)
        blocks = RowSets(list(compact), np.inf)
        self._block_of = np.empty_like(every)
        self._block_of[blocks.rows] = blocks.owners
        self._fits_to = partial(
            LocalFits, basis, partial(_systems, basis, diagonal), fit_intercept, size
        )
        self._fits = self._fits_to(
            partial(_neighbours, basis, size, basis.rows, blocks, blocks, every)
        )

    def __call__(self, X: Rows, run: Run) -> Array:
        return self._without(X, np.zeros(X.shape[0], np.intp), NONE_ABSENT, run)

    def held_out(self, X: Rows, folds: Index, absent: dict[int, Index], run: Run) -> Array:
        """The variance of row i, without the training rows `absent[folds[i]]`."""
        names, folds = np.unique(folds, return_inverse=True)
        return self._without(X, folds, RowSets([absent[name] for name in names.tolist()], -1), run)

    def _without(self, X: Rows, folds: Index, absent: RowSets, run: Run) -> Array:
        if self._is_exact:
            queries = Queries(X, np.zeros_like(folds), folds, absent)
            return self._fits.predict(queries, self._size, run)[1]
        alone = np.arange(len(folds))[:, None]
        nearest = Neighbourhoods(self._basis, run).nearest(X, alone, 1, absent, folds)
        queries = Queries(X, self._block_of[nearest[:, 0]], folds, absent)
        variance = self._fits.predict(queries, self._size // 2, run)[1]
        if len(left := np.flatnonzero(np.isnan(variance))):
            variance[left] = self._afresh(
                Queries(X[left], queries.homes[left], folds[left], absent), run
            )
        return variance

    def _afresh(self, queries: Queries, run: Run) -> Array:
        """From a new neighbourhood for each block and fold, where most of the block's is absent."""
        X, homes, folds, absent = queries
        pairs, homes = np.unique(np.c_[homes, folds], axis=0, return_inverse=True)
        groups = RowSets([np.flatnonzero(homes == home) for home in range(len(pairs))], 0)
        find = partial(_neighbours, self._basis, self._size, X, groups, absent, pairs[:, 1])
        return self._fits_to(find).predict(queries._replace(homes=homes), self._size, run)[1]
