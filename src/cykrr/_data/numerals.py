"""Numbers as people write them: `6,201.71`, `£512`, `(40)`, `12%`, `74 bhp`, `2h 50m`."""

import re
from collections import Counter
from collections.abc import Container, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
lazy import narwhals as nw

from cykrr._data.frames import BLANKS, Cells, Mask, Reading, is_gap
from cykrr._types import Array

type Parsed = tuple[float, str] | None

TRUTH = "true or false"  # the unit of those two words
ANY_UNIT = "any unit"  # that of a bare 0
MAX_UNITS = 3  # with more, the cells are codes or addresses, such as "12B" and "4 Elm"
FEW_VALUES = 20  # an untidy column with no more distinct values than this does well as categories
CLEAR_MAJORITY = 0.9
FIRST_CELLS = 20

_CURRENCY = r"[A-Z]{0,2}[$£¥₠-₿]|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|Rs\.?"
_IS_CURRENCY = re.compile(_CURRENCY, re.IGNORECASE)
_UNIT = r"[%‰]|(?:°|[^\W\d_])[^\d\s()]{0,11}[23]?(?:\s[^\W\d_]{1,8}\.?)?"
_SIGN = "[-+−–]"


def _pattern(decimal: str, thousands: str) -> re.Pattern[str]:
    grouped = rf"[1-9]\d{{0,2}}(?:,\d\d(?=,))*(?:[{thousands}'’\s]\d{{3}})+"  # 12,34,567 too
    return re.compile(
        rf"(?P<open>\()?(?P<sign>{_SIGN})?\s*(?P<currency>{_CURRENCY})?\s*(?P<late_sign>{_SIGN})?"
        rf"(?=[{decimal}]?\d)(?P<whole>{grouped}|\d*)(?:[{decimal}](?P<fraction>\d*))?"
        rf"(?P<exponent>[eE][-+]?\d+)?\s*(?P<unit>{_CURRENCY}|{_UNIT})?(?(open)\))"
    )


_PATTERNS = {".": _pattern(".", ","), ",": _pattern(",", ".")}
_TRUTHS = {"true": 1.0, "false": 0.0}
ANSWERS = _TRUTHS | {"yes": 1.0, "no": 0.0, "y": 1.0, "n": 0.0, "t": 1.0, "f": 0.0}
_AMOUNT = r"(\d+(?:\.\d+)?)"
_DURATION = re.compile(  # "2h 50m", or as Python and pandas write one
    rf"(?:(-?\d+) ?d(?:ays?)?,? ?)?(?:\+?(\d+):(\d\d)(?::{_AMOUNT})?|(?:{_AMOUNT} ?h(?:ou)?r?s? ?)?"
    rf"(?:{_AMOUNT} ?m(?:in(?:ute)?s?)? ?)?(?:{_AMOUNT} ?s(?:ec(?:ond)?s?)?)?)",
    re.IGNORECASE,
)
_SECOND_PART = re.compile(r"[a-zA-Z],? ?\+?\d")
_LONGEST = 400  # characters; a float64 written out in full has fewer


def _unit(text: str) -> str:
    """One spelling for "Year" and "years"."""
    return text.lower().removesuffix("s") if len(text) > 3 else text.lower()


def parse(text: str, decimal: str) -> Parsed:
    """One cell's value and its unit, which may be "". None if it is no number."""
    match = _PATTERNS[decimal].fullmatch(text) if len(text) <= _LONGEST else None
    if match is None:
        return (_TRUTHS[text.lower()], TRUTH) if text.lower() in _TRUTHS else None
    bracket, sign, currency, late_sign, whole, fraction, exponent, unit = match.groups("")
    if sign and late_sign:
        return None
    value = float(f"{''.join(filter(str.isdecimal, whole))}.{fraction}{exponent}")
    is_negative = bracket or (sign or late_sign) not in ("", "+")
    return -value if is_negative else value, currency.lower() + _unit(unit)


def decimal_marks(text: str) -> str:
    """The decimal marks under which a cell is a number."""
    return "".join(mark for mark in ".," if parse(text, mark))


