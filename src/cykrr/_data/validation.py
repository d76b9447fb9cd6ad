"""Turns what callers pass into checked float64 arrays, or says what is wrong and where.

Some messages hold a phrase that scikit-learn's estimator checks look for.
"""

import reprlib
from contextlib import suppress
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple, NoReturn

import numpy as np
lazy from scipy.sparse import csr_array

from cykrr._data.frames import Frame, Labels, as_frame, series_as_frame
from cykrr._runtime.simd import core
from cykrr._types import Array, Index, Input, Rows
from cykrr.errors import ShapeMismatchError

NO_WEIGHT = "sample_weight is zero for every row, which leaves nothing to fit"
MAX_RIDGE = 1e200  # a row with this much has no say, and more would overflow


class Gradients(NamedTuple):
    values: Array  # (n, q) derivatives of y; NaN where one was not measured
    directions: Array | None  # (n, q, d), or None for the features themselves

    def take(self, rows: Index | slice) -> Gradients:
        directions = None if self.directions is None else self.directions[rows]
        return Gradients(self.values[rows], directions)


@dataclass
class Data:
    """Training rows, in the caller's units. The arrays are our own."""

    X: Rows
    y: Array  # (n, t), Fortran order
    weights: Array | None
    gradients: Gradients | None = None

    @property
    def active(self) -> Index | slice:
        """The rows of positive weight: a fit leaves out the others."""
        if self.weights is None or self.weights.all():
            return slice(None)
        return np.flatnonzero(self.weights)

    @property
    def n_active(self) -> int:
        return len(self.y) if self.weights is None else int(np.count_nonzero(self.weights))

    @property
    def row_weights(self) -> Array:
        return np.ones(len(self.y)) if self.weights is None else self.weights

    @property
    def active_weights(self) -> Array:
        return self.row_weights[self.active]

    def __getitem__(self, rows: Index | slice) -> Data:
        weights = None if self.weights is None else self.weights[rows]
        gradients = self.gradients and self.gradients.take(rows)
        return Data(self.X[rows], np.asfortranarray(self.y[rows]), weights, gradients)

    def ridge(self, alpha: float) -> Array:
        """alpha / weight, for each active row."""
        if self.weights is None:
            return np.array(alpha, float).repeat(len(self.y))  # twice as fast as `np.full`
        return alpha / np.maximum(self.weights[self.active], alpha / MAX_RIDGE)


def _position(index: tuple[Any, ...], first_row: int) -> str:
    if not index:
        return ""
    return f" at row {first_row + index[0]}" + "".join(f", column {i}" for i in index[1:])


def is_dask(values: Input) -> bool:
    return type(values) is not np.ndarray and hasattr(values, "__dask_graph__")


def _frame_values(frame: Frame, name: str, is_series: bool) -> Array:
    """A frame of finite numbers. NumPy alone would turn nulls, categories and dates into others."""

    def place(row: int, j: int) -> str:
        named = f" ({frame.labels[j]!r})" if frame.labels[j] != j else ""
        return f" at row {row}" if is_series else f" at row {row}, column {j}{named}"

    def column(j: int) -> Array:
        cells = frame.cells(j)
        if cells.kind in ("number", "boolean"):
            return cells.floats
        values, codes = cells.distinct
        wrong = np.array([not _is_number(type(value)) for value in values])[codes]
        if wrong.any():
            row = int(wrong.argmax())
            _refuse_non_number(name, values[codes[row]], place(row, j))
        return np.array(values, dtype=np.float64)[codes]

    table = frame.matrix
    if table is None:
        table = np.empty((len(frame), len(frame.labels)), order="F")
        for j in range(table.shape[1]):
            table[:, j] = column(j)
    if table.size and not np.isfinite([table.min(), table.max()]).all():
        row, j = np.argwhere(~np.isfinite(table))[0].tolist()
        _refuse_non_finite(name, table[row, j], place(row, j))
    return table[:, 0] if is_series else table


