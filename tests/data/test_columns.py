import datetime
import json
import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from cykrr import KRRModel, KRRModelCV, load
from cykrr._data import dates, numerals
from cykrr._data.columns import Columns, Tally
from cykrr._data.frames import CellError, Frame

NAN = np.nan
LIBRARIES = [pd.DataFrame, pl.DataFrame, pa.table]
libraries = pytest.mark.parametrize("library", LIBRARIES, ids=["pandas", "polars", "arrow"])
quick = settings(max_examples=25, derandomize=True, deadline=None, database=None)

STAMPS = [datetime.datetime(2020, 1, 1) + datetime.timedelta(hours=317 * i) for i in range(40)]
TYPED = {
    "area": [None if i % 7 == 0 else 50.5 + i for i in range(40)],
    "town": [["Bath", "York", None, "Hull"][i % 4] for i in range(40)],
    "sold": [None if i == 3 else stamp for i, stamp in enumerate(STAMPS)],
    "new": [None if i == 5 else i % 3 == 0 for i in range(40)],
    "id": list(range(40)),
    "note": [f"note {i}" for i in range(40)],
}


def cells(values, library=pa.table, **options):
    return Frame(library({"x": values}), **options).cells(0)


def encode(values, library=pa.table, **options):
    frame = Frame(library({"x": values}), **options)
    columns = Columns.learn(frame, True)
    return columns, columns.table(frame)


def names(columns):
    return [feature.name for feature in columns.features]


def seconds(*stamps):
    return (np.array(stamps, "M8[ms]") - np.datetime64(0, "s")) / np.timedelta64(1, "s")


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (pd.DataFrame({"a": range(4), "b": pd.Categorical([1, 2, 3, None])}), "NaN at row 3"),
        (pa.table({"a": range(4), "b": pa.array([7, 8, 9, None]).dictionary_encode()}), "row 3"),
        (pl.DataFrame({"a": range(4), "b": [True, False, True, None]}), "NaN at row 3"),
        (pd.DataFrame({"a": range(4), "b": pd.to_timedelta(range(4))}), "numbers.*row 0"),
    ],
)
def test_without_encoding_no_cell_becomes_a_false_number(frame, message):
    with pytest.raises(ValueError, match=message + r", column 1 \('b'\)"):
        KRRModel().fit(frame, range(4))


def test_a_null_target_is_refused():
    with pytest.raises(ValueError, match=r"y contains NaN at row 2\."):
        KRRModel().fit([[1], [2], [3]], pa.array([7, 8, None]).dictionary_encode())


def test_the_index_that_pandas_gives_arrow_is_no_feature():
    table = pa.Table.from_pandas(pd.DataFrame({"a": [1.0, 2, 4, 8]}).iloc[[0, 1, 3]])
    for frame in (table, table.to_batches()[0]):
        assert KRRModel().fit(frame, [1, 2, 3]).X_fit_.tolist() == [[1], [2], [8]]


@libraries
def test_every_library_and_the_text_of_a_file_give_one_table(library):
    columns = Columns.learn(pd.DataFrame(TYPED), True)
    expected = columns.table(pd.DataFrame(TYPED))
    assert columns.used == ("area", "town", "sold", "new")
    text = {name: ["NA" if v is None else f" {v}" for v in each] for name, each in TYPED.items()}
    for data in (TYPED, text):
        assert Columns.learn(library(data), True).describe() == columns.describe()
        assert_array_equal(Columns.learn(library(data), True).table(library(data)), expected)
        assert_array_equal(columns.table(library(dict(reversed(data.items())))), expected)


def test_rows_slices_and_arrays():
    frame = pd.DataFrame(TYPED)
    columns = Columns.learn(frame, True)
    table = columns.table(frame)
    for row in (0, 2, 3, 5):  # each has a blank
        assert_array_equal(columns.table(frame.iloc[row]), table[row])
        for library in LIBRARIES:
            alone = library({name: TYPED[name][row : row + 1] for name in columns.used})
            assert_array_equal(columns.table(alone), table[row : row + 1])
    assert_array_equal(columns.lazy_table(frame)[7:19], table[7:19])
    assert columns.table(frame[:0]).shape == (0, table.shape[1])
    assert columns.table(table) is table
    assert Columns.learn(table, True) is None