def proven_decimal(texts: Iterable[str]) -> str | None:
    """The decimal mark that most of these cells prove, if any does. `1,200` proves nothing."""
    marks = Counter(map(decimal_marks, texts))
    return "," if marks[","] > marks["."] else "." if marks["."] else None


def _duration(text: str) -> float:
    """In seconds, or NaN."""
    if len(text) > _LONGEST or not (match := _DURATION.fullmatch(text)):
        return np.nan
    days, *parts = map(float, match.groups("0"))
    hours, minutes, seconds = np.add(parts[:3], parts[3:]).tolist()  # as a clock, or with units
    return float(60 * (60 * (24 * days + hours) + minutes) + seconds)


def _may_be_plain(text: str, cells: Cells) -> bool:
    return not text.strip("0123456789.,-+eE") or text in BLANKS or text in cells.frame.missing


def _cast(cells: Cells, decimal: str) -> Array | None:
    """A column that the frame's own library can convert, which is far faster than `parse`."""
    if cells.kind in ("number", "boolean", "duration"):
        return cells.floats
    if cells.series.dtype != nw.String:
        return None
    with suppress(ValueError, TypeError):
        first = cells.series.head(FIRST_CELLS).drop_nulls().to_list()
        if not all(_may_be_plain(str(text), cells) for text in first):
            return None  # at once, where Arrow would try every cell
        blank = cells.series.is_null() | cells.series.is_in([*BLANKS, *cells.frame.missing])
        texts = cells.series.filter(~blank) if blank.any() else cells.series
        if cells.frame.is_pandas and texts.str.contains("_", literal=True).any():
            return None  # Python takes "2024_01" for a number
        if decimal == ",":
            texts = texts.str.replace_all(".", "?", literal=True)
            texts = texts.str.replace_all(",", ".", literal=True)
        # Through a frame, where narwhals turns each library's refusal into a ValueError.
        numbers = texts.alias("x").to_frame().select(nw.col("x").cast(nw.Float64))["x"].to_numpy()
        if np.isfinite(numbers).all():
            values = np.full(len(cells), np.nan)
            values[~blank.to_numpy()] = numbers
            return values
    return None


def _decimal(cells: Cells) -> str:
    return cells.frame.decimal or proven_decimal(cells.sample) or "."


def _is_bare_unit(text: str, units: Container[str]) -> bool:
    """Whether this is a blank that kept its unit: "bhp", or "NaN bhp"."""
    number, _, unit = text.rpartition(" ")
    return _unit(unit) in units and is_gap(number)


def _is_money(unit: str) -> bool:
    return _IS_CURRENCY.fullmatch(unit) is not None


def _parse_all(cells: Cells, decimal: str) -> list[Parsed]:
    pairs = zip(cells.texts, cells.distinct[0], strict=True)
    return [parse(text, decimal if isinstance(value, str) else ".") for text, value in pairs]


def _count_units(parsed: Iterable[Parsed], counts: Iterable[int]) -> Counter[str]:
    units: Counter[str] = Counter()
    for found, count in zip(parsed, counts, strict=False):
        if found:
            units[ANY_UNIT if found == (0, "") else found[1]] += count
    return units


def is_boolean(cells: Cells) -> bool:
    if cells.kind == "text":
        return bool(cells.sample) and all(text.lower() in _TRUTHS for text in cells.sample)
    return cells.kind == "boolean"


def is_plain(cells: Cells) -> bool:
    """Whether the column holds bare numbers and blanks alone."""
    return cells.once(_cast, cells.frame.decimal or ".") is not None


def is_duration(cells: Cells) -> bool:
    """It takes a cell of two parts, such as "2h 50m", to tell them from metres or times of day."""
    if cells.kind != "text" or is_plain(cells):
        return cells.kind == "duration"
    found = {text: n for text, n in cells.sample.items() if not np.isnan(_duration(text))}
    return 2 * sum(found.values()) > cells.sample.total() and any(map(_SECOND_PART.search, found))


