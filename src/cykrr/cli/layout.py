"""A table's separator, decimal mark and header, judged from its first lines."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from cykrr.cli.names import Header
from cykrr.cli.records import SPREADSHEET_ERROR, Record, read_records

SEPARATORS = ",\t;| "  # the first wins a tie
MISSING = ("na", "nan", "null")  # as R, NumPy and databases write a blank
# What a person would call a number, whether or not it can be read: also 1,234.5 (12) $3 and 4%.
NUMBER_LIKE = (
    r"[-+−(]?[$€£]?[-−]?([0-9]+([,.' \xa0"
    "\u202f"
    r"][0-9]{3})*([.,][0-9]*)?|[.,][0-9]+)"
    r"([eEdD][-+]?[0-9]+)?([ \xa0]?[%€)-])?"
)
_is_number = re.compile(NUMBER_LIKE).fullmatch
_is_decimal_or_thousands = re.compile(r"[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}").fullmatch


@dataclass(frozen=True)
class Options:
    """What the user settled; `None` is detected."""

    sep: str | None = None
    decimal: str | None = None
    header: bool | None = None
    encoding: str = "utf-8"
    missing: Sequence[str] = ()


@dataclass(frozen=True)
class Layout:
    sep: str
    decimal: str
    header: Header
    header_line: int  # the rows come after this line; 0 without a header
    filled_width: int  # the width without the empty columns that trailing separators leave


def detect_layout(lines: Sequence[str], options: Options, names: Sequence[str]) -> Layout:
    """`names` are columns that the caller will ask for: a row that has them is the header."""
    sep = options.sep or max(SEPARATORS, key=lambda sep: _merit(lines, sep))
    records, width = _sample(lines, sep)
    if not records:
        list(read_records(lines, sep))  # raises if a quote is the cause
        raise ValueError("there are no rows; the file is empty, or all comments")
    header = None
    if options.header is not False:
        header = _find_header(records, width, names)
        header = header or _commented_header(lines, sep, records[0], names, options.header)
        if header is None and options.header:
            header = records[0]
        elif header is None:
            _refuse_title(records[0])
            _refuse_numbered_header(records)
    header_line = header.last_line if header else 0
    rows = [record for record in records if record.line > header_line]
    columns = header.cells if header else [""] * width
    filled = [j for row in (columns, *(r.cells for r in rows)) for j, c in enumerate(row) if c]
    decimal = options.decimal or _find_decimal(rows, sep)
    return Layout(sep, decimal, Header(columns), header_line, min(max(filled) + 1, len(columns)))


def _sample(lines: Sequence[str], sep: str) -> tuple[list[Record], int]:
    """The rows without comments, and their usual width."""
    records: list[Record] = []
    with suppress(ValueError):  # a wrong separator, or the sample's end, may cut a quoted cell
        records.extend(read_records(lines, sep))
    certain = [record for record in records if not record.may_be_comment] or records
    widths = Counter(len(record.cells) for record in certain)
    width = max(widths, key=lambda width: (widths[width], width), default=0)
    return [r for r in records if len(r.cells) == width or not r.may_be_comment], width


def _merit(lines: Sequence[str], sep: str) -> tuple[int, bool, int]:
    """The right separator gives rows of one width, and leaves numbers whole."""
    if not any(sep in line for line in lines) and sep != " ":
        return 0, False, 0
    records, width = _sample(lines, sep)
    rows = [record.cells for record in records if len(record.cells) == width > 1]
    if sep == " ":
        rows = [row for row in rows if not any(cell.endswith((",", ";")) for cell in row)]
    digits = sum(len(cell) for row in rows for cell in row if _is_number(cell))
    if not rows or (sep == " " and not digits):  # spaces between words separate nothing
        return 0, False, 0
    return len(rows), sep == "\t", digits


def _find_header(records: list[Record], width: int, names: Sequence[str]) -> Record | None:
    """The first well-filled row (those above are titles) or the very first, if it reads as names.

    It does if it has the names asked for, or mostly words above the columns of numbers.
    """
    full = [record for record in records if len(record.cells) == width]
    numeric = [
        sum(1 for cell in column if _is_number(cell)) >= max(1, sum(map(_is_word, column)))
        for column in zip(*(record.cells for record in full), strict=True)
    ]
    filled = [r for r in full if 2 * sum(map(bool, r.cells)) > width and not r.may_be_comment]
    for record in (*filled[:1], records[0]):
        cells = [cell for cell, wanted in zip(record.cells, numeric, strict=False) if wanted]
        numbers = sum(1 for cell in cells if _is_number(cell))
        if _has_names(record, names) or sum(map(_is_word, cells)) > numbers:
            return record
    return None


def _commented_header(
    lines: Sequence[str], sep: str, first: Record, names: Sequence[str], expected: bool | None
) -> Record | None:
    """A header such as `# x,y`, which NumPy writes. With spaces, any sentence might pass for it."""
    above = lines[first.line - 2].lstrip("# ") if first.line > 1 else ""
    for record in read_records([above], sep, first.line - 1):
        is_meant = expected or (sep != " " and _has_names(record, names))
        if is_meant and len(record.cells) == len(first.cells):
            return record
    return None


def _refuse_title(first: Record) -> None:
    """A spreadsheet pads a title to the table's width, so that it looks like a row of blanks."""
    text, *rest = first.cells
    if len(rest) > 1 and not any(rest) and _is_word(text):
        raise ValueError(
            f"line {first.line} ({text!r}) looks like a title; put '# ' before it, or give"
            " --no-header if it is data"
        )


def _refuse_numbered_header(records: list[Record]) -> None:
    """Columns named 0, 1, 2 (as pandas writes them) or by year look just like a row of data."""
    first, *rest = ([cell for cell in record.cells if _is_number(cell)] for record in records)
    if len(first) < 3 or not rest or not all(map(str.isdecimal, first)):
        return
    start = int(first[0])
    is_run = first == [str(start + j) for j in range(len(first))]
    if is_run and (start == 0 or 1900 <= start <= 2100):
        raise ValueError(
            f"line {records[0].line} ({', '.join(first[:3])}, ...) may be column names or data;"
            " give --header or --no-header"
        )


def _find_decimal(rows: list[Record], sep: str) -> str:
    """The mark that most numbers end with, not counting those like 1,234 that could be either."""
    votes: Counter[str] = Counter()
    doubts = []
    for record in rows:
        for cell in filter(_is_number, record.cells):
            if _is_decimal_or_thousands(cell):
                doubts.append((record.line, cell))
            elif marks := re.findall("[.,]", cell):
                votes.update(marks[-1:] if marks.count(marks[-1]) == 1 else [])
    if votes:
        return votes.most_common(1)[0][0]
    usual = "," if sep == ";" else "."
    for line, cell in doubts:
        if usual not in cell:
            raise ValueError(
                f"line {line}: {cell!r} may have decimals or thousands; give --decimal"
                f" '{cell[-4]}' for decimals, or save the table without thousands separators"
            )
    return usual


def _has_names(record: Record, names: Sequence[str]) -> bool:
    header = Header(record.cells)
    return bool(names) and all(name in header for name in names)


def _is_word(cell: str) -> bool:
    is_gap = cell.lower() in (*MISSING, "n/a", "inf", "-inf") or SPREADSHEET_ERROR.match(cell)
    return not is_gap and not _is_number(cell) and any(map(str.isalpha, cell))
