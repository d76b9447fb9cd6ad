import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from methods.nystrom.reference import make_rows, nystrom
from numpy.testing import assert_allclose, assert_array_equal

import cykrr
from cykrr import RBF, KRRModel

KERNELS = [
    RBF(gamma=0.7),
    RBF(gamma=(0.2, 1, 2)),
    cykrr.Laplacian(gamma=0.3),
    cykrr.Matern(2.5, gamma=1.0),
    cykrr.Polynomial(gamma=0.3),
    cykrr.Linear(),
    cykrr.Cosine(),
    cykrr.Chi2(),
    lambda A, B: (1 + A @ B.T) ** 2,
]
X, Y = make_rows(targets=2)
y, QUERIES = Y[:, 0], make_rows(20, seed=1)[0]
WEIGHTS = np.random.default_rng(2).integers(0, 4, len(X)).astype(float)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize("weights", [None, WEIGHTS])
def test_equals_least_squares(kernel, intercept, weights):
    alphas = [0.01, 2.0]
    model = KRRModel(kernel, alphas, n_centers=40, fit_intercept=intercept).fit(X, Y, weights)
    expected = [
        nystrom(kernel, model.X_fit_, X, column, alpha, QUERIES, weights, intercept)
        for column, alpha in zip(Y.T, alphas, strict=True)
    ]
    assert_allclose(model.predict(QUERIES).T, expected, atol=1e-8)
    by_hand = kernel(QUERIES, model.X_fit_) @ model.dual_coef_ + model.intercept_
    assert_allclose(by_hand.T, expected, atol=1e-8)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(2, 200), st.integers(1, 70), st.integers(1, 4), st.booleans(), st.integers(0, 9))
def test_any_shape_and_block_size(n, count, features, intercept, seed):
    X, y = make_rows(n, features, seed=seed)
    kernel = cykrr.Laplacian(gamma=0.5)
    model = KRRModel(kernel, 0.1, n_centers=min(count, n - 1), fit_intercept=intercept)
    model.set_params(max_memory=40 * count**2 + 1000, random_state=seed).fit(X, y)
    expected = nystrom(kernel, model.X_fit_, X, y, 0.1, X, None, intercept)
    assert_allclose(model.predict(X), expected, atol=1e-9)


@pytest.mark.parametrize("solver", ["lu", "cholesky", "mixed_cg", "lowrank_cg"])
@pytest.mark.parametrize("intercept", [False, True])
def test_named_solvers(solver, intercept):
    model = KRRModel(gamma=1.0, alpha=0.1, n_centers=50, fit_intercept=intercept)
    expected = model.fit(X, y).predict(QUERIES)
    assert_allclose(model.set_params(solver=solver).fit(X, y).predict(QUERIES), expected, atol=1e-9)
    assert (model.fit_report_.solver, model.fit_report_.rank) == (solver, 50)


@pytest.mark.parametrize("count", [len(X), 10**9])
def test_enough_centres_give_the_exact_model(count):
    exact = KRRModel(alpha=0.1, fit_intercept=True, standardize=True).fit(X, Y, WEIGHTS)
    model = KRRModel(**exact.get_params() | {"n_centers": count}).fit(X, Y, WEIGHTS)
    assert_array_equal(model.dual_coef_, exact.dual_coef_)


def test_centres_are_distinct_rows_drawn_by_the_seed():
    centres = [KRRModel(n_centers=30, random_state=seed).fit(X, y).X_fit_ for seed in (1, 1, 2)]
    assert len({*map(tuple, centres[0])} & {*map(tuple, X)}) == 30
    assert_array_equal(centres[0], centres[1])
    assert not np.array_equal(centres[0], centres[2])


def test_a_row_of_no_weight_is_left_out():
    model, kept = KRRModel(n_centers=30, standardize=True), WEIGHTS > 0
    expected = model.fit(X[kept], y[kept], WEIGHTS[kept]).predict(QUERIES)
    assert_allclose(model.fit(X, y, WEIGHTS).predict(QUERIES), expected, atol=1e-10)


