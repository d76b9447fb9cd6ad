"""Intervals, checked on rows that the model never saw."""

import pickle
import tracemalloc
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array

from cykrr import RBF, KRRModel, KRRModelCV, Power, load
from cykrr._data.validation import Data
from cykrr._fitted import holdout, local_variance
from cykrr._fitted.calibration import calibrate
from cykrr._fitted.holdout import Holdout
from cykrr._fitted.local_variance import LocalVariance
from cykrr._methods import posterior
from cykrr._runtime.run import Run

METHODS = [{}, {"kernel": "linear"}, {"n_centers": 60}]


def draw(n, seed=0, noise=lambda X, f: 0.2):
    rng = np.random.default_rng(seed)
    X = rng.uniform(-2, 2, (n, 3))
    f = np.exp(0.6 * X[:, 0] + 0.3 * X[:, 1])
    return X, f + noise(X, f) * rng.normal(size=n)


def smooth(**params):
    return KRRModel(**{"alpha": 0.1, "fit_intercept": True} | params)


def covered(model, X, y, coverage=0.9):
    low, high = model.predict_interval(X, coverage)
    return (low <= y) & (y <= high)


def widths(model, X):
    low, high = model.predict_interval(X)
    return high - low


def worst_fifth(inside, by):
    return min(part.mean() for part in np.array_split(inside[np.argsort(by)], 5))


def calibrated(model, held, **options):
    with Run() as run:
        found = calibrate(model._state, held, run, **options)
    model._fitted = replace(model._state, calibration=found)
    return model


@pytest.fixture
def small_blocks(monkeypatch):
    for name, value in {"EXACT_ROWS": 50, "BLOCK_ROWS": 24, "NEIGHBOURS": 80}.items():
        monkeypatch.setattr(local_variance, name, value)


@pytest.mark.parametrize("params", METHODS)
def test_widths_follow_noise_that_grows_with_the_prediction(params):
    X, y = draw(4600, noise=lambda X, f: 0.3 * f)
    model = smooth(**params).fit(X[:600], y[:600])
    inside = covered(model, X[600:], y[600:])
    assert inside.mean() == pytest.approx(0.9, abs=0.035)
    assert worst_fifth(inside, model.predict(X[600:])) > 0.8


def test_widths_follow_noise_that_grows_with_an_idle_feature():
    X, y = draw(4600, noise=lambda X, f: 0.55 + 0.25 * X[:, 2])
    model = smooth(gamma=0.1).fit(X[:600], y[:600])
    assert worst_fifth(covered(model, X[600:], y[600:]), X[600:, 2]) > 0.8
    quiet, loud = widths(model, [[0, 0, -1.6], [0, 0, 1.6]])
    assert loud > 3 * quiet


@pytest.mark.parametrize("n", [300, 1200])
def test_even_noise_costs_no_width(n):
    X, y = draw(n + 1000)
    found = widths(smooth(gamma=0.1, alpha=0.003).fit(X[:n], y[:n]), X[n:])
    assert found.mean() == pytest.approx(2 * 1.645 * 0.2, rel=0.1)


@pytest.mark.parametrize("transform", [None, Power(0.5), Power(0)])
def test_skewed_targets_miss_each_side_equally(transform):
    misses = []
    for rng in np.random.default_rng(0).spawn(8):
        X = rng.normal(size=(1400, 2))
        y = rng.lognormal(X[:, 0], 0.8)
        model = smooth(gamma=0.05, target_transform=transform).fit(X[:400], y[:400])
        low, high = model.predict_interval(X[400:])
        misses.append([np.mean(y[400:] < low), np.mean(y[400:] > high)])
        assert transform is None or low.min() >= 0
    assert_allclose(np.mean(misses, axis=0), 0.05, atol=0.015)


