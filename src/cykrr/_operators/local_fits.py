"""Exact fits to many neighbourhoods of one size. Each factor or set of queries is one task."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from cykrr._operators.basis import Basis, row_bytes
from cykrr._operators.neighbourhoods import RowSets, end_to_end
from cykrr._runtime.run import Run
from cykrr._runtime.simd import core
from cykrr._types import Array, Index, Reals, Rows

TASK_QUERIES = 128  # their kernel values stay in L2 through the solve


class Queries(NamedTuple):
    X: Rows
    homes: Index  # the neighbourhood of each row
    folds: Index  # its set in `absent`
    absent: RowSets  # rows of the basis that a fold must not use


class LocalFits:
    """Fits of the `targets`, which may have no columns, to `size` rows of the basis at a time.

    `find(homes, run)` gives the rows of some neighbourhoods. Their factors are made when they are
    first needed, and kept while memory allows.
    """

    def __init__(
        self,
        basis: Basis,
        diagonal: Array,
        targets: Array,
        fit_intercept: bool,
        size: int,
        find: Callable[[Index, Run], Index],
    ) -> None:
        self._basis = basis
        self._diagonal = diagonal  # of K + diag(ridge)
        self._targets = targets
        self._fit_intercept = fit_intercept
        self._size = size
        self._find = find
        self._kept: dict[int, tuple[Index, Array]] = {}

    def _end_to_end(self, rows: Index) -> Basis:
        is_whole = self._size == self._basis.size and len(rows) == 1
        return self._basis if is_whole else self._basis.restricted(end_to_end(rows))

    def _factored(self, homes: list[int], run: Run) -> list[tuple[Index, Array]]:
        """The rows of each neighbourhood, and its Cholesky factor."""
        made: dict[int, tuple[Index, Array]] = {}
        if new := [home for home in homes if home not in self._kept]:
            rows = np.sort(self._find(np.array(new), run))
            factors: list[Reals] = list(np.empty((len(new), self._size, self._size)).mT)
            basis, diagonal = self._end_to_end(rows), self._diagonal[end_to_end(rows)]
            tiles, threads = basis.panel(slice(0, basis.size)), min(run.threads(), len(new))
            if not core.factor_neighbourhoods(tiles, diagonal, core.Panels(factors), threads):
                raise ValueError(
                    "an interval needs a positive definite kernel, and this one's matrix is not. "
                    "Use another kernel, or raise alpha if it is nearly 0."
                )
            made = dict(zip(new, zip(rows, factors, strict=True), strict=True))
            if run.fits(32 * self._size**2 * (len(self._kept) + len(new))):  # a quarter of it
                self._kept.update(made)
        return [made.get(home) or self._kept[home] for home in homes]

    def _batches(self, queries: Queries, run: Run) -> Iterator[tuple[Index, Index]]:
        """Some queries, sorted by home and fold; and where each of their tasks starts and ends."""
        basis, size = self._basis, self._size
        order = np.lexsort((queries.folds, queries.homes))
        homes = queries.homes[order]
        ranks = np.arange(len(order)) - homes.searchsorted(homes)
        starts = np.append(np.flatnonzero(ranks % TASK_QUERIES == 0), len(order))
        flops = size * (size + TASK_QUERIES) * (size + basis.flops)
        copies = 3 * (size + TASK_QUERIES) * row_bytes(basis.rows)
        step = run.batch_size(flops, 8 * size**2 + copies, shared=True) if basis.is_lazy else 1
        for first in run.track(range(0, len(starts) - 1, step), "neighbourhoods"):
            some = starts[first : first + step + 1]
            yield order[some[0] : some[-1]], some - some[0]

    def predict(self, queries: Queries, most_absent: int, run: Run) -> tuple[Array, Array]:
        """Each query's means, and its variance. NaN if over `most_absent` neighbours are absent."""
        X, homes, folds, absent = queries
        out = np.empty((len(homes), 1 + self._targets.shape[1]))
        for some, starts in self._batches(queries, run):
            distinct, places = np.unique(homes[some], return_inverse=True)
            members, factors = zip(*self._factored(distinct.tolist(), run), strict=True)
            rows, found = np.array(members), np.full((len(some), out.shape[1]), np.nan)
            core.predict_neighbourhoods(
                self._end_to_end(rows).tiles(X[some]),
                core.Panels(list(factors)),
                rows,
                places,
                starts,
                self._targets,
                self._fit_intercept,
                absent.compressed,
                folds[some],
                min(most_absent, absent.longest),
                found,
                min(run.threads(len(some) * self._size**2), len(starts) - 1),
            )
            out[some] = found
        return out[:, 1:], np.maximum(self._basis.diagonal(X) - out[:, 0], 0)
