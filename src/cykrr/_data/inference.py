"""Decides, from its training cells, what a column is and how to encode it."""

from collections import Counter

import numpy as np

from cykrr._data import dates, numerals
from cykrr._data.dates import DAY, Calendar
from cykrr._data.encoders import (
    MAX_CATEGORIES,
    PERIODS,
    Categories,
    Dates,
    Encoder,
    Numbers,
    Units,
    category_key,
    category_keys,
    classes,
)
from cykrr._data.frames import Cells, Label
from cykrr._data.numerals import Notation
from cykrr._types import Array

ROW_NUMBER_NAMES = ("", "id", "index", "unnamed: 0")
NEARLY = 0.9  # a year of rows ends a little short of a year after it began

FEW_CATEGORIES = 10  # so few are no identifiers if any repeats, however short the table
# Each category is a feature. Of 180 taxi zones, the rarest 150 made the search four times slower,
# and took 4% off the error. So past the commonest, a category must not be in a long tail.
COMMONEST = 30
LEAST_SHARE = 1 / (2 * MAX_CATEGORIES)


def _worth_features(counts: Counter[str], least: int) -> list[str]:
    sizes = np.array(list(counts.values()))
    tail = max(np.median(sizes.repeat(sizes)) / 2, LEAST_SHARE * counts.total())
    ranked = enumerate(counts.most_common(MAX_CATEGORIES))
    return [text for rank, (text, n) in ranked if n >= least and (rank < COMMONEST or n >= tail)]


def _learn_categories(cells: Cells, is_wanted: bool) -> list[Encoder] | str:
    n_filled = int(np.count_nonzero(~cells.blanks[cells.codes]))
    n_values = len(set(category_keys(cells)) - {""})
    n_categories = n_values + (n_filled < len(cells))
    if n_categories == 1 and not (is_wanted and n_filled):
        return "it has one value" if n_filled else "it is empty"
    seldom_repeats = n_values > max(FEW_CATEGORIES, n_filled / 2) or n_values == len(cells)
    if seldom_repeats and not is_wanted:
        return f"text with {n_values:,} different values, like an identifier"
    spellings, codes = classes(cells)
    counts = Counter(dict(zip(spellings, np.bincount(codes[codes >= 0]).tolist(), strict=True)))
    kept = _worth_features(counts, 2 if n_values > FEW_CATEGORIES and not seldom_repeats else 1)
    kept += [""] * (n_filled < len(cells))
    return [
        Categories(cells.position, tuple(sorted(kept, key=category_key)), n_categories - len(kept))
    ]


def _summary(values: Array) -> tuple[float, bool, tuple[float, float]]:
    """A `Quantity`'s fields."""
    known = values[~np.isnan(values)]
    limits = float(known.min()), float(known.max())
    return float(np.median(known)), len(known) < len(values), limits


def _learn_dates(cells: Cells) -> list[Encoder] | str:
    calendar = Calendar.learn(cells)
    days = calendar.read(cells) / DAY
    distinct = np.unique(days[~np.isnan(days)])
    if not len(distinct):
        return "it is empty"
    step = np.diff(distinct).min(initial=np.inf)
    span = distinct[-1] - distinct[0]
    cycles = tuple(name for name, period in PERIODS.items() if step < NEARLY * period <= span)
    if not calendar.has_date and distinct[-1] > 1:  # durations
        cycles = ()
    origin = float(np.floor(distinct[0]))
    return [Dates(cells.position, *_summary(days - origin), calendar, origin, cycles)]


def _is_row_number(label: Label, values: Array) -> bool:
    """Whether this is an index such as pandas and R write, which would leak the rows' order."""
    if not isinstance(label, str) or label.strip().lower() not in ROW_NUMBER_NAMES:
        return False
    return bool((values == np.round(values)).all()) and len(np.unique(values)) == len(values)


def _learn_numbers(cells: Cells, is_wanted: bool) -> list[Encoder] | str:
    notation = Notation.learn(cells)
    values = notation.read(cells)
    known = values[~np.isnan(values)]
    if not len(known):
        return "it is empty"
    if not is_wanted and _is_row_number(cells.label, values):
        return "it numbers the rows"
    if notation.units == ("",) and dates.are_compact(known):
        return _learn_dates(cells)
    numbers = Numbers(cells.position, *_summary(values), notation)
    return [numbers, Units(cells.position, notation)] if len(notation.units) > 1 else [numbers]


def learn_column(cells: Cells) -> list[Encoder] | str:
    """A column's encoders, or the reason why it is no use."""
    is_text = cells.label in cells.frame.text
    is_wanted = cells.label in cells.frame.keep
    if is_text or cells.kind == "category":
        return _learn_categories(cells, is_wanted)
    if not numerals.is_plain(cells) and dates.is_dated(cells):
        return _learn_dates(cells)
    if numerals.is_numeric(cells) or numerals.is_boolean(cells):
        return _learn_numbers(cells, is_wanted)
    return _learn_categories(cells, is_wanted)
