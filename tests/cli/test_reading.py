"""A table as people save it gives the arrays of the clean one, or an error that names the cause."""

import bz2
import csv
import gzip
import io
import lzma
import re
from compression import zstd
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from cykrr.cli import table as table_module
from cykrr.cli.arguments import build_parser
from cykrr.cli.table import open_table
from cykrr.cli.training import read_training

HEADER = "size,lot,price\n"
BODY = "1.5,a,10.25\n-2,b,20\n3.25,a,30.5\n4,b,40\n"
CLEAN = HEADER + BODY
X = [[1.5, 1, 0], [-2, 0, 1], [3.25, 1, 0], [4, 0, 1]]
Y = [[10.25], [20], [30.5], [40]]


def arguments(text, *options, name="t.csv"):
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    target = [] if "--target" in options else ["--target=-1"]
    return build_parser().parse_args(["fit", name, "-o", "m", *target, *options])


def read(text, *options, name="t.csv"):
    return read_training(arguments(text, *options, name=name))


FORMS = {
    "clean": lambda text: text,
    "tabs": lambda text: text.replace(",", "\t"),
    "bars": lambda text: text.replace(",", "|"),
    "decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "decimal commas and spaces": lambda text: text.replace(",", " ").replace(".", ","),
    "quoted decimal commas": lambda text: re.sub(r"(\d+)\.(\d+)", r'"\1,\2"', text),
    "aligned": lambda text: re.sub(r"([^,\n]+),?", lambda cell: f"{cell[1]:>9}", text),
    "spaces and tabs": lambda text: text.replace(",a", "\t\ta").replace(",", " \t"),
    "comma and space": lambda text: text.replace(",", ", "),
    "padded quotes": lambda text: re.sub(r"[^,\n]+", r' "\g<0>" ', text),
    "byte-order mark": lambda text: "\ufeff" + text,
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "no last line end": str.rstrip,
    "blank rows": lambda text: "\n" + text.replace("\n", "\n \n"),
    "bare separators": lambda text: ",,\n" + text.replace("\n", "\n,,\n") + ",,,,\n",
    "comments": lambda text: '# a, b, c\n#note\n# 5,"6\n' + text.replace("\n", "\n# 1,a,3\n#\n"),
    "joined files": lambda text: text.replace(
        "3.25", "\ufeff" + HEADER * (HEADER in text) + "3.25"
    ),
    "long preamble": lambda text: "# so; on\n" * 5000 + text,
}


@pytest.mark.parametrize("header", [HEADER, ""])
@pytest.mark.parametrize("form", FORMS)
def test_forms_of_one_table(form, header):
    rows = read(FORMS[form](header + BODY))
    assert_array_equal(rows.X[:], X)
    assert_array_equal(rows.y, Y)
    assert any(rows.rows.header.names) == bool(header)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("Sales in May\n\n" + CLEAN, []),
        ("Sales in May,,\n,,\n" + CLEAN, []),
        ("sep=,\n" + CLEAN, []),
        ("# " + CLEAN, []),
        ("# " + CLEAN.replace(",", " "), ["--header"]),
        ("#" + CLEAN, []),
        (CLEAN.replace("\n", ",\n"), []),
        (HEADER + BODY.replace("\n", ",\n"), []),
        (CLEAN.replace("size", "2020"), []),
        (CLEAN.upper(), []),
        (CLEAN.replace(",", ":"), ["--sep", ":"]),
        (CLEAN.replace("size", "größe").encode("cp1252"), ["--encoding", "cp1252"]),
        (CLEAN.encode("utf-16"), ["--encoding", "utf-16"]),
    ],
)
def test_headers_and_options(text, options):
    rows = read(text, "--target", "price", *options)
    assert_array_equal(rows.X[:], X)
    assert_array_equal(rows.y, Y)


