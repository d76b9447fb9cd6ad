"""What one column becomes. An encoder reads a cell as one number, and expands that to features."""

import unicodedata
from abc import ABC, abstractmethod
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import ClassVar, Literal, NamedTuple, Self

import numpy as np

from cykrr._data import numerals
from cykrr._data.dates import DAY, Calendar
from cykrr._data.frames import BLANKS, Cells, Label, Mask, Reading, count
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
    def read(self, cells: Cells) -> Reading: ...

    def expand(self, values: Array, out: Array) -> None:
        """Write the features of what `read` gave into zeros: here, a 1 at each position."""
        rows = np.flatnonzero(values >= 0)
        out[rows, values[rows].astype(np.intp)] = 1.0

    def extended(self, cells: Cells) -> Self:
        """The same, with features after its own for what these cells have and training had not."""
        return self


@dataclass(frozen=True)
class Quantity(Encoder):
    """A column whose values have an order."""

    fill: float | None = None  # the training median; None refuses blanks
    had_blanks: bool = False  # if so, one more feature marks them
    limits: tuple[float, float] | None = None  # the training range
    n_strays: int = 0  # the training cells that were read as blanks
    strays: str = ""  # a few of them, quoted

    def is_far(self, values: Array) -> Mask:
        """Which values lie outside the training range by more than half its width."""
        low, high = self.limits or (-np.inf, np.inf)
        return (values < low - (high - low) / 2) | (values > high + (high - low) / 2)

    def features(self, label: Label) -> list[Feature]:
        return [Feature(f"{_name(label)} is blank", label, "blank")] * self.had_blanks

    def describe(self) -> str:
        strays = f"; {count(self.n_strays, 'stray cell')} ({self.strays}) read as blank"
        blanks = "; blanks get the median, and a feature that marks them"
        return strays * bool(self.n_strays) + blanks * self.had_blanks

    def expand(self, values: Array, out: Array) -> None:
        blank = np.isnan(values)
        out[:, 0] = values
        out[blank, 0] = self.fill or 0.0
        if self.had_blanks:
            out[:, -1] = blank

    def extended(self, cells: Cells) -> Self:
        has_blanks = bool(np.isnan(self.read(cells).values).any())
        return replace(self, had_blanks=self.had_blanks or has_blanks)


@dataclass(frozen=True)
class Numbers(Quantity):
    kind = "number"
    notation: Notation = field(default_factory=Notation)

    def features(self, label: Label) -> list[Feature]:
        return [Feature(_name(label), label, "number"), *super().features(label)]

    def describe(self) -> str:
        return f"{self.notation}{super().describe()}"

    def read(self, cells: Cells) -> Reading:
        reading = self.notation.read(cells)
        if self.fill is None:
            blank = np.isnan(cells.without_strays(reading))
            cells.refuse(blank, "is blank, and the model has no value for it", "blank")
        return reading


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

    def read(self, cells: Cells) -> Reading:
        return Reading(self.notation.read_units(cells), np.zeros(len(cells), bool))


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
        cycles = [Feature(wave, label, "cycle") for wave in waves]
        return [Feature(f"{name}, in days", label, "elapsed"), *cycles, *super().features(label)]

    def describe(self) -> str:
        parts = ", ".join(["elapsed time", *(f"time of {cycle}" for cycle in self.cycles)])
        return f"{self.calendar}: {parts}{super().describe()}"

    def read(self, cells: Cells) -> Reading:
        reading = self.calendar.read(cells)
        return reading._replace(values=reading.values / DAY - self.origin)

    def expand(self, values: Array, out: Array) -> None:
        super().expand(values, out)
        days = out[:, 0] + self.origin
        for j, cycle in enumerate(self.cycles):
            turns = (days if cycle == "day" else np.floor(days)) / PERIODS[cycle]
            angles = 2 * np.pi * (turns - np.floor(turns))
            out[:, 1 + 2 * j] = np.sin(angles)
            out[:, 2 + 2 * j] = np.cos(angles)


def tidy(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).split())


def category_key(text: str) -> str:
    """What the spellings of one category share."""
    return "" if text in BLANKS else tidy(text).casefold()


def category_keys(cells: Cells, declared: bool = False) -> list[str]:
    """The category of each of `cells.texts`: "" for a blank. Declared levels are all different."""
    pairs = zip(cells.texts, cells.blanks.tolist(), strict=True)
    if declared:
        return ["" if blank and text not in BLANKS else tidy(text) for text, blank in pairs]
    return ["" if blank else category_key(text) for text, blank in pairs]


