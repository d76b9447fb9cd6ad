"""The `gradients` and `directions` of a fit, checked."""

from dataclasses import replace

import numpy as np

from cykrr._data.frames import as_frame
from cykrr._data.problem import Problem
from cykrr._data.validation import Gradients, as_floats, as_table, dense
from cykrr._types import Array, Input


def _with_blanks(values: Input) -> Array:
    """A copy in which NaN may stand."""
    if (frame := as_frame(values)) is not None:
        values = np.transpose([frame.cells(j).floats for j in range(len(frame.labels))])
    table = dense(as_table(values, "gradients"))
    is_blank = np.isnan(table) if table.dtype.kind == "f" else False
    return np.where(is_blank, np.nan, as_floats(np.where(is_blank, 0, table), "gradients"))


def read_gradients(gradients: Input, directions: Input, n: int, d: int) -> Gradients:
    if gradients is None:
        raise ValueError("directions needs gradients: the derivatives of y along them")
    values, shape, form = _with_blanks(gradients), (n, d), "as X has"
    if directions is not None:
        directions = as_floats(dense(as_table(directions, "directions")), "directions", copy=True)
        if directions.ndim != 3 or directions.shape[::2] != shape:
            raise ValueError(
                f"directions must have shape ({n}, q, {d}), with q directions among the features "
                f"for each row of X, but has shape {directions.shape}"
            )
        shape, form = directions.shape[:2], "with a derivative for each direction"
    if values.shape != shape:
        raise ValueError(
            f"gradients must have shape {shape}, {form}, but has shape {values.shape}. Use NaN for "
            "a derivative that was not measured."
        )
    return Gradients(values, directions)


def with_gradients(problem: Problem, gradients: Input, directions: Input) -> Problem:
    data, layout = problem
    if gradients is None and directions is None:
        return problem
    if data.y.shape[1] > 1:
        raise ValueError(f"gradients need one target, but y has {data.y.shape[1]}. Fit each alone.")
    if not isinstance(data.X, np.ndarray):
        raise ValueError("gradients need a dense X. Pass X.toarray().")
    if layout.columns and layout.labels != layout.columns.labels:
        raise ValueError(
            "gradients need the columns of X as they are, but the encoding changes them. Pass "
            "only numbers, with encode=False."
        )
    return Problem(
        replace(data, gradients=read_gradients(gradients, directions, *data.X.shape)), layout
    )