def as_table(values: Input, name: str) -> Any:
    """An array or a CSR matrix that can be sliced by rows. An array is not copied or converted."""
    if type(values) is np.ndarray:
        return values
    if hasattr(values, "tocsr"):
        return csr_array(values) if values.ndim == 2 else values.toarray()
    if is_dask(values):
        raise TypeError(
            f"{name} is a Dask collection, but this needs every row in memory. Call "
            f"{name}.compute() first. Only KRRModel(n_centers=...) can fit on Dask's workers."
        )
    if values is None:
        raise ValueError(
            f"{name} must be an array of numbers. "
            "Expected array-like (array or non-string sequence), got None."
        )
    if isinstance(values, np.ma.MaskedArray):
        return np.ma.filled(values.astype(float), np.nan)
    if (frame := as_frame(values)) is not None:
        return _frame_values(frame, name, is_series=False)
    if (frame := series_as_frame(values)) is not None:
        return _frame_values(frame, name, is_series=True)
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise ValueError(f"{name} must have rows of equal length: {error}") from None
    except TypeError as error:
        raise ValueError(f"{name} must hold numbers: encode its dates. {error}") from None
    # One string in a list turns every number into text, which would hide where it is.
    return np.asarray(values, dtype=object) if array.dtype.kind in "US" else array


def _is_number(kind: type) -> bool:
    if issubclass(kind, np.generic):
        return np.dtype(kind).kind in "fiub"
    return hasattr(kind, "__float__") and not issubclass(kind, np.ndarray)


def _refuse_non_numbers(array: Any, name: str, first_row: int) -> None:
    if array.dtype.kind == "c":
        raise ValueError(
            f"{name} holds complex numbers. Complex data not supported: "
            "split them into real and imaginary parts."
        )
    others = {kind for kind in set(map(type, array.flat)) if not _is_number(kind)}
    for index, value in np.ndenumerate(array) if others else ():
        if type(value) in others:
            _refuse_non_number(name, value, _position(index, first_row))


def _refuse_non_number(name: str, value: object, position: str) -> NoReturn:
    if isinstance(value, dict | set):
        raise TypeError(
            f"{name} has {reprlib.repr(value)}{position}. Each cell of this argument must be "
            "a string (in a data frame) or a number."
        )
    remedy = "Pass a data frame with encode=True, or encode" if name == "X" else "Encode"
    raise ValueError(
        f"{name} must hold numbers, but has {reprlib.repr(value)}{position}. "
        f"{remedy} text and dates as numbers, and fill in missing values."
    )


def _refuse_non_finite(name: str, value: float, position: str) -> NoReturn:
    raise ValueError(
        f"{name} contains {'NaN' if np.isnan(value) else 'infinity'}{position}. "
        "Drop that row, or fill in a finite value."
    )


def as_floats(array: Any, name: str, *, copy: bool = False, first_row: int = 0) -> Array:
    """A finite, C-ordered float64 array. Messages number its rows from `first_row`."""
    if array.dtype.kind not in "fiub":
        _refuse_non_numbers(array, name, first_row)
    floats: Array = array.astype(np.float64, "C", copy=copy or not array.flags.aligned)
    if not core.all_finite(floats.ravel()):
        index = tuple(np.argwhere(~np.isfinite(floats))[0])
        _refuse_non_finite(name, floats[index], _position(index, first_row))
    return floats


def as_rows(table: Any, name: str, *, copy: bool = False, first_row: int = 0) -> Rows:
    """`as_floats` for a dense or sparse table."""
    if isinstance(table, np.ndarray):
        return as_floats(table, name, copy=copy, first_row=first_row)
    if table.dtype.kind == "c":
        _refuse_non_numbers(table, name, first_row)
    rows: Any = table.astype(np.float64, copy=True)
    rows.check_format()  # the compiled code trusts the indices
    rows.sum_duplicates()
    if not core.all_finite(rows.data):
        at = np.flatnonzero(~np.isfinite(rows.data))[0]
        index = (np.searchsorted(rows.indptr, at, "right") - 1, rows.indices[at])
        _refuse_non_finite(name, rows.data[at], _position(index, first_row))
    return rows  # type: ignore[no-any-return]


