"""Mean marginal effects, against gradients, textbook formulas and known truths."""

import numpy as np
import pandas as pd
import pytest
import reference
from numpy.testing import assert_allclose
from scipy.sparse import csr_array

from cykrr import KRRModel
from cykrr._fitted import effects

METHODS = [{}, {"kernel": "laplacian"}, {"n_centers": 60}]


def draw(n, seed=0, noise=0.5):
    """Rows, targets, and the true mean effects: curved, shifted, idle, and of a dummy."""
    rng = np.random.default_rng(seed)
    X = np.c_[rng.normal(size=(n, 3)), rng.random(n) < 0.3]
    a, b, _, dummy = X.T
    y = np.sin(2 * a) + (b + 1) ** 2 / 2 + 2 * dummy + noise * rng.normal(size=n)
    return X, y, [np.mean(2 * np.cos(2 * a)), np.mean(b + 1), 0, 2]


def smooth(**params):
    defaults = {"alpha": 0.05, "fit_intercept": True, "standardize": True}
    return KRRModel(**defaults | params)


@pytest.mark.parametrize("centres", [None, 20])
@pytest.mark.parametrize("kernel", ["rbf", "matern", "poly", "linear", "cosine"])
def test_effects_are_mean_gradients_and_first_differences(kernel, centres):
    X, y = reference.sample(60, targets=2)
    X = np.c_[X * [1, 100, 0.01], np.where(np.arange(60) % 3, 5, 8)]
    weights = np.arange(60) % 4
    model = smooth(kernel=kernel, alpha=[0.05, 1], n_centers=centres).fit(X, y, weights)
    expected = np.average(model.predict_gradient(X), 0, weights).T
    high, low = (model.predict(np.c_[X[:, :3], np.full(60, value)]) for value in (8, 5))
    expected[3] = np.average(high - low, 0, weights)
    found = model.effects()
    assert list(found) == ["feature", "effect", "std_error", "importance"]
    assert found["feature"].tolist() == ["x0", "x1", "x2", "x3"]
    units = np.c_[[1, 100, 0.01, 1]]
    assert_allclose(found["effect"] * units, expected * units, atol=1e-5)


def test_least_squares_gets_the_textbook_errors():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, 3)) @ np.triu(np.ones((3, 3)))
    y = X @ [1, -2, 0] + rng.normal(size=2000)
    found = KRRModel("linear", 1e-9, fit_intercept=True).fit(X, y).effects()
    centred = X - X.mean(axis=0)
    slopes, misfit, *_ = np.linalg.lstsq(centred, y - y.mean())
    errors = np.sqrt(misfit / 1996 * np.linalg.inv(centred.T @ centred).diagonal())
    assert_allclose(found["effect"], slopes, atol=1e-9)
    assert_allclose(found["std_error"], errors, rtol=0.05)
    assert_allclose(found["importance"], abs(slopes) * X.std(axis=0), rtol=0.05)


@pytest.mark.parametrize("params", [*METHODS, {"alpha": 5}])
def test_intervals_cover_the_true_effects(params):
    ratios = []
    for seed in range(15):
        X, y, truth = draw(150, seed)
        found = smooth(**params).fit(X, y).effects()
        ratios.append((found["effect"] - truth) / found["std_error"])
    assert np.mean(np.abs(ratios) < 1.96) >= 0.9
    assert np.sqrt(np.mean(np.square(ratios))) > 0.5


@pytest.mark.parametrize("values", [2, 3])
def test_a_kink_does_not_halve_the_effect_of_a_count(values):
    rng = np.random.default_rng(0)
    X = np.c_[rng.normal(size=400), rng.integers(0, values, 400)]
    y = X @ [1, 2] + rng.normal(0, 0.1, 400)
    found = smooth(kernel="laplacian", gamma=0.05).fit(X, y).effects()
    assert_allclose(found["effect"], [1, 2], atol=0.05)


def test_importance_sees_what_a_mean_slope_cancels():
    X = np.random.default_rng(0).uniform(-1, 1, (300, 2))
    frame = pd.DataFrame(X, columns=["bowl", "idle"]).assign(constant=7.0)
    found = smooth(alpha=1e-4).fit(frame, X[:, 0] ** 2).effects()
    assert found["feature"].tolist() == ["bowl", "idle", "constant"]
    assert_allclose(found["importance"], [np.std(X[:, 0] ** 2), 0, 0], atol=0.015)
    assert found["effect"][2] == found["std_error"][2] == 0