SUMMED = "a,50,100\nb,60,120\na,75,170\nb,35,90\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1,a,oops\n" + BODY, "line 1, column 2: 'oops' .*--header"),
        (CLEAN + "#N/A,1\n", "line 6 has 2 cell"),
        ("# note\n\n" + CLEAN + "\n1,a,5 kg\n", "line 9, column 'price': '5 kg'"),
        (CLEAN + '1,"two\nlines",1\n1,a,inf\n', "line 8, column 'price': 'inf'"),
        (CLEAN + "1,a,none yet\n", "line 6, column 'price': 'none yet'.*--missing"),
        (CLEAN + "1,a,\n1,a,oops\n", "line 7, column 'price'"),
        (CLEAN + "1,a\n", "line 6 has 2 cell"),
        (CLEAN + "1,5,a,2\n", "line 6 has 4 cell"),
        (CLEAN + "Second part\n" + BODY, "line 6 has 1 cell"),
        (CLEAN + '1,a,"2\n3,b,4\n', "line 6 opens a quote"),
        (CLEAN + '1,"a,2\n3,"b,4\n', "line 6 opens a quote"),
        ('k,x,y\na,1,1\n",2,4\n",3,9\n', "line 3 has a lone quote.*ditto"),
        (CLEAN + '1,",2\n2,b,3\n3,",4\n', "line 6 has a lone quote.*line 8"),
        (HEADER + "m,,EUR\n" + BODY, "line 2, column 'price': 'EUR'.*units"),
        ("Sales\n" + BODY, "line 1 has.*title|line 1 has 1"),
        ("Sales,,\na,1,2\nb,3,4\n", "line 1 .* looks like a title"),
        ("x,y\n1,2,5\n2,3,5\n", "line 2 has 3 cells.*one name short"),
        (CLEAN + "6.75,Total,100.75\n", "line 6 is the total"),
        ("k,x,y\n" + SUMMED * 3 + "all,660,1440\n", "line 14 is the total"),
        ("k,x,y\n" + SUMMED + "Total,220,117\n", "line 6 is the total"),
        ("k,x,y\n" + SUMMED + ",220,480\n", "line 6 is the total"),
        ("k,x,y\nTotal 2024,220,480\n" + SUMMED, "line 2 is the total"),
        ("k,x,y\n" + SUMMED + "Total,220,480\nAverage,55,120\n", "line 6 is the total"),
        ("k,x,y\n" + SUMMED + "Average,55,120\n,,480\n", "line 7 is the total"),
        ("k,x,y\n" + SUMMED + "Average,55,120\n", "line 6 is the average"),
        ("x;y\n1;1,5\n2;2,5\n3;1.25\n", "line 4, column 'y': '1.25'.*--decimal"),
        ("x;y\n1.500;1\n12;2\n", "line 2: '1.500' may have decimals or thousands"),
        ("km;price\n950;800\n1,200;1,100\n", "line 3: '1,200' may have .*--decimal"),
        ("km\tprice\n950\t800\n1.200\t900\n", "line 3: '1.200' may have .*--decimal"),
        ("km;price\n950;800 €\n120;1.100 €\n", "line 3: '1.100 €' may have"),
        ('x,y\n"1,500",1\n12,2\n', "line 2: '1,500' may have decimals or thousands"),
        ("x,y\n01/02/2024,1\n03/04/2024,2\n", "line 2, column 'x'.*--day-first"),
        ("cyl,y\n4,3\n6,4\nrotary,9\n", "'cyl' was left out: it is mixed.*'rotary'"),
        ("0,1,2\n0.5,1.5,2.5\n", "--header or --no-header"),
        ("country,2000,2010\nChad,1.5,2.5\nPeru,3,4\n", "--header or --no-header"),
        ("x,x,y\n1,2,3\n", "all named 'x'"),
        ("x,y\n1,a\n2,b\n", "the target, column 'y', is text such as 'b'"),
        ("", "no rows"),
        ("x,y\n1,\n", "blank in every row"),
        (CLEAN.encode("utf-16"), "--encoding"),
    ],
)
def test_doubtful_tables_are_refused(text, message):
    with pytest.raises(ValueError, match=rf"t\.csv.*({message})"):
        read(text)


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("0,1,2\n0.5,1.5,2.5\n", ["--header"], [2.5]),
        ("0,1,2\n0.5,1.5,2.5\n", ["--no-header"], [2, 2.5]),
        ("x;y\n1;1.500\n", ["--decimal", "."], [1.5]),
        ("x;y\n1;1.500\n", ["--decimal", ","], [1500]),
        ("x;y\n1;1,200\n", ["--decimal", "."], [1200]),
        ("x;y\n0,5;1.500\n", [], [1500]),
        ("x;y\n1;$1,500\n", [], [1500]),
        ('x,y\n1,£512\n2,"£6,201.71"\n', [], [512, 6201.71]),
        ("x,y\n1,2\n2,4\n3,6\n,12\n", ["--no-totals"], [2, 4, 6, 12]),
        ("x,y\n" + "1,1\n2,-1\n" * 6 + "3,1\n4,1\n", [], [1, -1] * 6 + [1, 1]),
        ("x,y\n1,2\n2,4\n3,6\n", [], [2, 4, 6]),
        ("x,y\n01/02/2024,1\n03/04/2024,2\n", ["--month-first"], [1, 2]),
        ("cyl,y\n4,3\n6,4\nrotary,9\n4,1\n", ["--text", "cyl"], [3, 4, 9, 1]),
        ("country,1990,2000,2010\nChad,1,2,4\nPeru,5,7,8\n", [], [4, 8]),
        ("country,1990,2000,2010\nChad,1,2,4\nPeru,5,7,8\n", ["--target", "2000"], [2, 7]),
        ("1990,2000,2010\n1985,1999,2003\n", [], [2010, 2003]),
        ("5,1,2\n7,8,9\n", ["--target", "1"], [1, 8]),
        ("k,label\n" + "a,yes\nb,no\n" * 3, [], ["yes", "no"] * 3),
    ],
)
def test_cells_and_options_settle_doubts(text, options, expected):
    assert read(text, *options).y[:, 0].tolist() == expected