def test_no_quantile_passes_a_floor():
    X, y = draw(400)
    y = np.maximum(y - 1, 0)
    model = smooth(target_transform=Power(1, floor=0)).fit(X[:200], y[:200])
    assert model.predict_quantiles(X[200:], [0.01, 0.5]).min() == 0
    assert covered(model, X[200:], y[200:]).mean() > 0.85


@pytest.mark.parametrize("n", [20, 31, 300])
def test_quantiles_never_cross_and_two_are_an_interval(n):
    X, y = draw(n + 50)
    model = smooth().fit(X[:n], np.c_[y, np.exp(y)][:n])
    found = model.predict_quantiles(X[n:], np.arange(5, 96) / 100)
    assert found.shape == (50, 2, 91)
    assert np.all(np.diff(found) >= 0)
    assert_allclose([found[..., 5], found[..., -6]], model.predict_interval(X[n:], 0.8))
    assert_allclose(model.predict_quantiles(X[n], [0.9, 0.1]), found[0][:, [-6, 5]])


@pytest.mark.parametrize("quantiles", [0.5, [], [0, 0.5], [5, 95], [np.nan], [[0.1, 0.9]]])
def test_bad_quantiles(quantiles):
    X, y = draw(50)
    with pytest.raises(ValueError, match="quantiles"):
        smooth().fit(X, y).predict_quantiles(X, quantiles)


@pytest.mark.parametrize("is_precision", [False, True])
def test_weights_widen_nothing_whether_or_not_they_follow_the_noise(is_precision):
    weights = np.resize([0.01, 1, 1], 600)
    X, y = draw(600, noise=lambda X, f: 0.2 / np.sqrt(weights) ** is_precision)
    model = smooth(gamma=0.1, alpha=0.003).fit(X, y, weights)
    new, actual = draw(3000, seed=1)
    assert widths(model, new).mean() == pytest.approx(2 * 1.645 * 0.2, rel=0.15)
    assert covered(model, new, actual).mean() == pytest.approx(0.9, abs=0.035)


@pytest.mark.parametrize("n", [200, 1000])
def test_copies_are_held_out_together(n):
    X, y = draw(n + 2000)
    model = KRRModel("laplacian", 1e-6).fit(np.tile(X[:n], (2, 1)), np.tile(y[:n], 2))
    assert covered(model, X[n:], y[n:]).mean() == pytest.approx(0.9, abs=0.05)