def test_the_saved_form_and_pickle_keep_everything():
    frame = pd.DataFrame(TYPED | {"mass": [f"{i} {'kg' if i % 3 else 'g'}" for i in range(40)]})
    for columns in (Columns.learn(Frame(frame, missing=["?"]), True), Columns.learn(frame, False)):
        saved = json.loads(json.dumps(columns.to_json(), allow_nan=False))
        assert Columns.from_json(saved) == columns == pickle.loads(pickle.dumps(columns))
    with pytest.raises(ValueError, match="unreadable"):
        Columns.from_json(saved | {"encoders": [{"kind": "number", "position": 99}]})


def test_rows_of_weight_zero_teach_nothing():
    frame = pd.DataFrame({"a": [1, 2, 900, 3], "b": ["x", "y", "secret", "x"]})
    assert Columns.learn(frame, True, [1, 2, 0, 1]) == Columns.learn(frame.drop(2), True)
    with pytest.raises(CellError, match="row 3"):
        Columns.learn(frame.assign(a=[1, 2, 3, np.inf]), True, [0, 1, 1, 1])


@libraries
@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["£512", "£1,200.50", "-£3", "£-4", "(£5)", "6"], [512, 1200.5, -3, -4, -5, 6]),
        (["6,201.71", "12,34,567", "1 000", "1'000", "−2e3"], [6201.71, 1234567, 1e3, 1e3, -2e3]),
        (["12%", "0.5 %", "n/a"], [12, 0.5, NAN]),
        (["74 bhp", "103.5 BHP", "0", "bhp"], [74, 103.5, 0, NAN]),
        (["1 year", "2 years", "10 years"], [1, 2, 10]),
        (["1,5", "1.200,25 €", "3"], [1.5, 1200.25, 3]),
        (["1,200", "950"], [1200, 950]),
        (["1", "?", "--", "#DIV/0!", "", None, "2."], [1, NAN, NAN, NAN, NAN, NAN, 2]),
    ],
)
def test_numbers_written_as_text(texts, expected, library):
    assert numerals.is_numeric(cells(texts, library))
    assert_array_equal(numerals.read(cells(texts, library)), expected)


@quick
@given(
    st.lists(st.integers(-(10**12), 10**12), min_size=1), st.sampled_from(["{}", "${}", "{} m²"])
)
def test_formatted_numbers_read_back(cents, style):
    points = [style.format(f"{each / 100:,.2f}") for each in cents]
    commas = [text.translate(str.maketrans(".,", ",.")) for text in points]
    for texts in (points, commas):
        assert_array_equal(numerals.read(cells(texts)), np.array(cents) / 100)


def test_the_owner_settles_the_decimal_mark_and_the_blanks():
    assert numerals.read(cells(["1.200", "1,200"], decimal=",")).tolist() == [1200, 1.2]
    columns, table = encode(["1", "-200.0", "3", "gone"], missing=["-200", "GONE"])
    assert table.tolist() == [[1, 0], [2, 1], [3, 0], [2, 1]]
    assert columns.table(pd.DataFrame({"x": [-200, 5]})).tolist() == [[2, 1], [5, 0]]


@libraries
@pytest.mark.parametrize("bad", ["rotary", "12o", "1,2,3", "inf", "1e999", "2024_01", "x" * 999])
def test_a_stray_cell_in_a_target_is_named(bad, library):
    with pytest.raises(CellError, match=r"row 4, column 'x'.*categorical") as caught:
        numerals.read(cells(["4", "6", "8", "4", bad], library))
    assert len(str(pickle.loads(pickle.dumps(caught.value)))) < 200


@pytest.mark.parametrize(("training", "query"), [("£", "$5"), ("", "5%"), ("", "true")])
def test_a_new_unit_is_refused(training, query):
    columns, _ = encode([f"{training}{i}" for i in (1, 2)])
    with pytest.raises(CellError, match="is not a number"):
        columns.table(pa.table({"x": [query]}))


