"""Dates and times as people write them, read as seconds since 1970.

Cells that differ only in their digits share a shape, such as "00/00/0000". Each shape is matched
once, and NumPy then takes the fields from all its cells together.
"""

import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from itertools import compress
lazy from zoneinfo import ZoneInfo

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from cykrr._data import numerals
from cykrr._data.frames import Cells, Reading
from cykrr._types import Array

DAY = 86_400.0
YEAR = 365.2425 * DAY
ORDERS = ("dmy", "mdy", "ymd")
USUAL_YEARS = (1600, 2200)  # a column that is mostly outside them holds codes
CENTURY_PIVOT = 69  # as in POSIX, the years 69 to 99 are in the 1900s
SHORTEST_MONTH = 28

_GIVEN_ORDER = {True: "dmy", False: "mdy", None: None}  # by `day_first`
_MONTHS = (
    *("january", "february", "march", "april", "may", "june", "july"),
    *("august", "september", "october", "november", "december"),
)
_MONTH_NUMBERS = {name[:3]: number for number, name in enumerate(_MONTHS, 1)}
_NAME = rf"(?P<name>{'|'.join([*_MONTHS, 'sept', *_MONTH_NUMBERS])})"
_DAY = r"(?P<day>00?)(?:st|nd|rd|th)?"
_YEAR = r"'?(?P<year>0000|00)"
_GAP = r"[-/.,\s]"
_DATES = [
    re.compile(rf"[\s,]*{pattern}[\s,.]*")
    for pattern in (
        r"(?P<year>0000)[-/.]\s?(?P<month>00?)[-/.]\s?(?P<day>00?)(?:/0000-00-00)?",  # or a week
        r"(?P<year>0000)(?P<month>00)(?P<day>00)",
        r"(?P<day>00?)(?P<mark>[-/.])\s?(?P<month>00?)(?P=mark)\s?(?P<year>0000|00)",
        rf"{_DAY}(?: of)?{_GAP}*{_NAME}{_GAP}*{_YEAR}",
        rf"{_NAME}{_GAP}*{_DAY}{_GAP}+{_YEAR}",
        rf"(?P<year>0000){_GAP}*{_NAME}(?:{_GAP}*{_DAY})?",
        rf"{_NAME}{_GAP}*{_YEAR}",
        r"(?P<year>0000)[-/m](?P<month>00?)",
        r"(?P<month>00?)[-/](?P<year>0000)",
        r"(?P<year>0000)[-\s]?q(?P<quarter>0)",
        r"q(?P<quarter>0)[-/\s](?P<year>0000)",
    )
]
_CLOCK = re.compile(
    r"(?:(?P<iso>(?<=0)t)|\bat\s|(?<!0))(?P<hour>(?(iso)00?|0{1,3}(?=:|\s?[ap]\.?m)))"
    r"(?::?(?P<minute>00))?"
    r"(?::?(?P<second>00)(?:[.,](?P<fraction>0{1,9}))?)?\s?(?P<half>[ap]\.?m\b\.?)?"
    r"(?:\s?(?P<utc>z|utc|gmt)|\s[a-z]{1,3}t\b)?"
    r"(?:\s?(?P<sign>[-+])(?P<zone_hour>00):?(?P<zone_minute>00)?)?"
)
_NO_YEAR = re.compile(rf"(?:{_DAY}{_GAP}*{_NAME})?")  # as a timetable puts beside a time
_WEEKDAY = re.compile(r"^(mon|tues?|wed(nes)?|thu(rs?)?|fri|sat(ur)?|sun)(day)?\b\.?")
_SHAPE = bytes.maketrans(
    b"123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ", b"000000000abcdefghijklmnopqrstuvwxyz"
)
_LONGEST = 64  # characters

_FIELDS = np.dtype(
    [
        *((name, np.int64) for name in ("year", "month", "day")),  # as if the day came first
        ("clock", np.float64),  # seconds from midnight; NaN for an unknown shape
        ("offset", np.float64),  # seconds ahead of UTC
        ("has_date", bool),
        ("zoned", bool),
        ("short_year", bool),
        ("mark", "S1"),  # the separator, if the order of the fields is in doubt
    ]
)
type Fields = NDArray[np.void]