def dense(rows: Rows) -> Array:
    return rows if isinstance(rows, np.ndarray) else rows.toarray()


def check_matrix(table: Any, name: str) -> None:
    if table.shape[:1] == (0,):
        raise ValueError(f"{name} has no rows: its shape is {table.shape}")
    if 0 in table.shape:
        raise ValueError(
            f"{name} has no columns: 0 feature(s) (shape={table.shape}) "
            "while a minimum of 1 is required."
        )
    if table.ndim == 0:
        raise ValueError(f"{name} must be a table of numbers, not {reprlib.repr(table.item())}")
    if table.ndim != 2:
        raise ValueError(
            f"{name} must be 2-D, with a row per sample, but has shape {table.shape}. "
            f"For a single feature, pass np.reshape({name}, (-1, 1))."
        )


def as_matrix(values: Input, name: str, *, copy: bool = False) -> Rows:
    """Checked rows: 2-D, and not empty."""
    table = as_table(values, name)
    check_matrix(table, name)
    return as_rows(table, name, copy=copy)


def check_targets(table: Any, n_rows: int, name: str) -> None:
    if table.ndim not in (1, 2) or 0 in table.shape[1:]:
        raise ValueError(f"{name} must have shape (n,) or (n, targets), not {table.shape}")
    if table.shape[0] != n_rows:
        raise ShapeMismatchError(n_rows, table.shape[0], name)


def as_targets(y: Input, n_rows: int, name: str = "y") -> Array:
    """A checked copy of y, of shape (n,) or (n, t)."""
    table = as_table(y, name)
    check_targets(table, n_rows, name)
    return dense(as_rows(table, name, copy=True))


def as_columns(y: Array) -> Array:
    """y as a Fortran-ordered (n, t) matrix."""
    return y[:, None] if y.ndim == 1 else np.asfortranarray(y)


def weight_per_row(table: Any, n_rows: int) -> Any:
    """Weights of shape (n,), unconverted. One number stands for every row."""
    if table.ndim > 1:
        raise ValueError(f"sample_weight must have one number per row, not shape {table.shape}")
    table = table if table.ndim else np.broadcast_to(table, n_rows)
    check_targets(table, n_rows, "sample_weight")
    return table


def check_weight_signs(weights: Array, first_row: int = 0) -> None:
    if weights.min() < 0:
        raise ValueError(
            f"sample_weight must not be negative, but is {weights.min()} "
            f"at row {first_row + weights.argmin()}"
        )


def as_weights(sample_weight: Input, n_rows: int, *, may_vanish: bool = False) -> Array | None:
    if sample_weight is None:
        return None
    table = weight_per_row(as_table(sample_weight, "sample_weight"), n_rows)
    weights = as_targets(table, n_rows, "sample_weight")
    check_weight_signs(weights)
    if not (may_vanish or weights.any()):
        raise ValueError(NO_WEIGHT)
    return weights


def as_setting(value: Input, name: str, each: str) -> Array:
    """A parameter that is one number, at least 0, or one for each target or feature."""
    with suppress(ValueError):
        values = as_floats(dense(as_table(value, name)), name)
        if values.ndim <= 1 and values.size and values.min() >= 0:
            return values
    raise ValueError(
        f"{name} must be a finite number of at least 0, or one per {each}, "
        f"not {reprlib.repr(value)}"
    )


def as_alphas(alpha: Input, n_targets: int) -> Array:
    """One alpha for each target."""
    if isinstance(alpha, (float, Real)) and 0 <= float(alpha) < np.inf:
        return np.array([alpha] * n_targets, dtype=np.float64)
    alphas = as_setting(alpha, "alpha", "target")
    if alphas.size not in (1, n_targets):
        raise ValueError(
            f"alpha has {alphas.size} values, but y has {n_targets} target(s). Pass one number or "
            "one per target; to choose among several, use KRRModelCV."
        )
    return np.full(n_targets, alphas)


def column_labels(X: Input) -> Labels | None:
    """A data frame's column labels."""
    frame = as_frame(X)
    return None if frame is None else frame.labels