def test_copies_add_no_certainty():
    X, y, _ = draw(150)
    once = smooth().fit(X, y).effects()
    twice = smooth(alpha=0.1).fit(np.tile(X, (2, 1)), np.tile(y, 2)).effects()
    assert_allclose(twice["std_error"], once["std_error"], rtol=0.02)


@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_sparse_rows_and_any_unit_of_y(unit):
    X, y, _ = draw(80)
    plain = smooth().fit(X, y).effects()
    scaled = smooth().fit(csr_array(X), unit * y).effects()
    for name in ("effect", "std_error", "importance"):
        assert_allclose(scaled[name] / unit, plain[name], rtol=1e-6)


def test_a_sample_of_rows_stands_in_for_too_many(monkeypatch):
    X, y, _ = draw(1000)
    model = smooth().fit(X, y)
    full = model.effects()
    monkeypatch.setattr(effects, "MOST_FLOPS", 0)
    sampled = model.effects()
    assert np.all(abs(sampled["effect"] - full["effect"]) < 3 * sampled["std_error"])
    assert sampled["std_error"][0] > 2 * full["std_error"][0]


def test_a_fit_that_keeps_only_a_sample():
    X, y, truth = draw(250_000)
    found = smooth(n_centers=150).fit(X, y).effects()
    assert np.all(abs(found["effect"] - truth) < 3 * found["std_error"])
    assert found["std_error"].max() < 0.05


def test_a_precomputed_kernel_is_refused():
    with pytest.raises(ValueError, match="effects does not work with the precomputed kernel"):
        KRRModel("precomputed").fit(np.eye(3), [1, 2, 3]).effects()


def test_a_row_for_each_column_or_category_of_a_frame():
    rng = np.random.default_rng(0)
    town, days = rng.choice(3, 400, p=[0.2, 0.5, 0.3]), rng.integers(0, 200, 400)
    size = rng.normal(size=400)
    y = np.array([1, 0, -2])[town] + 0.01 * days + size + rng.normal(0, 0.1, 400)
    frame = pd.DataFrame(
        {
            "town": np.array(["a", "b", "c"])[town],
            "sold": pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D"),
            "size": np.where(np.arange(400) % 100, size, np.nan),
        }
    )
    found = smooth(gamma=0.01, alpha=0.01, encode=True).fit(frame, y).effects()
    names = ["town = a", "town = b", "town = c", "sold, in days", "size"]
    assert found["feature"].tolist() == names
    assert_allclose(found["effect"], [1, 0, -2, 0.01, 1], rtol=0.05)
    assert found["std_error"][1] == 0
    assert_allclose(found["importance"][:3], np.array([1, 0, -2])[town].std(), rtol=0.05)


def test_blanks_leave_a_column_of_two_values_a_difference():
    rng = np.random.default_rng(0)
    dummy = np.r_[np.tile([0.0, 1.0], 150), np.full(20, np.nan)]  # whose median is 0.5
    frame = pd.DataFrame({"dummy": dummy, "x": rng.normal(size=320)})
    y = 2 * np.nan_to_num(dummy) + frame.x + 0.1 * rng.normal(size=320)
    found = KRRModel("laplacian", 0.01, gamma=0.5, encode=True).fit(frame, y).effects()
    assert found["effect"][0] == pytest.approx(2, abs=0.1)


@pytest.mark.parametrize("extra", [0, 100])
def test_a_column_that_is_there_twice_is_named(extra):
    X = np.random.default_rng(0).normal(size=(80, 2 + extra))
    model = smooth().fit(np.c_[X[:, 0], 5 - 2 * X[:, 0], X[:, 1:]], 2 * X[:, 0] + X[:, 1])
    with pytest.warns(UserWarning, match=r"\['x0', 'x1'\] are not separable"):
        assert np.flatnonzero(np.isinf(model.effects()["std_error"])).tolist() == [0, 1]


def test_a_total_is_not_separable_from_its_parts():
    X, y, _ = draw(80)
    with pytest.warns(UserWarning, match=r"\['x0', 'x1', 'x4'\] are not separable"):
        smooth().fit(np.c_[X, X[:, 0] + X[:, 1]], y).effects()


def test_among_many_columns_those_that_matter_get_more_rows(monkeypatch):
    X = np.random.default_rng(0).normal(size=(300, 60))
    model = smooth(gamma=np.r_[0.5, np.full(59, 1e-4)]).fit(X, np.sin(2 * X[:, 0]))
    monkeypatch.setattr(effects, "MOST_FLOPS", 0)
    exact = model.predict_gradient(X)[:, 0].mean()
    assert model.effects()["effect"][0] == pytest.approx(exact, abs=1e-3)
