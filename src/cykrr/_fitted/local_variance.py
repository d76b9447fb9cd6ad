"""The Gaussian-process variance of a row, given only the training rows around it.

The training rows are split into compact blocks, each with a factor of its neighbourhood. A new row
uses the block of its nearest training row, so its variance does not depend on the other new rows.
This is block Vecchia prediction (Katzfuss and others, 2020). Few rows are one block, and exact.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from cykrr._operators.basis import Basis, PrecomputedBasis, row_bytes
from cykrr._operators.gram import Gram, System
from cykrr._operators.matmul import matmul
from cykrr._operators.neighbourhoods import Neighbourhoods
from cykrr._runtime.run import Run
from cykrr._solvers.base import Unsolved
from cykrr._solvers.cholesky import Cholesky
from cykrr._types import Array, Index, Rows

EXACT_ROWS = 512  # up to here, the exact variance costs under ten predictions
BLOCK_ROWS = 96
NEIGHBOURS = 256
SCOUTS = 24  # rows of a block, from which its neighbours are sought
LEAST_RIDGE = 3e-12  # times k(x, x): 16 n eps for the largest factor, so rounding cannot spoil it
CACHED_BYTES = 2e6  # of kernel values, which are read again at once


def _positions_by_value(values: Index) -> Iterator[tuple[int, Index]]:
    """Each distinct value, and where it occurs."""
    order = np.argsort(values, kind="stable")
    distinct, firsts = np.unique(values[order], return_index=True)
    spans = pairwise([*firsts.tolist(), len(order)])
    return zip(distinct.tolist(), (order[start:stop] for start, stop in spans), strict=True)


class _Factor:
    """A = K + diag(ridge), on some rows. With an intercept, u = A⁻¹ 1 adds its uncertainty."""

    def __init__(self, K: Array, ridge: Array, fit_intercept: bool, run: Run) -> None:
        try:
            self._cholesky = Cholesky.of(System(Gram(PrecomputedBasis(K)), ridge), run)
        except Unsolved:
            raise ValueError(
                "an interval needs a positive definite kernel, and this one's matrix is not. "
                "Use another kernel, or raise alpha if it is nearly 0."
            ) from None
        self._u = self._cholesky.solve(np.ones((len(K), 1)), run) if fit_intercept else None

    def explained(self, K: Array, run: Run) -> Array:
        """kᵀ A⁻¹ k - (1 - uᵀk)² / Σu, for each row k of K, which is overwritten."""
        unsure = np.zeros(len(K))
        if self._u is not None:
            unsure = (1 - np.einsum("ij,j->i", K, self._u[:, 0])) ** 2 / self._u.sum()
        return self._cholesky.quadratic(K.T, run) - unsure

    def lost(self, K: Array, absences: list[tuple[Index, Index]], run: Run) -> Array:
        """How much less is explained, for pairs of (rows of K, our rows g that they must not use).

        With the weights b of a prediction, and P = A⁻¹ - u uᵀ / Σu, that is b_gᵀ P_gg⁻¹ b_g.
        """
        union = np.unique(np.concatenate([rows for _, rows in absences]))
        P = np.zeros((K.shape[1], len(union)), order="F")
        P[union, np.arange(len(union))] = 1
        self._cholesky.solve_in_place(P, run)
        shares = np.zeros(len(union))
        if self._u is not None:
            shares = self._u[union, 0] / self._u.sum()
            P -= self._u * shares
        weights = matmul(K, P, run) + shares
        lost = np.zeros(len(K))
        for queries, rows in absences:
            own = union.searchsorted(rows)
            b = weights[queries, own[:, None]]
            block = P[rows[:, None], own]
            solved = b / block if len(rows) == 1 else np.linalg.solve(block, b)
            lost[queries] = (b * solved).sum(axis=0)
        return lost


class LocalVariance:
    """Relative variances of the function, at encoded rows."""

    def __init__(self, basis: Basis, ridge: Array, fit_intercept: bool, run: Run) -> None:
        diagonal = basis.diagonal(basis.rows)
        self.least_noise = LEAST_RIDGE * (float(np.median(diagonal)) or 1)
        self._basis = basis
        self._ridge = np.maximum(ridge, np.maximum(LEAST_RIDGE * diagonal, self.least_noise))
        self._fit_intercept = fit_intercept
        every = np.arange(basis.size)
        size = basis.size if basis.size <= EXACT_ROWS else BLOCK_ROWS
        self._blocks = list(Neighbourhoods(basis, run).blocks(every, size))
        self._block_of = np.empty_like(every)
        for block, rows in enumerate(self._blocks):
            self._block_of[rows] = block
        self._count = max(size, NEIGHBOURS)
        if len(self._blocks) > 1:
            copies = 2 * NEIGHBOURS * row_bytes(basis.rows)
            run.require(copies, "An interval's neighbourhood", "use fewer features")
        self._kept: dict[int, tuple[Index, _Factor]] = {}

    def _restricted(self, rows: Index) -> Basis:
        """The basis of these sorted rows."""
        return self._basis if len(rows) == self._basis.size else self._basis.restricted(rows)

    def _factor(self, rows: Index, run: Run) -> _Factor:
        K = self._restricted(rows).square(run)
        return _Factor(K, self._ridge[rows], self._fit_intercept, run)

    def _neighbourhood(self, block: int, run: Run) -> tuple[Index, _Factor]:
        """A block's rows and their neighbours, with a factor that is kept while memory allows."""
        if block in self._kept:
            return self._kept[block]
        rows = self._blocks[block]
        if len(self._blocks) > 1:
            scouts = self._basis.rows[rows[:: BLOCK_ROWS // SCOUTS]]
            nearest = Neighbourhoods(self._basis, run).nearest(scouts, self._count)
            rows = np.append(rows, nearest[~np.isin(nearest, rows)])[: self._count]
        rows = np.sort(rows)
        found = rows, self._factor(rows, run)
        if run.fits(32 * self._count**2 * (len(self._kept) + 1)):  # a quarter of the budget
            self._kept[block] = found
        return found

    def _locate(self, X: Rows, run: Run, absent: Sequence[Index] | None = None) -> Index:
        """The block of each row's nearest training row, other than those `absent` for it."""
        blocks = np.zeros(X.shape[0], np.intp)
        if len(self._blocks) > 1:
            search = Neighbourhoods(self._basis, run)
            size = self._basis.size * (8 + self._basis.temporary_bytes)
            step = min(run.batch_size(0, size), int(CACHED_BYTES / size) + 16)
            for start in range(0, X.shape[0], step):
                part = slice(start, start + step)
                nearness = search.nearness(X[part])
                if absent is not None:
                    for row, values in enumerate(nearness, part.start):
                        values[absent[row]] = -1
                blocks[part] = self._block_of[nearness.argmax(axis=1)]
        return blocks

    def _shares(self, blocks: Index, run: Run) -> Iterator[tuple[Index, Index, _Factor]]:
        """Queries that share a block, with its neighbourhood, in batches that memory holds."""
        step = run.batch_size(4 * self._count**2, 32 * self._count)
        for block, queries in run.track(list(_positions_by_value(blocks)), "neighbourhoods"):
            rows, factor = self._neighbourhood(block, run)
            for start in range(0, len(queries), step):
                yield queries[start : start + step], rows, factor

    def __call__(self, X: Rows, run: Run) -> Array:
        variance = self._basis.diagonal(X)
        for queries, rows, factor in self._shares(self._locate(X, run), run):
            variance[queries] -= factor.explained(
                self._restricted(rows).block(X[queries], run), run
            )
        return np.maximum(variance, 0)

    def held_out(self, X: Rows, folds: Index, absent: dict[int, Index], run: Run) -> Array:
        """The variance of row i, without the training rows `absent[folds[i]]`."""
        variance = self._basis.diagonal(X)
        blocks = self._locate(X, run, [absent[fold] for fold in folds])
        for queries, rows, factor in self._shares(blocks, run):
            K = self._restricted(rows).block(X[queries], run)
            explained = factor.explained(K.copy(), run)
            place = np.full(self._basis.size, -1)
            place[rows] = np.arange(len(rows))
            absences = []
            for fold, members in _positions_by_value(folds[queries]):
                places = place[absent[fold]]
                places = places[places >= 0]
                if 2 * len(places) > len(rows):
                    explained[members] = self._afresh(X[queries[members]], absent[fold], run)
                elif len(places):
                    absences.append((members, places))
            variance[queries] -= explained - (factor.lost(K, absences, run) if absences else 0)
        return np.maximum(variance, 0)

    def _afresh(self, X: Rows, absent: Index, run: Run) -> Array:
        """What is explained by a new neighbourhood, where most of a block's own is absent."""
        nearest = Neighbourhoods(self._basis, run).nearest(X, self._count + len(absent))
        rows = np.sort(nearest[~np.isin(nearest, absent)][: self._count])
        if not len(rows):
            return np.zeros(X.shape[0])
        return self._factor(rows, run).explained(self._restricted(rows).block(X, run), run)
