"""Every solver gives Cholesky's answer, or says that it cannot."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cykrr import RBF, KRRModel, Laplacian, LinAlgError, Matern, Polynomial

ITERATIVE = ["mixed_cg", "lowrank_cg", "vecchia_cg"]
SOLVERS = ["auto", "lu", "cholesky", *ITERATIVE]
EPS = np.finfo(float).eps


def sample(n, d=3, targets=1, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n + 50, d))
    y = np.sin(X @ rng.normal(size=(d, targets))) + 0.05 * rng.normal(size=(n + 50, targets))
    return X[:n], y[:n], X[n:]


def refined_predictions(kernel, X, y, ridge, Z):
    """Predictions after iterative refinement in extended precision, where the platform has it."""
    A = kernel(X) + np.diag(ridge)
    c = np.zeros(y.shape, np.longdouble)
    for _ in range(4):
        c += np.linalg.solve(A, (y - A.astype(np.longdouble) @ c).astype(float))
    K = kernel(Z, X)
    return (K @ c).astype(float), EPS * (np.abs(K) @ np.abs(c)).max().astype(float)


@settings(max_examples=80, derandomize=True, deadline=None)
@given(
    n=st.sampled_from([1, 2, 33, 130, 260]),
    d=st.sampled_from([1, 3, 12]),
    targets=st.sampled_from([1, 2, 5]),
    kind=st.sampled_from([RBF, Laplacian, Matern]),
    gamma=st.sampled_from([1e-6, 1e-2, 0.3, 3, 1e6]),
    alpha=st.sampled_from([0, 1e-12, 1e-8, 1e-4, 1e-1, 1e4]),
    duplicates=st.booleans(),
    offset=st.sampled_from([0, 1e6]),
    weighted=st.booleans(),
    seed=st.integers(0, 99),
)
def test_an_answer_is_as_good_as_choleskys(
    n, d, targets, kind, gamma, alpha, duplicates, offset, weighted, seed
):
    X, y, Z = sample(n, d, targets, seed)
    y += offset
    if duplicates:
        X[n // 2 :: 7] = X[0]
    weights = 10 ** np.random.default_rng(seed).uniform(-6, 2, n) if weighted else np.ones(n)
    kernel, answers = kind(gamma=gamma), {}
    for solver in SOLVERS:
        try:
            answers[solver] = KRRModel(kernel, alpha, solver=solver).fit(X, y, weights).predict(Z)
        except LinAlgError:
            assert alpha < 0.1
    if "cholesky" not in answers:
        return
    assert {"auto", "lu"} <= answers.keys()
    truth, rounding = refined_predictions(kernel, X, y, alpha / weights, Z)
    errors = {solver: np.abs(answer - truth).max() for solver, answer in answers.items()}
    assert max(errors.values()) <= 30 * (errors["cholesky"] + rounding) + 1e-11 * np.abs(y).max()


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(("n", "d", "targets"), [(900, 2, 1), (1501, 6, 4), (500, 200, 2)])
def test_matches_numpy_and_repeats_its_bits(solver, n, d, targets):
    X, y, Z = sample(n, d, targets)
    kernel = RBF(gamma=1 / d)
    first, second = (KRRModel(kernel, 1e-2, solver=solver).fit(X, y) for _ in range(2))
    expected = kernel(Z, X) @ np.linalg.solve(kernel(X) + 1e-2 * np.eye(n), y)
    np.testing.assert_allclose(first.predict(Z), expected, rtol=0, atol=1e-9)
    np.testing.assert_array_equal(first.dual_coef_, second.dual_coef_)
    report = first.fit_report_
    assert solver in ("auto", report.solver)
    assert (report.iterations > 0) == (report.solver in ITERATIVE)
    assert (report.rank is not None) == (report.solver == "lowrank_cg")
    assert report.backward_error < (1e-15 if report.iterations else 1e-14)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("unit", [0, 1e-200, 1e200])
def test_any_unit_of_y(solver, unit):
    X, y, _ = sample(200, targets=2)
    model = KRRModel(alpha=0.1, solver=solver)
    expected = model.fit(X, y).dual_coef_ * [1, unit]
    np.testing.assert_allclose(model.fit(X, y * [1, unit]).dual_coef_, expected, rtol=1e-7)


@pytest.mark.parametrize("solver", SOLVERS)
def test_one_tiny_weight_does_not_hide_errors(solver):
    X, y, Z = sample(300)
    weights = np.r_[1e-12, np.ones(299)]
    model = KRRModel(alpha=1e-2, solver=solver)
    expected = model.fit(X[1:], y[1:]).predict(Z)
    np.testing.assert_allclose(model.fit(X, y, weights).predict(Z), expected, rtol=0, atol=1e-9)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("n", [3, 200])
@pytest.mark.parametrize("conflict", [2, 1e-3])
def test_conflicting_duplicates_are_singular(solver, n, conflict):
    X, y = np.arange(n, dtype=float)[:, None], np.sin(np.arange(n))
    X[1], y[1] = X[0], y[0] + conflict
    with pytest.raises(LinAlgError, match="duplicate rows"):
        KRRModel(gamma=1, alpha=0, solver=solver).fit(X, y)


@pytest.mark.parametrize("solver", ["auto", "cholesky", "lu"])
def test_refuses_predictions_that_rounding_has_spoilt(solver):
    X, y, _ = sample(300, d=2)
    with pytest.raises(LinAlgError, match="singular"):
        KRRModel(gamma=0.5, alpha=1e-13, solver=solver).fit(X, y)


@pytest.mark.parametrize("solver", ["auto", "cholesky", "lu"])
def test_accepts_a_sound_system_with_a_tiny_alpha(solver):
    X, y, Z = sample(300, d=20)
    kernel = Laplacian(gamma=1e-7)
    truth, _ = refined_predictions(kernel, X, y, np.full(300, 1e-12), Z)
    found = KRRModel(kernel, 1e-12, solver=solver).fit(X, y).predict(Z)
    np.testing.assert_allclose(found, truth, rtol=0, atol=1e-5)


@pytest.mark.parametrize("row", [0, 7])
@pytest.mark.parametrize("solver", ["auto", "cholesky"])
def test_one_outlier_does_not_make_a_system_singular(row, solver):
    X, y, Z = sample(500)
    X[row, 1] = 99999
    kernel = Polynomial(3, 1 / 3, 1)
    truth, _ = refined_predictions(kernel, X, y, np.ones(500), Z)
    found = KRRModel(kernel, 1.0, solver=solver).fit(X, y).predict(Z)
    np.testing.assert_allclose(found, truth, rtol=0, atol=1e-9)


def test_a_low_rank_factor_reserves_only_what_it_uses():
    X, y, _ = sample(8000, d=2)
    tracemalloc.start()
    report = KRRModel(alpha=0.1, solver="lowrank_cg", max_memory="200MB").fit(X, y).fit_report_
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert report.rank <= 512
    assert peak < 50e6
