"""The default search away from noisy tables."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.stats import qmc
from sklearn.gaussian_process import GaussianProcessRegressor, kernels

from cykrr import KRRModelCV, Laplacian, Linear
from cykrr._tuning import crossval
from cykrr.metrics import rmse


def branin(X):
    a, b = (X * 15 - [5, 0]).T
    valley = b - 5.1 * a**2 / (4 * np.pi**2) + 5 * a / np.pi - 6
    return valley**2 + 10 * (1 - 1 / (8 * np.pi)) * np.cos(a) + 10


def wave(n, features, noise=0.3):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, features))
    return X, np.sin(X[:, 0]) + X[:, 1] + noise * rng.normal(size=n)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_simulator_is_fitted_as_well_as_by_a_gaussian_process():
    new, errors = np.random.default_rng(0).random((1000, 2)), []
    peer = GaussianProcessRegressor(
        1 * kernels.RBF([1, 1]), normalize_y=True, n_restarts_optimizer=5, random_state=0
    )
    for seed in range(4):
        X = qmc.LatinHypercube(2, rng=seed).random(40)
        models = KRRModelCV(), peer
        errors.append([rmse(branin(new), m.fit(X, branin(X)).predict(new)) for m in models])
    ours, theirs = np.mean(errors, axis=0)
    assert ours < 1.25 * theirs


def test_bayesian_optimisation_keeps_exploring():
    rng = np.random.default_rng(0)
    X, grid = rng.random((5, 2)), rng.random((20_000, 2))
    for _ in range(25):
        mean, deviation = KRRModelCV().fit(X, branin(X)).predict(grid, return_std=True)
        X = np.vstack([X, grid[np.argmin(mean - 2 * deviation)]])
    assert branin(X).min() < branin(grid).min() + 0.05


@pytest.mark.parametrize("features", [250, 501])
def test_two_features_are_found_among_hundreds_and_the_claims_hold(features):
    X, y = wave(1340, features)
    model = KRRModelCV().fit(X[:340], y[:340])
    error, (low, high) = rmse(y[340:], model.predict(X[340:])), model.predict_interval(X[340:])
    assert error < 0.36
    assert model.best_error_ == pytest.approx(error, rel=0.2)
    assert np.mean((low <= y[340:]) & (y[340:] <= high)) > 0.85


def test_a_sum_is_no_worse_than_its_best_part():
    X, _ = wave(1400, 6)
    y = np.sign(X[:, 0]) * np.abs(X[:, 1])
    both, alone = (
        rmse(y[400:], KRRModelCV(kernel).fit(X[:400], y[:400]).predict(X[400:]))
        for kernel in (Laplacian() + Linear(), Laplacian())
    )
    assert both < 1.05 * alone


def test_with_few_large_groups_every_one_is_held_out(monkeypatch):
    monkeypatch.setattr(crossval, "EXACT_ROWS", 300)
    model = KRRModelCV().fit(*wave(600, 2), groups=np.arange(600) // 50)
    assert not np.isnan(model.cv_predictions_).any()


@pytest.mark.parametrize("per_feature", [False, "auto"])
def test_a_column_that_never_varied_has_no_effect(per_feature):
    X, y = wave(100, 2)
    model = KRRModelCV("rbf", per_feature=per_feature).fit(np.c_[X, np.full(100, 2020)], y)
    assert_array_equal(*(model.predict(np.c_[X, np.full(100, year)]) for year in (2020, 2023)))


def test_a_pickle_holds_no_validation_row():
    X, y = wave(120, 2)
    saved = pickle.dumps(KRRModelCV().fit(X[:80], y[:80], validation=(X[80:], y[80:])))
    assert X[0].tobytes() in saved
    assert not any(value.tobytes() in saved for value in np.c_[X, y][80:].ravel())


def test_the_choice_does_not_depend_on_the_threads():
    X, y = wave(900, 4)
    one, three = (KRRModelCV(n_threads=count).fit(X, np.exp(y)) for count in (1, 3))
    assert (one.kernel_, one.alpha_) == (three.kernel_, three.alpha_)


def test_one_distinct_row_leaves_nothing_to_learn():
    X, y = wave(10, 2)
    model = KRRModelCV().fit(X[:2], y[:2], [1, 0], validation=(X[2:], y[2:]))
    assert model.predict(X) == pytest.approx(y[0])
