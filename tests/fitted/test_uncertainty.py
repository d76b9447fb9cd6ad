import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import sample

from cykrr import KRRModel, LinAlgError, metrics

X, y = sample()


@pytest.mark.parametrize("coverage", [0.5, 0.9])
@pytest.mark.parametrize("kernel", ["rbf", "laplacian", "linear"])
def test_intervals_cover_new_rows(kernel, coverage):
    rows, targets = sample(4000)
    model = KRRModel(kernel, 0.01, fit_intercept=True).fit(rows[:1000], targets[:1000])
    low, high = model.predict_interval(rows[1000:], coverage)
    covered = (low < targets[1000:]) & (targets[1000:] < high)
    assert covered.mean() == pytest.approx(coverage, abs=0.04)


def test_intervals_widen_away_from_the_data():
    low, high = KRRModel(alpha=0.01).fit(X, y).predict_interval([[1, 1, 1], [9, 9, 9]])
    assert high[1] - low[1] > 3 * (high[0] - low[0])


def test_interpolation_is_certain_at_the_data():
    assert_allclose(KRRModel(alpha=0, gamma=3).fit(X, y).predict_std(X), 0, atol=1e-6)


def test_too_few_rows_for_the_coverage():
    assert KRRModel().fit(X[:9], y[:9]).predict_interval(X[0], 0.9)
    with pytest.raises(ValueError, match="needs at least 9 training rows, but the model has 8"):
        KRRModel().fit(X[:9], y[:9], np.arange(9)).predict_interval(X, 0.9)


@pytest.mark.parametrize("coverage", [0, 1, 90, np.nan, "0.9"])
def test_coverage_is_a_share(coverage):
    with pytest.raises(ValueError, match="coverage must be between 0 and 1"):
        KRRModel().fit(X, y).predict_interval(X, coverage)


def test_leaving_out_a_row_that_the_fit_needs():
    with pytest.raises(ValueError, match="at least 2 rows"):
        KRRModel(fit_intercept=True).fit(X[:1], y[:1]).loo_predict()
    with pytest.raises(LinAlgError, match="leaving out a row"):
        KRRModel("precomputed", 0).fit([[0, 1], [1, 0]], [1, 2]).loo_predict()
    with pytest.raises(LinAlgError, match="row 2 alone"):
        KRRModel("linear", 0).fit([[1, 0], [2, 0], [0, 1]], [1, 2, 3]).loo_predict()


@pytest.mark.parametrize("unit", [1e-200, 1e200])
@pytest.mark.parametrize("params", [{}, {"kernel": "linear"}, {"n_centers": 10}])
def test_deviations_and_scores_in_any_unit_of_y(params, unit):
    plain, scaled = (KRRModel(fit_intercept=True, **params).fit(X, each) for each in (y, unit * y))
    assert_allclose(scaled.predict_std(X), unit * plain.predict_std(X))
    assert_allclose(scaled.score(X, unit * y), plain.score(X, y))
    error = metrics.rmse(y, plain.predict(X))
    assert_allclose(metrics.rmse(unit * y, scaled.predict(X)), unit * error)


def test_deviations_when_rounding_alone_defeats_cholesky():
    rows = np.random.default_rng(0).uniform(-2, 2, (300, 1))
    tiny, small = (KRRModel(gamma=0.2, alpha=a).fit(rows, np.sin(*rows.T)) for a in (2e-15, 1e-12))
    assert tiny.fit_report_.solver == "lu"
    assert tiny.predict_std(rows).max() < 1e-6
    assert tiny.predict_std([40]) == pytest.approx(small.predict_std([40]), rel=0.2)


@pytest.mark.parametrize("params", [{}, {"kernel": "linear"}, {"n_centers": 10}])
def test_draws_have_the_mean_and_the_covariance(params):
    model = KRRModel(alpha=[0.1, 1], fit_intercept=True, **params).fit(*sample(targets=2))
    mean, covariance = model.predict(X[:4] + 0.3, return_cov=True)
    draws = model.sample_y(X[:4] + 0.3, 40_000)
    for target in range(2):
        own, size = draws[:, target], covariance[..., target].max()
        assert_allclose(own.mean(axis=1), mean[:, target], atol=0.02 * size**0.5)
        assert_allclose(np.cov(own), covariance[..., target], atol=0.03 * size)


def test_draws_where_the_covariance_is_singular():
    model, grid = KRRModel(alpha=1e-8, gamma=0.3).fit(X, y), np.linspace(X[0], X[1] + 3, 100)
    draws = model.sample_y(np.vstack([grid, grid]), 2000)
    deviation = model.predict_std(grid, noise=False)
    assert_allclose(draws[:100], draws[100:], atol=1e-5 * deviation.max())
    assert_allclose(draws[:100].std(axis=1), deviation, rtol=0.1)


def test_the_shapes_and_seeds_of_draws():
    model = KRRModel().fit(X, y)
    assert (model.sample_y(X).shape, model.sample_y(X[0], 3).shape) == ((30, 1), (3,))
    assert_allclose(model.sample_y(X, 2, np.random.default_rng(0)), model.sample_y(X, 2))
    assert not np.allclose(model.sample_y(X, 2, np.random.RandomState(1)), model.sample_y(X, 2))
    with pytest.raises(ValueError, match="n_samples must be a positive integer"):
        model.sample_y(X, 0)