def _blanked(text: str, match: re.Match[str] | None) -> str:
    if match is None:
        return text
    return text[: match.start()] + " " * len(match[0]) + text[match.end() :]


def _number(digits: NDArray[np.uint8], match: re.Match[str], name: str, default: int = 0) -> Array:
    if not match.groupdict().get(name):
        return np.full(len(digits), float(default))
    start, end = match.span(name)
    return np.asarray(digits[:, start:end] @ 10.0 ** np.arange(end - start)[::-1])


def _clock_seconds(digits: NDArray[np.uint8], clock: re.Match[str], has_date: bool) -> Array:
    names = "hour", "minute", "second", "fraction"
    hour, minute, second, fraction = (_number(digits, clock, name) for name in names)
    last_hour = 12 if clock["half"] else 24 if has_date else np.inf  # a duration has no last hour
    is_valid = (hour <= last_hour) & (minute < 60) & (second <= 60)
    if clock["half"]:
        hour = hour % 12 + 12 * clock["half"].startswith("p")
    second += fraction / 10 ** len(clock["fraction"] or "")
    return np.where(is_valid, 60 * (60 * hour + minute) + second, np.nan)


def _read_shape(shape: str, digits: NDArray[np.uint8]) -> Fields | None:
    clock = _CLOCK.search(shape)
    rest = _blanked(_blanked(shape, clock), _WEEKDAY.match(shape))
    date = next(filter(None, (pattern.fullmatch(rest) for pattern in _DATES)), None)
    if not date and not (clock and _NO_YEAR.fullmatch(_blanked(shape, clock).strip())):
        return None
    fields = np.zeros(len(digits), _FIELDS)
    if clock:
        fields["clock"] = _clock_seconds(digits, clock, date is not None)
        fields["zoned"] = bool(clock["utc"] or clock["sign"])
        minutes = 60 * _number(digits, clock, "zone_hour") + _number(digits, clock, "zone_minute")
        fields["offset"] = minutes * (-60 if clock["sign"] == "-" else 60)
    if date:
        parts = date.groupdict("")
        month = _number(digits, date, "month", _MONTH_NUMBERS.get(parts.get("name", "")[:3], 0))
        fields["month"] = 3 * _number(digits, date, "quarter") - 2 if "quarter" in parts else month
        fields["year"] = _number(digits, date, "year")
        fields["day"] = _number(digits, date, "day", 1)
        fields["has_date"] = True
        fields["short_year"] = len(parts["year"]) == 2
        fields["mark"] = parts.get("mark", "")
    return fields


def _split(texts: list[str]) -> Fields:
    """The fields of each text."""
    fields = np.zeros(len(texts), _FIELDS)
    fields["clock"] = np.nan
    short = (text if len(text) <= _LONGEST and "\n" not in text else "" for text in texts)
    joined = "\n".join(short).replace("\u202f", " ").encode("ascii", "replace")
    rows_by_shape = defaultdict(list)
    for row, shape in enumerate(joined.translate(_SHAPE).split(b"\n")):
        rows_by_shape[shape].append(row)
    characters = np.frombuffer(joined, np.uint8)
    starts = np.append(0, np.flatnonzero(characters == ord("\n")) + 1)
    for shape, listed in rows_by_shape.items():
        if b"0" in shape:
            rows = np.array(listed)
            digits = sliding_window_view(characters, len(shape))[starts[rows]] - ord("0")
            if (found := _read_shape(shape.decode(), digits)) is not None:
                fields[rows] = found
    return fields


def _split_all(cells: Cells) -> Fields:
    return _split(cells.texts)


