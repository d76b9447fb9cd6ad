"""Decides, from its training cells, what a column is and how to encode it."""

from collections import Counter
from dataclasses import replace

import numpy as np

from cykrr._data import dates, encoders, numerals
from cykrr._data.dates import DAY, Calendar
from cykrr._data.encoders import MAX_CATEGORIES, PERIODS, Categories, Dates, Encoder, Numbers, Units
from cykrr._data.frames import EXAMPLES, Cells, count
from cykrr._data.numerals import Notation
from cykrr._types import Array

STRAY_SHARE = 0.05  # of a column of numbers or dates may be other text, which is read as blank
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


def _learn_categories(cells: Cells) -> list[Encoder] | str:
    is_wanted, declared = cells.label in cells.frame.keep, cells.kind == "category"
    keys = encoders.category_keys(cells, declared)
    n_filled = int(np.count_nonzero(np.fromiter(map(bool, keys), bool)[cells.codes]))
    n_values = len(set(keys) - {""})
    if not n_values:
        return "it is empty"
    seldom_repeats = n_values > max(FEW_CATEGORIES, n_filled / 2) or 1 < n_values == len(cells)
    if seldom_repeats and not is_wanted:
        return f"text with {n_values:,} different values, like an identifier"
    spellings, codes = encoders.classes(cells, declared)
    counts = Counter(dict(zip(spellings, np.bincount(codes[codes >= 0]).tolist(), strict=True)))
    kept = _worth_features(counts, 2 if n_values > FEW_CATEGORIES and not seldom_repeats else 1)
    folded = {text.casefold() for text in kept}
    pairs = zip(cells.texts, keys, strict=True)
    others = {encoders.tidy(text) for text, key in pairs if key in folded and not declared}
    categories = sorted(kept, key=lambda text: (text.casefold(), text))
    encoder = Categories(
        cells.position,
        ("",) * (n_filled < len(cells)) + tuple(categories),
        n_values - len(kept),
        declared=declared,
        answers=len({numerals.ANSWERS.get(key) for key in folded} - {None}) == len(counts),
        merged=tuple(sorted(others - {*kept})[:EXAMPLES]),
    )
    if n_values == 1 and n_filled == len(cells) and not is_wanted:  # added rows may bring others
        return [replace(encoder, categories=(), baseline=kept[0], answers=False)]
    return [encoder]


def _summary(values: Array) -> tuple[float, bool, tuple[float, float]]:
    """A `Quantity`'s first fields."""
    known = values[~np.isnan(values)]
    limits = float(known.min()), float(known.max())
    return float(np.median(known)), len(known) < len(values), limits


def _dates(position: int, calendar: Calendar, days: Array, strays: tuple[int, str]) -> Dates:
    distinct = np.unique(days[~np.isnan(days)])
    step = np.diff(distinct).min(initial=np.inf)
    span = distinct[-1] - distinct[0]
    cycles = tuple(name for name, period in PERIODS.items() if step < NEARLY * period <= span)
    if not calendar.has_date and distinct[-1] > 1:  # durations
        cycles = ()
    origin = float(np.floor(distinct[0]))
    return Dates(position, *_summary(days - origin), *strays, calendar, origin, cycles)


def _is_row_number(cells: Cells, values: Array) -> bool:
    """Whether this is an index such as pandas and R write, which would leak the rows' order."""
    if cells.label in cells.frame.keep or str(cells.label).strip().lower() not in ROW_NUMBER_NAMES:
        return False
    return bool((values % 1 == 0).all()) and len(np.unique(values)) > NEARLY * len(values)


def _learn_quantity(cells: Cells, notation: Notation | Calendar) -> list[Encoder] | str:
    reading = notation.read(cells)
    known, n_strays = reading.values[~np.isnan(reading.values)], int(reading.strays.sum())
    if n_strays and len(cells.sample) <= numerals.FEW_VALUES:
        categories = _learn_categories(cells)
        if not isinstance(categories, str):
            return categories
    examples = ", ".join(cells.examples(reading.strays)) if n_strays else ""
    if n_strays > STRAY_SHARE * (n_strays + len(known)):
        return f"it is mixed: not {reading.expected} in {count(n_strays, 'cell')} ({examples})"
    if not len(known):
        return "it is empty"
    if isinstance(notation, Calendar):
        return [_dates(cells.position, notation, reading.values / DAY, (n_strays, examples))]
    if _is_row_number(cells, reading.values):
        return "it numbers the rows"
    if notation.units == ("",) and not notation.duration and dates.are_compact(known):
        return _learn_quantity(cells, Calendar.learn(cells))
    numbers = Numbers(cells.position, *_summary(reading.values), n_strays, examples, notation)
    return [numbers, Units(cells.position, notation)] if len(notation.units) > 1 else [numbers]


def learn_column(cells: Cells) -> list[Encoder] | str:
    """A column's encoders, or the reason why it is no use."""
    if cells.label in cells.frame.index and cells.label not in cells.frame.keep:
        return "it is the index that pandas stored"
    if cells.label in cells.frame.text:
        return _learn_categories(cells)
    if dates.is_dated(cells):
        return _learn_quantity(cells, Calendar.learn(cells))
    if numerals.is_numeric(cells) or numerals.is_boolean(cells):
        return _learn_quantity(cells, Notation.learn(cells))
    return _learn_categories(cells)
