import dask.array as da
import numpy as np
import pytest
import scipy.sparse
from methods.nystrom.reference import make_rows
from numpy.testing import assert_allclose, assert_array_equal

from cykrr import RBF, KRRModel, Laplacian, Matern
from cykrr._methods.nystrom import sketched_cg
from cykrr._operators.compiled import compressed
from cykrr._operators.matmul import add_outer_products
from cykrr._runtime.run import Run
from cykrr._runtime.simd import core

X, Y = make_rows(3000, 4, targets=5)
y, QUERIES = Y[:, 0], make_rows(200, 4, seed=1)[0]


@pytest.fixture
def iterating(monkeypatch):
    """Iterate even on rows so few that the direct solve is faster."""
    monkeypatch.setattr(sketched_cg, "plan", lambda *_: sketched_cg.Plan(0.4, 60))


def assert_converges(X, y, weights=None, queries=QUERIES, **params):
    model = KRRModel(**{"kernel": RBF(gamma=0.5), "alpha": 1e-3, "n_centers": 100} | params)
    found = model.fit(X, y, weights).predict(queries)
    report = model.fit_report_
    assert (report.solver, report.abandoned) == ("sketched_cg", ())
    assert report.backward_error < 1e-6
    expected = model.set_params(solver="cholesky").fit(X, y, weights).predict(queries)
    scale = np.abs(y).max(axis=0)
    assert np.all(np.abs(found - expected) / scale < 1e-6 * (y / scale).std(axis=0))


@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize(
    "params",
    [
        {"alpha": [0, 1e-6, 1, 1, 1e4]},
        {"kernel": Laplacian(), "standardize": True, "max_memory": "500kB"},
        {"kernel": lambda A, B: np.exp(-np.abs(A[:, None] - B).sum(axis=2))},
        {"kernel": Matern(), "n_threads": 1},
    ],
)
def test_equals_the_direct_solve(iterating, params, intercept):
    assert_converges(X, Y * [1, 1e-200, 1e200, 1, 1], fit_intercept=intercept, **params)


def test_uneven_weights(iterating):
    weights = 10 ** np.random.default_rng(0).uniform(-4, 2, len(y)) * (X[:, 0] > 0.3)
    assert_converges(X, y, weights, fit_intercept=True)


def test_sorted_rows_with_heavy_tails(iterating):
    rows = np.random.default_rng(0).standard_t(2, X.shape)
    assert_converges(rows[np.argsort(rows[:, 0])], y, queries=rows)


def test_sparse_rows(iterating):
    rows = scipy.sparse.random_array((len(y), 100), density=0.05, random_state=0).tocsr()
    assert_converges(rows, y, queries=rows)


def test_dask_chunks(iterating):
    assert_converges(da.from_array(X, ((1, 0, 999, 2000), 4)), y, fit_intercept=True)


def test_a_constant_target(iterating):
    model = KRRModel(n_centers=50, fit_intercept=True).fit(X, np.outer(np.ones(len(X)), [0, 7]))
    assert_array_equal(model.predict(QUERIES[0]), [0, 7])


def test_falls_through_when_rounding_is_in_the_way(iterating):
    model = KRRModel(gamma=1e-3, alpha=1e-12, n_centers=100).fit(X, y)
    assert "rounding" in model.fit_report_.abandoned[0]
    assert_array_equal(model.dual_coef_, model.set_params(solver="cholesky").fit(X, y).dual_coef_)


def test_falls_through_when_too_slow(monkeypatch):
    monkeypatch.setattr(sketched_cg, "plan", lambda *_: sketched_cg.Plan(0.01, 3))
    model = KRRModel(n_centers=100).fit(X, y)
    assert "would not converge in 3 iterations" in model.fit_report_.abandoned[0]
    assert_array_equal(model.dual_coef_, model.set_params(solver="cholesky").fit(X, y).dual_coef_)