def test_the_order_of_day_and_month_is_the_one_given():
    text = "x,y\n01/02/2024,1\n01/03/2024,2\n"
    assert read(text, "--day-first").X[:][:, 0].tolist() == [0, 29]
    assert read(text, "--month-first").X[:][:, 0].tolist() == [0, 1]


def test_a_mark_is_judged_wherever_it_first_stands(monkeypatch):
    monkeypatch.setattr(table_module, "BATCH_CHARS", 0)
    whole = "x;y\n" + "1;2\n" * 50_000
    assert read(whole + "3;4,5\n").y[-1, 0] == 4.5
    with pytest.raises(ValueError, match="line 50002: '4,500' may have"):
        read(whole + "3;4,500\n")


def test_a_hash_inside_a_row_is_text():
    rows = read("lot,y\nlot #3,1\nlot #4,2\n#5,3\nlot #3,4\n")
    assert [feature.category for feature in rows.columns.features] == ["#5", "lot #3", "lot #4"]


def test_a_comment_like_a_row_is_named_and_can_be_kept(capsys):
    text = "# about, this, table\nunit,area,price\n# 1,50,100\nB,60,120\n# a note\nB,70,130\n"
    assert read(text).y[:, 0].tolist() == [120, 130]
    assert "1 row-like comment, starting at line 3; give --no-comments" in capsys.readouterr().err
    kept = read("unit,area,price\n# 1,50,100\nB,60,120\n", "--no-comments")
    assert kept.y[:, 0].tolist() == [100, 120]


def test_a_footer_is_named(capsys):
    assert_array_equal(read(CLEAN + "\nSource: the bank, April 2016\nAll rights reserved").X[:], X)
    assert "2 footer lines, starting at line 7" in capsys.readouterr().err


@pytest.mark.parametrize("sep", ", \t")
def test_r_row_names(sep):
    rows = (f'"{i}",{row}' for i, row in enumerate(BODY.splitlines(keepends=True), 1))
    assert_array_equal(read((HEADER + "".join(rows)).replace(",", sep)).X[:], X)


@pytest.mark.parametrize(
    ("blank", "sep"),
    [*((text, ",") for text in ["", " ", "NA", "?", "-200", "-200.0", "-2e2"]), ("-200,0", ";")],
)
def test_blanks_get_the_median_but_a_target_is_not_made_up(blank, sep):
    text = "x|y\n1|1\n{0}|2\n2|3\n9|4\n100|{0}\n".replace("|", sep).format(blank)
    rows = read(text, "--missing", "-200")
    assert_array_equal(rows.X[:][:, 0], [1, 2, 2, 9])
    assert rows.summary == "4 rows used, 1 with blanks filled, 1 left out for a blank target"


def test_identifiers_and_row_numbers_are_left_out():
    text = ",name,city,x,y\n" + "".join(f"{i},r{i},d{i % 60},{i % 7},1\n" for i in range(600))
    roles = [role.split(":")[0] for role in read(text).roles]
    assert roles == ["left out", "left out", "feature", "feature", "target"]
    assert_array_equal(read(text, "--features", "0").X[:][:, 0], np.arange(600))


