"""Lines of text to rows of cells, by the standard `csv` reader, with their line numbers."""

import csv
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

MAX_LINE_CHARS = 5_000_000
SPREADSHEET_ERROR = re.compile(r"#(N/A|[A-Z/0]+[!?])")
COMMENT = re.compile(r"\s*#+(\s|$)")


class Record(NamedTuple):
    line: int
    last_line: int  # later than `line` when a quoted cell holds a line break
    cells: list[str]
    is_comment: bool  # `# text`
    may_be_comment: bool  # that, or `#text`, which is a row if it has the table's width


def read_records(
    lines: Iterable[str], sep: str, comments: bool, first_line: int = 1
) -> Iterator[Record]:
    """Each row, comment and empty line with its cells trimmed, taking no line ahead.

    A `sep` of " " stands for any run of spaces and tabs.
    """
    taken: list[str] = []

    def feed() -> Iterator[str]:
        for line in lines:
            text = line.replace("\t", " ").strip() + "\n" if sep == " " else line
            if comments and not taken and COMMENT.match(text) and text.count('"') % 2:
                text = text.replace('"', "'")  # a comment ends with its line
            taken.append(text)
            yield text

    csv.field_size_limit(MAX_LINE_CHARS)
    line = first_line
    try:
        for row in csv.reader(feed(), delimiter=sep, skipinitialspace=True):
            if len(taken) > 1:  # a stray quote must not swallow the rows that follow it
                next(csv.reader(taken, delimiter=sep, skipinitialspace=True, strict=True))
                _refuse_ditto_marks(taken, sep, len(row), line)
            start = taken[0].lstrip()
            has_hash = comments and start.startswith("#") and not SPREADSHEET_ERROR.match(start)
            is_comment = has_hash and bool(COMMENT.match(start))
            cells = [cell.strip() for cell in row]
            yield Record(line, line + len(taken) - 1, cells, is_comment, has_hash)
            line += len(taken)
            taken.clear()
    except csv.Error as error:
        raise ValueError(
            f"line {line} opens a quote that is not properly closed ({error}); close or remove it"
        ) from None


def _refuse_ditto_marks(lines: list[str], sep: str, width: int, first_line: int) -> None:
    """Two whole rows, each with a cell that is a lone quote, are also one row of valid CSV."""
    ends = ([cell.strip() for cell in line.split(sep)] for line in (lines[0], lines[-1]))
    if all('"' in cells and len(cells) >= width for cells in ends):
        raise ValueError(
            f"line {first_line} has a lone quote, which would join it to line"
            f" {first_line + len(lines) - 1}; if it is a ditto mark, write the value in its place"
        )
