import inspect
import pickle
import warnings

import dask.dataframe
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import sample
from scipy import sparse
from sklearn import kernel_ridge
from sklearn.exceptions import NotFittedError
from sklearn.gaussian_process.kernels import Matern
from sklearn.linear_model import RidgeClassifier
from sklearn.metrics.pairwise import PAIRWISE_KERNEL_FUNCTIONS
from sklearn.model_selection import cross_val_score
from sklearn.utils.estimator_checks import parametrize_with_checks

from cykrr.sklearn import KernelRidge, KernelRidgeClassifier

X, Y = sample(targets=2)
y, WEIGHTS, FRAME = Y[:, 0], np.arange(30.0), pd.DataFrame(X, columns=list("abc"))
BOTH = (KernelRidge, kernel_ridge.KernelRidge)


@parametrize_with_checks([KernelRidge(), KernelRidge(kernel="rbf"), KernelRidgeClassifier()])
def test_estimator_checks(estimator, check):
    check(estimator)


def outcome(kind, arguments, queries, params):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        warnings.filterwarnings("ignore", "Calling linalg.solve", DeprecationWarning)  # SciPy's
        model = kind(**params).fit(*arguments)
        predictions = model.predict(arguments[0] if queries is None else queries)
    return model, predictions, [(each.category, str(each.message).split()[:4]) for each in caught]


def assert_same(*arguments, queries=None, **params):
    """Both classes give the same values, dtypes, shapes, attributes and warnings."""
    (ours, found, warned), (theirs, expected, warned_too) = (
        outcome(kind, arguments, queries, params) for kind in BOTH
    )
    single = any(np.asarray(each).dtype in (np.float32, np.float16) for each in arguments)
    for pair in ((found, expected), (ours.dual_coef_, theirs.dual_coef_)):
        assert len({(each.shape, each.dtype) for each in pair}) == 1
        assert_allclose(*pair, atol=1e-5 if single else 1e-9)
    assert warned == warned_too
    assert {name for name in vars(ours) if name[0] != "_"} == set(vars(theirs))
    assert type(ours.X_fit_) is type(theirs.X_fit_)


def test_signature():
    ours, theirs = map(inspect.signature, BOTH)
    assert ours == theirs
    assert KernelRidgeClassifier().get_params() == KernelRidge().get_params() | {
        "fit_intercept": True
    }


@pytest.mark.parametrize("name", PAIRWISE_KERNEL_FUNCTIONS)
def test_named_kernels(name):
    alpha = 50 if name == "additive_chi2" else 0.5  # enough to be positive definite
    params = {"gamma": 0.1, "degree": 2, "coef0": 0.5, "kernel_params": {"ignored": 1}}
    assert_same(X, y, kernel=name, alpha=alpha, **params)
    assert_same(X, Y, WEIGHTS / 30, kernel=name, alpha=[alpha, 2 * alpha], **params)


@pytest.mark.parametrize("params", [{"gamma": 0}, {"degree": 0}, {"degree": 1.5}, {"alpha": [2]}])
def test_odd_parameters(params):
    assert_same(X, y, kernel="poly", **params)


def test_callables_are_called_per_pair():
    def kernel(a, b, width):
        return np.exp(-np.sum((a - b) ** 2) / width)

    assert_same(X, Y, WEIGHTS, queries=X[:5] + 1, kernel=kernel, kernel_params={"width": 2})
    assert_same(X, y, kernel=Matern())
    single = KernelRidge(kernel=kernel, kernel_params={"width": 2})
    found = single.fit(X.astype("f4"), y.astype("f4")).predict(X.astype("f4"))
    assert found.dtype == np.float32  # scikit-learn 1.6 gives float64 for a callable
    assert_allclose(found, single.fit(X, y).predict(X), atol=1e-5)


def test_precomputed():
    assert_same(X @ X.T, y, WEIGHTS, queries=X[:5] @ X.T, kernel="precomputed")
    ours, theirs = (cross_val_score(kind(kernel="precomputed"), X @ X.T, y) for kind in BOTH)
    assert_allclose(ours, theirs)


@pytest.mark.parametrize("weights", [None, 1.0, 2.0, 2, WEIGHTS, WEIGHTS.astype("f4"), [2] * 30])
@pytest.mark.parametrize("y_type", ["f4", "f8", "i8", "?"])
@pytest.mark.parametrize("X_type", ["f4", "f8", "i4"])
def test_dtypes(X_type, y_type, weights):
    rows, targets = (3 * X).astype(X_type), Y.astype(y_type)
    for alpha, queries in [(1, None), (1, X), ([1, 2], None)]:
        assert_same(rows, targets, weights, queries=queries, kernel="rbf", alpha=alpha)


@pytest.mark.parametrize(
    "arguments",
    [
        (X.tolist(), y.tolist()),
        (X, y[:, None]),
        (X[:1], y[:1]),
        (X > 1, y.astype(object)),
        (X.astype(object), y),
        (sparse.csr_matrix(X), y),
        (sparse.csc_array(X), Y),
        (sparse.coo_array(X), y),
        (FRAME, pd.Series(y), pd.Series(WEIGHTS)),
        (FRAME, pd.DataFrame(Y)),
    ],
)
@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_containers(kernel, arguments):
    assert_same(*arguments, kernel=kernel)


def test_feature_name_warnings():
    assert_same(FRAME, y, queries=X)
    assert_same(X, y, queries=FRAME)


