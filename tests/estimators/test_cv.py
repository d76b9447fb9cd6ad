"""`KRRModelCV` as a model: its results, its refusals, and Nyström."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import KFold

import cykrr
from cykrr import RBF, KRRModel, KRRModelCV, Laplacian, Matern
from cykrr._tuning import search
from cykrr.metrics import rmse

pytestmark = pytest.mark.filterwarnings("ignore:the best")

RNG = np.random.default_rng(0)
X = RNG.standard_normal((90, 3))
y = np.sin(X[:, 0]) + 0.1 * RNG.standard_normal(90) + 5
WEIGHTS = RNG.integers(0, 4, 90).astype(float)


def test_it_saves_pickles_and_clones(tmp_path):
    frame = pd.DataFrame(X, columns=list("abc"))
    model = KRRModelCV(["rbf", Matern(2.5)], standardize=True, cv=KFold(3)).fit(frame, y)
    model.save(tmp_path / "model")
    loaded = cykrr.load(tmp_path / "model")
    for other in (loaded, pickle.loads(pickle.dumps(model)), clone(model).fit(frame, y)):
        assert_array_equal(other.predict(frame[list("cab")]), model.predict(X))
    assert_array_equal(clone(loaded).fit(X, y).predict(X), model.predict(X))


def test_a_list_of_kernels():
    kernels = ["linear", RBF(gamma=9), "laplacian"]
    table = KRRModelCV(kernels, gammas=[0.1, 1], alphas=[1, 2]).fit(X, y).cv_results_
    assert list(table["kernel"][::2]) == [*kernels, "laplacian"]
    assert_array_equal(table["gamma"][::2], [np.nan, 9, 0.1, 1])
    model = KRRModel(Laplacian(gamma=1), 2).fit(X, y)
    assert table["rmse"][-1] == pytest.approx(rmse(y, model.loo_predict()))
    assert pd.DataFrame(table).shape == (8, 8)


def test_the_first_wins_a_tie():
    model = KRRModelCV(gammas=[2, 1], alphas=[3, 1, 2]).fit(X, 0 * y)
    assert (model.gamma_, model.alpha_) == (2, 3)


@pytest.mark.parametrize("cv", [None, 3, 10])
@pytest.mark.parametrize("gamma", [1e-4, 0.1, 30])
def test_a_candidate_has_a_score_only_if_the_model_accepts_it(gamma, cv):
    twice, targets = np.vstack([X, X[:1]]), np.append(y, 0)
    alphas = [0, 1e-18, 1e-15, 1e-13, 1e-11, 1e-9, 1e-7, 1e-3]
    model = KRRModelCV(gammas=[gamma], alphas=alphas, cv=cv).fit(twice, targets)
    assert np.isnan(model.cv_results_["accuracy"][0])
    for alpha, error in zip(alphas, model.cv_results_["rmse"], strict=True):
        try:
            fit = KRRModel(gamma=gamma, alpha=alpha).fit(twice, targets)
        except cykrr.LinAlgError:
            assert np.isnan(error)
        else:
            assert cv or error == pytest.approx(rmse(targets, fit.loo_predict()), rel=1e-5)


def test_a_group_that_alone_determines_a_slope_has_no_score():
    groups = np.arange(90) // 9
    model = KRRModelCV("linear", alphas=[0, 1]).fit(np.c_[X, groups == 0], y, groups=groups)
    assert np.isnan(model.cv_results_["rmse"]).tolist() == [True, False]


def test_a_gamma_that_overflows_has_no_score():
    model = KRRModelCV("poly", gammas=[1e200, 0.1], alphas=[1, 2]).fit(X, y)
    assert np.isnan(model.cv_results_["mae"]).tolist() == [True, True, False, False]


def test_a_failed_fit_leaves_the_earlier_one():
    model = KRRModelCV(gammas=[1], alphas=[0])
    assert not hasattr(model, "best_error_")
    before = model.fit(X, y).predict(X), model.best_error_, model.cv_results_
    with pytest.raises(cykrr.LinAlgError, match=r"no candidate.*duplicate rows"):
        model.fit([[0], [0], [1]], [1, 3, 5])
    np.testing.assert_equal((model.predict(X), model.best_error_, model.cv_results_), before)


def test_only_an_edge_that_can_be_passed_gets_a_warning(recwarn):
    KRRModelCV(gammas=[1e-4, 0.05, 100], alphas=[0.01]).fit(X, y)
    assert KRRModelCV(gammas=[0.1], alphas=[0, 1]).fit(X, X[:, 0]).alpha_ == 0
    assert not recwarn
    with pytest.warns(UserWarning, match="best alpha, 10, is on the edge"):
        KRRModelCV(alphas=[100, 10, 1000]).fit(X, y)


@pytest.mark.parametrize(
    ("settings", "arguments", "message"),
    [
        ({"alphas": []}, {}, "alphas must be a list"),
        ({"gammas": [-1]}, {}, "gammas must be a list"),
        ({"kernel": []}, {}, "empty list"),
        ({"kernel": "linear", "gammas": [1]}, {}, "would ignore gammas"),
        ({"kernel": RBF(gamma=1), "gammas": [1]}, {}, "would ignore gammas"),
        ({"kernel": ["rbf", "chi2"]}, {}, "negative"),
        ({"kernel": "linear", "per_feature": True}, {}, "per_feature does not work"),
        ({"kernel": "sigmoid", "n_centers": 5}, {}, "n_centers does not work"),
        ({"scoring": "r"}, {}, "scoring must be"),
        ({"pct_close": -1}, {}, "pct_close"),
        ({"per_feature": "no"}, {}, "True or False"),
        ({"cv": 1}, {}, "cv must be from 2"),
        ({"cv": "five"}, {}, "cv must be None"),
        ({"cv": []}, {}, "no splits"),
        ({"cv": [([0, 1], [90])]}, {}, "split 0 of cv"),
        ({"cv": 3}, {"groups": y > 5}, "number of groups, 2"),
        ({}, {"groups": [1] * 90}, "at least 2 groups"),
        ({}, {"groups": [1, 2]}, "groups has 2"),
        ({}, {"groups": [np.nan] * 90}, "no label at row 0"),
        ({"cv": 3}, {"validation": (X, y)}, "takes the place"),
        ({}, {"validation": (X[:, :2], y)}, "2 features"),
        ({}, {"validation": (X, X)}, "3 targets"),
    ],
)
def test_bad_input(settings, arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        KRRModelCV(**settings).fit(X, y, **arguments)


@pytest.mark.parametrize("extras", [False, True])
@pytest.mark.parametrize("n_centers", [20, 70, 90])
def test_nystrom_scores_are_those_of_the_model(n_centers, extras):
    shared = {"n_centers": n_centers, "fit_intercept": extras}
    alphas, w = [1e-12, 1e-3, 1], WEIGHTS if extras else np.ones(90)
    fits = [KRRModel(gamma=0.3, alpha=a, **shared) for a in alphas]
    model = KRRModelCV(gammas=[0.3], alphas=alphas, **shared)

    def check(predictions):
        errors = [np.average((each - y) ** 2, weights=w) ** 0.5 for each in predictions]
        assert_allclose(model.cv_results_["rmse"], errors, rtol=1e-4)
        assert_allclose(model.cv_predictions_, predictions[np.argmin(errors)], rtol=1e-4)

    model.fit(X, y, w)
    check([fit.fit(X, y, w).loo_predict() for fit in fits])
    assert_allclose(model.predict(X), fits[alphas.index(model.alpha_)].predict(X), rtol=1e-10)
    model.set_params(cv=3).fit(X, y, w)
    tests = np.arange(90) // 30 == np.arange(3)[:, None]
    check([np.hstack([fit.fit(X, y, w * ~t).predict(X[t]) for t in tests]) for fit in fits])


def test_nystrom_groups_are_left_out_with_the_centres_fixed():
    groups, model = np.arange(90) % 10, KRRModelCV(gammas=[0.3], n_centers=12)
    for alphas in ([0.1], [1e-30]):
        model.set_params(alphas=alphas).fit(X, y, groups=groups)
        K, centres = model.kernel_(X, model.X_fit_), model.kernel_(model.X_fit_)
        rest = K[groups != 4]
        c = np.linalg.solve(rest.T @ rest + alphas[0] * centres, rest.T @ y[groups != 4])
        assert_allclose(model.cv_predictions_[groups == 4], K[groups == 4] @ c, rtol=1e-7)


def test_nystrom_streams_many_rows():
    rows = np.random.default_rng(1).random((30_000, 200), np.float32)
    targets = rows.sum(axis=1)
    settings = {"n_centers": 50, "max_memory": "16MB", "standardize": True, "fit_intercept": True}
    tracemalloc.start()
    model = KRRModelCV(gammas=[1e-4, 1], alphas=[1e-3, 1], **settings).fit(rows, targets)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < rows.nbytes / 2
    assert np.isfinite(model.cv_predictions_).sum() == 3000
    same = KRRModel(model.kernel_, model.alpha_, **settings).fit(rows, targets)
    assert_allclose(model.predict(rows[:9]), same.predict(rows[:9]))


@pytest.mark.parametrize("validation", [None, (X, y)])
@pytest.mark.parametrize("n_centers", [15, 80])
def test_nystrom_is_searched_on_samples(n_centers, validation, monkeypatch):
    for name, value in {"WALK_ROWS": 50, "MOST_STRETCH": 1}.items():
        monkeypatch.setattr(search, name, value)
    model = KRRModelCV(n_centers=n_centers, fit_intercept=True, per_feature=True)
    model.fit(X.astype(np.float32), y, validation=validation)
    predicted = model.predict(X) if validation else model.loo_predict()
    assert len(model.X_fit_) == n_centers
    assert rmse(y, model.cv_predictions_) == pytest.approx(rmse(y, predicted), rel=1e-4)
    assert model.best_error_ < 0.15


def test_gamma_has_an_entry_for_each_of_the_kernels_columns():
    X = np.random.default_rng(0).normal(size=(60, 4))
    model = KRRModelCV(cykrr.RBF(columns=[2]), per_feature=True).fit(X, np.sin(X[:, 2]))
    assert model.gamma_.shape == (1,)
