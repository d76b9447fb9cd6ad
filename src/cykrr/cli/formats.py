"""Each kind of file, opened by its own library. The name's ending says which kind it is."""

import bz2
import csv
import gzip
import io
import lzma
import sys
import warnings
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import TextIO

lazy import openpyxl

STANDARD_STREAM = Path("-")
PARQUET = (".parquet", ".pq")
WORKBOOKS = (".xlsx", ".xlsm")
DECOMPRESSORS: dict[str, Callable[..., TextIO]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
}
# What those libraries raise on a damaged file. A `SyntaxError` is from a workbook's XML.
DAMAGE = (EOFError, SyntaxError, gzip.BadGzipFile, lzma.LZMAError, zipfile.BadZipFile, zlib.error)


def open_text(path: Path, encoding: str) -> TextIO:
    if path == STANDARD_STREAM:
        return open(sys.stdin.fileno(), encoding=encoding, closefd=False)
    opener: Callable[..., TextIO] = DECOMPRESSORS.get(path.suffix.lower(), open)
    return opener(path, "rt", encoding=encoding)


def sheet_as_csv(path: Path, name: str | None) -> TextIO:
    """A worksheet, one line to a row, so that its titles and header are found as in any table."""
    with path.open("rb") as file, warnings.catch_warnings(action="ignore"):  # about styles
        try:
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
        except KeyError as error:  # an archive of something else
            raise zipfile.BadZipFile(*error.args) from None
        if name is not None and name not in book.sheetnames:
            raise ValueError(f"no sheet is named {name!r}; the sheets are {book.sheetnames}")
        sheet = book.worksheets[0] if name is None else book[name]
        sheet.reset_dimensions()  # some programs state them wrongly
        rows = [[_as_text(value) for value in row] for row in sheet.values]
    while rows and not any(rows[-1]):  # formatted, but never filled
        rows.pop()
    width = max(map(len, rows), default=0)
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(row + [""] * (width - len(row)) for row in rows)
    text.seek(0)
    return text


def _as_text(value: object) -> str:
    return "" if value is None else " ".join(str(value).splitlines())
