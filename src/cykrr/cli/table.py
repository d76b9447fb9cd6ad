"""A table as a stream of blocks of cells, read once and in bounded memory.

Of a text file, Arrow reads a block in which every line is one row. A block with comments, padded
quotes or line breaks in cells goes through `records`. Both keep every cell as text and refuse a
row of the wrong width, so that nothing is guessed on the way, and every row knows its line.
"""

import io
from abc import ABC, abstractmethod
from argparse import Namespace
from collections import Counter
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
from numpy.typing import NDArray
lazy import pyarrow.parquet

from cykrr.cli import formats
from cykrr.cli.block import Block
from cykrr.cli.decimals import find_decimal
from cykrr.cli.layout import Options, detect_layout, is_number
from cykrr.cli.names import Header
from cykrr.cli.records import COMMENT, MAX_LINE_CHARS, Record, read_records
from cykrr.cli.report import count, note

SAMPLE_CHARS, SAMPLE_MIN_ROWS = 32_000, 20
SAMPLE_MAX_CHARS, SAMPLE_MIN_WIDE_ROWS = 1_000_000, 3
BLOCK_CHARS, BLOCK_MAX_CHARS = 4_000_000, 32_000_000
BLOCK_CHARS_PER_COLUMN = 64_000  # keeps the cost of the calls per column small in a wide table
BLOCK_CELLS = 1_000_000  # of a Parquet file

# The kinds of line that are left out although they might have been meant as rows.
SKIPPED = {
    "empty row": "",
    "row-like comment": "; give --no-comments to read such lines as rows",
    "footer line": "",
}

Parsed = tuple[pa.Table, NDArray[np.int64], int]  # cells, their lines, and the next line


@contextmanager
def open_table(
    path: Path, args: Namespace, names: Sequence[str] = (), specs: Sequence[str] = ()
) -> Iterator[Table]:
    """Open `path` with the command's reading options. Errors raised inside get the file's name.

    The columns that the caller will ask for help to find the header: `names`, and `specs`, which
    are names or positions.
    """
    options = Options(**{field.name: getattr(args, field.name) for field in fields(Options)})
    suffix = path.suffix.lower()
    try:
        if suffix in formats.PARQUET:
            with path.open("rb") as data:
                yield ParquetTable(data, options)
            return
        if suffix in formats.WORKBOOKS:
            options = replace(options, sep=",", decimal=".")
            text = formats.sheet_as_csv(path, options.sheet)
        else:
            text = formats.open_text(path, options.encoding)
        with text:
            table = TextTable(text, options, names, specs)
            yield table
        for message in table.notes():
            note(f"{path}: {message}")
    except UnicodeError:
        raise ValueError(
            f"{path} is not {options.encoding} text; give its --encoding (such as cp1252 or"
            " utf-16), or save it as CSV, .csv.gz, .parquet or .xlsx"
        ) from None
    except formats.DAMAGE as error:
        raise ValueError(f"{path} is damaged, or is no {suffix} file ({error})") from None
    except (ValueError, pa.ArrowNotImplementedError) as error:
        raise ValueError(f"{path}: {error}") from None


class Table(ABC):
    header: Header

    @abstractmethod
    def _blocks(self) -> Iterator[Block]: ...

    def blocks(self) -> Iterator[Block]:
        """The rows in order, in one or more blocks, none of them empty."""
        blocks = filter(len, self._blocks())
        if (first := next(blocks, None)) is None:
            raise ValueError("there is a header but no rows")
        return chain([first], blocks)

    def read(self) -> Block:
        """All the rows."""
        blocks = list(self.blocks())
        cells = pa.concat_tables(block.cells for block in blocks)
        lines = np.concatenate([block.lines for block in blocks])
        return replace(blocks[-1], cells=cells, lines=lines)


class ParquetTable(Table):
    def __init__(self, file: BinaryIO, options: Options) -> None:
        self._file = pyarrow.parquet.ParquetFile(file)
        self._options = options
        names = self._file.schema_arrow.names
        self._names = [name for name in names if not name.startswith("__index_level_")]  # pandas's
        self.header = Header(self._names)

    def _blocks(self) -> Iterator[Block]:
        size = BLOCK_CELLS // (len(self.header) + 1) + 1
        start = 1
        for batch in self._file.iter_batches(size, columns=self._names):
            rows = np.arange(start, start + len(batch))
            yield Block(pa.table(batch), rows, self.header, self._options, "row")
            start += len(batch)


class TextTable(Table):
    def __init__(
        self, file: TextIO, options: Options, names: Sequence[str], specs: Sequence[str]
    ) -> None:
        self._file = file
        self._options = options
        self._first_lines = self._read_sample()
        self._layout = detect_layout(self._first_lines, options, names, specs)
        self.header = self._layout.header
        self._skipped: Counter[str] = Counter()
        self._first_skipped: dict[str, int] = {}
        self._footer: Record | None = None  # it is one only if no row follows

    def notes(self) -> list[str]:
        return [
            f"skipped {count(self._skipped[kind], kind)}, starting at line {line}{SKIPPED[kind]}"
            for kind, line in self._first_skipped.items()
        ]

    def _skip(self, kind: str, line: int, number: int = 1) -> None:
        self._skipped[kind] += number
        self._first_skipped.setdefault(kind, line)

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
            if chars > SAMPLE_MAX_CHARS and rows >= SAMPLE_MIN_WIDE_ROWS:
                break
        return lines

    def _blocks(self) -> Iterator[Block]:
        size = min(max(BLOCK_CHARS, BLOCK_CHARS_PER_COLUMN * len(self.header)), BLOCK_MAX_CHARS)
        start = "".join(self._first_lines[self._layout.header_line :])
        line = self._layout.header_line + 1
        while text := start + self._file.read(size) + self._read_line():
            start = ""
            cells, lines, line = self._read_plain(text, line) or self._read_any(text, line)
            block = Block(cells, lines, self.header, self._options)
            filled = block.filled_rows()
            if not filled.all():
                self._skip("empty row", lines[~filled][0], int((~filled).sum()))
            block = block.select(filled)
            if self._footer and len(block) and block.lines[-1] > self._footer.line:
                raise self._wrong_width(self._footer)
            if len(block) and self._options.decimal is None and ("." in text or "," in text):
                self._options = replace(
                    self._options, decimal=find_decimal(block, self._layout.sep)
                )
            yield replace(block, options=self._options)

    def _read_plain(self, text: str, line: int) -> Parsed | None:
        """The rows of `text`, which starts at `line`; `None` unless each line is a full row."""
        sep = self._layout.sep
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
        for record in read_records(source, self._layout.sep, self._options.comments, line):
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
        header_line, width = self._layout.header_line, len(self.header)
        other = f"the header on line {header_line} has" if header_line else "most rows have"
        remedy = "mend the row, put '# ' before any title or note, or give the right --sep"
        if header_line and record.line == header_line + 1 and len(record.cells) == width + 1:
            remedy += "; if the header is one name short, as above R's row names, add that name"
        return ValueError(
            f"line {record.line} has {count(len(record.cells), 'cell')} separated by"
            f" {self._layout.sep!r}, but {other} {width}; {remedy}"
        )


def _trimmed(cells: pa.Array) -> pa.Array:
    """Most columns hold only visible ASCII, which is far quicker to check than to trim."""
    codes = np.frombuffer(cells.buffers()[2], np.int8)  # beyond ASCII, they are negative
    return pc.utf8_trim_whitespace(cells) if codes.min(initial=ord("!")) <= ord(" ") else cells
