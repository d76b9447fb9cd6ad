"""What one column becomes. An encoder reads a cell as one number, and expands that to features."""

import unicodedata
from abc import ABC, abstractmethod
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import ClassVar, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from cykrr._data import numerals
from cykrr._data.dates import DAY, Calendar
from cykrr._data.frames import BLANKS, Cells, Label
from cykrr._data.numerals import Notation
from cykrr._types import Array, Index

PERIODS = {"day": 1.0, "week": 7.0, "year": 365.2425}  # in days
MAX_CATEGORIES = 200


class Feature(NamedTuple):
    """One column of the encoded table."""

    name: str
    source: Label
    kind: Literal["number", "elapsed", "cycle", "category", "blank", "unit"]
    category: str | None = None


def _name(label: Label) -> str:
    return label if isinstance(label, str) else f"column {label}"


@dataclass(frozen=True)
class Encoder(ABC):
    kind: ClassVar[str]
    position: int  # of its column, in the training frame

    @abstractmethod
    def features(self, label: Label) -> list[Feature]: ...

    @abstractmethod
    def describe(self) -> str: ...

    @abstractmethod
    def read(self, cells: Cells) -> Array:
        """One number for each cell."""

    @abstractmethod
    def expand(self, values: Array, out: Array) -> None:
        """Write the features of what `read` gave into `out`, which holds zeros."""

    def extended(self, cells: Cells) -> Self:
        """The same, with features after its own for what these cells have and training had not."""
        return self


@dataclass(frozen=True)
class Quantity(Encoder):
    """A column whose values have an order."""

    fill: float | None = None  # the training median; None refuses blanks
    had_blanks: bool = False  # if so, one more feature marks them
    limits: tuple[float, float] | None = None  # the training range

    def is_far(self, values: Array) -> NDArray[np.bool_]:
        """Which values lie outside the training range by more than half its width."""
        low, high = self.limits or (-np.inf, np.inf)
        return (values < low - (high - low) / 2) | (values > high + (high - low) / 2)

    def extended(self, cells: Cells) -> Self:
        return replace(self, had_blanks=self.had_blanks or bool(np.isnan(self.read(cells)).any()))

    def _blank_feature(self, label: Label) -> list[Feature]:
        return [Feature(f"{_name(label)} is blank", label, "blank")] * self.had_blanks

    def _blank_note(self) -> str:
        return "; blanks get the median, and a feature that marks them" * self.had_blanks

    def _expand_filled(self, values: Array, out: Array) -> None:
        blank = np.isnan(values)
        out[:, 0] = values
        out[blank, 0] = self.fill or 0.0
        if self.had_blanks:
            out[:, -1] = blank


@dataclass(frozen=True)
class Numbers(Quantity):
    kind = "number"
    notation: Notation = field(default_factory=Notation)

    def features(self, label: Label) -> list[Feature]:
        return [Feature(_name(label), label, "number"), *self._blank_feature(label)]

    def describe(self) -> str:
        units = self.notation.units
        if units == (numerals.TRUTH,):
            return numerals.TRUTH + self._blank_note()
        unit = f" in {' or '.join(map(repr, units))}" if any(units) else ""
        return f"number{unit}{self._blank_note()}"

    def read(self, cells: Cells) -> Array:
        values = self.notation.read(cells)
        if self.fill is None:
            cells.refuse(np.isnan(values), "is blank, and the model has no value for it", "blank")
        return values

    def expand(self, values: Array, out: Array) -> None:
        self._expand_filled(values, out)


@dataclass(frozen=True)
class Units(Encoder):
    """Says which unit each number has, in a column that mixes them."""

    kind = "unit"
    notation: Notation

    def features(self, label: Label) -> list[Feature]:
        units = self.notation.units
        return [Feature(f"{_name(label)} in {unit!r}", label, "unit", unit) for unit in units]

    def describe(self) -> str:
        return "a feature marks each unit, and none is converted"

    def read(self, cells: Cells) -> Array:
        return self.notation.read_units(cells)

    def expand(self, values: Array, out: Array) -> None:
        _one_hot(values, out)