def test_mixed_units_are_kept_apart():
    columns, table = encode([f"{i} kg" for i in range(1, 30)] + ["500 g"])
    assert names(columns) == ["x", "x in 'kg'", "x in 'g'"]
    assert table[-2:].tolist() == [[29, 1, 0], [500, 0, 1]]


@pytest.mark.parametrize(
    "texts", [["1st", "2nd", "3rd"], ["1Story", "2Story", "SLvl"], ["z958", "z959"], ["1-5", "6-9"]]
)
def test_codes_are_categories(texts):
    assert_array_equal(encode(texts * 2)[1], np.tile(np.eye(len(texts)), (2, 1)))


def test_decimals_and_durations_are_numbers():
    assert encode([Decimal("1.5"), Decimal("2.5")], pd.DataFrame)[1].tolist() == [[1.5], [2.5]]
    for library in LIBRARIES:
        minutes = [datetime.timedelta(minutes=i) for i in (1, 2)]
        assert encode(minutes, library)[1].tolist() == [[60], [120]]


@libraries
def test_case_padding_and_accents_make_no_new_category(library):
    columns, table = encode(["yes", "Yes", "yes ", "café", "cafe\u0301", None], library)
    assert [feature.category for feature in columns.features] == ["", "café", "yes"]
    assert table.argmax(axis=1).tolist() == [2, 2, 2, 1, 1, 0]
    assert columns.table(library({"x": ["YES", "maybe"]})).tolist() == [[0, 0, 1], [0, 0, 0]]


def test_many_categories_are_used_but_identifiers_are_not():
    data = {"land": [f"land {i % 130}" for i in range(1690)], "key": [f"k{i}" for i in range(1690)]}
    columns = Columns.learn(pa.table(data), True)
    assert_array_equal(columns.table(pa.table(data)).sum(axis=0), np.full(130, 13))
    assert "identifier" in columns.describe()["key"]
    with pytest.raises(ValueError, match=r"no column is left.*identifier"):
        encode(data["key"])


def test_row_numbers_are_left_out_unless_wanted():
    frame = pa.table({"Id": [1, 2, 3], "a": [4, 5, 7], "empty": [None] * 3})
    assert Columns.learn(frame, True).used == ("a",)
    assert Columns.learn(Frame(frame, keep=["Id"]), True).used == ("Id", "a")
    with pytest.raises(ValueError, match="'empty' cannot be a feature: it is empty"):
        Columns.learn(Frame(frame, keep=["empty"]), True)


def test_forced_text_matches_the_numbers_that_a_reader_makes_of_it():
    codes = ["00501", "90210", "00501"]
    forced = [
        encode(codes, text=["x"]),
        encode(pd.Categorical(codes), pd.DataFrame),
        encode(pl.Series(codes, dtype=pl.Categorical), pl.DataFrame),
        encode(pa.array(codes).dictionary_encode()),
    ]
    for columns, table in forced:
        assert table.tolist() == [[1, 0], [0, 1], [1, 0]]
        assert columns.table(pd.DataFrame({"x": [90210.0, 501]})).tolist() == [[0, 1], [1, 0]]


@pytest.mark.parametrize(
    "style",
    [
        *("%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d/%m/%y", "%m-%d-%y"),
        *("%d %b %Y", "%d-%b-%y", "%B %d, %Y", "%A, %d %B %Y", "%d%b%Y", "%Y-%m", "%b %Y", "%m/%Y"),
        *("%Y-%m-%dT%H:%M:%S.%f", "%d/%m/%Y %H:%M", "%m/%d/%Y %I:%M %p", "%a %b %d %H:%M:%S %Y"),
    ],
)
def test_dates_in_usual_spellings(style):
    texts = [stamp.strftime(style) for stamp in STAMPS]
    expected = seconds(*(datetime.datetime.strptime(text, style) for text in texts))
    assert dates.is_dated(cells(texts))
    assert_array_equal(dates.read(cells(texts)), expected)