def test_standardize_over_many_blocks():
    raw = np.column_stack([np.sort(X, axis=0) * [1, 1e3, 1e-3] + [1e6, 0, 0], np.full(len(X), 0.1)])
    mean = np.average(raw, axis=0, weights=WEIGHTS)
    deviation = np.sqrt(np.average((raw - mean) ** 2, axis=0, weights=WEIGHTS))
    scaled = ((raw - mean) / deviation)[:, :3]
    model = KRRModel(gamma=0.5, n_centers=20, standardize=True, max_memory="20kB")
    expected = KRRModel(gamma=0.5, n_centers=20).fit(scaled, y, WEIGHTS).predict(scaled)
    assert_allclose(model.fit(raw, y, WEIGHTS).predict(raw), expected, atol=1e-7)
    assert {*map(tuple, model.X_fit_)} <= {*map(tuple, raw)}


@pytest.mark.parametrize("alpha", [0, 1e-12, 1e-3])
@pytest.mark.parametrize("intercept", [False, True])
def test_duplicate_centres(alpha, intercept):
    rows = np.repeat(X[:25], 12, axis=0)
    model = KRRModel(gamma=1.0, alpha=alpha, n_centers=20, fit_intercept=intercept).fit(rows, y)
    distinct = np.unique(model.X_fit_, axis=0)
    assert model.fit_report_.rank == len(distinct) < 20
    expected = nystrom(model.kernel_, distinct, rows, y, alpha, QUERIES, None, intercept)
    assert_allclose(model.predict(QUERIES), expected, atol=1e-8)


@pytest.mark.parametrize("alpha", [0, 1e-14, 1e-9])
@pytest.mark.parametrize("intercept", [False, True])
def test_tiny_alpha_on_sorted_rows_with_a_singular_kernel(alpha, intercept):
    x = np.linspace(0, 3, 2000)[:, None]
    model = KRRModel(gamma=0.5, alpha=alpha, n_centers=100, fit_intercept=intercept)
    assert_allclose(model.fit(x, np.sin(2 * x)).predict(x), np.sin(2 * x), atol=1e-4)


@pytest.mark.parametrize("alpha", [0, 1e-12])
def test_an_intercept_that_the_kernel_already_holds(alpha):
    model = KRRModel(cykrr.Polynomial(2), alpha, n_centers=50, fit_intercept=True).fit(X, y)
    expected = nystrom(model.kernel_, model.X_fit_, X, y, 0, QUERIES)
    assert_allclose(model.predict(QUERIES), expected, atol=1e-7)


@pytest.mark.parametrize("alpha", [0, 1.0])
def test_a_linear_kernel_keeps_small_features_beside_unix_times(alpha):
    rows = X * [1e6, 1, 1] + [1.7e9, 0, 0]
    ridge = KRRModel("linear", alpha, fit_intercept=True).fit(rows, y)
    model = KRRModel("linear", alpha, fit_intercept=True, n_centers=20).fit(rows, y)
    assert_allclose(model.predict(rows), ridge.predict(rows), atol=1e-8)
    assert_allclose(model.predict_std(rows), ridge.predict_std(rows), 1e-6)


@pytest.mark.parametrize("count", [2, 5, 20])
def test_a_linear_kernel_is_held_to_the_span_of_its_centres(count):
    rows = np.column_stack([X, X[:, 0], np.arange(len(X)) == 1])
    model = KRRModel("linear", n_centers=count, fit_intercept=True).fit(rows, y)
    expected = nystrom(model.kernel_, model.X_fit_, rows, y, 1, rows, None, True)
    assert model.fit_report_.rank == min(count, 3)
    assert_allclose(model.predict(rows), expected, atol=1e-9)
    assert model.predict_std(rows).argmax() == 1 or count == 2


def test_unscaled_features_under_a_polynomial_kernel_are_refused():
    model, rows = KRRModel("poly", 1e-3, n_centers=60), X * [1, 1e3, 1e4]
    with pytest.raises(cykrr.LinAlgError, match="standardize=True"):
        model.fit(rows, X.sum(axis=1))
    assert model.set_params(standardize=True).fit(rows, X[:, 0]).score(rows, X[:, 0]) > 0.9999