@pytest.mark.parametrize("weights", [None, [1, 3, 2]])
def test_a_singular_system_warns_and_takes_least_squares(weights):
    assert_same([[0], [0], [1]], [1, 3, 5], weights and [1, 1, 2], kernel="rbf", gamma=1, alpha=0)
    with pytest.warns(UserWarning, match="Singular matrix"):
        model = KernelRidge(0, kernel="rbf", gamma=1).fit([[0], [0], [1]], [1, 3, 5], weights)
    assert_allclose(model.predict([[0], [1]]), [2.5 if weights else 2, 5])


@pytest.mark.filterwarnings("ignore:Singular matrix")
def test_least_squares_drops_only_what_rounding_made():
    rows, (first, second) = sample(200, 5)[0], sample(200, targets=2)[1].T
    model = KernelRidge(0, kernel="rbf", gamma=9).fit(np.r_[rows, rows], np.r_[first, second])
    assert_allclose(model.predict(rows), (first + second) / 2)
    rows = sample(300, 2)[0]
    model = KernelRidge(kernel="poly").fit(400 * rows, np.sin(2 * rows[:, 0]))
    assert model.score(400 * rows, np.sin(2 * rows[:, 0])) > 0.99


@pytest.mark.parametrize("kind", BOTH)
@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda kind: kind().predict(X), NotFittedError),
        (lambda kind: kind(kernel="gauss").fit(X, y), ValueError),
        (lambda kind: kind(alpha=-1).fit(X, y), ValueError),
        (lambda kind: kind().fit(X, y[1:]), ValueError),
        (lambda kind: kind().fit(X * np.nan, y), ValueError),
        (lambda kind: kind().fit(X, y).predict(X[0]), ValueError),
        (lambda kind: kind().fit(X, y).predict(X[:0]), ValueError),
        (lambda kind: kind().fit(X, y).predict(X[:, :2]), ValueError),
        (lambda kind: kind().fit(FRAME, y).predict(FRAME.iloc[:, ::-1]), ValueError),
    ],
)
def test_the_same_errors(kind, call, error):
    with pytest.raises(error):
        call(kind)


def test_assigned_coefficients_are_used():
    model = pickle.loads(pickle.dumps(KernelRidge(kernel="rbf").fit(X, y)))
    before = model.predict(X)
    model.dual_coef_ = 2 * model.dual_coef_
    assert_allclose(model.predict(X), 2 * before)
    rebuilt = KernelRidge(kernel="rbf")
    rebuilt.dual_coef_, rebuilt.X_fit_ = model.dual_coef_, X
    assert_allclose(rebuilt.predict(X), 2 * before)


def test_an_indefinite_kernel_is_solved_without_a_warning():
    ours, theirs = (outcome(kind, (X, y), None, {"kernel": "additive_chi2"}) for kind in BOTH)
    assert_allclose(ours[1], theirs[1])
    assert not ours[2]


@pytest.mark.parametrize("classes", ["ab", "abc"])
def test_the_linear_classifier_is_ridge(classes):
    labels = np.resize(list(classes), 30)
    ours = KernelRidgeClassifier(0.5).fit(X, labels, WEIGHTS)
    theirs = RidgeClassifier(0.5).fit(X, labels, WEIGHTS)
    assert_allclose(ours.decision_function(X), theirs.decision_function(X))
    assert_array_equal(ours.predict(X), theirs.predict(X))


def test_the_classifier_has_an_intercept_like_ridge_classifier():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(200, 4))
    labels = rows[:, 0] + rng.normal(size=200) > 1.5
    expected = RidgeClassifier().fit(rows, labels).decision_function(rows)
    for kernel in ("linear", np.dot):
        found = KernelRidgeClassifier(kernel=kernel).fit(rows, labels).decision_function(rows)
        assert_allclose(found, expected, atol=1e-9)
    with pytest.warns(UserWarning, match="Singular"):
        singular = KernelRidgeClassifier(0, kernel=np.dot).fit(rows, labels)
    expected = RidgeClassifier(0).fit(rows, labels).decision_function(rows)
    assert_allclose(singular.decision_function(rows), expected, atol=1e-9)


def test_one_huge_row_does_not_decide_the_rank_of_a_singular_system():
    rows = np.random.default_rng(0).normal(size=(100, 3))
    targets = 1 + rows[:, 0] * rows[:, 2]
    rows[7, 1] = 9999
    rows[0], targets[0] = rows[1], targets[1] + 1e-6
    with pytest.warns(UserWarning, match="Singular"):
        model = KernelRidge(0, kernel="poly", degree=2).fit(rows, targets)
    assert_allclose(model.predict(rows[8:]), targets[8:], atol=1e-5)


@pytest.mark.parametrize("kind", [KernelRidge, KernelRidgeClassifier])
def test_a_null_category_and_a_stored_index_are_no_numbers(kind):
    frame, y = pd.DataFrame({"a": [3, 4, 5, 6], "b": pd.Categorical([1, 2, 3, None])}), [0, 1, 0, 1]
    for table in frame, pa.Table.from_pandas(frame):
        with pytest.raises(ValueError, match="row 3, column 1"):
            kind().fit(table, y)
    filtered = pa.Table.from_pandas(frame[["a"]].iloc[[0, 3, 1, 2]])
    model = kind().fit(filtered, y)
    assert model.n_features_in_ == 1
    assert len(model.predict(filtered)) == 4


def test_any_table_that_numpy_reads_is_taken():
    class Table:
        columns = ("a", "b")

        def __array__(self, dtype=None, copy=None):
            return rows

    rows, y = np.arange(8.0).reshape(4, 2), np.arange(4.0)
    expected = KernelRidge().fit(rows, y).predict(rows)
    for table in Table(), dask.dataframe.from_pandas(pd.DataFrame(rows), 2):
        assert_allclose(KernelRidge().fit(table, y).predict(table), expected)
