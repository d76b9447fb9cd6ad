"""A table as a stream of batches of cells, read once and in bounded memory.

Of a text file, Arrow reads a batch in which every line is one row. A batch with comments, padded
quotes or line breaks in cells goes through `records`. Both keep every cell as text and refuse a
row of the wrong width, so that nothing is guessed on the way, and every row knows its line.
"""

import io
from abc import ABC, abstractmethod
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import fields, replace
from itertools import chain
from pathlib import Path
from typing import BinaryIO, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
lazy import pyarrow.parquet

from cykrr._data import numerals
from cykrr._data.frames import Frame, count, is_unnamed_index
from cykrr._types import Index
from cykrr.cli.batch import Batch
from cykrr.cli.formats import open_text
from cykrr.cli.layout import Options, detect_layout, is_number
from cykrr.cli.names import Header
from cykrr.cli.records import COMMENT, MAX_LINE_CHARS, Record, read_records
from cykrr.cli.report import note, quote
lazy from cykrr.cli.workbook import sheet_as_csv

SAMPLE_CHARS, SAMPLE_MIN_ROWS = 32_000, 10
BATCH_CHARS, BATCH_MAX_CHARS = 4_000_000, 32_000_000
BATCH_CHARS_PER_COLUMN = 64_000  # keeps the cost of the calls per column small in a wide table
READABLE = "save it as CSV, .parquet or .xlsx"

type Parsed = tuple[pa.Table, Index, int]  # cells, their lines, and the next line


@contextmanager
def open_table(
    path: Path, args: Namespace, names: Sequence[str] = (), specs: Sequence[str] = ()
) -> Iterator[Table]:
    """Open `path` with the command's reading options. Errors raised inside get the file's name.

    The columns that the caller will ask for help to find the header: `names`, and `specs`, which
    are names or positions.
    """
    options = Options(**{f.name: vars(args)[f.name] for f in fields(Options) if f.name in args})
    suffix = path.suffix.lower()
    table: Table
    try:
        if suffix in (".parquet", ".pq"):
            with path.open("rb") as data:
                yield (table := ParquetTable(data, options))
        elif suffix in (".xlsx", ".xlsm"):
            sheet, decimal = sheet_as_csv(path, options.sheet, options.decimal)
            options = replace(options, sep=",", decimal=decimal, is_workbook=True)
            yield (table := TextTable(sheet, options, names, specs))
        elif suffix == ".arff":
            raise ValueError(f"ARFF files are not read; {READABLE}")
        else:
            with open_text(path, options.encoding) as text:
                yield (table := TextTable(text, options, names, specs))
    except UnicodeError:
        if suffix in (".xls", ".xlsb", ".ods", ".numbers"):  # some programs call their text .xls
            raise ValueError(f"{path}: {suffix} workbooks are not read; {READABLE}") from None
        raise ValueError(
            f"{path} is not {options.encoding} text; give its --encoding (such as cp1252 or"
            f" utf-16), or {READABLE}"
        ) from None
    except OSError as error:
        if error.errno:  # the system's own
            raise
        raise ValueError(f"{path} is damaged, or is no {suffix} file ({error})") from None
    except (ValueError, pa.ArrowNotImplementedError) as error:
        raise ValueError(f"{path}: {error}") from None
    for kind, (number, line) in table.skipped.items():
        remedy = "; give --no-comments to read such lines as rows" * ("comment" in kind)
        note(f"{path}: skipped {count(number, kind)}, starting at line {line}{remedy}")


class Table(ABC):
    header: Header
    skipped: dict[str, tuple[int, int]]  # lines that may have been meant as rows: count and first

    @abstractmethod
    def _batches(self) -> Iterator[Batch]: ...

    def _batch_size(self) -> int:
        return min(max(BATCH_CHARS, BATCH_CHARS_PER_COLUMN * len(self.header)), BATCH_MAX_CHARS)

    def batches(self) -> Iterator[Batch]:
        """The rows in order, in one or more batches, none of them empty."""
        batches = filter(len, self._batches())
        if (first := next(batches, None)) is None:
            raise ValueError("there is a header but no rows")
        return chain([first], batches)

    def read(self) -> Batch:
        """All the rows."""
        batches = list(self.batches())
        cells = pa.concat_tables(batch.cells for batch in batches)
        lines = np.concatenate([batch.lines for batch in batches])
        return replace(batches[-1], cells=cells, lines=lines)


