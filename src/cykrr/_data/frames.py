"""Data frames of any library, read a column at a time through narwhals."""

import reprlib
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
lazy import narwhals as nw
lazy import pyarrow as pa

from cykrr._types import Array, Index, Input

type Label = str | int
type Labels = tuple[Label, ...]
type Mask = NDArray[np.bool_]
type Fault = Literal["stray", "order", "blank"]

# What pandas reads as missing, so that a file means the same whichever program opened it.
BLANKS = frozenset(
    {"", "NA", "N/A", "n/a", "#N/A", "#NA", "<NA>", "NaN", "nan", "-NaN", "-nan"}
    | {"NULL", "null", "None"}
)
_GAP_WORDS = frozenset({"na", "n/a", "n.a.", "nan", "nat", "null", "none"})
_GAP_MARKS = "-–—?. "
SAMPLE_ROWS = 2000  # the cells that decide what kind a column is
EXAMPLES = 5  # of cells, in a message

_REMEDIES = {
    "stray": "Correct the cell, or fit with a categorical column to have it read as text.",
    "order": "Convert the column to dates, or write them like 2024-12-31.",
    "blank": "Drop that row, or fill in a value.",
}


class CellError(ValueError):
    """A cell that cannot be read. Its `args` are the problem, row, column and `Fault`."""

    def __str__(self) -> str:
        problem, row, column, fault = self.args
        return f"row {row}, column {column!r}: {problem}. {_REMEDIES[fault]}"


class Reading(NamedTuple):
    """A column at one number a cell, which is NaN for a blank or a stray."""

    values: Array
    strays: Mask  # the cells that hold something else
    expected: str = ""  # what they are not


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def is_gap(text: str) -> bool:
    """Whether this stands for a blank among numbers or dates: `?`, `--`, `#DIV/0!` and the like."""
    is_spreadsheet_error = text.startswith("#") and text.endswith(("!", "?"))
    return is_spreadsheet_error or not text.strip(_GAP_MARKS) or text.lower() in _GAP_WORDS


def _as_text(value: object) -> str:
    if isinstance(value, float) and value.is_integer():  # whole numbers, in a column with blanks
        return str(int(value))
    return str(value).strip()


def _factorize(series: Any) -> tuple[list[Any], NDArray[np.integer[Any]]]:
    """The distinct values, and each row's position among them: -1 for a null.

    narwhals has no such operation, so this is the one place that calls each library.
    """
    native = series.to_native()
    if series.implementation.is_pandas_like():
        codes, values = native.factorize()
        return values.tolist(), codes
    arrow_type = getattr(native, "type", None)
    if hasattr(arrow_type, "freq"):  # pandas's periods
        return _factorize(nw.from_native(native.to_pandas(), series_only=True))
    is_usual = series.dtype in (nw.String, nw.Categorical, nw.Enum, nw.Int64, nw.Float64)
    if not is_usual or "view" in str(arrow_type):  # which the libraries' own functions may refuse
        index = {None: -1}
        rows = [index.setdefault(cell, len(index) - 1) for cell in series.to_list()]
        return list(index)[1:], np.array(rows, np.intp)
    if series.implementation.is_polars():
        values = native.drop_nulls().unique(maintain_order=True)
        codes = native.replace_strict(values, np.arange(len(values)), default=-1)
        return values.to_list(), codes.to_numpy()
    plain = native.cast(getattr(arrow_type, "value_type", arrow_type))
    coded = plain.dictionary_encode().combine_chunks()
    return coded.dictionary.to_pylist(), coded.indices.fill_null(-1).to_numpy()


def _seconds(times: Any) -> Array:
    """Of durations, or of times since 1970."""
    values = times.to_numpy()
    values = values - np.datetime64(0, "s") if values.dtype.kind == "M" else values
    return np.asarray(values / np.timedelta64(1, "s"))