def test_many_rows_and_centres_iterate_to_the_same_bits_twice():
    rows, targets = make_rows(40_000, 6)
    first, second = (KRRModel(gamma=1.0, n_centers=1200).fit(rows, targets) for _ in range(2))
    assert first.fit_report_.solver == "sketched_cg"
    assert_array_equal(first.dual_coef_, second.dual_coef_)


@pytest.mark.parametrize(
    "shape", [(1, 1, 1, 1), (17, 65, 3, 2), (401, 257, 2, 5), (300, 70, 130, 1)]
)
def test_the_compiled_products(shape, threads):
    n, m, features, targets = shape
    rng, kernel = np.random.default_rng(0), RBF(gamma=1 / features)
    rows, centres, weights = rng.random((n, features)), rng.random((m, features)), rng.random(n)
    K, tiles = kernel(rows, centres), kernel._basis(centres).tiles(rows)

    V, R, out = rng.random((targets, m)).T, rng.random((targets, n)).T, np.ones((targets, m)).T
    expected = weights[:, None] * (R + K @ V)
    core.add_residual_product(tiles, weights, V, R, out, threads)
    assert_allclose(R, expected, atol=1e-12)
    assert_allclose(out, 1 + K.T @ expected, 1e-12)

    S, out = scipy.sparse.random_array((9, n), density=0.3, random_state=0).tocsc(), np.ones((9, m))
    core.add_sparse_product(compressed(S), tiles, out, threads)
    assert_allclose(out, 1 + S @ K, 1e-12)


@pytest.mark.parametrize("shape", [(1, 1), (3, 1), (40, 30), (1001, 70), (300, 200)])
@pytest.mark.parametrize("order", "CF")
def test_outer_products(shape, order, threads):
    rows, G = np.random.default_rng(0).random(shape).copy(order), np.ones(2 * shape[1:], order="F")
    with Run() as run:
        add_outer_products(rows, G, run)
    assert_allclose(np.tril(G), np.tril(1 + rows.T @ rows), 1e-12)


@pytest.mark.parametrize(("offset", "intercept"), [(1e8, True), (1e5, True), (1e5, False)])
def test_an_offset_in_y_does_not_loosen_the_tolerance(iterating, offset, intercept):
    model = KRRModel(gamma=2, alpha=1e-3, n_centers=100, fit_intercept=intercept)
    found = model.fit(X, y + offset).predict(QUERIES)
    expected = model.set_params(solver="cholesky").fit(X, y + offset).predict(QUERIES)
    assert_allclose(found, expected, rtol=0, atol=1e-6 * y.std())


@pytest.fixture
def precisions(monkeypatch):
    """Iterate in float32 on few rows, and record whether each pass's tiles were float32."""
    seen, add = [], core.add_residual_product
    monkeypatch.setattr(sketched_cg, "plan", lambda *_: sketched_cg.Plan(0.4, 60, 1e-3))
    monkeypatch.setattr(
        core, "add_residual_product", lambda *args: (seen.append(args[0].single), add(*args))
    )
    return seen


@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize("kernel", [RBF(gamma=2), Laplacian(), Laplacian() + RBF(columns=[0])])
def test_float32_passes_reach_the_same_tolerance(precisions, kernel, intercept):
    targets = Y * [1, 1e-200, 1e200, 1, 1]
    assert_converges(X, targets, kernel=kernel, fit_intercept=intercept, alpha=[0, 1e-6, 1, 1, 1e4])
    assert np.mean(precisions) > 0.6
    assert not precisions[-1]


@pytest.mark.parametrize("scale", [1e-40, 1, 1e40])
@pytest.mark.parametrize("gamma", [0.03, 2])
def test_float64_takes_over_where_float32_fails(precisions, gamma, scale):
    weights = scale * 10 ** np.random.default_rng(0).uniform(-4, 2, len(y))
    assert_converges(X, y, weights, kernel=RBF(gamma=gamma), alpha=0.1 * scale)