class ParquetTable(Table):
    def __init__(self, file: BinaryIO, options: Options) -> None:
        self._file = pyarrow.parquet.ParquetFile(
            file, coerce_int96_timestamp_unit="us", page_checksum_verification=True
        )
        self._options = options
        stored = Frame(self._file.schema_arrow.empty_table())
        names = [name for name in stored.native.column_names if not is_unnamed_index(name)]
        self.header = Header(sorted(names, key=lambda name: name not in stored.index))  # as in CSV
        self.skipped = {}

    def _batches(self) -> Iterator[Batch]:
        size, start = self._batch_size() // (8 * len(self.header) + 1) + 1, 1
        for part in self._file.iter_batches(size, columns=self.header.names):
            rows = np.arange(start, start := start + len(part))
            yield Batch(pa.table(part), rows, self.header, self._options, "row")


class TextTable(Table):
    def __init__(
        self, file: TextIO, options: Options, names: Sequence[str], specs: Sequence[str]
    ) -> None:
        self._file = file
        self._options = options
        self._first_lines = self._read_sample()
        self._sep, self.header, self._header_line = detect_layout(
            self._first_lines, options, names, specs
        )
        self.skipped = {}
        self._footer: Record | None = None  # it is one only if no row follows

    def _skip(self, kind: str, line: int, number: int = 1) -> None:
        earlier, first = self.skipped.get(kind, (0, line))
        self.skipped[kind] = earlier + number, first

    def _read_line(self) -> str:
        line = self._file.readline(MAX_LINE_CHARS + 1)
        if len(line) > MAX_LINE_CHARS:
            raise ValueError(
                f"a line is longer than the limit of {MAX_LINE_CHARS:,} characters; check that"
                " this is a table, with a line for each row"
            )
        return line

    def _read_sample(self) -> list[str]:
        """Enough lines to judge the layout by, without a byte-order mark."""
        lines = [self._read_line().removeprefix("\ufeff")]
        rows = chars = 0
        while (rows < SAMPLE_MIN_ROWS or chars < SAMPLE_CHARS) and (line := self._read_line()):
            lines.append(line)
            if line.strip() and not (self._options.comments and COMMENT.match(line)):
                rows += 1
                chars += len(line)
        return lines

    def _batches(self) -> Iterator[Batch]:
        start = "".join(self._first_lines[self._header_line :])
        line = self._header_line + 1
        while text := start + self._file.read(self._batch_size()) + self._read_line():
            start, text = "", text.replace("\ufeff", "")  # each of several joined files has one
            cells, lines, line = self._read_plain(text, line) or self._read_any(text, line)
            batch = Batch(cells, lines, self.header, self._options)
            no_rows = {"empty row": [""] * len(self.header), "repeated header": self.header.names}
            for kind, texts in no_rows.items():
                if (rows := batch.rows_equal_to(texts)).any():
                    self._skip(kind, batch.lines[rows][0], int(rows.sum()))
                    batch = batch.select(~rows)
            if self._footer and len(batch) and batch.lines[-1] > self._footer.line:
                raise self._wrong_width(self._footer)
            if len(batch) and self._options.decimal is None and ("." in text or "," in text):
                decimal = _find_decimal(batch, self._sep)
                self._options = replace(self._options, decimal=decimal)
            yield replace(batch, options=self._options)

    def _read_plain(self, text: str, line: int) -> Parsed | None:
        """The rows of `text`, which starts at `line`; `None` unless each line is a full row."""
        sep = self._sep
        if "#" in text and any(COMMENT.match(row) for row in text.split("\n") if "#" in row):
            return None
        if '"' in text:
            is_padded = sep == " " or any(f'{before} "' in f"\n{text}" for before in (sep, "\n"))
            if is_padded or text.count('"') % 2:
                return None
        data = text.encode()
        if sep == " ":
            data = b"\n".join([b" ".join(row.split()) for row in data.split(b"\n")])
        names = [str(j) for j in range(len(self.header))]
        try:
            cells = pa.csv.read_csv(
                pa.py_buffer(data),
                pa.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
                pa.csv.ParseOptions(delimiter=sep, ignore_empty_lines=False),
                pa.csv.ConvertOptions(
                    column_types=dict.fromkeys(names, pa.string()), check_utf8=False
                ),
            )
        except pa.ArrowInvalid:
            return None
        cells = pa.table([_trimmed(column.combine_chunks()) for column in cells.columns], names)
        end = line + 1 + int(np.count_nonzero(np.frombuffer(data, np.uint8)[:-1] == ord("\n")))
        return (cells, np.arange(line, end), end) if len(cells) == end - line else None

    def _read_any(self, text: str, line: int) -> Parsed:
        """As `_read_plain`, reading on past `text` to the end of a row."""
        width, last_line = len(self.header), line + text.count("\n") - 1
        source = chain(io.StringIO(text), iter(self._read_line, ""))
        rows, lines = [], []
        for record in read_records(source, self._sep, self._options.comments, line):
            if self._is_row(record):
                rows.append(record.cells)
                lines.append(record.line)
            if record.last_line >= last_line + (not text.endswith("\n")):
                last_line = record.last_line
                break
        columns = {str(j): pa.array([row[j] for row in rows], pa.string()) for j in range(width)}
        return pa.table(columns), np.array(lines, np.int64), last_line + 1

    def _is_row(self, record: Record) -> bool:
        """If it is none, it is counted, or refused."""
        cells, width = record.cells, len(self.header)
        is_full = len(cells) >= width and not any(cells[width:])
        if not any(cells):
            self._skip("empty row", record.line)
        elif is_full and not record.is_comment:
            return True
        elif is_full:
            self._skip("row-like comment", record.line)
        elif not record.may_be_comment:
            if len(cells) > width or any(map(is_number, cells)):
                raise self._wrong_width(self._footer or record)
            self._footer = self._footer or record
            self._skip("footer line", record.line)
        return False

    def _wrong_width(self, record: Record) -> ValueError:
        header_line, width = self._header_line, len(self.header)
        other = f"the header on line {header_line} has" if header_line else "most rows have"
        remedy = "mend the row, put '# ' before any title or note, or give the right --sep"
        if header_line and record.line == header_line + 1 and len(record.cells) == width + 1:
            remedy += "; if the header is one name short, as above R's row names, add that name"
        return ValueError(
            f"line {record.line} has {count(len(record.cells), 'cell')} separated by"
            f" {self._sep!r}, but {other} {width}; {remedy}"
        )


