"""Which rows are held out: from the caller's `cv`, `groups` and `validation` to a plan."""

import heapq
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cykrr._data.problem import Problem
from cykrr._data.validation import as_columns, as_matrix, as_targets
from cykrr._types import Array, Index, Input, Rows
from cykrr.errors import ShapeMismatchError

FEW_FOLDS = 6  # up to here, a fit for each fold costs less than blocks of one fit's inverse
SMALL_FOLD = 32  # rows, that a fit to a leaf's neighbours can spare
ENOUGH_GROUPS = 30  # to show how groups differ


class Validation(NamedTuple):
    """Rows that are scored and never trained on, in the caller's units."""

    X: Rows
    y: Array  # (rows, targets)


@dataclass(frozen=True)
class Folds:
    """Fold i holds out rows[starts[i]:starts[i + 1]]. It trains on trains[i], or on the rest."""

    rows: Index
    starts: Index
    trains: list[Index] | None = None

    @classmethod
    def of(cls, tests: list[Index], trains: list[Index] | None = None) -> Folds:
        return cls(np.concatenate(tests), np.cumsum([0, *map(len, tests)]), trains)

    def __len__(self) -> int:
        return len(self.starts) - 1

    @cached_property
    def sizes(self) -> Index:
        return np.diff(self.starts)

    @property
    def numbers(self) -> Index:
        """The fold of each of `rows`."""
        return np.repeat(np.arange(len(self)), self.sizes)

    @cached_property
    def largest(self) -> int:
        return int(self.sizes.max(initial=0))

    def only(self, chosen: NDArray[np.bool_]) -> Folds:
        """The chosen ones, of folds that each train on the rest."""
        starts = np.append(0, self.sizes[chosen].cumsum())
        return Folds(self.rows[np.repeat(chosen, self.sizes)], starts)

    def span(self, fold: int) -> slice:
        return slice(self.starts[fold], self.starts[fold + 1])

    def training_weights(self, fold: int, weights: Array | None, n: int) -> Array:
        """The weights of all n rows in this fold's fit."""
        if self.trains is None:
            counts = np.ones(n)
            counts[self.rows[self.span(fold)]] = 0
        else:
            counts = np.bincount(self.trains[fold], minlength=n).astype(float)
        return counts if weights is None else counts * weights

    def among(self, weights: Array | None) -> Folds:
        """Without rows of weight 0, and without folds that then have nothing to test or train."""
        if weights is None or weights.all():
            return self
        kept = weights[self.rows] > 0
        sizes = np.add.reduceat(kept, self.starts[:-1], dtype=np.intp)
        if self.trains is None:
            useful, trains = (sizes > 0) & (sizes < np.count_nonzero(weights)), None
        else:
            useful = (sizes > 0) & np.array([weights[train].any() for train in self.trains])
            trains = [self.trains[fold] for fold in np.flatnonzero(useful)]
        kept &= np.repeat(useful, self.sizes)
        return Folds(self.rows[kept], np.append(0, sizes[useful].cumsum()), trains)

    def bundles(self, size: int) -> Index:
        """The bounds of runs of folds, each with about `size` rows or one large fold."""
        firsts = np.unique(self.starts[:-1] // size, return_index=True)[1]
        return np.append(firsts, len(self))

    def merged(self, size: int, rng: np.random.Generator) -> Folds:
        """One fold, made of random folds that have about `size` rows together.

        If those would be too few to speak for the rest, all are dealt into a few folds instead.
        """
        order = rng.permutation(len(self))
        order = order[self.sizes[order] <= size]
        chosen = order[self.sizes[order].cumsum() <= size]
        if len(chosen) >= min(ENOUGH_GROUPS, size):
            return Folds.of([self.only(np.isin(np.arange(len(self)), chosen)).rows])
        dealt = _group_k_fold(min(FEW_FOLDS, len(self)), self.numbers)
        return Folds(self.rows[dealt.rows], dealt.starts)


type Plan = Folds | Validation


def _read_validation(validation: Any, problem: Problem) -> Validation:
    if not isinstance(validation, tuple | list) or len(validation) != 2:
        raise TypeError("validation must be a pair, (X_val, y_val)")
    data = problem.data
    problem.layout.refuse_ambiguous(validation[0])
    table, _ = problem.layout.queries(validation[0])
    X = as_matrix(table, "X_val")
    y = as_columns(as_targets(problem.layout.ordered(validation[1]), X.shape[0], "y_val"))
    if y.shape[1] != data.y.shape[1]:
        raise ValueError(f"y_val has {y.shape[1]} targets, but y has {data.y.shape[1]}")
    return Validation(X, y)


def read_groups(groups: Input, n: int) -> Index:
    labels = np.asarray(groups)
    if labels.ndim != 1:
        raise ValueError(f"groups must have one label per row, not shape {labels.shape}")
    if len(labels) != n:
        raise ShapeMismatchError(n, len(labels), "groups")
    try:
        if len(missing := np.flatnonzero(labels != labels)):
            raise ValueError(f"groups has no label at row {missing[0]}. Give that row a group.")
        return np.unique(labels, return_inverse=True)[1]
    except TypeError:
        raise ValueError("groups must be all numbers or all text, with none missing") from None


def leave_one_out(n: int) -> Folds:
    return Folds(np.arange(n), np.arange(n + 1))


def _by_number(numbers: Index) -> Folds:
    return Folds(np.argsort(numbers, kind="stable"), np.append(0, np.bincount(numbers).cumsum()))


def check_count(k: int, most: int, units: str) -> None:
    if not 2 <= k <= most:
        raise ValueError(f"cv must be from 2 to the number of {units}, {most}, not {k}")


def _k_fold(k: int, copies: Index) -> Folds:
    """Runs of consecutive rows. A copy goes with the first row that it equals."""
    firsts = np.unique(copies, return_index=True)[1]
    check_count(k, len(firsts), "rows" if len(firsts) == len(copies) else "distinct rows")
    fold_of = np.empty(len(firsts), np.intp)
    for fold, run in enumerate(np.array_split(firsts.argsort(), k)):
        fold_of[run] = fold
    return _by_number(fold_of[copies])


def _group_k_fold(k: int, groups: Index) -> Folds:
    """Groups are dealt, largest first, to the fold with the fewest rows."""
    check_count(k, int(groups.max()) + 1, "groups")
    sizes, loads = np.bincount(groups), [(0, fold) for fold in range(k)]
    fold_of = np.empty(len(sizes), np.intp)
    for group in np.argsort(sizes, kind="stable")[::-1]:
        load, fold_of[group] = loads[0]
        heapq.heapreplace(loads, (load + int(sizes[group]), loads[0][1]))
    return _by_number(fold_of[groups])


def _from_pairs(pairs: Iterable[Any], n: int) -> Folds:
    every, tests = np.arange(n), []
    trains: list[Index | None] = []  # None for "all the rest", which takes no memory
    for number, pair in enumerate(pairs):
        try:
            train, test = (every[np.asarray(side)].ravel() for side in pair)
        except (IndexError, TypeError, ValueError) as error:
            raise ValueError(
                f"split {number} of cv must be a pair (train, test) of positions among {n} rows, "
                f"neither of them empty: {error}"
            ) from None
        if not (len(train) and len(test)):
            raise ValueError(f"split {number} of cv has no rows to train on, or none to test")
        uses = np.bincount(np.concatenate([train, test]), minlength=n)
        trains.append(None if (uses == 1).all() else train)
        tests.append(test)
    if not tests:
        raise ValueError("cv has no splits. A generator is empty after one fit: pass a list.")
    if all(train is None for train in trains):
        return Folds.of(tests)
    both = zip(trains, tests, strict=True)
    return Folds.of(tests, [np.delete(every, b) if a is None else a for a, b in both])


def _read_folds(cv: Any, groups: Input, copies: Index | None, problem: Problem) -> Folds:
    X, y, n = problem.data.X, problem.data.y, len(problem.data.y)
    numbers = copies if groups is None else read_groups(groups, n)
    numbers = np.arange(n) if numbers is None else numbers
    if cv is None:
        return _by_number(numbers)
    if isinstance(cv, Integral):
        return (_k_fold if groups is None else _group_k_fold)(int(cv), numbers)
    if isinstance(cv, str) or not (hasattr(cv, "split") or isinstance(cv, Iterable)):
        raise TypeError(
            f"cv must be None, a number of folds, a splitter or (train, test) pairs, not {cv!r}"
        )
    if hasattr(cv, "split"):
        return _from_pairs(cv.split(X, y[:, 0] if problem.layout.y_is_1d else y, groups), n)
    if groups is not None:
        raise ValueError("a list of splits would ignore groups. Leave out one or the other.")
    return _from_pairs(cv, n)


def read_plan(
    cv: Any, groups: Input, copies: Index | None, validation: Any, problem: Problem
) -> Plan:
    if validation is not None:
        if cv is not None or groups is not None:
            raise ValueError("validation takes the place of cv and groups. Leave those out.")
        return _read_validation(validation, problem)
    folds, data = _read_folds(cv, groups, copies, problem), problem.data
    if not len(folds.among(data.weights)):
        raise ValueError("no fold has rows of positive weight both to train on and to test")
    if folds.trains is None and folds.largest == len(data.y):
        units, one = ("rows", "sample") if groups is None else ("groups", "group")
        raise ValueError(f"cross-validation needs at least 2 {units}, but there is only one {one}")
    return folds
