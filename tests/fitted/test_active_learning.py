"""Covariances, the choice of rows to measure, and adding those rows to a fit."""

import copy

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import KERNELS, gram, sample
from scipy.sparse import csr_array

from cykrr import RBF, KRRModel, KRRModelCV, LinAlgError, Linear, load
from cykrr._solvers.cholesky import Cholesky

POOL = sample(200, seed=1)[0] * 1.5

either_way = pytest.mark.parametrize("intercept", [False, True])


def covariance(kernel, X, alpha, intercept, Z):
    """Relative to the amplitude. An intercept is a multiplier for the constraint Σc = 0."""
    A, k = gram(kernel, X, X) + alpha * np.eye(len(X)), gram(kernel, X, Z)
    if intercept:
        A, k = np.pad(A, (0, 1), constant_values=1), np.vstack([k, np.ones(len(Z))])
        A[-1, -1] = 0
    return gram(kernel, Z, Z) - k.T @ np.linalg.solve(A, k)


@either_way
@pytest.mark.parametrize(
    ("kernel", "features", "n_centers"),
    [(RBF(gamma=0.5), 3, None), (Linear(), 3, None), (Linear(), 50, None), (Linear(), 3, 10)],
)
def test_the_covariance(kernel, features, n_centers, intercept):
    (X, y), Z = sample(30, features), sample(6, features, seed=1)[0]
    model = KRRModel(kernel, 0.1, fit_intercept=intercept, n_centers=n_centers).fit(X, y)
    expected = covariance(kernel, X, 0.1, intercept, Z)
    expected *= model.predict_std(Z, noise=False)[0] ** 2 / expected[0, 0]
    assert_allclose(model.predict(Z, return_cov=True)[1], expected, atol=1e-10)


@either_way
def test_the_covariance_beyond_the_centres(intercept):
    model = KRRModel(n_centers=5, fit_intercept=intercept).fit(*sample())
    found = model.predict(POOL, return_cov=True)[1]
    assert_allclose(found.diagonal(), model.predict(POOL, return_std=True)[1] ** 2)
    assert np.linalg.eigvalsh(found)[0] > -1e-10


@either_way
@pytest.mark.parametrize("kernel", [RBF(gamma=2), Linear()], ids=repr)
def test_rounds_of_active_learning_are_greedy(kernel, intercept):
    X, y = sample()
    model, pool = KRRModel(kernel, 0.01, fit_intercept=intercept).fit(X, y), POOL
    for _ in range(4):
        picked = model.most_uncertain(pool, 3)
        for step, row in enumerate(picked):
            variance = covariance(kernel, X, 0.01, intercept, pool).diagonal().copy()
            variance[picked[:step]] = 0
            assert variance[row] == pytest.approx(variance.max())
            X = np.vstack([X, pool[row]])
        model.partial_fit(pool[picked], np.zeros(3))
        pool = np.delete(pool, picked, axis=0)


