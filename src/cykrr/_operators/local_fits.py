"""Exact fits to many neighbourhoods of one size. Each factor or set of queries is one task."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from cykrr._data.scaling import binary_units
from cykrr._operators.basis import Basis, row_bytes
from cykrr._operators.neighbourhoods import RowSets
from cykrr._runtime.run import Run
from cykrr._runtime.simd import core
from cykrr._types import Array, Index, Precision, Reals, Rows

TASK_QUERIES = 128  # their kernel values stay in L2 through the solve
KEPT_BYTES = 2.5e8  # of what a model has made for its neighbourhoods, and could make again
NONE_ABSENT = RowSets([np.empty(0, np.intp)], -1)


class Queries(NamedTuple):
    X: Rows
    homes: Index  # the neighbourhood of each row
    folds: Index  # its set in `absent`
    absent: RowSets  # rows that a fold must not use


class Systems(NamedTuple):
    """Some neighbourhoods, `end_to_end`."""

    basis: Basis
    diagonal: Array  # of K + diag(ridge)
    targets: Array  # which may have no columns
    precisions: list[Precision]  # that each one's factor needs


def indefinite() -> ValueError:
    return ValueError(
        "a fit to nearby rows needs a positive definite kernel, and this one's matrix is not. "
        "Use another kernel, or raise alpha if it is nearly 0."
    )


class LocalFits:
    """Fits to `size` rows at a time, of the kernel and the kind of rows that `like` has.

    `find(homes, run)` gives the rows of some neighbourhoods, and `gather(rows, run)` their systems.
    Their factors are made when they are first needed, and the first few are kept.
    """

    def __init__(
        self,
        like: Basis,
        gather: Callable[[Index, Run], Systems],
        fit_intercept: bool,
        size: int,
        find: Callable[[Index, Run], Index],
    ) -> None:
        self._like = like
        self._gather = gather
        self._fit_intercept = fit_intercept
        self._size = size
        self._find = find
        self._kept: dict[int, tuple[Index, Reals]] = {}

    def _factored(self, homes: Index, run: Run) -> tuple[Index, Systems, list[Reals]]:
        """The rows of each neighbourhood, their systems, and each one's Cholesky factor."""
        known, size = [self._kept.get(home) for home in homes.tolist()], self._size
        new = np.flatnonzero([each is None for each in known])
        found = iter(self._find(homes[new], run) if len(new) else ())
        rows = np.array([each[0] if each else next(found) for each in known])
        basis, diagonal, _, precisions = systems = self._gather(rows, run)
        factors = [  # a column that is a power of two long would crowd a few of the cache's sets
            each[1] if each else np.empty((size, size + core.STRIP_WIDTH // 2), dtype)[:, :size].T
            for each, dtype in zip(known, precisions, strict=True)
        ]
        if made := [factors[i] for i in new]:
            tiles, threads = basis.panel(slice(0, basis.size)), min(run.threads(), len(new))
            if not core.factor_neighbourhoods(tiles, diagonal, new, core.Panels(made), threads):
                raise indefinite()
            needed = 8 * size**2 * (len(self._kept) + len(new))
            if needed <= KEPT_BYTES and run.fits(4 * needed):
                self._kept.update({int(homes[i]): (rows[i], factors[i]) for i in new})
        return rows, systems, factors

    def _batches(self, queries: Queries, run: Run) -> Iterator[tuple[Index, Index]]:
        """Some queries, sorted by home and fold; and where each of their tasks starts and ends."""
        basis, size = self._like, self._size
        order = np.lexsort((queries.folds, queries.homes))
        homes = queries.homes[order]
        ranks = np.arange(len(order)) - homes.searchsorted(homes)
        starts = np.append(np.flatnonzero(ranks % TASK_QUERIES == 0), len(order))
        firsts = np.flatnonzero(np.append(ranks, 0)[starts] == 0)  # a batch has whole homes
        flops = size * (size + TASK_QUERIES) * (size + basis.flops)
        copies = 3 * (size + TASK_QUERIES) * row_bytes(basis.rows)
        step = run.batch_size(flops, 8 * size**2 + copies, shared=True)
        if not basis.is_lazy:
            firsts, step = np.arange(len(starts)), 1
        for first in run.track(range(0, len(firsts) - 1, step), "neighbourhoods"):
            some = starts[firsts[first] : firsts[min(first + step, len(firsts) - 1)] + 1]
            yield order[some[0] : some[-1]], some - some[0]

    def predict(self, queries: Queries, most_absent: int, run: Run) -> tuple[Array, Array]:
        """Each query's means, and its variance. NaN if over `most_absent` neighbours are absent."""
        X, homes, folds, absent = queries
        out = np.empty((0, 1))
        for some, starts in self._batches(queries, run):
            distinct, places = np.unique(homes[some], return_inverse=True)
            rows, (basis, _, targets, _), factors = self._factored(distinct, run)
            units = binary_units(targets)  # which keep them within float32's range
            found = np.full((len(some), 1 + targets.shape[1]), np.nan)
            core.predict_neighbourhoods(
                basis.tiles(X[some]),
                core.Panels(factors),
                rows,
                places,
                starts,
                targets / units,
                self._fit_intercept,
                absent.compressed,
                folds[some],
                min(most_absent, absent.longest),
                found,
                min(run.threads(len(some) * self._size**2), len(starts) - 1),
            )
            out = out if len(out) else np.empty((len(homes), found.shape[1]))
            out[some] = found * np.append(1, units)
        return out[:, 1:], np.maximum(self._like.diagonal(X) - out[:, 0], 0)
