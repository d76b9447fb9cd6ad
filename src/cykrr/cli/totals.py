"""Finding a spreadsheet's row of totals or averages, which would be an outlier to train on."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from cykrr._data import numerals
from cykrr._data.frames import CellError
from cykrr._types import Array
from cykrr.cli.block import Block

TOTAL = re.compile(r"(grand )?(sub-?)?totals?\b|sum\b", re.IGNORECASE)
AVERAGE = re.compile(r"(average|avg|mean)\b", re.IGNORECASE)
COLUMNS_JUDGED = 30
ROUNDING = 1e-3  # a total may be that of values which were rounded only afterwards
FEW_TERMS, MANY_TERMS = 3, 10  # by chance, a value is often the sum of two and seldom that of ten


def refuse_totals(block: Block, targets: Sequence[int], is_used: NDArray[np.bool_]) -> None:
    """A sum alone may be chance. It takes a label or a gap, many terms, or most columns."""
    judged = dict.fromkeys([*targets, *range(min(len(block.header), COLUMNS_JUDGED))])
    numbers = {}
    for column in judged:
        with suppress(CellError):  # the encoder names it, if the column is used
            if numerals.is_numeric(cells := block.column(column)):
                numbers[column] = numerals.read(cells)
    sums = {j: found for j, values in numbers.items() if (found := _find_sum(values))}
    votes = Counter(row for row, terms in sums.values() if terms >= FEW_TERMS)
    n_filled = sum(not np.isnan(values).all() for values in numbers.values())

    def texts(row: int) -> list[str]:
        return [str(block.cells[j][row].as_py()) for j in judged if j < block.header.filled_width]

    for column, (row, terms) in sums.items():
        is_labelled = any(map(TOTAL.match, texts(row)))
        shows_in_target = column in targets and (terms >= MANY_TERMS or "" in texts(row))
        shows_in_most = votes[row] > max(1, n_filled / 2)
        if is_used[row] and (is_labelled or shows_in_target or shows_in_most):
            raise _refusal(block, row, "total")
    if targets[0] in numbers:
        y = numbers[targets[0]]
        for row in (0, len(y) - 1):
            is_mean = np.isclose(y[row], np.nanmean(y), rtol=ROUNDING, atol=0)
            if is_mean and any(map(AVERAGE.match, texts(row))):
                raise _refusal(block, row, "average")


def _find_sum(values: Array) -> tuple[int, int] | None:
    """The row of the largest value and its number of terms, if that value sums other rows."""
    known = np.nan_to_num(values)
    row = int(np.abs(known).argmax())
    above, below = known[:row], known[row + 1 :]
    others = np.delete(known, row)
    n_others = int(np.count_nonzero(~np.isnan(values))) - 1
    readings = [
        (others, 1.0),
        (above, 1.0),  # further summaries follow
        (below, 1.0),
        (others, 1 + 1 / max(n_others - 1, 1)),  # one of the others is their average
        (others, 2.0),  # subtotals count each row again
    ]
    for terms, multiple in readings:
        n_terms = int(np.count_nonzero(terms))
        is_enough = n_terms > 1 and 2 * len(terms) >= len(others)
        if is_enough and np.isclose(multiple * known[row], terms.sum(), rtol=ROUNDING, atol=0):
            return row, n_terms
    return None


def _refusal(block: Block, row: int, noun: str) -> ValueError:
    return ValueError(
        f"{block.place(row)} is the {noun} of other rows; remove it or put '# ' before it, or give"
        " --no-totals if it is data"
    )
