"""A model that was grown, saved or pickled gives what a fresh fit to the same rows gives."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import sample

from cykrr import RBF, KRRModel, KRRModelCV, Laplacian, Linear, Matern, load, metrics
from cykrr._data.power import Power

SHOPS = {"a": 0, "b": 2, "c": 13, "d": -11, "e": 5}


def sales(rng, n, shops):
    X = pd.DataFrame({"shop": np.resize(list(shops), n), "x": rng.uniform(-2, 2, n)})
    return X, X.shop.map(SHOPS).to_numpy() + np.sin(2 * X.x.to_numpy()) + rng.normal(0, 0.1, n)


def reloaded(model, folder):
    model.save(folder / "model", keep_rows=True)
    return load(folder / "model")


def by_hand(model, X):
    """The features that the model's kernel sees, from their names."""
    names = [each.name for each in model._state.layout.columns.features]
    rows = np.array([X.x if name == "x" else name == "shop = " + X.shop for name in names], float).T
    scaling = model._state.space.scaling
    return (rows - scaling.mean) / scaling.deviation if scaling else rows


@pytest.mark.parametrize("seed", range(20))
def test_any_history_gives_a_fresh_fit(seed, tmp_path):
    rng = np.random.default_rng(seed)
    kernel = [
        RBF(gamma=0.3),
        Linear(),
        Matern(gamma=[0.2, 0.3, 0.4, 1]) + Laplacian(gamma=[0.1, 0.1, 0.2, 0.5]),
        RBF(columns=["x"]) * RBF(gamma=[0.1, 0.2, 0.4], columns=["shop"]),
    ][seed % 4]
    params = {
        "alpha": [0.1, 1],
        "fit_intercept": bool(rng.integers(2)),
        "target_transform": Power(0.5, 40) if seed % 3 == 0 else None,
        "n_centers": 25 if seed % 5 == 0 else None,
    }
    model = KRRModel(kernel, standardize=bool(rng.integers(2)), encode=True, **params)
    for step in ["fit", *rng.choice(["fit", "save", "pickle", "ask", "idle", *["add"] * 3], 9)]:
        if step == "fit":
            X, y = sales(rng, 21, "abc")
            Y, weights = pd.DataFrame({"u": y, "v": -y / 2}), rng.uniform(0.5, 2, 21)
            model.fit(X, Y, weights)
        elif step == "save":
            model = reloaded(model, tmp_path)
        elif step == "pickle":
            model = pickle.loads(pickle.dumps(model))
        elif step == "ask":
            model.predict_interval(X)
        else:
            more, y = sales(rng, rng.integers(1, 8), rng.permutation(list(SHOPS))[:2])
            later = rng.integers(0, 3, len(y)) * (step == "add")
            targets = pd.DataFrame({"v": -y / 2, "u": y})
            model.partial_fit(more[["x", "shop"]], targets, later)
            X, Y, weights = pd.concat([X, more]), pd.concat([Y, targets]), np.r_[weights, later]

    known = {each.name for each in model._state.layout.columns.features}
    assert known == {"x", *("shop = " + X.shop[weights > 0])}
    fresh = KRRModel(model.kernel_, **params).fit(by_hand(model, X), Y.to_numpy(), weights)
    new = sales(rng, 10, SHOPS)[0]
    for name in ("predict", "predict_std", "predict_interval"):
        assert_allclose(getattr(model, name)(new), getattr(fresh, name)(by_hand(model, new)), 1e-6)
    assert_allclose(model.loo_predict()[weights > 0], fresh.loo_predict()[weights > 0], 1e-6)


def test_a_row_of_weight_0_changes_nothing_in_a_wide_model():
    X, y = sample(42, 300)
    model = KRRModel().fit(X[:40], y[:40]).partial_fit(X[40], y[40])
    before = model.predict(X)
    assert_allclose(model.partial_fit(X[41], y[41], 0).predict(X), before, 1e-12)
    assert model.dual_coef_[41] == 0


