"""A frame gives the features that its owner would expect, and `columns_` says what was assumed."""

import datetime
import json
import uuid
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import cykrr
from cykrr._data.columns import Columns, StrayWarning, Tally
from cykrr._data.frames import CellError

FILES = Path(__file__).parent / "files"
libraries = pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame, pa.table])


def learn(values, library=pd.DataFrame):
    """The column's description, and a function that encodes cells as the saved encoding does."""
    learnt = Columns.learn(library({"x": values}), True)
    columns = Columns.from_json(json.loads(json.dumps(learnt.to_json(), allow_nan=False)))
    assert columns == learnt
    return columns.describe()["x"], lambda new: columns.table(library({"x": new}), Tally())


def test_declared_levels_are_kept():
    levels = ["AA", "Aa", "aa", "NA", None]
    for library, values in [
        (pd.DataFrame, pd.Categorical(levels * 2)),
        (pl.DataFrame, pl.Series(levels * 2, dtype=pl.Categorical)),
        (pa.table, pa.array(levels * 2).dictionary_encode()),
    ]:
        described, encode = learn(values, library)
        assert described == "text, 5 categories"
        assert_array_equal(encode(values[:5]), np.eye(5)[[1, 2, 3, 4, 0]])
        assert_array_equal(encode(levels), encode(values[:5]))
        assert not encode(["aA"]).any()


def test_merged_spellings_are_named():
    assert learn(["Bath", "Bath", "BATH", "York"])[0].endswith("'BATH' is read as 'Bath'")
    frame = pd.DataFrame({"a": range(4), "x": ["AA", "AA", "Aa", "aa"]})
    assert Columns.learn(frame, True).describe()["x"] == (
        "left out: it has one value; 'Aa' is read as 'AA'; 'aa' is read as 'AA'"
    )


@libraries
@pytest.mark.parametrize("training", [["yes", "no"], ["Y", "N"], [True, False], ["TRUE", "false"]])
def test_yes_is_true(library, training):
    _, encode = learn(training * 2, library)
    for same in ([True, False], ["Yes", "no"], ["true", "False"], [1, 0]):
        assert_array_equal(encode(same), encode(training))


def test_other_letters_are_no_answers():
    assert not learn(["F", "M"] * 2)[1]([False]).any()


def test_padding_makes_no_class():
    X, y = np.arange(30.0)[:, None], ["down"] * 15 + ["up"] * 14 + ["up "]
    model = cykrr.KRRClassifierCV("linear", alphas=[1e-3]).fit(X, y)
    assert model.classes_.tolist() == ["down", "up"]
    assert model.score(X[[0, -1]], [" down", "up "]) == 1


@libraries
@pytest.mark.parametrize("as_text", [False, True])
def test_cycles_follow_local_time(library, as_text):
    zoned = pd.Series(pd.date_range("2024-03-01", periods=999, freq="7h", tz="Europe/Berlin"))
    values = zoned.astype(str) if as_text else zoned
    described, encode = learn(values, library)
    assert described.startswith("date in local time" if as_text else "date in Europe/Berlin")
    naive = zoned.dt.tz_localize(None)
    assert_allclose(encode(values), learn(naive)[1](naive), atol=1e-9)
    assert_allclose(encode(zoned.astype(str)), encode(zoned), atol=1e-9)
    winter = zoned[:50]
    assert_allclose(encode(winter.dt.tz_convert("UTC")), encode(winter), atol=1e-9)


def test_a_fixed_offset_is_local_time_too():
    zoned = pd.date_range("2024-03-01T00+05:30", periods=30, freq="h")
    assert_allclose(learn(zoned)[1](zoned)[:, 0], np.arange(30) / 24, atol=1e-9)


@libraries
@pytest.mark.parametrize(
    "values", [["0", "1", "2", "3+"], ["1", "2", "3", "2B"], ["2010-11", "2011-12", "2012-13"]]
)
def test_a_few_values_with_a_stray_are_categories(library, values):
    assert learn(values[:-1] * 30 + values, library)[0] == f"text, {len(values)} categories"


