"""Kernels that compute a formula from the features, or from some `columns` of them."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Integral, Real
from typing import Any, Self

import numpy as np

from cykrr._operators.basis import stored_bytes
from cykrr._operators.compiled import compiled_bytes
from cykrr._types import Array, Index, Rows
from cykrr.kernels.base import Kernel

Columns = Iterable[int | str]
LONG_RUN = 5  # consecutive columns that print as a range


def as_columns(given: Any) -> tuple[int | str, ...] | None:
    if given is None:
        return None
    is_many = isinstance(given, Iterable) and not isinstance(given, str)
    columns = list(given) if is_many else [given]
    for column in columns:
        if isinstance(column, bool) or not isinstance(column, Integral | str):
            raise TypeError(
                f"columns must be positions, a range or names, but has {column!r}. For a mask, "
                "pass np.flatnonzero(mask)."
            )
    if not columns:
        raise ValueError("columns is empty. For all columns, leave it out.")
    if len(set(columns)) < len(columns):
        repeated = next(column for column in columns if columns.count(column) > 1)
        raise ValueError(f"columns has {repeated!r} twice")
    return tuple(str(column) if isinstance(column, str) else int(column) for column in columns)


def _shortened(columns: tuple[int | str, ...]) -> list[int | str] | range:
    if len(columns) >= LONG_RUN and isinstance(first := columns[0], int):
        run = range(first, first + len(columns))
        return run if columns == tuple(run) else list(columns)
    return list(columns)


@dataclass(frozen=True, repr=False)
class FeatureKernel(Kernel):
    """A built-in kernel. Its `columns` become a tuple, and at `fit` a tuple of positions."""

    columns: Columns | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        object.__setattr__(self, "columns", as_columns(self.columns))

    def __repr__(self) -> str:
        shown = ", ".join(f"{name}={value!r}" for name, value in self._arguments().items())
        return f"{type(self).__name__}({shown})"

    def _arguments(self) -> dict[str, Any]:
        arguments = super()._arguments()
        columns = arguments.pop("columns")
        return arguments if columns is None else arguments | {"columns": _shortened(columns)}

    def _saved(self) -> dict[str, Any]:
        return super()._saved() | ({} if self.columns is None else {"columns": self.columns})

    def _by_name(self, names: Sequence[object] | None) -> Self:
        if names is None or not any(isinstance(column, str) for column in self.columns or ()):
            return self
        features: dict[object, list[int]] = {}
        for position, name in enumerate(names):
            features.setdefault(name, []).append(position)
        positions: list[int] = []
        for column in self.columns or ():
            if isinstance(column, str) and column not in features:
                raise ValueError(
                    f"{self!r} names the column {column!r}, which X does not have, or which the "
                    "encoding leaves out (it does so with identifiers: pass encode=False)"
                )
            positions += features[column] if isinstance(column, str) else [column]
        return self._with(columns=positions)

    def _resolved(self, n_features: int) -> Self:
        if self.columns is None:
            return self._scaled_for(n_features)
        positions = []
        for column in self.columns:
            if isinstance(column, str):
                raise ValueError(
                    f"{self!r} names the column {column!r}, but the columns of X have no names. "
                    "Pass a data frame, or give positions."
                )
            if not -n_features <= column < n_features:
                raise ValueError(f"{self!r} takes column {column}, but X has {n_features} features")
            positions.append(column % n_features)
        return self._with(columns=positions)._scaled_for(len(positions))

    def _scaled_for(self, n_columns: int) -> Self:
        """This kernel, with its default scale filled in."""
        if self._gamma is None and self._has_gamma:
            return self._with(gamma=self._default_gamma or 1 / n_columns)
        return self

    @cached_property
    def _positions(self) -> Index:
        return np.array(self.columns, np.intp)

    def _encoded(self, X: Rows) -> Rows:
        if self.columns is None:
            return X
        if isinstance(X, np.ndarray):
            return X.take(self._positions, axis=1)
        return X[:, self._positions].sorted_indices()

    def _through_encoding(self, X: Rows, gradient: Array) -> Array:
        if self.columns is None:
            return gradient
        whole = np.zeros((*X.shape, gradient.shape[2]))
        whole[:, self._positions] = gradient
        return whole

    def _basis_bytes(self, X: Rows) -> float:
        if self.columns is None:
            return compiled_bytes(self._formula(), X, X.shape[1])
        count = len(self._positions)
        chosen: float = stored_bytes(X) * count / X.shape[1]
        return chosen + compiled_bytes(self._formula(), X, count)


class ScalarKernel(FeatureKernel):
    """A kernel whose parameters are single numbers."""

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, value in vars(self).items():
            if name == "columns" or (value is None and name == "gamma"):
                continue
            if not isinstance(value, float | Real):
                raise TypeError(f"{name} must be one number, not {value!r}")
            signed = name == "coef0"
            if not (math.isfinite(value) and (signed or float(value) >= 0)):
                bound = "" if signed else " and at least 0"
                raise ValueError(f"{name} must be finite{bound}, not {value}")
            object.__setattr__(self, name, float(value))
