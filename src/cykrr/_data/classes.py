"""Class labels of any type, and the weight of each class."""

import reprlib
import sys
import warnings
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from cykrr._data.frames import as_frame, series_as_frame
from cykrr._data.validation import as_setting
from cykrr._types import Array, Index, Input

MAX_CLASSES = 1000  # each is a target of the regression


def _is_blank(label: object) -> bool:
    same = label == label  # which NaN is not, and pandas's NA will not say
    return label is None or not (isinstance(same, bool | np.bool_) and same)


def _column(frame: Any) -> NDArray[Any]:
    cells = frame.cells(0)
    if cells.kind in ("number", "boolean", "duration", "time"):
        return np.asarray(cells.series.to_numpy())
    values, codes = cells.distinct
    labels = np.fromiter(values, object, len(values))[codes]
    is_numbers = all(isinstance(value, int | float) for value in values)  # in a categorical
    return np.array(labels.tolist()) if is_numbers else labels


def as_class_labels(y: Input, name: str = "y") -> NDArray[Any]:
    """One label for each row. Some messages hold a phrase that scikit-learn's checks look for."""
    if y is None:
        raise ValueError("a classifier requires y to be passed, but the target y is None")
    if (frame := as_frame(y)) is not None:
        labels = _column(frame)[:, None] if len(frame.labels) == 1 else np.asarray(frame.native)
    elif (frame := series_as_frame(y)) is not None:
        labels = _column(frame)
    else:
        labels = np.asarray(y)
        if labels.dtype.kind == "U" and isinstance(y, list) and len(set(map(type, y))) > 1:
            labels = np.array(y, dtype=object)  # or NaN would be the class "nan"
    if labels.shape[1:] == (1,):
        theirs = sys.modules.get("sklearn.exceptions")
        message = "A column-vector y was passed when a 1d array was expected. Pass shape (n,)."
        warnings.warn(message, theirs.DataConversionWarning if theirs else UserWarning, 3)
        labels = labels[:, 0]
    if labels.ndim != 1:
        raise ValueError(f"{name} must have one class for each row, not shape {labels.shape}")
    if labels.dtype.kind == "c":
        raise ValueError(f"{name} holds complex numbers. Complex data not supported: use text.")
    blank = np.array(list(map(_is_blank, labels))) if labels.dtype == object else labels != labels
    if blank.any():
        raise ValueError(f"{name} is blank or NaN at row {blank.argmax()}. Drop that row.")
    return labels


def _sorted(labels: NDArray[Any]) -> NDArray[Any]:
    if labels.dtype != object:
        return np.unique(labels)
    distinct = dict.fromkeys(labels.tolist())
    try:
        return np.fromiter(sorted(distinct), object)
    except TypeError:  # types that have no order
        return np.fromiter(sorted(distinct, key=repr), object)


def _unpadded(label: object) -> object:
    return label.strip() if isinstance(label, str) else label


@dataclass(frozen=True)
class Classes:
    labels: NDArray[Any]  # sorted

    @classmethod
    def learn(cls, labels: NDArray[Any]) -> Self:
        """Labels that differ only in their padding are one class, in its commonest spelling."""
        found = _sorted(labels)
        if len(set(map(_unpadded, found.tolist()))) < len(found):
            rarest_first = reversed(Counter(labels.tolist()).most_common())
            kept = set({_unpadded(label): label for label, _ in rarest_first}.values())
            found = found[[label in kept for label in found.tolist()]]
        for label in found.tolist():
            if isinstance(label, float) and not label.is_integer():
                raise ValueError(
                    f"Unknown label type: y is continuous, with values such as {label}. "
                    "Use KRRModelCV to predict numbers, or give the classes as text."
                )
        if len(found) < 2:
            raise ValueError(
                f"y has {len(found)} class{'es' * (len(found) != 1)}, "
                f"{reprlib.repr(found.tolist())}, but a classifier needs rows of at least two"
            )
        if len(found) > MAX_CLASSES:
            raise ValueError(
                f"y has {len(found):,} classes, and the limit is {MAX_CLASSES:,}. "
                "Merge the rare ones, or use KRRModelCV to predict numbers."
            )
        return cls(found)

    def __len__(self) -> int:
        return len(self.labels)

    def codes(self, labels: NDArray[Any]) -> Index:
        """Each label's position among the classes, or -1."""
        if labels.dtype.kind == self.labels.dtype.kind == "M":
            labels = labels.astype(self.labels.dtype)
        index = {label: j for j, label in enumerate(self.labels.tolist())}
        unpadded = {_unpadded(label): j for label, j in index.items()}
        given = labels.tolist()  # once, since NaN is found only as the same object
        index = {each: unpadded.get(_unpadded(each), -1) for each in set(given)} | index
        return np.array([index[label] for label in given], dtype=np.intp)

    def targets(self, codes: Index) -> Array:
        """1 for a row's class and -1 for the others. Two classes need only the second's column."""
        signs = np.where(codes[:, None] == np.arange(len(self)), 1.0, -1.0)
        return signs[:, 1] if len(self) == 2 else signs

    def weights(self, class_weight: object, codes: Index, row_weights: Array) -> Array:
        """The weight of each class."""
        if isinstance(class_weight, str) and class_weight == "balanced":
            totals = np.bincount(codes[codes >= 0], row_weights[codes >= 0])
            return np.asarray(totals.mean() / totals, dtype=np.float64)
        if not isinstance(class_weight, Mapping):
            raise ValueError(
                f"class_weight must be None, 'balanced' or a dict, not {class_weight!r}"
            )
        known = self.labels.tolist()
        unknown = [label for label in class_weight if label not in known]
        if unknown and not all(label in class_weight for label in known):  # a fold may lack some
            raise ValueError(f"class_weight has {unknown}, but the classes are {known}")
        return as_setting([class_weight.get(label, 1) for label in known], "class_weight", "class")

    def to_json(self) -> dict[str, Any]:
        labels = (
            self.labels.astype(str) if self.labels.dtype.kind in "SM" else self.labels
        ).tolist()
        if others := [
            each for each in labels if not isinstance(each, str | int | float | np.number)
        ]:
            raise ValueError(
                f"a model file cannot hold the class {others[0]!r}. Use pickle instead."
            )
        return {"labels": labels, "dtype": self.labels.dtype.str}

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Self:
        return cls(np.array(saved["labels"], dtype=saved["dtype"]))