def test_gradient():
    model = KRRModel(n_centers=30, standardize=True, fit_intercept=True).fit(X, y)
    slopes = [model.predict(QUERIES + h) - model.predict(QUERIES - h) for h in 1e-5 * np.eye(3)]
    assert_allclose(model.predict_gradient(QUERIES), np.transpose(slopes) / 2e-5, atol=1e-7)


@pytest.mark.parametrize("standardize", [False, True])
def test_sparse_rows(standardize):
    rows = scipy.sparse.random_array((len(y), 200), density=0.03, random_state=0)
    model = KRRModel(n_centers=25, standardize=standardize, max_memory="100kB")
    expected = model.fit(rows.toarray(), y).predict(rows.toarray())
    assert_allclose(model.fit(rows, y).predict(rows), expected, atol=1e-9)
    assert scipy.sparse.issparse(model.X_fit_)


def test_data_frames_are_matched_by_name():
    frame = pd.DataFrame(X, columns=list("abc"))
    model = KRRModel(n_centers=20).fit(frame, pd.Series(y))
    assert_array_equal(model.predict(frame[list("cab")]), model.predict(X))


def test_the_model_keeps_its_own_copy():
    rows, targets = X.copy(), y.copy()
    model = KRRModel(n_centers=20).fit(rows, targets, WEIGHTS)
    assert_array_equal(rows, X)
    copy = pickle.loads(pickle.dumps(model))
    rows += 1
    targets += 1
    assert_array_equal(model.loo_predict(), copy.loo_predict())


def test_a_mapped_float32_file_is_never_copied_whole(tmp_path):
    rows, targets = make_rows(200_000, 8)
    np.save(tmp_path / "X.npy", rows.astype(np.float32))
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    model = KRRModel(n_centers=20, standardize=True, max_memory="4MB")
    expected = model.fit(mapped.astype(float), targets).predict(QUERIES[:, [0] * 8])
    tracemalloc.start()
    model.fit(mapped, targets)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < targets.nbytes
    assert_array_equal(model.predict(QUERIES[:, [0] * 8]), expected)


@pytest.mark.parametrize(
    ("index", "value", "message"),
    [
        (0, np.nan, "X contains NaN at row 290, column 0"),
        (1, np.inf, "y contains infinity at row 290"),
        (2, np.nan, "sample_weight contains NaN at row 290"),
        (2, -1, "sample_weight must not be negative, but is -1.0 at row 290"),
    ],
)
def test_a_bad_value_in_a_late_block_is_named(index, value, message):
    arrays = [X.copy(), y.copy(), WEIGHTS.copy()]
    arrays[index][290] = value
    with pytest.raises(ValueError, match=message):
        KRRModel(n_centers=5, max_memory="10kB").fit(*arrays)


@pytest.mark.parametrize(
    ("params", "error", "message"),
    [
        ({"n_centers": 0}, ValueError, "positive integer"),
        ({"n_centers": 0.5}, TypeError, "positive integer"),
        ({"n_centers": True}, TypeError, "positive integer"),
        ({"kernel": "sigmoid"}, ValueError, "not positive definite"),
        ({"kernel": lambda A, B: np.cos(A @ B.T)}, ValueError, "negative eigenvalue"),
        ({"kernel": "precomputed"}, ValueError, "already computed"),
        ({"kernel": "chi2", "standardize": True}, ValueError, "negative"),
        ({"n_centers": 200, "max_memory": "100kB"}, MemoryError, "fewer centres"),
    ],
)
def test_refusals(params, error, message):
    with pytest.raises(error, match=message):
        KRRModel(**{"n_centers": 20} | params).fit(X, y)


def test_rows_that_do_not_match():
    with pytest.raises(cykrr.ShapeMismatchError, match="300 rows but y has 299"):
        KRRModel(n_centers=5).fit(X, y[1:])
    with pytest.raises(ValueError, match="zero for every row"):
        KRRModel(n_centers=5).fit(X, y, 0 * y)