@pytest.mark.parametrize("params", [{}, {"n_centers": 300}])
@pytest.mark.parametrize("count", [100, 200])
def test_calibration_on_groups_covers_new_groups(count, params):
    X, y = (each.repeat(5, axis=0) for each in draw(count))
    X += np.random.default_rng(1).normal(0, 0.01, X.shape)
    y += np.random.default_rng(2).normal(0, 0.01, y.shape)
    model = smooth(kernel="laplacian", alpha=1e-3, **params)
    folds = np.array_split(np.arange(len(y)), 10)
    held = [model.fit(np.delete(X, fold, 0), np.delete(y, fold)).predict(X[fold]) for fold in folds]
    rows, starts = np.arange(len(y)), np.arange(11) * len(folds[0])
    data, held = Data(X, y[:, None], None), np.concatenate(held)[:, None]
    calibrated(model.fit(X, y), Holdout(data, rows, starts, held, groups=rows // 5))
    assert covered(model, *draw(2000, seed=3)).mean() == pytest.approx(0.9, abs=0.09)  # 3 sd
    assert model._state.calibration.dependence > 4


def test_calibration_on_validation_rows_is_split_conformal():
    X, y = draw(229)
    model = smooth().fit(X[:200], y[:200])
    data, held = Data(X[200:], y[200:, None], None), model.predict(X[200:])[:, None]
    plan = Holdout(data, np.arange(29), np.array([0, 29]), held, is_validation=True)
    found = widths(calibrated(model, plan), X[200:])
    deviation = model.predict_std(X[200:])
    scores = (y[200:] - held[:, 0]) / deviation
    centred, sided = 2 * np.sort(abs(scores))[26], np.ptp(scores)
    assert_allclose(found, (sided + (19 / 29) ** 2 * (centred - sided)) * deviation)
    assert_allclose(widths(calibrated(model, plan, optimism=1.5), X[200:]), 1.5 * found)


@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize("size", [1, 4, 25])
def test_held_out_variances_equal_refits(size, intercept):
    X, y = reference.sample(40)
    kernel, weights, folds = RBF(gamma=0.7), np.linspace(0.5, 2, 40), np.arange(40) // size
    expected = [
        reference.solve(kernel, X, y, weights * (folds != fold), 0.1, intercept, X[folds == fold])
        for fold in np.unique(folds)
    ]
    absent = {fold: np.flatnonzero(folds == fold) for fold in folds}
    with Run() as run:
        local = LocalVariance(kernel._basis(X), 0.1 / weights, intercept, run)
        found = local.held_out(X, folds, absent, run)
    assert_allclose(found, np.concatenate([each[1] for each in expected]), rtol=1e-8)


@pytest.mark.usefixtures("small_blocks")
def test_local_variances_lie_just_above_the_exact_ones():
    X, y = draw(700)
    kernel = RBF(gamma=2)
    exact = reference.solve(kernel, X[:500], y[:500], np.ones(500), 0.1, False, X[500:])[1]
    with Run() as run:
        found = LocalVariance(kernel._basis(X[:500]), np.full(500, 0.1), False, run)(X[500:], run)
    assert np.all(found >= exact - 1e-12)
    assert np.median(found / exact) < 1.1


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("params", METHODS)
def test_a_width_depends_on_nothing_but_its_row(params):
    X, y = draw(350, noise=lambda X, f: 0.3 * f)
    model = smooth(**params).fit(X[:300], y[:300])
    together = widths(model, X[300:])
    assert_allclose([widths(model, row) for row in X[300:]], together, rtol=1e-9)
    assert_allclose(widths(model, csr_array(X[300:])), together, rtol=1e-9)
    assert_allclose(widths(pickle.loads(pickle.dumps(model)), X[300:]), together, rtol=1e-9)
    assert widths(model, X[:0]).shape == (0,)


@pytest.mark.parametrize("params", METHODS)
def test_many_rows_are_calibrated_by_a_second_fit(params, monkeypatch):
    monkeypatch.setattr(holdout, "EXACT_ROWS", 100)
    X, y = draw(4400)
    model = smooth(**params).fit(X[:2400], y[:2400])
    assert covered(model, X[2400:], y[2400:]).mean() == pytest.approx(0.9, abs=0.045)
    assert not model._state.posteriors
    assert widths(model, [30, 30, 30]) > widths(model, [0, 0, 0])


@pytest.mark.parametrize(("n", "features", "centres"), [(300_000, 3, 30), (2100, 500, 700)])
def test_a_fit_that_keeps_only_a_sample(n, features, centres):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n + 2000, features))
    y = X[:, 0] + rng.normal(size=len(X))
    model = smooth(n_centers=centres, alpha=1e-3).fit(X[:n], y[:n])
    assert model._state.training is None
    assert covered(model, X[n:], y[n:]).mean() == pytest.approx(0.9, abs=0.035)


@pytest.mark.parametrize("count", [20, 25])
def test_interpolation_has_widths_above_zero(count):
    x = np.linspace(0, 5, count)[:, None]
    model = KRRModel(gamma=0.5, alpha=0).fit(x, np.sin(x[:, 0]))
    found = widths(model, np.linspace(0, 5, 101)[:, None])
    assert np.all((found > 0) & (found < 1e-3))