def _seconds(fields: Fields, order: str) -> Array:
    """On the cells' own clocks. NaN where the fields, in this order, are no date."""
    year, month, day = fields["year"], fields["month"], fields["day"]
    in_doubt = fields["mark"] != b""
    if order == "mdy":
        month, day = np.where(in_doubt, [day, month], [month, day])
    elif order == "ymd":
        year, day = np.where(in_doubt, [day, year], [year, day])
    year = year + fields["short_year"] * np.where(year < CENTURY_PIVOT, 2000, 1900)
    months = 12 * (year - 1970) + month - 1
    first, end = np.array([months, months + 1]).astype("M8[M]").astype("M8[D]").astype(np.int64)
    is_valid = (month >= 1) & (month <= 12) & (day >= 1) & (day <= end - first)
    days = np.where(fields["has_date"], np.where(is_valid, first + day - 1, np.nan), 0)
    seconds: Array = days * DAY + fields["clock"]
    return seconds


def _possible_orders(fields: Fields) -> list[str]:
    """The orders that the cells leave open. If no cell depends on the order, any one will do."""
    fields = fields[fields["mark"] != b""]
    if not len(fields):
        return ["dmy"]
    valid = {order: np.isfinite(_seconds(fields, order)).sum() for order in ORDERS}
    orders = [order for order in ORDERS if valid[order] == max(valid.values())]
    if "ymd" not in orders or len(orders) == 1:
        return orders
    # Two-digit years. A field that runs through a whole month is the day.
    first_is_day, last_is_day = (
        len(np.unique(fields[name])) >= SHORTEST_MONTH for name in ("day", "year")
    )
    if last_is_day and not first_is_day:
        return ["ymd"]
    is_iso_like = (fields["mark"] == b"-").all() and first_is_day == last_is_day
    return orders if is_iso_like else orders[:-1]


def is_dated(cells: Cells) -> bool:
    """Whether the column is meant as dates or times, though some cells may not be."""
    if cells.kind != "text" or numerals.is_plain(cells) or numerals.is_duration(cells):
        return cells.kind == "time"
    fields = _split(list(cells.sample))
    years = 1970 + _seconds(fields, _possible_orders(fields)[0]) / YEAR
    is_date = (years > USUAL_YEARS[0]) & (years < USUAL_YEARS[1])
    count = sum(compress(cells.sample.values(), is_date))
    is_digits = any(map(str.isdecimal, cells.sample))  # which are dates only by `are_compact`
    months = fields["month"]  # or, in seasons such as "2019-20", the next year
    is_seasons = months.max(initial=0) > 12 and np.mean(months == (fields["year"] + 1) % 100) > 0.5
    return 2 * count > cells.sample.total() and not (is_digits or is_seasons)


def are_compact(values: Array) -> bool:
    """Whether these numbers are all dates, such as 20241231."""
    if not (values.min() > 1900_00_00 and values.max() < 2100_00_00):
        return False
    texts = [f"{value:.15g}" for value in np.unique(values)]
    return bool(np.isfinite(_seconds(_split(texts), "dmy")).all())


