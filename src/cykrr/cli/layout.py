"""A table's separator and header, judged from its first lines."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise

from cykrr._data import numerals
from cykrr._data.frames import is_gap
from cykrr.cli.names import Header, is_position
from cykrr.cli.records import Record, read_records
from cykrr.cli.report import quote

SEPARATORS = ",\t;| "  # the first wins a tie
MAX_COLUMNS = 100_000
COLUMNS_JUDGED = 200  # of a wider table, these first ones show which separator leaves numbers whole
YEARS = range(1800, 2101)


@dataclass(frozen=True)
class Options:
    """What the user settled; `None` is detected."""

    sep: str | None = None
    decimal: str | None = None
    header: bool | None = None
    comments: bool = True
    encoding: str = "utf-8"
    sheet: str | None = None
    day_first: bool | None = None
    missing: Sequence[str] = ()
    is_workbook: bool = False


def detect_layout(
    lines: Sequence[str], options: Options, names: Sequence[str], specs: Sequence[str]
) -> tuple[str, Header, int]:
    """The separator, the header, and the line after which the rows come.

    A row is the header if it has all the `names`, and the `specs` that are no positions.
    """
    sep = options.sep or max(SEPARATORS, key=lambda sep: _merit(lines, sep, options.comments))
    records, width = _sample(lines, sep, options.comments)
    if not records:
        list(read_records(lines, sep, options.comments))  # raises if a quote is the cause
        raise ValueError("there are no rows; the file is empty, or all comments")
    if width > MAX_COLUMNS:
        raise ValueError(f"there are {width:,} columns, and the limit is {MAX_COLUMNS:,}")
    header = None
    if options.header is not False:
        names = [*names, *(spec for spec in specs if not is_position(spec, width))]
        header = _find_header(records, width, names)
        header = header or _commented_header(lines, sep, records[0], names, options.header)
        header = header or (records[0] if options.header else _numbered_header(records, width))
        if header is None:
            _refuse_title(records[0])
    header_line = header.last_line if header else 0
    rows = [record for record in records if record.line > header_line]
    columns = header.cells if header else [""] * width
    if len(columns) == width - 1 and _has_row_names(lines, rows):
        columns = ["", *columns]
    filled = max(j for row in (columns, *(r.cells for r in rows)) for j, c in enumerate(row) if c)
    return sep, Header(columns, min(filled + 1, len(columns))), header_line


@lru_cache(maxsize=1 << 14)
def is_number(cell: str) -> bool:
    """Whether a cell is a number under either decimal mark, with no word beside it."""
    return not cell[-1:].isalpha() and bool(numerals.decimal_marks(cell))


def _sample(lines: Sequence[str], sep: str, comments: bool) -> tuple[list[Record], int]:
    """The rows without comments, and their usual width."""
    records: list[Record] = []
    with suppress(ValueError):  # a wrong separator, or the sample's end, may cut a quoted cell
        found = read_records(lines, sep, comments)
        records.extend(record for record in found if any(record.cells) and not record.is_comment)
    certain = [record for record in records if not record.may_be_comment] or records
    widths = Counter(len(record.cells) for record in certain)
    width = max(widths, key=lambda width: (widths[width], width), default=0)
    return [r for r in records if len(r.cells) == width or not r.may_be_comment], width


def _merit(lines: Sequence[str], sep: str, comments: bool) -> tuple[int, bool, int]:
    """The right separator gives rows of one width, and leaves numbers whole."""
    if not any(sep in line for line in lines) and sep != " ":
        return 0, False, 0
    records, width = _sample(lines, sep, comments)
    rows = [record.cells[:COLUMNS_JUDGED] for record in records if len(record.cells) == width > 1]
    if sep == " ":
        rows = [row for row in rows if not any(cell.endswith((",", ";")) for cell in row)]
    digits = sum(len(cell) for row in rows for cell in row if is_number(cell))
    if not rows or (sep == " " and not digits):  # spaces between words separate nothing
        return 0, False, 0
    return len(rows), sep == "\t", digits


def _find_header(records: list[Record], width: int, names: Sequence[str]) -> Record | None:
    """The first well-filled row (those above are titles) or the very first, if it reads as names.

    It does if it has the names asked for, or mostly words above the columns of numbers. Where
    there are none, it does if the columns that repeat their values never repeat its cells.
    """
    full = [record for record in records if len(record.cells) == width]
    columns = list(zip(*(record.cells for record in full), strict=True))
    numeric = [sum(map(is_number, cells)) >= max(1, sum(map(_is_word, cells))) for cells in columns]
    filled = [r for r in full if 2 * sum(map(bool, r.cells)) > width and not r.may_be_comment]
    for record in (*filled[:1], records[0]):
        above = [cell for cell, wanted in zip(record.cells, numeric, strict=False) if wanted]
        if _has_names(record, names) or sum(map(_is_word, above)) > sum(map(is_number, above)):
            return record
    repeats = [cells.count(cells[0]) for cells in columns if 2 * len(set(cells)) <= len(cells)]
    return full[0] if not any(numeric) and set(repeats) == {1} else None


def _commented_header(
    lines: Sequence[str], sep: str, first: Record, names: Sequence[str], expected: bool | None
) -> Record | None:
    """A header such as `# x,y`, which NumPy writes. With spaces, any sentence might pass for it."""
    above = lines[first.line - 2].lstrip("# ") if first.line > 1 else ""
    for record in read_records([above], sep, False, first.line - 1):
        is_meant = expected or (sep != " " and _has_names(record, names))
        if is_meant and any(record.cells) and len(record.cells) == len(first.cells):
            return record
    return None


def _numbered_header(records: list[Record], width: int) -> Record | None:
    """A row of years above other numbers. Where 0, 1, 2 or years may also be data, an error."""
    full = [r for r in records if len(r.cells) == width and any(map(is_number, r.cells))]
    first, *rest = full or records[:1]
    numbered = [j for j, cell in enumerate(first.cells) if is_number(cell)]
    cells = [first.cells[j] for j in numbered]
    below = [row.cells[j] for row in rest for j in numbered if row.cells[j]]
    if not below or not all(cell.isdecimal() and len(cell) <= 4 for cell in cells):
        return None
    steps = {int(b) - int(a) for a, b in pairwise(cells)}
    are_years = all(map(_is_year, cells)) and (min(steps, default=1) > 0 or max(steps) < 0)
    years_below = sum(map(_is_year, below)) / len(below)
    is_long = len(cells) >= 3
    if are_years and is_long and years_below < 0.5:
        return first
    is_run = is_long and steps == {1} and (are_years or cells[0] == "0")
    if is_run or (are_years and not years_below):
        raise ValueError(
            f"line {first.line} ({', '.join(cells[:3])}, ...) may be column names or data;"
            " give --header or --no-header"
        )
    return None


def _refuse_title(first: Record) -> None:
    """A spreadsheet pads a title to the table's width, so that it looks like a row of blanks."""
    text, *rest = first.cells
    if len(rest) > 1 and not any(rest) and _is_word(text):
        raise ValueError(
            f"line {first.line} ({quote(text)}) looks like a title; put '# ' before it, or give"
            " --no-header if it is data"
        )


def _has_row_names(lines: Sequence[str], rows: list[Record]) -> bool:
    """R starts each row with a quoted name of its own, and gives that column no heading."""
    are_distinct = len({row.cells[0] for row in rows}) == len(rows)
    are_quoted = all(lines[row.line - 1].startswith('"') for row in rows)
    return are_distinct and are_quoted and any(row.cells[-1] for row in rows)


def _has_names(record: Record, names: Sequence[str]) -> bool:
    header = Header(record.cells)
    return bool(names) and all(name in header for name in names)


def _is_year(cell: str) -> bool:
    return len(cell) == 4 and cell.isdecimal() and int(cell) in YEARS


def _is_word(cell: str) -> bool:
    is_value = is_gap(cell) or is_number(cell) or cell.lower() in ("#n/a", "inf", "-inf")
    return not is_value and any(map(str.isalpha, cell))
