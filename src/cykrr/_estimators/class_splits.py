"""A classifier's `cv`, for the regression that it fits: splits see the classes, not their ±1."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from cykrr._data.copies import copy_numbers
from cykrr._data.validation import Data, as_columns
from cykrr._tuning.folds import check_count
from cykrr._types import Array, Index, Input, Rows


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
    if isinstance(cv, int | np.integer) and groups is None:
        return _Stratified(int(cv), codes, weights)
    return _ByClass(cv, codes) if hasattr(cv, "split") and not isinstance(cv, str) else cv