@dataclass(frozen=True)
class Cells:
    """One column of a frame."""

    frame: Frame
    position: int
    _results: dict[object, Any] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.frame)

    @property
    def label(self) -> Label:
        return self.frame.labels[self.position]

    @property
    def series(self) -> Any:
        return self.frame.series[self.position]

    @cached_property
    def kind(self) -> Literal["number", "boolean", "duration", "time", "category", "text"]:
        """The type that the frame gives the column."""
        if self.frame.matrix is not None:
            return "number"
        dtype = self.series.dtype
        if dtype.is_numeric():
            return "number"
        if dtype == nw.Duration:
            return "duration"
        if dtype == nw.Boolean:
            return "boolean"
        if dtype in (nw.Datetime, nw.Date):
            return "time"
        if dtype in (nw.Categorical, nw.Enum):
            return "category"
        native = getattr(self.series.to_native(), "dtype", dtype)
        if dtype.is_nested() or getattr(native, "kind", None) == "c":
            raise ValueError(f"column {self.label!r} holds {native}. Split it, or drop it.")
        return "text"

    @property
    def zone(self) -> str | None:
        return getattr(self.series.dtype, "time_zone", None)

    @cached_property
    def floats(self) -> Array:
        """A column of numbers or booleans; NaN for a null. Times are seconds on their own clock."""
        if self.frame.matrix is not None:
            return self.frame.matrix[:, self.position]
        series = self.series
        if series.dtype == nw.Date:
            return _seconds(series.cast(nw.Datetime("ms")))
        if series.dtype.is_temporal():
            return _seconds(series.dt.replace_time_zone(None) if self.zone else series)
        if series.dtype in (nw.Boolean, nw.Decimal, nw.Int128, nw.UInt128):
            series = series.cast(nw.Float64)
        return np.asarray(series.to_numpy(), dtype=np.float64)

    @cached_property
    def offsets(self) -> Array:
        """The seconds by which each zoned time is ahead of UTC."""
        utc = self.series.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
        return np.round(self.floats - _seconds(utc))

    @cached_property
    def distinct(self) -> tuple[list[Any], Index]:
        """The distinct values, then NaN for the nulls; and each row's position among them."""
        try:
            values, codes = _factorize(self.series)
        except Exception as error:  # each library has its own, for types that it cannot compare
            raise ValueError(
                f"column {self.label!r} must hold numbers, text or dates: {error}"
            ) from None
        return [*values, np.nan], np.where(codes < 0, len(values), codes.astype(np.intp))

    @property
    def codes(self) -> Index:
        return self.distinct[1]

    @cached_property
    def texts(self) -> list[str]:
        """The distinct values as text without padding, which `codes` index."""
        return [*map(_as_text, self.distinct[0][:-1]), ""]

    @cached_property
    def blanks(self) -> Mask:
        """Which of `texts` stand for a blank."""
        blanks = np.fromiter(map(BLANKS.__contains__, self.texts), bool)
        if missing := {text.strip().casefold() for text in self.frame.missing}:
            blanks |= [text.casefold() in missing for text in self.texts]
        return blanks

    @cached_property
    def sample(self) -> Counter[str]:
        """Cells that hold something, from all along the column."""
        codes = self.codes[~self.blanks[self.codes]]
        rows = np.linspace(0, len(codes) - 1, min(len(codes), SAMPLE_ROWS)).astype(np.intp)
        texts = Counter(self.texts[code] for code in codes[rows].tolist())
        return Counter({text: n for text, n in texts.items() if not is_gap(text)})

    def reading(self, values: Array, expected: str, blanks: Mask) -> Reading:
        """From a value for each of `texts`. One without is a stray, unless it is some blank."""
        strays = np.isnan(values) & ~blanks
        strays[strays] = [not is_gap(self.texts[j]) for j in np.flatnonzero(strays)]
        return Reading(values[self.codes], strays[self.codes], expected)

    def without_strays(self, reading: Reading) -> Array:
        self.refuse(reading.strays, f"is not {reading.expected}")
        return reading.values

    def examples(self, rows: Mask) -> list[str]:
        """The first few different cells of these rows, quoted."""
        codes = np.unique(self.codes[rows])[:EXAMPLES]
        return [reprlib.repr(self.texts[code]) for code in codes]

    def once[T](self, read: Callable[..., T], *arguments: str) -> T:
        """`read(self, *arguments)`, remembered: learning a column asks for it several times."""
        if (read, arguments) not in self._results:
            self._results[read, arguments] = read(self, *arguments)
        result: T = self._results[read, arguments]
        return result

    def refuse(self, rows: Mask, problem: str, fault: Fault = "stray") -> None:
        """Raise for the first of these rows, if there is one. `problem` follows the cell."""
        if rows.any():
            row = int(rows.argmax())
            cell = "the cell" if fault == "blank" else reprlib.repr(self.texts[self.codes[row]])
            raise CellError(f"{cell} {problem}", row, self.label, fault)


