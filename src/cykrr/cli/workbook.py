"""A worksheet as its owner sees it, as CSV, so that its header is found as in any table."""

import csv
import io
import re
import warnings
import zlib
from datetime import timedelta
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from zipfile import BadZipFile, ZipFile

import openpyxl
from openpyxl.worksheet.cell_range import CellRange

from cykrr._data.numerals import proven_decimal

LITERAL = re.compile(r'"[^"]*"|[\\_*].')  # in a number format, where % then multiplies nothing


def sheet_as_csv(path: Path, name: str | None, decimal: str | None) -> tuple[io.StringIO, str]:
    """The text, and its decimal mark: the given one, or that of the cells that hold text."""
    try:
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):  # about styles
            rows, merged = _read(file, name)
    except (BadZipFile, EOFError, KeyError, SyntaxError, zlib.error) as error:
        raise OSError(str(error)) from None
    texts = {cell.value for row in rows for cell in row if cell.data_type == "s" and cell.value}
    decimal = decimal or proven_decimal(text for text in texts if "," in text or "." in text) or "."
    width = max(map(len, rows), default=0)
    table = [[_as_text(cell, decimal) for cell in row] + [""] * (width - len(row)) for row in rows]
    for area in merged:
        down, across = slice(area.min_row - 1, area.max_row), slice(area.min_col - 1, area.max_col)
        values = [cell.value for row in rows[down] for cell in row]
        if len(rows[down]) > 1 or not all(isinstance(each, str | None) for each in values):
            for row in table[down]:  # but a title or a heading, among words alone, stays one cell
                row[across] = table[down][0][across][:1] * len(row[across])
    while table and not any(table[-1]):  # formatted, but never filled
        table.pop()
    csv.writer(text := io.StringIO(), lineterminator="\n").writerows(table)
    text.seek(0)
    return text, decimal


def _read(file: Any, name: str | None) -> tuple[list[Any], list[CellRange]]:
    """The sheet's rows of cells, and its merged areas."""
    archive = ZipFile(file)
    settings = archive.read("xl/workbook.xml")
    if b"purl.oclc.org/ooxml" in settings:
        raise ValueError("Strict Open XML is not read; save it as an ordinary .xlsx, or as CSV")
    book = openpyxl.load_workbook(file, read_only=True, data_only=True)
    sheets = {sheet.title: sheet for sheet in book.worksheets}
    visible = (title for title, sheet in sheets.items() if sheet.sheet_state == "visible")
    if (sheet := sheets.get(name or next(visible, None))) is None:
        cause = f"no sheet of cells is named {name!r}" if name else "no sheet of cells is visible"
        raise ValueError(f"{cause}; apart from charts, the sheets are {list(sheets)}")
    sheet.reset_dimensions()  # some programs state them wrongly
    # openpyxl's fast reader tells of neither merged cells nor formulas beside their values.
    xml = archive.read(sheet._worksheet_path)
    root = ElementTree.fromstring(xml if re.search(rb"mergeCell|[<:]f[ >]", xml) else "<none/>")
    results = {c: c.findtext("{*}v") for c in root.iterfind(".//{*}c[{*}f]")}
    are_zeros = b'fullCalcOnLoad="1"' in settings and set(results.values()) == {"0"}  # stand-ins
    for cell, result in results.items():
        if are_zeros or not (result or cell.get("t") == "str"):
            raise ValueError(
                f"the formula in cell {cell.get('r')} was never calculated; open the workbook in a"
                " spreadsheet program, and save it"
            )
    return list(sheet.rows), [CellRange(c.get("ref")) for c in root.iterfind(".//{*}mergeCell")]


def _as_text(cell: Any, decimal: str) -> str:
    value = cell.value
    if type(value) in (int, float):
        is_percent = "%" in (style := cell.number_format) and "%" in LITERAL.sub("", style)
        return (f"{100 * value:.15g}%" if is_percent else str(value)).replace(".", decimal)
    if isinstance(value, timedelta):
        hours, rest = divmod(value, timedelta(hours=1))
        return f"{hours}{str(rest)[1:]}" if hours >= 0 else str(value)
    return "" if value is None else " ".join(str(value).splitlines())