@quick
@given(st.lists(st.datetimes(datetime.datetime(1700, 1, 1), datetime.datetime(2150, 1, 1))))
def test_iso_stamps_read_back(stamps):
    stamps = [STAMPS[0], *stamps]
    found = dates.read(cells([stamp.isoformat() for stamp in stamps]))
    assert_allclose(found, seconds(*stamps), rtol=0, atol=2e-3)


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["1st March 2020", "Sept 3rd, 2021 at 5pm"], ["2020-03-01", "2021-09-03T17"]),
        (["2020Q2", "Q4 2021"], ["2020-04", "2021-10"]),
        (["2020-06-01T12:00Z", "2020-06-01 12:00:00-05:30"], ["2020-06-01T12", "2020-06-01T17:30"]),
        (["12:05 AM", "26:30:00"], ["1970-01-01T00:05", "1970-01-02T02:30"]),
        (
            [f"19-03-{day:02}" for day in range(1, 31)],
            [f"2019-03-{day:02}" for day in range(1, 31)],
        ),
    ],
)
def test_other_dates_and_times(texts, expected):
    assert_array_equal(dates.read(cells(texts)), seconds(*expected))


def test_whole_numbers_that_are_all_dates():
    assert encode([20191231, 20200102])[1][:, 0].tolist() == [0, 2]
    assert encode(["20191231", "20200102"])[1][:, 0].tolist() == [0, 2]
    assert encode([20191231, 20200132])[1][:, 0].tolist() == [20191231, 20200132]


def test_day_and_month_are_never_guessed():
    doubtful = ["01/01/2020", "02/03/2020"]
    with pytest.raises(CellError, match=r"row 1.*'02/03/2020' could be more than one date"):
        encode(doubtful)
    assert encode(doubtful, day_first=False)[1][:, 0].tolist() == [0, 33]
    columns, _ = encode([*doubtful, "13/01/2020"])
    assert columns.table(pa.table({"x": ["01/02/2020"]}))[0, 0] == 31
    for bad in ("01/13/2020", "30/02/2020", "soon"):
        with pytest.raises(CellError, match="is not a date"):
            columns.table(pa.table({"x": [bad]}))
    with pytest.raises(CellError, match="more than one date"):
        encode(STAMPS)[0].table(pa.table({"x": doubtful}))


def test_an_instant_is_the_same_in_every_zone():
    paris = pd.Series(STAMPS).dt.tz_localize("UTC").dt.tz_convert("Europe/Paris")
    columns, table = encode(paris, pd.DataFrame)
    for same in (paris.dt.tz_convert("Asia/Tokyo"), paris.astype(str)):
        for frame in (pd.DataFrame({"x": same}), pa.table({"x": same}), pl.DataFrame({"x": same})):
            assert_array_equal(columns.table(frame), table)
    with pytest.raises(CellError, match="no time zone"):
        columns.table(pd.DataFrame({"x": STAMPS}))


@pytest.mark.parametrize(
    ("step", "count", "cycles"),
    [("h", 100, ["day"]), ("D", 100, ["week"]), ("MS", 30, ["year"]), ("YS", 9, [])],
)
def test_a_date_has_the_cycles_that_its_rows_can_show(step, count, cycles):
    stamps = pd.date_range("2020-01-01", periods=count, freq=step)
    columns, table = encode(stamps, pd.DataFrame)
    assert names(columns)[1::2] == [f"x, sin of {cycle}" for cycle in cycles]
    assert_allclose(table[:, 0], (stamps - stamps[0]) / pd.Timedelta(days=1), atol=1e-9)
    if step == "h":
        assert_allclose(table[:, 1], np.sin(2 * np.pi * stamps.hour / 24), atol=1e-9)


def test_a_tally_adds_up_over_blocks():
    columns = Columns.learn(pa.table({"a": [0, 4, 10], "b": ["x", "y", "x"]}), True)
    tally = Tally()
    for _ in range(2):
        columns.table(pa.table({"a": [None, 14, 16], "b": ["x", "z", "y"]}), tally)
    assert tally.rows_filled == 2
    assert tally.notes() == [
        "column 'a': 2 blanks filled with the training median;"
        " 2 rows far outside the training range",
        "column 'b': 2 rows with an unseen or rare category ('z') encoded as zeros",
    ]


