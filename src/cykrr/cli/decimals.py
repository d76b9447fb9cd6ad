"""A table's decimal mark, judged from its cells."""

from collections import Counter

import pyarrow as pa
import pyarrow.compute as pc

from cykrr._data import numerals
from cykrr.cli.block import Block
from cykrr.cli.report import quote

FIRST_ROWS, FIRST_COLUMNS = 200, 50  # they nearly always settle it, so the rest is seldom looked at
POINT_SEPARATORS = ", "  # programs that write these write decimal points too
POINT_CURRENCIES = ("$", "£")


def find_decimal(block: Block, sep: str) -> str | None:
    """The mark that most numbers prove; `None` if no number has one yet.

    Numbers like 1,200 prove nothing. If there are no others, the user must say.
    """
    columns = block.cells.columns
    for cells in ([column[:FIRST_ROWS] for column in columns[:FIRST_COLUMNS]], columns):
        marked = _marked_cells(cells)
        votes = Counter(numerals.decimal_marks(cell) for cell in marked)
        if votes["."] or votes[","]:
            return "," if votes[","] > votes["."] else "."
    for cell, column in marked.items():
        if _is_in_doubt(cell, sep):
            row = pc.index(block.text(column), cell).as_py()
            raise ValueError(
                f"{block.place(row)}: {quote(cell)} may have decimals or thousands; give"
                " --decimal . or --decimal , to say which mark comes before decimals"
            )
    return "." if sep in POINT_SEPARATORS else None


def _marked_cells(columns: list[pa.ChunkedArray]) -> dict[str, int]:
    """The distinct cells with a point or a comma before a digit, each with a column that has it."""
    marked: dict[str, int] = {}
    for column, cells in enumerate(columns):
        found = cells.filter(pc.match_substring_regex(cells, "[.,][0-9]"))
        marked |= dict.fromkeys(found.unique().to_pylist(), column)
    return marked


def _is_in_doubt(cell: str, sep: str) -> bool:
    with_point, with_comma = numerals.parse(cell, "."), numerals.parse(cell, ",")
    if not with_point or not with_comma or with_point[1].endswith(POINT_CURRENCIES):
        return False
    return "," in cell or sep not in POINT_SEPARATORS