@libraries
@pytest.mark.parametrize("stray", ["2800 - 2870", "2B", "34.46Sq. Meter"])
def test_a_twentieth_of_strays_are_blanks(library, stray):
    numbers = list(map(str, range(95)))
    described, encode = learn(numbers + [stray] * 5, library)
    assert f"5 stray cells ('{stray}') read as blank" in described
    assert encode(["3", stray]).tolist() == [[3, 0], [47, 1]]
    with pytest.raises(CellError, match=r"row 0.*is not a number"):
        encode([stray] * 6)
    frame = library({"a": list(range(101)), "x": numbers + [stray] * 6})
    assert Columns.learn(frame, True).describe()["x"] == (
        f"left out: it is mixed: not a number in 6 cells ('{stray}')"
    )


def test_predict_warns_of_strays_and_refuses_many():
    model = cykrr.KRRModel(encode=True).fit(pd.DataFrame({"x": range(5)}), range(5))
    with pytest.warns(StrayWarning, match=r"column 'x': 1 stray cell \('2B'\) read as blank"):
        predicted = model.predict(pd.DataFrame({"x": ["2"] * 19 + ["2B"]}))
    assert predicted[-1] == pytest.approx(predicted[0])
    with pytest.raises(CellError, match="row 18"):
        model.predict(pd.DataFrame({"x": ["2"] * 18 + ["2B"] * 2}))


def test_a_blank_may_keep_its_unit():
    values = ["74 bhp", "NaN bhp", "null bhp", "90 bhp"]
    assert learn(values)[1](values).tolist() == [[74, 0], [82, 1], [82, 1], [90, 0]]


def test_a_stray_among_dates_is_blank_but_a_date_in_another_order_is_refused():
    days = pd.date_range("2024-01-01", periods=40).strftime("%d/%m/%Y").tolist()
    assert "2 stray cells ('soon', '00/00/0000')" in learn([*days, "soon", "00/00/0000"])[0]
    with pytest.raises(CellError, match=r"row 40.*in the order dmy"):
        learn([*days, "01/13/2024"])


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["13:30", "01:30 22 Mar", "06:00"], np.array([13.5, 1.5, 6]) / 24),
        (["2h 50m", "19h", "5m", "1 hour 2 min 3 s", "1d 1h"], [10200, 68400, 300, 3723, 90000]),
        (["1 day, 2:00:00", "0 days 00:01:30.5", "-1 days +23:00:00"], [93600, 90.5, -3600]),
        (["20141013T000000", "20141015T120000"], [0, 2.5]),
        (pd.period_range("2024-01-01", periods=3, freq="W"), [0, 7, 14]),
        (pd.period_range("2024-01-01", periods=3, freq="M"), [0, 31, 60]),
    ],
)
def test_times_and_durations(values, expected):
    frame = pd.DataFrame({"x": values})
    for same in (frame, pa.table(frame), frame.astype(str)):
        assert_allclose(Columns.learn(frame, True).table(same)[:, 0], expected)


def test_a_duration_in_a_single_row():
    frame = pd.DataFrame({"x": pd.to_timedelta([90, 100_000], "s"), "lot": ["a", "b"]})
    columns = Columns.learn(frame, True)
    assert [columns.table(frame.iloc[row])[0] for row in (0, 1)] == [90, 100_000]


def test_an_id_may_repeat_now_and_then():
    frame = pd.DataFrame({"id": [*range(30), 7], "a": range(31)})
    assert Columns.learn(frame, True).used == ("a",)


