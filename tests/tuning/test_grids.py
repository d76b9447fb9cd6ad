"""Every way of holding rows out, against brute-force refits in NumPy."""

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import model_selection as ms

from cykrr import RBF, KRRModel, KRRModelCV, Laplacian, Linear, Polynomial, Sigmoid, datasets

pytestmark = pytest.mark.filterwarnings("ignore:the best")


def make_data(n, features=3, targets=2, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, features))
    y = np.sin(X @ rng.standard_normal((features, targets))) + 3
    return X, y + 0.1 * rng.standard_normal(y.shape), rng.uniform(0.2, 3, n)


def refit(K, y, w, alpha, intercept, train, test):
    train = train[w[train] > 0]
    A, right = K[np.ix_(train, train)] + np.diag(alpha / w[train]), y[train]
    cross = K[np.ix_(test, train)]
    if intercept:
        A, cross = np.pad(A, (0, 1), constant_values=1), np.c_[cross, np.ones(len(test))]
        A[-1, -1], right = 0, np.pad(right, ((0, 1), (0, 0)))
    return cross @ np.linalg.solve(A, right)


def check(model, K, y, w, splits):
    """Compare every column and the winner's predictions with refits."""
    w, every = np.ones(len(y)) if w is None else w, np.arange(len(y))
    rows, table = np.concatenate([test for _, test in splits]), model.cv_results_

    def scores(predicted, rows):
        error = np.abs(y[rows] - predicted)
        values = error**2, error, error < 0.1 * np.abs(y[rows])
        squared, mae, accuracy = (np.average(v.mean(axis=1), weights=w[rows]) for v in values)
        return squared**0.5, mae, accuracy

    for index, alpha in enumerate(table["alpha"]):
        fit = (K, y, w, alpha, model.fit_intercept)
        held = np.vstack([refit(*fit, *split) for split in splits])
        expected = *scores(held, rows), *scores(refit(*fit, every, every), every)[::2]
        names = "rmse", "mae", "accuracy", "train_rmse", "train_accuracy"
        np.testing.assert_allclose([table[name][index] for name in names], expected, rtol=1e-7)
        if alpha == model.alpha_:
            means = [held[rows == i].mean(0) if i in rows else y[0] * np.nan for i in every]
            np.testing.assert_allclose(model.cv_predictions_, means, rtol=1e-7, atol=1e-8)
    assert model.best_error_ == table[model.scoring].min()


N = 45
GROUPS = np.random.default_rng(1).integers(0, 14, N)
SCHEMES = {
    "leave-one-out": (None, None, ms.LeaveOneOut()),
    "groups": (None, GROUPS, ms.LeaveOneGroupOut()),
    "4 folds": (4, None, ms.KFold(4)),
    "10 folds": (10, None, ms.KFold(10)),
    "group folds": (3, GROUPS, ms.GroupKFold(3)),
    "overlapping": (cv := ms.ShuffleSplit(8, test_size=9, random_state=0), None, cv),
    "time series": (cv := ms.TimeSeriesSplit(3), None, cv),
}


@pytest.mark.parametrize("alphas", [[0.3], [0.01, 0.3, 1, 7]])
@pytest.mark.parametrize("extras", [False, True])
@pytest.mark.parametrize("kernel", [RBF(gamma=0.3), Linear(), Sigmoid(gamma=0.7)], ids=repr)
@pytest.mark.parametrize("scheme", SCHEMES)
def test_scores_equal_refits(scheme, kernel, extras, alphas):
    (X, y, w), (cv, groups, splitter) = make_data(N), SCHEMES[scheme]
    w[[3, 20, 21]] = 0
    w = w if extras else None
    model = KRRModelCV(kernel, alphas=alphas, cv=cv, fit_intercept=extras)
    model.fit(X, y, w, groups=groups)
    check(model, kernel(X), y, w, list(splitter.split(X, y, groups)))


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    n=st.sampled_from([2, 3, 16, 17, 33, 64, 65, 97, 130, 300]),
    folds=st.integers(2, 12),
    intercept=st.booleans(),
    targets=st.sampled_from([1, 2, 5, 70]),
    threads=st.sampled_from([1, 2]),
)
def test_any_size(n, folds, intercept, targets, threads):
    X, y, w = make_data(n, targets=targets, seed=n)
    kernel, folds = Laplacian(gamma=0.2), n if n < 140 and folds > 8 else min(folds, n)
    model = KRRModelCV(
        kernel, alphas=[1e-3, 0.1, 1, 3], cv=folds, fit_intercept=intercept, n_threads=threads
    )
    model.fit(X, y, w)
    check(model, kernel(X), y, w, list(ms.KFold(folds).split(X)))


@pytest.mark.parametrize("width", [16, 48])
def test_every_band_width(width, monkeypatch):
    monkeypatch.setattr("cykrr._tuning.scoring.tridiagonal._width", lambda n: width)
    (X, y, w), kernel = make_data(450), RBF(gamma=0.5)
    model = KRRModelCV(kernel, alphas=[1e-3, 0.1, 1, 3], cv=3, fit_intercept=True).fit(X, y, w)
    check(model, kernel(X), y, w, list(ms.KFold(3).split(X)))