@pytest.mark.parametrize("unit", [1e-200, 1e200])
@pytest.mark.parametrize("params", METHODS)
def test_each_target_is_on_its_own_in_any_unit(params, unit):
    X, y = draw(200, noise=lambda X, f: 0.3 * f)
    other = draw(200)[1]
    both = smooth(alpha=[0.1, 0.1], **params).fit(X, np.c_[unit * y, other])
    alone = [widths(smooth(**params).fit(X, each), X[:9]) for each in (y, other)]
    assert_allclose(widths(both, X[:9]) / [unit, 1], np.transpose(alone), rtol=1e-6)


@pytest.mark.parametrize("params", METHODS[:2])
def test_rows_of_weight_zero_have_no_say(params):
    X, y = draw(150)
    weights = np.arange(150) % 3
    kept = weights > 0
    model = smooth(**params).fit(X, np.where(kept, y, 1e6), weights)
    alone = smooth(**params).fit(X[kept], y[kept], weights[kept])
    assert_allclose(widths(model, X), widths(alone, X), rtol=1e-7)


@pytest.mark.parametrize("features", [5, 300])
def test_a_linear_calibration_needs_no_rows(features):
    rng = np.random.default_rng(0)
    X = rng.normal(3, 1, (2200, features))
    y = X[:, 0] + rng.normal(size=len(X))
    model = smooth(kernel="linear", alpha=30).fit(X[:200], y[:200])
    before = widths(model, X[200:])
    found = model._state.cache["calibration"]
    model._fitted = replace(model._state, calibration=found).without_spare_rows()
    assert_array_equal(widths(model, X[200:]), before)
    assert covered(model, X[200:], y[200:]).mean() == pytest.approx(0.9, abs=0.05)
    assert not any(np.isin(each, np.c_[X, y]).any() for each in vars(found).values())


@pytest.mark.parametrize("params", METHODS)
def test_rows_on_dask(params):
    array = pytest.importorskip("dask.array")
    X, y = draw(2400)
    lazy = array.from_array(X, (700, 3))
    model = smooth(**params).fit(lazy[:400] if "n_centers" in params else X[:400], y[:400])
    low, high = model.predict_interval(lazy)
    assert_allclose([low.compute(), high.compute()], model.predict_interval(X))
    assert covered(model, X[400:], y[400:]).mean() == pytest.approx(0.9, abs=0.05)


@pytest.mark.parametrize("features", [0, 1, 2])
def test_held_out_means_do_not_give_away_their_residuals(features):
    """With few cells, a held-out prediction falls as its own target rises."""
    rng = np.random.default_rng(0)
    X = np.c_[rng.integers(0, 2, (2400, features)), np.ones(2400)]
    y = X.sum(axis=1) + rng.normal(size=2400)
    model = smooth().fit(X[:400], y[:400])
    assert covered(model, X[400:], y[400:]).mean() == pytest.approx(0.9, abs=0.045)


def test_among_many_targets_the_uneven_one_gets_curves():
    X, y = draw(2500, noise=lambda X, f: 0.3 * f)
    Y = np.c_[y, np.random.default_rng(1).normal(size=(2500, 120))]
    model = smooth().fit(X[:500], Y[:500])
    inside = covered(model, X[500:], Y[500:])
    assert inside.mean() == pytest.approx(0.9, abs=0.01)
    assert worst_fifth(inside[:, 0], model.predict(X[500:])[:, 0]) > 0.8
    assert len(set(model._state.cache["calibration"].curve_targets)) < 10