def _zone_offsets(instants: Array, zone: str) -> Array:
    """The seconds by which a zone is ahead of UTC. Only days when that changes are gone through."""

    def at(times: Array) -> Array:
        moments = (datetime.fromtimestamp(0, UTC) + timedelta(seconds=time) for time in times)
        offsets = (moment.astimezone(ZoneInfo(zone)).utcoffset() for moment in moments)
        return np.array([offset.total_seconds() if offset else 0.0 for offset in offsets])

    instants = np.nan_to_num(instants).clip(*(np.subtract(USUAL_YEARS, 1970) * YEAR))
    days, rows = np.unique(instants // DAY * DAY, return_inverse=True)
    offsets, by_night = at(days)[rows], at(days + DAY)[rows]
    offsets[offsets != by_night] = at(instants[offsets != by_night])
    return offsets


@dataclass(frozen=True)
class Calendar:
    """How a column's dates are written, and whose clock the model keeps: by default, UTC's."""

    order: str | None = None  # None if no training cell depended on it
    zoned: bool = False
    has_date: bool = True  # or else it holds times of day, or durations
    zone: str | None = None  # by name
    offsets: tuple[float, ...] = ()  # in training, the least first. Each cell keeps its own clock

    @classmethod
    def learn(cls, cells: Cells) -> Calendar:
        if cells.kind == "time":
            if cells.zone in (None, "UTC"):
                return cls(zoned=bool(cells.zone))
            with suppress(LookupError, ValueError, OSError):  # an offset, and no name
                return cls(zoned=True, zone=ZoneInfo(cells.zone).key)
            return cls(zoned=True, offsets=_distinct_offsets(cells.offsets))
        fields = cells.once(_split_all)
        counts = np.bincount(cells.codes, minlength=len(fields))[np.isfinite(fields["clock"])]
        fields = fields[np.isfinite(fields["clock"])]
        orders = _possible_orders(fields)
        is_settled = len(orders) == 1 and (fields["mark"] != b"").any()
        return cls(
            _GIVEN_ORDER[cells.frame.day_first] or (orders[0] if is_settled else None),
            bool(2 * counts @ fields["zoned"] > counts.sum()),
            bool(2 * counts @ fields["has_date"] >= counts.sum()),
            offsets=_distinct_offsets(fields["offset"]),
        )

    def __str__(self) -> str:
        clock = self.zone or ("local time" if self.offsets else "UTC")
        return ("date" if self.has_date else "time") + f" in {clock}" * self.zoned

    def read(self, cells: Cells) -> Reading:
        """The column's seconds, on the model's clock."""
        if cells.kind == "time":
            cells.refuse(~np.isnan(cells.floats) & (not self.has_date), "is not a time of day")
            reading = Reading(cells.floats, np.zeros(len(cells), bool))
            if cells.zone == self.zone and self.zoned == bool(self.zone):  # the same clock
                return reading
            zoned, offsets = np.array(bool(cells.zone)), cells.offsets if cells.zone else 0.0
        else:
            reading, fields = self._read_text(cells), cells.once(_split_all)
            zoned, offsets = fields["zoned"][cells.codes], fields["offset"][cells.codes]
        problem = f"has {'no' if self.zoned else 'a'} time zone, unlike most of the training cells"
        cells.refuse((zoned != self.zoned) & ~np.isnan(reading.values), problem)
        instants = reading.values - offsets
        if self.zone:
            return reading._replace(values=instants + _zone_offsets(instants, self.zone))
        if self.offsets:  # a cell in UTC does not say what the local time is
            return reading._replace(values=instants + np.where(offsets, offsets, self.offsets[0]))
        return reading._replace(values=instants)

    def _read_text(self, cells: Cells) -> Reading:
        fields = cells.once(_split_all)
        is_read = ~cells.blanks & (fields["has_date"] == self.has_date)
        order = _GIVEN_ORDER[cells.frame.day_first] or self.order
        seconds, *others = (
            np.where(is_read, _seconds(fields, each), np.nan)
            for each in ([order] if order else _possible_orders(fields))
        )
        for other in others:
            differs = (other != seconds) & ~np.isnan(seconds)
            problem = "could be more than one date: no cell shows the order of day, month and year"
            cells.refuse(differs[cells.codes], problem, "order")
        # A date in another order is no stray: it casts doubt on the cells that seem to fit.
        unread = is_read & np.isnan(seconds)
        unread[unread] = np.any([np.isfinite(_seconds(fields[unread], o)) for o in ORDERS], axis=0)
        problem = f"is not a date in the order {order or 'of the rest'}"
        cells.refuse(unread[cells.codes], problem, "order")
        return cells.reading(seconds, "a date" if self.has_date else "a time of day", cells.blanks)


def _distinct_offsets(offsets: Array) -> tuple[float, ...]:
    distinct = np.unique(offsets[~np.isnan(offsets)])
    return tuple(sorted(distinct.tolist(), key=abs)) if distinct.any() else ()


def read(cells: Cells) -> Array:
    """The seconds in UTC of a column that stands alone."""
    return cells.without_strays(replace(Calendar.learn(cells), zone=None, offsets=()).read(cells))
