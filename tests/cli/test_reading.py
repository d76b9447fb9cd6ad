"""A table as people save it gives the arrays of the clean one, or an error that names the cause."""

import csv
import io
import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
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
Y = [10.25, 20, 30.5, 40]


def arguments(text, *options):
    Path("t.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return build_parser().parse_args(["fit", "t.csv", "-o", "m", "--target=-1", *options])


def read(text, *options):
    return read_training(arguments(text, *options))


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
    "long preamble": lambda text: "# so; on\n" * 5000 + text,
}


@pytest.mark.parametrize("header", [HEADER, ""])
@pytest.mark.parametrize("form", FORMS)
def test_forms_of_one_table(form, header):
    rows = read(FORMS[form](header + BODY))
    assert_array_equal(rows.X, X)
    assert_array_equal(rows.y, Y)
    assert any(rows.header.names) == bool(header)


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
    assert_array_equal(rows.X, X)
    assert_array_equal(rows.y, Y)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "#DIV/0!,a,1\n", "line 6: '#DIV/0!' in column 'size'"),
        ("#DIV/0!,a,1\n" + BODY, "line 1: '#DIV/0!' in column 0"),
        ("oops,a,1\n" + BODY, "line 1: 'oops' .*--header"),
        (CLEAN + "#N/A,1\n", "line 6 has 2 cell"),
        ("# note\n\n" + CLEAN + "\n5 kg,a,1\n", "line 9: '5 kg'"),
        (CLEAN + '1,"two\nlines",1\ninf,a,1\n', "line 8: 'inf'"),
        (CLEAN + "1,a,?\n", r"line 6: '\?' in column 'price'.*--missing"),
        ("x,y\n?,1\n?,2\n?,3\n1.5,4\n2.5,5\n", r"line 2: '\?' in column 'x'.*--missing"),
        ("x,y\n1.5,1\n#N/A,2\n#N/A,3\n", "line 3: '#N/A' in column 'x'.*--missing"),
        (CLEAN + "1,a\n", "line 6 has 2 cell"),
        (CLEAN + "1,5,a,2\n", "line 6 has 4 cell"),
        (CLEAN + '1,a,"2\n3,b,4\n', "line 6 opens a quote"),
        (CLEAN + '1,"a,2\n3,"b,4\n', "line 6 opens a quote"),
        (HEADER + "m,,EUR\n" + BODY, "line 2: 'EUR'.*units"),
        ("Sales\n" + BODY, "line 1 has.*title|line 1 has 1"),
        ("Sales,,\na,1,2\nb,3,4\n", "line 1 .* looks like a title"),
        (CLEAN + "6.75,Total,100.75\n", "line 6 is the total"),
        ("x;y\n1,5;1\n2,5;2\n1.234;3\n", "line 4: '1.234'.*--decimal"),
        ("x;y\n1.500;1\n12;2\n", "line 2: '1.500' may have decimals or thousands"),
        ('x,y\n"1,500",1\n12,2\n', "line 2: '1,500' may have decimals or thousands"),
        ('x,y\n"1,500.5",1\n"2,500.5",2\n', "line 2: .*thousands"),
        ("x,y\n5%,1\n6%,2\n5%,3\n", "line 2: .*percent"),
        ("0,1,2\n0.5,1.5,2.5\n", "--header or --no-header"),
        ("x,x,y\n1,2,3\n", "all named 'x'"),
        ("x,y\n1,a\n2,b\n", "the target, column 'y', is mostly text"),
        ("", "no rows"),
        ("x,y\n1,\n", "blank in every row"),
        (CLEAN.encode("utf-16"), "--encoding"),
    ],
)
def test_doubtful_tables_are_refused(text, message):
    with pytest.raises(ValueError, match=rf"t\.csv.*({message})"):
        read(text)


def test_options_settle_doubts():
    assert read("0,1,2\n0.5,1.5,2.5\n", "--header").y.tolist() == [2.5]
    assert read("0,1,2\n0.5,1.5,2.5\n", "--no-header").y.tolist() == [2, 2.5]
    assert read("x;y\n1;1.500\n", "--decimal", ".").y.tolist() == [1.5]


def test_a_hash_inside_a_row_is_text():
    rows = read("lot,y\nlot #3,1\nlot #4,2\n#5,3\nlot #3,4\n")
    assert rows.schema.features[0].categories == ["#5", "lot #3", "lot #4"]


@pytest.mark.parametrize("blank", ["", " ", "NA", "nan", "NULL", "?", "-999"])
def test_blanks_get_the_median_but_a_target_is_not_made_up(blank):
    missing = [f"--missing={blank}"] if blank in ("?", "-999") else []
    rows = read(f"x,y\n1,1\n{blank},2\n2,3\n9,4\n100,{blank}\n", *missing)
    assert_array_equal(rows.X, [[1], [2], [2], [9]])
    assert rows.summary == "4 rows used, 1 with blanks filled, 1 left out for a blank target"


def test_identifiers_are_left_out_and_many_categories_capped():
    body = "".join(f"{i},r{i},c{i % 200},d{i % 60},{i % 7},1\n" for i in range(600))
    text = ",name,customer,city,x,y\n" + body
    rows = read(text)
    assert [role.split(":")[0] for role in rows.roles] == 3 * ["left out"] + 2 * ["feature"] + [
        "target"
    ]
    assert rows.X.shape == (600, 51)
    with pytest.raises(ValueError, match="'name' cannot be a feature: text with 600"):
        read(text, "--features", "name")


def test_texts_that_look_alike_are_one_category():
    rows = read("k,y\ncafé au lait,1\ncafe\u0301\xa0au lait ,2\nNA,3\n,4\n")
    assert rows.schema.features[0].categories == ["", "NA", "café au lait"]


@pytest.mark.parametrize(
    "options",
    [["--features", "A", "2"], ["--features", "first c,a"], ["--drop", "b"], ["--group", "1"]],
)
def test_columns_by_name_or_position(options):
    assert_array_equal(read("a,b,First_C,y\n1,2,3,4\n5,6,7,8\n", *options).X, [[1, 3], [5, 7]])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--drop", "cost"], "no column is named 'cost'; the columns are 'size', 'lot'"),
        (["--drop", "3"], "positions run from 0 to 2"),
        (["--features", "price"], "is the target"),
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
    block_chars=st.integers(1, 80),
)
def test_cells_and_lines_do_not_depend_on_blocks(monkeypatch, rows, sep, block_chars):
    for name in ("SAMPLE_CHARS", "SAMPLE_MIN_ROWS", "BLOCK_CHARS_PER_COLUMN"):
        monkeypatch.setattr(table_module, name, 0)
    monkeypatch.setattr(table_module, "BLOCK_CHARS", block_chars)
    file = io.StringIO()
    csv.writer(file, delimiter=sep, lineterminator="\n").writerows([("x", "note"), *rows])
    args = arguments(file.getvalue(), "--sep", sep, "--decimal", ".")
    with open_table(args.table, args, ["x"]) as table:
        block = table.read()
    assert block.numbers(0).tolist() == [x for x, _ in rows]
    assert block.text(1).to_pylist() == [note.strip() for _, note in rows]
    assert_array_equal(block.lines, np.cumsum([2] + [1 + n.count("\n") for _, n in rows[:-1]]))


@pytest.mark.parametrize("option", ["--gamma=-1", "--alpha=nan", "--alpha=0,1"])
def test_a_bad_setting_is_refused_by_its_own_name(option, capsys):
    with pytest.raises(SystemExit):
        arguments(CLEAN, option)
    assert "is not a number of at least 0" in capsys.readouterr().err
