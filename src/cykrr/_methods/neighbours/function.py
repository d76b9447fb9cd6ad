"""The fitted function: the leaves' fits, made on demand and kept."""

from collections.abc import Iterator

import numpy as np

from cykrr._data.scaling import binary_units
from cykrr._data.validation import dense
from cykrr._methods.functions import KernelSum
from cykrr._methods.state import FeatureSpace, Local, State
from cykrr._operators.basis import row_bytes
from cykrr._operators.embedding import LARGEST
from cykrr._operators.local_fits import (
    KEPT_BYTES,
    Systems,
    indefinite,
)
from cykrr._operators.neighbourhoods import end_to_end
from cykrr._runtime.run import Run
from cykrr._runtime.simd import core
from cykrr._solvers.acceptance import EPS
from cykrr._types import Array, Index, Precision, Reals, Rows

SINGLE_RIDGE = 1e-3  # of the diagonal: from here, float32 moves a fit by under 1% of the noise


def encoded_rows(space: FeatureSpace, X: Rows, rows: Index) -> Array:
    return dense(space.encode(X[rows]))


def by_home(homes: Index) -> dict[int, Index]:
    """The positions that have each value."""
    if len(homes) == 1:
        return {homes.item(): np.zeros(1, np.intp)}
    order = np.argsort(homes, kind="stable")
    distinct, firsts = np.unique(homes[order], return_index=True)
    return dict(zip(distinct.tolist(), np.split(order, firsts[1:]), strict=False))


class LocalSum:
    """The function of a model with neighbours."""

    def __init__(self, state: State) -> None:
        terms = state.terms
        assert isinstance(terms, Local)
        self.leaves, self.data, self.space = terms.leaves, state.require_training(), state.space
        self._groups, self.intercept = list(state.groups()), state.intercept
        self.fit_intercept = state.fit_intercept
        self.like = self.space.basis(self.data.X[self.leaves.rows[: self.leaves.size]])
        self.least_ridge = 16 * EPS * self.leaves.size  # of k(x, x), which rounding cannot spoil
        self._far = None
        if terms.centres:
            rows, dual, used = terms.centres
            self._far = KernelSum(self.space.basis(rows, used), dual[used].copy("F"))
        self._solved: dict[int, tuple[Index, Array, Array]] = {}  # rows, coefficients, intercepts
        self._ready: dict[int, tuple[KernelSum, Array]] = {}

    def far(self, X: Rows, run: Run) -> Array:
        """What the centres predict, which the neighbours correct."""
        return self._far(X, run) if self._far else np.zeros((X.shape[0], len(self.intercept)))

    def systems(self, alpha: float, targets: Index | slice, rows: Index, run: Run) -> Systems:
        data = self.data[end_to_end(rows)]
        basis = self.space.basis(data.X)
        prior = basis.diagonal(basis.rows)
        ridge = np.maximum(data.ridge(alpha), self.least_ridge * prior)
        diagonal, left = prior + ridge, data.y - self.intercept - self.far(basis.rows, run)
        suits = (ridge >= SINGLE_RIDGE * prior) & (np.abs(np.log(diagonal)) < np.log(LARGEST))
        precisions: list[Precision] = [
            np.float32 if all_do else np.float64
            for all_do in suits.reshape(len(rows), -1).all(axis=1)
        ]
        return Systems(basis, diagonal, np.ascontiguousarray(left[:, targets]), precisions)

    def _coefficients(self, systems: Systems, run: Run) -> tuple[Array, Array]:
        """(leaves, targets, size) coefficients, and their intercepts."""
        basis, diagonal, targets, precisions = systems
        right = np.c_[targets, np.ones(len(targets))].reshape(
            len(precisions), -1, targets.shape[1] + 1
        )
        right = right[:, : self.leaves.size].mT
        units = binary_units(right.T).T[..., None]
        tiles, solved = basis.panel(slice(0, basis.size)), np.ascontiguousarray(right / units)
        for dtype in set(precisions):
            places = np.flatnonzero([each is dtype for each in precisions])
            some: Reals = np.asarray(solved[places], dtype)
            threads = min(run.threads(), len(places))
            if not core.solve_neighbourhoods(tiles, diagonal, places, some, threads):
                raise indefinite()
            solved[places] = some
        solved *= units
        sums = solved.sum(axis=2)
        levels = sums[:, :-1] / sums[:, -1:] * self.fit_intercept
        return solved[:, :-1] - levels[..., None] * solved[:, -1:], levels

    def _solve(self, leaves: list[int], run: Run) -> None:
        rows = self.leaves.around(np.array(leaves), run)
        dual = np.empty((len(rows), len(self.intercept), self.leaves.size))
        levels = np.empty(dual.shape[:2])
        for alpha, targets in self._groups:
            systems = self.systems(alpha, targets, rows, run)
            dual[:, targets], levels[:, targets] = self._coefficients(systems, run)
        rows = rows.astype(np.min_scalar_type(len(self.data.y)))
        self._solved.update(zip(leaves, zip(rows, dual, levels, strict=True), strict=True))

    def _term(self, leaf: int) -> tuple[KernelSum, Array]:
        """The latest few are kept with their rows packed."""
        if (found := self._ready.get(leaf)) is None:
            rows, dual, level = self._solved[leaf]
            basis = self.space.basis(self.data.X[rows])
            if len(self._ready) * 16 * basis.size * row_bytes(basis.rows) > KEPT_BYTES:
                self._ready.clear()
            found = self._ready[leaf] = KernelSum(basis, dual.T), level
        return found

    def _terms(self, X: Rows, run: Run) -> Iterator[tuple[Index, KernelSum, Array]]:
        """The positions of the rows in each leaf, and its fit."""
        places, size = by_home(self.leaves.tree.homes(dense(X))), self.leaves.size
        if new := [leaf for leaf in places if leaf not in self._solved]:
            each = 8 * size * (row_bytes(self.like.rows) + 8 * len(self.intercept))
            step = run.batch_size(size**3 / 3 * len(self._groups), each, shared=True)
            for first in run.track(range(0, len(new), step), "neighbours"):
                self._solve(new[first : first + step], run)
        for leaf, some in places.items():
            yield some, *self._term(leaf)

    def __call__(self, X: Rows, run: Run, anchors: Rows | None = None) -> Array:
        """Each row may take the leaf of an anchor in place of its own."""
        out = self.far(X, run)
        for some, term, level in self._terms(X if anchors is None else anchors, run):
            out[some] += term(X[some], run) + level
        return out

    def gradient(self, X: Rows, run: Run) -> Array:
        shape = (*X.shape, len(self.intercept))
        out = self._far.gradient(X, run) if self._far else np.zeros(shape)
        for some, term, _ in self._terms(X, run):
            out[some] += term.gradient(X[some], run)
        return out

    def row_cost(self) -> tuple[float, float]:
        """Without the leaves' fits, which many rows share."""
        flops, size = self._far.row_cost() if self._far else (0, 0)
        return flops + self.leaves.size * self.like.flops, size + 2 * row_bytes(self.like.rows)


def local_sum(state: State) -> LocalSum:
    assert isinstance(state.function, LocalSum)
    return state.function