@pytest.mark.parametrize("n_centers", [None, 20])
def test_targets_are_matched_by_name(n_centers, tmp_path):
    X, y = sample(60)
    Y = pd.DataFrame({"a": y, "b": 100 * X[:, 0]})
    model = reloaded(KRRModel(alpha=0.01, n_centers=n_centers).fit(X[:40], Y[:40]), tmp_path)
    assert model.score(X, Y[["b", "a"]]) == model.score(X, Y.to_numpy()) > 0.8
    model.partial_fit(X[40:59], pl.DataFrame({name: Y[name].to_numpy()[40:59] for name in "ba"}))
    model.partial_fit(X[59], Y.iloc[59][["b", "a"]])
    fresh = KRRModel(alpha=0.01, n_centers=n_centers).fit(X, Y)
    assert_allclose(model.predict(X), fresh.predict(X), 1e-7)
    with pytest.raises(ValueError, match=r"y has the columns \['a', 'c'\]"):
        model.partial_fit(X, Y.rename(columns={"b": "c"}))


@pytest.mark.parametrize("first", [1, 200])
def test_new_categories_are_learnt(first, tmp_path):
    rng = np.random.default_rng(0)
    model, (X, y) = KRRModelCV().fit(*sales(rng, 200, "ab")), sales(rng, 201, "cd")
    model.partial_fit(X[:first], y[:first]).partial_fit(X[first:], y[first:])
    new, truth = sales(rng, 400, "abcd")
    assert metrics.rmse(truth, reloaded(model, tmp_path).predict(new)) < 0.15
    found = model.effects()
    assert found["feature"].tolist() == [*(f"shop = {name}" for name in "abcd"), "x"]
    assert found["effect"][2] - found["effect"][3] == pytest.approx(24, abs=0.2)


def test_a_text_column_of_one_value_wakes_up():
    rng = np.random.default_rng(0)
    model = KRRModelCV().fit(*sales(rng, 100, "a")).partial_fit(*sales(rng, 100, "b"))
    found = model.effects()
    assert dict(zip(found["feature"], found["effect"], strict=True))["shop = b"] == pytest.approx(
        2, abs=0.1
    )


@pytest.mark.parametrize("unit", [1e-3, 1, 1e3])
def test_a_tuned_model_learns_a_column_that_begins_to_vary(unit, tmp_path):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(900, 3))
    X[:200, 2] = 0
    y = np.sin(X[:, 0]) + X[:, 1] + 2 * X[:, 2] + rng.normal(0, 0.1, 900)
    X[:, 2] *= unit
    model = KRRModelCV().fit(X[:200], y[:200])
    for each in (reloaded(model, tmp_path), model):
        each.partial_fit(X[200:500], y[200:500])
        assert metrics.rmse(y[500:], each.predict(X[500:])) < 0.2


def test_the_callers_own_scales_are_never_revised():
    X, y = sample(40)
    X[:20, 2] = 0
    model = KRRModel(gamma=[1, 2, 0]).fit(X[:20], y[:20]).partial_fit(X[20:], y[20:])
    assert_allclose(model.predict(X), KRRModel(gamma=[1, 2, 0]).fit(X, y).predict(X))


@pytest.mark.parametrize("rows", [40, 500])
@pytest.mark.parametrize("groups", [None, np.arange(25) // 2])
def test_a_file_keeps_the_rule_for_calibrating_anew(groups, rows, tmp_path):
    X, y = sample(rows)
    model = KRRModelCV().fit(X[:25], y[:25], groups=groups)
    first, copy = model._state.calibration, reloaded(model, tmp_path)
    for each in (model, copy):
        each.partial_fit(X[25:], y[25:])
    assert_allclose(copy.predict_interval(X), model.predict_interval(X), 1e-7)
    assert (model._state.calibration is first) == (groups is not None or rows < 50)


def test_rows_from_several_threads_are_all_kept():
    X, y = sample(200)
    model = KRRModel()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(model.partial_fit, np.split(X, 40), np.split(y, 40)))
    assert_array_equal(np.sort(model.X_fit_, axis=0), np.sort(X, axis=0))
    assert_allclose(model.predict(X), KRRModel().fit(X, y).predict(X))