def _find_decimal(batch: Batch, sep: str) -> str | None:
    """The mark that most numbers prove; `None` if no number has one yet.

    Numbers like 1,200 prove nothing. If there are no others, the user must say.
    """
    columns, first = batch.cells.columns, numerals.FIRST_CELLS  # which nearly always settle it
    for part in ([column[:first] for column in columns[:first]], columns):
        found = (cells.filter(pc.match_substring_regex(cells, "[.,][0-9]")) for cells in part)
        marked = {cell: j for j, cells in enumerate(found) for cell in cells.unique().to_pylist()}
        if proven := numerals.proven_decimal(marked):
            return proven
    writes_points = sep in ", "  # as programs do that write these
    for cell, j in marked.items():
        number = numerals.parse(cell, ".")  # and, as it proves nothing, with a comma too
        if number and ("," in cell or not writes_points) and not number[1].endswith(("$", "£")):
            place = batch.place(pc.index(columns[j], cell).as_py())
            raise ValueError(
                f"{place}: {quote(cell)} may have decimals or thousands; give --decimal . or"
                " --decimal , to say which mark comes before decimals"
            )
    return "." if writes_points else None


def _trimmed(cells: pa.Array) -> pa.Array:
    """Most columns hold only visible ASCII, which is far quicker to check than to trim."""
    codes = np.frombuffer(cells.buffers()[2], np.int8)  # beyond ASCII, they are negative
    return pc.utf8_trim_whitespace(cells) if codes.min(initial=ord("!")) <= ord(" ") else cells
