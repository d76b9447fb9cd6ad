"""A table's decimal mark, judged from its cells."""

import pyarrow.compute as pc

from cykrr._data import numerals
from cykrr.cli.batch import Batch
from cykrr.cli.report import quote

FIRST_ROWS, FIRST_COLUMNS = 200, 50  # they nearly always settle it, so the rest is seldom looked at
POINT_SEPARATORS = ", "  # programs that write these write decimal points too
POINT_CURRENCIES = ("$", "£")


def find_decimal(batch: Batch, sep: str) -> str | None:
    """The mark that most numbers prove; `None` if no number has one yet.

    Numbers like 1,200 prove nothing. If there are no others, the user must say.
    """
    columns = batch.cells.columns
    for part in ([column[:FIRST_ROWS] for column in columns[:FIRST_COLUMNS]], columns):
        found = (cells.filter(pc.match_substring_regex(cells, "[.,][0-9]")) for cells in part)
        marked = {cell: j for j, cells in enumerate(found) for cell in cells.unique().to_pylist()}
        if proven := numerals.proven_decimal(marked):
            return proven
    for cell, j in marked.items():
        number = numerals.parse(cell, ".")  # and, as it proves nothing, with a comma too
        may_be_european = "," in cell or sep not in POINT_SEPARATORS
        if number and may_be_european and not number[1].endswith(POINT_CURRENCIES):
            place = batch.place(pc.index(columns[j], cell).as_py())
            raise ValueError(
                f"{place}: {quote(cell)} may have decimals or thousands; give --decimal . or"
                " --decimal , to say which mark comes before decimals"
            )
    return "." if sep in POINT_SEPARATORS else None