@pytest.mark.parametrize("cv", [None, 3, ms.TimeSeriesSplit(2)], ids=repr)
@pytest.mark.parametrize("form", ["precomputed", "callable", "sparse", "wide", "sparse wide"])
def test_every_form_of_kernel(form, cv):
    X, y, w = make_data(30, 50)
    X[np.abs(X) < 1.6], w[4] = 0, 0
    kernel = Linear() if "wide" in form else Polynomial(2, 0.1)
    K, sparse = kernel(X), scipy.sparse.csr_array(X)
    given, rows = {"precomputed": ("precomputed", K), "callable": (kernel.__call__, X)}.get(
        form, (kernel, sparse if "sparse" in form else X)
    )
    model = KRRModelCV(given, alphas=[0.1, 1, 5, 10], cv=cv, fit_intercept=True).fit(rows, y, w)
    check(model, K, y, w, list(ms.check_cv(cv or ms.LeaveOneOut()).split(X)))
    assert model.gamma_ == (0.1 if form == "sparse" else None)


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
@pytest.mark.parametrize("features", [3, 60])
def test_validation_rows_are_scored_and_never_trained_on(kernel, features):
    X, y, w = make_data(70, features)
    shared = {"standardize": True, "fit_intercept": True}
    alphas = np.geomspace(1e-3, 100, 12)
    model = KRRModelCV(kernel, gammas=[0.1] if kernel == "rbf" else None, alphas=alphas, **shared)
    model.fit(X[:50], y[:50], w[:50], validation=(X[50:], y[50:]))
    fits = [KRRModel(model.kernel_, a, **shared).fit(X[:50], y[:50], w[:50]) for a in alphas]
    errors = [np.sqrt(np.mean((fit.predict(X[50:]) - y[50:]) ** 2)) for fit in fits]
    np.testing.assert_allclose(model.cv_results_["rmse"], errors, rtol=1e-8)
    np.testing.assert_array_equal(model.predict(X), fits[np.argmin(errors)].predict(X))
    np.testing.assert_allclose(model.cv_predictions_, model.predict(X[50:]), rtol=1e-8)


def test_rows_of_no_weight_are_predicted_by_their_own_folds():
    X, y, w = make_data(90, targets=1)
    w[np.random.default_rng(0).random(90) < 0.5], groups = 0, np.arange(90) // 3
    model = KRRModelCV(RBF(gamma=0.3), alphas=[0.1], fit_intercept=True)
    model.fit(X, y[:, 0], w, groups=groups)
    splits = ms.LeaveOneGroupOut().split(X, y, groups)
    held = [refit(model.kernel_(X), y, w, 0.1, True, *split) for split in splits]
    np.testing.assert_allclose(model.cv_predictions_, np.vstack(held)[:, 0], rtol=1e-8)


def test_the_demo_grid():
    X, y, X_test, y_test = datasets.load_demo()
    gammas, alphas = [0.1, 0.2, 0.3, 0.5, 1, 1.5, 2], [0, 1e-4, 1e-3, 0.01, 0.05, 0.1, 0.5]
    model = KRRModelCV(gammas=gammas, alphas=alphas).fit(X, y)
    assert (model.gamma_, model.alpha_) == (0.1, 0.001)
    assert model.best_error_**2 == pytest.approx(0.000407041, abs=1e-9)
    np.testing.assert_array_equal(model.cv_results_["gamma"], np.repeat(gammas, 7))
    np.testing.assert_array_equal(model.cv_results_["alpha"], np.tile(alphas, 7))
    model.fit(X, y, validation=(X_test, y_test))
    assert (model.gamma_, model.alpha_, round(model.best_error_, 4)) == (0.1, 0.001, 0.0308)


@pytest.mark.parametrize("scoring", ["rmse", "mae"])
def test_each_target_gets_the_alpha_it_would_get_alone(scoring):
    X, y, _ = make_data(80, targets=4)
    y += np.random.default_rng(2).standard_normal(y.shape) * [0, 0.2, 1, 5]
    shared = {"gammas": [0.3], "alphas": np.geomspace(1e-3, 100, 11), "scoring": scoring, "cv": 5}
    model = KRRModelCV(alpha_per_target=True, **shared).fit(X, y)
    alone = [KRRModelCV(**shared).fit(X, column) for column in y.T]
    assert len(set(model.alpha_)) > 1
    np.testing.assert_array_equal(model.alpha_, [each.alpha_ for each in alone])
    np.testing.assert_allclose(model.target_errors_, [each.best_error_ for each in alone])
    np.testing.assert_allclose(model.cv_predictions_.T, [each.cv_predictions_ for each in alone])
    np.testing.assert_allclose(model.predict(X).T, [each.predict(X) for each in alone])
    error = np.abs(model.cv_predictions_ - y)
    pooled = error.mean() if scoring == "mae" else np.mean(error**2) ** 0.5
    assert model.best_error_ == pytest.approx(pooled)
