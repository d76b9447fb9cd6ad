import datetime
import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from cykrr import KRRFitError, KRRModel, ShapeMismatchError

X = np.array([[1.0, 0, 2], [0, 3, 1], [4, 1, 0], [2, 2, 5]])
y = np.array([1.0, 3, 2, 5])
EXPECTED = KRRModel().fit(X, y).predict(X)
COLUMNS = dict(zip("abc", X.T, strict=True))
DAYS = [datetime.date(2020, 1, day) for day in (1, 2, 3, 4)]
frames = pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])


def spoilt(array, value):
    copy = array.astype(float if isinstance(value, float) else object)
    copy.flat[-1] = value
    return copy


def unaligned(array):
    return np.frombuffer(b"." + array.tobytes(), offset=1).reshape(array.shape)


LAYOUTS = {
    "list": np.ndarray.tolist,
    "read-only": lambda a: np.broadcast_to(a, a.shape),
    "fortran": np.asfortranarray,
    "reversed": lambda a: np.flip(np.flip(a).copy()),
    "strided": lambda a: a.repeat(2, axis=-1)[..., ::2],
    "unaligned": unaligned,
    "masked": np.ma.array,
    "decimal": np.vectorize(Decimal),
    **{kind: lambda a, kind=kind: a.astype(kind) for kind in ("u1", "i8", "f2", "f4", ">f8", "O")},
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("kernel", ["rbf", "linear", "precomputed"])
def test_layout_and_dtype_do_not_matter(kernel, layout):
    arrays = (X @ X.T if kernel == "precomputed" else X, np.c_[y, y[::-1]], y)
    given = [LAYOUTS[layout](array) for array in arrays]
    expected = KRRModel(kernel).fit(*arrays).predict(arrays[0])
    assert_array_equal(KRRModel(kernel).fit(*given).predict(given[0]), expected)


def test_memory_mapped_rows(tmp_path):
    np.save(tmp_path / "X.npy", X)
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    assert_array_equal(KRRModel().fit(mapped, y).predict(mapped), EXPECTED)


@pytest.mark.parametrize(
    "kind", ["csr_matrix", "csc_array", "coo_array", "lil_matrix", "dok_array"]
)
def test_sparse_formats(kind):
    rows = getattr(sparse, kind)(X.astype(int))
    assert_array_equal(KRRModel().fit(rows, y).predict(rows), EXPECTED)


def test_unsorted_and_repeated_sparse_entries_are_summed_in_a_copy():
    rows = sparse.csr_array(([1.0, 2, 3, 4], [90, 5, 90, 5], [0, 3, 4]), (2, 100))
    expected = KRRModel().fit(rows.toarray(), [1, 2]).dual_coef_
    assert KRRModel().fit(rows, [1, 2]).dual_coef_ == pytest.approx(expected)
    assert rows.indices.tolist() == [90, 5, 90, 5]


def test_a_sparse_vector_is_one_row():
    assert KRRModel().fit(X, y).predict(sparse.coo_array(X[0])).shape == ()


def test_shape_mismatch():
    with pytest.raises(ShapeMismatchError) as caught:
        KRRModel().fit(X[:2], y[:3])
    error = pickle.loads(pickle.dumps(caught.value))
    assert str(error) == "Shape mismatch: x has 2 rows but y has 3 elements"
    assert (error.x_n, error.y_n) == (2, 3)
    assert isinstance(error, KRRFitError)
    assert isinstance(error, ValueError)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((spoilt(X, np.nan), y), "X contains NaN at row 3, column 2"),
        ((sparse.csr_array(spoilt(X, np.inf)), y), "X contains infinity at row 3, column 2"),
        ((np.ma.masked_equal(X, 5), y), "X contains NaN at row 3, column 2"),
        ((spoilt(X, "5").tolist(), y), "X must hold numbers, but has '5' at row 3, column 2"),
        ((spoilt(X, None), y), "None at row 3, column 2"),
        ((X.astype("M8[D]"), y), "X must hold numbers"),
        ((X + 1j, y), "X holds complex"),
        (([[1, 2], [3]], [1, 2]), "X must have rows of equal length"),
        ((X[:0], y[:0]), "X has no rows"),
        (([], []), "X has no rows"),
        ((X[:, :0], y), "X has no columns"),
        ((y, y), "X must be 2-D.*reshape"),
        (("data.csv", y), "X must be a table of numbers, not 'data.csv'"),
        ((X, None), "y must be an array of numbers"),
        ((X, spoilt(y, -np.inf)), "y contains infinity at row 3"),
        ((X, list("abcd")), "y must hold numbers, but has 'a' at row 0"),
        ((X, X[..., None]), "y must have shape"),
        ((X, y, spoilt(y, np.nan)), "sample_weight contains NaN at row 3"),
        ((X, y, spoilt(y, -1.0)), "sample_weight must not be negative, but is -1.0 at row 3"),
        ((X, y, 0 * y), "sample_weight is zero for every row"),
        ((X, y, y[1:]), "sample_weight has 3 elements"),
        ((X, y, X), "sample_weight must have one number per row"),
    ],
)
def test_bad_data(arguments, message):
    with pytest.raises(ValueError, match=message):
        KRRModel().fit(*arguments)


