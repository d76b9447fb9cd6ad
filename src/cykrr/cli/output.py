"""Where results go, and predictions as CSV."""

from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from cykrr.cli.formats import STANDARD_STREAM

FORMULA = r"^[=+\-@]"
SIGNED_NUMBER = r"^[-+][0-9.,]+([eE][-+]?[0-9]+)?$"


def check_destination(path: Path, others: Sequence[Path | None]) -> None:
    """Refuse, before any long work, a path that cannot be written or is one of the other files."""
    if path.is_dir():
        raise ValueError(f"{path} is a folder; give the name of a file to write")
    if not path.parent.is_dir():
        raise ValueError(f"cannot write {path}: there is no folder {path.parent}")
    for other in (other for other in others if other and other != STANDARD_STREAM):
        both_exist = path.exists() and other.exists()
        if path.samefile(other) if both_exist else path.resolve() == other.resolve():
            raise ValueError(f"writing {path} would overwrite {other}; choose another name")


def as_inert_text(cells: pa.Array) -> pa.Array:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    is_formula = pc.match_substring_regex(cells, FORMULA)
    if not pc.any(is_formula).as_py():
        return cells
    is_formula = pc.and_not(is_formula, pc.match_substring_regex(cells, SIGNED_NUMBER))
    return pc.if_else(is_formula, pc.utf8_replace_slice(cells, 0, 0, "'"), cells)


def write_header(file: BinaryIO, names: Sequence[str]) -> None:
    write_rows(file, [as_inert_text(pa.array([name])) for name in names])


def write_rows(file: BinaryIO, columns: Sequence[pa.Array]) -> None:
    """Numbers get the fewest digits that read back exactly; text is quoted if any needs to be."""
    texts = (column for column in columns if column.type == pa.string())
    quote = any(pc.any(pc.match_substring_regex(text, '[",;\t\r\n]')).as_py() for text in texts)
    options = pa.csv.WriteOptions(include_header=False, quoting_style="needed" if quote else "none")
    pa.csv.write_csv(pa.table(columns, names=[""] * len(columns)), file, options)
