import logging
import tracemalloc

import numpy as np
import pytest

from cykrr import KRRModel, Laplacian, LinAlgError, Sigmoid
from cykrr._solvers import planner, spectrum


def sample(n, d, targets=1):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, d))
    return X, np.sin(X[:, :1] * np.arange(1, targets + 1)) + 0.01 * rng.normal(size=(n, targets))


def residual(model, X, y):
    return np.abs(model.predict(X) + model.alpha * model.dual_coef_ - y).max()


@pytest.mark.parametrize(
    ("n", "d", "targets", "params", "expected"),
    [
        (300, 2, 1, {"alpha": 0.1}, "cholesky"),
        (2500, 2, 1, {"alpha": 0.1}, "lowrank_cg"),
        (2500, 12, 1, {"alpha": 0.01}, "mixed_cg"),
        (2500, 12, 1, {"kernel": "laplacian", "alpha": 0}, "mixed_cg"),
        (6000, 3, 1, {"kernel": "laplacian", "gamma": 3, "alpha": 1e-3}, "vecchia_cg"),
        (2500, 12, 1, {"alpha": 1e-7, "gamma": 0.003}, "cholesky"),
        (1500, 12, 300, {"alpha": 0.01}, "cholesky"),
        (300, 5, 1, {"kernel": Sigmoid(gamma=1), "alpha": 0.01}, "lu"),
    ],
)
def test_decision_table(n, d, targets, params, expected):
    X, y = sample(n, d, targets)
    model = KRRModel(**params).fit(X, y)
    assert model.fit_report_.solver == expected
    assert residual(model, X, y) < 1e-6


def test_a_stored_matrix_of_a_few_thousand_rows_gets_its_neighbourhoods():
    X, y = sample(5000, 8)
    K = Laplacian(gamma=0.3)(X)
    model = KRRModel("precomputed", 0.1).fit(K, y)
    assert model.fit_report_.solver == "vecchia_cg"
    assert np.abs(K @ model.dual_coef_ + 0.1 * model.dual_coef_ - y).max() < 1e-6


def test_falls_through_and_says_so(monkeypatch, caplog):
    monkeypatch.setattr(spectrum.Spectrum, "likely_condition", lambda self: 1.0)
    X, y = sample(2000, 12)
    with caplog.at_level(logging.INFO, "cykrr"):
        model = KRRModel(alpha=1e-8, gamma=0.002).fit(X, y)
    assert model.fit_report_.solver == "cholesky"
    assert model.fit_report_.abandoned[-1].startswith("mixed_cg: ")
    assert "gave up mixed_cg" in caplog.text
    assert residual(model, X, y) < 1e-5


def test_a_named_solver_does_not_fall_through():
    X, y = sample(300, 5)
    for solver in ("cholesky", "mixed_cg"):
        with pytest.raises(LinAlgError, match=f"{solver}.*not positive definite.*auto"):
            KRRModel(Sigmoid(gamma=1), 0.01, solver=solver).fit(X, y)


@pytest.mark.parametrize(
    ("solver", "d", "megabytes"),
    [
        ("auto", 3, 4),
        ("auto", 40, 12),
        ("auto", 200, 30),
        ("lowrank_cg", 6, 5),
        ("vecchia_cg", 6, 3),
        ("vecchia_cg", 40, 12),
        ("mixed_cg", 6, 11),
        ("cholesky", 200, 20),
        ("lu", 6, 34),
    ],
)
def test_stays_within_max_memory(solver, d, megabytes):
    X, y = sample(2000, d)
    model = KRRModel(alpha=0.1, solver=solver, max_memory=f"{megabytes}MB").fit(X, y)
    tracemalloc.start()
    model.fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak - 3 * X.nbytes < megabytes * 1e6  # the model's own copies of X are not counted
    assert residual(model, X, y) < 1e-10


def test_no_convergence_within_memory_gives_the_ways_out():
    X, y = sample(1000, 4)
    with pytest.raises(MemoryError, match=r"cholesky needs.*max_memory.*alpha.*n_centers"):
        KRRModel(alpha=1e-9, max_memory="600kB").fit(X, y)


@pytest.mark.parametrize(
    ("solver", "message"),
    [("cholesky", "needs 361 GB.*n_centers"), ("auto", f"{planner.MAX_ROWS:,} rows.*n_centers")],
)
def test_too_many_rows_are_refused(solver, message):
    with pytest.raises(MemoryError, match=message):
        KRRModel(solver=solver, max_memory="16GB").fit(np.zeros((300_000, 1)), np.zeros(300_000))
