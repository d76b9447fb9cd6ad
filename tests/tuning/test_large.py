"""Searches past the size of an exact fit, which is lowered here."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.sparse import csr_array
from sklearn.model_selection import TimeSeriesSplit

import cykrr
from cykrr import KRRClassifierCV, KRRModel, KRRModelCV
from cykrr._tuning import large
from cykrr.metrics import rmse

N = 2500


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    limits = {"EXACT_ROWS": 2000, "PLENTY_ROWS": 2000, "NEIGHBOURS": 200, "CENTRES": 20}
    for name, value in (limits | {"TRIAL_HELD_ROWS": 500}).items():
        monkeypatch.setattr(large, name, value)


def rough(n, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.random((n, 2))
    return X, np.sin(25 * X[:, 0]) * np.cos(20 * X[:, 1]) + 0.1 * rng.normal(size=n)


X, Y = rough(N)
X_NEW, Y_NEW = rough(1500, seed=1)


def coverage(model):
    low, high = model.predict_interval(X_NEW)
    return np.mean((low <= Y_NEW) & (high >= Y_NEW))


def test_a_detailed_function_gets_neighbours_at_nearly_the_exact_error(tmp_path):
    model, exact = KRRModelCV().fit(X, Y), KRRModelCV(n_neighbors=None).fit(X, Y)
    error = rmse(Y_NEW, model.predict(X_NEW))
    assert model.best_params_["n_neighbors"] == 200
    assert "n_neighbors=200" in repr(model)
    assert "n_neighbors" not in exact.best_params_
    assert error < 1.05 * rmse(Y_NEW, exact.predict(X_NEW))
    assert model.best_error_ == pytest.approx(error, rel=0.06)
    assert 0.87 < coverage(model) < 0.93
    model.save(tmp_path / "model")
    for same in (KRRModel(**model.best_params_).fit(X, Y), cykrr.load(tmp_path / "model")):
        assert_allclose(same.predict(X_NEW), model.predict(X_NEW), atol=1e-9)
    assert model.partial_fit(X_NEW, Y_NEW).fit_report_.solver.endswith("neighbours")


def test_a_smooth_noisy_function_gets_centres():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(2 * N, 3))
    truth = np.sin(rows[:, 0]) + np.tanh(rows[:, 1])
    model = KRRModelCV("rbf").fit(rows[:N], rng.normal(truth[:N]))
    assert model.best_params_["n_centers"] == 20
    assert "n_neighbors" not in model.best_params_
    assert rmse(truth[N:], model.predict(rows[N:])) < 0.15


@pytest.mark.parametrize(
    ("params", "arguments"),
    [
        ({}, {"groups": np.arange(N) // 3}),
        ({}, {"groups": np.arange(N) % 12}),
        ({}, {"validation": rough(800, seed=2)}),
        ({"cv": TimeSeriesSplit(2, test_size=300)}, {}),
        ({"n_neighbors": 150, "gammas": [100], "alphas": [0.01]}, {}),
    ],
)
def test_every_way_of_holding_rows_out(params, arguments):
    model = KRRModelCV("rbf", **params).fit(X, Y, **arguments)
    assert model.best_params_["n_neighbors"] <= 200
    assert model.best_error_ == pytest.approx(rmse(Y_NEW, model.predict(X_NEW)), rel=0.1)
    assert 0.86 < coverage(model) < 0.94


def test_what_cannot_have_neighbours_gets_centres_or_stays_exact():
    def counts(model, rows=X):
        return {"n_centers", "n_neighbors"} & model.fit(rows, Y).best_params_.keys()

    assert counts(KRRModelCV("rbf"), csr_array(X)) == {"n_centers"}
    assert not counts(KRRModelCV("linear"))
    assert not counts(KRRModelCV(gammas=[100], alphas=[0.01]))


def test_classes():
    model = KRRClassifierCV("rbf").fit(X, Y > 0)
    assert "n_neighbors" in model.best_params_
    assert model.score(X_NEW, Y_NEW > 0) > 0.85