def is_numeric(cells: Cells) -> bool:
    """Whether the column is meant as numbers, though some cells may not be. True if it is empty."""
    if cells.kind != "text":
        return cells.kind in ("number", "duration")
    if is_plain(cells) or not cells.sample or is_duration(cells):
        return True
    decimal = _decimal(cells)
    units = _count_units((parse(text, decimal) for text in cells.sample), cells.sample.values())
    del units[TRUTH]
    total = sum(n for text, n in cells.sample.items() if not _is_bare_unit(text, units))
    bare = (n for unit, n in units.items() if unit in ("", "%", ANY_UNIT) or _is_money(unit))
    if 2 * sum(bare) > total:
        return True
    total -= units.pop(ANY_UNIT, 0)
    counts = [count for _, count in units.most_common(MAX_UNITS)]
    is_untidy = sum(counts) > CLEAR_MAJORITY * total and len(cells.sample) > FEW_VALUES
    return counts == [total] or is_untidy


@dataclass(frozen=True)
class Notation:
    """How a column's numbers are written. A number without a unit is in the first of `units`."""

    decimal: str = "."
    units: tuple[str, ...] = ("",)
    duration: bool = False  # if so, they are seconds

    @classmethod
    def learn(cls, cells: Cells) -> Notation:
        if cells.kind == "boolean":
            return cls(units=(TRUTH,))
        if (duration := is_duration(cells)) or is_plain(cells):
            return cls(cells.frame.decimal or ".", duration=duration)
        decimal = _decimal(cells)
        units = _count_units(cells.once(_parse_all, decimal), np.bincount(cells.codes).tolist())
        del units[ANY_UNIT]
        ranked = sorted(units, key=lambda unit: (-units[unit], unit)) or [""]
        if ranked[0] == "" or _is_money(ranked[0]):  # so "12o" is a slip, and "12" is "£12"
            ranked = [unit for unit in ranked if unit == "%" or _is_money(unit)] or [""]
            ranked = [""] if ranked[0] == "%" else ranked
        return cls(decimal, tuple(ranked[:MAX_UNITS]))

    def __str__(self) -> str:
        if self.duration:
            return "duration in seconds"
        unit = f" in {' or '.join(map(repr, self.units))}" if any(self.units) else ""
        return TRUTH if self.units == (TRUTH,) else f"number{unit}"

    def read(self, cells: Cells) -> Reading:
        decimal = cells.frame.decimal or self.decimal
        if (cast := cells.once(_cast, decimal)) is not None:
            reading = Reading(cast, np.zeros(len(cast), bool))
        else:
            values, _, blanks = self._parse(cells)
            reading = cells.reading(values, TRUTH if TRUTH in self.units else f"a {self}", blanks)
        values = reading.values
        cells.refuse(np.isinf(values), "is not a finite number")
        missing = (parse(text, decimal) or parse(text, ".") for text in cells.frame.missing)
        if markers := [found[0] for found in missing if found]:
            return reading._replace(values=np.where(np.isin(values, markers), np.nan, values))
        return reading

    def read_units(self, cells: Cells) -> Array:
        """Each row's position among `units`, NaN for a blank."""
        return self._parse(cells)[1][cells.codes]

    def _parse(self, cells: Cells) -> tuple[Array, Array, Mask]:
        """Of each distinct cell: its value, its unit's position, and whether it is blank."""
        positions = {"": 0} | {unit: j for j, unit in enumerate(self.units)}
        values, units = np.full((2, len(cells.texts)), np.nan)
        blanks = cells.blanks.copy()
        parsed = cells.once(_parse_all, cells.frame.decimal or self.decimal)
        for j in np.flatnonzero(~blanks).tolist():
            text, found = cells.texts[j], parsed[j]
            if found and found[1] in positions:
                values[j], units[j] = found[0], positions[found[1]]
            elif found and found[1] == "%" and cells.frame.fractions:
                values[j], units[j] = found[0] / 100, 0
            elif self.duration:
                values[j] = _duration(text)
            elif self.units == (TRUTH,):
                values[j] = ANSWERS.get(text.lower(), np.nan)
            else:
                blanks[j] = _is_bare_unit(text, self.units)
        return values, units, blanks


def read(cells: Cells) -> Array:
    """The values of a column that stands alone, such as a target: in one unit, and no strays."""
    notation = Notation.learn(cells)
    return cells.without_strays(replace(notation, units=notation.units[:1]).read(cells))
