"""Rows of text cells, and their columns as numbers or as categories."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from cykrr.cli.layout import NUMBER_LIKE, Layout
from cykrr.cli.records import SPREADSHEET_ERROR

# Perhaps a blank, so no evidence that its column is text.
GAP = rf"^([-–—?.]+|n/a|{SPREADSHEET_ERROR.pattern})$"


@dataclass(frozen=True)
class Block:
    cells: pa.Table  # strings, perhaps padded; a blank is "" or null
    lines: NDArray[np.int64]  # each row's line in the file
    layout: Layout
    missing: Sequence[str]  # in lower case: what stands for a blank among numbers

    def __len__(self) -> int:
        return len(self.lines)

    def select(self, rows: NDArray[np.bool_]) -> "Block":
        if rows.all():
            return self
        return replace(self, cells=self.cells.filter(rows), lines=self.lines[rows])

    def without_empty_rows(self) -> "Block":
        filled = np.zeros(len(self), dtype=bool)
        for column in range(self.cells.num_columns):
            if filled.all():
                break
            filled |= pc.binary_length(self.text(column)).to_numpy() > 0
        return self.select(filled)

    def text(self, column: int) -> pa.ChunkedArray:
        return pc.utf8_trim_whitespace(self.cells[column]).fill_null("")

    def categories(self, column: int) -> tuple[list[str], NDArray[np.intp]]:
        """The distinct texts, and each row's index into them. Texts that look alike are one."""
        encoded = self.text(column).combine_chunks().dictionary_encode()
        index: dict[str, int] = {}
        codes = [
            index.setdefault(" ".join(unicodedata.normalize("NFC", text).split()), len(index))
            for text in encoded.dictionary.to_pylist()
        ]
        return list(index), np.array(codes, dtype=np.intp)[encoded.indices.to_numpy()]

    def is_numeric(self, column: int) -> bool:
        """Whether most cells that are not blank look like numbers; true if all are blank."""
        if self._cast(self.cells[column]) is not None:
            return True
        cells = self._number_text(column).drop_null()
        numbers = pc.sum(pc.match_substring_regex(cells, f"^{NUMBER_LIKE}$")).as_py()
        gaps = pc.sum(pc.match_substring_regex(cells, GAP, ignore_case=True)).as_py()
        return not len(cells) or bool(2 * numbers > len(cells) - gaps)

    def numbers(self, column: int) -> NDArray[np.float64]:
        """The column's values, NaN for a blank. Any other cell is an error that names its line."""
        values = None
        if not any(re.search(r"\d", text) for text in self.missing):  # such as -999
            values = self._cast(self.cells[column])
        if values is None:
            cells = self._number_text(column)
            if (values := self._cast(cells)) is None:
                raise self._bad_cell(column, cells)
        return values

    def _number_text(self, column: int) -> pa.ChunkedArray:
        cells = self.text(column)
        is_blank = pc.is_in(pc.ascii_lower(cells), pa.array(["", *self.missing]))
        return pc.if_else(is_blank, None, cells)

    def _cast(self, cells: pa.ChunkedArray) -> NDArray[np.float64] | None:
        """The cells' values, if each is null or a finite number with the table's decimal mark."""
        if self.layout.decimal == ",":
            cells = pc.replace_substring(pc.replace_substring(cells, ".", "?"), ",", ".")
        try:
            cells[:1].cast(pa.float64())  # Arrow is slow to refuse a column cell by cell
            values: NDArray[np.float64] = cells.cast(pa.float64()).to_numpy()
        except pa.ArrowInvalid:
            return None
        return values if np.isfinite(values).sum() == len(cells) - cells.null_count else None

    def _bad_cell(self, column: int, cells: pa.ChunkedArray) -> ValueError:
        row, end = 0, len(cells)
        while end - row > 1:  # bisect to the first cell that Arrow refuses
            middle = (row + end) // 2
            row, end = (row, middle) if self._cast(cells[row:middle]) is None else (middle, end)
        cell, line = cells[row].as_py(), self.lines[row]
        if re.fullmatch(NUMBER_LIKE, cell):
            remedy = (
                f"write it like -1234{self.layout.decimal}5, with a plain minus sign and no"
                " thousands separator, currency or percent sign, or give the right --decimal"
            )
        else:
            remedy = f"correct it, or give --missing {cell!r} if it stands for a blank"
            if line <= self.layout.header_line + 3:
                remedy += "; if the line is a title, units or a second header, put '# ' before it"
                remedy += "" if self.layout.header_line else ", or give --header if it is the names"
        label = self.layout.header.label(column)
        return ValueError(f"line {line}: {cell!r} in {label} is not a finite number; {remedy}")
