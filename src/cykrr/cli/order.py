"""Rows in time order: finding the order, and holding out the later rows."""

import numpy as np

from cykrr._data.encoders import Dates
from cykrr._types import Array, Index
from cykrr.cli.training import Training

TUNING_CUTS = (0.4, 0.6, 0.8)  # `--time` predicts each of the last three fifths from those before
REPORT_CUTS = (0.8,)
FEWEST_ROWS = 50  # with fewer, neighbours are alike by chance, and a fifth is too few to score
ALIKE = 0.5  # the correlation of each row's target with the next row's


def forward_folds(times: Array, cuts: tuple[float, ...]) -> list[tuple[Index, Index]]:
    """Each stretch of time from one cut to the next, to be predicted from all that is earlier.

    This is forward chaining. Rows of one time stay together.
    """
    starts = np.unique(np.quantile(times, cuts, method="higher"))
    starts = starts[starts > times.min()]
    return [
        (np.flatnonzero(times < start), np.flatnonzero((times >= start) & (times < end)))
        for start, end in zip(starts, [*starts[1:], np.inf], strict=False)
    ]


def apparent_order(training: Training) -> tuple[Array, str] | None:
    """The rows' times and what shows them: a date, or else a target that drifts down the table."""
    if len(training.y) < FEWEST_ROWS:
        return None
    columns = training.columns
    for encoder in columns.encoders or ():
        if isinstance(encoder, Dates) and encoder.calendar.has_date and not encoder.had_blanks:
            cells = training.frame.cells(encoder.position)
            return encoder.read(cells).values, f"by column {cells.label!r:.80}"
    if training.has_classes:
        return None
    y = training.y[:, 0] - training.y[:, 0].mean()
    if y[1:] @ y[:-1] > ALIKE * (y @ y):
        return np.arange(len(y), dtype=float), "as they stand, where neighbours are alike"
    return None