def test_version_1_columns_keep_their_rules():
    features = [
        {"name": "a", "position": 0, "fill": 2.5, "categories": None},
        {"name": "", "position": 2, "fill": None, "categories": ["NA", "Yes", "yes"]},
    ]
    columns = Columns.from_version_1(None, {"features": features, "table_width": 3, "target": 1})
    frame = pd.DataFrame({2: ["yes ", "Yes", "YES", None], "a": [1, None, 3, 4]})
    expected = [[1, 0, 0, 1], [2.5, 0, 1, 0], [3, 0, 0, 0], [4, 1, 0, 0]]
    assert columns.table(frame).tolist() == expected
    with pytest.raises(CellError, match="blank"):
        Columns.of_numbers(("a",)).table(frame)


@libraries
def test_cells_that_hold_lists_are_refused(library):
    with pytest.raises(ValueError, match="column 'x'"):
        encode([[1], [2]], library)


def test_a_long_tail_of_categories_gets_no_features():
    texts = [f"zone {k}" for k in range(100) for _ in range(40 if k < 35 else 3)]
    assert encode(texts)[1].sum(axis=0).tolist() == [40] * 35


@libraries
def test_a_tuned_model_takes_raw_frames_before_and_after_saving(library, tmp_path):
    y = np.arange(40.0) + [10 * (town == "York") for town in TYPED["town"]]
    model = KRRModelCV(gammas=[0.1], alphas=[0.1], standardize=True).fit(library(TYPED), y)
    table = Columns.learn(library(TYPED), True).table(library(TYPED))
    expected = KRRModel(gamma=0.1, alpha=0.1, standardize=True).fit(table, y).predict(table)
    model.save(tmp_path / "model.krr")
    for each in (model, load(tmp_path / "model.krr")):
        assert_allclose(each.predict(library(dict(reversed(TYPED.items())))), expected)
        assert each.columns_["id"] == "left out: it numbers the rows"


def test_a_decimal_comma_does_not_apply_to_cells_that_are_numbers_already():
    columns = Columns.learn(pa.table({"a": ["1,5", "2,5", "3"], "b": ["x", "y", "x"]}), True)
    assert columns.table(pd.Series({"a": 1.234, "b": "y"})).tolist() == [1.234, 0, 1]


def test_seasons_are_no_dates():
    assert not dates.is_dated(cells([f"20{year:02}-{year + 1:02}" for year in range(20)]))


def test_arrow_string_views():
    frame = pa.table({"x": pa.array(["1", "9", "2"], pa.string_view())})
    assert Columns.learn(frame, True, [1, 0, 1]).table(frame).tolist() == [[1], [9], [2]]


def test_complex_numbers_are_refused():
    with pytest.raises(ValueError, match="complex"):
        encode([1j, 2j], pd.DataFrame)


@libraries
def test_an_extended_encoding_puts_new_features_last(library):
    old = library({"shop": ["b", "d", "b"], "size": [1.0, 2, 6], "lot": ["x", "y", "x"]})
    new = library({"lot": ["z", "X", "w"], "size": [None, 3, 4], "shop": ["C", "a", "unweighted"]})
    columns = Columns.learn(old, True)
    assert columns.extended(old) is columns.extended(new, 0) is columns
    grown = columns.extended(new, [1, 2, 0])
    assert names(grown) == [*names(columns), "shop = a", "shop = C", "size is blank", "lot = z"]
    grown = grown.extended(library({"shop": ["e"], "size": [1], "lot": ["x"]}))
    assert names(grown)[-2:] == ["lot = z", "shop = e"]
    assert_array_equal(grown.table(old), np.pad(columns.table(old), [(0, 0), (0, 5)]))
    assert grown.table(new)[0].tolist() == [0, 0, 2, 0, 0, 0, 1, 1, 1, 0]
    assert grown.describe()["shop"] == "text, 5 categories"
    assert Columns.from_json(json.loads(json.dumps(grown.to_json()))) == grown
    assert (columns.needs_version_3, grown.needs_version_3) == (False, True)