DAYS = [datetime.date(2024, 1, day) for day in (1, 2, 1, 2)]
RARE = [
    *(pa.array(np.array([1, 2, 1, 2], kind)) for kind in ("f2", "u8")),
    *(pa.array(map(Decimal, "1212"), kind(5, 1)) for kind in (pa.decimal32, pa.decimal256)),
    *(pa.array(list("abab"), kind) for kind in (pa.binary(), pa.binary_view(), pa.json_())),
    pa.array(list("abab"), pa.string_view()).dictionary_encode(),
    pa.RunEndEncodedArray.from_arrays([2, 4], ["a", "b"]),
    pa.array([1, 0, 1, 0], pa.bool8()),
    pa.array([1, 2, 1, 2], pa.time32("s")),
    pa.array(DAYS, pa.date64()),
    pa.array(DAYS).dictionary_encode(),
    pa.array([(1, 2, 3), (2, 2, 3)] * 2, pa.month_day_nano_interval()),
    *(pl.Series([1, 2, 1, 2]).cast(kind) for kind in (pl.Int128, pl.Float16, pl.Decimal(9, 2))),
    pl.Series([datetime.time(1), datetime.time(2)] * 2),
    pl.Series([b"a", b"b"] * 2),
    pl.Series([uuid.UUID(int=1), uuid.UUID(int=2)] * 2, dtype=pl.Object),
]
NESTED = [
    *(pa.array([[1], [2]] * 2, kind(pa.int8())) for kind in (pa.list_view, pa.large_list)),
    pa.array([[("a", 1)], []] * 2, pa.map_(pa.string(), pa.int8())),
    pl.Series([{"a": 1}, {"a": 2}] * 2),
    pl.Series([{1}, {2}] * 2, dtype=pl.Object),
]


def frame_of(values):
    return (pl.DataFrame if isinstance(values, pl.Series) else pa.table)({"x": values})


@pytest.mark.parametrize("values", RARE, ids=lambda each: str(getattr(each, "type", "polars")))
def test_rare_types_are_read(values):
    table = Columns.learn(frame_of(values), True).table(frame_of(values))
    assert len(np.unique(table, axis=0)) == 2


@pytest.mark.parametrize("values", NESTED)
def test_a_column_that_cannot_be_read_is_named(values):
    with pytest.raises(ValueError, match="column 'x'"):
        Columns.learn(frame_of(values), True)


def test_a_column_of_one_value_wakes_when_added_rows_bring_another():
    old = pd.DataFrame({"shop": ["a", "a"], "size": [1, 2]})
    new = pd.DataFrame({"shop": ["A", "b"], "size": [3, 4]})
    columns = Columns.learn(old, True)
    assert columns.used == ("size",)
    assert columns.extended(old) is columns.extended(new[["size"]]) is columns
    assert columns.extended(new).table(pd.concat([old, new])).T.tolist() == [
        [1, 2, 3, 4],
        [0, 0, 0, 1],
    ]


def released_frame():
    """The rows of the files that the released versions wrote."""
    rows = np.arange(24)
    return pd.DataFrame(
        {
            "when": pd.date_range("2024-03-28", periods=24, freq="7h", tz="Europe/Berlin"),
            "gene": pd.Categorical(np.array(["AA", "Aa", "bb", "NA"])[rows % 4]),
            "paid": np.array(["yes", "no"])[rows // 5 % 2],
            "wait": pd.to_timedelta(rows % 7, "min"),
            "mass": [f"{row % 5} kg" for row in rows],
        }
    )


def test_a_version_2_file_keeps_its_encoding_and_its_cycles_in_utc():
    model, frame = cykrr.load(FILES / "frame-v2.krr"), released_frame()
    queries = [frame, frame.astype({"when": str, "gene": str}), frame.assign(paid=True)]
    expected = np.loadtxt(FILES / "frame-v2.txt")
    assert_allclose([model.predict(each) for each in queries], expected, rtol=1e-10)
    assert not model._state.layout.columns.needs_version_3
    assert Columns.learn(frame, True).needs_version_3
    assert not Columns.learn(frame[["mass"]], True).needs_version_3
