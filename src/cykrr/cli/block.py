"""Rows of cells that know their lines, and their hand-over to the library's encoder."""

from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from cykrr._data.frames import CellError, Cells, Frame, Label
from cykrr.cli.layout import Options
from cykrr.cli.names import Header

UNITS_ROWS = 2  # this near the top, a cell that is no number may belong to a second header
FIRST_CELLS = 100  # are tried first, since Arrow is slow to refuse a column


@dataclass(frozen=True)
class Block:
    cells: pa.Table  # from text, trimmed strings; from Parquet, the file's own types
    lines: NDArray[np.int64]  # each row's line in the file
    header: Header
    options: Options
    noun: str = "line"

    def __len__(self) -> int:
        return len(self.lines)

    def place(self, row: int) -> str:
        return f"{self.noun} {self.lines[row]}"

    def select(self, rows: NDArray[np.bool_]) -> Block:
        if rows.all():
            return self
        return replace(self, cells=self.cells.filter(rows), lines=self.lines[rows])

    def __getitem__(self, rows: slice) -> Block:
        return replace(self, cells=self.cells[rows], lines=self.lines[rows])

    def filled_rows(self) -> NDArray[np.bool_]:
        """Which rows have a cell that is not empty."""
        filled = np.zeros(len(self), dtype=bool)
        for column in range(len(self.header)):
            if filled.all():
                break
            filled |= pc.binary_length(self.text(column)).to_numpy() > 0
        return filled

    def text(self, column: int) -> pa.ChunkedArray:
        return self.cells[column].cast(pa.string()).fill_null("")

    def with_floats(self, columns: Container[int]) -> Block:
        """The same values, with those of these columns that hold only plain numbers as floats.

        Arrow converts them far faster here than the encoder can, through narwhals.
        """
        if self.options.decimal == ",":
            return self
        cells = [_floats(c) if j in columns else c for j, c in enumerate(self.cells.columns)]
        return replace(self, cells=pa.table(cells, self.cells.column_names))

    def frame(self, columns: Sequence[int], labels: Sequence[Label] = ()) -> Frame:
        """These columns, under the header's labels unless others are given."""
        return Frame(
            self.cells.select(columns),
            tuple(labels or map(self.header.key, columns)),
            decimal=self.options.decimal,
            day_first=self.options.day_first,
            missing=tuple(self.options.missing),
        )

    def column(self, column: int) -> Cells:
        return self.frame([column]).cells(0)

    @contextmanager
    def naming_lines(self, can_be_text: bool = False) -> Iterator[None]:
        """Word the encoder's errors about these rows in lines and options."""
        try:
            yield
        except CellError as error:
            remedy = self._remedy(error, can_be_text)
            raise ValueError(
                f"{self.place(error.row)}, column {error.column!r:.80}: {error.problem}; {remedy}"
            ) from None

    def _remedy(self, error: CellError, can_be_text: bool) -> str:
        if error.fault == "blank":
            return "fill it in"
        if error.fault == "order":
            return "give --day-first or --month-first, or write the dates like 2024-12-31"
        remedy = "correct it, or give --missing if it stands for a blank"
        if can_be_text:
            remedy += f", --text {error.column!r:.80} if the column holds categories"
        if error.fault == "number":
            remedy += ", or the right --decimal"
        if error.row < UNITS_ROWS and self.noun == "line":
            remedy += "; if the line is a title, units or a second header, put '# ' before it"
            remedy += "" if self.header.has_names else ", or give --header if it is the names"
        return remedy


def _floats(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    if cells.type == pa.string():
        with suppress(pa.ArrowInvalid):
            cells[:FIRST_CELLS].cast(pa.float64())
            values = cells.cast(pa.float64())
            if np.isfinite(values.to_numpy()).all():
                return values
    return cells