def classes(cells: Cells, declared: bool = False) -> tuple[list[str], Index]:
    """The categories in order, each in its commonest spelling, and each row's: -1 for a blank."""
    keys = category_keys(cells, declared)
    counts: Counter[tuple[str, str]] = Counter()
    for key, text, n in zip(keys, cells.texts, np.bincount(cells.codes).tolist(), strict=False):
        counts[key, text] += n
    ranked = sorted(counts, key=lambda spelling: (counts[spelling], spelling))
    spellings = {key: text for key, text in ranked if key}  # the last one stays
    index = {key: j for j, key in enumerate(sorted(spellings, key=lambda k: (k.casefold(), k)))}
    codes = np.array([index.get(key, -1) for key in keys], dtype=np.intp)
    return [tidy(spellings[key]) for key in index], codes[cells.codes]


@dataclass(frozen=True)
class Categories(Encoder):
    """An indicator for each category. Any other text is a stray, and sets none of them."""

    kind = "text"
    categories: tuple[str, ...]
    n_rare: int = 0  # the training categories that have no indicator
    exact: bool = False  # version 1's rule: letter case, and the spelling of a blank, count
    declared: bool = False  # by a categorical type, so that "Aa", "AA" and "NA" are three
    answers: bool = False  # they are yes and no, which true and false or 1 and 0 also mean
    merged: tuple[str, ...] = ()  # some other spellings that training had
    baseline: str = ""  # the one value that training had, which needs no indicator

    def features(self, label: Label) -> list[Feature]:
        name = _name(label)
        return [
            Feature(f"{name} = {text}" if text else f"{name} is blank", label, "category", text)
            for text in self.categories
        ]

    def describe(self) -> str:
        rare = f", and {count(self.n_rare, 'rare one')} with no feature" if self.n_rare else ""
        names = {text.casefold(): text for text in (self.baseline, *self.categories)}
        merged = "".join(f"; {t!r} is read as {names[t.casefold()]!r}" for t in self.merged)
        kept = f"text, {len(self.categories) + bool(self.baseline)} categories{rare}"
        return (kept if self.categories else "left out: it has one value") + merged

    def read(self, cells: Cells) -> Reading:
        """Each cell's position among the categories: by its spelling, its key, or its value."""
        index = {self.baseline: -1} if self.baseline else {}
        index |= {text: j for j, text in enumerate(self.categories)}
        if self.exact:
            keys = list(map(tidy, cells.texts))
            keys[-1] = "NaN" if cells.frame.is_pandas else ""  # the nulls
            blanks = [j for text, j in index.items() if text in BLANKS]
            lookup = {"NaN": blanks[0]} | index if blanks else index
        else:
            keys = category_keys(cells)
            folded = {text: text.casefold() for text in index if not text or text not in BLANKS}
            twins = Counter(folded.values())
            lookup = {key: index[text] for text, key in folded.items() if twins[key] == 1}
        if cells.kind != "text" or not self.exact:
            by_value = {self._value(text): j for text, j in lookup.items()}
            by_value.pop(None, None)
            unknown = [key for key in keys if key not in lookup] if by_value else []
            lookup |= {key: by_value[v] for key in unknown if (v := self._value(key)) in by_value}
        found = [lookup.get(key, np.nan) for key in keys]
        if self.declared:
            found = list(map(index.get, category_keys(cells, declared=True), found, strict=True))
        values = np.array(found, dtype=np.float64)[cells.codes]
        return Reading(values, np.isnan(values))

    def _value(self, text: str) -> float | None:
        """The number that a reader of files would make of this text: 501 of "00501"."""
        if found := numerals.parse(text, "."):
            return found[0] if found[1] in ("", numerals.TRUTH) else None
        return numerals.ANSWERS.get(text) if self.answers else None

    def extended(self, cells: Cells) -> Self:
        """Where some categories were too rare for a feature, a new one must at least repeat."""
        declared = self.declared and cells.kind == "category"
        names, codes = classes(cells, declared)
        rows = np.array([*names, ""], object)[codes]
        known = (*self.categories, self.baseline or None)
        counts = Counter(rows if declared else rows[self.read(cells).strays])
        ranked = [name for name, n in counts.most_common() if n > bool(self.n_rare)]
        new = [name for name in ranked if name not in known]
        new = sorted(new[: max(MAX_CATEGORIES - len(self.categories), 0)], key=str.casefold)
        return replace(self, categories=(*self.categories, *new))
