"""`KRRModelCV()` on raw data, judged on rows that it never saw."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from sklearn.model_selection import TimeSeriesSplit

from cykrr import RBF, KRRModel, KRRModelCV
from cykrr._tuning import crossval
from cykrr.metrics import r2, rmse


def wave(rng, n, features=3, noise=0.3):
    X = rng.standard_normal((n, features))
    return X, np.sin(1.5 * X[:, 0]) + X[:, 1] / 2 + noise * rng.standard_normal(n)


def borehole(rng, n):
    low = [0.05, 100, 63070, 990, 63.1, 700, 1120, 9855]
    X = rng.uniform(low, [0.15, 5e4, 115600, 1110, 116, 820, 1680, 12045], (n, 8))
    well, reach, upper, head, lower, foot, length, conductivity = X.T
    log = np.log(reach / well)
    resistance = log * (1 + upper / lower) + 2 * length * upper / (well**2 * conductivity)
    return X, 2 * np.pi * upper * (head - foot) / resistance


def coverage(model, X, y):
    low, high = model.predict_interval(X)
    return np.mean((low <= y) & (y <= high))


@pytest.mark.parametrize("seed", range(3))
def test_skewed_prices_are_fitted_as_well_as_by_least_squares(seed):
    rng = np.random.default_rng(seed)
    X = np.exp(rng.normal(size=(1400, 4)) * [1, 0.4, 0.3, 0.5]) * [3e4, 1500, 3, 20]
    y = X @ [1, 80, 9e3, -300] * (1 + 0.2 * rng.normal(size=1400))
    design = np.c_[X, np.ones(1400)]
    line = design[400:] @ np.linalg.lstsq(design[:400], y[:400], rcond=None)[0]
    predicted = KRRModelCV().fit(X[:400], y[:400]).predict(X[400:])
    assert rmse(y[400:], predicted) < 1.1 * rmse(y[400:], line)


def test_a_smooth_function_in_its_own_units():
    X, y = borehole(np.random.default_rng(0), 650)
    model = KRRModelCV().fit(X[:150], y[:150])
    assert rmse(y[150:], model.predict(X[150:])) < 0.01 * y.std()


@pytest.mark.parametrize("settings", [{}, {"kernel": "rbf", "per_feature": False}])
def test_it_reaches_the_scale_of_neighbouring_rows(settings):
    t = np.arange(360)[:, None] / 12
    truth = (t / 10 + np.sin(2 * np.pi * t))[:, 0]
    model = KRRModelCV(**settings).fit(t, truth + 0.1 * np.random.default_rng(0).normal(size=360))
    assert rmse(truth, model.predict(t)) < 0.06


def test_features_that_share_a_unit_are_left_unscaled():
    rng = np.random.default_rng(0)
    signal = rng.uniform(-2, 2, (700, 2))
    X, y = np.c_[signal, 0.01 * rng.normal(size=(700, 600))], np.sin(2 * signal).sum(axis=1)
    model = KRRModelCV().fit(X[:200], y[:200])
    assert not model.best_params_["standardize"]
    assert r2(y[200:], model.predict(X[200:])) > 0.95


@pytest.mark.parametrize("cv", [None, 5])
def test_copies_are_held_out_together(cv):
    X, y = wave(np.random.default_rng(0), 1150)
    once = KRRModelCV(cv=cv).fit(X[:150], y[:150])
    twice = KRRModelCV(cv=cv).fit(np.tile(X[:150], (2, 1)), np.tile(y[:150], 2))
    assert twice.best_error_ == pytest.approx(once.best_error_, rel=0.1)
    assert rmse(y[150:], twice.predict(X[150:])) < 1.05 * rmse(y[150:], once.predict(X[150:]))
    assert coverage(twice, X[150:], y[150:]) > 0.8


def test_repeats_that_new_rows_will_share_are_learned():
    X = np.random.default_rng(0).integers(2, size=(200, 3))
    model = KRRModelCV().fit(X, X.sum(axis=1) % 2)
    assert_allclose(model.predict(X), X.sum(axis=1) % 2, atol=1e-3)
    assert model.best_error_ < 1e-3


@pytest.mark.parametrize("per_target", [False, True])
def test_it_is_blind_to_the_units_of_each_feature_and_target(per_target):
    rng = np.random.default_rng(0)
    X, y = wave(rng, 120)
    Y, units = np.c_[y, np.cos(X[:, 2]) + rng.normal(size=120)], np.array([1e-6, 1, 1e9])
    first = KRRModelCV(alpha_per_target=per_target).fit(X, Y)
    second = KRRModelCV(alpha_per_target=per_target).fit((X + 7) * units, Y * [1, 1000])
    assert_allclose(second.predict((X + 7) * units) / [1, 1000], first.predict(X), atol=1e-3)
    assert_allclose(second.target_errors_ / [1, 1000], first.target_errors_, rtol=1e-3)


def test_one_wild_value_does_not_hide_its_feature():
    X, y = wave(np.random.default_rng(0), 700, noise=0.1)
    X[7, 0] = 99999
    assert rmse(y[200:], KRRModelCV().fit(X[:200], y[:200]).predict(X[200:])) < 0.25


def test_the_error_and_the_intervals_allow_for_many_scales():
    found = []
    for seed in range(8):
        X, y = wave(np.random.default_rng(seed), 450, features=20, noise=0.2)
        model = KRRModelCV().fit(X[:50], y[:50])
        error = rmse(y[50:], model.predict(X[50:]))
        found.append((model.best_error_, error, coverage(model, X[50:], y[50:])))
    claimed, error, covered = np.mean(found, axis=0)
    assert claimed == pytest.approx(error, rel=0.2)
    assert covered > 0.85


def test_groups_steer_the_scales_and_the_intervals():
    rng = np.random.default_rng(0)
    X, y = wave(rng, 600)
    rows, groups = X[:100].repeat(3, axis=0) + 0.01 * rng.normal(size=(300, 3)), np.arange(300) // 3
    model = KRRModelCV().fit(rows, y[groups] + 0.02 * rng.normal(size=300), groups=groups)
    assert model.best_error_ == pytest.approx(rmse(y[100:], model.predict(X[100:])), rel=0.25)
    assert model.best_error_ < 0.45
    assert coverage(model, X[100:], y[100:]) > 0.8


@pytest.mark.parametrize(
    "settings",
    [{}, {"scoring": "mae"}, {"cv": TimeSeriesSplit(3)}, {"n_centers": 30, "random_state": 3}],
)
@pytest.mark.parametrize("form", [np.asarray, csr_array])
def test_best_params_give_the_same_model(form, settings):
    rng = np.random.default_rng(0)
    (X, y), weights = wave(rng, 80), rng.integers(3, size=80)
    X = form(np.c_[X, np.zeros(80)])
    model = pickle.loads(pickle.dumps(KRRModelCV(**settings).fit(X, y, weights)))
    same = KRRModel(**model.best_params_).fit(X, y, weights)
    assert_allclose(same.predict(X), model.predict(X), atol=1e-9)
    assert model.best_error_ < 0.7 * y.std()


def test_a_grid_or_a_scale_keeps_the_units_as_they_are():
    X, y = wave(np.random.default_rng(0), 50)
    plain = {"kernel": RBF(gamma=0.5), "alpha": 0.1, "fit_intercept": False, "standardize": False}
    assert plain.items() <= KRRModelCV(gammas=[0.5], alphas=[0.1]).fit(X, y).best_params_.items()
    chosen = KRRModelCV(RBF(gamma=0.5)).fit(X, y).best_params_
    assert (chosen["kernel"], chosen["standardize"]) == (RBF(gamma=0.5), False)


def test_r2_weighs_the_targets_alike_on_a_grid():
    X, y = wave(np.random.default_rng(0), 60)
    Y = np.c_[y, 1000 * X[:, 2]]
    model = KRRModelCV(gammas=[0.2], alphas=np.geomspace(1e-8, 100, 11), scoring="r2").fit(X, Y)
    assert model.cv_results_["r2"].max() == pytest.approx(r2(Y, model.cv_predictions_))
    assert model.best_error_ == pytest.approx(np.sqrt(np.mean((Y - model.cv_predictions_) ** 2)))


def test_the_repr_shows_what_was_chosen():
    X, y = wave(np.random.default_rng(0), 60)
    model = KRRModelCV("rbf")
    assert repr(model) == "KRRModelCV(kernel='rbf')"
    assert f"RBF(gamma=[...]), alpha={model.fit(X, y).alpha_:.3g}, standardize=True" in repr(model)


def test_many_rows_are_scored_on_a_tenth(monkeypatch):
    monkeypatch.setattr(crossval, "EXACT_ROWS", 500)
    X, y = wave(np.random.default_rng(0), 700)
    model = KRRModelCV().fit(X, y)
    held = ~np.isnan(model.cv_predictions_)
    rest = KRRModel(**model.best_params_).fit(X, y, ~held * 1.0)
    assert held.sum() == 70
    assert_allclose(model.cv_predictions_[held], rest.predict(X[held]), atol=0.02)
    assert_array_equal(model.predict(X), KRRModel(**model.best_params_).fit(X, y).predict(X))


@pytest.mark.parametrize("seed", [0, 4, 7])
def test_the_optimism_of_a_near_perfect_fit_is_not_charged_to_a_coarse_one(seed):
    rng = np.random.default_rng(seed)
    size, is_red = rng.uniform(0, 300, 60), rng.choice([0, 1], 60)
    y = np.sin(size / 50) + 2 * is_red
    size[0] = np.median(size)  # as a filled blank
    X = np.c_[size, np.arange(60) == 0, is_red, 1 - is_red]
    assert KRRModelCV(n_centers=20).fit(X, y).best_error_ < 0.3 * y.std()