@pytest.mark.usefixtures("small_batches")
@pytest.mark.parametrize("method", [KRRModel.predict, KRRModel.predict_std])
@pytest.mark.parametrize(
    ("queries", "message"),
    [
        (spoilt(X, np.nan), "X contains NaN at row 3, column 2"),
        (X[:, :2], "X has 2 features, but cykrr is expecting 3"),
        (X[None], "one row or a 2-D table"),
        (1.0, "one row or a 2-D table"),
    ],
)
def test_bad_queries(queries, message, method):
    with pytest.raises(ValueError, match=message):
        method(KRRModel().fit(X, y), queries)


@pytest.mark.parametrize(
    ("name", "values"),
    {
        "alpha": [-1, np.nan, np.inf, None, "auto", [1, 2], [[1]], []],
        "solver": ["qr", None],
        "fit_intercept": ["no", None],
        "standardize": ["no"],
        "max_memory": [0, "lots", True, np.nan],
        "n_threads": [0, -1, 1.5],
        "progress": ["yes"],
        "random_state": [-1, 0.5, "seed"],
    }.items(),
)
def test_bad_parameters(name, values):
    for value in values:
        with pytest.raises((ValueError, TypeError), match=f"^{name} (must|has)"):
            KRRModel(**{name: value}).fit(X, y)


@frames
def test_columns_are_matched_by_name(frame):
    model = KRRModel().fit(frame(COLUMNS), y)
    assert model.feature_names_in_.tolist() == ["a", "b", "c"]
    shuffled = {"id": list("wxyz"), "day": DAYS} | dict(reversed(COLUMNS.items()))
    for queries in (frame(shuffled), pd.DataFrame(shuffled), X):
        assert_array_equal(model.predict(queries), EXPECTED)
    with pytest.raises(ValueError, match=r"lacks the columns \['c'\]"):
        model.predict(frame(dict(zip("abz", X.T, strict=True))))


@pytest.mark.parametrize("names", [list("abc"), [0, 1, 2], [0.5, 1.5, 2.5]])
def test_pandas_labels_of_any_type_are_matched(names):
    table = pd.DataFrame(X, columns=names)
    model = KRRModel().fit(table, pd.Series(y))
    assert_array_equal(model.predict(table.iloc[:, ::-1]), EXPECTED)
    assert model.predict(table.iloc[0, ::-1]) == pytest.approx(EXPECTED[0])
    assert model.predict(pd.Series(X[0])) == pytest.approx(EXPECTED[0])


def test_repeated_names_cannot_be_reordered():
    model = KRRModel().fit(pd.DataFrame(X, columns=list("aab")), y)
    with pytest.raises(ValueError, match="repeated"):
        model.predict(pd.DataFrame(X, columns=list("aba")))


@frames
def test_columns_of_mixed_types(frame):
    table = frame({"a": X[:, 0], "b": X[:, 1].astype(int), "c": X[:, 2] > 1})
    assert_array_equal(KRRModel().fit(table, y).X_fit_, np.c_[X[:, :2], X[:, 2] > 1])


@frames
@pytest.mark.parametrize("values", [DAYS, list("wxyz"), [None, 1, 2, 3]])
def test_a_bad_column_is_located(frame, values):
    with pytest.raises(ValueError, match=r"row 0, column 3|encode its dates"):
        KRRModel().fit(frame(COLUMNS | {"d": values}), y)


def test_nullable_pandas_columns():
    table = pd.DataFrame(COLUMNS).convert_dtypes()
    assert_array_equal(KRRModel().fit(table, y).predict(table), EXPECTED)
    with pytest.raises(ValueError, match="NaN at row 0, column 0"):
        KRRModel().fit(table.shift(), y)
