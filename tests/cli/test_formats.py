"""Workbooks and Parquet files are read as their owner sees them, or refused with the cause."""

import datetime
import subprocess
import sys
import uuid
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from openpyxl.chart import BarChart

import cykrr
from cykrr.cli.arguments import build_parser
from cykrr.cli.training import read_training

FIXED = "--kernel rbf --gamma 0.1 --alpha 0.01"
ROWS = [["x", "y"], [1.5e-12, 3], [2.5e-12, 5], [4e-12, 4]]


def read(name, *options):
    return read_training(build_parser().parse_args(["fit", name, "-o=m", "--target=-1", *options]))


def workbook(rows, formats=(), merged=()):
    """Saves t.xlsx, with a number format for each of the first columns."""
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for column, style in zip(book.active.columns, formats, strict=False):
        for cell in column:
            cell.number_format = style
    for area in merged:
        book.active.merge_cells(area)
    book.save("t.xlsx")
    return book


def rewrite(old, new):
    """Changes the XML of t.xlsx."""
    with zipfile.ZipFile("t.xlsx") as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    assert any(old in data for data in parts.values())
    with zipfile.ZipFile("t.xlsx", "w") as archive:
        for name, data in parts.items():
            archive.writestr(name, data.replace(old, new))


def test_the_first_visible_sheet_of_cells_is_read():
    book = workbook([["Sales in May"], [], *ROWS])
    hidden = book.create_sheet("Lists", 0)
    hidden.sheet_state = "hidden"
    for row in [["a", "b"], [7, 8], [9, 6]]:
        hidden.append(row)
    book.create_chartsheet("Chart", 0).add_chart(BarChart())
    book.save("t.xlsx")
    assert read("t.xlsx").X[:].tolist() == [row[:1] for row in ROWS[1:]]
    assert read("t.xlsx", "--sheet=Lists").y.tolist() == [[8], [6]]
    with pytest.raises(ValueError, match=r"apart from charts, the sheets are \['Lists', 'Sheet'\]"):
        read("t.xlsx", "--sheet=Chart")


def test_a_percentage_is_what_the_same_sheet_has_as_csv():
    workbook([["a", "b", "y"], [0.07, 0.5, 1], [0.125, 2, 2], [1, 3, 4]], ["0.0%", '0"%"'])
    Path("t.csv").write_text("a,b,y\n7.0%,0.5,1\n12.5%,2,2\n100.0%,3,4\n")
    assert read("t.xlsx").columns == read("t.csv").columns
    assert_array_equal(read("t.xlsx").X[:], read("t.csv").X[:])


def test_a_model_of_fractions_takes_cells_formatted_as_percent(cli):
    workbook([["a", "y"], [0.07, 1], [0.125, 2], [1, 4]], ["0%"])
    frame = pd.read_excel("t.xlsx")
    model = cykrr.KRRModel(encode=True).fit(frame[["a"]], frame.y)
    model.save("m")
    assert_allclose(np.array(cli("predict m t.xlsx").rows[1:], float)[:, 0], model.predict(frame))


def test_a_decimal_comma_applies_to_text_cells_alone():
    workbook([["x", "y"], ["1,250", 1.125], [2.125, 2]])
    assert read("t.xlsx", "--decimal=,").X[:].tolist() == [[1.25], [2.125]]
    assert read("t.xlsx", "--decimal=.").X[:].tolist() == [[1250], [2.125]]
    workbook([["x", "y"], ["1,5", 1.125], [2.125, 2]])
    assert read("t.xlsx").X[:].tolist() == [[1.5], [2.125]]


def test_merged_cells_are_filled_but_a_title_stays_one():
    rows = [["Sales"], ["shop", "a", "b", "y"], ["N", 1, None, 5], [None, 2, 3, 6], ["S", 4, 5, 7]]
    workbook(rows, merged=["A1:D1", "A3:A4", "B3:C3"])
    assert read("t.xlsx").X[:].tolist() == [[1, 0, 1, 1], [1, 0, 2, 3], [0, 1, 4, 5]]


def test_hours_past_a_day_are_a_duration():
    spans = [datetime.timedelta(hours=hours) for hours in (1.5, 24, 50)]
    workbook([["x", "y"], *zip(spans, [1, 2, 4], strict=True)], ["[h]:mm"])
    assert_allclose(read("t.xlsx").X[:], np.array([[1.5], [24], [50]]) / 24)