@dataclass(frozen=True)
class Frame:
    """A pandas, polars or Arrow frame, with what its owner knows about how it is written."""

    native: Any
    labels: Labels = ()  # by position; the frame's own by default
    decimal: str | None = None  # by default a point, unless a column's cells prove a comma
    day_first: bool | None = None  # in dates like 01/02/2024; by default what the cells prove
    missing: Sequence[str] = ()  # more ways to write a blank; numbers match by value
    text: Sequence[Label] = ()  # columns of categories, whatever they look like
    keep: Sequence[Label] = ()  # columns that must not be left out
    fractions: bool = False  # whether 12% is also 0.12, as in a workbook

    def __post_init__(self) -> None:
        object.__setattr__(self, "labels", tuple(self.labels) or _own_labels(self.native))

    def __len__(self) -> int:
        return len(self.native)

    @property
    def is_pandas(self) -> bool:
        return hasattr(self.native, "iloc")

    def select(self, positions: Sequence[int]) -> Self:
        """These columns, in this order."""
        if list(positions) == list(range(len(self.labels))):
            return self
        if self.is_pandas:  # whose labels may repeat, and be of any type
            native = self.native.iloc[:, positions]
        else:
            native = self._table[:, list(positions)].to_native()
        return replace(self, native=native, labels=tuple(self.labels[j] for j in positions))

    def take(self, rows: Index) -> Self:
        """These rows, which are in order."""
        if len(rows) == len(self):
            return self
        native = self.native.iloc[rows] if self.is_pandas else self._table[rows].to_native()
        return replace(self, native=native)

    @cached_property
    def _table(self) -> Any:
        table = nw.from_native(self.native, eager_only=True)
        if _is_arrow(self.native):  # whose functions do not take its own string views
            views = [each.name for each in self.native.schema if str(each.type) == "string_view"]
            return table.with_columns(table[name].cast(nw.String) for name in views)
        return table

    @cached_property
    def matrix(self) -> Array | None:
        """A pandas frame of numbers alone, at once and often without a copy; else None."""
        if self.is_pandas and all(dtype.kind in "fiu" for dtype in self.native.dtypes):
            return np.asarray(self.native.to_numpy(np.float64, na_value=np.nan))
        return None

    @cached_property
    def series(self) -> list[Any]:
        """Each column, as narwhals's."""
        if self.is_pandas:
            return [nw.from_native(column, series_only=True) for _, column in self.native.items()]
        return list(self._table.iter_columns())

    @cached_property
    def index(self) -> list[Any]:
        """The columns of an Arrow table in which pandas stored its index."""
        stored = self.native.schema.pandas_metadata if _is_arrow(self.native) else None
        return list(stored["index_columns"]) if stored else []

    def cells(self, position: int) -> Cells:
        return Cells(self, position)


def as_labels(names: Any) -> Labels:
    return tuple(int(name) if isinstance(name, int | np.integer) else str(name) for name in names)


def _own_labels(native: Any) -> Labels:
    return as_labels(native.column_names if _is_arrow(native) else native.columns)


def _is_arrow(values: Input) -> bool:
    return type(values).__module__.startswith("pyarrow")


def as_frame(X: Input) -> Frame | None:
    """X as a `Frame`, or None if it is no data frame. A Dask frame gives only its labels."""
    if isinstance(X, Frame):
        return X
    if hasattr(type(X), "collect"):
        raise TypeError("the frame is lazy, but this needs its rows. Call its collect() first.")
    if not hasattr(X, "columns"):
        return None
    if not _is_arrow(X):
        return Frame(X)
    frame = Frame(pa.table(X))
    return frame.select([j for j, label in enumerate(frame.labels) if not is_unnamed_index(label)])


def is_unnamed_index(label: Label) -> bool:
    return str(label).startswith("__index_level_")  # as pandas stores one in Arrow


def without_stored_index(X: Input) -> Input:
    """An Arrow table without the index that pandas put in it, and anything else as it is."""
    return frame.native if _is_arrow(X) and (frame := as_frame(X)) is not None else X


def has_null_category(X: Input) -> bool:
    """Whether X is a pandas or Arrow table with one. NumPy would read it as a number."""
    if _is_arrow(X):
        columns = getattr(X, "columns", ())
        return any(hasattr(each.type, "index_type") and each.null_count for each in columns)
    is_pandas = hasattr(X, "select_dtypes") and hasattr(X, "to_numpy")
    return is_pandas and bool(X.select_dtypes("category").isna().to_numpy().any())


def series_as_frame(values: Input) -> Frame | None:
    """A pandas, polars or Arrow series as a frame of one column; None for anything else."""
    if _is_arrow(values) and hasattr(values, "null_count"):
        return Frame(pa.table({"": values}))
    return Frame(values.to_frame()) if hasattr(values, "to_frame") else None


def label_positions(wanted: Labels, given: Labels) -> list[int]:
    """Where each wanted label is. Failing an exact match, padding and type do not count."""
    if wanted == given:
        return list(range(len(given)))
    position: dict[Label, int] = {str(label).strip(): j for j, label in enumerate(given)}
    position |= {label: j for j, label in enumerate(given)}
    found = [position.get(label, position.get(str(label).strip(), -1)) for label in wanted]
    if missing := [label for label, j in zip(wanted, found, strict=True) if j < 0]:
        raise ValueError(f"X lacks the columns {missing} that the model was fitted on")
    if len(set(given)) < len(given) or len(set(found)) < len(found):
        raise ValueError("X's columns cannot be matched by name, because some names are repeated")
    return found