@pytest.mark.parametrize("kernel", ["laplacian", "linear"])
def test_wide_rows_are_copied_in_batches(kernel):
    X = np.random.default_rng(0).normal(size=(100, 10_000))
    model = KRRModel(kernel).fit(X, X[:, 0])
    model.loo_predict()
    model.set_params(max_memory=1e7).predict(X)
    tracemalloc.start()
    model.predict_interval(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes


def test_a_tuned_model_covers_new_groups_after_load(tmp_path):
    X, y = (each.repeat(5, axis=0) for each in draw(100))
    X += np.random.default_rng(1).normal(0, 0.01, X.shape)
    model = KRRModelCV().fit(X, y, groups=np.arange(500) // 5)
    model.save(tmp_path / "model")
    new, actual = draw(1000, seed=3)
    assert_allclose(widths(load(tmp_path / "model"), new), widths(model, new))
    assert covered(model, new, actual).mean() == pytest.approx(0.9, abs=0.08)


def test_a_search_with_centres_calibrates_on_a_table_of_any_type():
    X, y = draw(300)
    single = np.asfortranarray(X, np.float32)
    found, expected = (
        widths(KRRModelCV(gammas=[0.1], alphas=[0.1], n_centers=40).fit(rows, y), X)
        for rows in (single, single.astype(float))
    )
    assert_allclose(found, expected, rtol=1e-6)


@pytest.mark.parametrize("params", METHODS[:2])
def test_folds_of_any_sizes_equal_refits(params, monkeypatch):
    monkeypatch.setattr(posterior, "BUNDLE_ROWS", 8)
    X, y = draw(60)
    folds = [np.random.default_rng(size).permutation(60)[:size] for size in (3, 1, 2, 20, 4, 1)]
    model = smooth(**params)
    held = [model.fit(np.delete(X, fold, 0), np.delete(y, fold)).predict(X[fold]) for fold in folds]
    rows, starts = np.concatenate(folds), np.cumsum([0, *map(len, folds)])
    with Run() as run:
        found = model.fit(X, y)._state.posterior(0.1, slice(None), run)
        residuals = found.fold_residuals(rows, starts, run)
    assert_allclose(residuals[:, 0], y[rows] - np.concatenate(held), atol=1e-10)


def wave(X):
    return np.sin(6 * X[:, 0]) * np.cos(4 * X[:, 1])


def grid(*counts):
    return np.array(list(product(*(np.linspace(0, 1, count) for count in counts))))


@pytest.mark.parametrize("counts", [(3, 30), (4, 50), (12, 12)])
def test_widths_grow_between_the_levels_of_a_grid(counts, tmp_path):
    X, new = grid(*counts), np.random.default_rng(0).random((1000, 2))
    model = KRRModelCV().fit(X, wave(X))
    assert covered(model, new, wave(new)).mean() > 0.8
    on_level, near, midway = widths(model, np.c_[[0, 0.1, 0.5], [0.0] * 3] / (counts[0] - 1))
    assert on_level < near < midway
    model.save(tmp_path / "model")
    assert_allclose(widths(load(tmp_path / "model"), new[:9]), widths(model, new[:9]), rtol=1e-3)


def test_a_dense_noisy_grid_costs_no_width():
    rng = np.random.default_rng(0)
    X = grid(15, 15)
    model = KRRModelCV().fit(X, rng.normal(wave(X), 0.1))
    assert widths(model, rng.random((200, 2))).mean() == pytest.approx(2 * 1.645 * 0.1, rel=0.2)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("noise", [0, 0.02])
def test_later_dates_get_wider_intervals_and_a_warning(noise):
    pd = pytest.importorskip("pandas")
    days = pd.DataFrame({"day": pd.date_range("2020-01-01", periods=600)})
    y = np.random.default_rng(0).normal(np.exp(np.arange(600) / 300), noise)
    model = KRRModelCV().fit(days[:400], y[:400])
    with pytest.warns(UserWarning, match="of these 200 rows lie outside .* column 'day'"):
        later = widths(model, days[400:])
    assert later[-1] > later[100] > 1.5 * widths(model, days[:400]).max()


@pytest.mark.filterwarnings("error")
def test_rows_from_the_same_long_tailed_source_draw_no_warning():
    for X in np.random.default_rng(0).lognormal(size=(10, 1100, 8)):
        assert widths(smooth().fit(X[:100], X[:100, 0]), X[100:]).min() > 0
