"""Lines of text to rows of cells, by the standard `csv` reader, with their line numbers."""

import csv
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

SPREADSHEET_ERROR = re.compile(r"#(N/A|[A-Z/0]+[!?])")
COMMENT = re.compile(r"\s*#+(\s|$)")


class Record(NamedTuple):
    line: int
    last_line: int  # later than `line` when a quoted cell holds a line break
    cells: list[str]

    @property
    def may_be_comment(self) -> bool:
        """`#text` is a comment unless it has the table's width; `#DIV/0!` never is."""
        return self.cells[0].startswith("#") and not SPREADSHEET_ERROR.match(self.cells[0])


def read_records(lines: Iterable[str], sep: str, first_line: int = 1) -> Iterator[Record]:
    """Each row with its cells trimmed, taking no line ahead. Blank rows and `# text` are skipped.

    A `sep` of " " stands for any run of spaces and tabs.
    """
    taken: list[str] = []
    number = first_line - 1

    def feed() -> Iterator[str]:
        nonlocal number
        for line in lines:
            number += 1
            if taken or not COMMENT.match(line):
                taken.append(line.replace("\t", " ").strip() + "\n" if sep == " " else line)
                yield taken[-1]

    try:
        for row in csv.reader(feed(), delimiter=sep, skipinitialspace=True):
            if len(taken) > 1:  # a stray quote must not swallow the rows that follow it
                next(csv.reader(taken, delimiter=sep, skipinitialspace=True, strict=True))
            cells = [cell.strip() for cell in row]
            if any(cells):
                yield Record(number - len(taken) + 1, number, cells)
            taken.clear()
    except csv.Error as error:
        raise ValueError(
            f"line {number - len(taken) + 1} opens a quote that is not properly closed ({error});"
            " close or remove it"
        ) from None
