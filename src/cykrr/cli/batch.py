"""Rows of cells that know their lines, and their hand-over to the library's encoder."""

from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cykrr._data.frames import CellError, Cells, Frame, Label, Mask
from cykrr._data.numerals import FIRST_CELLS
from cykrr._types import Index
from cykrr.cli.layout import Options
from cykrr.cli.names import Header

UNITS_ROWS = 2  # this near the top, a cell that is no number may belong to a second header
REMEDIES = {
    "stray": "correct it, or give --missing for a blank, --text for categories, or --decimal",
    "order": "give --day-first or --month-first, or write the dates like 2024-12-31",
    "blank": "fill it in",
}


@dataclass(frozen=True)
class Batch:
    cells: pa.Table  # from text, trimmed strings; from Parquet, the file's own types
    lines: Index  # each row's line in the file
    header: Header
    options: Options
    noun: str = "line"

    def __len__(self) -> int:
        return len(self.lines)

    def place(self, row: int) -> str:
        return f"{self.noun} {self.lines[row]}"

    def select(self, rows: Mask) -> Batch:
        if rows.all():
            return self
        return replace(self, cells=self.cells.filter(rows), lines=self.lines[rows])

    def rows_equal_to(self, texts: Sequence[str]) -> Mask:
        equal = np.ones(len(self), dtype=bool)
        for cells, text in zip(self.cells.itercolumns(), texts, strict=True):
            if not (equal := equal & pc.equal(cells, text).to_numpy()).any():
                break
        return equal

    def text(self, column: int) -> pa.ChunkedArray:
        with suppress(pa.ArrowException):
            return self.cells[column].cast(pa.string()).fill_null("")
        cells = self.column(column)
        return pa.chunked_array([pa.array(cells.texts).take(cells.codes)])

    def frame(
        self, columns: Sequence[int], labels: Sequence[Label] = (), numeric: Container[int] = ()
    ) -> Frame:
        """These columns, under the header's labels unless others are given.

        Arrow converts the `numeric` ones far faster here than the encoder can, through narwhals.
        """
        table, options = self.cells.select(columns), self.options
        if numeric and options.decimal != ",":
            cells = [_floats(self.cells[j]) if j in numeric else self.cells[j] for j in columns]
            table = pa.table(cells, table.column_names, metadata=table.schema.metadata)
        labels = tuple(labels or map(self.header.key, columns))
        settled = options.decimal, options.day_first, tuple(options.missing)
        return Frame(table, labels, *settled, fractions=options.is_workbook)

    def column(self, column: int) -> Cells:
        return self.frame([column]).cells(0)

    @contextmanager
    def naming_lines(self) -> Iterator[None]:
        """Word the encoder's errors about these rows in lines and options."""
        try:
            yield
        except CellError as error:
            problem, row, column, fault = error.args
            message = f"{self.place(row)}, column {column!r:.80}: {problem}; {REMEDIES[fault]}"
            if fault == "stray" and row < UNITS_ROWS and self.noun == "line":
                message += "; if the line is a title, units or a second header, put '# ' before it"
                message += "" if self.header.has_names else ", or give --header if it is the names"
            raise ValueError(message) from None


def _floats(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    if cells.type == pa.string():
        with suppress(pa.ArrowInvalid):
            cells[:FIRST_CELLS].cast(pa.float64())  # Arrow is slow to refuse a whole column
            values = cells.cast(pa.float64())
            if np.isfinite(values.to_numpy()).all():
                return values
    return cells