@pytest.mark.parametrize(
    ("name", "module"), [("t.csv.gz", gzip), ("t.bz2", bz2), ("T.CSV.XZ", lzma), ("t.zst", zstd)]
)
def test_compressed_text(name, module):
    first, second = (module.compress(text.encode()) for text in (CLEAN[:26], CLEAN[26:]))
    assert_array_equal(read(first + second, name=name).X[:], X)
    for damaged in (second[:-9], b"?" + second[1:]):
        with pytest.raises(ValueError, match="is damaged"):
            read(first + damaged, name=name)


def test_parquet():
    pd = pytest.importorskip("pandas")
    frame = pd.read_csv(io.StringIO(CLEAN)).set_axis([7, 3, 9, 1])
    rows = read(frame.to_parquet(), name="t.parquet")
    assert_array_equal(rows.X[:], X)
    assert_array_equal(rows.y, Y)
    frame.loc[9, "size"] = np.inf
    with pytest.raises(ValueError, match="row 3, column 'size'"):
        read(frame.to_parquet(), name="t.parquet")


@pytest.mark.parametrize("name", ["t.xlsx", "t.parquet", "t.gz"])
def test_text_under_another_ending_is_refused(name):
    with pytest.raises(ValueError, match=name):
        read(CLEAN, name=name)


def test_limits():
    for start in ("", CLEAN, HEADER + BODY * 2000):
        with pytest.raises(ValueError, match="limit of 5,000,000 characters"):
            read(start + "1," * 5_000_000)
    with pytest.raises(ValueError, match="the limit is 100,000"):
        read("1," * 100_000 + "1")


@pytest.mark.parametrize(
    "options",
    [["--features", "A", "2"], ["--features", "first c,a"], ["--drop", "b"], ["--group", "1"]],
)
def test_columns_by_name_or_position(options):
    assert_array_equal(read("a,b,First_C,y\n1,2,3,4\n5,6,7,8\n", *options).X[:], [[1, 3], [5, 7]])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--drop", "cost"], "no column is named 'cost'; the columns are 'size', 'lot'"),
        (["--drop", "3"], "positions run from 0 to 2"),
        (["--features", "price"], "is a target"),
        (["--drop", "0,1"], "no column is left"),
    ],
)
def test_bad_columns(options, message):
    with pytest.raises(ValueError, match=message):
        read(CLEAN, *options)


@settings(
    derandomize=True, deadline=None, suppress_health_check=list(HealthCheck), max_examples=150
)
@given(
    rows=st.lists(
        st.tuples(st.floats(allow_nan=False, allow_infinity=False), st.text('ab #,;\t"\n')),
        min_size=1,
        max_size=12,
    ),
    sep=st.sampled_from(",;\t"),
    batch_chars=st.integers(1, 80),
)
def test_cells_and_lines_do_not_depend_on_batches(monkeypatch, rows, sep, batch_chars):
    for name in ("SAMPLE_CHARS", "SAMPLE_MIN_ROWS", "BATCH_CHARS_PER_COLUMN"):
        monkeypatch.setattr(table_module, name, 0)
    monkeypatch.setattr(table_module, "BATCH_CHARS", batch_chars)
    assume(not any(re.search(f"\n.*{sep}[ \t]*\\Z", note) for _, note in rows))  # ditto marks
    file = io.StringIO()
    csv.writer(file, delimiter=sep, lineterminator="\n").writerows([("x", "note"), *rows])
    args = arguments(file.getvalue(), "--sep", sep, "--decimal", ".")
    with open_table(args.table, args, ["x"]) as table:
        batch = table.read()
    assert list(map(float, batch.text(0).to_pylist())) == [x for x, _ in rows]
    assert batch.text(1).to_pylist() == [note.strip() for _, note in rows]
    assert_array_equal(batch.lines, np.cumsum([2] + [1 + n.count("\n") for _, n in rows[:-1]]))


@pytest.mark.parametrize("option", ["--gamma=-1", "--alpha=nan", "--alpha=0,1"])
def test_a_bad_setting_is_refused_by_its_own_name(option, capsys):
    with pytest.raises(SystemExit):
        arguments(CLEAN, option)
    assert "is not a number of at least 0" in capsys.readouterr().err
