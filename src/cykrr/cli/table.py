"""A table as a stream of blocks of text cells, read once and in bounded memory.

Arrow reads a block in which every line is one row. A block with comments, padded quotes or line
breaks in cells goes through `records`. Both keep every cell as text and refuse a row of the
wrong width, so that nothing is guessed on the way, and every row knows its line.
"""

import io
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import fields
from itertools import chain
from pathlib import Path
from typing import TextIO

import numpy as np
import pyarrow as pa
import pyarrow.csv
from numpy.typing import NDArray

from cykrr.cli.block import Block
from cykrr.cli.layout import MISSING, Options, detect_layout
from cykrr.cli.records import COMMENT, Record, read_records

SAMPLE_CHARS, SAMPLE_MIN_ROWS = 32_000, 20
BLOCK_CHARS = 2_000_000
BLOCK_CHARS_PER_COLUMN = 16_000  # keeps the cost of a call per column small in a wide table

Parsed = tuple[pa.Table, NDArray[np.int64], int]  # cells, their lines, and the next line


@contextmanager
def open_table(path: Path, args: Namespace, names: Sequence[str]) -> Iterator["Table"]:
    """Open `path` with the command's reading options. Errors raised inside get the file's name."""
    options = Options(**{field.name: getattr(args, field.name) for field in fields(Options)})
    try:
        with path.open(encoding=options.encoding) as file:
            yield Table(file, options, names)
    except UnicodeError:
        raise ValueError(
            f"{path} is not {options.encoding} text; give its --encoding (such as cp1252 or"
            " utf-16), or if it is a workbook or an archive, save it as CSV"
        ) from None
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


class Table:
    def __init__(self, file: TextIO, options: Options, names: Sequence[str]) -> None:
        self._file = file
        self._first_lines = _first_lines(file)
        self._missing = [*MISSING, *(text.strip().lower() for text in options.missing)]
        self.layout = detect_layout(self._first_lines, options, names)
        self.header = self.layout.header

    def read(self) -> Block:
        """All the rows."""
        blocks = list(self.blocks())
        cells = pa.concat_tables(block.cells for block in blocks)
        lines = np.concatenate([block.lines for block in blocks])
        return Block(cells, lines, self.layout, self._missing)

    def blocks(self) -> Iterator[Block]:
        """The rows in order, in one or more blocks, none of them empty."""
        size = max(BLOCK_CHARS, BLOCK_CHARS_PER_COLUMN * len(self.header))
        start = "".join(self._first_lines[self.layout.header_line :])
        line, rows = self.layout.header_line + 1, 0
        while text := start + self._file.read(size) + self._file.readline():
            start = ""
            cells, lines, line = self._read_plain(text, line) or self._read_any(text, line)
            block = Block(cells, lines, self.layout, self._missing).without_empty_rows()
            if len(block):
                rows += len(block)
                yield block
        if not rows:
            raise ValueError("there is a header but no rows")

    def _read_plain(self, text: str, line: int) -> Parsed | None:
        """The rows of `text`, which starts at `line`; `None` unless each line is a full row."""
        sep = self.layout.sep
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
                    column_types=dict.fromkeys(names, pa.string()),
                    null_values=[""],
                    strings_can_be_null=True,
                    check_utf8=False,
                ),
            )
        except pa.ArrowInvalid:
            return None
        end = line + 1 + int(np.count_nonzero(np.frombuffer(data, np.uint8)[:-1] == ord("\n")))
        return (cells, np.arange(line, end), end) if len(cells) == end - line else None

    def _read_any(self, text: str, line: int) -> Parsed:
        """As `_read_plain`, reading on past `text` to the end of a row."""
        width, last_line = len(self.header), line + text.count("\n") - 1
        rows, lines = [], []
        for record in read_records(chain(io.StringIO(text), self._file), self.layout.sep, line):
            if len(record.cells) >= width and not any(record.cells[width:]):
                rows.append(record.cells)
                lines.append(record.line)
            elif not record.may_be_comment:
                raise self._wrong_width(record)
            if record.last_line > last_line:
                last_line = record.last_line
                break
        columns = {str(j): pa.array([row[j] for row in rows], pa.string()) for j in range(width)}
        return pa.table(columns), np.array(lines, np.int64), last_line + 1

    def _wrong_width(self, record: Record) -> ValueError:
        header_line = self.layout.header_line
        other = f"the header on line {header_line} has" if header_line else "most rows have"
        return ValueError(
            f"line {record.line} has {len(record.cells)} cell(s) separated by {self.layout.sep!r},"
            f" but {other} {len(self.header)}; mend the row, put '# ' before any title or note,"
            " or give the right --sep"
        )


def _first_lines(file: TextIO) -> list[str]:
    """Enough lines to judge the layout by, without a byte-order mark."""
    lines = [file.readline().removeprefix("\ufeff")]
    rows = chars = 0
    while (rows < SAMPLE_MIN_ROWS or chars < SAMPLE_CHARS) and (line := file.readline()):
        lines.append(line)
        if line.strip() and not COMMENT.match(line):
            rows, chars = rows + 1, chars + len(line)
    return lines
