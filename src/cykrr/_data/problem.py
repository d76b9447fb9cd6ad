"""The arguments of `fit`, checked: copied whole, or left where they are to be streamed."""

from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np

from cykrr._data import validation
from cykrr._data.columns import Columns, LazyTable
from cykrr._data.frames import Labels, as_frame, as_labels, label_positions
from cykrr._data.source import LocalSource, Source
from cykrr._data.summary import Summary, stack_rows
from cykrr._data.validation import Data, as_floats, as_table, is_dask
from cykrr._runtime.run import Run
from cykrr._types import Input
lazy from cykrr._data.cluster import DaskSource


class Layout(NamedTuple):
    """The form in which the caller gave X and y, which new rows and results follow."""

    n_features: int
    y_is_1d: bool = False
    columns: Columns | None = None  # of a data frame
    targets: Labels | None = None  # of a frame of several targets

    @property
    def labels(self) -> Labels | None:
        """For each feature, the column of the frame that it comes from."""
        if self.columns is None or self.columns.encoders is None:
            return self.columns.labels if self.columns else None
        return tuple(each.source for each in self.columns.features)

    def refuse_ambiguous(self, X: Input) -> None:
        """An array of the frame's own width could be its columns, or their different features."""
        columns = self.columns
        if columns and len(columns.labels) == self.n_features and self.labels != columns.labels:
            is_named = hasattr(X, "iloc") or validation.column_labels(X) is not None
            if not (is_named or isinstance(X, LazyTable)):
                raise ValueError(
                    "X must be a data frame. This model's encoding changes its columns but not "
                    "their number, so an array could be misread."
                )

    def ordered(self, y: Input) -> Input:
        """y with its targets in the fitted order, if they have names. A pandas row is one row."""
        if self.targets is None:
            return y
        is_row = hasattr(y, "iloc") and y.ndim == 1 and as_labels(y.index) != tuple(range(len(y)))
        frame = as_frame(y.to_frame().T if is_row else y)
        if frame is None:
            return y
        try:
            return frame.select(label_positions(self.targets, frame.labels)).native
        except ValueError:
            raise ValueError(
                f"y has the columns {list(frame.labels)}, but the model was fitted on "
                f"{list(self.targets)}. Rename them, or pass an array."
            ) from None

    def queries(self, X: Input, *, lazy: bool = False) -> tuple[Any, bool]:
        """A 2-D table of the fitted features, and whether X was a single 1-D row.

        A `lazy` table may make its features only when its rows are sliced.
        """
        if self.columns is not None:
            X = self.columns.lazy_table(X) if lazy else self.columns.table(X)
        table: Any = X if isinstance(X, LazyTable) else as_table(X, "X")
        single = table.ndim == 1
        if single:
            table = table[None]
        if table.ndim != 2:
            raise ValueError(f"X must be one row or a 2-D table, but has shape {table.shape}")
        if table.shape[1] != self.n_features:
            is_column = single and self.n_features == 1
            hint = " A 1-D X is one row; for many, pass X.reshape(-1, 1)." if is_column else ""
            if self.columns and self.columns.encoders:
                hint = " Pass a data frame (shap needs keep_index=True): an array is not encoded."
            raise ValueError(
                f"X has {table.shape[1]} features, but cykrr is expecting {self.n_features} "
                f"features as input, as in the fit.{hint}"
            )
        return table, single


class Problem(NamedTuple):
    data: Data
    layout: Layout


def read_columns(X: Input, sample_weight: Input, encode: bool) -> tuple[Any, Columns | None]:
    """The features of X, and how a frame's columns became them."""
    columns = None if type(X) is np.ndarray else Columns.learn(X, encode, sample_weight)
    return columns.table(X) if columns and columns.encoders else X, columns


def target_labels(y: Input) -> Labels | None:
    """The names by which later targets are matched. One target needs none."""
    labels = None if type(y) is np.ndarray else validation.column_labels(y)
    return labels if labels and len(labels) > 1 else None


def read_problem(
    X: Input, y: Input, sample_weight: Input, *, copy: bool = True, encode: bool = False
) -> Problem:
    """Without a `copy`, X stays the caller's table, whose values are checked as it is streamed."""
    X, columns = read_columns(X, sample_weight, encode)
    rows = as_table(X, "X")
    validation.check_matrix(rows, "X")
    if copy:
        rows = validation.as_rows(rows, "X", copy=not (columns and columns.encoders))
    targets = validation.as_targets(y, rows.shape[0])
    weights = validation.as_weights(sample_weight, rows.shape[0])
    layout = Layout(rows.shape[1], targets.ndim == 1, columns, target_labels(y))
    return Problem(Data(rows, validation.as_columns(targets), weights), layout)


def read_more(layout: Layout, X: Input, y: Input, sample_weight: Input) -> Problem:
    """Rows to add to a fit, and its layout with any features that they bring."""
    table, single = layout.queries(X)
    y = layout.ordered(y)
    more, _ = read_problem(table, np.reshape(y, (1, -1)) if single else y, None)
    more = replace(more, weights=validation.as_weights(sample_weight, len(more.y), may_vanish=True))
    columns = layout.columns.extended(X, more.weights) if layout.columns and more.n_active else None
    if columns is None or columns is layout.columns:
        return Problem(more, layout)
    layout = layout._replace(n_features=len(columns.features), columns=columns)
    return Problem(replace(more, X=layout.queries(X)[0]), layout)


def joined(data: Data, more: Data) -> Data:
    """The earlier rows are 0 in the features that only the later ones have."""
    if more.y.shape[1] != data.y.shape[1]:
        raise ValueError(f"y has {more.y.shape[1]} targets, but the model has {data.y.shape[1]}")
    added = more.X.shape[1] - data.X.shape[1]
    X = np.pad(validation.dense(data.X), ((0, 0), (0, added))) if added else data.X
    is_weighted = data.weights is not None or more.weights is not None
    weights = np.append(data.row_weights, more.row_weights) if is_weighted else None
    return Data(stack_rows([X, more.X]), np.asfortranarray(np.vstack([data.y, more.y])), weights)


def _numbers(values: Input, name: str) -> Any:
    """A table of numbers. Python objects are converted now, rather than in every pass."""
    table = as_table(values, name)
    return as_floats(table, name) if table.dtype.kind == "O" else table


def read_source(X: Input, y: Input, sample_weight: Input) -> Source:
    given = {"X": X, "y": y, "sample_weight": 1.0 if sample_weight is None else sample_weight}
    X, y, weights = (v if is_dask(v) else _numbers(v, name) for name, v in given.items())
    if not any(map(is_dask, (X, y, weights))):
        return LocalSource(X, y, weights)
    return DaskSource(X, y, weights)


class Stream(NamedTuple):
    """Rows that are read a block at a time, after a first pass has checked and measured them."""

    source: Source
    summary: Summary

    @classmethod
    def of(cls, data: Data, run: Run, *, measure_X: bool = False) -> Self:
        source = read_source(data.X, data.y, data.weights)
        return cls(source, Summary.of(source, measure_X, run))
