"""Finding a spreadsheet's row of totals or averages, which would be an outlier to train on."""

import re

import numpy as np

from cykrr._types import Array
from cykrr.cli.batch import Batch

TOTAL = re.compile(r"((grand )?(sub-?)?totals?|sum)\b", re.IGNORECASE)
AVERAGE = re.compile(r"(average|avg|mean)\b", re.IGNORECASE)
ROUNDING = 1e-3  # a total may be that of values which were rounded only afterwards
MANY_TERMS = 10  # by chance, a value is often the sum of two and seldom that of ten


def refuse_totals(batch: Batch, y: Array) -> None:
    """The first row, the last, or that of the largest target may stand for the others."""
    columns = [c for c in batch.cells.columns[: batch.header.filled_width] if c.type == "string"]
    for row in dict.fromkeys([int(np.abs(y).argmax()), 0, len(y) - 1]):
        cells = {str(column[row]): column for column in columns}
        is_marked = "" in cells or any(map(TOTAL.match, cells))
        is_named = any(TOTAL.fullmatch(t) and c.to_pylist().count(t) == 1 for t, c in cells.items())
        is_mean = np.isclose(y[row], y.mean(), ROUNDING, 0) and any(map(AVERAGE.match, cells))
        if is_mean or is_named or _terms_summed(y, row) >= (2 if is_marked else MANY_TERMS):
            raise ValueError(
                f"{batch.place(row)} is the {'average' if is_mean else 'total'} of other rows;"
                " remove it or put '# ' before it, or give --no-totals if it is data"
            )


def _terms_summed(y: Array, row: int) -> int:
    """How many other targets this one sums. They may end in a summary, or hold subtotals."""
    others = np.delete(y, row)
    is_sum = np.isclose(y[row], [others.sum(), others[:-1].sum(), others.sum() / 2], ROUNDING, 0)
    return int(np.count_nonzero(others)) if is_sum.any() and all(abs(others) < abs(y[row])) else 0