@dataclass(frozen=True)
class Dates(Quantity):
    """Days since `origin`, and a point on a circle for each calendar cycle."""

    kind = "date"
    calendar: Calendar = field(default_factory=Calendar)
    origin: float = 0.0  # in days since 1970
    cycles: tuple[str, ...] = ()

    def features(self, label: Label) -> list[Feature]:
        name = _name(label)
        waves = [f"{name}, {wave} of {cycle}" for cycle in self.cycles for wave in ("sin", "cos")]
        return [
            Feature(f"{name}, in days", label, "elapsed"),
            *(Feature(wave, label, "cycle") for wave in waves),
            *self._blank_feature(label),
        ]

    def describe(self) -> str:
        parts = ", ".join(["elapsed time", *(f"time of {cycle}" for cycle in self.cycles)])
        return f"{'date' if self.calendar.has_date else 'time'}: {parts}{self._blank_note()}"

    def read(self, cells: Cells) -> Array:
        return self.calendar.read(cells) / DAY - self.origin

    def expand(self, values: Array, out: Array) -> None:
        self._expand_filled(values, out)
        days = out[:, 0] + self.origin
        for j, cycle in enumerate(self.cycles):
            turns = (days if cycle == "day" else np.floor(days)) / PERIODS[cycle]
            angles = 2 * np.pi * (turns - np.floor(turns))
            out[:, 1 + 2 * j] = np.sin(angles)
            out[:, 2 + 2 * j] = np.cos(angles)


def _tidy(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).split())


def category_key(text: str) -> str:
    """What the spellings of one category share."""
    return "" if text in BLANKS else _tidy(text).casefold()


def _value(text: str) -> float | None:
    """The number that a reader of files would make of this text: 501 of "00501"."""
    found = numerals.parse(text, ".")
    return found[0] if found and found[1] in ("", numerals.TRUTH) else None


def _one_hot(values: Array, out: Array) -> None:
    rows = np.flatnonzero(values >= 0)
    out[rows, values[rows].astype(np.intp)] = 1.0


@dataclass(frozen=True)
class Categories(Encoder):
    """An indicator for each category. Any other text sets none of them."""

    kind = "text"
    categories: tuple[str, ...]
    n_rare: int = 0  # the training categories that have no indicator
    exact: bool = False  # whether letter case, and the spelling of a blank, count

    def features(self, label: Label) -> list[Feature]:
        name = _name(label)
        return [
            Feature(f"{name} = {text}" if text else f"{name} is blank", label, "category", text)
            for text in self.categories
        ]

    def describe(self) -> str:
        rare = f", and {self.n_rare:,} rare ones taken as one" if self.n_rare else ""
        return f"text, {len(self.categories)} categories{rare}"

    def read(self, cells: Cells) -> Array:
        """Each cell's position among the categories, or NaN."""
        if self.exact:
            index = {text: j for j, text in enumerate(self.categories)}
            blanks = [index[text] for text in self.categories if text in BLANKS]
            index = {"NaN": blanks[0]} | index if blanks else index  # pandas's
            keys = list(map(_tidy, cells.texts))
        else:
            index = {category_key(text): j for j, text in enumerate(self.categories)}
            keys = category_keys(cells)
        if cells.kind not in ("string", "other") or not self.exact:
            by_value = {_value(text): j for text, j in index.items()}
            by_value.pop(None, None)
            unknown = [key for key in keys if key not in index] if by_value else []
            index |= {key: by_value[value] for key in unknown if (value := _value(key)) in by_value}
        return np.array([index.get(key, np.nan) for key in keys], dtype=np.float64)[cells.codes]

    def extended(self, cells: Cells) -> Self:
        """Where some categories were too rare for a feature, a new one must at least repeat."""
        names, codes = classes(cells)
        counts = Counter(np.array([*names, ""], object)[codes[np.isnan(self.read(cells))]])
        room = max(MAX_CATEGORIES - len(self.categories), 0)
        new = [name for name, count in counts.most_common(room) if count > bool(self.n_rare)]
        return replace(self, categories=(*self.categories, *sorted(new, key=category_key)))

    def expand(self, values: Array, out: Array) -> None:
        _one_hot(values, out)


def category_keys(cells: Cells) -> list[str]:
    pairs = zip(cells.texts, cells.blanks.tolist(), strict=True)
    return ["" if blank else category_key(text) for text, blank in pairs]


def classes(cells: Cells) -> tuple[list[str], Index]:
    """The categories in order, each in its commonest spelling, and each row's: -1 for a blank."""
    keys = category_keys(cells)
    counts: Counter[tuple[str, str]] = Counter()
    for key, text, count in zip(keys, cells.texts, np.bincount(cells.codes).tolist(), strict=False):
        counts[key, text] += count
    ranked = sorted(counts, key=lambda spelling: (counts[spelling], spelling))
    spellings = {key: text for key, text in ranked if key}  # the last one stays
    index = {key: j for j, key in enumerate(sorted(spellings))}
    codes = np.array([index.get(key, -1) for key in keys], dtype=np.intp)
    return [_tidy(spellings[key]) for key in index], codes[cells.codes]