def test_copies_are_not_picked_while_others_are_left():
    model = KRRModel(gamma=2, alpha=1e-6).fit(*sample())
    picked = model.most_uncertain(np.repeat(POOL[:4], 100, axis=0), 4)
    assert sorted(picked // 100) == [0, 1, 2, 3]
    assert sorted(model.most_uncertain(POOL[:9], 9)) == list(range(9))
    with pytest.raises(ValueError, match="count must be from 0 to the 9 rows"):
        model.most_uncertain(POOL[:9], 10)


@pytest.mark.parametrize("form", [np.asarray, csr_array])
@pytest.mark.parametrize(
    ("kernel", "n_centers"), [*((k, None) for k in KERNELS), (KERNELS[0], 8)], ids=repr
)
def test_partial_fit_is_a_fresh_fit(kernel, n_centers, form):
    X, Y = sample(40, targets=2)
    weights = np.r_[np.ones(20), np.arange(20) % 3]
    settings = {"alpha": [0.1, 2], "fit_intercept": True, "n_centers": n_centers}
    model = KRRModel(kernel, **settings).partial_fit(form(X[:2]), Y[:2])
    model.partial_fit(X[2:20], Y[2:20])
    for part in np.split(np.arange(20, 40), [1, 6]):
        model.partial_fit(form(X[part]), Y[part], weights[part])
    fresh = KRRModel(kernel, **settings).fit(X, Y, weights)
    assert_allclose(model.predict(POOL), fresh.predict(POOL), 1e-7)
    assert_allclose(model.loo_predict(), fresh.loo_predict(), 1e-7)


def test_partial_fit_extends_the_factor_and_holds_the_scaling(monkeypatch):
    X, y = sample(300)
    frame = pd.DataFrame(X, columns=list("abc"))
    model = KRRModel(standardize=True).fit(frame[:280], y[:280])
    model.partial_fit(frame[280:290], y[280:290])
    scaled = (np.vstack([X, POOL]) - X[:280].mean(axis=0)) / X[:280].std(axis=0)
    fresh = KRRModel().fit(scaled[:300], y)
    expected = fresh.predict(scaled[300:], return_std=True)
    monkeypatch.delattr(Cholesky, "of")
    model.partial_fit(frame[290:299][list("cab")], y[290:299]).partial_fit(X[299], y[299])
    assert_allclose(model.predict(POOL, return_std=True), expected, 1e-8)


def test_copies_of_a_model_with_costly_values_grow_apart():
    X, y = sample(60, 200)
    model = KRRModel("laplacian").fit(X[:30], y[:30]).partial_fit(X[30:40], y[30:40])
    twin = copy.copy(model)
    for each, rows in ((model, [40, 41]), (twin, [50, 51]), (model, range(42, 60)), (twin, [52])):
        each.partial_fit(X[rows], y[rows])
    for each, rows in ((model, np.r_[:60]), (twin, np.r_[:40, 50:53])):
        assert_allclose(each.predict(X), KRRModel("laplacian").fit(X[rows], y[rows]).predict(X))


def test_a_tuned_model_keeps_its_choice():
    X, y = sample(60)
    model = KRRModelCV(gammas=[0.5], alphas=[0.1]).partial_fit(X[:40], y[:40])
    expected = KRRModel(gamma=0.5, alpha=0.1).fit(X, y).predict(POOL)
    assert_allclose(model.partial_fit(X[40:], y[40:]).predict(POOL), expected)


def test_a_failed_partial_fit_loses_nothing():
    X, y = sample(10)
    model = KRRModel(gamma=3, alpha=0).fit(X[:5], y[:5]).partial_fit(X[5:], y[5:])
    before = model.predict(POOL)
    with pytest.raises(LinAlgError):
        model.partial_fit(X[:1], y[:1] + 1)
    with pytest.raises(ValueError, match="2 targets"):
        model.partial_fit(X, np.c_[y, y])
    assert_array_equal(model.predict(POOL), before)


def test_a_model_tuned_on_a_few_rows_is_calibrated_anew_when_it_has_many():
    X, y = sample(700)
    model = KRRModelCV().fit(X[:6], y[:6]).partial_fit(X[6:300], y[6:300])
    low, high = model.predict_interval(X[300:])
    assert 0.85 < np.mean((low <= y[300:]) & (y[300:] <= high)) < 0.95


def test_a_tuned_model_that_has_grown_saves_its_new_calibration(tmp_path):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 3))
    X[1] = X[0]
    y = X[:, 0] + np.where(np.arange(400) < 50, 0.01, 1) * rng.normal(size=400)
    y[1] = y[0]
    model = KRRModelCV("linear").fit(X[:50], y[:50]).partial_fit(X[50:], y[50:])
    model.save(tmp_path / "model.krr")
    low, high = load(tmp_path / "model.krr").predict_interval(X)
    assert np.mean((low <= y) & (y <= high)) == pytest.approx(0.9, abs=0.03)
