"""A classifier's `cv`, for the regression that it fits: splits see the classes, not their ±1."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from cykrr._data.classes import Classes
from cykrr._data.copies import copy_numbers
from cykrr._data.validation import Data, as_columns
from cykrr._tuning.crossval import EXACT_ROWS, HELD_SHARE
from cykrr._tuning.folds import FEW_FOLDS, Folds, check_count
from cykrr._types import Array, Index, Input, Rows

LEAST_HELD = 30  # rows of a class set its probability within a fifth
MOST_HIDDEN = 0.25  # of the held-out rows may be of a class that their split does not train on


@dataclass(frozen=True)
class _ByClass:
    splitter: Any
    codes: Index

    def split(self, X: Input, y: Input, groups: Input) -> Any:
        return self.splitter.split(X, self.codes, groups)


@dataclass(frozen=True)
class _Stratified:
    """Splits each class into runs, or rows sorted by class would lose one. Copies stay together."""

    count: int
    codes: Index
    weights: Array | None

    def split(self, X: Rows, y: Array, groups: None) -> list[tuple[Index, Index]]:
        copies = copy_numbers(Data(X, as_columns(y), self.weights))
        numbers = np.arange(len(y)) if copies is None else copies
        firsts = np.unique(numbers, return_index=True)[1]
        check_count(self.count, len(firsts), "distinct rows")
        order = np.lexsort((firsts, self.codes[firsts]))
        dealt = np.arange(len(firsts)) % self.count
        fold_of = np.empty_like(firsts)
        fold_of[order] = dealt[np.lexsort((dealt, self.codes[firsts[order]]))]
        tests = (fold_of[numbers] == fold for fold in range(self.count))
        return [(np.flatnonzero(~test), np.flatnonzero(test)) for test in tests]


def class_splits(cv: Any, codes: Index, weights: Array | None, groups: Input) -> Any:
    is_sampled = cv is None and groups is None and len(codes) > EXACT_ROWS
    if is_sampled and HELD_SHARE * np.bincount(codes[codes >= 0]).min() < LEAST_HELD:
        cv = FEW_FOLDS  # so that every row of a rare class is held out
    if isinstance(cv, int | np.integer) and groups is None:
        return _Stratified(int(cv), codes, weights)
    if isinstance(cv, Iterator):  # which a second search would find empty
        return list(cv)
    return _ByClass(cv, codes) if hasattr(cv, "split") and not isinstance(cv, str) else cv


def check_hidden(folds: Folds, classes: Classes, codes: Index) -> None:
    """Held-out rows of a class that was not trained on would teach that no value means anything."""
    hidden, totals = np.zeros(len(classes) + 1, np.intp), np.bincount(codes + 1)
    for fold in np.flatnonzero(folds.sizes > 1):
        held = np.bincount(codes[folds.rows[folds.span(int(fold))]] + 1, minlength=len(totals))
        trained = np.unique(codes[folds.trains[fold]]) + 1 if folds.trains else totals > held
        held[trained] = 0
        hidden += held
    if hidden[1:].sum() > MOST_HIDDEN * len(folds.rows):
        raise ValueError(
            f"a split hides the class {classes.labels.item(hidden[1:].argmax())!r}: it holds out "
            "rows of it, and trains on none. Pass cv=5 or a stratified splitter, and groups that "
            "each class has several of."
        )