def test_a_formula_needs_its_saved_value():
    workbook([["x", "y"], [1, 2], ["=A2+1", 3]])
    with pytest.raises(ValueError, match="formula in cell A3 was never calculated"):
        read("t.xlsx")
    rewrite(b"</f><v />", b"</f><v>0</v>")  # as XlsxWriter leaves it
    with pytest.raises(ValueError, match="never calculated"):
        read("t.xlsx")
    rewrite(b"</f><v>0</v>", b"</f><v>2</v>")
    assert read("t.xlsx").X[:].tolist() == [[1], [2]]


def test_kinds_of_file_that_are_not_read_are_named():
    workbook(ROWS)
    rewrite(b"schemas.openxmlformats.org/spreadsheetml/2006", b"purl.oclc.org/ooxml/spreadsheetml")
    Path("t.xls").write_bytes(b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(500))
    Path("t.arff").write_text("@relation t\n@attribute x numeric\n@data\n1\n")
    for name, cause in [("t.xlsx", "Strict Open XML"), ("t.xls", "workbooks"), ("t.arff", "ARFF")]:
        with pytest.raises(ValueError, match=f"{cause}.* not read; save it as"):
            read(name)


@pytest.mark.parametrize("name", [None, "customer"])
def test_the_index_of_a_shuffled_frame_is_no_feature(name):
    frame = pd.DataFrame({"x": [1.0, 2, 4], "y": [5, 6, 8]}, pd.Index([2, 0, 1], name=name))
    frame.to_parquet("t.parquet")
    assert read("t.parquet").X[:].tolist() == [[1], [2], [4]]
    assert read("t.parquet").y.tolist() == [[5], [6], [8]]
    model = cykrr.KRRModel(encode=True).fit(pq.read_table("t.parquet").drop_columns("y"), frame.y)
    assert model.X_fit_.tolist() == [[1], [2], [4]]


def test_lists_can_be_dropped_and_uuids_are_identifiers(cli):
    keys = [uuid.UUID(int=2**127 + i) for i in range(3)]
    table = {
        "tags": [[1], [], [2]],
        "key": pa.array(keys, pa.uuid()),
        "x": [1, 2, 4],
        "y": [5, 6, 8],
    }
    pq.write_table(pa.table(table), "t.parquet")
    assert "column 'tags' holds" in cli.error("fit t.parquet --target y -o m")
    assert "like an identifier" in cli(f"fit t.parquet --target y --drop tags -o m {FIXED}").out
    assert [row[0] for row in cli("predict m t.parquet --keep key").rows[1:]] == [*map(str, keys)]


def test_int96_times_reach_any_year():
    times = [datetime.datetime(1500, 1, 1), datetime.datetime(2500, 1, 1)]
    table = pa.table({"x": times, "y": [1, 2]})
    pq.write_table(table, "t.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    assert read("t.parquet").X[:].tolist() == [[0], [(times[1] - times[0]).days]]


def test_a_page_with_a_wrong_checksum_is_refused():
    table = pa.table({"x": [1.5, 2.5, 3.5, 4.5], "y": [1, 2, 4, 3]})
    pq.write_table(table, "t.parquet", compression="none", write_page_checksum=True)
    data = Path("t.parquet").read_bytes()
    Path("t.parquet").write_bytes(data.replace(*(np.float64(x).tobytes() for x in (2.5, 9))))
    with pytest.raises(ValueError, match=r"t\.parquet is damaged.*checksum"):
        read("t.parquet")


def test_only_xz_needs_lzma():
    for name in ("t.csv", "t.xz"):
        Path(name).write_text("x,y\n1,2\n2,5\n4,4\n")
    script = (
        "import sys; sys.modules['_lzma'] = None; sys.modules.pop('lzma', None);"
        f"from cykrr.cli import main; fit = 'fit --target y -o m {FIXED}'.split();"
        "assert main([*fit, 't.csv']) == 0; sys.exit(main([*fit, 't.xz']))"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.stderr == "cykrr: error: this needs the module _lzma, which this Python lacks\n"
