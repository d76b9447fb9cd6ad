"""Which rows to measure next: greedily, each of the largest variance given those before it.

More rows never raise a variance, so an earlier one bounds it, and most rows need no fresh one. This
is the lazy greedy method of Minoux, "Accelerated greedy algorithms for maximizing submodular set
functions" (1978). The bounds outlive `partial_fit`, so each round of active learning costs little.
"""

from collections.abc import Callable
from numbers import Integral
from typing import NamedTuple

import numpy as np

from cykrr._data.copies import fingerprints
from cykrr._data.validation import as_rows
from cykrr._fitted.uncertainty import definite_posterior
from cykrr._methods.posterior import Posterior
from cykrr._methods.state import State
from cykrr._runtime.run import Run
from cykrr._types import Array, Index, Input, Rows

ROW_COPIES = 4  # selected, converted, scaled and packed
COLUMNS = 16  # of the covariance at a time: a solve for so few is bound by memory


class Bounds(NamedTuple):
    """Upper bounds on the variances of some rows, each known by its key."""

    keys: Array  # sorted
    values: Array

    def of(self, keys: Array) -> Array:
        at = np.minimum(self.keys.searchsorted(keys), len(self.keys) - 1)
        return np.where(self.keys[at] == keys, self.values[at], np.inf)


UNKNOWN = Bounds(np.zeros(1), np.full(1, np.inf))


class Candidates:
    """Rows, and a bound on the variance of each, which is exact once it is `fresh`."""

    def __init__(
        self,
        rows: Callable[[Index], Rows],
        bounds: Array,
        posterior: Posterior,
        row_bytes: float,
        run: Run,
    ) -> None:
        self.bounds = bounds
        self._encoded = rows
        self._fresh = np.zeros(len(bounds), bool)
        self._posterior = posterior
        self._row_bytes = row_bytes
        self._run = run

    def _batches(self, rows: Index) -> list[Index]:
        flops, size = self._posterior.row_cost()
        parts = self._run.batches(len(rows), flops, 3 * size + self._row_bytes, "variance")
        return [rows[part] for part in parts]

    def leaders(self, count: int) -> tuple[Index, float]:
        """The rows of largest variance, and a bound on that of all the others."""
        while True:
            order = np.argsort(-self.bounds, kind="stable")
            if self._fresh[order[:count]].all():
                return order[:count], self.bounds[order[count:]].max(initial=-np.inf)
            due = order[: max(2 * count, np.count_nonzero(np.isinf(self.bounds)))]
            for rows in self._batches(due[~self._fresh[due]]):
                self.bounds[rows] = self._posterior.variance(self._encoded(rows), self._run)
                self._fresh[rows] = True

    def pick(self, count: int, leaders: int) -> Index | None:
        """By pivoted Cholesky of the leaders' covariance. None if another row might have won."""
        rows, rival = self.leaders(leaders)
        self._run.require(
            8 * (count + COLUMNS) * len(rows), f"Choosing {count:,} rows", "choose fewer"
        )
        variance = self.bounds[rows]
        factor = np.empty((count, len(rows)))
        picked = np.empty(count, np.intp)
        columns: dict[int, Array] = {}
        for step in self._run.track(range(count), "choosing"):
            best = int(variance.argmax())
            if variance[best] < rival:
                return None
            picked[step] = rows[best]
            if step + 1 < count:
                if best not in columns:
                    likely = np.argsort(-variance, kind="stable")[:COLUMNS]
                    block = self._covariance(rows, rows[likely])
                    columns = dict(zip(likely.tolist(), block.T, strict=True))
                column = columns[best] - np.einsum("k,ki->i", factor[:step, best], factor[:step])
                pivot = variance[best] + self._posterior.noise
                factor[step] = column / np.sqrt(pivot) if pivot > 0 else 0
                variance -= factor[step] ** 2
                variance[best] = -np.inf
        return picked

    def _covariance(self, rows: Index, some: Index) -> Array:
        covariance = self._posterior.covariance_with(self._encoded(some), self._run)
        return np.concatenate([covariance(self._encoded(part)) for part in self._batches(rows)])


def most_uncertain(state: State, X: Input, count: int, run: Run) -> Index:
    state.space.kernel._require("most_uncertain")
    table, _ = state.layout.queries(X)
    if not (isinstance(count, Integral) and 0 <= count <= table.shape[0]):
        raise ValueError(f"count must be from 0 to the {table.shape[0]:,} rows of X, not {count!r}")
    if not count:
        return np.empty(0, np.intp)
    row_bytes = ROW_COPIES * 8 * table.shape[1]

    def encoded(rows: Index | slice) -> Rows:
        first_row = rows.start if isinstance(rows, slice) else 0
        return state.space.encode(as_rows(table[rows], "X", first_row=first_row))

    parts = run.batches(table.shape[0], 0, row_bytes, "checking")
    keys = np.concatenate([fingerprints(encoded(part)) for part in parts])
    posterior = definite_posterior(state, *next(state.groups()), run)
    candidates = Candidates(
        encoded, state.lasting.get("variances", UNKNOWN).of(keys), posterior, row_bytes, run
    )
    leaders = max(COLUMNS, 3 * count)
    while (picked := candidates.pick(count, leaders)) is None:
        leaders *= 3
    order = keys.argsort()
    state.lasting["variances"] = Bounds(keys[order], candidates.bounds[order])
    return picked
