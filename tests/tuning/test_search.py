"""The automatic search, and a scale for each feature."""

import numpy as np
import pytest

from cykrr import KRRModel, KRRModelCV
from cykrr._tuning import search
from cykrr.metrics import rmse

pytestmark = pytest.mark.filterwarnings("ignore:the best")

ONE_SCALE = {"per_feature": False, "standardize": False, "fit_intercept": False}


def make_data(n, noise=0.1, frequency=1, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, 3))
    return X, np.sin(2 * frequency * X[:, 0]) + X[:, 1] / 2 + noise * rng.standard_normal(n)


@pytest.mark.parametrize("kernel", ["rbf", "laplacian", "matern", "poly"])
@pytest.mark.parametrize("noise", [0.001, 0.1, 2])
def test_it_matches_a_dense_grid(kernel, noise):
    X, y = make_data(100, noise)
    grid = {"gammas": np.geomspace(1e-3, 10, 15), "alphas": np.geomspace(1e-8, 100, 25)}
    dense = KRRModelCV(kernel, **grid).fit(X, y)
    model = KRRModelCV(kernel, **ONE_SCALE).fit(X, y)
    assert model.best_error_ <= 1.02 * dense.best_error_
    assert model.best_error_ in model.cv_results_["rmse"]
    assert model.best_error_ == pytest.approx(rmse(y, model.loo_predict()), rel=1e-3)


@pytest.mark.parametrize("kernel", ["rbf", "laplacian", "matern", "linear", "chi2"])
@pytest.mark.parametrize(("x_unit", "y_unit"), [(1e-9, 1e200), (1e7, 1e-200)])
def test_units_do_not_matter(kernel, x_unit, y_unit):
    X, y = make_data(60)
    X = np.abs(X)
    plain = KRRModelCV(kernel).fit(X, y)
    model = KRRModelCV(kernel).fit(X * x_unit, y * y_unit, np.full(60, 1e5))
    np.testing.assert_allclose(model.predict(X * x_unit) / y_unit, plain.predict(X), atol=1e-6)
    assert model.best_error_ / y_unit == pytest.approx(plain.best_error_)


def test_it_walks_far_past_its_first_range():
    x = np.linspace(0, 1, 300)[:, None]
    assert KRRModelCV().fit(x, np.sin(150 * x[:, 0])).best_error_ < 1e-3
    model = KRRModelCV().fit(x[::5], x[::5, 0] ** 2)
    assert model.alpha_ < 1e-10
    assert model.best_error_ < 1e-6


@pytest.mark.parametrize("y", [np.zeros(12), np.full(12, 3.0)])
@pytest.mark.parametrize("X", [np.ones((12, 2)), np.arange(24).reshape(12, 2)])
def test_constant_data(X, y):
    model = KRRModelCV(fit_intercept=True, standardize=True, per_feature=True).fit(X, y)
    np.testing.assert_allclose(model.predict(X), y)


@pytest.fixture
def small_samples(monkeypatch):
    monkeypatch.setattr(search, "WALK_ROWS", 100)
    monkeypatch.setattr(search, "MOST_STRETCH", 1)


@pytest.mark.usefixtures("small_samples")
@pytest.mark.parametrize(
    ("cv", "groups"),
    [(None, None), (None, np.arange(400) // 4), (3, None), ([(range(380), range(380, 400))], None)],
)
def test_many_rows_are_searched_on_samples_and_scored_in_full(cv, groups):
    X, y = make_data(400)
    model = KRRModelCV(["linear", "rbf"], cv=cv, **ONE_SCALE).fit(X, y, groups=groups)
    again = KRRModelCV(model.kernel_, alphas=model.alpha_, cv=cv).fit(X, y, groups=groups)
    assert model.cv_results_["kernel"].tolist() in (["rbf"], ["linear", "rbf"])
    assert model.cv_results_["rmse"][-1] == model.best_error_
    assert model.best_error_ == pytest.approx(again.best_error_)
    assert model.best_error_ < 0.25


def test_a_sample_is_held_out_if_the_factor_does_not_fit():
    X, y = make_data(1300)
    model = KRRModelCV(gammas=[0.05], max_memory="6MB").fit(X[:, :1], y)
    held = ~np.isnan(model.cv_predictions_)
    rest = KRRModel(model.kernel_, model.alpha_).fit(X[~held, :1], y[~held])
    assert held.sum() == 130
    np.testing.assert_allclose(model.cv_predictions_[held], rest.predict(X[held, :1]), atol=1e-3)
    with pytest.raises(MemoryError, match=r"Leave-one-out.*cv=5"):
        model.set_params(alphas=[1]).fit(X[:, :1], y)


def test_too_many_rows_are_refused_before_the_search():
    with pytest.raises(MemoryError, match="n_centers"):
        KRRModelCV(n_neighbors=None).fit(*make_data(300_000))


@pytest.mark.parametrize("kernel", ["rbf", "matern", ["linear", "laplacian"]])
@pytest.mark.parametrize("units", [[1, 1, 1], [1e-3, 1, 1e3]])
def test_per_feature_finds_the_feature_that_does_not_matter(kernel, units):
    X, y = make_data(150)
    model = KRRModelCV(kernel, per_feature=True, standardize=False).fit(X * units, y)
    table, lengths = model.cv_results_, np.array(model.kernel_.lengthscale) / units
    assert lengths[0] < lengths[1] < lengths[2]
    assert table["rmse"][-1] <= model.best_error_ < 0.3
    np.testing.assert_array_equal(table["gamma"][-1], model.gamma_)
    assert table["rmse"][-1] == pytest.approx(rmse(y, model.loo_predict()))


def test_per_feature_keeps_to_given_alphas_and_to_alphas_per_target():
    X, y = make_data(80)
    assert KRRModelCV(per_feature=True, alphas=[0.5]).fit(X, y).alpha_ == 0.5
    Y = np.c_[y, y + np.random.default_rng(1).standard_normal(80)]
    model = KRRModelCV(per_feature=True, alpha_per_target=True).fit(X, Y)
    assert model.gamma_.shape == (3,)
    assert model.alpha_[0] < model.alpha_[1]


def test_noise_free_data_keeps_a_ridge_above_rounding():
    X, y = make_data(900, noise=0)
    model = KRRModelCV().fit(X[:300], y[:300])
    low, high = model.predict_interval(X[300:])
    assert model.alpha_ > 0.99e-13
    assert np.mean((low <= y[300:]) & (y[300:] <= high)) > 0.8
